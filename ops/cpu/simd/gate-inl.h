// The gated activations.

#if defined(LAPIDARY_OPS_CPU_SIMD_GATE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LAPIDARY_OPS_CPU_SIMD_GATE_INL_H
#undef LAPIDARY_OPS_CPU_SIMD_GATE_INL_H
#else
#define LAPIDARY_OPS_CPU_SIMD_GATE_INL_H
#endif

#include "ops/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lapidary::cpu::HWY_NAMESPACE {

// Both are f(x) = x sigmoid(u) with u = linear x + cubic x^3, as (1 + tanh(y)) / 2 = sigmoid(2 y).
class GateFunction {
 public:
  explicit GateFunction(Activation activation) {
    if (activation == Activation::kGeluTanh) {
      constexpr double kLinear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
      linear_ = static_cast<float>(kLinear);
      cubic_ = static_cast<float>(kLinear * 0.044715);
    }
  }

  template <bool kBf16>
  HWY_INLINE Vector Value(Vector x) const {
    return hn::Div(x, hn::Add(Splat(1), Odds<kBf16>(x)));
  }

  // Returns f(x), and f'(x) in `slope`.
  template <bool kBf16>
  HWY_INLINE Vector ValueAndSlope(Vector x, Vector& slope) const {
    const Vector odds = Odds<kBf16>(x);
    const Vector sigmoid = hn::Div(Splat(1), hn::Add(Splat(1), odds));
    const Vector value = hn::Mul(x, sigmoid);
    const Vector u_slope = hn::MulAdd(hn::Mul(Splat(3 * cubic_), x), x, Splat(linear_));
    // odds sigmoid is 1 - sigmoid, without the cancellation.
    slope = hn::MulAdd(hn::Mul(value, hn::Mul(odds, sigmoid)), u_slope, sigmoid);
    return value;
  }

 private:
  // exp(-u), held below overflow, where sigmoid(u) is next to nothing anyway. A NaN that Min drops
  // comes back with x.
  template <bool kBf16>
  HWY_INLINE Vector Odds(Vector x) const {
    const Vector minus_u = hn::Mul(x, hn::MulAdd(hn::Mul(Splat(-cubic_), x), x, Splat(-linear_)));
    return ExpFor<kBf16>(hn::Min(minus_u, Splat(87)));
  }

  float linear_ = 1;
  float cubic_ = 0;
};

// The CPU's own fetching starts anew on each page, and the arithmetic here leaves it too little
// lead.
template <typename... Rows>
HWY_INLINE void FetchAhead(int64_t index, Rows... rows) {
  constexpr int64_t kAheadBytes = 2048;
  (__builtin_prefetch(static_cast<std::byte*>(rows.data) + index * (rows.bf16 ? 2 : 4) +
                      kAheadBytes),
   ...);
}

inline void Gate(int64_t count, Activation activation, Floats gate, Floats up, Floats output) {
  const GateFunction function(activation);
  WithType(gate, [&](auto bf16) HWY_ATTR {
    ForEachVector(0, count, [&](auto at) HWY_ATTR {
      FetchAhead(at.index, Typed<bf16>(gate), Typed<bf16>(up), Typed<bf16>(output));
      const Vector value = function.Value<bf16>(at.Load(Typed<bf16>(gate)));
      at.Store(hn::Mul(value, at.Load(Typed<bf16>(up))), Typed<bf16>(output));
    });
  });
}

inline void GateBackward(int64_t count, Activation activation, Floats gate, Floats up,
                         Floats d_output, Floats d_gate, Floats d_up, Floats output) {
  const GateFunction function(activation);
  WithType(gate, [&](auto bf16) HWY_ATTR {
    ForEachVector(0, count, [&](auto at) HWY_ATTR {
      FetchAhead(at.index, Typed<bf16>(gate), Typed<bf16>(up), Typed<bf16>(d_output),
                 Typed<bf16>(d_gate), Typed<bf16>(d_up));
      Vector slope;
      const Vector value = function.ValueAndSlope<bf16>(at.Load(Typed<bf16>(gate)), slope);
      const Vector d_y = at.Load(Typed<bf16>(d_output));
      const Vector factor = at.Load(Typed<bf16>(up));
      at.Store(hn::Mul(hn::Mul(d_y, factor), slope), Typed<bf16>(d_gate));
      at.Store(hn::Mul(d_y, value), Typed<bf16>(d_up));
      if (output.present()) at.Store(hn::Mul(value, factor), Typed<bf16>(output));
    });
  });
}

}  // namespace lapidary::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
