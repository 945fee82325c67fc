// The softmax of one row of logits, with one exp for each.

#if defined(LAPIDARY_OPS_CPU_SIMD_CROSS_ENTROPY_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LAPIDARY_OPS_CPU_SIMD_CROSS_ENTROPY_INL_H
#undef LAPIDARY_OPS_CPU_SIMD_CROSS_ENTROPY_INL_H
#else
#define LAPIDARY_OPS_CPU_SIMD_CROSS_ENTROPY_INL_H
#endif

#include <algorithm>
#include <limits>

#include "ops/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lapidary::cpu::HWY_NAMESPACE {

HWY_INLINE float LargestOf(int64_t count, Floats values) {
  Vector largest = Splat(std::numeric_limits<float>::lowest());
  Vector other = largest;  // So that no maximum waits for the one before.
  ForEachVector(0, count, [&](auto at) HWY_ATTR {
    const Vector raised = hn::Max(other, at.Pad(at.Load(values), other));
    other = largest;
    largest = raised;
  });
  return hn::ReduceMax(Tag(), hn::Max(largest, other));
}

inline Capped CapLogit(float logit, float softcap) {
  Vector slope;
  const float z = hn::GetLane(SoftCap(Splat(logit), softcap, slope));
  return {.z = z, .slope = hn::GetLane(slope)};
}

template <bool kBf16>
HWY_INLINE double ExponentiateAs(int64_t count, Floats logits, float softcap, float& largest,
                                 Floats terms) {
  constexpr int64_t kRun = 512;  // Terms that are added in fp32 before they join the fp64 total.

  largest = std::max(largest, CapLogit(LargestOf(count, logits), softcap).z);
  const Vector base = Splat(largest);
  double total = 0;
  for (int64_t first = 0; first < count; first += kRun) {
    Vector sum = Splat(0);
    ForEachVector(first, std::min(first + kRun, count), [&](auto at) HWY_ATTR {
      Vector slope;
      const Vector z = SoftCap(at.Load(logits), softcap, slope);
      const Vector term = at.Pad(ExpFor<kBf16>(hn::Sub(z, base)), Splat(0));
      sum = hn::Add(sum, term);
      if (terms.present()) at.Store(hn::Mul(term, slope), terms);
    });
    total += SumOfLanes(sum);
  }
  return total;
}

inline double Exponentiate(int64_t count, Floats logits, float softcap, float& largest,
                           Floats terms) {
  return WithType(logits, [&](auto bf16) HWY_ATTR {
    // A cap of constant 0 costs nothing.
    return softcap == 0 ? ExponentiateAs<bf16>(count, Typed<bf16>(logits), 0, largest, terms)
                        : ExponentiateAs<bf16>(count, Typed<bf16>(logits), softcap, largest, terms);
  });
}

}  // namespace lapidary::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
