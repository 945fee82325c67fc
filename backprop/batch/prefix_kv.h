#pragma once

#include <cstdint>
#include <vector>

#include "ops/context.h"

namespace lapidary {

// Tokens that a batch's documents share have one set of rows, but attention wants each document's
// keys and values together. This copies them there, and sums the copies' gradients back. Where
// nothing is shared it does nothing.
struct PrefixKv {
  // The copies take memory, so a batch has at most this many keys for each token that it may hold.
  static constexpr int64_t kKeysPerToken = 4;

  Matrix rows;   // Optional: [1, keys]; int32: the token that each key comes from
  Matrix order;  // [1, keys]; as GatherBackwardOp wants it

  static PrefixKv Upload(Context& context, const std::vector<int32_t>& rows);

  // From [tokens, cols] to [keys, cols]: without values, and with.
  Matrix RoomToSpread(Context& context, const Matrix& by_token) const;
  Matrix Spread(Context& context, const Matrix& by_token) const;
  // Spread's backward pass. `d_by_key` is RoomToSpread(d_by_token), and that is overwritten.
  void Collect(Context& context, const Matrix& d_by_key, const Matrix& d_by_token) const;
  // The same, but it adds to wide `sums`, and it needs `rows`.
  void AddTo(Context& context, const Matrix& d_by_key, const Matrix& sums) const;
};

// As GatherBackwardOp wants it.
std::vector<int32_t> SortingOrder(const std::vector<int32_t>& indices);

}  // namespace lapidary
