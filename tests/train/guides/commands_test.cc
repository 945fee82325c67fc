// What the commands other than training make of pairs and judged replies, and of held-out chats.

#include <set>

#include "tests/train/guides/guided_fixture.h"
#include "train/data/dataset.h"
#include "util/records/record.h"

namespace lapidary::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class JudgedDataTest : public GuidedTest {
 protected:
  JudgedDataTest() { inspection_.model = options_.model; }

  // The scored text of each example, after + or - if it is judged.
  std::vector<std::string> Scored(const std::string& records, const char* name = "some.jsonl") {
    inspection_.data.paths = {folder_.Write(name, records)};
    inspected_ = Inspect(inspection_, Listening());
    const Tokenizer tokenizer = Tokenizer::Load(options_.model);
    std::vector<std::string> texts;
    for (const InspectedExample& example : inspected_.shown) {
      std::string& text = texts.emplace_back();
      if (example.is_chosen) text = *example.is_chosen ? "+" : "-";
      for (const int32_t id : example.labels) text += id == kUnscored ? "" : tokenizer.Spelling(id);
    }
    return texts;
  }

  EvaluateOptions Evaluating(const std::string& model) const {
    EvaluateOptions options;
    options.model = model;
    options.data.paths = options_.data.val_data;
    options.device = "cpu";
    options.dtype = DType::kF32;
    options.threads = 1;
    return options;
  }

  InspectOptions inspection_;
  InspectResult inspected_;
};

TEST_F(JudgedDataTest, EachReplyIsScoredWithOneTerminatorAndNoHistory) {
  const auto is_pair = ElementsAre("+A<|im_end|>", "-B<|im_end|>");
  EXPECT_THAT(Scored(R"({"prompt": "Q ", "chosen": "A", "rejected": "B", "output": "B"})"),
              is_pair);
  EXPECT_TRUE(inspected_.has_pairs);
  EXPECT_THAT(Scored("prompt,chosen,rejected\nQ,A,B\n", "pairs.csv"), is_pair);
  EXPECT_THAT(Scored(R"({"chosen": "\n\nHuman: Q\n\nAssistant: H\n\nHuman: R\n\nAssistant: A", )"
                     R"("rejected": "\n\nHuman: Q\n\nAssistant: H\n\nHuman: R\n\nAssistant: B"})"),
              is_pair);
  EXPECT_THAT(Scored(R"({"instruction": "R", "history": [["Q", "H"]], "output": "A", "kto_tag": 1})"
                     "\n"
                     R"({"instruction": "R", "output": "B", "kto_tag": 0})"),
              is_pair);
  EXPECT_FALSE(inspected_.has_pairs);
  EXPECT_THAT(Scored(R"({"chosen": "The sky is blue", "rejected": "The sky is green"})"),
              ElementsAre("+blue<|endoftext|>", "-green<|endoftext|>"));
}

TEST_F(JudgedDataTest, TheDataDecidesTheObjectiveUnlessTheUserDoes) {
  const std::string numbered = "prompt,completion,label\nQ,A,1\nQ,B,0\n";
  EXPECT_THAT(Scored(numbered, "a.csv"), ElementsAre("A<|im_end|>", "B<|im_end|>"));
  EXPECT_THAT(log_, HasSubstr("--objective kto"));
  inspection_.objective = ObjectiveKind::kKto;
  EXPECT_THAT(Scored(numbered, "a.csv"), ElementsAre("+A<|im_end|>", "-B<|im_end|>"));
  EXPECT_THAT(Scored(PairRecords(1)), ElementsAre("+yes<|im_end|>", "-no<|im_end|>"));
  EXPECT_EQ(inspected_.examples, 2);
  inspection_.objective = ObjectiveKind::kGrpo;
  EXPECT_THAT(Scored(PairRecords(1)), ElementsAre(""));
  EXPECT_THAT(inspected_.shown.at(0).text.value_or(""), ::testing::EndsWith("assistant\n"));
  inspection_.objective = ObjectiveKind::kSft;
  EXPECT_THAT(Scored(PairRecords(1)), ElementsAre("yes<|im_end|>"));
  inspection_.objective.reset();
  inspection_.data.response_column = "chosen";
  EXPECT_THAT(Scored(PairRecords(1)), ElementsAre("yes<|im_end|>"));

  const DataOptions mixed = {.paths = {folder_ / "some.jsonl", folder_.Write("a.txt", "Text.")}};
  EXPECT_EQ(Corpus(mixed, {.replies = std::nullopt}).replies(), Replies::kGood);
}

TEST_F(JudgedDataTest, TheSampleWantsAGoodReply) {
  Use(R"({"prompt": "A", "completion": "Bad", "label": false})"
      "\n"
      R"({"prompt": "B", "completion": "Good", "label": true})");
  Tune();
  EXPECT_THAT(log_, ::testing::HasSubstr("wanted   Good"));
}

TEST_F(JudgedDataTest, APairIsDroppedWhole) {
  inspection_.seq_len = 40;
  const std::string chat =
      R"([{"role": "user", "content": "Q"}, {"role": "assistant", "content": ")";
  const std::string late = R"([{"role": "user", "content": "A question that fills the window"}, )"
                           R"({"role": "assistant", "content": "B"}])";
  EXPECT_THAT(Scored(R"({"prompt": "Q", "chosen": "A", "rejected": "A"})"
                     "\n" +
                     Format(R"({{"chosen": {}A"}}], "rejected": {}}})", chat, late) + "\n" +
                     PairRecords(1)),
              ElementsAre("+yes<|im_end|>", "-no<|im_end|>"));
  EXPECT_EQ(inspected_.dropped, 2);
  EXPECT_THAT(log_, HasSubstr("1 with two equal replies"));
  EXPECT_THAT(log_, HasSubstr("1 dropped for having no reply left"));
}

TEST_F(JudgedDataTest, PairsOfIdsNeedNoTokenizer) {
  const std::string record = R"({"prompt_ids": [5, 6], "chosen_ids": [7], "rejected_ids": [8, 9]})";
  Use(record);
  options_.model = inspection_.model = FixtureFolder("gemma3");
  inspection_.data = options_.data;
  const std::vector<InspectedExample> shown = Inspect(inspection_).shown;
  EXPECT_THAT(shown.at(0).input_ids, ElementsAre(5, 6, 7));
  EXPECT_THAT(shown.at(1).labels, ElementsAre(kUnscored, kUnscored, 8, 9));
  Tune();
  EXPECT_EQ(steps_.at(1)["reward_accuracy"], 1);
}

TEST_F(JudgedDataTest, RepliesToOnePromptStayOnOneSideOfTheSplit) {
  std::map<std::string, std::string> files;
  for (int index = 0; index < 40; ++index) {
    const std::string prompt = std::to_string(index % 10);
    const std::string reply = std::to_string(index);
    files["pairs"] += ToJsonLine({{"prompt", prompt}, {"chosen", reply}, {"rejected", "no"}});
    files["judged"] += ToJsonLine({{"prompt", prompt}, {"reply", reply}, {"label", index < 20}});
    files["ids"] +=
        ToJsonLine({{"prompt_ids", {index % 10}}, {"chosen_ids", {index}}, {"rejected_ids", {99}}});
  }
  for (const auto& [name, records] : files) {
    const Corpus corpus({.paths = {folder_.Write(name + ".jsonl", records)}, .val_fraction = 0.3},
                        {.replies = std::nullopt});
    const char* const key = name == "ids" ? "prompt_ids" : "prompt";
    std::map<Split, std::set<std::string>> prompts;
    for (const Split split : {Split::kTrain, Split::kValidation}) {
      corpus.Read(split, [&](const Passage& passage) {
        const Json record = ParseJson(passage.content, "");
        prompts[split].insert(record.at(key).dump());
      });
    }
    EXPECT_EQ(prompts[Split::kTrain].size(), 7) << name;
    EXPECT_EQ(prompts[Split::kValidation].size(), 3) << name;
  }
}

TEST_F(JudgedDataTest, AWindowThatKeepsItsCutsKeepsItsUnseenTokens) {
  const Corpus corpus(Undivided({.paths = {folder_.Write("a.txt", MadeUpText(300))}}));
  const Tokenizer tokenizer = Tokenizer::Load(options_.model);
  ThreadPool pool(1);
  const TokenCache tokens(corpus, Split::kTrain, &tokenizer, nullptr, pool, folder_ / "cache");
  Dataset data(tokens, 1000);
  const auto epoch = [&](int64_t step) {
    std::set<std::vector<int32_t>> windows;
    for (const Example& example : data.Step(step, {.size = 100, .keeps_cuts = true}))
      windows.insert(example.input_ids);
    return windows;
  };
  const auto plain = epoch(0);
  data.MixIn({270});
  EXPECT_FALSE(epoch(0) == plain);
  EXPECT_TRUE(epoch(0) == epoch(1));
}

TEST_F(JudgedDataTest, EvalGivesTheRewardsThatTheRunValidatedWith) {
  for (const std::string way : {"dpo", "kto"}) {
    SCOPED_TRACE(way);
    Choose(way);
    options_.objective.beta = 0.3;
    const TrainResult run = TuneInto(way);
    EvaluateOptions options = Evaluating(run.out);
    options.baseline = options_.model;
    const EvaluateResult result = Evaluate(options);
    EXPECT_EQ(result.judged, way == "dpo" ? 4 : 3);
    EXPECT_EQ(result.likelihood_accuracy.has_value(), way == "dpo");
    EXPECT_EQ(result.reward_accuracy.value().value, run.val_figures.at("reward_accuracy"));
    EXPECT_NEAR(result.reward_margin.value(), run.val_figures.at("reward_margin"), 1e-4);
    EXPECT_LT(result.loss, result.baseline.value().loss);

    options = Evaluating(options_.model);
    EXPECT_EQ(Evaluate(options).loss, result.baseline.value().loss);
    EXPECT_FALSE(Evaluate(options).reward_margin);
    options.reference = run.out;
    EXPECT_NEAR(Evaluate(options).reward_margin.value(), -result.reward_margin.value() / 3, 1e-4);
    options.task.kind = TaskKind::kMatch;
    EXPECT_THAT([&] { Evaluate(options, Listening()); }, FailsWith("--reference", "--task"));
  }
}

TEST_F(JudgedDataTest, TrimKeepsTheTokensOfEveryReplyAndOfOtherData) {
  TrainOptions base;
  base.data.paths = {folder_.Write("text.txt", MadeUpText(40))};
  base.arch = FixtureFolder("gemma2");
  base.hyperparameters = {.seq_len = 64, .batch_size = 1, .steps = 1};
  base.out = folder_ / "words";
  Train(base);
  TrimOptions options;
  options.model = base.out;
  options.general_tokens = 0;
  options.out = folder_ / "trimmed";
  options.data.paths = {
      folder_.Write("a.jsonl",
                    PairRecords(4) + R"({"prompt": "Q", "chosen": "A", "rejected": "A stone"})"),
      folder_.Write("b.jsonl", R"({"prompt": "Q", "completion": "A wheel", "label": false})"),
      folder_.Write("c.jsonl", R"({"prompt": "Q", "completion": "A opal"})"),
      folder_.Write("d.txt", "A turns")};
  Trim(options);
  const Tokenizer whole = Tokenizer::Load(base.out);
  const Tokenizer trimmed = Tokenizer::Load(options.out);
  for (const char* text : {"A stone", "A wheel", "A opal", "A turns"})
    EXPECT_EQ(trimmed.Encode(text).size(), whole.Encode(text).size()) << text;
  EXPECT_GT(trimmed.Encode("A cuts").size(), whole.Encode("A cuts").size());
}

TEST_F(JudgedDataTest, HeldOutChatsAreATaskUnlessTheyAreFreeText) {
  const auto task_of = [&](const std::string& name, const std::function<Json(int)>& reply) {
    std::string lines;
    for (int index = 0; index < 8; ++index) {
      Json message = reply(index);
      message["role"] = "assistant";
      lines += ToJsonLine(
          {{"messages", {{{"role", "user"}, {"content", std::to_string(index)}}, message}}});
    }
    Use(lines);
    options_.data.val_fraction = 0.5;
    const std::optional<TaskFigures> task = TuneInto(name).task;
    return task ? Format("{} {}", task->count, task->metric_name().key) : "none";
  };
  options_.hyperparameters.steps = 1;
  options_.chat_template.source = "default";
  EXPECT_EQ(
      task_of("labels", [](int index) { return Json{{"content", index % 2 == 0 ? "a" : "b"}}; }),
      "4 macro_f1");
  EXPECT_EQ(task_of("json", [](int index) { return Json{{"content", Json{{"a", index}}.dump()}}; }),
            "4 field_accuracy");
  const Json call = {{"function", {{"name", "f"}, {"arguments", Json::object()}}}};
  EXPECT_EQ(task_of("calls", [&](int) { return Json{{"tool_calls", Json::array({call})}}; }),
            "4 call_accuracy");
  const auto free_text = [](int index) { return Json{{"content", Format("It is {}.", index)}}; };
  EXPECT_EQ(task_of("text", free_text), "none");
  options_.task = {.kind = TaskKind::kMatch};
  EXPECT_EQ(task_of("match", free_text), "4 accuracy");
  options_.task = {.pattern = R"(\d)", .limit = 3, .max_tokens = 4};
  EXPECT_EQ(task_of("pattern", free_text), "3 accuracy");
}

TEST_F(JudgedDataTest, PredictFindsTheRunsColumnInALaterRecord) {
  Use(R"({"ask": "Q", "say": "A"})");
  options_.data.prompt_column = "ask";
  options_.data.response_column = "say";
  PredictOptions options;
  options.model = Tune().out;
  options.data = {folder_.Write("new.jsonl", "{\"id\": 1}\n{\"id\": 2, \"ask\": \"Q\"}\n")};
  options.out = folder_ / "rows.jsonl";
  options.generation.max_tokens = 2;
  EXPECT_EQ(Predict(options).rows, 2);
  EXPECT_THAT(ReadFile(options.out), HasSubstr(R"("ask":"Q","prediction":")"));
}

TEST(GuidedGradCheckTest, ChecksTheLossThatIsNamed) {
  GradCheckOptions options;
  options.arch = FixtureFolder("llama");
  options.device = "cpu";
  options.threads = 1;
  std::set<double> errors;
  for (const bool distill : {false, true}) {
    options.objective = distill ? std::nullopt : std::optional(ObjectiveKind::kDpo);
    options.distill = distill;
    const GradCheckResult result = GradCheck(options);
    EXPECT_TRUE(result.passed);
    errors.insert(result.checks.at(0).errors.at(0).error);
  }
  EXPECT_EQ(errors.size(), 2);
  options.objective = ObjectiveKind::kKto;
  EXPECT_THROW(GradCheck(options), UsageError);
}

}  // namespace
}  // namespace lapidary::testing
