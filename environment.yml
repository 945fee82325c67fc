# The compiler and libraries that scripts/run and scripts/test build with.
name: lapidary
channels:
  - conda-forge
dependencies:
  - gxx=14
  - cmake>=3.25
  - ninja
  - pkg-config
  - libhwy=1.4
  - eigen=5.0
  - libsentencepiece=0.2.1
  - nlohmann_json=3.12
  - tomlplusplus=3
  - xxhash=0.8
  - libutf8proc=2
  - pcre2=10
  - libcurl=8
  - openssl=3
  - zlib=1
  - zstd=1.5
  - liblzma-devel=5
  - libiconv=1
  - libarchive=3.8=lgpl*
  - expat=2
  - libparquet=25
  - openmpi=5.0
  - gtest=1.17
