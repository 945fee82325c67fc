#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace lapidary {

// The label of a token that the loss ignores, as in Hugging Face data sets.
inline constexpr int32_t kUnscored = -100;

// What some objectives know of an example beside its tokens.
struct Guidance {
  // How much to favour the scored tokens. It is negative for a reply that is worse than usual.
  double merit = 0;
  double baseline = 0;  // What KTO measures a reply's gain against.
  // A row for each scored token, from a teacher or a reference: see Objective::frozen_row.
  std::string frozen_rows;

  bool operator==(const Guidance&) const = default;
};

// A run of at least two tokens that attend only to each other. Labels are unshifted: labels[i] is
// what the model should predict after input_ids[0..i), or kUnscored. So labels[0] is never used,
// the last id is never fed to the model, and the example fills input_ids.size() - 1 positions.
struct Example {
  std::vector<int32_t> input_ids;
  std::vector<int32_t> labels;
  // Only for a classifier: the numbers of its labels, or the one number to predict.
  std::vector<float> answer;
  Guidance guidance;

  bool operator==(const Example&) const = default;
};

}  // namespace lapidary
