#include <algorithm>
#include <limits>

#include "ops/attention_mask.h"
#include "ops/reference/eigen.h"
#include "ops/reference/ops.h"

namespace lapidary::reference {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

// One head of one query, and the run of keys that it sees unless a mask hides them.
struct Query {
  int64_t sequence;
  int64_t index;        // Within the sequence, as is the next.
  int64_t first_index;  // Of the run.
  int64_t row;
  int64_t head;
  int64_t kv_head;
  int64_t first_key;
  int64_t keys;

  // Its part of a matrix with a row per query, and `size` columns per head.
  auto Own(const Matrix& matrix, int64_t size) const {
    return Row(matrix.Cols(head * size, size), row).matrix();
  }
  // The same of a matrix with a row per key.
  DenseView Seen(const Matrix& matrix, int64_t size) const {
    return View(matrix.Cols(kv_head * size, size).Rows(first_key, keys));
  }
};

const int32_t* CheckedOffsets(const Matrix& offsets, int64_t rows, std::string_view op,
                              std::string_view operand) {
  const int32_t* values = offsets.Row<int32_t>(0);
  Require(values[0] == 0 && values[offsets.cols - 1] == rows &&
              std::is_sorted(values, values + offsets.cols),
          "{}: {} must rise from 0 to {}", op, operand, rows);
  return values;
}

template <typename Body>
void ForEachQuery(const AttentionOp& op, std::string_view name, const Body& body) {
  const AttentionSettings& settings = op.settings;
  const int32_t* queries = CheckedOffsets(op.query_offsets, op.query.rows, name, "query_offsets");
  const int32_t* keys = CheckedOffsets(op.key_offsets, op.key.rows, name, "key_offsets");
  for (int64_t sequence = 0; sequence < op.sequences(); ++sequence) {
    const int64_t m = queries[sequence + 1] - queries[sequence];
    const int64_t n = keys[sequence + 1] - keys[sequence];
    for (int64_t head = 0; head < settings.query_heads; ++head) {
      for (int64_t i = 0; i < m; ++i) {
        const int64_t p = i + n - m;
        const int64_t end = settings.causal ? std::max<int64_t>(p + 1, 0) : n;
        const int64_t count = settings.window > 0 ? std::min(end, settings.window) : end;
        body(Query{.sequence = sequence,
                   .index = i,
                   .first_index = end - count,
                   .row = queries[sequence] + i,
                   .head = head,
                   .kv_head = head / (settings.query_heads / settings.kv_heads),
                   .first_key = keys[sequence] + end - count,
                   .keys = count});
      }
    }
  }
}

// z before the masks, over the run.
Vector Scores(const AttentionOp& op, const Query& query) {
  const double softcap = op.settings.softcap;
  Vector z = query.Own(op.query, op.head_size()) * query.Seen(op.key, op.head_size()).transpose();
  z *= op.settings.scale;
  if (softcap > 0) z = softcap * (z / softcap).tanh();
  return z;
}

// What the masks add to the run's key number `key`.
double Bias(const AttentionOp& op, const Query& query, int64_t key) {
  if (op.key_mask.present() && op.key_mask.Row<int32_t>(0)[query.first_key + key] == 0)
    return kHidden;
  const MaskLayout& layout = op.settings.mask_layout;
  const int64_t row = query.sequence * layout.sequence_rows + query.head * layout.head_rows +
                      query.index * layout.query_rows;
  const int64_t col = query.first_index + key - layout.free_keys;
  if (!op.mask.present() || col < 0) return 0;
  if (row >= op.mask.rows || col >= op.mask.cols) return kHidden;
  if (op.mask.dtype == DType::kI32) return op.mask.Row<int32_t>(row)[col] == 0 ? kHidden : 0;
  const double bias = op.mask.Row<double>(row)[col];
  return bias <= kHidingBias ? kHidden : bias;
}

Vector Masked(const AttentionOp& op, const Query& query, Vector z) {
  for (int64_t key = 0; key < query.keys; ++key) z[key] += Bias(op, query, key);
  return z;
}

Vector Probabilities(const Vector& z, double log_sum_exp) {
  return (z == kHidden).select(0, (z - log_sum_exp).exp());
}

Vector Kept(const AttentionDropout& dropout, const Query& query) {
  const DropoutRow random = dropout.Row(query.sequence, query.head, query.index);
  Vector kept(query.keys);
  for (int64_t key = 0; key < query.keys; ++key) {
    const bool dropped = random.Bits(query.first_index + key) < dropout.threshold();
    kept[key] = dropped ? 0 : 1 / (1 - dropout.rate);
  }
  return kept;
}

}  // namespace

void Execute(const AttentionOp& op) {
  const int64_t value_size = op.value_size();
  if (op.weights.present()) View(op.weights).setZero();
  ForEachQuery(op, AttentionOp::kName, [&](const Query& query) {
    const Vector z = Masked(op, query, Scores(op, query));
    const double log_sum_exp = (z == kHidden).all() ? kHidden : LogSumExp(z);
    const Vector weights = Probabilities(z, log_sum_exp) * Kept(op.settings.dropout, query);
    Row(op.log_sum_exp, query.head)[query.row] = log_sum_exp;
    query.Own(op.output, value_size).noalias() =
        weights.matrix() * query.Seen(op.value, value_size);
    for (int64_t key = 0; key < query.keys && query.first_index + key < op.weighed_keys(); ++key)
      query.Own(op.weights, op.weighed_keys())[query.first_index + key] = weights[key];
  });
}

void Execute(const AttentionBackwardOp& op) {
  const AttentionOp forward = op.forward();
  const int64_t head_size = forward.head_size();
  const int64_t value_size = forward.value_size();
  View(op.d_key).setZero();
  View(op.d_value).setZero();
  ForEachQuery(forward, AttentionBackwardOp::kName, [&](const Query& query) {
    const auto d_output = query.Own(op.d_output, value_size);
    const Vector z = Scores(forward, query);
    const Vector p =
        Probabilities(Masked(forward, query, z), Row(op.log_sum_exp, query.head)[query.row]);
    const Vector kept = Kept(op.settings.dropout, query);
    const Vector d_weights = d_output * query.Seen(op.value, value_size).transpose();
    Vector d_s =
        p * (kept * d_weights - d_output.dot(query.Own(op.output, value_size))) * op.settings.scale;
    if (op.settings.softcap > 0) d_s *= 1 - (z / op.settings.softcap).square();

    query.Own(op.d_query, head_size).noalias() = d_s.matrix() * query.Seen(op.key, head_size);
    query.Seen(op.d_key, head_size).noalias() +=
        d_s.matrix().transpose() * query.Own(op.query, head_size);
    const Vector weights = p * kept;
    query.Seen(op.d_value, value_size).noalias() += weights.matrix().transpose() * d_output;
  });
}

}  // namespace lapidary::reference
