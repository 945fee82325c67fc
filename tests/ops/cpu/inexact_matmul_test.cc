// MatmulOp's `integers` and `sparse_error`, which only the CPU uses.

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <limits>
#include <span>

#include "compression/convert.h"
#include "tests/ops/fixture.h"
#include "util/arena.h"

namespace lapidary::testing {
namespace {

// Multiplies each element by factor(row, col).
void Rescale(const Matrix& matrix, const std::function<double(int64_t, int64_t)>& factor) {
  std::vector<double> values = ValuesOf(matrix);
  for (int64_t index = 0; index < matrix.size(); ++index)
    values[index] *= factor(index / matrix.cols, index % matrix.cols);
  ConvertOnHost(ViewAs(values, matrix.rows, matrix.cols), matrix);
}

class InexactMatmulTest : public OpTest {
 protected:
  double ErrorOf(const MatmulOp& op, Layout layout = Layout::kDense) {
    return RelativeError(RunOp(backend(), op, layout).at("c"), RunReference(op).at("c"));
  }

  // What rounding the factors to bf16 costs.
  double Bf16ErrorOf(const MatmulOp& op) {
    MatmulOp rounded = op;
    for (Matrix* factor : {&rounded.a, &rounded.b}) {
      const Matrix narrow = make().Uniform(DType::kBF16, factor->rows, factor->cols);
      ConvertOnHost(*factor, narrow);
      *factor = narrow;
    }
    return RelativeError(RunReference(rounded).at("c"), RunReference(op).at("c"));
  }

  MatmulOp Oriented(MatmulForm form, unsigned orientation, DType integers) {
    form.transpose_a = (orientation & 1U) != 0;
    form.transpose_b = (orientation & 2U) != 0;
    MatmulOp op = make().Matmul(form);
    op.integers = integers;
    return op;
  }

  // Rows like a trained model's softmax, which fall away from a few likely entries.
  MatmulOp LikeAHead(const MatmulForm& form) {
    MatmulOp op = make().Matmul(form);
    op.a = make().Uniform(dtype(), form.m, form.k, 0.5, 1);
    Rescale(op.a, [&](int64_t /*row*/, int64_t col) {
      return std::pow(static_cast<double>(col < 4 ? 1 : make().Between(1, form.k)), -2.5);
    });
    op.b = make().Uniform(dtype(), form.k, form.n, -1, 2);
    op.sparse_error = 0x1p-7;
    return op;
  }
};

TEST_P(InexactMatmulTest, IntegersAreWithinTheirRoundingInAnyShapeAndOnAnyThreads) {
  unsigned options = 0;
  for (const auto [m, n, k] :
       {std::array{17, 17, 17}, {67, 131, 128}, {101, 70, 129}, {66, 790, 259}, {70, 67, 1411}}) {
    for (const DType integers : {DType::kInt16, DType::kInt8}) {
      for (unsigned orientation = 0; orientation < 3; ++orientation, ++options) {
        MatmulOp op = Oriented(
            {.m = m, .n = n, .k = k, .accumulate = options % 2 == 0, .wide = options % 5 < 2},
            orientation, integers);
        if (options % 7 == 0) op.bias = make().Uniform(op.c.dtype, 1, n);
        // Uniform factors are each off by half a step in RMS, as a share of their own.
        const double bound = (integers == DType::kInt8 ? 1.0 / 127 : 1.0 / 4095) +
                             (op.c.dtype == DType::kBF16 ? 0x1p-9 : 0);
        EXPECT_LT(ErrorOf(op, options % 2 == 0 ? Layout::kUnaligned : Layout::kDense), bound)
            << Describe(op);
        ExpectSameOnAnyThreads(op);
      }
    }
  }
}

TEST_P(InexactMatmulTest, TheLargestIntegersDoNotOverflow) {
  for (const DType integers : {DType::kInt16, DType::kInt8}) {
    MatmulOp op = Oriented({.m = 18, .n = 18, .k = 256, .wide = true}, 0, integers);
    op.a = make().Uniform(dtype(), 18, 256, -3, -3);
    op.b = make().Uniform(dtype(), 256, 18, 0.5, 0.5);
    EXPECT_LT(ErrorOf(op), 1e-6);
  }
}

// A product of many rows may use Strassen's method, where one of fewer does not. Factors of -1 and
// 1 become the largest integers, whose sums on the way are the largest too.
TEST_P(InexactMatmulTest, Int16GivesARowTheSameBitsAmongManyRowsAsAmongFew) {
  constexpr int64_t kFew = 67;
  unsigned options = 0;
  for (const auto [m, n, k] :
       {std::array{112, 800, 17}, {123, 789, 131}, {115, 1050, 262}, {531, 281, 384}}) {
    for (unsigned orientation = 0; orientation < 4; ++orientation, ++options) {
      const MatmulOp op = Oriented(
          {.m = m, .n = n, .k = k, .accumulate = options % 3 == 0, .wide = options % 5 < 2},
          orientation, DType::kInt16);
      if (k == 384) {
        for (const Matrix& factor : {op.a, op.b}) {
          const std::vector<double> values = ValuesOf(factor);
          Rescale(factor, [&](int64_t row, int64_t col) {
            return 1 / std::abs(values[row * factor.cols + col]);
          });
        }
      }
      const std::vector<double> all = Compute(op).at("c");
      for (const int64_t first : {int64_t{0}, m - kFew}) {
        MatmulOp few = op;
        few.a = op.transpose_a ? op.a.Cols(first, kFew) : op.a.Rows(first, kFew);
        few.c = op.c.Rows(first, kFew);
        EXPECT_TRUE(
            std::ranges::equal(Compute(few).at("c"), std::span(all).subspan(first * n, kFew * n)))
            << Describe(op);
      }
      ExpectSameOnAnyThreads(op);
    }
  }
}

// A few channels are 1,000 times the rest, in a, in b, in both, or in one while the other's are as
// much smaller.
TEST_P(InexactMatmulTest, Int16IsMoreAccurateThanBf16WhateverTheChannels) {
  if (dtype() != DType::kF32) return;
  for (const auto [in_a, in_b] :
       {std::array{1.0, 1.0}, {1e3, 1.0}, {1.0, 1e3}, {1e3, 1e3}, {1e3, 1e-3}, {1e-3, 1e3}}) {
    for (unsigned orientation = 0; orientation < 3; ++orientation) {
      const MatmulOp op = Oriented({.m = 70, .n = 90, .k = 300}, orientation, DType::kInt16);
      const auto raise = [](const Matrix& matrix, bool depth_is_rows, double factor) {
        Rescale(matrix, [&](int64_t row, int64_t col) {
          return (depth_is_rows ? row : col) % 97 == 5 ? factor : 1;
        });
      };
      raise(op.a, op.transpose_a, in_a);
      raise(op.b, !op.transpose_b, in_b);
      const double error = ErrorOf(op);
      EXPECT_LT(error, Bf16ErrorOf(op)) << in_a << " " << in_b << " " << orientation;
      EXPECT_GT(error, 1e-5) << "it is not in integers";
    }
  }
}

// As in a new model's copying circuit, some rows of b have nearly all their size in one element.
TEST_P(InexactMatmulTest, AndSoWhereARowOfBIsAlmostEmpty) {
  if (dtype() != DType::kF32) return;
  for (unsigned orientation = 0; orientation < 3; ++orientation) {
    const MatmulOp op = Oriented({.m = 70, .n = 200, .k = 256}, orientation, DType::kInt16);
    Rescale(op.b, [&](int64_t row, int64_t col) {
      if (op.transpose_b) std::swap(row, col);
      if (row >= 32) return 1.0;
      return col == 150 + row ? 10 : 1e-4;
    });
    EXPECT_LT(ErrorOf(op), Bf16ErrorOf(op)) << orientation;
  }
}

TEST_P(InexactMatmulTest, IntegersKeepZerosAndNotANumber) {
  for (const DType integers : {DType::kInt16, DType::kInt8}) {
    for (unsigned orientation = 0; orientation < 3; ++orientation) {
      for (const Matrix MatmulOp::* factor : {&MatmulOp::a, &MatmulOp::b}) {
        const MatmulOp op = Oriented({.m = 20, .n = 20, .k = 140}, orientation, integers);
        Rescale(op.*factor, [](int64_t /*row*/, int64_t /*col*/) { return 0; });
        EXPECT_THAT(Compute(op).at("c"), ::testing::Each(0));
        Rescale(op.*factor, [](int64_t row, int64_t col) {
          return row == 7 && col == 7 ? std::numeric_limits<double>::quiet_NaN() : 1;
        });
        EXPECT_TRUE(std::isnan(Compute(op).at("c")[7 * 20 + 7]));
      }
    }
  }
}

TEST_P(InexactMatmulTest, BlocksGiveTheBitsOfTheirValues) {
  MatmulOp sparse = LikeAHead({.m = 33, .n = 64, .k = 4200});
  for (MatmulOp op : {Oriented({.m = 70, .n = 96, .k = 416}, 0, DType::kInt16),
                      Oriented({.m = 70, .n = 96, .k = 416}, 2, DType::kInt8),
                      Oriented({.m = 120, .n = 800, .k = 160}, 0, DType::kInt16),
                      Oriented({.m = 120, .n = 808, .k = 160}, 2, DType::kInt16), sparse}) {
    const Matrix values = op.b;
    op.b = make().Compress(values.rows, values.cols, DType::kQ8_0).output;
    ConvertOnHost(values, op.b);
    const Results from_blocks = Compute(op);
    ConvertOnHost(op.b, values);
    op.b = values;
    EXPECT_EQ(Compute(op), from_blocks);
  }
}

TEST_P(InexactMatmulTest, ASparseProductKeepsEveryRowWithinItsBound) {
  for (const bool accumulate : {false, true}) {
    const MatmulOp op =
        LikeAHead({.m = 53, .n = 141, .k = 6300, .accumulate = accumulate, .wide = true});
    // Some rows are far from sparse, and some of b's far from the rest.
    Rescale(op.a, [](int64_t row, int64_t col) { return row % 50 == 1 && col > 3000 ? 1e4 : 1; });
    Rescale(op.b, [](int64_t row, int64_t /*col*/) { return row % 500 == 499 ? 300 : 1; });
    const std::vector<double> actual = RunOp(backend(), op, Layout::kUnaligned).at("c");
    const std::vector<double> expected = RunReference(op).at("c");
    for (int64_t first = 0; first < op.c.size(); first += op.c.cols) {
      const auto row = [&](const std::vector<double>& all) {
        return std::vector(all.begin() + first, all.begin() + first + op.c.cols);
      };
      EXPECT_LT(RelativeError(row(actual), row(expected)), op.sparse_error) << first / op.c.cols;
    }
    ExpectSameOnAnyThreads(op);
  }
}

TEST_P(InexactMatmulTest, WhatASparseProductDropsMeetsTheMeanRow) {
  MatmulOp op = LikeAHead({.m = 40, .n = 70, .k = 6144, .wide = true});
  EXPECT_GT(ErrorOf(op), 2e-6) << "it is not sparse";
  op.b = make().Uniform(dtype(), 6144, 70, 1, 1.001);
  EXPECT_LT(ErrorOf(op), 1e-4);
}

TEST_P(InexactMatmulTest, AProductThatIsNotSparseLosesNothing) {
  MatmulOp op = make().Matmul({.m = 33, .n = 20, .k = 4500, .accumulate = true});
  op.sparse_error = 0x1p-7;
  ExpectMatchesReference(op);
}

TEST_P(InexactMatmulTest, ASparseProductKeepsNotANumber) {
  const MatmulOp op = LikeAHead({.m = 40, .n = 20, .k = 6200});
  Rescale(op.a, [](int64_t row, int64_t col) {
    return row == 1 && col == 2500 ? std::numeric_limits<double>::quiet_NaN() : 1;
  });
  const std::vector<double> c = Compute(op).at("c");
  EXPECT_EQ(std::ranges::count_if(c, [](double value) { return std::isnan(value); }), 20);
}

TEST_P(InexactMatmulTest, ASmallerProductFitsTheWorkspaceOfALargerOne) {
  Arena arena = Arena::ForPlanning();
  for (int trial = 0; trial < 2000; ++trial) {
    MatmulOp op = {.transpose_a = trial % 3 == 0,
                   .transpose_b = trial % 3 == 1,
                   .sparse_error = trial % 2 * 0.01};
    if (make().Coin()) op.integers = make().Coin() ? DType::kInt8 : DType::kInt16;
    const DType output = make().Coin() ? dtype() : wide();
    const auto bytes = [&](const std::array<int64_t, 3>& sizes) {
      const auto [m, n, k] = sizes;
      op.a = op.transpose_a ? arena.Allocate(dtype(), k, m) : arena.Allocate(dtype(), m, k);
      op.b = op.transpose_b ? arena.Allocate(dtype(), n, k) : arena.Allocate(dtype(), k, n);
      op.c = arena.Allocate(output, m, n);
      return backend().WorkspaceBytes(op);
    };
    std::array<int64_t, 3> sizes{};
    for (int64_t& size : sizes) size = make().Between(1, make().Coin() ? 100 : 5000);
    const int64_t larger = bytes(sizes);
    int64_t& size = sizes[make().Between(0, 2)];
    size = make().Between(1, size);
    ASSERT_LE(bytes(sizes), larger) << Describe(op);
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, InexactMatmulTest, ::testing::ValuesIn(CpuDevices()),
                         TestDeviceName);

}  // namespace
}  // namespace lapidary::testing
