#include "backprop/formats/gguf_gemma4.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "compression/convert.h"
#include "util/host_matrix.h"

namespace lapidary {
namespace {

// One number if the layers agree, as Ollama expects, and otherwise a list.
void SetByLayer(GgufConfig& gguf, const char* key, int64_t LayerConfig::* size) {
  std::vector<int32_t> sizes;
  sizes.reserve(gguf.model.layers.size());
  for (const LayerConfig& layer : gguf.model.layers)
    sizes.push_back(static_cast<int32_t>(layer.*size));
  if (std::ranges::count(sizes, sizes.front()) == std::ssize(sizes)) {
    gguf.SetInteger(key, sizes.front());
  } else {
    gguf.Set(key, sizes);
  }
}

int64_t ReadForLayer(const GgufKeys& keys, const char* key, size_t index) {
  const auto* const sizes = keys.List<int32_t>(key);
  return sizes != nullptr && index < sizes->size() ? (*sizes)[index] : keys.Integer(key);
}

RopeConfig ReadGlobalRope(const GgufKeys& keys, int64_t pairs) {
  const auto found = keys.file.tensors().find(kRopeFactorsTensor);
  Require(found != keys.file.tensors().end() && found->second.size() == pairs && pairs > 0,
          "{} lacks tensor {}, of {} factors", keys.file.source(), kRopeFactorsTensor, pairs);
  std::vector<float> factors(pairs);
  ConvertOnHost(found->second, ViewAs(factors, 1, pairs));
  const auto turned =
      static_cast<double>(std::ranges::find(factors, kUnturnedFactor) - factors.begin());
  RopeConfig rope = {.theta = keys.Real("rope.freq_base", 1e4F),
                     .scaling = turned > 0 ? factors.front() : 1,
                     .turned_share = turned / static_cast<double>(pairs)};
  if (rope.turned_share * static_cast<double>(pairs) < turned)
    rope.turned_share = std::nextafter(rope.turned_share, 1.0);
  Require(RopeFactors(rope, pairs) == factors, "{}: {} is not a proportional RoPE's",
          keys.file.source(), kRopeFactorsTensor);
  return rope;
}

}  // namespace

void DescribeGemma4Layers(GgufConfig& gguf) {
  const ModelConfig& model = gguf.model;
  const LayerConfig& global = model.layers.back();
  const LayerConfig& local = *std::ranges::max_element(model.layers, {}, &LayerConfig::window);
  gguf.RequireSupport(local.window > 0 && global.window == 0,
                      "model with one type of layer (layer_types)");
  gguf.RequireSupport(local.rope == RopeConfig{.theta = local.rope.theta},
                      "RoPE scaling in its local layers");
  gguf.RequireSupport(!global.rope.ramp, "RoPE scaling of type llama3");
  std::vector<bool> are_local;
  for (size_t index = 0; index < model.layers.size(); ++index) {
    const LayerConfig& layer = model.layers[index];
    const bool is_local = layer.window > 0;
    are_local.push_back(is_local);
    const LayerConfig& usual = is_local ? local : global;
    gguf.RequireSupport(layer.head_size == usual.head_size && layer.kv_heads == usual.kv_heads,
                        "layers of one type with different heads (per_layer_config)");
    const size_t unshared = model.first_shared_layer();
    gguf.RequireSupport(
        index < unshared || model.DonorOf(index) + (is_local ? 2 : 1) == unshared,
        "way to share keys unless the last two layers that have their own are local, then global");
  }
  gguf.Set("attention.sliding_window_pattern", are_local);
  gguf.SetInteger("attention.sliding_window", local.window);
  gguf.SetInteger("attention.shared_kv_layers", model.kv_shared_layers);
  gguf.SetInteger("embedding_length_per_layer_input", model.per_layer_input_size);
  SetByLayer(gguf, "feed_forward_length", &LayerConfig::feed_forward_size);
  SetByLayer(gguf, "attention.head_count_kv", &LayerConfig::kv_heads);
  for (const char* key :
       {"attention.key_length", "attention.value_length", "rope.dimension_count"}) {
    gguf.SetInteger(key, global.head_size);
    gguf.SetInteger(Format("{}_swa", key), local.head_size);
  }
  gguf.SetReal("rope.freq_base", global.rope.theta);
  gguf.SetReal("rope.freq_base_swa", local.rope.theta);
  gguf.rope_factors = RopeFactors(global.rope, global.head_size / 2);
}

std::vector<LayerConfig> ReadGemma4Layers(const GgufKeys& keys) {
  const auto are_local =
      keys.file.Get<std::vector<bool>>(keys.Name("attention.sliding_window_pattern"));
  Require(std::ssize(are_local) == keys.Integer("block_count"),
          "{}: sliding_window_pattern does not have an entry for each layer", keys.file.source());
  const int64_t heads = keys.Integer("attention.head_count");
  LayerConfig local = {.query_heads = heads,
                       .head_size = keys.Integer("attention.key_length_swa"),
                       .window = keys.Integer("attention.sliding_window"),
                       .rope = {.theta = keys.Real("rope.freq_base_swa", 1e4F)}};
  LayerConfig global = {.query_heads = heads, .head_size = keys.Integer("attention.key_length")};
  global.rope = ReadGlobalRope(keys, global.head_size / 2);
  const int64_t unshared = std::ssize(are_local) - keys.Integer("attention.shared_kv_layers", 0);

  std::vector<LayerConfig> layers;
  for (size_t index = 0; index < are_local.size(); ++index) {
    LayerConfig& kind = are_local[index] ? local : global;
    // A shared layer has no such tensor, and is as the last one of its kind was.
    if (std::cmp_less(index, unshared))
      kind.values_are_keys = !keys.file.tensors().contains(Format("blk.{}.attn_v.weight", index));
    kind.kv_heads = ReadForLayer(keys, "attention.head_count_kv", index);
    kind.feed_forward_size = ReadForLayer(keys, "feed_forward_length", index);
    layers.push_back(kind);
  }
  return layers;
}

}  // namespace lapidary
