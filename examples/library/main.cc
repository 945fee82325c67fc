// Trains the smallest preset on one example, from a project of its own.

#include <cstdio>
#include <exception>
#include <vector>

#include "backprop/presets.h"
#include "ops/cpu/backend.h"
#include "ops/cuda/backend.h"
#include "train/memory_plan.h"

namespace lapidary {
namespace {

bool Train() {
  ThreadPool pool(2);
  const auto backend = HasGpu() ? MakeCudaBackend() : MakeCpuBackend(pool);
  const StepShape shape = {
      .config = LoadArchitecture("nano"), .seq_len = 7, .micro_batch_tokens = 7};
  Context context(*backend, shape.dtype, PlanMemory(*backend, shape).total);
  Learner learner(context, shape);
  learner.Initialize(/*seed=*/0, pool);

  const std::vector<int32_t> ids = {2, 3, 5, 7, 11, 13, 17, 19};
  const std::vector<Example> examples = {{.input_ids = ids, .labels = ids}};
  std::vector<double> losses;
  for (int step = 1; step <= 5; ++step) {
    losses.push_back(learner.Step(examples, {.learning_rate = 1e-3}).loss);
    std::printf("step %d  loss %.4f\n", step, losses.back());
  }
  return losses.back() < losses.front();
}

}  // namespace
}  // namespace lapidary

int main() {
  try {
    return lapidary::Train() ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
