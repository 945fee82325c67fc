#pragma once

#include <cstdint>

// The codecs are one source for the host and the GPU.
#ifdef __CUDACC__
#define LAPIDARY_CODEC __host__ __device__ __forceinline__
#elif defined(__HIP__)
#define LAPIDARY_CODEC __attribute__((host, device, always_inline)) inline
#else
#define LAPIDARY_CODEC inline
#endif
// A GPU can keep an array in registers only if every index is a constant.
#if defined(__CUDA_ARCH__) || defined(__HIP__)
#define LAPIDARY_CODEC_UNROLL _Pragma("unroll")
#else
#define LAPIDARY_CODEC_UNROLL
#endif

// The two 16-bit float formats, as bit patterns. Encoding rounds to nearest, ties to even.
namespace lapidary {

LAPIDARY_CODEC uint32_t FloatToBits(float value) {
  uint32_t bits = 0;
  __builtin_memcpy(&bits, &value, sizeof(bits));
  return bits;
}

LAPIDARY_CODEC float FloatFromBits(uint32_t bits) {
  float value = 0;
  __builtin_memcpy(&value, &bits, sizeof(value));
  return value;
}

// bf16 is the top half of an fp32.
LAPIDARY_CODEC float DecodeBf16(uint16_t code) { return FloatFromBits(uint32_t{code} << 16); }

LAPIDARY_CODEC uint16_t EncodeBf16(float value) {
  const uint32_t bits = FloatToBits(value);
  if ((bits & 0x7FFFFFFF) > 0x7F800000) return static_cast<uint16_t>((bits >> 16) | 0x40);  // NaN
  return static_cast<uint16_t>((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
}

// fp16 has 5 exponent bits with bias 15, against fp32's 127, and 10 fraction bits against 23.
LAPIDARY_CODEC float DecodeF16(uint16_t code) {
  const uint32_t sign = (code & 0x8000U) << 16;
  const uint32_t magnitude = code & 0x7FFFU;
  if (magnitude >= 0x7C00) return FloatFromBits(sign | 0x7F800000 | (magnitude << 13));
  if (magnitude >= 0x0400) return FloatFromBits(sign | ((magnitude << 13) + (112U << 23)));
  return FloatFromBits(sign | FloatToBits(static_cast<float>(magnitude) * 0x1p-24F));
}

LAPIDARY_CODEC uint16_t EncodeF16(float value) {
  const uint32_t sign = (FloatToBits(value) >> 16) & 0x8000;
  const uint32_t magnitude = FloatToBits(value) & 0x7FFFFFFF;
  uint32_t code = 0;
  if (magnitude > 0x7F800000) {  // NaN
    code = 0x7E00;
  } else if (magnitude >= 0x47800000) {  // 2^16 and up
    code = 0x7C00;
  } else if (magnitude >= 0x38800000) {  // 2^-14 and up: normal
    code = (magnitude - (112U << 23) + 0xFFF + ((magnitude >> 13) & 1)) >> 13;
  } else {  // Subnormal. Near 0.5, fp32 steps by 2^-24, so the addition does the rounding.
    code = FloatToBits(FloatFromBits(magnitude) + 0.5F) - FloatToBits(0.5F);
  }
  return static_cast<uint16_t>(sign | code);
}

}  // namespace lapidary
