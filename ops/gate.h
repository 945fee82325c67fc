#pragma once

#include <array>

#include "ops/operand.h"

namespace lapidary {

enum class Activation : uint8_t {
  kGeluTanh,  // f(x) = x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2
  kSilu,      // f(x) = x / (1 + exp(-x))
  kSigmoid,   // f(x) = 1 / (1 + exp(-x))
  kIdentity,  // f(x) = x
};

// output = f(gate) up.
struct GateOp {
  static constexpr std::string_view kName = "Gate";

  Matrix gate;    // [rows, width]; float
  Matrix up;      // The shape and type of gate
  Matrix output;  // The shape and type of gate
  Activation activation = Activation::kGeluTanh;

  auto Operands() const {
    return std::to_array<Operand<GateOp>>({
        {"gate", &GateOp::gate, Access::kRead},
        {"up", &GateOp::up, Access::kRead},
        {"output", &GateOp::output, Access::kWrite},
    });
  }
  void Check() const;
};

// d_gate = d_output up f'(gate), and d_up = d_output f(gate). All have one shape and type. It can
// also make GateOp's output again, which then need not be kept for the next layer's gradient.
struct GateBackwardOp {
  static constexpr std::string_view kName = "GateBackward";

  Matrix gate;
  Matrix up;
  Matrix d_output;
  Matrix d_gate;
  Matrix d_up;
  Matrix output;  // Optional; may be d_output
  Activation activation = Activation::kGeluTanh;

  auto Operands() const {
    return std::to_array<Operand<GateBackwardOp>>({
        {"gate", &GateBackwardOp::gate, Access::kRead},
        {"up", &GateBackwardOp::up, Access::kRead},
        {"d_output", &GateBackwardOp::d_output, Access::kRead},
        {"d_gate", &GateBackwardOp::d_gate, Access::kWrite},
        {"d_up", &GateBackwardOp::d_up, Access::kWrite},
        {"output", &GateBackwardOp::output, Access::kWrite, &GateBackwardOp::d_output},
    });
  }
  void Check() const;
};

}  // namespace lapidary
