set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${LAPIDARY_WERROR})
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

# Designated initialisers leave optional operands out on purpose. Contraction is off so that a
# result never depends on which multiplications the compiler chose to fuse.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow;-Wno-missing-field-initializers;-ffp-contract=off>")
if(LAPIDARY_SANITIZE)
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=address,undefined;-fno-sanitize-recover=all>")
  add_link_options(-fsanitize=address,undefined)
endif()

# Compiles each folder's sources as one unit. Most of a file's compile time goes on templates that its
# neighbours instantiate too. The price is that the files of a folder cannot reuse a private name.
function(lapidary_unity target)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME name)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP "in_${name}")
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${LAPIDARY_UNITY} UNITY_BUILD_MODE GROUP)
  # GCC takes an included source for a header, whose classes should not hold private types.
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
endfunction()

# Makes the library lapidary_NAME from the .cc files in the current folder and in FOLDERS.
function(lapidary_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "FOLDERS;PUBLIC;PRIVATE")
  list(TRANSFORM arg_FOLDERS APPEND "/*.cc")
  file(GLOB sources CONFIGURE_DEPENDS *.cc ${arg_FOLDERS})
  add_library(lapidary_${name} STATIC ${sources})
  target_include_directories(lapidary_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(lapidary_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  lapidary_unity(lapidary_${name})
endfunction()
