#include "train/step/flops.h"

#include <algorithm>

#include "backprop/model.h"

namespace lapidary {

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
    const int64_t kv_heads = layer.values_are_keys ? layer.kv_heads : 2 * layer.kv_heads;
    const int64_t heads =
        2 * layer.query_heads + (index < config.first_shared_layer() ? kv_heads : 0);
    const int64_t gated = layer.feed_forward_size + config.per_layer_input_size;
    weights += static_cast<double>((heads * layer.head_size + 3 * gated) * config.width);
    others += 2 * MeanKeysSeen(seq_len, layer.window) *
              static_cast<double>(layer.query_heads * layer.head_size);
  }
  // A product is 2 operations. Backward has 2 for each of forward's, or 1 for a frozen weight.
  return (lora.present() ? 4 : 6) * weights + 6 * others;
}

}  // namespace lapidary
