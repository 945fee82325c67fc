# The CUDA back end on the host: its kernels compiled as C++, against the emulator and the doubles
# in support/cuda. Each library's device suites run on it, with the label "emulated".

if(NOT LAPIDARY_CUDA_INCLUDE_DIR)
  add_test(NAME emulated.NeedsTheCudaHeaders COMMAND sh -c "exit 77")
  set_tests_properties(emulated.NeedsTheCudaHeaders PROPERTIES SKIP_RETURN_CODE 77 LABELS emulated)
  return()
endif()

add_library(lapidary_simt_emulation INTERFACE)
target_include_directories(lapidary_simt_emulation SYSTEM INTERFACE ${LAPIDARY_CUDA_INCLUDE_DIR})
target_compile_definitions(lapidary_simt_emulation
  INTERFACE LAPIDARY_SIMT_EMULATOR="tests/support/cuda/simt.h")

file(GLOB kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/ops/cuda/*.cu)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
file(GLOB emulator_sources CONFIGURE_DEPENDS support/cuda/*.cc)
lapidary_nccl_sources(emulator_sources)

# What stands in for the GPU's hardware, where nearly all the time goes. It checks each access to
# device memory itself, so the sanitizers watch only the kernels and the rest of the emulator.
set(hardware "/(arithmetic|banks|cublas_product|fibers|kernel|shared_memory)\\.cc$")
set(hardware_sources ${emulator_sources})
list(FILTER hardware_sources INCLUDE REGEX ${hardware})
list(FILTER emulator_sources EXCLUDE REGEX ${hardware})
add_library(lapidary_emulated_hardware OBJECT ${hardware_sources})
lapidary_unity(lapidary_emulated_hardware)
target_link_libraries(lapidary_emulated_hardware
  PUBLIC lapidary_ops lapidary_simt_emulation Boost::context)
target_compile_options(lapidary_emulated_hardware PRIVATE -O2 -fno-sanitize=all)
target_compile_definitions(lapidary_emulated_hardware
  PRIVATE $<$<BOOL:${LAPIDARY_SANITIZE}>:LAPIDARY_ANNOUNCE_FIBERS>)

add_library(lapidary_cuda_emulated STATIC ${kernels} ${emulator_sources})
lapidary_unity(lapidary_cuda_emulated)
set_source_files_properties(${kernels} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(lapidary_cuda_emulated
  PUBLIC lapidary_ops lapidary_simt_emulation PRIVATE lapidary_cuda_host lapidary_emulated_hardware)
target_compile_options(lapidary_cuda_emulated PRIVATE $<IF:$<CONFIG:Release>,-O2,-O1>)

# Tests that only the emulator can run are in cuda/ folders, in suites named Cuda....
foreach(library ops backprop evals train)
  add_executable(emulated_${library}_tests)
  target_link_libraries(emulated_${library}_tests
    PRIVATE ${library}_test_objects lapidary_test_support lapidary_cuda_emulated GTest::gmock_main)
  file(GLOB sources CONFIGURE_DEPENDS ${library}/cuda/*.cc)
  lapidary_nccl_sources(sources)
  if(sources)
    lapidary_test_objects(emulated_${library}_test_objects ${sources})
    target_link_libraries(emulated_${library}_test_objects PUBLIC lapidary_simt_emulation)
    target_link_libraries(emulated_${library}_tests PRIVATE emulated_${library}_test_objects)
  endif()
  gtest_discover_tests(emulated_${library}_tests TEST_PREFIX emulated. TEST_FILTER *Cuda*
    DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES PROPERTIES LABELS emulated)
endforeach()

# The program itself, with an emulated GPU.
lapidary_program(lapidary_emulated lapidary_cuda_emulated)
add_test(NAME emulated.CudaSlowProgramTest.RunsEveryCommand
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/train/cuda/program_test.sh $<TARGET_FILE:lapidary_emulated>)
if(MPI_FOUND AND LAPIDARY_NCCL_INCLUDE_DIR)
  set(mpirun ${MPIEXEC_EXECUTABLE})
endif()
add_test(NAME emulated.CudaSlowProgramTest.TrainsUnderMpirun COMMAND
  ${CMAKE_CURRENT_SOURCE_DIR}/train/cuda/ranks_test.sh $<TARGET_FILE:lapidary_emulated> ${mpirun})
set_tests_properties(
  emulated.CudaSlowProgramTest.RunsEveryCommand emulated.CudaSlowProgramTest.TrainsUnderMpirun
  PROPERTIES LABELS emulated SKIP_RETURN_CODE 77)

if(LAPIDARY_CUTE_INCLUDE_DIR)
  target_include_directories(emulated_ops_test_objects SYSTEM PRIVATE ${LAPIDARY_CUTE_INCLUDE_DIR})
endif()
# CuTe needs CCCL, which has had a folder of its own since CUDA 13.
set_source_files_properties(ops/cuda/emulator_layouts_test.cc
  PROPERTIES COMPILE_OPTIONS "-isystem;${LAPIDARY_CUDA_INCLUDE_DIR}/cccl")
