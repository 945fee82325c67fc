#include "tests/support/wide_tiles.h"

#include "ops/cpu/ops.h"
#include "ops/cpu/simd/matmul-inl.h"

namespace lapidary::testing {

std::unique_ptr<Backend> MakeWideTileBackend(ThreadPool& pool) {
  cpu::Kernels kernels = cpu::SupportedKernels().back();
  kernels.fp32_products = cpu::HWY_NAMESPACE::MakeProductKernels<4, DType::kF32>();
  kernels.bf16_products = cpu::HWY_NAMESPACE::MakeProductKernels<4, DType::kBF16>();
  kernels.int16_products = cpu::HWY_NAMESPACE::MakeProductKernels<4, DType::kInt16>();
  kernels.int8_products = cpu::HWY_NAMESPACE::MakeProductKernels<4, DType::kInt8>();
  kernels.strassen = {};  // They take panels of two vectors.
  kernels.preferred_dtype = DType::kBF16;
  return cpu::MakeBackend({.pool = &pool, .kernels = kernels});
}

}  // namespace lapidary::testing
