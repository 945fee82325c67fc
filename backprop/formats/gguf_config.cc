#include "backprop/formats/gguf_config.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>
#include <string>
#include <utility>

#include "backprop/config.h"
#include "backprop/formats/gguf_gemma4.h"
#include "backprop/formats/gguf_hybrids.h"
#include "backprop/formats/hf_classes.h"
#include "backprop/formats/hf_hybrids.h"
#include "compression/convert.h"
#include "util/host_matrix.h"

namespace lapidary {
namespace {

// A config cannot hold a factor for each frequency, so this finds the ramp that gives the same.
// Other programs' files do not state it, and have Llama 3's, whose slowest pair shows the scaling.
RopeConfig WithFactors(const GgufFile& file, const RopeConfig& plain, int64_t pairs) {
  const Matrix& stored = file.tensors().at(kRopeFactorsTensor);
  Require(stored.size() == pairs && pairs > 0, "{}: {} does not have a factor for each pair",
          file.source(), kRopeFactorsTensor);
  std::vector<float> factors(pairs);
  ConvertOnHost(stored, ViewAs(factors, 1, pairs));
  const auto numbers =
      file.Get<std::vector<float>>(kRopeRampKey, std::vector<float>{factors.back(), 8192, 1, 4});
  Require(numbers.size() == 4 && numbers[1] >= 1 && numbers[1] <= 0x1p24F, "{}: {} is not a ramp",
          file.source(), kRopeRampKey);
  const RopeConfig ramped = {.theta = plain.theta,
                             .scaling = numbers[0],
                             .ramp = RopeRamp{.positions = static_cast<int64_t>(numbers[1]),
                                              .low_turns = numbers[2],
                                              .high_turns = numbers[3]}};
  for (int64_t pair = 0; pair < pairs; ++pair) {
    const double ratio =
        RopeFrequency(plain, pair, pairs) / factors[pair] / RopeFrequency(ramped, pair, pairs);
    Require(std::abs(ratio - 1) < 1e-5,
            "{}: {} is not of the type llama3, and nothing else is implemented", file.source(),
            kRopeFactorsTensor);
  }
  return ramped;
}

double ReadRopeScaling(const GgufKeys& keys) {
  const auto type = keys.file.Get<std::string>(keys.Name("rope.scaling.type"), "linear");
  Require(type == "linear" || type == "none", "{}: the RoPE scaling {} is not implemented",
          keys.file.source(), type);
  const double factor = keys.Real("rope.scaling.factor", keys.Real("rope.scale_linear", 0.0F));
  return type == "none" || factor == 0 ? 1 : factor;
}

// Ollama's files of Gemma 3 leave out what its code assumes, or have keys of their own. In those
// with a long context, the global layers' RoPE is scaled by 8.
RopeConfig ReadGlobalLayersRope(const GgufKeys& keys) {
  if (keys.architecture.family != Family::kGemma3 || keys.Has("rope.freq_base"))
    return {.theta = keys.Real("rope.freq_base", 1e4F), .scaling = ReadRopeScaling(keys)};
  const bool is_scaled =
      !keys.Has("rope.scaling.factor") && keys.Integer("context_length") >= 131072;
  return {.theta = keys.Real("rope.global.freq_base", 1e6F),
          .scaling = is_scaled ? 8 : ReadRopeScaling(keys)};
}

double ReadFinalSoftcap(const GgufKeys& keys) {
  const Family family = keys.architecture.family;
  if (family == Family::kGemma2 || family == Family::kGemma4)
    return keys.Real("final_logit_softcapping", 30.0F);
  // Ollama's files of Gemma 3 have a cap that neither it nor Google's model applies.
  const bool is_stray = keys.Has("attention.sliding_window") && !keys.Has("rope.freq_base_swa") &&
                        !keys.Has("attention.sliding_window_pattern");
  return family == Family::kGemma3 && !is_stray ? keys.Real("final_logit_softcapping", 0.0F) : 0;
}

// Some files have a token without a row.
int64_t ReadVocabSize(const GgufFile& file) {
  const int64_t tokens = std::ssize(file.Get<std::vector<std::string>>("tokenizer.ggml.tokens"));
  const auto table = file.tensors().find("token_embd.weight");
  return table == file.tensors().end() ? tokens : std::min(tokens, table->second.rows);
}

// The pattern is a period, or has a flag for each layer.
bool IsLocal(const GgufKeys& keys, int64_t layer) {
  constexpr const char* kKey = "attention.sliding_window_pattern";
  const auto* const flags = keys.List<bool>(kKey);
  if (flags != nullptr && layer < std::ssize(*flags)) return (*flags)[layer];
  const int64_t period = keys.Integer(kKey, keys.architecture.window_period);
  return period == 0 || (layer + 1) % period != 0;
}

// llama.cpp's smollm3 leaves it out of every fourth layer, and no key can change that.
RopeConfig RopeInLayer(Family family, RopeConfig rope, int64_t layer) {
  if (family == Family::kSmolLm3) rope.turned_share = (layer + 1) % 4 == 0 ? 0 : 1;
  return rope;
}

std::vector<LayerConfig> ReadLayers(const GgufKeys& keys) {
  const auto& [file, architecture] = keys;
  const bool second = architecture.family == Family::kGemma2;
  const int64_t count = keys.Integer("block_count");
  Require(count >= 1 && count <= ModelConfig::kMaxLayers, "{} has {} layers", file.source(), count);
  const auto heads = static_cast<uint32_t>(keys.Integer("attention.head_count"));
  const auto head_size = static_cast<uint32_t>(
      keys.Integer("attention.key_length", keys.Integer("embedding_length") / std::max(heads, 1U)));
  const bool lists_kv_heads = architecture.family == Family::kLfm2;
  LayerConfig global = {
      .query_heads = heads,
      .kv_heads = lists_kv_heads ? heads : keys.Integer("attention.head_count_kv", heads),
      .head_size = head_size,
      .rope = ReadGlobalLayersRope(keys),
      .feed_forward_size = keys.Integer("feed_forward_length")};
  Require(keys.Integer("attention.value_length", head_size) == head_size &&
              (architecture.family == Family::kQwen35 ||
               keys.Integer("rope.dimension_count", head_size) == head_size),
          "{}: the sizes of keys, values and RoPE differ", file.source());
  if (architecture.is_llama() && file.tensors().contains(kRopeFactorsTensor)) {
    global.rope = WithFactors(file, global.rope, global.head_size / 2);
  }
  std::vector<LayerConfig> layers(count, global);
  for (int64_t index = 0; index < count; ++index)
    layers[index].rope = RopeInLayer(architecture.family, global.rope, index);
  if (architecture.window_period == 0) return layers;

  LayerConfig local = global;
  local.window = keys.Integer("attention.sliding_window", second ? 4096 : 0);
  if (local.window == 0) return layers;
  if (!second)
    local.rope = {.theta =
                      keys.Has("rope.freq_base") ? 1e4 : keys.Real("rope.local.freq_base", 1e4F)};
  local.rope.theta = keys.Real("rope.freq_base_swa", static_cast<float>(local.rope.theta));
  for (int64_t index = 0; index < count; ++index) {
    if (IsLocal(keys, index)) layers[index] = local;
  }
  return layers;
}

constexpr int64_t kMostLayers = 512;

const GgufArchitecture& ChooseArchitecture(const ModelConfig& config) {
  // llama.cpp's qwen2 needs heads that add up to the width, and has no ramp. Its llama computes the
  // same without those limits.
  const LayerConfig& layer = config.layers.front();
  const bool is_odd_qwen2 =
      config.family == Family::kQwen2 &&
      (layer.query_heads * layer.head_size != config.width || layer.rope.ramp.has_value());
  const bool as_llama = is_odd_qwen2 || config.family == Family::kMistral;
  return *std::ranges::find(kGgufArchitectures, as_llama ? Family::kLlama : config.family,
                            &GgufArchitecture::family);
}

// n, if every n-th layer is global and the others are local, and there are both. Otherwise 0.
int64_t WindowPeriod(const std::vector<LayerConfig>& layers) {
  const int64_t period = std::ranges::find(layers, 0, &LayerConfig::window) - layers.begin() + 1;
  if (period == 1 || period > std::ssize(layers)) return 0;
  for (int64_t index = 0; index < std::ssize(layers); ++index) {
    if (layers[index] != layers[(index + 1) % period == 0 ? period - 1 : 0]) return 0;
  }
  return period;
}

void RefuseInexpressible(const GgufConfig& gguf) {
  const ModelConfig& config = gguf.model;
  const bool second = config.family == Family::kGemma2;
  gguf.RequireSupport(std::ssize(config.layers) <= kMostLayers,
                      "room for so many layers (num_hidden_layers)");
  gguf.RequireSupport(config.scale_embedding == (config.activation == Activation::kGeluTanh),
                      config.scale_embedding ? "SiLU (hidden_activation)" : "GELU (hidden_act)");
  gguf.RequireSupport(config.tied_head || gguf.architecture.reads_head,
                      "untied head (tie_word_embeddings)");
  gguf.RequireSupport(!config.output_bias || gguf.architecture.is_llama(), "attention_bias");
  gguf.RequireSupport(!config.feed_forward_bias || gguf.architecture.is_llama(), "mlp_bias");
  gguf.RequireSupport(!second || (config.attention_softcap > 0 && config.final_softcap > 0),
                      "way to leave out attn_logit_softcapping or final_logit_softcapping");
  gguf.RequireSupport(!second || config.layers.size() > 1, "model of one layer");
}

void RefuseUnevenLayers(const GgufConfig& gguf, int64_t period) {
  const LayerConfig& first = gguf.model.layers.front();
  for (const LayerConfig& layer : gguf.model.layers) {
    gguf.RequireSupport(layer.query_heads == first.query_heads &&
                            layer.kv_heads == first.kv_heads &&
                            layer.head_size == first.head_size &&
                            layer.feed_forward_size == first.feed_forward_size,
                        "layers of different sizes");
    gguf.RequireSupport(!layer.rope.ramp || gguf.architecture.is_llama(),
                        "RoPE scaling of type llama3");
    const Family family = gguf.model.family;
    gguf.RequireSupport(
        period > 0 || layer.rope == RopeInLayer(family, first.rope, &layer - &first),
        family == Family::kSmolLm3 ? "no_rope_layers but every fourth" : "irregular layer_types");
  }
  gguf.RequireSupport(
      period == 0 || gguf.model.family == Family::kGemma2 || first.rope.scaling == 1,
      "RoPE scaling in its local layers");
}

// For an architecture whose layers all have the same sizes.
void DescribeEvenLayers(GgufConfig& gguf) {
  const ModelConfig& model = gguf.model;
  const int64_t usual_period = gguf.architecture.window_period;
  const int64_t period = usual_period > 0 ? WindowPeriod(model.layers) : 0;
  RefuseUnevenLayers(gguf, period);
  const LayerConfig& first = model.layers.front();
  const RopeConfig& rope = model.layers[std::max<int64_t>(period - 1, 0)].rope;
  for (const LayerConfig& layer : model.layers) {
    if (period == 0 && layer.window > 0)
      gguf.context_length = std::min(gguf.context_length, layer.window);
  }
  gguf.SetInteger("feed_forward_length", first.feed_forward_size);
  gguf.SetInteger("attention.head_count_kv", first.kv_heads);
  for (const char* key : {"attention.key_length", "attention.value_length", "rope.dimension_count"})
    gguf.SetInteger(key, first.head_size);

  if (period > 0) {
    gguf.SetInteger("attention.sliding_window", first.window);
    if (period != usual_period) gguf.SetInteger("attention.sliding_window_pattern", period);
    gguf.SetReal("rope.freq_base_swa", first.rope.theta);
  } else if (model.family == Family::kGemma2) {  // It always has a window.
    gguf.SetInteger("attention.sliding_window", gguf.context_length);
  }

  // Ollama's own name for the same.
  if (model.family == Family::kGemma3) gguf.SetReal("rope.local.freq_base", first.rope.theta);

  gguf.SetReal("rope.freq_base", rope.theta);
  if (rope.ramp) {
    gguf.rope_factors = RopeFactors(rope, first.head_size / 2);
    gguf.metadata[kRopeRampKey] = std::vector{
        static_cast<float>(rope.scaling), static_cast<float>(rope.ramp->positions),
        static_cast<float>(rope.ramp->low_turns), static_cast<float>(rope.ramp->high_turns)};
  } else if (rope.scaling != 1) {
    gguf.Set("rope.scaling.type", std::string("linear"));
    gguf.SetReal("rope.scaling.factor", rope.scaling);
  }
}

// GGUF's name for the type of most tensors.
uint32_t FileType(DType dtype) {
  if (dtype == DType::kF16) return 1;
  if (dtype == DType::kQ4_0) return 2;
  if (dtype == DType::kQ8_0) return 7;
  return dtype == DType::kBF16 ? 32 : 0;
}

}  // namespace

double AsWritten(float value) {
  const std::string text = Format("{}", value);
  double wide = value;
  std::from_chars(text.data(), text.data() + text.size(), wide);
  return wide;
}

const GgufArchitecture& ReadGgufArchitecture(const GgufFile& file) {
  const auto name = file.Get<std::string>("general.architecture");
  const auto* const found = std::ranges::find(kGgufArchitectures, name, &GgufArchitecture::name);
  std::string known;
  for (const GgufArchitecture& each : kGgufArchitectures)
    known += Format("{}{}", known.empty() ? "" : ", ", each.name);
  Require(found != kGgufArchitectures.end(),
          "{}: the architecture is {}, but only these are implemented: {}", file.source(),
          Excerpt(name), known);
  return *found;
}

ModelConfig ReadGgufConfig(const GgufFile& file) {
  const GgufArchitecture& architecture = ReadGgufArchitecture(file);
  const HfClass& wiring = HfClassOf(architecture.family);
  const GgufKeys keys = {.file = file, .architecture = architecture};
  const bool second = architecture.family == Family::kGemma2;
  const bool fourth = architecture.is_gemma4();
  Require(keys.Integer("expert_count", 0) == 0, "{}: mixtures of experts are not implemented",
          file.source());
  const auto has_bias = [&](const char* linear) {
    return architecture.is_llama() && file.tensors().contains(Format("blk.0.{}.bias", linear));
  };
  ModelConfig config = {
      .family = architecture.family,
      .vocab_size = ReadVocabSize(file),
      .width = keys.Integer("embedding_length"),
      .max_positions = keys.Integer("context_length"),
      .layers = fourth ? ReadGemma4Layers(keys) : ReadLayers(keys),
      .kv_shared_layers = fourth ? keys.Integer("attention.shared_kv_layers", 0) : 0,
      .per_layer_input_size = fourth ? keys.Integer("embedding_length_per_layer_input") : 0,
      .query_scalar = 1,
      .attention_softcap = second ? keys.Real("attn_logit_softcapping", 50.0F) : 0,
      .final_softcap = ReadFinalSoftcap(keys),
      .norm_epsilon = keys.Real("attention.layer_norm_rms_epsilon",
                                wiring.gemma ? std::optional(1e-6F) : std::nullopt),
      .norm_gain_offset = 0,
      .post_norms = wiring.post_norms,
      .qk_norm = wiring.qk_norm,
      .value_norm = fourth,
      .scales_blocks = fourth,
      .qkv_bias = wiring.qkv_bias || has_bias("attn_q"),
      .output_bias = has_bias("attn_output"),
      .feed_forward_bias = has_bias("ffn_up"),
      .scale_embedding = wiring.gemma,
      .tied_head = !architecture.reads_head || !file.tensors().contains("output.weight"),
      .activation = wiring.gemma ? Activation::kGeluTanh : Activation::kSilu,
      .bos_id = -1,
      .pad_id = -1,
      .eos_ids = {}};
  if (IsHybrid(config.family)) config = WithGgufMixers(config, keys);
  config.Validate(file.source());
  config.query_scalar = architecture.QueryScalar(config);
  return config;
}

GgufConfig::GgufConfig(ModelConfig config, DType weight_dtype)
    : model(std::move(config)),
      dtype(weight_dtype),
      architecture(ChooseArchitecture(model)),
      context_length(model.max_positions) {
  RefuseInexpressible(*this);
  if (architecture.is_gemma4()) {
    DescribeGemma4Layers(*this);
  } else {
    DescribeEvenLayers(*this);
  }
  if (IsHybrid(model.family)) DescribeMixers(*this);
  metadata["general.architecture"] = std::string(architecture.name);
  metadata["general.file_type"] = FileType(dtype);
  metadata["general.quantization_version"] = uint32_t{2};
  SetInteger("vocab_size", model.vocab_size);
  SetInteger("context_length", context_length);
  SetInteger("embedding_length", model.width);
  SetInteger("block_count", std::ssize(model.layers));
  SetInteger("attention.head_count", model.layers.front().query_heads);
  SetReal("attention.layer_norm_rms_epsilon", model.norm_epsilon);
  if (model.attention_softcap > 0) SetReal("attn_logit_softcapping", model.attention_softcap);
  if (model.final_softcap > 0 || architecture.is_gemma4())
    SetReal("final_logit_softcapping", model.final_softcap);
}

std::vector<float> RopeFactors(const RopeConfig& rope, int64_t pairs) {
  std::vector<float> factors;
  for (int64_t pair = 0; pair < pairs; ++pair) {
    const double frequency = RopeFrequency(rope, pair, pairs);
    factors.push_back(
        frequency == 0
            ? kUnturnedFactor
            : static_cast<float>(RopeFrequency({.theta = rope.theta}, pair, pairs) / frequency));
  }
  return factors;
}

bool GgufConfig::SuitsOllama() const {
  const int64_t period = architecture.window_period;
  if (period == 0) return true;
  const auto reach = [&](const LayerConfig& layer) {
    return layer.window == 0 ? context_length : std::min(layer.window, context_length);
  };
  const LayerConfig& local = model.layers.front();
  const auto found = std::ranges::find(model.layers, 0, &LayerConfig::window);
  const LayerConfig& global = found == model.layers.end() ? local : *found;
  for (int64_t index = 0; index < std::ssize(model.layers); ++index) {
    const LayerConfig& assumed = (index + 1) % period == 0 ? global : local;
    const LayerConfig& layer = model.layers[index];
    if (reach(layer) != reach(assumed) || layer.rope != assumed.rope) return false;
  }
  return true;
}

}  // namespace lapidary
