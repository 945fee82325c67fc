#include "backprop/presets.h"

#include <algorithm>
#include <array>
#include <filesystem>

#include "backprop/formats/hf_config.h"
#include "util/error.h"

namespace lapidary {
namespace {

struct Preset {
  std::string_view name;
  Family family;
  int64_t vocab_size;
  int64_t width;
  int64_t feed_forward_size;
  int64_t layers;
  int64_t query_heads;
  int64_t kv_heads;
  int64_t head_size;
  int64_t global_period;  // Every such layer is global. llama.cpp needs one, at a regular period.
};

// NOLINTBEGIN(modernize-use-designated-initializers): a table reads better.
constexpr auto kPresets = std::to_array<Preset>({
    {"pico", Family::kGemma3, 2048, 128, 256, 3, 2, 1, 64, 3},
    {"nano", Family::kGemma3, 1024, 128, 384, 4, 2, 1, 64, 2},
    {"nano-gemma1", Family::kGemma1, 1024, 128, 384, 4, 2, 1, 64, 1},
    {"nano-gemma2", Family::kGemma2, 1024, 128, 384, 4, 2, 1, 64, 2},
    {"nano-gemma4", Family::kGemma4, 1024, 128, 256, 4, 2, 1, 64, 2},
    {"nano-qwen3.5", Family::kQwen35, 1024, 128, 384, 4, 2, 1, 64, 2},
    {"nano-lfm2", Family::kLfm2, 1024, 128, 384, 4, 2, 1, 64, 2},
    {"micro", Family::kGemma3, 1024, 192, 576, 4, 3, 1, 64, 2},
    {"gemma-7m", Family::kGemma3, 4096, 256, 1024, 6, 4, 1, 64, 6},
    {"gemma-30m", Family::kGemma3, 8192, 512, 1536, 8, 8, 2, 64, 6},
    {"gemma-100m", Family::kGemma3, 32768, 768, 2048, 12, 6, 2, 128, 6},
    {"gemma-3-270m", Family::kGemma3, 262144, 640, 2048, 18, 4, 1, 256, 6},
    {"gemma-3-1b", Family::kGemma3, 262144, 1152, 6912, 26, 4, 1, 256, 6},
});
// NOLINTEND(modernize-use-designated-initializers)

// As in E2B, the later layers borrow their keys and values, and have feed-forwards twice as wide.
ModelConfig AsGemma4(ModelConfig config) {
  config.family = Family::kGemma4;
  config.kv_shared_layers = std::ssize(config.layers) / 2;
  config.per_layer_input_size = 32;
  config.query_scalar = 1;
  config.final_softcap = 30;
  config.norm_gain_offset = 0;
  config.value_norm = config.scales_blocks = true;
  for (size_t index = 0; index < config.layers.size(); ++index) {
    LayerConfig& layer = config.layers[index];
    if (index >= config.first_shared_layer()) layer.feed_forward_size *= 2;
    layer.rope = {.theta = 1e4};
    if (layer.window > 0) continue;
    layer.head_size *= 2;
    layer.rope = {.theta = 1e6, .turned_share = 0.25};
  }
  return config;
}

// Each local layer has the family's recurrent mixer instead.
ModelConfig AsHybrid(ModelConfig config) {
  const bool is_qwen = config.family == Family::kQwen35;
  config.qk_norm = true;
  config.scale_embedding = false;
  config.activation = Activation::kSilu;
  config.norm_gain_offset = is_qwen ? 1 : 0;
  config.gated_attention = is_qwen;
  config.convolution_taps = is_qwen ? 4 : 3;
  if (is_qwen)
    config.delta_heads = {.key_heads = 2, .value_heads = 4, .key_size = 32, .value_size = 32};
  for (LayerConfig& layer : config.layers) {
    if (layer.window > 0) layer.mixer = is_qwen ? Mixer::kDeltaNet : Mixer::kConvolution;
    layer.window = 0;
    if (is_qwen) layer.rope.rotated_size = layer.head_size / 4;
  }
  return config;
}

ModelConfig ToConfig(const Preset& preset) {
  const bool second = preset.family == Family::kGemma2;
  const bool third = preset.family == Family::kGemma3 || preset.family == Family::kGemma4;
  ModelConfig config = {.family = preset.family,
                        .vocab_size = preset.vocab_size,
                        .width = preset.width,
                        .max_positions = 32768,
                        .query_scalar = static_cast<double>(preset.head_size),
                        .attention_softcap = second ? 50.0 : 0.0,
                        .final_softcap = second ? 30.0 : 0.0,
                        .post_norms = second || third,
                        .qk_norm = third};
  // Ollama's own code takes every sixth layer of a Gemma 3 for global, whatever the file says.
  // Within the window, another period does no harm if all layers rotate alike.
  const bool rotates_alike = preset.global_period != 6;
  const double local_theta = third && rotates_alike ? 1e5 : 1e4;
  const double global_theta = third && !rotates_alike ? 1e6 : local_theta;
  for (int64_t layer = 1; layer <= preset.layers; ++layer) {
    const bool global = layer % preset.global_period == 0;
    config.layers.push_back({.query_heads = preset.query_heads,
                             .kv_heads = preset.kv_heads,
                             .head_size = preset.head_size,
                             .window = global ? 0 : 512,
                             .rope = {.theta = global ? global_theta : local_theta},
                             .feed_forward_size = preset.feed_forward_size});
  }
  if (preset.family == Family::kQwen35 || preset.family == Family::kLfm2) return AsHybrid(config);
  return preset.family == Family::kGemma4 ? AsGemma4(config) : config;
}

}  // namespace

std::vector<std::string> PresetNames() {
  std::vector<std::string> names;
  names.reserve(kPresets.size());
  for (const Preset& preset : kPresets) names.emplace_back(preset.name);
  return names;
}

std::optional<ModelConfig> FindPreset(std::string_view name) {
  const auto* const preset = std::ranges::find(kPresets, name, &Preset::name);
  if (preset == kPresets.end()) return std::nullopt;
  return ToConfig(*preset);
}

ModelConfig LoadArchitecture(const std::string& preset_or_folder) {
  if (const std::optional<ModelConfig> preset = FindPreset(preset_or_folder)) return *preset;
  if (std::filesystem::is_directory(preset_or_folder)) return ReadHfConfig(preset_or_folder);
  std::string names;
  for (const std::string& name : PresetNames()) names += (names.empty() ? "" : ", ") + name;
  Fail<UsageError>("--arch {} is neither a folder with a config.json nor a preset ({})",
                   preset_or_folder, names);
}

}  // namespace lapidary
