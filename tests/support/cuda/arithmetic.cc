#include "tests/support/cuda/arithmetic.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "compression/blocks.h"
#include "tests/support/cuda/emulator.h"

namespace lapidary::emulator {
namespace {

template <float (*kDecode)(uint16_t)>
void MultiplyAs(MmaOperands& operands) {
  // Lane 4 g + t holds depths 2 t + h of row or column g, so four lanes in a row hold eight depths
  // in a row. Rows are the vector dimension: a is [depth][row], b [column][depth].
  float a[16][16];
  float b[8][16];
  for (int g = 0; g < 8; ++g) {
    for (int t = 0; t < 4; ++t) {
#pragma GCC unroll 2
      for (int h = 0; h < 2; ++h) {
#pragma GCC unroll 4
        for (int r = 0; r < 4; ++r) {
          a[2 * t + h + 8 * (r / 2)][g + 8 * (r % 2)] = kDecode(operands.a[4 * g + t][r] >> 16 * h);
        }
        b[g][2 * t + h] = kDecode(operands.b[4 * g + t][0] >> 16 * h);
        b[g][2 * t + h + 8] = kDecode(operands.b[4 * g + t][1] >> 16 * h);
      }
    }
  }
  using Floats = float __attribute__((vector_size(16)));
  for (int column = 0; column < 8; ++column) {
    Floats sums[4] = {};
    for (int depth = 0; depth < 16; ++depth) {
#pragma GCC unroll 4
      for (size_t quarter = 0; quarter < 4; ++quarter) {
        sums[quarter] += ValueAt<Floats>(&a[depth][4 * quarter]) * b[column][depth];
      }
    }
#pragma GCC unroll 16
    for (int row = 0; row < 16; ++row) {
      operands.c[4 * (row % 8) + column / 2][2 * (row / 8) + column % 2] += sums[row / 4][row % 4];
    }
  }
}

float DecodeE5m2(uint8_t code) { return DecodeF16(code << 8); }

template <float (*kDecodeA)(uint8_t), float (*kDecodeB)(uint8_t)>
void MultiplyBytes(MmaOperands& operands) {
  // Lane 4 g + t holds depths 4 t + h of row or column g.
  float a[16][32];
  float b[8][32];
  for (int lane = 0; lane < cuda::kWarpSize; ++lane) {
    for (int h = 0; h < 4; ++h) {
      const int depth = 4 * (lane % 4) + h;
      for (int r = 0; r < 4; ++r)
        a[lane / 4 + 8 * (r % 2)][depth + 16 * (r / 2)] = kDecodeA(operands.a[lane][r] >> 8 * h);
      for (int r = 0; r < 2; ++r)
        b[lane / 4][depth + 16 * r] = kDecodeB(operands.b[lane][r] >> 8 * h);
    }
  }
  for (int row = 0; row < 16; ++row) {
    for (int column = 0; column < 8; ++column) {
      float& sum = operands.c[4 * (row % 8) + column / 2][2 * (row / 8) + column % 2];
      for (int depth = 0; depth < 32; ++depth) sum += a[row][depth] * b[column][depth];
      if (CurrentHardware().truncates_fp8_sums)
        sum = std::bit_cast<float>(FloatToBits(sum) & ~uint32_t{0x3FF});
    }
  }
}

float FlushSubnormal(float value) {
  return std::fpclassify(value) == FP_SUBNORMAL ? std::copysign(0.0F, value) : value;
}

// One of `count` choices, the same for the same value.
uint32_t Choice(float value, uint32_t count) {
  return (FloatToBits(value) * 0x9E3779B1 >> 16) % count;
}

}  // namespace

void Multiply(MmaOperands& operands, MmaTypes types) {
  constexpr std::array kByTypes = {
      MultiplyAs<DecodeBf16>, MultiplyAs<DecodeF16>, MultiplyBytes<DecodeFp8, DecodeFp8>,
      MultiplyBytes<DecodeE5m2, DecodeFp8>, MultiplyBytes<DecodeFp8, DecodeE5m2>};
  kByTypes[static_cast<size_t>(types)](operands);
}

uint8_t RoundToE4m3(float value) { return EncodeFp8(value); }

uint8_t RoundToE5m2(float value) {
  constexpr float kLargest = 57344;
  const float size = std::fmin(std::abs(value), kLargest);
  const float step = std::ldexp(1.0F, std::max(std::ilogb(size), -14) - 2);
  return EncodeF16(std::copysign(std::nearbyint(size / step) * step, value)) >> 8;
}

uint16_t RoundToBf16(float value) { return EncodeBf16(value); }
uint16_t RoundToF16(float value) { return EncodeF16(value); }

}  // namespace lapidary::emulator

namespace lapidary::cuda {

float ToFloat(F16 value) { return DecodeF16(value.bits); }

// The nearest float, or one of its neighbours.
float Exp2(float value) {
  if (emulator::FlushSubnormal(value) == 0) return 1;
  const float nearest = emulator::FlushSubnormal(std::exp2(value));
  if (!std::isnormal(nearest)) return nearest;
  return emulator::FlushSubnormal(
      FloatFromBits(FloatToBits(nearest) + emulator::Choice(value, 3) - 1));
}

// The float on either side of the exact value.
float Reciprocal(float value) {
  const double exact = 1.0 / emulator::FlushSubnormal(value);
  const float nearest = emulator::FlushSubnormal(static_cast<float>(exact));
  if (!std::isnormal(nearest) || nearest == exact || emulator::Choice(value, 2) == 0)
    return nearest;
  return emulator::FlushSubnormal(std::nextafter(nearest, exact > nearest ? INFINITY : -INFINITY));
}

}  // namespace lapidary::cuda
