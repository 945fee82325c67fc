#include "train/finetune.h"

#include <algorithm>

#include "backprop/formats/hf_config.h"
#include "backprop/formats/hf_weights.h"
#include "backprop/formats/peft.h"
#include "evals/assistant.h"
#include "train/model_export.h"
#include "train/sample.h"
#include "util/error.h"
#include "util/hash.h"
#include "util/log.h"

namespace lapidary {
namespace {

// By content, so that a model may move between a run and its resume, but not change.
uint64_t FingerprintOf(const ModelSource& source) {
  Hasher hasher;
  hasher.Add(ReadFile(source.base.folder / kConfigFile));
  for (const std::filesystem::path& folder : {source.base.folder, source.adapter}) {
    if (folder.empty()) continue;
    std::vector<std::filesystem::path> files(std::filesystem::directory_iterator(folder), {});
    std::ranges::sort(files);
    for (const std::filesystem::path& file : files) {
      if (file.extension() == ".safetensors") hasher.Add(MappedFile(file).bytes());
    }
  }
  return hasher.digest();
}

Json DescribeRequest(const ModelSource& source, const TextCodec& codec, const LoraConfig& lora) {
  Json request = {{"--model", {{"fingerprint", FingerprintOf(source)}}},
                  {"--lora-rank", lora.rank}};
  if (codec.tokenizer) request["the tokenizer"] = {{"fingerprint", codec.tokenizer->fingerprint()}};
  if (codec.format) request["the chat template"] = {{"fingerprint", codec.format->fingerprint()}};
  if (lora.present()) {
    request["--lora-alpha"] = lora.alpha;
    request["--lora-dropout"] = lora.dropout;
    request["--lora-targets"] = lora.targets;
  }
  return request;
}

void LoadWeights(Learner& learner, const ModelSource& source, bool resumed, uint64_t seed,
                 ThreadPool& pool) {
  Context& context = learner.context();
  const bool with_lora = learner.shape().lora.present();
  if (with_lora)
    LoadHfWeights(context, source.config, learner.model().base_parameters(), source.base.folder);
  if (resumed) return;
  if (with_lora && source.adapter.empty()) {
    learner.Initialize(seed, pool);
    return;
  }
  learner.optimizer().Assign(context, [&](std::span<const Parameter> parameters) {
    if (with_lora) {
      LoadPeftWeights(context, parameters, source.adapter);
    } else {
      LoadHfWeights(context, source.config, parameters, source.base.folder);
    }
  });
}

}  // namespace

LoraConfig LoraOptions::Resolve(const LoraConfig& existing) const {
  LoraConfig lora = existing;
  if (!existing.present()) {
    // With alpha fixed, the best rate hardly depends on the rank.
    constexpr double kDefaultAlpha = 32;
    if (rank.value_or(0) == 0) {
      Require<UsageError>(!alpha && !dropout && targets.empty(),
                          "the other LoRA options need --lora-rank, such as --lora-rank 16");
      return {};
    }
    lora = {.rank = rank.value_or(0), .alpha = alpha.value_or(kDefaultAlpha)};
    if (!targets.empty()) lora.targets = ParseLoraTargets(targets);
  } else {
    Require<UsageError>(rank.value_or(lora.rank) == lora.rank &&
                            alpha.value_or(lora.alpha) == lora.alpha && targets.empty(),
                        "--model is an adapter of rank {} and alpha {:g}, whose training goes on: "
                        "leave out the LoRA options, or "
                        "merge it first with lapidary export",
                        lora.rank, lora.alpha);
  }
  lora.dropout = dropout.value_or(lora.dropout);
  return lora;
}

FinetuneResult Finetune(Backend& backend, ThreadPool& pool, const FinetuneOptions& options,
                        const Team& team) {
  // Whatever can be refused is refused before the folder is touched.
  const Corpus corpus = options.ReadCorpus(team.hosts, /*pretraining=*/false);
  ModelSource source;
  team.hosts.LeadFirst(
      [&] { source = ModelSource::Find(options.model, options.base_dtype); });  // One download.
  const LoraConfig lora = options.lora.Resolve(source.lora);
  const TextCodec codec = TextCodec::For(corpus, source, options.chat_template);
  const ModelConfig config =
      codec.format ? StoppingAfterReplies(source.config, *codec.format) : source.config;
  Json request;
  team.hosts.Patiently([&] { request = DescribeRequest(source, codec, lora); });
  TrainingRun run(backend, pool, options, corpus, request, team);
  const std::optional<RunRecord>& resumed = run.resumed();
  run.Prepare([&] {
    run.CheckDevice(config, lora, 1);
    run.folder().Claim();
    if (!resumed && team.hosts.seat().leads()) {
      CopyTextFiles(source, options.out);
      if (codec.tokenizer) codec.tokenizer->Save(options.out);
      if (codec.format) codec.format->Save(options.out);
    }
    run.Tokenize(codec);
  });
  if (lora.present() && config.eos_ids != source.config.eos_ids) {
    Log("the template ends replies with a token at which this model does not stop. If it is a base "
        "model, LoRA may never learn that token: use --chat-template default");
  }
  const int64_t whole_records =
      std::max(DefaultSeqLen(run.train_tokens(), config.max_positions),
               DefaultSeqLen(run.validation_tokens(), config.max_positions));
  const int64_t seq_len =
      resumed ? resumed->seq_len : options.recipe.seq_len.value_or(whole_records);
  if (seq_len > config.max_positions) {
    Log("--seq-len {} is past the {} positions that the model was made for", seq_len,
        config.max_positions);
  }

  FinetuneResult result;
  const auto start = [&](Learner& learner) {
    LoadWeights(learner, source, resumed.has_value(), options.recipe.seed, pool);
    if (!resumed && run.sample()) run.sample()->Show("before", run.sample()->Draw(learner));
    if (!resumed) result.validation_before = Validate(learner, run.validation());
    if (result.validation_before)
      Log("validation loss before training {:.4f}", result.validation_before->loss());
  };
  static_cast<RunResult&>(result) = run.Train(
      config, lora, seq_len, Json::object(),
      {.choose_recipe =
           [&](const Epoch& epoch) {
             return ChooseFinetuningRecipe(options.recipe, config, lora.present(), epoch);
           },
       .start = start,
       .save =
           [&](const Learner& learner, std::span<const Parameter> masters, bool is_current) {
             return ExportTunedModel(learner, masters, source, run.train_tokens(),
                                     options.save_dtype, options.out, is_current);
           }});
  if (run.sample()) run.sample()->Show("after", result.last.sample);
  return result;
}

}  // namespace lapidary
