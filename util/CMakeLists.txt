lapidary_library(util
  FOLDERS io hub tokenizer jinja chat records
  PUBLIC nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE hwy::hwy PkgConfig::sentencepiece PkgConfig::utf8proc
    PkgConfig::pcre2 CURL::libcurl PkgConfig::crypto
    PkgConfig::zlib PkgConfig::zstd PkgConfig::lzma Iconv::Iconv ${CMAKE_DL_LIBS})
target_include_directories(lapidary_util SYSTEM PRIVATE ${xxhash_INCLUDE_DIRS})
add_subdirectory(records/modules)
