#include "train/run/sample.h"

#include <algorithm>

#include "evals/generation/chat_model.h"
#include "evals/generation/continuation.h"
#include "train/data/example_display.h"
#include "util/chat/chat.h"
#include "util/error.h"
#include "util/log.h"
#include "util/utf8.h"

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
                                     const ModelConfig& config, int64_t seq_len) {
  if (!corpus.has_text() || !codec.tokenizer || config.classifier.present()) return std::nullopt;
  Sample sample = {.tokenizer = *codec.tokenizer};
  sample.settings.stop_ids = config.eos_ids;
  if (!corpus.has_chats() || !codec.format) {
    sample.prompt.tokens = EncodeOpening(sample.tokenizer, "", false);
    sample.prompt.max_tokens = std::min(kSampleTokens, seq_len);
    sample.settings.sampling.temperature = 0.8;
    return sample;
  }
  std::optional<Chat> chat = corpus.FirstChat(Split::kValidation);
  if (!chat) chat = corpus.FirstChat(Split::kTrain);
  if (!chat || chat->messages.size() < 2) return std::nullopt;

  OrderedJson& messages = chat->messages;
  const auto reply =
      std::find_if(messages.begin() + 1, messages.end(),
                   [](const OrderedJson& message) { return message.at("role") == "assistant"; });
  if (reply == messages.end()) return std::nullopt;
  sample.wanted = ContentOf(*reply);
  messages.erase(reply, messages.end());
  sample.question = ContentOf(messages.back());
  try {
    sample.prompt.tokens = codec.format->EncodePrompt(*chat, corpus.parse_special());
  } catch (const Error&) {
    return std::nullopt;  // Under --skip-bad, it may be a chat that the template refused.
  }
  sample.prompt.max_tokens = kSampleTokens;
  sample.settings = ForReplies(sample.settings, *codec.format);
  if (std::ssize(sample.prompt.tokens) > seq_len) return std::nullopt;
  return sample;
}

std::optional<Completion> Sample::Draw(const Learner& learner) const {
  std::optional<Completion> completion;
  learner.ranks().OnMainRank([&] {
    const Arena::Scope scope(learner.context().arena());
    Decoder decoder(learner.context(), learner.model(), shape());
    try {
      completion = Generator(decoder, tokenizer, settings).Generate(prompt);
    } catch (const Error& error) {
      Log("there is no sample, since {}", error.what());
    }
  });
  return completion;
}

void Sample::Show(std::string_view heading, const std::optional<Completion>& completion) const {
  if (!completion) return;
  if (!question.empty()) LogText("prompt", question);
  if (!wanted.empty()) LogText("wanted", wanted);
  LogText(heading, completion->text, !completion->stopped);
}

}  // namespace lapidary
