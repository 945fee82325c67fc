#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>

#include "backprop/config.h"
#include "backprop/formats/hf_names.h"
#include "backprop/formats/settings.h"

namespace lapidary {

// The entries of `layer_types`.
inline constexpr const char* kLocalLayer = "sliding_attention";
inline constexpr const char* kGlobalLayer = "full_attention";

// Those of a block with attention and a gated feed-forward, as most families spell them.
inline constexpr auto kLlamaLinears = std::to_array<LinearName>({
    {.branch = "attention", .name = "query", .hf_branch = "self_attn", .hf_name = "q_proj"},
    {.branch = "attention", .name = "key", .hf_branch = "self_attn", .hf_name = "k_proj"},
    {.branch = "attention", .name = "value", .hf_branch = "self_attn", .hf_name = "v_proj"},
    {.branch = "attention", .name = "output", .hf_branch = "self_attn", .hf_name = "o_proj"},
    {.branch = "feed_forward", .name = "gate", .hf_branch = "mlp", .hf_name = "gate_proj"},
    {.branch = "feed_forward", .name = "up", .hf_branch = "mlp", .hf_name = "up_proj"},
    {.branch = "feed_forward", .name = "down", .hf_branch = "mlp", .hf_name = "down_proj"},
});

// A family as transformers defines it: what its code fixes, and what its config can set.
struct HfClass {
  Family family;
  std::string_view model_type;
  std::string_view architecture;
  // Those of the same model with towers for images or sound, if there is one. Its config holds the
  // text model's as `text_config`.
  std::string_view multimodal_type;
  std::string_view multimodal_architecture;
  bool gemma = false;  // Embeddings are scaled.
  double norm_gain_offset = 0;
  bool post_norms = false;
  bool qk_norm = false;
  bool qkv_bias = false;
  // Every linear layer that any of its blocks has. These are its LoRA targets.
  std::span<const LinearName> linears = kLlamaLinears;
  std::string_view own_defaults;

  // Every key that the class's arithmetic reads, and no other: as `stated`, or else its default.
  Json Complete(const Json& stated) const;
  // The architecture with a classifier's head.
  std::string ForClassification() const;
};

const HfClass& HfClassOf(Family family);

// The class of the text model inside, or null unless `settings` are a multimodal model's.
const HfClass* FindInnerClass(const Settings& settings);

// By model_type. Throws if that is unknown, or `architectures` is neither a causal language model
// nor a classifier.
const HfClass& FindHfClass(const Settings& settings);

}  // namespace lapidary
