// The tests' own test: each mistake that the emulator can put into the real kernels is noticed, as
// a fault or as a difference from the reference. One that is not is a barrier that could go, or a
// hole in the emulator.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>

#include "ops/cuda/backend.h"
#include "tests/ops/op_maker.h"
#include "tests/support/cuda/cublas.h"
#include "tests/support/cuda/emulator.h"
#include "tests/support/op_comparison.h"
#include "tests/support/op_runner.h"
#include "util/error.h"

namespace lapidary::testing {
namespace {

using emulator::Instruction;
using emulator::Mutation;

const std::set<Instruction> kBarriers = {Instruction::kSyncBlock};
const std::set<Instruction> kFlashInstructions = {Instruction::kSyncBlock,
                                                  Instruction::kWaitForCopies,
                                                  Instruction::kLoadMatrices, Instruction::kMma};

// `instructions` are those that the op must reach, so that a test cannot pass by mutating nothing.
// Only kernels with `kernel` in their names are mutated.
void ExpectEveryMutationIsNoticed(const AnyOp& op, const std::set<Instruction>& instructions,
                                  const std::string& kernel = "") {
  SCOPED_TRACE(Describe(op));
  const Results expected = RunReference(op);
  const Tolerance tolerance = {.rounds_terms = NameOf(op).starts_with("Attention")};
  Results actual;
  const auto run = [&] { actual = RunOp(*MakeCudaBackend(), op); };

  const std::vector<Mutation> mutations = emulator::PossibleMutations(run);
  ASSERT_TRUE(ResultsAgree(op, actual, expected, tolerance));
  std::set<Instruction> reached;
  for (const Mutation& mutation : mutations) {
    if (mutation.kernel.find(kernel) == std::string::npos) continue;
    reached.insert(mutation.instruction);
    try {
      emulator::WithMutation(mutation, run);
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), ::testing::HasSubstr("kernel " + mutation.kernel));
      continue;
    }
    EXPECT_FALSE(ResultsAgree(op, actual, expected, tolerance))
        << "nothing noticed a broken " << Name(mutation.instruction) << " in " << mutation.kernel
        << ", at " << mutation.site << " in " << mutation.context;
  }
  EXPECT_EQ(reached, instructions);
}

class CudaMutationTest : public ::testing::Test {
 protected:
  // Long enough for every loop over tiles to go round twice.
  AttentionOp Attention(int32_t tokens, int64_t head_size) {
    return make.Attention(
        {.queries = {tokens}, .query_heads = 1, .kv_heads = 1, .head_size = head_size});
  }

  OpMaker make{DType::kBF16};
};

TEST_F(CudaMutationTest, FlashForward) {
  ExpectEveryMutationIsNoticed(Attention(72, 64), kFlashInstructions);
  ExpectEveryMutationIsNoticed(Attention(72, 256), kFlashInstructions);
}

TEST_F(CudaMutationTest, FlashBackward) {
  ExpectEveryMutationIsNoticed(make.Backward(Attention(72, 64)), kFlashInstructions);
}

TEST_F(CudaMutationTest, FlashBackwardWithOneStage) {
  const emulator::ScopedHardware little_shared_memory({.compute_capability = 86});
  ExpectEveryMutationIsNoticed(make.Backward(Attention(40, 256)), kFlashInstructions,
                               "KeyGradients");
}

TEST_F(CudaMutationTest, FlashBackwardInSevenProducts) {
  AttentionOp forward = Attention(40, 64);
  forward.settings.longest = 0;
  ExpectEveryMutationIsNoticed(make.Backward(forward), kFlashInstructions, "Recomputing");
}

TEST_F(CudaMutationTest, HeadsOf512) {
  for (const auto& [capability, tokens] : {std::pair(90, 66), {86, 34}}) {
    const emulator::ScopedHardware hardware({.compute_capability = capability});
    const AttentionOp forward = Attention(tokens, 512);
    ExpectEveryMutationIsNoticed(forward, kFlashInstructions);
    ExpectEveryMutationIsNoticed(make.Backward(forward), kFlashInstructions, "KeyGradients");
  }
}

TEST_F(CudaMutationTest, Fp8Backward) {
  const emulator::ScopedHardware hardware({.compute_capability = 89});
  AttentionOp forward = Attention(66, 128);
  forward.settings.fp8 = true;
  std::set<Instruction> instructions = kFlashInstructions;
  instructions.insert(Instruction::kPermuteBytes);
  ExpectEveryMutationIsNoticed(make.Backward(forward), instructions);
}

TEST_F(CudaMutationTest, PlainAttention) {
  const AttentionOp forward = Attention(40, 20);
  for (const AnyOp& op : {AnyOp(forward), AnyOp(make.Backward(forward))}) {
    ExpectEveryMutationIsNoticed(op, {Instruction::kSyncBlock, Instruction::kSyncWarp});
  }
}

TEST_F(CudaMutationTest, CrossEntropy) {
  ExpectEveryMutationIsNoticed(make.CrossEntropy(12, 1500, 0),
                               {Instruction::kSyncBlock, Instruction::kWaitForCopies});
}

TEST_F(CudaMutationTest, Distillation) {
  DistillationOp op = make.Distillation(3, 2500, 2100, 0);
  op.d_logits = op.logits;
  ExpectEveryMutationIsNoticed(op, kBarriers);
}

TEST_F(CudaMutationTest, OtherFusedKernels) {
  const RmsNormOp norm = make.RmsNorm(5, 640, DType::kBF16);
  const JoinOp join = make.Join(5, 640);
  const RopeOp rope = make.Rope(5, 2, 64);
  const std::vector<AnyOp> ops = {
      norm,
      make.Backward(norm),
      join,
      make.Backward(join),
      rope,
      make.Backward(rope),
      make.Backward(make.Gather(3, 16, 70, DType::kF32)),
      SumOp{.input = make.Uniform(DType::kF32, 9, 500), .total = make.Scalar(2), .squares = true}};
  for (const AnyOp& op : ops) ExpectEveryMutationIsNoticed(op, kBarriers);
}

TEST_F(CudaMutationTest, MatmulWithoutTheLibrary) {
  const emulator::ScopedBlas no_algorithm({.offers_nothing = true});
  ExpectEveryMutationIsNoticed(make.Matmul({.m = 9, .n = 9, .k = 40}), kBarriers);
}

}  // namespace
}  // namespace lapidary::testing
