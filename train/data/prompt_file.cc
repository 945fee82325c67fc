#include "train/data/prompt_file.h"

#include <algorithm>

#include "train/data/data_files.h"
#include "util/error.h"
#include "util/text/records/messages.h"
#include "util/text/records/record_file.h"
#include "util/text/text_reader.h"

namespace lapidary {

std::vector<std::string> ReadPrompts(const std::filesystem::path& path) {
  const ColumnOptions columns = {.text = "prompt"};
  std::vector<std::string> prompts;
  for (const DataFile& file : FindDataFiles({path}, {}, columns)) {
    if (file.format == DataFormat::kRunningText) {
      std::ranges::remove_copy_if(ReadLines(file.path), std::back_inserter(prompts), IsBlank);
      continue;
    }
    ForEachRecord(file.path, file.format == DataFormat::kTable, columns, [&](const RawRecord& raw) {
      const std::string source = raw.place.In(file.path);
      const OrderedJson record = ParseOrderedJson(raw.json, source);
      for (const auto& member : record.items()) {
        if (NormalName(member.key()) != "prompt") continue;
        prompts.push_back(ReadText(member.value(), source));
        return true;
      }
      Fail(R"({} has no "prompt")", source);
    });
  }
  Require(!prompts.empty(), "{} has no prompts", path.string());
  return prompts;
}

}  // namespace lapidary
