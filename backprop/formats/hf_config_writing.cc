#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "backprop/formats/hf_classes.h"
#include "backprop/formats/hf_classifier.h"
#include "backprop/formats/hf_config.h"
#include "backprop/formats/hf_config_reading.h"
#include "backprop/formats/hf_layers.h"
#include "util/error.h"
#include "util/io/file.h"

namespace lapidary {
namespace {

Json TokenIdsToJson(const ModelConfig& config) {
  const auto id_or_null = [](int32_t id) { return id < 0 ? Json() : Json(id); };
  Json eos;
  if (config.eos_ids.size() == 1) eos = config.eos_ids.front();
  if (config.eos_ids.size() > 1) eos = config.eos_ids;
  return {{"bos_token_id", id_or_null(config.bos_id)},
          {"pad_token_id", id_or_null(config.pad_id)},
          {"eos_token_id", eos}};
}

std::string_view TorchName(DType dtype) {
  if (dtype == DType::kF64) return "float64";
  if (dtype == DType::kF32) return "float32";
  return dtype == DType::kF16 ? "float16" : "bfloat16";
}

Json ToJson(const ModelConfig& config, DType weight_dtype) {
  const char* activation = config.activation == Activation::kSilu ? "silu" : "gelu_pytorch_tanh";
  const auto cap_or_null = [](double cap) { return cap == 0 ? Json() : Json(cap); };
  Json of_any_family = {{"vocab_size", config.vocab_size},
                        {"hidden_size", config.width},
                        {"max_position_embeddings", config.max_positions},
                        {"query_pre_attn_scalar", IntegerIfWhole(config.query_scalar)},
                        {"attn_logit_softcapping", cap_or_null(config.attention_softcap)},
                        {"final_logit_softcapping", cap_or_null(config.final_softcap)},
                        {"rms_norm_eps", config.norm_epsilon},
                        {"tie_word_embeddings", config.tied_head},
                        {"attention_bias", config.output_bias},
                        {"mlp_bias", config.feed_forward_bias},
                        {"hidden_act", activation},
                        {"hidden_activation", activation},
                        {"attention_dropout", config.attention_dropout},
                        {"initializer_range", config.initializer_range}};
  of_any_family.update(HfLayersToJson(config));
  of_any_family.update(TokenIdsToJson(config));

  const HfClass& hf_class = HfClassOf(config.family);
  Json json = hf_class.Complete(of_any_family);
  if (!of_any_family.contains("rope_parameters")) json.erase("rope_parameters");
  if (config.family == Family::kGemma4 || config.family == Family::kQwen35) {
    // Even as nulls, these would displace the other keys.
    for (const char* key : {"rope_theta", "rope_scaling", "per_layer_config"}) json.erase(key);
  }
  // Without a version, transformers warns that a large tokenizer may have Mistral's faulty pattern.
  json.update({{"transformers_version", "5.0.0"},
               {"model_type", hf_class.model_type},
               {"architectures", Json::array({hf_class.architecture})},
               {"torch_dtype", TorchName(weight_dtype)}});
  if (config.classifier.present()) {
    json.update(HfClassifierToJson(config.classifier));
    json["architectures"] = Json::array({hf_class.ForClassification()});
  }
  return json;
}

void WriteConfigFile(const ModelConfig& config, DType weight_dtype,
                     const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / kConfigFile;
  config.Validate(path.string());
  const Settings file(ToJson(config, weight_dtype), path.string());
  Require(ParseHfConfig(file) == config,
          "cannot write {}: model_type {} cannot express this model's norms, biases, soft-caps or "
          "layers",
          path.string(), Excerpt(file.Get("model_type")));
  WriteJsonFile(path, file.values());
}

void WriteGenerationFile(Json settings, std::span<const int32_t> suppressed_ids,
                         const std::filesystem::path& folder) {
  settings.erase("suppress_tokens");
  if (!suppressed_ids.empty()) settings["suppress_tokens"] = suppressed_ids;
  WriteFileAtomically(folder / kGenerationConfigFile, ToJsonLine(settings));
}

}  // namespace

void WriteHfConfig(const ModelConfig& config, DType weight_dtype,
                   const std::filesystem::path& folder, std::span<const int32_t> suppressed_ids) {
  WriteConfigFile(config, weight_dtype, folder);
  // A small model's likeliest continuation soon goes round in circles. A top_k of 0 is no limit.
  Json settings = {{"do_sample", true}, {"temperature", 0.8}, {"top_k", 0}};
  settings.update(TokenIdsToJson(config));
  WriteGenerationFile(std::move(settings), suppressed_ids, folder);
}

void WriteTunedGenerationConfig(const ModelConfig& config, const std::filesystem::path& base_folder,
                                const std::filesystem::path& folder,
                                std::span<const int32_t> learnt_ids) {
  const Settings base = ReadGenerationSettings(base_folder);
  Json settings = base.values();
  settings.update(TokenIdsToJson(config));
  for (const char* key : {"bos_token_id", "pad_token_id"}) {
    // Qwen names its pad token here alone.
    if (settings[key].is_null() && !base.TokenIds(key).empty()) settings[key] = base.Get(key);
  }
  settings.erase("_from_model_config");  // It lets transformers put config.json's values first.

  std::vector<int32_t> suppressed_ids = base.TokenIds("suppress_tokens");
  std::set<int32_t> allowed(learnt_ids.begin(), learnt_ids.end());
  allowed.insert(config.eos_ids.begin(), config.eos_ids.end());
  std::erase_if(suppressed_ids, [&](int32_t id) { return allowed.contains(id); });
  WriteGenerationFile(std::move(settings), suppressed_ids, folder);
}

void WriteMultimodalConfig(const ModelConfig& config, DType weight_dtype,
                           const std::filesystem::path& base_folder,
                           const std::filesystem::path& folder) {
  Json json = Settings::Read(base_folder / kConfigFile).values();
  Json& text = json["text_config"];
  text["vocab_size"] = config.vocab_size;
  if (config.per_layer_input_size > 0) text["vocab_size_per_layer_input"] = config.vocab_size;
  text["max_position_embeddings"] = config.max_positions;
  json["eos_token_id"] = config.eos_ids;
  const auto set_dtype = [&](Json& part) {
    part.erase("torch_dtype");
    part["dtype"] = TorchName(weight_dtype);
  };
  set_dtype(json);
  for (auto& [key, part] : json.get_ref<Json::object_t&>()) {
    if (key.ends_with("_config") && part.is_object()) set_dtype(part);
  }
  const Settings file(json, (folder / kConfigFile).string());
  Require(ParseHfConfig(file) == config, "cannot write {}: the base's cannot express this model",
          file.source());
  WriteJsonFile(folder / kConfigFile, json);
}

void WriteTunedHfConfig(const ModelConfig& config, DType weight_dtype,
                        const std::filesystem::path& base_folder,
                        const std::filesystem::path& folder, std::span<const int32_t> learnt_ids) {
  WriteConfigFile(config, weight_dtype, folder);
  WriteTunedGenerationConfig(config, base_folder, folder, learnt_ids);
}

}  // namespace lapidary
