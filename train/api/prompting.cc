#include "train/api/prompting.h"

#include <utility>

#include "train/api/lapidary.h"
#include "train/data/prompt_file.h"
#include "util/log.h"

namespace lapidary {

TextModel::TextModel(const LoadOptions& options)
    : run(ReadRunFacts(options.model)),
      runtime(options),
      source(ModelSource::Find(options.model, options.base_dtype, options.base_model)),
      tokenizer(Tokenizer::Load(source.tokenizer_folder())),
      dtype(options.dtype || source.config.classifier.present()
                ? runtime.dtype
                : DecodingDType(runtime.dtype, source)) {}

std::shared_ptr<TextModel> Load(LoadOptions options, const Callbacks& callbacks) {
  return RunAlone(options, callbacks, [&] {
    auto model = std::make_shared<TextModel>(options);
    model->KeepWeights();
    return model;
  });
}

std::shared_ptr<TextModel> ModelOf(const PromptingOptions& options) {
  if (!options.loaded) return std::make_shared<TextModel>(options);
  LoadOptions given = options;
  const OptionTable table = OptionTable::Of(given);
  for (const Option* option : table.Listed()) {
    Require<UsageError>(option->get() == option->default_value,
                        "the model is loaded already, so it is too late for {}: give that when you "
                        "load it",
                        SpellOption(option->key));
  }
  return options.loaded;
}

RunFacts RunOf(const PromptingOptions& options) {
  return options.loaded ? options.loaded->run : ReadRunFacts(options.model);
}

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
