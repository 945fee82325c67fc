#pragma once

#include "ops/cpu/device.h"
#include "ops/matmul.h"

namespace lapidary::cpu {

// The factors that MatmulOp's `integers` puts on a's columns and on b's rows: the size of each row
// of b, and its inverse.
struct Balancing {
  Balancing(Arena& arena, int64_t depth)
      : left(AllocateArray<float>(arena, depth)), right(AllocateArray<float>(arena, depth)) {}

  void Find(const Device& device, const MatmulOp& op) const;

  float* left;
  float* right;
};

}  // namespace lapidary::cpu
