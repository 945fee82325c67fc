#include <numeric>

#include "tests/ops/fixture.h"

namespace lapidary::testing {
namespace {

using DropoutTest = OpTest;

TEST_P(DropoutTest, MatchesReferenceInEveryShapeAndType) {
  for (const auto [rows, cols] : AwkwardShapes()) {
    for (const DType type : NarrowAndWide()) {
      DropoutOp op = make().Dropout(rows, cols, type);
      ExpectMatchesReference(op);
      op.accumulate = true;
      ExpectMatchesReference(op);
      op.accumulate = false;
      op.output = op.input;
      ExpectMatchesReference(op);
    }
  }
  ExpectSameOnAnyThreads(make().Dropout(101, 517, dtype()));
}

// Neighbouring columns, positions, examples and keys are where a weak hash would repeat itself.
TEST_P(DropoutTest, DropsItsShareIndependentlyAndKeepsTheMean) {
  constexpr int64_t kRows = 64;
  constexpr int64_t kCols = 256;
  std::vector<int32_t> counting(kRows);
  std::iota(counting.begin(), counting.end(), 0);
  const Matrix ones = make().Uniform(dtype(), kRows, kCols, 1, 1);
  const auto mask = [&](int32_t example, uint64_t key) {
    return Compute(DropoutOp{.input = ones,
                             .examples = make().Indices(std::vector(kRows, example)),
                             .positions = make().Indices(counting),
                             .output = make().Like(ones),
                             .rate = 0.75,
                             .key = key})
        .at("output");
  };
  const std::vector<double> first = mask(0, 5);
  EXPECT_THAT(first, ::testing::Each(::testing::AnyOf(0, 4)));
  const auto mean_product = [&](const std::vector<double>& second, int64_t shift) {
    return std::inner_product(first.begin() + shift, first.end(), second.begin(), 0.0) /
           static_cast<double>(kRows * kCols - shift);
  };
  // The bounds are four standard errors. Equal masks would give 4.
  EXPECT_NEAR(mean_product(ValuesOf(ones), 0), 1, 0.055);
  EXPECT_NEAR(mean_product(first, 1), 1, 0.15);
  EXPECT_NEAR(mean_product(first, kCols), 1, 0.15);
  EXPECT_NEAR(mean_product(mask(1, 5), 0), 1, 0.15);
  EXPECT_NEAR(mean_product(mask(0, 6), 0), 1, 0.15);
}

INSTANTIATE_TEST_SUITE_P(Devices, DropoutTest, ::testing::ValuesIn(EveryDevice()), TestDeviceName);

}  // namespace
}  // namespace lapidary::testing
