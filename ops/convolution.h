#pragma once

#include <array>

#include "ops/operand.h"

namespace lapidary {

inline constexpr int64_t kMaxTaps = 4;

// A short causal convolution of each channel alone. Row t reaches back min(positions[t], t) rows,
// and so never into another document. For the distances d that it reaches, from 0 to taps - 1:
//   sum[t]    = bias + the sum of weight[:, taps - 1 - d] input[t - d]
//   output[t] = sum[t], or with `silu`, sum[t] sigmoid(sum[t])
struct ConvolutionOp {
  static constexpr std::string_view kName = "Convolution";
  Matrix input;      // [rows, channels]; float
  Matrix weight;     // [channels, taps], with 1 to kMaxTaps taps; wide
  Matrix bias;       // Optional: [1, channels]; the type of input
  Matrix positions;  // [1, rows]; int32, not negative
  Matrix output;     // The shape and type of input
  bool silu = false;

  auto Operands() const {
    return std::to_array<Operand<ConvolutionOp>>({
        {"input", &ConvolutionOp::input, Access::kRead},
        {"weight", &ConvolutionOp::weight, Access::kRead},
        {"bias", &ConvolutionOp::bias, Access::kRead},
        {"positions", &ConvolutionOp::positions, Access::kRead},
        {"output", &ConvolutionOp::output, Access::kWrite},
    });
  }
  void Check() const;
};

// With d_sum = d_output, times SiLU's slope at the recomputed sum if there is one, and over every
// row t and distance d that it reaches:
//   d_input[t - d] = the sum of weight[:, taps - 1 - d] d_sum[t]
//   d_weight[:, taps - 1 - d] += the sum of input[t - d] d_sum[t]
struct ConvolutionBackwardOp {
  static constexpr std::string_view kName = "ConvolutionBackward";
  Matrix input;      // As in ConvolutionOp
  Matrix weight;     // As in ConvolutionOp
  Matrix bias;       // As in ConvolutionOp
  Matrix positions;  // As in ConvolutionOp
  Matrix d_output;   // The shape and type of input
  Matrix d_input;    // The shape and type of input
  Matrix d_weight;   // Optional: the shape and type of weight
  bool silu = false;

  auto Operands() const {
    return std::to_array<Operand<ConvolutionBackwardOp>>({
        {"input", &ConvolutionBackwardOp::input, Access::kRead},
        {"weight", &ConvolutionBackwardOp::weight, Access::kRead},
        {"bias", &ConvolutionBackwardOp::bias, Access::kRead},
        {"positions", &ConvolutionBackwardOp::positions, Access::kRead},
        {"d_output", &ConvolutionBackwardOp::d_output, Access::kRead},
        {"d_input", &ConvolutionBackwardOp::d_input, Access::kWrite},
        {"d_weight", &ConvolutionBackwardOp::d_weight, Access::kUpdate},
    });
  }
  void Check() const;
};

}  // namespace lapidary
