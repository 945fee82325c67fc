#include "evals/match_task.h"

#include <algorithm>
#include <memory>

#include "evals/assistant.h"
#include "evals/reasoned_reply.h"
#include "util/error.h"
#include "util/log.h"
#include "util/text/reasoning.h"
#include "util/text/utf8.h"

namespace lapidary {
namespace {

struct Encoded {
  std::vector<Prompt> prompts;
  std::vector<std::string> answers;
  std::optional<Regex> pattern;
};

int64_t DefaultMaxTokens(const std::vector<MatchQuestion>& questions, const Tokenizer& tokenizer,
                         bool has_pattern) {
  constexpr int64_t kRoomToExplain = 256;
  constexpr int64_t kSlack = 8;  // For other spellings, spaces and the terminator.
  int64_t most = has_pattern ? kRoomToExplain : 0;
  for (const MatchQuestion& question : questions)
    most = std::max(most, std::ssize(tokenizer.Encode(question.answer)) + kSlack);
  return most;
}

// A model may have been taught to reason though its template knows nothing of that.
int64_t RoomToReason(const ChatFormat& format, int64_t max_tokens) {
  return std::max<int64_t>(format.reasoning().is_expected ? 2048 : 512, max_tokens);
}

}  // namespace

std::optional<std::string> ExtractAnswer(std::string_view text,
                                         const std::optional<Regex>& pattern) {
  if (!pattern) return std::string(Trimmed(text));
  const std::optional<std::string_view> found = pattern->FindLast(text);
  if (!found) return std::nullopt;
  std::string answer(Trimmed(*found));
  if (answer.find_first_not_of("-0123456789,.") != std::string::npos) return answer;
  std::erase(answer, ',');
  const size_t last = answer.find_last_not_of('0');
  if (last != std::string::npos && last == answer.find('.')) answer.resize(last);
  return answer;
}

Task MakeMatchTask(const std::vector<MatchQuestion>& questions, const Tokenizer& tokenizer,
                   const ChatFormat& format, const MatchRules& rules, const TaskLimits& limits) {
  constexpr int64_t kMostSequences = 32;
  const int64_t max_tokens =
      rules.max_tokens.value_or(DefaultMaxTokens(questions, tokenizer, rules.pattern.has_value()));
  const int64_t more_tokens = rules.max_tokens ? 0 : RoomToReason(format, max_tokens);
  const auto replies = std::make_shared<const ReasonedReplies>(tokenizer, format.reasoning());
  const auto encoded = std::make_shared<Encoded>();
  encoded->pattern = rules.pattern;
  int64_t longest = 1;
  for (const auto& [chat, reference, source] : questions) {
    Prompt prompt = {.max_tokens = max_tokens};
    try {
      prompt.tokens = format.EncodePrompt(chat, limits.parse_special);
    } catch (const Error& error) {
      Fail("{}: {}", source, error.what());
    }
    Require(std::ssize(prompt.tokens) < limits.length,
            "{}: the prompt has {} tokens, but there is room for {}: raise --seq-len", source,
            prompt.tokens.size(), limits.length);
    longest = std::max(
        longest, std::min(std::ssize(prompt.tokens) + max_tokens + more_tokens, limits.length));
    const bool is_opened = replies->Reasons(prompt.tokens, {});
    prompt.extension = [replies, is_opened, more_tokens](std::span<const int32_t> written) {
      return is_opened || replies->Reasons({}, written) ? more_tokens : 0;
    };
    encoded->prompts.push_back(std::move(prompt));
    const std::string_view answer =
        SplitReasoning(reference).value_or(ReasonedText{.answer = reference}).answer;
    // An answer that is given bare need not have the form that replies do.
    encoded->answers.push_back(
        ExtractAnswer(answer, rules.pattern).value_or(std::string(Trimmed(answer))));
  }

  const GenerationSettings settings = ForReplies(rules.generation, format);
  const auto run = [encoded, replies, tokenizer, settings, should_stop = limits.should_stop](
                       Decoder& decoder, int64_t first, int64_t end, const PredictionSink& sink) {
    TaskScore total;
    int64_t cut = 0;
    GenerationSettings stoppable = settings;
    stoppable.should_stop = [&] { return total.is_abandoned = should_stop && should_stop(); };
    Generator(decoder, tokenizer, stoppable)
        .Generate(std::span(encoded->prompts).subspan(first, end - first),
                  [&](size_t index, const Completion& reply) {
                    if (total.is_abandoned) return;
                    const std::string& answer = encoded->answers[first + index];
                    std::optional<std::string> given =
                        replies->Answer(encoded->prompts[first + index].tokens, reply);
                    if (!reply.stopped && (encoded->pattern || !given)) ++cut;
                    if (given) given = ExtractAnswer(*given, encoded->pattern);
                    total.accuracy.Add(given == answer);
                    if (!sink) return;
                    sink({{"answer", answer},
                          {"prediction", given ? Json(*given) : Json()},
                          {"correct", given == answer},
                          {"text", reply.text}});
                  });
    if (cut > 0) Log("replies that were cut off before the model stopped: {}", cut);
    return total;
  };
  const int64_t count = std::ssize(questions);
  return {.questions = count,
          .shape = {.sequences = std::min(count, limits.Sequences(longest, kMostSequences)),
                    .length = longest},
          .run = run};
}

}  // namespace lapidary
