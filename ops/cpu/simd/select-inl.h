// Picks the elements of a row that a sparse product must keep.

#if defined(LAPIDARY_OPS_CPU_SIMD_SELECT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LAPIDARY_OPS_CPU_SIMD_SELECT_INL_H
#undef LAPIDARY_OPS_CPU_SIMD_SELECT_INL_H
#else
#define LAPIDARY_OPS_CPU_SIMD_SELECT_INL_H
#endif

#include <algorithm>

#include "ops/cpu/simd/vector-inl.h"
#include "util/integer.h"

HWY_BEFORE_NAMESPACE();
namespace lapidary::cpu::HWY_NAMESPACE {

// `count` is a multiple of two vectors.
HWY_INLINE float SumBelow(int64_t count, const float* errors, float threshold) {
  const auto below = [&](int64_t index) HWY_ATTR {
    const Vector error = hn::LoadU(Tag(), errors + index);
    return hn::IfThenElseZero(hn::Lt(error, Splat(threshold)), error);
  };
  Vector sum = Splat(0);
  for (int64_t index = 0; index < count; index += 2 * LaneCount())
    sum = hn::Add(sum, hn::Add(below(index), below(index + LaneCount())));
  return SumOfLanes(sum);
}

inline void SelectLarge(int64_t count, Floats values, const float* radii, float allowed,
                        Selection& selection) {
  float* const errors = selection.scratch;
  const int64_t padded = RoundUp(count, 2 * LaneCount());
  ForEachVector(0, count, [&](auto at) HWY_ATTR {
    at.Store(hn::Mul(hn::Abs(at.Load(values)), at.Load(radii)), errors);
  });
  std::fill(errors + count, errors + padded, 0);
  // The first threshold is safe whatever the row holds. A bisection raises it by up to 192 times.
  float threshold = allowed / static_cast<float>(count);
  for (const float factor : {16.0F, 4.0F, 2.0F, 1.5F}) {
    if (SumBelow(padded, errors, threshold * factor) <= allowed) threshold *= factor;
  }

  const hn::RebindToSigned<Tag> integers;
  int32_t* const indices = selection.indices;
  int64_t kept = 0;
  Vector dropped = Splat(0);
  ForEachVector(0, count, [&](auto at) HWY_ATTR {
    const auto drops =
        hn::Lt(at.Pad(at.Load(errors), Splat(-1)), Splat(threshold));  // Never a NaN.
    dropped = hn::Add(dropped, hn::IfThenElseZero(drops, at.Load(values)));
    const auto keeps = hn::RebindMask(integers, hn::Not(drops));
    hn::StoreU(hn::Compress(hn::Iota(integers, at.index), keeps), integers, indices + kept);
    kept += static_cast<int64_t>(hn::CountTrue(integers, keeps));
  });
  // A threshold that is NaN keeps the padding too.
  selection.count = std::min(kept, count);
  selection.dropped = SumOfLanes(dropped);
  for (int64_t index = 0; index < selection.count; ++index)
    selection.weights[index] = values.Get(indices[index]);
}

}  // namespace lapidary::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
