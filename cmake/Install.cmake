# What `cmake --install` and CPack lay out, all of which may be moved together:
#   bin/lapidary             a link to the program
#   lib/lapidary/            the program, its modules, our static libraries and the shared ones they need
#   lib/cmake/lapidary/      the CMake package
#   include/lapidary/        lapidary.h, the other public headers, and all that they include
#   share/doc/lapidary/      the manual, and in licences/ those of the libraries that come with it
include(CMakePackageConfigHelpers)

set(home lib/lapidary)
# Otherwise CMake pads the built files' search path with an empty entry, which means the current folder.
get_target_property(readers lapidary_readers MODULES)
set_target_properties(lapidary lapidary_mpi ${readers} PROPERTIES
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN INSTALL_RPATH_USE_LINK_PATH ON)
# The program's path must serve its libraries too. The MPI module's must yield to LD_LIBRARY_PATH.
target_link_options(lapidary PRIVATE LINKER:--disable-new-dtags)
install(TARGETS lapidary ${readers} RUNTIME_DEPENDENCY_SET needed DESTINATION ${home})
if(POLICY CMP0207) # Unset, it warns of each library whose path is not normalised.
  install(CODE "cmake_policy(SET CMP0207 NEW)")
endif()
# The C library and HIP's runtime must be the host's own, and MPI the cluster's.
install(RUNTIME_DEPENDENCY_SET needed DESTINATION ${home}
  PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|resolv|util|amdhip64)\\.so")
if(MPI_FOUND)
  target_link_options(lapidary_mpi PRIVATE LINKER:--enable-new-dtags)
  install(TARGETS lapidary_mpi DESTINATION ${home})
endif()
# INSTALL_RPATH would leave the compiler's own folder first in the search path.
install(CODE [[
  set(root "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}")
  file(RPATH_SET FILE "${root}/lib/lapidary/lapidary" NEW_RPATH "$ORIGIN")
  foreach(reader arrow workbook)
    if(EXISTS "${root}/lib/lapidary/liblapidary_${reader}.so")
      file(RPATH_SET FILE "${root}/lib/lapidary/liblapidary_${reader}.so" NEW_RPATH "$ORIGIN")
    endif()
  endforeach()
  file(MAKE_DIRECTORY "${root}/bin")
  file(CREATE_LINK ../lib/lapidary/lapidary "${root}/bin/lapidary" SYMBOLIC)
]])

install(TARGETS lapidary_cli lapidary_train lapidary_evals lapidary_backprop lapidary_cuda
  lapidary_ops lapidary_compression lapidary_util DESTINATION ${home})
if(LAPIDARY_CUDA)
  find_file(LAPIDARY_CUDA_RUNTIME libcudart_static.a REQUIRED NO_DEFAULT_PATH
    PATHS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES} ${CUDAToolkit_LIBRARY_DIR})
  file(REAL_PATH ${LAPIDARY_CUDA_RUNTIME} runtime)
  install(FILES ${runtime} DESTINATION ${home} RENAME libcudart_static.a)
elseif(LAPIDARY_HIP_ARCHITECTURES)
  # For the CMake package, which links every shared library in that folder.
  file(REAL_PATH ${LAPIDARY_HIP_RUNTIME} hip_runtime)
  cmake_path(GET hip_runtime FILENAME name)
  install(CODE "file(CREATE_LINK [[${hip_runtime}]] \"\${root}/${home}/${name}\" SYMBOLIC)")
endif()

# The public headers, and whatever they include.
install(FILES train/api/lapidary.h DESTINATION include/lapidary)
install(CODE "set(sources \"${PROJECT_SOURCE_DIR}\")")
install(CODE [[
  set(unread train/api/lapidary.h train/api/commands.h train/cli/program.h train/memory_plan.h
    backprop/presets.h backprop/multi_head_attention.h ops/cpu/backend.h ops/cuda/backend.h util/random.h)
  set(headers "")
  while(unread)
    list(POP_FRONT unread header)
    list(APPEND headers ${header})
    file(STRINGS "${sources}/${header}" included REGEX "^#include \"")
    list(TRANSFORM included REPLACE "^#include \"([^\"]*)\".*" "\\1")
    list(APPEND unread ${included})
    list(REMOVE_ITEM unread ${headers})
  endwhile()
  list(REMOVE_ITEM headers train/api/lapidary.h)
  foreach(header ${headers})
    cmake_path(GET header PARENT_PATH folder)
    file(INSTALL "${sources}/${header}" DESTINATION "${CMAKE_INSTALL_PREFIX}/include/lapidary/${folder}")
  endforeach()
]])
find_path(LAPIDARY_JSON_INCLUDE_DIR nlohmann/json.hpp REQUIRED HINTS ${nlohmann_json_DIR}/../../../include)
install(DIRECTORY ${LAPIDARY_JSON_INCLUDE_DIR}/nlohmann DESTINATION include/lapidary)
install(FILES README.md CHANGELOG.md DESTINATION share/doc/lapidary)
install(DIRECTORY docs examples DESTINATION share/doc/lapidary USE_SOURCE_PERMISSIONS)

# Some libraries are compiled into ours. A file of each stands for it.
set(compiled_in ${LAPIDARY_JSON_INCLUDE_DIR}/nlohmann/json.hpp
  ${LAPIDARY_TOML_INCLUDE_DIR}/toml++/toml.h ${runtime})
block(PROPAGATE compiled_in)
  foreach(library Eigen3::Eigen hwy::hwy)
    get_target_property(folders ${library} INTERFACE_INCLUDE_DIRECTORIES)
    list(APPEND hints ${folders})
  endforeach()
  foreach(header Eigen/Core hwy/highway.h xxhash.h)
    unset(path)
    find_file(path ${header} REQUIRED NO_CACHE HINTS ${hints} ${xxhash_INCLUDE_DIRS})
    list(APPEND compiled_in ${path})
  endforeach()
endblock()
list(TRANSFORM readers REPLACE ".+" "$<TARGET_FILE:\\0>" OUTPUT_VARIABLE reader_files)
install(CODE "
  set(collect_licences [[${PROJECT_SOURCE_DIR}/cmake/collect-licences]])
  set(binaries [[$<TARGET_FILE:lapidary>;${reader_files}]])
  set(compiled_in [[${compiled_in}]])")
install(CODE [[
  execute_process(COMMAND "${collect_licences}" "${root}" ${binaries} -- ${compiled_in}
    RESULT_VARIABLE failed ERROR_VARIABLE reason)
  # An archive or a wheel is for handing on, which needs every licence. A user's own installation
  # does not.
  if(failed AND (root MATCHES "/_CPack_Packages/" OR DEFINED ENV{LAPIDARY_FOR_OTHER_HOSTS}))
    message(FATAL_ERROR "${reason}")
  endif()
]])

write_basic_package_version_file(lapidary-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/lapidary-config.cmake ${PROJECT_BINARY_DIR}/lapidary-config-version.cmake
  DESTINATION lib/cmake/lapidary)

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_PACKAGE_FILE_NAME lapidary-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
include(CPack)
