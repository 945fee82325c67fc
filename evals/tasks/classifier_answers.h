#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "evals/tasks/answers.h"
#include "evals/tasks/classifier.h"

// A classifier's results beside the right ones, in the form that a task's figures are made from.
namespace lapidary {

// Of a classifier with labels, rather than a number.
AnswerKind KindOfAnswers(const ClassifierConfig& classifier);

// One of Answers::predictions.
Json JudgeLabels(const ClassifierConfig& classifier, std::string_view text,
                 std::vector<std::string> right_labels, Classification result);

}  // namespace lapidary
