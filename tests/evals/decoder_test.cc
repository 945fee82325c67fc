#include "evals/decoder.h"

#include <gmock/gmock.h>

#include "ops/reference/backend.h"
#include "tests/support/devices.h"
#include "tests/support/matchers.h"
#include "tests/support/models.h"
#include "tests/support/wrapped_backend.h"

namespace lapidary::testing {
namespace {

std::unique_ptr<Backend> WithShortPasses(std::unique_ptr<Backend> inner, int64_t tokens) {
  auto backend = std::make_unique<WrappedBackend>(std::move(inner));
  backend->traits.micro_batch_tokens = tokens;
  return backend;
}

// Feeds, copies, rewinds and drops a few sequences at random, in an arena of the planned size.
// Every result must be the full forward pass's.
void ExpectFullLogitsFromRandomUse(TestModel& test, const CacheShape& shape, int rounds,
                                   double tolerance) {
  const int64_t vocab_size = test.model.config().vocab_size;
  Context context(*test.backend, test.context.dtype(),
                  Context::Plan(*test.backend, test.context.dtype(), [&](Context& planning) {
                    Decoder::DryRun(planning, test.model, shape);
                  }));
  context.PoisonAllocations();
  Decoder decoder(context, test.model, shape);
  std::vector<CachedSequence> sequences(shape.sequences);
  std::vector<std::vector<int32_t>> tokens(shape.sequences);
  uint64_t draws = 0;
  const auto below = [&](int64_t bound) { return Random(3).Below(bound, draws++); };
  for (int round = 0; round < rounds; ++round) {
    const int64_t victim = below(shape.sequences);
    const int64_t other = below(shape.sequences);
    if (round % 3 == 1) {
      sequences[victim] = sequences[other];
      tokens[victim] = tokens[other];
    }
    if (round % 4 == 2)
      sequences[victim].Rewind(std::max<int64_t>(0, sequences[victim].length() - below(6)));

    std::vector<Feed> feeds;
    for (int64_t index = 0; index < shape.sequences; ++index) {
      if (std::ssize(tokens[index]) == shape.length) sequences[index] = {};
      const int64_t cached = sequences[index].length();
      tokens[index].resize(cached);
      const int64_t count = std::min(round % 2 == 1 ? 1 : 1 + below(12), shape.length - cached);
      for (const int32_t token : RandomTokens(count, vocab_size, draws++))
        tokens[index].push_back(token);
      feeds.push_back(
          {.sequence = &sequences[index], .tokens = std::span(tokens[index]).last(count)});
    }
    const std::vector<double> logits = decoder.Logits(feeds);
    for (int64_t index = 0; index < shape.sequences; ++index) {
      ASSERT_LE(
          RelativeError(std::span(logits).subspan(index * vocab_size, vocab_size),
                        test.Logits(Batch::Unscored(tokens[index]), std::ssize(tokens[index]) - 1)),
          tolerance)
          << "round " << round << ", sequence " << index << " of " << tokens[index].size();
    }
  }
}

TEST(DecoderTest, SharedRewoundAndBatchedSequencesGiveTheFullForwardsLogits) {
  for (const char* family :
       {"gemma1", "gemma2", "gemma3", "gemma4", "gemma4-towers", "qwen2", "qwen3.5", "lfm2"}) {
    TestModel test(WithShortPasses(MakeReferenceBackend(), 15), DType::kF64, AwkwardConfig(family));
    ExpectFullLogitsFromRandomUse(test, {.sequences = 3, .length = 45}, 40, 1e-12);
  }
}

TEST(DecoderTest, AndSoWithLayersOfDifferentSizes) {
  TestModel test(WithShortPasses(MakeReferenceBackend(), 15), DType::kF64, UnevenConfig());
  ExpectFullLogitsFromRandomUse(test, {.sequences = 3, .length = 45}, 20, 1e-12);
}

TEST(DecoderTest, PagesAreSharedAndThoseThatLeaveAWindowAreFreed) {
  ModelConfig config = AwkwardConfig();
  config.layers.resize(2);
  config.layers[0].window = 17;
  config.layers[1].window = 0;
  TestModel test(WithShortPasses(MakeReferenceBackend(), 8), DType::kF64, config);
  Decoder decoder(test.context, test.model, {.sequences = 2, .length = 200});
  const auto pages = [&] {
    return std::pair<int, int>(decoder.cache().PagesInUse(0), decoder.cache().PagesInUse(1));
  };
  const std::vector<int32_t> one = {1};
  {
    CachedSequence first;
    decoder.Logits(first, RandomTokens(159, 37, 0));
    EXPECT_EQ(pages(), std::pair(2, 10));
    CachedSequence second = first;
    decoder.Logits(first, one);  // Fills the shared page, so its window is now that page alone.
    decoder.Logits(second, one);
    EXPECT_EQ(pages(), std::pair(2, 11));
    first.Rewind(158);
    EXPECT_EQ(first.length(), 0);
    EXPECT_THAT([&] { decoder.Logits(second, RandomTokens(41, 37, 0)); },
                FailsWith("KV cache of 200"));
  }
  EXPECT_EQ(pages(), std::pair(0, 0));
}

class DeviceDecoderTest : public ::testing::TestWithParam<TestDevice> {
 protected:
  ThreadPool pool_{2};
};
INSTANTIATE_TEST_SUITE_P(Devices, DeviceDecoderTest, ::testing::ValuesIn(TestDevices()),
                         TestDeviceName);

TEST_P(DeviceDecoderTest, GivesTheFullForwardsLogitsAcrossWindowEdges) {
  for (const char* generation : {"gemma1", "gemma2", "gemma3", "gemma4", "qwen3.5", "lfm2"}) {
    TestModel test(WithShortPasses(GetParam().make(pool_), 3), GetParam().dtype,
                   AwkwardConfig(generation));
    const std::vector<int32_t> tokens = RandomTokens(13, test.model.config().vocab_size, 1);
    const std::vector<double> full = test.Logits(Batch::Unscored(tokens));
    for (const size_t prompt : {1, 8}) {
      Decoder decoder(test.context, test.model, {.length = 13});
      CachedSequence sequence;
      for (size_t begin = 0, end = prompt; end <= tokens.size(); begin = end++) {
        const auto logits = decoder.Logits(sequence, std::span(tokens).subspan(begin, end - begin));
        const auto expected = std::span(full).subspan((end - 1) * logits.size(), logits.size());
        EXPECT_LE(RelativeError(logits, expected), DeviceTolerance(GetParam().dtype))
            << generation << " at " << end;
      }
    }
  }
}

TEST_P(DeviceDecoderTest, AndSoInBatchesAndNearlySoWithEightBits) {
  ModelConfig config = AwkwardConfig();
  for (LayerConfig& layer : config.layers) layer.head_size = 32;
  config.query_scalar = 32;
  TestModel test(WithShortPasses(GetParam().make(pool_), 14), GetParam().dtype, config);
  const double tolerance = DeviceTolerance(GetParam().dtype);
  ExpectFullLogitsFromRandomUse(test, {.sequences = 2, .length = 24}, 6, tolerance);
  ExpectFullLogitsFromRandomUse(test, {.sequences = 2, .length = 24, .dtype = DType::kQ8_0}, 2,
                                tolerance + 0.02);
  ExpectFullLogitsFromRandomUse(test, {.sequences = 2, .length = 24, .dtype = DType::kFp8}, 2,
                                tolerance + 0.1);
}

}  // namespace
}  // namespace lapidary::testing
