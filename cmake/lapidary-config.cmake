# find_package(lapidary) gives the target lapidary::lapidary: the whole library, with what it needs.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
if(TARGET lapidary::lapidary)
  return()
endif()

block()
  get_filename_component(root "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  set(home "${root}/lib/lapidary")
  set(libraries "")
  foreach(name cli train evals backprop cuda ops compression util)
    list(APPEND libraries "${home}/liblapidary_${name}.a")
  endforeach()
  file(GLOB others "${home}/libcudart_static.a" "${home}/lib*.so.*")

  add_library(lapidary::lapidary INTERFACE IMPORTED)
  target_compile_features(lapidary::lapidary INTERFACE cxx_std_20)
  target_include_directories(lapidary::lapidary INTERFACE "${root}/include/lapidary")
  target_link_options(lapidary::lapidary INTERFACE LINKER:--as-needed)
  target_link_libraries(lapidary::lapidary
    INTERFACE ${libraries} ${others} Threads::Threads ${CMAKE_DL_LIBS} rt)
endblock()
