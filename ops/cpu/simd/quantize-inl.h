// Rounds a product's operands to the block-scaled integers that WordFormat describes. Within a
// block of w words, word j holds the elements j, j + w, and so on, which takes no shuffles.

#if defined(LAPIDARY_OPS_CPU_SIMD_QUANTIZE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LAPIDARY_OPS_CPU_SIMD_QUANTIZE_INL_H
#undef LAPIDARY_OPS_CPU_SIMD_QUANTIZE_INL_H
#else
#define LAPIDARY_OPS_CPU_SIMD_QUANTIZE_INL_H
#endif

#include <algorithm>
#include <bit>

#include "ops/cpu/simd/pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lapidary::cpu::HWY_NAMESPACE {

using IntegerTag = hn::RebindToSigned<Tag>;
using Integers = hn::Vec<IntegerTag>;

// NOLINTBEGIN(*-casting,*-c-style-cast): clang-tidy takes each use of kElement here for a cast.
template <DType kElement>
inline constexpr WordFormat kFormat(kElement);
template <DType kElement>
inline constexpr int64_t kWholeBlockWords = kFormat<kElement>.WordsFor(kScaledDepth);
// A block's products add up within an int32.
template <DType kElement>
inline constexpr float kLargestInteger = kElement == DType::kInt8 ? 127 : 4095;
// NOLINTEND(*-casting,*-c-style-cast)

// The instruction for bytes takes one side unsigned, so the right operand's are raised by this.
inline constexpr int32_t kByteOffset = 128;

// The largest magnitude so far, as bits, where a NaN is larger than any number and so survives.
HWY_INLINE Integers Cover(Integers largest, Vector values) {
  return hn::Max(largest, hn::BitCast(IntegerTag(), hn::Abs(values)));
}
HWY_INLINE Integers LeastMagnitude() { return hn::BitCast(IntegerTag(), Splat(1e-30F)); }

// Makes the words of a vector of blocks, or of one block.
template <DType kElement>
class WordEncoder {
 public:
  HWY_INLINE explicit WordEncoder(bool is_left)
      : rounder_(0x1.8p23F + (kElement == DType::kInt8 && !is_left ? kByteOffset : 0)) {}

  // The words' elements lie `step` apart. `inverse` is that of the scale.
  HWY_INLINE Vector operator()(const float* values, int64_t step, Vector inverse) const {
    // Adding the rounder leaves the nearest integer in the low bits.
    const auto part = [&](int64_t index) HWY_ATTR {
      return hn::BitCast(IntegerTag(), hn::MulAdd(hn::LoadU(Tag(), values + index * step), inverse,
                                                  Splat(rounder_)));
    };
    const auto join = [](int32_t low_mask, Integers low, Integers high) HWY_ATTR {
      return hn::BitwiseIfThenElse(hn::Set(IntegerTag(), low_mask), low, high);
    };
    if constexpr (kElement == DType::kInt16) {
      return hn::BitCast(Tag(), join(0xFFFF, part(0), hn::ShiftLeft<16>(part(1))));
    } else {
      const Integers low = join(0xFF, part(0), hn::ShiftLeft<8>(part(1)));
      const Integers high = join(0xFF, part(2), hn::ShiftLeft<8>(part(3)));
      return hn::BitCast(Tag(), join(0xFFFF, low, hn::ShiftLeft<16>(high)));
    }
  }

  // Adds what the right operand's offset puts into a product with these words.
  static HWY_INLINE Integers AddExcess(Integers excess, Vector words) {
    if constexpr (kElement == DType::kInt16) return excess;
    return hn::SumOfMulQuadAccumulate(IntegerTag(),
                                      hn::Set(hn::Repartition<uint8_t, Tag>(), kByteOffset),
                                      hn::BitCast(hn::Repartition<int8_t, Tag>(), words), excess);
  }

 private:
  float rounder_;
};

// One block of a row. `count` is a constant for whole blocks, whose loops then unroll.
template <DType kElement>
HWY_INLINE void QuantizeBlock(int64_t count, Floats source, const Quantizing& how, float* to) {
  const int64_t words = DivideRoundingUp(count, kFormat<kElement>.per_word);
  HWY_ALIGN float values[kScaledDepth + 2 * hn::MaxLanes(Tag())];
  Integers largest = LeastMagnitude();
  ForEachVector(0, count, [&](auto at) HWY_ATTR {
    const Vector scaled = hn::Mul(at.Load(source), at.Load(how.factors));
    hn::Store(scaled, Tag(), values + at.index);
    largest = Cover(largest, scaled);
  });
  if (count < kScaledDepth) std::fill_n(values + count, 2 * LaneCount(), 0);
  const WordEncoder<kElement> encode(how.is_left);
  const Vector magnitude = hn::BitCast(Tag(), hn::MaxOfLanes(IntegerTag(), largest));
  const Vector inverse = hn::Div(Splat(kLargestInteger<kElement>), magnitude);
  Integers excess = hn::Zero(IntegerTag());
  ForEachVector(0, words, [&](auto at) HWY_ATTR {
    const Vector encoded = at.Pad(encode(values + at.index, words, inverse), Splat(0));
    at.Store(encoded, to + kFormat<kElement>.header_words);
    excess = encode.AddExcess(excess, encoded);
  });
  to[0] = hn::GetLane(magnitude) * (1 / kLargestInteger<kElement>);
  if constexpr (kElement == DType::kInt8)
    to[1] = std::bit_cast<float>(how.is_left ? -hn::ReduceSum(IntegerTag(), excess) : 0);
}

template <DType kElement, bool kFromBf16>
void QuantizeRowsOf(const Matrix source, const Quantizing how, const Matrix words) {
  for (int64_t row = 0; row < source.rows; ++row) {
    auto* to = words.Row<float>(row);
    for (int64_t first = 0; first < source.cols; first += kScaledDepth) {
      const Floats block = Typed<kFromBf16>({source, row, first});
      const Quantizing own = {.factors = how.factors + first, .is_left = how.is_left};
      if (source.cols - first >= kScaledDepth) {
        QuantizeBlock<kElement>(kScaledDepth, block, own, to);
      } else {
        QuantizeBlock<kElement>(source.cols - first, block, own, to);
      }
      to += kWholeBlockWords<kElement>;
    }
  }
}

template <DType kElement>
void QuantizeRows(const Matrix& source, const Quantizing& how, const Matrix& words) {
  (source.dtype == DType::kBF16 ? QuantizeRowsOf<kElement, true>
                                : QuantizeRowsOf<kElement, false>)(source, how, words);
}

// The columns at `at` of a block's rows.
template <DType kElement, bool kFromBf16, typename Place>
HWY_INLINE void QuantizeVector(const Matrix& block, Place at, const Quantizing& how, float* to,
                               int64_t stride) {
  const int64_t lanes = LaneCount();
  const int64_t words = DivideRoundingUp(block.rows, kFormat<kElement>.per_word);
  const int64_t row_bytes = BytesOf(block.dtype, block.stride);
  HWY_ALIGN float values[kScaledDepth * hn::MaxLanes(Tag())];
  Integers largest = LeastMagnitude();
  Integers other_largest = largest;  // So that no maximum waits for the one before.
  Floats elements = Typed<kFromBf16>({block, 0});
  HWY_UNROLL(4)
  for (int64_t row = 0; row < block.rows; ++row) {
    const Vector scaled = hn::Mul(at.Load(elements), Splat(how.factors[row]));
    hn::Store(scaled, Tag(), values + row * lanes);
    const Integers covered = Cover(other_largest, scaled);
    other_largest = largest;
    largest = covered;
    elements.data = static_cast<std::byte*>(elements.data) + row_bytes;
  }
  for (int64_t row = block.rows; row < words * kFormat<kElement>.per_word; ++row)
    hn::Store(Splat(0), Tag(), values + row * lanes);
  const WordEncoder<kElement> encode(how.is_left);
  const Vector magnitude = hn::BitCast(Tag(), hn::Max(largest, other_largest));
  const Vector inverse = hn::Div(Splat(kLargestInteger<kElement>), magnitude);
  Integers excess = hn::Zero(IntegerTag());
  for (int64_t word = 0; word < words; ++word) {
    const Vector encoded = encode(values + word * lanes, words * lanes, inverse);
    hn::StoreU(encoded, Tag(), to + (kFormat<kElement>.header_words + word) * stride);
    if (how.is_left) excess = encode.AddExcess(excess, encoded);
  }
  hn::StoreU(hn::Mul(magnitude, Splat(1 / kLargestInteger<kElement>)), Tag(), to);
  if constexpr (kElement == DType::kInt8)
    hn::StoreU(hn::BitCast(Tag(), hn::Neg(excess)), Tag(), to + stride);
}

template <DType kElement, bool kFromBf16>
void QuantizeColumnsOf(const Matrix source, const Quantizing how, const Panels panels) {
  const int64_t lanes = LaneCount();
  const int64_t filled =
      std::min(PaddedCols(source.cols, panels.width, lanes), RoundUp(source.cols, panels.width));
  float* words = panels.data;
  for (int64_t first = 0; first < source.rows; first += kScaledDepth) {
    const Matrix block = source.Rows(first, std::min(kScaledDepth, source.rows - first));
    const Quantizing own = {.factors = how.factors + first, .is_left = how.is_left};
    for (int64_t col = 0; col < filled; col += lanes) {
      float* const to = words + col / panels.width * panels.stride + col % panels.width;
      if (col + lanes <= source.cols) {
        QuantizeVector<kElement, kFromBf16>(block, Whole<>{col}, own, to, panels.width);
      } else {
        const int64_t index = std::min(col, source.cols);
        QuantizeVector<kElement, kFromBf16>(
            block, Partial<>{.index = index, .count = source.cols - index}, own, to, panels.width);
      }
    }
    words += kWholeBlockWords<kElement> * panels.width;
  }
}

template <DType kElement>
void QuantizeColumns(const Matrix& source, const Quantizing& how, const Panels& panels) {
  (source.dtype == DType::kBF16 ? QuantizeColumnsOf<kElement, true>
                                : QuantizeColumnsOf<kElement, false>)(source, how, panels);
}

}  // namespace lapidary::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
