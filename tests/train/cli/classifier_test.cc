// Classifiers and predict, from the command line. A token is a byte, and a text's last letter
// decides its labels.

#include "evals/tasks/classifier.h"
#include "backprop/formats/hf_config.h"
#include "backprop/formats/hf_weights.h"
#include "backprop/weights/initialize.h"
#include "ops/cpu/backend.h"
#include "tests/support/models.h"
#include "tests/train/cli/program.h"
#include "util/records/text_reader.h"

namespace lapidary::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::MatchesRegex;
using ::testing::StartsWith;

class ClassifierTest : public ProgramTest {
 protected:
  ClassifierTest() {
    const fs::path fixture = SourcePath("tests/fixtures/untrained-rows/base");
    ModelConfig config = ReadHfConfig(fixture);
    config.width = 32;
    config.tied_head = false;
    config.initializer_range = 0.1;
    ThreadPool pool(1);
    TestModel test(MakeCpuBackend(pool), DType::kF32, config);
    InitializeParameters(test.context, config, test.model.parameters(), Random(1), pool);
    fs::copy(fixture, folder_ / "base");
    WriteHfConfig(config, DType::kF32, folder_ / "base");
    SaveHfWeights(test.context, config, test.model.parameters(), DType::kF32, folder_ / "base");
  }

  // `cells` are the labels of texts that end in a, b and c.
  void WriteTable(const std::string& name, const Words& cells, int rows = 240) const {
    std::string table = "message,kind\n";
    for (int row = 0; row < rows; ++row)
      table += Format("{} {} {},{}\n", name.front(), row, "abc"[row % 3], cells[row % 3]);
    folder_.Write(name, table);
  }

  static Words Tuning(const std::string& out, const std::string& model = "base") {
    return {"finetune", "--model",   model, "--data",       "train.csv", "--label-column",
            "kind",     "--out",     out,   "--batch-size", "8",         "--lr",
            "0.005",    "--threads", "1"};
  }

  std::vector<Json> Predict(const std::string& model, const std::string& data,
                            const Words& more = {}) const {
    fs::remove(folder_ / "rows.jsonl");
    RunForJson(Words{"predict", "--model", model, "--data", data, "--out", "rows.jsonl"} + more);
    std::vector<Json> rows;
    ForEachLine(folder_ / "rows.jsonl",
                [&](std::string_view line) { rows.push_back(ParseJson(line, "a row")); });
    return rows;
  }

  Json Answers(const std::string& model) const {
    folder_.Write("new.txt", "one a\ntwo b \n three c\n");
    Json answers;
    for (const Json& row : Predict(model, "new.txt")) answers.push_back(row["prediction"]);
    return answers;
  }
};

TEST_F(ClassifierTest, LearnsOneLabelInFullOrWithLoraAndExports) {
  WriteTable("train.csv", {"ant", "bee", "cat"});
  WriteTable("held.csv", {"ant", "bee", "dog"}, 30);
  for (const std::string rank : {"0", "4"}) {
    const Json run = RunForJson(Tuning(rank) + Words{"--lora-rank", rank});
    EXPECT_NEAR(run["val_loss_before"], std::log(3.0), 1e-6);
    EXPECT_LT(run["val_loss"], 0.1);
    EXPECT_EQ(run["task_accuracy"], 1);
    EXPECT_THAT(Answers(rank), ElementsAre("ant", "bee", "cat"));
    const Json figures = RunForJson({"eval", "--model", rank, "--data", "held.csv"});
    EXPECT_NEAR(figures["accuracy"], 2.0 / 3, 1e-9);

    RunForJson({"export", "--model", rank, "--out", "merged" + rank});
    const Words exactly = {"--dtype", "fp32", "--probabilities"};
    const Json before = Predict(rank, "held.csv", exactly)[1]["probabilities"];
    const Json after = Predict("merged" + rank, "held.csv", exactly)[1]["probabilities"];
    EXPECT_NEAR(before["cat"].get<double>() / after["cat"].get<double>(), 1, 1e-4);
    // 24 right answers are no proof of certainty.
    EXPECT_NEAR(before["bee"], 0.97, 0.025);
  }
}

TEST_F(ClassifierTest, SeveralLabelsMayBeListedInAnyUsualWay) {
  const Json expected = Json::parse(R"([["x", "y"], ["y"], []])");
  WriteTable("train.csv", {R"("[""y"", ""x""]")", R"("[""y""]")", "[]"});
  RunForJson(Tuning("json"));
  EXPECT_EQ(Answers("json"), expected);
  WriteTable("train.csv", {R"("['x', 'y']")", "['y' 'y']", "[]"});
  RunForJson(Tuning("python"));
  WriteTable("train.csv", {"x; y", "y;", ""});
  EXPECT_EQ(RunForJson(Tuning("parted") + Words{"--label-separator", ";"})["task_macro_f1"], 1);
  WriteTable("held.csv", {"x; y", "x", "y"}, 3);
  const Json figures = RunForJson({"eval", "--model", "parted", "--data", "held.csv"});
  EXPECT_NEAR(figures["accuracy"], 1.0 / 3, 1e-9);
  EXPECT_NEAR(figures["macro_f1"], (2.0 / 3 + 1.0 / 2) / 2, 1e-9);
  EXPECT_THAT(Answers("parted"), ElementsAre("x;y", "y", ""));
  for (const char* other : {"python", "parted"})
    EXPECT_TRUE(ReadFile(folder_ / other / kWeightsFile) ==
                ReadFile(folder_ / "json" / kWeightsFile));
}

TEST_F(ClassifierTest, AFlagForEachClassIsNotTakenForTheClasses0And1) {
  for (const char* flags : {R"("[1, 0, 0]")", R"("[1.0, 1.0]")", R"("[true, false, false]")"}) {
    WriteTable("train.csv", {"[1]", flags, R"("[0, 1]")"});
    EXPECT_THAT(Run(Tuning("run")).err, HasSubstr("a flag for each class")) << flags;
  }
  WriteTable("train.csv", {"[2]", R"("[1, 1]")", R"("[0, 1]")"});
  EXPECT_THAT(Run(Tuning("run")).err, HasSubstr("3 classes"));
}

TEST_F(ClassifierTest, PredictsNumbersOfAnySize) {
  for (const double unit : {0.01, 1e5}) {
    WriteTable("train.csv", {Format("{}", unit), Format("{}", -2 * unit), Format("{}", 3 * unit)});
    const std::string out = Format("unit{}", unit);
    RunForJson(Tuning(out) + Words{"--label-type", "number", "--epochs", "10"});
    const std::vector<Json> rows = Predict(out, "train.csv");
    EXPECT_NEAR(rows[30]["prediction"], unit, 0.5 * unit);
    EXPECT_NEAR(rows[31]["prediction"], -2 * unit, 0.5 * unit);
    EXPECT_NEAR(rows[32]["prediction"], 3 * unit, 0.5 * unit);
    const Json figures = RunForJson({"eval", "--model", out, "--data", "train.csv"});
    EXPECT_LT(figures["mean_absolute_error"], 0.5 * unit);
    EXPECT_NEAR(figures["r_squared"],
                1 - std::pow(figures["root_mean_squared_error"].get<double>() / unit, 2) * 9 / 38,
                1e-6);
  }
}

TEST_F(ClassifierTest, NumbersMayHaveADecimalComma) {
  const auto write = [&](const Words& cells) {
    std::string table = "message;kind\n";
    for (int row = 0; row < 30; ++row) table += Format("t {};{}\n", row, cells[row % 3]);
    folder_.Write("train.csv", table);
  };
  const auto error_of = [&](const std::string& model) {
    return RunForJson({"eval", "--model", model, "--data", "train.csv"})["mean_absolute_error"];
  };
  write({"1.250", "-3.5", "2"});
  RunForJson(Tuning("points"));
  const Json clean_error = error_of("points");
  write({"1,250", "-3,5", "2"});
  RunForJson(Tuning("commas"));
  EXPECT_TRUE(ReadFile(folder_ / "commas" / kWeightsFile) ==
              ReadFile(folder_ / "points" / kWeightsFile));
  EXPECT_EQ(error_of("commas"), clean_error);

  for (const Words& command :
       {Tuning("unclear"), Words{"eval", "--model", "commas", "--data", "train.csv"}}) {
    write({"1,250", "-300,500", "2"});
    EXPECT_THAT(Run(command).err, HasSubstr(R"(line 2 has "1,250", and no label shows whether)"));
    write({"1.250", "3,5", "2"});
    EXPECT_THAT(Run(command).err,
                HasSubstr(R"(line 3 has "3,5", but train.csv line 2 has "1.250")"));
  }
}

TEST_F(ClassifierTest, WholeNumbersAreClassesInTheirOwnOrder) {
  WriteTable("train.csv", {"10", "9.0", " 9 "});
  RunForJson(Tuning("run") + Words{"--steps", "1"});
  EXPECT_THAT(ReadHfConfig(folder_ / "run").classifier.labels, ElementsAre("9", "10"));
}

TEST_F(ClassifierTest, GoesOnFromACheckpointAnAdapterOrAWholeClassifier) {
  WriteTable("train.csv", {"ant", "bee", "cat"});
  const Words lora = {"--lora-rank", "4"};
  RunForJson(Tuning("adapter") + lora);
  RunForJson(Tuning("whole"));
  for (const std::string model : {"adapter", "whole"}) {
    EXPECT_LT(
        RunForJson(Tuning(model + "2", model) + lora + Words{"--steps", "1"})["val_loss_before"],
        0.2);
    EXPECT_THAT(Answers(model + "2"), ElementsAre("ant", "bee", "cat"));
    const fs::path checkpoint = *fs::directory_iterator(folder_ / model / "checkpoints");
    EXPECT_THAT(Answers(checkpoint), ElementsAre("ant", "bee", "cat"));
  }
  WriteTable("train.csv", {"ant", "bee", "bee"});
  for (const std::string model : {"adapter", "whole"})
    EXPECT_NEAR(RunForJson(Tuning(model + "3", model))["val_loss_before"], std::log(2.0), 1e-6);
}

TEST_F(ClassifierTest, CanBeTrimmed) {
  WriteTable("train.csv", {"ant", "bee", "cat"});
  RunForJson(Tuning("run") + Words{"--lora-rank", "4"});
  RunForJson({"trim", "--model", "base", "--data", "train.csv", "--label-column", "kind", "--out",
              "small"});
  RunForJson({"trim", "--model", "run", "--data", "train.csv", "--out", "trimmed"});
  EXPECT_THAT(Answers("trimmed"), ElementsAre("ant", "bee", "cat"));
}

// The fixture must never be made again.
TEST_F(ClassifierTest, AStoredAdapterLoadsAndItsRunResumes) {
  const fs::path fixture = SourcePath("tests/fixtures/classifier");
  const std::string base = SourcePath("tests/fixtures/untrained-rows/base");
  folder_.Write("new.txt", "new b\n");
  const Json probabilities =
      Predict(fixture / "adapter", "new.txt",
              {"--base-model", base, "--probabilities", "--dtype", "fp32"})[0]["probabilities"];
  // What transformers and PEFT give.
  EXPECT_NEAR(probabilities["ant"], 0.06437141, 1e-6);
  EXPECT_NEAR(probabilities["cat"], 0.89257505, 1e-6);

  fs::copy(fixture / "run", folder_ / "run", fs::copy_options::recursive);
  const Json run = RunForJson({"finetune", "--model", base, "--data", fixture / "rows.csv",
                               "--label-column", "kind", "--lora-rank", "2", "--steps", "20",
                               "--batch-size", "8", "--lr", "0.02", "--out", "run"});
  EXPECT_FALSE(run.contains("val_loss_before"));
  EXPECT_NEAR(run["val_loss"], 0.252792, 1e-4);
}

TEST_F(ClassifierTest, MicroBatchesChangeNothing) {
  WriteTable("train.csv", {"ant", "bee", "cat"});
  const Words few = {"--steps", "3", "--dtype", "fp32", "--micro-batch-tokens"};
  EXPECT_NEAR(RunForJson(Tuning("small") + few + Words{"16"})["val_loss"],
              RunForJson(Tuning("large") + few + Words{"256"})["val_loss"], 1e-5);
}

TEST_F(ClassifierTest, PredictKeepsEveryRowAndColumnAndWritesNoFormula) {
  WriteTable("train.csv", {"=ant", "bee", "cat"});
  RunForJson(Tuning("run") + Words{"--prompt-column", "message"});
  std::string table = "prediction,message\nold,\"one, a\"\n,\nkept,\n";
  for (int row = 0; row < 600; ++row) table += Format("{},x b\n", row);
  folder_.Write("new.csv", table);
  const Words predict = {"predict", "--model", "run", "--data", "new.csv", "--out", "out.csv"};
  EXPECT_EQ(RunForJson(predict)["rows"], 603);
  const std::vector<std::string> lines = ReadLines(folder_ / "out.csv");
  ASSERT_EQ(lines.size(), 604);
  EXPECT_EQ(lines[0], "prediction,message,prediction_2,confidence");
  EXPECT_THAT(lines[1], StartsWith("old,\"one, a\",'=ant,0."));
  EXPECT_EQ(lines[2], ",,,");
  EXPECT_EQ(lines[3], "kept,,,");
  EXPECT_THAT(lines[603], StartsWith("599,x b,bee,0."));
  EXPECT_THAT(Run(predict).err, HasSubstr("already exists"));
  EXPECT_EQ(RunForJson({"eval", "--model", "run", "--data", "out.csv", "--label-column",
                        "prediction_2"})["accuracy"],
            1);
  EXPECT_THAT(Run({"predict", "--model", "run", "--data", "new.csv", "--out", "out.json"}).err,
              HasSubstr(".csv, .tsv or .jsonl"));
}

TEST_F(ClassifierTest, PredictSavesATableAsItCame) {
  WriteTable("train.csv", {"ant", "bee", "cat"});
  RunForJson(Tuning("run"));
  const auto written = [&](const std::string& table) {
    folder_.Write("new.csv", table);
    fs::remove(folder_ / "out.csv");
    RunForJson({"predict", "--model", "run", "--data", "new.csv", "--out", "out.csv"});
    return ReadFile(folder_ / "out.csv");
  };
  EXPECT_THAT(written("\uFEFFid;message\r\n1.2;x b\r\n"),
              MatchesRegex("\uFEFFid;message;prediction;confidence\n1\\.2;x b;bee;\"0,[0-9]+\"\n"));
  EXPECT_THAT(written("sep=;\nid;message\n1;x b\n"), StartsWith("sep=;\nid;message;prediction;"));
  std::string utf16 = "\xFF\xFE";
  for (const char letter : std::string_view("id\tmessage\n1\tx b\n")) utf16 += {letter, '\0'};
  EXPECT_THAT(written(utf16), StartsWith("\uFEFFid,message,prediction,confidence\n1,x b,bee,0."));
}

TEST_F(ClassifierTest, PredictTakesAnOmittedKeyForAnEmptyCell) {
  WriteTable("train.csv", {"ant", "bee", "cat"});
  RunForJson(Tuning("run"));
  const auto answered = [&](const std::string& model, const std::string& lines) {
    folder_.Write("new.jsonl", lines);
    std::string marks;
    for (const Json& row : Predict(model, "new.jsonl", {"--max-tokens", "2"}))
      marks += row.at("prediction").is_null() ? '-' : 'x';
    return marks;
  };
  EXPECT_EQ(answered("run", R"({"id": 1, "note": "a"} {"message": "b"} {"id": 3})"), "-x-");
  // A row that lacks only its label still has a text.
  EXPECT_EQ(answered("run", R"({"message": "a", "kind": "ant"} {"message": "b"} {"kind": "c"})"),
            "xx-");
  EXPECT_EQ(answered("base", R"({"id": 1} {"id": 2, "question": "b"} {"answer": "c"})"), "-x-");
  EXPECT_EQ(answered("base", R"({"messages": [{"role": "user", "content": "a"}]} {"id": 2})"),
            "x-");

  folder_.Write("new.jsonl", R"({"id": 1} {"massage": "b"})");
  EXPECT_THAT(Run({"predict", "--model", "run", "--data", "new.jsonl", "--out", "out.csv"}).err,
              HasSubstr(R"(is "message", but the columns are "id")"));
}

TEST_F(ClassifierTest, AReplyHeldToASchemaIsWrittenAsItsValue) {
  folder_.Write("new.txt", "Hello\n");
  const Words held = {"--schema", R"({"properties": {"n": {"const": 7}}, "type": "object",
                                      "required": ["n"]})"};
  EXPECT_EQ(Predict("base", "new.txt", held).at(0)["prediction"], Json({{"n", 7}}));
  EXPECT_EQ(Predict("base", "new.txt", {"--choices", "7"}).at(0)["prediction"], "7");
}

TEST_F(ClassifierTest, ATeachersFinishedRepliesAreDataToTrainOn) {
  std::string lessons;
  for (int copy = 0; copy < 16; ++copy) {
    lessons += R"({"prompt": "a", "response": "x"} {"prompt": "b", "response": "y"})"
               R"({"prompt": "c", "response": "zzzzzzzz"})";
  }
  folder_.Write("lessons.jsonl", lessons);
  RunForJson({"finetune", "--model", "base", "--data", "lessons.jsonl", "--out", "teacher",
              "--steps", "150", "--batch-size", "6", "--lr", "0.01", "--val-fraction", "0",
              "--threads", "1"});
  const auto weights_from = [&](const std::string& data, const std::string& out) {
    RunForJson({"finetune", "--model", "base", "--data", data, "--response-column", "prediction",
                "--out", out, "--steps", "2", "--val-fraction", "0", "--threads", "1"});
    return ReadFile(folder_ / out / kWeightsFile);
  };
  folder_.Write("finished.jsonl",
                R"({"prompt": "a", "prediction": "x"} {"prompt": "b", "prediction": "y"})");
  const std::string expected = weights_from("finished.jsonl", "expected");

  for (const bool as_messages : {false, true}) {
    std::string prompts;
    for (const char* text : {"a", "c", "b"}) {
      const Json messages = Json::array({{{"role", "user"}, {"content", text}}});
      prompts += Json({{"prompt", as_messages ? messages : Json(text)}}).dump() + '\n';
    }
    folder_.Write("new.jsonl", prompts);
    EXPECT_EQ(Predict("teacher", "new.jsonl", {"--max-tokens", "3"}).at(1)["prediction"], "zzz");
    EXPECT_EQ(Predict("teacher", "new.jsonl", {"--max-tokens", "3", "--drop-unfinished"}).size(),
              3);
    EXPECT_TRUE(weights_from("rows.jsonl", Format("student-{}", as_messages)) == expected);
  }
}

// transformers decides by the last token that is not padding, and here that is <|im_end|>.
TEST_F(ClassifierTest, ATokenizerMayAppendOnlyPadding) {
  WriteTable("train.csv", {"ant", "bee", "cat"});
  RunForJson(Tuning("run"));
  const auto append = [&](const std::string& token, int id) {
    Json step =
        Json::parse(R"({"type": "TemplateProcessing", "single": [{"Sequence": {"id": "A"}}]})");
    step["single"][1]["SpecialToken"]["id"] = token;
    step["special_tokens"][token]["ids"] = Json::array({id});
    Json tokenizer = ReadJsonFile(folder_ / "run/tokenizer.json");
    tokenizer["post_processor"] = {{"type", "Sequence"}, {"processors", Json::array({step})}};
    WriteJsonFile(folder_ / "run/tokenizer.json", tokenizer);
  };
  append("<|im_end|>", 258);
  EXPECT_THAT(Answers("run"), ElementsAre("ant", "bee", "cat"));
  append("<|endoftext|>", 256);
  for (const Words& command : {Words{"eval"}, Words{"predict", "--out", "out.csv"}})
    EXPECT_THAT(Run(command + Words{"--model", "run", "--data", "train.csv"}).err,
                HasSubstr(R"(puts "<|endoftext|>" after each text)"));
  EXPECT_THAT(Run(Tuning("again", "run")).err, HasSubstr(R"(puts "<|endoftext|>" after each)"));
  EXPECT_FALSE(fs::exists(folder_ / "again"));
}

TEST_F(ClassifierTest, ALoadedTokenizerIsNotLoadedAgain) {
  WriteTable("train.csv", {"ant", "bee", "cat"});
  RunForJson(Tuning("run"));
  const Tokenizer tokenizer = Tokenizer::Load(folder_ / "run");
  folder_.Write("run/tokenizer.json", "{}");
  ThreadPool pool(1);
  const std::unique_ptr<Backend> backend = MakeCpuBackend(pool);
  Classifier classifier(*backend, DType::kF32, ModelSource::Find(folder_ / "run"), tokenizer, 16,
                        /*parse_special=*/false);
  EXPECT_THAT(classifier.Classify(Words{"x b"}, pool).at(0).labels, ElementsAre("bee"));
}

TEST_F(ClassifierTest, PredictGivesWhatAGenerativeModelWrites) {
  folder_.Write("new.jsonl",
                "{\"id\": 7, \"prompt\": \"Hello\"}\n{\"id\": 8, \"prompt\": \" \"}\n");
  const Words brief = {"--max-tokens", "3"};
  const std::vector<Json> rows = Predict("base", "new.jsonl", brief);
  const Json reply = RunForJson(
      Words{"generate", "--model", "base", "--prompt", "Hello", "--chat", "--temperature", "0"} +
      brief);
  ASSERT_EQ(rows.size(), 2);
  EXPECT_EQ(rows[0]["id"], 7);
  EXPECT_EQ(rows[0]["prediction"], reply["text"]);
  EXPECT_THAT(rows[0]["confidence"].get<double>(),
              ::testing::AllOf(::testing::Gt(1e-8), ::testing::Lt(0.5)));
  EXPECT_TRUE(rows[1]["prediction"].is_null());
}

TEST_F(ClassifierTest, MistakesAreNamed) {
  const auto refusal = [&](const std::string& table, const Words& more = {}) {
    folder_.Write("train.csv", table);
    const Exit exit = Run(Tuning("run") + more);
    EXPECT_NE(exit.status, 0);
    return exit.err;
  };
  EXPECT_THAT(refusal("a,b,kind\n1,2,x\n"), HasSubstr("--prompt-column"));
  EXPECT_THAT(refusal("text,kind\na,x\nb,x\n"), HasSubstr("nothing to learn"));
  EXPECT_THAT(refusal("text,kind\na,1\nb,x\n", {"--label-type", "number"}),
              HasSubstr("line 3 has \"x\""));
  std::string measured = "text,kind\nunknown,n/a\n";
  std::string unique = "text,kind\n";
  for (int row = 0; row < 30; ++row) {
    for (int copy = 0; copy < 3; ++copy) measured += Format("t{} {},{}.5\n", row, copy, row);
    unique += Format("t{0},reply {0}\n", row);
  }
  EXPECT_THAT(refusal(measured), HasSubstr("line 2 has \"n/a\""));
  EXPECT_THAT(refusal(unique), HasSubstr("--response-column"));

  WriteTable("train.csv", {"ant", "bee", "cat"});
  RunForJson(Tuning("run") + Words{"--steps", "1"});
  folder_.Write("other.csv", "number,kind\n1,ant\n");
  for (const Words& command : {Words{"eval"}, Words{"predict", "--out", "out.csv"}})
    EXPECT_THAT(Run(command + Words{"--model", "run", "--data", "other.csv"}).err,
                HasSubstr("\"message\""));
  EXPECT_THAT(Run({"generate", "--model", "run"}).err, HasSubstr("lapidary predict"));
  EXPECT_THAT(Run({"export", "--model", "run", "--out", "run.gguf"}).err, HasSubstr("--format hf"));
  EXPECT_THAT(Run({"finetune", "--model", "run", "--data", text_, "--out", "more"}).err,
              HasSubstr("needs --label-column"));
}

}  // namespace
}  // namespace lapidary::testing
