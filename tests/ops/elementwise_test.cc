#include <cmath>

#include "tests/ops/fixture.h"

namespace lapidary::testing {
namespace {

using ::testing::ElementsAre;
using ElementwiseTest = OpTest;

TEST_P(ElementwiseTest, GivesWorkedValues) {
  const Matrix narrow = make().Values(dtype(), 2, {1, -2, 0.5, 4});
  const Matrix residual = make().Values(wide(), 2, {10, 20, -30, 0.25});
  ExpectResults(FillOp{.output = narrow, .value = -2.5}, {{"output", {-2.5, -2.5, -2.5, -2.5}}});
  ExpectResults(ConvertOp{.input = residual, .output = narrow}, {{"output", {10, 20, -30, 0.25}}});
  ExpectResults(ConvertOp{.input = narrow, .output = narrow, .scale = -3},
                {{"output", {-3, 6, -1.5, -12}}});
  ExpectResults(NormalizeOp{.input = make().Values(wide(), 2, {0, 0, 0, 0}),
                            .sum_of_squares = make().Scalar(0),
                            .output = narrow},
                {{"output", {0, 0, 0, 0}}});
  ExpectResults(AddOp{.input = narrow, .residual = residual, .output = make().Like(residual)},
                {{"output", {11, 18, -29.5, 4.25}}});
  ExpectResults(AddOp{.input = narrow, .residual = residual, .output = residual},
                {{"output", {11, 18, -29.5, 4.25}}});
  ExpectResults(
      ScaleOp{.input = residual, .factor = make().Values(wide(), 1, {-2}), .output = residual},
      {{"output", {-20, -40, 60, -0.5}}});
  ExpectResults(SumOp{.input = residual, .total = make().Scalar(1)}, {{"total", {1.25}}});
  ExpectResults(SumOp{.input = residual, .total = make().Scalar(1), .squares = true},
                {{"total", {1401.0625}}});
}

TEST_P(ElementwiseTest, MatchesReferenceInEveryShapeAndType) {
  for (const auto [rows, cols] : AwkwardShapes()) {
    const Matrix residual = make().Uniform(wide(), rows, cols);
    ExpectMatchesReference(ScaleOp{.input = residual,
                                   .factor = make().Uniform(wide(), 1, 1),
                                   .output = make().Like(residual)});
    for (const DType type : NarrowAndWide()) {
      const Matrix input = make().Uniform(type, rows, cols);
      ExpectMatchesReference(FillOp{.output = input, .value = 0.1});
      ExpectMatchesReference(
          NormalizeOp{.input = residual, .sum_of_squares = make().Scalar(5), .output = input});
      ExpectMatchesReference(
          AddOp{.input = input, .residual = residual, .output = make().Like(residual)});
      for (const DType output : NarrowAndWide()) {
        for (const double scale : {1.0, 0.3}) {
          ExpectMatchesReference(ConvertOp{
              .input = input, .output = make().Uniform(output, rows, cols), .scale = scale});
        }
      }
    }
    for (const bool squares : {false, true}) {
      ExpectMatchesReference(
          SumOp{.input = residual, .total = make().Scalar(100), .squares = squares});
    }
  }
}

TEST_P(ElementwiseTest, LargeInputsGiveTheSameOnAnyThreads) {
  const Matrix narrow = make().Uniform(dtype(), 301, 517);
  const Matrix residual = make().Uniform(wide(), 301, 517);
  for (const AnyOp& op : std::vector<AnyOp>{
           FillOp{.output = narrow, .value = 0.1},
           ConvertOp{.input = residual, .output = narrow},
           AddOp{.input = narrow, .residual = residual, .output = make().Like(residual)},
           SumOp{.input = residual, .total = make().Scalar(0), .squares = true},
       }) {
    ExpectMatchesReference(op);
    ExpectSameOnAnyThreads(op);
  }
}

// The total of a SumOp is fp64 on every device, and must be cleared there.
TEST_P(ElementwiseTest, FillsAnFp64Scalar) {
  ExpectResults(FillOp{.output = make().Scalar(1), .value = 0.1}, {{"output", {0.1}}});
}

TEST_P(ElementwiseTest, ConvertRoundsTiesToEven) {
  // Steps of 2^-12 hold exact ties of both 16-bit types, to odd and to even neighbours.
  std::vector<double> values = {INFINITY, -INFINITY};
  for (int step = 0; step < 99; ++step) values.push_back(1 + step * 0x1p-12);
  const Matrix rounded = make().Values(dtype(), 1, values);
  EXPECT_EQ(
      Compute(ConvertOp{.input = make().Values(wide(), 1, values), .output = rounded}).at("output"),
      ValuesOf(rounded));
}

TEST_P(ElementwiseTest, AResidualOf1e5KeepsSmallAdditions) {
  const AddOp op = {.input = make().Values(dtype(), 1, {0.25, -0.5}),
                    .residual = make().Values(wide(), 1, {1e5, -1e5}),
                    .output = make().Uniform(wide(), 1, 2)};
  EXPECT_THAT(Compute(op).at("output"), ElementsAre(100000.25, -100000.5));
}

TEST_P(ElementwiseTest, SumNeitherOverflowsNorLosesSmallTerms) {
  ExpectResults(SumOp{.input = make().Values(wide(), 1, {0x1p100, -0x1p100}),
                      .total = make().Scalar(0),
                      .squares = true},
                {{"total", {0x1p201}}});
  std::vector<double> values(1001, 1);
  values[0] = 0x1p30;
  ExpectResults(SumOp{.input = make().Values(wide(), 1, values), .total = make().Scalar(0)},
                {{"total", {0x1p30 + 1000}}});
}

// A skipped update depends on this.
TEST_P(ElementwiseTest, OneNonFiniteElementReachesTheSum) {
  for (const double bad : {NAN, INFINITY}) {
    for (const int position : {0, 36}) {
      std::vector<double> values(37, 1);
      values[position] = bad;
      const SumOp op = {
          .input = make().Values(wide(), 1, values), .total = make().Scalar(0), .squares = true};
      EXPECT_FALSE(std::isfinite(Compute(op).at("total")[0]));
    }
  }
}

TEST_P(ElementwiseTest, SumsRows) {
  ExpectResults(SumRowsOp{.input = make().Values(dtype(), 3, {1, 2, 3, 4, 5, 6}),
                          .total = make().Values(wide(), 1, {10, 20})},
                {{"total", {19, 32}}});
  std::vector<Shape> shapes = AwkwardShapes();
  shapes.push_back({201, 1040});
  for (const auto [rows, cols] : shapes) {
    const SumRowsOp op = {.input = make().Uniform(dtype(), rows, cols),
                          .total = make().Uniform(wide(), 1, cols)};
    ExpectMatchesReference(op, {.least_rms = 1});
    if (rows > 100) ExpectSameOnAnyThreads(op);
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, ElementwiseTest, ::testing::ValuesIn(EveryDevice()),
                         TestDeviceName);

}  // namespace
}  // namespace lapidary::testing
