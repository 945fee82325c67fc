// What a run's folder may hold, must not hold, and serves as.

#include "train/run/run_folder.h"

#include "backprop/formats/hf_config.h"
#include "tests/support/matchers.h"
#include "tests/train/pretrain_fixture.h"
#include "train/export/hf_export.h"
#include "train/run/finetune.h"
#include "util/io/file_system.h"

namespace lapidary::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

class RunFolderTest : public PretrainTest {
 protected:
  RunFolderTest() {
    tuning_.model = options_.out;
    tuning_.out = folder_ / "tuned";
    tuning_.dtype = DType::kF32;
    tuning_.hyperparameters.steps = 4;
    std::string lines;
    for (int index = 0; index < 4; ++index)
      lines += ToJsonLine({{"prompt", Format("zebra{}", index)}, {"completion", "quartz"}});
    tuning_.data.paths = {folder_.Write("private.jsonl", lines)};
    tuning_.data.val_fraction = 0.25;
  }

  RunResult Tune() {
    return steering_.Run([&] { return Finetune(*backend_, pool_, tuning_); });
  }

  static std::string LogOf(const std::function<void()>& work) {
    ::testing::internal::CaptureStderr();
    EXPECT_NO_THROW(work());
    return ::testing::internal::GetCapturedStderr();
  }

  // The names of the fine-tune's files that hold a word of its data, as text or as tokens.
  std::vector<std::string> Leaks() const {
    const Tokenizer tokenizer = Tokenizer::Load(tuning_.out);
    std::vector<std::string> leaks;
    for (const auto& [path, content] : Snapshot(tuning_.out)) {
      const auto holds = [&content = content, &tokenizer](const std::string& word) {
        const std::vector<int32_t> ids = tokenizer.Encode(word);
        const std::string_view bytes(reinterpret_cast<const char*>(ids.data()),
                                     ids.size() * sizeof(int32_t));
        return content.find(word) != std::string::npos || content.find(bytes) != std::string::npos;
      };
      if (holds("zebra") || holds("quartz")) leaks.push_back(fs::path(path).filename());
    }
    return leaks;
  }

  std::string Exported(const fs::path& model) {
    const fs::path out = folder_ / Format("export{}", exports_++);
    ExportForTransformers(*backend_, pool_, ModelSource::Find(model), {.out = out});
    return ReadFile(out / "config.json") + ReadFile(out / "generation_config.json") +
           ReadFile(out / "model.safetensors");
  }

  ThreadPool pool_{1};
  std::unique_ptr<Backend> backend_ = MakeCpuBackend(pool_);
  FinetuneOptions tuning_;
  int exports_ = 0;
};

// Has `bytes` for all that is in a folder.
class SmallDisk : public FileSystem {
 public:
  SmallDisk(fs::path folder, int64_t bytes) : folder_(std::move(folder)), bytes_(bytes) {}

  int64_t FreeBytes(const fs::path& /*folder*/) override {
    int64_t room = bytes_;
    for (const auto& entry : fs::recursive_directory_iterator(folder_))
      room -= entry.is_regular_file() ? static_cast<int64_t>(entry.file_size()) : 0;
    return std::max<int64_t>(room, 0);
  }
  int64_t Write(int descriptor, std::span<const std::byte> bytes) override {
    errno = ENOSPC;
    return std::ssize(bytes) > FreeBytes(folder_) ? -1 : FileSystem::Write(descriptor, bytes);
  }

 private:
  fs::path folder_;
  int64_t bytes_;
  Replacement replacement_{*this};
};

TEST_F(RunFolderTest, AFinishedRunHoldsNoRecordUnlessAsked) {
  options_.arch = FixtureFolder("gemma1");
  options_.hyperparameters.seq_len = 64;
  Run();
  tuning_.hyperparameters = {.steps = 100, .lr = 0.02};
  EXPECT_THAT(LogOf([&] { Tune(); }), HasSubstr("after    quartz"));  // Its samples give it away.
  EXPECT_THAT(Leaks(), IsEmpty());

  tuning_.out = folder_ / "logged";
  folder_.Write("logged/train.log", "");
  EXPECT_THAT(LogOf([&] { Tune(); }),
              Not(::testing::AnyOf(HasSubstr("zebra"), HasSubstr("quartz"))));

  tuning_.out = folder_ / "open";
  tuning_.save_samples = tuning_.keep_cache = true;
  Tune();
  EXPECT_THAT(Leaks(),
              ::testing::UnorderedElementsAre("report.html", "history.jsonl", HasSubstr("tfevents"),
                                              "train.tokens", "validation.tokens"));
}

TEST_F(RunFolderTest, AStoppedRunAndEachCheckpointServeAsTheModelOfThatStep) {
  options_.hyperparameters.seq_len = 64;
  steering_.stop_after = [](int64_t step) { return step == 2; };
  Run();
  EXPECT_THAT(LogOf([&] { Continue("the", {.max_tokens = 1}); }),
              HasSubstr("its checkpoint step-00000002.safetensors is used"));

  tuning_.hyperparameters.schedule = "constant";
  tuning_.add_tokens = {"zebra"};
  tuning_.keep_last = true;
  for (const int64_t rank : {0, 2}) {
    tuning_.lora.rank = rank;
    tuning_.out = folder_ / Format("short{}", rank);
    tuning_.hyperparameters.steps = 2;
    steering_ = {};
    Tune();
    const std::string expected = Exported(tuning_.out);

    tuning_.out = folder_ / Format("long{}", rank);
    tuning_.hyperparameters.steps = 4;
    steering_.stop_after = [](int64_t step) { return step == 2; };
    ASSERT_FALSE(Tune().finished);
    EXPECT_TRUE(Exported(tuning_.out) == expected);
    Tune();
    EXPECT_FALSE(Exported(tuning_.out) == expected);
    const fs::path checkpoint = tuning_.out / "checkpoints/step-00000002.safetensors";
    EXPECT_TRUE(Exported(checkpoint) == expected);
    EXPECT_EQ(ReadRunFacts(checkpoint).trained_on_chats, true);
    fs::resize_file(checkpoint, 1000);
    EXPECT_THAT([&] { ModelSource::Find(checkpoint); }, FailsWith("name another checkpoint"));
  }
  fs::remove_all(options_.out / "checkpoints");
  EXPECT_THAT([&] { ModelSource::Find(options_.out); }, FailsWith("has saved nothing yet"));
}

TEST_F(RunFolderTest, AnAdapterRunsOverTheBaseThatItWasTrainedOn) {
  ModelConfig config = AwkwardConfig("gemma1");
  config.width = 32;
  WriteHfConfig(config, DType::kF32, folder_.path());
  options_.arch = folder_.path();
  options_.hyperparameters.seq_len = 64;
  Run();
  Exported(options_.out);
  tuning_.model = folder_ / "export0";
  tuning_.lora.rank = 2;
  tuning_.base_dtype = DType::kQ4_0;
  Tune();
  EXPECT_EQ(ModelSource::Find(tuning_.out).base_dtype, DType::kQ4_0);
  EXPECT_EQ(ModelSource::Find(tuning_.out, DType::kQ8_0).base_dtype, DType::kQ8_0);
  EXPECT_EQ(ModelSource::Find(tuning_.out, DType::kF32).base_dtype, std::nullopt);

  const fs::path moved = folder_ / "moved";
  fs::rename(tuning_.model, moved);
  EXPECT_THAT([&] { ModelSource::Find(tuning_.out); }, FailsWith("--base-model"));
  EXPECT_EQ(LogOf([&] { ModelSource::Find(tuning_.out, {}, moved); }), "");
  EXPECT_THAT([&] { ModelSource::Find(moved, {}, moved); }, FailsWith("is for an adapter"));

  fs::copy(moved, tuning_.model);
  std::string weights = ReadFile(moved / "model.safetensors");
  ++weights[weights.size() - 4];
  folder_.Write("export0/model.safetensors", weights);
  EXPECT_THAT([&] { ModelSource::Find(tuning_.out); }, FailsWith("have changed since the adapter"));
  EXPECT_THAT(LogOf([&] { ModelSource::Find(tuning_.out, {}, tuning_.model); }),
              HasSubstr("is not the model that the adapter was trained on"));
}

TEST_F(RunFolderTest, ARunStartsOnlyWhereItCanEnd) {
  options_.loop.save_every = 1;
  Run();
  const std::string expected = Outcome(options_.out);
  int64_t roomy = 0;
  for (const auto& [path, content] : Snapshot(options_.out)) roomy += std::ssize(content);
  const auto model = static_cast<int64_t>(fs::file_size(options_.out / "model.safetensors"));

  options_.out = folder_ / "tight";
  fs::create_directory(options_.out);
  {
    const SmallDisk disk(options_.out, roomy - 2 * model);
    EXPECT_THAT([&] { Run(); }, FailsWith("has room for", "checkpoints"));
    EXPECT_FALSE(fs::exists(options_.out / "metrics.jsonl"));
  }
  const SmallDisk disk(options_.out, roomy + model * 5 / 4);  // Too small for three checkpoints.
  Run();
  EXPECT_TRUE(Outcome(options_.out) == expected);
}

TEST_F(RunFolderTest, DamagedTokensAndADamagedModelAreMadeAgain) {
  const auto zero_some = [&](const fs::path& file) {
    std::string content = ReadFile(file);
    std::fill_n(content.begin() + std::ssize(content) / 2, 16, '\0');
    WriteFileAtomically(file, content);
  };
  Run();
  const std::string expected = Outcome(options_.out);
  zero_some(options_.out / "model.safetensors");
  EXPECT_THAT(LogOf([&] { Run(); }), HasSubstr("model.safetensors is not as it was saved"));
  EXPECT_TRUE(Outcome(options_.out) == expected);

  options_.out = folder_ / "damaged";
  const fs::path tokens = options_.out / "cache/train.tokens";
  steering_.stop_after = [&](int64_t step) {
    if (step == 2) fs::resize_file(tokens, 0);
    return step == 1;
  };
  Run();
  zero_some(tokens);
  EXPECT_THAT(LogOf([&] {
                EXPECT_THAT([&] { Run(); }, FailsWith("written to the tokens", "after step 2"));
              }),
              HasSubstr("are damaged, so they are made again"));
  Run();
  EXPECT_TRUE(Outcome(options_.out) == expected);
}

TEST_F(RunFolderTest, AnEditedGenerationConfigOutlastsMoreSteps) {
  const auto expect_kept = [&](RunOptions& options, const std::function<RunResult()>& run) {
    const std::string edit = R"({"temperature": 0.5})";
    run();
    WriteFileAtomically(options.out / "generation_config.json", edit);
    options.hyperparameters.steps = *options.hyperparameters.steps + 1;
    EXPECT_TRUE(run().saved);
    EXPECT_EQ(ReadFile(options.out / "generation_config.json"), edit);
  };
  options_.hyperparameters.seq_len = 64;
  expect_kept(options_, [&] { return Run(); });
  expect_kept(tuning_, [&] { return Tune(); });
  tuning_.out = folder_ / "adapter";
  tuning_.lora.rank = 2;
  expect_kept(tuning_, [&] { return Tune(); });
}

TEST_F(RunFolderTest, AFineTuneIsAsLongAsItWasTrainedToBe) {
  Run();
  tuning_.hyperparameters.seq_len = 70;
  for (const int64_t rank : {0, 2}) {
    tuning_.out = folder_ / Format("rank{}", rank);
    tuning_.lora.rank = rank;
    Tune();
    EXPECT_EQ(ModelSource::Find(tuning_.out).config.max_positions, 70);
  }
}

TEST_F(RunFolderTest, ClutterAndLogsAreLeftAloneAndAWarmUpThatNeverEndsIsNamed) {
  for (const char* name : {".DS_Store", "lost+found/1", "log.txt", "slurm-7.out", "run.log"})
    folder_.Write(std::string("run/") + name, "kept");
  const auto before = Snapshot(options_.out);
  options_.hyperparameters.warmup_steps = 5;
  EXPECT_THAT(LogOf([&] { Run(); }), HasSubstr("ends before its 5 --warmup-steps"));
  EXPECT_THAT(Snapshot(options_.out), ::testing::IsSupersetOf(before));
}

}  // namespace
}  // namespace lapidary::testing
