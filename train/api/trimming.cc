#include <algorithm>
#include <span>
#include <vector>

#include "train/api/lapidary.h"
#include "train/api/runtime.h"
#include "train/data/run_columns.h"
#include "train/data/text_codec.h"
#include "train/export/export_settings.h"
#include "train/export/new_folder.h"
#include "train/export/trimmed_model.h"
#include "train/run/model_export.h"
#include "util/chat/chat.h"
#include "util/chat/chat_renderer.h"
#include "util/log.h"
#include "util/tokenizer/common_tokens.h"
#include "util/tokenizer/tokenizer_files.h"

namespace lapidary {
namespace {

// What the model's chat template writes, even if the data has no chats, or none with tools.
void KeepTemplateTokens(const ModelSource& source, const Tokenizer& tokenizer,
                        TokenSubset& subset) {
  const auto keep = [&](const std::vector<int32_t>& ids) {
    for (const int32_t id : ids) subset.Keep(id);
  };
  try {
    if (const auto templates = ExportSettings::Of(source).Templates(source)) {
      const auto& [usual, tool_use] = *templates;
      keep(tokenizer.Encode(usual.source(), /*parse_special=*/true));
      if (tool_use) keep(tokenizer.Encode(tool_use->source(), /*parse_special=*/true));
    }
    const ChatFormat format = ChatFormat::Load(source.template_folder(), tokenizer);
    Chat chat;
    chat.messages = ProbeMessages({"user", "assistant", "user"});
    keep(format.EncodePrompt(chat));
    AddSystemPrompt(chat, "Text");
    keep(format.EncodePrompt(chat));
  } catch (const Error& error) {
    Log("the chat template's own words may split differently, since {}", error.what());
  }
}

void KeepCommonTokens(const ModelConfig& config, std::span<const int32_t> data_ids, int64_t count,
                      TokenSubset& subset) {
  constexpr int64_t kRowMultiple = 64;  // GPUs multiply such tables faster.
  if (count == 0) return;
  for (const int32_t id : CommonTokens(subset.whole(), data_ids)) {
    if (count-- <= 0 && CountRows(config, subset) % kRowMultiple == 0) break;
    subset.Keep(id);
  }
}

// Reads the data again, as training on the trimmed model would.
void RequireSameTokens(const Corpus& corpus, const TokenCache& before, const TokenSubset& subset,
                       const ModelSource& trimmed, const TrimOptions& options, ThreadPool& pool) {
  Callbacks quiet = Job::Current()->callbacks();
  quiet.on_log = {};  // The first reading has said it all.
  const TokenCache after = Job::Run(quiet, [&] {
    return TextCodec::For(corpus, trimmed, options.chat_template).TokenizeInPassing(corpus, pool);
  });
  const std::vector<int32_t> old_ids = subset.OldIds();
  const auto old_id = [&](int32_t id) { return old_ids[id]; };
  Require(after.documents() == before.documents(), "it gives another number of examples");
  for (int64_t index = 0; index < before.documents(); ++index) {
    const Document document = before.document(index);
    const bool may_be_ids = IsJudged(document.kind) && corpus.id_count(Split::kTrain) > 0;
    Require(IsIds(document.kind) || may_be_ids ||
                std::ranges::equal(document.ids, after.document(index).ids, {}, {}, old_id),
            "it splits example {} of the data into other tokens", index + 1);
  }
}

TrimResult TrimModel(const TrimOptions& options) {
  const NewFolder folder(options.out);
  ComputeOptions compute = {options};
  if (compute.device == "auto") compute.device = "cpu";  // At most, an adapter is merged.
  Runtime runtime(compute);
  const ModelSource source = ModelSource::Find(options.model, {}, options.base_model);
  const RunFacts run = RunFactsOf(source);
  const Corpus corpus(WithColumnsAsTrained(run, Undivided(options.data)),
                      {.system_prompt = run.system_prompt.value_or(""),
                       .replies = Replies::kJudged,
                       .keeps_unjudged = true});
  const TextCodec codec = TextCodec::For(corpus, source, options.chat_template);
  const Tokenizer tokenizer =
      codec.tokenizer ? *codec.tokenizer : Tokenizer::Load(source.tokenizer_folder());
  const TokenCache tokens = codec.TokenizeInPassing(corpus, runtime.pool);
  tokens.RequireIdsBelow(source.config.vocab_size);

  TokenSubset subset(ReadTokenizerFiles(source.tokenizer_folder()));
  const std::vector<int32_t> data_ids = ListIds(tokens, source.config.vocab_size, /*seen=*/true);
  for (const int32_t id : data_ids) subset.Keep(id);
  for (const int32_t id : IdsInConfigs(source)) subset.Keep(id);
  KeepTemplateTokens(source, tokenizer, subset);
  KeepCommonTokens(source.config, data_ids, options.general_tokens, subset);

  const ModelConfig config =
      WriteTrimmedModel(*runtime.backend, runtime.pool, source, subset, folder.staged());
  try {
    const ModelSource trimmed = ModelSource::Find(folder.staged());
    Require(trimmed.config == config, "its settings have changed");
    RequireSameTokens(corpus, tokens, subset, trimmed, options, runtime.pool);
  } catch (const Error& error) {
    Fail("{} was wrong when read back, and has not been kept: {}", options.out.string(),
         error.what());
  }
  ThrowIfStopped();
  folder.Commit();
  Log("saved the model in {}; it splits the data into the same tokens, of which {} are distinct",
      options.out.string(), data_ids.size());
  if (corpus.id_count(Split::kTrain) > 0) {
    Log("warning: the tokens have new ids, so make the data's input_ids again with the tokenizer "
        "in {}",
        options.out.string());
  }
  return {.out = options.out,
          .vocab_size_before = source.config.vocab_size,
          .vocab_size = config.vocab_size,
          .parameters_before = Model::CountParameters(source.config),
          .parameters = Model::CountParameters(config)};
}

}  // namespace

TrimResult Trim(TrimOptions options, const Callbacks& callbacks) {
  return RunAlone(options, callbacks, [&] { return TrimModel(options); });
}

}  // namespace lapidary
