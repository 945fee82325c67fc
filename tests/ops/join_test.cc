#include "tests/ops/fixture.h"

namespace lapidary::testing {
namespace {

class JoinTest : public OpTest {
 protected:
  // With and without each optional operand.
  void CheckEveryForm(JoinOp forward, const Tolerance& tolerance = {}) {
    for (const bool normalizes_branch : {true, false}) {
      if (!normalizes_branch) forward.branch_weight = {};
      ExpectMatchesReference(forward, tolerance);
      JoinBackwardOp backward = make().Backward(forward);
      ExpectMatchesReference(backward, tolerance);
      backward.d_weight = {};
      ExpectMatchesReference(backward, tolerance);
      backward.d_branch_weight = {};
      ExpectMatchesReference(backward, tolerance);
    }
  }
};

TEST_P(JoinTest, GivesWorkedValues) {
  // With epsilon, the branch's root is 4. Both streams then have a mean square of 12.5 too.
  JoinOp op = {.branch = make().Values(dtype(), 1, {3, -4}),
               .branch_weight = make().Values(wide(), 1, {4, 2}),
               .residual = make().Values(wide(), 1, {1, 5}),
               .weight = make().Values(wide(), 1, {1, 2}),
               .stream = make().Uniform(wide(), 1, 2),
               .output = make().Uniform(dtype(), 1, 2),
               .norm = {.epsilon = 3.5}};
  ExpectResults(op, {{"stream", {4, 3}}, {"output", {1, 1.5}}});
  op.branch_weight = {};
  op.residual = make().Values(wide(), 1, {-3, 9});
  ExpectResults(op, {{"stream", {0, 5}}, {"output", {0, 2.5}}});
}

TEST_P(JoinTest, MatchesReferenceInEveryShape) {
  for (const auto [rows, width] : AwkwardShapes()) {
    // A row of one element hardly depends on it: the gradient's terms cancel.
    if (width > 0) CheckEveryForm(make().Join(rows, width), {.least_rms = width == 1 ? 0.5 : 0});
  }
}

// A GPU has one kernel for rows up to 2,560 wide.
TEST_P(JoinTest, ModelsWidths) {
  for (const int64_t width : {640, 2560, 2568}) CheckEveryForm(make().Join(7, width));
}

TEST_P(JoinTest, ManyRowsGiveTheSameOnAnyThreads) {
  const JoinOp forward = make().Join(701, 136);
  for (const AnyOp& op : {AnyOp(forward), AnyOp(make().Backward(forward))}) {
    ExpectMatchesReference(op);
    ExpectSameOnAnyThreads(op);
  }
}

TEST_P(JoinTest, ThreadsWithoutARowAddNothingWithoutEpsilon) {
  JoinOp op = make().Join(3, 40);
  op.norm.epsilon = 0;
  CheckEveryForm(op);
}

INSTANTIATE_TEST_SUITE_P(Devices, JoinTest, ::testing::ValuesIn(EveryDevice()), TestDeviceName);

}  // namespace
}  // namespace lapidary::testing
