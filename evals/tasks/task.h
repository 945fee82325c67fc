#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <optional>

#include "evals/decoder.h"
#include "util/io/json.h"

namespace lapidary {

struct Accuracy {
  int64_t correct = 0;
  int64_t count = 0;

  void Add(bool is_correct) { *this += {.correct = is_correct ? 1 : 0, .count = 1}; }
  Accuracy& operator+=(const Accuracy& other) {
    correct += other.correct;
    count += other.count;
    return *this;
  }

  double value() const { return static_cast<double>(correct) / static_cast<double>(count); }
  // Of the mean, from the sample's variance. One answer has none.
  std::optional<double> standard_error() const {
    if (count < 2) return std::nullopt;
    return std::sqrt(value() * (1 - value()) / static_cast<double>(count - 1));
  }
};

struct TaskScore {
  Accuracy accuracy;
  Accuracy normalized;        // Of choices by log-likelihood per character. Other tasks count none.
  bool is_abandoned = false;  // It was told to stop, so only some of the questions are counted.
};

// Gets each question's prediction, in order.
using PredictionSink = std::function<void(const Json&)>;

// For the opening of all prompts, one prompt, and one of its choices.
inline constexpr int64_t kFewestTaskSequences = 3;

// Questions with right answers, encoded for one model.
struct Task {
  int64_t questions = 0;
  CacheShape shape;  // Of the decoder that it needs.
  // Asks those from `first` up to `end`.
  std::function<TaskScore(Decoder&, int64_t first, int64_t end, const PredictionSink&)> run;
};

// How much a task may ask of a model.
struct TaskLimits {
  int64_t length = 0;      // Tokens in a question with its answer.
  int64_t batch_size = 0;  // Sequences at once; 0 for as many as make a cache of moderate size.
  bool parse_special = false;
  std::function<bool()> should_stop;  // If set, it is asked between the task's steps.

  int64_t Sequences(int64_t longest, int64_t most) const {
    constexpr int64_t kCachedTokens = 1 << 14;
    return batch_size > 0 ? batch_size : std::clamp<int64_t>(kCachedTokens / longest, 1, most);
  }
};

}  // namespace lapidary
