#include "train/run/examination.h"

#include <algorithm>
#include <exception>
#include <utility>

namespace lapidary {
namespace {

struct Interruption : std::exception {};

template <typename Total>
Total SumOverRanks(ProcessGroup& ranks, const Total& own) {
  Total total{};
  for (const Total& part : ranks.AllGather(own)) total += part;
  return total;
}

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

// Each rank asks its share, and all score the whole. Nothing if any was interrupted.
std::optional<Answers> RunTask(const Learner& learner, const Examiner& task) {
  const RankInfo& rank_info = learner.shape().rank_info;
  Json own = Json::array();
  learner.ranks().RunWithHeartbeat([&] {
    task.ask(learner, task.questions * rank_info.rank / rank_info.ranks,
             task.questions * (rank_info.rank + 1) / rank_info.ranks,
             [&](Json prediction) { own.push_back(std::move(prediction)); });
  });
  // Unlike JSON text, CBOR keeps every byte of a reply and numbers that are not finite.
  std::string packed;
  Json::to_cbor(own, packed);
  Answers answers = {.kind = task.kind};
  for (const std::string& part : learner.ranks().AllGatherText(std::move(packed))) {
    for (Json& prediction : Json::from_cbor(part))
      answers.predictions.push_back(std::move(prediction));
  }
  if (std::ssize(answers.predictions) < task.questions) return std::nullopt;
  return answers;
}

void Examine(const Learner& learner, const Examiner& task, Evaluation& evaluation) {
  constexpr int64_t kWorstKept = 10;
  const std::optional<Answers> answers = RunTask(learner, task);
  if (!answers) return;
  evaluation.task = ScoreAnswers(*answers, kWorstKept);
  if (!task.validates) return;
  Score& score = evaluation.validation.emplace();
  for (const Json& prediction : answers->predictions)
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
  if (count > 0 && (data.task == nullptr || !data.task->validates) && goes_on())
    evaluation.validation = ScoreSome(learner, data.validation, count, is_interrupted);
  if (data.task != nullptr && goes_on()) Examine(learner, *data.task, evaluation);
  if (data.sample != nullptr && goes_on()) evaluation.sample = data.sample->Draw(learner);
  return goes_on() ? std::optional(evaluation) : std::nullopt;
}

double ProbeLoss(const Learner& learner, const Dataset& data) {
  constexpr int64_t kExamples = 8;
  return ScoreSome(learner, data, std::min(data.size(), kExamples), [] { return false; }).loss();
}

}  // namespace lapidary
