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

// GELU and SiLU are f(x) = x sigmoid(u) with u = linear x + cubic x^3, as (1 + tanh(y)) / 2 =
// sigmoid(2 y).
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

// The sigmoid, or the identity.
struct PlainGateFunction {
  template <bool kBf16>
  HWY_INLINE Vector Value(Vector x) const {
    Vector slope;
    return ValueAndSlope<kBf16>(x, slope);
  }

  template <bool kBf16>
  HWY_INLINE Vector ValueAndSlope(Vector x, Vector& slope) const {
    slope = Splat(1);
    if (!is_sigmoid) return x;
    // sigmoid(|x|) and sigmoid(-|x|), so that nothing overflows or cancels.
    const Vector odds = ExpFor<kBf16>(hn::Neg(hn::Abs(x)));
    const Vector larger = hn::Div(Splat(1), hn::Add(Splat(1), odds));
    const Vector smaller = hn::Mul(odds, larger);
    slope = hn::Mul(smaller, larger);
    return hn::IfThenElse(hn::Lt(x, Splat(0)), smaller, larger);
  }

  bool is_sigmoid;
};

// Calls body(function, bf16), with whether `gate` is bf16 as a constant.
template <typename Body>
HWY_INLINE void WithFunction(Activation activation, Floats gate, const Body& body) {
  WithType(gate, [&](auto bf16) HWY_ATTR {
    if (activation == Activation::kGeluTanh || activation == Activation::kSilu) {
      body(GateFunction(activation), bf16);
    } else {
      body(PlainGateFunction{.is_sigmoid = activation == Activation::kSigmoid}, bf16);
    }
  });
}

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
  WithFunction(activation, gate, [&](const auto function, auto bf16) HWY_ATTR {
    ForEachVector(0, count, [&](auto at) HWY_ATTR {
      FetchAhead(at.index, Typed<bf16>(gate), Typed<bf16>(up), Typed<bf16>(output));
      const Vector value = function.template Value<bf16>(at.Load(Typed<bf16>(gate)));
      at.Store(hn::Mul(value, at.Load(Typed<bf16>(up))), Typed<bf16>(output));
    });
  });
}

inline void GateBackward(int64_t count, Activation activation, Floats gate, Floats up,
                         Floats d_output, Floats d_gate, Floats d_up, Floats output) {
  WithFunction(activation, gate, [&](const auto function, auto bf16) HWY_ATTR {
    ForEachVector(0, count, [&](auto at) HWY_ATTR {
      FetchAhead(at.index, Typed<bf16>(gate), Typed<bf16>(up), Typed<bf16>(d_output),
                 Typed<bf16>(d_gate), Typed<bf16>(d_up));
      Vector slope;
      const Vector value = function.template ValueAndSlope<bf16>(at.Load(Typed<bf16>(gate)), slope);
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
