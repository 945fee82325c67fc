#pragma once

#include <array>

#include "ops/operand.h"

namespace lapidary {

// The optimizers' ops read the whole model's squared gradient norm on the device, so the host never
// waits for it. If it is not finite they change nothing. Otherwise they use the clipped gradient
//   g = gradient min(1, max_norm / (sqrt(squared_norm) + 1e-6)).
struct UpdateSettings {
  double learning_rate = 0;
  double weight_decay = 0;
  double max_norm = 0;  // 0 for no clipping.
};

// With t = update_count + 1:
//   mean = beta1 mean + (1 - beta1) g
//   variance = beta2 variance + (1 - beta2) g^2
//   master = master (1 - learning_rate weight_decay)
//            - learning_rate (mean / (1 - beta1^t)) / (sqrt(variance / (1 - beta2^t)) + epsilon)
//   rounded = master
struct AdamWOp {
  static constexpr std::string_view kName = "AdamW";

  Matrix gradient;      // [rows, cols]; wide
  Matrix squared_norm;  // [1, 1]; fp64
  Matrix update_count;  // [1, 1]; fp64
  Matrix master;        // The shape and type of gradient
  Matrix mean;          // The shape and type of gradient
  Matrix variance;      // The shape and type of gradient
  Matrix rounded;       // Optional: the copy that the model computes with; float
  UpdateSettings settings;
  double beta1 = 0.9;
  double beta2 = 0.95;
  double epsilon = 1e-8;

  auto Operands() const {
    return std::to_array<Operand<AdamWOp>>({
        {"gradient", &AdamWOp::gradient, Access::kRead},
        {"squared_norm", &AdamWOp::squared_norm, Access::kRead},
        {"update_count", &AdamWOp::update_count, Access::kRead},
        {"master", &AdamWOp::master, Access::kUpdate},
        {"mean", &AdamWOp::mean, Access::kUpdate},
        {"variance", &AdamWOp::variance, Access::kUpdate},
        {"rounded", &AdamWOp::rounded, Access::kUpdate},
    });
  }
  void Check() const;
};

// master = master (1 - learning_rate weight_decay) - learning_rate g, and rounded = master. The
// operands are as in AdamWOp.
struct SgdOp {
  static constexpr std::string_view kName = "Sgd";

  Matrix gradient;
  Matrix squared_norm;
  Matrix master;
  Matrix rounded;
  UpdateSettings settings;

  auto Operands() const {
    return std::to_array<Operand<SgdOp>>({
        {"gradient", &SgdOp::gradient, Access::kRead},
        {"squared_norm", &SgdOp::squared_norm, Access::kRead},
        {"master", &SgdOp::master, Access::kUpdate},
        {"rounded", &SgdOp::rounded, Access::kUpdate},
    });
  }
  void Check() const;
};

// Nesterov's momentum, as an average. The gradient becomes the direction to step in:
//   momentum = beta momentum + (1 - beta) g
//   gradient = beta momentum + (1 - beta) g, with the new momentum
struct MomentumOp {
  static constexpr std::string_view kName = "Momentum";

  Matrix gradient;          // [rows, cols]; wide
  Matrix squared_norm;      // [1, 1]; fp64
  Matrix momentum;          // The shape and type of gradient
  UpdateSettings settings;  // Only max_norm is used.
  double beta = 0.95;

  auto Operands() const {
    return std::to_array<Operand<MomentumOp>>({
        {"gradient", &MomentumOp::gradient, Access::kUpdate},
        {"squared_norm", &MomentumOp::squared_norm, Access::kRead},
        {"momentum", &MomentumOp::momentum, Access::kUpdate},
    });
  }
  void Check() const;
};

// update_count += 1, once every parameter has been updated.
struct CountUpdateOp {
  static constexpr std::string_view kName = "CountUpdate";

  Matrix squared_norm;  // [1, 1]; fp64
  Matrix update_count;  // [1, 1]; fp64

  auto Operands() const {
    return std::to_array<Operand<CountUpdateOp>>({
        {"squared_norm", &CountUpdateOp::squared_norm, Access::kRead},
        {"update_count", &CountUpdateOp::update_count, Access::kUpdate},
    });
  }
  void Check() const;
};

}  // namespace lapidary
