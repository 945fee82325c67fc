# Loading Open MPI's libraries takes 0.4 s, so only a job of several ranks does, by way of this
# module. It lies beside the program.
if(MPI_FOUND)
  add_library(lapidary_mpi MODULE process_group.cc)
  target_include_directories(lapidary_mpi PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(lapidary_mpi PRIVATE MPI::MPI_CXX Threads::Threads ${CMAKE_DL_LIBS})
  if(NOT LAPIDARY_SANITIZE)
    target_link_options(lapidary_mpi PRIVATE LINKER:--no-undefined)
  endif()
  set_target_properties(lapidary_mpi PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
else()
  add_custom_target(lapidary_mpi)
endif()
