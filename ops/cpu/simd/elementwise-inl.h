// Copies, scaled sums and reductions of rows.

#if defined(LAPIDARY_OPS_CPU_SIMD_ELEMENTWISE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LAPIDARY_OPS_CPU_SIMD_ELEMENTWISE_INL_H
#undef LAPIDARY_OPS_CPU_SIMD_ELEMENTWISE_INL_H
#else
#define LAPIDARY_OPS_CPU_SIMD_ELEMENTWISE_INL_H
#endif

#include "ops/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lapidary::cpu::HWY_NAMESPACE {

inline void Convert(int64_t count, Floats input, Floats output) {
  ForEachVector(0, count, [&](auto at) HWY_ATTR { at.Store(at.Load(input), output); });
}

HWY_NOINLINE inline void ScaleAdd(int64_t count, float scale, Floats input, Floats addend,
                                  Floats output) {
  ForEachVector(0, count, [&](auto at) HWY_ATTR {
    const Vector values = at.Load(input);
    at.Store(addend.present() ? hn::MulAdd(values, Splat(scale), at.Load(addend))
                              : hn::Mul(values, Splat(scale)),
             output);
  });
}

inline void AddSquares(int64_t count, Floats input, float* sums) {
  ForEachVector(0, count, [&](auto at) HWY_ATTR {
    const Vector values = at.Load(input);
    at.Store(hn::MulAdd(values, values, at.Load(sums)), sums);
  });
}

inline float Dot(int64_t count, Floats first, Floats second) {
  const int64_t lanes = LaneCount();
  const auto add = [&](auto at, Vector& sum)
                       HWY_ATTR { sum = hn::MulAdd(at.Load(first), at.Load(second), sum); };
  // Four sums, so that no addition waits for the one before.
  Vector sum0 = Splat(0);
  Vector sum1 = sum0;
  Vector sum2 = sum0;
  Vector sum3 = sum0;
  int64_t index = 0;
  for (; index + 4 * lanes <= count; index += 4 * lanes) {
    add(Whole<>{index}, sum0);
    add(Whole<>{index + lanes}, sum1);
    add(Whole<>{index + 2 * lanes}, sum2);
    add(Whole<>{index + 3 * lanes}, sum3);
  }
  ForEachVector(index, count, [&](auto at) HWY_ATTR { add(at, sum0); });
  return SumOfLanes(hn::Add(hn::Add(sum0, sum1), hn::Add(sum2, sum3)));
}

inline double Sum(int64_t count, const float* input, bool squares) {
  const hn::Repartition<double, Tag> wide;
  auto lower_sum = hn::Zero(wide);
  auto upper_sum = hn::Zero(wide);
  ForEachVector(0, count, [&](auto at) HWY_ATTR {
    const Vector values = at.Load(input);
    const auto lower = hn::PromoteLowerTo(wide, values);
    const auto upper = hn::PromoteUpperTo(wide, values);
    lower_sum = hn::Add(lower_sum, squares ? hn::Mul(lower, lower) : lower);
    upper_sum = hn::Add(upper_sum, squares ? hn::Mul(upper, upper) : upper);
  });
  return hn::ReduceSum(wide, hn::Add(lower_sum, upper_sum));
}

}  // namespace lapidary::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
