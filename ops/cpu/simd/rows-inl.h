// Products of rows with one vector, as in decoding, where reading the rows is the whole cost. Every
// type takes the same sums in the same order, so blocks give the bits that their values would.

#if defined(LAPIDARY_OPS_CPU_SIMD_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LAPIDARY_OPS_CPU_SIMD_ROWS_INL_H
#undef LAPIDARY_OPS_CPU_SIMD_ROWS_INL_H
#else
#define LAPIDARY_OPS_CPU_SIMD_ROWS_INL_H
#endif

#include <algorithm>
#include <type_traits>
#include <utility>

#include "ops/cpu/simd/blocks-inl.h"
#include "util/integer.h"

HWY_BEFORE_NAMESPACE();
namespace lapidary::cpu::HWY_NAMESPACE {

// A row goes by 32 elements at a time, and each part of those has a sum of its own: a half if
// vectors can be that wide, and otherwise a quarter.
using PartTag = hn::CappedTag<float, kBlockElements / 2>;
inline constexpr bool kInHalves = hn::MaxLanes(PartTag()) == kBlockElements / 2;
inline constexpr int64_t kPartElements = kBlockElements / (kInHalves ? 2 : 4);
using Part = hn::Vec<PartTag>;

HWY_INLINE int64_t PartLanes() { return static_cast<int64_t>(hn::Lanes(PartTag())); }

template <DType kType>
HWY_INLINE Floats FloatsAt(const std::byte* address) {
  return Typed<kType == DType::kBF16>(reinterpret_cast<const float*>(address));
}

template <DType kType>
HWY_INLINE Part ScaleOf(const std::byte* block) {
  uint16_t code = 0;
  std::memcpy(&code, block, sizeof(code));
  const auto bits = hn::Set(hn::Rebind<uint16_t, PartTag>(), code);
  if constexpr (HasBf16Scale(kType)) return FromBf16Bits(PartTag(), bits);
  return hn::PromoteTo(PartTag(), hn::BitCast(hn::Rebind<hwy::float16_t, PartTag>(), bits));
}

// A vector from element `index` on, of the 32 at `block`.
template <DType kType, bool kAsBf16>
HWY_INLINE Part ValuesOf(const std::byte* block, int64_t index) {
  const PartTag tag;
  if constexpr (!IsBlock(kType)) {
    return Whole<PartTag>{index}.Load(FloatsAt<kType>(block));
  } else {
    const hn::RebindToSigned<PartTag> integers;
    using Code = std::conditional_t<kType == DType::kQ8_0, int8_t, uint8_t>;
    const auto* const bytes = reinterpret_cast<const Code*>(block + sizeof(uint16_t));
    auto codes = hn::PromoteTo(
        integers,
        hn::LoadU(hn::Rebind<Code, PartTag>(), bytes + (HasNibbles(kType) ? index % 16 : index)));
    if constexpr (HasNibbles(kType))
      codes = index < 16 ? hn::And(codes, hn::Set(integers, 15)) : hn::ShiftRight<4>(codes);
    const Part values =
        hn::Mul(ScaleOf<kType>(block),
                kType == DType::kQ8_0 ? hn::ConvertTo(tag, codes) : LevelsOf<kType>(tag, codes));
    return kAsBf16 ? FromBf16Bits(tag, ToBf16Bits(tag, values)) : values;
  }
}

// Calls body(at) for the elements after the last 32, which only a type without blocks can have.
template <DType kType, typename Body>
HWY_INLINE void ForEachLeftOver(int64_t cols, const Body& body) {
  if constexpr (!IsBlock(kType)) {
    for (int64_t col = cols - cols % kBlockElements; col < cols; col += PartLanes())
      body(Partial<PartTag>{.index = col, .count = std::min(PartLanes(), cols - col)});
  }
}

template <DType kType>
HWY_INLINE const std::byte* RowOf(const RowList& rows, int64_t number) {
  const int64_t row = rows.indices != nullptr ? rows.indices[number] : number;
  return static_cast<const std::byte*>(rows.matrix.data) + row * BytesOf(kType, rows.matrix.stride);
}

template <DType kType, bool kAsBf16>
void DotRowsOf(const RowList rows, const float* vector, float* dots) {
  constexpr int64_t kBlockBytes = BytesOf(kType, kBlockElements);
  constexpr int64_t kAheadBytes = 2048;
  const PartTag tag;
  const int64_t cols = rows.matrix.cols;
  const int64_t ahead =
      RoundUp(kAheadBytes, std::max<int64_t>(BytesOf(kType, rows.matrix.stride), 1));
  for (int64_t number = 0; number < rows.count; ++number) {
    const std::byte* const row = RowOf<kType>(rows, number);
    Part sum0 = hn::Zero(tag);
    Part sum1 = sum0;
    Part sum2 = sum0;
    Part sum3 = sum0;
    const std::byte* block = row;
    for (int64_t col = 0; col + kBlockElements <= cols;
         col += kBlockElements, block += kBlockBytes) {
      for (int64_t line = 0; line < kBlockBytes; line += kCacheLine)
        __builtin_prefetch(block + ahead + line);
      const auto add = [&](int64_t index, Part& sum) HWY_ATTR {
        sum = hn::MulAdd(ValuesOf<kType, kAsBf16>(block, index),
                         hn::LoadU(tag, vector + col + index), sum);
      };
      for (int64_t lane = 0; lane < kPartElements; lane += PartLanes()) {
        add(lane, sum0);
        add(lane + kPartElements, sum1);
        if constexpr (kInHalves) continue;
        add(lane + 2 * kPartElements, sum2);
        add(lane + 3 * kPartElements, sum3);
      }
    }
    ForEachLeftOver<kType>(cols, [&](auto at) HWY_ATTR {
      sum0 = hn::MulAdd(at.Load(FloatsAt<kType>(row)), at.Load(vector), sum0);
    });
    dots[number] = hn::ReduceSum(tag, hn::Add(hn::Add(sum0, sum1), hn::Add(sum2, sum3)));
  }
}

template <DType kType, int... kIndex, typename... Sums>
HWY_INLINE void AddRowsTo(const RowList& rows, const float* weights, int64_t col, float* to,
                          Sums... sums) {
  for (int64_t number = 0; number < rows.count; ++number) {
    const Floats row = FloatsAt<kType>(RowOf<kType>(rows, number) + BytesOf(kType, col));
    ((sums = hn::MulAdd(Whole<>{kIndex * LaneCount()}.Load(row), Splat(weights[number]), sums)),
     ...);
  }
  (hn::StoreU(sums, Tag(), to + col + kIndex * LaneCount()), ...);
}

// From `col` on, as many columns as make whole groups of vectors. Returns where it ended.
template <DType kType, int... kIndex>
HWY_INLINE int64_t AddRowsInVectors(const RowList& rows, const float* weights, int64_t col,
                                    float* sums,
                                    std::integer_sequence<int, kIndex...> /*vectors*/) {
  const int64_t step = LaneCount() * int64_t{sizeof...(kIndex)};
  for (; step % kBlockElements == 0 && col + step <= rows.matrix.cols; col += step) {
    AddRowsTo<kType, kIndex...>(rows, weights, col, sums,
                                hn::LoadU(Tag(), sums + col + kIndex * LaneCount())...);
  }
  return col;
}

template <DType kType, bool kAsBf16>
void AddRowsOf(const RowList rows, const float* weights, float* sums) {
  const PartTag tag;
  const int64_t cols = rows.matrix.cols;
  int64_t col = 0;
  if constexpr (!IsBlock(kType)) {
    col = AddRowsInVectors<kType>(rows, weights, col, sums, std::make_integer_sequence<int, 8>());
    col = AddRowsInVectors<kType>(rows, weights, col, sums, std::make_integer_sequence<int, 4>());
  }
  for (; col + kBlockElements <= cols; col += kBlockElements) {
    // One vector from each half, which share their bytes in a type of nibbles.
    for (int64_t lane = 0; lane < kBlockElements / 2; lane += PartLanes()) {
      float* const lower = sums + col + lane;
      float* const upper = lower + kBlockElements / 2;
      Part lower_sum = hn::LoadU(tag, lower);
      Part upper_sum = hn::LoadU(tag, upper);
      for (int64_t number = 0; number < rows.count; ++number) {
        const std::byte* const block = RowOf<kType>(rows, number) + BytesOf(kType, col);
        const Part weight = hn::Set(tag, weights[number]);
        lower_sum = hn::MulAdd(ValuesOf<kType, kAsBf16>(block, lane), weight, lower_sum);
        upper_sum = hn::MulAdd(ValuesOf<kType, kAsBf16>(block, lane + kBlockElements / 2), weight,
                               upper_sum);
      }
      hn::StoreU(lower_sum, tag, lower);
      hn::StoreU(upper_sum, tag, upper);
    }
  }
  ForEachLeftOver<kType>(cols, [&](auto at) HWY_ATTR {
    Part sum = at.Load(sums);
    for (int64_t number = 0; number < rows.count; ++number) {
      sum = hn::MulAdd(at.Load(FloatsAt<kType>(RowOf<kType>(rows, number))),
                       hn::Set(tag, weights[number]), sum);
    }
    at.Store(sum, sums);
  });
}

template <bool kDots, DType kType>
void UseRowsOf(const RowList& rows, const float* factors, float* results) {
  if (rows.matrix.dtype != kType) return;
  constexpr bool kCanRound = IsBlock(kType);
  if constexpr (kDots) {
    (rows.as_bf16 ? DotRowsOf<kType, kCanRound> : DotRowsOf<kType, false>)(rows, factors, results);
  } else {
    (rows.as_bf16 ? AddRowsOf<kType, kCanRound> : AddRowsOf<kType, false>)(rows, factors, results);
  }
}

// The contracts keep the moments' types out.
template <bool kDots>
void UseRows(const RowList& rows, const float* factors, float* results) {
  UseRowsOf<kDots, DType::kF32>(rows, factors, results);
  UseRowsOf<kDots, DType::kBF16>(rows, factors, results);
  UseRowsOf<kDots, DType::kQ8_0>(rows, factors, results);
  UseRowsOf<kDots, DType::kQ4_0>(rows, factors, results);
  UseRowsOf<kDots, DType::kNF4>(rows, factors, results);
  UseRowsOf<kDots, DType::kFp8>(rows, factors, results);
}

}  // namespace lapidary::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
