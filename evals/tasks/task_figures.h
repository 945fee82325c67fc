#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "evals/tasks/answers.h"
#include "evals/tasks/class_scores.h"

namespace lapidary {

struct Accuracy {
  int64_t correct = 0;
  int64_t count = 0;

  void Add(bool is_correct) {
    correct += is_correct ? 1 : 0;
    ++count;
  }

  double value() const { return static_cast<double>(correct) / static_cast<double>(count); }
  // Of the mean, from the sample's variance. One answer has none.
  std::optional<double> standard_error() const {
    if (count < 2) return std::nullopt;
    return std::sqrt(value() * (1 - value()) / static_cast<double>(count - 1));
  }
};

// A figure from 0 to 1, as JSON and as people name it.
struct ShareName {
  const char* key;
  const char* heading;
};

// All that a task can have, in the order in which they are shown.
inline constexpr auto kTaskShares = std::to_array<ShareName>({
    {"accuracy", "accuracy"},
    {"accuracy_norm", "normalised"},
    {"macro_f1", "macro-F1"},
    {"valid_json", "valid JSON"},
    {"field_accuracy", "right fields"},
    {"call_accuracy", "right calls"},
    {"name_accuracy", "right tools"},
    {"argument_accuracy", "right arguments"},
    {"confidence", "mean confidence"},
    {"calibration_error", "calibration error"},
});

// A question and what a model made of it, for people to read.
struct AnsweredQuestion {
  std::optional<int64_t> index;  // Of its record.
  std::string prompt;
  std::string answer;
  std::string reply;
  std::optional<double> confidence;
  std::optional<std::string> baseline_reply;
};
AnsweredQuestion ReadPrediction(const Json& prediction);

// The share of the questions that were answered rightly, and what else their kind allows.
struct TaskFigures : Accuracy {
  // The figure that best tells a better model from a worse one.
  const ShareName& metric_name() const;
  double metric() const { return shares.at(metric_name().key); }
  // The shares by their keys, with "task_" before each, as a run records them.
  Json ForRun() const;
  // Such as "accuracy 0.9000, macro-F1 0.8712".
  std::string Describe() const;

  Accuracy normalized;                   // Of choices by log-likelihood per character.
  std::map<std::string, double> shares;  // By the keys of kTaskShares.
  // Of labels, or of the tools that a turn calls.
  std::vector<ClassScore> classes;
  std::vector<Confusion> confusions;
  std::map<std::string, Accuracy> fields;  // Those of the right answers, or their calls' arguments.
  std::vector<AnsweredQuestion> worst;     // The worst first.
};

// 1 for a right answer. A wrong one earns up to a half, by the share that it passes of these:
// having each field, having its value, choosing the tools, and being valid JSON. A text goes by the
// share of it that the answer takes.
double Credit(const Json& prediction);

// There must be a prediction. A mistake is the worse the surer the model was of it, or the greater
// the share of its fields that are wrong.
TaskFigures ScoreAnswers(const Answers& answers, int64_t most_worst);

}  // namespace lapidary
