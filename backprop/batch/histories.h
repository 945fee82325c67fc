#pragma once

#include "backprop/batch/batch.h"

namespace lapidary {

// The rows that a recurrent layer goes through: each document, after a copy of any tokens that it
// shares with others. They are attention's keys.
struct Histories {
  PrefixKv shared;
  Matrix offsets;    // [1, documents + 1]; int32
  Matrix positions;  // [1, rows]; int32
  TokenChoice own;   // The batch's tokens among them, unless those are all.
  int64_t longest = 0;

  // `layout` is the batch's, as it was uploaded.
  static Histories Upload(Context& context, const Batch& batch, const TokenLayout& layout);

  // The backward pass of own.Choose. It returns `d_own` itself if nothing is shared.
  Matrix AmongCopies(Context& context, const Matrix& d_own) const;
};

}  // namespace lapidary
