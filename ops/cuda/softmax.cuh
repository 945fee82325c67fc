#pragma once

#include <cfloat>
#include <numbers>

#include "ops/cuda/reduce.cuh"

// The arithmetic on logits that the losses share.
namespace lapidary::cuda {

LAPIDARY_DEVICE float Exp(float x) { return Exp2(x * std::numbers::log2e_v<float>); }

struct Larger {
  LAPIDARY_DEVICE float operator()(float first, float second) const { return fmaxf(first, second); }
};

// z = cap tanh(logit / cap), or the logit itself for a cap of 0.
struct Cap {
  float cap = 0;
  float inverse = 0;

  static Cap Of(double softcap) {
    return {static_cast<float>(softcap), softcap == 0 ? 0 : static_cast<float>(1 / softcap)};
  }

  struct Result {
    float z;
    float slope;
  };

  // With e = exp(-2 |x|), tanh |x| = 1 - 2 e / (1 + e), and its slope is 4 e / (1 + e)^2. Near 0
  // the former cancels, so Taylor's series takes over, whose next term is below 6e-8 there.
  LAPIDARY_DEVICE Result Capped(float logit) const {
    const float x = logit * inverse;
    const float e = Exp(-2 * fabsf(x));
    const float share = Reciprocal(1 + e);
    const float square = x * x;
    float series = 62.0F / 2835 - square * (1382.0F / 155925);
    series = -17.0F / 315 + square * series;
    series = 2.0F / 15 + square * series;
    series = -1.0F / 3 + square * series;
    return {
        fabsf(x) < 0.4F ? logit + logit * square * series : copysignf(cap - 2 * cap * e * share, x),
        4 * e * share * share};
  }

  LAPIDARY_DEVICE Result operator()(float logit) const {
    return cap == 0 ? Result{logit, 1} : Capped(logit);
  }
};

// The sum of exp(z) so far is sum exp(largest).
struct Softmax {
  float largest = -FLT_MAX;  // Finite, so that a logit of minus infinity adds nothing.
  float sum = 0;

  LAPIDARY_DEVICE void Rebase(float base) {
    sum *= Exp(largest - base);
    largest = base;
  }

  template <size_t kCount>
  LAPIDARY_DEVICE void Add(std::array<float, kCount> z, const Cap& cap) {
    if (cap.cap != 0) {
      LAPIDARY_UNROLL
      for (size_t i = 0; i < kCount; ++i) z[i] = cap.Capped(z[i]).z;
    }
    float base = largest;
    LAPIDARY_UNROLL
    for (size_t i = 0; i < kCount; ++i) base = fmaxf(base, z[i]);
    Rebase(base);
    float terms = 0;
    LAPIDARY_UNROLL
    for (size_t i = 0; i < kCount; ++i) terms += Exp(z[i] - base);
    sum += terms;
  }
};

// Of one row of a CrossEntropyOp or a SlicedLossOp.
template <typename Op>
LAPIDARY_DEVICE float GradientScale(const Op& op, int64_t row) {
  const auto scale = static_cast<float>(op.gradient_scale);
  return IsPresent(op.weights) ? scale * LoadGlobal(ElementAt<float>(op.weights, 0, row)) : scale;
}

}  // namespace lapidary::cuda
