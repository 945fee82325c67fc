#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "backprop/config.h"
#include "backprop/weights/parameter.h"

namespace lapidary {

// What PEFT puts before the name of each tensor.
inline constexpr const char* kPeftPrefix = "base_model.model.";

// A linear layer within a block, in both spellings.
struct LinearName {
  std::string_view branch;
  std::string_view name;
  std::string_view hf_branch;  // Empty if it belongs to the block itself.
  std::string_view hf_name;
  bool is_usual = true;  // As a LoRA target.

  std::string Path(int64_t layer) const;    // layers.3.attention.query
  std::string HfPath(int64_t layer) const;  // layers.3.self_attn.q_proj
  // False if it belongs to another mixer.
  bool SuitsMixer(Mixer mixer) const;
};

// The number N of a name that starts with "layers.N".
std::optional<int64_t> LayerOf(std::string_view name);

// The name that transformers gives the parameter, or PEFT if it is an adapter's, less PEFT's
// prefix.
std::string HfTensorName(const ModelConfig& config, std::string_view parameter);

// Throws unless each has such a name to itself, so that no run finds out only when it saves.
void RequireHfNames(const ModelConfig& config, std::span<const Parameter> parameters);

// The name that a stored tensor has in the text model alone. There is none for the towers of a
// multimodal model, for Qwen3.5's head that predicts further tokens, or for the RoPE frequencies
// that old files hold, which follow from the config.
std::optional<std::string> TextModelName(std::string_view stored);
// The reverse, for a multimodal model.
std::string MultimodalName(std::string text_model_name);

// Whether the text model's tensor would make keys or values in a layer that borrows them. Some
// files have such tensors, and nothing reads them.
bool IsDeadTensor(const ModelConfig& config, std::string_view name);

}  // namespace lapidary
