// The paths of the memory-bound kernels that the shapes of every device's suite do not reach.

#include <cmath>

#include "ops/cuda/backend.h"
#include "tests/ops/fixture.h"
#include "tests/support/cuda/emulator.h"
#include "util/error.h"

namespace lapidary::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

void ExpectCorrect(const AnyOp& op, Layout layout = Layout::kDense) {
  EXPECT_TRUE(ResultsAgree(op, RunOp(*MakeCudaBackend(), op, layout), RunReference(op)));
}

// 2,560 is the widest row of one panel.
TEST(CudaLargeShapesTest, NormsOfSeveralPanels) {
  OpMaker make(DType::kBF16);
  for (const auto [rows, width] : {Shape{5, 2560}, {19, 2568}, {5, 5377}, {3, 65536}}) {
    const RmsNormOp op = make.RmsNorm(rows, width, DType::kBF16);
    ExpectCorrect(op);
    RmsNormBackwardOp backward = make.Backward(op);
    backward.accumulate = true;
    ExpectCorrect(backward);
  }
}

TEST(CudaLargeShapesTest, MorePartialSumsThanOneBatchOfLoads) {
  OpMaker make(DType::kF32);
  ExpectCorrect(make.Backward(make.RmsNorm(4300, 8, DType::kF32)));
}

// 264 blocks take 8 tokens each at once.
TEST(CudaLargeShapesTest, RopeBackwardOfMoreTokensThanTeams) {
  OpMaker make(DType::kBF16);
  ExpectCorrect(make.Backward(make.Rope(264 * 8 + 3, 1, 272)));
}

TEST(CudaLargeShapesTest, HeadsUpTo512) {
  OpMaker make(DType::kBF16);
  const RopeOp op = make.Rope(9, 2, 512);
  ExpectCorrect(op);
  ExpectCorrect(make.Backward(op));
  EXPECT_THAT([&] { RunOp(*MakeCudaBackend(), make.Rope(1, 1, 514)); },
              ThrowsMessage<Error>(HasSubstr("512 or less")));
}

// Threads without a row hold zeros, whose r is then infinite.
TEST(CudaLargeShapesTest, IdleThreadsAddNothingWithoutEpsilon) {
  OpMaker make(DType::kF32);
  RmsNormOp norm = make.RmsNorm(3, 40, DType::kF32);
  RopeOp rope = make.Rope(3, 2, 40);
  norm.norm.epsilon = rope.norm.epsilon = 0;
  ExpectCorrect(make.Backward(norm));
  ExpectCorrect(make.Backward(rope));
}

// Spans have 32 tokens.
TEST(CudaLargeShapesTest, RunsThatEndBeforeOnAndAfterSpans) {
  OpMaker make(DType::kBF16);
  std::vector<int32_t> indices;
  int32_t entries = 0;
  for (const int length : {31, 1, 32, 33, 31, 64, 1, 32 * 9, 30, 2, 127}) {
    indices.insert(indices.begin(), length, entries++);
  }
  GatherOp op = make.Gather(entries, 264, std::ssize(indices), DType::kF32);
  op.indices = make.Indices(indices);
  ExpectCorrect(make.Backward(op));
}

// 98,304 logits would just fill the registers if they had no edges.
TEST(CudaLargeShapesTest, LongRowsOfLogitsWithRaggedEdges) {
  OpMaker make(DType::kBF16);
  for (const int64_t vocabulary : {98304, 98312}) {
    CrossEntropyOp op = make.CrossEntropy(2, vocabulary, 0);
    ExpectCorrect(op, Layout::kUnaligned);
    op.d_logits = op.logits;
    op.weights = make.Values(DType::kF32, 1, {-2, 0.5});
    ExpectCorrect(op, Layout::kUnaligned);
  }
}

TEST(CudaLargeShapesTest, LongRowsOfLogitsInEveryTypeOnSm86) {
  const emulator::ScopedHardware hardware({.compute_capability = 86});
  for (const DType dtype : {DType::kF32, DType::kBF16, DType::kF16}) {
    OpMaker make(dtype);
    CrossEntropyOp op = make.CrossEntropy(2, 60001, 30);
    op.d_logits = op.logits;
    ExpectCorrect(op);
  }
}

TEST(CudaLargeShapesTest, LogitsOfMinusInfinityAddNothingAndNaNShows) {
  OpMaker make(DType::kF32);
  std::vector<double> logits(40, -INFINITY);
  logits[20] = logits[21] = 1;
  CrossEntropyOp op = {.logits = make.Values(DType::kF32, 1, logits),
                       .targets = make.Indices({20}),
                       .losses = make.Uniform(DType::kF32, 1, 1)};
  EXPECT_NEAR(RunOp(*MakeCudaBackend(), op).at("losses")[0], std::log(2.0), 1e-6);
  logits[3] = NAN;
  op.logits = make.Values(DType::kF32, 1, logits);
  for (const double softcap : {0.0, 30.0}) {
    op.softcap = softcap;
    EXPECT_TRUE(std::isnan(RunOp(*MakeCudaBackend(), op).at("losses")[0]));
  }
}

TEST(CudaLargeShapesTest, Fp64IsRefusedWhereItIsNotImplemented) {
  OpMaker make(DType::kF64);
  for (const AnyOp& op : make.EveryOp(3, 4)) {
    const std::string_view name = NameOf(op);
    if (name == "Fill" || name == "Matmul" || name == "CountUpdate") continue;
    EXPECT_THAT([&] { RunOp(*MakeCudaBackend(), op); }, ThrowsMessage<Error>(HasSubstr("fp64")))
        << name;
  }
}

}  // namespace
}  // namespace lapidary::testing
