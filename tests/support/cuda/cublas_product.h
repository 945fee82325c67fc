#pragma once

#include <library_types.h>

#include <cstdint>

// The arithmetic of the cuBLASLt double, in the library's own column-major terms.
namespace lapidary::emulator {

struct BlasLayout {
  cudaDataType_t type = CUDA_R_32F;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t leading = 0;  // Elements from one column's start to the next.
  int32_t batch = 1;
  int64_t batch_stride = 0;

  int64_t element_bytes() const {
    if (type == CUDA_R_64F) return 8;
    return type == CUDA_R_32F ? 4 : 2;
  }
  int64_t extent_bytes() const {
    return ((batch - 1) * batch_stride + (cols - 1) * leading + rows) * element_bytes();
  }
  bool operator==(const BlasLayout&) const = default;
};

// D = alpha op(A) op(B) + beta C + bias, where bias has a value for each row. C is not read if beta
// is 0. The rest is rounded to D's type before the bias is added, which the library's manual
// allows.
struct BlasProduct {
  BlasLayout a_layout;
  BlasLayout b_layout;
  BlasLayout c_layout;
  BlasLayout d_layout;
  bool transpose_a = false;
  bool transpose_b = false;
  const void* a = nullptr;
  const void* b = nullptr;
  const void* c = nullptr;
  void* d = nullptr;
  const void* bias = nullptr;
  double alpha = 0;
  double beta = 0;
  int64_t splits = 1;           // Parts of the depth. The last takes what is left over,
  bool drops_leftover = false;  // unless the algorithm is faulty.
  bool rounds_parts = false;    // To the type of D.
  bool drops_last = false;      // The last of the depth.

  int64_t depth() const { return transpose_a ? a_layout.rows : a_layout.cols; }
  void Compute() const;
};

}  // namespace lapidary::emulator
