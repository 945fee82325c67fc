#include <cmath>
#include <cstring>

#include "compression/convert.h"
#include "tests/ops/fixture.h"

namespace lapidary::testing {
namespace {

using enum DType;
using CompressTest = OpTest;

TEST_P(CompressTest, EncodesAsTheScalarCodecsDoAndDecodesBack) {
  for (const DType blocks : {kQ8_0, kQ4_0, kNF4, kFp8, kMean8, kVariance8}) {
    for (const auto [rows, cols] : {Shape{0, 32}, {1, 32}, {7, 96}, {3, 1152}}) {
      CompressOp op = make().Compress(rows, cols, blocks);
      if (rows > 1) std::memset(op.input.Address(1, 32), 0, BytesOf(wide(), 40));
      EXPECT_EQ(Compute(op).at("output"), RunReference(op).at("output")) << Name(blocks);
      for (const Matrix& error : {op.error, op.input, Matrix{}}) {
        op.error = error;
        ExpectMatchesReference(op, {.least_rms = 0.05});
      }
      ConvertOnHost(op.input, op.output);
      ExpectMatchesReference(
          DecompressOp{.input = op.output, .output = make().Uniform(dtype(), rows, cols)});
    }
  }
  ExpectSameOnAnyThreads(make().Compress(3, 20000, kNF4));
}

TEST_P(CompressTest, GatherDecodesItsRows) {
  for (const DType blocks : {kQ8_0, kQ4_0, kNF4, kFp8}) {
    for (const DType output : NarrowAndWide()) {
      GatherOp op = make().Gather(9, 96, 13, output);
      op.table = make().Uniform(blocks, 9, 96);
      ExpectMatchesReference(op);
    }
  }
}

TEST_P(CompressTest, ScatterEncodesItsRowsAndLeavesTheOthers) {
  for (const DType table : {dtype(), kQ8_0, kFp8}) {
    for (const auto [count, width] : {Shape{0, 32}, {1, 64}, {5, IsBlock(table) ? 288 : 21}}) {
      const ScatterOp op = make().Scatter(9, width, count, table);
      for (const Layout layout : {Layout::kDense, Layout::kUnaligned})
        EXPECT_EQ(RunOp(backend(), op, layout), RunReference(op)) << Describe(op);
    }
  }
}

// Each element is half the one before it, and lies between two codes or on the tie.
TEST_P(CompressTest, Fp8RoundsAlikeDownToZero) {
  std::vector<double> values;
  for (const double fraction : {1.0, -1.0625, 1.1875, 1.3, -1.95}) {
    values.push_back(448);
    for (int power = 7; power > -24; --power)
      values.push_back(std::ldexp(static_cast<float>(fraction), power));
  }
  CompressOp op = make().Compress(5, 32, kFp8);
  op.input = make().Values(wide(), 5, values);
  EXPECT_EQ(Compute(op).at("output"), RunReference(op).at("output"));
  ConvertOnHost(op.input, op.output);
  const DecompressOp back = {.input = op.output, .output = op.error};
  EXPECT_EQ(Compute(back), RunReference(back));
}

// The shapes take several slices of the depth, several blocks of c, and the path for few rows.
TEST_P(CompressTest, AProductWithBlocksHasTheBitsOfOneWithTheirValues) {
  int index = 0;
  for (const bool transpose_b : {false, true}) {
    for (const auto [m, b_rows, b_cols] : {std::array{7, 5, 32},
                                           {2, 37, 288},
                                           {1, 70, 64},
                                           {4, 19, 96},
                                           {13, 531, 64},
                                           {9, 70, 544}}) {
      MatmulOp op = make().Matmul({.m = m,
                                   .n = transpose_b ? b_rows : b_cols,
                                   .k = transpose_b ? b_cols : b_rows,
                                   .transpose_b = transpose_b,
                                   .accumulate = index % 2 == 0,
                                   .wide = index % 4 < 2});
      if (transpose_b) op.bias = make().Uniform(op.c.dtype, 1, op.c.cols);
      MatmulOp compressed = op;
      compressed.b = make().Uniform(std::array{kQ8_0, kQ4_0, kNF4}[index++ % 3], b_rows, b_cols);
      ConvertOnHost(compressed.b, op.b);
      EXPECT_EQ(Compute(compressed), Compute(op)) << Describe(compressed);
      EXPECT_TRUE(ResultsAgree(op, RunOp(backend(), compressed, Layout::kUnaligned),
                               RunReference(op), {.rounds_terms = RoundsTwice(op)}));
      ExpectSameOnAnyThreads(compressed);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, CompressTest, ::testing::ValuesIn(EveryDevice()), TestDeviceName);

}  // namespace
}  // namespace lapidary::testing
