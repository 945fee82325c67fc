#include "train/data/judged_replies.h"

#include <algorithm>
#include <utility>

#include "backprop/batch/batch.h"
#include "evals/generation/continuation.h"

namespace lapidary {
namespace {

// Scores the replies from message number `first` on, or at least the last.
Example EncodeRepliesFrom(Chat chat, int64_t first, const ChatFormat& format, bool parse_special) {
  for (int64_t index = 0; index < std::min(first, std::ssize(chat.messages) - 1); ++index) {
    if (IsScoredReply(chat.messages[index])) chat.messages[index]["weight"] = 0;
  }
  return format.Encode(chat, {.parse_special = parse_special}).examples.back();
}

// Their common start is the prompt. Each ends with EOS, and so has a token of its own.
std::vector<Example> EncodeTextPair(const Record& record, const Tokenizer& tokenizer,
                                    bool parse_special) {
  std::vector<Example> pair;
  for (const Record* side : {&record, &record.rejected.at(0)}) {
    std::vector<int32_t> ids = EncodeOpening(tokenizer, side->text, parse_special);
    if (ids.back() != tokenizer.eos_id()) ids.push_back(tokenizer.eos_id());
    pair.push_back({.input_ids = ids, .labels = ids});
  }
  const std::vector<int32_t>& chosen = pair[0].input_ids;
  const int64_t common = std::ranges::mismatch(chosen, pair[1].input_ids).in1 - chosen.begin();
  for (Example& example : pair)
    std::fill_n(example.labels.begin(), std::max<int64_t>(common, 1), kUnscored);
  return pair;
}

}  // namespace

std::vector<Example> EncodeJudgedReplies(const Record& record, const Tokenizer* tokenizer,
                                         const ChatFormat* format, bool parse_special) {
  if (!record.chat && record.input_ids.empty())
    return EncodeTextPair(record, *tokenizer, parse_special);
  std::vector<const Record*> sides = {&record};
  for (const Record& rejected : record.rejected) sides.push_back(&rejected);
  std::vector<Example> examples;
  for (const Record* side : sides) {
    if (!record.chat) {
      examples.push_back({.input_ids = side->input_ids, .labels = side->labels});
      continue;
    }
    const auto& first = record.chat->messages.get_ref<const OrderedJson::array_t&>();
    const auto& last = sides.back()->chat.value().messages.get_ref<const OrderedJson::array_t&>();
    const int64_t common = std::ranges::mismatch(first, last).in1 - first.begin();
    examples.push_back(EncodeRepliesFrom(side->chat.value(), common, *format, parse_special));
  }
  return examples;
}

Example Mismatched(const Example& prompt, const Example& reply, int64_t length) {
  const std::span<const int32_t> asked = PromptOf(prompt);
  Example example = {.input_ids = {asked.begin(), asked.end()},
                     .labels = std::vector<int32_t>(asked.size(), kUnscored)};
  for (size_t index = PromptOf(reply).size();
       index < reply.input_ids.size() && std::ssize(example.input_ids) < length; ++index) {
    example.input_ids.push_back(reply.input_ids[index]);
    example.labels.push_back(reply.labels[index]);
  }
  return example;
}

}  // namespace lapidary
