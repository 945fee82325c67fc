#include "train/guides/rewards.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "evals/tasks/json_answers.h"
#include "evals/tasks/task_figures.h"
#include "util/error.h"
#include "util/job.h"
#include "util/log.h"
#include "util/records/record.h"

namespace lapidary {
namespace {

constexpr std::string_view kMatchReward = "match";
constexpr std::string_view kPatternReward = "pattern";
constexpr std::string_view kJsonReward = "json";

// Nothing if the function has thrown.
std::optional<std::vector<double>> CallReward(const Reward& function, const OrderedJson& record,
                                              std::span<const Completion> replies) {
  std::vector<std::string> texts;
  texts.reserve(replies.size());
  for (const Completion& reply : replies) texts.push_back(reply.text);
  std::optional<std::vector<double>> values;
  const auto call = [&] {
    std::vector<double> given = function.score(record, texts);
    Require(given.size() == replies.size() &&
                std::ranges::all_of(given, [](double value) { return std::isfinite(value); }),
            "the reward {} must give a finite number for each of the {} replies", function.name,
            replies.size());
    values = std::move(given);
  };
  Job::Current() != nullptr ? Job::Current()->CallBack(call) : call();
  return values;
}

}  // namespace

std::vector<std::string> ChooseRewards(const ObjectiveOptions& options) {
  std::set<std::string_view> taken;
  for (const std::string& name : options.rewards) {
    Require<UsageError>(name == kMatchReward || name == kPatternReward || name == kJsonReward,
                        "--reward is {}, but must be match, pattern or json", name);
    Require<UsageError>(taken.insert(name).second, "--reward has {} twice", name);
  }
  for (const Reward& function : options.reward_functions) {
    Require<UsageError>(function.score && std::isfinite(function.weight) &&
                            !function.name.empty() && taken.insert(function.name).second,
                        "each reward needs a function, a finite weight and a name of its own");
  }
  if (taken.empty()) return {std::string(kMatchReward)};
  return options.rewards;
}

Rewards::Rewards(const ObjectiveOptions& options, const std::optional<std::string>& pattern,
                 const Corpus& corpus, Tokenizer tokenizer, ChatFormat format,
                 std::span<const Dataset* const> splits)
    : corpus_(corpus),
      tokenizer_(std::move(tokenizer)),
      format_(std::move(format)),
      functions_(options.reward_functions),
      names_(ChooseRewards(options)) {
  if (pattern) rules_.pattern.emplace(*pattern, /*anchored=*/false);
  for (const Reward& function : functions_) names_.push_back(function.name);
  if (Uses(kMatchReward)) StudyAnswers(splits);
  Require<UsageError>(rules_.pattern || !Uses(kPatternReward), "--reward pattern needs --pattern");
}

bool Rewards::Uses(std::string_view name) const {
  return std::ranges::count(std::span(names_).first(names_.size() - functions_.size()), name) > 0;
}

MatchQuestion Rewards::QuestionOf(const Document& prompt) const {
  const Passage passage = PassageOf(prompt.labels);
  MatchQuestion question;
  question.chat = corpus_.Parse(passage).chat.value();
  question.source = corpus_.file(passage.file).path.string();
  std::optional<OrderedJson> answer = TakeFirstAnswer(question.chat);
  if (!answer)
    Fail(
        "{}: the prompt {} has no answer, which --reward match needs. Name the answers with "
        "--response-column, or choose --reward pattern or json",
        question.source, Excerpt(Json(question.chat.messages.back().at("content"))));
  question.chat.messages.push_back(std::move(*answer));
  return question;
}

ReplyJudge Rewards::JudgeOf(const std::vector<MatchQuestion>& questions) const {
  return MakeReplyJudge(questions, tokenizer_, format_, rules_,
                        {.length = INT32_MAX, .parse_special = corpus_.parse_special()});
}

void Rewards::StudyAnswers(std::span<const Dataset* const> splits) {
  constexpr int64_t kQuestionsAtOnce = 1024;
  for (const Dataset* split : splits) {
    for (int64_t first = 0; first < split->size(); first += kQuestionsAtOnce) {
      ThrowIfStopped();
      std::vector<MatchQuestion> questions;
      for (int64_t index = first; index < std::min(first + kQuestionsAtOnce, split->size());
           ++index)
        questions.push_back(QuestionOf(split->DocumentAt(index)));
      const bool is_first = answer_tokens_ == 0;
      if (is_first && !rules_.pattern && std::ranges::all_of(questions, EndsAsInGsm8k)) {
        Log("the answers end as GSM8K's do, so the last numbers are compared");
        rules_.pattern.emplace(std::string(kNumberPattern), /*anchored=*/false);
      }
      const AnswerKind kind = KindOfAnswers(questions, rules_.pattern);
      if (is_first || kind == AnswerKind::kCalls) rules_.kind = kind;
      answer_tokens_ = std::max(answer_tokens_, JudgeOf(questions).max_tokens);
    }
  }
}

std::optional<AnswerKind> Rewards::kind() const {
  return Uses(kMatchReward) ? std::optional(rules_.kind) : std::nullopt;
}

int64_t Rewards::DefaultReplyTokens() const {
  constexpr int64_t kUsualTokens = 256;
  constexpr int64_t kRoomForASentence = 32;
  constexpr int64_t kRoomToReason = 1024;
  const ReasoningHabits habits = format_.reasoning();
  return (Uses(kMatchReward) ? std::max(answer_tokens_, kRoomForASentence) : kUsualTokens) +
         (habits.is_expected && habits.is_allowed ? kRoomToReason : 0);
}

std::optional<std::vector<Json>> Rewards::Judge(const Document& prompt,
                                                std::span<const Completion> replies) const {
  std::vector<Json> verdicts(replies.size(), {{"reward", 0.0}, {"parts", Json::array()}});
  const auto add = [&](size_t reply, double value, double weight) {
    verdicts[reply]["reward"] = verdicts[reply]["reward"].get<double>() + weight * value;
    verdicts[reply]["parts"].push_back(value);
  };
  const ReplyJudge judge = Uses(kMatchReward) ? JudgeOf({QuestionOf(prompt)}) : ReplyJudge();
  for (size_t reply = 0; reply < replies.size(); ++reply) {
    const std::string& text = replies[reply].text;
    for (const std::string& name : std::span(names_).first(names_.size() - functions_.size())) {
      if (name == kMatchReward) {
        add(reply, Credit(verdicts[reply]["prediction"] = judge.predict(0, replies[reply])), 1);
      } else {
        const bool passes = name == kJsonReward ? ParseJsonAnswer(text).has_value()
                                                : ExtractAnswer(text, rules_.pattern).has_value();
        add(reply, passes ? 1 : 0, 1);
      }
    }
  }
  for (const Reward& function : functions_) {
    const std::optional<std::vector<double>> values = CallReward(
        function, ParseOrderedJson(PassageOf(prompt.labels).content, "a record"), replies);
    if (!values) return std::nullopt;
    for (size_t reply = 0; reply < replies.size(); ++reply)
      add(reply, (*values)[reply], function.weight);
  }
  return verdicts;
}

}  // namespace lapidary
