#include "train/guides/rewards.h"

#include <set>

#include "tests/train/guides/guided_fixture.h"
#include "train/data/text_codec.h"

namespace lapidary::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class RewardsTest : public GuidedTest {
 protected:
  RewardsTest() {
    options_.objective = {.kind = ObjectiveKind::kGrpo, .replies = 4, .reply_tokens = 3};
  }

  // What each of the replies to the record's prompt earns.
  std::vector<double> Earnings(const std::string& record, const std::vector<std::string>& texts) {
    const Corpus corpus(Undivided({.paths = {folder_.Write("one.jsonl", record)}}),
                        {.replies = Replies::kToSample});
    const TextCodec codec =
        TextCodec::For(corpus, ModelSource::Find(options_.model), options_.chat_template);
    ThreadPool pool(1);
    const TokenCache tokens = codec.TokenizeInPassing(corpus, pool);
    const Dataset data(tokens, 256);
    const Rewards rewards(options_.objective, options_.task.pattern, corpus,
                          codec.tokenizer.value(), codec.format.value(), std::array{&data});
    std::vector<Completion> replies(texts.size());
    for (size_t reply = 0; reply < texts.size(); ++reply)
      replies[reply] = {.text = texts[reply], .token_ids = codec.tokenizer->Encode(texts[reply])};
    const std::vector<Json> verdicts = rewards.Judge(data.DocumentAt(0), replies).value();
    std::vector<double> earnings(verdicts.size());
    for (size_t reply = 0; reply < verdicts.size(); ++reply)
      earnings[reply] = verdicts[reply].at("reward");
    return earnings;
  }

  // `score` also gets the number of its call, from 1. A step makes one for each of its prompts.
  void RewardWith(
      const std::function<std::vector<double>(int call, std::span<const std::string>)>& score) {
    const auto calls = std::make_shared<int>(0);
    options_.objective.reward_functions = {
        {.name = "own", .score = [=](const OrderedJson& /*record*/, auto replies) {
           return score(++*calls, replies);
         }}};
  }

  static std::vector<double> Lengths(std::span<const std::string> replies) {
    std::vector<double> lengths(replies.size());
    std::ranges::transform(replies, lengths.begin(), &std::string::size);
    return lengths;
  }
};

TEST_F(RewardsTest, MatchComparesTextOrWhatAPatternFinds) {
  EXPECT_THAT(
      Earnings(R"({"prompt": "Q", "answer": "red"})", {" red\n", "Red", "So, red.", "tired"}),
      ElementsAre(1, 0.5, 0.5 * 3 / 8, 0));
  EXPECT_THAT(Earnings(R"({"question": "Q", "answer": "So.\n#### 1200"})", {"3, so 1,200", "12"}),
              ElementsAre(1, 0));
  options_.task.pattern = R"(<(\d+)>)";
  EXPECT_THAT(Earnings(R"({"prompt": "Q", "answer": 7})", {"<3> or <7>", "7", "<8>"}),
              ElementsAre(1, 0, 0));
  options_.objective.rewards = {"match", "pattern"};
  EXPECT_THAT(Earnings(R"({"prompt": "Q", "answer": 7})", {"<7>", "7", "<8>"}),
              ElementsAre(2, 0, 1));
}

TEST_F(RewardsTest, MatchGivesSomeCreditForPartsOfJsonAndOfCalls) {
  const std::vector<double> of_json =
      Earnings(R"({"prompt": "Q", "answer": {"a": 1, "b": 2}})",
               {R"({"b":2,"a":1})", R"({"a": 1, "b": 3})", R"({"a": 0, "b": 3})", "no"});
  options_.chat_template.source = "default";
  const std::vector<double> of_calls = Earnings(
      R"({"messages": [{"role": "user", "content": "Q"}, {"role": "assistant", "tool_calls": )"
      R"([{"function": {"name": "f", "arguments": {"a": 1, "b": 2}}}]}, )"
      R"({"role": "tool", "content": "3"}, {"role": "assistant", "content": "It is 3."}]})",
      {R"(Tool call: {"name": "f", "arguments": {"b": 2, "a": 1}})",
       R"(Tool call: {"name": "f", "arguments": {"a": 1, "b": 3}})",
       R"(Tool call: {"name": "f", "arguments": {"a": 0, "b": 3}})", "It is 3."});
  for (const std::vector<double>& earnings : {of_json, of_calls}) {
    EXPECT_THAT(earnings,
                ElementsAre(1, ::testing::Le(0.5), ::testing::Lt(earnings[1]), ::testing::Eq(0)));
    EXPECT_GT(earnings[2], 0);
  }
}

TEST_F(RewardsTest, AFieldWithAWrongValueEarnsMoreThanAMissingOne) {
  EXPECT_THAT(Earnings(R"({"prompt": "Q", "answer": {"a": 1, "b": 2}})",
                       {R"({"a": 1, "b": 3})", R"({"a": 1})"}),
              ElementsAre(0.4, 0.3));
}

TEST_F(RewardsTest, OnlyMatchNeedsAnswers) {
  const std::string record = R"({"prompt": "Why?"})";
  EXPECT_THAT([&] { Earnings(record, {"a"}); },
              FailsWith("one.jsonl", R"("Why?" has no answer)", "--response-column"));
  options_.objective.rewards = {"json"};
  EXPECT_THAT(Earnings(record, {R"({"a": 1})", "{a}"}), ElementsAre(1, 0));
}

TEST_F(RewardsTest, MatchValidatesAsATask) {
  const TrainResult result = Tune();
  EXPECT_EQ(result.task.value().count, 4);
  EXPECT_EQ(result.val_figures.at("reward"), result.task_accuracy);
}

TEST_F(RewardsTest, EvalScoresTheAnswersByTheRunsPattern) {
  options_.task.pattern = "(?s)^().*";  // Every reply and every answer then come to nothing.
  Tune();
  EvaluateOptions evaluation;
  evaluation.model = options_.out;
  EXPECT_EQ(Evaluate(evaluation).accuracy.value().value, 1);
}

TEST_F(RewardsTest, ARunInWhichNoReplyIsRightSaysSo) {
  options_.hyperparameters.steps = 10;
  Use(R"({"prompt": "Q", "answer": "Longer than any reply may be"})");
  Tune();
  EXPECT_THAT(log_, ::testing::HasSubstr("for 10 steps no reply has been right"));
}

TEST_F(RewardsTest, AFunctionReadsTheRecordsOtherColumns) {
  options_.data = {
      .paths = {folder_.Write("a.csv", "question,worth,label\nA?,2,true\nB?,4,false\n")},
      .val_fraction = 0};
  options_.objective.reward_functions = {
      {.name = "worth",
       .score =
           [](const OrderedJson& record, std::span<const std::string> replies) {
             return std::vector(replies.size(), std::stod(record.at("worth").get<std::string>()));
           },
       .weight = 0.5}};
  options_.objective.rewards = {"json"};
  Tune();
  EXPECT_EQ(steps_.at(0)["reward/worth"], 3);
  EXPECT_EQ(steps_.at(0)["reward"], 1.5);
  EXPECT_EQ(steps_.at(0)["tied_groups"], 1);
}

TEST_F(RewardsTest, AFunctionThatFailsLosesNoStep) {
  Use(PairRecords(8));
  options_.hyperparameters.steps = 4;
  RewardWith([](int /*call*/, auto replies) { return Lengths(replies); });
  const std::string expected = Outcome(TuneInto("whole").out);

  options_.out = folder_ / "broken";
  RewardWith([](int call, auto replies) {
    if (call == 6) throw std::domain_error("the grader is down");
    return Lengths(replies);
  });
  EXPECT_THROW(Tune(), std::domain_error);
  EXPECT_THAT(log_, HasSubstr("stopped after step 1, which is saved"));
  RewardWith([](int call, auto replies) { return Lengths(replies.subspan(call == 6 ? 1 : 0)); });
  EXPECT_THAT([&] { Tune(); }, FailsWith("the reward own", "each of the 4 replies"));
  EXPECT_THAT(log_, HasSubstr("stopped after step 2, which is saved"));
  RewardWith([](int /*call*/, auto replies) { return Lengths(replies); });
  Tune();
  EXPECT_TRUE(Outcome(options_.out) == expected);
}

TEST_F(RewardsTest, AStopDuringSamplingSavesTheStepsDone) {
  Choose("grpo");
  options_.hyperparameters.steps = 4;
  const std::string expected = Outcome(TuneInto("whole").out);
  options_.out = folder_ / "broken";
  steps_.clear();
  Callbacks callbacks = Listening();
  int asks = 0;  // The loop asks once after a step, and the sampler before each token.
  callbacks.should_stop = [&] { return steps_.size() == 2 && ++asks == 3; };
  const TrainResult stopped = Finetune(options_, callbacks);
  EXPECT_FALSE(stopped.finished);
  EXPECT_EQ(stopped.steps, 2);
  Tune();
  EXPECT_THAT(log_, HasSubstr("2 of 4 steps are done"));
  EXPECT_TRUE(Outcome(options_.out) == expected);
}

TEST_F(RewardsTest, RepliesAreDrawnFromTheWholeModelAndTrainedAsDrawn) {
  folder_.Write("base/generation_config.json", R"({"do_sample": true, "top_k": 1, "top_p": 0.01})");
  Use(R"({"prompt": "Q"})");
  options_.objective.replies = 16;
  options_.hyperparameters.steps = 1;
  std::set<std::string> distinct;
  RewardWith([&](int /*call*/, auto replies) {
    distinct.insert(replies.begin(), replies.end());
    return Lengths(replies);
  });
  Tune();
  EXPECT_GT(distinct.size(), 8);
  // A byte that is not UTF-8 is read as U+FFFD, which the tokenizer would make three tokens of.
  EXPECT_THAT(distinct, ::testing::Contains(HasSubstr("\uFFFD")));
  constexpr double kPromptTokens = 20;  // Two tags that open a turn, one that closes it, and bytes.
  EXPECT_EQ(steps_.at(0)["tokens"], 16 * (kPromptTokens + Mean("reply_tokens", 0, 1) - 1));
}

}  // namespace
}  // namespace lapidary::testing
