#pragma once

#include "ops/context.h"

namespace lapidary {

// How a file stores an fp32 weight: times `factor`, and then rounded to `dtype`.
struct Rounding {
  DType dtype = DType::kF32;
  double factor = 1;

  // What the file holds for these rows of a weight. It needs no more of the arena than Apply does
  // for the whole weight.
  HostMatrix Encode(Context& context, const Matrix& rows) const;

  // Leaves the weight with the values that the file stands for.
  void Apply(Context& context, const Matrix& weight) const;
};

}  // namespace lapidary
