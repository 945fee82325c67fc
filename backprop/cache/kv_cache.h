#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "backprop/cache/cached_sequence.h"
#include "backprop/config.h"
#include "ops/context.h"

namespace lapidary {

struct CacheShape {
  int64_t sequences = 1;       // The most that are alive at once.
  int64_t length = 0;          // The most tokens in each.
  std::optional<DType> dtype;  // kQ8_0 or kFp8. By default, the compute type.
};

// One layer's cache, and the part of it that one forward pass uses.
struct LayerCache {
  Matrix keys;         // [rows, kv_heads * head_size], after RoPE
  Matrix values;       // [rows, kv_heads * head_size]
  Matrix new_rows;     // [1, tokens]; int32: where the pass's keys and values go
  Matrix key_rows;     // [1, keys]; int32: those that each sequence's queries see, in order
  Matrix key_offsets;  // [1, sequences + 1]; int32, into key_rows

  bool present() const { return keys.present(); }
  // Stores the op's keys and values, and runs it on all that the sequences have instead.
  void Attend(Context& context, AttentionOp op) const;
};

// The keys and values of several growing sequences, in pages. Layers with the same window share one
// account of pages, and have room only for that window.
class KvCache {
 public:
  struct Growth {
    CachedSequence* sequence;
    int64_t tokens;  // At least 1.
  };

  // A pass adds at most `pass_tokens`, over all its sequences.
  KvCache(Context& context, const ModelConfig& config, const CacheShape& shape,
          int64_t pass_tokens);

  // Finds rows for the next forward pass, whose documents continue these sequences. Returns a
  // LayerCache for each layer, with its indices in the arena.
  std::vector<LayerCache> Extend(Context& context, std::span<const Growth> growths);

  int64_t PagesInUse(size_t layer) const { return pools_[layers_[layer].pool].in_use(); }

 private:
  struct Layer {
    Matrix keys;
    Matrix values;
    size_t pool;
  };

  int64_t length_;
  std::vector<int64_t> windows_;
  std::vector<PagePool> pools_;  // One for each window.
  std::vector<Layer> layers_;
};

}  // namespace lapidary
