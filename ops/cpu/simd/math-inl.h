// exp and tanh, within a few units in the last place. NaN gives NaN.

#if defined(LAPIDARY_OPS_CPU_SIMD_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LAPIDARY_OPS_CPU_SIMD_MATH_INL_H
#undef LAPIDARY_OPS_CPU_SIMD_MATH_INL_H
#else
#define LAPIDARY_OPS_CPU_SIMD_MATH_INL_H
#endif

#include <numbers>

#include "ops/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lapidary::cpu::HWY_NAMESPACE {

// Adding this rounds to an integer and leaves it in the low bits with the exponent's bias.
inline constexpr float kExponentRounder = 0x1.8p23F + 127;

HWY_INLINE Vector PowerOfTwo(Vector biased) {
  return hn::BitCast(Tag(), hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Tag>(), biased)));
}

// exp(x) = power (1 + excess), where power is 2^n and |excess| < 0.42. For x up to 88; below -87.7
// the power is 0.
HWY_INLINE void SplitExp(Vector x, Vector& power, Vector& excess) {
  // The first part has so few bits that n times it is exact.
  constexpr float kLn2High = 355.0F / 512;
  constexpr auto kLn2Low = static_cast<float>(std::numbers::ln2 - kLn2High);

  x = hn::IfThenElse(hn::Lt(x, Splat(-88)), Splat(-88), x);  // Max might drop a NaN.
  const Vector biased = hn::MulAdd(x, Splat(std::numbers::log2e_v<float>), Splat(kExponentRounder));
  const Vector n = hn::Sub(biased, Splat(kExponentRounder));
  power = PowerOfTwo(biased);
  const Vector r = hn::NegMulAdd(n, Splat(kLn2Low), hn::NegMulAdd(n, Splat(kLn2High), x));

  // Taylor's series, whose next term is below 6e-9 as |r| <= ln(2) / 2.
  Vector series = hn::MulAdd(r, Splat(1.0F / 5040), Splat(1.0F / 720));
  series = hn::MulAdd(r, series, Splat(1.0F / 120));
  series = hn::MulAdd(r, series, Splat(1.0F / 24));
  series = hn::MulAdd(r, series, Splat(1.0F / 6));
  series = hn::MulAdd(r, series, Splat(0.5F));
  excess = hn::MulAdd(hn::Mul(r, r), series, r);
}

HWY_INLINE Vector Exp(Vector x) {
  Vector power;
  Vector excess;
  SplitExp(x, power, excess);
  return hn::Mul(power, hn::Add(Splat(1), excess));
}

// For results that are rounded to bf16, or made from such: within 3e-6, in half the time.
HWY_INLINE Vector CoarseExp(Vector x) {
  const Vector log2e = Splat(std::numbers::log2e_v<float>);
  const Vector biased = hn::MulAdd(x, log2e, Splat(kExponentRounder));
  const Vector fraction = hn::MulAdd(x, log2e, hn::Sub(Splat(kExponentRounder), biased));
  // The quartic with the least relative error from 2^fraction, of those that are exact at 0.
  Vector series = hn::MulAdd(fraction, Splat(0.009582853F), Splat(0.055906426F));
  series = hn::MulAdd(fraction, series, Splat(0.24024099F));
  // NOLINTNEXTLINE(modernize-use-std-numbers): fitted, and only near ln 2.
  series = hn::MulAdd(fraction, series, Splat(0.6931242F));
  series = hn::MulAdd(fraction, series, Splat(1));
  return hn::IfThenZeroElse(hn::Lt(x, Splat(-87)), hn::Mul(PowerOfTwo(biased), series));
}

template <bool kBf16>
HWY_INLINE Vector ExpFor(Vector x) {
  return kBf16 ? CoarseExp(x) : Exp(x);
}

// With e = exp(-2 |x|), tanh |x| = (1 - e) / (1 + e) and its slope is 4 e / (1 + e)^2. Both keep
// their relative accuracy: 1 - e is never formed from a rounded e, nor the slope from 1 - tanh^2.
HWY_INLINE Vector Tanh(Vector x, Vector& slope) {
  Vector power;
  Vector excess;
  SplitExp(hn::Mul(hn::Abs(x), Splat(-2)), power, excess);
  const Vector e = hn::Mul(power, hn::Add(Splat(1), excess));
  const Vector one_minus_e = hn::NegMulAdd(power, excess, hn::Sub(Splat(1), power));
  const Vector inverse = hn::Div(Splat(1), hn::Add(Splat(1), e));
  slope = hn::Mul(hn::Mul(Splat(4), e), hn::Mul(inverse, inverse));
  return hn::CopySign(hn::Mul(one_minus_e, inverse), x);
}

// softcap tanh(x / softcap), or x if softcap is 0, and the derivative.
HWY_INLINE Vector SoftCap(Vector x, float softcap, Vector& slope) {
  slope = Splat(1);
  if (softcap == 0) return x;
  return hn::Mul(Splat(softcap), Tanh(hn::Div(x, Splat(softcap)), slope));
}

}  // namespace lapidary::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
