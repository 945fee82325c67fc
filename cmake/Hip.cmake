# The GPU back end for AMD's GPUs. hipcc compiles only the kernels, as its clang can be too old for
# the rest.

if(LAPIDARY_HIP_ARCHITECTURES)
  set(hints ENV ROCM_PATH /opt/rocm)
  find_program(LAPIDARY_HIPCC hipcc REQUIRED PATHS ${hints} PATH_SUFFIXES bin)
  cmake_path(GET LAPIDARY_HIPCC PARENT_PATH folder)
  find_path(LAPIDARY_HIP_INCLUDE_DIR hip/hip_runtime_api.h REQUIRED HINTS ${folder}/../include)
  find_library(LAPIDARY_HIP_RUNTIME amdhip64 REQUIRED
    HINTS ${folder}/../lib ${folder}/../lib/${CMAKE_SYSTEM_PROCESSOR}-linux-gnu)
  # CMake puts a library's folder first in the program's search path, where the system's would hide
  # the compiler's newer libstdc++. A flag spares it that.
  cmake_path(GET LAPIDARY_HIP_RUNTIME PARENT_PATH folder)
  if(EXISTS ${folder}/libstdc++.so.6)
    set(LAPIDARY_HIP_RUNTIME -Wl,${LAPIDARY_HIP_RUNTIME})
  endif()
endif()

function(lapidary_hip_library name kernels host_sources)
  list(FILTER host_sources EXCLUDE REGEX "^(blas|nccl|shared_library)")
  list(TRANSFORM LAPIDARY_HIP_ARCHITECTURES PREPEND --offload-arch= OUTPUT_VARIABLE architectures)
  set(objects "")
  foreach(kernel ${kernels})
    cmake_path(GET kernel FILENAME file)
    set(object ${CMAKE_CURRENT_BINARY_DIR}/hip/${file}.o)
    add_custom_command(OUTPUT ${object} DEPENDS ${kernel} DEPFILE ${object}.d
      COMMAND ${PROJECT_SOURCE_DIR}/cmake/record-resources ${LAPIDARY_HIPCC} -x hip -std=c++20 -O3 -fPIC
        -D__HIP_PLATFORM_AMD__ ${architectures} -I${PROJECT_SOURCE_DIR} -I${PROJECT_BINARY_DIR}/generated
        -MD -MF ${object}.d -c ${kernel} -o ${object}
      COMMENT "Building HIP object ${file}.o" VERBATIM)
    list(APPEND objects ${object})
  endforeach()
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/hip)
  add_library(${name} STATIC ${host_sources} ${objects})
  lapidary_unity(${name})
  target_compile_definitions(${name} PRIVATE __HIP_PLATFORM_AMD__)
  # Last, as it may be /usr/include, which must not hide the compiler's own headers.
  target_compile_options(${name} PRIVATE -idirafter${LAPIDARY_HIP_INCLUDE_DIR})
  target_include_directories(${name} SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/generated)
  target_link_libraries(${name} PUBLIC lapidary_ops PRIVATE ${LAPIDARY_HIP_RUNTIME})
  # The runtime needs the system's libraries, which conda-forge's linker does not look at.
  target_link_options(${name} INTERFACE LINKER:--allow-shlib-undefined)
endfunction()
