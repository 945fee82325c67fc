#pragma once

#include "ops/cpu/device.h"
#include "ops/cpu/run_sums.h"
#include "ops/rms_norm.h"

namespace lapidary::cpu {

inline Norm MakeNorm(const Matrix& weight, const NormSettings& settings) {
  return {.width = weight.cols,
          .weight = Floats(weight, 0).AsFloat(),
          .epsilon = static_cast<float>(settings.epsilon),
          .gain_offset = static_cast<float>(settings.gain_offset)};
}

}  // namespace lapidary::cpu
