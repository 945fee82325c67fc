#include "ops/cuda/blas_library.h"

#include <optional>

#include "ops/cuda/blas_descriptors.h"
#include "tests/ops/op_maker.h"
#include "tests/support/matchers.h"

namespace lapidary::testing {
namespace {

void BuildDescriptors(const cuda::BlasLibrary& library, const MatmulOp& op) {
  const cuda::BlasProblem problem(op);
  const cuda::BlasDescriptors descriptors(library, problem);
  if (op.bias.present()) descriptors.SetBias(library, op.bias.data);
  cuda::MakeBlasPreference(library, problem, 32 << 20, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  cuda::MakeBlasPreference(library, problem, 32 << 20, CUBLASLT_REDUCTION_SCHEME_NONE);
}

// Only its descriptor calls work without a GPU.
TEST(CudaRealBlasTest, AcceptsOurDescriptors) {
  std::optional<cuda::BlasLibrary> library;
  try {
    library = cuda::OpenBlasLibrary(cuda::kBlasFile);
  } catch (const Error& error) {
    ASSERT_THAT(error.what(), ::testing::HasSubstr("cuBLASLt is missing"));
    GTEST_SKIP() << error.what();
  }
  for (const DType dtype : {DType::kF64, DType::kF32, DType::kF16, DType::kBF16}) {
    OpMaker make(dtype);
    for (unsigned options = 0; options < 16; ++options) {
      MatmulOp op = make.Matmul({.m = 3,
                                 .n = 8,
                                 .k = 5,
                                 .transpose_a = (options & 1U) != 0,
                                 .transpose_b = (options & 2U) != 0,
                                 .wide = (options & 4U) != 0});
      if ((options & 8U) != 0) op.bias = make.Uniform(op.c.dtype, 1, op.c.cols);
      EXPECT_NO_THROW(BuildDescriptors(*library, op));
    }
    MatmulOp batch = make.Matmul({.m = 4, .n = 6, .k = 8});
    batch.b = make.Uniform(dtype, 16, 6);
    batch.batch = 2;
    EXPECT_NO_THROW(BuildDescriptors(*library, batch));
  }

  // It does check what it is given.
  OpMaker make(DType::kBF16);
  const cuda::BlasDescriptors descriptors(*library,
                                          cuda::BlasProblem(make.Matmul({.m = 2, .n = 2, .k = 2})));
  const int64_t too_wide = CUBLAS_OP_T;
  EXPECT_EQ(library->set_operation(descriptors.operation.get(), CUBLASLT_MATMUL_DESC_TRANSA,
                                   &too_wide, sizeof(too_wide)),
            CUBLAS_STATUS_INVALID_VALUE);
}

}  // namespace
}  // namespace lapidary::testing
