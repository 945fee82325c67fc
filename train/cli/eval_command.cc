#include <algorithm>

#include "evals/loaded_model.h"
#include "evals/perplexity.h"
#include "train/cli/commands.h"
#include "train/cli/data_options.h"
#include "train/cli/shared_options.h"
#include "train/data/dataset.h"
#include "train/data/text_codec.h"
#include "util/format.h"
#include "util/io/json.h"

namespace lapidary {
namespace {

constexpr int64_t kLongestDefaultWindow = 2048;

}  // namespace

int EvalCommand(Parser& parser, Arguments arguments) {
  std::string model;
  DataOptions data = {.val_fraction = 0};
  std::optional<std::string> chat_template;
  std::optional<DType> base_dtype;
  AddModelOption(parser, model);
  AddBaseDTypeOption(parser, base_dtype);
  AddDataOptions(parser, data);
  AddChatTemplateOption(parser, chat_template);
  SharedOptions shared(parser);
  if (!parser.Parse(arguments)) return 0;
  RefuseUnfinishedRun(model);

  Runtime runtime(shared);
  const Corpus corpus(data);
  const ModelSource source = ModelSource::Find(model, base_dtype);
  const ModelConfig& config = source.config;
  const TokenCache tokens =
      TextCodec::For(corpus, source, chat_template).TokenizeInPassing(corpus, runtime.pool);
  tokens.RequireIdsBelow(config.vocab_size);
  const Dataset dataset(tokens, shared.seq_len.value_or(
                                    std::max(std::min(config.max_positions, kLongestDefaultWindow),
                                             DefaultSeqLen(tokens, config.max_positions))));

  const Packing packing = {
      .max_tokens = std::max(dataset.longest(), runtime.backend->Traits().micro_batch_tokens),
      .share_prefix = !tokens.all_text()};
  const auto rehearse = [&](Context& context, const Model& planned) {
    ScoreBatch(context, planned, packing.Largest());
  };
  LoadedModel loaded(*runtime.backend, runtime.dtype, source,
                     {.max_positions = dataset.longest(),
                      .rehearse = rehearse,
                      .remedy = "lower --seq-len or use --base-dtype q8_0"});
  const Score score = ScoreExamples(
      loaded.context, loaded.model, dataset.size(),
      [&](int64_t index) { return dataset.At(index); }, packing);

  Json result = {
      {"loss", score.loss()}, {"tokens", score.tokens}, {"perplexity", score.perplexity()}};
  std::string text = Format("tokens         {}\nloss           {:.4f}\nperplexity     {:.3f}\n",
                            score.tokens, score.loss(), score.perplexity());
  if (tokens.all_text()) {
    result["bits_per_byte"] = score.BitsPerByte(tokens.text_bytes());
    text += Format("bits per byte  {:.4f}\n", score.BitsPerByte(tokens.text_bytes()));
  }
  Print(shared.json ? ToJsonLine(result) : text);
  return 0;
}

}  // namespace lapidary
