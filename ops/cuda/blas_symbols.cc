#include "ops/cuda/blas_library.h"
#include "ops/cuda/shared_library.h"
#include "util/error.h"

namespace lapidary::cuda {

void BlasLibrary::Check(cublasStatus_t status, const char* call) const {
  if (status != CUBLAS_STATUS_SUCCESS) Fail("{} failed: {}", call, status_string(status));
}

BlasLibrary OpenBlasLibrary(const char* file) {
  const SharedLibrary library("cuBLASLt", Format("{}.{}", file, CUBLAS_VER_MAJOR),
                              LAPIDARY_CUDA_LIBRARY_DIR,
                              Format("the CUDA {} libraries", CUBLAS_VER_MAJOR));
  library.Announce(static_cast<int64_t>(LAPIDARY_FIND(library, cublasLtGetVersion)()));
  return {.create = LAPIDARY_FIND(library, cublasLtCreate),
          .destroy = LAPIDARY_FIND(library, cublasLtDestroy),
          .status_string = LAPIDARY_FIND(library, cublasLtGetStatusString),
          .create_layout = LAPIDARY_FIND(library, cublasLtMatrixLayoutCreate),
          .destroy_layout = LAPIDARY_FIND(library, cublasLtMatrixLayoutDestroy),
          .set_layout = LAPIDARY_FIND(library, cublasLtMatrixLayoutSetAttribute),
          .create_operation = LAPIDARY_FIND(library, cublasLtMatmulDescCreate),
          .destroy_operation = LAPIDARY_FIND(library, cublasLtMatmulDescDestroy),
          .set_operation = LAPIDARY_FIND(library, cublasLtMatmulDescSetAttribute),
          .create_preference = LAPIDARY_FIND(library, cublasLtMatmulPreferenceCreate),
          .destroy_preference = LAPIDARY_FIND(library, cublasLtMatmulPreferenceDestroy),
          .set_preference = LAPIDARY_FIND(library, cublasLtMatmulPreferenceSetAttribute),
          .get_heuristic = LAPIDARY_FIND(library, cublasLtMatmulAlgoGetHeuristic),
          .get_algorithm_attribute = LAPIDARY_FIND(library, cublasLtMatmulAlgoConfigGetAttribute),
          .matmul = LAPIDARY_FIND(library, cublasLtMatmul)};
}

}  // namespace lapidary::cuda
