#include "train/run/pacer.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "train/run/trainer.h"
#include "util/integer.h"
#include "util/stopwatch.h"

namespace lapidary {

CommandClock StartClock() {
  return [stopwatch = Stopwatch()] { return stopwatch.Seconds(); };
}

Pacer::Pacer(CommandClock clock, const Budget& budget, const Dataset& data,
             const Batching& batching, const LoopOptions& options, ProcessGroup& ranks,
             std::function<void(const Length&)> on_settled)
    : clock_(std::move(clock)),
      budget_(budget),
      options_(options),
      ranks_(ranks),
      on_settled_(std::move(on_settled)),
      tokens_before_{0},
      mean_step_tokens_(static_cast<double>(data.positions()) /
                        static_cast<double>(data.StepsPerEpoch(batching.size))) {
  // A few records can be far from the mean length, so a short run's are counted.
  constexpr int64_t kCountedExamples = 2048;
  for (int64_t step = 0; step < kCountedExamples / batching.size; ++step) {
    double tokens = tokens_before_.back();
    for (const Example& example : data.Step(step, batching))
      tokens += static_cast<double>(example.input_ids.size() - 1);
    tokens_before_.push_back(tokens);
  }
}

double Pacer::TokensIn(int64_t steps) const {
  const int64_t counted = std::min(steps, std::ssize(tokens_before_) - 1);
  return tokens_before_[counted] + static_cast<double>(steps - counted) * mean_step_tokens_;
}

// With the validations and checkpoints that the user has asked for on the way.
double Pacer::SecondsUntil(int64_t last_step) const {
  const auto times_due = [&](int64_t period) {
    const int64_t times = period > 0 ? (last_step - 1) / period - (steps_done_ - 1) / period : 0;
    return static_cast<double>(times);
  };
  const double stepping =
      (TokensIn(last_step) - TokensIn(steps_done_)) * timed_seconds_ / timed_tokens_;
  const double checkpoints =
      options_.save_every ? times_due(*options_.save_every) : stepping / kSecondsBetweenSaves;
  return stepping + checkpoints * budget_.checkpoint +
         times_due(options_.eval_every.value_or(0)) * (budget_.validation + budget_.weights);
}

Pacer::Length Pacer::Fit() const {
  constexpr double kAim = 0.985;  // It is better to be a little early than late.
  double left =
      kAim * budget_.end - clock_() - budget_.validation - budget_.checkpoint - budget_.weights;

  // Validations before the last get a small share of the time, or whatever the steps cannot use.
  int64_t validations = 1;
  if (!options_.eval_every) {
    const double each = budget_.validation + budget_.weights;
    const bool needs_them =
        options_.early_stopping ||
        (budget_.safe_steps && SecondsUntil(std::max(*budget_.safe_steps, steps_done_)) < left);
    const double allowed =
        std::max((needs_them ? 0.2 : 0.02) * budget_.end, left - SecondsUntil(budget_.most_steps));
    while (validations < DefaultValidations(options_) &&
           static_cast<double>(validations) * each <= allowed) {
      ++validations;
      left -= each;
    }
  }

  const auto longer = std::views::iota(steps_done_ + 1, budget_.most_steps + 1);
  const auto too_long = std::ranges::partition_point(
      longer, [&](int64_t last_step) { return SecondsUntil(last_step) <= left; });
  const int64_t steps = steps_done_ + static_cast<int64_t>(too_long - longer.begin());
  return {.steps = steps,
          .warmup_steps = budget_.warmup_is_guessed ? std::min(budget_.warmup_steps, steps / 4)
                                                    : budget_.warmup_steps,
          .eval_every = options_.eval_every.value_or(DivideRoundingUp(steps, validations))};
}

StepResult Pacer::Time(const std::function<StepResult()>& take_step) {
  // The first step pays for page faults and for loading kernels, so it counts only while it is all
  // that is known.
  if (steps_done_ == 1) timed_seconds_ = timed_tokens_ = 0;
  const double start = clock_();
  const StepResult result = take_step();
  timed_seconds_ += clock_() - start;
  timed_tokens_ += TokensIn(steps_done_ + 1) - TokensIn(steps_done_);  // Without sampled replies.
  ++steps_done_;

  // A fifth of the run ends before the first validation is due, and before the rate falls.
  constexpr int64_t kTimedPart = 5;
  constexpr int64_t kFewestTimedSteps = 3;
  length_ = ranks_.AllGather(Fit()).front();
  const bool has_timed_enough = steps_done_ >= kFewestTimedSteps &&
                                (kTimedPart * (steps_done_ + 1) >= length_.steps ||
                                 ranks_.AllGather(timed_seconds_).front() >= kSecondsBetweenSaves);
  if (has_timed_enough || steps_done_ == length_.steps) Settle();
  return result;
}

void Pacer::Settle() {
  if (!std::exchange(is_settled_, true)) on_settled_(length_);
}

}  // namespace lapidary
