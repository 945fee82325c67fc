#include "backprop/formats/hf_config_reading.h"

#include <algorithm>
#include <utility>

#include "backprop/formats/hf_classes.h"
#include "backprop/formats/hf_classifier.h"
#include "backprop/formats/hf_config.h"
#include "backprop/formats/hf_gemma4.h"
#include "backprop/formats/hf_hybrids.h"
#include "backprop/formats/hf_layers.h"
#include "util/format.h"

namespace lapidary {
namespace {

// The text model's settings, which a multimodal model keeps partly inside text_config.
Settings TextSettings(const Settings& file) {
  const HfClass* const inner = FindInnerClass(file);
  if (inner == nullptr) return file;
  Json text = file.Object("text_config").values();
  text.emplace("model_type", inner->model_type);
  // Gemma 3's multimodal class never applies it.
  if (inner->family == Family::kGemma3) text.erase("final_logit_softcapping");
  for (const char* key : {"architectures", "bos_token_id", "eos_token_id", "pad_token_id",
                          "tie_word_embeddings", "quantization_config"}) {
    if (file.Has(key)) text[key] = file.Get(key);
  }
  return {std::move(text), file.source()};
}

void RefuseUnimplemented(const Settings& stated, Family family) {
  if (family == Family::kGemma4) {
    stated.ExpectOnly("use_bidirectional_attention", "vision");  // Text stays causal.
    stated.Expect(!stated.Flag("enable_moe_block"), "enable_moe_block",
                  "false: mixtures of experts are not implemented");
  } else {
    stated.ExpectOnly("use_bidirectional_attention", false);
    stated.ExpectOnly("per_layer_config", nullptr);
  }
  stated.ExpectOnly("is_causal", true);
  if (family != Family::kQwen35) stated.ExpectOnly("partial_rotary_factor", 1);
  stated.ExpectOnly("quantization_config", nullptr);
  // With this key, transformers takes the model for another class.
  if (family == Family::kMistral) stated.ExpectOnly("layer_types", nullptr);
}

Activation ReadActivation(const Settings& settings, Family family) {
  const char* key = settings.values().contains("hidden_act") ? "hidden_act" : "hidden_activation";
  const Json& name = settings.Get(key);
  if (name == "silu" || name == "swish") return Activation::kSilu;
  // Gemma 1 was trained with the tanh form, though its files name the exact one.
  const bool misnamed = family == Family::kGemma1 && name == "gelu";
  settings.Expect(name == "gelu_pytorch_tanh" || name == "gelu_new" || misnamed, key,
                  "gelu_pytorch_tanh or silu: nothing else is implemented");
  return Activation::kGeluTanh;
}

int32_t FirstTokenId(const Settings& settings, const char* key) {
  const std::vector<int32_t> ids = settings.TokenIds(key);
  return ids.empty() ? -1 : ids.front();
}

}  // namespace

ModelConfig ParseHfConfig(const Settings& file) {
  const Settings stated = TextSettings(file);
  const HfClass& hf_class = FindHfClass(stated);
  const Family family = hf_class.family;
  RefuseUnimplemented(stated, family);
  const Settings settings(hf_class.Complete(stated.values()), file.source());

  const std::vector<LayerConfig> layers = ReadHfLayers(settings, family);
  const auto head_size = static_cast<double>(layers.front().head_size);
  ModelConfig config = {.family = family,
                        .vocab_size = settings.Integer("vocab_size"),
                        .width = settings.Integer("hidden_size"),
                        .max_positions = settings.Integer("max_position_embeddings"),
                        .layers = layers,
                        .query_scalar = settings.NumberOr("query_pre_attn_scalar", head_size),
                        .attention_softcap = settings.NumberOr("attn_logit_softcapping", 0),
                        .final_softcap = settings.NumberOr("final_logit_softcapping", 0),
                        .norm_epsilon = settings.Number("rms_norm_eps"),
                        .norm_gain_offset = hf_class.norm_gain_offset,
                        .post_norms = hf_class.post_norms,
                        .qk_norm = hf_class.qk_norm,
                        .qkv_bias = hf_class.qkv_bias || settings.Flag("attention_bias"),
                        .output_bias = settings.Flag("attention_bias"),
                        .feed_forward_bias = settings.Flag("mlp_bias"),
                        .scale_embedding = hf_class.gemma,
                        .tied_head = settings.Flag("tie_word_embeddings"),
                        .activation = ReadActivation(settings, family),
                        .attention_dropout = settings.NumberOr("attention_dropout", 0),
                        .initializer_range = settings.Number("initializer_range"),
                        .bos_id = FirstTokenId(settings, "bos_token_id"),
                        .pad_id = FirstTokenId(settings, "pad_token_id"),
                        .eos_ids = settings.TokenIds("eos_token_id")};
  if (family == Family::kGemma4) config = WithGemma4Settings(config, settings);
  if (IsHybrid(family)) config = WithHybridSettings(config, settings);
  if (stated.Get("architectures") == Json::array({hf_class.ForClassification()}))
    config.classifier = ReadHfClassifier(stated);
  config.Validate(file.source());
  return config;
}

Settings ReadGenerationSettings(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / kGenerationConfigFile;
  return std::filesystem::exists(path) ? Settings::Read(path)
                                       : Settings(Json::object(), path.string());
}

ModelConfig ReadHfConfig(const std::filesystem::path& folder) {
  return ParseHfConfig(Settings::Read(folder / kConfigFile));
}

ModelConfig ReadHfModelConfig(const std::filesystem::path& folder) {
  return WithStopTokens(ReadHfConfig(folder), folder);
}

ModelConfig WithStopTokens(ModelConfig config, const std::filesystem::path& folder) {
  const Settings generation = ReadGenerationSettings(folder);
  for (const int32_t id : generation.TokenIds("eos_token_id")) {
    if (std::ranges::find(config.eos_ids, id) == config.eos_ids.end()) config.eos_ids.push_back(id);
  }
  config.Validate(generation.source());
  return config;
}

std::vector<int32_t> ReadStatedStopIds(const std::filesystem::path& folder) {
  std::vector<int32_t> ids;
  if (std::filesystem::exists(folder / kConfigFile))
    ids = TextSettings(Settings::Read(folder / kConfigFile)).TokenIds("eos_token_id");
  for (const int32_t id : ReadGenerationSettings(folder).TokenIds("eos_token_id"))
    ids.push_back(id);
  return ids;
}

bool IsMultimodal(const std::filesystem::path& folder) {
  return FindInnerClass(Settings::Read(folder / kConfigFile)) != nullptr;
}

SamplingChoices ReadSamplingChoices(const std::filesystem::path& folder) {
  const Settings settings = ReadGenerationSettings(folder);
  SamplingChoices choices;
  if (settings.Flag("do_sample")) choices = {.temperature = 1, .top_k = 50};
  const auto read = [&](const char* key, std::optional<double>& choice, double low, double high) {
    if (!settings.Has(key)) return;
    const double value = settings.Number(key);
    settings.Expect(value >= low && value <= high, key, Format("from {} to {}", low, high));
    choice = value;
  };
  read("temperature", choices.temperature, 0, 100);
  read("top_p", choices.top_p, 0, 1);
  read("min_p", choices.min_p, 0, 1);
  read("repetition_penalty", choices.repetition_penalty, 0.01, 100);
  if (settings.Has("top_k")) choices.top_k = std::max(settings.Integer("top_k"), 0);
  if (!settings.Flag("do_sample")) choices.temperature = 0;
  return choices;
}

std::vector<std::string> ReadUnappliedGenerationKeys(const std::filesystem::path& folder) {
  const Settings settings = ReadGenerationSettings(folder);
  std::vector<std::string> keys;
  const auto add_unless = [&](const Json& no_effect, std::initializer_list<const char*> names) {
    for (const char* name : names) {
      if (!settings.Get(name).empty() && settings.Get(name) != no_effect) keys.emplace_back(name);
    }
  };
  add_unless(0, {"no_repeat_ngram_size", "encoder_no_repeat_ngram_size", "min_length",
                 "min_new_tokens", "penalty_alpha", "epsilon_cutoff", "eta_cutoff"});
  add_unless(1, {"num_beams", "typical_p", "guidance_scale", "encoder_repetition_penalty"});
  add_unless(nullptr,
             {"top_h", "bad_words_ids", "force_words_ids", "sequence_bias", "begin_suppress_tokens",
              "forced_bos_token_id", "forced_eos_token_id", "exponential_decay_length_penalty",
              "stop_strings", "dola_layers", "watermarking_config"});
  return keys;
}

std::vector<int32_t> ReadSuppressedIds(const std::filesystem::path& folder) {
  return ReadGenerationSettings(folder).TokenIds("suppress_tokens");
}

}  // namespace lapidary
