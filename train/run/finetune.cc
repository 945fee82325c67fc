#include "train/run/finetune.h"

#include <unistd.h>

#include <algorithm>

#include "backprop/formats/hf_config.h"
#include "backprop/formats/hf_weights.h"
#include "backprop/formats/peft.h"
#include "evals/generation/chat_model.h"
#include "evals/tasks/classifier.h"
#include "train/run/agreement.h"
#include "train/run/chosen_objective.h"
#include "train/run/classifier_run.h"
#include "train/run/model_export.h"
#include "train/run/tuned_rows.h"
#include "util/error.h"
#include "util/hash.h"
#include "util/io/temporary_folders.h"
#include "util/log.h"

namespace lapidary {
namespace {

// What a run finds out from its model at the first start is kept in its record, under these keys. A
// resume goes by the record alone, so a run that began without such a finding goes on without it.
constexpr const char* kEosKey = "eos_id";
constexpr const char* kEmbeddingRowsKey = "embedding_rows";
constexpr const char* kHeadRowsKey = "head_rows";

Json FindEos(const ModelSource& source, const TextCodec& codec) {
  const std::optional<int32_t> eos_id = codec.FindBetterEos(source);
  return eos_id ? Json{{kEosKey, *eos_id}} : Json::object();
}

Json FindRows(const ModelSource& source, const TextCodec& codec, const LoraConfig& lora,
              const TokenCache& tokens, bool classifies) {
  if (!lora.present() || classifies) return Json::object();
  const int64_t vocab_size = TunedVocabSize(source, codec);
  tokens.RequireIdsBelow(vocab_size);
  const LoraConfig chosen =
      WithTrainableRows(lora, source, codec, ListIds(tokens, vocab_size, /*seen=*/true));
  if (!chosen.has_rows()) return Json::object();
  return {{kEmbeddingRowsKey, chosen.embedding_rows}, {kHeadRowsKey, chosen.head_rows}};
}

Json DescribeRequest(FinetuneOptions options, const ModelSource& source, const TextCodec& codec,
                     const LoraConfig& lora, const ClassifierConfig& classifier) {
  Json request = OptionsToRecord(OptionTable::Of(options));
  request["--model"] = {{"fingerprint", source.Fingerprint()}};
  request["--lora-rank"] = lora.rank;
  if (codec.tokenizer) request["the tokenizer"] = {{"fingerprint", codec.tokenizer->fingerprint()}};
  if (codec.format) request["the chat template"] = {{"fingerprint", codec.format->fingerprint()}};
  if (classifier.present()) {
    request["the labels"] = {
        {"fingerprint", Hasher().Add(Json(classifier.labels).dump()).digest()}};
  }
  if (lora.present()) {
    request["--lora-alpha"] = lora.alpha;
    request["--lora-dropout"] = lora.dropout;
    request["--lora-targets"] = lora.targets;
  }
  return request;
}

// Those that the source's adapter has values for: all but the rows that this run adds.
std::vector<Parameter> InAdapter(std::span<const Parameter> parameters, const LoraConfig& lora) {
  std::vector<Parameter> stored;
  for (Parameter parameter : parameters) {
    if (parameter.kind == Parameter::Kind::kRows)
      parameter.value = parameter.value.Rows(0, std::ssize(lora.RowsOf(parameter.name)));
    if (parameter.value.rows > 0) stored.push_back(parameter);
  }
  return stored;
}

void LoadWeights(Learner& learner, const ModelSource& source, const TextCodec& codec, bool resumed,
                 uint64_t seed, ThreadPool& pool) {
  Context& context = learner.context();
  const LoraConfig& lora = learner.shape().lora;
  if (lora.present()) {
    LoadHfWeights(context, source.base_config, learner.model().base_parameters(),
                  source.base.folder);
  }
  if (resumed) return;
  learner.optimizer().Assign(context, [&](std::span<const Parameter> parameters) {
    if (const ClassifierConfig& classifier = learner.shape().config.classifier;
        classifier.present()) {
      StartClassifierHead(context, parameters.back(), classifier, source);
      parameters = parameters.first(parameters.size() - 1);
    }
    if (!lora.present()) {
      LoadHfWeights(context, source.base_config, parameters, source.base.folder);
    } else if (source.adapter.empty()) {
      learner.Draw(parameters, seed, pool);
    } else {
      LoadPeftWeights(context, source.config, InAdapter(parameters, source.lora), source.adapter);
    }
    StartRows(context, parameters, lora, source, codec);
  });
}

// A run removes its checkpoints as it goes on, so the base of an adapter gets a second name there,
// which no run removes.
std::filesystem::path KeepCheckpoint(const std::filesystem::path& checkpoint) {
  const uint64_t checksum = Hasher().Add(MappedFile(checkpoint).bytes()).digest();
  std::filesystem::path kept = checkpoint;
  kept.replace_filename(Format("kept-{:016x}.safetensors", checksum));
  if (std::filesystem::exists(kept)) return kept;
  std::error_code error;
  std::filesystem::create_hard_link(checkpoint, kept, error);
  Require(!error,
          "cannot keep {} as the adapter's base ({}): export it, and name the export as --model",
          checkpoint.string(), error.message());
  Log("the adapter's base is kept as {}, which also serves as --model", kept.string());
  return kept;
}

// More steps replace a finished run's model, so the base of an adapter gets a second name there
// too.
void KeepModel(const ModelLocation& base) {
  namespace fs = std::filesystem;
  const fs::path weights = base.folder / kWeightsFile;
  const bool can_go_on = fs::is_regular_file(fs::symlink_status(weights)) &&
                         !ListCheckpoints(base.folder / kCheckpointsFolder).empty() &&
                         access(base.folder.c_str(), W_OK) == 0;
  if (!can_go_on) return;
  const fs::path kept = KeptModelFolder(base.folder);
  if (fs::exists(kept)) return;
  const StagingFolder staging(kept);
  CopyTextFiles({.base = base}, staging.path());
  for (const char* name : {kConfigFile, kGenerationConfigFile}) {
    if (fs::exists(base.folder / name))
      WriteFileAtomically(staging.path() / name, ReadFile(base.folder / name));
  }
  std::error_code has_no_links;
  fs::create_hard_link(weights, staging.path() / kWeightsFile, has_no_links);
  if (has_no_links) WriteFileAtomically(staging.path() / kWeightsFile, MappedFile(weights).text());
  if (!fs::exists(kept)) Rename(staging.path(), kept);  // Another fine-tune may have been quicker.
}

// With a row for every token, and stopping at whatever ends the examples.
ModelConfig TunedConfig(const ModelSource& source, const TextCodec& codec) {
  ModelConfig config = source.config;
  config.vocab_size = TunedVocabSize(source, codec);
  if (codec.format) config = StoppingAfterReplies(config, *codec.format);
  const std::optional<Tokenizer>& for_text = codec.ForText();
  const int32_t eos_id = for_text ? for_text->eos_id() : -1;
  if (eos_id >= 0 && eos_id < config.vocab_size && std::ranges::count(config.eos_ids, eos_id) == 0)
    config.eos_ids.push_back(eos_id);
  return config;
}

void SaveTextFiles(const ModelSource& source, const TextCodec& codec,
                   const std::filesystem::path& folder) {
  CopyTextFiles(source, folder);
  if (codec.tokenizer) codec.tokenizer->Save(folder);
  if (codec.format) codec.format->Save(folder);
}

}  // namespace

LoraConfig ResolveLora(const LoraOptions& options, Family family, const LoraConfig& existing) {
  const auto& [rank, alpha, dropout, targets] = options;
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
    lora.targets = ParseLoraTargets(targets, family);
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

RunResult Finetune(Backend& backend, ThreadPool& pool, const FinetuneOptions& options,
                   const Communicators& communicators, const CommandClock& clock) {
  // Whatever can be refused is refused before the folder is touched.
  const Corpus corpus =
      ReadCorpus(options, communicators.hosts, /*pretraining=*/false, RepliesFor(options));
  ModelSource source;
  // There is then one download.
  communicators.hosts.MainRankFirst([&] {
    source = ModelSource::Find(options.model, options.base_dtype.value_or(DType::kF32),
                               options.base_model);
  });
  LoraConfig lora = ResolveLora(options.lora, source.config.family, source.lora);
  if (lora.present() && source.adapter.empty() && !source.made.empty())
    communicators.hosts.MainRankFirst([&] { source.base.name = KeepCheckpoint(source.base.name); });
  const ClassifierConfig& classifier = corpus.labels().classifier();
  CheckClassifierOptions(options, source);
  ChosenObjective objective(options, corpus, source, lora, communicators.hosts);
  TextCodec codec = TextCodec::Load(corpus, source, options.chat_template, options.add_tokens);
  Json request;
  communicators.hosts.RunWithHeartbeat([&] {
    request = DescribeRequest(options, source, codec, lora, classifier);
    objective.AddTo(request);
  });
  TrainingRun run(backend, pool, options, corpus, request, communicators, clock);
  if (lora.present()) run.Freeze(source.per_layer_table);
  const std::optional<RunRecord>& resumed = run.resumed();
  Json findings = resumed ? resumed->files : FindEos(source, codec);
  if (findings.contains(kEosKey)) codec.EndWith(findings[kEosKey].get<int32_t>());
  ModelConfig config = TunedConfig(source, codec);
  if (classifier.present()) {
    config = AsClassifier(config, classifier, codec.tokenizer.value());
    RequireTextEndsInput(source.tokenizer_folder(), config.pad_id);
  }
  objective.Meet(config, codec);
  RunFacts facts = FactsOf(options, corpus, source.base.name);
  objective.AddTo(facts);
  run.Prepare([&] {
    run.CheckDevice(config, lora, 1);
    run.folder().Claim();
    if (!resumed && communicators.hosts.rank_info().is_main()) {
      SaveTextFiles(source, codec, options.out);
    }
    run.Tokenize(codec);
  });
  communicators.hosts.RunWithHeartbeat([&] {
    if (!resumed)
      findings.update(FindRows(source, codec, lora, run.train_tokens(), classifier.present()));
    lora.embedding_rows = findings.value(kEmbeddingRowsKey, std::vector<int32_t>());
    lora.head_rows = findings.value(kHeadRowsKey, std::vector<int32_t>());
    if (lora.has_rows()) run.CheckDevice(config, lora, 1);  // Rows take paths of their own.
  });
  const int64_t whole_records =
      std::max(DefaultSeqLen(run.train_tokens(), config.max_positions),
               DefaultSeqLen(run.validation_tokens(), config.max_positions));
  const int64_t seq_len =
      resumed ? resumed->seq_len : options.hyperparameters.seq_len.value_or(whole_records);
  if (seq_len > config.max_positions) {
    Log("--seq-len {} is past the {} positions that the model was made for", seq_len,
        config.max_positions);
    config.max_positions = seq_len;  // Other programs would hold the result to the old length.
  }

  const auto start = [&](Learner& learner) {
    LoadWeights(learner, source, codec, resumed.has_value(), options.hyperparameters.seed, pool);
    communicators.hosts.OnMainRank([&] {
      if (lora.present()) KeepModel(source.base);
      DescribeTunedModel(learner, source, run.train_tokens(), options.out);
    });
  };
  return run.Train(
      config, lora, seq_len, findings,
      {.choose_hyperparameters =
           [&](const HyperparameterOptions& asked, const Epoch& epoch) {
             Hyperparameters chosen = ChooseFinetuningHyperparameters(asked, config, lora.present(),
                                                                      epoch, objective.kind());
             chosen.score_lr_scale = ScoreRateScale(lora, corpus.labels());
             return chosen;
           },
       .most_epochs = kMostFinetuningEpochs,
       .start = start,
       .save =
           [&](const Learner& learner, std::span<const Parameter> masters, bool is_current) {
             const Arena::Scope scope(learner.context().arena());
             std::vector<Parameter> saved(masters.begin(), masters.end());
             if (classifier.present()) Calibrate(learner, run.validation_data(), saved.back());
             return ExportTunedModel(learner, saved, source, run.train_tokens(), options.save_dtype,
                                     options.out, is_current);
           },
       .make_guide = [&](const GuideInputs& inputs) { return objective.MakeGuide(inputs, codec); },
       .facts = facts});
}

}  // namespace lapidary
