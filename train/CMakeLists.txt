lapidary_library(train FOLDERS data optim step guides watch bench export run api PUBLIC lapidary_evals)

# The command line, for the program and for Python's module, which saves a second copy of the kernels.
file(GLOB cli_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} cli/*.cc)
list(REMOVE_ITEM cli_sources cli/main.cc)
add_library(lapidary_cli STATIC ${cli_sources})
lapidary_position_independent(lapidary_cli)
lapidary_unity(lapidary_cli)
target_link_libraries(lapidary_cli PUBLIC lapidary_train)
target_include_directories(lapidary_cli SYSTEM PRIVATE ${LAPIDARY_TOML_INCLUDE_DIR})
target_compile_definitions(lapidary_cli PRIVATE LAPIDARY_VERSION="${PROJECT_VERSION}")
# Nothing in the command line is hot.
target_compile_options(lapidary_cli PRIVATE $<$<CONFIG:Release>:-O1>)

# The command line over a CUDA back end.
function(lapidary_program name cuda)
  add_executable(${name} ${PROJECT_SOURCE_DIR}/train/cli/main.cc)
  target_link_libraries(${name} PRIVATE lapidary_cli lapidary_train ${cuda})
  # The loader asks the libraries in order for each symbol, and most symbols are in these two.
  if(NOT LAPIDARY_SANITIZE)
    target_link_options(${name} PRIVATE LINKER:--push-state,--no-as-needed,-lstdc++,-lc,--pop-state)
  endif()
  add_dependencies(${name} lapidary_mpi lapidary_readers)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endfunction()

lapidary_program(lapidary lapidary_cuda)
if(TARGET lapidary_hip)
  lapidary_program(lapidary-hip lapidary_hip)
endif()

# python/ is a project of its own. This target is never built, and gives clang-tidy its flags.
add_library(lapidary_python_sources OBJECT EXCLUDE_FROM_ALL python/module.cc)
target_include_directories(lapidary_python_sources PRIVATE api)
target_link_libraries(lapidary_python_sources PRIVATE lapidary_train)

# A user's program, which finds lapidary.h as it does in an install. train_tests runs it.
if(LAPIDARY_TESTS)
  add_executable(finetune_and_chat ${PROJECT_SOURCE_DIR}/examples/finetune_and_chat/main.cc)
  target_include_directories(finetune_and_chat PRIVATE api)
  target_link_libraries(finetune_and_chat PRIVATE lapidary_train lapidary_cuda)
  set_target_properties(finetune_and_chat PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  cmake_language(DEFER DIRECTORY ${PROJECT_SOURCE_DIR} CALL add_dependencies train_tests finetune_and_chat)
endif()
