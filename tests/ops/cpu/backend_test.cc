// What the CPU back end promises beyond the contracts, on every target.

#include "ops/cpu/backend.h"

#include <cmath>
#include <limits>

#include "ops/context.h"
#include "ops/cpu/device.h"
#include "tests/ops/fixture.h"
#include "tests/support/matchers.h"
#include "util/arena.h"

namespace lapidary::testing {
namespace {

constexpr double kUlp = std::numeric_limits<float>::epsilon();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

class CpuTest : public OpTest {
 protected:
  // One query and one key in each sequence, so that log_sum_exp is the capped score itself.
  std::vector<double> Tanh(const Matrix& column) {
    AttentionOp op = make().Attention({.queries = std::vector<int32_t>(column.rows, 1),
                                       .query_heads = 1,
                                       .kv_heads = 1,
                                       .head_size = 1});
    op.query = column;
    op.key = make().Uniform(dtype(), column.rows, 1, 1, 1);
    op.settings.scale = 1;
    op.settings.softcap = 1;
    return Compute(op).at("log_sum_exp");
  }

  // x / (1 + exp(-x)) in fp32.
  std::vector<double> Silu(const Matrix& row) {
    return Compute(GateOp{.gate = row,
                          .up = make().Uniform(DType::kF32, 1, row.cols, 1, 1),
                          .output = make().Like(row),
                          .activation = Activation::kSilu})
        .at("output");
  }

  void ExpectRefused(const AnyOp& op, const std::string& cause) {
    EXPECT_THAT([&] { Compute(op); }, FailsWith(cause));
  }
};

TEST_P(CpuTest, ExpIsWithinFourUnitsInTheLastPlace) {
  const Matrix gate = make().Uniform(DType::kF32, 1, 20000, -85, 20);
  const std::vector<double> x = ValuesOf(gate);
  const std::vector<double> y = Silu(gate);
  for (size_t i = 0; i < x.size(); ++i) {
    ASSERT_NEAR(y[i] * (1 + std::exp(-x[i])) / x[i], 1, 4 * kUlp) << x[i];
  }
}

TEST_P(CpuTest, TanhKeepsItsRelativeAccuracyNearZero) {
  std::vector<double> inputs;
  for (int step = -2000; step < 200; ++step) inputs.push_back(std::pow(-1.03, step));
  const Matrix column = make().Values(dtype(), std::ssize(inputs), inputs);
  const std::vector<double> x = ValuesOf(column);
  const std::vector<double> y = Tanh(column);
  for (size_t i = 0; i < x.size(); ++i) ASSERT_NEAR(y[i] / std::tanh(x[i]), 1, 4 * kUlp) << x[i];
}

TEST_P(CpuTest, NanPassesThroughExpAndTanh) {
  EXPECT_TRUE(std::isnan(Silu(make().Values(DType::kF32, 1, {kNan}))[0]));
  EXPECT_TRUE(std::isnan(Tanh(make().Values(dtype(), 1, {kNan}))[0]));
  for (const double softcap : {0, 30}) {
    CrossEntropyOp op = make().CrossEntropy(1, 3, softcap);
    op.logits = make().Values(dtype(), 1, {1, kNan, 2});
    op.targets = make().Indices({0});
    EXPECT_TRUE(std::isnan(Compute(op).at("losses")[0]));
  }
}

#ifdef __SSE__
TEST_P(CpuTest, DenormalsAreFlushedWithinAnOpAndNotAfterIt) {
  MatmulOp op = make().Matmul({.m = 7, .n = 1, .k = 1, .wide = true});
  op.a = make().Uniform(dtype(), 7, 1, 1e-20, 2e-20);
  op.b = make().Values(dtype(), 1, {1e-20});
  EXPECT_THAT(Compute(op).at("c"), ::testing::Each(0));
  const volatile float tiny = 1e-20F;
  EXPECT_GT(tiny * tiny, 0);
}
#endif

TEST_P(CpuTest, MatmulAtTheEdgesOfBandsBlocksAndSlices) {
  for (MatmulForm form : {MatmulForm{.m = 2049, .n = 3, .k = 2},
                          {.m = 1025, .n = 2, .k = 513},
                          {.m = 65, .n = 769, .k = 321},
                          {.m = 49, .n = 257, .k = 33},
                          {.m = 5, .n = 17, .k = 1025},
                          {.m = 4, .n = 257, .k = 7}}) {
    for (const bool transposed : {false, true}) {
      form.transpose_a = transposed;
      form.transpose_b = !transposed;
      form.accumulate = transposed;
      ExpectMatchesReference(make().Matmul(form));
    }
  }
}

// A thin product is computed as its transpose, and a thick one is not.
TEST_P(CpuTest, AThinMatmulGivesTheBitsOfAThickOne) {
  constexpr int64_t kThick = 70;
  constexpr int64_t kLong = 541;
  unsigned options = 0;
  for (const int64_t thin : {5, 16, 17, 64}) {
    for (const bool has_few_rows : {true, false, true}) {
      MatmulOp op = make().Matmul({.m = has_few_rows ? kThick : kLong,
                                   .n = has_few_rows ? kLong : kThick,
                                   .k = options % 3 == 0 ? 75 : 531,
                                   .transpose_a = !has_few_rows,
                                   .transpose_b = has_few_rows,
                                   .accumulate = (options & 1U) == 0,
                                   .wide = (options & 2U) == 0});
      ++options;
      op.bias = make().Uniform(op.c.dtype, 1, op.c.cols);
      const std::vector<double> thick = Compute(op).at("c");
      const int64_t thick_cols = op.c.cols;
      if (has_few_rows) {
        op.a = op.a.Rows(0, thin);
        op.c = op.c.Rows(0, thin);
      } else {
        for (Matrix* matrix : {&op.b, &op.bias, &op.c}) *matrix = matrix->Cols(0, thin);
      }
      std::vector<double> expected(op.c.size());
      for (int64_t index = 0; index < op.c.size(); ++index)
        expected[index] = thick[index / op.c.cols * thick_cols + index % op.c.cols];
      EXPECT_EQ(Compute(op).at("c"), expected) << Describe(op);
    }
  }
}

// Without a bias, whole tiles round their sums straight into a bf16 output.
TEST_P(CpuTest, AMatmulGivesTheSameBitsWithABiasOfZero) {
  for (const int64_t depth : {16, 531}) {
    for (const bool accumulate : {false, true}) {
      MatmulOp op = make().Matmul({.m = 55, .n = 139, .k = depth, .accumulate = accumulate});
      const Results without = Compute(op);
      op.bias = make().Values(op.c.dtype, 1, {0});
      EXPECT_EQ(Compute(op), without) << Describe(op);
    }
  }
}

TEST_P(CpuTest, AThinMatmulFitsTheWorkspaceOfAThickOne) {
  const auto bytes = [&](int64_t rows) {
    return backend().WorkspaceBytes(
        make().Matmul({.m = rows, .n = 600, .k = 64, .transpose_b = true, .wide = true}));
  };
  EXPECT_LE(bytes(64), bytes(65));
}

// These lengths are cut into chunks of 256, 128 and 64 positions at 1, 2 and 5 threads.
TEST_P(CpuTest, AttentionGradientsDoNotDependOnTheChunkSize) {
  for (const int64_t window : {0, 130}) {
    const AttentionBackwardOp op = make().Backward(make().Attention({.queries = {530, 300, 200},
                                                                     .keys = {530, 391, 190},
                                                                     .query_heads = 2,
                                                                     .kv_heads = 1,
                                                                     .head_size = 3,
                                                                     .window = window}));
    ExpectSameOnAnyThreads(op);
    ThreadPool many(20);  // So many that the queries and the keys get separate tasks.
    EXPECT_EQ(RunOp(*GetParam().make(many), op), Compute(op));
    // Such short heads need a large scale, which makes d_query's rounded terms exceed its RMS.
    EXPECT_TRUE(
        ResultsAgree(op, Compute(op), RunReference(op), {.least_rms = 0.3, .rounds_terms = true}));
  }
}

TEST_P(CpuTest, TheHeadOfALargeModelNeedsLittleWorkspace) {
  Arena arena = Arena::ForPlanning();
  const Matrix hidden = arena.Allocate(dtype(), 1024, 640);
  const Matrix weight = arena.Allocate(dtype(), 262144, 640);
  const Matrix logits = arena.Allocate(dtype(), 1024, 262144);
  for (const MatmulOp& op : {MatmulOp{.a = hidden, .b = weight, .c = logits, .transpose_b = true},
                             {.a = logits, .b = weight, .c = hidden},
                             {.a = logits, .b = hidden, .c = weight, .transpose_a = true}}) {
    EXPECT_LT(backend().WorkspaceBytes(op), 4 << 20);
  }
}

TEST_P(CpuTest, IndicesOutOfRangeAreRefused) {
  for (const int32_t index : {-1, 1 << 30}) {
    const Matrix bad = make().Indices({0, index});
    GatherOp gather = make().Gather(5, 3, 2, dtype());
    GatherBackwardOp scatter = make().Backward(gather);
    gather.indices = bad;
    ExpectRefused(gather, "indices[1]");
    scatter.order = bad;
    ExpectRefused(scatter, "order[1]");
    scatter.indices = bad;
    ExpectRefused(scatter, "indices[1]");

    RopeOp rope = make().Rope(2, 1, 4);
    rope.positions = bad;
    ExpectRefused(rope, "positions[1]");
    ExpectRefused(make().Backward(rope), "positions[1]");

    CrossEntropyOp loss = make().CrossEntropy(2, 5, 0);
    loss.targets = bad;
    ExpectRefused(loss, "targets[1]");
    DistillationOp taught = make().Distillation(2, 5, 3, 0);
    taught.targets = bad;
    ExpectRefused(taught, "targets[1]");

    AttentionBackwardOp attention = make().Backward(make().Attention({.queries = {1, 1}}));
    attention.key_offsets = make().Indices({0, index, 2});
    ExpectRefused(attention.forward(), "key_offsets");
    attention.query_offsets = make().Indices({0, 1, index});
    ExpectRefused(attention, "query_offsets");
  }
}

TEST_P(CpuTest, AnUnsortedOrderIsRefused) {
  GatherBackwardOp op = make().Backward(make().Gather(5, 3, 3, dtype()));
  op.indices = make().Indices({1, 0, 1});
  op.order = make().Indices({0, 1, 2});
  ExpectRefused(op, "not sorted");
}

TEST_P(CpuTest, Fp16AndFp64AreRefused) {
  for (const DType other : {DType::kF16, DType::kF64}) {
    OpMaker maker(other);
    ExpectRefused(maker.Matmul({.m = 2, .n = 2, .k = 2}), std::string(Name(other)));
  }
  ExpectRefused(ConvertOp{.input = make().Uniform(dtype(), 1, 2),
                          .output = make().Uniform(DType::kF16, 1, 2)},
                "fp16");
}

INSTANTIATE_TEST_SUITE_P(Devices, CpuTest, ::testing::ValuesIn(CpuDevices()), TestDeviceName);

TEST(CpuTargetTest, TheDefaultIsTheBestAndAnUnknownOneListsTheChoices) {
  ThreadPool pool(2);
  const std::string best = CpuTargets().front();
  EXPECT_EQ(MakeCpuBackend(pool)->Traits().description, "CPU, " + best + ", 2 threads");
  EXPECT_THAT([&] { MakeCpuBackend(pool, "MMX"); }, FailsWith("MMX", best));
}

TEST(CpuDeviceTest, EvenTheKeysOfASmallBatchGiveEachOf64ThreadsAPiece) {
  ThreadPool pool(64);
  const cpu::Device device = {.pool = &pool};
  EXPECT_GE(device.Divide({.rows = 2048, .cols = 64}).count(), 64);
}

TEST(CpuDeviceTest, RowsOfALargePowerOfTwoLieALineFurtherApart) {
  ThreadPool pool(1);
  const std::unique_ptr<Backend> backend = MakeCpuBackend(pool);
  Context context(*backend, DType::kF32, 1 << 20);
  EXPECT_EQ(context.Allocate(DType::kF32, 3, 1024).stride, 1040);
  EXPECT_TRUE(context.Allocate(DType::kF32, 3, 1000).dense());
}

}  // namespace
}  // namespace lapidary::testing
