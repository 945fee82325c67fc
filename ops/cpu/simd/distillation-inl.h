// The softmaxes of one row of logits and of a teacher's.

#if defined(LAPIDARY_OPS_CPU_SIMD_DISTILLATION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LAPIDARY_OPS_CPU_SIMD_DISTILLATION_INL_H
#undef LAPIDARY_OPS_CPU_SIMD_DISTILLATION_INL_H
#else
#define LAPIDARY_OPS_CPU_SIMD_DISTILLATION_INL_H
#endif

#include <algorithm>

#include "ops/cpu/simd/cross_entropy-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lapidary::cpu::HWY_NAMESPACE {

// Calls use(at, plain, softened, teacher, gap, slope) for the entries from `first` up to `end`. The
// first three are the softmaxes' terms, and `gap` is the teacher's exponent less the softened one.
template <typename Use>
HWY_INLINE void ForEachTaughtVector(const TaughtRow& row, int64_t first, int64_t end,
                                    const Use& use) {
  const Vector zero = Splat(0);
  const Vector coldness = Splat(row.coldness);
  const int64_t taught_end = std::clamp(row.teacher_count, first, end);
  for (const bool is_taught : {true, false}) {
    const auto visit = [&](auto at) HWY_ATTR {
      Vector slope;
      const Vector z = hn::Sub(SoftCap(at.Load(row.logits), row.softcap, slope), Splat(row.base));
      const Vector plain = at.Pad(Exp(z), zero);
      const Vector softened = row.coldness == 1 ? plain : at.Pad(Exp(hn::Mul(z, coldness)), zero);
      Vector teacher = zero;
      Vector gap = zero;
      if (is_taught) {
        Vector unused;
        const Vector t = hn::Sub(SoftCap(at.Load(row.teacher_logits), row.teacher_softcap, unused),
                                 Splat(row.teacher_base));
        teacher = at.Pad(Exp(hn::Mul(t, coldness)), zero);
        gap = hn::Mul(hn::Sub(t, z), coldness);
      }
      use(at, plain, softened, teacher, gap, slope);
    };
    ForEachVector(is_taught ? first : taught_end, is_taught ? taught_end : end, visit);
  }
}

inline TaughtSums SumTaughtRow(TaughtRow& row) {
  constexpr int64_t kRun = 512;  // Terms that are added in fp32 before they join the fp64 totals.

  const float largest = LargestOf(row.count, row.logits);
  const float teacher_largest = LargestOf(row.teacher_count, row.teacher_logits);
  row.base = CapLogit(largest, row.softcap).z;
  row.teacher_base = CapLogit(teacher_largest, row.teacher_softcap).z;

  TaughtSums sums;
  ForEachVector(0, row.teacher_count, [&](auto at) HWY_ATTR {
    const auto both = hn::And(hn::Eq(at.Load(row.logits), Splat(largest)),
                              hn::Eq(at.Load(row.teacher_logits), Splat(teacher_largest)));
    const Vector found = at.Pad(hn::IfThenElseZero(both, Splat(1)), Splat(0));
    sums.agree |= !hn::AllTrue(Tag(), hn::Eq(found, Splat(0)));
  });
  for (int64_t first = 0; first < row.count; first += kRun) {
    Vector plain_sum = Splat(0);
    Vector softened_sum = Splat(0);
    Vector teacher_sum = Splat(0);
    Vector excess = Splat(0);
    ForEachTaughtVector(row, first, std::min(first + kRun, row.count),
                        [&](auto /*at*/, Vector plain, Vector softened, Vector teacher, Vector gap,
                            Vector /*slope*/) HWY_ATTR {
                          plain_sum = hn::Add(plain_sum, plain);
                          softened_sum = hn::Add(softened_sum, softened);
                          teacher_sum = hn::Add(teacher_sum, teacher);
                          excess = hn::MulAdd(teacher, gap, excess);
                        });
    sums.totals.plain += SumOfLanes(plain_sum);
    sums.totals.softened += SumOfLanes(softened_sum);
    sums.totals.teacher += SumOfLanes(teacher_sum);
    sums.excess += SumOfLanes(excess);
  }
  return sums;
}

inline void MixTaughtRow(const TaughtRow& row, const SoftmaxFactors& factors, Floats output) {
  const Vector plain_factor = Splat(static_cast<float>(factors.plain));
  const Vector softened_factor = Splat(static_cast<float>(factors.softened));
  const Vector teacher_factor = Splat(static_cast<float>(factors.teacher));
  ForEachTaughtVector(row, 0, row.count,
                      [&](auto at, Vector plain, Vector softened, Vector teacher, Vector /*gap*/,
                          Vector slope) HWY_ATTR {
                        const Vector soft = hn::Add(hn::Mul(softened, softened_factor),
                                                    hn::Mul(teacher, teacher_factor));
                        at.Store(hn::Mul(hn::MulAdd(plain, plain_factor, soft), slope), output);
                      });
}

}  // namespace lapidary::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
