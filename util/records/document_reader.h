#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "util/records/raw_record.h"
#include "util/records/text_reader.h"

namespace lapidary {

// Streams the documents between the separators of a text file, as records with a "text". The line
// breaks around each are left out, and so are blank documents.
class DocumentReader : public RecordReader {
 public:
  DocumentReader(const std::filesystem::path& path, std::string separator);

  std::optional<RawRecord> Next() override;

 private:
  // The offset of the next separator, or of the file's end, which must be below `limit`.
  size_t FindSeparator(size_t limit);

  TextReader text_;
  std::string separator_;
  int64_t line_ = 1;
  std::string json_;
};

}  // namespace lapidary
