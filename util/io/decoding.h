#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "util/io/input.h"

// From the bytes that a text is stored as to UTF-8. The first bytes say what to undo: gzip, zstd or
// xz, and then UTF-16 or a byte-order mark. Nothing is guessed, and the result is not validated.
namespace lapidary {

inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

std::unique_ptr<ByteStream> OpenDecoded(const std::filesystem::path& path);

// The same for a small file that is in memory, and not compressed. `name` is for messages.
std::string DecodeText(std::string bytes, const std::string& name);

}  // namespace lapidary
