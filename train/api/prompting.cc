#include "train/api/prompting.h"

#include <utility>

#include "evals/loaded_model.h"
#include "train/data/prompt_file.h"
#include "util/log.h"

namespace lapidary {

TextModel::TextModel(const InferenceOptions& options)
    : runtime(options),
      source(ModelSource::Find(options.model, options.base_dtype, options.base_model)),
      tokenizer(Tokenizer::Load(source.tokenizer_folder())),
      dtype(options.dtype ? runtime.dtype : DecodingDType(runtime.dtype, source)) {}

void LogSampling(const GenerationOptions& options, const ModelSource& source) {
  const double temperature = options.For(source).sampling.temperature;
  if (temperature > 0) {
    Log("sampling at temperature {} with seed {}; --temperature 0 always takes the likeliest token",
        temperature, options.seed);
  }
  std::string keys;
  for (const std::string& key : ReadUnappliedGenerationKeys(source.generation_folder()))
    keys += (keys.empty() ? "" : ", ") + key;
  if (!keys.empty())
    Log("settings in {} that only transformers applies: {}", kGenerationConfigFile, keys);
}

void MakeChats(TextPrompts& prompts, const std::string& system) {
  for (PromptText& text : prompts.texts) {
    std::optional<Chat> chat = AsChat(text);
    if (!chat) continue;
    AddSystemPrompt(*chat, system);
    text = std::move(*chat);
  }
}

int64_t DefaultPromptsAtOnce(const TextPrompts& prompts, const GenerationOptions& options) {
  const bool reasons = prompts.format && prompts.format->reasoning().is_expected;
  return reasons && !options.max_tokens ? 4 : 16;
}

}  // namespace lapidary
