#include "train/training_run.h"

#include <algorithm>
#include <utility>

#include "train/agreement.h"
#include "train/checkpoint.h"
#include "train/device_check.h"
#include "train/run_description.h"
#include "train/watch/run_monitor.h"
#include "util/error.h"
#include "util/log.h"

namespace lapidary {
namespace {

Json AgreedRequest(Json request, const RunOptions& options, const Corpus& corpus,
                   const Backend& backend, Ranks& ranks) {
  request.update(options.recipe);
  request[kDataRequest] = {{"fingerprint", corpus.fingerprint()}};
  if (options.base_dtype) request["--base-dtype"] = Name(*options.base_dtype);
  request["--parse-special"] = options.data.parse_special;
  request["--score-prompts"] = options.data.score_prompts;

  // These may change between a run and its resume, but not between ranks.
  Json shared = request;
  shared["--dtype"] = Name(options.dtype.value_or(backend.Traits().preferred_dtype));
  if (options.loop.eval_every) shared["--eval-every"] = *options.loop.eval_every;
  if (options.loop.save_every) shared["--save-every"] = *options.loop.save_every;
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

std::optional<TaskData> ReadTask(const RunOptions& options) {
  const TaskOptions task = WholeTask(options);
  if (task.data.empty()) {
    Require<UsageError>(
        !task.kind && !task.labels && !task.pattern && !task.limit && !task.max_tokens,
        "the task's options need its questions, as --task-data");
    return std::nullopt;
  }
  return TaskData(task);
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
  facts.system_prompt = corpus.census().shared_system_prompt();
  return facts;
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

Corpus RunOptions::ReadCorpus(Ranks& ranks, bool pretraining) const {
  DataOptions whole = data;
  whole.seed = recipe.seed;
  whole.run_folder = out;
  whole.pretraining = pretraining;
  std::unique_ptr<Corpus> corpus;
  ranks.Patiently([&] {
    whole.task_files = TaskData::Files(WholeTask(*this));
    corpus = std::make_unique<Corpus>(whole);
  });
  return std::move(*corpus);
}

TrainingRun::TrainingRun(Backend& backend, ThreadPool& pool, const RunOptions& options,
                         const Corpus& corpus, Json request, const Team& team)
    : backend_(backend),
      pool_(pool),
      team_(team),
      options_(options),
      corpus_(corpus),
      task_data_(ReadTask(options)),
      folder_(options.out, AgreedRequest(std::move(request), options, corpus, backend, team.hosts),
              team.hosts, corpus.FileDigests(), options.data.may_have_changed) {}

void TrainingRun::Prepare(const std::function<void()>& work) const {
  team_.hosts.LeadFirst([&] {
    if (!team_.hosts.seat().leads()) folder_.RequireShared();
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
                             const Recipe& recipe, const MemoryOptions& memory) const {
  const std::optional<RunRecord>& record = resumed();
  const StepShape shape = {
      .config = config,
      .lora = lora,
      .dtype = options_.dtype.value_or(record ? record->dtype : backend_.Traits().preferred_dtype),
      .base_dtype = options_.base_dtype,
      .rule = Optimizer::ParseRule(options_.recipe.optimizer),
      .small_moments = options_.recipe.optimizer_bits == 8,
      .dropout = recipe.dropout,
      .seq_len = seq_len,
      .share_prefix = !tokens_.empty() && !train_tokens().all_text(),
      .seat = team_.hosts.seat(),
      .task = task_ ? task_->shape : CacheShape{},
      .sample = sample_ ? sample_->shape() : CacheShape{}};
  return ChooseMemoryPlan(backend_, shape, recipe.batch_size, memory);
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
                                     /*may_write=*/team_.hosts.seat().leads()));
  }
}

// With the tokenizer and the template that the model will be saved with.
Task TrainingRun::EncodeTask(const TaskData& data, const ModelConfig& config) const {
  const Tokenizer tokenizer = Tokenizer::Load(options_.out);
  GenerationSettings greedy;
  greedy.stop_ids = config.eos_ids;
  return data.For(
      tokenizer, [&] { return ChatFormat::Load(options_.out, tokenizer); }, greedy,
      options_.recipe.seq_len.value_or(config.max_positions));
}

MemoryPlan TrainingRun::AgreeOnPlan(const ModelConfig& config, const LoraConfig& lora,
                                    const Recipe& recipe) const {
  // Every rank takes the micro-batches that fit the tightest, so that one size can be recorded.
  const int64_t longest = std::max(datasets_[0].longest(), datasets_[1].longest());
  MemoryOptions agreed = memory();
  agreed.micro_batch_tokens = std::ranges::min(
      team_.hosts.AllGather(Plan(config, lora, longest, recipe, agreed).shape.micro_batch_tokens));
  MemoryPlan plan = Plan(config, lora, longest, recipe, agreed);
  team_.hosts.AllGather(0);  // No rank takes its memory before all have seen what is free.
  return plan;
}

int64_t TrainingRun::Resume(const Learner& learner, const Recipe& recipe) const {
  const std::optional<RunRecord>& record = resumed();
  if (!record) return 0;
  const int64_t steps_done = LoadCheckpoint(learner, folder_.checkpoints());
  Require(steps_done <= recipe.steps,
          "--out {} has done {} steps, but {} are asked for: ask for as many or more, or name a "
          "new folder",
          options_.out.string(), steps_done, recipe.steps);
  Log("resume   {} of {} steps are done", steps_done, recipe.steps);
  if (recipe.steps != record->recipe.steps) {
    Log("the run had {} steps, so its schedule has been recomputed for the new length",
        record->recipe.steps);
  }
  return steps_done;
}

RunResult TrainingRun::Train(const ModelConfig& config, const LoraConfig& lora, int64_t seq_len,
                             const Json& files, const Stages& stages) {
  for (const TokenCache& tokens : tokens_) {
    tokens.RequireIdsBelow(config.vocab_size);
    datasets_.emplace_back(tokens, seq_len);
  }
  if (task_data_) task_ = EncodeTask(*task_data_, config);
  sample_ = Sample::Choose(corpus_, codec_, config, seq_len);
  const TrainingData data = {.train = datasets_[0],
                             .validation = datasets_[1],
                             .task = task_ ? &*task_ : nullptr,
                             .sample = sample_ ? &*sample_ : nullptr};
  const std::optional<RunRecord>& earlier = resumed();
  const Epoch epoch = {.examples = data.train.size(), .scored_tokens = data.train.scored_tokens()};
  const Recipe recipe =
      earlier ? WithAskedLength(earlier->recipe, options_.recipe, epoch, earlier->first_steps)
              : stages.choose_recipe(epoch);
  const MemoryPlan plan = AgreeOnPlan(config, lora, recipe);
  RunDescription description = {.name = options_.out,
                                .steps = recipe.steps,
                                .prompt = sample_ ? sample_->question : "",
                                .settings = DescribeChoices(backend_, plan, recipe, data)};
  for (const auto& [heading, text] : description.settings) Log("{:<9}{}", heading, text);
  AddOptions(description, folder_.request(), options_);

  Context context(backend_, plan.shape.dtype, plan.total);
  Learner learner(context, plan.shape, team_);
  stages.start(learner);
  const int64_t steps_done = Resume(learner, recipe);
  // A model of these steps is another's if the run has gone back to before them.
  const bool keeps_model = earlier && earlier->model_steps <= steps_done;
  RunRecord record = {.recipe = recipe,
                      .dtype = plan.shape.dtype,
                      .seq_len = seq_len,
                      .micro_batch_tokens = plan.shape.micro_batch_tokens,
                      .files = files,
                      .first_steps = earlier ? earlier->first_steps : recipe.steps,
                      .model_steps = keeps_model ? earlier->model_steps : 0};
  record.facts = FactsOf(options_, corpus_, stages.base);
  folder_.Record(record);

  std::optional<RunMonitor> monitor;
  if (team_.hosts.seat().leads()) monitor.emplace(options_.out, std::move(description), steps_done);
  RunResult result;
  try {
    const LoopResult loop =
        RunTrainingLoop(learner, recipe, data, steps_done, folder_.checkpoints(),
                        monitor ? &*monitor : nullptr, options_.loop);
    result = {.finished = loop.steps_done >= recipe.steps,
              .steps_done = loop.steps_done,
              .last = loop.last};
    if (result.finished) result.saved = SaveModel(learner, stages, record);
  } catch (const Error&) {
    if (monitor) monitor->WriteReport(RunState::kFailed);
    throw;
  }
  if (monitor) monitor->WriteReport(result.finished ? RunState::kFinished : RunState::kStopped);
  if (result.last.validation && tokens_[1].all_text())
    result.validation_bits_per_byte = result.last.validation->BitsPerByte(tokens_[1].text_bytes());
  return result;
}

bool TrainingRun::SaveModel(const Learner& learner, const Stages& stages, RunRecord record) const {
  const std::vector<Parameter> masters = learner.optimizer().Masters(learner.context());
  bool saved = false;
  team_.hosts.LeadOnly([&] {
    saved = stages.save(learner, masters, record.model_steps == record.recipe.steps);
    record.model_steps = record.recipe.steps;
    folder_.Record(record);
  });
  return saved;
}

}  // namespace lapidary
