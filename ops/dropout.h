#pragma once

#include <array>
#include <cstdint>

#include "ops/operand.h"

namespace lapidary {

// The random bits of one token's elements. They depend on the key, the example, the position and
// the column alone: not on the device, the thread, or the token's place in a micro-batch.
struct DropoutRow {
  static constexpr uint32_t kFirstFactor = 0x85EBCA6B;
  static constexpr uint32_t kSecondFactor = 0xC2B2AE35;

  // MurmurHash3's finaliser, which needs only the 32-bit operations that every vector unit has.
  static constexpr uint32_t Scramble(uint32_t bits) {
    bits = (bits ^ (bits >> 16)) * kFirstFactor;
    bits = (bits ^ (bits >> 13)) * kSecondFactor;
    return bits ^ (bits >> 16);
  }

  constexpr DropoutRow(uint64_t key, uint32_t example, uint32_t position)
      : start(Scramble(Scramble(static_cast<uint32_t>(key) + example) ^ position)),
        step(Scramble(Scramble(static_cast<uint32_t>(key >> 32) + position) ^ example) | 1) {}

  constexpr uint32_t Bits(uint32_t col) const { return Scramble(start + col * step); }

  uint32_t start;
  uint32_t step;  // With a step of its own, no row is another row shifted.
};

// output = input / (1 - rate) where the element's bits are at least threshold(), and 0 elsewhere.
// With `accumulate`, +=. It is its own backward pass, so no mask is stored.
struct DropoutOp {
  static constexpr std::string_view kName = "Dropout";

  Matrix input;      // [tokens, cols]; float
  Matrix examples;   // [1, tokens]; int32
  Matrix positions;  // [1, tokens]; int32
  Matrix output;     // The shape and type of input. May be input.
  double rate = 0;   // In [0, 1).
  uint64_t key = 0;
  bool accumulate = false;

  uint32_t threshold() const { return static_cast<uint32_t>(rate * 0x1p32); }

  auto Operands() const {
    return std::to_array<Operand<DropoutOp>>({
        {"input", &DropoutOp::input, Access::kRead},
        {"examples", &DropoutOp::examples, Access::kRead},
        {"positions", &DropoutOp::positions, Access::kRead},
        {"output", &DropoutOp::output, accumulate ? Access::kUpdate : Access::kWrite,
         &DropoutOp::input},
    });
  }
  void Check() const;
};

}  // namespace lapidary
