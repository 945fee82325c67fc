#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

#include "evals/decoder.h"
#include "util/io/json.h"

namespace lapidary {

// Gets each question's prediction, in order, as Answers holds it.
using PredictionSink = std::function<void(Json)>;

// For the opening of all prompts, one prompt, and one of its choices.
inline constexpr int64_t kFewestTaskSequences = 3;

// Questions with right answers, encoded for one model.
struct Task {
  int64_t questions = 0;
  CacheShape shape;  // Of the decoder that it needs.
  // Asks those from `first` up to `end`, or fewer if it is told to stop.
  std::function<void(Decoder&, int64_t first, int64_t end, const PredictionSink&)> run;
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
