#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "util/io/input.h"

// The readers of binary formats bring large libraries, which would slow the start of every command.
// So each is a module, loaded when a file needs it. A module takes no symbol from its host, which
// may be any program that links lapidary. It reports a fault by throwing a std::exception, whose
// message does not name the file.
namespace lapidary {

// The rows of a Parquet or Arrow file.
class ArrowRows {
 public:
  ArrowRows() = default;
  virtual ~ArrowRows() = default;
  ArrowRows(const ArrowRows&) = delete;
  ArrowRows& operator=(const ArrowRows&) = delete;

  // Writes the next row as a JSON object, or returns false.
  virtual bool Next(std::string& json) = 0;
};

struct ArrowRequest {
  std::filesystem::path path;
  bool is_parquet = false;
  // A class label is written as its name, where the file has one, and not as its number.
  bool names_labels = true;
  // Says which columns to read. A bulky one holds bytes or vectors of floats, as for images and
  // embeddings.
  std::function<std::vector<bool>(std::span<const std::string> names,
                                  const std::vector<bool>& is_bulky)>
      choose_columns;
};

// Exported as kLapidaryArrow.
struct ArrowModule {
  std::unique_ptr<ArrowRows> (*open)(const ArrowRequest& request);
};

struct Sheet {
  std::string name;
  bool is_hidden = false;
};

// Exported as kLapidaryWorkbook.
struct WorkbookModule {
  std::vector<Sheet> (*list_sheets)(const std::filesystem::path& path);
  // The sheet at that index of the list, as CSV with a row for each of its own, up to the last that
  // is filled.
  std::unique_ptr<ByteStream> (*open_sheet)(const std::filesystem::path& path, size_t index);
};

}  // namespace lapidary
