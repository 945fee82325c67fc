#include "tests/ops/op_maker.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compression/convert.h"
#include "tests/support/op_runner.h"

namespace lapidary::testing {
namespace {

// Large enough that leaving either out shows.
constexpr NormSettings kNorm = {.epsilon = 0.01, .gain_offset = 1};
constexpr UpdateSettings kUpdate = {.learning_rate = 0.1, .weight_decay = 0.3, .max_norm = 1.5};

}  // namespace

int64_t OpMaker::Between(int64_t low, int64_t high) {
  return low + random_.Below(high - low + 1, draws_++);
}

Matrix OpMaker::Zeros(DType dtype, int64_t rows, int64_t cols) {
  return storage_.emplace_back(dtype, rows, cols).view();
}

Matrix OpMaker::ValuesLike(const Matrix& model, const std::vector<double>& values) {
  const Matrix matrix = Zeros(model.dtype, model.rows, model.cols);
  ConvertOnHost(ViewAs(values, model.rows, model.cols), matrix);
  return matrix;
}

Matrix OpMaker::Values(DType dtype, int64_t rows, const std::vector<double>& values) {
  return ValuesLike({.dtype = dtype, .rows = rows, .cols = std::ssize(values) / rows}, values);
}

Matrix OpMaker::Uniform(DType dtype, int64_t rows, int64_t cols, double low, double high) {
  std::vector<double> values(rows * cols);
  for (double& value : values) value = low + (high - low) * random_.Uniform(draws_++);
  return ValuesLike({.dtype = dtype, .rows = rows, .cols = cols}, values);
}

Matrix OpMaker::Indices(const std::vector<int32_t>& values) {
  const Matrix matrix = Zeros(DType::kI32, 1, std::ssize(values));
  std::ranges::copy(values, matrix.Row<int32_t>(0));
  return matrix;
}

Matrix OpMaker::RandomIndices(int64_t count, int64_t bound) {
  std::vector<int32_t> values(count);
  for (int32_t& value : values) value = static_cast<int32_t>(Between(0, bound - 1));
  // Both ends of the range are where mistakes are.
  if (count > 1) values.front() = static_cast<int32_t>(bound - 1);
  if (count > 2) values.back() = 0;
  return Indices(values);
}

Matrix OpMaker::Offsets(const std::vector<int32_t>& lengths) {
  std::vector<int32_t> offsets(lengths.size() + 1);
  std::partial_sum(lengths.begin(), lengths.end(), offsets.begin() + 1);
  return Indices(offsets);
}

CompressOp OpMaker::Compress(int64_t rows, int64_t cols, DType blocks) {
  // Exact in fp32, which is what the codecs start from.
  const Matrix drawn = Uniform(DType::kF32, rows, cols, blocks == DType::kVariance8 ? 0 : -1, 1);
  const Matrix input = Zeros(wide_, rows, cols);
  ConvertOnHost(drawn, input);
  return {.input = input, .output = Zeros(blocks, rows, cols), .error = Zeros(wide_, rows, cols)};
}

DropoutOp OpMaker::Dropout(int64_t rows, int64_t cols, DType type) {
  return {.input = Uniform(type, rows, cols),
          .examples = RandomIndices(rows, 1 << 20),
          .positions = RandomIndices(rows, 1 << 20),
          .output = Uniform(type, rows, cols),
          .rate = 0.3,
          .key = random_.Bits(draws_++)};
}

MatmulOp OpMaker::Matmul(const MatmulForm& form) {
  return {.a = form.transpose_a ? Uniform(dtype_, form.k, form.m) : Uniform(dtype_, form.m, form.k),
          .b = form.transpose_b ? Uniform(dtype_, form.n, form.k) : Uniform(dtype_, form.k, form.n),
          .c = Uniform(form.wide ? wide_ : dtype_, form.m, form.n),
          .transpose_a = form.transpose_a,
          .transpose_b = form.transpose_b,
          .accumulate = form.accumulate};
}

GatherOp OpMaker::Gather(int64_t entries, int64_t width, int64_t count, DType output) {
  return {.table = Uniform(dtype_, entries, width),
          .indices = RandomIndices(count, entries),
          .output = Zeros(output, count, width),
          .scale = 1.7};
}

GatherBackwardOp OpMaker::Backward(const GatherOp& forward) {
  const int32_t* indices = forward.indices.Row<int32_t>(0);
  std::vector<int32_t> order(forward.indices.cols);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int32_t t) { return std::pair(indices[t], t); });
  return {.d_output = Like(forward.output),
          .indices = forward.indices,
          .order = Indices(order),
          .d_table = Uniform(wide_, forward.table.rows, forward.table.cols),
          .scale = forward.scale};
}

RmsNormOp OpMaker::RmsNorm(int64_t rows, int64_t width, DType input) {
  return {.input = Uniform(input, rows, width, -1, 2),
          .weight = Uniform(wide_, 1, width),
          .residual = Uniform(wide_, rows, width),
          .output = Zeros(wide_, rows, width),
          .norm = kNorm};
}

RmsNormBackwardOp OpMaker::Backward(const RmsNormOp& forward) {
  return {.input = forward.input,
          .weight = forward.weight,
          .d_output = Like(forward.output),
          .d_input = Like(forward.input),
          .d_weight = Like(forward.weight),
          .norm = forward.norm};
}

JoinOp OpMaker::Join(int64_t rows, int64_t width) {
  return {.branch = Uniform(dtype_, rows, width, -1, 2),
          .branch_weight = Uniform(wide_, 1, width),
          .residual = Uniform(wide_, rows, width),
          .weight = Uniform(wide_, 1, width),
          .stream = Zeros(wide_, rows, width),
          .output = Zeros(dtype_, rows, width),
          .norm = kNorm};
}

JoinBackwardOp OpMaker::Backward(const JoinOp& forward) {
  const bool normalizes_branch = forward.branch_weight.present();
  return {.stream = ValuesLike(forward.stream, RunReference(forward).at("stream")),
          .weight = forward.weight,
          .branch = normalizes_branch ? forward.branch : Matrix{},
          .branch_weight = forward.branch_weight,
          .d_output = Like(forward.output),
          .d_stream = Like(forward.stream),
          .d_branch = Like(forward.branch),
          .d_weight = Like(forward.weight),
          .d_branch_weight = normalizes_branch ? Like(forward.weight) : Matrix{},
          .norm = forward.norm};
}

RopeOp OpMaker::Rope(int64_t tokens, int64_t heads, int64_t head_size, int64_t key_heads) {
  const int64_t positions = std::max<int64_t>(tokens, 1);
  return {.input = Uniform(dtype_, tokens, heads * head_size, -1, 2),
          .norm_weight = Uniform(wide_, key_heads > 0 ? 2 : 1, head_size),
          .positions = RandomIndices(tokens, positions),
          .table = Uniform(wide_, positions, head_size),
          .output = Zeros(dtype_, tokens, heads * head_size),
          .norm = kNorm,
          .key_heads = key_heads};
}

RopeBackwardOp OpMaker::Backward(const RopeOp& forward) {
  return {.input = forward.input,
          .norm_weight = forward.norm_weight,
          .positions = forward.positions,
          .table = forward.table,
          .d_output = Like(forward.output),
          .d_input = Like(forward.input),
          .d_norm_weight = forward.norm_weight.present() ? Like(forward.norm_weight) : Matrix{},
          .norm = forward.norm,
          .key_heads = forward.key_heads};
}

GateOp OpMaker::Gate(int64_t rows, int64_t width, Activation activation) {
  return {.gate = Uniform(dtype_, rows, width, -5, 5),
          .up = Uniform(dtype_, rows, width),
          .output = Zeros(dtype_, rows, width),
          .activation = activation};
}

GateBackwardOp OpMaker::Backward(const GateOp& forward) {
  return {.gate = forward.gate,
          .up = forward.up,
          .d_output = Like(forward.output),
          .d_gate = Like(forward.gate),
          .d_up = Like(forward.up),
          .output = Like(forward.output),
          .activation = forward.activation};
}

ConvolutionOp OpMaker::Convolution(const std::vector<int32_t>& lengths, int64_t channels,
                                   int64_t taps) {
  std::vector<int32_t> positions;
  for (const int32_t length : lengths) {
    for (int32_t position = 0; position < length; ++position) positions.push_back(position);
  }
  return {.input = Uniform(dtype_, std::ssize(positions), channels, -2, 2),
          .weight = Uniform(wide_, channels, taps),
          .bias = Uniform(dtype_, 1, channels),
          .positions = Indices(positions),
          .output = Zeros(dtype_, std::ssize(positions), channels),
          .silu = true};
}

ConvolutionBackwardOp OpMaker::Backward(const ConvolutionOp& forward) {
  return {.input = forward.input,
          .weight = forward.weight,
          .bias = forward.bias,
          .positions = forward.positions,
          .d_output = Like(forward.output),
          .d_input = Like(forward.input),
          .d_weight = Like(forward.weight),
          .silu = forward.silu};
}

DeltaRuleOp OpMaker::DeltaRule(const std::vector<int32_t>& lengths, const DeltaHeads& heads) {
  const int64_t rows = std::reduce(lengths.begin(), lengths.end());
  // In reverse, and with a row that no document has.
  std::vector<int32_t> state_rows(lengths.size());
  std::iota(state_rows.rbegin(), state_rows.rend(), 1);
  return {.input = Uniform(dtype_, rows, heads.input_cols(), -1, 2),
          .gates = Uniform(dtype_, rows, 2 * heads.value_heads, -3, 3),
          .log_rate = Uniform(wide_, 1, heads.value_heads, -4, 0),
          .step_bias = Uniform(wide_, 1, heads.value_heads),
          .offsets = Offsets(lengths),
          .output = Zeros(dtype_, rows, heads.output_cols()),
          .states = Uniform(wide_, std::ssize(lengths) + 1, heads.value_heads * heads.state_size()),
          .state_rows = Indices(state_rows),
          .heads = heads};
}

DeltaRuleBackwardOp OpMaker::Backward(const DeltaRuleOp& forward) {
  return {.input = forward.input,
          .gates = forward.gates,
          .log_rate = forward.log_rate,
          .step_bias = forward.step_bias,
          .offsets = forward.offsets,
          .d_output = Like(forward.output),
          .d_input = Like(forward.input),
          .d_gates = Like(forward.gates),
          .d_log_rates = Uniform(wide_, forward.input.rows, forward.heads.value_heads),
          .heads = forward.heads};
}

AttentionOp OpMaker::Attention(const AttentionForm& form) {
  const std::vector<int32_t>& key_lengths = form.keys.empty() ? form.queries : form.keys;
  const int64_t queries = std::reduce(form.queries.begin(), form.queries.end());
  const int64_t keys = std::reduce(key_lengths.begin(), key_lengths.end());
  const int64_t value_size = form.value_size > 0 ? form.value_size : form.head_size;
  // A product of two elements has a variance of 1/9.
  const double dot_deviation = std::sqrt(static_cast<double>(form.head_size)) / 3;
  return {
      .query = Uniform(dtype_, queries, form.query_heads * form.head_size),
      .key = Uniform(dtype_, keys, form.kv_heads * form.head_size),
      .value = Uniform(dtype_, keys, form.kv_heads * value_size),
      .query_offsets = Offsets(form.queries),
      .key_offsets = Offsets(key_lengths),
      .output = Zeros(dtype_, queries, form.query_heads * value_size),
      .log_sum_exp = Zeros(wide_, form.query_heads, queries),
      .settings = {.query_heads = form.query_heads,
                   .kv_heads = form.kv_heads,
                   .scale = form.score_deviation / dot_deviation,
                   .softcap = form.softcap,
                   .window = form.window,
                   .causal = form.causal,
                   .dropout = {.rate = form.dropout, .key = 0xC0FFEE12345678, .first_example = 5},
                   .longest = form.states_longest && keys > 0 ? std::ranges::max(key_lengths) : 0,
                   .fp8 = form.fp8}};
}

void OpMaker::AddMask(AttentionOp& op, DType type, const MaskLayout& layout, int64_t rows,
                      int64_t cols) {
  op.settings.mask_layout = layout;
  if (type == DType::kI32) {
    op.mask = Matrix::Dense(RandomIndices(rows * cols, 3).data, type, rows, cols);
    return;
  }
  std::vector<double> values = ValuesOf(Uniform(type, rows, cols, -2, 2));
  for (double& value : values) value = Between(0, 2) == 0 ? -INFINITY : value;
  op.mask = Values(type, rows, values);
}

void OpMaker::AddKeyMask(AttentionOp& op) { op.key_mask = RandomIndices(op.key.rows, 4); }

PagedAttentionOp OpMaker::PagedAttention(const AttentionForm& form, DType cache, int64_t rows) {
  AttentionForm single = form;
  single.queries.assign(form.keys.size(), 1);
  const AttentionOp dense = Attention(single);
  return {.query = dense.query,
          .key = Uniform(cache, rows, dense.key.cols),
          .value = Uniform(cache, rows, dense.value.cols),
          .key_rows = RandomIndices(dense.key.rows, rows),
          .key_offsets = dense.key_offsets,
          .output = dense.output,
          .query_heads = form.query_heads,
          .kv_heads = form.kv_heads,
          .scale = dense.settings.scale,
          .softcap = form.softcap};
}

ScatterOp OpMaker::Scatter(int64_t entries, int64_t width, int64_t count, DType table) {
  std::vector<int32_t> indices(count);
  for (int64_t t = 0; t < count; ++t)
    indices[t] = static_cast<int32_t>(random_.Shuffled(entries, t));
  // Exact in fp32, which is what the codecs start from.
  return {.input = ValuesLike({.dtype = dtype_, .rows = count, .cols = width},
                              ValuesOf(Uniform(DType::kF32, count, width))),
          .indices = Indices(indices),
          .table = Uniform(table, entries, width)};
}

AttentionBackwardOp OpMaker::Backward(const AttentionOp& forward) {
  const Results results = RunReference(forward);
  return {.query = forward.query,
          .key = forward.key,
          .value = forward.value,
          .query_offsets = forward.query_offsets,
          .key_offsets = forward.key_offsets,
          .key_mask = forward.key_mask,
          .mask = forward.mask,
          .output = ValuesLike(forward.output, results.at("output")),
          .log_sum_exp = ValuesLike(forward.log_sum_exp, results.at("log_sum_exp")),
          .d_output = Like(forward.output),
          .d_query = Like(forward.query),
          .d_key = Like(forward.key),
          .d_value = Like(forward.value),
          .settings = forward.settings};
}

CrossEntropyOp OpMaker::CrossEntropy(int64_t rows, int64_t vocabulary, double softcap) {
  const double largest = softcap > 0 ? 3 * softcap : 4;
  return {.logits = Uniform(dtype_, rows, vocabulary, -largest, largest),
          .targets = RandomIndices(rows, vocabulary),
          .losses = Zeros(wide_, 1, rows),
          .d_logits = Zeros(dtype_, rows, vocabulary),
          .softcap = softcap,
          .gradient_scale = 0.7};
}

SoftmaxSliceOp OpMaker::SoftmaxSlice(int64_t rows, int64_t entries, int64_t width, double softcap) {
  return {.logits = Uniform(dtype_, rows, entries, -4, 4),
          .targets = RandomIndices(rows, 3 * entries),
          .largest = Uniform(wide_, 1, rows, 0, 6),
          .total = Uniform(wide_, 1, rows, 1, 9),
          .target_logits = Uniform(wide_, 1, rows),
          .sums = Uniform(wide_, rows, width),
          .first_entry = entries,
          .softcap = softcap};
}

SlicedLossOp OpMaker::SlicedLoss(int64_t rows, int64_t width, double softcap) {
  return {.target_rows = Uniform(dtype_, rows, width),
          .largest = Uniform(wide_, 1, rows, 3, 4),
          .total = Uniform(wide_, 1, rows, 2, 9),
          .target_logits = Uniform(wide_, 1, rows, -3, 3),
          .sums = Uniform(wide_, rows, width),
          .losses = Zeros(wide_, 1, rows),
          .d_input = Zeros(dtype_, rows, width),
          .softcap = softcap,
          .gradient_scale = 0.7};
}

DistillationOp OpMaker::Distillation(int64_t rows, int64_t vocabulary, int64_t taught,
                                     double softcap) {
  const CrossEntropyOp own = CrossEntropy(rows, vocabulary, softcap);
  return {.logits = own.logits,
          .teacher_logits = Uniform(dtype_, rows, taught, -5, 5),
          .targets = own.targets,
          .results = Zeros(wide_, DistillationOp::kResults, rows),
          .d_logits = own.d_logits,
          .softcap = softcap,
          .teacher_softcap = 1.5 * softcap,
          .teacher_weight = 0.3,
          .temperature = 1.7,
          .gradient_scale = own.gradient_scale};
}

AdamWOp OpMaker::AdamW(int64_t rows, int64_t cols) {
  return {.gradient = Uniform(wide_, rows, cols),
          .squared_norm = Scalar(7),
          .update_count = Scalar(3),
          .master = Uniform(wide_, rows, cols),
          .mean = Uniform(wide_, rows, cols),
          .variance = Uniform(wide_, rows, cols, 0, 1),
          .rounded = Uniform(dtype_, rows, cols),
          .settings = kUpdate,
          .beta1 = 0.8,
          .beta2 = 0.97,
          .epsilon = 0.01};
}

MomentumOp OpMaker::Momentum(int64_t rows, int64_t cols) {
  return {.gradient = Uniform(wide_, rows, cols),
          .squared_norm = Scalar(7),
          .momentum = Uniform(wide_, rows, cols),
          .settings = kUpdate,
          .beta = 0.8};
}

SgdOp OpMaker::Sgd(int64_t rows, int64_t cols) {
  return {.gradient = Uniform(wide_, rows, cols),
          .squared_norm = Scalar(7),
          .master = Uniform(wide_, rows, cols),
          .rounded = Uniform(dtype_, rows, cols),
          .settings = kUpdate};
}

std::vector<AnyOp> OpMaker::EveryOp(int64_t rows, int64_t width) {
  MatmulOp linear = Matmul({.m = rows, .n = width, .k = width, .transpose_b = true});
  linear.bias = Uniform(dtype_, 1, width);
  const GatherOp gather = Gather(rows, width, rows, wide_);
  const RmsNormOp norm = RmsNorm(rows, width, dtype_);
  const JoinOp join = Join(rows, width);
  const RopeOp rope = Rope(rows, 2, width, 1);
  const GateOp gate = Gate(rows, width, Activation::kGeluTanh);
  const auto first = static_cast<int32_t>(rows / 3);
  const AttentionOp attention =
      Attention({.queries = {first, static_cast<int32_t>(rows) - first}, .head_size = width});
  const std::vector lengths = {first, static_cast<int32_t>(rows) - first};
  const ConvolutionOp convolution = Convolution(lengths, width, 3);
  const DeltaRuleOp delta_rule =
      DeltaRule(lengths, {.key_heads = 1, .value_heads = 2, .key_size = 4, .value_size = 3});
  const Matrix narrow = Uniform(dtype_, rows, width);
  const Matrix wide = Uniform(wide_, rows, width);
  const auto weighted = [&](auto loss) {
    loss.weights = Uniform(wide_, 1, rows);
    return loss;
  };
  return {FillOp{.output = narrow, .value = 3},
          ConvertOp{.input = wide, .output = narrow},
          AddOp{.input = narrow, .residual = wide, .output = Like(wide)},
          SumOp{.input = wide, .total = Scalar(2), .squares = true},
          SumRowsOp{.input = narrow, .total = Uniform(wide_, 1, width)},
          Dropout(rows, width, dtype_),
          linear,
          Matmul({.m = rows, .n = width, .k = width}),
          Matmul({.m = width,
                  .n = width,
                  .k = rows,
                  .transpose_a = true,
                  .accumulate = true,
                  .wide = true}),
          gather,
          Backward(gather),
          norm,
          Backward(norm),
          join,
          Backward(join),
          rope,
          Backward(rope),
          gate,
          Backward(gate),
          attention,
          Backward(attention),
          PagedAttention({.keys = {first, static_cast<int32_t>(rows) - first}, .head_size = width},
                         dtype_, rows),
          Scatter(rows, width, rows, dtype_),
          weighted(CrossEntropy(rows, width, 2)),
          Compress(rows, kBlockElements * width, DType::kQ4_0),
          DecompressOp{.input = Uniform(DType::kQ8_0, rows, kBlockElements * width),
                       .output = Zeros(dtype_, rows, kBlockElements * width)},
          SoftmaxSlice(rows, width, 2 * width, 2),
          weighted(SlicedLoss(rows, width, 2)),
          AdamW(rows, width),
          Sgd(rows, width),
          Momentum(rows, width),
          NormalizeOp{.input = wide, .sum_of_squares = Scalar(5), .output = narrow},
          ScaleOp{.input = wide, .factor = Values(wide.dtype, 1, {-0.75}), .output = Like(wide)},
          CountUpdateOp{.squared_norm = Scalar(7), .update_count = Scalar(3)},
          Distillation(rows, 2 * width, width, 2),
          convolution,
          Backward(convolution),
          delta_rule,
          Backward(delta_rule)};
}

}  // namespace lapidary::testing
