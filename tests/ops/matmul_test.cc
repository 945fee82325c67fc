#include <array>
#include <cmath>

#include "ops/cuda/backend.h"
#include "tests/ops/fixture.h"
#include "util/format.h"

namespace lapidary::testing {
namespace {

class MatmulTest : public OpTest {
 protected:
  enum class Bias : uint8_t { kNone, kScalar, kVector };

  MatmulOp Make(const MatmulForm& form, Bias bias) {
    MatmulOp op = make().Matmul(form);
    if (bias != Bias::kNone) {
      op.bias = make().Uniform(op.c.dtype, 1, bias == Bias::kScalar ? 1 : form.n);
    }
    return op;
  }

  void Check(const MatmulOp& op) {
    SCOPED_TRACE(Format("transpose_a={} transpose_b={} accumulate={}", op.transpose_a,
                        op.transpose_b, op.accumulate));
    // What k products have, whose variance is 1/9 each.
    ExpectMatchesReference(op, {.least_rms = std::sqrt(static_cast<double>(op.depth())) / 3,
                                .rounds_terms = RoundsTwice(op)});
  }

  // Forward, dX and dW of a linear layer, in the types that a model uses.
  std::array<MatmulOp, 3> Orientations(int64_t m, int64_t n, int64_t k) {
    return {Make({.m = m, .n = n, .k = k, .transpose_b = true}, Bias::kVector),
            Make({.m = m, .n = n, .k = k}, Bias::kNone),
            Make({.m = m, .n = n, .k = k, .transpose_a = true, .accumulate = true, .wide = true},
                 Bias::kNone)};
  }
};

TEST_P(MatmulTest, GivesWorkedValues) {
  MatmulOp op = {.a = make().Values(dtype(), 2, {1, 2, 3, 4}),
                 .b = make().Values(dtype(), 2, {5, 6, 7, 8}),
                 .c = make().Values(dtype(), 2, {1, 2, 3, 4})};
  ExpectResults(op, {{"c", {19, 22, 43, 50}}});
  op.transpose_b = true;
  ExpectResults(op, {{"c", {17, 23, 39, 53}}});
  op.transpose_a = true;
  ExpectResults(op, {{"c", {23, 31, 34, 46}}});
  op.transpose_b = false;
  ExpectResults(op, {{"c", {26, 30, 38, 44}}});
  op.accumulate = true;
  ExpectResults(op, {{"c", {27, 32, 41, 48}}});
  op.bias = make().Values(dtype(), 1, {10, -10});
  ExpectResults(op, {{"c", {37, 22, 51, 38}}});
  op.bias = make().Values(dtype(), 1, {-20});
  ExpectResults(op, {{"c", {7, 12, 21, 28}}});
  op.scale = -0.5;
  ExpectResults(op, {{"c", {-32, -33, -36, -38}}});
}

TEST_P(MatmulTest, EveryCombinationOfOptions) {
  for (unsigned options = 0; options < 16; ++options) {
    for (const Bias bias : {Bias::kNone, Bias::kScalar, Bias::kVector}) {
      Check(Make({.m = 19,
                  .n = 71,
                  .k = 37,
                  .transpose_a = (options & 1U) != 0,
                  .transpose_b = (options & 2U) != 0,
                  .accumulate = (options & 4U) != 0,
                  .wide = (options & 8U) != 0},
                 bias));
    }
  }
}

TEST_P(MatmulTest, ZeroAndOneInEveryDimension) {
  for (const int64_t m : {0, 1, 19}) {
    for (const int64_t n : {0, 1, 35}) {
      for (const int64_t k : {0, 1, 41}) {
        for (const MatmulOp& op : Orientations(m, n, k)) Check(op);
      }
    }
  }
}

TEST_P(MatmulTest, CrossesBlocksInEveryDimensionOnAnyThreads) {
  for (const auto [m, n, k] : {std::array{389, 45, 67},
                               {21, 1101, 35},
                               {29, 67, 2101},
                               {197, 139, 1031},
                               {128, 256, 64}}) {
    for (const MatmulOp& op : Orientations(m, n, k)) {
      Check(op);
      ExpectSameOnAnyThreads(op);
    }
  }
}

// The bound allows one rounding, so partial sums must not pass through c.
TEST_P(MatmulTest, ADeepSumIntoANarrowOutputIsRoundedOnce) {
  Check(Make({.m = 13, .n = 33, .k = 4099, .accumulate = true}, Bias::kVector));
  Check(Make({.m = 13, .n = 33, .k = 4099, .accumulate = true}, Bias::kNone));
}

TEST_P(MatmulTest, FewRowsAsInDecoding) {
  for (const int64_t m : {1, 2, 3, 4, 5, 8}) {
    const MatmulOp op =
        Make({.m = m, .n = 131, .k = 333, .transpose_b = true, .wide = m % 2 == 0}, Bias::kVector);
    Check(op);
    ExpectSameOnAnyThreads(op);
  }
}

TEST_P(MatmulTest, ABatchIsItsProductsOneBelowTheOther) {
  const MatmulOp worked = {.a = make().Values(dtype(), 4, {1, 2, 3, 4, 1, 0, 0, 2}),
                           .b = make().Values(dtype(), 4, {5, 6, 7, 8, 1, 2, 3, 4}),
                           .c = make().Uniform(dtype(), 4, 2),
                           .batch = 2};
  ExpectResults(worked, {{"c", {19, 22, 43, 50, 1, 2, 6, 8}}});
  for (MatmulOp op : Orientations(19, 35, 41)) {
    op.batch = 3;
    for (Matrix* matrix : {&op.a, &op.b, &op.c})
      *matrix = make().Uniform(matrix->dtype, op.batch * matrix->rows, matrix->cols);
    Check(op);
    ExpectSameOnAnyThreads(op);
  }
}

TEST_P(MatmulTest, ABatchMayLieSideBySide) {
  const MatmulOp worked = {.a = make().Values(dtype(), 2, {1, 2, 1, 0, 3, 4, 0, 2}),
                           .b = make().Values(dtype(), 4, {5, 6, 7, 8, 1, 2, 3, 4}),
                           .c = make().Uniform(dtype(), 2, 4),
                           .batch = 2,
                           .abreast = {.a = true, .c = true}};
  ExpectResults(worked, {{"c", {19, 22, 1, 2, 43, 50, 6, 8}}});
  for (unsigned sides = 1; sides < 8; ++sides) {
    for (MatmulOp op : Orientations(19, 24, 16)) {
      op.batch = 2;
      op.abreast = {.a = (sides & 1U) != 0, .b = (sides & 2U) != 0, .c = (sides & 4U) != 0};
      for (const auto& [matrix, abreast] :
           {std::pair(&op.a, op.abreast.a), {&op.b, op.abreast.b}, {&op.c, op.abreast.c}})
        *matrix = make().Uniform(matrix->dtype, (abreast ? 1 : 2) * matrix->rows,
                                 (abreast ? 2 : 1) * matrix->cols);
      Check(op);
    }
  }
}

TEST_P(MatmulTest, RandomShapesAndOptions) {
  for (int trial = 0; trial < 40; ++trial) {
    const int64_t largest = trial % 2 == 0 ? 20 : 140;
    const MatmulForm form = {.m = make().Between(1, largest),
                             .n = make().Between(1, largest),
                             .k = make().Between(1, largest),
                             .transpose_a = make().Coin(),
                             .transpose_b = make().Coin(),
                             .accumulate = make().Coin(),
                             .wide = make().Coin()};
    MatmulOp op = Make(form, static_cast<Bias>(make().Between(0, 2)));
    Check(op);
    op.scale = 0.7;
    Check(op);
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, MatmulTest, ::testing::ValuesIn(EveryDevice()), TestDeviceName);

// No other op runs on a GPU in fp64, so it is not among the devices.
TEST(CudaFp64MatmulTest, MatchesTheReference) {
  if (!HasGpu()) GTEST_SKIP() << "no GPU";
  const std::unique_ptr<Backend> backend = MakeCudaBackend();
  OpMaker make(DType::kF64);
  for (const auto [m, n, k] : {std::array{19, 35, 37}, {1, 9, 70}, {5, 7, 1}, {3, 4, 0}}) {
    for (unsigned options = 0; options < 8; ++options) {
      MatmulOp op = make.Matmul({.m = m,
                                 .n = n,
                                 .k = k,
                                 .transpose_a = (options & 1U) != 0,
                                 .transpose_b = (options & 2U) != 0,
                                 .accumulate = (options & 4U) != 0});
      if (options % 3 != 0) op.bias = make.Uniform(DType::kF64, 1, options % 3 == 1 ? 1 : n);
      const Results expected = RunReference(op);
      for (const Layout layout : {Layout::kDense, Layout::kUnaligned}) {
        EXPECT_TRUE(ResultsAgree(op, RunOp(*backend, op, layout), expected, {.least_rms = 1}));
      }
    }
  }
}

}  // namespace
}  // namespace lapidary::testing
