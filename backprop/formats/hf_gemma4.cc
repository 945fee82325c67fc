#include "backprop/formats/hf_gemma4.h"

#include <charconv>

#include "util/error.h"

namespace lapidary {
namespace {

// Such as {"04": {"head_dim": 512}}. It takes the place of the keys for global layers.
void ReadPerLayerConfig(const Settings& by_layer, std::vector<LayerConfig>& layers) {
  for (const auto& [number, value] : by_layer.values().items()) {
    size_t index = layers.size();
    const char* const end = number.data() + number.size();
    Require(std::from_chars(number.data(), end, index).ptr == end && index < layers.size(),
            "{}: {} is not the number of a layer", by_layer.source(), Excerpt(number));
    const Settings sizes = by_layer.Object(number);
    for (const auto& [key, size] : sizes.values().items()) {
      Require(key == "head_dim" || key == "num_key_value_heads", "{}: {} is not implemented",
              sizes.source(), Excerpt(key));
    }
    LayerConfig& layer = layers[index];
    if (sizes.Has("head_dim")) layer.head_size = sizes.Integer("head_dim");
    if (sizes.Has("num_key_value_heads")) layer.kv_heads = sizes.Integer("num_key_value_heads");
  }
}

}  // namespace

ModelConfig WithGemma4Settings(ModelConfig config, const Settings& settings) {
  config.query_scalar = 1;
  config.value_norm = config.scales_blocks = true;
  config.kv_shared_layers = settings.Integer("num_kv_shared_layers");
  config.per_layer_input_size = settings.IntegerOr("hidden_size_per_layer_input", 0);
  settings.Expect(config.per_layer_input_size == 0 ||
                      settings.Integer("vocab_size_per_layer_input") == config.vocab_size,
                  "vocab_size_per_layer_input", "the same as vocab_size");

  const bool is_by_layer = settings.Has("per_layer_config");
  for (size_t index = 0; index < config.layers.size(); ++index) {
    LayerConfig& layer = config.layers[index];
    if (index >= config.first_shared_layer() && settings.Flag("use_double_wide_mlp"))
      layer.feed_forward_size *= 2;
    if (layer.window > 0) continue;
    layer.values_are_keys = settings.Flag("attention_k_eq_v");
    if (is_by_layer) continue;
    layer.head_size = settings.Integer("global_head_dim");
    if (layer.values_are_keys && settings.Has("num_global_key_value_heads"))
      layer.kv_heads = settings.Integer("num_global_key_value_heads");
  }
  ReadPerLayerConfig(settings.Object("per_layer_config"), config.layers);
  return config;
}

Json Gemma4ToJson(const ModelConfig& config, const LayerConfig& local, const LayerConfig& global) {
  const int64_t feed_forward_size = config.layers.front().feed_forward_size;
  return {{"head_dim", local.head_size},
          {"num_key_value_heads", local.kv_heads},
          {"global_head_dim", global.head_size},
          {"num_global_key_value_heads", global.values_are_keys ? Json(global.kv_heads) : Json()},
          {"attention_k_eq_v", global.values_are_keys},
          {"intermediate_size", feed_forward_size},
          {"use_double_wide_mlp", config.layers.back().feed_forward_size != feed_forward_size},
          {"num_kv_shared_layers", config.kv_shared_layers},
          {"hidden_size_per_layer_input", config.per_layer_input_size},
          {"vocab_size_per_layer_input", config.vocab_size}};
}

}  // namespace lapidary
