include(GoogleTest)

# Test code is short-lived: it compiles in half the time with little optimisation.
add_compile_options($<$<AND:$<COMPILE_LANGUAGE:CXX>,$<CONFIG:Release>>:-O1>)

# So that every test program finds the modules.
add_link_options("LINKER:--disable-new-dtags,-rpath,${PROJECT_BINARY_DIR}")

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cc)
add_library(lapidary_test_support STATIC ${support_sources})
lapidary_unity(lapidary_test_support)
target_link_libraries(lapidary_test_support PUBLIC lapidary_ops GTest::gmock
  PkgConfig::zlib PkgConfig::zstd PkgConfig::lzma)
target_include_directories(lapidary_test_support SYSTEM
  PRIVATE $<TARGET_PROPERTY:hwy::hwy,INTERFACE_INCLUDE_DIRECTORIES>)
set_source_files_properties(support/files.cc
  PROPERTIES COMPILE_DEFINITIONS LAPIDARY_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
# Unoptimised SIMD code is too slow to test.
set_source_files_properties(support/wide_tiles.cc
  PROPERTIES COMPILE_OPTIONS -O1 SKIP_PRECOMPILE_HEADERS ON)
target_precompile_headers(lapidary_test_support
  PRIVATE <gmock/gmock.h> <gtest/gtest.h> <chrono> <filesystem> <format> <nlohmann/json.hpp>)

function(lapidary_test_objects name)
  add_library(${name} OBJECT ${ARGN})
  lapidary_unity(${name})
  target_link_libraries(${name} PUBLIC lapidary_test_support)
  target_precompile_headers(${name} REUSE_FROM lapidary_test_support)
endfunction()

# One program per library, from the files that mirror it. Those in cuda/ folders need the emulator.
foreach(library util compression ops backprop evals train)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${library}/*.cc)
  list(FILTER sources EXCLUDE REGEX "/cuda/")
  lapidary_test_objects(${library}_test_objects ${sources})
  target_link_libraries(${library}_test_objects PUBLIC lapidary_${library})
  add_executable(${library}_tests)
  target_link_libraries(${library}_tests
    PRIVATE ${library}_test_objects lapidary_test_support lapidary_cuda GTest::gmock_main)
  add_dependencies(${library}_tests lapidary_readers)
  gtest_discover_tests(${library}_tests
    DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)
endforeach()
add_dependencies(train_tests lapidary)
if(MPI_FOUND)
  set_source_files_properties(train/cli/ranks_test.cc
    PROPERTIES COMPILE_DEFINITIONS LAPIDARY_MPIRUN="${MPIEXEC_EXECUTABLE}")
endif()

include(Emulated.cmake)

# The tests of the thread pool and of the ops under ThreadSanitizer. Only the code that runs on a
# pool is compiled again, and for one instruction set. It comes first, so the linker prefers it.
if(NOT LAPIDARY_SANITIZE)
  set(root ${PROJECT_SOURCE_DIR})
  file(GLOB sources CONFIGURE_DEPENDS ${root}/util/*.cc ${root}/compression/*.cc ${root}/ops/cpu/*.cc)
  add_library(thread_test_objects OBJECT EXCLUDE_FROM_ALL
    ${sources} support/wide_tiles.cc util/thread_pool_test.cc)
  lapidary_unity(thread_test_objects)
  set_source_files_properties(${root}/ops/cpu/kernels.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_compile_definitions(thread_test_objects PRIVATE HWY_COMPILE_ONLY_STATIC)
  target_compile_options(thread_test_objects PRIVATE -fsanitize=thread -g1)
  target_link_libraries(thread_test_objects PRIVATE lapidary_test_support hwy::hwy)
  add_executable(thread_tests EXCLUDE_FROM_ALL)
  target_link_options(thread_tests PRIVATE -fsanitize=thread)
  target_link_libraries(thread_tests
    PRIVATE thread_test_objects ops_test_objects lapidary_cuda GTest::gmock_main)
endif()

foreach(example attention library)
  add_executable(${example}_example ${PROJECT_SOURCE_DIR}/examples/${example}/main.cc)
  target_link_libraries(${example}_example PRIVATE lapidary_train lapidary_cuda)
  add_test(NAME ExamplesTest.Learns/${example} COMMAND ${example}_example)
endforeach()

# A script that exits with 77 has skipped. The sanitizer run leaves out suites named Slow.
function(lapidary_script_test name script)
  add_test(NAME ${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/scripts/${script} ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

lapidary_script_test(SetupScriptsTest.FollowEveryBranch setup_test.sh)
lapidary_script_test(KernelCheckTest.FindsEachPlantedFault kernel_check_test.sh)
if(LAPIDARY_CUDA)
  lapidary_script_test(CudaProgramTest.RunsWithoutAGpu no_gpu_test.sh
    ${PROJECT_BINARY_DIR}/lapidary)
endif()
if(TARGET lapidary-hip)
  add_test(NAME HipProgramTest.AgreesOrFindsNoGpu COMMAND lapidary-hip gradcheck --device cuda)
  set_tests_properties(HipProgramTest.AgreesOrFindsNoGpu
    PROPERTIES PASS_REGULAR_EXPRESSION "All gradients agree|the AMD driver shows no GPU")
endif()
lapidary_script_test(GpuReportSlowTest.TellsSuccessFromFailure gpu_report_test.sh
  ${PROJECT_BINARY_DIR}/lapidary)
lapidary_script_test(TransformersSlowTest.LoadsATrainedFolder transformers_test.sh
  ${PROJECT_BINARY_DIR}/lapidary)
lapidary_script_test(LlamaCppSlowTest.RunsEachFamilyAsWeDo llama_cpp_test.sh
  ${PROJECT_BINARY_DIR}/lapidary)
lapidary_script_test(LlamaServerSlowTest.AnswersAndCallsToolsAsTrained server_test.sh
  ${PROJECT_BINARY_DIR}/lapidary llama-server)
lapidary_script_test(OllamaSlowTest.AnswersAndCallsToolsAsTrained server_test.sh
  ${PROJECT_BINARY_DIR}/lapidary ollama)
lapidary_script_test(InstallSlowTest.TheArchiveTrainsAndLinksElsewhere install_test.sh
  ${PROJECT_BINARY_DIR} ${CMAKE_COMMAND} ${CMAKE_CXX_COMPILER} ${CMAKE_MAKE_PROGRAM})
lapidary_script_test(ExamplesSlowTest.RunInMiniature examples_test.sh ${PROJECT_BINARY_DIR}/lapidary)
lapidary_script_test(TutorialsSlowTest.RunAsWritten tutorials_test.sh ${PROJECT_BINARY_DIR}/lapidary ${MPIEXEC_EXECUTABLE})
lapidary_script_test(RealModelSlowTest.MatchesTransformersAndLearnsAStyle real_model_test.sh
  ${PROJECT_BINARY_DIR}/lapidary)
