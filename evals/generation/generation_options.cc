#include "evals/generation/generation_options.h"

#include <algorithm>

#include "evals/generation/generator.h"
#include "evals/model_source.h"
#include "util/error.h"
#include "util/job.h"

namespace lapidary {

GenerationSettings GenerationOptions::For(const ModelSource& source) const {
  Require<UsageError>(std::ranges::count(stop_strings, "") == 0, "--stop has an empty text");
  const SamplingChoices own = ReadSamplingChoices(source.generation_folder());
  // Whoever narrows the draw wants one.
  const bool asks_to_sample = sampling.top_k || sampling.top_p || sampling.min_p;
  const double temperature = own.temperature.value_or(0);
  GenerationSettings settings;
  settings.sampling = {.repetition_penalty =
                           sampling.repetition_penalty.value_or(own.repetition_penalty.value_or(1)),
                       .suppressed_ids = ReadSuppressedIds(source.generation_folder()),
                       .temperature = sampling.temperature.value_or(
                           temperature == 0 && asks_to_sample ? 1 : temperature),
                       .top_k = sampling.top_k.value_or(own.top_k.value_or(0)),
                       .top_p = sampling.top_p.value_or(own.top_p.value_or(1)),
                       .min_p = sampling.min_p.value_or(own.min_p.value_or(0))};
  settings.stop_ids = source.config.eos_ids;
  settings.stop_strings = stop_strings;
  settings.scores_replies = scores_replies;
  settings.should_stop = StopRequested;
  return settings;
}

}  // namespace lapidary
