#include <unistd.h>

#include <fstream>

#include "tests/support/matchers.h"
#include "tests/support/wrapped_backend.h"
#include "tests/train/pretrain_fixture.h"
#include "train/run/checkpoint.h"

namespace lapidary::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;

class ResumeTest : public PretrainTest {
 protected:
  std::string LogOfRun() {
    ::testing::internal::CaptureStderr();
    EXPECT_NO_THROW(Run());
    return ::testing::internal::GetCapturedStderr();
  }
  void StopAfter(int64_t last) {
    steering_.stop_after = [last](int64_t step) { return step == last; };
  }

  // Makes the gradient of the last norm NaN in these steps.
  void SpoilSteps(const std::function<bool(int64_t)>& is_bad) {
    steering_.stop_after = [this](int64_t step) {
      step_ = step + 1;
      return false;
    };
    step_ = 1;
    make_backend_ = [this, is_bad](ThreadPool& pool) {
      auto backend = std::make_unique<WrappedBackend>(MakeCpuBackend(pool));
      backend->around = [this, is_bad](const AnyOp& op, const std::function<void()>& execute) {
        execute();
        const auto* norm = std::get_if<JoinBackwardOp>(&op);
        if (norm != nullptr && is_bad(step_)) norm->d_weight.Row<float>(0)[1] = NAN;
      };
      return backend;
    };
  }

 private:
  int64_t step_ = 1;
};

TEST_F(ResumeTest, ADamagedCheckpointIsNamedAndTheOneBeforeItUsed) {
  UseIds(4);
  options_.loop.save_every = 1;
  Run();
  const std::string expected = Outcome(options_.out);
  const fs::path newest = options_.out / "checkpoints/step-00000004.safetensors";
  const std::string whole = ReadFile(newest);
  for (uint64_t trial = 0; trial < 12; ++trial) {
    std::string damaged = whole;
    damaged[trial < 2 ? trial * (whole.size() - 1) : Random(0).Below(std::ssize(whole), trial)] ^=
        4;
    if (trial == 2) damaged.resize(whole.size() / 2);
    if (trial == 3)
      damaged = whole.substr(0, whole.find(R"("step":"4")")) + R"("step":"3")" +
                whole.substr(whole.find(R"("step":"4")") + 10);
    WriteFileAtomically(newest, damaged);
    EXPECT_THAT(LogOfRun(),
                ::testing::AllOf(HasSubstr(newest), HasSubstr("going back to step-00000003")))
        << trial;
    EXPECT_TRUE(Outcome(options_.out) == expected && ReadFile(newest) == whole) << trial;
  }
  for (const fs::path& file : ListCheckpoints(newest.parent_path())) fs::resize_file(file, 100);
  EXPECT_THAT([&] { Run(); }, FailsWith(newest, "step-00000003", "no whole checkpoint"));
}

TEST_F(ResumeTest, ACheckpointOfALaterVersionIsNotTakenForDamage) {
  options_.loop.save_every = 1;
  Run();
  const fs::path newest = ListCheckpoints(options_.out / "checkpoints").back();
  std::string content = ReadFile(newest);
  content[content.find(R"(version":"1")") + 10] = '2';
  WriteFileAtomically(newest, content);
  EXPECT_THAT([&] { Run(); }, FailsWith("newer lapidary"));
  EXPECT_TRUE(fs::exists(newest));
}

TEST_F(ResumeTest, ARunCanBeGivenMoreStepsOrEndedWhereItIs) {
  options_.hyperparameters = {
      .seq_len = 24, .steps = 6, .weight_decay = 0.1, .schedule = "constant"};
  Run();
  const std::string expected = ReadFile(options_.out / "model.safetensors");

  options_.out = folder_ / "extended";
  options_.hyperparameters.steps = 3;
  Run();
  options_.hyperparameters.steps = 6;
  EXPECT_THAT(LogOfRun(), HasSubstr("the run had 3 steps, so its schedule has been recomputed"));
  EXPECT_TRUE(ReadFile(options_.out / "model.safetensors") == expected);
  options_.hyperparameters.steps = 5;
  EXPECT_THAT([&] { Run(); }, FailsWith("has done 6 steps"));

  options_.out = folder_ / "ended";
  options_.hyperparameters.steps = 6;
  StopAfter(2);
  EXPECT_FALSE(Run().finished);
  options_.hyperparameters.steps = 2;
  EXPECT_TRUE(Run().saved);
  options_.hyperparameters.steps.reset();
  Run();
  EXPECT_TRUE(ReadFile(options_.out / "model.safetensors") == expected);
}

TEST_F(ResumeTest, TheScheduleFollowsTheNewLength) {
  options_.hyperparameters = {.seq_len = 24, .steps = 2, .lr = 0.008, .schedule = "linear"};
  Run();
  options_.hyperparameters.steps = 4;
  Run();
  EXPECT_DOUBLE_EQ(Metrics().at(1)["lr"], 0.004);
  EXPECT_DOUBLE_EQ(Metrics().at(3)["lr"], 0.002);
}

TEST_F(ResumeTest, SpellingOutADefaultIsNoChange) {
  StopAfter(1);
  Run();
  StopAfter(2);
  options_.hyperparameters.grad_clip = 1;
  options_.hyperparameters.schedule = "wsd";
  EXPECT_EQ(Run().steps_done, 2);
  options_.hyperparameters.grad_clip.reset();
  EXPECT_TRUE(Run().finished);
}

TEST_F(ResumeTest, AnEpochsStepsAreEvenUnlessTheRunBeganOtherwise) {
  UseIds(5, /*equal=*/true);
  options_.hyperparameters = {.batch_size = 4, .steps = 4};
  StopAfter(2);
  Run();
  Json record = ReadJsonFile(options_.out / kRunRecordFile);
  for (const char* key : {"even_batches", "vector_lr_scale"}) record["recipe"].erase(key);
  WriteJsonFile(options_.out / kRunRecordFile, record);
  Run();
  std::vector<int64_t> examples;
  for (const Json& step : Metrics()) examples.push_back(step["tokens"].get<int64_t>() / 8);
  EXPECT_THAT(examples, ::testing::ElementsAre(3, 2, 4, 1));
  EXPECT_EQ(ReadJsonFile(options_.out / kRunRecordFile)["recipe"]["vector_lr_scale"], 1);
}

// The fixture is the folder of a run that was stopped half-way. It must never be made again.
TEST_F(ResumeTest, AVersion1CheckpointResumesToItsRecordedLosses) {
  const fs::path fixture = SourcePath("tests/fixtures/version1");
  fs::copy(fixture / "run", options_.out, fs::copy_options::recursive);
  options_.data = {.paths = {fixture / "text.txt"}};
  options_.arch = fixture;
  options_.hyperparameters = {
      .seq_len = 16, .batch_size = 2, .steps = 6, .optimizer = {Optimizer::Rule::kMuon}};
  EXPECT_THAT(LogOfRun(), HasSubstr("3 of 6 steps are done"));
  const std::vector<Json> resumed = Metrics();
  options_.out = fixture;
  const std::vector<Json> recorded = Metrics();
  ASSERT_EQ(resumed.size(), 6);
  for (size_t step = 0; step < 6; ++step)
    EXPECT_NEAR(resumed[step]["loss"], recorded.at(step)["loss"], 1e-4);
}

TEST_F(ResumeTest, AStepThatIsNotFiniteIsNamedAndChangesNothing) {
  options_.loop.save_every = 1;
  options_.hyperparameters.steps = 3;
  options_.hyperparameters.optimizer.rule = Optimizer::Rule::kMuon;
  SpoilSteps([](int64_t step) { return step == 2; });
  const auto go_on = steering_.stop_after;
  steering_.stop_after = [&](int64_t step) { return go_on(step) || step == 2; };
  EXPECT_THAT(LogOfRun(),
              HasSubstr("step 2 is skipped, since the gradient of final_norm is not finite"));
  const auto state = [&](int index) {
    const std::string file = ReadFile(ListCheckpoints(options_.out / "checkpoints").at(index));
    return file.substr(file.size() / 4, file.size() / 2);
  };
  EXPECT_TRUE(state(0) == state(1));
  EXPECT_TRUE(Run().finished);
  EXPECT_EQ(Metrics()[1]["skipped"], true);
}

TEST_F(ResumeTest, ARunThatKeepsProducingThemStops) {
  options_.hyperparameters.steps = 30;
  SpoilSteps([](int64_t step) { return step % 3 == 0; });
  EXPECT_THAT([&] { Run(); }, FailsWith("diverged at step 15", "final_norm"));
  EXPECT_THAT(ReadFile(options_.out / "report.html"), HasSubstr("Failed at step 14"));

  options_.hyperparameters.steps = 3;
  SpoilSteps([](int64_t step) { return step == 3; });
  EXPECT_THAT([&] { Run(); }, FailsWith("diverged at step 3"));
  EXPECT_FALSE(HoldsModel(options_.out));

  SpoilSteps([](int64_t /*step*/) { return true; });
  StopAfter(2);
  EXPECT_THAT([&] { Run(); }, FailsWith("diverged at step 2"));
  EXPECT_THAT(ListCheckpoints(options_.out / "checkpoints"), ::testing::IsEmpty());
}

TEST_F(ResumeTest, WeightsThatOverflowAreNamedAndNeverSaved) {
  options_.data.val_fraction = 0;
  options_.hyperparameters = {.seq_len = 24, .steps = 20, .lr = 1e30, .weight_decay = 1e10};
  options_.loop.save_every = 1;
  EXPECT_THAT([&] { Run(); }, FailsWith("diverged at step", "master.embedding"));
  EXPECT_THAT(ListCheckpoints(options_.out / "checkpoints"), ::testing::IsEmpty());
  options_.loop.save_every = 0;
  EXPECT_THAT([&] { Run(); }, FailsWith("diverged at step", "the weight embedding"));
}

using SlowResumeTest = ResumeTest;

TEST_F(SlowResumeTest, TenThousandStepsHoldMemoryAndDescriptorsFlat) {
  options_.hyperparameters = {.seq_len = 8, .batch_size = 1, .steps = 10000};
  options_.loop.save_every = 100;
  options_.loop.eval_every = 250;
  std::vector<int64_t> bytes;
  std::vector<int64_t> descriptors;
  steering_.stop_after = [&](int64_t step) {
    if (step % 1000 != 999) return false;
    int64_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages >> pages;
    bytes.push_back(pages * sysconf(_SC_PAGESIZE));
    descriptors.push_back(std::distance(fs::directory_iterator("/proc/self/fd"), {}));
    return false;
  };
  Run(1);
  ASSERT_EQ(bytes.size(), 10);
  RecordProperty("growth_bytes", bytes.back() - bytes.front());
  EXPECT_LT(bytes.back() - bytes.front(), 256 << 10);
  EXPECT_THAT(descriptors, ::testing::Each(descriptors.front()));
}

}  // namespace
}  // namespace lapidary::testing
