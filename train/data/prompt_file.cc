#include "train/data/prompt_file.h"

#include <algorithm>

#include "train/data/data_files.h"
#include "util/error.h"
#include "util/text/records/messages.h"
#include "util/text/text_reader.h"

namespace lapidary {
namespace {

std::string PromptOf(const RawRecord& raw, const std::string& source) {
  const OrderedJson record = ParseOrderedJson(raw.json, source);
  for (const auto& member : record.items()) {
    if (NormalName(member.key()) == "prompt") return ReadText(member.value(), source);
  }
  Fail(R"({} has no "prompt")", source);
}

}  // namespace

std::vector<std::string> ReadPrompts(const std::filesystem::path& path) {
  const ReadingOptions options = {.columns = {.text = "prompt"}, .allows_pipes = true};
  std::vector<std::string> prompts;
  for (const DataFile& file : FindDataFiles({path}, options, {.purpose = Purpose::kTest})) {
    if (file.format == DataFormat::kRunningText) {
      std::ranges::remove_copy_if(ReadLines(file.path), std::back_inserter(prompts), IsBlank);
      continue;
    }
    const std::unique_ptr<RecordReader> reader = OpenRecords(file, options);
    while (const std::optional<RawRecord> raw = reader->Next())
      prompts.push_back(PromptOf(*raw, raw->place.In(file.path)));
  }
  Require(!prompts.empty(), "{} has no prompts", path.string());
  return prompts;
}

}  // namespace lapidary
