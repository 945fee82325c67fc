#include "evals/generation/chat_model.h"

#include <algorithm>
#include <utility>

#include "evals/constraints/constraint.h"
#include "util/chat/chat.h"

namespace lapidary {

int64_t DefaultReplyTokens(const ChatFormat& format) {
  constexpr int64_t kAnswer = 512;
  constexpr int64_t kReasoning = 2048;
  return kAnswer + (format.reasoning().is_expected ? kReasoning : 0);
}

ModelConfig StoppingAfterReplies(ModelConfig config, const ChatFormat& format) {
  for (const int32_t id : format.stop_ids()) {
    if (std::ranges::count(config.eos_ids, id) == 0) config.eos_ids.push_back(id);
  }
  return config;
}

GenerationSettings ForReplies(GenerationSettings settings, const ChatFormat& format) {
  for (const int32_t id : format.stop_ids()) settings.stop_ids.push_back(id);
  std::ranges::copy(format.stop_strings(), std::back_inserter(settings.stop_strings));
  settings.shown_ids = format.shown_ids();
  settings.is_reply = true;
  return settings;
}

Example EncodeLastReply(Chat chat, const ChatFormat& format, bool parse_special) {
  for (size_t index = 0; index + 1 < chat.messages.size(); ++index) {
    if (IsScoredReply(chat.messages[index])) chat.messages[index]["weight"] = 0;
  }
  return format.Encode(chat, {.parse_special = parse_special}).examples.back();
}

ChatModel::ChatModel(Backend& backend, DType dtype, const ModelSource& source,
                     const Tokenizer& tokenizer, ChatFormat format, int64_t capacity,
                     GenerationOptions options)
    : format_(std::move(format)),
      options_(std::move(options)),
      rules_(options_, source, tokenizer, format_),
      loaded_(backend, dtype, source, {.length = capacity, .dtype = options_.kv_dtype}),
      generator_(loaded_.decoder, tokenizer, ForReplies(options_.For(source), format_)) {}

bool ChatModel::MakeRoom(Chat& chat) const {
  const int64_t capacity = loaded_.decoder.shape().length;
  const int64_t wanted =
      std::min(options_.max_tokens.value_or(DefaultReplyTokens(format_)), capacity / 4);
  OrderedJson& messages = chat.messages;
  const int64_t first = messages.at(0).at("role") == "system" ? 1 : 0;
  while (true) {
    const Prompt prompt = rules_.ToAnswer(chat);
    const int64_t room = capacity - std::ssize(prompt.tokens);
    const int64_t least = prompt.constraint ? prompt.constraint->fewest_tokens() : 1;
    if (room >= std::max(wanted, least) || std::ssize(messages) < first + 3) return room >= least;
    messages.erase(messages.begin() + first, messages.begin() + first + 2);
  }
}

Completion ChatModel::Answer(const Chat& chat, const TextSink& on_text) {
  Prompt prompt = rules_.ToAnswer(chat);
  prompt.max_tokens =
      options_.max_tokens.value_or(AtLeastEnough(DefaultReplyTokens(format_), prompt));
  prompt.random = Random(options_.seed).Fork("sampling").Fork(chat.messages.size());
  return generator_.Generate(prompt, on_text);
}

}  // namespace lapidary
