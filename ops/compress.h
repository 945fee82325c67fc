#pragma once

#include <array>

#include "ops/operand.h"

namespace lapidary {

// output = input in a block type, exactly as compression/blocks.h encodes it.
struct CompressOp {
  static constexpr std::string_view kName = "Compress";

  Matrix input;   // [rows, cols]; wide and finite
  Matrix output;  // [rows, cols]; a block type
  Matrix error;   // Optional: input - output, in the shape and type of input; may be input

  auto Operands() const {
    return std::to_array<Operand<CompressOp>>({
        {"input", &CompressOp::input, Access::kRead},
        {"output", &CompressOp::output, Access::kWrite},
        {"error", &CompressOp::error, Access::kWrite, &CompressOp::input},
    });
  }
  void Check() const;
};

// output = input.
struct DecompressOp {
  static constexpr std::string_view kName = "Decompress";

  Matrix input;   // [rows, cols]; a block type
  Matrix output;  // [rows, cols]; float

  auto Operands() const {
    return std::to_array<Operand<DecompressOp>>({
        {"input", &DecompressOp::input, Access::kRead},
        {"output", &DecompressOp::output, Access::kWrite},
    });
  }
  void Check() const;
};

}  // namespace lapidary
