#include "evals/tasks/task_figures.h"

#include <gmock/gmock.h>

#include "evals/tasks/json_answers.h"
#include "evals/tasks/tool_calls.h"
#include "util/format.h"

namespace lapidary {
namespace {

TEST(AnswerKindTest, FollowsFromTheAnswers) {
  const auto kind = [](const std::vector<std::string>& texts) { return KindOfTexts(texts); };
  EXPECT_EQ(kind({"yes", "no", "yes"}), AnswerKind::kLabel);
  EXPECT_EQ(kind({"Paris", "Rome", "Oslo"}), AnswerKind::kText);
  EXPECT_EQ(kind({"one\ntwo", "one\ntwo"}), AnswerKind::kText);
  EXPECT_EQ(kind({"{}", "```json\n[1]\n```", "none"}), AnswerKind::kJson);
  const auto repeated = [&](const char* prefix, int distinct) {
    std::vector<std::string> texts(200);
    for (int index = 0; index < 200; ++index)
      texts[index] = Format("{}{}", prefix, index % distinct);
    return kind(texts);
  };
  EXPECT_EQ(repeated("intent ", 77), AnswerKind::kLabel);
  EXPECT_EQ(repeated("name ", 150), AnswerKind::kText);
  EXPECT_EQ(repeated("", 5), AnswerKind::kLabel);
  EXPECT_EQ(repeated("", 77), AnswerKind::kText);
}

TEST(TaskFiguresTest, LabelsWithConfidencesAreCalibratedAndTheSurestMistakeIsTheWorst) {
  Answers answers = {.kind = AnswerKind::kLabel};
  answers.predictions = {
      LabelPrediction("a", "cat", "dog", 0.55), LabelPrediction("b", "dog", "dog", 1),
      LabelPrediction("c", "dog", "cat", 0.9), LabelPrediction("d", "dog", "dog", 0.55)};
  const TaskFigures figures = ScoreAnswers(answers, 1);
  EXPECT_DOUBLE_EQ(figures.metric(), (0 + 2.0 / 3) / 2);
  EXPECT_DOUBLE_EQ(figures.shares.at("confidence"), 0.75);
  EXPECT_DOUBLE_EQ(figures.shares.at("calibration_error"), (0.1 + 0.9) / 4);
  ASSERT_EQ(figures.worst.size(), 1);
  EXPECT_EQ(figures.worst[0].prompt, "c");
}

TEST(TaskFiguresTest, JsonIsComparedAsValuesAndByField) {
  const std::string answer = R"({"n": 2, "tags": ["a"], "items": [{"price": 1}, {"price": 2}]})";
  Answers answers = {.kind = AnswerKind::kJson};
  for (
      const std::string& reply : std::vector<std::string>{
          R"({"items":[{"price":1},{"price":2.0}],"tags":["a"],"n":2})",
          R"({"n": "2", "tags": ["a"], "items": [{"price": 1}, {"price": 2}, {"price": 3}], "x": 1})",
          "```json\n" + answer + "\n```"}) {
    answers.predictions.push_back(LabelPrediction("", answer, reply, {}));
    answers.predictions.back().update(JudgeJson(answer, reply).value_or(Json()));
  }
  const TaskFigures figures = ScoreAnswers(answers, 5);
  EXPECT_EQ(figures.correct, 1);
  EXPECT_EQ(figures.shares.at("valid_json"), 2.0 / 3);
  EXPECT_EQ(figures.metric(), (4.0 + 3 + 0) / (4 + 6 + 4));
  using ::testing::FieldsAre;
  using ::testing::Pair;
  EXPECT_THAT(figures.fields,
              ::testing::ElementsAre(Pair("items.price", FieldsAre(4, 7)),
                                     Pair("n", FieldsAre(1, 3)), Pair("tags", FieldsAre(2, 3))));
  EXPECT_THAT(figures.worst.at(0).reply, ::testing::StartsWith("```"));
  EXPECT_EQ(JudgeJson("```\n[1]\n```", "```json\n[1.0]\n```").value_or(Json())["correct"], true);
  EXPECT_EQ(JudgeJson("[1]", std::string(9999, '[')).value_or(Json())["valid"], false);
  EXPECT_FALSE(JudgeJson("12", "12"));
}

TEST(TaskFiguresTest, CallsAreScoredByNamesAndArgumentsInAnyOrder) {
  const OrderedJson calls = OrderedJson::parse(
      R"([{"function": {"name": "cut", "arguments": {"gem": "opal", "g": 1}}},
          {"function": {"name": "cut", "arguments": {"gem": "jade", "g": 2}}}])");
  const auto render = [](const OrderedJson& some) { return "<call>" + some[0]["function"].dump(); };
  Answers answers = {.kind = AnswerKind::kCalls};
  const auto add = [&](const OrderedJson& wanted, std::string_view reply) {
    answers.predictions.push_back(LabelPrediction("", "", reply, {}));
    answers.predictions.back().update(
        JudgeCalls(reply, wanted, CallOpening(calls, render), render));
  };
  add(calls, R"({"name": "cut", "arguments": {"gem": "jade", "g": 3}}
                {"name": "cut", "arguments": {"gem": "opal", "g": 1}})");
  add(calls, R"({"name": "saw", "arguments": {"gem": "opal", "g": 1}})");
  add({}, "There is nothing to cut.");
  add({}, R"({"name": "cut", "arguments": {}})");
  const TaskFigures figures = ScoreAnswers(answers, 5);
  EXPECT_EQ(figures.metric(), 0.25);
  EXPECT_EQ(figures.shares.at("name_accuracy"), 0.5);
  EXPECT_EQ(figures.shares.at("argument_accuracy"), 3.0 / 8);
  EXPECT_EQ(figures.fields.at("cut.g").value(), 0.25);
  EXPECT_THAT(figures.confusions, ::testing::ElementsAre(Confusion{"(no call)", "cut", 1},
                                                         Confusion{"cut + cut", "saw", 1}));
  EXPECT_EQ(figures.worst.size(), 3);
}

}  // namespace
}  // namespace lapidary
