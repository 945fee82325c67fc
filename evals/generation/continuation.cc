#include "evals/generation/continuation.h"

#include <algorithm>
#include <utility>

#include "evals/generation/chat_model.h"
#include "evals/generation/reply_rules.h"
#include "evals/loaded_model.h"
#include "util/error.h"

namespace lapidary {
namespace {

Prompt Encode(const PromptText& text, const Tokenizer& tokenizer, const ReplyRules& rules,
              bool parse_special) {
  if (const auto* ids = std::get_if<std::vector<int32_t>>(&text)) return rules.ToContinue(*ids);
  if (const auto* plain = std::get_if<std::string>(&text))
    return rules.ToContinue(EncodeOpening(tokenizer, *plain, parse_special));
  return rules.ToAnswer(std::get<Chat>(text));
}

}  // namespace

std::vector<int32_t> EncodeOpening(const Tokenizer& tokenizer, std::string_view text,
                                   bool parse_special) {
  std::vector<int32_t> ids = tokenizer.Encode(tokenizer.WithoutLeadingBos(text), parse_special);
  if (tokenizer.bos_id() >= 0) ids.insert(ids.begin(), tokenizer.bos_id());
  // Without a BOS token, what comes before a document is the end of another.
  if (ids.empty() && tokenizer.eos_id() >= 0) ids = {tokenizer.eos_id()};
  return ids;
}

void ContinueTexts(Backend& backend, DType dtype, const ModelSource& source,
                   const Tokenizer& tokenizer, const TextPrompts& prompts,
                   const GenerationOptions& options,
                   const std::function<void(size_t, Completion)>& on_done,
                   const TextSink& on_text) {
  const auto& [texts, sources, format, batch_size] = prompts;
  CacheShape shape = {.sequences = std::clamp<int64_t>(std::ssize(texts), 1, batch_size),
                      .length = 1,
                      .dtype = options.kv_dtype};
  const int64_t usual_tokens = format ? DefaultReplyTokens(*format) : 256;
  const ReplyRules rules(options, source, tokenizer, format);
  std::vector<Prompt> encoded(texts.size());
  for (size_t index = 0; index < texts.size(); ++index) {
    if (std::holds_alternative<std::monostate>(texts[index])) continue;
    Prompt& prompt = encoded[index];
    try {
      prompt = Encode(texts[index], tokenizer, rules, options.parse_special);
      for (const int32_t id : prompt.tokens) {
        Require(id < source.config.vocab_size,
                "the prompt has the id {}, but the model has only {} tokens", id,
                source.config.vocab_size);
      }
    } catch (const Error& error) {
      if (sources.empty()) throw;
      Fail("{}: {}", sources[index], error.what());
    }
    const int64_t length = std::ssize(prompt.tokens);
    prompt.random = Random(options.seed).Fork("sampling").Fork(index);
    prompt.max_tokens = options.max_tokens.value_or(AtLeastEnough(
        std::clamp<int64_t>(source.config.max_positions - length, 32, usual_tokens), prompt));
    shape.length = std::max(shape.length, length + prompt.max_tokens);
  }
  GenerationSettings settings = options.For(source);
  if (format) settings = ForReplies(settings, *format);
  LoadedDecoder loaded(backend, dtype, source, shape);
  Generator(loaded.decoder, tokenizer, settings).Generate(encoded, on_done, on_text);
}

std::string SampleText(Backend& backend, DType dtype, const ModelSource& source,
                       const GenerationOptions& options, const TextSink& on_text) {
  std::string text;
  ContinueTexts(
      backend, dtype, source, Tokenizer::Load(source.tokenizer_folder()),
      {.texts = {std::string()}}, options,
      [&](size_t /*index*/, Completion completion) { text = std::move(completion.text); }, on_text);
  return text;
}

}  // namespace lapidary
