#include "train/gguf_export.h"

#include <algorithm>

#include "backprop/formats/gguf_vocabulary.h"
#include "backprop/formats/gguf_weights.h"
#include "backprop/formats/hf_config.h"
#include "backprop/formats/modelfile.h"
#include "util/io/staging_folder.h"
#include "util/text/chat_source.h"

namespace lapidary {
namespace {

namespace fs = std::filesystem;

void AddChatTemplates(const ChatTemplates& templates, GgufMetadata& metadata) {
  metadata["tokenizer.chat_template"] = templates.usual.source();
  if (!templates.tool_use) return;
  metadata["tokenizer.chat_templates"] = std::vector<std::string>{"tool_use"};
  metadata["tokenizer.chat_template.tool_use"] = templates.tool_use->source();
}

// Adds all that concerns text to the metadata, and returns the Modelfile.
std::string DescribeText(const ModelSource& source, const fs::path& out, GgufMetadata& metadata,
                         std::vector<std::string>& warnings) {
  const int64_t rows = source.config.vocab_size;
  const fs::path file = source.tokenizer_folder() / "tokenizer.json";
  Require(fs::exists(file), "GGUF needs a vocabulary, but there is no {}: use --format hf",
          file.string());
  metadata.merge(GgufVocabulary(ParseTokenizerJson(ReadFile(file), file.string()), rows,
                                file.string(), warnings));

  const Tokenizer tokenizer = Tokenizer::Load(source.tokenizer_folder());
  std::vector<int32_t> stop_ids = source.config.eos_ids;
  std::optional<std::string> go_template = kOllamaPlainTemplate;
  if (const auto templates = FindChatTemplates(source.template_folder())) {
    AddChatTemplates(*templates, metadata);
    const ChatFormat format = ChatFormat::Load(source.template_folder(), tokenizer);
    std::erase(stop_ids, format.terminator_id());
    stop_ids.insert(stop_ids.begin(), format.terminator_id());
    go_template = OllamaTemplate(format, tokenizer);
    if (!go_template) {
      warnings.emplace_back(
          "the chat template has no simple form in Ollama's language, so the Modelfile has no "
          "TEMPLATE: add one before using Ollama");
    }
  }
  metadata.merge(GgufTokenRoles(tokenizer, rows, stop_ids, warnings));

  const std::vector<int32_t> suppressed = ReadSuppressedIds(source.generation_folder());
  if (!suppressed.empty()) {
    metadata["tokenizer.ggml.suppress_tokens"] = suppressed;
    warnings.push_back(
        Format("the file bars {} tokens from generation (suppress_tokens), but some builds of "
               "llama.cpp ignore that: a prompt with characters that training never saw may "
               "then derail the model",
               suppressed.size()));
  }

  std::vector<std::string> stop_strings;
  stop_strings.reserve(stop_ids.size());
  for (const int32_t id : stop_ids) stop_strings.push_back(tokenizer.Spelling(id));
  return MakeModelfile(out.filename().string(), go_template, stop_strings);
}

}  // namespace

fs::path ModelfilePath(const fs::path& gguf) { return gguf.string() + ".Modelfile"; }

ExportReport ExportGguf(Backend& backend, ThreadPool& pool, const ModelSource& source,
                        const ExportOptions& options) {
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
  if (config.metadata.contains(
          Format("{}.attention.sliding_window_pattern", config.architecture.name))) {
    warnings.emplace_back(
        "some versions of Ollama assume the published models' order of local and global layers, "
        "which this model does not have; llama.cpp reads it from the file");
  }
  const std::string modelfile = DescribeText(source, out, config.metadata, warnings);
  const fs::path modelfile_path = ModelfilePath(out);
  const bool has_modelfile = fs::exists(fs::symlink_status(modelfile_path));
  Require(!has_modelfile || ReadFile(modelfile_path) == modelfile,
          "{} already exists: move it away, or name another --out", modelfile_path.string());

  const StagingFolder staging(out);
  const fs::path staged = staging.path() / out.filename();
  const auto write = [&](Context& context, std::span<const Parameter> parameters) {
    SaveGguf(context, config, parameters, staged);
  };
  const auto read_config = [&] {
    const GgufFile file(staged);
    Require(file.metadata() == config.metadata, "its vocabulary or settings have changed");
    return ReadGgufConfig(file);
  };
  const auto read_weights = [&](Context& context, const Model& model) {
    LoadGgufWeights(context, GgufFile(staged), model.config(), model.parameters());
  };
  ExportReport report = ExportAndCheck(
      backend, pool, source, options,
      {.context_length = config.context_length,
       .rounding = [&](const Parameter& parameter) { return GgufRounding(config, parameter); },
       .write = write,
       .read_config = read_config,
       .read_weights = read_weights});
  // A Modelfile without its model is harmless, and does not stand in the way of another try.
  if (!has_modelfile) WriteFileAtomically(modelfile_path, modelfile);
  Rename(staged, out);
  report.warnings.insert(report.warnings.begin(), warnings.begin(), warnings.end());
  return report;
}

}  // namespace lapidary
