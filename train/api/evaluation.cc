#include "train/api/evaluation.h"

#include <algorithm>
#include <array>

#include "backprop/formats/hf_config.h"
#include "evals/loaded_model.h"
#include "evals/tasks/perplexity.h"
#include "train/data/dataset.h"
#include "train/data/text_codec.h"
#include "util/format.h"
#include "util/log.h"
#include "util/stopwatch.h"

namespace lapidary {
namespace {

constexpr int64_t kLongestDefaultWindow = 2048;
constexpr double kSecondsBetweenReports = 30;

void AddAccuracy(Json& figures, const std::string& name, const Accuracy& accuracy) {
  if (accuracy.count == 0) return;
  const std::optional<double> error = accuracy.standard_error();
  figures[name] = accuracy.value();
  figures[name + "_stderr"] = error ? Json(*error) : Json();
}

struct Row {
  const char* key;
  const char* heading;
  int digits;
};

constexpr auto kRows = std::to_array<Row>({{"tokens", "tokens", 0},
                                           {"loss", "loss", 4},
                                           {"perplexity", "perplexity", 3},
                                           {"bits_per_byte", "bits per byte", 4},
                                           {"questions", "questions", 0},
                                           {"accuracy", "accuracy", 4},
                                           {"accuracy_norm", "normalised", 4}});

std::string Cell(const Json& figures, const Row& row) {
  const std::string value = Format("{:.{}f}", figures.at(row.key).get<double>(), row.digits);
  const Json error = figures.value(Format("{}_stderr", row.key), Json());
  return error.is_null() ? value : Format("{} +- {:.4f}", value, error.get<double>());
}

}  // namespace

Json EvaluateLoss(Backend& backend, DType dtype, ThreadPool& pool, const ModelSource& source,
                  const Corpus& corpus, const EvalOptions& options) {
  const ModelConfig& config = source.config;
  const TokenCache tokens =
      TextCodec::For(corpus, source, options.chat_template).TokenizeInPassing(corpus, pool);
  tokens.RequireIdsBelow(config.vocab_size);
  const Dataset dataset(tokens, options.seq_len.value_or(
                                    std::max(std::min(config.max_positions, kLongestDefaultWindow),
                                             DefaultSeqLen(tokens, config.max_positions))));
  const auto example_at = [&](int64_t index) { return dataset.At(index); };

  Score score;
  if (options.kv_dtype) {
    LoadedDecoder loaded(backend, dtype, source,
                         {.length = dataset.longest(), .dtype = options.kv_dtype});
    score = ScoreExamples(loaded.decoder, dataset.size(), example_at);
  } else {
    const Packing packing = {
        .max_tokens = std::max(dataset.longest(), backend.Traits().micro_batch_tokens),
        .share_prefix = !tokens.all_text()};
    const auto dry_run = [&](Context& context, const Model& planned) {
      ScoreBatch(context, planned, packing.Largest());
    };
    LoadedModel loaded(backend, dtype, source,
                       {.max_positions = dataset.longest(),
                        .dry_run = dry_run,
                        .remedy = "lower --seq-len or use --base-dtype q8_0"});
    score = ScoreExamples(loaded.context, loaded.model, dataset.size(), example_at, packing);
  }
  Json figures = {
      {"loss", score.loss()}, {"tokens", score.tokens}, {"perplexity", score.perplexity()}};
  if (tokens.all_text()) figures["bits_per_byte"] = score.BitsPerByte(tokens.text_bytes());
  return figures;
}

Json EvaluateTask(Backend& backend, DType dtype, const ModelSource& source, const TaskData& data,
                  const EvalOptions& options, const PredictionSink& sink) {
  const Tokenizer tokenizer = Tokenizer::Load(source.tokenizer_folder());
  GenerationSettings greedy;
  greedy.sampling.suppressed_ids = ReadSuppressedIds(source.generation_folder());
  greedy.stop_ids = source.config.eos_ids;
  Task task = data.For(
      tokenizer, [&] { return PromptingFormat(options.chat_template, source, tokenizer); }, greedy,
      options.seq_len.value_or(source.config.max_positions), options.is_chat_model);
  task.shape.dtype = options.kv_dtype;
  LoadedDecoder loaded(backend, dtype, source, task.shape);

  int64_t done = 0;
  Stopwatch since_report;
  const TaskScore score = task.run(loaded.decoder, 0, task.questions, [&](Json prediction) {
    prediction["index"] = data.indices()[done++];
    if (sink) sink(prediction);
    if (since_report.Seconds() < kSecondsBetweenReports) return;
    Log("{} of {} questions", done, task.questions);
    since_report.Restart();
  });
  Json figures = {{"questions", task.questions}};
  AddAccuracy(figures, "accuracy", score.accuracy);
  AddAccuracy(figures, "accuracy_norm", score.normalized);
  return figures;
}

std::string Tabulate(const Json& figures) {
  const bool compares = figures.contains("baseline");
  std::string table = compares ? Format("{:<15}{:<18}{:<18}change\n", "", "before", "after") : "";
  for (const Row& row : kRows) {
    if (!figures.contains(row.key)) continue;
    if (!compares) {
      table += Format("{:<15}{}\n", row.heading, Cell(figures, row));
      continue;
    }
    const Json& before = figures.at("baseline");
    table +=
        Format("{:<15}{:<18}{:<18}{:+.{}f}\n", row.heading, Cell(before, row), Cell(figures, row),
               figures.at(row.key).get<double>() - before.at(row.key).get<double>(), row.digits);
  }
  return table;
}

}  // namespace lapidary
