#include "tests/ops/fixture.h"

namespace lapidary::testing {
namespace {

class RopeTest : public OpTest {
 protected:
  void CheckEveryForm(RopeOp forward) {
    for (const bool normalize : {true, false}) {
      if (!normalize) forward.norm_weight = {};
      ExpectMatchesReference(forward);
      RopeBackwardOp backward = make().Backward(forward);
      ExpectMatchesReference(backward);
      backward.d_input = backward.d_output;
      ExpectMatchesReference(backward);
      if (!normalize) continue;
      backward.d_norm_weight = {};
      ExpectMatchesReference(backward);
    }
  }
};

TEST_P(RopeTest, GivesWorkedValues) {
  // Position 0 turns nothing. Position 1 turns elements (0, 2) by a right angle, and (1, 3) by the
  // angle whose cosine is 0.6.
  RopeOp op = {
      .input = make().Values(dtype(), 2, {1, 5, 3, -1, 6, 0, 0, 0, 1, 5, 3, -1, 0, 0, 0, 12}),
      .positions = make().Indices({1, 0}),
      .table = make().Values(wide(), 2, {1, 1, 0, 0, 0, 0.6, 1, 0.8}),
      .output = make().Uniform(dtype(), 2, 8),
      .norm = {.epsilon = 0, .gain_offset = 1}};
  ExpectResults(op, {{"output", {-3, 3.8, 1, 3.4, 0, 0, 6, 0, 1, 5, 3, -1, 0, 0, 0, 12}}});
  // The heads' roots are 3, 3, 3 and 6, and the gains 3, 6, 3 and 3.
  op.norm_weight = make().Values(wide(), 1, {2, 5, 2, 2});
  ExpectResults(op, {{"output", {-3, 6.8, 1, 7.4, 0, 0, 6, 0, 1, 10, 3, -1, 0, 0, 0, 6}}});
}

TEST_P(RopeTest, MatchesReferenceAtEveryHeadSize) {
  for (const int64_t head_size : {2, 6, 16, 34, 64, 128, 256, 330}) {
    CheckEveryForm(make().Rope(7, 3, head_size));
  }
}

TEST_P(RopeTest, ZeroAndOneTokensAndHeads) {
  for (const int64_t tokens : {0, 1, 5}) {
    for (const int64_t heads : {0, 1}) CheckEveryForm(make().Rope(tokens, heads, 12));
  }
}

TEST_P(RopeTest, KeyHeadsHaveAWeightOfTheirOwn) {
  const RopeOp op = {.input = make().Values(dtype(), 1, {1, 1, 1, 1, 1, 1}),
                     .norm_weight = make().Values(wide(), 2, {2, 3, 4, 5}),
                     .positions = make().Indices({0}),
                     .table = make().Values(wide(), 1, {1, 0}),
                     .output = make().Uniform(dtype(), 1, 6),
                     .norm = {.epsilon = 0},
                     .key_heads = 1};
  ExpectResults(op, {{"output", {2, 3, 2, 3, 4, 5}}});
  for (const int64_t key_heads : {1, 2, 3}) CheckEveryForm(make().Rope(37, 3, 32, key_heads));
}

TEST_P(RopeTest, TurnsInPlace) {
  RopeOp op = make().Rope(9, 3, 20, 1);
  op.output = op.input;
  ExpectMatchesReference(op);
}

TEST_P(RopeTest, RandomShapes) {
  for (int trial = 0; trial < 8; ++trial) {
    const int64_t tokens = make().Between(1, 40);
    const int64_t heads = make().Between(1, 5);
    CheckEveryForm(make().Rope(tokens, heads, 2 * make().Between(2, 40)));
  }
}

TEST_P(RopeTest, ManyTokensGiveTheSameOnAnyThreads) {
  const RopeOp forward = make().Rope(523, 3, 40);
  for (const AnyOp& op : {AnyOp(forward), AnyOp(make().Backward(forward))}) {
    ExpectMatchesReference(op);
    ExpectSameOnAnyThreads(op);
  }
}

TEST_P(RopeTest, LatePositionsReadTheirOwnRows) {
  RopeOp op = make().Rope(4, 2, 4);
  op.table = make().Uniform(wide(), 32769, 4);
  op.positions = make().Indices({256, 257, 32767, 32768});
  const RopeBackwardOp backward = make().Backward(op);
  EXPECT_TRUE(ResultsAgree(op, Compute(op), RunReference(op)));
  EXPECT_TRUE(ResultsAgree(backward, Compute(backward), RunReference(backward)));
}

INSTANTIATE_TEST_SUITE_P(Devices, RopeTest, ::testing::ValuesIn(EveryDevice()), TestDeviceName);

}  // namespace
}  // namespace lapidary::testing
