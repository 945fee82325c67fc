#include "train/run/training_run.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "backprop/objectives/classification.h"
#include "train/run/agreement.h"
#include "train/run/checkpoint.h"
#include "train/run/classifier_run.h"
#include "train/run/disk_plan.h"
#include "train/step/device_check.h"
#include "train/watch/progress.h"
#include "train/watch/run_monitor.h"
#include "util/error.h"
#include "util/hash.h"
#include "util/job.h"
#include "util/log.h"

namespace lapidary {
namespace {

Json AgreedRequest(Json request, const Corpus& corpus, bool has_task, ProcessGroup& ranks) {
  request[kDataRequest] = {{"fingerprint", corpus.fingerprint()}};
  Json shared = request;
  if (has_task) shared["--task-data"] = "given";
  RequireAgreement(ranks, shared);
  return request;
}

void CheckSchedule(const Hyperparameters& hyperparameters, const LoopOptions& loop,
                   const Dataset& validation) {
  Require<UsageError>(!loop.early_stopping || (validation.size() > 0 && loop.eval_every != 0),
                      "--early-stopping needs validations during the run: give --val-data or "
                      "--val-fraction, and an --eval-every above 0");
  if (hyperparameters.warmup_steps > hyperparameters.steps) {
    Log("warning: the run ends before its {} --warmup-steps do, so the rate never reaches --lr",
        hyperparameters.warmup_steps);
  }
}

// A heading and a line for each of a run's data, model, hyperparameters, device and memory.
std::vector<std::pair<std::string, std::string>> DescribeChoices(
    const Backend& backend, const MemoryPlan& plan, const Hyperparameters& hyperparameters,
    const TrainingData& data, bool is_timed) {
  std::vector<std::pair<std::string, std::string>> lines;
  const ModelConfig& config = plan.shape.config;
  const LoraConfig& lora = plan.shape.lora;
  lines.emplace_back(
      "data",
      Format("{} training and {} validation examples of up to {} tokens; {} and {} tokens are "
             "scored",
             data.train.size(), data.validation.size(), plan.shape.seq_len,
             FormatCount(data.train.scored_tokens()),
             FormatCount(data.validation.scored_tokens())));
  if (data.train.scored_tokens() == 0)
    lines.back().second = Format("{} training and {} validation prompts of up to {} tokens",
                                 data.train.size(), data.validation.size(), data.train.longest());
  if (data.validation_stride > 1)
    lines.back().second += Format("; to save time, a validation takes only {} examples",
                                  data.validation.size() / data.validation_stride);
  if (data.guide != nullptr) lines.emplace_back("loss", data.guide->Describe());
  const int64_t parameters = Model::CountParameters(config);
  lines.emplace_back("model", Format("{} parameters: {} layers of width {}, vocabulary {}",
                                     FormatCount(parameters), config.layers.size(), config.width,
                                     config.vocab_size));
  if (lora.present()) {
    const size_t rows = std::max(lora.embedding_rows.size(), lora.head_rows.size());
    lines.emplace_back(
        "LoRA", Format("{} parameters: rank {}, alpha {:g}, dropout {:g}{}",
                       FormatCount(Model::CountParameters(config, lora) - parameters), lora.rank,
                       lora.alpha, lora.dropout,
                       rows == 0 ? "" : Format(", with the rows of {} tokens", rows)));
  }
  lines.emplace_back(
      "recipe",
      Format("{}{} steps of {} examples ({:.3g} epochs); {}, lr {:.3g}, {} schedule, {} warm-up "
             "steps, weight decay {:.3g}, clipping at {:g}, dropout {:.3g}",
             is_timed ? "about " : "", hyperparameters.steps, hyperparameters.batch_size,
             static_cast<double>(hyperparameters.steps) /
                 static_cast<double>(data.train.StepsPerEpoch(hyperparameters.batch_size)),
             hyperparameters.optimizer, hyperparameters.lr, hyperparameters.schedule,
             hyperparameters.warmup_steps, hyperparameters.weight_decay, hyperparameters.grad_clip,
             hyperparameters.dropout));
  lines.emplace_back("device",
                     Format("{}, {}", backend.Traits().description, Name(plan.shape.dtype)));
  if (const RankInfo& rank_info = plan.shape.rank_info; rank_info.ranks > 1) {
    lines.emplace_back(
        "ranks", Format("{}, of which {} on this host; the device and the memory are rank 0's",
                        rank_info.ranks, rank_info.local_ranks));
  }
  lines.emplace_back("memory", plan.Describe());
  return lines;
}

void LogLength(int64_t steps, int64_t steps_per_epoch, const Pacer::Budget& budget, double now) {
  const double epochs = static_cast<double>(steps) / static_cast<double>(steps_per_epoch);
  if (steps == budget.most_steps) {
    Log("length   {} steps ({:.3g} epochs); the run ends early, since more passes over this data "
        "would make the model worse",
        steps, epochs);
  } else if (now + budget.validation > budget.end) {
    Log("warning: the run ends late, after step {}, since --minutes leaves no time for more than "
        "preparing and validating: start again in a new --out with more, or with fewer validation "
        "examples",
        steps);
  } else {
    Log("length   {} steps ({:.3g} epochs) fit in {}", steps, epochs, FormatDuration(budget.end));
  }
}

// The options that were given, less those that only have a fingerprint.
void AddOptions(RunDescription& run, const Json& request, const RunOptions& options) {
  for (const std::filesystem::path& path : options.data.paths)
    run.settings.emplace_back("--data", path);
  for (const auto& [name, value] : request.get_ref<const Json::object_t&>()) {
    if (!value.is_object() && value != false)
      run.settings.emplace_back(name, value.is_string() ? value.get<std::string>() : value.dump());
  }
}

}  // namespace

TrainingRun::TrainingRun(Backend& backend, ThreadPool& pool, const RunOptions& options,
                         const Corpus& corpus, Json request, const Communicators& communicators,
                         CommandClock clock)
    : backend_(backend),
      pool_(pool),
      communicators_(communicators),
      clock_(std::move(clock)),
      options_(options),
      corpus_(corpus),
      task_data_(ReadTask(options, corpus)),
      folder_(
          options.out,
          AgreedRequest(std::move(request), corpus, task_data_.has_value(), communicators.hosts),
          communicators.hosts, corpus.FileDigests(), options.data.allow_changed_data) {}

void TrainingRun::Prepare(const std::function<void()>& work) const {
  communicators_.hosts.MainRankFirst([&] {
    if (!communicators_.hosts.rank_info().is_main()) folder_.RequireShared();
    work();
  });
}

MemoryOptions TrainingRun::memory() const {
  const std::optional<RunRecord>& record = resumed();
  MemoryOptions memory = options_.memory;
  if (record && !memory.micro_batch_tokens) memory.micro_batch_tokens = record->micro_batch_tokens;
  return memory;
}

DType TrainingRun::WantedDType() const {
  const std::optional<RunRecord>& record = resumed();
  return options_.dtype.value_or(record ? record->dtype : backend_.Traits().preferred_dtype);
}

MemoryPlan TrainingRun::Plan(const ModelConfig& config, const LoraConfig& lora, int64_t seq_len,
                             const Hyperparameters& hyperparameters,
                             const MemoryOptions& memory) const {
  StepShape shape = {.config = config,
                     .lora = lora,
                     .dtype = backend_.Traits().OrPreferred(WantedDType()),
                     .base_dtype = options_.base_dtype,
                     .per_layer_table = per_layer_table_,
                     .optimizer = options_.hyperparameters.optimizer,
                     .dropout = hyperparameters.dropout,
                     .seq_len = seq_len,
                     .share_prefix = !tokens_.empty() && !train_tokens().all_text(),
                     .rank_info = communicators_.hosts.rank_info(),
                     .task = task_shape_,
                     .sample = sample_ ? sample_->shape() : CacheShape{}};
  shape.optimizer.vector_lr_scale = hyperparameters.vector_lr_scale;
  shape.optimizer.score_lr_scale = hyperparameters.score_lr_scale;
  shape.objective = UsualObjective(config);
  if (guide_) guide_->Shape(shape);
  return ChooseMemoryPlan(backend_, shape,
                          hyperparameters.batch_size * (guide_ ? guide_->examples_per_draw() : 1),
                          memory);
}

void TrainingRun::CheckDevice(const ModelConfig& config, const LoraConfig& lora,
                              int64_t seq_len) const {
  // The examples may all be shorter than seq_len, and then so may the recorded micro-batch.
  if (const auto& record = resumed()) seq_len = std::min(seq_len, record->micro_batch_tokens);
  const MemoryPlan plan = Plan(config, lora, seq_len, {.batch_size = 1}, memory());
  if (backend_.Traits().is_gpu)
    RequireAgreementWithCpu(config, lora, backend_, plan.shape.dtype, options_.base_dtype);
}

void TrainingRun::Tokenize(const TextCodec& codec) {
  codec_ = codec;
  for (const Split split : {Split::kTrain, Split::kValidation}) {
    tokens_.push_back(codec.Tokenize(corpus_, split, pool_, folder_.cache(),
                                     /*may_write=*/communicators_.hosts.rank_info().is_main()));
  }
}

// With the tokenizer and the template that the model will be saved with.
void TrainingRun::SetTask(const TaskData& data, const ModelConfig& config) {
  const Tokenizer tokenizer = Tokenizer::Load(options_.out);
  GenerationSettings greedy;
  greedy.stop_ids = config.eos_ids;
  greedy.should_stop = [this] { return IsInterrupted(); };
  Task task = data.For(
      tokenizer, [&] { return ChatFormat::Load(options_.out, tokenizer); }, greedy,
      options_.hyperparameters.seq_len.value_or(config.max_positions), corpus_.has_chats());
  task_shape_ = task.shape;
  examiner_ = Examiner::Of(std::move(task), data.kind(), data.Fingerprint());
}

void TrainingRun::RecordStart(const Learner& learner, const TrainingData& data,
                              const Evaluation& before, bool is_tuned, RunRecord& record) const {
  if (!data.is_validated_by_guide())
    record.start_losses = MeasureLosses(learner, data.train, before);
  // A model of plain text is not trained for its task, and is often near chance on it, so the
  // figure would pick a step at random.
  if (data.task != nullptr && (is_tuned || corpus_.has_chats()))
    DecidingTask::Record(*data.task, before.task, record);
}

Hyperparameters TrainingRun::ChooseRecipe(const TrainingData& data, const Stages& stages,
                                          std::optional<double> affordable_tokens) const {
  const Epoch epoch = {.examples = data.train.size(), .scored_tokens = data.train.scored_tokens()};
  HyperparameterOptions options = options_.hyperparameters;
  if (const std::optional<RunRecord>& earlier = resumed())
    return WithAskedLength(earlier->hyperparameters, options, epoch, earlier->first_steps);
  if (affordable_tokens) {
    // The first and last validations together cost nearly as much as training on their data.
    const int64_t validated = data.validation.positions() / data.validation_stride;
    const double tokens = *affordable_tokens - static_cast<double>(validated);
    options.epochs =
        std::clamp(tokens / static_cast<double>(data.train.positions()), 0.0, stages.most_epochs);
  }
  return stages.choose_hyperparameters(options, epoch);
}

MemoryPlan TrainingRun::AgreeOnPlan(const ModelConfig& config, const LoraConfig& lora,
                                    const Hyperparameters& hyperparameters) const {
  // Every rank takes the micro-batches that fit the tightest, so that one size can be recorded.
  const int64_t longest = std::max(datasets_[0].longest(), datasets_[1].longest());
  MemoryOptions agreed = memory();
  agreed.micro_batch_tokens = std::ranges::min(communicators_.hosts.AllGather(
      Plan(config, lora, longest, hyperparameters, agreed).shape.micro_batch_tokens));
  MemoryPlan plan = Plan(config, lora, longest, hyperparameters, agreed);
  // A resume's type may not be the one that the ranks agreed on at their start. No rank takes its
  // memory before this, when all have seen what is free.
  RequireAgreement(communicators_.hosts, {{"--dtype", Name(plan.shape.dtype)}});
  return plan;
}

void TrainingRun::CheckDisk(const Learner& learner, const Hyperparameters& hyperparameters,
                            int64_t steps_done) const {
  if (steps_done >= hyperparameters.steps) return;
  const auto comes_before_end = [&](int64_t period) {
    return period > 0 && period < hyperparameters.steps;
  };
  const DiskPlan disk(
      learner, options_.save_dtype.value_or(DType::kF32),
      /*saves_often=*/steps_done > 0 || comes_before_end(options_.loop.save_every.value_or(1)),
      /*keeps_best=*/(datasets_[1].size() > 0 || examiner_) &&
          comes_before_end(StepsBetweenEvaluations(options_.loop, hyperparameters.steps)));
  Log("disk     {}", disk.Describe());
  communicators_.hosts.OnMainRank([&] { disk.RequireRoom(options_.out, folder_.checkpoints()); });
}

CheckpointLabel TrainingRun::Resume(const Learner& learner,
                                    const Hyperparameters& hyperparameters) const {
  const std::optional<RunRecord>& record = resumed();
  if (!record) return {};
  CheckpointLabel start = LoadNewestCheckpoint(learner, folder_.checkpoints());
  const int64_t steps_done = start.step;
  Require(steps_done <= hyperparameters.steps,
          "--out {} has done {} steps, but {} are asked for: ask for as many or more, or name a "
          "new folder. Each file in {} also serves as --model",
          options_.out.string(), steps_done, hyperparameters.steps, folder_.checkpoints().string());
  Log("resume   {} of {} steps are done", steps_done, hyperparameters.steps);
  if (hyperparameters.steps != record->hyperparameters.steps) {
    Log("the run had {} steps, so its schedule has been recomputed for the new length",
        record->hyperparameters.steps);
  }
  return start;
}

bool TrainingRun::IsInterrupted() const {
  return StopRequested() || std::ranges::any_of(tokens_, &TokenCache::has_changed);
}

// It quotes a record, so it stays out of a log that would be shared with the folder.
void TrainingRun::ShowSample(std::string_view heading, const Evaluation& evaluation) const {
  if (sample_ && evaluation.sample && (options_.save_samples || !MayHoldLog(options_.out)))
    sample_->Show(heading, evaluation.sample);
}

Evaluation TrainingRun::EvaluateStart(const Learner& learner, TrainingData data,
                                      bool is_tuned) const {
  if (!is_tuned) data.sample = nullptr;
  // If that is interrupted, the loop will be too.
  Evaluation before =
      Evaluate(learner, data, [this] { return IsInterrupted(); }).value_or(Evaluation());
  ShowSample("before", before);
  if (before.validation) Log("validation loss before training {:.4f}", before.validation->loss());
  if (!before.figures.empty())
    Log("before training: validation {}", DescribeWatched(before.figures));
  if (before.task) Log("before training: task {}", before.task->Describe());
  return before;
}

void TrainingRun::SetData(const ModelConfig& config, int64_t seq_len, const Stages& stages,
                          Json& files) {
  for (const TokenCache& tokens : tokens_) {
    tokens.RequireIdsBelow(config.vocab_size);
    datasets_.emplace_back(tokens, seq_len);
  }
  datasets_[0].MixIn(stages.mixed_in_ids);
  const std::function<bool()> is_interrupted = [this] { return IsInterrupted(); };
  guide_ = stages.make_guide({.backend = backend_,
                              .dtype = backend_.Traits().OrPreferred(WantedDType()),
                              .ranks = communicators_.hosts,
                              .config = config,
                              .train = datasets_[0],
                              .validation = datasets_[1],
                              .cache = folder_.cache(),
                              .request = Hasher().Add(ToJsonLine(folder_.request())).digest(),
                              .findings = files,
                              .is_interrupted = is_interrupted});
  try {
    if (task_data_) SetTask(*task_data_, config);
  } catch (const Error& error) {
    if (!options_.task.paths.empty() || options_.task.has_settings()) throw;
    Log("only the loss is measured, since {}", error.what());
  }
  sample_ = Sample::Choose(corpus_, codec_, config, seq_len);
  if (sample_) sample_->settings.should_stop = is_interrupted;
}

RunResult TrainingRun::Train(const ModelConfig& config, const LoraConfig& lora, int64_t seq_len,
                             Json files, const Stages& stages) {
  SetData(config, seq_len, stages, files);
  // A fine-tune shows a sample before and after.
  const bool is_tuned = !stages.facts.base.empty();
  const bool draws = sample_ && (is_tuned || options_.save_samples);
  std::optional<double> affordable_tokens;
  if (is_timed()) affordable_tokens = AffordableTokens(config, lora, stages);
  const int64_t validation_stride = ChooseValidationStride(affordable_tokens);
  if (config.classifier.present()) {
    examiner_ = ClassifierExaminer(config.classifier, datasets_[1], validation_stride,
                                   codec_.tokenizer.value());
  }
  const TrainingData data = {.train = datasets_[0],
                             .validation = datasets_[1],
                             .validation_stride = validation_stride,
                             .guide = guide_.get(),
                             .task = examiner_ ? &*examiner_ : nullptr,
                             .sample = draws ? &*sample_ : nullptr};
  const std::optional<RunRecord>& earlier = resumed();
  const Hyperparameters hyperparameters = ChooseRecipe(data, stages, affordable_tokens);
  const MemoryPlan plan = AgreeOnPlan(config, lora, hyperparameters);
  RunDescription description = {
      .name = options_.out,
      .steps = hyperparameters.steps,
      .prompt = sample_ && options_.save_samples ? sample_->question : "",
      .shows_examples = options_.save_samples,
      .settings = DescribeChoices(backend_, plan, hyperparameters, data, is_timed())};
  for (const auto& [heading, text] : description.settings) Log("{:<9}{}", heading, text);
  AddOptions(description, folder_.request(), options_);
  CheckSchedule(hyperparameters, options_.loop, data.validation);

  if (backend_.Traits().is_gpu) RequireSoundStep(backend_, plan.shape, communicators_);
  Context context(backend_, plan.shape.dtype, plan.total);
  Learner learner(context, plan.shape, communicators_);
  stages.start(learner);
  const CheckpointLabel start = Resume(learner, hyperparameters);
  CheckDisk(learner, hyperparameters, start.step);
  RunRecord record = earlier.value_or(RunRecord{.first_steps = hyperparameters.steps});
  record.hyperparameters = hyperparameters;
  record.dtype = WantedDType();
  record.validation_stride = data.validation_stride;
  record.seq_len = seq_len;
  record.micro_batch_tokens = plan.shape.micro_batch_tokens;
  record.files = files;
  record.facts = stages.facts;
  // A model of these steps is another's if the run has gone back to before them.
  if (record.model_steps > start.step) record.model_steps = 0;
  Evaluation before;
  std::optional<Pacer::Budget> budget;
  if (!earlier) {
    const double began = clock_();
    before = EvaluateStart(learner, data, is_tuned);
    if (is_timed()) {
      const auto steps_per_epoch =
          static_cast<double>(data.train.StepsPerEpoch(hyperparameters.batch_size));
      budget = MeasureBudget(learner, std::llround(stages.most_epochs * steps_per_epoch),
                             clock_() - began);
      if (is_tuned) budget->safe_steps = std::llround(1.5 * steps_per_epoch);
      budget->warmup_steps = hyperparameters.warmup_steps;
      budget->warmup_is_guessed = !options_.hyperparameters.warmup_steps;
    }
    RecordStart(learner, data, before, is_tuned, record);
  }
  folder_.Record(record);

  RunResult result =
      CompleteWatched(learner, data, stages, record, start, before, std::move(description), budget);
  result.before = before;
  if (!result.finished) return result;

  if (is_tuned) ShowSample("after", result.last);
  if (result.last.validation && tokens_[1].all_text()) {
    // Under a stride, the scored tokens stand for them all.
    const Score& score = *result.last.validation;
    result.validation_bits_per_byte =
        score.BitsPerByte(tokens_[1].text_bytes()) *
        (static_cast<double>(data.validation.scored_tokens()) / static_cast<double>(score.tokens));
  }
  guide_.reset();
  datasets_.clear();
  tokens_.clear();
  if (!options_.keep_cache) folder_.RemoveCache();
  return result;
}

RunResult TrainingRun::CompleteWatched(Learner& learner, const TrainingData& data,
                                       const Stages& stages, RunRecord& record,
                                       const CheckpointLabel& start, const Evaluation& before,
                                       RunDescription description,
                                       const std::optional<Pacer::Budget>& budget) const {
  const DecidingTask deciding(record, data.task, communicators_.hosts);
  description.task_before = before.task ? before.task->ForRun() : deciding.before();
  std::optional<RunMonitor> monitor;
  if (communicators_.hosts.rank_info().is_main()) {
    // A run that was stored with no facts saved its samples unasked.
    if (record.splits_plainly && !options_.save_samples) RemoveSamples(options_.out);
    monitor.emplace(options_.out, std::move(description), StepsLogged(start));
  }
  std::optional<Pacer> pacer;
  if (budget) {
    const Batching batching = record.hyperparameters.batching();
    pacer.emplace(clock_, *budget, data.train, batching, options_.loop, communicators_.hosts,
                  [&, batching](const Pacer::Length& length) {
                    record.hyperparameters.steps = record.first_steps = length.steps;
                    record.hyperparameters.warmup_steps = length.warmup_steps;
                    if (!options_.loop.eval_every) record.eval_every = length.eval_every;
                    folder_.Record(record);
                    if (monitor) monitor->set_steps(length.steps);
                    LogLength(length.steps, data.train.StepsPerEpoch(batching.size), *budget,
                              clock_());
                  });
  }
  RunResult result;
  try {
    result = Complete(learner, data, stages, record, start, deciding, monitor ? &*monitor : nullptr,
                      pacer ? &*pacer : nullptr);
    Require(result.finished || std::ranges::none_of(tokens_, &TokenCache::has_changed),
            "something has written to the tokens in {}, so the run has stopped after step {}, "
            "which is saved: the same command makes them again and resumes",
            folder_.cache().string(), result.steps_done);
  } catch (const Error& error) {
    if (monitor) monitor->WriteReport(RunState::kFailed);
    if (dynamic_cast<const RuinError*>(&error) != nullptr) {
      RunRecord ruined = record;
      ruined.ruin = error.what();
      folder_.Record(ruined);
    }
    throw;
  }
  if (monitor && result.last.task) monitor->ShowTask(result.chosen_step, *result.last.task);
  if (monitor) monitor->WriteReport(result.finished ? RunState::kFinished : RunState::kStopped);
  return result;
}

RunResult TrainingRun::Complete(Learner& learner, const TrainingData& data, const Stages& stages,
                                const RunRecord& record, const CheckpointLabel& start,
                                const DecidingTask& deciding, RunMonitor* monitor,
                                Pacer* pacer) const {
  const std::function<bool()> is_interrupted = [this] { return IsInterrupted(); };
  BestModel best(learner, folder_.checkpoints(), corpus_.fingerprint(), deciding.decides());
  // A finished run that is given more steps must not lose its model to a worse one.
  if (start.step > 0 && start.step == record.model_steps &&
      start.step < record.hyperparameters.steps) {
    const auto kept = Evaluate(learner,
                               {.train = data.train,
                                .validation = data.validation,
                                .validation_stride = data.validation_stride,
                                .guide = data.guide,
                                .task = data.task},
                               is_interrupted);
    if (!kept) return {.steps_done = start.step};
    best.Offer(start.step, *kept);
  }
  LoopOptions loop = options_.loop;
  if (!loop.eval_every && record.hyperparameters.steps == record.first_steps)
    loop.eval_every = record.eval_every;
  auto [steps_done, finished, last] = RunTrainingLoop(learner, record.hyperparameters, data, start,
                                                      {.checkpoints = folder_.checkpoints(),
                                                       .best = best,
                                                       .monitor = monitor,
                                                       .save_samples = options_.save_samples},
                                                      loop, is_interrupted, pacer);
  RunResult result = {.steps_done = steps_done,
                      .planned_steps = record.hyperparameters.steps,
                      .chosen_step = steps_done};
  if (finished && !last) last = Evaluate(learner, data, is_interrupted);
  if (!finished || !last) return result;
  const bool last_is_best = !best.Beats(*last);
  if (!last_is_best && !options_.keep_last) {
    best.Load();
    result.chosen_step = best.step();
    last = Evaluate(learner, data, is_interrupted);
    if (!last) return result;
  }
  result.last = *last;
  result.finished = true;
  // A model that grows sure of its answers may do its task better at a worse loss.
  if (record.start_losses && !deciding.HasImproved(result.last)) {
    RefuseRuin(learner, data.train, result.last, *record.start_losses, record.hyperparameters.lr,
               options_.keep_last);
  }

  const std::vector<Parameter> masters = learner.optimizer().Masters(learner.context());
  communicators_.hosts.OnMainRank([&] {
    const bool is_current = folder_.HasModel(record, result.steps_done, result.chosen_step);
    if (!is_current)
      MakeRoom(folder_.checkpoints(), CheckpointBytes(learner, CheckpointKind::kBest));
    result.saved = stages.save(learner, masters, is_current);
    if (result.saved) folder_.RecordModel(record, result.steps_done, result.chosen_step);
  });
  if (last_is_best && steps_done == record.hyperparameters.steps) best.Discard();
  return result;
}

}  // namespace lapidary
