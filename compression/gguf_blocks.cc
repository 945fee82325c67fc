#include "compression/gguf_blocks.h"

#include <cstring>

#include "compression/float16.h"

namespace lapidary {
namespace {

float HalfAt(const uint8_t* bytes) { return DecodeF16(bytes[0] | bytes[1] << 8); }

void DecodeSmallBlock(DType dtype, const uint8_t* block, float* values) {
  const bool is_centred = dtype == DType::kQ5_0;
  const float scale = HalfAt(block);
  const float offset = is_centred ? 0 : HalfAt(block + 2);
  const uint8_t* codes = block + (is_centred ? 2 : 4);
  uint32_t fifth_bits = 0;
  if (dtype != DType::kQ4_1) {
    std::memcpy(&fifth_bits, codes, sizeof(fifth_bits));
    codes += sizeof(fifth_bits);
  }
  for (int index = 0; index < kBlockElements; ++index) {
    const int code = (codes[index % 16] >> (index / 16 * 4) & 15) |
                     static_cast<int>(fifth_bits >> index & 1) << 4;
    values[index] = is_centred ? scale * static_cast<float>(code - 16)
                               : scale * static_cast<float>(code) + offset;
  }
}

void DecodeGroupsOf32(bool has_fifth_bits, const uint8_t* block, float* values) {
  const uint8_t* const packed = block + 4;
  const uint8_t* const fifth_bits = packed + 12;
  const uint8_t* const codes = fifth_bits + (has_fifth_bits ? 32 : 0);
  for (int64_t group = 0; group < 8; ++group) {
    // The first four groups leave two bits of each byte for the last four.
    const int a =
        group < 4 ? packed[group] & 63 : (packed[group + 4] & 15) | packed[group - 4] >> 6 << 4;
    const int b =
        group < 4 ? packed[group + 4] & 63 : packed[group + 4] >> 4 | packed[group] >> 6 << 4;
    const float scale = HalfAt(block) * static_cast<float>(a);
    const float offset = HalfAt(block + 2) * static_cast<float>(b);
    for (int64_t index = 0; index < 32; ++index) {
      const int fifth = has_fifth_bits ? fifth_bits[index] >> group & 1 : 0;
      const int code = (codes[group / 2 * 32 + index] >> (group % 2 * 4) & 15) | fifth << 4;
      values[32 * group + index] = scale * static_cast<float>(code) - offset;
    }
  }
}

void DecodeGroupsOf16(const uint8_t* block, float* values) {
  const float unit = HalfAt(block + 208);
  for (int64_t group = 0; group < 16; ++group) {
    const float scale = unit * static_cast<float>(static_cast<int8_t>(block[192 + group]));
    const int64_t half = group / 8;
    const int64_t quarter = group / 2 % 4;
    const uint8_t* const low = block + 64 * half + quarter % 2 * 32 + group % 2 * 16;
    const uint8_t* const high = block + 128 + 32 * half + group % 2 * 16;
    for (int64_t index = 0; index < 16; ++index) {
      const int code = (low[index] >> (quarter / 2 * 4) & 15) | (high[index] >> 2 * quarter & 3)
                                                                    << 4;
      values[16 * group + index] = scale * static_cast<float>(code - 32);
    }
  }
}

}  // namespace

void DecodeGgufBlocks(DType dtype, const std::byte* blocks, std::span<float> values) {
  for (int64_t first = 0; first < std::ssize(values); first += ElementsTogether(dtype)) {
    const auto* const block = reinterpret_cast<const uint8_t*>(blocks + BytesOf(dtype, first));
    if (dtype == DType::kQ6_K) {
      DecodeGroupsOf16(block, &values[first]);
    } else if (dtype == DType::kQ4_K || dtype == DType::kQ5_K) {
      DecodeGroupsOf32(dtype == DType::kQ5_K, block, &values[first]);
    } else {
      DecodeSmallBlock(dtype, block, &values[first]);
    }
  }
}

}  // namespace lapidary
