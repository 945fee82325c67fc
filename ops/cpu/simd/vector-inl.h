// Loops over rows of any length and either type, in vectors of any width. The guard below, like
// that of every file in this folder, lets it be included once for each target.

#if defined(LAPIDARY_OPS_CPU_SIMD_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LAPIDARY_OPS_CPU_SIMD_VECTOR_INL_H
#undef LAPIDARY_OPS_CPU_SIMD_VECTOR_INL_H
#else
#define LAPIDARY_OPS_CPU_SIMD_VECTOR_INL_H
#endif

#include <hwy/highway.h>

#include <type_traits>

#include "ops/cpu/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace lapidary::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::ScalableTag<float>;
using Vector = hn::Vec<Tag>;

HWY_INLINE int64_t LaneCount() { return static_cast<int64_t>(hn::Lanes(Tag())); }
HWY_INLINE Vector Splat(float value) { return hn::Set(Tag(), value); }
HWY_INLINE float SumOfLanes(Vector values) { return hn::ReduceSum(Tag(), values); }

// To nearest, ties to even.
template <typename D>
HWY_INLINE auto ToBf16Bits(D /*tag*/, hn::Vec<D> values) {
  return hn::BitCast(hn::Rebind<uint16_t, D>(),
                     hn::DemoteTo(hn::Rebind<hwy::bfloat16_t, D>(), values));
}

template <typename D>
HWY_INLINE hn::Vec<D> FromBf16Bits(D tag, hn::Vec<hn::Rebind<uint16_t, D>> bits) {
  return hn::PromoteTo(tag, hn::BitCast(hn::Rebind<hwy::bfloat16_t, D>(), bits));
}

// The place of a whole vector in a row.
template <typename D = Tag>
struct Whole {
  HWY_INLINE hn::Vec<D> Load(Floats row, int64_t offset = 0) const {
    if (!row.bf16) return hn::LoadU(D(), row.AsFloat() + index + offset);
    return FromBf16Bits(D(), hn::LoadU(hn::Rebind<uint16_t, D>(), row.AsBits() + index + offset));
  }
  HWY_INLINE void Store(hn::Vec<D> values, Floats row, int64_t offset = 0) const {
    if (row.bf16) {
      hn::StoreU(ToBf16Bits(D(), values), hn::Rebind<uint16_t, D>(), row.AsBits() + index + offset);
    } else {
      hn::StoreU(values, D(), row.AsFloat() + index + offset);
    }
  }
  HWY_INLINE auto LoadBf16Bits(Floats row) const {
    return row.bf16 ? hn::LoadU(hn::Rebind<uint16_t, D>(), row.AsBits() + index)
                    : ToBf16Bits(D(), Load(row));
  }
  HWY_INLINE hn::Vec<D> Pad(hn::Vec<D> values, hn::Vec<D> /*padding*/) const { return values; }

  int64_t index;
};

// The place of a row's last elements, at most a vector of them. The lanes beyond load as zeros.
template <typename D = Tag>
struct Partial {
  HWY_INLINE hn::Vec<D> Load(Floats row, int64_t offset = 0) const {
    if (!row.bf16) return hn::LoadN(D(), row.AsFloat() + index + offset, count);
    return FromBf16Bits(D(),
                        hn::LoadN(hn::Rebind<uint16_t, D>(), row.AsBits() + index + offset, count));
  }
  HWY_INLINE void Store(hn::Vec<D> values, Floats row, int64_t offset = 0) const {
    if (row.bf16) {
      hn::StoreN(ToBf16Bits(D(), values), hn::Rebind<uint16_t, D>(), row.AsBits() + index + offset,
                 count);
    } else {
      hn::StoreN(values, D(), row.AsFloat() + index + offset, count);
    }
  }
  HWY_INLINE auto LoadBf16Bits(Floats row) const {
    return row.bf16 ? hn::LoadN(hn::Rebind<uint16_t, D>(), row.AsBits() + index, count)
                    : ToBf16Bits(D(), Load(row));
  }
  // Replaces the lanes beyond the row.
  HWY_INLINE hn::Vec<D> Pad(hn::Vec<D> values, hn::Vec<D> padding) const {
    return hn::IfThenElse(hn::FirstN(D(), count), values, padding);
  }

  int64_t index;
  int64_t count;
};

// The same elements, with their type known to the compiler.
template <bool kBf16>
HWY_INLINE Floats Typed(Floats floats) {
  floats.bf16 = kBf16;
  return floats;
}

template <bool kBf16>
HWY_INLINE Floats TypedRow(const Matrix& matrix, int64_t row) {
  using Element = std::conditional_t<kBf16, uint16_t, float>;
  return Typed<kBf16>(reinterpret_cast<const float*>(matrix.Row<Element>(row)));
}

// Calls body(bf16), with whether `floats` are as a constant for Typed.
template <typename Body>
HWY_INLINE auto WithType(Floats floats, const Body& body) {
  return floats.bf16 ? body(std::true_type()) : body(std::false_type());
}

// Calls body(at) with each Whole in [first, end), then with the Partial that is left, if any.
template <typename Body>
HWY_INLINE void ForEachVector(int64_t first, int64_t end, const Body& body) {
  const int64_t lanes = LaneCount();
  int64_t index = first;
  for (; index + lanes <= end; index += lanes) body(Whole<>{index});
  if (index < end) body(Partial<>{.index = index, .count = end - index});
}

}  // namespace lapidary::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
