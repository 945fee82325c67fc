#include "train/run/unseen_tokens.h"

#include "backprop/formats/hf_config.h"
#include "backprop/formats/settings.h"
#include "evals/run_facts.h"
#include "train/run/model_export.h"
#include "util/io/file.h"

namespace lapidary {

UnseenTokens FindUnseenTokens(const TokenCache& tokens, const std::optional<Tokenizer>& tokenizer) {
  if (!tokenizer) return {};
  UnseenTokens unseen;
  for (const int32_t id : ListIds(tokens, tokenizer->vocab_size(), /*seen=*/false)) {
    if (!tokenizer->IsControl(id)) unseen.text_ids.push_back(id);
    if (tokenizer->IsAdded(id)) unseen.added_ids.push_back(id);
  }
  return unseen;
}

std::vector<int32_t> ReadUnseenIds(const std::filesystem::path& folder) {
  std::vector<int32_t> ids = ReadSuppressedIds(folder);
  if (!std::filesystem::exists(folder / kRunRecordFile)) return ids;
  const Json files = Settings::Read(folder / kRunRecordFile).values().value("files", Json());
  if (!files.is_object()) return ids;
  for (const int32_t id :
       Settings(files, (folder / kRunRecordFile).string()).TokenIds(kUnseenAddedIdsKey))
    ids.push_back(id);
  return ids;
}

void BarFromGeneration(const std::vector<int32_t>& ids, const std::filesystem::path& folder) {
  if (ids.empty()) return;
  Json settings = Settings::Read(folder / kGenerationConfigFile).values();
  if (settings.emplace("suppress_tokens", ids).second)
    WriteFileAtomically(folder / kGenerationConfigFile, ToJsonLine(settings));
}

}  // namespace lapidary
