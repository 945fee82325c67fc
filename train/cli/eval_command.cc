#include <algorithm>

#include "backprop/formats/hf_config.h"
#include "evals/loaded_model.h"
#include "evals/perplexity.h"
#include "train/cli/commands.h"
#include "train/cli/data_options.h"
#include "train/cli/shared_options.h"
#include "train/data/dataset.h"
#include "util/format.h"
#include "util/io/json.h"
#include "util/io/scratch_folder.h"

namespace lapidary {
namespace {

constexpr int64_t kLongestDefaultWindow = 2048;

// The files are removed at once, and live on only as the mapping, so that a kill leaves nothing.
TokenCache Tokenize(const DataOptions& data, const std::filesystem::path& model, ThreadPool& pool) {
  const Corpus corpus(data);
  const std::optional<Tokenizer> tokenizer =
      corpus.has_text() ? std::optional(Tokenizer::Load(model)) : std::nullopt;
  const std::optional<ChatFormat> format =
      corpus.has_chats() ? std::optional(ChatFormat::Load(model, *tokenizer)) : std::nullopt;
  const ScratchFolder scratch;
  return {corpus, Split::kTrain, tokenizer ? &*tokenizer : nullptr, format ? &*format : nullptr,
          pool,   scratch.path()};
}

}  // namespace

int EvalCommand(Parser& parser, Arguments arguments) {
  std::filesystem::path folder;
  DataOptions data = {.val_fraction = 0};
  parser.Text("--model", folder, "DIR", "A model's folder");
  parser.Required("--model");
  AddDataOptions(parser, data);
  SharedOptions shared(parser);
  if (!parser.Parse(arguments)) return 0;
  RequireModelFolder(folder);

  Runtime runtime(shared);
  const ModelConfig config = ReadHfModelConfig(folder);
  const TokenCache tokens = Tokenize(data, folder, runtime.pool);
  tokens.RequireIdsBelow(config.vocab_size);
  const Dataset dataset(
      tokens, shared.seq_len.value_or(std::min(config.max_positions, kLongestDefaultWindow)));

  const Packing packing = {
      .max_tokens = std::max(dataset.longest(), runtime.backend->Traits().micro_batch_tokens),
      .share_prefix = !tokens.all_text()};
  const auto rehearse = [&](Context& context, const Model& model) {
    ScoreBatch(context, model, packing.Largest());
  };
  LoadedModel loaded(*runtime.backend, runtime.dtype, folder, config,
                     {.max_positions = dataset.longest(),
                      .rehearse = rehearse,
                      .remedy = "lower --seq-len or use --dtype bf16"});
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
