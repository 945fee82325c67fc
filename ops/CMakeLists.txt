lapidary_library(ops
  FOLDERS reference cpu distributed
  PUBLIC lapidary_compression
  PRIVATE Eigen3::Eigen hwy::hwy ${CMAKE_DL_LIBS})

# Every target costs compile time. These gain too little over their neighbours, which leaves SSE2,
# AVX2 and four kinds of AVX-512 on x86, and two kinds each of NEON and SVE on Arm.
set(disabled HWY_SSSE3|HWY_SSE4|HWY_AVX10_2|HWY_NEON|HWY_SVE2|HWY_SVE_256)
if(LAPIDARY_SANITIZE)
  # Unoptimised SIMD code is too slow to test, and instrumented code is slow to optimise. The tests'
  # wide tiles stand in for AVX-512.
  string(APPEND disabled |HWY_AVX3|HWY_AVX3_DL|HWY_AVX3_ZEN4|HWY_AVX3_SPR)
  set_source_files_properties(cpu/kernels.cc PROPERTIES COMPILE_OPTIONS -O1)
endif()
# This pass of GCC's keeps each integer sum in two types, and so runs out of registers.
set_property(SOURCE cpu/kernels.cc APPEND PROPERTY COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-fno-tree-pre>)
set_source_files_properties(cpu/kernels.cc
  PROPERTIES COMPILE_DEFINITIONS "HWY_DISABLED_TARGETS=(${disabled})")

add_subdirectory(cuda)
add_subdirectory(distributed/mpi)
