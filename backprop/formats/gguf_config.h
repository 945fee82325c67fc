#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "backprop/config.h"
#include "util/io/gguf.h"

namespace lapidary {

// One of llama.cpp's architectures: what its code fixes, and what it lets a file set. In all of
// them a norm's gain is its weight, with no offset.
struct GgufArchitecture {
  std::string_view name;
  Family family;              // Has the same norms, activation and scale of the embedding.
  bool reads_head = true;     // Otherwise the head is always the embedding.
  int64_t window_period = 0;  // By default every such layer is global. 0 if it has no windows.
  int64_t layers_of_27b = 0;

  // Only "llama" reads biases other than those of q, k and v, and a factor for each RoPE frequency.
  bool is_llama() const { return family == Family::kLlama; }
  // Whether a head's elements 2i and 2i + 1 turn together, instead of i and i + head_size / 2.
  bool turns_neighbours() const { return is_llama() || family == Family::kSmolLm3; }
  // It lists its layers' kinds and sizes, and has factors for its global layers' frequencies.
  bool is_gemma4() const { return family == Family::kGemma4; }

  // No key sets it. llama.cpp knows the largest Gemmas, whose scalar differs, by their depth.
  double QueryScalar(const ModelConfig& config) const {
    if (is_gemma4()) return 1;
    const LayerConfig& layer = config.layers.front();
    const int64_t scalar = std::ssize(config.layers) == layers_of_27b
                               ? config.width / layer.query_heads
                               : layer.head_size;
    return static_cast<double>(scalar);
  }
};

inline constexpr auto kGgufArchitectures = std::to_array<GgufArchitecture>({
    {.name = "gemma", .family = Family::kGemma1, .reads_head = false},
    {.name = "gemma2",
     .family = Family::kGemma2,
     .reads_head = false,
     .window_period = 2,
     .layers_of_27b = 46},
    {.name = "gemma3", .family = Family::kGemma3, .window_period = 6, .layers_of_27b = 62},
    {.name = "gemma4", .family = Family::kGemma4},
    {.name = "lfm2", .family = Family::kLfm2},
    {.name = "llama", .family = Family::kLlama},
    {.name = "qwen2", .family = Family::kQwen2},
    {.name = "qwen3", .family = Family::kQwen3},
    {.name = "qwen35", .family = Family::kQwen35},
    {.name = "smollm3", .family = Family::kSmolLm3},
});

// The tensor by whose elements llama.cpp divides the RoPE frequencies.
inline constexpr const char* kRopeFactorsTensor = "rope_freqs.weight";
inline constexpr float kUnturnedFactor = 1e30F;
std::vector<float> RopeFactors(const RopeConfig& rope, int64_t pairs);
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
  std::vector<float> rope_factors;  // Empty if llama.cpp needs none.
  GgufMetadata metadata;

  // These set a key that starts with the architecture's name.
  void Set(std::string_view key, GgufValue value) {
    metadata[Format("{}.{}", architecture.name, key)] = std::move(value);
  }
  void SetInteger(std::string_view key, int64_t value) { Set(key, static_cast<uint32_t>(value)); }
  void SetReal(std::string_view key, double value) { Set(key, static_cast<float>(value)); }
  // Throws unless it is `possible`. `what` is the thing that the architecture lacks.
  void RequireSupport(bool possible, std::string_view what) const {
    Require(possible,
            "the model cannot be written as GGUF, since llama.cpp's {} has no {}: use --format hf",
            architecture.name, what);
  }
};

// The shortest decimal number that gives this float, as in 1e-6.
double AsWritten(float value);

// The keys of a file that start with its architecture's name.
struct GgufKeys {
  std::string Name(const char* key) const { return Format("{}.{}", architecture.name, key); }
  bool Has(const char* key) const { return file.metadata().contains(Name(key)); }
  int64_t Integer(const char* key, std::optional<uint32_t> fallback = {}) const {
    return file.Get(Name(key), fallback);
  }
  double Real(const char* key, std::optional<float> fallback = {}) const {
    return AsWritten(file.Get(Name(key), fallback));
  }
  // Null unless the value is such a list.
  template <typename T>
  const std::vector<T>* List(const char* key) const {
    const auto found = file.metadata().find(Name(key));
    return found == file.metadata().end() ? nullptr : std::get_if<std::vector<T>>(&found->second);
  }

  const GgufFile& file;
  const GgufArchitecture& architecture;
};

// The model that llama.cpp runs for this file, by the keys that it reads and its defaults.
ModelConfig ReadGgufConfig(const GgufFile& file);
const GgufArchitecture& ReadGgufArchitecture(const GgufFile& file);

}  // namespace lapidary
