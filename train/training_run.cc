#include "train/training_run.h"

#include <algorithm>
#include <utility>

#include "train/checkpoint.h"
#include "train/device_check.h"
#include "util/log.h"

namespace lapidary {
namespace {

Json WholeRequest(Json request, const RunOptions& options, const Corpus& corpus) {
  request.update(options.recipe);
  request["the data or its split"] = {{"fingerprint", corpus.fingerprint()}};
  request["--parse-special"] = options.data.parse_special;
  request["--score-prompts"] = options.data.score_prompts;
  return request;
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
  Log("memory   {}", plan.Describe());
}

}  // namespace

Corpus RunOptions::ReadCorpus(bool pretraining) const {
  DataOptions whole = data;
  whole.seed = recipe.seed;
  whole.exclude = out;
  whole.pretraining = pretraining;
  return Corpus(whole);
}

TrainingRun::TrainingRun(Backend& backend, ThreadPool& pool, const RunOptions& options,
                         const Corpus& corpus, Json request)
    : backend_(backend),
      pool_(pool),
      options_(options),
      corpus_(corpus),
      folder_(options.out, WholeRequest(std::move(request), options, corpus_)) {}

MemoryPlan TrainingRun::Plan(const ModelConfig& config, const LoraConfig& lora, int64_t seq_len,
                             const Recipe& recipe) const {
  const std::optional<RunRecord>& record = resumed();
  MemoryOptions memory = options_.memory;
  if (record && !memory.micro_batch_tokens) memory.micro_batch_tokens = record->micro_batch_tokens;
  const StepShape shape = {
      .config = config,
      .lora = lora,
      .dtype = options_.dtype.value_or(record ? record->dtype : backend_.Traits().preferred_dtype),
      .rule = Optimizer::ParseRule(options_.recipe.optimizer),
      .dropout = recipe.dropout,
      .seq_len = seq_len,
      .share_prefix = !tokens_.empty() && !train_tokens().all_text()};
  return ChooseMemoryPlan(backend_, shape, recipe.batch_size * seq_len, memory);
}

void TrainingRun::CheckDevice(const ModelConfig& config, const LoraConfig& lora,
                              int64_t seq_len) const {
  const MemoryPlan plan = Plan(config, lora, seq_len, {.batch_size = 1});
  if (backend_.Traits().is_gpu) RequireAgreementWithCpu(config, lora, backend_, plan.shape.dtype);
}

void TrainingRun::Tokenize(const TextCodec& codec) {
  for (const Split split : {Split::kTrain, Split::kValidation}) {
    tokens_.push_back(codec.Tokenize(corpus_, split, pool_, folder_.cache()));
  }
}

RunResult TrainingRun::Train(const ModelConfig& config, const LoraConfig& lora, int64_t seq_len,
                             const Json& files, const Stages& stages) {
  for (const TokenCache& tokens : tokens_) {
    tokens.RequireIdsBelow(config.vocab_size);
    datasets_.emplace_back(tokens, seq_len);
  }
  const TrainingData data = {.train = datasets_[0], .validation = datasets_[1]};
  const std::optional<RunRecord>& record = resumed();
  const Recipe recipe = record
                            ? record->recipe
                            : stages.choose_recipe({.examples = data.train.size(),
                                                    .scored_tokens = data.train.scored_tokens()});
  const MemoryPlan plan =
      Plan(config, lora, std::max(data.train.longest(), data.validation.longest()), recipe);
  folder_.Record({.recipe = recipe,
                  .dtype = plan.shape.dtype,
                  .seq_len = seq_len,
                  .micro_batch_tokens = plan.shape.micro_batch_tokens,
                  .files = files});
  LogChoices(backend_, plan, recipe, data);

  Context context(backend_, plan.shape.dtype, plan.total);
  Learner learner(context, plan.shape);
  stages.start(learner);
  int64_t steps_done = 0;
  if (record) {
    steps_done = LoadCheckpoint(learner, ListCheckpoints(folder_.checkpoints()).back());
    Log("resume   {} of {} steps are done", steps_done, recipe.steps);
  }
  const LoopResult loop =
      RunTrainingLoop(learner, recipe, data, steps_done, folder_, options_.loop);

  RunResult result = {.finished = loop.steps_done >= recipe.steps,
                      .steps_done = loop.steps_done,
                      .validation = loop.validation};
  if (loop.validation && tokens_[1].all_text()) {
    result.validation_bits_per_byte = loop.validation->BitsPerByte(tokens_[1].text_bytes());
  }
  result.saved = result.finished && stages.save(learner);
  return result;
}

}  // namespace lapidary
