// The softmax between attention's products, a vector of queries at a time.

#if defined(LAPIDARY_OPS_CPU_SIMD_ATTENTION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LAPIDARY_OPS_CPU_SIMD_ATTENTION_INL_H
#undef LAPIDARY_OPS_CPU_SIMD_ATTENTION_INL_H
#else
#define LAPIDARY_OPS_CPU_SIMD_ATTENTION_INL_H
#endif

#include <limits>

#include "ops/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lapidary::cpu::HWY_NAMESPACE {

// Which of the queries from `column` on see the tile's key number `key`.
HWY_INLINE hn::Mask<Tag> Sees(const ScoreTile& tile, int64_t column, int64_t key) {
  const hn::RebindToSigned<Tag> integers;
  const auto distance = hn::Sub(hn::LoadU(integers, tile.positions + column),
                                hn::Set(integers, tile.first_key + static_cast<int32_t>(key)));
  return hn::RebindMask(Tag(), hn::AndNot(hn::IsNegative(distance),
                                          hn::Lt(distance, hn::Set(integers, tile.window))));
}

// Most tiles are plain, and get the same bits for less work. The tile is a copy, which no store can
// be thought to change.
template <bool kPlain>
void SoftmaxStepOn(const ScoreTile tile, Floats maximum, Floats total, Floats rescale) {
  const Vector scale = Splat(tile.scale);
  const Vector unseen = Splat(-std::numeric_limits<float>::infinity());
  for (int64_t column = 0; column < tile.scores.cols; column += LaneCount()) {
    const Whole<> at{column};
    Vector largest = unseen;
    for (int64_t key = 0; key < tile.scores.rows; ++key) {
      auto* const row = tile.scores.Row<float>(key);
      Vector z = at.Load(row);
      if constexpr (!kPlain) {
        Vector slope;
        z = SoftCap(hn::Mul(z, scale), tile.softcap, slope);
        z = hn::IfThenElse(Sees(tile, column, key), z, unseen);
        at.Store(z, row);
      }
      largest = hn::Max(largest, z);
    }
    const Vector old_maximum = at.Load(maximum);
    const Vector new_maximum = hn::Max(old_maximum, kPlain ? hn::Mul(largest, scale) : largest);
    Vector sum = Splat(0);
    for (int64_t key = 0; key < tile.scores.rows; ++key) {
      auto* const row = tile.scores.Row<float>(key);
      const Vector z = kPlain ? hn::Mul(at.Load(row), scale) : at.Load(row);
      const Vector term = Exp(hn::Sub(z, new_maximum));
      sum = hn::Add(sum, term);
      at.Store(term, row);
    }
    const Vector factor = Exp(hn::Sub(old_maximum, new_maximum));
    at.Store(new_maximum, maximum);
    at.Store(hn::MulAdd(at.Load(total), factor, sum), total);
    at.Store(factor, rescale);
  }
}

inline void SoftmaxStep(const ScoreTile& tile, Floats maximum, Floats total, Floats rescale) {
  (tile.is_plain ? SoftmaxStepOn<true> : SoftmaxStepOn<false>)(tile, maximum, total, rescale);
}

template <bool kPlain>
void SoftmaxBackwardOn(const ScoreTile tile, const float* log_sum_exp, const float* baseline,
                       float* d_scores) {
  const Vector scale = Splat(tile.scale);
  for (int64_t key = 0; key < tile.scores.rows; ++key) {
    auto* const row = tile.scores.Row<float>(key);
    float* const d_row = d_scores + key * tile.scores.stride;
    for (int64_t column = 0; column < tile.scores.cols; column += LaneCount()) {
      const Whole<> at{column};
      Vector slope;
      const Vector z = SoftCap(hn::Mul(at.Load(row), scale), kPlain ? 0 : tile.softcap, slope);
      Vector p = Exp(hn::Sub(z, at.Load(log_sum_exp)));
      if constexpr (!kPlain) p = hn::IfThenElseZero(Sees(tile, column, key), p);
      const Vector d_z = hn::Mul(p, hn::Sub(at.Load(d_row), at.Load(baseline)));
      at.Store(p, row);
      at.Store(hn::Mul(d_z, kPlain ? scale : hn::Mul(scale, slope)), d_row);
    }
  }
}

inline void SoftmaxBackward(const ScoreTile& tile, const float* log_sum_exp, const float* baseline,
                            float* d_scores) {
  (tile.is_plain ? SoftmaxBackwardOn<true> : SoftmaxBackwardOn<false>)(tile, log_sum_exp, baseline,
                                                                       d_scores);
}

}  // namespace lapidary::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
