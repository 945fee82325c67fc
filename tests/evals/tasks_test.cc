#include <gmock/gmock.h>

#include "evals/generation/continuation.h"
#include "evals/tasks/choice_task.h"
#include "evals/tasks/match_task.h"
#include "evals/tasks/perplexity.h"
#include "evals/tasks/task_figures.h"
#include "evals/tasks/tool_calls.h"
#include "tests/evals/tiny_model.h"
#include "tests/support/matchers.h"

namespace lapidary::testing {
namespace {

class TaskTest : public ::testing::Test, protected TinyModel {
 protected:
  TaskFigures Run(const Task& task) {
    const Arena::Scope scope(test.context.arena());
    Decoder decoder(test.context, test.model, task.shape);
    predictions.clear();
    task.run(decoder, 0, task.questions, [&](const Json& one) { predictions.push_back(one); });
    return predictions.empty() ? TaskFigures() : ScoreAnswers({.predictions = predictions}, 1);
  }

  // By the full forward pass, of the last `scored` ids.
  double LogLikelihood(const std::vector<int32_t>& ids, size_t scored) {
    Example example = {.input_ids = ids, .labels = ids};
    std::fill_n(example.labels.begin(), ids.size() - scored, kUnscored);
    Batch batch;
    batch.Append(example);
    return -ScoreBatch(test.context, test.model, batch).nats;
  }
  std::vector<int32_t> Ids(std::string_view text) const {
    return EncodeOpening(tokenizer, text, false);
  }

  std::vector<Json> predictions;
};

TEST(AccuracyTest, HasTheStandardErrorOfASample) {
  EXPECT_DOUBLE_EQ((Accuracy{.correct = 1, .count = 4}).standard_error().value_or(0), 0.25);
  EXPECT_FALSE((Accuracy{.correct = 1, .count = 1}).standard_error());
}

TEST_F(TaskTest, ChoicesHaveTheFullForwardsLikelihoodsAtAnyBatchSize) {
  const std::vector<ChoiceQuestion> questions = {
      {.prompt = "the stone", .choices = {"cuts the wheel", "cuts the opal", "cuts"}, .label = 2},
      {.prompt = "the stone \n", .choices = {"é", "turns and turns"}, .label = 1},
      {.prompt = "", .choices = {"a", "a", "b", "c", "dd"}}};
  for (const int64_t batch_size : {0, 1, 5}) {
    const TaskFigures score =
        Run(MakeChoiceTask(questions, tokenizer, {.length = 99, .batch_size = batch_size}));
    TaskFigures expected;
    for (size_t index = 0; index < questions.size(); ++index) {
      const auto& [prompt, choices, label, source, chat] = questions[index];
      std::vector<double> sums;
      std::vector<double> means;
      for (const std::string& choice : choices) {
        // A token may span the prompt's end, so the whole need not start with the prompt's.
        std::vector<int32_t> ids = Ids(Format("{} {}", prompt, choice));
        const std::vector<int32_t> context = Ids(prompt.substr(0, 9));
        std::ranges::copy(context, ids.begin());
        sums.push_back(LogLikelihood(ids, ids.size() - context.size()));
        means.push_back(sums.back() / static_cast<double>(choice == "é" ? 1 : choice.size()));
      }
      EXPECT_THAT(predictions[index]["log_likelihoods"].get<std::vector<double>>(),
                  ::testing::Pointwise(::testing::DoubleNear(1e-10), sums));
      expected.Add(std::ranges::max(sums) == sums[label]);
      expected.normalized.Add(std::ranges::max(means) == means[label]);
      EXPECT_EQ(means[predictions[index]["prediction_norm"]], std::ranges::max(means));
    }
    EXPECT_EQ(score.value(), expected.value());
    EXPECT_EQ(score.normalized.value(), expected.normalized.value());
  }
}

TEST_F(TaskTest, ChoicesShareTheirStartAndALongPromptLosesItsOwn) {
  const std::vector<ChoiceQuestion> questions = {{.prompt = "one two three four",
                                                  .choices = {"and then 1", "and then 2"},
                                                  .source = "line 7"}};
  std::vector<int32_t> whole = Ids("one two three four and then 1");
  const size_t scored = whole.size() - Ids(questions[0].prompt).size();
  Run(MakeChoiceTask(questions, tokenizer, {.length = 99}));
  EXPECT_EQ(computed_tokens, whole.size());
  const Json alone = predictions[0];
  computed_tokens = 0;
  Run(MakeChoiceTask({questions[0], questions[0]}, tokenizer, {.length = 99, .batch_size = 1}));
  EXPECT_EQ(computed_tokens, whole.size() + scored + 1);
  EXPECT_NEAR(predictions[1]["log_likelihoods"][1], alone["log_likelihoods"][1], 1e-10);

  whole.erase(whole.begin() + 1, whole.begin() + 3);
  Run(MakeChoiceTask(questions, tokenizer, {.length = std::ssize(whole) - 1}));
  EXPECT_NEAR(predictions[0]["log_likelihoods"][0], LogLikelihood(whole, scored), 1e-10);
  EXPECT_THAT([&] { MakeChoiceTask(questions, tokenizer, {.length = 2}); },
              FailsWith("line 7", "--seq-len"));
}

TEST_F(TaskTest, EitherKindIsAbandonedAtTheStepAfterItIsToldToStop) {
  int64_t steps_left = 0;
  const TaskLimits limits = {
      .length = 99, .batch_size = 1, .should_stop = [&] { return steps_left-- <= 0; }};
  const ChoiceQuestion choice = {.prompt = "the stone", .choices = {"cuts", "turns"}};
  MatchQuestion match;
  match.chat.messages.push_back({{"role", "user"}, {"content", "the stone"}});
  match.chat.messages.push_back({{"role", "assistant"}, {"content", "cuts"}});
  for (const Task& task :
       {MakeChoiceTask({choice, choice, choice}, tokenizer, limits),
        MakeMatchTask({match, match, match}, tokenizer, ChatFormat::Default(tokenizer),
                      {.max_tokens = 1}, limits)}) {
    for (const int64_t steps : {0, 2, 3}) {
      steps_left = steps;
      EXPECT_EQ(Run(task).count, steps);
    }
  }
}

TEST_F(TaskTest, WithAFormatAChoiceIsScoredAsTrainingScoresAReply) {
  const ChatFormat format = ChatFormat::Default(tokenizer);
  Chat chat;
  for (const char* role : {"system", "user", "assistant", "user"})
    chat.messages.push_back({{"role", role}, {"content", "the stone"}});
  const ChoiceQuestion question = {
      .prompt = "the stone", .choices = {"cuts", "turns"}, .chat = chat};
  Run(MakeChoiceTask({question}, tokenizer, {.length = 199}, format));
  const size_t prompt = format.EncodePrompt(chat).size();
  chat.messages.push_back({{"role", "assistant"}, {"content", "turns"}});
  const std::vector<int32_t> ids = format.Encode(chat, {}).examples.at(0).input_ids;
  size_t end = ids.size();
  while (ids.at(end - 1) != format.terminator_id()) --end;
  EXPECT_NEAR(predictions[0]["log_likelihoods"][1],
              LogLikelihood({ids.begin(), ids.begin() + end}, end - prompt), 1e-10);
}

constexpr std::string_view kCalls =
    R"([{"function": {"name": "cut", "arguments": {"gem": "op}al", "g": 2}}}])";

TEST(ToolCallsTest, CallsInJsonAreComparedAsValues) {
  const auto makes = [](std::string_view text) {
    return MakesCalls(text, ParseOrderedJson(kCalls, ""), [](const OrderedJson& calls) {
      return "<call>" + calls[0]["function"].dump();
    });
  };
  const std::string right = R"(<call>{"arguments":{"g":2.0,  "gem":"op}al"},"name":"cut"})";
  EXPECT_TRUE(makes("I will { try. " + right));
  EXPECT_TRUE(
      makes(R"([{"name": "cut", "parameters": "{\"gem\": \"op}al\", \"g\": 2}", "id": "a1"}])"));
  EXPECT_FALSE(makes(right + right));
  EXPECT_FALSE(makes(R"(<call>{"name": "cuts", "arguments": {"gem": "op}al", "g": 2}})"));
  EXPECT_FALSE(makes(R"(<call>{"name": "cut", "arguments": {"gem": "op}al", "g": "2"}})"));
  EXPECT_FALSE(makes(R"(<call>{"name": "cut", "arguments": {"gem": "op}al"}})"));
  EXPECT_FALSE(makes(""));
}

TEST(ToolCallsTest, CallsInAnotherSyntaxMayHaveTheirArgumentsInAnyOrder) {
  const auto render = [](const OrderedJson& calls) {
    std::string text = "<function=" + calls[0]["function"]["name"].get<std::string>() + ">";
    for (const auto& argument : calls[0]["function"]["arguments"].items())
      text += Format("<{}={}>", argument.key(), argument.value().dump());
    return text;
  };
  const OrderedJson calls = ParseOrderedJson(kCalls, "");
  EXPECT_TRUE(MakesCalls(R"(<function=cut><gem="op}al"><g=2>)", calls, render));
  EXPECT_TRUE(MakesCalls(R"(A gem. <function=cut><g=2><gem="op}al">)", calls, render));
  EXPECT_FALSE(MakesCalls(R"(<function=cut><g=3><gem="op}al">)", calls, render));
  EXPECT_FALSE(MakesCalls(R"(<function=saw><function=cut><gem="op}al"><g=2>)", calls, render));

  const std::string opening = CallOpening(calls, render);
  const auto judge = [&](std::string_view text) {
    return JudgeCalls(text, calls, opening, render);
  };
  for (const char* wrong : {"3", "23", "2.5"}) {
    const Json judged = judge(Format(R"(<function=cut><g={}><gem="op}}al">)", wrong));
    EXPECT_EQ(judged["tools_called"], Json{"cut"});
    EXPECT_EQ(judged["fields"], (Json{{"cut.gem", true}, {"cut.g", false}})) << wrong;
  }
  EXPECT_EQ(judge(R"(<function=saw><g=2>)")["tools_called"], Json{"saw"});
  EXPECT_EQ(judge("I cannot cut it.")["tools_called"], Json::array());
  EXPECT_EQ(JudgeCalls("<function=cut>", {}, opening, {})["calls_correct"], false);
  EXPECT_EQ(JudgeCalls("No cut.", {}, opening, {})["calls_correct"], true);
}

TEST(ExtractAnswerTest, TakesTheLastMatchOrItsGroupAndReadsNumbers) {
  const Regex number(std::string(kNumberPattern), false);
  EXPECT_EQ(ExtractAnswer(" 1,000.0\n", {}), "1,000.0");
  EXPECT_EQ(ExtractAnswer("3 of them cost $1,200.00.", number), "1200");
  EXPECT_EQ(ExtractAnswer("so 100, or -2.50", number), "-2.50");
  EXPECT_EQ(ExtractAnswer("<<9-4=5>>\n#### 100", number), "100");
  EXPECT_EQ(ExtractAnswer("9-4", number), "4");
  EXPECT_EQ(ExtractAnswer("none", number), std::nullopt);
  EXPECT_EQ(ExtractAnswer("was a, is b, c", Regex("was (.)|is (., .)", false)), "b, c");
  EXPECT_THAT([] { Regex("(", false); }, FailsWith("pattern"));
}

}  // namespace
}  // namespace lapidary::testing
