// The built program under mpirun, with real processes on this host's loopback.

#include <csignal>
#include <sstream>

#include "compression/convert.h"
#include "tests/support/models.h"
#include "tests/train/cli/program.h"
#include "tests/train/guided_data.h"
#include "tests/train/overfitting_data.h"
#include "train/run/checkpoint.h"
#include "train/run/trainer.h"
#include "util/format.h"
#include "util/io/safetensors.h"
#include "util/stopwatch.h"

#ifndef LAPIDARY_MPIRUN
#define LAPIDARY_MPIRUN ""
#endif

namespace lapidary::testing {
namespace {

using ::testing::HasSubstr;

int64_t Occurrences(const std::string& text, const std::string& part) {
  int64_t count = 0;
  for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

// Slow keeps it from the sanitizers, to which MPI's libraries leak.
class RanksSlowTest : public ProgramTest {
 protected:
  void SetUp() override {
    if (std::string_view(LAPIDARY_MPIRUN).empty()) GTEST_SKIP() << "this build has no MPI";
  }

  static Words Mpirun() { return {SourcePath("tests/support/mpirun.sh"), LAPIDARY_MPIRUN}; }
  static Words On(int ranks, const Words& arguments) {
    return Words{"-n", std::to_string(ranks), Program()} + arguments + Words{"--device", "cpu"};
  }

  Exit RunOn(int ranks, const Words& arguments) const {
    return Wait(Spawn(Mpirun() + On(ranks, arguments)));
  }
  Json FinishOn(int ranks, const Words& arguments) const {
    const Exit exit = RunOn(ranks, arguments + Words{"--json"});
    EXPECT_EQ(exit.status, 0) << exit.err;
    return ParseJson(exit.out, "stdout");
  }

  // One of the job's processes.
  static pid_t ProcessOf(pid_t mpirun, int rank) {
    std::ifstream children(Format("/proc/{0}/task/{0}/children", mpirun));
    for (pid_t child = 0; children >> child;) {
      std::ifstream environment(Format("/proc/{}/environ", child));
      for (std::string entry; std::getline(environment, entry, '\0');) {
        if (entry == Format("OMPI_COMM_WORLD_RANK={}", rank)) return child;
      }
    }
    throw std::runtime_error("mpirun has no such child");
  }

  // Its child, which does its work.
  static pid_t WorkerOf(pid_t mpirun, int rank) {
    pid_t worker = 0;
    std::ifstream(Format("/proc/{0}/task/{0}/children", ProcessOf(mpirun, rank))) >> worker;
    if (worker == 0) throw std::runtime_error("the rank has no worker");
    return worker;
  }

  std::vector<double> Logged(const std::string& out, const char* key) const {
    std::vector<double> values;
    std::istringstream lines(ReadFile(folder_ / out / "metrics.jsonl"));
    for (std::string line; std::getline(lines, line);)
      values.push_back(ParseJson(line, out).at(key));
    return values;
  }

  void ExpectSameLosses(const std::string& out, const std::string& expected_out) const {
    const std::vector<double> losses = Logged(out, "loss");
    const std::vector<double> expected = Logged(expected_out, "loss");
    ASSERT_EQ(losses.size(), expected.size());
    for (size_t step = 0; step < losses.size(); ++step) {
      EXPECT_NEAR(losses[step] / expected[step], 1, step == 0 ? 1e-5 : 1e-3)
          << out << " step " << step;
    }
  }

  // Of every tensor whose name starts with `prefix`.
  static void ExpectClose(const std::filesystem::path& file,
                          const std::filesystem::path& expected_file, std::string_view prefix,
                          double tolerance) {
    const auto values = [](const Matrix& stored) {
      std::vector<double> widened(stored.size());
      ConvertOnHost(stored, ViewAs(widened, stored.rows, stored.cols));
      return widened;
    };
    const SafetensorsFile actual(file);
    const SafetensorsFile expected(expected_file);
    int64_t compared = 0;
    for (const auto& [name, matrix] : expected.tensors()) {
      if (!name.starts_with(prefix)) continue;
      EXPECT_LE(RelativeError(values(actual.Get(name, matrix.rows, matrix.cols)), values(matrix)),
                tolerance)
          << name << " in " << file;
      ++compared;
    }
    EXPECT_GT(compared, 0);
  }

  std::filesystem::path Checkpoint(const std::string& out) const {
    return ListCheckpoints(folder_ / out / "checkpoints").at(0);
  }

  // After one unclipped step, each optimizer's mean is a fixed multiple of the gradient.
  void ExpectRanksAgree(const std::string& name, const Words& command, bool for_long = true) const {
    for (const int ranks : {1, 2, 3}) {
      const std::string first = Format("{}-first-{}", name, ranks);
      const Json summary = FinishOn(ranks, command + Words{"--dtype", "fp32", "--steps", "1",
                                                           "--grad-clip", "0", "--out", first});
      EXPECT_EQ(summary["steps"], 1);
      ExpectSameLosses(first, name + "-first-1");
      ExpectClose(Checkpoint(first), Checkpoint(name + "-first-1"), "mean.", 1e-5);
      EXPECT_NEAR(Logged(first, "grad_norm")[0] / Logged(name + "-first-1", "grad_norm")[0], 1,
                  1e-5);
      if (!for_long) continue;
      const std::string twenty = Format("{}-twenty-{}", name, ranks);
      FinishOn(ranks, command + Words{"--dtype", "fp32", "--steps", "20", "--out", twenty});
      ExpectSameLosses(twenty, name + "-twenty-1");
    }
  }

  Words Pretraining(const std::string& batch_size = "7") const {
    return {"train",     "--data", text_,          "--arch",  FixtureFolder("gemma3"),
            "--seq-len", "12",     "--batch-size", batch_size};
  }

  // On chats of many lengths that share a prompt.
  Words Finetuning() const {
    EXPECT_EQ(Run(Pretraining() + Words{"--steps", "2", "--out", "base", "--json"}).status, 0);
    std::string chats;
    for (int index = 0; index < 14; ++index) {
      chats += ToJsonLine({{"prompt", MadeUpText(1) + std::to_string(index)},
                           {"completion", MadeUpText(1 + index % 3)}});
    }
    return {"finetune",  "--model", "base",         "--data", folder_.Write("chats.jsonl", chats),
            "--seq-len", "80",      "--batch-size", "5",      "--micro-batch-tokens",
            "100"};
  }

  // Returns mpirun, once a run that would go on for long has a checkpoint.
  pid_t StartEndlessRun(int ranks, const Words& more = {}) const {
    const pid_t mpirun = Spawn(Mpirun() + On(ranks, endless_ + more));
    AwaitSteps(mpirun, "run", 12);
    return mpirun;
  }

  // Goes on with that run on as many ranks, for 10 steps or more.
  void ExpectToResume(int ranks) const {
    const auto steps = std::ssize(Logged("run", "loss"));
    const pid_t mpirun = Spawn(Mpirun() + On(ranks, endless_));
    AwaitSteps(mpirun, "run", steps + 10);
    kill(ProcessOf(mpirun, ranks - 1), SIGUSR1);
    const Exit exit = Wait(mpirun);
    EXPECT_EQ(exit.status, 128 + SIGUSR1) << exit.err;
    EXPECT_EQ(Occurrences(exit.err, "steps are done"), 1);
    EXPECT_EQ(Occurrences(exit.err, "which is saved"), 1);
  }

  Words endless_ = Pretraining() + Words{"--steps",        "1000000",  "--warmup-steps", "0",
                                         "--schedule",     "constant", "--lr",           "1e-4",
                                         "--weight-decay", "0.1",      "--save-every",   "5",
                                         "--dtype",        "fp32",     "--out",          "run"};
};

// A step has few of the vocabulary's tokens, so the look-ups travel apart.
TEST_F(RanksSlowTest, AgreeOnPretrainingWithMuonAndDropout) {
  ExpectRanksAgree("muon", Pretraining() + Words{"--dropout", "0.1", "--micro-batch-tokens", "24"});
}

// Whatever their clocks say, they must all end at the step that is recorded.
TEST_F(RanksSlowTest, AgreeOnTheLengthThatFitsTheirMinutes) {
  const Json summary = FinishOn(2, Pretraining() + Words{"--minutes", "0.01", "--out", "run"});
  const Json record = ParseJson(ReadFile(folder_ / "run/lapidary_run.json"), "the record");
  EXPECT_EQ(record["recipe"]["steps"], summary["steps"]);
  EXPECT_EQ(Logged("run", "loss").size(), summary["steps"]);
}

TEST_F(RanksSlowTest, AgreeOnPackedFinetuning) { ExpectRanksAgree("full", Finetuning()); }

TEST_F(RanksSlowTest, AgreeOnLora) {
  ExpectRanksAgree("lora", Finetuning() + Words{"--lora-rank", "3", "--lora-dropout", "0.1"});
}

TEST_F(RanksSlowTest, AgreeOnAClassifier) {
  Words command = Finetuning();
  std::string table = "text,kind\n";
  for (int row = 0; row < 20; ++row) table += Format("opal {} wheel,{}\n", row * row, row % 3);
  *(std::ranges::find(command, "--data") + 1) = folder_.Write("rows.csv", table);
  ExpectRanksAgree("classifier", command + Words{"--label-column", "kind"});
}

TEST_F(RanksSlowTest, AgreeOnTrainableRows) {
  ExpectRanksAgree("rows", Finetuning() + Words{"--lora-rank", "3", "--add-tokens", "opal.", "e w"},
                   /*for_long=*/false);
}

// With 60 targets a step has most of the vocabulary, so the embedding travels whole.
TEST_F(RanksSlowTest, AgreeOnUnevenRowsAndOnFewerRowsThanRanks) {
  for (const std::vector<int>& lengths : {std::vector{3}, {17, 1}, {1, 3, 17, 60, 2, 2, 5}}) {
    std::string lines;
    for (const int targets : lengths)
      lines += ToJsonLine({{"input_ids", RandomTokens(targets + 1, 37, lines.size())}});
    const std::string name = Format("rows-{}", lengths.size());
    ExpectRanksAgree(name,
                     {"train", "--data", folder_.Write(name + ".jsonl", lines), "--arch",
                      FixtureFolder("gemma2"), "--val-fraction", "0", "--batch-size", "7",
                      "--optimizer", "adamw"},
                     lengths.size() == 2);
  }
}

TEST_F(RanksSlowTest, SayAndWriteEverythingOnceAndSplitTheValidation) {
  const Words command =
      Pretraining() + Words{"--steps", "3", "--dtype", "bf16", "--optimizer", "sgd", "--out"};
  const double alone = FinishOn(1, command + Words{"one"})["val_loss"];
  EXPECT_NEAR(FinishOn(3, command + Words{"three"})["val_loss"], alone, 1e-3);
  ExpectClose(folder_ / "three/model.safetensors", folder_ / "one/model.safetensors", "", 1e-2);
  // In bf16 the master weights are sharded, and the model must be made of them, unrounded.
  const SafetensorsFile model(folder_ / "three/model.safetensors");
  const SafetensorsFile checkpoint(Checkpoint("three"));
  const Matrix saved = model.tensors().at("model.embed_tokens.weight");
  EXPECT_EQ(std::memcmp(saved.data, checkpoint.Get("master.embedding", saved.rows, saved.cols).data,
                        saved.bytes()),
            0);

  const Exit again = RunOn(3, command + Words{"again"});
  EXPECT_EQ(Outcome(folder_ / "again"), Outcome(folder_ / "three"));
  for (const char* line : {"recipe ", "ranks    3", "step 3/3", "saved the model", "a sample:"}) {
    EXPECT_EQ(Occurrences(again.err, line), 1) << line << " in " << again.err;
  }
}

TEST_F(RanksSlowTest, ACheckpointOfTwoResumesOnThreeAndOnOne) {
  for (const std::string dtype : {"fp32", "bf16"}) {
    const Words command =
        Pretraining() + Words{"--steps", "20", "--save-every", "10", "--dtype", dtype, "--out"};
    FinishOn(2, command + Words{dtype});
    // On two again, nothing may change.
    for (const int ranks : dtype == "fp32" ? std::vector{3, 1} : std::vector{2}) {
      const std::string out = Format("resumed-{}", ranks);
      std::filesystem::copy(folder_ / dtype, folder_ / out,
                            std::filesystem::copy_options::recursive);
      std::filesystem::remove(folder_ / out / "model.safetensors");
      std::filesystem::remove(folder_ / out / "checkpoints/step-00000020.safetensors");
      EXPECT_THAT(RunOn(ranks, command + Words{out}).err, HasSubstr("10 of 20 steps are done"));
      ExpectSameLosses(out, dtype);
      ExpectClose(folder_ / out / "model.safetensors", folder_ / dtype / "model.safetensors", "",
                  ranks == 2 ? 0 : 1e-3);
    }
  }
}

TEST_F(RanksSlowTest, ShareEightBitMoments) {
  const Words command = {"train", "--data",           text_, "--arch",  "nano", "--seq-len",
                         "8",     "--batch-size",     "3",   "--dtype", "fp32", "--steps",
                         "5",     "--optimizer-bits", "8",   "--out"};
  FinishOn(1, command + Words{"one"});
  FinishOn(3, command + Words{"three"});
  ExpectSameLosses("three", "one");
  ExpectClose(Checkpoint("three"), Checkpoint("one"), "mean.", 1e-2);
}

TEST_F(RanksSlowTest, AKilledRankEndsTheJobAndLeavesItsCheckpoint) {
  const pid_t mpirun = StartEndlessRun(3);
  kill(WorkerOf(mpirun, 1), SIGKILL);
  const Exit exit = Wait(mpirun);
  EXPECT_NE(exit.status, 0);
  EXPECT_THAT(exit.err, HasSubstr("rank 1"));
  ExpectToResume(2);
}

TEST_F(RanksSlowTest, ASignalToAnyRankSavesEveryStepEvenInAValidation) {
  int64_t steps = 0;
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGUSR1}) {
    const pid_t mpirun =
        Spawn(Words{"env", "--default-signal"} + Mpirun() +
              On(2, endless_ + Words{"--eval-every", "1", "--val-fraction", "0.5"}));
    AwaitSteps(mpirun, "run", steps + 3);
    kill(ProcessOf(mpirun, signal % 2), signal);
    const Exit exit = Wait(mpirun);
    ASSERT_EQ(exit.status, 128 + signal) << exit.err;
    steps = std::ssize(Logged("run", "val_loss"));
    const SafetensorsFile newest(ListCheckpoints(folder_ / "run/checkpoints").back());
    EXPECT_EQ(StepsLogged(CheckpointLabel::Of(newest)), steps);
  }
}

TEST_F(RanksSlowTest, ASignalToMpirunSavesEveryStepHoweverLateThatIs) {
  const Words command = Pretraining() + Words{"--steps", "1000000", "--out", "run"};
  int64_t steps = 0;
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    const pid_t mpirun = Spawn(Words{"env", "--default-signal"} + Mpirun() + On(2, command));
    AwaitSteps(mpirun, "run", steps + 3);
    const pid_t worker = WorkerOf(mpirun, signal % 2);
    // As in a long step, a rank gets no further until mpirun has gone, and Open MPI has noticed.
    const std::jthread hold([worker] {
      for (const Stopwatch held; held.Seconds() < 2.5;) {
        kill(worker, SIGSTOP);
        std::this_thread::sleep_for(std::chrono::microseconds(200));
      }
      kill(worker, SIGCONT);
    });
    kill(mpirun, signal);
    Wait(mpirun);
    // Another command waits for the ranks, and only then finds that the run is not its own.
    EXPECT_THAT(Run(Pretraining() + Words{"--steps", "1", "--seed", "1", "--out", "run"}).err,
                HasSubstr("holds a different run"));
    steps = std::ssize(Logged("run", "loss"));
    const auto checkpoints = ListCheckpoints(folder_ / "run/checkpoints");
    ASSERT_FALSE(checkpoints.empty());
    const SafetensorsFile newest(checkpoints.back());
    EXPECT_EQ(StepsLogged(CheckpointLabel::Of(newest)), steps);
  }
}

TEST_F(RanksSlowTest, EndWithTheBestModelAsOneProcessDoes) {
  const DataOptions data = OverfittingData(folder_);
  const Words command = {"train",
                         "--data",
                         data.paths[0],
                         "--val-data",
                         data.val_data[0],
                         "--arch",
                         FixtureFolder("gemma3"),
                         "--steps",
                         "40",
                         "--lr",
                         "0.02",
                         "--dtype",
                         "fp32",
                         "--early-stopping",
                         "2",
                         "--out"};
  const Json alone = FinishOn(1, command + Words{"one"});
  const Json shared = FinishOn(3, command + Words{"three"});
  EXPECT_LT(alone["steps"], 40);
  EXPECT_EQ(shared["steps"], alone["steps"]);
  EXPECT_EQ(shared["model_step"], alone["model_step"]);
  ExpectClose(folder_ / "three/model.safetensors", folder_ / "one/model.safetensors", "", 1e-3);
}

TEST_F(RanksSlowTest, AStalledRankEndsTheJobWhicheverItIs) {
  for (const int rank : {1, 0}) {
    std::filesystem::remove_all(folder_ / "run");
    const pid_t mpirun = StartEndlessRun(2, {"--rank-timeout", "5"});
    kill(WorkerOf(mpirun, rank), SIGSTOP);
    const Exit exit = Wait(mpirun);
    EXPECT_EQ(exit.status, 1);
    EXPECT_THAT(exit.err, HasSubstr("has stalled or died: nothing came for 5 s"));
  }
  ExpectToResume(3);
}

TEST_F(RanksSlowTest, AllStopAtTheStepThatDiverges) {
  const Exit exit =
      RunOn(3, Pretraining("2") + Words{"--optimizer", "sgd", "--lr", "1e6", "--grad-clip", "0",
                                        "--weight-decay", "1e3", "--save-every", "1", "--steps",
                                        "50", "--out", "run"});
  EXPECT_EQ(exit.status, 1);
  EXPECT_EQ(Occurrences(exit.err, "training diverged at step"), 1) << exit.err;
}

TEST_F(RanksSlowTest, RanksThatDisagreeRefuseToStart) {
  const Words command = {"train", "--out", "run", "--data"};
  const std::string other = folder_.Write("other.txt", MadeUpText(41));
  const std::vector<std::pair<Words, std::string>> cases = {
      {{text_, "--lr", "0.5"}, "--lr is not given against 0.5"},
      {{text_, "--eval-every", "3"}, "--eval-every"},
      {{other}, "the data or its split differs"},
      {{"missing.txt"}, "rank 1: "}};
  for (const auto& [second, message] : cases) {
    const Exit exit = Wait(
        Spawn(Mpirun() + On(1, command + Words{text_}) + Words{":"} + On(1, command + second)));
    EXPECT_EQ(exit.status, 1);
    EXPECT_EQ(Occurrences(exit.err, message), 1) << exit.err;
    EXPECT_FALSE(std::filesystem::exists(folder_ / "run"));
  }
}

TEST_F(RanksSlowTest, AFolderThatIsNotSharedIsRefused) {
  const Exit exit = Wait(Spawn(Mpirun() + On(1, Pretraining() + Words{"--out", "here"}) +
                               Words{":"} + On(1, Pretraining() + Words{"--out", "there"})));
  EXPECT_EQ(exit.status, 1);
  EXPECT_THAT(exit.err, HasSubstr("rank 1: --out there is not the folder that rank 0 wrote to"));
}

TEST_F(RanksSlowTest, ALauncherThatMpiDoesNotReachIsRefused) {
  const Exit exit = Wait(Spawn(Words{"env", "OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self",
                                     "SLURM_STEP_NUM_TASKS=8", "SLURM_PROCID=0", Program()} +
                               Train("run")));
  EXPECT_EQ(exit.status, 1);
  EXPECT_THAT(exit.err, HasSubstr("8 processes were started, but MPI reaches 1"));
}

// Each epoch ends with a step of one record, in which a rank has nothing to do.
TEST_F(RanksSlowTest, TeachersPreferencesAndRewardsAgreeOverSeveralEpochs) {
  WriteByteModel(folder_ / "base");
  WriteByteModel(folder_ / "teacher", 2);
  folder_.Write("pairs.jsonl", PairRecords(5));
  folder_.Write("judged.jsonl", JudgedRecords(5));
  folder_.Write("held.jsonl", PairRecords(1, 5));
  const Words tuning = {"finetune", "--model", "base", "--val-data", "held.jsonl", "--data"};
  const std::map<std::string, Words> commands = {
      {"dpo", tuning + Words{"pairs.jsonl", "--lora-rank", "2"}},
      {"orpo", tuning + Words{"pairs.jsonl", "--objective", "orpo"}},
      {"simpo", tuning + Words{"pairs.jsonl", "--objective", "simpo"}},
      {"kto", tuning + Words{"judged.jsonl"}},
      {"grpo", tuning + Words{"pairs.jsonl", "--objective", "grpo", "--reward", "pattern",
                              "--pattern", "[a-z]", "--reply-tokens", "3", "--beta", "0.1"}},
      {"tuned", tuning + Words{"pairs.jsonl", "--teacher", "teacher"}},
      {"new", Words{"train", "--data", folder_.Write("short.txt", MadeUpText(3)), "--seq-len", "16",
                    "--arch", FixtureFolder("gemma2"), "--teacher", "teacher"}}};
  for (const auto& [name, start] : commands) {
    SCOPED_TRACE(name);
    const Words command = start + Words{"--dtype", "fp32",  "--batch-size", "2", "--steps", "8",
                                        "--lr",    "0.002", "--threads",    "1", "--out"};
    const Json alone = RunForJson(command + Words{name + "-1", "--device", "cpu"});
    const Json together = FinishOn(2, command + Words{name + "-2"});
    ExpectSameLosses(name + "-2", name + "-1");
    const char* figure = name == "grpo" ? "val_reward" : "val_loss";
    EXPECT_NEAR(together.at(figure), alone.at(figure), 1e-4);
  }
}

TEST_F(RanksSlowTest, BenchReportsOnce) {
  EXPECT_EQ(FinishOn(2, {"bench", "--arch", "nano", "--seq-len", "8", "--steps", "1"})["ranks"], 2);
}

TEST_F(ProgramTest, UnderALauncherWhatCannotSpanRanksRefuses) {
  const std::string without_mpi = streams_ / "lapidary";
  std::filesystem::copy_file(Program(), without_mpi);
  for (const Words& launcher : {Words{"OMPI_COMM_WORLD_SIZE=2", "OMPI_COMM_WORLD_RANK=0"},
                                {"PMI_SIZE=2", "PMI_RANK=0"},
                                {"WORLD_SIZE=2", "RANK=0"},
                                {"SLURM_STEP_NUM_TASKS=2", "SLURM_PROCID=0"}}) {
    const Exit exit = Wait(Spawn(Words{"env"} + launcher + Words{without_mpi} + Train("run")));
    EXPECT_EQ(exit.status, 1);
    EXPECT_THAT(exit.err, HasSubstr("2 processes were started, but this build has no MPI"));
    EXPECT_FALSE(std::filesystem::exists(folder_ / "run"));
  }
  EXPECT_THAT(Wait(Spawn({"env", "PMI_SIZE=2", "PMI_RANK=0", Program(), "gradcheck"})).err,
              HasSubstr("gradcheck runs in one process"));
  // sbatch, without srun, starts one process.
  EXPECT_EQ(Wait(Spawn(Words{"env", "SLURM_NTASKS=2", "SLURM_PROCID=0", without_mpi} +
                       Train("run") + Words{"--steps", "1", "--json"}))
                .status,
            0);
}

}  // namespace
}  // namespace lapidary::testing
