# ops/cuda/backend.h has three providers, of which a program links one: lapidary_cuda is the real
# back end, for CUDA or HIP, or its stand-in, and the tests build these same sources against their
# emulator.

if(NOT ";${LAPIDARY_HEAD_SIZES}" MATCHES "^(;(64|128|192|192/128|256|512))+$")
  message(FATAL_ERROR "LAPIDARY_HEAD_SIZES must list some of 64;128;192;192/128;256;512")
endif()
string(REPLACE ";" "}, {" flash_sizes "{${LAPIDARY_HEAD_SIZES}}")
string(REPLACE "/" ", " flash_sizes "${flash_sizes}")
configure_file(head_sizes.h.in ${PROJECT_BINARY_DIR}/generated/ops/cuda/head_sizes.h)

file(GLOB kernels CONFIGURE_DEPENDS *.cu)
file(GLOB all_host_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cc)
list(REMOVE_ITEM all_host_sources absent.cc)

if(LAPIDARY_CUDA_INCLUDE_DIR)
  set(host_sources ${all_host_sources})
  lapidary_nccl_sources(host_sources)
  if(LAPIDARY_NCCL_INCLUDE_DIR)
    list(REMOVE_ITEM host_sources without_nccl.cc)
  endif()
  # What only the real back end has. The emulator brings its own platform, cuBLASLt and NCCL.
  set(real_sources ${host_sources})
  list(FILTER real_sources INCLUDE REGEX "^((blas|nccl)_library|runtime)")
  list(REMOVE_ITEM host_sources without_blas.cc ${real_sources})
  add_library(lapidary_cuda_host OBJECT EXCLUDE_FROM_ALL ${host_sources})
  lapidary_unity(lapidary_cuda_host)
  lapidary_position_independent(lapidary_cuda_host)
  target_link_libraries(lapidary_cuda_host PUBLIC lapidary_ops Threads::Threads ${CMAKE_DL_LIBS})
  set_source_files_properties(blas_symbols.cc PROPERTIES
    COMPILE_DEFINITIONS LAPIDARY_CUDA_LIBRARY_DIR="${LAPIDARY_CUDA_INCLUDE_DIR}/../lib")
  set_source_files_properties(nccl_symbols.cc PROPERTIES
    COMPILE_DEFINITIONS LAPIDARY_NCCL_LIBRARY_DIR="${LAPIDARY_NCCL_INCLUDE_DIR}/../lib")
  target_include_directories(lapidary_cuda_host
    SYSTEM PUBLIC ${LAPIDARY_CUDA_INCLUDE_DIR} ${PROJECT_BINARY_DIR}/generated)
endif()

# Beside CUDA, HIP's back end goes into a program of its own.
if(LAPIDARY_HIP_ARCHITECTURES AND LAPIDARY_CUDA)
  lapidary_hip_library(lapidary_hip "${kernels}" "${all_host_sources}")
endif()

if(LAPIDARY_CUDA)
  add_library(lapidary_cuda STATIC ${kernels} ${real_sources})
  # The static runtime opens the driver, and we open cuBLASLt and NCCL, only when they are used.
  # CMake links nvcc's own runtime unasked, whereas CUDA::cudart_static can be another toolkit's.
  target_link_libraries(lapidary_cuda PRIVATE lapidary_cuda_host)
  # Line numbers are for compute-sanitizer and the profilers, and change no instruction. Warning 177 is
  # of the members that a tensor-core kernel leaves unused on GPUs without them.
  target_compile_options(lapidary_cuda
    PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-lineinfo;--diag-suppress=177>")
  set_target_properties(lapidary_cuda PROPERTIES CUDA_STANDARD 20)
  set_property(TARGET lapidary_cuda PROPERTY CUDA_COMPILER_LAUNCHER
    ${PROJECT_SOURCE_DIR}/cmake/record-resources ${CMAKE_CUDA_COMPILER_LAUNCHER})
  # A new toolkit's files can be older than the objects, but a new command compiles them again.
  set_property(TARGET lapidary_cuda lapidary_cuda_host
    APPEND PROPERTY COMPILE_DEFINITIONS LAPIDARY_TOOLKIT=${CUDAToolkit_VERSION})
elseif(LAPIDARY_HIP_ARCHITECTURES)
  lapidary_hip_library(lapidary_cuda "${kernels}" "${all_host_sources}")
else()
  add_library(lapidary_cuda STATIC absent.cc)
endif()
target_link_libraries(lapidary_cuda PUBLIC lapidary_ops)
lapidary_position_independent(lapidary_cuda)
