#include <cmath>
#include <numbers>

#include "tests/ops/fixture.h"

namespace lapidary::testing {
namespace {

using SlicedLossTest = OpTest;

// The first row's maximum rises from 0 to 2 and its target is in the slice. The second's are not.
TEST_P(SlicedLossTest, ASliceGivesWorkedValues) {
  constexpr double kE = std::numbers::e;
  ExpectResults(SoftmaxSliceOp{.logits = make().Values(dtype(), 2, {1, 2, 1, 2}),
                               .targets = make().Indices({4, 6}),
                               .largest = make().Values(wide(), 1, {0, 3}),
                               .total = make().Values(wide(), 1, {5, 5}),
                               .target_logits = make().Values(wide(), 1, {7, 7}),
                               .sums = make().Values(wide(), 2, {4, 4}),
                               .first_entry = 4},
                {{"logits", {0, 1, 1 / kE / kE, 1 / kE}},
                 {"largest", {2, 3}},
                 {"total", {5 / kE / kE + 1 / kE + 1, 5 + 1 / kE / kE + 1 / kE}},
                 {"target_logits", {1, 7}},
                 {"sums", {4 / kE / kE, 4}}});
}

TEST_P(SlicedLossTest, TheLossGivesWorkedValues) {
  SlicedLossOp op = {.target_rows = make().Values(dtype(), 1, {1, -2}),
                     .largest = make().Values(wide(), 1, {3}),
                     .total = make().Values(wide(), 1, {4}),
                     .target_logits = make().Values(wide(), 1, {3}),
                     .sums = make().Values(wide(), 1, {8, 2}),
                     .losses = make().Uniform(wide(), 1, 1),
                     .d_input = make().Uniform(dtype(), 1, 2),
                     .gradient_scale = 2};
  ExpectResults(op, {{"losses", {std::log(4)}}, {"d_input", {2.5, 4}}});
  op.weights = make().Values(wide(), 1, {-0.5});
  ExpectResults(op, {{"losses", {std::log(4)}}, {"d_input", {-1.25, -2}}});
}

TEST_P(SlicedLossTest, MatchesReferenceInEveryShape) {
  for (const auto [rows, cols] : AwkwardShapes()) {
    if (cols == 0) continue;
    for (const double softcap : {0.0, 2.0}) {
      ExpectMatchesReference(make().SoftmaxSlice(rows, cols, 24, softcap));
      SlicedLossOp loss = make().SlicedLoss(rows, cols, softcap);
      if (softcap > 0) loss.d_input = loss.target_rows;
      ExpectMatchesReference(loss, {.least_rms = 0.1});
      loss.weights = make().Uniform(wide(), 1, rows, -1, 1);
      ExpectMatchesReference(loss, {.least_rms = 0.1});
    }
  }
}

TEST_P(SlicedLossTest, TheFirstSliceTakesLogitsBeyondTheRangeOfExp) {
  SoftmaxSliceOp op = make().SoftmaxSlice(2, 77, 5, 0);
  op.largest = make().Values(wide(), 1, {-3e38, -3e38});
  for (const auto& [low, high] : {std::pair(90, 100), {-120, -110}}) {
    op.logits = make().Uniform(dtype(), 2, 77, low, high);
    ExpectMatchesReference(op);
  }
}

TEST_P(SlicedLossTest, LongAndManyRowsGiveTheSameOnAnyThreads) {
  for (const AnyOp& op :
       {AnyOp(make().SoftmaxSlice(9, 4104, 2056, 2)), AnyOp(make().SlicedLoss(70, 520, 2))}) {
    ExpectMatchesReference(op);
    ExpectSameOnAnyThreads(op);
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, SlicedLossTest, ::testing::ValuesIn(EveryDevice()),
                         TestDeviceName);

}  // namespace
}  // namespace lapidary::testing
