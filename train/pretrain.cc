#include "train/pretrain.h"

#include "backprop/presets.h"
#include "train/blueprint.h"
#include "train/checkpoint.h"
#include "train/device_check.h"
#include "train/model_export.h"
#include "train/run_folder.h"
#include "util/log.h"

namespace lapidary {
namespace {

// All that decides the final weights, by content rather than by path.
Json DescribeRequest(const PretrainOptions& options, const Corpus& corpus,
                     const std::optional<Tokenizer>& given_tokenizer) {
  Json request = options.recipe;
  request["the data or its split"] = {{"fingerprint", corpus.fingerprint()}};
  request["--parse-special"] = options.data.parse_special;
  if (options.data.score_prompts) request["--score-prompts"] = true;
  if (options.vocab_size) request["--vocab-size"] = *options.vocab_size;
  if (given_tokenizer) request["--tokenizer"] = {{"fingerprint", given_tokenizer->fingerprint()}};
  if (options.arch) {
    request["--arch"] = FindPreset(*options.arch)
                            ? Json(*options.arch)
                            : ReadJsonFile(std::filesystem::path(*options.arch) / "config.json");
  }
  return request;
}

void LogChoices(const Backend& backend, const MemoryPlan& plan, const Recipe& recipe,
                const TrainingData& data) {
  const ModelConfig& config = plan.shape.config;
  Log("data     {} training and {} validation tokens, in examples of up to {}",
      FormatCount(data.train.scored_tokens()), FormatCount(data.validation.scored_tokens()),
      plan.shape.seq_len);
  Log("model    {} parameters: {} layers of width {}, vocabulary {}",
      FormatCount(Model::CountParameters(config)), config.layers.size(), config.width,
      config.vocab_size);
  Log("recipe   {} steps of {} examples ({:.3g} epochs); {}, lr {:.3g}, {} schedule, {} warm-up "
      "steps, weight decay {:.3g}, clipping at {:g}",
      recipe.steps, recipe.batch_size,
      static_cast<double>(recipe.steps) /
          static_cast<double>(data.train.StepsPerEpoch(recipe.batch_size)),
      recipe.optimizer, recipe.lr, recipe.schedule, recipe.warmup_steps, recipe.weight_decay,
      recipe.grad_clip);
  Log("device   {}, {}", backend.Traits().description, Name(plan.shape.dtype));
  Log("memory   {}", plan.Describe());
}

// Returns the number of steps done.
int64_t StartOrResume(Learner& learner, const RunFolder& folder, const Recipe& recipe,
                      ThreadPool& pool) {
  if (!folder.resumed()) {
    learner.Initialize(recipe.seed, pool);
    return 0;
  }
  const int64_t steps_done = LoadCheckpoint(learner, ListCheckpoints(folder.checkpoints()).back());
  Log("resume   {} of {} steps are done", steps_done, recipe.steps);
  return steps_done;
}

}  // namespace

PretrainResult Pretrain(Backend& backend, ThreadPool& pool, const PretrainOptions& options) {
  // Whatever can be refused is refused before the folder is touched.
  if (options.arch) LoadArchitecture(*options.arch);
  std::optional<Tokenizer> given_tokenizer;
  if (options.tokenizer) given_tokenizer = Tokenizer::Load(*options.tokenizer);
  DataOptions data_options = options.data;
  data_options.seed = options.recipe.seed;
  data_options.pretraining = true;
  data_options.exclude = options.out;
  const Corpus corpus(data_options);
  RunFolder folder(options.out, DescribeRequest(options, corpus, given_tokenizer));
  const std::optional<RunRecord>& resumed = folder.resumed();

  constexpr int64_t kBytesPerId = 4;
  const Scale scale =
      ChooseScale(corpus.text_bytes(Split::kTrain) + kBytesPerId * corpus.id_count(Split::kTrain));
  const Blueprint blueprint = resumed ? ReadBlueprint(folder.path(), resumed->files)
                                      : ChooseBlueprint(options, corpus, scale, given_tokenizer);
  const auto& [config, tokenizer] = blueprint;
  const StepShape shape = {
      .config = config,
      .dtype = options.dtype.value_or(resumed ? resumed->dtype : backend.Traits().preferred_dtype),
      .rule = Optimizer::ParseRule(options.recipe.optimizer),
      .seq_len = config.max_positions};
  MemoryOptions memory = options.memory;
  if (resumed && !memory.micro_batch_tokens)
    memory.micro_batch_tokens = resumed->micro_batch_tokens;
  ChooseMemoryPlan(backend, shape, shape.seq_len, memory);  // Tokenizing can take hours.
  if (backend.Traits().is_gpu) RequireAgreementWithCpu(config, backend, shape.dtype);

  folder.Claim();
  const Json files = resumed ? resumed->files : WriteBlueprint(blueprint, folder.path());
  const Tokenizer* const encoder = tokenizer ? &*tokenizer : nullptr;
  std::optional<ChatFormat> chat_format;
  if (corpus.has_chats()) {
    chat_format = ChatFormat::Load(options.tokenizer.value_or(folder.path()), *tokenizer);
    chat_format->Save(folder.path());
  }
  const ChatFormat* const format = chat_format ? &*chat_format : nullptr;
  const TokenCache train_tokens(corpus, Split::kTrain, encoder, format, pool, folder.cache());
  const TokenCache validation_tokens(corpus, Split::kValidation, encoder, format, pool,
                                     folder.cache());
  const Dataset train(train_tokens, shape.seq_len);
  const Dataset validation(validation_tokens, shape.seq_len);
  const TrainingData data = {.train = train, .validation = validation};

  const Recipe recipe =
      resumed ? resumed->recipe
              : ChooseRecipe(options.recipe, scale, config,
                             {.examples = train.size(), .scored_tokens = train.scored_tokens()});
  const MemoryPlan plan =
      ChooseMemoryPlan(backend, shape, recipe.batch_size * shape.seq_len, memory);
  folder.Record({.recipe = recipe,
                 .dtype = shape.dtype,
                 .micro_batch_tokens = plan.shape.micro_batch_tokens,
                 .files = files});
  LogChoices(backend, plan, recipe, data);

  Context context(backend, shape.dtype, plan.total);
  Learner learner(context, plan.shape);
  const int64_t steps_done = StartOrResume(learner, folder, recipe, pool);
  const LoopResult loop = RunTrainingLoop(learner, recipe, data, steps_done, folder, options.loop);

  PretrainResult result = {.finished = loop.steps_done >= recipe.steps,
                           .steps_done = loop.steps_done,
                           .has_tokenizer = tokenizer.has_value(),
                           .validation = loop.validation};
  if (loop.validation && validation_tokens.all_text()) {
    result.validation_bits_per_byte = loop.validation->BitsPerByte(validation_tokens.text_bytes());
  }
  if (result.finished) {
    result.saved = ExportModel(learner, tokenizer ? &train_tokens : nullptr, options.save_dtype,
                               folder.path());
  }
  return result;
}

}  // namespace lapidary
