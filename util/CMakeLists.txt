lapidary_library(util
  FOLDERS io text text/jinja text/records text/tokenizer
  PUBLIC nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE hwy::hwy PkgConfig::sentencepiece PkgConfig::utf8proc
    PkgConfig::xxhash PkgConfig::pcre2 CURL::libcurl PkgConfig::crypto
    PkgConfig::zlib PkgConfig::zstd PkgConfig::lzma Iconv::Iconv ${CMAKE_DL_LIBS})
add_subdirectory(modules)
