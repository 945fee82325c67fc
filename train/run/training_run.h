#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <vector>

#include "train/data/task_data.h"
#include "train/data/text_codec.h"
#include "train/memory_plan.h"
#include "train/options.h"
#include "train/run/deciding_task.h"
#include "train/run/pacer.h"
#include "train/run/run_folder.h"
#include "train/run/run_inputs.h"
#include "train/run/trainer.h"

namespace lapidary {

struct RunDescription;

struct RunResult {
  bool finished = false;  // Otherwise it was asked to stop, and has saved a checkpoint.
  bool saved = false;     // Not if the finished model was there already.
  int64_t steps_done = 0;
  int64_t planned_steps = 0;  // More than those done, if it stopped early.
  int64_t chosen_step = 0;    // Whose weights the model has.
  Evaluation before;          // Not on a resume.
  Evaluation last;            // Of the model.
  std::optional<double> validation_bits_per_byte;
};

// What pretraining and fine-tuning share: the way from the user's files to trained weights, in a
// folder that can be resumed. Its methods are called in the order that they stand in.
class TrainingRun {
 public:
  // What the two do differently.
  struct Stages {
    // Not on a resume. Under --minutes, the options have the epochs that are likely to fit.
    std::function<Hyperparameters(const HyperparameterOptions&, const Epoch&)>
        choose_hyperparameters;
    // For --minutes: the most epochs that do good, and the speed, if it has been measured.
    double most_epochs = 1;
    std::optional<double> seconds_per_token;
    // Loads the weights, unless the checkpoint that is about to be loaded has them.
    std::function<void(Learner&)> start;
    // After the last step, on the main rank alone. `is_current` says that a model in the folder has
    // those weights. Returns whether it wrote anything.
    std::function<bool(const Learner&, std::span<const Parameter> masters, bool is_current)> save;
    // Gives null if the data's tokens are all that the run learns from.
    std::function<std::unique_ptr<Guide>(const GuideInputs&)> make_guide;
    RunFacts facts;
    std::vector<int32_t> mixed_in_ids;  // For the training split's Dataset::MixIn.
  };

  // Checks the folder, and writes nothing. `request` is what decides the result beside the corpus,
  // with files by content rather than by path. The other arguments must outlive this.
  TrainingRun(Backend& backend, ThreadPool& pool, const RunOptions& options, const Corpus& corpus,
              Json request, const Communicators& communicators, CommandClock clock);

  // Whether the length is still to be found from --minutes.
  bool is_timed() const { return options_.hyperparameters.minutes && !resumed(); }
  // These two are for such a run. They are collective, and give every rank the same.
  double SecondsLeft() const;
  // In training such a model from scratch. Infinite if it does not fit in memory.
  double SecondsPerToken(const ModelConfig& config, int64_t seq_len, int64_t batch_size);

  // Runs `work` on the main rank, and once that has claimed and filled the folder, on the other
  // ranks. CheckDevice and Tokenize belong in it.
  void Prepare(const std::function<void()>& work) const;

  // The model to train reads this, and has no per-layer embedding of its own.
  void Freeze(MappedTable per_layer_table) { per_layer_table_ = std::move(per_layer_table); }
  // Refuses a model that cannot be trained here, before tokenizing, which can take hours.
  void CheckDevice(const ModelConfig& config, const LoraConfig& lora, int64_t seq_len) const;
  // The folder must have been claimed.
  void Tokenize(const TextCodec& codec);
  // `files` goes into the run's record. A run that finishes has no tokens afterwards.
  RunResult Train(const ModelConfig& config, const LoraConfig& lora, int64_t seq_len, Json files,
                  const Stages& stages);

  RunFolder& folder() { return folder_; }
  const std::optional<RunRecord>& resumed() const { return folder_.resumed(); }
  const TokenCache& train_tokens() const { return tokens_.at(0); }
  const TokenCache& validation_tokens() const { return tokens_.at(1); }
  // Only during Train.
  const Dataset& validation_data() const { return datasets_.at(1); }

 private:
  MemoryOptions memory() const;
  // A device that lacks it uses its own, but the record keeps it for the next.
  DType WantedDType() const;
  // Collective: on the slowest rank, from the device's peak.
  double GuessSpeed(const StepShape& shape);
  // Collective: how many the run could train on in the time that --minutes leaves.
  double AffordableTokens(const ModelConfig& config, const LoraConfig& lora, const Stages& stages);
  // A short run validates on only some of the examples that it held out by default.
  int64_t ChooseValidationStride(std::optional<double> affordable_tokens) const;
  Hyperparameters ChooseRecipe(const TrainingData& data, const Stages& stages,
                               std::optional<double> affordable_tokens) const;
  // Collective: one that fits every rank.
  MemoryPlan AgreeOnPlan(const ModelConfig& config, const LoraConfig& lora,
                         const Hyperparameters& hyperparameters) const;
  // Collective. Shows the room that the run needs on disk, and throws if that is lacking.
  void CheckDisk(const Learner& learner, const Hyperparameters& hyperparameters,
                 int64_t steps_done) const;
  // Loads the checkpoint, if there is one.
  CheckpointLabel Resume(const Learner& learner, const Hyperparameters& hyperparameters) const;
  // Whether the run is to stop at once: because the job is asked to, or its tokens are no longer
  // whole.
  bool IsInterrupted() const;
  // The next five are collective.
  Pacer::Budget MeasureBudget(const Learner& learner, int64_t most_steps,
                              double validation_seconds) const;
  Evaluation EvaluateStart(const Learner& learner, TrainingData data, bool is_tuned) const;
  void RecordStart(const Learner& learner, const TrainingData& data, const Evaluation& before,
                   bool is_tuned, RunRecord& record) const;
  // Runs the steps that are left, and saves the model if they come to their end.
  RunResult Complete(Learner& learner, const TrainingData& data, const Stages& stages,
                     const RunRecord& record, const CheckpointLabel& start,
                     const DecidingTask& deciding, RunMonitor* monitor, Pacer* pacer) const;
  // The same, with the logs and the report. A `budget` decides the record's length.
  RunResult CompleteWatched(Learner& learner, const TrainingData& data, const Stages& stages,
                            RunRecord& record, const CheckpointLabel& start,
                            const Evaluation& before, RunDescription description,
                            const std::optional<Pacer::Budget>& budget) const;
  void ShowSample(std::string_view heading, const Evaluation& evaluation) const;
  // Makes the data sets, the guide, the task and the sample.
  void SetData(const ModelConfig& config, int64_t seq_len, const Stages& stages, Json& files);
  void SetTask(const TaskData& data, const ModelConfig& config);
  MemoryPlan Plan(const ModelConfig& config, const LoraConfig& lora, int64_t seq_len,
                  const Hyperparameters& hyperparameters, const MemoryOptions& memory) const;

  Backend& backend_;
  ThreadPool& pool_;
  Communicators communicators_;
  CommandClock clock_;
  std::optional<double> peak_flops_;
  const RunOptions& options_;
  const Corpus& corpus_;
  std::optional<TaskData> task_data_;
  CacheShape task_shape_;  // Of the decoder that the examiner needs, if any.
  std::optional<Examiner> examiner_;
  TextCodec codec_;
  MappedTable per_layer_table_;
  std::optional<Sample> sample_;
  RunFolder folder_;
  std::vector<TokenCache> tokens_;  // For training, then validation.
  std::vector<Dataset> datasets_;
  std::unique_ptr<Guide> guide_;
};

}  // namespace lapidary
