// One row of a short convolution.

#if defined(LAPIDARY_OPS_CPU_SIMD_CONVOLUTION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LAPIDARY_OPS_CPU_SIMD_CONVOLUTION_INL_H
#undef LAPIDARY_OPS_CPU_SIMD_CONVOLUTION_INL_H
#else
#define LAPIDARY_OPS_CPU_SIMD_CONVOLUTION_INL_H
#endif

#include "ops/cpu/simd/gate-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lapidary::cpu::HWY_NAMESPACE {

template <bool kBf16, typename Place>
HWY_INLINE Vector SumOfTaps(const Taps& taps, Place at) {
  Vector sum = taps.bias.present() ? at.Load(Typed<kBf16>(taps.bias)) : Splat(0);
  for (int64_t tap = 0; tap < taps.count; ++tap)
    sum = hn::MulAdd(at.Load(taps.weights[tap]), at.Load(Typed<kBf16>(taps.rows[tap])), sum);
  return sum;
}

inline void Convolve(int64_t count, const Taps& given, bool silu, Floats output) {
  const Taps taps = given;  // No store can then change it.
  const GateFunction function(Activation::kSilu);
  WithType(taps.rows[0], [&](auto bf16) HWY_ATTR {
    ForEachVector(0, count, [&](auto at) HWY_ATTR {
      const Vector sum = SumOfTaps<bf16>(taps, at);
      at.Store(silu ? function.Value<bf16>(sum) : sum, output);
    });
  });
}

inline void ConvolveBackward(int64_t count, const Taps& given, bool silu, Floats d_output,
                             float* d_sum, float* d_weights) {
  const Taps taps = given;
  const GateFunction function(Activation::kSilu);
  WithType(d_output, [&](auto bf16) HWY_ATTR {
    ForEachVector(0, count, [&](auto at) HWY_ATTR {
      Vector slope = Splat(1);
      // The coarse exp would show in a weight's gradient, which is not rounded.
      if (silu) function.ValueAndSlope<false>(SumOfTaps<bf16>(taps, at), slope);
      const Vector gradient = hn::Mul(at.Load(Typed<bf16>(d_output)), slope);
      at.Store(gradient, d_sum);
      for (int64_t tap = 0; d_weights != nullptr && tap < taps.count; ++tap) {
        const Vector input = at.Load(Typed<bf16>(taps.rows[tap]));
        at.Store(hn::MulAdd(gradient, input, at.Load(d_weights, tap * count)), d_weights,
                 tap * count);
      }
    });
  });
}

}  // namespace lapidary::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
