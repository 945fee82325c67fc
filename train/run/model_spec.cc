#include "train/run/model_spec.h"

#include <algorithm>

#include "backprop/formats/hf_config.h"
#include "backprop/presets.h"
#include "util/error.h"
#include "util/io/file.h"
#include "util/io/json.h"
#include "util/tokenizer/tokenizer_json.h"
#include "util/tokenizer/tokenizer_training.h"

namespace lapidary {
namespace {

Json DescribeFiles(const ModelSpec& spec, const std::filesystem::path& folder) {
  Json files = {{"config.json", ReadJsonFile(folder / "config.json")}};
  for (const char* key : {"dtype", "torch_dtype", "transformers_version"})
    files["config.json"].erase(key);  // Of the export.
  if (spec.tokenizer) files["tokenizer.json"] = spec.tokenizer->fingerprint();
  return files;
}

// transformers reads the tokenizer of a Qwen2 with Qwen's own rules, whatever its files say.
void RequireQwenTokenizer(const PretrainOptions& options, const std::string& arch) {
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

}  // namespace

ModelSpec ChooseModelSpec(const PretrainOptions& options, const Corpus& corpus,
                          const SizeDefaults& size_defaults, std::optional<Tokenizer> tokenizer) {
  const std::string arch = options.arch.value_or(size_defaults.preset);
  ModelConfig config = LoadArchitecture(arch);
  // Records of ids stay whole, within reason.
  constexpr int64_t kLongestDefault = 8192;
  config.max_positions = options.hyperparameters.seq_len.value_or(
      std::clamp(corpus.longest_ids() - 1, size_defaults.seq_len, kLongestDefault));
  if (config.family == Family::kQwen2 && (tokenizer || corpus.has_text()))
    RequireQwenTokenizer(options, arch);
  if (!tokenizer && corpus.has_text()) {
    Require(corpus.max_id() < 0,
            "the data mixes text with input_ids ({}): pass the --tokenizer that made those ids",
            corpus.max_id_origin());
    // A tiny model does not get a large vocabulary because the corpus is large.
    const int64_t limit = std::max<int64_t>(config.vocab_size, 2048);
    tokenizer =
        TrainTokenizer(corpus.TokenizerSample(),
                       options.vocab_size.value_or(std::min(size_defaults.vocab_size, limit)));
  }

  if (tokenizer) {
    config.vocab_size = tokenizer->vocab_size();
    config.bos_id = tokenizer->bos_id();
    config.pad_id = tokenizer->pad_id();
    config.eos_ids.assign(tokenizer->eos_id() >= 0 ? 1 : 0, tokenizer->eos_id());
  } else if (FindPreset(arch)) {  // The ids are a stranger's, with no known meaning or limit.
    config.vocab_size = options.vocab_size.value_or(
        std::clamp<int64_t>(corpus.max_id() + 1L, config.vocab_size, kMaxVocabSize));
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

}  // namespace lapidary
