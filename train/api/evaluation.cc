#include <algorithm>
#include <numeric>
#include <utility>

#include "backprop/formats/hf_config.h"
#include "backprop/objectives/preference.h"
#include "evals/loaded_model.h"
#include "evals/tasks/perplexity.h"
#include "evals/tasks/prediction_file.h"
#include "train/api/lapidary.h"
#include "train/api/runtime.h"
#include "train/data/dataset.h"
#include "train/data/labelled_texts.h"
#include "train/data/run_columns.h"
#include "train/data/task_data.h"
#include "train/data/text_codec.h"
#include "train/guides/frozen_model.h"
#include "train/guides/reply_scores.h"
#include "util/log.h"
#include "util/stopwatch.h"

namespace lapidary {
namespace {

constexpr int64_t kLongestDefaultWindow = 2048;
constexpr double kSecondsBetweenReports = 30;

std::optional<ShareCorrect> ShareOf(const Accuracy& accuracy) {
  if (accuracy.count == 0) return std::nullopt;
  return ShareCorrect{.value = accuracy.value(), .standard_error = accuracy.standard_error()};
}

// The model's own tokens score the reference too.
Figures EvaluateJudged(const Runtime& runtime, const ModelSource& source, const Dataset& dataset,
                       const std::optional<Tokenizer>& tokenizer, const EvaluateOptions& options) {
  const ReplyScores scores(*runtime.backend, runtime.dtype, source, dataset);
  const Score chosen = scores.ScoreChosen();
  Figures figures = {.tokens = chosen.tokens,
                     .loss = chosen.loss(),
                     .perplexity = chosen.perplexity(),
                     .judged = scores.judgements(),
                     .likelihood_accuracy = ShareOf(scores.RankByLikelihood())};
  if (!options.reference) return figures;
  const ModelSource reference = ModelSource::Find(*options.reference, source.base_dtype);
  CountSharedIds(source.config, tokenizer, reference, "--reference");
  dataset.tokens().RequireIdsBelow(reference.config.vocab_size, "reference");
  const auto [accuracy, margin] = scores.RankByReward(
      ReplyScores(*runtime.backend, runtime.dtype, reference, dataset),
      ReadRunFacts(options.model).beta.value_or(PreferenceLoss(ObjectiveKind::kDpo).beta()));
  figures.reward_accuracy = ShareOf(accuracy);
  figures.reward_margin = margin;
  return figures;
}

Figures EvaluateLoss(Runtime& runtime, const ModelSource& source, const Corpus& corpus,
                     const EvaluateOptions& options) {
  Backend& backend = *runtime.backend;
  const ModelConfig& config = source.config;
  const TextCodec codec = TextCodec::For(corpus, source, options.chat_template);
  const TokenCache tokens = codec.TokenizeInPassing(corpus, runtime.pool);
  tokens.RequireIdsBelow(config.vocab_size);
  const Dataset dataset(tokens, options.seq_len.value_or(
                                    std::max(std::min(config.max_positions, kLongestDefaultWindow),
                                             DefaultSeqLen(tokens, config.max_positions))));
  if (corpus.replies() != Replies::kGood)
    return EvaluateJudged(runtime, source, dataset, codec.tokenizer, options);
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

std::optional<std::string> ReferenceOfRun(const std::string& model) {
  std::string reference = ReadRunFacts(model).reference;
  if (reference.empty()) return std::nullopt;
  if (!reference.starts_with('/') || std::filesystem::exists(reference)) return reference;
  Log("there are no rewards, since the run's reference {} is gone: name it with --reference",
      reference);
  return std::nullopt;
}

EvaluateResult EvaluateLosses(Runtime& runtime, const ModelSource& source,
                              const std::optional<ModelSource>& baseline, const Corpus& corpus,
                              EvaluateOptions options) {
  EvaluateResult result;
  std::optional<std::string> reference = std::exchange(options.reference, std::nullopt);
  Require<UsageError>(!reference || corpus.replies() != Replies::kGood,
                      "--reference is for pairs of replies or judged replies, without --kv-dtype");
  if (baseline) result.baseline = EvaluateLoss(runtime, *baseline, corpus, options);
  if (!reference && corpus.replies() != Replies::kGood) reference = ReferenceOfRun(options.model);
  options.reference = reference;
  static_cast<Figures&>(result) = EvaluateLoss(runtime, source, corpus, options);
  if (result.baseline && result.baseline->tokens != result.tokens)
    Log("the models have other tokens or windows, so their losses are not on the same scale");
  return result;
}

// `is_chat_model` is as for TaskData::For.
Answers AskQuestions(const Runtime& runtime, const ModelSource& source, const TaskData& data,
                     const EvaluateOptions& options, bool is_chat_model) {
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

  Answers answers = {.kind = data.kind()};
  Stopwatch since_report;
  task.run(loaded.decoder, 0, task.questions, [&](Json prediction) {
    prediction["index"] = data.indices()[answers.predictions.size()];
    answers.predictions.push_back(std::move(prediction));
    if (since_report.Seconds() < kSecondsBetweenReports) return;
    Log("{} of {} questions", answers.predictions.size(), task.questions);
    since_report.Restart();
  });
  ThrowIfStopped();
  return answers;
}

void AddTaskFigures(const Answers& answers, int64_t most_worst, Figures& figures) {
  const TaskFigures& task = figures.task.emplace(ScoreAnswers(answers, most_worst));
  figures.questions = task.count;
  figures.accuracy = ShareOf(task);
  figures.accuracy_norm = ShareOf(task.normalized);
}

// Questions that only one of the models gets right come first, then those where they differ at all.
std::vector<AnsweredQuestion> SetSideBySide(const Answers& answers, const Answers& baseline) {
  constexpr size_t kShown = 5;
  std::vector<size_t> order(answers.predictions.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t index) {
    const auto agree = [&](const char* key) {
      return answers.predictions[index][key] == baseline.predictions[index][key];
    };
    return std::pair(agree("correct"), agree("prediction"));
  });
  order.resize(std::min(order.size(), kShown));
  std::vector<AnsweredQuestion> replies;
  for (const size_t index : order) {
    replies.push_back(ReadPrediction(answers.predictions[index]));
    replies.back().baseline_reply = ReadPrediction(baseline.predictions[index]).reply;
  }
  return replies;
}

// Puts into the result, and into --predictions, all that follows from the models' answers.
void ReportAnswers(const Answers& answers, const std::optional<Answers>& baseline,
                   const EvaluateOptions& options, EvaluateResult& result) {
  AddTaskFigures(answers, options.worst.value_or(0), result);
  if (baseline) {
    if (!result.baseline) result.baseline.emplace();
    AddTaskFigures(*baseline, 0, *result.baseline);
    result.replies = SetSideBySide(answers, *baseline);
  }
  if (options.predictions)
    WritePredictions(*options.predictions, answers, baseline ? &*baseline : nullptr);
}

EvaluateResult EvaluateClassifiers(const EvaluateOptions& options, const DataOptions& data,
                                   const RunFacts& run) {
  Require<UsageError>(
      !options.task.has_settings(),
      "a classifier is measured on its --label-column, and takes no options of a task");
  const LabelledTexts texts(data, run);
  if (options.predictions) CheckPredictionFile(*options.predictions);
  Runtime runtime(options);
  const auto ask = [&](const ModelSource& source, Figures& figures) -> std::optional<Answers> {
    const ClassifierConfig& labels = source.config.classifier;
    Require<UsageError>(labels.present(),
                        "{} writes text, so it cannot be measured as a classifier: evaluate it on "
                        "its own, with --response-column",
                        source.base.name);
    Classifier classifier(*runtime.backend, runtime.dtype, source,
                          options.seq_len.value_or(DefaultLengthToClassify(source, run.seq_len)),
                          data.parse_special);
    const std::vector<Classification> results = classifier.Classify(texts.texts(), runtime.pool);
    classifier.LogTruncation();
    if (labels.kind != ClassifierKind::kNumber) return texts.Judge(labels, results);
    Require<UsageError>(
        !options.predictions && !options.worst,
        "--predictions and --worst are for labels: lapidary predict gives each row's number");
    const NumberErrors errors = texts.Compare(results);
    figures.questions = results.size();
    figures.mean_absolute_error = errors.mean_absolute;
    figures.root_mean_squared_error = errors.root_mean_squared;
    figures.r_squared = errors.r_squared;
    return std::nullopt;
  };
  EvaluateResult result;
  std::optional<Answers> before;
  if (options.baseline)
    before =
        ask(ModelSource::Find(*options.baseline, options.base_dtype), result.baseline.emplace());
  if (const auto answers =
          ask(ModelSource::Find(options.model, options.base_dtype, options.base_model), result))
    ReportAnswers(*answers, before, options, result);
  return result;
}

// Where no task is named, the chats whose loss is measured may still be questions.
std::optional<TaskData> FindQuestionsIn(const Corpus& corpus, const TaskOptions& task,
                                        TaskUse use) {
  if (!corpus.has_chats()) return std::nullopt;
  use.is_quiet = true;
  try {
    return TaskData(task, use);
  } catch (const Error&) {
    return std::nullopt;  // Some of the records have no answer, but they do have a loss.
  }
}

bool WasRewardedForAnswers(const RunFacts& run) {
  return std::ranges::count(run.rewards, "match") > 0;
}

TaskOptions TaskToEvaluate(TaskOptions task, const DataOptions& data, const RunFacts& run,
                           const TaskUse& use) {
  task.paths = data.paths;
  if (!task.kind && TaskData::HasChoices(task, use)) task.kind = TaskKind::kChoice;
  if (task.kind != TaskKind::kChoice && !task.pattern && WasRewardedForAnswers(run) &&
      !run.pattern.empty())
    task.pattern = run.pattern;
  return task;
}

// Free text seldom matches to the letter, so it is scored only on request. Chosen replies are free
// text even if they repeat.
bool DeserveScores(const TaskData& questions, const Corpus& corpus, const RunFacts& run) {
  if (WasRewardedForAnswers(run)) return true;
  return questions.kind() != AnswerKind::kText &&
         (questions.kind() != AnswerKind::kLabel || corpus.replies() == Replies::kGood);
}

// What the user has not said is as it was in the run. Nothing is held out.
DataOptions DataToEvaluate(DataOptions data, const RunFacts& run) {
  if (data.paths.empty()) {
    Require<UsageError>(!run.val_data.empty(),
                        "--data is required, unless --model is a run that had files as --val-data");
    data.paths = run.val_data;
    Log("evaluating on the run's --val-data: {}{}", data.paths.front().string(),
        data.paths.size() > 1 ? " ..." : "");
  }
  return WithColumnsAsTrained(run, Undivided(data));
}

bool IsChatModel(const RunFacts& run, const EvaluateOptions& options) {
  return run.trained_on_chats.value_or(false) || options.chat_template.is_given();
}

EvaluateResult EvaluateModels(const EvaluateOptions& options) {
  const RunFacts run = ReadRunFacts(options.model);
  const DataOptions data = DataToEvaluate(options.data, run);
  if (!data.label_column.empty() || !run.label_column.empty())
    return EvaluateClassifiers(options, data, run);
  const std::string system_prompt = ChooseSystemPrompt(options.system, run);
  const TaskUse task_use = {.seed = options.seed,
                            .reading = ReadingOf(data),
                            .parse_special = data.parse_special,
                            .system_prompt = system_prompt};

  std::optional<TaskData> questions;
  std::optional<Corpus> corpus;
  const TaskOptions task = TaskToEvaluate(options.task, data, run, task_use);
  if (task.kind) {
    Require<UsageError>(!options.reference,
                        "--reference is for pairs of replies or judged replies, without --task");
    questions.emplace(task, task_use);
  } else {
    Require<UsageError>(!options.task.has_settings(),
                        "--labels, --pattern, --limit and --max-tokens need --task");
    DataUse use = {.evaluating = true, .system_prompt = system_prompt};
    if (!options.kv_dtype && !data.score_prompts) use.replies.reset();
    corpus.emplace(data, use);
    questions = FindQuestionsIn(*corpus, task, task_use);
  }
  const bool is_scored = questions && (!corpus || DeserveScores(*questions, *corpus, run));
  const bool needs_answers = options.predictions || options.worst;
  Require<UsageError>(is_scored || !needs_answers,
                      "--predictions and --worst need --task, unless the answers are labels, JSON "
                      "or calls of tools");
  if (options.predictions) CheckPredictionFile(*options.predictions);

  Runtime runtime(options);
  const ModelSource source =
      ModelSource::Find(options.model, options.base_dtype, options.base_model);
  Require<UsageError>(!source.config.classifier.present(),
                      "--model is a classifier, so its data needs --label-column");
  std::optional<ModelSource> baseline;
  if (options.baseline) baseline = ModelSource::Find(*options.baseline, options.base_dtype);
  EvaluateResult result;
  if (corpus) result = EvaluateLosses(runtime, source, baseline, *corpus, options);
  if (!questions || (!is_scored && !baseline)) return result;

  if (!is_scored) questions->KeepFewToShow();
  try {
    const auto ask = [&](const ModelSource& model) {
      return AskQuestions(runtime, model, *questions, options, IsChatModel(run, options));
    };
    const std::optional<Answers> before = baseline ? std::optional(ask(*baseline)) : std::nullopt;
    const Answers answers = ask(source);
    if (is_scored) {
      ReportAnswers(answers, before, options, result);
    } else if (before) {
      result.replies = SetSideBySide(answers, *before);
    }
  } catch (const Error& error) {
    if (!corpus || needs_answers) throw;
    Log("only the loss is measured, since {}", error.what());
  }
  return result;
}

}  // namespace

EvaluateResult Evaluate(EvaluateOptions options, const Callbacks& callbacks) {
  return RunAlone(options, callbacks, [&] { return EvaluateModels(options); });
}

}  // namespace lapidary
