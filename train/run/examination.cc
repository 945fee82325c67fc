#include "train/run/examination.h"

#include <algorithm>
#include <exception>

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

Accuracy RunTask(const Learner& learner, const Task& task) {
  const RankInfo& rank_info = learner.shape().rank_info;
  const Arena::Scope scope(learner.context().arena());
  Decoder decoder(learner.context(), learner.model(), learner.shape().task);
  TaskScore own;
  learner.ranks().RunWithHeartbeat([&] {
    own = task.run(decoder, task.questions * rank_info.rank / rank_info.ranks,
                   task.questions * (rank_info.rank + 1) / rank_info.ranks, {});
  });
  return SumOverRanks(learner.ranks(), own.accuracy);
}

}  // namespace

std::optional<Evaluation> Evaluate(const Learner& learner, const TrainingData& data,
                                   const std::function<bool()>& is_interrupted) {
  const auto goes_on = [&] { return SumOverRanks(learner.ranks(), is_interrupted() ? 1 : 0) == 0; };
  Evaluation evaluation;
  if (const int64_t count = data.validation.size() / data.validation_stride; count > 0 && goes_on())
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
