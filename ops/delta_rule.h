#pragma once

#include <array>

#include "ops/operand.h"

namespace lapidary {

// A row of the gated delta rule's input has each key head's query, then each key head's key, then
// each value head's value. A row of its gates has each value head's b, then each one's a.
struct DeltaHeads {
  static constexpr int64_t kMaxSize = 256;
  static constexpr double kEpsilon = 1e-6;

  int64_t key_heads = 0;
  int64_t value_heads = 0;  // A multiple of key_heads.
  int64_t key_size = 0;     // Each size is from 1 to kMaxSize.
  int64_t value_size = 0;

  constexpr int64_t group() const { return value_heads / key_heads; }
  constexpr int64_t QueryCol(int64_t key_head) const { return key_head * key_size; }
  constexpr int64_t KeyCol(int64_t key_head) const { return QueryCol(key_heads + key_head); }
  constexpr int64_t ValueCol(int64_t head) const { return KeyCol(key_heads) + head * value_size; }
  constexpr int64_t input_cols() const { return ValueCol(value_heads); }
  constexpr int64_t output_cols() const { return value_heads * value_size; }
  constexpr int64_t state_size() const { return key_size * value_size; }

  bool operator==(const DeltaHeads&) const = default;
};

// The gated delta rule. Value head j reads key head j / group, and has a state S of
// [key_size, value_size]. With unit(x) = x / sqrt(sum(x^2) + kEpsilon), each row in turn does:
//   q = unit(query) / sqrt(key_size),  k = unit(key),  beta = sigmoid(b)
//   g = -exp(log_rate) softplus(a + step_bias)
//   S = exp(g) S,  then S += k beta (value - S^T k)^T,  and output = S^T q
// Each document starts from S = 0, or from its row of `states`, where it leaves its last S.
struct DeltaRuleOp {
  static constexpr std::string_view kName = "DeltaRule";
  Matrix input;       // [rows, input_cols]; float
  Matrix gates;       // [rows, 2 * value_heads]; the type of input
  Matrix log_rate;    // [1, value_heads]; wide
  Matrix step_bias;   // [1, value_heads]; wide
  Matrix offsets;     // [1, documents + 1]; int32, rising from 0 to rows
  Matrix output;      // [rows, output_cols]; the type of input
  Matrix states;      // Optional: [any, value_heads * state_size]; wide
  Matrix state_rows;  // With states: [1, documents]; int32, distinct rows of it
  DeltaHeads heads;

  auto Operands() const {
    return std::to_array<Operand<DeltaRuleOp>>({
        {"input", &DeltaRuleOp::input, Access::kRead},
        {"gates", &DeltaRuleOp::gates, Access::kRead},
        {"log_rate", &DeltaRuleOp::log_rate, Access::kRead},
        {"step_bias", &DeltaRuleOp::step_bias, Access::kRead},
        {"offsets", &DeltaRuleOp::offsets, Access::kRead},
        {"output", &DeltaRuleOp::output, Access::kWrite},
        {"states", &DeltaRuleOp::states, Access::kUpdate},
        {"state_rows", &DeltaRuleOp::state_rows, Access::kRead},
    });
  }
  void Check() const;
};

// For documents that start from S = 0. It makes the states again, so nothing need be kept of them.
// The gradient of step_bias is the sum of the rows of a's.
struct DeltaRuleBackwardOp {
  static constexpr std::string_view kName = "DeltaRuleBackward";
  Matrix input;        // As in DeltaRuleOp
  Matrix gates;        // As in DeltaRuleOp
  Matrix log_rate;     // As in DeltaRuleOp
  Matrix step_bias;    // As in DeltaRuleOp
  Matrix offsets;      // As in DeltaRuleOp
  Matrix d_output;     // [rows, output_cols]; the type of input
  Matrix d_input;      // The shape and type of input
  Matrix d_gates;      // The shape and type of gates
  Matrix d_log_rates;  // [rows, value_heads]: each row's share of log_rate's gradient; wide
  DeltaHeads heads;
  int64_t longest = 0;  // No document has more rows. 0 if that is not known.

  auto Operands() const {
    return std::to_array<Operand<DeltaRuleBackwardOp>>({
        {"input", &DeltaRuleBackwardOp::input, Access::kRead},
        {"gates", &DeltaRuleBackwardOp::gates, Access::kRead},
        {"log_rate", &DeltaRuleBackwardOp::log_rate, Access::kRead},
        {"step_bias", &DeltaRuleBackwardOp::step_bias, Access::kRead},
        {"offsets", &DeltaRuleBackwardOp::offsets, Access::kRead},
        {"d_output", &DeltaRuleBackwardOp::d_output, Access::kRead},
        {"d_input", &DeltaRuleBackwardOp::d_input, Access::kWrite},
        {"d_gates", &DeltaRuleBackwardOp::d_gates, Access::kWrite},
        {"d_log_rates", &DeltaRuleBackwardOp::d_log_rates, Access::kWrite},
    });
  }
  void Check() const;
};

}  // namespace lapidary
