#pragma once

#include <cstdint>
#include <vector>

#include "backprop/formats/gguf_architectures.h"
#include "util/io/gguf.h"

namespace lapidary {

// The tensor by whose elements llama.cpp divides the RoPE frequencies.
inline constexpr const char* kRopeFactorsTensor = "rope_freqs.weight";
// The Llama 3 ramp that those came from, which llama.cpp does not read: scaling, positions,
// low_turns and high_turns.
inline constexpr const char* kRopeRampKey = "lapidary.rope_ramp";

// A config as llama.cpp must be told it.
struct GgufConfig {
  // Throws, naming the setting, if llama.cpp cannot compute as the model does.
  GgufConfig(ModelConfig config, DType weight_dtype);

  // Whether the layers compute the same if they are local and global in the architecture's usual
  // order, as Ollama's own code for Gemma takes them to be.
  bool SuitsOllama() const;

  ModelConfig model;
  DType dtype;
  GgufArchitecture architecture;
  // The model's own limit, or its window where llama.cpp lacks that: within so many tokens, a
  // window hides nothing.
  int64_t context_length;
  std::vector<float> rope_factors;  // Empty if there is no ramp.
  GgufMetadata metadata;
};

// The model that llama.cpp runs for this file, by the keys that it reads and its defaults.
ModelConfig ReadGgufConfig(const GgufFile& file);
const GgufArchitecture& ReadGgufArchitecture(const GgufFile& file);

}  // namespace lapidary
