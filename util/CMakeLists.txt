lapidary_library(util
  FOLDERS io hub tokenizer jinja chat records
  PUBLIC nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE hwy::hwy PkgConfig::sentencepiece PkgConfig::utf8proc
    PkgConfig::pcre2 CURL::libcurl PkgConfig::crypto
    PkgConfig::zlib PkgConfig::zstd PkgConfig::lzma Iconv::Iconv ${CMAKE_DL_LIBS})
target_include_directories(lapidary_util SYSTEM PRIVATE ${xxhash_INCLUDE_DIRS})
if(LAPIDARY_SANITIZE) # xxHash insists on inlining that -Og cannot do.
  set_source_files_properties(hash.cc PROPERTIES COMPILE_OPTIONS -O1)
endif()
add_subdirectory(records/modules)
