#include "train/export/checked_export.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>
#include <vector>

#include "backprop/formats/peft.h"
#include "backprop/model.h"
#include "evals/decoder.h"
#include "evals/generation/comparison.h"
#include "evals/loaded_model.h"
#include "evals/model_source.h"
#include "train/data/dataset.h"
#include "train/data/run_columns.h"
#include "train/data/text_codec.h"
#include "train/export/export_settings.h"
#include "util/chat/chat.h"
#include "util/chat/chat_source.h"
#include "util/error.h"
#include "util/job.h"
#include "util/log.h"
#include "util/thread_pool.h"

namespace lapidary {
namespace {

// The tokens on which an export is compared with its model. None is longer than `capacity`.

using Prompts = std::vector<std::vector<int32_t>>;

Prompts ChatPrompts(const ModelSource& source) {
  const ChatFormat format = ChatFormat::Load(source.template_folder(), TokenizerOf(source));
  Prompts prompts;
  for (const char* question : {"What can you help me with?", "Why is the sky blue?",
                               "My order has not arrived. What should I do?",
                               "Write a function that adds two numbers.", "What is 17 times 6?"}) {
    Chat chat;
    chat.messages.push_back({{"role", "user"}, {"content", question}});
    prompts.push_back(format.EncodePrompt(chat));
  }
  return prompts;
}

// The starts of what training would score in examples from all over the data.
std::vector<Probe> ProbesFromData(const std::vector<std::filesystem::path>& data,
                                  const ModelSource& source, int64_t capacity, ThreadPool& pool) {
  constexpr int64_t kScored = 256;
  constexpr int64_t kMostExamples = 32;
  const RunFacts run = RunFactsOf(source);
  const Corpus corpus(WithColumnsAsTrained(run, {.paths = data, .val_fraction = 0}),
                      {.system_prompt = run.system_prompt.value_or("")});
  const TokenCache tokens = TextCodec::For(corpus, source, {}).TokenizeInPassing(corpus, pool);
  tokens.RequireIdsBelow(source.config.vocab_size);
  const Dataset dataset(tokens, capacity);

  std::vector<Probe> probes;
  int64_t scored = 0;
  for (int64_t index = 0; index < std::min(dataset.size(), kMostExamples) && scored < kScored;
       ++index) {
    const auto [ids, labels, answer, guidance] =
        dataset.At(Random(0).Shuffled(dataset.size(), index));
    const auto first = std::find_if(labels.begin() + 1, labels.end(),
                                    [](int32_t label) { return label != kUnscored; });
    const auto count = std::min<int64_t>(
        {std::find(first, labels.end(), kUnscored) - first, Probe::kMaxScored, kScored - scored});
    const int64_t fed = first - labels.begin() + count - 1;
    probes.push_back({.tokens = {ids.begin(), ids.begin() + fed}, .scored = count});
    scored += count;
  }
  return probes;
}

// For a classifier, which can write no text to be compared on, and for an export that changes no
// weight, which any tokens test.
std::vector<Probe> RandomProbes(int64_t vocab_size, int64_t capacity, const Random& random) {
  std::vector<Probe> probes(4, {.scored = std::min(capacity, Probe::kMaxScored)});
  uint64_t draw = 0;
  for (Probe& probe : probes) {
    while (std::ssize(probe.tokens) < probe.scored)
      probe.tokens.push_back(static_cast<int32_t>(random.Below(vocab_size, draw++)));
  }
  return probes;
}

// For the model to continue: a few questions in its chat template or, without one, the start of a
// document.
Prompts DefaultPrompts(const ModelSource& source, int64_t capacity) {
  const ModelConfig& config = source.config;
  Prompts prompts;
  try {
    if (HasChatTemplate(source.template_folder())) prompts = ChatPrompts(source);
  } catch (const Error& error) {
    Log("the check does without the chat template, since {}", error.what());
  }
  std::erase_if(prompts, [&](const std::vector<int32_t>& prompt) {
    return prompt.empty() || std::ssize(prompt) > capacity ||
           std::ranges::max(prompt) >= config.vocab_size;
  });
  if (!prompts.empty()) return prompts;
  if (config.bos_id >= 0) return {{config.bos_id}};
  return {{config.eos_ids.empty() ? 0 : config.eos_ids.front()}};
}

constexpr int64_t kSampledTokens = 128;
constexpr int64_t kLongestProbe = 1024;
// Of LogitError, between two models that differ only in the order of their fp32 arithmetic.
constexpr double kTolerance = 1e-3;
// Rounding gets a warning if its KL divergence is above this share of the adapter's own,
constexpr double kErasedShare = 0.25;
// or above so many nats.
constexpr double kLargeKl = 0.1;
constexpr double kNegligibleKl = 1e-9;

// What the model does before it is written.
struct Expectation {
  std::vector<Probe> probes;
  Predictions trained;  // With the adapter apart.
  Predictions rounded;  // Merged, and rounded as the files are.
  std::optional<Divergence> base;
};

Predictions PredictWithoutAdapter(Context& context, const Model& model, const ModelSource& source,
                                  std::span<const Probe> probes) {
  ClearAdapters(context, model, source.lora);
  Predictions predictions = Predict(context, model, probes);
  LoadPeftWeights(context, source.config, model.adapter_parameters(), source.adapter);
  return predictions;
}

// What a merged model is written with.
std::vector<Parameter> MergedParameters(const Model& model) {
  std::vector<Parameter> parameters = model.parameters();
  std::erase_if(parameters, [](const Parameter& parameter) {
    return parameter.is_adapter() && parameter.kind != Parameter::Kind::kScore;
  });
  return parameters;
}

// Of a merged model.
void Round(Context& context, const Model& model, const LoraConfig& lora,
           const ExportFormat& format) {
  for (const Parameter& parameter : MergedParameters(model)) {
    format.rounding(parameter).Apply(context, parameter.value);
  }
  ClearAdapters(context, model, lora);  // Its trainable rows take the rounded values too.
}

// A mapped table cannot be rounded in place.
Model WithRoundedTable(const Model& model, const ModelSource& source, const ExportFormat& format) {
  MappedTable table = source.per_layer_table;
  table.rounding = format.rounding(table.AsParameter(source.config.vocab_size));
  return model.WithPerLayerTable(table);
}

// Gives a model that was loaded in fp32 the base that its adapter was trained over.
void CompressAsTrained(Context& context, Backend& backend, const Model& model,
                       const ModelSource& source) {
  if (!source.base_dtype || source.adapter.empty()) return;
  std::map<std::string, DType> dtypes;
  Context::Plan(backend, DType::kF32, [&](Context& planning) {
    const Model compressed(planning, source.config, 1, Model::Mode::kFrozen, source.lora,
                           source.base_dtype);
    for (const Parameter& parameter : compressed.base_parameters())
      dtypes[parameter.name] = parameter.value.dtype;
  });
  for (const Parameter& parameter : model.base_parameters())
    Rounding{dtypes.at(parameter.name)}.Apply(context, parameter.value);
}

Expectation Write(Backend& backend, ThreadPool& pool, const ModelSource& source,
                  const ExportOptions& options, const ExportFormat& format) {
  Expectation expected;
  auto& [probes, trained, rounded, base] = expected;
  int64_t capacity = std::min(format.context_length, kLongestProbe);
  std::vector<std::vector<int32_t>> prompts;
  const bool is_copy = options.dtype == DType::kF32 && !source.lora.present();
  if (source.config.classifier.present() || (is_copy && options.data.empty())) {
    Require<UsageError>(
        options.data.empty(),
        "a classifier's export is checked without --data: measure it with lapidary eval");
    probes = RandomProbes(source.config.vocab_size, capacity, Random(options.seed));
  } else if (options.data.empty()) {
    prompts = DefaultPrompts(source, capacity);
    const auto longest = std::ranges::max(prompts, {}, &std::vector<int32_t>::size);
    capacity = std::min(capacity, std::ssize(longest) + Probe::kMaxScored);
  } else {
    probes = ProbesFromData(options.data, source, capacity, pool);
  }

  const auto dry_run = [&](Context& context, const Model& model) {
    CompressAsTrained(context, backend, model, source);
    PlanPredictions(context, WithRoundedTable(model, source, format), capacity);
    MergeAdapters(context, model, source.lora);
    Round(context, model, source.lora, format);
    if (probes.empty()) Decoder::DryRun(context, model, SamplingShape(kSampledTokens, capacity));
  };
  ModelSource uncompressed = source;  // Nothing can be merged into blocks.
  uncompressed.base_dtype.reset();
  LoadedModel loaded(
      backend, DType::kF32, uncompressed,
      {.max_positions = capacity, .dry_run = dry_run, .remedy = "export it on a larger machine"});
  auto& [context, model] = loaded;
  CompressAsTrained(context, backend, model, source);
  if (probes.empty()) {
    probes = SampleProbes(context, model, prompts, kSampledTokens, capacity,
                          Random(options.seed).Fork("export"));
  }
  trained = Predict(context, model, probes);
  Require(std::isfinite(LogitError(trained, trained)),
          "the model's output is not finite: its weights are damaged or its training diverged");
  if (source.lora.present()) {
    base = Compare(trained, PredictWithoutAdapter(context, model, source, probes), pool);
    MergeAdapters(context, model, source.lora);
    rounded = Predict(context, model, probes);
    const double error = LogitError(trained, rounded);
    Require(error <= kTolerance, "merging the adapter changed the logits by {:.2g}", error);
  } else {
    rounded = trained;
  }
  format.write(context, MergedParameters(model));
  const auto is_exact = [&](const Parameter& parameter) {
    return format.rounding(parameter).dtype == parameter.value.dtype;
  };
  if (!std::ranges::all_of(model.base_parameters(), is_exact)) {
    Round(context, model, source.lora, format);
    rounded = Predict(context, WithRoundedTable(model, source, format), probes);
  }
  return expected;
}

Predictions ReadBack(Backend& backend, const ModelConfig& original, const ExportFormat& format,
                     std::span<const Probe> probes) {
  const ModelConfig config = format.read_config();
  // The probes may be too short to show a wrong window.
  const auto reach = [&](const LayerConfig& layer) {
    return layer.window == 0 ? format.context_length
                             : std::min(layer.window, format.context_length);
  };
  Require(config.vocab_size == original.vocab_size &&
              config.max_positions == format.context_length &&
              std::ranges::equal(config.layers, original.layers, {}, reach, reach),
          "its vocabulary, context length or windows are not the model's");

  int64_t capacity = 0;
  for (const Probe& probe : probes) capacity = std::max(capacity, std::ssize(probe.tokens));
  const MappedTable table = format.map_table(config);
  const auto make_model = [&](Context& context) {
    return Model(context, config, capacity, Model::Mode::kFrozen, {}, {}, table);
  };
  Context context(backend, DType::kF32, Context::Plan(backend, DType::kF32, [&](Context& planning) {
                    PlanPredictions(planning, make_model(planning), capacity);
                  }));
  const Model model = make_model(context);
  format.read_weights(context, model);
  return Predict(context, model, probes);
}

std::vector<std::string> JudgeRounding(const ExportReport& report, DType dtype) {
  const double kl = report.exported.kl;
  const char* wider = dtype == DType::kQ4_0 ? "q8_0" : "fp32";
  if (report.base && kl > std::max(kErasedShare * report.base->kl, kNegligibleKl)) {
    return {Format(
        "rounding to {} has erased or drowned much of the fine-tune: it moves the model by {:.2g} "
        "nats a token, and the adapter by {:.2g}; use --dtype {}",
        Name(dtype), kl, report.base->kl, wider)};
  }
  if (kl <= kLargeKl) return {};
  return {Format("rounding to {} changes the model noticeably; --dtype {} is closer", Name(dtype),
                 wider)};
}

}  // namespace

ExportReport ExportAndCheck(Backend& backend, ThreadPool& pool, const ModelSource& source,
                            const ExportOptions& options, const ExportFormat& format) {
  const Expectation expected = Write(backend, pool, source, options, format);
  ThrowIfStopped();
  Predictions actual;
  try {
    actual = ReadBack(backend, source.config, format, expected.probes);
    const double error = LogitError(expected.rounded, actual);
    Require(error <= kTolerance, "its logits are off by {:.2g}, beyond what rounding explains",
            error);
  } catch (const Error& error) {
    Fail("{} was wrong when read back, and has not been kept: {}", options.out.string(),
         error.what());
  }
  ExportReport report = {.exported = Compare(expected.trained, actual, pool),
                         .base = expected.base};
  report.warnings = JudgeRounding(report, options.dtype);
  return report;
}

}  // namespace lapidary
