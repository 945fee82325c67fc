#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "util/io/json.h"

namespace lapidary {

// What a task's right answers are, which decides its figures.
enum class AnswerKind : uint8_t { kChoice, kText, kLabel, kLabelSet, kJson, kCalls };

// Of answers that call no tool: kJson if most are JSON objects or lists, kLabel if they are short
// and few, and otherwise kText.
AnswerKind KindOfTexts(std::span<const std::string> answers);

// What a model made of some questions. All of a task's figures follow from this.
struct Answers {
  AnswerKind kind = AnswerKind::kText;
  // An object for each question, with the fields that docs/reference/evaluation.md lists for
  // --predictions. Each has at least "prompt", "answer", "prediction" and "correct".
  std::vector<Json> predictions;
};

// The object for one question, from a model that gives a label directly. `confidence` is its
// probability for that label.
Json LabelPrediction(std::string_view prompt, std::string_view answer, std::string_view prediction,
                     std::optional<double> confidence);

}  // namespace lapidary
