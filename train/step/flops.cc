#include "train/step/flops.h"

#include <algorithm>

#include "backprop/model.h"

namespace lapidary {
namespace {

// A mixer's weights, in units of the model's width.
int64_t MixerRows(const ModelConfig& config, size_t index) {
  const LayerConfig& layer = config.layers[index];
  if (layer.mixer == Mixer::kConvolution) return 4 * config.width;
  if (const DeltaHeads& heads = config.delta_heads; layer.mixer == Mixer::kDeltaNet)
    return heads.input_cols() + 2 * (heads.value_heads + heads.output_cols());
  const int64_t kv_heads = layer.values_are_keys ? layer.kv_heads : 2 * layer.kv_heads;
  return layer.head_size * ((config.gated_attention ? 3 : 2) * layer.query_heads +
                            (index < config.first_shared_layer() ? kv_heads : 0));
}

}  // namespace

double MeanKeysSeen(int64_t seq_len, int64_t window) {
  // Position p sees min(p + 1, reach) keys.
  const auto reach = static_cast<double>(window > 0 ? std::min(seq_len, window) : seq_len);
  return reach - reach * (reach - 1) / static_cast<double>(2 * seq_len);
}

double TrainingFlopsPerToken(const ModelConfig& config, int64_t seq_len, const LoraConfig& lora) {
  auto weights =
      static_cast<double>(config.classifier.present() ? 0 : config.vocab_size * config.width);
  auto others =
      static_cast<double>(Model::CountParameters(config, lora) - Model::CountParameters(config));
  for (size_t index = 0; index < config.layers.size(); ++index) {
    const LayerConfig& layer = config.layers[index];
    const int64_t gated = layer.feed_forward_size + config.per_layer_input_size;
    weights += static_cast<double>((MixerRows(config, index) + 3 * gated) * config.width);
    if (layer.mixer == Mixer::kAttention) {
      others += 2 * MeanKeysSeen(seq_len, layer.window) *
                static_cast<double>(layer.query_heads * layer.head_size);
    } else if (layer.mixer == Mixer::kDeltaNet) {  // It reads its state twice, and writes it once.
      others +=
          static_cast<double>(3 * config.delta_heads.value_heads * config.delta_heads.state_size());
    }
  }
  // A product is 2 operations. Backward has 2 for each of forward's, or 1 for a frozen weight.
  return (lora.present() ? 4 : 6) * weights + 6 * others;
}

}  // namespace lapidary
