#include <algorithm>
#include <cmath>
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
    Require(settings.longest == 0 || n <= settings.longest,
            "{}: a sequence has {} keys, but longest is {}", name, n, settings.longest);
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

struct Fp8Format {
  int fraction_bits;
  int least_exponent;  // Of a normal number.
  int unit_exponent;   // A tensor's largest magnitude is 1 to 2 times 2^this units.

  Vector Round(const Vector& values, double unit) const {
    return values.unaryExpr([&](double value) {
      const int exponent = std::max(std::ilogb(value / unit), least_exponent);
      const double step = std::ldexp(unit, exponent - fraction_bits);
      return std::nearbyint(value / step) * step;
    });
  }
};
constexpr Fp8Format kE4m3 = {.fraction_bits = 3, .least_exponent = -6, .unit_exponent = 7};
constexpr Fp8Format kE5m2 = {.fraction_bits = 2, .least_exponent = -14, .unit_exponent = 14};

// While it lives, an operand is replaced by a copy that is rounded to fp8, if the settings ask.
struct Fp8Operand {
  Fp8Operand(const AttentionSettings& settings, Matrix& operand, const Fp8Format& format) {
    if (!settings.fp8 || operand.size() == 0) return;
    const double largest = View(operand).cwiseAbs().maxCoeff();
    if (largest > 0) unit = std::ldexp(1, std::ilogb(largest) - format.unit_exponent);
    rounded.resize(operand.rows, operand.cols);
    for (int64_t row = 0; row < operand.rows; ++row)
      rounded.row(row) = format.Round(Row(operand, row), unit);
    operand = Matrix::Dense(rounded.data(), DType::kF64, operand.rows, operand.cols);
  }

  double unit = 1;
  Dense rounded;
};

struct Fp8Inputs {
  template <typename Op>
  explicit Fp8Inputs(Op& op)
      : query(op.settings, op.query, kE4m3),
        key(op.settings, op.key, kE4m3),
        value(op.settings, op.value, kE4m3) {}

  Fp8Operand query;
  Fp8Operand key;
  Fp8Operand value;
};

}  // namespace

void Execute(const AttentionOp& exact) {
  AttentionOp op = exact;
  const Fp8Inputs inputs(op);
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

void Execute(const AttentionBackwardOp& exact) {
  AttentionBackwardOp op = exact;
  const Fp8Inputs inputs(op);
  const Fp8Operand d_outputs(op.settings, op.d_output, kE5m2);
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
    Vector d_s = p * (kept * d_weights - d_output.dot(query.Own(op.output, value_size)));
    if (op.settings.softcap > 0) d_s *= 1 - (z / op.settings.softcap).square();
    Vector weights = p * kept;
    if (op.settings.fp8) {
      d_s = kE5m2.Round(
          d_s, 0x1p9 * static_cast<double>(value_size) * inputs.value.unit * d_outputs.unit);
      weights = kE4m3.Round(weights, 0x1p-8);
    }
    d_s *= op.settings.scale;

    query.Own(op.d_query, head_size).noalias() = d_s.matrix() * query.Seen(op.key, head_size);
    query.Seen(op.d_key, head_size).noalias() +=
        d_s.matrix().transpose() * query.Own(op.query, head_size);
    query.Seen(op.d_value, value_size).noalias() += weights.matrix().transpose() * d_output;
  });
}

}  // namespace lapidary::reference
