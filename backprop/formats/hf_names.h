#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "backprop/config.h"

namespace lapidary {

// What PEFT puts before the name of each tensor.
inline constexpr const char* kPeftPrefix = "base_model.model.";

// A linear layer within a block, in both spellings.
struct LinearName {
  std::string_view branch;
  std::string_view name;
  std::string_view hf_branch;
  std::string_view hf_name;

  std::string Path(int64_t layer) const;    // layers.3.attention.query
  std::string HfPath(int64_t layer) const;  // layers.3.self_attn.q_proj
};

inline constexpr auto kLinearNames = std::to_array<LinearName>({
    {.branch = "attention", .name = "query", .hf_branch = "self_attn", .hf_name = "q_proj"},
    {.branch = "attention", .name = "key", .hf_branch = "self_attn", .hf_name = "k_proj"},
    {.branch = "attention", .name = "value", .hf_branch = "self_attn", .hf_name = "v_proj"},
    {.branch = "attention", .name = "output", .hf_branch = "self_attn", .hf_name = "o_proj"},
    {.branch = "feed_forward", .name = "gate", .hf_branch = "mlp", .hf_name = "gate_proj"},
    {.branch = "feed_forward", .name = "up", .hf_branch = "mlp", .hf_name = "up_proj"},
    {.branch = "feed_forward", .name = "down", .hf_branch = "mlp", .hf_name = "down_proj"},
});

// The number N of a name that starts with "layers.N".
std::optional<int64_t> LayerOf(std::string_view name);

// The name that transformers gives the parameter, or PEFT if it is an adapter's, less PEFT's
// prefix.
std::string HfTensorName(const ModelConfig& config, std::string_view parameter);

// The name that a stored tensor has in the text model alone. There is none for the vision half of a
// multimodal model, or for the RoPE frequencies that old files hold, which follow from the config.
std::optional<std::string> TextModelName(std::string_view stored);

}  // namespace lapidary
