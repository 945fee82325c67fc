#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "evals/generation/generator.h"
#include "evals/tasks/answers.h"
#include "evals/tasks/task.h"
#include "util/chat/chat.h"
#include "util/chat/chat_format.h"
#include "util/tokenizer/regex.h"

namespace lapidary {

struct MatchQuestion {
  // The indices of the messages that the model must write: each scored reply that calls a tool, and
  // the last message if it is a reply.
  std::vector<size_t> Turns() const;

  Chat chat;           // With its replies.
  std::string source;  // For messages.
};

// Leaves the chat as the prompt for the first of those turns, and returns that turn, if it has any.
std::optional<OrderedJson> TakeFirstAnswer(Chat& chat);

// Whether the last line of its answer gives the result as GSM8K does, so that numbers are compared.
bool EndsAsInGsm8k(const MatchQuestion& question);

inline constexpr std::string_view kNumberPattern = R"((?<!\d)-?\d(?:,?\d)*(?:\.\d+)?)";

// What is compared: the text without the spaces around it or, with a pattern, its last match. If
// that is a number, its commas and a fraction of zeros are left out.
std::optional<std::string> ExtractAnswer(std::string_view text,
                                         const std::optional<Regex>& pattern);

// kCalls if any question calls a tool, and otherwise as KindOfTexts says.
AnswerKind KindOfAnswers(const std::vector<MatchQuestion>& questions,
                         const std::optional<Regex>& pattern);

struct MatchRules {
  AnswerKind kind = AnswerKind::kText;
  std::optional<Regex> pattern;
  // By default, enough for any answer, and with a pattern at least 256. A reply that has begun to
  // reason by then may go on for 512 more, or 2,048 if the template knows of reasoning.
  std::optional<int64_t> max_tokens;
  GenerationSettings generation;
};

// Has the model reply greedily, and compares that with the answer. Reasoning in either is left out.
// An answer that is JSON is compared as a value.
// Each turn follows the record's own earlier ones, and a question is right if all of its turns are.
Task MakeMatchTask(const std::vector<MatchQuestion>& questions, const Tokenizer& tokenizer,
                   const ChatFormat& format, const MatchRules& rules, const TaskLimits& limits);

// The same comparison, for replies that are written elsewhere. Each question has one turn.
struct ReplyJudge {
  int64_t max_tokens = 0;  // As MatchRules has it, before any reasoning.
  std::function<Json(size_t question, const Completion& reply)> predict;
};
ReplyJudge MakeReplyJudge(const std::vector<MatchQuestion>& questions, const Tokenizer& tokenizer,
                          const ChatFormat& format, const MatchRules& rules,
                          const TaskLimits& limits);

}  // namespace lapidary
