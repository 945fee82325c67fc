// Fails each read and each change that a run or an export makes, and cuts the power before each
// change.

#include <gmock/gmock.h>

#include <set>

#include "evals/run_facts.h"
#include "ops/cpu/backend.h"
#include "tests/support/faulty_file_system.h"
#include "tests/support/models.h"
#include "tests/train/overfitting_data.h"
#include "tests/train/steering.h"
#include "tests/train/training_data.h"
#include "train/export/gguf_export.h"
#include "train/export/hf_export.h"
#include "train/run/checkpoint.h"
#include "train/run/finetune.h"
#include "train/run/pretrain.h"
#include "util/error.h"

namespace lapidary::testing {
namespace {

namespace fs = std::filesystem;
using Files = std::map<std::string, std::string>;

class SlowDurabilityTest : public ::testing::Test {
 protected:
  SlowDurabilityTest() {
    ModelConfig config = AwkwardConfig();
    config.layers.resize(1);
    WriteHfConfig(config, DType::kF32, inputs_.path());
    pretraining_.data.paths = {inputs_.Write("text.txt", MadeUpText(20))};
    pretraining_.arch = inputs_.path();
    pretraining_.out = inputs_ / "base";
    pretraining_.hyperparameters = {.seq_len = 8, .batch_size = 1, .steps = 4};
    pretraining_.loop.save_every = 1;
    RunPretraining();
    pretraining_.tokenizer = pretraining_.out;
    pretraining_.out = disk_ / "runs/one";
    steering_.stop_after = [this](int64_t step) {
      promised_ = step - 1;
      return false;
    };
  }

  RunResult RunPretraining() {
    return steering_.Run([&] { return Pretrain(*backend_, pool_, pretraining_); });
  }

  // Does the job on a disk that holds `start`. After each mishap, check(whether the job had
  // returned, the steps that it had saved by then) must hold.
  void Torture(const Files& start, const std::function<void()>& job,
               const std::function<void(bool, int64_t)>& check) {
    const auto inspect = [&](bool returned, int64_t promised) {
      const FaultyFileSystem quick(disk_.path());
      check(returned, promised);
    };
    std::set<std::tuple<bool, int64_t, Files>> crashes;
    int64_t calls = 0;
    int64_t reads = 0;
    {
      RestoreFolder(disk_.path(), start);
      FaultyFileSystem disk(disk_.path());
      const auto cut_power = [&](bool returned) {
        for (const Names names : {Names::kLost, Names::kKept, Names::kOnlyRemovalsKept})
          crashes.emplace(returned, promised_, disk.AfterCrash(names));
      };
      disk.before_call = [&] { cut_power(false); };
      promised_ = 0;
      job();
      cut_power(true);
      calls = disk.calls();
      reads = disk.reads();
    }
    RecordProperty(Format("calls_and_crashes_{}", tortures_++),
                   Format("{}, {}", calls, crashes.size()));
    ASSERT_GT(calls, 10);
    for (const auto& [returned, promised, files] : crashes) {
      RestoreFolder(disk_.path(), files);
      inspect(returned, promised);
      ASSERT_FALSE(HasFailure()) << "after a crash that left "
                                 << ::testing::PrintToString(Listing(files));
    }
    for (const Fault fault :
         {Fault::kFullDisk, Fault::kIoError, Fault::kShortWrite, Fault::kReadError}) {
      for (int64_t victim = 0; victim < (fault == Fault::kReadError ? reads : calls); ++victim) {
        RestoreFolder(disk_.path(), start);
        const bool returned = Survives(job, fault, victim);
        EXPECT_TRUE(returned || fault != Fault::kShortWrite);
        inspect(returned, promised_);
        ASSERT_FALSE(HasFailure()) << "fault " << static_cast<int>(fault) << " at call " << victim;
      }
    }
  }

  // A run's folder has a whole model or none, loses no saved step, and resumes to the same bits.
  void TortureRun(const std::function<void()>& run, const Files& start = {}) {
    const fs::path& out = pretraining_.out;
    RestoreFolder(disk_.path(), start);
    const Files old_model = ModelIn(out);
    run();
    const Files new_model = ModelIn(out);
    const std::string outcome = Outcome(out);
    Torture(start, run, [&](bool returned, int64_t promised) {
      const Files model = ModelIn(out);
      EXPECT_TRUE(model == new_model || (model == old_model && !returned));
      const std::vector<fs::path> saved = ListCheckpoints(out / "checkpoints");
      EXPECT_GE(saved.empty() ? 0 : std::stoll(saved.back().stem().string().substr(5)), promised);
      run();
      EXPECT_TRUE(Outcome(out) == outcome);
      EXPECT_TRUE(ModelIn(out) == new_model);
      for (const fs::path& file : fs::directory_iterator(out / "checkpoints"))
        EXPECT_NE(file.extension(), ".damaged");
    });
  }

  // Empty unless it has weights.
  static Files ModelIn(const fs::path& folder) {
    Files files;
    if (!HoldsModel(folder)) return files;
    for (const fs::path& path : fs::directory_iterator(folder)) {
      const bool is_part = path.extension() == ".json" || path.extension() == ".safetensors";
      if (is_part && path.filename() != kRunRecordFile) files[path.filename()] = ReadFile(path);
    }
    return files;
  }

  TemporaryFolder inputs_;
  TemporaryFolder disk_;
  ThreadPool pool_{1};
  std::unique_ptr<Backend> backend_ = MakeCpuBackend(pool_);
  TrainOptions pretraining_;
  Steering steering_ = {.is_quiet = true};

 private:
  static std::vector<std::string> Listing(const Files& files) {
    std::vector<std::string> lines;
    for (const auto& [path, content] : files)
      lines.push_back(Format("{} ({})", path, content.size()));
    return lines;
  }

  bool Survives(const std::function<void()>& job, Fault fault, int64_t victim) {
    const FaultyFileSystem disk(disk_.path(), fault, victim);
    promised_ = 0;
    try {
      job();
      return true;
    } catch (const Error& error) {
      EXPECT_THAT(error.what(),
                  ::testing::HasSubstr(fault == Fault::kFullDisk ? "No space" : "Input/output"));
      return false;
    }
  }

  int64_t promised_ = 0;
  int tortures_ = 0;
};

TEST_F(SlowDurabilityTest, Pretraining) {
  TortureRun([&] { RunPretraining(); });
}

TEST_F(SlowDurabilityTest, AnAdapterThatIsGivenMoreSteps) {
  FinetuneOptions options;
  static_cast<RunOptions&>(options) = pretraining_;
  options.model = inputs_ / "base";
  options.lora.rank = 2;
  options.hyperparameters.steps = 2;
  const auto run = [&] { steering_.Run([&] { return Finetune(*backend_, pool_, options); }); };
  run();
  const Files finished = FaultyFileSystem(disk_.path()).AfterCrash(Names::kKept);
  options.hyperparameters.steps = 4;
  TortureRun(run, finished);
}

TEST_F(SlowDurabilityTest, ARunThatOverfitsKeepsItsBestModel) {
  pretraining_.tokenizer.reset();
  pretraining_.data = OverfittingData(inputs_);
  pretraining_.hyperparameters = {.steps = 16, .lr = 0.05, .schedule = "constant"};
  pretraining_.loop = {.save_every = 0, .eval_every = 2};
  steering_.stop_after = [](int64_t step) { return step == 3; };
  RunPretraining();
  const Files stopped = FaultyFileSystem(disk_.path()).AfterCrash(Names::kKept);
  pretraining_.loop = {.save_every = 9, .eval_every = 2};
  steering_.stop_after = nullptr;
  TortureRun(
      [&] {
        const RunResult result = RunPretraining();
        EXPECT_THAT(result.chosen_step, ::testing::AllOf(::testing::Gt(3), ::testing::Lt(16)));
      },
      stopped);
}

TEST_F(SlowDurabilityTest, ExportsAppearWholeOrNotAtAll) {
  const ModelSource source = ModelSource::Find(inputs_ / "base");
  for (const bool is_gguf : {false, true}) {
    const fs::path out = disk_ / "exports/model";
    const auto job = [&] {
      (is_gguf ? ExportGguf : ExportForTransformers)(*backend_, pool_, source, {.out = out});
    };
    const auto result = [&] {
      return is_gguf ? Files{{ReadFile(out), ReadFile(ModelfilePath(out))}} : Snapshot(out);
    };
    RestoreFolder(disk_.path(), {});
    job();
    const Files whole = result();
    Torture({}, job, [&](bool returned, int64_t /*promised*/) {
      EXPECT_TRUE(fs::exists(out) || !returned);
      if (!fs::exists(out)) job();
      EXPECT_TRUE(result() == whole);
    });
  }
}

}  // namespace
}  // namespace lapidary::testing
