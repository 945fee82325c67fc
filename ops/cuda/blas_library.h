#pragma once

#include <cublasLt.h>

namespace lapidary::cuda {

// The functions of cuBLASLt that we call. The program is not linked to the library, which is half
// a gigabyte and absent from most machines, but opens it when a GPU is first used.
struct BlasLibrary {
  decltype(&cublasLtCreate) create;
  decltype(&cublasLtDestroy) destroy;
  decltype(&cublasLtGetStatusString) status_string;
  decltype(&cublasLtMatrixLayoutCreate) create_layout;
  decltype(&cublasLtMatrixLayoutDestroy) destroy_layout;
  decltype(&cublasLtMatrixLayoutSetAttribute) set_layout;
  decltype(&cublasLtMatmulDescCreate) create_operation;
  decltype(&cublasLtMatmulDescDestroy) destroy_operation;
  decltype(&cublasLtMatmulDescSetAttribute) set_operation;
  decltype(&cublasLtMatmulPreferenceCreate) create_preference;
  decltype(&cublasLtMatmulPreferenceDestroy) destroy_preference;
  decltype(&cublasLtMatmulPreferenceSetAttribute) set_preference;
  decltype(&cublasLtMatmulAlgoGetHeuristic) get_heuristic;
  decltype(&cublasLtMatmulAlgoConfigGetAttribute) get_algorithm_attribute;
  decltype(&cublasLtMatmul) matmul;

  // Throws an Error that names the call, unless it succeeded.
  void Check(cublasStatus_t status, const char* call) const;
};

inline constexpr const char* kBlasFile = "libcublasLt.so";

// Opens `file`.MAJOR, for the major version of the headers, as SharedLibrary does, and logs which
// it found. Throws an Error that says how to get it.
BlasLibrary OpenBlasLibrary(const char* file);

// The library that the back end uses. The tests' emulator defines this too.
const BlasLibrary& LoadBlasLibrary();

}  // namespace lapidary::cuda
