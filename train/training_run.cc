#include "train/training_run.h"

#include <algorithm>
#include <utility>

#include "train/agreement.h"
#include "train/checkpoint.h"
#include "train/device_check.h"
#include "util/error.h"
#include "util/log.h"

namespace lapidary {
namespace {

Json AgreedRequest(Json request, const RunOptions& options, const Corpus& corpus,
                   const Backend& backend, Ranks& ranks) {
  request.update(options.recipe);
  request["the data or its split"] = {{"fingerprint", corpus.fingerprint()}};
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
  return request;
}

std::optional<TaskData> ReadTask(const RunOptions& options) {
  TaskOptions task = options.task;
  if (task.data.empty()) {
    Require<UsageError>(
        !task.kind && !task.labels && !task.pattern && !task.limit && !task.max_tokens,
        "the task's options need its questions, as --task-data");
    return std::nullopt;
  }
  task.columns = {.prompt = options.data.prompt_column, .response = options.data.response_column};
  task.parse_special = options.data.parse_special;
  return TaskData(task);
}

void LogChoices(const Backend& backend, const MemoryPlan& plan, const Recipe& recipe,
                const TrainingData& data) {
  const ModelConfig& config = plan.shape.config;
  const LoraConfig& lora = plan.shape.lora;
  Log("data     {} training and {} validation examples of up to {} tokens; {} and {} tokens are "
      "scored",
      data.train.size(), data.validation.size(), plan.shape.seq_len,
      FormatCount(data.train.scored_tokens()), FormatCount(data.validation.scored_tokens()));
  const int64_t parameters = Model::CountParameters(config);
  Log("model    {} parameters: {} layers of width {}, vocabulary {}", FormatCount(parameters),
      config.layers.size(), config.width, config.vocab_size);
  if (lora.present()) {
    Log("LoRA     {} parameters: rank {}, alpha {:g}, dropout {:g}",
        FormatCount(Model::CountParameters(config, lora) - parameters), lora.rank, lora.alpha,
        lora.dropout);
  }
  Log("recipe   {} steps of {} examples ({:.3g} epochs); {}, lr {:.3g}, {} schedule, {} warm-up "
      "steps, weight decay {:.3g}, clipping at {:g}, dropout {:.3g}",
      recipe.steps, recipe.batch_size,
      static_cast<double>(recipe.steps) /
          static_cast<double>(data.train.StepsPerEpoch(recipe.batch_size)),
      recipe.optimizer, recipe.lr, recipe.schedule, recipe.warmup_steps, recipe.weight_decay,
      recipe.grad_clip, recipe.dropout);
  Log("device   {}, {}", backend.Traits().description, Name(plan.shape.dtype));
  if (const Seat& seat = plan.shape.seat; seat.ranks > 1) {
    Log("ranks    {}, of which {} on this host; the device and the memory are rank 0's", seat.ranks,
        seat.local_ranks);
  }
  Log("memory   {}", plan.Describe());
}

}  // namespace

Corpus RunOptions::ReadCorpus(Ranks& ranks, bool pretraining) const {
  DataOptions whole = data;
  whole.seed = recipe.seed;
  whole.exclude = out;
  whole.pretraining = pretraining;
  std::unique_ptr<Corpus> corpus;
  ranks.Patiently([&] { corpus = std::make_unique<Corpus>(whole); });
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
              team.hosts) {}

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
      .task = task_ ? task_->shape : CacheShape{}};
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

RunResult TrainingRun::Train(const ModelConfig& config, const LoraConfig& lora, int64_t seq_len,
                             const Json& files, const Stages& stages) {
  for (const TokenCache& tokens : tokens_) {
    tokens.RequireIdsBelow(config.vocab_size);
    datasets_.emplace_back(tokens, seq_len);
  }
  if (task_data_) task_ = EncodeTask(*task_data_, config);
  const TrainingData data = {
      .train = datasets_[0], .validation = datasets_[1], .task = task_ ? &*task_ : nullptr};
  const std::optional<RunRecord>& record = resumed();
  const Recipe recipe = record
                            ? record->recipe
                            : stages.choose_recipe({.examples = data.train.size(),
                                                    .scored_tokens = data.train.scored_tokens()});
  // Every rank takes the micro-batches that fit the tightest, so that one size can be recorded.
  const int64_t longest = std::max(data.train.longest(), data.validation.longest());
  MemoryOptions agreed = memory();
  agreed.micro_batch_tokens = std::ranges::min(
      team_.hosts.AllGather(Plan(config, lora, longest, recipe, agreed).shape.micro_batch_tokens));
  const MemoryPlan plan = Plan(config, lora, longest, recipe, agreed);
  team_.hosts.AllGather(0);  // No rank takes its memory before all have seen what is free.
  folder_.Record({.recipe = recipe,
                  .dtype = plan.shape.dtype,
                  .seq_len = seq_len,
                  .micro_batch_tokens = plan.shape.micro_batch_tokens,
                  .files = files});
  LogChoices(backend_, plan, recipe, data);

  Context context(backend_, plan.shape.dtype, plan.total);
  Learner learner(context, plan.shape, team_);
  stages.start(learner);
  int64_t steps_done = 0;
  if (record) {
    const std::vector<std::filesystem::path> checkpoints = ListCheckpoints(folder_.checkpoints());
    Require(!checkpoints.empty(), "{} is empty on this host", folder_.checkpoints().string());
    RequireAgreement(team_.hosts, {{"the newest checkpoint", checkpoints.back().filename()}});
    steps_done = LoadCheckpoint(learner, checkpoints.back());
    Log("resume   {} of {} steps are done", steps_done, recipe.steps);
  }
  const LoopResult loop =
      RunTrainingLoop(learner, recipe, data, steps_done, folder_, options_.loop);

  RunResult result = {.finished = loop.steps_done >= recipe.steps,
                      .steps_done = loop.steps_done,
                      .validation = loop.validation,
                      .task = loop.task};
  if (loop.validation && tokens_[1].all_text()) {
    result.validation_bits_per_byte = loop.validation->BitsPerByte(tokens_[1].text_bytes());
  }
  if (!result.finished) return result;
  const std::vector<Parameter> masters = learner.optimizer().Masters(context);
  team_.hosts.LeadOnly([&] { result.saved = stages.save(learner, masters); });
  return result;
}

}  // namespace lapidary
