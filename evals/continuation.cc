#include "evals/continuation.h"

#include <algorithm>

#include "evals/generator.h"
#include "util/text/tokenizer.h"

namespace lapidary {

std::vector<int32_t> ContinueText(Backend& backend, DType dtype, const ModelSource& source,
                                  std::string_view prompt, const SamplingOptions& options,
                                  const TextSink& on_text) {
  const Tokenizer tokenizer = Tokenizer::Load(source.tokenizer_folder());
  std::vector<int32_t> input =
      tokenizer.Encode(tokenizer.WithoutLeadingBos(prompt), options.parse_special);
  if (tokenizer.bos_id() >= 0) input.insert(input.begin(), tokenizer.bos_id());
  // Without a BOS token, what comes before a document is the end of another.
  if (input.empty() && tokenizer.eos_id() >= 0) input = {tokenizer.eos_id()};

  const int64_t max_tokens = options.max_tokens.value_or(
      std::clamp<int64_t>(source.config.max_positions - std::ssize(input), 32, 256));
  return Generator(backend, dtype, source, std::ssize(input) + max_tokens)
      .Generate(input,
                {.max_tokens = max_tokens,
                 .temperature = options.temperature,
                 .random = Random(options.seed).Fork("sampling"),
                 .stop_ids = source.config.eos_ids},
                [&](int32_t token) { on_text(tokenizer.Decode({&token, 1})); });
}

}  // namespace lapidary
