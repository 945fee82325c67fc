#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "backprop/formats/hf_weights.h"
#include "backprop/objectives/reply_loss.h"
#include "evals/generation/generation_options.h"
#include "evals/generation/generator.h"
#include "evals/loaded_model.h"
#include "tests/evals/tiny_model.h"
#include "tests/support/matchers.h"
#include "util/utf8.h"

namespace lapidary::testing {
namespace {

using ::testing::ElementsAre;

int32_t Draw(std::vector<double> logits, const Sampling& sampling, double uniform,
             const std::vector<int32_t>& history = {}) {
  return SampleToken(logits, sampling, uniform, history);
}

// How often each token is drawn in a hundred evenly spread tries.
std::vector<int> Counts(const Sampling& sampling) {
  std::vector<int> counts(4);
  for (int step = 0; step < 100; ++step)
    ++counts[Draw({std::log(6), std::log(12), std::log(3), std::log(9)}, sampling,
                  (step + 0.5) / 100)];
  return counts;
}

TEST(SamplingTest, DrawsInProportionToTheTemperedProbabilities) {
  // At temperature 2 the odds are 1 : 0 : 3.
  const std::vector<double> logits = {1000, -1e9, 1000 + 2 * std::log(3)};
  EXPECT_EQ(Draw(logits, {.temperature = 2}, 0), 0);
  std::vector<int> counts(3);
  for (int step = 0; step < 2000; ++step)
    ++counts[Draw(logits, {.temperature = 2}, (step + 0.5) / 2000)];
  EXPECT_NEAR(counts[0], 500, 1);
  EXPECT_EQ(counts[1], 0);
  EXPECT_EQ(Draw(logits, {.temperature = 2}, 1 - 0x1p-53), 2);
}

// Each token's part of [0, 1) is at most two runs, and a grid misjudges a run by under one step.
TEST(SamplingTest, TheUnlikelyTailHasItsExactShareToo) {
  constexpr int kSteps = 40'000;
  constexpr double kTemperature = 0.7;
  // A token of these 16 is weighed late if it is under 1 / 256 as likely as the best.
  const std::vector<double> mixed = {0.003, 0.5,  0.001, 1,    0.0039, 0.004, 1e-4,  0.002,
                                     1e-30, 0.02, 5e-4,  1e-3, 0.0035, 0.1,   0.003, 3e-4};
  std::vector full_tail(16, 0.0039);
  std::vector no_tail(16, 1e-30);
  full_tail[5] = no_tail[5] = no_tail[9] = 1;
  for (const std::vector<double>& odds : {mixed, full_tail, no_tail}) {
    std::vector<double> logits = odds;
    for (double& logit : logits) logit = 7 + kTemperature * std::log(logit);
    std::vector<int> counts(odds.size());
    for (int step = 0; step < kSteps; ++step)
      ++counts[Draw(logits, {.temperature = kTemperature}, (step + 0.5) / kSteps)];
    const double total = std::accumulate(odds.begin(), odds.end(), 0.0);
    for (size_t id = 0; id < odds.size(); ++id)
      EXPECT_NEAR(counts[id], kSteps * odds[id] / total, 2) << id;
    EXPECT_GT(odds[Draw(logits, {.temperature = kTemperature}, 1 - 0x1p-53)], 1e-30);
  }
  EXPECT_EQ(Draw({1, 5, 3}, {.temperature = 1e-300}, 0.99), 1);
}

TEST(SamplingTest, TopKActsBeforeTopPWhichKeepsTheTokenThatCrossesIt) {
  EXPECT_THAT(Counts({.temperature = 1, .top_k = 9}), ElementsAre(20, 40, 10, 30));
  EXPECT_THAT(Counts({.temperature = 1, .top_k = 2}), ElementsAre(0, 57, 0, 43));
  EXPECT_THAT(Counts({.temperature = 1, .top_p = 0.69}), ElementsAre(0, 57, 0, 43));
  EXPECT_THAT(Counts({.temperature = 1, .top_p = 0.71}), ElementsAre(22, 44, 0, 34));
  EXPECT_THAT(Counts({.temperature = 1, .top_k = 3, .top_p = 0.71}), ElementsAre(0, 57, 0, 43));
  EXPECT_THAT(Counts({.temperature = 1, .top_p = 0}), ElementsAre(0, 100, 0, 0));
  EXPECT_THAT(Counts({.temperature = 1, .min_p = 0.49}), ElementsAre(22, 45, 0, 33));
  EXPECT_THAT(Counts({.temperature = 1, .min_p = 1}), ElementsAre(0, 100, 0, 0));
  EXPECT_THAT(Counts({.suppressed_ids = {1, 3}, .temperature = 1}), ElementsAre(67, 0, 33, 0));
}

TEST(SamplingTest, IsGreedyAtZeroPenalizesOnceAndRefusesNotANumber) {
  EXPECT_EQ(Draw({1, 5, 5}, {}, 0.99), 1);
  EXPECT_EQ(Draw({4, 1.9, 2.1}, {.repetition_penalty = 2}, 0, {0}), 2);
  EXPECT_EQ(Draw({4, 1.9}, {.repetition_penalty = 2}, 0, {0, 0}), 0);
  EXPECT_EQ(Draw({-1, -1.9}, {.repetition_penalty = 2}, 0, {0}), 1);
  EXPECT_THAT([] { Draw({1, NAN}, {}, 0); }, FailsWith("not finite"));
}

TEST(SamplingTest, OptionsBeatTheModelsChoicesWhichBeatTheDefaults) {
  const TemporaryFolder folder;
  ModelSource source;
  source.base.folder = folder.path();
  const auto chosen = [&](const char* file, const SamplingChoices& given = {}) {
    folder.Write("generation_config.json", file);
    const Sampling sampling = GenerationOptions{.sampling = given}.For(source).sampling;
    return std::vector{sampling.temperature, static_cast<double>(sampling.top_k), sampling.top_p,
                       sampling.repetition_penalty};
  };
  EXPECT_THAT(chosen("{}"), ElementsAre(0, 0, 1, 1));
  EXPECT_THAT(chosen(R"({"temperature": 0.7})"), ElementsAre(0, 0, 1, 1));
  EXPECT_THAT(chosen("{}", {.top_p = 0.5}), ElementsAre(1, 0, 0.5, 1));
  EXPECT_THAT(chosen(R"({"do_sample": true, "top_p": 0.9})"), ElementsAre(1, 50, 0.9, 1));
  EXPECT_THAT(chosen(R"({"do_sample": false, "temperature": 2, "repetition_penalty": 1.1})"),
              ElementsAre(0, 0, 1, 1.1));
  EXPECT_THAT(chosen(R"({"do_sample": true, "top_k": 64})", {.temperature = 0.5, .top_k = 0}),
              ElementsAre(0.5, 0, 1, 1));
  EXPECT_THAT([&] { chosen(R"({"top_p": 95})"); }, FailsWith("generation_config.json", "top_p"));

  folder.Write("generation_config.json", R"({"do_sample": true, "min_p": 0.25, "num_beams": 1,
      "no_repeat_ngram_size": 3, "typical_p": 1.0, "bad_words_ids": [[4]], "sequence_bias": []})");
  EXPECT_EQ(GenerationOptions().For(source).sampling.min_p, 0.25);
  EXPECT_THAT(ReadUnappliedGenerationKeys(folder.path()),
              ElementsAre("no_repeat_ngram_size", "bad_words_ids"));
}

TEST(DecodingDTypeTest, WeightsStoredAsBf16StaySo) {
  TinyModel tiny;
  const TemporaryFolder folder;
  ModelSource source;
  source.base.folder = folder.path();
  source.base_config = tiny.Config();
  for (const DType stored : {DType::kF32, DType::kBF16}) {
    SaveHfWeights(tiny.test.context, source.base_config, tiny.test.model.parameters(), stored,
                  folder.path());
    EXPECT_EQ(DecodingDType(DType::kF32, source), stored);
    EXPECT_EQ(DecodingDType(DType::kBF16, source), DType::kBF16);
  }
}

TEST(TextStreamTest, NeverSplitsACharacterOrShowsAStopStringWhereverTokensEnd) {
  const std::vector<std::string> stops = {"éEND", "\n\n"};
  const std::string text = "a🙂é\n日éENéEND more";
  for (uint64_t seed = 0; seed < 200; ++seed) {
    TextStream stream(stops);
    std::string shown;
    for (size_t at = 0, size = 0; at < text.size(); at += size) {
      size = 1 + Random(seed).Below(4, at);
      const std::string piece = stream.Append(text.substr(at, size));
      EXPECT_EQ(FindInvalidUtf8(piece), std::string::npos);
      shown += piece;
    }
    EXPECT_TRUE(stream.stopped());
    EXPECT_EQ(shown + stream.Finish(), "a🙂é\n日éEN");
  }
}

TEST(TextStreamTest, HoldsBackOnlyWhatIsInDoubtAndMendsTheRest) {
  TextStream stream;
  EXPECT_EQ(stream.Append("é\xF0\x9F"), "é");
  EXPECT_EQ(stream.Append("x\x80"), "\uFFFD\uFFFDx\uFFFD");
  EXPECT_EQ(stream.Append("\xC3"), "");
  EXPECT_EQ(stream.Finish(), "\uFFFD");
}

class GeneratorTest : public ::testing::Test, protected TinyModel {
 protected:
  std::vector<Completion> Generate(const std::vector<Prompt>& prompts, int64_t sequences) {
    const Arena::Scope scope(test.context.arena());
    Decoder decoder(test.context, test.model, {.sequences = sequences, .length = 30});
    std::vector<Completion> completions;
    Generator(decoder, tokenizer, settings)
        .Generate(prompts, [&](size_t index, Completion completion) {
          EXPECT_EQ(index, completions.size());
          completions.push_back(std::move(completion));
        });
    return completions;
  }

  GenerationSettings settings = {.sampling = {.temperature = 1}};
};

TEST_F(GeneratorTest, ABatchGivesWhatEachPromptDoesAlone) {
  std::vector<Prompt> prompts(8);
  for (int64_t index = 0; index < 8; ++index) {
    prompts[index] = {.tokens = RandomTokens(2 + 3 * index, 200, index % 2),
                      .max_tokens = index * 7 % 11,
                      .random = Random(index)};
  }
  const std::vector<Completion> together = Generate(prompts, 3);
  ASSERT_EQ(together.size(), prompts.size());
  for (size_t index = 0; index < prompts.size(); ++index) {
    const Completion alone = Generate({prompts[index]}, 1)[0];
    EXPECT_EQ(std::ssize(alone.token_ids),
              std::min(prompts[index].max_tokens, 30 - std::ssize(prompts[index].tokens)));
    EXPECT_EQ(together[index].token_ids, alone.token_ids);
    EXPECT_EQ(together[index].text, alone.text);
    EXPECT_FALSE(alone.stopped);
  }
}

// The model has windows of 5 and a full layer. A cache that ran out of pages would throw.
TEST_F(GeneratorTest, GroupsGiveWhatEachPromptDoesAloneOverSeveralWaves) {
  for (uint64_t seed = 0; seed < 6; ++seed) {
    const Random random(seed);
    std::vector<Prompt> prompts;
    for (uint64_t group = 0; group < 3; ++group) {
      std::vector<int32_t> tokens = RandomTokens(std::array{0, 3, 17}[seed % 3], 200, 99);
      for (const int32_t id : RandomTokens(1 + random.Below(7, group), 200, random.Bits(group)))
        tokens.push_back(id);
      for (int member = 0; member < 3; ++member) {
        const Random own = random.Fork(prompts.size());
        prompts.push_back({.tokens = tokens, .max_tokens = own.Below(9, 99), .random = own});
      }
    }
    const Arena::Scope scope(test.context.arena());
    Decoder decoder(test.context, test.model, {.sequences = 2 + random.Below(4, 9), .length = 30});
    const std::vector<Completion> together =
        Generator(decoder, tokenizer, settings).GenerateGroups(prompts);
    ASSERT_EQ(together.size(), prompts.size());
    for (size_t index = 0; index < prompts.size(); ++index)
      EXPECT_EQ(together[index].token_ids, Generate({prompts[index]}, 1)[0].token_ids) << seed;
  }
}

TEST_F(GeneratorTest, GroupsComputeTheirOpeningAndEachPromptOnceAndFitAFullCache) {
  constexpr int64_t kLength = 49;
  std::vector<Prompt> prompts;
  for (int32_t index = 0; index < 6; ++index) {
    // Pages are left partly filled at the end of the opening, and of each prompt.
    std::vector<int32_t> tokens = RandomTokens(17, 200, 0);
    tokens.insert(tokens.end(), 2, index / 3);
    prompts.push_back({.tokens = tokens, .max_tokens = kLength, .random = Random(index)});
  }
  Decoder decoder(test.context, test.model, {.sequences = 6, .length = kLength});
  Generator generator(decoder, tokenizer, settings);
  for (const Completion& completion : generator.GenerateGroups(prompts))
    EXPECT_EQ(completion.token_ids.size(), kLength - 19);
  EXPECT_EQ(computed_tokens, 17 + 2 * 2 + 6 * (kLength - 20));
  for (const size_t layer : {0, 1}) EXPECT_EQ(decoder.cache().PagesInUse(layer), 0);
  EXPECT_THAT(generator.GenerateGroups({}), ::testing::IsEmpty());
}

TEST_F(GeneratorTest, AStateThatCannotBeRewoundStillComputesTheOpeningOnce) {
  ModelConfig config = AwkwardConfig("qwen3.5");
  config.vocab_size = tokenizer.vocab_size();
  test.model = Model(test.context, config, 30, Model::Mode::kFrozen);
  RandomizeParameters(test.context, config, test.model.parameters(), Random(1));
  std::vector<Prompt> prompts;
  for (int32_t index = 0; index < 5; ++index) {
    prompts.push_back(
        {.tokens = RandomTokens(17, 200, 0), .max_tokens = 4, .random = Random(index)});
    prompts.back().tokens.insert(prompts.back().tokens.end(), 2, index);
  }
  const std::vector<Completion> together = Generate(prompts, 2);
  EXPECT_EQ(computed_tokens, 17 + 5 * (2 + 3));
  for (size_t index = 0; index < prompts.size(); ++index)
    EXPECT_EQ(together[index].token_ids, Generate({prompts[index]}, 1)[0].token_ids);
}

TEST_F(GeneratorTest, TheTrainerGivesASampledTokenTheProbabilityThatItWasDrawnWith) {
  constexpr double kTemperature = 0.7;
  settings.sampling.temperature = kTemperature;
  Example example = {.input_ids = RandomTokens(9, 200, 0), .labels = std::vector(9, kUnscored)};
  const std::vector<int32_t> reply =
      Generate({{.tokens = example.input_ids, .max_tokens = 8}}, 1)[0].token_ids;
  Decoder decoder(test.context, test.model, {.length = 30});
  CachedSequence sequence;
  std::vector<double> expected;
  for (const int32_t token : reply) {
    std::vector<double> logits =
        decoder.Logits(sequence, std::span(example.input_ids).subspan(sequence.length()));
    for (double& logit : logits) logit /= kTemperature;
    expected.push_back(-LogProbability(logits, token, {}));
    example.input_ids.push_back(token);
    example.labels.push_back(token);
  }
  Batch batch;
  batch.Append(example);
  const ForwardPass pass = test.model.Forward(test.context, batch, Keep::kNothing);
  ASSERT_EQ(expected.size(), 8);
  EXPECT_THAT(
      test.context.Download<double>(TokenLosses(test.context, test.model, pass, kTemperature)),
      ::testing::Pointwise(::testing::DoubleNear(1e-11), expected));
}

TEST_F(GeneratorTest, StopsAtATokenAndComputesAnEarlierTurnOnce) {
  Prompt prompt = {.tokens = RandomTokens(12, 200, 0), .max_tokens = 6};
  const std::vector<int32_t> free = Generate({prompt}, 1)[0].token_ids;
  settings.stop_ids = {free[3]};
  Decoder decoder(test.context, test.model, {.length = 30});
  Generator generator(decoder, tokenizer, settings);
  const Completion first = generator.Generate(prompt);
  EXPECT_TRUE(first.stopped);
  EXPECT_EQ(first.token_ids, std::vector(free.begin(), free.begin() + 4));

  prompt.tokens.insert(prompt.tokens.end(), free.begin(), free.end());
  prompt.max_tokens = 1;
  computed_tokens = 0;
  generator.Generate(prompt);
  EXPECT_EQ(computed_tokens, 3);
}

}  // namespace
}  // namespace lapidary::testing
