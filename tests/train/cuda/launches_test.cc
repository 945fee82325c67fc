// What a step of gemma-3-270m asks of an H100, at 8 x 2,048 tokens. Nothing is computed.

#include <gmock/gmock.h>

#include "backprop/presets.h"
#include "ops/cuda/backend.h"
#include "tests/support/cuda/cublas.h"
#include "tests/support/cuda/emulator.h"
#include "tests/support/models.h"
#include "train/memory_plan.h"

namespace lapidary::testing {
namespace {

struct StepCounts {
  int64_t launches = 0;  // Our kernels, and cuBLASLt's products.
  int64_t largest_misaligned = 0;
  std::map<std::string, int64_t> by_kernel;  // Without the template's arguments.
  std::string log;
};

class CudaLaunchesTest : public ::testing::Test {
 protected:
  static constexpr int kMultiprocessors = 132;

  StepCounts CountStep(const char* name) const {
    const emulator::ScopedHardware h100({.multiprocessors = kMultiprocessors, .computes = false});
    const std::unique_ptr<Backend> backend = MakeCudaBackend();
    Context context(*backend, shape.dtype, PlanMemory(*backend, shape).total);
    Learner learner(context, shape);
    const std::vector<Example> examples(8, RandomExample(shape.seq_len, 1000, 1));
    const emulator::ScopedBlas blas;
    ::testing::internal::CaptureStderr();
    const emulator::Counts counts = emulator::Count([&] { learner.Step(examples, {}); });
    StepCounts step = {
        .launches = std::ssize(counts.kernels) + emulator::CurrentBlasCounts().products,
        .largest_misaligned = emulator::CurrentBlasCounts().largest_misaligned,
        .log = ::testing::internal::GetCapturedStderr()};
    for (const emulator::KernelCounts& kernel : counts.kernels)
      ++step.by_kernel[kernel.name.substr(0, kernel.name.find('<'))];
    RecordProperty(name, std::to_string(step.launches));
    return step;
  }

  StepShape shape = {.config = LoadArchitecture("gemma-3-270m"),
                     .dtype = DType::kBF16,
                     .seq_len = 2048,
                     .micro_batch_tokens = 8 * 2048};
};

TEST_F(CudaLaunchesTest, FullTrainingAndItsOptimizers) {
  shape.optimizer.rule = OptimizerOptions::Rule::kAdamW;
  StepCounts adamw = CountStep("adamw");
  EXPECT_LE(adamw.launches, 600);
  EXPECT_EQ(adamw.by_kernel["Together"], 1);
  EXPECT_EQ(adamw.by_kernel["FlashQueryGradient"], 18);  // Five products in every layer.
  EXPECT_EQ(adamw.log, "");

  shape.optimizer.bits = 8;
  EXPECT_LE(CountStep("adamw_in_8_bits").launches, adamw.launches + 400);
  shape.optimizer.rule = OptimizerOptions::Rule::kMuon;
  EXPECT_LE(CountStep("muon_in_8_bits").launches, adamw.launches + 400);
  shape.optimizer.bits = 32;
  EXPECT_LE(CountStep("muon").launches, adamw.launches + 400);
}

TEST_F(CudaLaunchesTest, LoraOnEveryMatrix) {
  shape.optimizer.rule = OptimizerOptions::Rule::kAdamW;
  shape.lora = {.rank = 16, .alpha = 32};
  const StepCounts step = CountStep("lora");
  EXPECT_LE(step.launches, 1000);
  EXPECT_EQ(step.largest_misaligned, 0);
}

TEST_F(CudaLaunchesTest, AnOddVocabularyLeavesNoLargeProductMisaligned) {
  shape.config.vocab_size = 262'145;
  const StepCounts full = CountStep("full");
  EXPECT_EQ(full.largest_misaligned, 0);
  EXPECT_EQ(full.by_kernel.count("PlainForward"), 0);
  EXPECT_EQ(full.log, "");

  // GPT-2's vocabulary, with a few added tokens whose rows cut it into ragged slices.
  shape.config.vocab_size = 50'262;
  EXPECT_LT(CountStep("five_over").largest_misaligned, kMultiprocessors << 20);
  shape.lora = {.rank = 16, .alpha = 32, .embedding_rows = {105, 106, 50'261}};
  const StepCounts lora = CountStep("lora_with_rows");
  EXPECT_LT(lora.largest_misaligned, kMultiprocessors << 20);
  EXPECT_EQ(lora.log, "");
}

}  // namespace
}  // namespace lapidary::testing
