#include <algorithm>
#include <utility>

#include "backprop/formats/hf_config.h"
#include "evals/run_facts.h"
#include "train/api/lapidary.h"
#include "train/api/runtime.h"
#include "train/data/dataset.h"
#include "train/data/example_display.h"
#include "train/data/text_codec.h"
#include "train/run/chosen_objective.h"
#include "util/log.h"
#include "util/system.h"

namespace lapidary {
namespace {

// A tokenizer is worth inspecting even where its model cannot be trained here.
std::optional<ModelConfig> ReadConfigIfUsable(const std::filesystem::path& folder) {
  if (!std::filesystem::exists(folder / "config.json")) return std::nullopt;
  try {
    return ReadHfModelConfig(folder);
  } catch (const Error& error) {
    Log("going on without the model's limits, since {}", error.what());
    return std::nullopt;
  }
}

InspectedExample Inspected(Example example, const Tokenizer* tokenizer,
                           std::optional<Marking> marking) {
  InspectedExample shown;
  if (marking) shown.marked_text = ShowExample(example, tokenizer, *marking);
  if (tokenizer != nullptr) {
    std::string& text = shown.text.emplace();
    for (const int32_t id : example.input_ids) {
      if (id < tokenizer->vocab_size()) text += tokenizer->Spelling(id);
    }
  }
  if (example.guidance.merit != 0) shown.is_chosen = example.guidance.merit > 0;
  example.labels.front() = kUnscored;
  shown.scored = std::ssize(example.labels) - std::ranges::count(example.labels, kUnscored);
  shown.input_ids = std::move(example.input_ids);
  shown.labels = std::move(example.labels);
  return shown;
}

std::vector<int64_t> PercentilesOfLength(const TokenCache& tokens) {
  std::vector<int64_t> lengths(tokens.documents());
  for (int64_t index = 0; index < tokens.documents(); ++index) {
    lengths[index] = tokens.document(index).positions;
  }
  std::ranges::sort(lengths);
  const auto at = [&](size_t percent) {
    return lengths[(lengths.size() * percent + 99) / 100 - 1];
  };
  return {lengths.front(), at(50), at(90), at(99), lengths.back()};
}

InspectResult InspectData(const InspectOptions& options, const ItemSink<InspectedExample>& sink) {
  const Corpus corpus(Undivided(options.data),
                      {.replies = RepliesFor(options.objective, options.data)});
  const ModelFolders folders =
      ModelFolders::Find(options.model, ModelFiles::kWithoutWeights, options.base_model);
  TextCodec codec = TextCodec::For(corpus, folders, options.chat_template, options.add_tokens);
  if (!codec.tokenizer && std::filesystem::exists(folders.tokenizer_folder() / "tokenizer.json")) {
    codec.tokenizer = Tokenizer::Load(folders.tokenizer_folder());  // To show what ids stand for.
  }
  const Tokenizer* const tokenizer = codec.tokenizer ? &*codec.tokenizer : nullptr;
  const std::optional<ModelConfig> config = ReadConfigIfUsable(folders.base.folder);

  ThreadPool pool(static_cast<int>(options.threads.value_or(AvailableCpus())));
  const TokenCache tokens = codec.TokenizeInPassing(corpus, pool);
  // New tokens, and those of an adapter, may lie past the base's rows.
  const bool may_grow =
      tokenizer != nullptr && (!options.add_tokens.empty() || !folders.adapter.empty());
  if (config)
    tokens.RequireIdsBelow(std::max(config->vocab_size, may_grow ? tokenizer->vocab_size() : 0));

  InspectResult result;
  const int64_t limit =
      config ? std::max(config->max_positions, ReadRunFacts(folders.adapter).seq_len) : kMaxSeqLen;
  result.seq_len = options.seq_len.value_or(DefaultSeqLen(tokens, limit));
  const Dataset dataset(tokens, result.seq_len);
  const int64_t count = std::min(dataset.size(), options.limit.value_or(dataset.size()));
  for (int64_t index = 0; index < count; ++index) {
    ThrowIfStopped();
    for (Example& member : dataset.GroupAt(index)) {
      if (corpus.replies() == Replies::kToSample) {  // Its last id only holds a reply's place.
        member.input_ids.pop_back();
        member.labels.pop_back();
      }
      InspectedExample example = Inspected(std::move(member), tokenizer, options.marking);
      sink ? sink(example) : result.shown.push_back(std::move(example));
    }
  }
  if (options.marking) result.legend = Legend(*options.marking);
  result.shapes = corpus.stats().DescribeShapes();
  if (codec.format) {
    result.chat_template = codec.format->is_default()
                               ? "the default, for base models"
                               : options.chat_template.source.value_or("the model's");
  }
  result.records = tokens.records() + corpus.stats().dropped();
  result.examples = dataset.size();
  result.has_pairs = tokens.has_pairs();
  result.tokens = dataset.positions();
  result.scored = dataset.scored_tokens();
  result.lengths = PercentilesOfLength(tokens);
  result.truncated = dataset.truncated_records();
  result.dropped = dataset.dropped_records() + corpus.stats().dropped();
  return result;
}

}  // namespace

InspectResult Inspect(InspectOptions options, const Callbacks& callbacks,
                      const ItemSink<InspectedExample>& sink) {
  return RunAlone(options, callbacks, [&] { return InspectData(options, sink); });
}

}  // namespace lapidary
