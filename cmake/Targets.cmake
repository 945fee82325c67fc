set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${LAPIDARY_WERROR})
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

# Designated initialisers leave optional operands out on purpose. Instrumented code raises false alarms.
if(NOT LAPIDARY_SANITIZE)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow;-Wno-missing-field-initializers>")
endif()
# So that a result never depends on which multiplications the compiler chose to fuse.
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off>)
# GCC would spend a tenth of its time collecting garbage. It now starts at twice this many kB.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:--param=ggc-min-heapsize=400000>)

if(LAPIDARY_SANITIZE)
  # The checks on every pointer are most of the code. As traps they compile much faster, and
  # AddressSanitizer reports one as ILL, with its stack.
  set(flags -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
    -fsanitize-trap=null,alignment,pointer-overflow,object-size)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${flags}>")
  # Most calls ask the runtime for a stack frame, which is cheaper when it is part of the program.
  # The modules then take it from there.
  add_link_options("$<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>:-fsanitize=address,undefined;-rdynamic>"
    "$<$<CXX_COMPILER_ID:GNU>:-static-libasan;-static-libubsan>")
  find_program(LAPIDARY_MOLD ld.mold)
  if(LAPIDARY_MOLD)
    cmake_path(GET LAPIDARY_MOLD PARENT_PATH folder)
    add_link_options(-B${folder} -fuse-ld=mold)
  endif()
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

# Compiles the units of these folders with -O1, whatever the rest of the target has.
function(lapidary_optimise_lightly target)
  get_target_property(binary_folder ${target} BINARY_DIR)
  foreach(name ${ARGN})
    set_property(SOURCE ${binary_folder}/CMakeFiles/${target}.dir/Unity/unity_in_${name}_cxx.cxx
      TARGET_DIRECTORY ${target} APPEND PROPERTY COMPILE_OPTIONS -O1)
  endforeach()
endfunction()

# Lets a shared library, such as Python's module, take these in. Calls within them stay direct.
function(lapidary_position_independent)
  set_target_properties(${ARGN} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  set_property(TARGET ${ARGN} APPEND
    PROPERTY COMPILE_OPTIONS $<$<COMPILE_LANGUAGE:CXX>:-fno-semantic-interposition>)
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
  lapidary_position_independent(lapidary_${name})
endfunction()
