#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backprop/cache/state_cache.h"
#include "backprop/config.h"
#include "ops/context.h"

namespace lapidary {

// The host's account of which rows of a KV cache hold which positions.

inline constexpr int32_t kPageRows = 16;

struct Page {
  int32_t first_row = 0;
  int32_t filled = 0;
};

// A page comes back when the last sequence lets go of it, and is the next to be used again.
class PagePool {
 public:
  explicit PagePool(int64_t pages) : pages_(pages) {}

  std::shared_ptr<Page> Take();
  int64_t rows() const { return pages_ * kPageRows; }
  int64_t in_use() const { return touched_ - std::ssize(*returned_); }

 private:
  int64_t pages_;
  int32_t touched_ = 0;
  std::shared_ptr<std::vector<int32_t>> returned_ = std::make_shared<std::vector<int32_t>>();
};

// A sequence's rows in the layers that have one window. They are a run of pages, any of which may
// be partly filled, so sequences share a prefix of any length without a copy.
class PageList {
 public:
  explicit PageList(int64_t window) : window_(window) {}

  // The position of the first key that a query at `position` sees.
  int64_t FirstSeen(int64_t position) const;
  bool CanRewind(int64_t length) const { return first_ <= FirstSeen(length); }

  // Returns the row of one more position.
  int32_t Append(PagePool& pool);
  // Adds to `rows` those of the positions from `first` on.
  void ListRows(int64_t first, std::vector<int32_t>& rows) const;
  // Lets go of the pages that no later query sees.
  void DropUnseen();
  void Rewind(int64_t length);

 private:
  struct Extent {
    std::shared_ptr<Page> page;
    int32_t count = 0;  // From the page's start. Another sequence may own what follows.
  };

  int64_t window_;  // 0 for none.
  int64_t first_ = 0;
  int64_t end_ = 0;
  std::deque<Extent> extents_;
};

// One sequence's keys and values in a KvCache. It starts empty. A copy shares all that is there,
// and then the two grow apart.
class CachedSequence {
 public:
  int64_t length() const { return length_; }
  // Forgets the positions from `length` on. If a window has already moved past what the next query
  // would see, or the model has recurrent layers, it forgets them all.
  void Rewind(int64_t length);

 private:
  friend class KvCache;

  int64_t length_ = 0;
  std::vector<PageList> by_window_;
  StateCache::Slot slot_;
};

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
  LayerState state;    // A recurrent layer has this, and no keys.

  bool present() const { return keys.present(); }
  // Stores any keys and values that the op has, and runs it on all that the sequences have instead.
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

  // Whether Rewind always empties a sequence. One more than shape.sequences may then be alive, if
  // all the others are copies of it that have grown.
  bool is_recurrent() const { return states_.present(); }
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
  StateCache states_;
};

}  // namespace lapidary
