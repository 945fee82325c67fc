#include <gmock/gmock.h>

#include "backprop/presets.h"
#include "ops/cpu/backend.h"
#include "ops/cuda/backend.h"
#include "tests/support/cuda/emulator.h"
#include "tests/support/matchers.h"
#include "tests/support/models.h"
#include "tests/support/wrapped_backend.h"
#include "train/memory_plan.h"
#include "train/step/device_check.h"

namespace lapidary::testing {
namespace {

// Gemma 3's wiring and head size, with widths that take the kernels' fast paths.
StepShape SmallGemma(DType dtype) {
  ModelConfig config = Miniature(LoadArchitecture("gemma-3-270m"));
  config.width = 32;
  for (LayerConfig& layer : config.layers) {
    layer.query_heads = 2;
    layer.feed_forward_size = 64;
  }
  return {.config = config, .dtype = dtype, .seq_len = 24, .micro_batch_tokens = 40};
}

// Two micro-batches.
std::vector<Example> Examples() {
  return {RandomExample(24, 20, 1), RandomExample(9, 20, 2), RandomExample(17, 20, 3)};
}

struct Training {
  Training(std::unique_ptr<Backend> device, const StepShape& shape, ThreadPool& pool)
      : backend(std::move(device)),
        context(*backend, shape.dtype, PlanMemory(*backend, shape).total),
        learner(context, shape) {
    learner.Initialize(1, pool);
  }

  StepResult Step() {
    return learner.Step(Examples(), {.learning_rate = 3e-3, .weight_decay = 0.1, .max_norm = 1});
  }

  std::unique_ptr<Backend> backend;
  Context context;
  Learner learner;
};

TEST(CudaSlowTrainingTest, FollowsTheCpuStepByStep) {
  ThreadPool pool(1);
  for (const auto& [dtype, tolerance] : {std::pair(DType::kF32, 1e-4), {DType::kBF16, 1e-2}}) {
    Training gpu(MakeCudaBackend(), SmallGemma(dtype), pool);
    Training cpu(MakeCpuBackend(pool), SmallGemma(dtype), pool);
    std::vector<double> losses;
    for (int step = 0; step < 4; ++step) {
      const StepResult actual = gpu.Step();
      const StepResult expected = cpu.Step();
      EXPECT_NEAR(actual.loss / expected.loss, 1, tolerance) << Name(dtype) << " step " << step;
      EXPECT_NEAR(actual.grad_norm / expected.grad_norm, 1, 5 * tolerance);
      losses.push_back(actual.loss);
    }
    EXPECT_LT(losses.back(), losses.front() - 0.1);
  }
}

TEST(CudaTrainingTest, AStepAllocatesNothingAndWaitsOnlyForItsResults) {
  ThreadPool pool(1);
  StepShape shape = SmallGemma(DType::kBF16);
  shape.config.layers = {
      {.query_heads = 2, .kv_heads = 1, .head_size = 64, .feed_forward_size = 64}};
  auto backend = std::make_unique<WrappedBackend>(MakeCudaBackend());
  WrappedBackend& gpu = *backend;
  Training training(std::move(backend), shape, pool);
  training.Step();

  const Matrix scalar = training.learner.optimizer().State()[0].value;
  const int64_t waits_in_a_download =
      emulator::Count([&] { training.context.Download<double>(scalar); }).host_waits;
  gpu.downloads = 0;
  const emulator::Counts counts = emulator::Count([&] { training.Step(); });
  EXPECT_EQ(counts.allocations, 0);
  EXPECT_EQ(gpu.downloads, 2);  // The loss and the gradient norm.
  EXPECT_EQ(counts.host_waits, 2 * waits_in_a_download);
}

TEST(CudaTrainingTest, TheCheckBeforeTrainingCatchesALostGradient) {
  WrappedBackend gpu(MakeCudaBackend());
  gpu.around = [](const AnyOp& op, const std::function<void()>& execute) {
    const auto* const gather = std::get_if<GatherBackwardOp>(&op);
    if (gather == nullptr || gather->scale == 1) execute();  // All but the embedding's.
  };
  EXPECT_THAT([&] { RequireAgreementWithCpu(AwkwardConfig(), {}, gpu, DType::kBF16); },
              FailsWith("wrongly", "embedding"));
}

// Long rows of logits, and more tokens than the small test models have.
StepShape WithRealSizes(DType dtype, OptimizerOptions optimizer, LoraConfig lora = {}) {
  StepShape shape = SmallGemma(dtype);
  shape.config.vocab_size = 16'401;
  shape.config.width = 8;
  shape.config.layers = {
      {.query_heads = 2, .kv_heads = 1, .head_size = 16, .feed_forward_size = 32}};
  shape.micro_batch_tokens = 130;
  shape.optimizer = optimizer;
  shape.lora = std::move(lora);
  return shape;
}

TEST(CudaSlowTrainingTest, TheCheckOfAStepPassesASoundGpu) {
  using enum OptimizerOptions::Rule;
  for (const StepShape& shape :
       {WithRealSizes(DType::kBF16, {.rule = kMuon, .bits = 8}),
        WithRealSizes(DType::kF32, {.rule = kSgd}),
        WithRealSizes(DType::kBF16, {.rule = kAdamW}, {.rank = 8, .alpha = 16})}) {
    EXPECT_NO_THROW(RequireSoundStep(*MakeCudaBackend(), shape, {}));
  }
}

TEST(CudaSlowTrainingTest, TheSmallModelsOfRecurrentFamiliesAgreeWithTheCpu) {
  for (const char* preset : {"nano-qwen3.5", "nano-lfm2"}) {
    EXPECT_NO_THROW(RequireAgreementWithCpu(LoadArchitecture(preset), {}, *MakeCudaBackend(),
                                            DType::kBF16, {}));
  }
}

TEST(CudaSlowTrainingTest, TheChecksBeforeTrainingPassWithGemma4) {
  StepShape shape = WithRealSizes(DType::kBF16, {.rule = OptimizerOptions::Rule::kAdamW});
  shape.config = LoadArchitecture("nano-gemma4");
  shape.micro_batch_tokens = 24;
  EXPECT_NO_THROW(RequireAgreementWithCpu(shape.config, {}, *MakeCudaBackend(), shape.dtype, {}));
  EXPECT_NO_THROW(RequireSoundStep(*MakeCudaBackend(), shape, {}));
}

TEST(CudaSlowTrainingTest, TheCheckOfAStepCoversDistillation) {
  StepShape shape = WithRealSizes(DType::kF32, {.rule = OptimizerOptions::Rule::kSgd});
  shape.config.vocab_size = 4001;
  shape.objective = DistillationToCheck(shape.config);
  EXPECT_NO_THROW(RequireSoundStep(*MakeCudaBackend(), shape, {}));
  const emulator::ScopedHardware hardware({.broken = "Distillation"});
  EXPECT_THAT([&] { RequireSoundStep(*MakeCudaBackend(), shape, {}); },
              FailsWith("distillation over 4001 tokens"));
}

TEST(CudaSlowTrainingTest, TheCheckOfAStepCatchesAFaultInEachOp) {
  using enum OptimizerOptions::Rule;
  const auto expect_caught = [](std::string_view broken, const StepShape& shape,
                                const char* named) {
    const emulator::ScopedHardware hardware({.broken = broken});
    EXPECT_THAT([&] { RequireSoundStep(*MakeCudaBackend(), shape, {}); },
                FailsWith(named, "--device cpu"))
        << broken;
  };
  const StepShape adamw = WithRealSizes(DType::kBF16, {.rule = kAdamW});
  expect_caught("cublasLt", adamw, "a matrix product of");
  expect_caught("CrossEntropy<512", adamw, "the loss over 16401 tokens");
  expect_caught("AdamW", adamw, "update");
  expect_caught("SoftmaxSlice",
                WithRealSizes(DType::kBF16, {.rule = kAdamW}, {.rank = 8, .alpha = 16}),
                "a slice of 16384");
  for (const char* kernel :
       {"Momentum", "SumChunks", "Normalize>", "Sgd", "Compress", "Decompress"})
    expect_caught(kernel, WithRealSizes(DType::kBF16, {.rule = kMuon, .bits = 8}), "update");
}

}  // namespace
}  // namespace lapidary::testing
