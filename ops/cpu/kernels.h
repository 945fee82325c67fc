#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "compression/float16.h"
#include "ops/convolution.h"
#include "ops/delta_rule.h"
#include "ops/dropout.h"
#include "ops/gate.h"
#include "util/integer.h"
#include "util/matrix.h"

// The boundary inside the CPU back end. Above it, plain C++ that is compiled once splits each op
// into tasks. Below it, in simd/, single-threaded loops are compiled for every Highway target.
namespace lapidary::cpu {

// Consecutive fp32 or bf16 elements. The branch on the type is always predicted, and costs less
// than compiling each kernel for every mix of types.
struct Floats {
  Floats() = default;
  // NOLINTBEGIN(google-explicit-constructor): scratch memory is passed as it is.
  Floats(float* values) : data(values) {}
  Floats(const float* values) : data(const_cast<float*>(values)) {}
  // NOLINTEND(google-explicit-constructor)
  // Absent if the matrix is.
  Floats(const Matrix& matrix, int64_t row, int64_t col = 0)
      : data(matrix.present() ? matrix.Address(row, col) : nullptr),
        bf16(matrix.dtype == DType::kBF16) {}

  bool present() const { return data != nullptr; }
  float* AsFloat() const { return static_cast<float*>(data); }
  uint16_t* AsBits() const { return static_cast<uint16_t*>(data); }

  float Get(int64_t index) const { return bf16 ? DecodeBf16(AsBits()[index]) : AsFloat()[index]; }
  void Set(int64_t index, float value) const {
    if (bf16) {
      AsBits()[index] = EncodeBf16(value);
    } else {
      AsFloat()[index] = value;
    }
  }

  void* data = nullptr;
  bool bf16 = false;
};

// One row of a DistillationOp. `base` and `teacher_base` are the largest logits after their caps.
struct TaughtRow {
  int64_t count;
  int64_t teacher_count;
  Floats logits;
  Floats teacher_logits;
  float softcap;
  float teacher_softcap;
  float coldness;  // 1 / T
  float base = 0;
  float teacher_base = 0;
};

// A number for each of that row's softmaxes, whose terms are exp(z - base),
// exp((z - base) / T) and exp((t - teacher_base) / T).
struct SoftmaxFactors {
  double plain = 0;
  double softened = 0;
  double teacher = 0;
};

struct TaughtSums {
  SoftmaxFactors totals;
  double excess = 0;  // Of each of the teacher's terms, times its exponent less the softened one.
  bool agree = false;
};

struct Norm {
  int64_t width;
  const float* weight;
  float epsilon;
  float gain_offset;
};

// The terms of one row of a convolution: its sum is bias + the sum of weights[i] rows[i].
struct Taps {
  int64_t count = 0;
  std::array<const float*, kMaxTaps> weights{};
  std::array<Floats, kMaxTaps> rows;
  Floats bias;  // May be absent.
};

// One row of DeltaRuleOp for one value head.
struct DeltaRow {
  const float* q;
  const float* k;
  Floats value;
  float decay;  // exp(g)
  float beta;
};

// A logit after the soft cap, and the cap's derivative there.
struct Capped {
  float z;
  float slope;
};

// UpdateSettings and AdamWOp's constants, with all that is the same for every element worked out.
struct AdamWFactors {
  float clip;
  float decay;  // learning_rate weight_decay
  float beta1;
  float one_minus_beta1;
  float beta2;
  float one_minus_beta2;
  float step_size;       // learning_rate / (1 - beta1^t)
  float variance_scale;  // 1 / (1 - beta2^t)
  float epsilon;
};

// Attention scores with a row per key and a column per query, so that a softmax never has to add
// across a vector. Every array here and in the kernels that take it is padded to whole vectors.
struct ScoreTile {
  Matrix scores;             // [keys, columns]; fp32 dot products, not yet scaled
  Matrix weights;            // Where the softmax goes: the scores themselves, or the like in bf16
  const int32_t* positions;  // [columns]
  int32_t first_key;
  int32_t window;
  float scale;
  float softcap;
  bool is_plain;  // Every query sees every key, with no cap, bias or dropout, and scale > 0.
  // Optional: what the masks add, in the layout of scores.
  const float* bias;
  // Where `threshold` is not 0, each column's DropoutRow.
  const uint32_t* random_starts;
  const uint32_t* random_steps;
  uint32_t threshold;
  float kept_scale;
};

// Rows of fp32, bf16 or a block type, which are read once and so decoded in registers.
struct RowList {
  Matrix matrix;
  const int32_t* indices = nullptr;  // Null for the first `count` in order.
  int64_t count = 0;
  bool as_bf16 = false;  // Whether blocks' values are rounded to that.
};

inline constexpr int64_t kMostLanes = 64;  // Of any target.

// The elements of a row that a sparse product keeps. Each array has room for the whole row, and for
// twice kMostLanes more.
struct Selection {
  int32_t* indices;
  float* weights;  // Their values.
  float* scratch;
  int64_t count = 0;
  float dropped = 0;  // The sum of the others.
};

// The elements along a product's depth that share a scale, if they are integers.
inline constexpr int64_t kScaledDepth = 128;

// A product's operands are made of 32-bit words, each one fp32, two bf16 or int16, or four int8
// from along the depth. Each block of integers has a header: its fp32 scale and then, for int8 on
// the left, the int32 that its sums start from.
struct WordFormat {
  constexpr explicit WordFormat(DType element)
      : per_word(element == DType::kF32 ? 1 : 2 + 2 * int64_t{element == DType::kInt8}),
        header_words(IsScaledInteger(element) ? per_word / 2 : 0) {}

  constexpr int64_t WordsFor(int64_t depth) const {
    return DivideRoundingUp(depth, per_word) + DivideRoundingUp(depth, kScaledDepth) * header_words;
  }

  int64_t per_word;
  int64_t header_words;
};

// The result is computed in register tiles of kTileRows rows.
inline constexpr int64_t kTileRows = 6;
inline constexpr int64_t kStripWidth = 8;  // kTileRows, padded to whole vectors.
inline constexpr int64_t kCacheLine = 64;
inline constexpr int64_t kWordsPerLine = kCacheLine / sizeof(float);

// The left operand, in strips of kTileRows rows. Strides are in bytes.
struct Strips {
  const std::byte* data;
  int64_t strip_stride;
  int64_t row_stride;
  int64_t word_stride;
};

// Packed words, [panels][depth][width], with zeros beyond the source's edges as far as tiles read.
struct Panels {
  float* data;
  int64_t depth;
  int64_t width;
  // The extra line keeps the panels from competing for one cache set while they are written.
  int64_t stride = depth * width + kWordsPerLine;
};

// Memory that the caller reads next, to be fetched into the cache meanwhile. Either may be absent.
using Upcoming = std::array<Matrix, 2>;

// If present, a bf16 matrix that takes a product's finished sums, or adds them, in place of c.
struct RoundedOutput {
  Matrix matrix;
  bool accumulate = false;
};

struct Quantizing {
  const float* factors;  // [depth]: what the elements are multiplied by first
  bool is_left;
};

struct ProductKernels {
  WordFormat format() const { return WordFormat(element); }

  DType element;  // What words are made of.
  int64_t tile_cols;

  // From [depth, n], into panels of kTileRows columns padded to kStripWidth, or into one that is
  // wider and holds them all.
  void (*pack_strips)(const Matrix& source, const Panels& strips);
  // From [depth, n], into panels of tile_cols columns.
  void (*pack_panels)(const Matrix& source, const Panels& panels);
  // The same from [n, depth], which must be bf16 if the element is.
  void (*pack_transposed_panels)(const Matrix& source, const Panels& panels);
  // For integers alone, whose words the three above take as if they were fp32. The first makes a
  // row of words from each row of [n, depth], and the second panels from [depth, n].
  void (*quantize_rows)(const Matrix& source, const Quantizing& how, const Matrix& words);
  void (*quantize_columns)(const Matrix& source, const Quantizing& how, const Panels& panels);
  // c = left right, or +=, in fp32.
  void (*multiply)(const Strips& left, const Panels& right, const Matrix& c, bool accumulate,
                   const Upcoming& upcoming, const RoundedOutput& rounded);
  // Repeats the tile's arithmetic on registers alone, and returns the operations done.
  double (*exercise)(int64_t repeats);
};

// The size, in vectors, of what Strassen's method makes of one block of a panel of int16.
inline constexpr int64_t kTermVectors = 2 + 7 * (1 + kScaledDepth / 4);

// For int16 panels that are two vectors wide and one block deep. They give ProductKernels' bits.
struct StrassenKernels {
  // For a panel of `rows` rows of the left operand, packed as if they were the right one's columns.
  void (*make_terms)(const Panels& panel, int64_t rows, float* terms);
  // c = left right, or +=, from the terms of each left panel in turn, and two right panels.
  // `upcoming` is fetched meanwhile.
  void (*multiply)(const float* left, const Panels& right, const Matrix& c, bool accumulate,
                   const Matrix& upcoming);
};

// For one block type. Counts are of elements.
struct BlockKernels {
  void (*encode)(int64_t count, const float* input, std::byte* blocks);
  void (*decode)(int64_t count, const std::byte* blocks, float factor, Floats output);
};

// The formulas are those of the ops. An output may be exactly one of the inputs.
struct Kernels {
  const BlockKernels& codec(DType dtype) const {
    return blocks[static_cast<int>(dtype) - static_cast<int>(DType::kQ8_0)];
  }

  std::string_view target;
  int64_t lanes;
  ProductKernels fp32_products;
  ProductKernels bf16_products;
  ProductKernels int16_products;
  ProductKernels int8_products;  // Those of int16, without an instruction for them.
  StrassenKernels strassen;      // Null where they are not known to be faster.
  DType preferred_dtype;
  std::array<BlockKernels, 6> blocks;  // In DType's order.

  void (*convert)(int64_t count, Floats input, Floats output);
  // output = scale input + addend, which may be absent.
  void (*scale_add)(int64_t count, float scale, Floats input, Floats addend, Floats output);
  // sums += input^2
  void (*add_squares)(int64_t count, Floats input, float* sums);
  float (*dot)(int64_t count, Floats first, Floats second);
  // dots[i] = row i . vector
  void (*dot_rows)(const RowList& rows, const float* vector, float* dots);
  // sums += weights[i] row i, for each i in turn.
  void (*add_rows)(const RowList& rows, const float* weights, float* sums);
  // Drops small elements, so that the sum of their |values[k]| radii[k] is at most `allowed`.
  void (*select_large)(int64_t count, Floats values, const float* radii, float allowed,
                       Selection& selection);
  double (*sum)(int64_t count, const float* input, bool squares);
  // As scale_add, but without the elements whose bits are below the threshold.
  void (*dropout)(int64_t count, DropoutRow random, uint32_t threshold, float scale, Floats input,
                  Floats addend, Floats output);

  void (*rms_norm)(const Norm& norm, Floats input, Floats residual, Floats output);
  // Adds to d_weight, which may be null.
  void (*rms_norm_backward)(const Norm& norm, Floats input, Floats d_output, Floats d_input,
                            bool accumulate, float* d_weight);
  // `angles` is a row of the RoPE table, and `direction` is 1, or -1 to rotate back.
  void (*rotate)(int64_t head_size, const float* angles, float direction, Floats input,
                 Floats output);

  void (*gate)(int64_t count, Activation activation, Floats gate, Floats up, Floats output);
  // `output` may be absent.
  void (*gate_backward)(int64_t count, Activation activation, Floats gate, Floats up,
                        Floats d_output, Floats d_gate, Floats d_up, Floats output);

  void (*convolve)(int64_t count, const Taps& taps, bool silu, Floats output);
  // Writes d_sum, and adds d_sum rows[i] to the `count` elements from d_weights + i count on,
  // unless d_weights is null.
  void (*convolve_backward)(int64_t count, const Taps& taps, bool silu, Floats d_output,
                            float* d_sum, float* d_weights);
  void (*delta_step)(const DeltaRow& row, const Matrix& state, Floats output);
  Capped (*cap_logit)(float logit, float softcap);
  // Raises `largest` to cover every z, and returns the sum of exp(z - largest). `terms`, which may
  // be absent, gets each of those times its slope.
  double (*exponentiate)(int64_t count, Floats logits, float softcap, float& largest, Floats terms);
  // Also sets the row's bases.
  TaughtSums (*sum_taught_row)(TaughtRow& row);
  // output = the slope of the cap, times the sum of the three terms, each times its factor.
  void (*mix_taught_row)(const TaughtRow& row, const SoftmaxFactors& factors, Floats output);

  // A step of the running softmax: raises each column's maximum to cover the tile, and makes the
  // weights exp(z - maximum) kept. `rescale` gets the factor that this puts on all earlier terms.
  void (*softmax_step)(const ScoreTile& tile, Floats maximum, Floats total, Floats rescale);
  // Makes the weights, and `d_scores`, which is like them, from `d_weights`, which is like the
  // scores and holds d_output . value. `baseline` is d_output . output.
  void (*softmax_backward)(const ScoreTile& tile, const float* log_sum_exp, const float* baseline,
                           const Matrix& d_weights, const Matrix& d_scores);

  void (*adamw)(int64_t count, const AdamWFactors& factors, const float* gradient, float* master,
                float* mean, float* variance, Floats rounded);
  // master -= decay master + step_size gradient.
  void (*sgd)(int64_t count, float decay, float step_size, const float* gradient, float* master,
              Floats rounded);
};

// For each target that is compiled in and that this CPU supports, best first.
std::vector<Kernels> SupportedKernels();

}  // namespace lapidary::cpu
