#pragma once

#include <compare>
#include <cstdint>
#include <memory>

#include "ops/cuda/blas_library.h"
#include "ops/matmul.h"

// A MatmulOp in cuBLASLt's terms. Its matrices are column-major, so it sees each of ours as the
// transpose, and computes c^T = op(b)^T op(a)^T: our b is its A, and our a is its B.
namespace lapidary::cuda {

template <typename T>
using BlasOwned = std::unique_ptr<T, cublasStatus_t (*)(T*)>;

// All that the choice of an algorithm depends on.
struct BlasProblem {
  struct Operand {
    DType dtype = DType::kF32;
    int64_t rows = 0;
    int64_t cols = 0;
    int64_t stride = 0;
    int64_t batch_stride = 0;
    uint32_t alignment = 0;  // Of every row, in bytes, up to 256. Zero if absent.

    auto operator<=>(const Operand&) const = default;
  };

  explicit BlasProblem(const MatmulOp& op);
  auto operator<=>(const BlasProblem&) const = default;

  Operand a;  // One of the batch, as are the rest.
  Operand b;
  Operand bias;
  Operand c;
  bool transpose_a;
  bool transpose_b;
  int32_t batch;
};

// Making these needs no GPU.
struct BlasDescriptors {
  // Throws on a combination of types that the library does not list.
  BlasDescriptors(const BlasLibrary& library, const BlasProblem& problem);

  void SetBias(const BlasLibrary& library, const void* bias) const;

  BlasOwned<cublasLtMatmulDescOpaque_t> operation;
  BlasOwned<cublasLtMatrixLayoutOpaque_t> a;
  BlasOwned<cublasLtMatrixLayoutOpaque_t> b;
  BlasOwned<cublasLtMatrixLayoutOpaque_t> c;
};

// Admits algorithms that do not split the depth, and those that add the parts by `reduction`.
BlasOwned<cublasLtMatmulPreferenceOpaque_t> MakeBlasPreference(const BlasLibrary& library,
                                                               const BlasProblem& problem,
                                                               int64_t workspace_bytes,
                                                               cublasLtReductionScheme_t reduction);

}  // namespace lapidary::cuda
