#include "train/run/trainer.h"

#include <algorithm>
#include <bitset>
#include <cmath>
#include <utility>

#include "train/optim/schedule.h"
#include "train/run/checkpoint.h"
#include "train/run/pacer.h"
#include "train/run/ruin.h"
#include "train/watch/progress.h"
#include "train/watch/run_monitor.h"
#include "util/error.h"
#include "util/integer.h"
#include "util/job.h"
#include "util/log.h"
#include "util/random.h"

namespace lapidary {
namespace {

bool IsDue(int64_t step, int64_t period) { return period > 0 && step % period == 0; }

bool SaveIsDue(const LoopOptions& options, int64_t step, const Stopwatch& since_save) {
  return options.save_every ? IsDue(step, *options.save_every)
                            : since_save.Seconds() >= kSecondsBetweenSaves;
}

struct ControlFlags {
  bool stop = false;
  bool save = false;
};

// Signals and clocks differ between ranks, so all do what any one asks for.
ControlFlags Agree(ProcessGroup& ranks, ControlFlags flags) {
  for (const ControlFlags& other : ranks.AllGather(flags)) {
    flags.stop |= other.stop;
    flags.save |= other.save;
  }
  return flags;
}

void LogEvaluation(int64_t step, int64_t steps, const Evaluation& evaluation) {
  const auto& [validation, figures, task, sample] = evaluation;
  // The caller reports the last.
  if (step == steps || (!validation && figures.empty() && !task)) return;
  Log("step {}/{}{}{}{}", step, steps,
      validation ? Format("  validation loss {:.4f}", validation->loss()) : "",
      figures.empty() ? ""
                      : Format("  {}{}", validation ? "" : "validation ", DescribeWatched(figures)),
      task ? Format("  task {}", task->Describe()) : "");
}

// A step that is taken but not yet logged. If its evaluation is interrupted, this goes into the
// checkpoint's notes, and the resume begins with that evaluation.
Json DescribeStep(int64_t step, const StepResult& result, double learning_rate, double seconds) {
  Json metrics = {{"step", step},
                  {"loss", result.loss},
                  {"grad_norm", result.grad_norm},
                  {"lr", learning_rate},
                  {"tokens", result.tokens}};
  for (const auto& [name, value] : result.figures) metrics[name] = value;
  if (!std::isfinite(result.grad_norm)) metrics["skipped"] = true;
  return {{"metrics", metrics}, {"seconds", seconds}};
}

// Takes the planned steps. One whose gradient is not finite has changed nothing, and is passed
// over if that looks like the fault of its batch, rather than of the weights.
class Stepper {
 public:
  Stepper(Learner& learner, const Hyperparameters& hyperparameters, const TrainingData& data)
      : learner_(learner), hyperparameters_(hyperparameters), data_(data) {}

  StepResult Take(int64_t step, double learning_rate) {
    auto [examples, figures] = LessonOf(step);
    const uint64_t dropout_key = Random(hyperparameters_.seed).Fork("dropout").Bits(step);
    StepResult result = learner_.Step(examples,
                                      {.learning_rate = learning_rate,
                                       .weight_decay = hyperparameters_.weight_decay,
                                       .max_norm = hyperparameters_.grad_clip},
                                      dropout_key);
    result.figures.merge(figures);
    skipped_ <<= 1;
    skipped_[0] = !std::isfinite(result.grad_norm);
    if (!skipped_[0] && std::isfinite(result.loss)) return result;

    culprit_ = learner_.Diagnose(examples, dropout_key).value_or("the gradients' sum");
    if (!skipped_[0] || skipped_.count() > kMostSkipped) GiveUp(step);
    Log("warning: step {} is skipped, since {} is not finite", step, culprit_);
    return result;
  }

  // Where a run ends on a skipped step, no later one tells whose fault that was. So the batch
  // before it is tried again.
  void RequireSoundWeights(int64_t step) {
    if (!skipped_[0]) return;
    if (step == 1 || skipped_[1] || learner_.Diagnose(LessonOf(step - 1).examples, 0)) {
      GiveUp(step);
    }
  }

  bool skipped_last() const { return skipped_[0]; }

 private:
  static constexpr size_t kMostSkipped = 4;  // Of the last so many:
  static constexpr size_t kRecentSteps = 20;

  Guide::Lesson LessonOf(int64_t step) const {
    const Batching batching = hyperparameters_.batching();
    if (data_.guide == nullptr) return {.examples = data_.train.Step(step - 1, batching)};
    return data_.guide->Prepare(learner_, step - 1, hyperparameters_.steps, batching);
  }

  [[noreturn]] void GiveUp(int64_t step) const {
    Fail<RuinError>(
        "training diverged at step {}: {} is not finite. Start again in a new --out, with a lower "
        "--lr than {:g}",
        step, culprit_, hyperparameters_.lr);
  }

  Learner& learner_;
  const Hyperparameters& hyperparameters_;
  const TrainingData& data_;
  std::bitset<kRecentSteps> skipped_;
  std::string culprit_;
};

// Every method that measures, saves or agrees is collective.
class Loop {
 public:
  Loop(Learner& learner, Hyperparameters hyperparameters, const TrainingData& data,
       int64_t steps_done, const LoopOutputs& outputs, const LoopOptions& options,
       const std::function<bool()>& is_interrupted, Pacer* pacer)
      : learner_(learner),
        hyperparameters_(std::move(hyperparameters)),
        data_(data),
        outputs_(outputs),
        options_(options),
        is_interrupted_(is_interrupted),
        pacer_(pacer),
        eval_every_(StepsBetweenEvaluations(options, hyperparameters_.steps)),
        step_(steps_done),
        saved_step_(steps_done),
        stepper_(learner, hyperparameters_, data),
        progress_(steps_done, hyperparameters_.steps) {}

  LoopResult Run(const std::string& unlogged_step) {
    if (!unlogged_step.empty()) {
      if (!EvaluateAndLog(ParseJson(unlogged_step, "the checkpoint's notes"))) return Result(false);
      Sync();
    }
    while (!IsOver()) {
      if (!Advance()) return Result(false);
    }
    return Result(true);
  }

 private:
  LoopResult Result(bool finished) const {
    return {.steps_done = step_, .finished = finished, .last = evaluation_};
  }

  // Until the length is settled, a checkpoint is saved only in order to stop.
  bool IsPacing() const { return pacer_ != nullptr && !pacer_->is_settled(); }

  // It follows from the step and the best model alone, so a resume finds the same.
  bool IsOver() const {
    const int64_t best = outputs_.best.step();
    return step_ >= hyperparameters_.steps ||
           (options_.early_stopping && best > 0 && IsDue(step_, eval_every_) &&
            (step_ - best) / eval_every_ >= *options_.early_stopping);
  }

  // Takes a step, and does what is due after it. Returns false if the run is to stop unfinished.
  bool Advance() {
    Json taken;
    try {
      taken = TakeStep();
    } catch (const Stopped&) {  // From a guide, before the step began.
      if (--step_ == 0) throw;
      if (step_ > saved_step_) Save("");
      return false;
    }
    if (step_ == hyperparameters_.steps) stepper_.RequireSoundWeights(step_);
    // After a skipped step the weights are in doubt, so nothing is done that can wait.
    const bool is_sound = !stepper_.skipped_last();
    if (step_ != hyperparameters_.steps && !(is_sound && IsDue(step_, eval_every_))) {
      LogStep(taken, {});
    } else if (!EvaluateAndLog(taken)) {
      Save(taken.dump());
      return false;
    }

    const auto [stop, save] =
        Agree(learner_.ranks(),
              {.stop = is_interrupted_(),
               .save = is_sound && !IsPacing() && SaveIsDue(options_, step_, since_save_)});
    if (!stop && !save && !IsOver()) return true;
    if (step_ != hyperparameters_.steps) stepper_.RequireSoundWeights(step_);
    Save("");
    return IsOver() || !Agree(learner_.ranks(), {.stop = stop || is_interrupted_()}).stop;
  }

  Json TakeStep() {
    const Schedule schedule = {.shape = Schedule::ParseShape(hyperparameters_.schedule),
                               .peak = hyperparameters_.lr,
                               .warmup_steps = hyperparameters_.warmup_steps,
                               .total_steps = hyperparameters_.steps};
    const double learning_rate = schedule.LearningRate(step_++);
    evaluation_.reset();
    const Stopwatch stopwatch;
    const auto take = [&] { return stepper_.Take(step_, learning_rate); };
    const StepResult result = IsPacing() ? Pace(take) : take();
    const double seconds = stopwatch.Seconds();
    if (!stepper_.skipped_last()) progress_.Report(step_, result, seconds);
    return DescribeStep(step_, result, learning_rate, seconds);
  }

  StepResult Pace(const std::function<StepResult()>& take_step) {
    const StepResult result = pacer_->Time(take_step);
    hyperparameters_.steps = pacer_->length().steps;
    hyperparameters_.warmup_steps = pacer_->length().warmup_steps;
    eval_every_ = pacer_->length().eval_every;
    progress_.set_total_steps(hyperparameters_.steps);
    return result;
  }

  // Returns false, having logged nothing, if it is interrupted.
  bool EvaluateAndLog(const Json& taken) {
    TrainingData data = data_;
    if (!outputs_.save_samples && step_ != hyperparameters_.steps) data.sample = nullptr;
    evaluation_ = Evaluate(learner_, data, is_interrupted_);
    if (!evaluation_) return false;
    const Evaluation& evaluation = *evaluation_;
    if (step_ != hyperparameters_.steps) outputs_.best.Offer(step_, evaluation);
    LogEvaluation(step_, hyperparameters_.steps, evaluation);
    LogStep(taken, evaluation);
    return true;
  }

  void LogStep(const Json& taken, const Evaluation& evaluation) const {
    const auto& [validation, figures, task, sample] = evaluation;
    Json metrics = taken.at("metrics");
    if (validation) metrics["val_loss"] = validation->loss();
    for (const auto& [name, value] : figures) metrics["val_" + name] = value;
    if (task) metrics.update(task->ForRun());
    ReportStep(metrics);
    if (outputs_.monitor == nullptr) return;
    if (task) outputs_.monitor->ShowTask(step_, *task);
    outputs_.monitor->Record(
        metrics, taken.at("seconds"),
        sample && outputs_.save_samples ? std::optional(sample->text) : std::nullopt);
  }

  void Sync() const {
    if (outputs_.monitor != nullptr) outputs_.monitor->Sync();
  }

  void Save(const std::string& unlogged_step) {
    if (IsPacing()) pacer_->Settle();
    Sync();
    SaveCheckpoint(learner_, CheckpointKind::kStep, {.step = step_, .notes = unlogged_step},
                   outputs_.checkpoints);
    saved_step_ = step_;
    since_save_.Restart();
  }

  Learner& learner_;
  Hyperparameters hyperparameters_;
  const TrainingData& data_;
  const LoopOutputs& outputs_;
  const LoopOptions& options_;
  const std::function<bool()>& is_interrupted_;
  Pacer* pacer_;
  int64_t eval_every_;
  int64_t step_;
  int64_t saved_step_;
  Stepper stepper_;
  Progress progress_;
  Stopwatch since_save_;
  std::optional<Evaluation> evaluation_;  // Of the weights as they are.
};

}  // namespace

// Early stopping needs to look more often, or little of the run would be left to save.
int64_t DefaultValidations(const LoopOptions& options) { return options.early_stopping ? 20 : 5; }

int64_t StepsBetweenEvaluations(const LoopOptions& options, int64_t steps) {
  return options.eval_every.value_or(DivideRoundingUp(steps, DefaultValidations(options)));
}

int64_t StepsLogged(const CheckpointLabel& start) {
  return start.step - (start.notes.empty() ? 0 : 1);
}

LoopResult RunTrainingLoop(Learner& learner, const Hyperparameters& hyperparameters,
                           const TrainingData& data, const CheckpointLabel& start,
                           const LoopOutputs& outputs, const LoopOptions& options,
                           const std::function<bool()>& is_interrupted, Pacer* pacer) {
  return Loop(learner, hyperparameters, data, start.step, outputs, options, is_interrupted, pacer)
      .Run(start.notes);
}

}  // namespace lapidary
