#include "train/run/pretrain.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <optional>

#include "backprop/formats/gguf_config.h"
#include "backprop/formats/hf_config.h"
#include "backprop/presets.h"
#include "evals/generation/chat_model.h"
#include "evals/run_facts.h"
#include "train/data/data_files.h"
#include "train/guides/teacher.h"
#include "train/run/agreement.h"
#include "train/run/model_export.h"
#include "train/run/model_size.h"
#include "train/run/starting_weights.h"
#include "train/run/unseen_tokens.h"
#include "util/error.h"
#include "util/hash.h"
#include "util/integer.h"
#include "util/io/file.h"
#include "util/io/json.h"
#include "util/log.h"
#include "util/tokenizer/tokenizer.h"
#include "util/tokenizer/tokenizer_json.h"
#include "util/tokenizer/tokenizer_training.h"

namespace lapidary {
namespace {

// The shape of a model to train from scratch, and the tokenizer that goes with it.
struct ModelSpec {
  ModelConfig config;
  std::optional<Tokenizer> tokenizer;
};

Json DescribeFiles(const ModelSpec& spec, const std::filesystem::path& folder) {
  Json files = {{"config.json", ReadJsonFile(folder / "config.json")}};
  for (const char* key : {"dtype", "torch_dtype", "transformers_version"})
    files["config.json"].erase(key);  // Of the export.
  if (spec.tokenizer) files["tokenizer.json"] = spec.tokenizer->fingerprint();
  return files;
}

// transformers reads the tokenizer of a Qwen2 with Qwen's own rules, whatever its files say.
void RequireQwenTokenizer(const TrainOptions& options, const std::string& arch) {
  const auto is_qwens = [](const std::filesystem::path& file) {
    const Pipeline pipeline = ParseTokenizerJson(ReadFile(file), file.string()).pipeline;
    return pipeline.pattern.find(R"(\p{L}+|\p{N}|)") != std::string::npos &&
           pipeline.prefix == Pipeline::Prefix::kNever && !pipeline.ignore_merges &&
           pipeline.digits == Pipeline::Digits::kUncut;
  };
  Require(options.tokenizer && is_qwens(*options.tokenizer / "tokenizer.json"),
          "--arch {} is a Qwen2, whose tokenizer transformers always runs by Qwen's rules: give a "
          "Qwen model's --tokenizer, or an --arch of another family",
          arch);
}

// Ollama has its own idea of which layers are local. Where a preset's differs, its windows take in
// the whole length, so that the order does not matter.
void SetLength(ModelConfig& config, int64_t length, const std::string& arch) {
  config.max_positions = length;
  if (!FindPreset(arch) || GgufConfig(config, DType::kF32).SuitsOllama()) return;
  for (LayerConfig& layer : config.layers) {
    if (layer.window > 0) layer.window = length;
  }
}

// Records of ids stay whole, within reason.
int64_t ChooseSeqLen(const TrainOptions& options, const Corpus& corpus, const SizeDefaults& size) {
  constexpr int64_t kLongestDefault = 8192;
  return options.hyperparameters.seq_len.value_or(
      std::clamp(corpus.longest_ids() - 1, size.seq_len, kLongestDefault));
}

// A tiny model does not get a large vocabulary because the corpus is large.
int64_t VocabSizeToTrain(const TrainOptions& options, const ModelConfig& config,
                         const SizeDefaults& size) {
  return options.vocab_size.value_or(
      std::min(size.vocab_size, std::max<int64_t>(config.vocab_size, 4096)));
}

int64_t VocabSizeForIds(const TrainOptions& options, const ModelConfig& config,
                        const Corpus& corpus) {
  return options.vocab_size.value_or(
      std::clamp<int64_t>(corpus.max_id() + 1L, config.vocab_size, kMaxVocabSize));
}

struct ChosenSize {
  SizeDefaults defaults;
  std::optional<double> seconds_per_token;  // Under --minutes.
};

// Collective. Whatever the user has chosen stands in each size that is timed.
ChosenSize ChooseSize(const TrainOptions& options, const Corpus& corpus,
                      const std::optional<Tokenizer>& tokenizer, TrainingRun& run) {
  constexpr int64_t kBytesPerId = 4;
  const int64_t bytes =
      corpus.text_bytes(Split::kTrain) + kBytesPerId * corpus.id_count(Split::kTrain);
  if (!run.is_timed()) return {.defaults = ChooseSizeDefaults(bytes)};
  std::map<std::string, double> seconds_per_token;
  const SizeDefaults chosen = ChooseSizeDefaults(bytes, [&](const SizeDefaults& size) {
    ModelConfig config = LoadArchitecture(options.arch.value_or(size.preset));
    if (tokenizer) {
      config.vocab_size = tokenizer->vocab_size();
    } else if (corpus.has_text()) {
      config.vocab_size = VocabSizeToTrain(options, config, size);
    } else {
      config.vocab_size = VocabSizeForIds(options, config, corpus);
    }
    const int64_t seq_len = ChooseSeqLen(options, corpus, size);
    const double seconds = run.SecondsPerToken(
        config, seq_len,
        options.hyperparameters.batch_size.value_or(DivideRoundingUp(size.step_tokens, seq_len)));
    seconds_per_token[size.preset] = seconds;
    return run.SecondsLeft() / seconds;
  });
  if (!options.arch) Log("size     --arch {} suits the data and the time", chosen.preset);
  return {.defaults = chosen, .seconds_per_token = seconds_per_token.at(chosen.preset)};
}

// Trains a tokenizer if the data has text and none is given.
ModelSpec ChooseModelSpec(const TrainOptions& options, const Corpus& corpus,
                          const SizeDefaults& size_defaults, std::optional<Tokenizer> tokenizer) {
  const std::string arch = options.arch.value_or(size_defaults.preset);
  ModelConfig config = LoadArchitecture(arch);
  SetLength(config, ChooseSeqLen(options, corpus, size_defaults), arch);
  if (config.family == Family::kQwen2 && (tokenizer || corpus.has_text()))
    RequireQwenTokenizer(options, arch);
  if (!tokenizer && corpus.has_text()) {
    Require(corpus.max_id() < 0,
            "the data mixes text with input_ids ({}): pass the --tokenizer that made those ids",
            corpus.max_id_origin());
    tokenizer =
        TrainTokenizer(corpus.TokenizerSample(), VocabSizeToTrain(options, config, size_defaults));
  }

  if (tokenizer) {
    config.vocab_size = tokenizer->vocab_size();
    config.bos_id = tokenizer->bos_id();
    config.pad_id = tokenizer->pad_id();
    config.eos_ids.assign(tokenizer->eos_id() >= 0 ? 1 : 0, tokenizer->eos_id());
  } else if (FindPreset(arch)) {  // The ids are a stranger's, with no known meaning or limit.
    config.vocab_size = VocabSizeForIds(options, config, corpus);
    config.bos_id = config.pad_id = -1;
    config.eos_ids.clear();
  } else {
    config.vocab_size = options.vocab_size.value_or(config.vocab_size);
  }
  Require(corpus.max_id() < config.vocab_size, "{}: id {} is outside the vocabulary of {}",
          corpus.max_id_origin(), corpus.max_id(), config.vocab_size);
  config.Validate(Format("--arch {} with this data", arch));
  return {.config = config, .tokenizer = tokenizer};
}

// Returns a description of the files, with which RequireUnchanged refuses any that has been edited.
Json WriteModelSpec(const ModelSpec& spec, const std::filesystem::path& folder) {
  if (spec.tokenizer) spec.tokenizer->Save(folder);
  WriteHfConfig(spec.config, DType::kF32, folder);
  return DescribeFiles(spec, folder);
}

ModelSpec ReadModelSpec(const std::filesystem::path& folder) {
  ModelSpec spec = {.config = ReadHfConfig(folder)};
  if (std::filesystem::exists(folder / "tokenizer.json")) spec.tokenizer = Tokenizer::Load(folder);
  return spec;
}

void RequireUnchanged(const ModelSpec& read, const std::filesystem::path& folder,
                      const Json& files) {
  const Json found = DescribeFiles(read, folder);
  for (const char* name : {"config.json", "tokenizer.json"}) {
    Require(found.value(name, Json()) == files.value(name, Json()),
            "{} has changed since this run began: restore it, or name a new --out",
            (folder / name).string());
  }
}

void WarnOfUnusedWeights(const std::string& arch) {
  const std::filesystem::path folder = arch;
  if (FindPreset(arch) || !std::filesystem::is_directory(folder)) return;
  const auto is_trained = [](const std::filesystem::path& file) {
    return file.extension() == ".safetensors" || file.filename() == kRunRecordFile;
  };
  if (std::ranges::none_of(std::filesystem::directory_iterator(folder), is_trained)) return;
  Log("--arch takes only the shape of {0}, and training starts from random weights; to go on from "
      "its weights, use: lapidary finetune --model {0}",
      arch);
}

Json DescribeRequest(TrainOptions options, const std::optional<Tokenizer>& given_tokenizer) {
  Json request = OptionsToRecord(OptionTable::Of(options));
  if (const auto& choice = options.chat_template.source) {
    request["--chat-template"] =
        *choice == "default" ? Json(*choice)
                             : Json{{"fingerprint", Hasher().Add(ReadFile(*choice)).digest()}};
  }
  if (const Json arguments(ParseTemplateArguments(options.chat_template)); !arguments.empty()) {
    request["--chat-template-kwargs"] = arguments.dump();
  }
  if (given_tokenizer) request["--tokenizer"] = {{"fingerprint", given_tokenizer->fingerprint()}};
  if (options.arch) {
    request["--arch"] = FindPreset(*options.arch)
                            ? Json(*options.arch)
                            : ReadJsonFile(std::filesystem::path(*options.arch) / "config.json");
  }
  return request;
}

// A student needs its teacher's ids, so it does not train a tokenizer of its own.
TrainOptions WithTeachersTokenizer(TrainOptions options, const Teacher& teacher) {
  const std::optional<ModelSource>& source = teacher.source();
  if (!source || options.tokenizer ||
      !std::filesystem::exists(source->tokenizer_folder() / "tokenizer.json"))
    return options;
  Require<UsageError>(!options.vocab_size,
                      "a student takes the tokenizer of its --teacher, so leave out --vocab-size");
  options.tokenizer = source->tokenizer_folder();
  return options;
}

// Whoever does not write the folder reads the template that was saved there.
TextCodec MakeCodec(const TrainOptions& options, const Corpus& corpus,
                    const std::optional<Tokenizer>& tokenizer, bool writes) {
  TextCodec codec;
  codec.tokenizer = tokenizer;
  if (!tokenizer) return codec;
  if (corpus.has_chats() || options.chat_template.is_given()) {
    codec.format = writes ? ChooseChatFormat(options.chat_template, options.tokenizer.value_or(""),
                                             *tokenizer, corpus)
                          : ChatFormat::Load(options.out, *tokenizer);
  } else if (options.tokenizer) {
    codec.unused_format = LoadChatFormatIfUsable(*options.tokenizer, *tokenizer);
  }
  return codec;
}

void CheckArch(const TrainOptions& options) {
  if (!options.arch) return;
  WarnOfUnusedWeights(*options.arch);
  LoadArchitecture(*options.arch);
}

}  // namespace

RunResult Pretrain(Backend& backend, ThreadPool& pool, const TrainOptions& given,
                   const Communicators& communicators, const CommandClock& clock) {
  // Whatever can be refused is refused before the folder is touched.
  Teacher teacher(given.teacher, communicators.hosts);
  const TrainOptions options = WithTeachersTokenizer(given, teacher);
  CheckArch(options);
  std::optional<Tokenizer> given_tokenizer;
  if (options.tokenizer) given_tokenizer = Tokenizer::Load(*options.tokenizer);
  const Corpus corpus = ReadCorpus(options, communicators.hosts, /*pretraining=*/true);
  Json request = DescribeRequest(options, given_tokenizer);
  communicators.hosts.RunWithHeartbeat([&] { teacher.AddTo(request); });
  TrainingRun run(backend, pool, options, corpus, request, communicators, clock);
  const std::optional<RunRecord>& resumed = run.resumed();

  const auto [size_defaults, seconds_per_token] = ChooseSize(options, corpus, given_tokenizer, run);
  const bool writes = !resumed && communicators.hosts.rank_info().is_main();
  ModelSpec spec;
  Json files = resumed ? resumed->files : Json();
  const auto& [config, tokenizer] = spec;
  run.Prepare([&] {
    spec = writes ? ChooseModelSpec(options, corpus, size_defaults, given_tokenizer)
                  : ReadModelSpec(options.out);
    if (resumed) RequireUnchanged(spec, options.out, files);
    const TextCodec codec = MakeCodec(options, corpus, tokenizer, writes);
    if (codec.format) spec.config = StoppingAfterReplies(config, *codec.format);
    teacher.Meet(config, tokenizer);
    run.CheckDevice(config, {}, config.max_positions);

    run.folder().Claim();
    if (writes) files = WriteModelSpec(spec, options.out);
    if (writes && codec.format) codec.format->Save(options.out);
    run.Tokenize(codec);

    // Only now is it known how long the chats are.
    const int64_t whole_chats =
        std::max(SeqLenForChats(run.train_tokens()), SeqLenForChats(run.validation_tokens()));
    if (writes && !options.hyperparameters.seq_len && whole_chats > config.max_positions) {
      SetLength(spec.config, whole_chats, options.arch.value_or(size_defaults.preset));
      files = WriteModelSpec(spec, options.out);
      codec.format.value().Save(options.out);
    }
  });
  UnseenTokens unseen;
  communicators.hosts.RunWithHeartbeat(
      [&] { unseen = FindUnseenTokens(run.train_tokens(), tokenizer); });
  if (const std::optional<ModelSource>& source = teacher.source())  // It reads them too.
    std::erase_if(unseen.text_ids, [&](int32_t id) { return id >= source->config.vocab_size; });
  if (tokenizer && !resumed) files[kUnseenAddedIdsKey] = unseen.added_ids;
  // A run that began without meeting unseen tokens goes on without, and bars them instead.
  const bool meets_unseen = files.contains(kUnseenAddedIdsKey);
  return run.Train(
      config, {}, config.max_positions, files,
      {.choose_hyperparameters =
           [&](const HyperparameterOptions& asked, const Epoch& epoch) {
             return ChooseHyperparameters(asked, size_defaults.step_tokens, config, epoch);
           },
       .most_epochs = kMostPretrainingEpochs,
       .seconds_per_token = seconds_per_token,
       .start =
           [&](Learner& learner) {
             if (!resumed) SetStartingWeights(learner, options.hyperparameters.seed, pool);
           },
       .save =
           [&](const Learner& learner, std::span<const Parameter> masters, bool is_current) {
             const bool saved =
                 ExportModel(learner, masters, options.save_dtype, options.out, is_current);
             if (!meets_unseen) BarFromGeneration(unseen.text_ids, options.out);
             return saved;
           },
       .make_guide = std::bind_front(&Teacher::MakeGuide, &teacher),
       .facts = FactsOf(options, corpus, ""),
       .mixed_in_ids = meets_unseen ? unseen.text_ids : std::vector<int32_t>()});
}

}  // namespace lapidary
