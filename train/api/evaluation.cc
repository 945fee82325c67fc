#include <algorithm>

#include "backprop/formats/hf_config.h"
#include "evals/loaded_model.h"
#include "evals/tasks/perplexity.h"
#include "train/api/lapidary.h"
#include "train/api/runtime.h"
#include "train/data/dataset.h"
#include "train/data/run_columns.h"
#include "train/data/task_data.h"
#include "train/data/text_codec.h"
#include "util/io/file.h"
#include "util/log.h"
#include "util/stopwatch.h"

namespace lapidary {
namespace {

constexpr int64_t kLongestDefaultWindow = 2048;
constexpr double kSecondsBetweenReports = 30;

Figures EvaluateLoss(Runtime& runtime, const ModelSource& source, const Corpus& corpus,
                     const EvaluateOptions& options) {
  Backend& backend = *runtime.backend;
  const ModelConfig& config = source.config;
  const TokenCache tokens =
      TextCodec::For(corpus, source, options.chat_template).TokenizeInPassing(corpus, runtime.pool);
  tokens.RequireIdsBelow(config.vocab_size);
  const Dataset dataset(tokens, options.seq_len.value_or(
                                    std::max(std::min(config.max_positions, kLongestDefaultWindow),
                                             DefaultSeqLen(tokens, config.max_positions))));
  const auto example_at = [&](int64_t index) {
    ThrowIfStopped();
    return dataset.At(index);
  };

  Score score;
  if (options.kv_dtype) {
    LoadedDecoder loaded(backend, runtime.dtype, source,
                         {.length = dataset.longest(), .dtype = options.kv_dtype});
    score = ScoreExamples(loaded.decoder, dataset.size(), example_at);
  } else {
    const Packing packing = {
        .max_tokens = std::max(dataset.longest(), backend.Traits().micro_batch_tokens),
        .share_prefix = !tokens.all_text()};
    const auto dry_run = [&](Context& context, const Model& planned) {
      ScoreBatch(context, planned, packing.Largest());
    };
    LoadedModel loaded(backend, runtime.dtype, source,
                       {.max_positions = dataset.longest(),
                        .dry_run = dry_run,
                        .remedy = Format("lower --seq-len or use --base-dtype q8_0")});
    score = ScoreExamples(loaded.context, loaded.model, dataset.size(), example_at, packing);
  }
  Figures figures = {
      .tokens = score.tokens, .loss = score.loss(), .perplexity = score.perplexity()};
  if (tokens.all_text()) figures.bits_per_byte = score.BitsPerByte(tokens.text_bytes());
  return figures;
}

std::optional<ShareCorrect> ShareOf(const Accuracy& accuracy) {
  if (accuracy.count == 0) return std::nullopt;
  return ShareCorrect{.value = accuracy.value(), .standard_error = accuracy.standard_error()};
}

// `is_chat_model` is as for TaskData::For.
Figures EvaluateTask(const Runtime& runtime, const ModelSource& source, const TaskData& data,
                     const EvaluateOptions& options, bool is_chat_model, AtomicFile* predictions) {
  const Tokenizer tokenizer = Tokenizer::Load(source.tokenizer_folder());
  GenerationSettings greedy;
  greedy.sampling.suppressed_ids = ReadSuppressedIds(source.generation_folder());
  greedy.stop_ids = source.config.eos_ids;
  greedy.should_stop = StopRequested;
  Task task = data.For(
      tokenizer, [&] { return PromptingFormat(options.chat_template, source, tokenizer); }, greedy,
      options.seq_len.value_or(source.config.max_positions), is_chat_model);
  task.shape.dtype = options.kv_dtype;
  LoadedDecoder loaded(*runtime.backend, runtime.dtype, source, task.shape);

  int64_t done = 0;
  Stopwatch since_report;
  const TaskScore score = task.run(loaded.decoder, 0, task.questions, [&](Json prediction) {
    prediction["index"] = data.indices()[done++];
    if (predictions != nullptr) predictions->Write(ToJsonLine(prediction));
    if (since_report.Seconds() < kSecondsBetweenReports) return;
    Log("{} of {} questions", done, task.questions);
    since_report.Restart();
  });
  ThrowIfStopped();
  return {.questions = task.questions,
          .accuracy = ShareOf(score.accuracy),
          .accuracy_norm = ShareOf(score.normalized)};
}

// Earlier predictions may be replaced, but a slip must not cost the user a file of data.
void RequireReplaceable(const std::filesystem::path& path) {
  if (!std::filesystem::exists(path)) return;
  const MappedFile file(path);
  const Json first = Json::parse(file.text().substr(0, file.text().find('\n')), nullptr, false);
  Require(file.text().empty() || (first.contains("prediction") && first.contains("correct") &&
                                  first.contains("index")),
          "--predictions {} exists, and holds something else: name another file", path.string());
}

// What the user has not said is as it was in the run. Nothing is held out.
DataOptions DataToEvaluate(DataOptions data, const RunFacts& run) {
  if (data.paths.empty()) {
    Require<UsageError>(!run.val_data.empty(),
                        "--data is required, unless --model is a run that had --val-data");
    data.paths = run.val_data;
    Log("evaluating on the run's --val-data: {}{}", data.paths.front().string(),
        data.paths.size() > 1 ? " ..." : "");
  }
  return WithColumnsAsTrained(run, Undivided(data));
}

EvaluateResult EvaluateModels(const EvaluateOptions& options) {
  const RunFacts run = ReadRunFacts(options.model);
  const DataOptions data = DataToEvaluate(options.data, run);
  const std::string system_prompt = ChooseSystemPrompt(options.system, run);
  const bool is_chat_model =
      run.trained_on_chats.value_or(false) || options.chat_template.is_given();
  TaskOptions task = options.task;
  task.paths = data.paths;
  const TaskUse task_use = {.seed = options.seed,
                            .reading = ReadingOf(data),
                            .parse_special = data.parse_special,
                            .system_prompt = system_prompt};

  std::optional<TaskData> questions;
  std::optional<Corpus> corpus;
  if (task.kind || TaskData::HasChoices(task, task_use)) {
    questions.emplace(task, task_use);
  } else {
    Require<UsageError>(!options.predictions && !task.has_settings(),
                        "--predictions, --labels, --pattern, --limit and --max-tokens need --task");
    corpus.emplace(data, DataUse{.evaluating = true, .system_prompt = system_prompt});
  }
  std::optional<AtomicFile> saved;
  if (options.predictions) {
    RequireReplaceable(*options.predictions);
    saved.emplace(*options.predictions);
  }

  Runtime runtime(options);
  const auto evaluate = [&](const ModelSource& source, AtomicFile* predictions) {
    if (corpus) return EvaluateLoss(runtime, source, *corpus, options);
    return EvaluateTask(runtime, source, questions.value(), options, is_chat_model, predictions);
  };
  const ModelSource source =
      ModelSource::Find(options.model, options.base_dtype, options.base_model);
  std::optional<Figures> baseline;
  if (options.baseline)
    baseline = evaluate(ModelSource::Find(*options.baseline, options.base_dtype), nullptr);
  const Figures figures = evaluate(source, saved ? &*saved : nullptr);
  if (saved) saved->Commit();
  if (baseline && baseline->tokens != figures.tokens)
    Log("the models have other tokens or windows, so their losses are not on the same scale");
  return {figures, baseline};
}

}  // namespace

EvaluateResult Evaluate(EvaluateOptions options, const Callbacks& callbacks) {
  return RunAlone(options, callbacks, [&] { return EvaluateModels(options); });
}

}  // namespace lapidary
