#include "backprop/formats/gguf_folder.h"

#include <algorithm>

#include "backprop/formats/gguf_config.h"
#include "backprop/formats/gguf_tokenizer.h"
#include "backprop/formats/hf_classes.h"
#include "backprop/formats/hf_config.h"
#include "backprop/formats/hf_weights.h"
#include "util/io/template_files.h"

namespace lapidary {
namespace {

namespace fs = std::filesystem;

void RequireWholeModel(const GgufFile& file) {
  Require(file.Get<uint32_t>("split.count", 1) <= 1,
          "{} is one of several parts: merge them with llama-gguf-split", file.source());
  const auto type = file.Get<std::string>("general.type", "model");
  Require(type == "model", "{} is of the type {}, and not a whole language model", file.source(),
          Excerpt(type));
}

void WriteTokenizer(const GgufFile& file, const TokenizerDefinition& definition,
                    const fs::path& folder) {
  WriteFileAtomically(folder / "tokenizer.json",
                      ToTokenizerJson(definition.vocabulary, definition.pipeline));
  Json roles = Json::object();
  for (const auto& [role, key] : {std::pair("bos", "bos_token"),
                                  {"eos", "eos_token"},
                                  {"unknown", "unk_token"},
                                  {"padding", "pad_token"}}) {
    const int32_t id = ReadGgufTokenId(file, role, definition.vocabulary);
    if (id >= 0) roles[key] = definition.vocabulary.tokens[id].spelling;
  }
  WriteJsonFile(folder / "tokenizer_config.json", roles);
  for (const auto& [key, name] : {std::pair("tokenizer.chat_template", kChatTemplateFile),
                                  {"tokenizer.chat_template.tool_use", kToolUseTemplateFile}}) {
    if (!file.metadata().contains(key)) continue;
    CreateFolder((folder / name).parent_path());
    WriteFileAtomically(folder / name, file.Get<std::string>(key));
  }
}

// A file that states no temperature is greedy, as a folder without do_sample is.
Json ReadSampling(const GgufFile& file) {
  Json settings = {{"top_k", file.Get<uint32_t>("general.sampling.top_k", 0)}};
  for (const auto& [name, key] : {std::pair("temp", "temperature"),
                                  {"top_p", "top_p"},
                                  {"min_p", "min_p"},
                                  {"penalty_repeat", "repetition_penalty"}}) {
    const std::string stored = Format("general.sampling.{}", name);
    if (file.metadata().contains(stored)) settings[key] = AsWritten(file.Get<float>(stored));
  }
  if (settings.value("temperature", 0.0) > 0) {
    settings["do_sample"] = true;
  } else {
    for (const char* key : {"temperature", "top_k", "top_p", "min_p"}) settings.erase(key);
  }
  return settings;
}

}  // namespace

void DescribeGgufInFolder(const fs::path& path, const fs::path& folder) {
  const GgufFile file(path);
  RequireWholeModel(file);
  ModelConfig config = ReadGgufConfig(file);
  const TokenizerDefinition tokenizer = ReadGgufTokenizer(file, config.vocab_size);
  config.norm_gain_offset = HfClassOf(config.family).norm_gain_offset;
  config.bos_id = ReadGgufTokenId(file, "bos", tokenizer.vocabulary);
  config.pad_id = ReadGgufTokenId(file, "padding", tokenizer.vocabulary);
  config.eos_ids = ReadGgufStopIds(file, tokenizer.vocabulary);
  WriteTokenizer(file, tokenizer, folder);
  WriteJsonFile(folder / kGenerationConfigFile, ReadSampling(file));
  WriteTunedHfConfig(config, DType::kF32, folder, folder);
  fs::create_symlink(fs::absolute(path), folder / kGgufLink);
}

bool IsQuantizedGguf(const fs::path& path) {
  return IsGgufFile(path) && std::ranges::any_of(GgufFile(path).tensors(), [](const auto& named) {
           return !IsFloat(named.second.dtype);
         });
}

}  // namespace lapidary
