#include "tests/ops/fixture.h"

namespace lapidary::testing {
namespace {

constexpr DeltaHeads kSmallHeads = {
    .key_heads = 2, .value_heads = 4, .key_size = 12, .value_size = 7};

class DeltaRuleTest : public OpTest {
 protected:
  void CheckEveryForm(DeltaRuleOp op, const Tolerance& tolerance = {}) {
    ExpectMatchesReference(op, tolerance);
    ExpectMatchesReference(make().Backward(op), tolerance);
    op.states = op.state_rows = {};
    EXPECT_TRUE(ResultsAgree(op, Compute(op), RunReference(op), tolerance));
  }
};

// With sizes of 1, q and k are all but signs. Here beta = 1/2 and exp(g) = 1/2.
TEST_P(DeltaRuleTest, GivesWorkedValues) {
  const DeltaRuleOp op = {
      .input = make().Values(dtype(), 3, {8192, 8192, 8, -8192, 8192, 6, 8192, -8192, 3}),
      .gates = make().Values(dtype(), 3, {0, 1, 0, 1, 0, 1}),
      .log_rate = make().Values(wide(), 1, {0}),
      .step_bias = make().Values(wide(), 1, {-1}),
      .offsets = make().Indices({0, 2, 3}),
      .output = make().Uniform(dtype(), 3, 1),
      .heads = {.key_heads = 1, .value_heads = 1, .key_size = 1, .value_size = 1}};
  ExpectResults(op, {{"output", {4, -4, -1.5}}});
}

TEST_P(DeltaRuleTest, MatchesReferenceAroundTheEndsOfChunks) {
  CheckEveryForm(
      make().DeltaRule({1, 2, 0, 63, 64, 65, 130, 35},
                       {.key_heads = 1, .value_heads = 1, .key_size = 9, .value_size = 5}));
}

TEST_P(DeltaRuleTest, MatchesReferenceWithHeadsOfManyShapes) {
  CheckEveryForm(make().DeltaRule({37, 3}, kSmallHeads));
  for (const auto [key_size, value_size] : {Shape{128, 16}, {8, 130}, {256, 3}}) {
    CheckEveryForm(make().DeltaRule(
        {6}, {.key_heads = 1, .value_heads = 1, .key_size = key_size, .value_size = value_size}));
  }
  CheckEveryForm(make().DeltaRule({}, kSmallHeads));
}

// exp(g[0] + ... + g[i]) exp(-g[0] - ... - g[j]) would overflow within three rows.
TEST_P(DeltaRuleTest, AHeadThatForgetsAtOnceStaysFinite) {
  DeltaRuleOp op = make().DeltaRule({70}, kSmallHeads);
  op.gates = make().Uniform(dtype(), 70, 8, 0.9, 1);
  op.step_bias = make().Values(wide(), 1, {29, 29, 29, 29});
  op.log_rate = make().Values(wide(), 1, {0, 0, 0, 0});
  ExpectMatchesReference(op);
  // The decay's gradient is zero, as a difference of terms of size 1, and is then multiplied by g.
  ExpectMatchesReference(make().Backward(op), {.least_rms = 3});
}

TEST_P(DeltaRuleTest, GivesTheSameOnAnyThreads) {
  const DeltaRuleOp forward = make().DeltaRule({40, 9, 5}, kSmallHeads);
  ExpectSameOnAnyThreads(forward);
  ExpectSameOnAnyThreads(make().Backward(forward));
}

INSTANTIATE_TEST_SUITE_P(Devices, DeltaRuleTest, ::testing::ValuesIn(EveryDevice()),
                         TestDeviceName);

}  // namespace
}  // namespace lapidary::testing
