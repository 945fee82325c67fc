#include <cmath>

#include "compression/convert.h"
#include "ops/context.h"
#include "tests/ops/fixture.h"
#include "tests/support/matchers.h"

namespace lapidary::testing {
namespace {

class PagedAttentionTest : public OpTest {
 protected:
  static std::vector<DType> CacheTypes() { return {dtype(), DType::kQ8_0, DType::kFp8}; }
};

// With equal scores, an output is the mean of the rows listed. The others may hold anything.
TEST_P(PagedAttentionTest, GivesWorkedValues) {
  PagedAttentionOp op = make().PagedAttention(
      {.keys = {2, 0, 1}, .query_heads = 2, .kv_heads = 1, .head_size = 1, .score_deviation = 0},
      dtype(), 4);
  op.key = make().Values(dtype(), 4, {1, NAN, 2, 3});
  op.value = make().Values(dtype(), 4, {10, NAN, 30, 50});
  op.key_rows = make().Indices({3, 0, 2});
  ExpectResults(op, {{"output", {30, 30, 0, 0, 30, 30}}});
}

TEST_P(PagedAttentionTest, RunsOfEveryLengthInEveryType) {
  for (const DType cache : CacheTypes()) {
    const PagedAttentionOp op = make().PagedAttention(
        {.keys = {1, 31, 32, 0, 33, 64, 65, 200}, .query_heads = 2, .kv_heads = 1, .head_size = 64},
        cache, 90);
    ExpectMatchesReference(op);
    ExpectSameOnAnyThreads(op);
  }
  ExpectMatchesReference(make().PagedAttention({}, dtype(), 3));
}

TEST_P(PagedAttentionTest, MergesManyRunsWhoseMaximaLieFarApart) {
  ExpectMatchesReference(make().PagedAttention(
      {.keys = {1100}, .query_heads = 1, .kv_heads = 1, .head_size = 8, .score_deviation = 6},
      dtype(), 1100));
}

TEST_P(PagedAttentionTest, GroupsSizesAndCaps) {
  for (const AttentionForm& form : {
           AttentionForm{
               .keys = {40, 3}, .query_heads = 3, .kv_heads = 3, .head_size = 7, .value_size = 75},
           AttentionForm{
               .keys = {40, 3}, .query_heads = 10, .kv_heads = 2, .head_size = 72, .value_size = 8},
           AttentionForm{.keys = {40}, .head_size = 256, .softcap = 2, .score_deviation = 6},
       }) {
    ExpectMatchesReference(make().PagedAttention(form, dtype(), 50));
  }
  EXPECT_THAT(
      [&] { Compute(make().PagedAttention({.keys = {2}, .head_size = 48}, DType::kFp8, 4)); },
      FailsWith("whole blocks"));
}

// The cache has one copy of each row, whose first 512 elements are the value.
TEST_P(PagedAttentionTest, LatentAttentionDecodesAndPrefillsWithValuesInsideTheKeys) {
  constexpr int32_t kKeys = 37;
  const AttentionForm form = {.queries = {3},
                              .keys = {kKeys},
                              .query_heads = 5,
                              .kv_heads = 1,
                              .head_size = 576,
                              .value_size = 512};
  const auto expect_agreement = [&](auto op, const Tolerance& tolerance) {
    op.value = make().Uniform(op.key.dtype, kKeys, 512);
    ConvertOnHost(op.key.Cols(0, 512), op.value);
    Context context(backend(), dtype(), 16 << 20);
    auto placed = op;
    for (const auto& operand : op.Operands()) {
      const Matrix& host = op.*operand.member;
      if (!host.present()) continue;
      context.Upload(host, placed.*operand.member = context.AllocateLike(host));
    }
    placed.value = placed.key.Cols(0, 512);
    context.Run(placed);
    const Results expected = RunReference(op);
    Results actual = expected;
    actual["output"] = context.Download<double>(placed.output);
    EXPECT_TRUE(ResultsAgree(op, actual, expected, tolerance));
  };
  for (const DType cache : CacheTypes())
    expect_agreement(make().PagedAttention(form, cache, kKeys), {});
  expect_agreement(make().Attention(form), {.rounds_terms = true});
}

INSTANTIATE_TEST_SUITE_P(Devices, PagedAttentionTest, ::testing::ValuesIn(EveryDevice()),
                         TestDeviceName);

}  // namespace
}  // namespace lapidary::testing
