#include "tests/support/encoded_files.h"
#include "tests/train/cli/program.h"
#include "util/format.h"

// Whole jobs on the files that users have.
namespace lapidary::testing {
namespace {

using ::testing::HasSubstr;

class DataProgramTest : public ProgramTest {
 protected:
  void SetUp() override { ASSERT_EQ(Run(Train("base") + Words{"--steps", "1"}).status, 0); }

  static std::string Pairs(int first, int count) {
    std::string lines;
    for (int number = first; number < first + count; ++number)
      lines += Format("{{\"prompt\": \"{}\", \"completion\": \"{}\"}}\n", number, 2 * number);
    return lines;
  }

  Exit Finetune(const std::string& out, const Words& more) const {
    return Run(Words{"finetune", "--model", "base", "--lora-rank", "2", "--seq-len", "128",
                     "--steps", "2", "--out", out} +
               more);
  }

  // The program, with what the shell command prints as its standard input.
  Exit Piped(const std::string& command, const Words& arguments) const {
    return Wait(Spawn(Words{"sh", "-c", command + R"( | "$0" "$@")", Program()} + arguments));
  }
};

TEST_F(DataProgramTest, ACompressedTextTrainsTheSameModel) {
  text_ = folder_.Write("text.txt.zst", ZstdCompressed(ReadFile(text_)));
  ASSERT_EQ(Run(Train("packed") + Words{"--steps", "1"}).status, 0);
  EXPECT_TRUE(Outcome(folder_ / "packed") == Outcome(folder_ / "base"));
}

TEST_F(DataProgramTest, AHubFolderOfParquetTrainsTheSameAdapter) {
  if (!HasReaderModules()) GTEST_SKIP() << "this build has no Parquet module";
  const std::filesystem::path fixtures = SourcePath("tests/fixtures/data");
  folder_.Write("set/README.md", "# Chats\n");
  folder_.Write("set/data/train-00000-of-00001.parquet", ReadFile(fixtures / "chats-zstd.parquet"));
  folder_.Write("set/data/test-00000-of-00001.parquet", ReadFile(fixtures / "types.parquet"));
  EXPECT_THAT(Finetune("shards", {"--data", "set"}).err, HasSubstr("test-00000-of-00001.parquet"));
  ASSERT_EQ(Finetune("lines", {"--data", fixtures / "chats.jsonl"}).status, 0);
  EXPECT_TRUE(Outcome(folder_ / "shards") == Outcome(folder_ / "lines"));
}

TEST_F(DataProgramTest, ATasksQuestionsAreNotTrainedOn) {
  folder_.Write("set/lessons.jsonl", Pairs(0, 13));
  folder_.Write("set/quiz.jsonl", Pairs(12, 4));
  const Words data = {"--data", "set", "--val-fraction", "0", "--task-data"};
  EXPECT_THAT(Finetune("quiz", data + Words{"set/quiz.jsonl"}).err, HasSubstr("12 training"));
  EXPECT_THAT(Finetune("all", data + Words{"set"}).err,
              ::testing::AllOf(HasSubstr("17 training"), HasSubstr("memorised")));
}

TEST_F(DataProgramTest, ATaskAsksOnlyForRepliesThatAreGood) {
  folder_.Write("a.jsonl", Pairs(1, 2) + R"({"prompt": "3", "completion": "7", "label": false}
      {"messages": [{"role": "user", "content": "4"},
                    {"role": "assistant", "content": "9", "loss": false}]})");
  const Json score = RunForJson(
      {"eval", "--model", "base", "--task", "match", "--seq-len", "64", "--data", "a.jsonl"});
  EXPECT_EQ(score.at("questions"), 2);
}

// The fixture is a run that was stopped half-way, on a folder with splits and copies. It must never
// be made again.
TEST_F(DataProgramTest, AStoredRunKeepsTheSplitThatItBeganWith) {
  const std::filesystem::path fixture = SourcePath("tests/fixtures/plain_split");
  std::filesystem::copy(fixture / "run", folder_ / "run", std::filesystem::copy_options::recursive);
  const Words train = {
      "train",     "--data", fixture / "data", "--arch", SourcePath("tests/fixtures/version1"),
      "--seq-len", "16",     "--batch-size",   "2",      "--out",
      "run",       "--steps"};
  EXPECT_THAT(Run(train + Words{"6"}).err, HasSubstr("3 of 6 steps are done"));
  std::ifstream recorded(fixture / "run/metrics.jsonl");
  std::ifstream resumed(folder_ / "run/metrics.jsonl");
  const auto loss = [](std::istream& lines) {
    std::string line;
    std::getline(lines, line);
    return ParseJson(line, "metrics.jsonl").at("loss").get<double>();
  };
  for (int step = 0; step < 6; ++step) EXPECT_NEAR(loss(resumed), loss(recorded), 1e-4) << step;
  EXPECT_THAT(Run(train + Words{"7"}).err, HasSubstr("6 of 7 steps are done"));
}

TEST_F(DataProgramTest, EvalGivesChatsTheRunsSystemPrompt) {
  folder_.Write("with.csv",
                "system,prompt,completion\nDouble it.,1,2\nDouble it.,2,4\nDouble it.,3,6\n");
  folder_.Write("without.jsonl", Pairs(1, 3));
  ASSERT_EQ(Finetune("run", {"--data", "with.csv"}).status, 0);
  const Words eval = {"eval", "--model", "run", "--data"};
  const Json expected = RunForJson(eval + Words{"with.csv"});
  EXPECT_EQ(RunForJson(eval + Words{"without.jsonl"}), expected);
  EXPECT_NE(RunForJson(eval + Words{"without.jsonl", "--system", ""}), expected);
}

TEST_F(DataProgramTest, AnAdaptersCheckpointOutlastsItsRun) {
  const std::string checkpoint = "base/checkpoints/step-00000001.safetensors";
  const Words data = {"--data", folder_.Write("a.jsonl", Pairs(1, 3))};
  ASSERT_EQ(Finetune("run", data + Words{"--model", checkpoint}).status, 0);
  const Words eval = Words{"eval", "--model", "run"} + data;
  const Json before = RunForJson(eval);
  ASSERT_EQ(Run(Train("base") + Words{"--steps", "4", "--save-every", "1"}).status, 0);
  ASSERT_FALSE(std::filesystem::exists(folder_ / checkpoint));
  EXPECT_EQ(RunForJson(eval), before);
}

TEST_F(DataProgramTest, ARunGoesOnWithOtherDataOnlyWhenAsked) {
  const Words data = {"--data", folder_.Write("a.jsonl", Pairs(10, 8))};
  ASSERT_EQ(Finetune("run", data).status, 0);
  folder_.Write("a.jsonl", Pairs(11, 8));
  const Words longer = data + Words{"--steps", "3"};
  EXPECT_THAT(Finetune("run", longer).err, HasSubstr("add --allow-changed-data"));
  EXPECT_EQ(Finetune("run", longer + Words{"--allow-changed-data", "--seed", "1"}).status, 1);
  EXPECT_THAT(Finetune("run", longer + Words{"--allow-changed-data"}).err,
              HasSubstr("2 of 3 steps are done"));
  EXPECT_EQ(Finetune("run", longer).status, 0);
}

TEST_F(DataProgramTest, StandardInputIsReadLikeAFileExceptByARun) {
  folder_.Write("a.jsonl", Pairs(1, 2));
  folder_.Write("a.gz", Gzipped("prompt,completion\n1,2\n2,4\n"));
  for (const Words& command : {Words{"inspect", "--data"}, Words{"eval", "--data"},
                               Words{"eval", "--task", "match", "--seq-len", "64", "--data"},
                               Words{"generate", "--max-tokens", "2", "--prompts"}}) {
    const Words rest = {"--model", "base", "--json"};
    const Exit expected = Run(command + Words{"a.jsonl"} + rest);
    ASSERT_EQ(expected.status, 0) << expected.err;
    EXPECT_EQ(Piped("cat a.jsonl", command + Words{"-"} + rest).out, expected.out);
    EXPECT_EQ(Piped("cat a.gz", command + Words{"/dev/stdin"} + rest).out, expected.out);
  }
  EXPECT_THAT(Piped("cat a.jsonl", {"train", "--data", "-", "--out", "run"}).err,
              HasSubstr("save it to a file"));
}

TEST_F(DataProgramTest, NoNameOrTextInAFileCanCommandTheTerminal) {
  const std::string record =
      R"({"\u001b[2J\u009b": 1, "prompt": "\u001b[2J\u009b", "response": "a"})";
  folder_.Write("set/\x1B[2J\xC2\x9B\x9B.jsonl", record);
  folder_.Write("role.jsonl", R"({"messages": [{"role": "\u009b2J", "content": "a"}]})");
  for (const char* data : {"set", "role.jsonl"}) {
    const Exit exit = Run({"inspect", "--model", "base", "--seq-len", "99", "--data", data});
    EXPECT_THAT(exit.err, HasSubstr("\\u009b"));
    EXPECT_EQ((exit.out + exit.err).find_first_of("\x1B\x9B"), std::string::npos) << exit.err;
  }
}

TEST_F(DataProgramTest, EveryTextFileMayBeUtf16) {
  const Words inspect = {"inspect", "--model", "base", "--json"};
  folder_.Write("a.jsonl", "{\"prompt\": \"café\", \"completion\": \"🌳\"}\n");
  folder_.Write("a.jinja", "{% for m in messages %}é{{ m.content }}<eos>\n{% endfor %}");
  const Exit expected = Run(inspect + Words{"--data", "a.jsonl", "--chat-template", "a.jinja"});
  ASSERT_EQ(expected.status, 0) << expected.err;
  folder_.Write("b.txt", Utf16(u"prompt\tcompletion\r\ncafé\t🌳\r\n"));
  folder_.Write("b.jinja", Utf16(u"{% for m in messages %}é{{ m.content }}<eos>\r\n{% endfor %}"));
  folder_.Write("b.toml", Utf16(u"data = 'b.txt'\r\nchat-template = 'b.jinja'\r\n", true));
  EXPECT_EQ(Run(inspect + Words{"--config", "b.toml"}).out, expected.out);
}

}  // namespace
}  // namespace lapidary::testing
