#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "compression/float16.h"
#include "util/dtype.h"

// A block is a 16-bit scale and then a code for each of 32 elements, whose value is scale * level:
//   type        scale   code     level
//   q8_0        fp16    8 bits   the code as an int8                       GGUF's Q8_0
//   q4_0        fp16    4 bits   code - 8                                  GGUF's Q4_0
//   nf4         fp16    4 bits   one of 16 normal quantiles                QLoRA (Dettmers et al.)
//   fp8         bf16    8 bits   the code as an e4m3 float, at most 448
//   mean8       bf16    8 bits   t |t|, where t is the int8 over 127
//   variance8   bf16    8 bits   t^4, where t is the code over 255
// With 4 bits, byte j has element j in its low half and element j + 16 in its high half.
//
// Moments span many orders of magnitude, even within a block, hence their powers and bf16's range.
// Encoding what was decoded from either gives the same values again.
namespace lapidary {

LAPIDARY_CODEC constexpr std::array<float, 16> Nf4Levels() {
  return {-1.0F,
          -0.6961928009986877F,
          -0.5250730514526367F,
          -0.39491748809814453F,
          -0.28444138169288635F,
          -0.18477343022823334F,
          -0.09105003625154495F,
          0.0F,
          0.07958029955625534F,
          0.16093020141124725F,
          0.24611230194568634F,
          0.33791524171829224F,
          0.44070982933044434F,
          0.5626170039176941F,
          0.7229568362236023F,
          1.0F};
}

constexpr bool HasNibbles(DType dtype) { return dtype == DType::kQ4_0 || dtype == DType::kNF4; }
constexpr bool IsMoment(DType dtype) { return dtype >= DType::kMean8; }
constexpr bool HasBf16Scale(DType dtype) { return dtype >= DType::kFp8; }

// e4m3 has 4 exponent bits with bias 7, against fp32's 127, and 3 fraction bits against 23.
inline constexpr float kLargestFp8 = 448;
inline constexpr int32_t kFp8Rebias = 120 << 23;

LAPIDARY_CODEC float DecodeFp8(uint8_t code) {
  const int32_t magnitude = code & 0x7F;
  const float size = magnitude < 8 ? static_cast<float>(magnitude) * 0x1p-9F
                                   : FloatFromBits((magnitude << 20) + kFp8Rebias);
  return code < 0x80 ? size : -size;
}

// To nearest, ties to even, and no further than the largest.
LAPIDARY_CODEC uint8_t EncodeFp8(float value) {
  const float size = fminf(fabsf(value), kLargestFp8);
  const uint32_t bits = FloatToBits(size);
  const uint32_t magnitude = size < 0x1p-6F
                                 ? static_cast<uint32_t>(rintf(size * 0x1p9F))
                                 : (bits - kFp8Rebias + 0x7FFFF + (bits >> 20 & 1)) >> 20;
  return static_cast<uint8_t>(magnitude | (FloatToBits(value) >> 24 & 0x80));
}

LAPIDARY_CODEC float DecodeScale(DType dtype, uint16_t code) {
  return HasBf16Scale(dtype) ? DecodeBf16(code) : DecodeF16(code);
}

// For a block whose elements lie between these. q4_0 has one more level below zero than above, and
// gives it to the largest element by the scale's sign.
LAPIDARY_CODEC uint16_t EncodeScale(DType dtype, float lowest, float highest) {
  const float extreme = highest >= -lowest ? highest : lowest;
  if (dtype == DType::kQ4_0) return EncodeF16(extreme / -8);
  if (dtype == DType::kQ8_0) return EncodeF16(fabsf(extreme) / 127);
  if (dtype == DType::kFp8) return EncodeBf16(fabsf(extreme) / kLargestFp8);
  return IsMoment(dtype) ? EncodeBf16(fabsf(extreme)) : EncodeF16(fabsf(extreme));
}

LAPIDARY_CODEC float LevelOf(DType dtype, uint8_t code) {
  const auto with_sign = static_cast<float>(static_cast<int8_t>(code));
  if (dtype == DType::kQ8_0) return with_sign;
  if (dtype == DType::kQ4_0) return with_sign - 8;
  if (dtype == DType::kFp8) return DecodeFp8(code);
  if (dtype == DType::kNF4) {
    static constexpr std::array<float, 16> kLevels = Nf4Levels();
    return kLevels[code];
  }
  if (dtype == DType::kMean8) {
    const float t = with_sign * (1.0F / 127);
    return t * fabsf(t);
  }
  const float t = static_cast<float>(code) * (1.0F / 255);
  return (t * t) * (t * t);
}

// A step's decay moves a mean's code by less than a half if that is under 20. Rounded to nearest,
// it would stay there and push its weight for ever, so such codes are rounded towards zero.
inline constexpr float kSmallMean = 20;
inline constexpr float kSmallMeanBias = 0.48F;

// The code for an element that is `ratio` times its block's scale.
LAPIDARY_CODEC uint8_t CodeOf(DType dtype, float ratio) {
  const auto nearest = [](float x, float low, float high) {
    return static_cast<uint8_t>(static_cast<int>(rintf(fminf(fmaxf(x, low), high))));
  };
  if (dtype == DType::kQ8_0) return nearest(ratio, -127, 127);
  if (dtype == DType::kQ4_0) return static_cast<uint8_t>(nearest(ratio, -8, 7) + 8);
  if (dtype == DType::kFp8) return EncodeFp8(ratio);
  if (dtype == DType::kMean8) {
    const float size = sqrtf(fabsf(ratio)) * 127;
    return nearest(copysignf(size < kSmallMean ? size - kSmallMeanBias : size, ratio), -127, 127);
  }
  // A variance that became zero beside a mean that did not would make the next step huge.
  if (dtype == DType::kVariance8) return ratio > 0 ? nearest(sqrtf(sqrtf(ratio)) * 255, 1, 255) : 0;
  constexpr std::array<float, 16> kLevels = Nf4Levels();
  uint8_t code = 0;
  for (size_t level = 1; level < kLevels.size(); ++level) {
    code += ratio > (kLevels[level - 1] + kLevels[level]) / 2 ? 1 : 0;
  }
  return code;
}

// As it lies in memory, where a type of 4 bits has only the first half of the bytes.
struct CodedBlock {
  uint16_t scale;
  std::array<uint8_t, kBlockElements> bytes;
};
using BlockValues = std::array<float, kBlockElements>;

LAPIDARY_CODEC CodedBlock EncodeBlock(DType dtype, const BlockValues& values) {
  float lowest = values[0];
  float highest = values[0];
  for (const float value : values) {
    lowest = fminf(lowest, value);
    highest = fmaxf(highest, value);
  }
  CodedBlock block = {.scale = EncodeScale(dtype, lowest, highest), .bytes = {}};
  const float scale = DecodeScale(dtype, block.scale);
  LAPIDARY_CODEC_UNROLL
  for (int index = 0; index < kBlockElements; ++index) {
    const uint8_t code = CodeOf(dtype, scale == 0 ? 0 : values[index] / scale);
    if (HasNibbles(dtype)) {
      block.bytes[index % 16] |= code << (index / 16 * 4);
    } else {
      block.bytes[index] = code;
    }
  }
  return block;
}

LAPIDARY_CODEC BlockValues DecodeBlock(DType dtype, const CodedBlock& block) {
  const float scale = DecodeScale(dtype, block.scale);
  BlockValues values;
  LAPIDARY_CODEC_UNROLL
  for (int index = 0; index < kBlockElements; ++index) {
    const uint8_t code =
        HasNibbles(dtype) ? block.bytes[index % 16] >> (index / 16 * 4) & 15 : block.bytes[index];
    values[index] = scale * LevelOf(dtype, code);
  }
  return values;
}

}  // namespace lapidary
