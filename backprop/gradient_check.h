#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backprop/objectives/next_token.h"
#include "backprop/objectives/objective_kind.h"
#include "util/random.h"

namespace lapidary {

struct TensorError {
  std::string name;
  double error = 0;  // Relative L2. NaN if either side has a NaN.
};

inline constexpr double kFiniteDifferenceTolerance = 1e-6;
// How far a device that computes in `dtype` may be from the reference on a miniature model.
double DeviceTolerance(DType dtype);

// False also for a NaN.
bool AllWithin(std::span<const TensorError> errors, double tolerance);

// |actual - expected| / |expected|, with a floor under the divisor for a gradient that is zero.
double RelativeError(std::span<const double> actual, std::span<const double> expected);

// Compares `gradient` with the slope of `loss` along a few random directions in `value`. Each
// direction moves every element, and the expected square of error . direction is |error|^2, so this
// estimates the whole tensor's relative error. Both are dense fp64 host matrices.
double FiniteDifferenceError(const std::function<double()>& loss, const Matrix& value,
                             const Matrix& gradient, const Random& random);

// A model with the same wiring and head size, small enough to check in seconds. Its windows and
// soft-caps are lowered until they bite on a short batch.
ModelConfig Miniature(ModelConfig config);
// Adapters for it on every linear layer, if `lora` has any, with a rank and a scale that suit it.
LoraConfig Miniature(const LoraConfig& lora);
// The same adapters, if there are any, with trainable rows for a third of the model's tokens.
LoraConfig WithSomeRows(LoraConfig lora, const ModelConfig& config);

// Values that hide no fault: activations near 1, and norm gains that differ.
void RandomizeParameters(Context& context, const ModelConfig& config,
                         std::span<const Parameter> parameters, const Random& random);
// The objective, with settings that hide none of its terms.
std::shared_ptr<const Objective> ObjectiveToCheck(ObjectiveKind kind, const ModelConfig& config);
// The same from a random teacher, with another width, soft-cap and number of rows.
std::shared_ptr<const Objective> DistillationToCheck(const ModelConfig& config);
// Documents of unequal lengths, with repeated tokens and some unscored ones.
Batch RandomBatch(int64_t vocab_size, std::span<const int64_t> lengths, const Random& random);

// Each trainable parameter's hand-written gradient on `reference`, an fp64 back end in host memory,
// against finite differences of the objective's summed losses.
std::vector<TensorError> CheckAgainstFiniteDifferences(
    const ModelConfig& config, Backend& reference, uint64_t seed, const LoraConfig& lora = {},
    double dropout = 0, const Objective& objective = NextTokenLoss());

// The losses and each parameter's gradient on `device` against the fp64 reference's.
std::vector<TensorError> CheckAgainstReference(const ModelConfig& config, Backend& device,
                                               DType dtype, uint64_t seed,
                                               const LoraConfig& lora = {}, double dropout = 0,
                                               std::optional<DType> base_dtype = {},
                                               const Objective& objective = NextTokenLoss());

}  // namespace lapidary
