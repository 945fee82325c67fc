#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "backprop/formats/hf_config.h"
#include "train/cli/chat_template_options.h"
#include "train/cli/commands.h"
#include "train/cli/data_options.h"
#include "train/cli/shared_options.h"
#include "train/data/dataset.h"
#include "train/data/example_display.h"
#include "train/data/text_codec.h"
#include "util/error.h"
#include "util/io/json.h"
#include "util/log.h"
#include "util/system.h"

namespace lapidary {
namespace {

constexpr int64_t kDefaultExamples = 3;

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

void PrintJson(Example example, const Tokenizer* tokenizer) {
  example.labels.front() = kUnscored;
  Json line = {{"input_ids", example.input_ids}, {"labels", example.labels}};
  if (tokenizer != nullptr) {
    std::string text;
    for (const int32_t id : example.input_ids) {
      if (id < tokenizer->vocab_size()) text += tokenizer->Spelling(id);
    }
    line["text"] = text;
  }
  Print(ToJsonLine(line));
}

Marking ChooseMarking() {
  const char* const no_colour = std::getenv("NO_COLOR");
  const bool allowed = no_colour == nullptr || *no_colour == '\0';
  return allowed && isatty(STDOUT_FILENO) != 0 ? Marking::kColour : Marking::kBrackets;
}

void PrintExamples(const Dataset& dataset, int64_t count, const Tokenizer* tokenizer) {
  const Marking marking = ChooseMarking();
  if (count > 0) Print(Format("marks      {}\n", Legend(marking)));
  for (int64_t index = 0; index < count; ++index) {
    const Example example = dataset.At(index);
    const int64_t positions = std::ssize(example.labels) - 1;
    const int64_t unscored =
        std::count(example.labels.begin() + 1, example.labels.end(), kUnscored);
    std::string shown = ShowExample(example, tokenizer, marking);
    if (!shown.ends_with('\n')) shown += '\n';
    Print(Format("\n--- example {} of {}: {} tokens, {} scored\n{}", index + 1, dataset.size(),
                 positions, positions - unscored, shown));
  }
}

std::string DescribeLengths(const TokenCache& tokens) {
  std::vector<int64_t> lengths(tokens.documents());
  for (int64_t index = 0; index < tokens.documents(); ++index) {
    lengths[index] = tokens.document(index).positions;
  }
  std::ranges::sort(lengths);
  const auto percentile = [&](size_t percent) {
    return lengths[(lengths.size() * percent + 99) / 100 - 1];
  };
  return Format("shortest {}, median {}, 90% {}, 99% {}, longest {}", lengths.front(),
                percentile(50), percentile(90), percentile(99), lengths.back());
}

}  // namespace

int InspectCommand(Parser& parser, Arguments arguments) {
  std::string model;
  DataOptions data = {.val_fraction = 0};
  ChatTemplateChoice chat_template;
  std::optional<int64_t> limit;
  parser.Text("--model", model, "DIR|HUB_ID", "Only its tokenizer and chat template are needed");
  parser.Required("--model");
  std::string base_model;
  AddBaseModelOption(parser, base_model);
  AddDataOptions(parser, data);
  AddChatTemplateOptions(parser, chat_template);
  std::vector<std::string> add_tokens;
  parser.Words("--add-tokens", add_tokens, "New tokens for the vocabulary, as in finetune");
  parser.Integer("--limit", limit, {.min = 0, .max = std::numeric_limits<int64_t>::max()},
                 "Examples to show. Default: 3, or all with --json");
  SharedOptions shared(parser);
  if (!parser.Parse(arguments)) return 0;

  const Corpus corpus(data);
  const ModelFolders folders = ModelFolders::Find(model, ModelFiles::kWithoutWeights, base_model);
  TextCodec codec = TextCodec::For(corpus, folders, chat_template, add_tokens);
  if (!codec.tokenizer && std::filesystem::exists(folders.tokenizer_folder() / "tokenizer.json")) {
    codec.tokenizer = Tokenizer::Load(folders.tokenizer_folder());  // To show what ids stand for.
  }
  const Tokenizer* const tokenizer = codec.tokenizer ? &*codec.tokenizer : nullptr;
  const std::optional<ChatFormat>& format = codec.format;
  const std::optional<ModelConfig> config = ReadConfigIfUsable(folders.base.folder);

  ThreadPool pool(static_cast<int>(shared.threads.value_or(AvailableCpus())));
  const TokenCache tokens = codec.TokenizeInPassing(corpus, pool);
  // New tokens, and those of an adapter, may lie past the base's rows.
  const bool may_grow = tokenizer != nullptr && (!add_tokens.empty() || !folders.adapter.empty());
  if (config)
    tokens.RequireIdsBelow(std::max(config->vocab_size, may_grow ? tokenizer->vocab_size() : 0));
  const int64_t seq_len = shared.seq_len.value_or(
      DefaultSeqLen(tokens, config ? config->max_positions : kSeqLenRange.max));
  const Dataset dataset(tokens, seq_len);

  const int64_t count =
      std::min(dataset.size(), limit.value_or(shared.json ? dataset.size() : kDefaultExamples));
  if (shared.json) {
    for (int64_t index = 0; index < count; ++index) PrintJson(dataset.At(index), tokenizer);
    return 0;
  }
  for (const std::string& shape : corpus.stats().DescribeShapes()) {
    Print(Format("data       {}\n", ForTerminal(shape)));
  }
  if (format) {
    Print(Format("template   {}\n", format->is_default()
                                        ? "the default, for base models"
                                        : chat_template.source.value_or("the model's")));
  }
  PrintExamples(dataset, count, tokenizer);
  Print(
      Format("\nrecords    {}\nexamples   {}, of up to {} tokens\ntokens     {}\nscored     {}\n"
             "lengths    {}\ntruncated  {}\ndropped    {}\n",
             tokens.records() + corpus.stats().dropped(), dataset.size(), seq_len,
             dataset.positions(), dataset.scored_tokens(), DescribeLengths(tokens),
             dataset.truncated_records(), dataset.dropped_records() + corpus.stats().dropped()));
  return 0;
}

}  // namespace lapidary
