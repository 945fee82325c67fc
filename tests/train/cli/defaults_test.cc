// Default options lose no work, leak no data and give no wrong result.

#include <csignal>

#include "tests/train/cli/program.h"
#include "util/format.h"
#include "util/io/file.h"

namespace lapidary::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

class DefaultsTest : public ProgramTest {
 protected:
  void ExpectRefusal(const Words& arguments, const std::string& cause) const {
    const Exit exit = Run(arguments);
    EXPECT_EQ(exit.status, 1) << arguments[0];
    EXPECT_THAT(exit.err, HasSubstr(cause)) << arguments[0];
  }

  // A small model, in which a token is a byte.
  Words TrainOnChats(const std::string& name, const std::string& records, int steps = 1,
                     const std::string& chat_template = "default") const {
    return Words{"train", "--data", folder_.Write(name, records), "--out", "model"} +
           Words{"--tokenizer", SourcePath("tests/fixtures/chat"), "--chat-template",
                 chat_template} +
           Words{"--arch",         SourcePath("tests/fixtures/version1"),
                 "--val-fraction", "0",
                 "--steps",        std::to_string(steps)};
  }

  Json Generated(const std::string& model, const Words& options = {}) const {
    return RunForJson(Words{"generate", "--model", model, "--prompt", "Hi", "--max-tokens", "24"} +
                      options)["token_ids"];
  }

  Exit Converse(const std::string& lines, const std::string& options) const {
    folder_.Write("lines", lines);
    return Wait(Spawn({"sh", "-c", "exec \"$0\" chat " + options + " <lines", Program()}));
  }

  static constexpr const char* kTwoChats =
      R"({"system": "Be brief.", "prompt": "Grass?", "completion": "green"}
{"system": "Be brief.", "prompt": "Snow?", "completion": "white"})";
};

TEST_F(DefaultsTest, NoSampleIsPrintedWhereALogMayBeInTheFolder) {
  int steps = 0;
  const auto train = [&] { return Run(TrainOnChats("chats.jsonl", kTwoChats, ++steps)).err; };
  EXPECT_THAT(train(), HasSubstr("a sample:"));
  for (const char* name : {"out.txt", "output", ".log"}) {
    const std::filesystem::path log = folder_.Write(Format("model/{}", name), "");
    EXPECT_THAT(train(), AllOf(HasSubstr("saved"), Not(HasSubstr("a sample:")))) << name;
    std::filesystem::remove(log);
  }
}

TEST_F(DefaultsTest, AFinishedRunThatHasGoneOnSaysWhichWeightsItGives) {
  const Words generate = {"generate", "--model", "run", "--max-tokens", "1"};
  RunForJson(Train("run") + Words{"--steps", "2"});
  EXPECT_THAT(Run(generate).err, Not(HasSubstr("has gone on")));
  const pid_t child = Start(Train("run") + Words{"--steps", "100000", "--json"});
  AwaitSteps(child, "run", 5);
  kill(child, SIGTERM);
  Wait(child);
  EXPECT_THAT(Run(generate).err, HasSubstr("has gone on since it finished step 2"));
}

TEST_F(DefaultsTest, ARuinedRunIsRefusedWithItsCause) {
  ExpectRefusal(
      {"train", "--data", text_, "--out", "ruined", "--seq-len", "24", "--steps", "6", "--lr", "1"},
      "made the model worse");
  for (const Words& command :
       {Words{"generate"}, Words{"export", "--out", "exported"}, Words{"eval", "--data", text_},
        Words{"finetune", "--data", text_, "--out", "tuned"}})
    ExpectRefusal(command + Words{"--model", "ruined"}, "failed: training made the model worse");
  EXPECT_THAT(Converse("", "--model ruined").err, HasSubstr("made the model worse"));
  const Exit named = Run({"generate", "--model", "ruined/checkpoints/step-00000006.safetensors"});
  EXPECT_EQ(named.status, 0);
  EXPECT_THAT(named.err, HasSubstr("is from a run that failed"));

  ExpectRefusal(Train("diverged") + Words{"--steps", "90", "--save-every", "1", "--lr", "100",
                                          "--weight-decay", "10"},
                "diverged at step");
  ExpectRefusal({"generate", "--model", "diverged"}, "failed: training diverged");
}

TEST_F(DefaultsTest, AnAdapterOutlivesMoreStepsOfItsBase) {
  RunForJson(Train("base") + Words{"--steps", "2"});
  RunForJson({"finetune", "--model", "base", "--data", text_, "--out", "tuned", "--lora-rank", "2",
              "--steps", "2"});
  const Words evaluate = {"eval", "--model", "tuned", "--data", text_};
  const Json before = RunForJson(evaluate);
  const std::string weights = ReadFile(folder_ / "base/model.safetensors");
  RunForJson(Train("base") + Words{"--steps", "8"});
  ASSERT_NE(ReadFile(folder_ / "base/model.safetensors"), weights);
  EXPECT_EQ(RunForJson(evaluate), before);
}

TEST_F(DefaultsTest, ConfigurationsAreMixedOnlyIfEachIsNamed) {
  for (const char* file : {"split/main/train", "split/main/test", "split/other/train",
                           "split/other/test", "card/main/train", "card/other/train"})
    folder_.Write(Format("{}.jsonl", file), Format(R"({{"text": "in {}"}})", file));
  folder_.Write("card/README.md",
                "---\nconfigs:\n- config_name: main\n- config_name: \"other\"\n---\n");
  RunForJson(Train("model") + Words{"--steps", "1"});
  for (const std::string root : {"split", "card"}) {
    const Words evaluate = {"eval", "--model", "model", "--data"};
    ExpectRefusal(evaluate + Words{root}, Format("({0}/main, {0}/other)", root));
    RunForJson(evaluate + Words{root + "/main", root + "/other"});
    RunForJson(evaluate + Words{root, "--exclude", "other"});
  }
}

TEST_F(DefaultsTest, ASeparatorMayHaveEscapes) {
  RunForJson(Train("model") + Words{"--steps", "1"});
  const auto score = [&](const std::string& text, const std::string& separator) {
    return RunForJson({"eval", "--model", "model", "--data", folder_.Write("parts.txt", text),
                       "--document-separator", separator});
  };
  const Json divided = score("one|two", "|");
  EXPECT_EQ(score("one\n\ntwo", R"(\n\n)"), divided);
  EXPECT_EQ(score(R"(one\newpagetwo)", R"(\newpage)"), divided);
}

TEST_F(DefaultsTest, ALongNanoSuitsOllama) {
  RunForJson({"train", "--data", text_, "--out", "model", "--seq-len", "600", "--steps", "1"});
  EXPECT_THAT(RunForJson({"export", "--model", "model", "--out", "model.gguf"})["warnings"].dump(),
              Not(HasSubstr("Ollama")));
}

TEST_F(DefaultsTest, AnExportIsPromptedAsItsRunIs) {
  RunForJson(TrainOnChats("chats.jsonl", kTwoChats));
  RunForJson({"export", "--model", "model", "--out", "exported"});
  ASSERT_NE(Generated("model"), Generated("model", {"--raw"}));
  ASSERT_NE(Generated("model"), Generated("model", {"--system", ""}));
  for (const Words& options : {Words{}, Words{"--system", ""}, Words{"--system", "Be long."}})
    EXPECT_EQ(Generated("exported", options), Generated("model", options));
  const auto loss = [&](const char* model) {
    return RunForJson({"eval", "--model", model, "--system", "", "--data",
                       folder_.Write("one.csv", "prompt,response\nQ,A")});
  };
  EXPECT_EQ(loss("exported"), loss("model"));

  // A run that was stored with no facts is known by its template.
  const Json as_chat = Generated("model", {"--system", ""});
  Json run = ReadJsonFile(folder_ / "model/lapidary_run.json");
  run.erase("facts");
  WriteJsonFile(folder_ / "model/lapidary_run.json", run);
  EXPECT_EQ(Generated("model"), as_chat);
}

TEST_F(DefaultsTest, AnEmptySystemPromptAsksForAChatAndAnEmptyLineGetsAnAnswer) {
  RunForJson(Train("model") + Words{"--steps", "1"});
  ASSERT_NE(Generated("model"), Generated("model", {"--chat"}));
  EXPECT_EQ(Generated("model", {"--system", ""}), Generated("model", {"--chat"}));
  EXPECT_EQ(Converse("\n", "--model model --json").out,
            ToJsonLine({{"error", "the message is empty"}}));
}

TEST_F(DefaultsTest, AReplyHasRoomToReason) {
  RunForJson(TrainOnChats("chats.jsonl", kTwoChats, 1,
                          SourcePath("tests/fixtures/chat/habits/thinking.jinja")) +
             Words{"--seq-len", "700"});
  const Json reply =
      RunForJson({"generate", "--model", "model", "--prompt", "Hi", "--temperature", "0"});
  EXPECT_GT(reply["token_ids"].size(), 512U);
  EXPECT_GT(ParseJson(Converse("Hi\n", "--model model --json --temperature 0").out, "")["token_ids"]
                .size(),
            512U);
}

TEST_F(DefaultsTest, OtherCommandsReadATableAsTheRunDid) {
  RunForJson(TrainOnChats("table.csv", "ticket,team\nLate,post\n,\nBroken,repair\n") +
             Words{"--prompt-column", "ticket", "--response-column", "team"});
  RunForJson({"export", "--model", "model", "--out", "exported", "--data", "table.csv"});
  RunForJson({"eval", "--model", "model", "--data", "table.csv", "--task", "match", "--predictions",
              "out.jsonl"});
  EXPECT_THAT(ReadFile(folder_ / "out.jsonl"), HasSubstr(R"("index":2)"));
}

TEST_F(DefaultsTest, ATaskThatTheRunHasLearntIsNamedAsTheCause) {
  RunForJson(TrainOnChats("chats.jsonl", kTwoChats));
  const std::string_view chats = kTwoChats;
  const Words resume =
      TrainOnChats("chats.jsonl", kTwoChats, 2) +
      Words{"--task-data", folder_.Write("quiz.jsonl", chats.substr(0, chats.find('\n')))};
  ExpectRefusal(resume, "--task-data has questions that are in the data");
  RunForJson(resume + Words{"--allow-changed-data", "--task-max-tokens", "2"});
}

TEST_F(DefaultsTest, AResumeRemovesSamplesThatWereSavedUnasked) {
  const std::filesystem::path stored = SourcePath("tests/fixtures/version1");
  std::filesystem::copy(stored / "run", folder_ / "run", std::filesystem::copy_options::recursive);
  folder_.Write("run/history.jsonl", ToJsonLine({{"step", 2}, {"sample", "a secret"}}));
  folder_.Write("run/tensorboard/events.out.tfevents.1", "a secret");
  RunForJson({"train", "--data", stored / "text.txt", "--arch", stored, "--out", "run", "--seq-len",
              "16", "--batch-size", "2", "--steps", "6"});
  for (const auto& file : std::filesystem::recursive_directory_iterator(folder_ / "run")) {
    if (!file.is_regular_file()) continue;
    EXPECT_EQ(ReadFile(file).find("a secret"), std::string::npos) << file;
  }
}

}  // namespace
}  // namespace lapidary::testing
