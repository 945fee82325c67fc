#include <algorithm>
#include <cmath>
#include <numbers>

#include "tests/ops/fixture.h"
#include "util/format.h"

namespace lapidary::testing {
namespace {

// Probabilities and score gradients may be rounded before they are multiplied.
constexpr Tolerance kTolerance = {.rounds_terms = true};
// A query with one key has no gradient: two terms of about 1 cancel.
constexpr Tolerance kFewKeys = {.least_rms = 0.1, .rounds_terms = true};

class AttentionTest : public OpTest {
 protected:
  void Check(const AttentionOp& op, const Tolerance& tolerance = kTolerance) {
    SCOPED_TRACE(Format("window={} softcap={} query_offsets={} key_offsets={}", op.settings.window,
                        op.settings.softcap, Listed(op.query_offsets), Listed(op.key_offsets)));
    ExpectMatchesReference(op, tolerance);
    ExpectMatchesReference(make().Backward(op), tolerance);
  }
  void Check(const AttentionForm& form, const Tolerance& tolerance = kTolerance) {
    Check(make().Attention(form), tolerance);
  }

  // One head in which value j is the j-th unit vector, so that an output row is its probabilities.
  AttentionOp Revealing(int32_t queries, int32_t keys, int64_t window) {
    AttentionOp op = make().Attention({.queries = {queries},
                                       .keys = {keys},
                                       .query_heads = 1,
                                       .kv_heads = 1,
                                       .value_size = keys,
                                       .window = window,
                                       .score_deviation = 0.3});
    std::vector<double> identity(int64_t{keys} * keys);
    for (int64_t key = 0; key < keys; ++key) identity[key * keys + key] = 1;
    op.value = make().Values(dtype(), keys, identity);
    return op;
  }

  // Every score is -8 `size` exactly, plus a little.
  AttentionOp WithNegativeScores(double size, int64_t head_size) {
    AttentionOp op = make().Attention({.queries = {37, 70},
                                       .query_heads = 1,
                                       .kv_heads = 1,
                                       .head_size = head_size,
                                       .window = 50});
    std::vector<double> queries(op.query.size());
    std::vector<double> keys(op.key.size());
    for (int64_t i = 0; i < op.query.size(); ++i) {
      if (i % head_size >= 8) continue;
      queries[i] = i % 8 == 0 ? size : static_cast<double>(make().Between(-2, 2)) / 2;
      keys[i] = i % 8 == 0 ? -8 : static_cast<double>(make().Between(-2, 2)) / 2;
    }
    op.query = make().Values(dtype(), op.query.rows, queries);
    op.key = make().Values(dtype(), op.key.rows, keys);
    op.settings.scale = 1;
    return op;
  }

 private:
  static std::string Listed(const Matrix& offsets) {
    const int32_t* values = offsets.Row<int32_t>(0);
    return ::testing::PrintToString(std::vector(values, values + offsets.cols));
  }
};

// For each of `count` equal runs of values, '#' if any is not zero, else '.'.
std::string Pattern(std::span<const double> values, int64_t count) {
  std::string pattern(count, '.');
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (values[i] != 0) pattern[i * count / std::ssize(values)] = '#';
  }
  return pattern;
}

// What `position` sees: itself and the window - 1 before it.
std::string Seen(int64_t position, int64_t window, int64_t keys) {
  std::string pattern(keys, '.');
  for (int64_t key = 0; key <= position; ++key) {
    if (key >= position - window + 1) pattern[key] = '#';
  }
  return pattern;
}

// The values are PyTorch's, in fp64.
TEST_P(AttentionTest, GivesWorkedValues) {
  AttentionOp op = make().Attention(
      {.queries = {3}, .query_heads = 1, .kv_heads = 1, .head_size = 2, .window = 2, .softcap = 2});
  op.query = make().Values(dtype(), 3, {1, 0, 0.5, -1, 2, 1});
  op.key = make().Values(dtype(), 3, {1, 2, -1, 0.5, 3, 1});
  op.value = make().Values(dtype(), 3, {1, -1, 2, 0, 4, 3});
  op.settings.scale = 0.5;
  ExpectResults(
      op,
      {{"output", {1, -1, 1.5564773189727, -0.44352268102727, 3.8616543925684, 2.7924815888526}},
       {"log_sum_exp", {0.48983732480742, 0.096291540852626, 1.954432706793}}},
      kTolerance);
}

// With equal scores, an output is the mean of the values seen. The first sequence has a query too
// many, and the second a key.
TEST_P(AttentionTest, HeadsShareByGroupAndMasksAlignBottomRight) {
  AttentionOp op =
      make().Attention({.queries = {2, 1}, .keys = {1, 2}, .head_size = 1, .score_deviation = 0});
  op.value = make().Values(dtype(), 3, {1, 2, 10, 20, 30, 60});
  const double none = -INFINITY;
  const double two = std::numbers::ln2;
  ExpectResults(op,
                {{"output", {0, 0, 0, 0, 1, 1, 2, 2, 20, 20, 40, 40}},
                 {"log_sum_exp", {none, 0, two, none, 0, two, none, 0, two, none, 0, two}}},
                kTolerance);
}

TEST_P(AttentionTest, TheWindowEndsExactly) {
  for (const int32_t window : {5, 32}) {
    for (const int32_t length : {window - 1, window, window + 1, 2 * window + 1}) {
      for (const int32_t queries : {length, 1}) {
        SCOPED_TRACE(Format("window {}, {} keys, {} queries", window, length, queries));
        const AttentionOp op = Revealing(queries, length, window);
        const Results forward = Compute(op);
        for (int64_t query = 0; query < queries; ++query) {
          EXPECT_EQ(
              Pattern(std::span(forward.at("output")).subspan(query * length, length), length),
              Seen(query + length - queries, window, length));
        }

        // Only the last query has a gradient.
        AttentionBackwardOp backward = make().Backward(op);
        std::vector<double> d_output = ValuesOf(backward.d_output);
        std::fill(d_output.begin(), d_output.end() - length, 0);
        backward.d_output = make().Values(dtype(), queries, d_output);
        const Results gradients = Compute(backward);
        EXPECT_EQ(Pattern(gradients.at("d_key"), length), Seen(length - 1, window, length));
        EXPECT_EQ(Pattern(gradients.at("d_value"), length), Seen(length - 1, window, length));
      }
    }
  }
}

TEST_P(AttentionTest, EveryHeadSize) {
  for (const int64_t head_size : {1, 7, 16, 33, 64, 128, 192, 256}) {
    Check({.queries = {70, 9}, .query_heads = 2, .kv_heads = 1, .head_size = head_size});
  }
}

TEST_P(AttentionTest, UnequalHeadAndValueSizes) {
  Check({.queries = {41}, .head_size = 64, .value_size = 128});
  Check({.queries = {41}, .query_heads = 2, .kv_heads = 1, .head_size = 192, .value_size = 128});
  Check({.queries = {41}, .head_size = 48, .value_size = 5});
  Check({.queries = {19}, .query_heads = 2, .kv_heads = 1, .head_size = 300, .value_size = 9});
  Check({.queries = {19}, .query_heads = 2, .kv_heads = 1, .head_size = 9, .value_size = 513});
}

TEST_P(AttentionTest, EveryGroupingOfHeads) {
  for (const auto& [query_heads, kv_heads] : {std::pair(1, 1), {3, 3}, {6, 2}, {8, 1}}) {
    Check({.queries = {35, 3}, .query_heads = query_heads, .kv_heads = kv_heads});
  }
}

TEST_P(AttentionTest, WindowsAcrossTiles) {
  for (const int64_t window : {2, 17, 64, 65, 1000}) {
    Check({.queries = {150}, .query_heads = 2, .kv_heads = 1, .head_size = 64, .window = window});
  }
  Check({.queries = {70}, .window = 1}, kFewKeys);
}

TEST_P(AttentionTest, ScoresAtThreeTimesTheCapAndFarBelowIt) {
  Check({.queries = {70, 20}, .head_size = 64, .softcap = 2, .score_deviation = 6});
  Check({.queries = {70, 20}, .head_size = 64, .softcap = 50});
}

TEST_P(AttentionTest, VeryNegativeScoresAreNotMistakenForMasked) {
  for (const int64_t head_size : {8, 64}) {
    // exp(-112) is zero in fp32. The large elements magnify d_query's and d_key's terms.
    // Those also grow with d_output . value, as the root of its length.
    Check(WithNegativeScores(14, head_size),
          {.least_rms = std::sqrt(head_size / 8.0), .rounds_terms = true});
  }
  // Here fp32's log_sum_exp is too coarse to give the probabilities back.
  ExpectMatchesReference(WithNegativeScores(4096, 8), {.rounds_terms = true});
}

TEST_P(AttentionTest, EmptyAndSingleSequences) {
  for (const std::vector<int32_t>& lengths :
       {std::vector<int32_t>{}, {0}, {1}, {0, 0, 5, 0, 1, 1, 66, 0}, std::vector<int32_t>(70, 2)}) {
    Check({.queries = lengths}, kFewKeys);
  }
  Check({.queries = {5}, .keys = {0}});
  Check({.queries = {0}, .keys = {5}});
}

TEST_P(AttentionTest, MoreKeysThanQueriesAndFewer) {
  for (const int64_t window : {0, 20}) {
    Check({.queries = {1, 3, 40, 0}, .keys = {300, 70, 105, 4}, .head_size = 64, .window = window});
    Check({.queries = {100, 9, 30}, .keys = {27, 0, 29}, .head_size = 64, .window = window});
  }
}

TEST_P(AttentionTest, PackedSequencesDoNotSeeEachOther) {
  AttentionOp op = make().Attention({.queries = {21, 50, 30}});
  const std::vector<double> before = Compute(op).at("output");
  for (Matrix* operand : {&op.query, &op.key, &op.value}) {
    std::vector<double> values = ValuesOf(*operand);
    for (int64_t i = 21 * operand->cols; i < 71 * operand->cols; ++i) values[i] *= -8;
    *operand = make().Values(dtype(), operand->rows, values);
  }
  std::vector<double> change = Compute(op).at("output");
  for (size_t i = 0; i < change.size(); ++i) change[i] -= before[i];
  EXPECT_EQ(Pattern(change, 101),
            std::string(21, '.') + std::string(50, '#') + std::string(30, '.'));
}

// A weight of zero would not be enough to keep these out.
TEST_P(AttentionTest, NanStaysInItsSequence) {
  const auto spoil = [&](Matrix& operand) {
    std::vector<double> values = ValuesOf(operand);
    std::fill(&values[21 * operand.cols], &values[31 * operand.cols], NAN);
    operand = make().Values(dtype(), operand.rows, values);
  };
  for (const int64_t head_size : {24, 64}) {
    AttentionBackwardOp op = make().Backward(make().Attention(
        {.queries = {21, 10, 30}, .query_heads = 1, .kv_heads = 1, .head_size = head_size}));
    for (Matrix* operand : {&op.query, &op.key, &op.value, &op.output, &op.d_output}) {
      spoil(*operand);
    }
    for (const Results& results : {Compute(op.forward()), Compute(op)}) {
      for (auto [name, values] : results) {
        for (double& value : values) value = std::isfinite(value) ? 0 : 1;
        EXPECT_EQ(Pattern(values, 61),
                  std::string(21, '.') + std::string(10, '#') + std::string(30, '.'))
            << name << " at head size " << head_size;
      }
    }
  }
}

TEST_P(AttentionTest, LongSequencesGiveTheSameOnAnyThreads) {
  for (const AttentionForm& form : {
           AttentionForm{.queries = {531}, .query_heads = 2, .kv_heads = 1, .head_size = 16},
           AttentionForm{.queries = {140, 3, 77}, .head_size = 64, .window = 50, .softcap = 5},
       }) {
    const AttentionOp op = make().Attention(form);
    Check(op);
    ExpectSameOnAnyThreads(op);
    ExpectSameOnAnyThreads(make().Backward(op));
  }
}

TEST_P(AttentionTest, RandomShapesAndSettings) {
  for (int trial = 0; trial < 20; ++trial) {
    AttentionForm form = {.kv_heads = make().Between(1, 2),
                          .head_size = make().Between(2, 40),
                          .value_size = make().Coin() ? 0 : make().Between(2, 40),
                          .window = make().Coin() ? 0 : make().Between(1, 70),
                          .softcap = make().Coin() ? 0 : 1.5};
    form.query_heads = form.kv_heads * make().Between(1, 3);
    for (int64_t sequence = make().Between(1, 3); sequence > 0; --sequence) {
      form.queries.push_back(static_cast<int32_t>(make().Between(0, 80)));
      form.keys.push_back(make().Coin() ? form.queries.back()
                                        : static_cast<int32_t>(make().Between(0, 80)));
    }
    Check(form, kFewKeys);
  }
}

// A GPU has other kernels for that.
TEST_P(AttentionTest, TheLongestSequenceNeedNotBeStated) {
  Check({.queries = {70, 3},
         .query_heads = 2,
         .kv_heads = 1,
         .head_size = 64,
         .states_longest = false});
}

INSTANTIATE_TEST_SUITE_P(Devices, AttentionTest, ::testing::ValuesIn(EveryDevice()),
                         TestDeviceName);

}  // namespace
}  // namespace lapidary::testing
