// The built program, as a user meets it.

#include "tests/train/cli/program.h"

#include <cmath>
#include <csignal>

#include "util/format.h"
#include "util/tokenizer/tokenizer.h"

namespace lapidary::testing {
namespace {

using ::testing::HasSubstr;

TEST_F(ProgramTest, TrainsOnATableTheTokensThatInspectShows) {
  folder_.Write("gems.csv", "text;kind\r\nopal cuts;stone\r\nno kind;\r\n");
  const Words data = {"--data", "gems.csv", "--response-column", "kind"};
  const Exit train = Run(Words{"train", "--out", "run", "--steps", "1", "--json"} + data);
  ASSERT_EQ(train.status, 0) << train.err;

  const Words inspect = Words{"inspect", "--model", "run"} + data;
  const Exit shown = Run(inspect);
  for (const char* part : {R"("kind" as the reply)", "stone‹<eos>›⟧", "dropped    1"}) {
    EXPECT_THAT(shown.out, HasSubstr(part));
  }
  const Json example = RunForJson(inspect);
  EXPECT_THAT(example["text"], HasSubstr("opal cuts"));
  const std::vector<int32_t> labels = example["labels"];
  EXPECT_EQ(labels.size(), example["input_ids"].size());
  EXPECT_EQ(RunForJson(Words{"eval", "--model", "run"} + data)["tokens"],
            std::ssize(labels) - std::ranges::count(labels, -100));

  folder_.Write("ids.jsonl", R"({"input_ids": [5, 70000]})");
  EXPECT_EQ(RunForJson({"inspect", "--model", ".", "--data", "ids.jsonl"}).dump(),
            R"({"input_ids":[5,70000],"labels":[-100,70000]})");
}

TEST_F(ProgramTest, TrainsWithNoOptionsThenEvaluatesAndGenerates) {
  const Exit train = Run({"train", "--data", text_, "--out", "run", "--steps", "3"});
  ASSERT_EQ(train.status, 0) << train.err;
  for (const char* shown :
       {"parameters", "vocabulary", "memory", "tokens/s", "left", "bits per byte"}) {
    EXPECT_THAT(train.err, HasSubstr(shown));
  }
  EXPECT_TRUE(std::filesystem::exists(folder_ / "run/tokenizer.model"));

  const Tokenizer tokenizer = Tokenizer::Load(folder_ / "run");
  const Json eval = RunForJson({"eval", "--model", "run", "--data", text_, "--seq-len", "50"});
  const double loss = eval["loss"];
  const double tokens = eval["tokens"];
  EXPECT_EQ(tokens, tokenizer.Encode(MadeUpText(40)).size());
  EXPECT_DOUBLE_EQ(eval["perplexity"], std::exp(loss));
  EXPECT_NEAR(eval["bits_per_byte"], loss * tokens / std::log(2) / MadeUpText(40).size(), 1e-9);

  const Words generate = {"generate", "--model", "run", "--max-tokens", "5", "--temperature", "0"};
  const Json reply = RunForJson(generate + Words{"--prompt", "the"});
  ASSERT_EQ(reply["token_ids"].size(), 5);
  EXPECT_EQ(RunForJson(generate + Words{"--prompt", "<bos>the"}), reply);
  EXPECT_EQ(Run(generate + Words{"--prompt", "the"}).out,
            "the" + tokenizer.Decode(reply["token_ids"].get<std::vector<int32_t>>()) + "\n");
}

TEST_F(ProgramTest, TheHeldOutLossIsWhatEvalGives) {
  const std::string other = folder_.Write("other.txt", MadeUpText(9));
  const Json train = RunForJson(Train("run") + Words{"--steps", "2", "--val-data", other});
  const Json eval = RunForJson({"eval", "--model", "run", "--data", other});
  EXPECT_NEAR(train["val_bits_per_byte"], eval["bits_per_byte"], 1e-3);
}

TEST_F(ProgramTest, FlagsWinOverTheConfigFile) {
  folder_.Write(
      "run.toml",
      "\xEF\xBB\xBFsteps = 2\r\nlr = 0.25\r\nwarmup_steps = 0\r\nschedule = \"constant\"\r\n");
  EXPECT_EQ(RunForJson(Train("run") + Words{"--config", "run.toml", "--steps", "1"})["steps"], 1);
  EXPECT_EQ(ReadJsonFile(folder_ / "run/metrics.jsonl")["lr"], 0.25);

  folder_.Write("run.toml", "[train]\nepochs = 1_000\nlr = 0.5\n");
  EXPECT_EQ(RunForJson(Train("next") + Words{"--config", "run.toml", "--steps", "1"})["steps"], 1);
  EXPECT_EQ(ReadJsonFile(folder_ / "next/metrics.jsonl")["lr"], 0.5);
}

TEST_F(ProgramTest, ValuesArriveAsTyped) {
  text_ = folder_.Write("[a,b]", MadeUpText(40)).filename();
  RunForJson(Train("run") + Words{"--steps", "1"});
  const Words generate = {"generate", "--model", "run", "--max-tokens=0"};
  for (const std::string prompt : {"[[1122]]", "- item", "-- signed", "a=b", "\"quoted\"", ""}) {
    EXPECT_EQ(Run(generate + Words{"--prompt", prompt}).out, prompt + "\n");
  }
  EXPECT_EQ(RunForJson(generate + Words{"--prompt="})["text"], "");
}

TEST_F(ProgramTest, BenchAndGradcheckReportInJson) {
  const std::string arch = SourcePath("tests/fixtures/gemma1");
  const Json bench = RunForJson({"bench", "--arch", arch, "--batch-size", "1", "--seq-len", "8"});
  for (const char* key : {"tokens_per_second", "peak_memory_bytes", "fraction_of_peak"}) {
    EXPECT_GT(bench.at(key), 0);
  }
  const Json check = RunForJson({"gradcheck", "--arch", arch});
  EXPECT_EQ(check["passed"], true);
  ASSERT_EQ(check["checks"].size(), 2);
  EXPECT_GT(check["checks"][1]["errors"].at("layers.0.attention.query"), 0);
}

TEST_F(ProgramTest, BadInputGetsItsCauseAndOverwritesNothing) {
  folder_.Write("empty.txt", "");
  folder_.Write("binary.txt", std::string_view("\x7F"
                                               "ELF\0\0\1",
                                               7));
  folder_.Write("latin.txt", "one\ncaf\xE9\n");
  folder_.Write("broken.jsonl", "{\"text\": \"a\"}\n{\"text\": \n");
  folder_.Write("thesis/chapter.tex", "years of work");
  folder_.Write("typo.toml", "step = 3\n");
  const auto before = Snapshot(folder_.path());

  struct Case {
    Words arguments;
    int status;
    const char* cause;
  };
  const auto data = [](const char* file) { return Words{"train", "--out", "run", "--data", file}; };
  const Words good = data("text.txt");
  const std::vector<Case> cases = {
      {data("missing.txt"), 1, "missing.txt"},
      {data("empty.txt"), 1, "empty"},
      {data("binary.txt"), 1, "not UTF-8 text"},
      {data("latin.txt"), 1, "line 2"},
      {data("broken.jsonl"), 1, "line 2"},
      {good + Words{"--out", "thesis"}, 1, "chapter.tex"},
      {good + Words{"--out", "empty.txt"}, 1, "is a file"},
      {good + Words{"--tokenizer", "thesis"}, 1, "tokenizer.json"},
      {good + Words{"--arch", "thesis"}, 1, "config.json"},
      {good + Words{"--arch", "huge"}, 2, "nano"},
      {good + Words{"--steps", "0"}, 2, "--steps"},
      {good + Words{"--steps", "1", "--epochs", "1"}, 2, "--epochs"},
      {good + Words{"--lr", "nan"}, 2, "--lr"},
      {good + Words{"--val-fraction", "1"}, 2, "--val-fraction"},
      {good + Words{"--vocab-size", "10"}, 2, "--vocab-size"},
      {good + Words{"--micro-batch-tokens", "10"}, 2, "--seq-len"},
      {good + Words{"--dtype", "fp16"}, 2, "bf16"},
      {good + Words{"--config", "typo.toml"}, 2, "step"},
      {good + Words{"--out", "--json"}, 2, "--out needs a value"},
      {{"train", "--config", "lost.toml"}, 2, "lost.toml"},
      {good + Words{"--colour"}, 2, "--colour"},
      {{"train", "--data", "text.txt"}, 2, "--out"},
      {{"eval", "--model", "nowhere", "--data", "text.txt"}, 1, "nowhere"},
      {{"generate", "--model", "thesis"}, 1, "config.json"},
      {{"polish"}, 2, "polish"},
  };
  for (const auto& [arguments, status, cause] : cases) {
    const Exit exit = Run(arguments);
    EXPECT_EQ(exit.status, status) << exit.err;
    EXPECT_THAT(exit.err, HasSubstr(cause));
    EXPECT_EQ(std::ranges::count(exit.err, '\n'), 1) << exit.err;
    EXPECT_EQ(exit.out, "");
    ASSERT_TRUE(Snapshot(folder_.path()) == before) << exit.err;
  }
}

TEST_F(ProgramTest, AStopSignalSavesAtAStepBoundaryEvenIfNobodyReadsTheLog) {
  const Words train = Words{Program()} + Train("run") + Words{"--steps", "100000"};
  const Words to_dead_pipe = {"bash", "-c", R"(exec > >(:) 2>&1; wait $!; exec "$@")", "bash"};
  int64_t steps = 0;
  for (const Words& command : {train, to_dead_pipe + train}) {
    for (const int signal : {SIGTERM, SIGINT, SIGUSR1, SIGHUP}) {
      const pid_t child = Spawn(Words{"env", "--default-signal"} + command);
      AwaitSteps(child, "run", steps + 2);
      kill(child, signal);
      kill(child, signal);  // As from `timeout`, which also signals the process's group.
      ASSERT_EQ(Wait(child).status, 128 + signal);
      steps = std::ranges::count(ReadFile(folder_ / "run/metrics.jsonl"), '\n');
      EXPECT_TRUE(std::filesystem::exists(folder_ /
                                          Format("run/checkpoints/step-{:08}.safetensors", steps)));
      EXPECT_THAT(ReadFile(folder_ / "run/report.html"), HasSubstr("Stopped at step"));
    }
  }
  const Exit generated = Run({"generate", "--model", "run", "--max-tokens", "1"});
  EXPECT_EQ(generated.status, 0);
  EXPECT_THAT(generated.err, HasSubstr(Format("step-{:08}.safetensors is used", steps)));

  const pid_t child = Spawn(Words{"nohup"} + train);
  AwaitSteps(child, "run", steps + 2);
  kill(child, SIGHUP);
  kill(child, SIGTERM);
  EXPECT_EQ(Wait(child).status, 128 + SIGTERM);
  EXPECT_EQ(
      Wait(Spawn(to_dead_pipe + Words{Program()} + Train("short") + Words{"--steps", "2"})).status,
      0);
}

TEST_F(ProgramTest, ALogNeverLandsInAnotherFileAndMayLieInTheRunsFolder) {
  const auto train = [&](const std::string& out, const std::string& redirection) {
    const Words shell = {"sh", "-c", R"(exec "$@" )" + redirection, "sh", Program()};
    EXPECT_EQ(Wait(Spawn(shell + Train(out) + Words{"--steps", "3"})).status, 0) << redirection;
    return Outcome(folder_ / out);
  };
  std::filesystem::create_directory(folder_ / "logged");
  const std::string expected = train("logged", "2>logged/progress");
  EXPECT_EQ(ReadJsonFile(folder_ / "logged/lapidary_run.json")["facts"]["command"].back(), "3");
  EXPECT_TRUE(train("closed", "2>&-") == expected);
  EXPECT_TRUE(train("all closed", "<&- >&- 2>&-") == expected);
}

TEST_F(ProgramTest, AnAdapterIsMeasuredAndTunedFurtherOverItsCompressedBase) {
  const Words data = {"--data", text_, "--seq-len", "8"};
  RunForJson(Words{"train", "--steps", "1", "--out", "base"} + data);
  const Words tune = Words{"finetune", "--steps", "1", "--lora-rank", "2"} + data;
  RunForJson(tune + Words{"--model", "base", "--base-dtype", "q4_0", "--out", "first"});
  const auto loss = [&](const Words& more) {
    return RunForJson(Words{"eval", "--model", "first"} + data + more)["loss"];
  };
  EXPECT_EQ(loss({}), loss({"--base-dtype", "q4_0"}));
  EXPECT_NE(loss({}), loss({"--base-dtype", "none"}));

  const auto tuned_over = [&](const std::string& out, const Words& more) {
    RunForJson(tune + Words{"--model", "first", "--out", out} + more);
    return ReadJsonFile(folder_ / out / "lapidary_run.json")["facts"].value("base_dtype", "");
  };
  EXPECT_EQ(tuned_over("second", {}), "q4_0");
  EXPECT_EQ(tuned_over("second", {}), "q4_0");
  EXPECT_EQ(tuned_over("plain", {"--base-dtype", "none", "--base-model", "base"}), "");
  EXPECT_EQ(tuned_over("plain", {}), "");
}

TEST_F(ProgramTest, InputPastALimitIsRefusedAtOnce) {
  const auto refusal = [&](const std::string& config) {
    folder_.Write("arch/config.json", config);
    if (config.empty())
      std::filesystem::resize_file(folder_ / "arch/config.json", int64_t{1} << 33);
    return Run({"train", "--data", text_, "--out", "run", "--arch", "arch"}).err;
  };
  EXPECT_THAT(refusal(""), HasSubstr("the limit is 256"));
  EXPECT_THAT(refusal(std::string(1 << 20, '[')), HasSubstr("128 levels"));
  EXPECT_THAT(refusal(R"({"model_type": "llama", "num_hidden_layers": 100000000})"),
              HasSubstr("num_hidden_layers"));
  EXPECT_THAT(
      refusal(
          R"({"model_type": "llama", "hidden_size": 32768, "intermediate_size": 262144, "num_hidden_layers": 200})"),
      HasSubstr("does not fit"));
}

using SlowProgramTest = ProgramTest;

// Most kills come soon after a new step, as it is being saved, and the rest while the program
// starts.
TEST_F(SlowProgramTest, TwoHundredKillsLeaveTheSameFinalWeights) {
  const Words options = {"--steps",   "2000", "--save-every", "2",
                         "--threads", "1",    "--dropout",    "0.1"};
  RunForJson(Train("unbroken") + options);
  const std::filesystem::path metrics = folder_ / "killed/metrics.jsonl";
  int kills = 0;
  for (uint64_t attempt = 0; kills < 200; ++attempt) {
    const int64_t steps =
        std::filesystem::exists(metrics) ? std::ranges::count(ReadFile(metrics), '\n') : 0;
    const pid_t child = Start(Train("killed") + options);
    const bool while_starting = attempt < 10 || attempt % 4 == 0;
    if (!while_starting) AwaitSteps(child, "killed", steps + 1);
    std::this_thread::sleep_for(
        std::chrono::microseconds(Random(1).Below(while_starting ? 30000 : 4000, attempt)));
    kill(child, SIGKILL);
    const Exit exit = Wait(child);
    ASSERT_TRUE(exit.status == -SIGKILL || exit.status == 0) << exit.err;
    ASSERT_THAT(exit.err, ::testing::Not(HasSubstr("warning")));
    kills += exit.status == -SIGKILL ? 1 : 0;
  }
  RunForJson(Train("killed") + options);
  EXPECT_TRUE(Outcome(folder_ / "killed") == Outcome(folder_ / "unbroken"));
}

}  // namespace
}  // namespace lapidary::testing
