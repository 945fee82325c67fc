#include "train/run/examination.h"

#include <algorithm>
#include <exception>

namespace lapidary {
namespace {

struct Interruption : std::exception {};

template <typename Total>
Total SumOverRanks(Ranks& ranks, const Total& own) {
  Total total{};
  for (const Total& part : ranks.AllGather(own)) total += part;
  return total;
}

// Each rank scores its share of `count` examples, which lie evenly over the data.
Score ScoreSome(const Learner& learner, const Dataset& data, int64_t count,
                const std::function<bool()>& is_interrupted) {
  const Seat& seat = learner.shape().seat;
  const int64_t first = count * seat.rank / seat.ranks;
  const auto example_at = [&](int64_t index) {
    if (is_interrupted()) throw Interruption();
    return data.At((first + index) * (data.size() / count));
  };
  Score own;
  learner.ranks().Patiently([&] {
    try {
      own = ScoreExamples(learner.context(), learner.model(),
                          count * (seat.rank + 1) / seat.ranks - first, example_at,
                          learner.shape().ForEvaluation());
    } catch (const Interruption&) {
      own = {};  // The caller asks again, and then uses none of it.
    }
  });
  return SumOverRanks(learner.ranks(), own);
}

Accuracy RunTask(const Learner& learner, const Task& task) {
  const Seat& seat = learner.shape().seat;
  const Arena::Scope scope(learner.context().arena());
  Decoder decoder(learner.context(), learner.model(), learner.shape().task);
  TaskScore own;
  learner.ranks().Patiently([&] {
    own = task.run(decoder, task.questions * seat.rank / seat.ranks,
                   task.questions * (seat.rank + 1) / seat.ranks, {});
  });
  return SumOverRanks(learner.ranks(), own.accuracy);
}

}  // namespace

std::optional<Evaluation> Evaluate(const Learner& learner, const TrainingData& data,
                                   const std::function<bool()>& is_interrupted) {
  const auto goes_on = [&] { return SumOverRanks(learner.ranks(), is_interrupted() ? 1 : 0) == 0; };
  Evaluation evaluation;
  if (const int64_t count = data.validation.size(); count > 0 && goes_on())
    evaluation.validation = ScoreSome(learner, data.validation, count, is_interrupted);
  if (data.task != nullptr && goes_on()) evaluation.task = RunTask(learner, *data.task);
  if (data.sample != nullptr && goes_on()) evaluation.sample = data.sample->Draw(learner);
  return goes_on() ? std::optional(evaluation) : std::nullopt;
}

double ProbeLoss(const Learner& learner, const Dataset& data) {
  constexpr int64_t kExamples = 8;
  return ScoreSome(learner, data, std::min(data.size(), kExamples), [] { return false; }).loss();
}

}  // namespace lapidary
