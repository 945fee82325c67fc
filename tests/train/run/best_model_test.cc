// Which model a run ends with, and when it ends.

#include "tests/support/faulty_file_system.h"
#include "tests/support/matchers.h"
#include "tests/support/wrapped_backend.h"
#include "tests/train/overfitting_data.h"
#include "tests/train/pretrain_fixture.h"
#include "train/run/checkpoint.h"

namespace lapidary::testing {
namespace {

namespace fs = std::filesystem;

class BestModelTest : public PretrainTest {
 protected:
  BestModelTest() {
    options_.data = OverfittingData(folder_);
    options_.hyperparameters = {
        .steps = 40, .warmup_steps = 0, .lr = 0.02, .weight_decay = 0, .schedule = "constant"};
  }

  // By step.
  std::map<int64_t, double> ValidationLosses() const {
    std::map<int64_t, double> losses;
    for (const Json& line : Metrics()) {
      if (line.contains("val_loss")) losses[line["step"]] = line["val_loss"];
    }
    return losses;
  }
  int64_t BestStep() const {
    const std::map<int64_t, double> losses = ValidationLosses();
    return std::ranges::min_element(losses, {}, [](const auto& loss) { return loss.second; })
        ->first;
  }
  std::string Weights() const { return ReadFile(options_.out / "model.safetensors"); }
  // Of a run that ends there. The rate is constant, so they are those of any longer run.
  std::string WeightsOfStep(int64_t step) {
    const TrainOptions original = options_;
    options_.out = folder_ / Format("to{}", step);
    options_.hyperparameters.steps = step;
    options_.loop = {.eval_every = 0};
    options_.keep_last = true;
    Run();
    std::string weights = Weights();
    options_ = original;
    return weights;
  }
};

TEST_F(BestModelTest, TheResultIsTheBestOfSeveralValidationsUnlessTheLastIsAskedFor) {
  const RunResult result = Run();
  ASSERT_EQ(ValidationLosses().size(), 5);
  ASSERT_LT(BestStep(), 40);
  EXPECT_EQ(result.chosen_step, BestStep());
  EXPECT_EQ(result.last.validation.value_or(Score{}).loss(), ValidationLosses()[BestStep()]);
  const std::string best = WeightsOfStep(BestStep());
  EXPECT_TRUE(Weights() == best);
  EXPECT_FALSE(Run().saved);

  options_.keep_last = true;
  EXPECT_EQ(Run().chosen_step, 40);
  const std::string last = WeightsOfStep(40);
  EXPECT_TRUE(Weights() == last);
  options_.keep_last = false;
  Run();
  EXPECT_TRUE(Weights() == best);
}

// The fixture is the folder of a run that was killed before it wrote its model. It must never be
// made again.
TEST_F(BestModelTest, StoredBestWeightsBecomeTheModel) {
  const fs::path fixture = SourcePath("tests/fixtures/best_model");
  fs::copy(fixture / "run", options_.out, fs::copy_options::recursive);
  options_.data = {.paths = {fixture / "learnt.jsonl"}, .val_data = {fixture / "held.jsonl"}};
  options_.arch = fixture;
  options_.hyperparameters = {.steps = 40, .lr = 0.02, .optimizer = {Optimizer::Rule::kMuon}};
  const RunResult result = Run();
  EXPECT_EQ(result.chosen_step, 8);
  EXPECT_NEAR(result.last.validation.value_or(Score{}).loss(), 2.3307, 1e-4);
}

TEST_F(BestModelTest, MoreStepsNeverReplaceABetterModel) {
  options_.hyperparameters.steps = 8;
  options_.loop.eval_every = 0;
  Run();
  const std::string first = Weights();
  for (const int64_t steps : {40, 44}) {
    options_.hyperparameters.steps = steps;
    EXPECT_EQ(Run().chosen_step, 8);
    EXPECT_TRUE(Weights() == first);
  }
}

TEST_F(BestModelTest, ABestModelOfOtherDataIsNotCompared) {
  Run();
  options_.data.val_data = options_.data.paths;
  options_.data.allow_changed_data = true;
  folder_.Write("learnt.jsonl", ToJsonLine({{"input_ids", RandomTokens(17, 37, 9)}}));
  options_.hyperparameters.steps = 41;
  EXPECT_EQ(Run().chosen_step, 41);
}

TEST_F(BestModelTest, EarlyStoppingEndsTheRunWhereverItIsResumed) {
  options_.loop = {.eval_every = 2, .early_stopping = 3};
  const RunResult result = Run();
  EXPECT_TRUE(result.finished);
  EXPECT_EQ(result.steps_done, BestStep() + 6);
  EXPECT_EQ(result.chosen_step, BestStep());
  EXPECT_EQ(Run().steps_done, result.steps_done);
  const std::string expected = Outcome(options_.out);

  options_.out = folder_ / "interrupted";
  steering_.stop_after = [&](int64_t step) { return step < result.steps_done; };
  for (int64_t step = 1; step <= result.steps_done; ++step)
    ASSERT_EQ(Run().finished, step == result.steps_done);
  EXPECT_TRUE(Outcome(options_.out) == expected);

  options_.loop.eval_every = 0;
  EXPECT_THAT([&] { Run(); }, FailsWith("--early-stopping needs"));
}

// The questions are asked between a validation's examples, a task's steps and a sample's tokens,
// and around each save.
TEST_F(BestModelTest, AnInterruptionAtAnyMomentLosesNoStepAndChangesNoByte) {
  options_.data = {.paths = {folder_ / "text.txt"}};
  options_.hyperparameters = {.seq_len = 24, .batch_size = 1, .steps = 2};
  options_.task.paths = {
      folder_.Write("task.jsonl", R"({"prompt": "a", "choices": ["b", "c"], "label": 0})")};
  options_.save_samples = true;
  options_.loop.save_every = 1;
  Run(1);
  options_.tokenizer = std::exchange(options_.out, folder_ / "again");
  const FaultyFileSystem quick(folder_.path());
  int64_t steps = 0;
  int64_t asked = 0;
  int64_t moment = std::numeric_limits<int64_t>::max();
  int64_t late_attention_ops = 0;
  make_backend_ = [&](ThreadPool& pool) {
    auto backend = std::make_unique<WrappedBackend>(MakeCpuBackend(pool));
    backend->around = [&](const AnyOp& op, const std::function<void()>& execute) {
      execute();
      if (std::holds_alternative<CountUpdateOp>(op)) ++steps;
      const bool attends =
          std::holds_alternative<AttentionOp>(op) || std::holds_alternative<PagedAttentionOp>(op);
      if (attends && asked > moment) ++late_attention_ops;
    };
    return backend;
  };
  steering_.should_stop = [&] { return steps > 0 && asked++ >= moment; };
  EXPECT_TRUE(Run(1).before.task.has_value());
  const std::string expected = Outcome(options_.out);
  const int64_t moments = asked;
  ASSERT_GT(moments, 20);

  for (int64_t chosen = 0; chosen < moments; ++chosen) {
    fs::remove_all(options_.out);
    steps = asked = late_attention_ops = 0;
    moment = chosen;
    const RunResult stopped = Run(1);
    ASSERT_EQ(stopped.finished, chosen == moments - 1) << chosen;  // Then only saving is left.
    EXPECT_TRUE(stopped.finished || late_attention_ops == 0)
        << "it went on after moment " << chosen;
    EXPECT_EQ(ListCheckpoints(options_.out / "checkpoints").back().filename(),
              CheckpointName(CheckpointKind::kStep, steps));
    moment = std::numeric_limits<int64_t>::max();
    Run(1);
    ASSERT_TRUE(Outcome(options_.out) == expected) << chosen;
  }
}

TEST_F(BestModelTest, ARuinedRunFailsAndNamesTheLikelyCause) {
  options_.arch = FixtureFolder("gemma1");  // No soft-cap bounds its loss.
  const HyperparameterOptions sound = options_.hyperparameters;
  options_.hyperparameters = {.steps = 3, .lr = 20, .weight_decay = 0};
  steering_.stop_after = [](int64_t step) { return step == 1; };
  Run();
  EXPECT_THAT([&] { Run(); }, FailsWith("validation loss went from", "lower --lr than 20"));
  EXPECT_FALSE(HoldsModel(options_.out));

  options_.loop = {.eval_every = 0};
  steering_ = {};
  options_.out = folder_ / "unvalidated";
  options_.data.val_data.clear();
  options_.data.val_fraction = 0;
  EXPECT_THAT([&] { Run(); }, FailsWith("training loss went from", "lower --lr than 20"));

  options_.out = folder_ / "unlike";
  options_.hyperparameters = sound;
  options_.data.val_fraction.reset();
  options_.data.val_data = {folder_.Write("other.jsonl", R"({"input_ids": [20, 21, 22, 23]})")};
  EXPECT_THAT([&] { Run(); }, FailsWith("overfitted", "--keep-last"));
  options_.keep_last = true;
  EXPECT_TRUE(Run().saved);
}

}  // namespace
}  // namespace lapidary::testing
