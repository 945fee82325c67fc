# The Ollama in which .ci/run has the tests serve an export. It brings its own ggml, and so is kept
# apart from llama.cpp.
name: lapidary-ollama
channels:
  - conda-forge
dependencies:
  - ollama=0.24.0=cpu*
