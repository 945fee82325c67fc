# The readers that module.h describes. They lie beside the program. MODULES lists those that could
# be built.
add_custom_target(lapidary_readers)
set_target_properties(lapidary_readers PROPERTIES MODULES "")

function(lapidary_reader name)
  file(GLOB sources CONFIGURE_DEPENDS ${name}*.cc)
  add_library(lapidary_${name} MODULE ${sources})
  target_include_directories(lapidary_${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(lapidary_${name} PRIVATE ${ARGN})
  set_target_properties(lapidary_${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  add_dependencies(lapidary_readers lapidary_${name})
  set_property(TARGET lapidary_readers APPEND PROPERTY MODULES lapidary_${name})
endfunction()

if(parquet_FOUND)
  lapidary_reader(arrow PkgConfig::parquet nlohmann_json::nlohmann_json)
endif()
if(LibArchive_FOUND AND EXPAT_FOUND)
  lapidary_reader(workbook LibArchive::LibArchive EXPAT::EXPAT PkgConfig::utf8proc)
endif()
