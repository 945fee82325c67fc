#include "tests/train/cli/program.h"
#include "util/text/text_reader.h"

namespace lapidary::testing {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;

class EvaluationTest : public ProgramTest {
 protected:
  std::string sums_ = folder_.Write("sums.jsonl", R"({"question": "opal", "answer": "so\n#### 7"}
{"question": "stone", "answer": "then\n#### 1,200"})");
  std::string choices_ = folder_.Write("choices.csv", R"(prompt,choices,label
stone,"[""cuts the"", ""zq""]",0
opal,"[""x"", ""wheel""]",1
)");
};

TEST_F(EvaluationTest, ATaskDuringTrainingChangesNoWeightAndAgreesWithEval) {
  const Words options = {"--steps",   "4",   "--eval-every", "2",
                         "--dropout", "0.1", "--dtype",      "fp32"};
  RunForJson(Train("plain") + options);
  const Json trained = RunForJson(Train("asked") + options + Words{"--task-data", choices_});
  EXPECT_EQ(ReadFile(folder_ / "asked/model.safetensors"),
            ReadFile(folder_ / "plain/model.safetensors"));
  const std::vector<std::string> metrics = ReadLines(folder_ / "asked/metrics.jsonl");
  EXPECT_THAT(metrics[0], ::testing::Not(HasSubstr("task_accuracy")));
  EXPECT_THAT(metrics[1], HasSubstr("task_accuracy"));

  const Words eval = {"eval",   "--model", "asked", "--data",
                      choices_, "--dtype", "fp32",  "--predictions"};
  const Json figures = RunForJson(eval + Words{"out.jsonl"});
  EXPECT_EQ(figures["accuracy"], trained["task_accuracy"]);
  EXPECT_EQ(figures["questions"], 2);
  EXPECT_TRUE(figures.contains("accuracy_norm_stderr"));
  RunForJson(eval + Words{"out.jsonl", "--limit", "1"});
  EXPECT_EQ(ReadLines(folder_ / "out.jsonl").size(), 1);
  EXPECT_THAT(Run(eval + Words{sums_}).err, HasSubstr("holds something else"));
  EXPECT_EQ(ReadLines(sums_).size(), 2);

  EXPECT_THAT(Run(Train("bad") + Words{"--task-data", text_}).err, HasSubstr("running text"));
  EXPECT_FALSE(std::filesystem::exists(folder_ / "bad"));
}

TEST_F(EvaluationTest, GenerateTakesAFileOfPrompts) {
  RunForJson(Train("model") + Words{"--steps", "1"});
  const Words generate = {"generate",     "--model", "model",   "--temperature", "0",
                          "--max-tokens", "5",       "--dtype", "fp32",          "--json"};
  EXPECT_EQ(
      Run(generate + Words{"--prompts", folder_.Write("prompts.txt", "opal\nthe wheel\n")}).out,
      Run(generate + Words{"--prompt", "opal"}).out +
          Run(generate + Words{"--prompt", "the wheel"}).out);
  EXPECT_THAT(Run(generate + Words{"--kv-dtype", "int8"}).err, HasSubstr("multiple of 32"));
  EXPECT_THAT(Wait(Spawn(Words{"env", "LAPIDARY_TRACE=1", Program()} + generate)).err,
              HasSubstr("\nPagedAttention query=fp32[1,"));
}

using SlowEvaluationTest = EvaluationTest;

TEST_F(SlowEvaluationTest, MatchShowsWhatFineTuningTaught) {
  RunForJson({"train", "--data", text_, "--out", "base", "--steps", "1", "--seq-len", "64"});
  const Json tuned = RunForJson({"finetune", "--model", "base", "--data", sums_, "--out", "tuned",
                                 "--steps", "60", "--batch-size", "2", "--lr", "0.003",
                                 "--val-fraction", "0", "--task-data", sums_});
  EXPECT_EQ(tuned["task_accuracy"], 1);
  const Words eval = {"eval", "--model", "tuned", "--baseline",
                      "base", "--task",  "match", "--data"};
  EXPECT_THAT(Run(eval + Words{sums_}).out,
              ContainsRegex("accuracy +0.0000 .* 1.0000 .*\\+1.0000"));

  const std::string bare = folder_.Write("bare.tsv", "question\tanswer\nopal\t8\nstone\t1200\n");
  EXPECT_EQ(RunForJson(eval + Words{bare})["accuracy"], 0);
  EXPECT_EQ(
      RunForJson(eval + Words{bare, "--pattern", "#### (.*)", "--kv-dtype", "fp8"})["accuracy"],
      0.5);
}

}  // namespace
}  // namespace lapidary::testing
