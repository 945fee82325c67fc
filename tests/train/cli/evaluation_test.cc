#include <sstream>

#include "tests/train/cli/program.h"
#include "util/records/text_reader.h"

namespace lapidary::testing {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

class EvaluationTest : public ProgramTest {
 protected:
  static std::vector<Json> JsonLines(const Exit& exit) {
    EXPECT_EQ(exit.status, 0) << exit.err;
    std::vector<Json> lines;
    std::istringstream stream(exit.out);
    for (std::string line; std::getline(stream, line);) lines.push_back(ParseJson(line, "stdout"));
    return lines;
  }

  Exit Chat(const std::string& input, const Words& options) const {
    folder_.Write("input", input);
    return Wait(Spawn(Words{"sh", "-c", R"("$0" chat --json "$@" <input)", Program()} + options));
  }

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
  EXPECT_THAT(metrics[0], Not(HasSubstr("task_accuracy")));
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
  std::vector<Json> alone = {RunForJson(generate + Words{"--prompt", "opal"}),
                             {{"text", ""}, {"token_ids", Json::array()}, {"stopped", false}},
                             RunForJson(generate + Words{"--prompt", "the wheel"})};
  for (size_t index = 0; index < alone.size(); ++index) alone[index]["index"] = index;
  EXPECT_EQ(JsonLines(Run(generate +
                          Words{"--prompts", folder_.Write("prompts.txt", "opal\n\nthe wheel\n")})),
            alone);
  EXPECT_EQ(Run(generate).err.find("sampling"), std::string::npos);
  EXPECT_THAT(Run(generate + Words{"--temperature", "0.5"}).err,
              HasSubstr("sampling at temperature 0.5"));
  EXPECT_THAT(Run(generate).err, Not(HasSubstr("far past")));
  EXPECT_THAT(Run(generate + Words{"--prompt", MadeUpText(20)}).err, HasSubstr("far past"));
  EXPECT_THAT(Run({"eval", "--model", "model", "--data", text_, "--seq-len", "200"}).err,
              HasSubstr("far past"));
  EXPECT_THAT(Run(generate + Words{"--kv-dtype", "int8"}).err, HasSubstr("multiple of 32"));
  EXPECT_THAT(Wait(Spawn(Words{"env", "LAPIDARY_TRACE=1", Program()} + generate)).err,
              HasSubstr("\nPagedAttention query=fp32[1,"));
}

TEST_F(EvaluationTest, AChatGoesOnAfterALineThatItRefuses) {
  RunForJson(Train("model") + Words{"--steps", "1"});
  const Words options = {"--model",      "model", "--seq-len",     "96",
                         "--max-tokens", "3",     "--temperature", "0"};
  const std::vector<Json> plain = JsonLines(Chat("opal\nwheel\n", options));
  const std::vector<Json> broken =
      JsonLines(Chat("opal\ncaf\xE9\n" + std::string(999, '%') + "\nwheel\n", options));
  ASSERT_EQ(broken.size(), 4);
  EXPECT_THAT(broken[1].value("error", ""), HasSubstr("UTF-8"));
  EXPECT_THAT(broken[2].value("error", ""), HasSubstr("--seq-len"));
  EXPECT_EQ(plain, (std::vector{broken[0], broken[3]}));
}

using SlowEvaluationTest = EvaluationTest;

TEST_F(SlowEvaluationTest, ARunIsPromptedAndEvaluatedAsItWasTrained) {
  RunForJson({"train", "--data", text_, "--out", "base", "--steps", "1", "--seq-len", "64"});
  const std::string data =
      folder_.Write("tickets.csv", "system,body,team\nsort,opal,wheel\nsort,stone,cuts\n");
  RunForJson({"finetune", "--model", "base", "--data", data, "--val-data", data, "--out", "tuned",
              "--prompt-column", "body", "--response-column", "team", "--steps", "60",
              "--batch-size", "2", "--lr", "0.003"});
  const Words generate = {"generate", "--model",      "tuned", "--temperature",
                          "0",        "--max-tokens", "9",     "--json"};
  for (const std::string& file : {data, folder_.Write("new.csv", "body\nopal\nstone\n").string()}) {
    const std::vector<Json> results = JsonLines(Run(generate + Words{"--prompts", file}));
    ASSERT_EQ(results.size(), 2);
    EXPECT_EQ(results[0]["text"], "wheel");
    EXPECT_EQ(results[1]["text"], "cuts");
  }

  // Many hot draws show any change in the prompt.
  const Words hot = {"--model", "tuned", "--temperature", "4", "--max-tokens", "8"};
  std::string lines;
  for (int line = 0; line < 24; ++line) lines += "the\n";
  const std::string prompts = folder_.Write("prompts.txt", lines);
  const auto draw = [&](const Words& more) {
    return JsonLines(Run(Words{"generate", "--json", "--prompts", prompts} + hot + more));
  };
  EXPECT_EQ(draw({}), draw({"--chat", "--system", "sort"}));
  EXPECT_NE(draw({}), draw({"--system", ""}));
  EXPECT_NE(draw({"--raw"}), draw({"--system", ""}));
  EXPECT_EQ(Chat(lines, hot).out, Chat(lines, hot + Words{"--system", "sort"}).out);
  EXPECT_NE(Chat(lines, hot).out, Chat(lines, hot + Words{"--system", ""}).out);

  const Words eval = {"eval", "--model", "tuned"};
  EXPECT_EQ(RunForJson(eval + Words{"--task", "match"})["accuracy"], 1);
  EXPECT_EQ(RunForJson(eval + Words{"--data", sums_, "--task", "match"})["questions"], 2);
  EXPECT_EQ(Run({"eval", "--model", "base"}).status, 2);
  const std::string choice = folder_.Write(
      "choice.jsonl",
      R"({"system": "sort", "prompt": "opal", "choices": ["wheel", "cuts"], "label": 0})");
  RunForJson(eval + Words{"--data", choice, "--predictions", "out.jsonl"});
  const std::string first = folder_.Write("first.csv", "system,body,team\nsort,opal,wheel\n");
  const Json loss = RunForJson(eval + Words{"--data", first});
  EXPECT_NEAR(ReadJsonFile(folder_ / "out.jsonl")["log_likelihoods"][0],
              -loss["loss"].get<double>() * loss["tokens"].get<double>(), 0.01);
}

TEST_F(SlowEvaluationTest, TheFiguresFollowFromTheAnswers) {
  RunForJson({"train", "--data", text_, "--out", "base", "--steps", "1", "--seq-len", "64"});
  const auto table = [&](const char* name, const std::string& rows) {
    return folder_.Write(name, "prompt\tresponse\n" + rows).string();
  };
  const std::string learnt =
      table("learnt.tsv", "opal\twheel\nstone\tcuts\nthe\t{\"a\":1,\"b\":2}\n");
  const std::string labels =
      table("labels.tsv", "opal\twheel\nstone\tcuts\nopal\tcuts\nstone\tcuts\n");
  const Json tuned = RunForJson({"finetune", "--model", "base", "--data", learnt, "--out", "tuned",
                                 "--steps", "80", "--batch-size", "3", "--lr", "0.003",
                                 "--val-fraction", "0", "--task-data", learnt, "--keep-last"});
  EXPECT_EQ(tuned["task_accuracy"], 1);

  const Words eval = {"eval", "--model", "tuned", "--data"};
  const Words compared = eval + Words{labels, "--baseline", "base", "--worst", "5"};
  const Json figures = RunForJson(compared + Words{"--predictions", "out.csv"});
  EXPECT_TRUE(figures.contains("loss"));
  EXPECT_DOUBLE_EQ(figures.at("macro_f1"), (2.0 / 3 + 0.8) / 2);
  EXPECT_EQ(figures.at("baseline").at("macro_f1"), 0);
  EXPECT_EQ(figures.at("worst"), Json::parse(R"([{"index": 2, "prompt": "opal", "answer": "cuts",
                                                  "reply": "wheel"}])"));
  EXPECT_THAT(ReadFile(folder_ / "out.csv"),
              ::testing::StartsWith("index,prompt,answer,prediction,correct,baseline_prediction,"
                                    "baseline_correct,text\n0,opal,wheel,wheel,true,"));
  EXPECT_THAT(Run(compared + Words{"--predictions", "out.csv"}).out,
              ::testing::AllOf(ContainsRegex("wheel +0.500 +1.000 +0.667 +1\n"),
                               ContainsRegex("1 +cuts +wheel\n"), HasSubstr("after   wheel\n")));
  EXPECT_THAT(Run(compared + Words{"--predictions", labels}).err,
              HasSubstr("holds something else"));
  EXPECT_EQ(Run(compared + Words{"--predictions", "out.xlsx"}).status, 2);

  const Json extracted = RunForJson(
      eval + Words{table("json.tsv", "the\t{\"b\": 2.0, \"a\": 1}\nthe\t{\"a\": 1, \"b\": 3}\n")});
  EXPECT_EQ(extracted.at("accuracy"), 0.5);
  EXPECT_EQ(extracted.at("valid_json"), 1);
  EXPECT_EQ(extracted.at("field_accuracy"), 0.75);

  const Json prose = RunForJson(eval + Words{sums_, "--baseline", "base"});
  EXPECT_FALSE(prose.contains("accuracy"));
  EXPECT_EQ(prose.at("replies").size(), 2);
}

TEST_F(SlowEvaluationTest, AFineTuneChoosesItsModelByTheTaskThatItBeganWith) {
  RunForJson({"train", "--data", text_, "--out", "base", "--steps", "1", "--seq-len", "64"});
  // The loss falls to the end. The task contradicts the one rare reply, so it is done rightly only
  // early on, while the model gives the common reply to everything.
  const std::string learnt = folder_.Write(
      "learnt.csv",
      "prompt,response\nopal,wheel\nstone,cuts\nthe,cuts\nturns,cuts\nwheel,cuts\ncuts,cuts\n"
      "the stone,cuts\nthe wheel,cuts\n");
  const auto tune = [&](const std::string& out) {
    return Words{"finetune", "--model", "base",  "--data",       learnt, "--val-data",
                 learnt,     "--out",   out,     "--steps",      "60",   "--batch-size",
                 "8",        "--lr",    "0.001", "--eval-every", "2"};
  };
  const Words task = {"--task-data",
                      folder_.Write("asked.csv", "prompt,response\nopal,cuts\nstone,cuts\n")};
  const Json by_loss = RunForJson(tune("plain"));
  const Json by_task = RunForJson(tune("asked") + task);
  EXPECT_EQ(by_task.at("task_macro_f1"), 1);
  EXPECT_EQ(by_task.at("task_macro_f1_before"), 0);
  EXPECT_GT(by_task.at("val_loss"), by_loss.at("val_loss"));
  EXPECT_EQ(RunForJson(tune("asked") + task).at("model_step"), by_task.at("model_step"));
  EXPECT_THAT(ReadFile(folder_ / "asked/report.html"),
              HasSubstr("<th>macro-F1</th><td>0.0000</td><td>1.0000</td>"));
  EXPECT_EQ(RunForJson({"compare", "asked"}).at("task_macro_f1"), 1);

  // A record that names no deciding task is also what earlier versions have left.
  const Json asked_later = RunForJson(tune("plain") + task);
  EXPECT_EQ(asked_later.at("model_step"), by_loss.at("model_step"));
  EXPECT_LT(asked_later.at("task_macro_f1"), 1);
}

TEST_F(SlowEvaluationTest, MatchScoresEachCallOfATool) {
  const auto chat = [&](const std::string& name, std::string_view call) {
    return folder_
        .Write(name, Format(R"({{"messages": [{{"role": "user", "content": "opal"}},
        {{"role": "assistant", "tool_calls": [{}]}}, {{"role": "tool", "content": "1"}},
        {{"role": "assistant", "content": "the"}}]}})",
                            call))
        .string();
  };
  RunForJson({"train", "--data", text_, "--out", "base", "--steps", "1", "--seq-len", "192"});
  RunForJson({"finetune", "--model", "base", "--out", "tuned", "--steps", "80", "--batch-size", "1",
              "--lr", "0.003", "--val-fraction", "0", "--data",
              chat("train.json", R"({"name": "cut", "arguments": {"a": 1, "b": 2}})")});
  const auto calls_rightly = [&](std::string_view call) {
    const Json figures = RunForJson({"eval", "--model", "tuned", "--task", "match", "--data",
                                     chat("test.json", call), "--predictions", "out.jsonl"});
    const Json prediction = ReadJsonFile(folder_ / "out.jsonl");
    const bool is_right = prediction.at("earlier_calls").at(0).at("correct");
    EXPECT_EQ(figures["accuracy"], is_right && prediction["prediction"] == "the" ? 1 : 0);
    EXPECT_EQ(figures["call_accuracy"], is_right ? 1 : 0);
    EXPECT_EQ(figures["name_accuracy"], call.find("cut") != std::string::npos ? 1 : 0);
    return is_right;
  };
  EXPECT_TRUE(calls_rightly(R"({"name": "cut", "arguments": {"b": 2.0, "a": 1}})"));
  EXPECT_FALSE(calls_rightly(R"({"name": "cat", "arguments": {"a": 1, "b": 2}})"));
  EXPECT_FALSE(calls_rightly(R"({"name": "cut", "arguments": {"a": 1, "b": 3}})"));
}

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
