# ops/cuda/backend.h has three providers, of which a program links one: lapidary_cuda is the real
# back end or its stand-in, and the tests build these same sources against their emulator.

if(LAPIDARY_CUDA_INCLUDE_DIR)
  file(GLOB host_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cc)
  lapidary_nccl_sources(host_sources)
  if(LAPIDARY_NCCL_INCLUDE_DIR)
    list(REMOVE_ITEM host_sources without_nccl.cc)
  endif()
  # What only the real back end has. The emulator brings its own cuBLASLt and NCCL.
  set(real_sources ${host_sources})
  list(FILTER real_sources INCLUDE REGEX "^(blas|nccl)_library")
  list(REMOVE_ITEM host_sources absent.cc ${real_sources})
  add_library(lapidary_cuda_host OBJECT EXCLUDE_FROM_ALL ${host_sources})
  lapidary_unity(lapidary_cuda_host)
  target_link_libraries(lapidary_cuda_host PUBLIC lapidary_ops Threads::Threads ${CMAKE_DL_LIBS})
  set_source_files_properties(blas_symbols.cc PROPERTIES
    COMPILE_DEFINITIONS LAPIDARY_CUDA_LIBRARY_DIR="${LAPIDARY_CUDA_INCLUDE_DIR}/../lib")
  set_source_files_properties(nccl_symbols.cc PROPERTIES
    COMPILE_DEFINITIONS LAPIDARY_NCCL_LIBRARY_DIR="${LAPIDARY_NCCL_INCLUDE_DIR}/../lib")
  target_include_directories(lapidary_cuda_host SYSTEM PUBLIC ${LAPIDARY_CUDA_INCLUDE_DIR})

  if(NOT ";${LAPIDARY_HEAD_SIZES}" MATCHES "^(;(64|128|192|192/128|256))+$")
    message(FATAL_ERROR "LAPIDARY_HEAD_SIZES must list some of 64;128;192;192/128;256")
  endif()
  string(REPLACE ";" "}, {" flash_sizes "{${LAPIDARY_HEAD_SIZES}}")
  string(REPLACE "/" ", " flash_sizes "${flash_sizes}")
  configure_file(head_sizes.h.in ${PROJECT_BINARY_DIR}/generated/ops/cuda/head_sizes.h)
  target_include_directories(lapidary_cuda_host SYSTEM PUBLIC ${PROJECT_BINARY_DIR}/generated)
endif()

if(LAPIDARY_CUDA)
  file(GLOB kernels CONFIGURE_DEPENDS *.cu)
  add_library(lapidary_cuda STATIC ${kernels} ${real_sources})
  # The static runtime opens the driver, and we open cuBLASLt and NCCL, only when they are used.
  # CMake links nvcc's own runtime unasked, whereas CUDA::cudart_static can be another toolkit's.
  target_link_libraries(lapidary_cuda PRIVATE lapidary_cuda_host)
  # Line numbers are for compute-sanitizer and the profilers, and change no instruction.
  target_compile_options(lapidary_cuda
    PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-lineinfo>")
  set_target_properties(lapidary_cuda PROPERTIES CUDA_STANDARD 20)
  set_property(TARGET lapidary_cuda PROPERTY CUDA_COMPILER_LAUNCHER
    ${PROJECT_SOURCE_DIR}/cmake/record-resources ${CMAKE_CUDA_COMPILER_LAUNCHER})
  # A new toolkit's files can be older than the objects, but a new command compiles them again.
  set_property(TARGET lapidary_cuda lapidary_cuda_host
    APPEND PROPERTY COMPILE_DEFINITIONS LAPIDARY_TOOLKIT=${CUDAToolkit_VERSION})
else()
  add_library(lapidary_cuda STATIC absent.cc)
endif()
target_link_libraries(lapidary_cuda PUBLIC lapidary_ops)
