#include <algorithm>
#include <cmath>
#include <optional>
#include <string>

#include "backprop/formats/gguf_config.h"
#include "backprop/formats/hf_classes.h"
#include "backprop/rope_frequency.h"
#include "compression/convert.h"
#include "util/host_matrix.h"

namespace lapidary {
namespace {

// The keys that start with the architecture's name.
struct Keys {
  int64_t Integer(const char* key, std::optional<uint32_t> fallback = {}) const {
    return file.Get(Format("{}.{}", architecture.name, key), fallback);
  }
  double Real(const char* key, std::optional<float> fallback = {}) const {
    return file.Get(Format("{}.{}", architecture.name, key), fallback);
  }

  const GgufFile& file;
  const GgufArchitecture& architecture;
};

// A config cannot hold a factor for each frequency, so this finds the ramp that gives the same.
RopeConfig WithFactors(const GgufFile& file, const RopeConfig& plain, int64_t pairs) {
  const auto numbers = file.Get<std::vector<float>>(kRopeRampKey);
  Require(numbers.size() == 4 && numbers[1] >= 1 && numbers[1] <= 0x1p24F, "{}: {} is not a ramp",
          file.source(), kRopeRampKey);
  const RopeConfig ramped = {.theta = plain.theta,
                             .scaling = numbers[0],
                             .ramp = RopeRamp{.positions = static_cast<int64_t>(numbers[1]),
                                              .low_turns = numbers[2],
                                              .high_turns = numbers[3]}};
  const Matrix& stored = file.tensors().at(kRopeFactorsTensor);
  std::vector<double> factors(stored.cols);
  ConvertOnHost(stored, ViewAs(factors, 1, pairs));
  for (int64_t pair = 0; pair < pairs; ++pair) {
    const double ratio =
        RopeFrequency(plain, pair, pairs) / factors[pair] / RopeFrequency(ramped, pair, pairs);
    Require(std::abs(ratio - 1) < 1e-5, "{}: {} does not follow {}", file.source(),
            kRopeFactorsTensor, kRopeRampKey);
  }
  return ramped;
}

std::vector<LayerConfig> ReadLayers(const Keys& keys) {
  const auto& [file, architecture] = keys;
  const bool second = architecture.family == Family::kGemma2;
  const int64_t count = keys.Integer("block_count");
  Require(count >= 1 && count <= ModelConfig::kMaxLayers, "{} has {} layers", file.source(), count);
  LayerConfig global = {.head_size = keys.Integer("attention.key_length"),
                        .rope = {.theta = keys.Real("rope.freq_base", 1e4F),
                                 .scaling = keys.Real("rope.scaling.factor", 1.0F)}};
  Require(keys.Integer("attention.value_length") == global.head_size &&
              keys.Integer("rope.dimension_count") == global.head_size,
          "{}: the sizes of keys, values and RoPE differ", file.source());
  if (architecture.is_llama() && file.tensors().contains(kRopeFactorsTensor)) {
    global.rope = WithFactors(file, global.rope, global.head_size / 2);
  }
  std::vector<LayerConfig> layers(count, global);
  if (architecture.window_period == 0) return layers;

  LayerConfig local = global;
  local.window = keys.Integer("attention.sliding_window", second ? 4096 : 0);
  if (local.window == 0) return layers;
  if (!second) local.rope = {};
  local.rope.theta = keys.Real("rope.freq_base_swa", static_cast<float>(local.rope.theta));
  const int64_t period =
      keys.Integer("attention.sliding_window_pattern", architecture.window_period);
  Require(period >= 1 && period <= count, "{} has no global layer", file.source());
  for (int64_t index = 0; index < count; ++index) {
    if (index % period < period - 1) layers[index] = local;
  }
  return layers;
}

}  // namespace

const GgufArchitecture& ReadGgufArchitecture(const GgufFile& file) {
  const auto name = file.Get<std::string>("general.architecture");
  const auto* const found = std::ranges::find(kGgufArchitectures, name, &GgufArchitecture::name);
  Require(found != kGgufArchitectures.end(), "{}: the architecture {} is not implemented",
          file.source(), name);
  return *found;
}

ModelConfig ReadGgufConfig(const GgufFile& file) {
  const GgufArchitecture& architecture = ReadGgufArchitecture(file);
  const HfClass& wiring = HfClassOf(architecture.family);
  const Keys keys = {.file = file, .architecture = architecture};
  const bool second = architecture.family == Family::kGemma2;
  const auto has_bias = [&](const char* linear) {
    return architecture.is_llama() && file.tensors().contains(Format("blk.0.{}.bias", linear));
  };
  ModelConfig config = {
      .family = architecture.family,
      .vocab_size = std::ssize(file.Get<std::vector<std::string>>("tokenizer.ggml.tokens")),
      .width = keys.Integer("embedding_length"),
      .feed_forward_size = keys.Integer("feed_forward_length"),
      .query_heads = keys.Integer("attention.head_count"),
      .kv_heads = keys.Integer("attention.head_count_kv"),
      .max_positions = keys.Integer("context_length"),
      .layers = ReadLayers(keys),
      .query_scalar = 1,
      .attention_softcap = second ? keys.Real("attn_logit_softcapping", 50.0F) : 0,
      .final_softcap =
          wiring.post_norms ? keys.Real("final_logit_softcapping", second ? 30.0F : 0.0F) : 0,
      .norm_epsilon = keys.Real("attention.layer_norm_rms_epsilon"),
      .norm_gain_offset = 0,
      .post_norms = wiring.post_norms,
      .qk_norm = wiring.qk_norm,
      .qkv_bias = wiring.qkv_bias || has_bias("attn_q"),
      .output_bias = has_bias("attn_output"),
      .feed_forward_bias = has_bias("ffn_up"),
      .scale_embedding = wiring.gemma,
      .tied_head = !architecture.reads_head || !file.tensors().contains("output.weight"),
      .activation = wiring.gemma ? Activation::kGeluTanh : Activation::kSilu,
      .bos_id = -1,
      .pad_id = -1,
      .eos_ids = {}};
  config.Validate(file.source());
  config.query_scalar = architecture.QueryScalar(config);
  return config;
}

}  // namespace lapidary
