# The llama.cpp in which .ci/run has the tests load GGUF exports.
name: lapidary-llama
channels:
  - conda-forge
dependencies:
  - llama.cpp=9222=cpu*
