#include "evals/tasks/perplexity.h"

#include <gmock/gmock.h>

#include <cmath>

#include "ops/reference/backend.h"
#include "tests/support/matchers.h"
#include "tests/support/models.h"

namespace lapidary::testing {
namespace {

TEST(PerplexityTest, ScoresEachTargetOnceWhateverTheBatches) {
  const ModelConfig config = AwkwardConfig();
  TestModel test(MakeReferenceBackend(), DType::kF64, config);
  const auto example_at = [&](int64_t index) { return RandomExample(3 + 2 * index, 37, index); };
  double nats = 0;
  for (int64_t index = 0; index < 4; ++index) {
    const Example example = example_at(index);
    for (size_t end = 1; end < example.input_ids.size(); ++end) {
      const auto logits = test.Logits(Batch::Unscored(std::span(example.input_ids).first(end)),
                                      static_cast<int64_t>(end) - 1);
      double total = 0;
      for (const double logit : logits) total += std::exp(logit);
      nats += std::log(total) - logits[example.labels[end]];
    }
  }
  for (const int64_t max_tokens : {9, 100}) {
    const Score score =
        ScoreExamples(test.context, test.model, 4, example_at, {.max_tokens = max_tokens});
    EXPECT_EQ(score.tokens, 3 + 5 + 7 + 9);
    EXPECT_NEAR(score.nats, nats, 1e-10);
  }
  Decoder decoder(test.context, test.model, {.length = 9});
  EXPECT_NEAR(ScoreExamples(decoder, 4, example_at).loss(), nats / 24, 1e-10);
}

TEST(PerplexityTest, RefusesALossThatIsNotFinite) {
  TestModel test(MakeReferenceBackend(), DType::kF64, AwkwardConfig());
  test.context.Run(FillOp{.output = test.model.parameters().back().value, .value = NAN});
  const auto example_at = [](int64_t index) { return RandomExample(3, 37, index); };
  EXPECT_THAT([&] { ScoreExamples(test.context, test.model, 1, example_at, {.max_tokens = 9}); },
              FailsWith("not finite"));
}

TEST(PerplexityTest, ConvertsToItsUnits) {
  const Score score = {.nats = 4 * std::log(8), .tokens = 4};
  EXPECT_DOUBLE_EQ(score.perplexity(), 8);
  EXPECT_DOUBLE_EQ(score.BitsPerByte(6), 2);
}

}  // namespace
}  // namespace lapidary::testing
