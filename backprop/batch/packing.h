#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "backprop/batch/batch.h"

namespace lapidary {

// How examples become micro-batches.
struct Packing {
  int64_t max_tokens = 0;
  int64_t group_size = 1;  // So many consecutive examples always share a batch.
  // Whether unscored tokens that all the examples start with, such as a system prompt, are computed
  // once in each batch. Losses and gradients are the same but for rounding.
  bool share_prefix = false;
  // With share_prefix: whether the same goes for a prompt that consecutive examples have.
  bool share_prompts = false;
  std::optional<uint64_t> dropout_key;  // Not with share_prefix.
  double stream_dropout = 0;            // As in Batch.
  int64_t first_example = 0;            // The number of example 0 among the whole step's.

  // Packs examples 0 to count - 1, in whole groups and in order.
  void Pack(int64_t count, const std::function<Example(int64_t)>& example_at,
            const std::function<void(const Batch&)>& use) const;

  // A batch that needs at least as much memory as any that Pack makes, for planning.
  Batch Largest() const;
};

}  // namespace lapidary
