// The recurrence as its contract states it, a row at a time.

#include <cmath>
#include <vector>

#include "ops/reference/eigen.h"
#include "ops/reference/ops.h"

namespace lapidary::reference {
namespace {

using RowVector = Eigen::RowVectorXd;

double Logistic(double x) { return 1 / (1 + std::exp(-x)); }

double SoftLength(const RowVector& x) { return std::sqrt(x.squaredNorm() + DeltaHeads::kEpsilon); }

RowVector UnitBackward(const RowVector& x, const RowVector& d_unit) {
  const double length = SoftLength(x);
  return (d_unit - x * (x.dot(d_unit) / (length * length))) / length;
}

// What one value head reads in one row.
struct DeltaStep {
  template <typename Op>
  DeltaStep(const Op& op, int64_t row, int64_t head)
      : query(View(op.input).row(row).segment(op.heads.QueryCol(head / op.heads.group()),
                                              op.heads.key_size)),
        key(View(op.input).row(row).segment(op.heads.KeyCol(head / op.heads.group()),
                                            op.heads.key_size)),
        value(View(op.input).row(row).segment(op.heads.ValueCol(head), op.heads.value_size)),
        q(query / SoftLength(query) / std::sqrt(op.heads.key_size)),
        k(key / SoftLength(key)),
        beta(Logistic(Row(op.gates, row)[head])),
        rate(std::exp(Row(op.log_rate, 0)[head])),
        a(Row(op.gates, row)[op.heads.value_heads + head] + Row(op.step_bias, 0)[head]),
        g(-rate * (std::max(a, 0.0) + std::log1p(std::exp(-std::abs(a))))) {}

  Dense After(const Dense& state) const {
    const Dense decayed = std::exp(g) * state;
    return decayed + k.transpose() * (beta * (value - k * decayed));
  }

  RowVector query;
  RowVector key;
  RowVector value;
  RowVector q;
  RowVector k;
  double beta;
  double rate;
  double a;  // With its bias.
  double g;
};

// Calls use(document, its first row, its end, value head).
template <typename Op, typename Use>
void ForEachDocumentAndHead(const Op& op, const Use& use) {
  const std::span offsets(op.offsets.template Row<int32_t>(0), op.offsets.cols);
  Require(
      offsets.front() == 0 && offsets.back() == op.input.rows && std::ranges::is_sorted(offsets),
      "{}: offsets must rise from 0 to {}", Op::kName, op.input.rows);
  for (int64_t document = 0; document + 1 < op.offsets.cols; ++document) {
    for (int64_t head = 0; head < op.heads.value_heads; ++head)
      use(document, offsets[document], offsets[document + 1], head);
  }
}

// `d_state` enters as the gradient of the state after the row, and leaves as that of `before`.
void StepBackward(const DeltaRuleBackwardOp& op, int64_t row, int64_t head, const Dense& before,
                  Dense& d_state) {
  const DeltaHeads& heads = op.heads;
  const DeltaStep step(op, row, head);
  const RowVector d_output =
      View(op.d_output).row(row).segment(head * heads.value_size, heads.value_size);
  const Dense decayed = std::exp(step.g) * before;
  const RowVector surprise = step.value - step.k * decayed;

  const RowVector d_q = d_output * step.After(before).transpose();
  d_state += step.q.transpose() * d_output;
  const RowVector d_change = step.k * d_state;
  const RowVector d_value = step.beta * d_change;
  const RowVector d_k = step.beta * surprise * d_state.transpose() - d_value * decayed.transpose();
  d_state -= step.k.transpose() * d_value;
  const double d_g = d_state.cwiseProduct(decayed).sum();
  d_state *= std::exp(step.g);

  DenseView d_input = View(op.d_input);
  d_input.row(row).segment(heads.QueryCol(head / heads.group()), heads.key_size) +=
      UnitBackward(step.query, d_q / std::sqrt(heads.key_size));
  d_input.row(row).segment(heads.KeyCol(head / heads.group()), heads.key_size) +=
      UnitBackward(step.key, d_k);
  d_input.row(row).segment(heads.ValueCol(head), heads.value_size) = d_value;
  Row(op.d_gates, row)[head] = d_change.dot(surprise) * step.beta * (1 - step.beta);
  Row(op.d_gates, row)[heads.value_heads + head] = -d_g * step.rate * Logistic(step.a);
  Row(op.d_log_rates, row)[head] = d_g * step.g;
}

}  // namespace

void Execute(const DeltaRuleOp& op) {
  const DeltaHeads& heads = op.heads;
  ForEachDocumentAndHead(op, [&](int64_t document, int64_t first, int64_t end, int64_t head) {
    Dense fresh = Dense::Zero(heads.key_size, heads.value_size);
    double* place = fresh.data();
    if (op.states.present()) {
      const int64_t row =
          IndexAt(op.state_rows, document, op.states.rows, DeltaRuleOp::kName, "state_rows");
      place = op.states.Row<double>(row) + head * heads.state_size();
    }
    Eigen::Map<Dense> state(place, heads.key_size, heads.value_size);
    for (int64_t row = first; row < end; ++row) {
      const DeltaStep step(op, row, head);
      state = step.After(state);
      View(op.output).row(row).segment(head * heads.value_size, heads.value_size) = step.q * state;
    }
  });
}

void Execute(const DeltaRuleBackwardOp& op) {
  View(op.d_input).setZero();
  ForEachDocumentAndHead(op, [&](int64_t /*document*/, int64_t first, int64_t end, int64_t head) {
    Dense d_state = Dense::Zero(op.heads.key_size, op.heads.value_size);
    std::vector<Dense> states = {d_state};  // Before each row.
    for (int64_t row = first; row + 1 < end; ++row)
      states.push_back(DeltaStep(op, row, head).After(states.back()));
    for (int64_t row = end; row-- > first;)
      StepBackward(op, row, head, states[row - first], d_state);
  });
}

}  // namespace lapidary::reference
