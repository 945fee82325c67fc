#include "evals/assistant.h"

#include <algorithm>
#include <utility>

#include "util/text/chat.h"

namespace lapidary {

ModelConfig StoppingAfterReplies(ModelConfig config, const ChatFormat& format) {
  const int32_t terminator = format.terminator_id();
  if (terminator >= 0 && std::ranges::count(config.eos_ids, terminator) == 0)
    config.eos_ids.push_back(terminator);
  return config;
}

Assistant::Assistant(Backend& backend, DType dtype, const ModelSource& source, Tokenizer tokenizer,
                     ChatFormat format, int64_t capacity)
    : tokenizer_(std::move(tokenizer)),
      format_(std::move(format)),
      stop_ids_(StoppingAfterReplies(source.config, format_).eos_ids),
      capacity_(capacity),
      generator_(backend, dtype, source, capacity) {}

bool Assistant::MakeRoom(Chat& chat, const SamplingOptions& options) const {
  const int64_t wanted = std::min(options.max_tokens.value_or(kDefaultMaxTokens), capacity_ / 4);
  OrderedJson& messages = chat.messages;
  const int64_t first = messages.at(0).at("role") == "system" ? 1 : 0;
  while (true) {
    const int64_t room = capacity_ - std::ssize(format_.EncodePrompt(chat, options.parse_special));
    if (room >= wanted || std::ssize(messages) < first + 3) return room > 0;
    messages.erase(messages.begin() + first, messages.begin() + first + 2);
  }
}

Reply Assistant::Answer(const Chat& chat, const SamplingOptions& options, const TextSink& on_text) {
  Reply reply;
  reply.token_ids = generator_.Generate(
      format_.EncodePrompt(chat, options.parse_special),
      {.max_tokens = options.max_tokens.value_or(kDefaultMaxTokens),
       .temperature = options.temperature,
       .random = Random(options.seed).Fork("sampling").Fork(chat.messages.size()),
       .stop_ids = stop_ids_},
      [&](int32_t token) {
        std::string piece = tokenizer_.Decode({&token, 1});
        // The space after a role's name is usually part of the reply's first token.
        if (reply.text.empty() && piece.starts_with(' ')) piece.erase(0, 1);
        reply.text += piece;
        if (on_text) on_text(piece);
      });
  reply.stopped =
      !reply.token_ids.empty() && std::ranges::count(stop_ids_, reply.token_ids.back()) > 0;
  return reply;
}

}  // namespace lapidary
