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

template <size_t kCount>
constexpr auto AfterLlamaLinears(const std::array<LinearName, kCount>& more) {
  std::array<LinearName, kLlamaLinears.size() + kCount> linears;
  std::ranges::copy(more, std::ranges::copy(kLlamaLinears, linears.begin()).out);
  return linears;
}

constexpr auto kGemma4Linears = AfterLlamaLinears(std::to_array<LinearName>({
    {"per_layer", "input_gate", "", "per_layer_input_gate", false},
    {"per_layer", "input_projection", "", "per_layer_projection", false},
}));

constexpr auto kQwen35Linears = AfterLlamaLinears(std::to_array<LinearName>({
    {"delta_net", "qkv", "linear_attn", "in_proj_qkv"},
    {"delta_net", "strength", "linear_attn", "in_proj_b", false},
    {"delta_net", "decay", "linear_attn", "in_proj_a", false},
    {"delta_net", "output_gate", "linear_attn", "in_proj_z"},
    {"delta_net", "delta_output", "linear_attn", "out_proj"},
}));

constexpr auto kLfm2Linears = std::to_array<LinearName>({
    {"attention", "query", "self_attn", "q_proj"},
    {"attention", "key", "self_attn", "k_proj"},
    {"attention", "value", "self_attn", "v_proj"},
    {"attention", "output", "self_attn", "out_proj"},
    {"convolution", "convolution_input", "conv", "in_proj"},
    {"convolution", "convolution_output", "conv", "out_proj"},
    {"feed_forward", "gate", "feed_forward", "w1"},
    {"feed_forward", "up", "feed_forward", "w3"},
    {"feed_forward", "down", "feed_forward", "w2"},
});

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
    {.family = Family::kQwen35,
     .model_type = "qwen3_5_text",
     .architecture = "Qwen3_5ForCausalLM",
     .multimodal_type = "qwen3_5",
     .multimodal_architecture = "Qwen3_5ForConditionalGeneration",
     .norm_gain_offset = 1,
     .qk_norm = true,
     .linears = kQwen35Linears,
     .own_defaults = R"({
        "vocab_size": 248320, "intermediate_size": 12288, "num_attention_heads": 16,
        "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 32768,
        "attention_bias": false, "partial_rotary_factor": 0.25, "layer_types": null,
        "full_attention_interval": 4, "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128,
        "linear_value_head_dim": 128, "linear_num_key_heads": 16, "linear_num_value_heads": 32})"},
    {.family = Family::kLfm2,
     .model_type = "lfm2",
     .architecture = "Lfm2ForCausalLM",
     .qk_norm = true,
     .linears = kLfm2Linears,
     .own_defaults = R"({
        "vocab_size": 65536, "hidden_size": 2560, "intermediate_size": 12288,
        "num_key_value_heads": 8, "max_position_embeddings": 128000, "norm_eps": 1e-5,
        "rope_theta": 1e6, "tie_word_embeddings": true, "tie_embedding": null,
        "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "layer_types": null,
        "full_attn_idxs": null, "conv_L_cache": 3, "conv_bias": false, "block_ff_dim": null,
        "block_auto_adjust_ff_dim": true, "block_ffn_dim_multiplier": 1, "block_multiple_of": 256})"},
    {.family = Family::kSmolLm3,
     .model_type = "smollm3",
     .architecture = "SmolLM3ForCausalLM",
     .own_defaults = R"({
        "vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 11008,
        "num_hidden_layers": 36, "num_attention_heads": 16, "num_key_value_heads": 4,
        "max_position_embeddings": 32768, "rope_theta": 2e6, "tie_word_embeddings": true,
        "attention_bias": false, "mlp_bias": false, "use_sliding_window": false,
        "sliding_window": null, "layer_types": null, "no_rope_layers": null,
        "no_rope_layer_interval": 4,
        "pad_token_id": 128004, "bos_token_id": 128000, "eos_token_id": 128001})"},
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
  // Where the plain name is the multimodal model's.
  const bool says_text = family == Family::kGemma3 || family == Family::kQwen35;
  return Format("{}{}ForSequenceClassification", architecture.substr(0, architecture.find("For")),
                says_text ? "Text" : "");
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
