#pragma once

#include "ops/attention_mask.h"
#include "ops/cuda/attention_work.cuh"

namespace lapidary::cuda {

// AttentionOp's masks and dropout, one query and key at a time.
class Masks {
 public:
  explicit Masks(const AttentionOp& op)
      : key_mask_(op.key_mask),
        mask_(op.mask),
        layout_(op.settings.mask_layout),
        dropout_(op.settings.dropout),
        threshold_(dropout_.threshold()),
        kept_scale_(static_cast<float>(1 / (1 - dropout_.rate))) {}

  // z with what the masks add, or -infinity if the query does not see the key or either is absent.
  LAPIDARY_DEVICE float Apply(float z, const Sequence& sequence, int head, int query,
                              int key) const {
    if (query >= sequence.queries || !sequence.Sees(query, key)) return -INFINITY;
    if (IsPresent(key_mask_) &&
        LoadGlobal(ElementAt<int32_t>(key_mask_, 0, sequence.first_key + key)) == 0) {
      return -INFINITY;
    }
    const int64_t col = key - layout_.free_keys;
    if (!IsPresent(mask_) || col < 0) return z;
    const int64_t row = sequence.number * layout_.sequence_rows + head * layout_.head_rows +
                        query * layout_.query_rows;
    if (row >= mask_.rows || col >= mask_.cols) return -INFINITY;
    const uint32_t element = LoadGlobal(ElementAt<uint32_t>(mask_, row, col));
    if (mask_.dtype == DType::kI32) return element == 0 ? -INFINITY : z;
    const auto bias = BitCast<float>(element);
    return bias <= kHidingBias ? -INFINITY : z + bias;
  }

  // The factor that dropout puts on a weight.
  LAPIDARY_DEVICE float Kept(const Sequence& sequence, int head, int query, int key) const {
    if (threshold_ == 0) return 1;
    return dropout_.Row(sequence.number, head, query).Bits(key) < threshold_ ? 0 : kept_scale_;
  }

 private:
  Matrix key_mask_;
  Matrix mask_;
  MaskLayout layout_;
  AttentionDropout dropout_;
  uint32_t threshold_;
  float kept_scale_;
};

}  // namespace lapidary::cuda
