#pragma once

#include <string>
#include <string_view>

// Text as users' files store it.
namespace lapidary::testing {

std::string Gzipped(std::string_view text);
std::string ZstdCompressed(std::string_view text);
std::string XzCompressed(std::string_view text);
// With a byte-order mark.
std::string Utf16(std::u16string_view text, bool is_big_endian = false);

// A build without the libraries for Parquet and workbooks lacks their modules.
bool HasReaderModules();

}  // namespace lapidary::testing
