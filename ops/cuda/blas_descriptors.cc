#include "ops/cuda/blas_descriptors.h"

#include <bit>

#include "util/error.h"

namespace lapidary::cuda {
namespace {

BlasProblem::Operand OperandOf(const MatmulOp& op, Matrix MatmulOp::* member) {
  const Matrix matrix = op.Item(0).*member;
  if (!matrix.present()) return {};
  constexpr uint64_t kBestAlignment = 256;
  const int64_t leap = (op.Item(op.batch > 1 ? 1 : 0).*member).Address(0, 0) - matrix.Address(0, 0);
  const uint64_t step = matrix.rows > 1 ? matrix.stride * SizeOf(matrix.dtype) : 0;
  const uint64_t bits = reinterpret_cast<uintptr_t>(matrix.data) | step | leap | kBestAlignment;
  const uint32_t alignment = 1U << std::countr_zero(bits);
  // The library does not always notice this itself (NVIDIA bug CUB-9577).
  Require(alignment >= SizeOf(matrix.dtype), "Matmul: an operand is not aligned to its element");
  return {matrix.dtype, matrix.rows, matrix.cols, matrix.stride, leap / SizeOf(matrix.dtype),
          alignment};
}

cudaDataType_t DataType(DType dtype) {
  if (dtype == DType::kF64) return CUDA_R_64F;
  if (dtype == DType::kF32) return CUDA_R_32F;
  return dtype == DType::kF16 ? CUDA_R_16F : CUDA_R_16BF;
}

// The library has run unlisted combinations, reading one type as another (CUB-9942).
void CheckTypes(const BlasProblem& problem) {
  const DType input = problem.a.dtype;
  const DType output = problem.c.dtype;
  const bool listed = IsFloat(input) && problem.b.dtype == input &&
                      (output == input || output == Wide(input)) &&
                      (problem.bias.alignment == 0 || problem.bias.dtype == output);
  Require(listed, "cuBLASLt does not take the types of {} x {} -> {}, or of their bias",
          Name(input), Name(problem.b.dtype), Name(output));
}

template <typename T>
void Set(const BlasLibrary& library, cublasLtMatmulDesc_t operation,
         cublasLtMatmulDescAttributes_t attribute, T value) {
  library.Check(
      library.set_operation(operation, attribute, static_cast<const void*>(&value), sizeof(T)),
      "cublasLtMatmulDescSetAttribute");
}

BlasOwned<cublasLtMatmulDescOpaque_t> MakeOperation(const BlasLibrary& library,
                                                    const BlasProblem& problem) {
  CheckTypes(problem);
  // Plain 32F never rounds fp32 inputs to TF32.
  const DType wide = Wide(problem.a.dtype);
  const cublasComputeType_t compute = wide == DType::kF64 ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F;
  cublasLtMatmulDesc_t operation = nullptr;
  library.Check(library.create_operation(&operation, compute, DataType(wide)),
                "cublasLtMatmulDescCreate");
  BlasOwned<cublasLtMatmulDescOpaque_t> owned(operation, library.destroy_operation);
  Set<int32_t>(library, operation, CUBLASLT_MATMUL_DESC_TRANSA,
               problem.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N);
  Set<int32_t>(library, operation, CUBLASLT_MATMUL_DESC_TRANSB,
               problem.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N);
  if (problem.bias.alignment != 0) {
    Set<uint32_t>(library, operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
  }
  return owned;
}

BlasOwned<cublasLtMatrixLayoutOpaque_t> MakeLayout(const BlasLibrary& library,
                                                   const BlasProblem::Operand& operand,
                                                   int32_t batch) {
  cublasLtMatrixLayout_t layout = nullptr;
  library.Check(library.create_layout(&layout, DataType(operand.dtype), operand.cols, operand.rows,
                                      operand.stride),
                "cublasLtMatrixLayoutCreate");
  BlasOwned<cublasLtMatrixLayoutOpaque_t> owned(layout, library.destroy_layout);
  const auto set = [&](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
    library.Check(library.set_layout(layout, attribute, &value, sizeof(value)),
                  "cublasLtMatrixLayoutSetAttribute");
  };
  if (batch > 1) {
    set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batch);
    set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, operand.batch_stride);
  }
  return owned;
}

}  // namespace

BlasProblem::BlasProblem(const MatmulOp& op)
    : a(OperandOf(op, &MatmulOp::a)),
      b(OperandOf(op, &MatmulOp::b)),
      bias(OperandOf(op, &MatmulOp::bias)),
      c(OperandOf(op, &MatmulOp::c)),
      transpose_a(op.transpose_a),
      transpose_b(op.transpose_b),
      batch(static_cast<int32_t>(op.batch)) {}

BlasDescriptors::BlasDescriptors(const BlasLibrary& library, const BlasProblem& problem)
    : operation(MakeOperation(library, problem)),
      a(MakeLayout(library, problem.a, problem.batch)),
      b(MakeLayout(library, problem.b, problem.batch)),
      c(MakeLayout(library, problem.c, problem.batch)) {}

void BlasDescriptors::SetBias(const BlasLibrary& library, const void* bias) const {
  Set(library, operation.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
}

BlasOwned<cublasLtMatmulPreferenceOpaque_t> MakeBlasPreference(
    const BlasLibrary& library, const BlasProblem& problem, int64_t workspace_bytes,
    cublasLtReductionScheme_t reduction) {
  cublasLtMatmulPreference_t preference = nullptr;
  library.Check(library.create_preference(&preference), "cublasLtMatmulPreferenceCreate");
  BlasOwned<cublasLtMatmulPreferenceOpaque_t> owned(preference, library.destroy_preference);
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    library.Check(library.set_preference(preference, attribute, &value, sizeof(value)),
                  "cublasLtMatmulPreferenceSetAttribute");
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, static_cast<uint64_t>(workspace_bytes));
  set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, static_cast<uint32_t>(reduction));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, problem.b.alignment);
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, problem.a.alignment);
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, problem.c.alignment);
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, problem.c.alignment);
  return owned;
}

}  // namespace lapidary::cuda
