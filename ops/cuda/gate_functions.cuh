#pragma once

#include <cmath>
#include <numbers>

#include "ops/cuda/simt.cuh"
#include "ops/gate.h"

namespace lapidary::cuda {

struct Sloped {
  float value;
  float slope;
};

LAPIDARY_DEVICE Sloped Sigmoid(float u) {
  // sigmoid(|u|) and sigmoid(-|u|), so that nothing overflows or cancels.
  const float e = Exp2(-std::numbers::log2e_v<float> * fabsf(u));
  const float larger = Reciprocal(1 + e);
  const float smaller = e * larger;
  return {u < 0 ? smaller : larger, smaller * larger};
}

// GELU and SiLU are f(x) = x sigmoid(u) with u = linear x + cubic x^3, as (1 + tanh(y)) / 2 =
// sigmoid(2 y).
struct GateFunction {
  float linear = 1;
  float cubic = 0;

  static GateFunction Of(Activation activation) {
    if (activation == Activation::kSilu) return {};
    constexpr double kLinear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    return {static_cast<float>(kLinear), static_cast<float>(kLinear * 0.044715)};
  }

  LAPIDARY_DEVICE Sloped operator()(float x) const {
    const float cubic_term = cubic * x * x;
    const Sloped sigmoid = Sigmoid(x * (linear + cubic_term));
    return {x * sigmoid.value, sigmoid.value + x * sigmoid.slope * (linear + 3 * cubic_term)};
  }
};

// The sigmoid, or the identity.
struct PlainGateFunction {
  bool is_sigmoid;

  LAPIDARY_DEVICE Sloped operator()(float x) const {
    return is_sigmoid ? Sigmoid(x) : Sloped{x, 1};
  }
};

}  // namespace lapidary::cuda
