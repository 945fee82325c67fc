#include "backprop/formats/hf_classes.h"

#include <algorithm>
#include <array>
#include <string>

#include "util/error.h"

namespace lapidary {
namespace {

// A null head_dim or num_key_value_heads follows from the other sizes.
constexpr std::string_view kSharedDefaults = R"({
    "rms_norm_eps": 1e-6, "initializer_range": 0.02, "attention_dropout": 0,
    "rope_theta": 1e4, "rope_scaling": null, "rope_parameters": null})";

constexpr std::string_view kGemmaDefaults = R"({
    "head_dim": 256, "hidden_activation": "gelu_pytorch_tanh", "attention_bias": false,
    "tie_word_embeddings": true, "pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 2})";

constexpr std::string_view kLlamaLikeDefaults = R"({
    "hidden_size": 4096, "num_hidden_layers": 32, "num_attention_heads": 32, "head_dim": null,
    "hidden_act": "silu", "tie_word_embeddings": false,
    "pad_token_id": null, "eos_token_id": null, "bos_token_id": null})";

constexpr std::string_view kGemma4Defaults = R"({
    "vocab_size": 262144, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 30,
    "num_attention_heads": 8, "num_key_value_heads": 4, "layer_types": null,
    "final_logit_softcapping": null, "global_head_dim": 512, "num_global_key_value_heads": null,
    "per_layer_config": null, "attention_k_eq_v": false, "num_kv_shared_layers": 0,
    "use_double_wide_mlp": false})";

constexpr auto kGemma4Linears = [] {
  std::array<LinearName, kLlamaLinears.size() + 2> linears = {{{.branch = "per_layer",
                                                                .name = "input_gate",
                                                                .hf_name = "per_layer_input_gate",
                                                                .is_usual = false},
                                                               {.branch = "per_layer",
                                                                .name = "input_projection",
                                                                .hf_name = "per_layer_projection",
                                                                .is_usual = false}}};
  std::ranges::copy(kLlamaLinears, linears.begin() + 2);
  std::ranges::rotate(linears, linears.begin() + 2);
  return linears;
}();

constexpr auto kClasses = std::to_array<HfClass>({
    {.family = Family::kGemma1,
     .model_type = "gemma",
     .architecture = "GemmaForCausalLM",
     .gemma = true,
     .norm_gain_offset = 1,
     .own_defaults = R"({
        "vocab_size": 256000, "hidden_size": 3072, "intermediate_size": 24576,
        "num_hidden_layers": 28, "num_attention_heads": 16, "num_key_value_heads": 16,
        "max_position_embeddings": 8192, "hidden_act": "gelu_pytorch_tanh"})"},
    {.family = Family::kGemma2,
     .model_type = "gemma2",
     .architecture = "Gemma2ForCausalLM",
     .gemma = true,
     .norm_gain_offset = 1,
     .post_norms = true,
     .own_defaults = R"({
        "vocab_size": 256000, "hidden_size": 2304, "intermediate_size": 9216,
        "num_hidden_layers": 26, "num_attention_heads": 8, "num_key_value_heads": 4,
        "max_position_embeddings": 8192, "query_pre_attn_scalar": 256,
        "sliding_window": 4096, "layer_types": null,
        "attn_logit_softcapping": 50, "final_logit_softcapping": 30})"},
    // Its files have attn_logit_softcapping too, but transformers never applies it here.
    {.family = Family::kGemma3,
     .model_type = "gemma3_text",
     .architecture = "Gemma3ForCausalLM",
     .multimodal_type = "gemma3",
     .multimodal_architecture = "Gemma3ForConditionalGeneration",
     .gemma = true,
     .norm_gain_offset = 1,
     .post_norms = true,
     .qk_norm = true,
     .own_defaults = R"({
        "vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216,
        "num_hidden_layers": 26, "num_attention_heads": 8, "num_key_value_heads": 4,
        "max_position_embeddings": 131072, "query_pre_attn_scalar": 256,
        "sliding_window": 4096, "layer_types": null, "sliding_window_pattern": 6,
        "rope_theta": 1e6, "rope_local_base_freq": 1e4, "final_logit_softcapping": null})"},
    {.family = Family::kGemma4,
     .model_type = "gemma4_text",
     .architecture = "Gemma4ForCausalLM",
     .multimodal_type = "gemma4",
     .multimodal_architecture = "Gemma4ForConditionalGeneration",
     .gemma = true,
     .post_norms = true,
     .qk_norm = true,
     .linears = kGemma4Linears,
     .own_defaults = R"({
        "max_position_embeddings": 131072, "sliding_window": 512,
        "vocab_size_per_layer_input": 262144, "hidden_size_per_layer_input": 256})"},
    // The same without per-layer embeddings. Its text model alone is written as the class above.
    {.family = Family::kGemma4,
     .model_type = "gemma4_unified_text",
     .architecture = "Gemma4UnifiedForCausalLM",
     .multimodal_type = "gemma4_unified",
     .multimodal_architecture = "Gemma4UnifiedForConditionalGeneration",
     .gemma = true,
     .post_norms = true,
     .qk_norm = true,
     .own_defaults = R"({"max_position_embeddings": 262144, "sliding_window": 1024})"},
    {.family = Family::kLlama,
     .model_type = "llama",
     .architecture = "LlamaForCausalLM",
     .own_defaults = R"({
        "vocab_size": 32000, "intermediate_size": 11008, "num_key_value_heads": null,
        "max_position_embeddings": 2048, "attention_bias": false, "mlp_bias": false,
        "bos_token_id": 1, "eos_token_id": 2})"},
    {.family = Family::kMistral,
     .model_type = "mistral",
     .architecture = "MistralForCausalLM",
     .own_defaults = R"({
        "vocab_size": 32000, "intermediate_size": 14336, "num_key_value_heads": 8,
        "max_position_embeddings": 131072, "sliding_window": 4096,
        "bos_token_id": 1, "eos_token_id": 2})"},
    {.family = Family::kQwen2,
     .model_type = "qwen2",
     .architecture = "Qwen2ForCausalLM",
     .qkv_bias = true,
     .own_defaults = R"({
        "vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32,
        "max_position_embeddings": 32768, "use_sliding_window": false, "sliding_window": 4096,
        "max_window_layers": 28, "layer_types": null})"},
    {.family = Family::kQwen3,
     .model_type = "qwen3",
     .architecture = "Qwen3ForCausalLM",
     .qk_norm = true,
     .own_defaults = R"({
        "vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32,
        "max_position_embeddings": 32768, "use_sliding_window": false, "sliding_window": 4096,
        "max_window_layers": 28, "layer_types": null, "head_dim": 128, "attention_bias": false})"},
});

bool IsLanguageModel(const Json& architecture) {
  return std::ranges::any_of(kClasses, [&](const HfClass& known) {
    return architecture == Json(known.architecture) ||
           architecture == Json(known.multimodal_architecture);
  });
}

}  // namespace

Json HfClass::Complete(const Json& stated) const {
  Json values = Json::object();
  for (const std::string_view defaults :
       {kSharedDefaults, gemma ? kGemmaDefaults : kLlamaLikeDefaults,
        family == Family::kGemma4 ? kGemma4Defaults : "{}", own_defaults}) {
    values.update(ParseJson(defaults, model_type));
  }
  for (const auto& [key, value] : stated.items()) {
    if (values.contains(key)) values[key] = value;
  }
  return values;
}

std::string HfClass::ForClassification() const {
  const std::string_view name =
      family == Family::kGemma3 ? "Gemma3Text" : architecture.substr(0, architecture.find("For"));
  return Format("{}ForSequenceClassification", name);
}

const HfClass& HfClassOf(Family family) {
  return *std::ranges::find(kClasses, family, &HfClass::family);
}

const HfClass* FindInnerClass(const Settings& settings) {
  for (const HfClass& known : kClasses) {
    if (!known.multimodal_type.empty() && settings.Get("model_type") == Json(known.multimodal_type))
      return &known;
  }
  return nullptr;
}

const HfClass& FindHfClass(const Settings& settings) {
  std::string known_types;
  for (const HfClass& known : kClasses) {
    if (settings.Get("model_type") == Json(known.model_type)) {
      const Json& architectures = settings.Get("architectures");
      settings.Expect(std::ranges::all_of(architectures, IsLanguageModel) ||
                          architectures == Json::array({known.ForClassification()}),
                      "architectures",
                      Format("{} or {}: other heads are not implemented", known.architecture,
                             known.ForClassification()));
      return known;
    }
    for (const std::string_view type : {known.multimodal_type, known.model_type}) {
      if (!type.empty()) known_types += Format("{}{}", known_types.empty() ? "" : ", ", type);
    }
  }
  Fail("{}: model_type is {}, but only these are implemented: {}", settings.source(),
       Excerpt(settings.Get("model_type")), known_types);
}

}  // namespace lapidary
