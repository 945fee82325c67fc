lapidary_library(train FOLDERS data optim step watch bench export run api PUBLIC lapidary_evals)

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cc)
add_library(lapidary_cli OBJECT ${cli_sources})
lapidary_unity(lapidary_cli)
target_link_libraries(lapidary_cli PUBLIC lapidary_train PRIVATE CLI11::CLI11)
target_compile_definitions(lapidary_cli PRIVATE LAPIDARY_VERSION="${PROJECT_VERSION}")
# Nothing in the command line is hot, and CLI11 is slow to optimise.
target_compile_options(lapidary_cli PRIVATE $<$<CONFIG:Release>:-O1>)

# The command line over a CUDA back end. It exports its symbols for the MPI module beside it.
function(lapidary_program name cuda)
  add_executable(${name})
  target_link_libraries(${name} PRIVATE lapidary_cli ${cuda})
  # The loader asks the libraries in order for each symbol, and most symbols are in these two.
  if(NOT LAPIDARY_SANITIZE)
    target_link_options(${name} PRIVATE LINKER:--push-state,--no-as-needed,-lstdc++,-lc,--pop-state)
  endif()
  add_dependencies(${name} lapidary_mpi lapidary_readers)
  set_target_properties(${name}
    PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} ENABLE_EXPORTS ON)
endfunction()

lapidary_program(lapidary lapidary_cuda)
