// The softmax between attention's products, a vector of queries at a time.

#if defined(LAPIDARY_OPS_CPU_SIMD_ATTENTION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LAPIDARY_OPS_CPU_SIMD_ATTENTION_INL_H
#undef LAPIDARY_OPS_CPU_SIMD_ATTENTION_INL_H
#else
#define LAPIDARY_OPS_CPU_SIMD_ATTENTION_INL_H
#endif

#include <limits>

#include "ops/cpu/simd/dropout-inl.h"
#include "ops/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lapidary::cpu::HWY_NAMESPACE {

inline constexpr float kHidden = -std::numeric_limits<float>::infinity();

// z with the masks, for the queries from `column` on and the tile's key number `key`.
HWY_INLINE Vector Masked(const ScoreTile& tile, int64_t column, int64_t key, Vector z) {
  if (tile.bias != nullptr) {
    const Vector bias = hn::LoadU(Tag(), tile.bias + key * tile.scores.stride + column);
    z = hn::IfThenElse(hn::Eq(bias, Splat(kHidden)), bias, hn::Add(z, bias));
  }
  const hn::RebindToSigned<Tag> integers;
  const auto distance = hn::Sub(hn::LoadU(integers, tile.positions + column),
                                hn::Set(integers, tile.first_key + static_cast<int32_t>(key)));
  const auto sees =
      hn::AndNot(hn::IsNegative(distance), hn::Lt(distance, hn::Set(integers, tile.window)));
  return hn::IfThenElse(hn::RebindMask(Tag(), sees), z, Splat(kHidden));
}

// The factor that dropout puts on the same places.
HWY_INLINE Vector Kept(const ScoreTile& tile, int64_t column, int64_t key) {
  if (tile.threshold == 0) return Splat(1);
  const WordTag words;
  const auto counters = hn::MulAdd(hn::LoadU(words, tile.random_steps + column),
                                   hn::Set(words, static_cast<uint32_t>(tile.first_key + key)),
                                   hn::LoadU(words, tile.random_starts + column));
  return hn::IfThenZeroElse(IsDropped(counters, tile.threshold), Splat(tile.kept_scale));
}

// Most tiles are plain, and get the same bits for less work. The tile is a copy, which no store can
// be thought to change.
template <bool kPlain, bool kBf16>
void SoftmaxStepOn(const ScoreTile tile, Floats maximum, Floats total, Floats rescale) {
  const Vector scale = Splat(tile.scale);
  for (int64_t column = 0; column < tile.scores.cols; column += LaneCount()) {
    const Whole<> at{column};
    Vector largest = Splat(kHidden);
    for (int64_t key = 0; key < tile.scores.rows; ++key) {
      auto* const row = tile.scores.Row<float>(key);
      Vector z = at.Load(row);
      if constexpr (!kPlain) {
        Vector slope;
        z = Masked(tile, column, key, SoftCap(hn::Mul(z, scale), tile.softcap, slope));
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
      const Vector term = ExpFor<kBf16>(hn::Sub(z, new_maximum));
      sum = hn::Add(sum, term);
      at.Store(kPlain ? term : hn::Mul(term, Kept(tile, column, key)),
               TypedRow<kBf16>(tile.weights, key));
    }
    const Vector factor = Exp(hn::Sub(old_maximum, new_maximum));
    at.Store(new_maximum, maximum);
    at.Store(hn::MulAdd(at.Load(total), factor, sum), total);
    at.Store(factor, rescale);
  }
}

inline void SoftmaxStep(const ScoreTile& tile, Floats maximum, Floats total, Floats rescale) {
  WithType({tile.weights, 0}, [&](auto bf16) HWY_ATTR {
    (tile.is_plain ? SoftmaxStepOn<true, bf16> : SoftmaxStepOn<false, bf16>)(tile, maximum, total,
                                                                             rescale);
  });
}

template <bool kPlain, bool kBf16>
void SoftmaxBackwardOn(const ScoreTile tile, const float* log_sum_exp, const float* baseline,
                       const Matrix d_weights, const Matrix d_scores) {
  const Vector scale = Splat(tile.scale);
  for (int64_t key = 0; key < tile.scores.rows; ++key) {
    auto* const row = tile.scores.Row<float>(key);
    for (int64_t column = 0; column < tile.scores.cols; column += LaneCount()) {
      const Whole<> at{column};
      Vector slope;
      Vector z = SoftCap(hn::Mul(at.Load(row), scale), kPlain ? 0 : tile.softcap, slope);
      if constexpr (!kPlain) z = Masked(tile, column, key, z);
      Vector p = ExpFor<kBf16>(hn::Sub(z, at.Load(log_sum_exp)));
      Vector weight = p;
      Vector d_p = at.Load(d_weights.Row<float>(key));
      if constexpr (!kPlain) {
        const Vector kept = Kept(tile, column, key);
        p = hn::IfThenZeroElse(hn::Eq(z, Splat(kHidden)), p);
        weight = hn::Mul(p, kept);
        d_p = hn::Mul(d_p, kept);
      }
      const Vector d_z = hn::Mul(p, hn::Sub(d_p, at.Load(baseline)));
      at.Store(weight, TypedRow<kBf16>(tile.weights, key));
      at.Store(hn::Mul(d_z, kPlain ? scale : hn::Mul(scale, slope)),
               TypedRow<kBf16>(d_scores, key));
    }
  }
}

inline void SoftmaxBackward(const ScoreTile& tile, const float* log_sum_exp, const float* baseline,
                            const Matrix& d_weights, const Matrix& d_scores) {
  WithType({tile.weights, 0}, [&](auto bf16) HWY_ATTR {
    (tile.is_plain
         ? SoftmaxBackwardOn<true, bf16>
         : SoftmaxBackwardOn<false, bf16>)(tile, log_sum_exp, baseline, d_weights, d_scores);
  });
}

}  // namespace lapidary::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
