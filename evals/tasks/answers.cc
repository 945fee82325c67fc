#include "evals/tasks/answers.h"

#include <algorithm>
#include <set>

#include "evals/tasks/json_answers.h"
#include "util/utf8.h"

namespace lapidary {

AnswerKind KindOfTexts(std::span<const std::string> answers) {
  constexpr size_t kFewLabels = 20;
  constexpr size_t kMostLabels = 1000;
  constexpr int64_t kLongestLabel = 80;
  const auto is_json = [](const std::string& text) { return ParseJsonAnswer(text).has_value(); };
  if (2 * std::ranges::count_if(answers, is_json) > std::ssize(answers)) return AnswerKind::kJson;

  const std::set<std::string_view> distinct(answers.begin(), answers.end());
  const auto is_short = [](std::string_view text) {
    return CountCharacters(text) <= kLongestLabel && text.find('\n') == std::string_view::npos;
  };
  if (distinct.size() == answers.size() || !std::ranges::all_of(distinct, is_short))
    return AnswerKind::kText;
  if (distinct.size() <= kFewLabels) return AnswerKind::kLabel;
  // The results of sums repeat too, but are no classes.
  const auto is_number = [](std::string_view text) {
    return text.find_first_not_of("-0123456789,.") == std::string_view::npos;
  };
  return distinct.size() <= std::min(kMostLabels, answers.size() / 2) &&
                 !std::ranges::all_of(distinct, is_number)
             ? AnswerKind::kLabel
             : AnswerKind::kText;
}

Json LabelPrediction(std::string_view prompt, std::string_view answer, std::string_view prediction,
                     std::optional<double> confidence) {
  Json judged = {{"prompt", prompt},
                 {"answer", answer},
                 {"prediction", prediction},
                 {"correct", prediction == answer}};
  if (confidence) judged["confidence"] = *confidence;
  return judged;
}

}  // namespace lapidary
