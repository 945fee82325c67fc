// The methods of TrainingRun that estimate what fits in --minutes.

#include <algorithm>
#include <cmath>
#include <limits>

#include "train/run/checkpoint.h"
#include "train/run/speed.h"
#include "train/run/training_run.h"
#include "util/error.h"

namespace lapidary {

double TrainingRun::SecondsLeft() const {
  const double left = 60 * options_.hyperparameters.minutes.value_or(0) - clock_();
  return std::max(communicators_.hosts.AllGather(left).front(), 0.0);
}

double TrainingRun::GuessSpeed(const StepShape& shape) {
  if (!peak_flops_) {
    peak_flops_ =
        std::ranges::min(communicators_.hosts.AllGather(backend_.MeasurePeakFlops(shape.dtype)));
  }
  return GuessSecondsPerToken(*peak_flops_, shape);
}

double TrainingRun::SecondsPerToken(const ModelConfig& config, int64_t seq_len,
                                    int64_t batch_size) {
  ProcessGroup& ranks = communicators_.hosts;
  std::optional<MemoryPlan> plan;
  try {
    plan = Plan(config, {}, seq_len, {.batch_size = batch_size}, memory());
  } catch (const Error&) {
    plan.reset();  // If no size fits, CheckDevice says why.
  }
  if (std::ranges::min(ranks.AllGather(plan ? 1 : 0)) == 0 || !plan)
    return std::numeric_limits<double>::infinity();
  // Where there is time for only a few steps, none can be spared, and such long ones are near the
  // guess.
  constexpr double kFewSteps = 200;
  const double guess = GuessSpeed(plan->shape);
  if (kFewSteps * guess * static_cast<double>(batch_size * seq_len) > SecondsLeft()) return guess;
  return std::ranges::max(ranks.AllGather(
      TimeSecondsPerToken(backend_, pool_, *plan, batch_size, communicators_, clock_)));
}

double TrainingRun::AffordableTokens(const ModelConfig& config, const LoraConfig& lora,
                                     const Stages& stages) {
  const Dataset& train = datasets_[0];
  const double seconds_per_token =
      stages.seconds_per_token ? *stages.seconds_per_token
                               : GuessSpeed(Plan(config, lora, train.positions() / train.size(),
                                                 {.batch_size = 1}, memory())
                                                .shape);
  return SecondsLeft() / seconds_per_token;
}

int64_t TrainingRun::ChooseValidationStride(std::optional<double> affordable_tokens) const {
  constexpr int64_t kLeastExamples = 8;
  constexpr double kShareOfTime = 0.1;
  const Dataset& validation = datasets_[1];
  const int64_t most = std::max<int64_t>(1, validation.size() / kLeastExamples);
  if (const auto& earlier = resumed()) return std::min(earlier->validation_stride, most);
  if (!affordable_tokens || !options_.data.val_data.empty() || options_.data.val_fraction) return 1;
  const double stride = static_cast<double>(validation.positions()) /
                        std::max(1.0, kShareOfTime * *affordable_tokens);
  return std::clamp<int64_t>(std::llround(stride), 1, most);
}

Pacer::Budget TrainingRun::MeasureBudget(const Learner& learner, int64_t most_steps,
                                         double validation_seconds) const {
  const int64_t checkpoint_bytes = CheckpointBytes(learner, CheckpointKind::kStep);
  double seconds_per_byte = 0;  // The main rank alone writes, and its pacer decides.
  communicators_.hosts.OnMainRank(
      [&] { seconds_per_byte = TimeSecondsPerByte(folder_.cache(), checkpoint_bytes, clock_); });
  return {.end = 60 * options_.hyperparameters.minutes.value_or(0),
          .validation = validation_seconds,
          .checkpoint = seconds_per_byte * static_cast<double>(checkpoint_bytes),
          .weights = seconds_per_byte *
                     static_cast<double>(CheckpointBytes(learner, CheckpointKind::kBest)),
          .most_steps = most_steps};
}

}  // namespace lapidary
