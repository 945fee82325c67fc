#include "evals/tasks/classifier_answers.h"

#include <algorithm>

namespace lapidary {

AnswerKind KindOfAnswers(const ClassifierConfig& classifier) {
  return classifier.kind == ClassifierKind::kOneLabel ? AnswerKind::kLabel : AnswerKind::kLabelSet;
}

Json JudgeLabels(const ClassifierConfig& classifier, std::string_view text,
                 std::vector<std::string> right_labels, Classification result) {
  if (classifier.kind == ClassifierKind::kOneLabel)
    return LabelPrediction(text, right_labels.at(0), result.labels.at(0), result.confidence);
  std::ranges::sort(right_labels);
  std::ranges::sort(result.labels);
  return {{"prompt", text},
          {"answer", right_labels},
          {"prediction", result.labels},
          {"correct", result.labels == right_labels},
          {"confidence", result.confidence.value_or(0)}};
}

}  // namespace lapidary
