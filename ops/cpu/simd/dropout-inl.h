// DropoutRow's bits, a vector at a time.

#if defined(LAPIDARY_OPS_CPU_SIMD_DROPOUT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LAPIDARY_OPS_CPU_SIMD_DROPOUT_INL_H
#undef LAPIDARY_OPS_CPU_SIMD_DROPOUT_INL_H
#else
#define LAPIDARY_OPS_CPU_SIMD_DROPOUT_INL_H
#endif

#include "ops/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lapidary::cpu::HWY_NAMESPACE {

using WordTag = hn::RebindToUnsigned<Tag>;

// `counters` are DropoutRow's start + col step.
HWY_INLINE hn::Mask<Tag> IsDropped(hn::Vec<WordTag> counters, uint32_t threshold) {
  const WordTag words;
  auto bits = hn::Xor(counters, hn::ShiftRight<16>(counters));
  bits = hn::Mul(bits, hn::Set(words, DropoutRow::kFirstFactor));
  bits =
      hn::Mul(hn::Xor(bits, hn::ShiftRight<13>(bits)), hn::Set(words, DropoutRow::kSecondFactor));
  bits = hn::Xor(bits, hn::ShiftRight<16>(bits));
  return hn::RebindMask(Tag(), hn::Lt(bits, hn::Set(words, threshold)));
}

inline void Dropout(int64_t count, DropoutRow random, uint32_t threshold, float scale, Floats input,
                    Floats addend, Floats output) {
  const WordTag words;
  const auto lane_offsets = hn::Mul(hn::Iota(words, 0), hn::Set(words, random.step));
  ForEachVector(0, count, [&](auto at) HWY_ATTR {
    const uint32_t first = random.start + static_cast<uint32_t>(at.index) * random.step;
    const auto dropped = IsDropped(hn::Add(hn::Set(words, first), lane_offsets), threshold);
    const Vector values = hn::IfThenZeroElse(dropped, hn::Mul(at.Load(input), Splat(scale)));
    at.Store(addend.present() ? hn::Add(values, at.Load(addend)) : values, output);
  });
}

}  // namespace lapidary::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
