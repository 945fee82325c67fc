// Copies a product's operands into the order in which the register tile reads them. With kPairs a
// word is two bf16, the earlier in its low half; without, it is one fp32.

#if defined(LAPIDARY_OPS_CPU_SIMD_PACK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LAPIDARY_OPS_CPU_SIMD_PACK_INL_H
#undef LAPIDARY_OPS_CPU_SIMD_PACK_INL_H
#else
#define LAPIDARY_OPS_CPU_SIMD_PACK_INL_H
#endif

#include <algorithm>
#include <bit>

#include "ops/cpu/simd/vector-inl.h"
#include "util/integer.h"

HWY_BEFORE_NAMESPACE();
namespace lapidary::cpu::HWY_NAMESPACE {

// The columns that tiles read of panels that hold `cols`. The last panel's tile has a power of two
// of vectors.
HWY_INLINE int64_t PaddedCols(int64_t cols, int64_t width, int64_t lanes) {
  const auto vectors = static_cast<uint64_t>(DivideRoundingUp(cols % width, lanes));
  return cols - cols % width +
         (vectors == 0 ? 0 : static_cast<int64_t>(std::bit_ceil(vectors)) * lanes);
}

// The words at depth `word` of a [depth, n] source, for the columns at `at`.
template <bool kPairs, bool kFromBf16, typename D, typename Place>
HWY_INLINE hn::Vec<D> WordsAcross(D tag, const Matrix& source, int64_t word, Place at) {
  const auto row = [&](int64_t index) HWY_ATTR { return TypedRow<kFromBf16>(source, index); };
  if constexpr (kPairs) {
    const hn::Repartition<uint16_t, D> halves;
    const auto low = hn::ResizeBitCast(halves, at.LoadBf16Bits(row(2 * word)));
    const auto high = 2 * word + 1 < source.rows
                          ? hn::ResizeBitCast(halves, at.LoadBf16Bits(row(2 * word + 1)))
                          : hn::Zero(halves);
    return hn::BitCast(tag, hn::InterleaveWholeLower(halves, low, high));
  } else {
    return at.Load(row(word));
  }
}

// Each panel starts `advance` columns after the one before. A few rows go to one panel before the
// next, so that reads and writes both run along cache lines.
template <bool kPairs, bool kFromBf16, typename D>
HWY_INLINE void PackAcrossFrom(D tag, const Matrix source, int64_t advance, const Panels panels) {
  constexpr int64_t kRun = kPairs ? 4 : 8;
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  for (int64_t first_word = 0; first_word < panels.depth; first_word += kRun) {
    const int64_t end_word = std::min(first_word + kRun, panels.depth);
    float* panel = panels.data;
    for (int64_t first = 0; first < source.cols; first += advance, panel += panels.stride) {
      const int64_t filled =
          source.cols - first < advance
              ? std::min(panels.width, PaddedCols(source.cols - first, panels.width, lanes))
              : panels.width;
      for (int64_t lane = 0; lane < filled; lane += lanes) {
        const auto copy = [&](auto at) HWY_ATTR {
          for (int64_t word = first_word; word < end_word; ++word) {
            hn::StoreU(WordsAcross<kPairs, kFromBf16>(tag, source, word, at), tag,
                       panel + word * panels.width + lane);
          }
        };
        const int64_t index = std::min(first + lane, source.cols);
        if (index + lanes <= source.cols) {
          copy(Whole<D>{index});
        } else {
          copy(Partial<D>{.index = index, .count = source.cols - index});
        }
      }
    }
  }
}

template <bool kPairs, typename D>
HWY_INLINE void PackAcross(D tag, const Matrix& source, int64_t advance, const Panels& panels) {
  if (source.dtype == DType::kBF16) {
    PackAcrossFrom<kPairs, true>(tag, source, advance, panels);
  } else {
    PackAcrossFrom<kPairs, false>(tag, source, advance, panels);
  }
}

template <bool kPairs>
void PackStrips(const Matrix& source, const Panels& strips) {
  if (strips.width != kStripWidth) {
    PackAcross<kPairs>(Tag(), source, strips.width, strips);
    return;
  }
  PackAcross<kPairs>(hn::CappedTag<float, kStripWidth>(), source, kTileRows,
                     {.data = strips.data, .depth = strips.depth, .width = kStripWidth});
}

template <int kVectors, bool kPairs>
void PackPanels(const Matrix& source, const Panels& panels) {
  const int64_t width = kVectors * LaneCount();
  PackAcross<kPairs>(
      Tag(), source, width,
      {.data = panels.data, .depth = panels.depth, .width = width, .stride = panels.stride});
}

// Transposition goes by 4 x 4 words, which every target shuffles quickly whatever its width.
using QuadTag = hn::FixedTag<float, 4>;
using Quad = hn::Vec<QuadTag>;

// Four words of a row of an [n, depth] source.
template <bool kPairs>
HWY_INLINE Quad WordsAlong(Floats row, int64_t word) {
  if constexpr (kPairs) {
    return hn::BitCast(QuadTag(),
                       hn::LoadU(hn::Repartition<uint16_t, QuadTag>(), row.AsBits() + 2 * word));
  } else {
    return Whole<QuadTag>{word}.Load(row);
  }
}

// One such word. The last of an odd depth is half zero.
template <bool kPairs>
HWY_INLINE float WordAlong(const Matrix& source, int64_t row, int64_t word) {
  const Floats elements(source, row);
  if constexpr (kPairs) {
    const uint32_t high = 2 * word + 1 < source.cols ? elements.AsBits()[2 * word + 1] : 0;
    return FloatFromBits(high << 16 | elements.AsBits()[2 * word]);
  } else {
    return elements.Get(word);
  }
}

HWY_INLINE void StoreTransposed(Quad row0, Quad row1, Quad row2, Quad row3, float* to,
                                int64_t stride) {
  const QuadTag tag;
  const Quad low02 = hn::InterleaveLower(tag, row0, row2);
  const Quad low13 = hn::InterleaveLower(tag, row1, row3);
  const Quad high02 = hn::InterleaveUpper(tag, row0, row2);
  const Quad high13 = hn::InterleaveUpper(tag, row1, row3);
  hn::StoreU(hn::InterleaveLower(tag, low02, low13), tag, to);
  hn::StoreU(hn::InterleaveUpper(tag, low02, low13), tag, to + stride);
  hn::StoreU(hn::InterleaveLower(tag, high02, high13), tag, to + 2 * stride);
  hn::StoreU(hn::InterleaveUpper(tag, high02, high13), tag, to + 3 * stride);
}

template <int kVectors, bool kPairs>
void PackTransposedPanels(const Matrix& source, const Panels& panels) {
  const int64_t width = kVectors * LaneCount();
  const int64_t whole_words = kPairs ? source.cols / 2 : source.cols;
  for (int64_t row = 0; row < PaddedCols(source.rows, width, LaneCount()); row += 4) {
    float* const to = panels.data + row / width * panels.stride + row % width;
    int64_t word = 0;
    if (row + 4 <= source.rows) {
      const Floats row0(source, row);
      const Floats row1(source, row + 1);
      const Floats row2(source, row + 2);
      const Floats row3(source, row + 3);
      for (; word + 4 <= whole_words; word += 4) {
        StoreTransposed(WordsAlong<kPairs>(row0, word), WordsAlong<kPairs>(row1, word),
                        WordsAlong<kPairs>(row2, word), WordsAlong<kPairs>(row3, word),
                        to + word * width, width);
      }
    }
    for (; word < panels.depth; ++word) {
      hn::StoreU(hn::Zero(QuadTag()), QuadTag(), to + word * width);
      for (int64_t lane = 0; lane < std::min<int64_t>(4, source.rows - row); ++lane) {
        to[word * width + lane] = WordAlong<kPairs>(source, row + lane, word);
      }
    }
  }
}

}  // namespace lapidary::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
