#pragma once

#include "ops/cpu/device.h"

namespace lapidary::cpu {

// A sum over rows, such as a norm weight's gradient. Each run of rows has a sum of its own, and the
// runs are added in order, so the result is the same whichever threads took them.
class RunSums {
 public:
  static constexpr int64_t kRun = 32;  // One worker takes a run's rows, in order.

  // `total` is [1, n] and fp32, or absent.
  RunSums(Arena& arena, const Matrix& total, int64_t rows)
      : total_(total),
        sums_(arena.Allocate(DType::kF32, total.present() ? DivideRoundingUp(rows, kRun) : 0,
                             RoundUp(total.cols, kWordsPerLine))) {}

  // Where a row adds its share, or null if there is no total. Each row asks once.
  float* For(int64_t row) const {
    if (!total_.present()) return nullptr;
    auto* const sum = sums_.Row<float>(row / kRun);
    if (row % kRun == 0) std::fill_n(sum, total_.cols, 0);
    return sum;
  }

  // Adds all the shares to the total.
  void Finish(const Device& device) const {
    const Floats total(total_, 0);
    for (int64_t run = 0; run < sums_.rows; ++run)
      device.kernels.scale_add(total_.cols, 1, {sums_, run}, total, total);
  }

 private:
  Matrix total_;
  Matrix sums_;
};

}  // namespace lapidary::cpu
