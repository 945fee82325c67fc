#include "train/run/pretrain.h"

#include <gmock/gmock.h>

#include "backprop/formats/hf_config.h"
#include "tests/support/devices.h"
#include "tests/support/matchers.h"
#include "tests/train/pretrain_fixture.h"
#include "train/run/checkpoint.h"
#include "train/run/run_folder.h"
#include "util/tokenizer/tokenizer_training.h"

namespace lapidary::testing {
namespace {

class DevicePretrainTest : public PretrainTest, public ::testing::WithParamInterface<TestDevice> {
 protected:
  DevicePretrainTest() {
    make_backend_ = GetParam().make;
    options_.dtype = GetParam().dtype;
  }
};
INSTANTIATE_TEST_SUITE_P(Devices, DevicePretrainTest, ::testing::ValuesIn(TestDevices()),
                         TestDeviceName);

TEST_P(DevicePretrainTest, EndsInTheSameBitsAtAnyThreadCountWithOrWithoutRecomputation) {
  options_.hyperparameters = {.seq_len = 70,
                              .batch_size = 3,
                              .steps = 2,
                              .dropout = 0.1,
                              .optimizer = {Optimizer::Rule::kMuon}};
  Run(1);
  const std::string expected = Outcome(options_.out);
  for (const auto& [threads, recompute] : {std::pair(2, true), std::pair(5, false)}) {
    options_.out = folder_ / Format("run{}", threads);
    options_.memory.recompute = recompute;
    Run(threads);
    EXPECT_TRUE(Outcome(options_.out) == expected) << threads << " threads";
  }
  options_.out = folder_ / "other seed";
  options_.hyperparameters.seed = 1;
  Run();
  EXPECT_FALSE(Outcome(options_.out) == expected);
}

TEST_P(DevicePretrainTest, ResumesFromEveryStepOfTwoAndAHalfEpochs) {
  UseIds(7);
  options_.hyperparameters.steps.reset();
  options_.hyperparameters.epochs = 2.5;
  options_.hyperparameters.dropout = 0.1;
  options_.hyperparameters.optimizer.rule = Optimizer::Rule::kMuon;
  options_.memory.micro_batch_tokens = 24;
  ASSERT_EQ(Run().steps_done, 10);
  const std::string expected = Outcome(options_.out);

  options_.out = folder_ / "interrupted";
  steering_.stop_after = [](int64_t /*steps_done*/) { return true; };
  for (int step = 1; step <= 10; ++step) {
    const RunResult result = Run(1 + step % 3);
    ASSERT_EQ(result.steps_done, step);
    ASSERT_EQ(result.finished, step == 10);
    options_.memory.micro_batch_tokens.reset();  // The recorded size is used from here on.
  }
  EXPECT_TRUE(Outcome(options_.out) == expected);
  EXPECT_EQ(ListCheckpoints(options_.out / "checkpoints").size(), 2);
}

TEST_P(DevicePretrainTest, EightBitMomentsFollowTheFullOnesAndResumeExactly) {
  ModelConfig config = AwkwardConfig();
  config.width = 32;
  config.layers.resize(1);
  WriteHfConfig(config, DType::kF32, folder_.path());
  options_.arch = folder_.path();
  UseIds(4);
  options_.hyperparameters = {.batch_size = 2, .steps = 6, .optimizer = {Optimizer::Rule::kMuon}};
  Run();
  const double full = Metrics().back()["loss"];

  options_.hyperparameters.optimizer.bits = 8;
  options_.out = folder_ / "small";
  Run();
  const std::string expected = Outcome(options_.out);
  EXPECT_NE(Metrics().back()["loss"], full);
  EXPECT_NEAR(Metrics().back()["loss"], full, 3e-3 * full);

  options_.out = folder_ / "interrupted";
  steering_.stop_after = [](int64_t steps_done) { return steps_done % 2 == 0; };
  for (int part = 0; part < 3; ++part) Run();
  EXPECT_TRUE(Outcome(options_.out) == expected);
}

TEST_F(PretrainTest, AShortLastBatchWeighsAsMuchAsTheOthers) {
  UseIds(5, true);
  options_.hyperparameters = {.batch_size = 2, .epochs = 1, .lr = 0};
  options_.dtype = DType::kF32;
  Run();
  const std::vector<Json> metrics = Metrics();
  ASSERT_EQ(metrics.size(), 3);
  EXPECT_EQ(metrics[2]["step"], 3);
  EXPECT_EQ(metrics[2]["tokens"], 8);
  EXPECT_NEAR(metrics[2]["loss"], metrics[0]["loss"], 1e-6);
  EXPECT_NEAR(metrics[2]["grad_norm"], metrics[0]["grad_norm"], 1e-4);
}

TEST_F(PretrainTest, AnOverfittedModelRepeatsItsRecordAndStops) {
  ModelConfig config = AwkwardConfig();
  config.final_softcap = 0;
  WriteHfConfig(config, DType::kF32, folder_.path());
  options_.arch = folder_.path();
  options_.data = {.paths = {folder_.Write("one.jsonl", R"({"text": "opal cuts\n\tthe  wheel"})")}};
  options_.hyperparameters = {.steps = 80, .lr = 0.02, .weight_decay = 0};
  Run();

  const auto [text, ids, stopped, log_probability] = Continue("", {.sampling = {.temperature = 0}});
  EXPECT_EQ(text, "opal cuts\n\tthe  wheel");
  EXPECT_EQ(ids.back(), 1);
}

TEST_F(PretrainTest, RepeatingAFinishedRunChangesNothing) {
  options_.save_dtype = DType::kBF16;
  const RunResult first = Run();
  folder_.Write("run/generation_config.json", R"({"temperature": 0.5})");
  options_.save_dtype.reset();
  const auto before = Snapshot(options_.out);
  const RunResult second = Run();
  EXPECT_TRUE(second.finished);
  EXPECT_EQ(second.validation_bits_per_byte.value(), first.validation_bits_per_byte.value());
  EXPECT_TRUE(Snapshot(options_.out) == before);

  options_.save_dtype = DType::kF32;
  EXPECT_TRUE(Run().saved);
  EXPECT_FALSE(Run().saved);
}

TEST_F(PretrainTest, RefusesToResumeWithAnotherConfigOrTokenizerInItsFolder) {
  Run();
  ModelConfig config = ReadHfConfig(options_.out);
  const Tokenizer original = Tokenizer::Load(options_.out);
  TrainTokenizer({"other words"}, 300).Save(options_.out);
  EXPECT_THAT([&] { Run(); }, FailsWith("tokenizer.json has changed"));
  original.Save(options_.out);
  config.norm_epsilon *= 2;
  WriteHfConfig(config, DType::kF32, options_.out);
  EXPECT_THAT([&] { Run(); }, FailsWith("config.json has changed"));
}

TEST_F(PretrainTest, RefusesToResumeWithAnEditedChatTemplate) {
  const std::string turns = "{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}";
  options_.chat_template.source = folder_.Write("chat.jinja", turns);
  Run();
  folder_.Write("chat.jinja", "Hello " + turns);
  EXPECT_THAT([&] { Run(); }, FailsWith("--chat-template has changed"));
}

TEST_F(PretrainTest, EarlierRunsInTheDataFolderAreNotData) {
  options_.data.paths = {folder_.path()};
  Run();
  const std::string expected = Outcome(options_.out);
  options_.out = folder_ / "second";
  Run();
  EXPECT_TRUE(Outcome(options_.out) == expected);
}

TEST_F(PretrainTest, ALongRecordOfIdsStaysOneExampleAcrossAResume) {
  const std::string record = ToJsonLine({{"input_ids", RandomTokens(300, 37, 0)}});
  options_.data = {.paths = {folder_.Write("ids.jsonl", record)}};
  options_.hyperparameters = {.batch_size = 1, .steps = 2};
  steering_.stop_after = [](int64_t /*steps_done*/) { return true; };
  Run();
  EXPECT_EQ(Metrics()[0]["tokens"], 299);
  Run();
  EXPECT_EQ(Metrics().at(1)["tokens"], 299);
}

TEST_F(PretrainTest, ARunOfShortRecordsResumes) {
  UseIds(2);
  options_.hyperparameters.seq_len.reset();
  steering_.stop_after = [](int64_t /*steps_done*/) { return true; };
  Run();
  EXPECT_EQ(Run().steps_done, 2);
}

TEST_F(PretrainTest, WeightsThatOverflowFp16AreNotSavedInIt) {
  options_.data.val_fraction = 0;
  options_.hyperparameters = {.seq_len = 24, .steps = 1, .lr = 1e5};
  options_.save_dtype = DType::kF16;
  EXPECT_THAT([&] { Run(); }, FailsWith("too large for fp16"));
  EXPECT_FALSE(std::filesystem::exists(options_.out / "model.safetensors"));
}

TEST_F(PretrainTest, RefusesAFolderThatHoldsAnotherRun) {
  Run();
  const auto before = Snapshot(options_.out);
  options_.hyperparameters.lr = 0.5;
  EXPECT_THAT([&] { Run(); }, FailsWith("different run", "--lr was not given and is now 0.5"));
  options_.hyperparameters.lr.reset();
  folder_.Write("text.txt", MadeUpText(41));
  EXPECT_THAT([&] { Run(); }, FailsWith("the data or its split has changed", "text.txt"));
  EXPECT_TRUE(Snapshot(options_.out) == before);

  std::filesystem::remove_all(options_.out / "checkpoints");
  EXPECT_THAT([&] { Run(); }, FailsWith("already holds a trained model"));
}

TEST_F(PretrainTest, RefusesASecondTrainer) {
  RunFolder first(options_.out, Json::object());
  first.Claim();
  EXPECT_THAT([&] { Run(); }, FailsWith("in use by another trainer"));
}

TEST_F(PretrainTest, ARunThatCannotFitSaysSoBeforeItWritesAnything) {
  options_.memory.limit = 1000;
  EXPECT_THAT([&] { Run(); }, FailsWith("does not fit"));
  EXPECT_FALSE(std::filesystem::exists(options_.out));
}

TEST_F(PretrainTest, ATaskTakesFewerQuestionsAtOnceWhereMemoryIsShort) {
  ThreadPool pool(1);
  const std::unique_ptr<Backend> backend = MakeCpuBackend(pool);
  StepShape shape = {.config = AwkwardConfig(), .seq_len = 200};
  const MemoryPlan plain = ChooseMemoryPlan(*backend, shape, 4, {});
  shape.task = {.sequences = 128, .length = 200};
  const MemoryPlan tight = ChooseMemoryPlan(*backend, shape, 4, {.limit = plain.total});
  EXPECT_LT(tight.shape.task.sequences, 128);
  EXPECT_EQ(tight.shape.micro_batch_tokens, plain.shape.micro_batch_tokens);
  shape.task.length = 20000;
  EXPECT_THAT([&] { ChooseMemoryPlan(*backend, shape, 4, {.limit = plain.total}); },
              FailsWith("--task-data"));
}

TEST_F(PretrainTest, ADivergedRunStopsAndItsFolderTakesABetterOne) {
  options_.hyperparameters = {.steps = 20, .lr = 1e6, .weight_decay = 1000};
  EXPECT_THAT([&] { Run(); }, FailsWith("diverged", "--lr"));
  options_.hyperparameters = {.steps = 2};
  EXPECT_TRUE(Run().finished);
  EXPECT_EQ(Metrics().size(), 2);
}

TEST_F(PretrainTest, SizesTheVocabularyToTheTokenizerOrChecksIdsAgainstTheArchitecture) {
  Run();
  EXPECT_EQ(ReadHfConfig(options_.out).vocab_size, Tokenizer::Load(options_.out).vocab_size());
  options_.out = folder_ / "ids";
  options_.data.paths = {folder_.Write("ids.jsonl", R"({"input_ids": [1, 37]})")};
  EXPECT_THAT([&] { Run(); }, FailsWith("ids.jsonl", "id 37", "vocabulary of 37"));
}

}  // namespace
}  // namespace lapidary::testing
