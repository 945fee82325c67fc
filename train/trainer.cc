#include "train/trainer.h"

#include <algorithm>
#include <bitset>
#include <cmath>

#include "train/checkpoint.h"
#include "train/optim/schedule.h"
#include "train/progress.h"
#include "train/watch/run_monitor.h"
#include "util/error.h"
#include "util/integer.h"
#include "util/log.h"
#include "util/random.h"

namespace lapidary {
namespace {

constexpr double kSecondsBetweenSaves = 300;

bool IsDue(int64_t step, int64_t period) { return period > 0 && step % period == 0; }

bool SaveIsDue(const LoopOptions& options, int64_t step, const Stopwatch& since_save) {
  return options.save_every ? IsDue(step, *options.save_every)
                            : since_save.Seconds() >= kSecondsBetweenSaves;
}

struct Wishes {
  bool stop = false;
  bool save = false;
};

// Signals and clocks differ between ranks, so all do what any one wishes.
Wishes Agree(Ranks& ranks, Wishes wishes) {
  for (const Wishes& other : ranks.AllGather(wishes)) {
    wishes.stop |= other.stop;
    wishes.save |= other.save;
  }
  return wishes;
}

// Collective.
std::optional<Accuracy> RunTask(const Learner& learner, const Task* task) {
  if (task == nullptr) return std::nullopt;
  const Seat& seat = learner.shape().seat;
  const Arena::Scope scope(learner.context().arena());
  Decoder decoder(learner.context(), learner.model(), learner.shape().task);
  TaskScore own;
  learner.ranks().Patiently([&] {
    own = task->run(decoder, task->questions * seat.rank / seat.ranks,
                    task->questions * (seat.rank + 1) / seat.ranks, {});
  });
  Accuracy total;
  for (const Accuracy& part : learner.ranks().AllGather(own.accuracy)) total += part;
  return total;
}

// Collective.
Evaluation Evaluate(const Learner& learner, const TrainingData& data) {
  Evaluation evaluation = {.validation = Validate(learner, data.validation),
                           .task = RunTask(learner, data.task)};
  if (data.sample != nullptr) evaluation.sample = data.sample->Draw(learner);
  return evaluation;
}

void LogEvaluation(int64_t step, int64_t steps, const Evaluation& evaluation, Progress& progress) {
  const auto& [validation, task, sample] = evaluation;
  if (step == steps || (!validation && !task)) return;  // The caller reports the last.
  progress.EndLine();
  Log("step {}/{}{}{}", step, steps,
      validation ? Format("  validation loss {:.4f}", validation->loss()) : "",
      task ? Format("  task accuracy {:.4f}", task->value()) : "");
}

void RecordStep(RunMonitor* monitor, int64_t step, const StepResult& result, double learning_rate,
                double seconds, const Evaluation& evaluation) {
  if (monitor == nullptr) return;
  const auto& [validation, task, sample] = evaluation;
  Json metrics = {{"step", step},
                  {"loss", result.loss},
                  {"grad_norm", result.grad_norm},
                  {"lr", learning_rate},
                  {"tokens", result.tokens}};
  if (!std::isfinite(result.grad_norm)) metrics["skipped"] = true;
  if (validation) metrics["val_loss"] = validation->loss();
  if (task) metrics["task_accuracy"] = task->value();
  monitor->Record(metrics, seconds, sample ? std::optional(sample->text) : std::nullopt);
}

// Collective.
void Save(const Learner& learner, int64_t step, const std::filesystem::path& checkpoints,
          RunMonitor* monitor) {
  if (monitor != nullptr) monitor->Sync();
  SaveCheckpoint(learner, step, checkpoints);
}

// Takes the recipe's steps. One whose gradient is not finite has changed nothing, and is passed
// over if that looks like the fault of its batch, rather than of the weights.
class Stepper {
 public:
  Stepper(Learner& learner, const Recipe& recipe, const Dataset& data)
      : learner_(learner), recipe_(recipe), data_(data) {}

  StepResult Take(int64_t step, double learning_rate, Progress& progress) {
    const std::vector<Example> examples = data_.Step(step - 1, recipe_.batch_size, recipe_.seed);
    const uint64_t dropout_key = Random(recipe_.seed).Fork("dropout").Bits(step);
    const StepResult result = learner_.Step(examples,
                                            {.learning_rate = learning_rate,
                                             .weight_decay = recipe_.weight_decay,
                                             .max_norm = recipe_.grad_clip},
                                            dropout_key);
    skipped_ <<= 1;
    skipped_[0] = !std::isfinite(result.grad_norm);
    if (!skipped_[0] && std::isfinite(result.loss)) return result;

    culprit_ = learner_.Diagnose(examples, dropout_key).value_or("the gradients' sum");
    if (!skipped_[0] || skipped_.count() > kMostSkipped) GiveUp(step);
    progress.EndLine();
    Log("warning: step {} is skipped, since {} is not finite", step, culprit_);
    return result;
  }

  // Where a run ends on a skipped step, no later one tells whose fault that was. So the batch
  // before it is tried again.
  void RequireSoundWeights(int64_t step) {
    if (!skipped_[0]) return;
    if (step == 1 || skipped_[1] ||
        learner_.Diagnose(data_.Step(step - 2, recipe_.batch_size, recipe_.seed), 0)) {
      GiveUp(step);
    }
  }

  bool skipped_last() const { return skipped_[0]; }

 private:
  static constexpr size_t kMostSkipped = 4;  // Of the last so many:
  static constexpr size_t kRecentSteps = 20;

  [[noreturn]] void GiveUp(int64_t step) const {
    Fail(
        "training diverged at step {}: {} is not finite. Start again in a new --out, with a lower "
        "--lr than {:g}",
        step, culprit_, recipe_.lr);
  }

  Learner& learner_;
  const Recipe& recipe_;
  const Dataset& data_;
  std::bitset<kRecentSteps> skipped_;
  std::string culprit_;
};

}  // namespace

std::optional<Score> Validate(const Learner& learner, const Dataset& data) {
  if (data.size() == 0) return std::nullopt;
  const Seat& seat = learner.shape().seat;
  const int64_t first = data.size() * seat.rank / seat.ranks;
  const Score own = ScoreExamples(
      learner.context(), learner.model(), data.size() * (seat.rank + 1) / seat.ranks - first,
      [&](int64_t index) { return data.At(first + index); }, learner.shape().ForEvaluation());
  Score total;
  for (const Score& part : learner.ranks().AllGather(own)) total += part;
  return total;
}

LoopResult RunTrainingLoop(Learner& learner, const Recipe& recipe, const TrainingData& data,
                           int64_t steps_done, const std::filesystem::path& checkpoints,
                           RunMonitor* monitor, const LoopOptions& options) {
  if (steps_done >= recipe.steps)
    return {.steps_done = steps_done, .last = Evaluate(learner, data)};
  const Schedule schedule = {.shape = Schedule::ParseShape(recipe.schedule),
                             .peak = recipe.lr,
                             .warmup_steps = recipe.warmup_steps,
                             .total_steps = recipe.steps};
  const int64_t eval_every =
      options.eval_every.value_or(std::max<int64_t>(DivideRoundingUp(recipe.steps, 5), 100));
  Stepper stepper(learner, recipe, data.train);
  Progress progress(steps_done, recipe.steps);
  Stopwatch since_save;

  for (int64_t step = steps_done + 1;; ++step) {
    const Stopwatch stopwatch;
    const double learning_rate = schedule.LearningRate(step - 1);
    const StepResult result = stepper.Take(step, learning_rate, progress);
    const double seconds = stopwatch.Seconds();
    if (!stepper.skipped_last()) progress.Report(step, result, seconds);

    // After a skipped step the weights are in doubt, so nothing is done that can wait.
    const bool last = step == recipe.steps;
    if (last) stepper.RequireSoundWeights(step);
    const bool evaluates = last || (IsDue(step, eval_every) && !stepper.skipped_last());
    const Evaluation evaluation = evaluates ? Evaluate(learner, data) : Evaluation();
    LogEvaluation(step, recipe.steps, evaluation, progress);
    RecordStep(monitor, step, result, learning_rate, seconds, evaluation);

    const auto [stop, save] = Agree(
        learner.ranks(), {.stop = last || (options.should_stop && options.should_stop(step)),
                          .save = SaveIsDue(options, step, since_save) && !stepper.skipped_last()});
    if (!stop && !save) continue;
    if (!last) stepper.RequireSoundWeights(step);
    Save(learner, step, checkpoints, monitor);
    since_save.Restart();
    if (last) return {.steps_done = step, .last = evaluation};
    if (stop) return {.steps_done = step};
  }
}

}  // namespace lapidary
