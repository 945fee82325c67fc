#include <gmock/gmock.h>

#include <cmath>

#include "evals/decoder.h"
#include "evals/perplexity.h"
#include "evals/sampling.h"
#include "ops/reference/backend.h"
#include "tests/support/devices.h"
#include "tests/support/matchers.h"
#include "tests/support/models.h"
#include "tests/support/wrapped_backend.h"

namespace lapidary::testing {
namespace {

TEST(SamplingTest, DrawsInProportionToTheTemperedProbabilities) {
  // At temperature 2 the odds are 1 : 0 : 3.
  const std::vector<double> logits = {1000, -1e9, 1000 + 2 * std::log(3)};
  EXPECT_EQ(SampleToken(logits, 2, 0), 0);
  EXPECT_EQ(SampleToken(logits, 2, 0.249), 0);
  EXPECT_EQ(SampleToken(logits, 2, 0.251), 2);
  EXPECT_EQ(SampleToken(logits, 2, 1 - 0x1p-53), 2);
}

TEST(SamplingTest, IsGreedyAtZeroAndRefusesNotANumber) {
  EXPECT_EQ(SampleToken(std::vector<double>{1, 5, 5}, 0, 0.99), 1);
  EXPECT_THAT([] { SampleToken(std::vector<double>{1, NAN}, 1, 0); }, FailsWith("not finite"));
}

TEST(PerplexityTest, ScoresEachTargetOnceWhateverTheBatches) {
  const ModelConfig config = AwkwardConfig();
  TestModel test(MakeReferenceBackend(), DType::kF64, config);
  const auto example_at = [&](int64_t index) { return RandomExample(3 + 2 * index, 37, index); };
  double nats = 0;
  for (int64_t index = 0; index < 4; ++index) {
    const Example example = example_at(index);
    for (size_t end = 1; end < example.input_ids.size(); ++end) {
      const auto logits =
          test.Logits(Batch::Continuation(std::span(example.input_ids).first(end), 0),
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

class DecoderTest : public ::testing::TestWithParam<TestDevice> {};
INSTANTIATE_TEST_SUITE_P(Devices, DecoderTest, ::testing::ValuesIn(TestDevices()), TestDeviceName);

TEST_P(DecoderTest, GivesTheFullForwardsLogitsAcrossWindowEdges) {
  ThreadPool pool(2);
  for (const char* generation : kGenerations) {
    const ModelConfig config = AwkwardConfig(generation);
    auto backend = std::make_unique<WrappedBackend>(GetParam().make(pool));
    backend->traits.micro_batch_tokens = 3;  // So that a prompt takes several chunks.
    TestModel test(std::move(backend), GetParam().dtype, config);
    const std::vector<int32_t> tokens = RandomTokens(13, config.vocab_size, 1);
    const std::vector<double> full = test.Logits(Batch::Continuation(tokens, 0));

    for (const size_t prompt : {1, 8}) {
      Decoder decoder(test.context, test.model, std::ssize(tokens));
      for (size_t begin = 0, end = prompt; end <= tokens.size(); begin = end++) {
        const auto logits = decoder.Feed(std::span(tokens).subspan(begin, end - begin));
        const auto expected = std::span(full).subspan((end - 1) * logits.size(), logits.size());
        EXPECT_LE(RelativeError(logits, expected), DeviceTolerance(GetParam().dtype))
            << generation << " at " << end;
      }
      EXPECT_THAT([&] { decoder.Feed(std::span(tokens).first(1)); }, FailsWith("KV cache of 13"));
    }
  }
}

}  // namespace
}  // namespace lapidary::testing
