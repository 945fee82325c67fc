// The register tile, on which every matrix product and attention run.

#if defined(LAPIDARY_OPS_CPU_SIMD_MATMUL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LAPIDARY_OPS_CPU_SIMD_MATMUL_INL_H
#undef LAPIDARY_OPS_CPU_SIMD_MATMUL_INL_H
#else
#define LAPIDARY_OPS_CPU_SIMD_MATMUL_INL_H
#endif

#include <algorithm>
#include <cstring>
#include <type_traits>
#include <utility>

#include "ops/cpu/simd/elementwise-inl.h"
#include "ops/cpu/simd/pack-inl.h"
#include "ops/cpu/simd/quantize-inl.h"
#include "util/integer.h"

HWY_BEFORE_NAMESPACE();
namespace lapidary::cpu::HWY_NAMESPACE {

// sum + left right, word by word.
template <DType kElement>
HWY_INLINE Vector AddProduct(Vector left, Vector right, Vector sum) {
  if constexpr (kElement == DType::kBF16) {
    // A native dot product leaves `odd` alone, and the last step is then free.
    const hn::Repartition<hwy::bfloat16_t, Tag> halves;
    Vector odd = Splat(0);
    sum = hn::ReorderWidenMulAccumulate(Tag(), hn::BitCast(halves, left),
                                        hn::BitCast(halves, right), sum, odd);
    return hn::RearrangeToOddPlusEven(sum, odd);
  } else {
    return hn::MulAdd(left, right, sum);
  }
}

template <DType kElement>
HWY_INLINE Integers AddProduct(Vector left, Vector right, Integers sum) {
  if constexpr (kElement == DType::kInt8) {
    sum = hn::SumOfMulQuadAccumulate(IntegerTag(),
                                     hn::BitCast(hn::Repartition<uint8_t, Tag>(), right),
                                     hn::BitCast(hn::Repartition<int8_t, Tag>(), left), sum);
  } else {
    const hn::Repartition<int16_t, Tag> halves;
    const auto left_pairs = hn::BitCast(halves, left);
    const auto right_pairs = hn::BitCast(halves, right);
#if HWY_ARCH_X86
    // One instruction with VNNI. Only x86 keeps each sum in its own lane, and leaves `odd` alone.
    Integers odd = hn::Zero(IntegerTag());
    sum = hn::ReorderWidenMulAccumulate(IntegerTag(), left_pairs, right_pairs, sum, odd);
#else
    sum = hn::Add(sum, hn::WidenMulPairwiseAdd(IntegerTag(), left_pairs, right_pairs));
#endif
  }
  return sum;
}

// A sum's first value, in its type.
template <DType kElement>
HWY_INLINE auto AsSum(Vector bits) {
  return hn::BitCast(std::conditional_t<IsScaledInteger(kElement), IntegerTag, Tag>(), bits);
}

// Moves along the depth of one or two strips. Each three rows have a pointer, from which x86
// reaches them all with no arithmetic.
template <int kStrips>
class StripReader {
 public:
  HWY_INLINE explicit StripReader(const Strips& strips)
      : row_stride_(strips.row_stride),
        word_stride_(strips.word_stride),
        first_(strips.data),
        second_(first_ + kGroupRows * row_stride_),
        third_(kStrips == 2 ? first_ + strips.strip_stride : first_),
        fourth_(third_ + kGroupRows * row_stride_) {}

  HWY_INLINE Vector Word(int row) const {
    const std::byte* const upper = row < kGroupRows ? first_ : second_;
    const std::byte* const lower = row < 3 * kGroupRows ? third_ : fourth_;
    float word = 0;  // A pair in an unpacked operand is aligned only to its halves.
    std::memcpy(&word, (row < kTileRows ? upper : lower) + row % kGroupRows * row_stride_,
                sizeof(word));
    return Splat(word);
  }

  HWY_INLINE void Advance() {
    Advance(first_);
    Advance(second_);
    if constexpr (kStrips == 2) {
      Advance(third_);
      Advance(fourth_);
    }
  }

 private:
  static constexpr int kGroupRows = kTileRows / 2;

  HWY_INLINE void Advance(const std::byte*& group) const {
    group += word_stride_;
    asm("" : "+r"(group));  // Or GCC reaches them all from the first.
  }

  int64_t row_stride_;
  int64_t word_stride_;
  const std::byte* first_;
  const std::byte* second_;
  const std::byte* third_;
  const std::byte* fourth_;
};

// Asks for a matrix's cache lines in equal instalments, so that they arrive behind arithmetic.
class Prefetcher {
 public:
  Prefetcher(const Matrix& matrix, int64_t instalments)
      : row_(static_cast<const std::byte*>(matrix.data)),
        rows_left_(matrix.rows),
        row_bytes_(BytesOf(matrix.dtype, matrix.cols)),
        stride_bytes_(BytesOf(matrix.dtype, matrix.stride)),
        lines_(DivideRoundingUp(matrix.rows * DivideRoundingUp(row_bytes_, kCacheLine),
                                std::max<int64_t>(instalments, 1))) {}

  HWY_INLINE void Next() {
    int64_t offset = offset_;
    for (int64_t line = 0; line < lines_ && rows_left_ > 0; ++line) {
      __builtin_prefetch(row_ + offset, 0, 2);
      offset += kCacheLine;
      if (offset < row_bytes_) continue;
      offset = 0;
      if (--rows_left_ > 0) row_ += stride_bytes_;
    }
    offset_ = offset;
  }

 private:
  const std::byte* row_;
  int64_t rows_left_;
  int64_t row_bytes_;
  int64_t stride_bytes_;
  int64_t lines_;
  int64_t offset_ = 0;
};

// A tile of two strips uses each of their words only once, so it runs at the speed of memory. It
// asks for an instalment after every so many words, since one long burst would hold it up.
inline constexpr int64_t kWordsPerInstalment = 16;

// One strip times one panel, or two strips if the panel has only one vector.
struct Tile {
  Strips left;
  Panels right;
  float* c;
  int64_t c_stride;
  int64_t cols;
  bool accumulate;
  Prefetcher* next_left;
  // As in RoundedOutput. Only whole tiles look at these.
  uint16_t* rounded;
  int64_t rounded_stride;
  bool adds_to_rounded;
};

template <typename Place>
HWY_INLINE void StoreSum(Vector sum, Place at, float* row, bool accumulate) {
  at.Store(accumulate ? hn::Add(at.Load(row), sum) : sum, row);
}

HWY_INLINE void StoreRounded(Vector sum, const float* earlier, uint16_t* to, bool adds) {
  const hn::Rebind<uint16_t, Tag> bits;
  if (earlier != nullptr) sum = hn::Add(hn::LoadU(Tag(), earlier), sum);
  if (adds) sum = hn::Add(sum, FromBf16Bits(Tag(), hn::LoadU(bits, to)));
  hn::StoreU(ToBf16Bits(Tag(), sum), bits, to);
}

// Sum number i is vector i % kVectors of row i / kVectors. The sums are a parameter pack because
// scalable vectors cannot form an array; the compiler merges the repeated loads.
template <int kVectors, bool kIsWhole, int... kIndex, typename... Sums>
HWY_INLINE void StoreTile(const Tile& tile, bool accumulate, bool is_last, Sums... sums) {
  const int64_t lanes = LaneCount();
  const int64_t c_stride = tile.c_stride;
  float* const c = tile.c;
  if (kIsWhole && is_last && tile.rounded != nullptr) {
    uint16_t* const rounded = tile.rounded;
    const int64_t rounded_stride = tile.rounded_stride;
    const bool adds = tile.adds_to_rounded;
    (StoreRounded(
         sums, accumulate ? c + kIndex / kVectors * c_stride + kIndex % kVectors * lanes : nullptr,
         rounded + kIndex / kVectors * rounded_stride + kIndex % kVectors * lanes, adds),
     ...);
    return;
  }
  if (kIsWhole || tile.cols == kVectors * lanes) {
    (StoreSum(sums, Whole<>{kIndex % kVectors * lanes}, c + kIndex / kVectors * c_stride,
              accumulate),
     ...);
    return;
  }
  // The edge of c. Going through memory keeps this rare case's code small.
  HWY_ALIGN float edge[sizeof...(kIndex) * hn::MaxLanes(Tag())];
  (hn::Store(sums, Tag(), edge + kIndex * lanes), ...);
  for (int64_t row = 0; row < int64_t{sizeof...(kIndex)} / kVectors; ++row) {
    float* const c_row = c + row * c_stride;
    ScaleAdd(tile.cols, 1, edge + row * kVectors * lanes, accumulate ? c_row : nullptr, c_row);
  }
}

template <int kVectors, DType kElement, bool kIsWhole, int... kIndex, typename... Sums>
HWY_INLINE void SumTile(const Tile& tile, Sums... sums) {
  const int64_t lanes = LaneCount();
  const auto fetch_c = [&](int64_t row, int64_t col) HWY_ATTR {
    const bool rounds = kIsWhole && tile.rounded != nullptr;
    if (col % kWordsPerLine == 0 && (!rounds || tile.accumulate || IsScaledInteger(kElement)))
      __builtin_prefetch(tile.c + row * tile.c_stride + col, 1);
    // A shallow tile is over before its own lines would come, so it asks for the next strip's.
    if (rounds && col % (2 * kWordsPerLine) == 0)
      __builtin_prefetch(tile.rounded + (row + kTileRows) * tile.rounded_stride + col, 1);
  };
  (fetch_c(kIndex / kVectors, kIndex % kVectors * lanes), ...);

  constexpr bool kTwoStrips = sizeof...(kIndex) > kTileRows * kVectors;
  StripReader<kTwoStrips ? 2 : 1> left(tile.left);
  const float* right = tile.right.data;
  const int64_t width = tile.right.width;
  const auto add_words = [&](int64_t words) HWY_ATTR __attribute__((always_inline)) {
    HWY_UNROLL(4)
    for (int64_t word = 0; word < words; ++word) {
      ((sums = AddProduct<kElement>(left.Word(kIndex / kVectors),
                                    hn::LoadU(Tag(), right + kIndex % kVectors * lanes), sums)),
       ...);
      left.Advance();
      right += width;
    }
  };
  if constexpr (IsScaledInteger(kElement)) {
    bool accumulate = tile.accumulate;
    for (int64_t words = tile.right.depth; words > 0; words -= kWholeBlockWords<kElement>) {
      const auto left_scales = left;
      const float* const right_header = right;
      left.Advance();
      ((sums = AsSum<kElement>(kElement == DType::kInt8 ? left.Word(kIndex / kVectors) : Splat(0))),
       ...);
      if constexpr (kElement == DType::kInt8) left.Advance();
      right += kFormat<kElement>.header_words * width;
      add_words(std::min(words, kWholeBlockWords<kElement>) - kFormat<kElement>.header_words);
      StoreTile<kVectors, kIsWhole, kIndex...>(
          tile, accumulate, words <= kWholeBlockWords<kElement>,
          hn::Mul(hn::Mul(hn::ConvertTo(Tag(), sums), left_scales.Word(kIndex / kVectors)),
                  hn::LoadU(Tag(), right_header + kIndex % kVectors * lanes))...);
      accumulate = true;
    }
  } else {
    int64_t words = tile.right.depth;
    for (; kTwoStrips && words >= kWordsPerInstalment; words -= kWordsPerInstalment) {
      tile.next_left->Next();
      add_words(kWordsPerInstalment);
    }
    add_words(words);
    StoreTile<kVectors, kIsWhole, kIndex...>(tile, tile.accumulate, true, sums...);
  }
}

template <int kVectors, DType kElement, int... kIndex>
HWY_INLINE void MultiplyWholeTile(const Tile& tile,
                                  std::integer_sequence<int, kIndex...> /*sums*/) {
  SumTile<kVectors, kElement, true, kIndex...>(tile, AsSum<kElement>(Splat(0 * kIndex))...);
}

template <int kVectors, DType kElement, int... kIndex>
HWY_NOINLINE void MultiplyTile(const Tile& tile, std::integer_sequence<int, kIndex...> /*sums*/) {
  SumTile<kVectors, kElement, false, kIndex...>(tile, AsSum<kElement>(Splat(0 * kIndex))...);
}

// Runs the smallest tile that covers `rows` and tile.cols. All give an element the same sum.
template <int kRows, int kVectors, DType kElement>
HWY_INLINE void MultiplyFittingTile(const Tile& tile, int64_t rows) {
  if constexpr (kVectors > 1) {
    if (tile.cols <= kVectors / 2 * LaneCount()) {
      MultiplyFittingTile<kRows, kVectors / 2, kElement>(tile, rows);
      return;
    }
  }
  if constexpr (kRows > 1) {
    if (rows < kRows) {
      MultiplyFittingTile<kRows - 1, kVectors, kElement>(tile, rows);
      return;
    }
  }
  MultiplyTile<kVectors, kElement>(tile, std::make_integer_sequence<int, kRows * kVectors>());
}

// Tiles that are not whole have left their sums in c.
inline void RoundEdges(const Matrix& c, int64_t width, const RoundedOutput& rounded) {
  for (int64_t row = 0; row < c.rows; ++row) {
    const int64_t col = row < c.rows - c.rows % kTileRows ? c.cols - c.cols % width : 0;
    if (col == c.cols) continue;
    const Floats to(rounded.matrix, row, col);
    ScaleAdd(c.cols - col, 1, {c, row, col}, rounded.accumulate ? to : Floats(), to);
  }
}

// A strip stays in the first-level cache while the panels stream past it from the second.
template <int kVectors, DType kElement>
void Multiply(const Strips& left, const Panels& right, const Matrix& c, bool accumulate,
              const Upcoming& upcoming, const RoundedOutput& rounded) {
  const int64_t width = kVectors * LaneCount();
  const int64_t tiles = DivideRoundingUp(c.rows, kTileRows) * DivideRoundingUp(c.cols, width);
  // One strip's few sums would each wait for their own last addition.
  constexpr bool kPairsStrips = !IsScaledInteger(kElement);
  const int64_t strip_pairs = kPairsStrips && c.cols <= LaneCount() ? c.rows / (2 * kTileRows) : 0;
  Prefetcher first(upcoming[0],
                   strip_pairs > 0 ? strip_pairs * (right.depth / kWordsPerInstalment) : tiles);
  Prefetcher second(upcoming[1], tiles);
  for (int64_t row = 0; row < c.rows; row += kTileRows) {
    Tile tile{.left = left,
              .right = right,
              .c = c.Row<float>(row),
              .c_stride = c.stride,
              .cols = c.cols,
              .accumulate = accumulate,
              .next_left = &first,
              .rounded = rounded.matrix.present() ? rounded.matrix.Row<uint16_t>(row) : nullptr,
              .rounded_stride = rounded.matrix.stride,
              .adds_to_rounded = rounded.accumulate};
    tile.left.data += row / kTileRows * left.strip_stride;
    if constexpr (kPairsStrips) {
      if (row < strip_pairs * 2 * kTileRows) {
        second.Next();
        second.Next();
        MultiplyTile<1, kElement>(tile, std::make_integer_sequence<int, 2 * kTileRows>());
        row += kTileRows;
        continue;
      }
    }
    const auto advance = [&] {
      tile.right.data += tile.right.stride;
      tile.c += width;
      if (tile.rounded != nullptr) tile.rounded += width;
      tile.cols -= width;
    };
    if (row + kTileRows <= c.rows) {
      for (; tile.cols >= width; advance()) {
        first.Next();
        second.Next();
        MultiplyWholeTile<kVectors, kElement>(
            tile, std::make_integer_sequence<int, kTileRows * kVectors>());
      }
    }
    for (; tile.cols > 0; advance()) {
      first.Next();
      second.Next();
      Tile edge = tile;
      edge.cols = std::min(width, tile.cols);
      MultiplyFittingTile<kTileRows, kVectors, kElement>(edge, c.rows - row);
    }
  }
  if (rounded.matrix.present()) RoundEdges(c, width, rounded);
}

template <DType kElement, typename... Sums>
HWY_INLINE void ExerciseSums(int64_t repeats, Sums... sums) {
  volatile float opaque = 0;  // Keeps the compiler from knowing the input or dropping the result.
  const Vector zero = Splat(opaque);
  for (int64_t repeat = 0; repeat < repeats; ++repeat) {
    ((sums = AddProduct<kElement>(zero, hn::BitCast(Tag(), sums), sums)), ...);
  }
  opaque = (SumOfLanes(hn::BitCast(Tag(), sums)) + ...);
}

template <DType kElement, int... kIndex>
double ExerciseTile(int64_t repeats, std::integer_sequence<int, kIndex...> /*sums*/) {
  ExerciseSums<kElement>(repeats, AsSum<kElement>(Splat(kIndex))...);
  return static_cast<double>(2 * repeats * LaneCount() * kFormat<kElement>.per_word *
                             sizeof...(kIndex));
}

template <int kVectors, DType kElement>
double Exercise(int64_t repeats) {
  return ExerciseTile<kElement>(repeats, std::make_integer_sequence<int, kTileRows * kVectors>());
}

// For a tile that is kVectors wide, a power of two.
template <int kVectors, DType kElement>
ProductKernels MakeProductKernels() {
  constexpr bool kPairs = kElement == DType::kBF16;
  ProductKernels products = {.element = kElement,
                             .tile_cols = kVectors * LaneCount(),
                             .pack_strips = PackStrips<kPairs>,
                             .pack_panels = PackPanels<kVectors, kPairs>,
                             .pack_transposed_panels = PackTransposedPanels<kVectors, kPairs>,
                             .multiply = Multiply<kVectors, kElement>,
                             .exercise = Exercise<kVectors, kElement>};
  if constexpr (IsScaledInteger(kElement)) {
    products.quantize_rows = QuantizeRows<kElement>;
    products.quantize_columns = QuantizeColumns<kElement>;
  }
  return products;
}

}  // namespace lapidary::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
