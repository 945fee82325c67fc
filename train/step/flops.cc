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
  for (const LayerConfig& layer : config.layers) {
    const int64_t projections = 2 * (layer.query_heads + layer.kv_heads) * layer.head_size;
    weights += static_cast<double>((projections + 3 * layer.feed_forward_size) * config.width);
    others += 2 * MeanKeysSeen(seq_len, layer.window) *
              static_cast<double>(layer.query_heads * layer.head_size);
  }
  // A product is 2 operations. Backward has 2 for each of forward's, or 1 for a frozen weight.
  return (lora.present() ? 4 : 6) * weights + 6 * others;
}

}  // namespace lapidary
