cmake_minimum_required(VERSION 3.25)
project(lapidary VERSION 0.1.0 LANGUAGES CXX)

option(LAPIDARY_TESTS "Build the tests" ON)
option(LAPIDARY_CUDA "Build the CUDA back end, for CMAKE_CUDA_ARCHITECTURES" OFF)
set(LAPIDARY_HEAD_SIZES "64;128;192;192/128;256;512" CACHE STRING
  "The head sizes whose attention is compiled for tensor cores. Others take the next larger")
set(LAPIDARY_HIP_ARCHITECTURES "" CACHE STRING "The AMD GPUs to build the back end for, such as gfx90a")
option(LAPIDARY_MPI "Train across processes, if MPI is found" ON)
option(LAPIDARY_UNITY "Compile the sources of each folder as one unit" ON)
option(LAPIDARY_WERROR "Treat compiler warnings as errors" OFF)
option(LAPIDARY_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

include(cmake/Targets.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Hip.cmake)

# Each library includes only from those before it.
add_subdirectory(util)
add_subdirectory(compression)
add_subdirectory(ops)
add_subdirectory(backprop)
add_subdirectory(evals)
add_subdirectory(train)

if(LAPIDARY_SANITIZE)
  # Instrumented code is slow to optimise. Only these loops run long enough to repay it.
  target_compile_options(lapidary_ops PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O1>)
  lapidary_optimise_lightly(lapidary_util records)
elseif(CMAKE_BUILD_TYPE STREQUAL Release)
  # Code that runs once a job or once a step does without -O3, and compiles in a third less time.
  lapidary_optimise_lightly(lapidary_util hub)
  lapidary_optimise_lightly(lapidary_evals tasks)
  lapidary_optimise_lightly(lapidary_train api bench export guides run watch)
endif()

include(cmake/Install.cmake)

if(LAPIDARY_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
