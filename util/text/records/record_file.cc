#include "util/text/records/record_file.h"

#include "util/text/records/json_reader.h"
#include "util/text/records/table_reader.h"

namespace lapidary {

void ForEachRecord(const std::filesystem::path& path, bool is_table, const ColumnOptions& columns,
                   const std::function<bool(const RawRecord&)>& use) {
  const auto read = [&](auto reader) {
    std::optional<RawRecord> record = reader.Next();
    while (record && use(*record)) record = reader.Next();
  };
  if (is_table) {
    read(TableReader(path, columns));
  } else {
    read(JsonReader(path));
  }
}

}  // namespace lapidary
