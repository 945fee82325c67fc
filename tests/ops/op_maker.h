#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "ops/backend.h"
#include "util/host_matrix.h"
#include "util/random.h"

namespace lapidary::testing {

struct MatmulForm {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  bool transpose_a = false;
  bool transpose_b = false;
  bool accumulate = false;
  bool wide = false;
};

struct AttentionForm {
  std::vector<int32_t> queries;  // The length of each sequence.
  std::vector<int32_t> keys;     // Empty for as many as queries.
  int64_t query_heads = 4;
  int64_t kv_heads = 2;
  int64_t head_size = 24;
  int64_t value_size = 0;  // 0 for the head size.
  int64_t window = 0;
  double softcap = 0;
  double score_deviation = 1.5;  // Before the cap.
  bool causal = true;
  double dropout = 0;
  bool states_longest = true;
  bool fp8 = false;
};

// Makes and owns seeded host operands, and ops over them that have every optional operand and
// awkward settings. `dtype` is the type of an op's main input, unless a call gives another.
class OpMaker {
 public:
  explicit OpMaker(DType dtype) : dtype_(dtype), wide_(Wide(dtype)) {}

  int64_t Between(int64_t low, int64_t high);  // Both included.
  bool Coin() { return Between(0, 1) == 1; }

  Matrix Uniform(DType dtype, int64_t rows, int64_t cols, double low = -1, double high = 1);
  Matrix Like(const Matrix& model) { return Uniform(model.dtype, model.rows, model.cols); }
  Matrix Values(DType dtype, int64_t rows, const std::vector<double>& values);
  Matrix Scalar(double value) { return Values(DType::kF64, 1, {value}); }
  Matrix Indices(const std::vector<int32_t>& values);

  CompressOp Compress(int64_t rows, int64_t cols, DType blocks);
  DropoutOp Dropout(int64_t rows, int64_t cols, DType type);
  MatmulOp Matmul(const MatmulForm& form);  // Without a bias.
  GatherOp Gather(int64_t entries, int64_t width, int64_t count, DType output);
  RmsNormOp RmsNorm(int64_t rows, int64_t width, DType input);
  JoinOp Join(int64_t rows, int64_t width);
  RopeOp Rope(int64_t tokens, int64_t heads, int64_t head_size, int64_t key_heads = 0);
  GateOp Gate(int64_t rows, int64_t width, Activation activation);
  // Both take the length of each document.
  ConvolutionOp Convolution(const std::vector<int32_t>& lengths, int64_t channels, int64_t taps);
  DeltaRuleOp DeltaRule(const std::vector<int32_t>& lengths, const DeltaHeads& heads);
  AttentionOp Attention(const AttentionForm& form);
  // Gives the op a mask of that layout, int32 or wide, which hides about a third of the keys.
  void AddMask(AttentionOp& op, DType type, const MaskLayout& layout, int64_t rows, int64_t cols);
  void AddKeyMask(AttentionOp& op);
  // One query for each of form.keys, over a cache of `rows` in which sequences share some.
  PagedAttentionOp PagedAttention(const AttentionForm& form, DType cache, int64_t rows);
  ScatterOp Scatter(int64_t entries, int64_t width, int64_t count, DType table);
  CrossEntropyOp CrossEntropy(int64_t rows, int64_t vocabulary, double softcap);
  SoftmaxSliceOp SoftmaxSlice(int64_t rows, int64_t entries, int64_t width, double softcap);
  SlicedLossOp SlicedLoss(int64_t rows, int64_t width, double softcap);
  // The teacher has the first `taught` entries. Both have soft-caps, or neither.
  DistillationOp Distillation(int64_t rows, int64_t vocabulary, int64_t taught, double softcap);
  AdamWOp AdamW(int64_t rows, int64_t cols);
  MomentumOp Momentum(int64_t rows, int64_t cols);
  SgdOp Sgd(int64_t rows, int64_t cols);

  GatherBackwardOp Backward(const GatherOp& forward);
  RmsNormBackwardOp Backward(const RmsNormOp& forward);
  JoinBackwardOp Backward(const JoinOp& forward);  // With the reference's stream.
  RopeBackwardOp Backward(const RopeOp& forward);
  GateBackwardOp Backward(const GateOp& forward);
  ConvolutionBackwardOp Backward(const ConvolutionOp& forward);
  DeltaRuleBackwardOp Backward(const DeltaRuleOp& forward);  // As if it had no states.
  AttentionBackwardOp Backward(const AttentionOp& forward);  // With the reference's outputs.

  // Every kind of op, over `rows` tokens. Other dimensions are multiples of `width`, which is even,
  // or are below 5.
  std::vector<AnyOp> EveryOp(int64_t rows, int64_t width);

 private:
  Matrix Zeros(DType dtype, int64_t rows, int64_t cols);
  Matrix ValuesLike(const Matrix& model, const std::vector<double>& values);
  Matrix RandomIndices(int64_t count, int64_t bound);
  Matrix Offsets(const std::vector<int32_t>& lengths);

  DType dtype_;
  DType wide_;
  Random random_{1};
  uint64_t draws_ = 0;
  std::deque<HostMatrix> storage_;
};

}  // namespace lapidary::testing
