#include "evals/generator.h"

#include <algorithm>
#include <limits>

#include "backprop/formats/hf_config.h"
#include "evals/decoder.h"
#include "evals/sampling.h"
#include "util/error.h"

namespace lapidary {

Generator::Generator(Backend& backend, DType dtype, const ModelSource& source, int64_t capacity)
    : capacity_(capacity),
      suppressed_ids_(ReadSuppressedIds(source.generation_folder())),
      loaded_(backend, dtype, source,
              {.max_positions = capacity,
               .rehearse =
                   [&](Context& context, const Model& model) {
                     Decoder(context, model, capacity).Feed(std::vector<int32_t>(capacity));
                   },
               .remedy = "ask for fewer tokens, or use --dtype bf16"}) {}

std::vector<int32_t> Generator::Generate(std::span<const int32_t> prompt,
                                         const GenerationSettings& settings,
                                         const std::function<void(int32_t)>& on_token) {
  Require(std::ssize(prompt) <= capacity_,
          "the prompt has {} tokens, but there is room for {}: raise --seq-len", prompt.size(),
          capacity_);
  const int64_t max_tokens = std::min(settings.max_tokens, capacity_ - std::ssize(prompt));
  const Arena::Scope scope(loaded_.context.arena());
  Decoder decoder(loaded_.context, loaded_.model, capacity_);
  std::vector<int32_t> generated;
  while (std::ssize(generated) < max_tokens) {
    std::vector<double> logits =
        decoder.Feed(generated.empty() ? prompt : std::span<const int32_t>(generated).last(1));
    for (const int32_t id : suppressed_ids_) {
      if (id >= 0 && id < std::ssize(logits)) logits[id] = std::numeric_limits<double>::lowest();
    }
    const int32_t token =
        SampleToken(logits, settings.temperature, settings.random.Uniform(generated.size()));
    generated.push_back(token);
    if (std::ranges::count(settings.stop_ids, token) > 0) break;
    on_token(token);
  }
  return generated;
}

}  // namespace lapidary
