// The codecs of compression/blocks.h in vectors, with the same bits.

#if defined(LAPIDARY_OPS_CPU_SIMD_BLOCKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LAPIDARY_OPS_CPU_SIMD_BLOCKS_INL_H
#undef LAPIDARY_OPS_CPU_SIMD_BLOCKS_INL_H
#else
#define LAPIDARY_OPS_CPU_SIMD_BLOCKS_INL_H
#endif

#include <cstring>

#include "compression/blocks.h"
#include "ops/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lapidary::cpu::HWY_NAMESPACE {

// A vector holds at most half a block, so that its codes are all low or all high halves of bytes.
inline constexpr int64_t kHalfBlock = kBlockElements / 2;
using HalfTag = hn::CappedTag<float, kHalfBlock>;
using Half = hn::Vec<HalfTag>;
using CodeTag = hn::RebindToSigned<HalfTag>;
using Codes = hn::Vec<CodeTag>;
using ByteTag = hn::Rebind<uint8_t, HalfTag>;

inline constexpr std::array<float, 16> kNf4Levels = Nf4Levels();

// Of codes from 0 to 255, or to 15.
template <DType kType, typename D>
HWY_INLINE hn::Vec<D> LevelsOf(D tag, hn::Vec<hn::RebindToSigned<D>> codes) {
  const hn::RebindToSigned<D> integers;
  if constexpr (kType == DType::kNF4) return hn::GatherIndex(tag, kNf4Levels.data(), codes);
  if constexpr (kType == DType::kFp8) {
    const auto magnitude = hn::And(codes, hn::Set(integers, 0x7F));
    const auto size = hn::IfThenElse(
        hn::RebindMask(tag, hn::Lt(magnitude, hn::Set(integers, 8))),
        hn::Mul(hn::ConvertTo(tag, magnitude), hn::Set(tag, 0x1p-9F)),
        hn::BitCast(tag, hn::Add(hn::ShiftLeft<20>(magnitude), hn::Set(integers, kFp8Rebias))));
    return hn::CopySignToAbs(size, hn::BitCast(tag, hn::ShiftLeft<24>(codes)));
  }
  if constexpr (kType == DType::kQ4_0) codes = hn::Sub(codes, hn::Set(integers, 8));
  if constexpr (kType == DType::kQ8_0 || kType == DType::kMean8) {
    codes = hn::ShiftRight<24>(hn::ShiftLeft<24>(codes));
  }
  const auto whole = hn::ConvertTo(tag, codes);
  if constexpr (!IsMoment(kType)) return whole;
  const auto t = hn::Mul(whole, hn::Set(tag, kType == DType::kMean8 ? 1.0F / 127 : 1.0F / 255));
  return kType == DType::kMean8 ? hn::Mul(t, hn::Abs(t)) : hn::Mul(hn::Mul(t, t), hn::Mul(t, t));
}

HWY_INLINE Codes Fp8CodesOf(Half values) {
  const HalfTag tag;
  const auto constant = [](int32_t value) HWY_ATTR { return hn::Set(CodeTag(), value); };
  const Half size = hn::Min(hn::Abs(values), hn::Set(tag, kLargestFp8));
  const Codes bits = hn::BitCast(CodeTag(), size);
  const Codes odd = hn::And(hn::ShiftRight<20>(bits), constant(1));
  const Codes magnitude = hn::IfThenElse(
      hn::RebindMask(CodeTag(), hn::Lt(size, hn::Set(tag, 0x1p-6F))),
      hn::NearestInt(hn::Mul(size, hn::Set(tag, 0x1p9F))),
      hn::ShiftRight<20>(hn::Add(hn::Add(bits, odd), constant(0x7FFFF - kFp8Rebias))));
  return hn::OrAnd(magnitude, hn::ShiftRight<24>(hn::BitCast(CodeTag(), values)), constant(0x80));
}

// Only the low byte of each counts.
template <DType kType>
HWY_INLINE Codes CodesOf(Half ratios) {
  const HalfTag tag;
  const auto nearest = [&](Half x, float low, float high) HWY_ATTR {
    return hn::NearestInt(hn::Clamp(x, hn::Set(tag, low), hn::Set(tag, high)));
  };
  if constexpr (kType == DType::kFp8) return Fp8CodesOf(ratios);
  if constexpr (kType == DType::kQ8_0) return nearest(ratios, -127, 127);
  if constexpr (kType == DType::kQ4_0)
    return hn::Add(nearest(ratios, -8, 7), hn::Set(CodeTag(), 8));
  if constexpr (kType == DType::kMean8) {
    Half size = hn::Mul(hn::Sqrt(hn::Abs(ratios)), hn::Set(tag, 127));
    size = hn::MaskedSubOr(size, hn::Lt(size, hn::Set(tag, kSmallMean)), size,
                           hn::Set(tag, kSmallMeanBias));
    return nearest(hn::CopySign(size, ratios), -127, 127);
  }
  const auto above = [&](float bound) HWY_ATTR {
    return hn::RebindMask(CodeTag(), hn::Gt(ratios, hn::Set(tag, bound)));
  };
  if constexpr (kType == DType::kVariance8) {
    return hn::IfThenElseZero(
        above(0), nearest(hn::Mul(hn::Sqrt(hn::Sqrt(ratios)), hn::Set(tag, 255)), 1, 255));
  }
  Codes codes = hn::Zero(CodeTag());
  for (size_t level = 1; level < kNf4Levels.size(); ++level) {
    codes = hn::Sub(
        codes, hn::VecFromMask(CodeTag(), above((kNf4Levels[level - 1] + kNf4Levels[level]) / 2)));
  }
  return codes;
}

template <DType kType>
void EncodeAs(int64_t count, const float* input, std::byte* block) {
  const HalfTag tag;
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  for (const float* end = input + count; input < end;
       input += kBlockElements, block += BytesOf(kType, kBlockElements)) {
    Half lowest = hn::LoadU(tag, input);
    Half highest = lowest;
    for (int64_t index = lanes; index < kBlockElements; index += lanes) {
      lowest = hn::Min(lowest, hn::LoadU(tag, input + index));
      highest = hn::Max(highest, hn::LoadU(tag, input + index));
    }
    const uint16_t scale_code =
        EncodeScale(kType, hn::ReduceMin(tag, lowest), hn::ReduceMax(tag, highest));
    std::memcpy(block, &scale_code, sizeof(scale_code));
    const float scale = DecodeScale(kType, scale_code);
    const auto codes_at = [&](int64_t index) HWY_ATTR {
      return CodesOf<kType>(
          scale == 0 ? hn::Zero(tag) : hn::Div(hn::LoadU(tag, input + index), hn::Set(tag, scale)));
    };
    for (int64_t index = 0; index < (HasNibbles(kType) ? kHalfBlock : kBlockElements);
         index += lanes) {
      Codes codes = codes_at(index);
      if constexpr (HasNibbles(kType))
        codes = hn::Or(codes, hn::ShiftLeft<4>(codes_at(index + kHalfBlock)));
      hn::StoreU(hn::TruncateTo(ByteTag(), hn::BitCast(hn::RebindToUnsigned<HalfTag>(), codes)),
                 ByteTag(), reinterpret_cast<uint8_t*>(block) + sizeof(scale_code) + index);
    }
  }
}

template <DType kType>
void DecodeAs(int64_t count, const std::byte* block, float factor, Floats output) {
  const HalfTag tag;
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  for (int64_t first = 0; first < count;
       first += kBlockElements, block += BytesOf(kType, kBlockElements)) {
    uint16_t scale_code = 0;
    std::memcpy(&scale_code, block, sizeof(scale_code));
    const Half scale = hn::Set(tag, factor * DecodeScale(kType, scale_code));
    const auto store = [&](Codes codes, int64_t index) HWY_ATTR {
      Whole<HalfTag>{first + index}.Store(hn::Mul(scale, LevelsOf<kType>(tag, codes)), output);
    };
    for (int64_t index = 0; index < (HasNibbles(kType) ? kHalfBlock : kBlockElements);
         index += lanes) {
      const Codes bytes =
          hn::PromoteTo(CodeTag(), hn::LoadU(ByteTag(), reinterpret_cast<const uint8_t*>(block) +
                                                            sizeof(scale_code) + index));
      if constexpr (HasNibbles(kType)) {
        store(hn::And(bytes, hn::Set(CodeTag(), 15)), index);
        store(hn::ShiftRight<4>(bytes), index + kHalfBlock);
      } else {
        store(bytes, index);
      }
    }
  }
}

template <DType... kTypes>
std::array<BlockKernels, sizeof...(kTypes)> BlockKernelsOf() {
  return {BlockKernels{.encode = EncodeAs<kTypes>, .decode = DecodeAs<kTypes>}...};
}

inline auto MakeBlockKernels() {
  using enum DType;
  return BlockKernelsOf<kQ8_0, kQ4_0, kNF4, kFp8, kMean8, kVariance8>();
}

}  // namespace lapidary::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
