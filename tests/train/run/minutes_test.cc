#include "backprop/formats/hf_config.h"
#include "tests/support/matchers.h"
#include "tests/support/wrapped_backend.h"
#include "tests/train/pretrain_fixture.h"
#include "train/run/finetune.h"
#include "train/run/model_size.h"

namespace lapidary::testing {
namespace {

using ::testing::AllOf;
using ::testing::Ge;
using ::testing::HasSubstr;
using ::testing::Le;

// A device on which time passes only while it multiplies, and whose peak may be misleading.
struct Machine {
  double flops = 1e8;
  double claimed_peak = 2e8;
  double now = 0;
};

class ClockedBackend : public WrappedBackend {
 public:
  ClockedBackend(ThreadPool& pool, Machine& machine)
      : WrappedBackend(MakeCpuBackend(pool)), machine_(machine) {
    around = [&machine](const AnyOp& op, const std::function<void()>& execute) {
      execute();
      if (const auto* product = std::get_if<MatmulOp>(&op))
        machine.now +=
            static_cast<double>(2 * product->c.size() * product->depth()) / machine.flops;
    };
  }

  double MeasurePeakFlops(DType /*dtype*/) override { return machine_.claimed_peak; }

 private:
  const Machine& machine_;
};

class MinutesTest : public PretrainTest {
 protected:
  MinutesTest() {
    options_.data.paths = {folder_.Write("text.txt", MadeUpText(400))};
    options_.hyperparameters = {.seq_len = 24, .batch_size = 2, .minutes = 0.1};
  }

  template <typename Options>
  RunResult RunOnMachine(const Options& options) {
    machine_.now = 0;
    ThreadPool pool(1);
    ClockedBackend backend(pool, machine_);
    const CommandClock clock = [this] { return machine_.now; };
    ::testing::internal::CaptureStderr();
    RunResult result;
    EXPECT_NO_THROW(result = steering_.Run([&] {
      if constexpr (std::is_same_v<Options, TrainOptions>) {
        return Pretrain(backend, pool, options, {}, clock);
      } else {
        return Finetune(backend, pool, options, {}, clock);
      }
    }));
    log_ = ::testing::internal::GetCapturedStderr();
    return result;
  }

  static auto IsOnTime(double seconds) { return AllOf(Ge(0.93 * seconds), Le(seconds)); }
  Json Recipe() const { return ReadJsonFile(options_.out / kRunRecordFile)["recipe"]; }

  Machine machine_;
  std::string log_;
};

TEST_F(MinutesTest, EndsOnTimeWhateverTheSpeedAndTheValidations) {
  int run = 0;
  for (const LoopOptions& loop : {LoopOptions{}, {.eval_every = 7}, {.early_stopping = 20}}) {
    for (const double flops : {5e7, 1e8}) {
      machine_.flops = flops;
      options_.loop = loop;
      options_.out = folder_ / Format("run{}", ++run);
      const RunResult result = RunOnMachine(options_);
      EXPECT_THAT(machine_.now, IsOnTime(6)) << log_;
      EXPECT_TRUE(result.saved);
      EXPECT_EQ(Recipe()["steps"], result.steps_done);
      EXPECT_THAT(log_, HasSubstr(Format("length   {} steps", result.steps_done)));
    }
  }
}

TEST_F(MinutesTest, AnAdapterOnUnevenRecordsEndsOnTimeThoughThePeakMisleads) {
  options_.hyperparameters = {.seq_len = 256, .batch_size = 1, .steps = 1};
  Run();
  std::string lines;
  for (int index = 0; index < 200; ++index) {
    const int64_t length = index % 7 == 0 ? 200 : 4 + index % 20;
    lines += ToJsonLine({{"input_ids", RandomTokens(length, 37, index)}});
  }
  FinetuneOptions tune;
  tune.model = options_.out;
  tune.data.paths = {folder_.Write("ids.jsonl", lines)};
  tune.lora.rank = 2;
  tune.hyperparameters.minutes = 0.1;
  for (const double claimed_peak : {5e7, 8e8}) {
    machine_.claimed_peak = claimed_peak;
    tune.out = folder_ / Format("tuned{}", claimed_peak);
    EXPECT_TRUE(RunOnMachine(tune).saved);
    EXPECT_THAT(machine_.now, IsOnTime(6)) << log_;
  }

  machine_ = {.flops = 2e7, .claimed_peak = 1e12};
  tune.out = folder_ / "slow";
  const int64_t steps = RunOnMachine(tune).steps_done;
  EXPECT_LE(ReadJsonFile(tune.out / kRunRecordFile)["recipe"]["warmup_steps"], steps / 4);
}

TEST_F(MinutesTest, TheRecordedChoicesRepeatTheRun) {
  RunOnMachine(options_);
  const std::string expected = Outcome(options_.out);
  const Json record = ReadJsonFile(options_.out / kRunRecordFile);
  const Hyperparameters recipe = record["recipe"];
  options_.out = folder_ / "again";
  options_.hyperparameters = {.seq_len = 24,
                              .batch_size = 2,
                              .steps = recipe.steps,
                              .warmup_steps = recipe.warmup_steps,
                              .lr = recipe.lr,
                              .weight_decay = recipe.weight_decay,
                              .dropout = recipe.dropout};
  options_.loop.eval_every = record["eval_every"].get<int64_t>();
  Run();
  EXPECT_TRUE(Outcome(options_.out) == expected);
}

TEST_F(MinutesTest, AResumeIsExactAtAnySpeed) {
  const int64_t steps = RunOnMachine(options_).steps_done;
  const std::string expected = Outcome(options_.out);
  options_.out = folder_ / "stopped";
  steering_.stop_after = [&](int64_t step) { return step == steps / 3; };
  EXPECT_FALSE(RunOnMachine(options_).finished);
  machine_.flops /= 10;
  EXPECT_TRUE(RunOnMachine(options_).saved);
  EXPECT_TRUE(Outcome(options_.out) == expected);

  const auto finished = Snapshot(options_.out);
  EXPECT_FALSE(RunOnMachine(options_).saved);
  EXPECT_TRUE(Snapshot(options_.out) == finished);
}

// The fixture was stopped after step 56, and its metrics go on as the run would have. It must never
// be made again.
TEST_F(MinutesTest, AStoredRunResumesAsItBegan) {
  const std::filesystem::path fixture = SourcePath("tests/fixtures/timed_run");
  std::filesystem::copy(fixture / "run", options_.out, std::filesystem::copy_options::recursive);
  const std::vector<Json> recorded = Metrics();
  options_.data.paths = {fixture / "text.txt"};
  options_.arch = SourcePath("tests/fixtures/version1");
  options_.hyperparameters = {.seq_len = 16, .batch_size = 8, .minutes = 0.5};
  options_.hyperparameters.optimizer.rule = OptimizerOptions::Rule::kMuon;
  EXPECT_EQ(RunOnMachine(options_).steps_done, 270);
  EXPECT_THAT(log_, AllOf(HasSubstr("56 of 270 steps are done"), HasSubstr("int16")));
  const std::vector<Json> resumed = Metrics();
  for (size_t step = 56; step < 66; ++step)
    EXPECT_NEAR(resumed.at(step)["loss"].get<double>(), recorded.at(step)["loss"].get<double>(),
                1e-4);
}

TEST_F(MinutesTest, AFineTuneOfSeveralEpochsIsValidatedOnTheWay) {
  options_.hyperparameters = {.seq_len = 256, .batch_size = 1, .steps = 1};
  Run();
  FinetuneOptions tune;
  tune.model = options_.out;
  tune.out = folder_ / "tuned";
  UseIds(40);
  tune.data = {.paths = options_.data.paths, .val_fraction = 0.2};
  tune.hyperparameters.minutes = 0.1;
  const int64_t steps = RunOnMachine(tune).steps_done;
  EXPECT_THAT(log_, HasSubstr("fit in"));
  EXPECT_LE(ReadJsonFile(tune.out / kRunRecordFile)["eval_every"], steps / 2) << log_;
}

TEST_F(MinutesTest, NoCheckpointIsSavedBeforeTheLengthIsRecorded) {
  options_.loop.save_every = 1;
  steering_.stop_after = [&](int64_t step) {
    EXPECT_THAT(ListCheckpoints(options_.out / kCheckpointsFolder), ::testing::IsEmpty());
    return step == 2;
  };
  RunOnMachine(options_);
  const int64_t steps = Recipe()["steps"];
  EXPECT_THAT(log_, HasSubstr(Format("length   {} steps", steps)));
  steering_.stop_after = nullptr;
  options_.loop.save_every = 0;
  machine_.flops *= 10;
  EXPECT_EQ(RunOnMachine(options_).steps_done, steps);
}

TEST_F(MinutesTest, ARunTakesMoreStepsButNoOtherMinutes) {
  const int64_t steps = RunOnMachine(options_).steps_done;
  options_.hyperparameters.minutes = 1;
  EXPECT_THAT([&] { Run(); }, FailsWith("--minutes", "a different run"));
  options_.hyperparameters.steps = steps + 2;
  EXPECT_THAT([&] { OptionTable::Of(options_).Validate(); },
              FailsWith("--minutes and --steps exclude each other"));
  options_.hyperparameters.minutes.reset();
  EXPECT_EQ(Run().steps_done, steps + 2);
}

TEST_F(MinutesTest, LittleDataEndsEarlyAndLittleTimeEndsLate) {
  UseIds(4);
  options_.hyperparameters.minutes = 100;
  EXPECT_EQ(RunOnMachine(options_).steps_done, 2 * kMostPretrainingEpochs);
  EXPECT_THAT(log_, HasSubstr("the run ends early"));
  EXPECT_GT(Recipe()["dropout"], 0);

  options_.out = folder_ / "late";
  machine_.flops = 1;
  EXPECT_EQ(RunOnMachine(options_).steps_done, 1);
  EXPECT_THAT(log_, HasSubstr("the run ends late"));
}

TEST_F(MinutesTest, AShortRunOnMuchDataValidatesOnSomeOfItAndResumesOnTheSame) {
  options_.data.paths = {folder_.Write("long.txt", MadeUpText(40000))};
  const RunResult result = RunOnMachine(options_);
  EXPECT_THAT(machine_.now, IsOnTime(6)) << log_;
  EXPECT_THAT(log_, HasSubstr("a validation takes only"));
  EXPECT_GT(result.steps_done, 50);
  EXPECT_EQ(RunOnMachine(options_).validation_bits_per_byte, result.validation_bits_per_byte);
}

TEST_F(MinutesTest, ASlowMachineGetsASmallerModelThanTheDefault) {
  options_.arch.reset();
  RunOnMachine(options_);
  EXPECT_EQ(ReadHfConfig(options_.out).layers.size(), LoadArchitecture("pico").layers.size());
}

TEST(ModelSizeTest, AShortTextKeepsItsSmallVocabularyHoweverLongItTrains) {
  for (const auto& [bytes, vocab_size] :
       {std::pair(30'000, 512), {200'000, 1024}, {900'000, 2048}}) {
    EXPECT_EQ(ChooseSizeDefaults(bytes).vocab_size, vocab_size);
    EXPECT_EQ(ChooseSizeDefaults(bytes, [](const SizeDefaults&) { return 1e9; }).vocab_size,
              vocab_size);
  }
}

TEST(ModelSizeTest, MuchTextBuysAVocabularyAndMoreTimeLargerSteps) {
  const auto choose = [](int64_t bytes, double tokens) {
    const SizeDefaults size =
        ChooseSizeDefaults(bytes, [&](const SizeDefaults&) { return tokens; });
    return Format("{} {} {}", size.preset, size.vocab_size, size.step_tokens);
  };
  EXPECT_EQ(choose(100'000'000, 1e5), "pico 4096 2048");
  EXPECT_EQ(choose(100'000'000, 2e6), "pico 4096 4096");
  EXPECT_EQ(choose(100'000'000, 14e6), "nano 4096 8192");
  EXPECT_EQ(choose(10'000'000, 14e6), "nano 4096 4096");
  EXPECT_EQ(choose(1'000'000, 14e6), "micro 2048 2048");
}

TEST(ModelSizeTest, GrowsOnlyWithBothTextAndTime) {
  const auto choose = [](int64_t bytes, double flops) -> std::string {
    const auto tokens = [&](const SizeDefaults& size) {
      return flops / 6 / static_cast<double>(Model::CountParameters(LoadArchitecture(size.preset)));
    };
    return ChooseSizeDefaults(bytes, tokens).preset;
  };
  EXPECT_EQ(choose(10'000'000'000, 1e12), "pico");
  EXPECT_EQ(choose(10'000'000'000, 5e15), "gemma-7m");
  EXPECT_EQ(choose(10'000'000'000, 1e19), "gemma-100m");
  EXPECT_EQ(choose(100'000, 1e19), "nano");
  EXPECT_EQ(choose(1'000'000, 6e13), "micro");
  EXPECT_EQ(choose(10'000'000, 6e13), "nano");
}

}  // namespace
}  // namespace lapidary::testing
