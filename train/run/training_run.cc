#include "train/run/training_run.h"

#include <algorithm>
#include <utility>

#include "train/run/agreement.h"
#include "train/run/checkpoint.h"
#include "train/run/disk_plan.h"
#include "train/run/run_description.h"
#include "train/step/device_check.h"
#include "train/watch/run_monitor.h"
#include "util/error.h"
#include "util/log.h"

namespace lapidary {
namespace {

Json AgreedRequest(Json request, const RunOptions& options, const Corpus& corpus,
                   const Backend& backend, ProcessGroup& ranks) {
  request.update(options.hyperparameters);
  request[kDataRequest] = {{"fingerprint", corpus.fingerprint()}};
  if (options.base_dtype) request["--base-dtype"] = Name(*options.base_dtype);
  request["--parse-special"] = options.data.parse_special;
  request["--score-prompts"] = options.data.score_prompts;

  // These may change between a run and its resume, but not between ranks.
  Json shared = request;
  shared["--dtype"] = Name(options.dtype.value_or(backend.Traits().preferred_dtype));
  if (options.loop.eval_every) shared["--eval-every"] = *options.loop.eval_every;
  if (options.loop.save_every) shared["--save-every"] = *options.loop.save_every;
  if (options.loop.early_stopping) shared["--early-stopping"] = *options.loop.early_stopping;
  shared["--keep-last"] = options.keeps_last;
  shared["--save-samples"] = options.saves_samples;
  shared["--task-data"] = options.task.data.size();
  RequireAgreement(ranks, shared);
  for (const char* length : {"--steps", "--epochs"}) request.erase(length);
  return request;
}

TaskOptions WholeTask(const RunOptions& options) {
  TaskOptions task = options.task;
  task.reading = {
      .columns = {.prompt = options.data.prompt_column, .response = options.data.response_column},
      .skip_bad = options.data.skip_bad};
  task.purpose = Purpose::kValidation;
  task.parse_special = options.data.parse_special;
  return task;
}

std::optional<TaskData> ReadTask(const RunOptions& options, const Corpus& corpus) {
  TaskOptions task = WholeTask(options);
  task.system_prompt = corpus.stats().shared_system_prompt().value_or("");
  if (task.data.empty()) {
    Require<UsageError>(
        !task.kind && !task.labels && !task.pattern && !task.limit && !task.max_tokens,
        "the task's options need its questions, as --task-data");
    return std::nullopt;
  }
  return TaskData(task);
}

// A task's questions are kept out of training, which is too late for a run that began with them.
void RefuseLearntTask(DataOptions options, const Corpus& corpus) {
  if (options.task_files.empty() || options.may_have_changed) return;
  const Json recorded = RecordedDataFingerprint(options.run_folder);
  if (recorded.is_null() || recorded == corpus.fingerprint()) return;
  options.task_files.clear();
  Require(recorded != Corpus(options).fingerprint(),
          "--task-data has questions that are in the data that {} began with, so its score would "
          "count what was memorised: give other questions, or name a new --out. To train on "
          "without those records, add --allow-changed-data",
          options.run_folder.string());
}

RunFacts FactsOf(const RunOptions& options, const Corpus& corpus, const std::string& base) {
  RunFacts facts;
  facts.command = options.command;
  facts.base = base;
  facts.base_dtype = options.base_dtype;
  for (const auto& path : options.data.data) facts.data.push_back(std::filesystem::absolute(path));
  for (const auto& path : options.data.val_data)
    facts.val_data.push_back(std::filesystem::absolute(path));
  facts.prompt_column = options.data.prompt_column;
  facts.response_column = options.data.response_column;
  facts.text_column = options.data.text_column;
  facts.trained_on_chats = corpus.has_chats();
  facts.system_prompt = corpus.stats().shared_system_prompt();
  return facts;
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

// The options that were given, less those that only have a fingerprint.
void AddOptions(RunDescription& run, const Json& request, const RunOptions& options) {
  for (const std::filesystem::path& path : options.data.data)
    run.settings.emplace_back("--data", path);
  for (const auto& [name, value] : request.get_ref<const Json::object_t&>()) {
    if (!value.is_object() && value != false)
      run.settings.emplace_back(name, value.is_string() ? value.get<std::string>() : value.dump());
  }
}

}  // namespace

Corpus RunOptions::ReadCorpus(ProcessGroup& ranks, bool pretraining) const {
  DataOptions whole = data;
  whole.seed = hyperparameters.seed;
  whole.run_folder = out;
  whole.pretraining = pretraining;
  std::unique_ptr<Corpus> corpus;
  ranks.RunWithHeartbeat([&] {
    whole.splits_plainly = SplitsPlainly(out);
    whole.task_files = TaskData::Files(WholeTask(*this));
    corpus = std::make_unique<Corpus>(whole);
    RefuseLearntTask(whole, *corpus);
  });
  return std::move(*corpus);
}

TrainingRun::TrainingRun(Backend& backend, ThreadPool& pool, const RunOptions& options,
                         const Corpus& corpus, Json request, const Communicators& communicators)
    : backend_(backend),
      pool_(pool),
      communicators_(communicators),
      options_(options),
      corpus_(corpus),
      task_data_(ReadTask(options, corpus)),
      folder_(options.out,
              AgreedRequest(std::move(request), options, corpus, backend, communicators.hosts),
              communicators.hosts, corpus.FileDigests(), options.data.may_have_changed) {}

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

MemoryPlan TrainingRun::Plan(const ModelConfig& config, const LoraConfig& lora, int64_t seq_len,
                             const Hyperparameters& hyperparameters,
                             const MemoryOptions& memory) const {
  const std::optional<RunRecord>& record = resumed();
  const StepShape shape = {
      .config = config,
      .lora = lora,
      .dtype = options_.dtype.value_or(record ? record->dtype : backend_.Traits().preferred_dtype),
      .base_dtype = options_.base_dtype,
      .rule = Optimizer::ParseRule(options_.hyperparameters.optimizer),
      .quantized_state = options_.hyperparameters.optimizer_bits == 8,
      .dropout = hyperparameters.dropout,
      .seq_len = seq_len,
      .share_prefix = !tokens_.empty() && !train_tokens().all_text(),
      .rank_info = communicators_.hosts.rank_info(),
      .task = task_ ? task_->shape : CacheShape{},
      .sample = sample_ ? sample_->shape() : CacheShape{}};
  return ChooseMemoryPlan(backend_, shape, hyperparameters.batch_size, memory);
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
Task TrainingRun::EncodeTask(const TaskData& data, const ModelConfig& config) const {
  const Tokenizer tokenizer = Tokenizer::Load(options_.out);
  GenerationSettings greedy;
  greedy.stop_ids = config.eos_ids;
  greedy.should_stop = [this] { return IsInterrupted(); };
  return data.For(
      tokenizer, [&] { return ChatFormat::Load(options_.out, tokenizer); }, greedy,
      options_.hyperparameters.seq_len.value_or(config.max_positions), corpus_.has_chats());
}

MemoryPlan TrainingRun::AgreeOnPlan(const ModelConfig& config, const LoraConfig& lora,
                                    const Hyperparameters& hyperparameters) const {
  // Every rank takes the micro-batches that fit the tightest, so that one size can be recorded.
  const int64_t longest = std::max(datasets_[0].longest(), datasets_[1].longest());
  MemoryOptions agreed = memory();
  agreed.micro_batch_tokens = std::ranges::min(communicators_.hosts.AllGather(
      Plan(config, lora, longest, hyperparameters, agreed).shape.micro_batch_tokens));
  MemoryPlan plan = Plan(config, lora, longest, hyperparameters, agreed);
  communicators_.hosts.AllGather(0);  // No rank takes its memory before all have seen what is free.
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
      /*keeps_best=*/datasets_[1].size() > 0 &&
          comes_before_end(options_.loop.StepsBetweenEvaluations(hyperparameters.steps)));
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
  return options_.loop.is_interrupted() || std::ranges::any_of(tokens_, &TokenCache::has_changed);
}

// It quotes a record, so it stays out of a log that would be shared with the folder.
void TrainingRun::ShowSample(std::string_view heading, const Evaluation& evaluation) const {
  if (sample_ && evaluation.sample && (options_.saves_samples || !HoldsLog(options_.out)))
    sample_->Show(heading, evaluation.sample);
}

Evaluation TrainingRun::EvaluateStart(const Learner& learner, const TrainingData& data) const {
  // If that is interrupted, the loop will be too.
  Evaluation before =
      Evaluate(learner, data, [this] { return IsInterrupted(); }).value_or(Evaluation());
  ShowSample("before", before);
  if (before.validation) Log("validation loss before training {:.4f}", before.validation->loss());
  if (before.task) Log("task accuracy before training {:.4f}", before.task->value());
  return before;
}

RunResult TrainingRun::Train(const ModelConfig& config, const LoraConfig& lora, int64_t seq_len,
                             const Json& files, const Stages& stages) {
  for (const TokenCache& tokens : tokens_) {
    tokens.RequireIdsBelow(config.vocab_size);
    datasets_.emplace_back(tokens, seq_len);
  }
  datasets_[0].MixIn(stages.mixed_in_ids);
  if (task_data_) task_ = EncodeTask(*task_data_, config);
  sample_ = Sample::Choose(corpus_, codec_, config, seq_len);
  if (sample_) sample_->settings.should_stop = [this] { return IsInterrupted(); };
  // A fine-tune shows a sample before and after.
  const bool is_tuned = !stages.base.empty();
  const bool draws = sample_ && (is_tuned || options_.saves_samples);
  const TrainingData data = {.train = datasets_[0],
                             .validation = datasets_[1],
                             .task = task_ ? &*task_ : nullptr,
                             .sample = draws ? &*sample_ : nullptr};
  const std::optional<RunRecord>& earlier = resumed();
  const Epoch epoch = {.examples = data.train.size(), .scored_tokens = data.train.scored_tokens()};
  const Hyperparameters hyperparameters =
      earlier ? WithAskedLength(earlier->hyperparameters, options_.hyperparameters, epoch,
                                earlier->first_steps)
              : stages.choose_hyperparameters(epoch);
  const MemoryPlan plan = AgreeOnPlan(config, lora, hyperparameters);
  RunDescription description = {
      .name = options_.out,
      .steps = hyperparameters.steps,
      .prompt = sample_ && options_.saves_samples ? sample_->question : "",
      .settings = DescribeChoices(backend_, plan, hyperparameters, data)};
  for (const auto& [heading, text] : description.settings) Log("{:<9}{}", heading, text);
  AddOptions(description, folder_.request(), options_);
  CheckSchedule(hyperparameters, options_.loop, data.validation);

  Context context(backend_, plan.shape.dtype, plan.total);
  Learner learner(context, plan.shape, communicators_);
  stages.start(learner);
  const CheckpointLabel start = Resume(learner, hyperparameters);
  CheckDisk(learner, hyperparameters, start.step);
  RunRecord record = earlier.value_or(RunRecord{.first_steps = hyperparameters.steps});
  record.hyperparameters = hyperparameters;
  record.dtype = plan.shape.dtype;
  record.seq_len = seq_len;
  record.micro_batch_tokens = plan.shape.micro_batch_tokens;
  record.files = files;
  record.facts = FactsOf(options_, corpus_, stages.base);
  // A model of these steps is another's if the run has gone back to before them.
  if (record.model_steps > start.step) record.model_steps = 0;
  Evaluation before;
  if (!earlier) {
    TrainingData at_start = data;
    if (!is_tuned) at_start.sample = nullptr;
    before = EvaluateStart(learner, at_start);
    record.start_losses = MeasureLosses(learner, data.train, before);
  }
  folder_.Record(record);

  RunResult result = CompleteWatched(learner, data, stages, record, start, std::move(description));
  result.before = before;
  if (!result.finished) return result;

  if (is_tuned) ShowSample("after", result.last);
  if (result.last.validation && tokens_[1].all_text())
    result.validation_bits_per_byte = result.last.validation->BitsPerByte(tokens_[1].text_bytes());
  datasets_.clear();
  tokens_.clear();
  if (!options_.keeps_cache) folder_.RemoveCache();
  return result;
}

RunResult TrainingRun::CompleteWatched(Learner& learner, const TrainingData& data,
                                       const Stages& stages, const RunRecord& record,
                                       const CheckpointLabel& start,
                                       RunDescription description) const {
  std::optional<RunMonitor> monitor;
  if (communicators_.hosts.rank_info().is_main()) {
    // A run that was stored with no facts saved its samples unasked.
    if (record.splits_plainly && !options_.saves_samples) RemoveSamples(options_.out);
    monitor.emplace(options_.out, std::move(description), StepsLogged(start));
  }
  RunResult result;
  try {
    result = Complete(learner, data, stages, record, start, monitor ? &*monitor : nullptr);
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
  if (monitor) monitor->WriteReport(result.finished ? RunState::kFinished : RunState::kStopped);
  return result;
}

RunResult TrainingRun::Complete(Learner& learner, const TrainingData& data, const Stages& stages,
                                const RunRecord& record, const CheckpointLabel& start,
                                RunMonitor* monitor) const {
  LoopOptions options = options_.loop;
  options.is_interrupted = [this] { return IsInterrupted(); };
  BestModel best(learner, folder_.checkpoints(), corpus_.fingerprint());
  // A finished run that is given more steps must not lose its model to a worse one.
  if (start.step > 0 && start.step == record.model_steps &&
      start.step < record.hyperparameters.steps) {
    const auto kept = Evaluate(learner, {.train = data.train, .validation = data.validation},
                               options.is_interrupted);
    if (!kept) return {.steps_done = start.step};
    if (kept->validation) best.Offer(start.step, kept->validation->loss());
  }
  auto [steps_done, finished, last] = RunTrainingLoop(learner, record.hyperparameters, data, start,
                                                      {.checkpoints = folder_.checkpoints(),
                                                       .best = best,
                                                       .monitor = monitor,
                                                       .saves_samples = options_.saves_samples},
                                                      options);
  RunResult result = {.steps_done = steps_done,
                      .planned_steps = record.hyperparameters.steps,
                      .chosen_step = steps_done};
  if (finished && !last) last = Evaluate(learner, data, options.is_interrupted);
  if (!finished || !last) return result;
  const bool last_is_best = !last->validation || last->validation->loss() <= best.loss();
  if (!last_is_best && !options_.keeps_last) {
    best.Load();
    result.chosen_step = best.step();
    last = Evaluate(learner, data, options.is_interrupted);
    if (!last) return result;
  }
  result.last = *last;
  result.finished = true;
  if (record.start_losses) {
    RefuseRuin(learner, data.train, result.last, *record.start_losses, record.hyperparameters.lr,
               options_.keeps_last);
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
