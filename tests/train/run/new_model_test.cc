#include "backprop/formats/hf_config.h"
#include "tests/support/matchers.h"
#include "tests/train/pretrain_fixture.h"
#include "train/run/unseen_tokens.h"

namespace lapidary::testing {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

using NewModelTest = PretrainTest;
using SlowNewModelTest = PretrainTest;

TEST_F(SlowNewModelTest, GoesOnWithOrdinaryTextAfterUnseenCharacters) {
  const std::string text = MadeUpText(4000);
  options_.data.paths = {folder_.Write("text.txt", text)};
  options_.arch = "nano";
  options_.hyperparameters = {
      .seq_len = 32, .batch_size = 16, .steps = 200, .optimizer = {Optimizer::Rule::kMuon}};
  Run();
  for (const char* prompt : {"the naï", "stone 日本", "Привет"}) {
    const std::string more =
        Continue(prompt, {.sampling = {.temperature = 0}, .max_tokens = 24}).text;
    EXPECT_GE(more.size(), 24) << prompt;
    EXPECT_EQ(more.find_first_not_of(text), std::string::npos) << prompt << more;
  }
}

TEST_F(NewModelTest, CopiesFromItsContextBeforeItIsTrained) {
  options_.hyperparameters = {.steps = 1, .lr = 0};
  for (const char* arch : {"pico", "micro"}) {
    options_.arch = arch;
    const auto loss_on = [&](const char* name, uint64_t second_seed) {
      std::vector<int32_t> ids = RandomTokens(60, 1000, 0);
      std::ranges::copy(RandomTokens(60, 1000, second_seed), std::back_inserter(ids));
      std::vector<int32_t> labels = ids;
      std::fill_n(labels.begin(), 61, kUnscored);
      options_.data = {.paths = {folder_.Write(
                           "ids.jsonl", ToJsonLine({{"input_ids", ids}, {"labels", labels}}))},
                       .val_fraction = 0};
      options_.out = folder_ / Format("{}-{}", arch, name);
      Run();
      return Metrics().at(0)["loss"].get<double>();
    };
    EXPECT_LT(loss_on("repeated", 0), loss_on("fresh", 1) - 1) << arch;
  }
}

TEST_F(NewModelTest, BarsNoTokenAndAsksForSampling) {
  Run();
  EXPECT_THAT(ReadSuppressedIds(options_.out), IsEmpty());
  EXPECT_EQ(ReadJsonFile(options_.out / kGenerationConfigFile)["do_sample"], true);
  // An adapter must still find out that this row is untrained.
  EXPECT_THAT(ReadUnseenIds(options_.out), Contains(Tokenizer::Load(options_.out).eos_id()));
}

TEST_F(NewModelTest, AnOlderRunBarsUnseenTextButNoControlToken) {
  const std::filesystem::path fixture = SourcePath("tests/fixtures/version1");
  std::filesystem::copy(fixture / "run", options_.out, std::filesystem::copy_options::recursive);
  folder_.Write("run/generation_config.json", "{}");
  options_.data = {.paths = {fixture / "text.txt"}};
  options_.arch = fixture;
  options_.hyperparameters = {
      .seq_len = 16, .batch_size = 2, .steps = 6, .optimizer = {Optimizer::Rule::kMuon}};
  Run();
  const Tokenizer tokenizer = Tokenizer::Load(options_.out);
  EXPECT_THAT(ReadSuppressedIds(options_.out), Contains(tokenizer.Encode("日").back()));
  EXPECT_THAT(ReadSuppressedIds(options_.out), Not(Contains(tokenizer.eos_id())));
}

TEST_F(NewModelTest, SaysThatATrainedArchGivesNoWeights) {
  const auto log_of_run = [&] {
    ::testing::internal::CaptureStderr();
    Run();
    return ::testing::internal::GetCapturedStderr();
  };
  EXPECT_THAT(log_of_run(), HasSubstr("random weights"));  // The fixture has some.
  options_.arch =
      folder_.Write("shape/config.json", ReadFile(options_.out / kConfigFile)).parent_path();
  options_.out = folder_ / "second";
  EXPECT_THAT(log_of_run(), Not(HasSubstr("finetune")));
}

TEST_F(NewModelTest, AQwen2NeedsQwensTokenizer) {
  options_.arch = FixtureFolder("qwen2");
  EXPECT_THAT([&] { Run(); }, FailsWith("Qwen2", "--tokenizer"));
  options_.tokenizer = SourcePath("tests/fixtures/chat");
  EXPECT_THAT([&] { Run(); }, FailsWith("Qwen2", "--tokenizer"));
  EXPECT_FALSE(std::filesystem::exists(options_.out));
}

}  // namespace
}  // namespace lapidary::testing
