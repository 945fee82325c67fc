// The Check() of every op: the shapes, types and settings that its header states.

#include <cmath>

#include "compression/blocks.h"
#include "ops/backend.h"
#include "util/error.h"

namespace lapidary {
namespace {

class Checker {
 public:
  explicit Checker(std::string_view op) : op_(op) {}

  void That(bool condition, std::string_view rule) const {
    Require(condition, "{}: {}", op_, rule);
  }

  // The operand that the others' shapes and types are stated against.
  void Float(std::string_view name, const Matrix& matrix) const {
    Shape(name, matrix, matrix.rows, matrix.cols);
    Require(IsFloat(matrix.dtype), "{}: {} is {}, expected a floating type", op_, name,
            Name(matrix.dtype));
  }

  void Blocks(std::string_view name, const Matrix& matrix, int64_t rows, int64_t cols) const {
    Shape(name, matrix, rows, cols);
    Require(IsBlock(matrix.dtype), "{}: {} is {}, expected a block type", op_, name,
            Name(matrix.dtype));
    Require(cols % kBlockElements == 0 && matrix.stride % kBlockElements == 0,
            "{}: {} has rows that are not whole blocks", op_, name);
  }

  void Is(std::string_view name, const Matrix& matrix, int64_t rows, int64_t cols,
          DType dtype) const {
    Shape(name, matrix, rows, cols);
    Require(matrix.dtype == dtype, "{}: {} is {}, expected {}", op_, name, Name(matrix.dtype),
            Name(dtype));
  }

  void IsOrBlocks(std::string_view name, const Matrix& matrix, int64_t rows, int64_t cols,
                  DType dtype) const {
    if (IsBlock(matrix.dtype)) {
      Blocks(name, matrix, rows, cols);
      Require(!IsMoment(matrix.dtype), "{}: {} is {}, which only holds an optimizer's moments", op_,
              name, Name(matrix.dtype));
    } else {
      Is(name, matrix, rows, cols, dtype);
    }
  }

  void Like(std::string_view name, const Matrix& matrix, const Matrix& model) const {
    Is(name, matrix, model.rows, model.cols, model.dtype);
  }

  void IsOrWide(std::string_view name, const Matrix& matrix, int64_t rows, int64_t cols,
                DType dtype) const {
    Is(name, matrix, rows, cols, matrix.dtype == Wide(dtype) ? matrix.dtype : dtype);
  }

  // The shape of `model`, in any floating type that widens as its type does.
  void FloatLike(std::string_view name, const Matrix& matrix, const Matrix& model) const {
    const bool allowed = IsFloat(matrix.dtype) && Wide(matrix.dtype) == Wide(model.dtype);
    Is(name, matrix, model.rows, model.cols, allowed ? matrix.dtype : model.dtype);
  }

  void Scalar(std::string_view name, const Matrix& matrix) const {
    Is(name, matrix, 1, 1, DType::kF64);
  }

  void NotNegative(std::string_view name, double value) const {
    Require(std::isfinite(value) && value >= 0, "{}: {} is {}, expected 0 or more", op_, name,
            value);
  }

 private:
  void Shape(std::string_view name, const Matrix& matrix, int64_t rows, int64_t cols) const {
    Require(matrix.present(), "{}: {} is missing", op_, name);
    Require(matrix.rows == rows && matrix.cols == cols && rows >= 0 && cols >= 0,
            "{}: {} is [{}, {}], expected [{}, {}]", op_, name, matrix.rows, matrix.cols, rows,
            cols);
    Require(matrix.stride >= matrix.cols, "{}: {} has a stride of {} for {} columns", op_, name,
            matrix.stride, matrix.cols);
  }

  std::string_view op_;
};

template <typename Op>
void CheckRunningSoftmax(const Checker& check, const Op& op, int64_t rows, int64_t width,
                         DType wide) {
  check.Is("largest", op.largest, 1, rows, wide);
  check.Like("total", op.total, op.largest);
  check.Like("target_logits", op.target_logits, op.largest);
  check.Is("sums", op.sums, rows, width, wide);
  check.NotNegative("softcap", op.softcap);
}

template <typename Op>
void CheckNormInputs(const Checker& check, const Op& op) {
  check.Float("input", op.input);
  check.That(op.input.cols > 0, "input has no columns");
  check.Is("weight", op.weight, 1, op.input.cols, Wide(op.input.dtype));
  check.NotNegative("epsilon", op.norm.epsilon);
}

template <typename Op>
void CheckRopeInputs(const Checker& check, const Op& op) {
  const DType wide = Wide(op.input.dtype);
  const int64_t head_size = op.head_size();
  check.Float("input", op.input);
  check.Is("table", op.table, op.table.rows, head_size, wide);
  check.That(head_size > 0 && head_size % 2 == 0, "the head size must be even");
  check.That(op.input.cols % head_size == 0, "input must hold whole heads");
  check.Is("positions", op.positions, 1, op.input.rows, DType::kI32);
  check.That(op.key_heads >= 0 && op.first_key_col() >= 0, "key_heads is not among the heads");
  if (op.norm_weight.present())
    check.Is("norm_weight", op.norm_weight, op.key_heads > 0 ? 2 : 1, head_size, wide);
  check.NotNegative("epsilon", op.norm.epsilon);
}

template <typename Settings>
void CheckScoring(const Checker& check, const Settings& settings) {
  check.That(settings.kv_heads > 0 && settings.query_heads > 0 &&
                 settings.query_heads % settings.kv_heads == 0,
             "query_heads must be a multiple of kv_heads");
  check.NotNegative("scale", settings.scale);
  check.NotNegative("softcap", settings.softcap);
}

void CheckMasks(const Checker& check, const AttentionOp& op) {
  const AttentionSettings& settings = op.settings;
  check.NotNegative("window", static_cast<double>(settings.window));
  check.NotNegative("longest", static_cast<double>(settings.longest));
  check.That(settings.causal || settings.window == 0, "only causal attention has a window");
  if (op.key_mask.present()) check.Is("key_mask", op.key_mask, 1, op.key.rows, DType::kI32);
  if (op.mask.present()) {
    check.Is("mask", op.mask, op.mask.rows, op.mask.cols,
             op.mask.dtype == DType::kI32 ? DType::kI32 : Wide(op.query.dtype));
  }
  const auto& [sequence_rows, head_rows, query_rows, free_keys] = settings.mask_layout;
  for (const int64_t count : {sequence_rows, head_rows, query_rows, free_keys})
    check.That(count >= 0 && count <= INT32_MAX, "mask_layout is outside [0, 2^31)");
  check.That(settings.dropout.rate >= 0 && settings.dropout.rate < 1,
             "dropout must be at least 0 and below 1");
}

void CheckAttention(const Checker& check, const AttentionOp& op) {
  const AttentionSettings& settings = op.settings;
  CheckScoring(check, settings);
  CheckMasks(check, op);
  check.Float("query", op.query);
  check.Float("key", op.key);
  check.Float("value", op.value);
  check.That(op.head_size() > 0 && op.value_size() > 0, "a head has no elements");
  const DType dtype = op.query.dtype;
  const int64_t queries = op.query.rows;
  check.Is("query", op.query, queries, settings.query_heads * op.head_size(), dtype);
  check.Is("key", op.key, op.key.rows, settings.kv_heads * op.head_size(), dtype);
  check.Is("value", op.value, op.key.rows, settings.kv_heads * op.value_size(), dtype);
  check.Is("query_offsets", op.query_offsets, 1, op.sequences() + 1, DType::kI32);
  check.That(op.sequences() >= 0, "query_offsets is empty");
  check.Like("key_offsets", op.key_offsets, op.query_offsets);
  check.Is("output", op.output, queries, settings.query_heads * op.value_size(), dtype);
  check.Is("log_sum_exp", op.log_sum_exp, settings.query_heads, queries, Wide(dtype));
  if (op.weights.present())
    check.Is("weights", op.weights, queries, settings.query_heads * op.weighed_keys(), Wide(dtype));
}

template <typename Op>
void CheckConvolutionInputs(const Checker& check, const Op& op) {
  check.Float("input", op.input);
  check.Is("weight", op.weight, op.input.cols, op.weight.cols, Wide(op.input.dtype));
  check.That(op.weight.cols >= 1 && op.weight.cols <= kMaxTaps, "there must be 1 to 4 taps");
  if (op.bias.present()) check.Is("bias", op.bias, 1, op.input.cols, op.input.dtype);
  check.Is("positions", op.positions, 1, op.input.rows, DType::kI32);
}

template <typename Op>
void CheckDeltaRuleInputs(const Checker& check, const Op& op) {
  const auto& [key_heads, value_heads, key_size, value_size] = op.heads;
  check.That(key_heads > 0 && value_heads > 0 && value_heads % key_heads == 0,
             "value_heads must be a multiple of key_heads");
  check.That(
      std::min(key_size, value_size) >= 1 && std::max(key_size, value_size) <= DeltaHeads::kMaxSize,
      "a head's sizes must be from 1 to 256");
  check.Float("input", op.input);
  check.Is("input", op.input, op.input.rows, op.heads.input_cols(), op.input.dtype);
  check.Is("gates", op.gates, op.input.rows, 2 * value_heads, op.input.dtype);
  check.Is("log_rate", op.log_rate, 1, value_heads, Wide(op.input.dtype));
  check.Like("step_bias", op.step_bias, op.log_rate);
  check.Is("offsets", op.offsets, 1, std::max<int64_t>(op.offsets.cols, 1), DType::kI32);
}

template <typename Op>
void CheckUpdate(const Checker& check, const Op& op) {
  check.Is("gradient", op.gradient, op.gradient.rows, op.gradient.cols, Wide(op.gradient.dtype));
  check.Scalar("squared_norm", op.squared_norm);
  check.Like("master", op.master, op.gradient);
  if (op.rounded.present()) check.FloatLike("rounded", op.rounded, op.gradient);
  check.NotNegative("learning_rate", op.settings.learning_rate);
  check.NotNegative("weight_decay", op.settings.weight_decay);
  check.NotNegative("max_norm", op.settings.max_norm);
}

}  // namespace

void FillOp::Check() const { Checker(kName).Float("output", output); }

void ConvertOp::Check() const {
  const Checker check(kName);
  check.Float("input", input);
  check.FloatLike("output", output, input);
}

void CompressOp::Check() const {
  const Checker check(kName);
  check.Is("input", input, input.rows, input.cols, Wide(input.dtype));
  check.Blocks("output", output, input.rows, input.cols);
  if (error.present()) check.Like("error", error, input);
}

void DecompressOp::Check() const {
  const Checker check(kName);
  check.Blocks("input", input, input.rows, input.cols);
  check.Float("output", output);
  check.Is("output", output, input.rows, input.cols, output.dtype);
}

void ScaleOp::Check() const {
  const Checker check(kName);
  check.Is("input", input, input.rows, input.cols, Wide(input.dtype));
  check.Is("factor", factor, 1, 1, input.dtype);
  check.Like("output", output, input);
}

void AddOp::Check() const {
  const Checker check(kName);
  check.Float("input", input);
  check.Is("residual", residual, input.rows, input.cols, Wide(input.dtype));
  check.Like("output", output, residual);
}

void SumOp::Check() const {
  const Checker check(kName);
  check.Is("input", input, input.rows, input.cols, Wide(input.dtype));
  check.Scalar("total", total);
}

void SumRowsOp::Check() const {
  const Checker check(kName);
  check.Float("input", input);
  check.Is("total", total, 1, input.cols, Wide(input.dtype));
}

void NormalizeOp::Check() const {
  const Checker check(kName);
  check.Is("input", input, input.rows, input.cols, Wide(input.dtype));
  check.Scalar("sum_of_squares", sum_of_squares);
  check.FloatLike("output", output, input);
}

void DropoutOp::Check() const {
  const Checker check(kName);
  check.Float("input", input);
  check.Is("examples", examples, 1, input.rows, DType::kI32);
  check.Like("positions", positions, examples);
  check.Like("output", output, input);
  check.That(rate >= 0 && rate < 1, "rate must be at least 0 and below 1");
}

void MatmulOp::Check() const {
  const Checker check(kName);
  const int64_t length = abreast.a ? a.cols : a.rows;
  Require(batch > 0 && length % batch == 0, "{}: a's {} {} do not make a batch of {}", kName,
          length, abreast.a ? "columns" : "rows", batch);
  // How many of the batch lie along an operand's rows, and along its columns.
  const auto down = [&](bool is_abreast) { return is_abreast ? 1 : batch; };
  const auto across = [&](bool is_abreast) { return is_abreast ? batch : 1; };
  const int64_t rows = transpose_a ? a.cols / across(abreast.a) : a.rows / down(abreast.a);
  const int64_t cols = transpose_b ? b.rows / down(abreast.b) : b.cols / across(abreast.b);
  check.Float("a", a);
  check.IsOrBlocks("b", b, down(abreast.b) * (transpose_b ? cols : depth()),
                   across(abreast.b) * (transpose_b ? depth() : cols), a.dtype);
  check.That(!abreast.b || !IsBlock(b.dtype), "blocks cannot lie abreast");
  check.IsOrWide("c", c, down(abreast.c) * rows, across(abreast.c) * cols, a.dtype);
  if (bias.present()) check.Is("bias", bias, 1, bias.cols == 1 ? 1 : cols, c.dtype);
  Require(!integers || IsScaledInteger(*integers), "{}: integers must be int16 or int8", kName);
  Require(sparse_error >= 0, "{}: sparse_error must not be negative", kName);
}

void GatherOp::Check() const {
  const Checker check(kName);
  if (IsBlock(table.dtype)) {
    check.Blocks("table", table, table.rows, table.cols);
    check.Float("output", output);
  } else {
    check.Float("table", table);
  }
  check.Is("indices", indices, 1, indices.cols, DType::kI32);
  check.IsOrWide("output", output, indices.cols, table.cols,
                 IsBlock(table.dtype) ? output.dtype : table.dtype);
}

void GatherBackwardOp::Check() const {
  const Checker check(kName);
  check.Float("d_output", d_output);
  check.Is("indices", indices, 1, d_output.rows, DType::kI32);
  check.Like("order", order, indices);
  check.IsOrWide("d_table", d_table, d_table.rows, d_output.cols, d_output.dtype);
}

void ScatterOp::Check() const {
  const Checker check(kName);
  check.Float("input", input);
  check.Is("indices", indices, 1, input.rows, DType::kI32);
  check.IsOrBlocks("table", table, table.rows, input.cols, input.dtype);
}

void RmsNormOp::Check() const {
  const Checker check(kName);
  CheckNormInputs(check, *this);
  check.FloatLike("output", output, input);
  if (residual.present()) {
    check.Is("residual", residual, input.rows, input.cols, Wide(input.dtype));
    check.Like("output", output, residual);
  }
}

void RmsNormBackwardOp::Check() const {
  const Checker check(kName);
  CheckNormInputs(check, *this);
  check.FloatLike("d_output", d_output, input);
  check.Like("d_input", d_input, input);
  if (d_weight.present()) check.Like("d_weight", d_weight, weight);
}

void JoinOp::Check() const {
  const Checker check(kName);
  check.Float("branch", branch);
  check.That(branch.cols > 0, "branch has no columns");
  check.Is("residual", residual, branch.rows, branch.cols, Wide(branch.dtype));
  check.Is("weight", weight, 1, branch.cols, residual.dtype);
  if (branch_weight.present()) check.Like("branch_weight", branch_weight, weight);
  check.Like("stream", stream, residual);
  check.FloatLike("output", output, branch);
  check.NotNegative("epsilon", norm.epsilon);
}

void JoinBackwardOp::Check() const {
  const Checker check(kName);
  check.Is("stream", stream, stream.rows, stream.cols, Wide(stream.dtype));
  check.That(stream.cols > 0, "stream has no columns");
  check.Is("weight", weight, 1, stream.cols, stream.dtype);
  check.FloatLike("d_output", d_output, stream);
  check.Like("d_stream", d_stream, stream);
  check.FloatLike("d_branch", d_branch, stream);
  if (d_weight.present()) check.Like("d_weight", d_weight, weight);
  check.NotNegative("epsilon", norm.epsilon);
  if (!branch_weight.present() && !d_branch_weight.present()) return;
  check.Like("branch_weight", branch_weight, weight);
  check.Like("branch", branch, d_branch);
  if (d_branch_weight.present()) check.Like("d_branch_weight", d_branch_weight, weight);
}

void RopeOp::Check() const {
  const Checker check(kName);
  CheckRopeInputs(check, *this);
  check.Like("output", output, input);
}

void RopeBackwardOp::Check() const {
  const Checker check(kName);
  CheckRopeInputs(check, *this);
  check.Like("d_output", d_output, input);
  check.Like("d_input", d_input, input);
  if (d_norm_weight.present()) {
    check.Float("norm_weight", norm_weight);
    check.Like("d_norm_weight", d_norm_weight, norm_weight);
  }
}

void GateOp::Check() const {
  const Checker check(kName);
  check.Float("gate", gate);
  check.Like("up", up, gate);
  check.Like("output", output, gate);
}

void GateBackwardOp::Check() const {
  const Checker check(kName);
  check.Float("gate", gate);
  check.Like("up", up, gate);
  check.Like("d_output", d_output, gate);
  check.Like("d_gate", d_gate, gate);
  check.Like("d_up", d_up, gate);
  if (output.present()) check.Like("output", output, gate);
}

void AttentionOp::Check() const { CheckAttention(Checker(kName), *this); }

void AttentionBackwardOp::Check() const {
  const Checker check(kName);
  AttentionOp decoded = forward();
  const auto decode = [&](std::string_view name, Matrix& blocks) {
    check.Is(name, blocks, blocks.rows, blocks.cols, DType::kFp8);
    check.Blocks(name, blocks, blocks.rows, blocks.cols);
    check.Float("output", output);
    blocks.dtype = output.dtype;
  };
  if (query.dtype == DType::kFp8 || key.dtype == DType::kFp8 || value.dtype == DType::kFp8) {
    decode("query", decoded.query);
    decode("key", decoded.key);
    decode("value", decoded.value);
  }
  CheckAttention(check, decoded);
  check.Like("d_output", d_output, output);
  check.Like("d_query", d_query, decoded.query);
  check.Like("d_key", d_key, decoded.key);
  check.Like("d_value", d_value, decoded.value);
}

void PagedAttentionOp::Check() const {
  const Checker check(kName);
  CheckScoring(check, *this);
  check.Float("query", query);
  check.That(key.present(), "key is missing");
  check.That(value.present(), "value is missing");
  check.That(head_size() > 0 && value_size() > 0, "a head has no elements");
  check.Is("query", query, query.rows, query_heads * head_size(), query.dtype);
  check.IsOrBlocks("key", key, key.rows, kv_heads * head_size(), query.dtype);
  check.Is("value", value, key.rows, kv_heads * value_size(), key.dtype);
  check.That(
      !IsBlock(key.dtype) || (head_size() | value_size() | value.stride) % kBlockElements == 0,
      "the heads are not whole blocks");
  check.Is("key_rows", key_rows, 1, key_rows.cols, DType::kI32);
  check.Is("key_offsets", key_offsets, 1, query.rows + 1, DType::kI32);
  check.Is("output", output, query.rows, query_heads * value_size(), query.dtype);
}

void ConvolutionOp::Check() const {
  const Checker check(kName);
  CheckConvolutionInputs(check, *this);
  check.Like("output", output, input);
}

void ConvolutionBackwardOp::Check() const {
  const Checker check(kName);
  CheckConvolutionInputs(check, *this);
  check.Like("d_output", d_output, input);
  check.Like("d_input", d_input, input);
  if (d_weight.present()) check.Like("d_weight", d_weight, weight);
}

void DeltaRuleOp::Check() const {
  const Checker check(kName);
  CheckDeltaRuleInputs(check, *this);
  check.Is("output", output, input.rows, heads.output_cols(), input.dtype);
  if (!states.present() && !state_rows.present()) return;
  check.Is("states", states, states.rows, heads.value_heads * heads.state_size(), log_rate.dtype);
  check.Is("state_rows", state_rows, 1, offsets.cols - 1, DType::kI32);
}

void DeltaRuleBackwardOp::Check() const {
  const Checker check(kName);
  CheckDeltaRuleInputs(check, *this);
  check.Is("d_output", d_output, input.rows, heads.output_cols(), input.dtype);
  check.Like("d_input", d_input, input);
  check.Like("d_gates", d_gates, gates);
  check.Is("d_log_rates", d_log_rates, input.rows, heads.value_heads, log_rate.dtype);
  check.NotNegative("longest", static_cast<double>(longest));
}

void CrossEntropyOp::Check() const {
  const Checker check(kName);
  check.Float("logits", logits);
  check.That(logits.cols > 0, "the vocabulary is empty");
  check.Is("targets", targets, 1, logits.rows, DType::kI32);
  check.Is("losses", losses, 1, logits.rows, Wide(logits.dtype));
  if (weights.present()) check.Like("weights", weights, losses);
  if (d_logits.present()) check.Like("d_logits", d_logits, logits);
  check.NotNegative("softcap", softcap);
}

void DistillationOp::Check() const {
  const Checker check(kName);
  check.Float("logits", logits);
  check.Is("teacher_logits", teacher_logits, logits.rows, teacher_logits.cols, logits.dtype);
  check.That(teacher_logits.cols > 0 && teacher_logits.cols <= logits.cols,
             "teacher_logits must have some of the vocabulary, and no more");
  check.Is("targets", targets, 1, logits.rows, DType::kI32);
  check.Is("results", results, kResults, logits.rows, Wide(logits.dtype));
  if (d_logits.present()) check.Like("d_logits", d_logits, logits);
  check.NotNegative("softcap", softcap);
  check.NotNegative("teacher_softcap", teacher_softcap);
  check.That(teacher_weight >= 0 && teacher_weight <= 1, "teacher_weight must be from 0 to 1");
  check.That(temperature > 0, "the temperature must be above 0");
}

void SoftmaxSliceOp::Check() const {
  const Checker check(kName);
  check.Float("logits", logits);
  check.That(logits.cols > 0 && first_entry >= 0, "the slice is empty, or starts below 0");
  check.Is("targets", targets, 1, logits.rows, DType::kI32);
  CheckRunningSoftmax(check, *this, logits.rows, sums.cols, Wide(logits.dtype));
}

void SlicedLossOp::Check() const {
  const Checker check(kName);
  check.Float("target_rows", target_rows);
  CheckRunningSoftmax(check, *this, target_rows.rows, target_rows.cols, Wide(target_rows.dtype));
  check.That(target_rows.cols > 0, "the width is 0");
  check.Like("losses", losses, total);
  if (weights.present()) check.Like("weights", weights, total);
  check.Like("d_input", d_input, target_rows);
}

void AdamWOp::Check() const {
  const Checker check(kName);
  CheckUpdate(check, *this);
  check.Scalar("update_count", update_count);
  check.Like("mean", mean, gradient);
  check.Like("variance", variance, gradient);
  check.That(beta1 >= 0 && beta1 < 1 && beta2 >= 0 && beta2 < 1, "the betas must lie in [0, 1)");
  check.That(epsilon > 0, "epsilon must be positive");
}

void SgdOp::Check() const { CheckUpdate(Checker(kName), *this); }

void MomentumOp::Check() const {
  const Checker check(kName);
  check.Is("gradient", gradient, gradient.rows, gradient.cols, Wide(gradient.dtype));
  check.Scalar("squared_norm", squared_norm);
  check.Like("momentum", momentum, gradient);
  check.NotNegative("max_norm", settings.max_norm);
  check.That(beta >= 0 && beta < 1, "beta must be at least 0 and below 1");
}

void CountUpdateOp::Check() const {
  const Checker check(kName);
  check.Scalar("squared_norm", squared_norm);
  check.Scalar("update_count", update_count);
}

}  // namespace lapidary
