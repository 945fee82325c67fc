#include "train/export/gguf_export.h"

#include <algorithm>

#include "backprop/formats/gguf_vocabulary.h"
#include "backprop/formats/gguf_weights.h"
#include "backprop/formats/hf_config.h"
#include "backprop/formats/hf_weights.h"
#include "backprop/formats/ollama.h"
#include "evals/generation/generation_options.h"
#include "evals/generation/generator.h"
#include "train/export/export_settings.h"
#include "util/io/temporary_folders.h"

namespace lapidary {
namespace {

namespace fs = std::filesystem;

void AddChatTemplates(const ChatTemplates& templates, GgufMetadata& metadata) {
  metadata["tokenizer.chat_template"] = templates.usual.source();
  if (!templates.tool_use) return;
  metadata["tokenizer.chat_templates"] = std::vector<std::string>{"tool_use"};
  metadata["tokenizer.chat_template.tool_use"] = templates.tool_use->source();
}

void AddChatFormat(const ModelSource& source, const ChatFormat& format, const Tokenizer& tokenizer,
                   Modelfile& modelfile, std::vector<std::string>& warnings) {
  const auto translation = TranslateForOllama(format, tokenizer, modelfile.system_prompt);
  modelfile.go_template = translation ? std::optional(translation->source) : std::nullopt;
  if (source.config.family == Family::kGemma4) return;  // Ollama has code of its own for these.
  if (!translation) {
    warnings.emplace_back(
        "the chat template has no simple form in Ollama's language, so the Modelfile has no "
        "TEMPLATE: add one before using Ollama");
  } else if (!translation->has_tools &&
             (format.Mentions("tool_calls") || format.call_syntax() != CallSyntax::kOther)) {
    warnings.push_back(Format(
        "the tools of the chat template in {} have no simple form in Ollama's language, so Ollama "
        "0.24 refuses requests that have tools; llama-server takes them",
        source.template_folder().string()));
  }
  if (translation && !format.system_switches().empty()) {
    warnings.emplace_back(
        "Ollama obeys a switch such as /no_think only in the model's own system prompt, and not in "
        "a request's");
  }
}

// Adds all that concerns text.
void DescribeText(const ModelSource& source, const ExportSettings& settings, GgufMetadata& metadata,
                  Modelfile& modelfile, std::vector<std::string>& warnings) {
  const int64_t rows = source.config.vocab_size;
  const fs::path file = source.tokenizer_folder() / "tokenizer.json";
  Require(fs::exists(file), "GGUF needs a vocabulary, but there is no {}: use --format hf",
          file.string());
  const TokenizerDefinition definition = ParseTokenizerJson(ReadFile(file), file.string());
  metadata.merge(GgufVocabulary(definition, rows, file.string(), warnings));
  // Ollama's Gemma 4 goes by these, where llama.cpp goes by the scores.
  if (source.config.family == Family::kGemma4) metadata.merge(GgufMerges(definition));

  if (source.config.is_recurrent() && !definition.pipeline.byte_level) {
    warnings.push_back(
        Format("Ollama 0.24 runs Qwen3.5 and LFM2 rightly only with a byte-level tokenizer, as the "
               "published models have, and this one is not: use llama.cpp, or train with such a "
               "--tokenizer"));
  }
  const Tokenizer tokenizer = TokenizerOf(source);
  std::vector<int32_t> stop_ids;
  const auto templates = settings.Templates(source);
  if (source.config.family == Family::kGemma4 &&
      (!templates || templates->usual.source().find("<|turn>") == std::string::npos)) {
    warnings.emplace_back(
        "Ollama 0.24 prompts every Gemma 4 in Google's chat format, which is not this model's: use "
        "llama.cpp, or send Ollama whole prompts with \"raw\": true");
  }
  if (templates) {
    AddChatTemplates(*templates, metadata);
    const ChatFormat format = ChatFormat::Load(source.template_folder(), tokenizer);
    stop_ids = format.stop_ids();
    modelfile.stop_strings = format.stop_strings();
    for (const std::string& tag : modelfile.stop_strings) {
      warnings.push_back(Format(
          "the chat template ends replies with {}, which is no control token of this tokenizer: "
          "give it to llama.cpp as a stop string",
          tag));
    }
    AddChatFormat(source, format, tokenizer, modelfile, warnings);
  }
  for (const int32_t id : source.config.eos_ids) {
    if (std::ranges::count(stop_ids, id) == 0) stop_ids.push_back(id);
  }
  metadata.merge(GgufTokenRoles(tokenizer, rows, stop_ids, warnings));
  for (const int32_t id : stop_ids) modelfile.stop_strings.push_back(tokenizer.Spelling(id));

  std::vector<int32_t> suppressed = ReadSuppressedIds(source.generation_folder());
  for (const int32_t id : stop_ids) std::erase(suppressed, id);
  if (!suppressed.empty()) {
    metadata["tokenizer.ggml.suppress_tokens"] = suppressed;
    warnings.push_back(
        Format("the model bars {} tokens from generation (suppress_tokens), which Ollama and some "
               "builds of llama.cpp ignore; a model that this version trains needs no such list",
               suppressed.size()));
  }
}

// As `generate` samples. Each setting is stated, since both programs have defaults of their own.
void DescribeSampling(const ModelSource& source, int64_t context_length, GgufMetadata& metadata,
                      Modelfile& modelfile) {
  const auto sampling = GenerationOptions().For(source).sampling;
  const auto state = [&](const char* gguf_name, const char* ollama_name, auto value) {
    metadata[Format("general.sampling.{}", gguf_name)] = value;
    modelfile.parameters.emplace_back(ollama_name, Format("{}", value));
  };
  state("temp", "temperature", static_cast<float>(sampling.temperature));
  state("top_k", "top_k", static_cast<uint32_t>(sampling.top_k));
  state("top_p", "top_p", static_cast<float>(sampling.top_p));
  state("min_p", "min_p", static_cast<float>(sampling.min_p));
  state("penalty_repeat", "repeat_penalty", static_cast<float>(sampling.repetition_penalty));
  if (sampling.repetition_penalty != 1)
    state("penalty_last_n", "repeat_last_n", static_cast<uint32_t>(context_length));
}

}  // namespace

fs::path ModelfilePath(const fs::path& gguf) { return gguf.string() + ".Modelfile"; }

ExportReport ExportGguf(Backend& backend, ThreadPool& pool, const ModelSource& trained,
                        const ExportOptions& options) {
  Require<UsageError>(!trained.config.classifier.present(),
                      "llama.cpp cannot run this classifier: use --format hf, or lapidary predict");
  const ExportSettings settings = ExportSettings::Of(trained);
  const ModelSource source = settings.Lengthened(trained);
  const fs::path& out = options.out;
  Require(!fs::exists(fs::symlink_status(out)),
          "--out {} already exists: name a new file, such as model.gguf", out.string());
  GgufConfig config(source.config, options.dtype);
  std::vector<std::string> warnings;
  if (config.context_length < source.config.max_positions) {
    warnings.push_back(
        Format("llama.cpp's {} lacks this model's sliding window, so the file's context length is "
               "that window, {} tokens: beyond it, the two would differ",
               config.architecture.name, config.context_length));
  }
  if (!config.SuitsOllama()) {
    warnings.emplace_back(
        "Ollama 0.24 assumes the published Gemma models' order of local and global layers, and so "
        "computes this model wrongly; llama.cpp reads the order from the file");
  }
  // Ollama takes memory for its whole context at once, and has 4,096 tokens unless told.
  constexpr int64_t kUsualContext = 4096;
  const int64_t served_length =
      std::min(config.context_length, std::max(kUsualContext, settings.trained_length));
  Modelfile description = {.gguf_name = out.filename().string(),
                           .go_template = kOllamaPlainTemplate,
                           .system_prompt = settings.system_prompt};
  description.parameters.emplace_back("num_ctx", Format("{}", served_length));
  DescribeText(source, settings, config.metadata, description, warnings);
  DescribeSampling(source, served_length, config.metadata, description);
  const std::string modelfile = description.Text();
  const fs::path modelfile_path = ModelfilePath(out);
  const bool has_modelfile = fs::exists(fs::symlink_status(modelfile_path));
  Require(!has_modelfile || ReadFile(modelfile_path) == modelfile,
          "{} already exists: move it away, or name another --out", modelfile_path.string());

  const StagingFolder staging(out);
  const fs::path staged = staging.path() / out.filename();
  const auto write = [&](Context& context, std::span<const Parameter> parameters) {
    SaveGguf(context, config, parameters, staged, source.per_layer_table);
  };
  const auto read_config = [&] {
    const GgufFile file(staged);
    Require(file.metadata() == config.metadata, "its vocabulary or settings have changed");
    return ReadGgufConfig(file);
  };
  const auto read_weights = [&](Context& context, const Model& model) {
    LoadHfWeights(context, model.config(), model.parameters(), staged);
  };
  ExportReport report = ExportAndCheck(
      backend, pool, source, options,
      {.context_length = config.context_length,
       .rounding = [&](const Parameter& parameter) { return GgufRounding(config, parameter); },
       .write = write,
       .read_config = read_config,
       .map_table = [&](const ModelConfig& read) { return MapPerLayerEmbedding(read, staged); },
       .read_weights = read_weights});
  // A Modelfile without its model is harmless, and does not stand in the way of another try.
  if (!has_modelfile) WriteFileAtomically(modelfile_path, modelfile);
  Rename(staged, out);
  report.warnings.insert(report.warnings.begin(), warnings.begin(), warnings.end());
  return report;
}

}  // namespace lapidary
