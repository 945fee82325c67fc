#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "evals/loaded_model.h"
#include "util/random.h"

namespace lapidary {

struct GenerationSettings {
  int64_t max_tokens = 0;
  double temperature = 0;
  Random random{0};
  std::vector<int32_t> stop_ids;
};

// A loaded model that continues one run of tokens after another.
class Generator {
 public:
  // A prompt and its continuation may have `capacity` tokens together.
  Generator(Backend& backend, DType dtype, const ModelSource& source, int64_t capacity);

  // Goes on until max_tokens, the capacity or a stop token. Returns the new tokens, that one
  // included. `on_token` gets each other one as it comes.
  std::vector<int32_t> Generate(std::span<const int32_t> prompt, const GenerationSettings& settings,
                                const std::function<void(int32_t)>& on_token);

 private:
  int64_t capacity_;
  std::vector<int32_t> suppressed_ids_;
  LoadedModel loaded_;
};

}  // namespace lapidary
