#include "train/trainer.h"

#include <algorithm>
#include <cmath>

#include "train/checkpoint.h"
#include "train/metrics_log.h"
#include "train/optim/schedule.h"
#include "train/progress.h"
#include "train/run_folder.h"
#include "util/error.h"
#include "util/integer.h"
#include "util/log.h"
#include "util/random.h"

namespace lapidary {
namespace {

constexpr double kSecondsBetweenSaves = 300;

bool IsDue(int64_t step, int64_t period) { return period > 0 && step % period == 0; }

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
                           int64_t steps_done, const RunFolder& folder,
                           const LoopOptions& options) {
  if (steps_done >= recipe.steps) {
    return {.steps_done = steps_done,
            .validation = Validate(learner, data.validation),
            .task = RunTask(learner, data.task)};
  }
  const Schedule schedule = {.shape = Schedule::ParseShape(recipe.schedule),
                             .peak = recipe.lr,
                             .warmup_steps = recipe.warmup_steps,
                             .total_steps = recipe.steps};
  const int64_t eval_every =
      options.eval_every.value_or(std::max<int64_t>(DivideRoundingUp(recipe.steps, 5), 100));
  std::optional<MetricsLog> metrics;
  if (learner.shape().seat.leads()) metrics.emplace(folder.metrics(), steps_done);
  Progress progress(steps_done, recipe.steps);
  Stopwatch since_save;

  for (int64_t step = steps_done + 1;; ++step) {
    const Stopwatch stopwatch;
    const double learning_rate = schedule.LearningRate(step - 1);
    const StepResult result =
        learner.Step(data.train.Step(step - 1, recipe.batch_size, recipe.seed),
                     {.learning_rate = learning_rate,
                      .weight_decay = recipe.weight_decay,
                      .max_norm = recipe.grad_clip},
                     Random(recipe.seed).Fork("dropout").Bits(step));
    Require(std::isfinite(result.loss) && std::isfinite(result.grad_norm),
            "training diverged at step {} (loss {}, gradient norm {}): start again in a new --out, "
            "with a lower --lr than {:g}",
            step, result.loss, result.grad_norm, recipe.lr);
    progress.Report(step, result, stopwatch.Seconds());

    const bool last = step == recipe.steps;
    const bool evaluates = last || IsDue(step, eval_every);
    const std::optional<Score> validation =
        evaluates ? Validate(learner, data.validation) : std::nullopt;
    const std::optional<Accuracy> task = evaluates ? RunTask(learner, data.task) : std::nullopt;
    Json measured = Json::object();
    if (validation) measured["val_loss"] = validation->loss();
    if (task) measured["task_accuracy"] = task->value();
    if (!measured.empty() && !last) {
      progress.EndLine();
      Log("step {}/{}{}{}", step, recipe.steps,
          validation ? Format("  validation loss {:.4f}", validation->loss()) : "",
          task ? Format("  task accuracy {:.4f}", task->value()) : "");
    }
    if (metrics) metrics->Append(step, result, learning_rate, measured);

    const auto [stop, save] =
        Agree(learner.ranks(),
              {.stop = last || (options.should_stop && options.should_stop(step)),
               .save = options.save_every ? IsDue(step, *options.save_every)
                                          : since_save.Seconds() >= kSecondsBetweenSaves});
    if (stop || save) {
      if (metrics) metrics->Sync();
      SaveCheckpoint(learner, step, folder.checkpoints());
      since_save.Restart();
    }
    if (last) return {.steps_done = step, .validation = validation, .task = task};
    if (stop) return {.steps_done = step};
  }
}

}  // namespace lapidary
