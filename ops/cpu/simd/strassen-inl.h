// Products of int16 with fewer than half the multiplications. Both methods here act on a block's
// integers, before their scales, so the sums are exactly those of the plain tile.
//
// Strassen's method, in Winograd's form, makes eight products from seven. With a's rows, b's
// columns and the block's words each in two halves:
//   S1 = A21 + A22   S2 = S1 - A11   S3 = A11 - A21   S4 = A12 - S2
//   T1 = B12 - B11   T2 = B22 - T1   T3 = B22 - B12   T4 = B21 - T2
//   X = A11 B11      Y = X + S2 T2   Z = Y + S3 T3    W = S1 T1
//   C11 = X + A12 B21   C12 = Y + W + S4 B22   C21 = Z + A22 T4   C22 = Z + W
// Winograd's inner product then trades half of their multiplications for additions, which more of a
// core's ports can do:
//   a0 b0 + a1 b1 = (a0 + b1) (a1 + b0) - a0 a1 - b0 b1
// The last two terms are the excess, which is summed once for each row and each column.
//
// What is multiplied is at most six times the largest integer, and so fits an int16. A sum may wrap
// around on the way, and then wraps back.

#if defined(LAPIDARY_OPS_CPU_SIMD_STRASSEN_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LAPIDARY_OPS_CPU_SIMD_STRASSEN_INL_H
#undef LAPIDARY_OPS_CPU_SIMD_STRASSEN_INL_H
#else
#define LAPIDARY_OPS_CPU_SIMD_STRASSEN_INL_H
#endif

#include <algorithm>
#include <array>

#include "ops/cpu/simd/matmul-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lapidary::cpu::HWY_NAMESPACE {

// The tile is fitted to this target's registers and ports.
#if HWY_TARGET == HWY_AVX2

static_assert(6 * kLargestInteger<DType::kInt16> <= INT16_MAX);

using PairTag = hn::Repartition<int16_t, Tag>;
using Pairs = hn::Vec<PairTag>;

inline constexpr int64_t kLanes = hn::MaxLanes(Tag());
inline constexpr int kProducts = 7;  // X, A12 B21, S2 T2, S3 T3, A22 T4, W and S4 B22.
inline constexpr int kTermRows = 4;  // Of each half of a left panel, in one tile.

// A panel's terms are vectors: the scales of its two halves, and then for each product, its
// factor's excess, negated, and that factor's words.
inline constexpr int64_t kPanelTerms = kTermVectors * kLanes;
HWY_INLINE int64_t StartOf(int64_t product) {
  return (2 + product * (1 + kScaledDepth / 4)) * kLanes;
}

// The words in each half of the block, which are taken two at a time.
HWY_INLINE int64_t HalfWords(const Panels& panels) { return RoundUp(panels.depth - 1, 4) / 2; }

template <bool kIsLeft>
HWY_INLINE std::array<Pairs, kProducts> Factors(Pairs m11, Pairs m12, Pairs m21, Pairs m22) {
  if constexpr (kIsLeft) {
    const Pairs s1 = hn::Add(m21, m22);
    const Pairs s2 = hn::Sub(s1, m11);
    return {m11, m12, s2, hn::Sub(m11, m21), m22, s1, hn::Sub(m12, s2)};
  } else {
    const Pairs t1 = hn::Sub(m12, m11);
    const Pairs t2 = hn::Sub(m22, t1);
    return {m11, m21, t2, hn::Sub(m22, m12), hn::Sub(m21, t2), t1, m22};
  }
}

// Lanes from `count` on become zeros, as do words beyond the panel's depth.
template <bool kIsLeft>
HWY_NOINLINE void MakeTerms(const Panels& given, int64_t count, float* terms) {
  const Panels panel = given;  // No store can then change it.
  const int64_t half = HalfWords(panel);
  const std::array within = {hn::FirstN(Tag(), std::max<int64_t>(count, 0)),
                             hn::FirstN(Tag(), std::max<int64_t>(count - kLanes, 0))};
  const auto load = [&](int64_t word, int side) HWY_ATTR {
    if (word >= panel.depth) return Splat(0);
    return hn::IfThenElseZero(within[side],
                              hn::LoadU(Tag(), panel.data + (2 * word + side) * kLanes));
  };
  const auto make_factors = [&](int64_t word) HWY_ATTR __attribute__((always_inline)) {
    const auto part = [&](int row, int col) HWY_ATTR {
      return hn::BitCast(PairTag(),
                         load(1 + word + (kIsLeft ? col : row) * half, kIsLeft ? row : col));
    };
    return Factors<kIsLeft>(part(0, 0), part(0, 1), part(1, 0), part(1, 1));
  };
  std::array<Integers, kProducts> excess;
  excess.fill(hn::Zero(IntegerTag()));
  for (int64_t word = 0; word < half; word += 2) {
    const std::array<Pairs, kProducts> even = make_factors(word);
    const std::array<Pairs, kProducts> odd = make_factors(word + 1);
    HWY_UNROLL(7)
    for (int product = 0; product < kProducts; ++product) {
      float* const to = terms + StartOf(product) + (1 + word) * kLanes;
      hn::Store(hn::BitCast(Tag(), even[product]), Tag(), to);
      hn::Store(hn::BitCast(Tag(), odd[product]), Tag(), to + kLanes);
      excess[product] = hn::Sub(excess[product],
                                hn::WidenMulPairwiseAdd(IntegerTag(), even[product], odd[product]));
    }
  }
  for (int product = 0; product < kProducts; ++product)
    hn::Store(hn::BitCast(Tag(), excess[product]), Tag(), terms + StartOf(product));
  for (const int side : {0, 1}) hn::Store(load(0, side), Tag(), terms + side * kLanes);
}

// The tile needs every register, and GCC spills some unless values are made in the order written.
template <typename Value>
HWY_INLINE Value InOrder(Value value) {
  asm volatile("" : "+x"(value.raw));
  return value;
}

// With hn::Add, GCC moves each sum to another register and back.
HWY_INLINE void AddInPlace(Integers& sum, Integers more) {
  asm volatile("vpaddd %1, %0, %0" : "+x"(sum.raw) : "x"(more.raw));
}

using TermSums = std::array<std::array<Integers, 2>, kTermRows>;  // [row][right panel]

// One of the seven products, from the excess of its factors on.
HWY_INLINE void SumProduct(const float* left, const float* right, int64_t words, TermSums& result) {
  const auto integers = [](Vector bits) HWY_ATTR { return hn::BitCast(IntegerTag(), bits); };
  const auto pairs = [](Vector bits) HWY_ATTR { return InOrder(hn::BitCast(PairTag(), bits)); };
  const auto multiply = [](Pairs a0, Pairs a1, Pairs b0, Pairs b1) HWY_ATTR {
    const Pairs one = InOrder(hn::Add(a0, b1));
    return InOrder(hn::WidenMulPairwiseAdd(IntegerTag(), one, InOrder(hn::Add(a1, b0))));
  };
  TermSums sums;
  for (int row = 0; row < kTermRows; ++row) {
    for (int side = 0; side < 2; ++side)
      sums[row][side] = hn::Add(integers(Splat(left[row])),
                                integers(hn::Load(Tag(), right + side * kPanelTerms)));
  }
  const float* const end = left + words * kLanes;
  do {
    const Pairs first0 = pairs(hn::Load(Tag(), right + kLanes));
    const Pairs first1 = pairs(hn::Load(Tag(), right + 2 * kLanes));
    const Pairs second0 = pairs(hn::Load(Tag(), right + kPanelTerms + kLanes));
    const Pairs second1 = pairs(hn::Load(Tag(), right + kPanelTerms + 2 * kLanes));
    HWY_UNROLL(4)
    for (int row = 0; row < kTermRows; ++row) {
      const Pairs a0 = pairs(Splat(left[kLanes + row]));
      const Pairs a1 = pairs(Splat(left[2 * kLanes + row]));
      AddInPlace(sums[row][0], multiply(a0, a1, first0, first1));
      AddInPlace(sums[row][1], multiply(a0, a1, second0, second1));
    }
    left += 2 * kLanes;
    right += 2 * kLanes;
  } while (left != end);
  for (int row = 0; row < kTermRows; ++row) {
    for (int side = 0; side < 2; ++side) result[row][side] = sums[row][side];
  }
}

// kTermRows rows from each half of a left panel, times two right panels. `left` and `c` begin at
// the first of those rows.
template <bool kAccumulate>
HWY_NOINLINE void MultiplyTermTile(const float* left, const float* right, int64_t words, float* c,
                                   int64_t c_stride) {
  for (int row = 0; row < kTermRows; ++row) {
    for (const int64_t col : {int64_t{0}, kWordsPerLine}) {
      __builtin_prefetch(c + row * c_stride + col, 1);
      __builtin_prefetch(c + (kLanes + row) * c_stride + col, 1);
    }
  }
  std::array<TermSums, kProducts> products;
  HWY_UNROLL(1)  // Unrolled, the products can lose their registers to each other.
  for (int64_t product = 0; product < kProducts; ++product) {
    SumProduct(left + StartOf(product), right + StartOf(product), words, products[product]);
  }
  for (int side = 0; side < 2; ++side) {
    const std::array col_scales = {hn::Load(Tag(), right + side * kPanelTerms),
                                   hn::Load(Tag(), right + side * kPanelTerms + kLanes)};
    HWY_UNROLL(4)
    for (int row = 0; row < kTermRows; ++row) {
      const std::array row_scales = {Splat(left[row]), Splat(left[kLanes + row])};
      const auto store = [&](int down, int across, Integers sum) HWY_ATTR {
        StoreSum(hn::Mul(hn::Mul(hn::ConvertTo(Tag(), sum), row_scales[down]), col_scales[across]),
                 Whole<>{(2 * side + across) * kLanes}, c + (down * kLanes + row) * c_stride,
                 kAccumulate);
      };
      const auto sum = [&](int product) HWY_ATTR { return products[product][row][side]; };
      const Integers y = hn::Add(sum(0), sum(2));
      const Integers z = hn::Add(y, sum(3));
      store(0, 0, hn::Add(sum(0), sum(1)));
      store(0, 1, hn::Add(hn::Add(y, sum(5)), sum(6)));
      store(1, 0, hn::Add(z, sum(4)));
      store(1, 1, hn::Add(z, sum(5)));
    }
  }
}

// The right terms stay in the first-level cache while the left ones stream past from the second.
inline void MultiplyTerms(const float* left, const Panels& right, const Matrix& c, bool accumulate,
                          const Matrix& upcoming) {
  constexpr int64_t kWidth = 2 * kLanes;
  HWY_ALIGN float terms[2 * kPanelTerms];
  HWY_ALIGN float edge[kWidth][2 * kWidth];
  for (int64_t side = 0; side < 2; ++side) {
    MakeTerms<false>(
        {.data = right.data + side * right.stride, .depth = right.depth, .width = kWidth},
        c.cols - side * kWidth, terms + side * kPanelTerms);
  }
  const int64_t words = HalfWords(right);
  Prefetcher prefetcher(upcoming, DivideRoundingUp(c.rows, kWidth) * kLanes / kTermRows);
  for (int64_t row = 0; row < c.rows; row += kWidth, left += kPanelTerms) {
    const int64_t rows = std::min(kWidth, c.rows - row);
    const bool is_whole = rows == kWidth && c.cols == 2 * kWidth;
    for (int64_t lane = 0; lane < std::min(kLanes, rows); lane += kTermRows) {
      prefetcher.Next();
      if (is_whole) {
        (accumulate ? MultiplyTermTile<true> : MultiplyTermTile<false>)(left + lane, terms, words,
                                                                        c.Row<float>(row + lane),
                                                                        c.stride);
      } else {
        MultiplyTermTile<false>(left + lane, terms, words, edge[lane], 2 * kWidth);
      }
    }
    for (int64_t at = 0; !is_whole && at < rows; ++at) {
      const Floats to(c, row + at);
      ScaleAdd(c.cols, 1, edge[at], accumulate ? to : Floats(), to);
    }
  }
}

inline StrassenKernels MakeStrassenKernels() {
  return {.make_terms = MakeTerms<true>, .multiply = MultiplyTerms};
}
#else
inline StrassenKernels MakeStrassenKernels() { return {}; }
#endif

}  // namespace lapidary::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
