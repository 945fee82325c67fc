// Trains one cross-attention layer to look things up: each query is a copy of one of its sequence's
// keys, and the answer is the value beside that key.

#include <cstdio>
#include <exception>
#include <vector>

#include "backprop/multi_head_attention.h"
#include "ops/cpu/backend.h"
#include "util/random.h"

namespace lapidary {
namespace {

constexpr int32_t kSequences = 16;
constexpr int32_t kKeys = 4;
constexpr int64_t kWidth = 16;
constexpr int64_t kRows = int64_t{kSequences} * kKeys;

void FillRandomly(Context& context, const Matrix& matrix, const Random& random, double deviation) {
  std::vector<double> values(matrix.size());
  for (size_t index = 0; index < values.size(); ++index)
    values[index] = deviation * random.Normal(index);
  context.Upload(ViewAs(values, matrix.rows, matrix.cols), matrix);
}

double Train(Backend& backend) {
  const MultiHeadConfig config = {.width = kWidth, .heads = 1};

  // One arena holds what lasts. Declaring the layer on nothing first gives its gradients' size.
  Context lasting(backend, DType::kF32, 1 << 20);
  Arena nowhere = Arena::ForPlanning();
  ParameterStore sizing(nowhere, lasting.dtype());
  MultiHeadAttention::Declare(sizing, config);
  const Matrix gradients = lasting.Allocate(lasting.wide(), 1, sizing.gradient_elements());
  ParameterStore store(lasting.arena(), lasting.dtype(), gradients);
  const auto layer = MultiHeadAttention::Declare(store, config);
  for (const Parameter& parameter : store.parameters())
    FillRandomly(lasting, parameter.value, Random(0).Fork(parameter.name), 0.1);

  const Matrix keys = lasting.Allocate(lasting.dtype(), kRows, kWidth);
  const Matrix values = lasting.AllocateLike(keys);
  const Matrix minus_values = lasting.AllocateLike(keys);
  const Matrix errors = lasting.AllocateLike(keys);
  const Matrix squared_norm = lasting.Allocate(DType::kF64, 1, 1);
  const std::vector<int32_t> lengths(kSequences, kKeys);
  const MultiHeadInputs inputs = {.query = keys,
                                  .key = keys,
                                  .value = values,
                                  .query_lengths = lengths,
                                  .key_lengths = lengths};

  // Another holds a step's activations and workspace, whose size is known beforehand.
  Context step(backend, lasting.dtype(),
               layer.WorkspaceBytes(backend, inputs, /*with_backward=*/true));
  double loss = 0;
  for (int number = 1; number <= 300; ++number) {
    const Arena::Scope scope(step.arena());
    FillRandomly(lasting, keys, Random(number).Fork("keys"), 1);
    FillRandomly(lasting, values, Random(number).Fork("values"), 1);
    const MultiHeadActivations saved = layer.Forward(step, inputs);

    // The gradient of half the squared error is the error.
    lasting.Run(ConvertOp{.input = values, .output = minus_values, .scale = -1});
    lasting.Run(AddOp{.input = saved.output(), .residual = minus_values, .output = errors});
    lasting.Run(FillOp{.output = gradients});
    layer.Backward(step, saved, errors);

    lasting.Run(FillOp{.output = squared_norm});
    lasting.Run(SumOp{.input = gradients, .total = squared_norm, .squares = true});
    for (const Parameter& parameter : store.parameters()) {
      lasting.Run(SgdOp{.gradient = parameter.gradient,
                        .squared_norm = squared_norm,
                        .master = parameter.value,
                        .settings = {.learning_rate = 0.2, .max_norm = 1}});
    }
    loss = 0;
    for (const double error : lasting.Download<double>(errors))
      loss += error * error / (kRows * kWidth);
    if (number % 50 == 0) std::printf("step %3d  mean squared error %.4f\n", number, loss);
  }
  return loss;
}

}  // namespace
}  // namespace lapidary

int main() {
  try {
    lapidary::ThreadPool pool(2);
    return lapidary::Train(*lapidary::MakeCpuBackend(pool)) < 0.1 ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
