// Attention that is not causal, or has masks, dropout or its weights as a result.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "tests/ops/fixture.h"
#include "tests/support/matchers.h"

namespace lapidary::testing {
namespace {

// A query with one key has no gradient: two terms of about 1 cancel.
constexpr Tolerance kFormsTolerance = {.least_rms = 0.1, .rounds_terms = true};

class AttentionFormsTest : public OpTest {
 protected:
  void Check(const AttentionOp& op) {
    ExpectMatchesReference(op, kFormsTolerance);
    ExpectMatchesReference(make().Backward(op), kFormsTolerance);
  }

  // One head with equal scores, whose values are 1, 2, 4 and so on.
  AttentionOp Averaging(int32_t queries, int32_t keys) {
    AttentionOp op = make().Attention({.queries = {queries},
                                       .keys = {keys},
                                       .query_heads = 1,
                                       .kv_heads = 1,
                                       .head_size = 1,
                                       .score_deviation = 0,
                                       .causal = false});
    std::vector<double> values(keys);
    for (int key = 0; key < keys; ++key) values[key] = std::ldexp(1, key % 8);
    op.value = make().Values(dtype(), keys, values);
    return op;
  }

  AttentionOp WithWeights(AttentionOp op, int64_t keys) {
    op.weights = make().Uniform(wide(), op.query.rows, op.settings.query_heads * keys);
    return op;
  }
};

TEST_P(AttentionFormsTest, MasksGiveWorkedValues) {
  const double none = -INFINITY;
  const double two = std::numbers::ln2;
  AttentionOp op = WithWeights(Averaging(3, 3), 3);
  op.key_mask = make().Indices({1, 0, 1});
  op.mask = Matrix::Dense(make().Indices({1, 1, 1, 0, 1, 0, 0, 1, 7}).data, DType::kI32, 3, 3);
  ExpectResults(op,
                {{"output", {2.5, 0, 4}},
                 {"log_sum_exp", {two, none, 0}},
                 {"weights", {0.5, 0, 0.5, 0, 0, 0, 0, 0, 1}}},
                kFormsTolerance);

  // One row for all queries, which leaves the first key free and the last outside.
  op = Averaging(2, 4);
  op.mask = make().Values(wide(), 1, {none, std::log(3)});
  op.settings.mask_layout = {.query_rows = 0, .free_keys = 1};
  ExpectResults(op, {{"output", {3.25, 3.25}}, {"log_sum_exp", {2 * two, 2 * two}}},
                kFormsTolerance);
}

TEST_P(AttentionFormsTest, AFullyMaskedRowHasNoGradient) {
  AttentionOp op = make().Attention({.queries = {9}, .causal = false});
  op.key_mask = make().Indices(std::vector<int32_t>(9));
  for (const auto& [name, values] : Compute(make().Backward(op)))
    EXPECT_THAT(values, ::testing::Each(0)) << name;
  op.key_mask = {};
  op.mask = make().Values(wide(), 9, std::vector(81, -1e9));
  for (const auto& [name, values] : Compute(make().Backward(op)))
    EXPECT_THAT(values, ::testing::Each(0)) << name;
}

TEST_P(AttentionFormsTest, CrossAttentionOverSeveralTilesAndChunks) {
  for (const int64_t head_size : {8, 64}) {
    const AttentionOp op = make().Attention({.queries = {133, 2, 0, 5, 1},
                                             .keys = {70, 140, 3, 0, 1},
                                             .query_heads = 2,
                                             .kv_heads = 1,
                                             .head_size = head_size,
                                             .causal = false});
    Check(op);
    ExpectSameOnAnyThreads(make().Backward(op));
  }
}

TEST_P(AttentionFormsTest, MasksBroadcastOverSequencesHeadsAndQueries) {
  constexpr int64_t kQueries = 19;
  bool causal = false;
  for (const DType type : {DType::kI32, wide()}) {
    for (const MaskLayout& layout :
         {MaskLayout{},
          {.sequence_rows = 1, .query_rows = 0},
          {.head_rows = kQueries},
          {.sequence_rows = 2 * kQueries, .head_rows = kQueries, .free_keys = 2}}) {
      AttentionOp op = make().Attention({.queries = {kQueries, 3},
                                         .keys = {70, 5},
                                         .query_heads = 2,
                                         .kv_heads = 1,
                                         .head_size = 16,
                                         .softcap = 3,
                                         .causal = causal = !causal});
      make().AddMask(op, type, layout, 4 * kQueries, 70);
      if (layout.head_rows > 0) make().AddKeyMask(op);
      Check(op);
    }
  }
}

TEST_P(AttentionFormsTest, DropoutIsReplayedInBackward) {
  for (const bool causal : {false, true}) {
    const AttentionOp op = make().Attention({.queries = {70, 5},
                                             .query_heads = 2,
                                             .kv_heads = 1,
                                             .head_size = 64,
                                             .causal = causal,
                                             .dropout = 0.3});
    Check(op);
    ExpectSameOnAnyThreads(make().Backward(op));
  }
}

TEST_P(AttentionFormsTest, DropoutHasItsRateAndFollowsTheExampleRatherThanThePacking) {
  constexpr int32_t kLength = 40;
  const auto dropped = [&](const std::vector<int32_t>& lengths, int64_t first_example) {
    AttentionOp op = WithWeights(
        make().Attention({.queries = lengths, .head_size = 2, .causal = false, .dropout = 0.25}),
        kLength);
    op.settings.dropout.first_example = first_example;
    const std::vector<double> weights = Compute(op).at("weights");
    std::vector<bool> zeros;
    for (const double weight : std::span(weights).last(4 * kLength * kLength))
      zeros.push_back(weight == 0);
    return zeros;
  };
  const std::vector<bool> alone = dropped({kLength}, 8);
  EXPECT_NEAR(static_cast<double>(std::ranges::count(alone, true)) / alone.size(), 0.25, 0.02);
  EXPECT_EQ(dropped({3, kLength}, 7), alone);
  EXPECT_NE(dropped({kLength}, 9), alone);
  EXPECT_FALSE(std::equal(alone.begin(), alone.begin() + kLength, alone.begin() + kLength))
      << "two heads";
}

TEST_P(AttentionFormsTest, WeightsComeOutForAsManyKeysAsThereIsRoom) {
  for (const int64_t keys : {80, 66}) {
    ExpectMatchesReference(WithWeights(make().Attention({.queries = {75, 4},
                                                         .keys = {75, 2},
                                                         .query_heads = 2,
                                                         .head_size = 64,
                                                         .window = 30}),
                                       keys),
                           {.rounds_terms = true});
  }
}

TEST_P(AttentionFormsTest, RefusesAWindowWithoutCausalityAndCertainDropout) {
  EXPECT_THAT([&] { Compute(make().Attention({.queries = {2}, .window = 2, .causal = false})); },
              FailsWith("window"));
  EXPECT_THAT([&] { Compute(make().Attention({.queries = {2}, .dropout = 1})); },
              FailsWith("dropout"));
}

INSTANTIATE_TEST_SUITE_P(Devices, AttentionFormsTest, ::testing::ValuesIn(EveryDevice()),
                         TestDeviceName);

}  // namespace
}  // namespace lapidary::testing
