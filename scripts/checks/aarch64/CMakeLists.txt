# Builds the ops and their tests alone, for ../check_aarch64. They need few of the project's libraries.
cmake_minimum_required(VERSION 3.25)
project(lapidary_aarch64 LANGUAGES CXX)

cmake_path(SET PROJECT_SOURCE_DIR NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../../..)
set(root ${PROJECT_SOURCE_DIR})
set(LAPIDARY_UNITY ON)

set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG")
add_subdirectory(${GOOGLETEST} googletest EXCLUDE_FROM_ALL SYSTEM)

include(${root}/cmake/Targets.cmake)
add_compile_options(-Wno-psabi)
include_directories(${root})
include_directories(SYSTEM ${HEADERS} ${HEADERS}/eigen3)
link_directories(${LIBRARIES})
add_library(Eigen3::Eigen INTERFACE IMPORTED)
add_library(hwy::hwy INTERFACE IMPORTED)

file(GLOB sources CONFIGURE_DEPENDS ${root}/util/*.cc)
add_library(lapidary_util STATIC ${sources})
lapidary_unity(lapidary_util)
target_link_libraries(lapidary_util PUBLIC hwy utf8proc pthread)

add_subdirectory(${root}/compression compression)
add_subdirectory(${root}/ops ops)
# The kernels are compiled as they are for a release. The rest does not repay that.
set_property(SOURCE ${root}/ops/cpu/kernels.cc TARGET_DIRECTORY lapidary_ops
  APPEND PROPERTY COMPILE_OPTIONS -O3)

file(GLOB sources CONFIGURE_DEPENDS ${root}/tests/ops/*.cc ${root}/tests/ops/cpu/*.cc
  ${root}/tests/support/op_*.cc ${root}/tests/support/devices.cc)
add_executable(ops_tests ${sources} ${root}/tests/support/wide_tiles.cc)
lapidary_unity(ops_tests)
set_source_files_properties(${root}/tests/support/wide_tiles.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(ops_tests PRIVATE lapidary_cuda gmock_main)
# HEADERS holds another version of GoogleTest.
target_include_directories(ops_tests SYSTEM BEFORE
  PRIVATE ${GOOGLETEST}/googletest/include ${GOOGLETEST}/googlemock/include)
