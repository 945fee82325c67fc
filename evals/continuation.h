#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "evals/model_source.h"

namespace lapidary {

struct SamplingOptions {
  bool parse_special = false;
  std::optional<int64_t> max_tokens;
  double temperature = 0.8;
  uint64_t seed = 0;
};

// Gets the bytes of each token but the one that stops, as it comes.
using TextSink = std::function<void(std::string_view)>;

// Loads the model and continues the prompt, which gets a BOS token if the tokenizer adds one.
// Returns the new tokens: by default up to 256, but few past the length that the model knows.
std::vector<int32_t> ContinueText(Backend& backend, DType dtype, const ModelSource& source,
                                  std::string_view prompt, const SamplingOptions& options,
                                  const TextSink& on_text);

}  // namespace lapidary
