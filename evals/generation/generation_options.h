#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "backprop/formats/hf_config.h"
#include "evals/generation/generator.h"
#include "evals/model_source.h"

namespace lapidary {

// What the user has asked for. What is left unset is the model's own choice, or else a default.
struct GenerationOptions {
  SamplingChoices sampling;
  std::optional<int64_t> max_tokens;
  std::vector<std::string> stop_strings;
  uint64_t seed = 0;
  bool parse_special = false;
  std::optional<DType> kv_dtype;

  GenerationSettings For(const ModelSource& source) const;
};

}  // namespace lapidary
