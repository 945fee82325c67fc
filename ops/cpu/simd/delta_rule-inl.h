// One step of the delta rule, as decoding takes them.

#if defined(LAPIDARY_OPS_CPU_SIMD_DELTA_RULE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LAPIDARY_OPS_CPU_SIMD_DELTA_RULE_INL_H
#undef LAPIDARY_OPS_CPU_SIMD_DELTA_RULE_INL_H
#else
#define LAPIDARY_OPS_CPU_SIMD_DELTA_RULE_INL_H
#endif

#include "ops/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lapidary::cpu::HWY_NAMESPACE {

// Both passes go along the state's rows, since the first finds it in main memory.
inline void DeltaStep(const DeltaRow& row, const Matrix& state, Floats output) {
  std::array<float, DeltaHeads::kMaxSize> change{};
  std::array<float, DeltaHeads::kMaxSize> read{};
  const int64_t cols = state.cols;
  for (int64_t index = 0; index < state.rows; ++index) {
    const Floats held = state.Row<float>(index);
    const Vector k = Splat(row.k[index]);
    ForEachVector(0, cols, [&](auto at) HWY_ATTR {
      at.Store(hn::MulAdd(k, at.Load(held), at.Load(change.data())), change.data());
    });
  }
  const Vector decay = Splat(row.decay);
  ForEachVector(0, cols, [&](auto at) HWY_ATTR {
    const Vector surprise = hn::NegMulAdd(decay, at.Load(change.data()), at.Load(row.value));
    at.Store(hn::Mul(Splat(row.beta), surprise), change.data());
  });
  for (int64_t index = 0; index < state.rows; ++index) {
    const Floats held = state.Row<float>(index);
    const Vector k = Splat(row.k[index]);
    const Vector q = Splat(row.q[index]);
    ForEachVector(0, cols, [&](auto at) HWY_ATTR {
      const Vector next = hn::MulAdd(k, at.Load(change.data()), hn::Mul(decay, at.Load(held)));
      at.Store(next, held);
      at.Store(hn::MulAdd(q, next, at.Load(read.data())), read.data());
    });
  }
  ForEachVector(0, cols, [&](auto at) HWY_ATTR { at.Store(at.Load(read.data()), output); });
}

}  // namespace lapidary::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
