#include "util/records/binary_formats.h"

#include <dlfcn.h>

#include <string>
#include <utility>

#include "util/error.h"
#include "util/io/input.h"
#include "util/records/column_choice.h"

namespace lapidary {
namespace {

namespace fs = std::filesystem;

// The program's own search path leads to the modules. They are never unloaded.
template <typename Module>
const Module& Load(const char* file, const char* symbol, const fs::path& data) {
  void* const handle = dlopen(file, RTLD_LAZY | RTLD_LOCAL);
  const void* const module = handle != nullptr ? dlsym(handle, symbol) : nullptr;
  if (module == nullptr) {
    Fail(
        "{} needs a module that this build of lapidary lacks ({}): build with scripts/run, or save "
        "the data as JSON lines or CSV",
        data.string(), std::string(dlerror()));
  }
  return *static_cast<const Module*>(module);
}

// Gives a module's fault the name of its file.
template <typename Call>
auto Naming(const fs::path& path, std::string_view format, const Call& call) {
  try {
    return call();
  } catch (const std::exception& error) {
    Fail("{} cannot be read as {}: {}", path.string(), format, std::string_view(error.what()));
  }
}

class ArrowReader : public RecordReader {
 public:
  ArrowReader(fs::path path, const ArrowRequest& request)
      : path_(std::move(path)), format_(request.is_parquet ? "Parquet" : "Arrow") {
    const auto& module = Load<ArrowModule>("liblapidary_arrow.so", "kLapidaryArrow", path_);
    rows_ = Naming(path_, format_, [&] { return module.open(request); });
  }

  std::optional<RawRecord> Next() override {
    if (!Naming(path_, format_, [&] { return rows_->Next(json_); })) return std::nullopt;
    return RawRecord{.json = json_, .place = {.line = ++row_, .is_row = true}};
  }

 private:
  fs::path path_;
  std::string_view format_;
  std::unique_ptr<ArrowRows> rows_;
  std::string json_;
  int64_t row_ = 0;
};

constexpr std::string_view kWorkbook = "an .xlsx workbook";

const WorkbookModule& LoadWorkbookModule(const fs::path& path) {
  return Load<WorkbookModule>("liblapidary_workbook.so", "kLapidaryWorkbook", path);
}

class SheetStream : public ByteStream {
 public:
  SheetStream(fs::path path, int32_t sheet) : path_(std::move(path)) {
    const WorkbookModule& module = LoadWorkbookModule(path_);
    csv_ =
        Naming(path_, kWorkbook, [&] { return module.open_sheet(Rereadable(path_), sheet - 1); });
  }

  size_t Read(std::span<char> buffer) override {
    return Naming(path_, kWorkbook, [&] { return csv_->Read(buffer); });
  }

 private:
  fs::path path_;
  std::unique_ptr<ByteStream> csv_;
};

}  // namespace

std::unique_ptr<RecordReader> OpenArrow(const fs::path& path, bool is_parquet,
                                        const ColumnOptions& columns, bool names_labels) {
  const auto choose = [&](std::span<const std::string> names, const std::vector<bool>& is_bulky) {
    std::vector<bool> is_kept = ChooseColumns(names, columns);
    for (size_t index = 0; index < names.size(); ++index) {
      if (is_bulky[index] && !MayBeUsed(names[index], columns)) is_kept[index] = false;
    }
    return is_kept;
  };
  const ArrowRequest request = {.path = Rereadable(path),
                                .is_parquet = is_parquet,
                                .names_labels = names_labels,
                                .choose_columns = choose};
  return std::make_unique<ArrowReader>(path, request);
}

std::vector<Sheet> ListSheets(const fs::path& path) {
  const WorkbookModule& module = LoadWorkbookModule(path);
  return Naming(path, kWorkbook, [&] { return module.list_sheets(Rereadable(path)); });
}

std::unique_ptr<ByteStream> OpenSheet(const fs::path& path, int32_t sheet) {
  return std::make_unique<SheetStream>(path, sheet);
}

}  // namespace lapidary
