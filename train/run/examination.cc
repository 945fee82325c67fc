#include "train/run/examination.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "train/step/shared_work.h"

namespace lapidary {
namespace {

struct Interruption : std::exception {};

constexpr int64_t kWorstKept = 10;

// Each rank scores its share of `count` examples, which lie evenly over the data.
Score ScoreSome(const Learner& learner, const Dataset& data, int64_t count,
                const std::function<bool()>& is_interrupted) {
  const RankInfo& rank_info = learner.shape().rank_info;
  const int64_t first = count * rank_info.rank / rank_info.ranks;
  const auto example_at = [&](int64_t index) {
    if (is_interrupted()) throw Interruption();
    return data.At((first + index) * (data.size() / count));
  };
  Score own;
  learner.ranks().RunWithHeartbeat([&] {
    try {
      own = ScoreExamples(learner.context(), learner.model(),
                          count * (rank_info.rank + 1) / rank_info.ranks - first, example_at,
                          learner.shape().ForEvaluation());
    } catch (const Interruption&) {
      own = {};  // The caller asks again, and then uses none of it.
    }
  });
  return SumOverRanks(learner.ranks(), own);
}

void Examine(const Learner& learner, const Examiner& task, Evaluation& evaluation) {
  auto predictions = MakeOnAllRanks(learner.ranks(), task.questions,
                                    std::bind_front(task.ask, std::cref(learner)));
  if (!predictions) return;
  const Answers answers = {.kind = task.kind, .predictions = std::move(*predictions)};
  evaluation.task = ScoreAnswers(answers, kWorstKept);
  if (!task.validates) return;
  Score& score = evaluation.validation.emplace();
  for (const Json& prediction : answers.predictions)
    score += {.nats = prediction.at("loss"), .tokens = 1};
}

}  // namespace

Examiner Examiner::Of(Task task, AnswerKind kind, uint64_t fingerprint) {
  Examiner examiner = {.kind = kind, .questions = task.questions, .fingerprint = fingerprint};
  examiner.ask = [run = std::move(task.run)](const Learner& learner, int64_t first, int64_t end,
                                             const PredictionSink& sink) {
    const Arena::Scope scope(learner.context().arena());
    Decoder decoder(learner.context(), learner.model(), learner.shape().task);
    run(decoder, first, end, sink);
  };
  return examiner;
}

std::optional<Evaluation> Evaluate(const Learner& learner, const TrainingData& data,
                                   const std::function<bool()>& is_interrupted) {
  const auto goes_on = [&] { return SumOverRanks(learner.ranks(), is_interrupted() ? 1 : 0) == 0; };
  Evaluation evaluation;
  const int64_t count = data.validation.size() / data.validation_stride;
  const bool validates = count > 0 && (data.task == nullptr || !data.task->validates) && goes_on();
  if (validates && data.is_validated_by_guide()) {
    const auto [loss, figures, answers] = data.guide->Validate(learner, data.validation_stride);
    evaluation = {.validation = loss, .figures = figures};
    if (answers) evaluation.task = ScoreAnswers(*answers, kWorstKept);
  } else if (validates) {
    evaluation.validation = ScoreSome(learner, data.validation, count, is_interrupted);
  }
  if (data.task != nullptr && goes_on()) Examine(learner, *data.task, evaluation);
  if (data.sample != nullptr && goes_on()) evaluation.sample = data.sample->Draw(learner);
  return goes_on() ? std::optional(evaluation) : std::nullopt;
}

double ProbeLoss(const Learner& learner, const Dataset& data) {
  constexpr int64_t kEnoughTokens = 1024;
  const int64_t examples = std::clamp<int64_t>(kEnoughTokens / data.longest(), 2, 8);
  return ScoreSome(learner, data, std::min(data.size(), examples), [] { return false; }).loss();
}

}  // namespace lapidary
