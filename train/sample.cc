#include "train/sample.h"

#include <algorithm>

#include "evals/assistant.h"
#include "evals/continuation.h"
#include "train/data/example_display.h"
#include "util/error.h"
#include "util/log.h"
#include "util/text/utf8.h"

namespace lapidary {
namespace {

constexpr int64_t kSampleTokens = 64;

void LogText(std::string_view heading, std::string_view text, bool goes_on = false) {
  constexpr size_t kShownBytes = 320;
  const std::string_view shown = WholeCharacters(text, kShownBytes);
  Log("{:<9}{}{}", heading, ShowText(shown), goes_on || shown.size() < text.size() ? " ..." : "");
}

std::string ContentOf(const OrderedJson& message) {
  const auto content = message.find("content");
  return content != message.end() && content->is_string() ? content->get<std::string>() : "";
}

}  // namespace

std::optional<Sample> Sample::Choose(const Corpus& corpus, const TextCodec& codec,
                                     int64_t seq_len) {
  if (!corpus.has_text()) return std::nullopt;
  if (!corpus.has_chats() || !codec.format) return Sample{};
  std::optional<Chat> chat = corpus.FirstChat(Split::kValidation);
  if (!chat) chat = corpus.FirstChat(Split::kTrain);
  if (!chat || chat->messages.size() < 2) return std::nullopt;

  OrderedJson& messages = chat->messages;
  const auto reply =
      std::find_if(messages.begin() + 1, messages.end(),
                   [](const OrderedJson& message) { return message.at("role") == "assistant"; });
  if (reply == messages.end()) return std::nullopt;
  const std::string wanted = ContentOf(*reply);
  messages.erase(reply, messages.end());
  if (std::ssize(codec.format->EncodePrompt(*chat)) > seq_len) return std::nullopt;
  return Sample{
      .codec = codec, .prompt = chat, .parse_special = corpus.parse_special(), .wanted = wanted};
}

void Sample::Show(std::string_view heading, Backend& backend, DType dtype,
                  std::optional<DType> base_dtype, const std::string& model) const {
  const auto& [tokenizer, format] = codec;
  try {
    const ModelSource source = ModelSource::Find(model, base_dtype);
    if (!prompt || !tokenizer || !format) {
      LogText(heading, SampleText(backend, dtype, source, {.max_tokens = kSampleTokens}));
      return;
    }
    const int64_t capacity =
        std::ssize(format->EncodePrompt(*prompt, parse_special)) + kSampleTokens;
    const GenerationOptions greedy = {.sampling = {.temperature = 0},
                                      .parse_special = parse_special};
    const Completion reply =
        Assistant(backend, dtype, source, *tokenizer, *format, capacity, greedy).Answer(*prompt);
    LogText("prompt", ContentOf(prompt->messages.back()));
    if (!wanted.empty()) LogText("wanted", wanted);
    LogText(heading, reply.text, !reply.stopped);
  } catch (const Error& error) {
    Log("there is no sample, since {}", error.what());
  }
}

}  // namespace lapidary
