#include "evals/tasks/match_task.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "evals/generation/chat_model.h"
#include "evals/generation/generator.h"
#include "evals/tasks/json_answers.h"
#include "evals/tasks/marked_calls.h"
#include "evals/tasks/text_calls.h"
#include "evals/tasks/tool_calls.h"
#include "util/chat/chat_format.h"
#include "util/chat/reasoning.h"
#include "util/error.h"
#include "util/log.h"
#include "util/utf8.h"

namespace lapidary {
namespace {

// Tells a generated reply's reasoning from its answer. It goes by the tokens, since the tags may be
// control tokens, which a completion's text may lack.
class ReasonedReplies {
 public:
  ReasonedReplies(Tokenizer tokenizer, const ChatFormat& format);

  // Whether the prompt ends, or the reply starts, with the opening of a block of reasoning.
  bool Reasons(std::span<const int32_t> prompt, std::span<const int32_t> reply) const;
  // What follows the block, or all of it if there is none. Nothing if the block never closes.
  std::optional<Completion> Answer(std::span<const int32_t> prompt, const Completion& reply) const;

 private:
  std::string Spell(std::span<const int32_t> ids) const;
  // In the tokens' spelling, or 0.
  size_t FindBlockEnd(std::span<const int32_t> ids) const;

  Tokenizer tokenizer_;
  std::vector<int32_t> shown_ids_;
  std::vector<std::string> opens_;
  std::vector<std::string> closes_;
};

ReasonedReplies::ReasonedReplies(Tokenizer tokenizer, const ChatFormat& format)
    : tokenizer_(std::move(tokenizer)),
      shown_ids_(format.shown_ids()),
      opens_{format.reasoning().open, std::string(kThinkOpen)},
      closes_{format.reasoning().close, std::string(kThinkClose)} {
  std::erase(opens_, "");
  std::erase(closes_, "");
}

std::string ReasonedReplies::Spell(std::span<const int32_t> ids) const {
  std::string text;
  for (const int32_t id : ids) {
    if (id < tokenizer_.vocab_size()) text += tokenizer_.Spelling(id);
  }
  return text;
}

bool ReasonedReplies::Reasons(std::span<const int32_t> prompt,
                              std::span<const int32_t> reply) const {
  constexpr size_t kTagTokens = 64;
  const std::string before = Spell(prompt.last(std::min(prompt.size(), kTagTokens)));
  const std::string start = Spell(reply.first(std::min(reply.size(), kTagTokens)));
  return std::ranges::any_of(opens_, [&](const std::string& open) {
    return TrimmedEnd(before).ends_with(open) || Trimmed(start).starts_with(open);
  });
}

size_t ReasonedReplies::FindBlockEnd(std::span<const int32_t> ids) const {
  const std::string spelled = Spell(ids);
  for (const std::string& close : closes_) {
    // Where the template's own tag has a control token, the same letters are only text.
    const bool needs_control = close != kThinkClose && tokenizer_.CountControlStrings(close) > 0;
    const auto is_in_tag = [&](int32_t id) {
      return tokenizer_.IsControl(id) && close.find(tokenizer_.Spelling(id)) != std::string::npos;
    };
    if (needs_control && std::ranges::none_of(ids, is_in_tag)) continue;
    const size_t found = spelled.find(close);
    if (found != std::string::npos) return found + close.size();
  }
  return 0;
}

std::optional<Completion> ReasonedReplies::Answer(std::span<const int32_t> prompt,
                                                  const Completion& reply) const {
  const auto ids =
      std::span(reply.token_ids).first(reply.token_ids.size() - (reply.stopped ? 1 : 0));
  size_t to_skip = FindBlockEnd(ids);
  if (to_skip == 0) return Reasons(prompt, ids) ? std::nullopt : std::optional(reply);
  TextStream stream;
  Completion answer;
  for (const int32_t id : ids) {
    const size_t bytes = tokenizer_.Spelling(id).size();
    const std::string piece = TextOfToken(id, tokenizer_, shown_ids_);
    if (to_skip < piece.size()) answer.text += stream.Append(piece.substr(to_skip));
    if (to_skip < bytes) answer.token_ids.push_back(id);
    to_skip -= std::min(to_skip, bytes);
  }
  answer.text += stream.Finish();
  return answer;
}

// A model may have been taught to reason though its template knows nothing of that.
int64_t RoomToReason(const ChatFormat& format, int64_t max_tokens) {
  return std::max<int64_t>(format.reasoning().is_expected ? 2048 : 512, max_tokens);
}

// What a model's reply is compared with.
std::string AnswerIn(const OrderedJson& reply, const std::optional<Regex>& pattern) {
  const std::string content = reply.value("content", "");
  const std::string_view answer =
      SplitReasoning(content).value_or(ReasonedText{.answer = content}).answer;
  // An answer that is given bare need not have the form that replies do.
  return ExtractAnswer(answer, pattern).value_or(std::string(Trimmed(answer)));
}

class Matcher {
 public:
  Matcher(const std::vector<MatchQuestion>& questions, const Tokenizer& tokenizer,
          const ChatFormat& format, MatchRules rules, TaskLimits limits)
      : tokenizer_(tokenizer),
        format_(format),
        replies_(tokenizer, format),
        marks_(format.call_marks()),
        syntax_(format.call_syntax()),
        shown_ids_(format.shown_ids()),
        rules_(std::move(rules)),
        limits_(std::move(limits)) {
    for (const MatchQuestion& question : questions) {
      try {
        for (const size_t message : question.Turns()) AddTurn(question.chat, message);
      } catch (const Error& error) {
        Fail("{}: {}", question.source, error.what());
      }
      starts_.push_back(turns_.size());
    }
    AllotTokens();
  }
  Matcher(const Matcher&) = delete;
  Matcher& operator=(const Matcher&) = delete;

  int64_t longest() const { return longest_; }
  int64_t max_tokens() const { return prompts_.empty() ? 0 : prompts_.front().max_tokens; }

  Json Predict(size_t turn, const Completion& reply) const {
    Json prediction = Judge(turns_[turn], replies_.Answer(prompts_[turn].tokens, reply));
    prediction["prompt"] = turns_[turn].prompt;
    prediction["text"] = reply.text;
    return prediction;
  }

  void Run(Decoder& decoder, int64_t first, int64_t end, const PredictionSink& sink) const {
    bool is_abandoned = false;
    GenerationSettings settings = ForReplies(rules_.generation, format_);
    settings.should_stop = [&] {
      return is_abandoned = limits_.should_stop && limits_.should_stop();
    };
    int64_t question = first;
    int64_t cut = 0;
    Json earlier;
    const auto on_done = [&](size_t index, const Completion& reply) {
      if (is_abandoned) return;
      const size_t turn = starts_[first] + index;
      Json prediction = Predict(turn, reply);
      if (!reply.stopped &&
          (rules_.pattern || prediction["prediction"].is_null() || !turns_[turn].calls.is_null()))
        ++cut;
      if (turn + 1 < starts_[question + 1]) {
        earlier.push_back(std::move(prediction));
        return;
      }
      for (const Json& call : earlier) {
        if (call.at("correct") == false) prediction["correct"] = false;
      }
      if (!earlier.is_null()) prediction["earlier_calls"] = std::exchange(earlier, nullptr);
      ++question;
      sink(std::move(prediction));
    };
    Generator(decoder, tokenizer_, settings)
        .Generate(std::span(prompts_).subspan(starts_[first], starts_[end] - starts_[first]),
                  on_done);
    if (cut > 0) Log("replies that were cut off before the model stopped: {}", cut);
  }

 private:
  struct Turn {
    std::string prompt;  // The last message before it.
    std::string answer;  // What is compared, unless there are calls.
    OrderedJson calls;
    Chat history;        // Kept only beside calls.
    int64_t tokens = 0;  // Enough to write it.
  };

  void AddTurn(Chat chat, size_t message) {
    const OrderedJson reply = chat.messages.at(message);
    chat.messages.erase(chat.messages.begin() + static_cast<int64_t>(message), chat.messages.end());
    Prompt& prompt = prompts_.emplace_back();
    prompt.tokens = format_.EncodePrompt(chat, limits_.parse_special);
    Require(std::ssize(prompt.tokens) < limits_.length,
            "the prompt has {} tokens, but there is room for {}: raise --seq-len",
            prompt.tokens.size(), limits_.length);

    Turn& turn = turns_.emplace_back();
    const OrderedJson said = chat.messages.back().value("content", OrderedJson(""));
    turn.prompt = said.is_string() ? said.get<std::string>() : said.dump();
    turn.tokens = std::ssize(tokenizer_.Encode(reply.value("content", "")));
    if (reply.contains("tool_calls")) {
      turn.calls = reply.at("tool_calls");
      turn.history = std::move(chat);
      // The same values may be spaced more widely.
      turn.tokens += 2 * std::ssize(WriteCalls(turn, turn.calls).token_ids);
      if (!call_opening_) call_opening_ = CallOpening(turn.calls, RendererFor(turn));
      return;
    }
    turn.answer = AnswerIn(reply, rules_.pattern);
    if (ParseJsonAnswer(turn.answer)) turn.tokens *= 2;  // As for calls.
  }

  void AllotTokens() {
    constexpr int64_t kRoomToExplain = 256;
    constexpr int64_t kSlack = 8;  // For other spellings, spaces and the terminator.
    int64_t enough = rules_.pattern ? kRoomToExplain : 0;
    for (const Turn& turn : turns_) enough = std::max(enough, turn.tokens + kSlack);
    const int64_t max_tokens = rules_.max_tokens.value_or(enough);
    const int64_t more_tokens = rules_.max_tokens ? 0 : RoomToReason(format_, max_tokens);
    for (Prompt& prompt : prompts_) {
      prompt.max_tokens = max_tokens;
      longest_ = std::max(
          longest_, std::min(std::ssize(prompt.tokens) + max_tokens + more_tokens, limits_.length));
      const bool is_opened = replies_.Reasons(prompt.tokens, {});
      prompt.extension = [this, is_opened, more_tokens](std::span<const int32_t> written) {
        return is_opened || replies_.Reasons({}, written) ? more_tokens : 0;
      };
    }
  }

  // What training would teach the model to write for these calls.
  Completion WriteCalls(const Turn& turn, const OrderedJson& calls) const {
    Chat chat = turn.history;
    chat.messages.push_back({{"role", "assistant"}, {"content", ""}, {"tool_calls", calls}});
    Completion reply;
    reply.token_ids = EncodeLastReply(std::move(chat), format_, limits_.parse_special).labels;
    std::erase(reply.token_ids, kUnscored);
    for (const int32_t id : reply.token_ids) reply.text += TextOfToken(id, tokenizer_, shown_ids_);
    return reply;
  }

  CallRenderer RendererFor(const Turn& turn) const {
    return [this, &turn](const OrderedJson& calls) {
      const Completion reply = WriteCalls(turn, calls);
      return replies_.Answer({}, reply).value_or(reply).text;
    };
  }

  bool has_parser() const {
    return marks_ || syntax_ == CallSyntax::kParameterTags || syntax_ == CallSyntax::kPython;
  }

  Json CallsIn(const Completion& reply, const Turn& turn) const {
    if (!has_parser()) return FindJsonCalls(reply.text);
    if (marks_) return ReadMarkedCalls(reply.token_ids, tokenizer_, *marks_);
    return syntax_ == CallSyntax::kPython
               ? ReadPythonCalls(reply.text)
               : ReadTaggedCalls(reply.text, NamesAndArguments(turn.calls));
  }

  Json JudgeCallsIn(const Completion& reply, const Turn& turn) const {
    if (!has_parser())
      return JudgeCalls(reply.text, turn.calls, call_opening_.value_or(""), RendererFor(turn));
    const Json found = CallsIn(reply, turn);
    Json judged = JudgeCalls(NamesAndArguments(turn.calls), found);
    if (turn.calls.is_null() || judged.at("calls_correct") == true) return judged;
    // What training teaches is right too, though a template may write true as it does "true", or
    // leave out a string's escapes.
    return JudgeCalls(CallsIn(WriteCalls(turn, turn.calls), turn), found);
  }

  Json Judge(const Turn& turn, const std::optional<Completion>& given) const {
    Json judged = Json::object();
    if (rules_.kind == AnswerKind::kCalls || !turn.calls.is_null())
      judged = JudgeCallsIn(given.value_or(Completion()), turn);
    if (turn.calls.is_null()) {
      const std::optional<std::string> answer =
          given ? ExtractAnswer(given->text, rules_.pattern) : std::nullopt;
      judged["answer"] = turn.answer;
      judged["prediction"] = answer ? Json(*answer) : Json();
      judged["correct"] = answer == turn.answer;
      if (const std::optional<Json> as_json = JudgeJson(turn.answer, answer.value_or(""))) {
        // Beside calls, the fields are their arguments.
        if (rules_.kind != AnswerKind::kCalls) judged.update(*as_json);
        judged["correct"] = as_json->at("correct");
      }
      return judged;
    }
    Json prediction;
    if (given) prediction = CallsIn(*given, turn);
    if (given && prediction.empty()) prediction = Trimmed(given->text);
    judged["answer"] = NamesAndArguments(turn.calls);
    judged["prediction"] = prediction;
    judged["correct"] = judged.at("calls_correct");
    return judged;
  }

  Tokenizer tokenizer_;
  ChatFormat format_;
  ReasonedReplies replies_;
  std::optional<CallMarks> marks_;
  CallSyntax syntax_;
  std::vector<int32_t> shown_ids_;
  MatchRules rules_;
  TaskLimits limits_;
  std::optional<std::string> call_opening_;  // If any turn calls a tool.
  std::vector<Turn> turns_;
  std::vector<Prompt> prompts_;       // One for each turn.
  std::vector<size_t> starts_ = {0};  // Each question's first turn, and then the number of turns.
  int64_t longest_ = 1;
};

}  // namespace

std::vector<size_t> MatchQuestion::Turns() const {
  std::vector<size_t> turns;
  for (size_t index = 1; index < chat.messages.size(); ++index) {
    const OrderedJson& message = chat.messages[index];
    if (IsScoredReply(message) &&
        (message.contains("tool_calls") || index + 1 == chat.messages.size()))
      turns.push_back(index);
  }
  return turns;
}

std::optional<OrderedJson> TakeFirstAnswer(Chat& chat) {
  const std::vector<size_t> turns = MatchQuestion{.chat = chat}.Turns();
  if (turns.empty()) return std::nullopt;
  OrderedJson answer = std::move(chat.messages[turns.front()]);
  chat.messages.get_ref<OrderedJson::array_t&>().resize(turns.front());
  return answer;
}

bool EndsAsInGsm8k(const MatchQuestion& question) {
  const OrderedJson& content = question.chat.messages.back().at("content");
  const std::string_view answer =
      content.is_string() ? Trimmed(content.get_ref<const std::string&>()) : "";
  return answer.substr(answer.rfind('\n') + 1).starts_with("#### ");
}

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

AnswerKind KindOfAnswers(const std::vector<MatchQuestion>& questions,
                         const std::optional<Regex>& pattern) {
  std::vector<std::string> answers;
  for (const MatchQuestion& question : questions) {
    for (const size_t turn : question.Turns()) {
      const OrderedJson& reply = question.chat.messages[turn];
      if (reply.contains("tool_calls")) return AnswerKind::kCalls;
      answers.push_back(AnswerIn(reply, pattern));
    }
  }
  return KindOfTexts(answers);
}

Task MakeMatchTask(const std::vector<MatchQuestion>& questions, const Tokenizer& tokenizer,
                   const ChatFormat& format, const MatchRules& rules, const TaskLimits& limits) {
  constexpr int64_t kMostSequences = 32;
  const auto matcher = std::make_shared<const Matcher>(questions, tokenizer, format, rules, limits);
  const int64_t count = std::ssize(questions);
  return {
      .questions = count,
      .shape = {.sequences = std::min(count, limits.Sequences(matcher->longest(), kMostSequences)),
                .length = matcher->longest()},
      .run = std::bind_front(&Matcher::Run, matcher)};
}

ReplyJudge MakeReplyJudge(const std::vector<MatchQuestion>& questions, const Tokenizer& tokenizer,
                          const ChatFormat& format, const MatchRules& rules,
                          const TaskLimits& limits) {
  const auto matcher = std::make_shared<const Matcher>(questions, tokenizer, format, rules, limits);
  return {.max_tokens = matcher->max_tokens(),
          .predict = std::bind_front(&Matcher::Predict, matcher)};
}

}  // namespace lapidary
