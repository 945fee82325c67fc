#include "tests/train/cli/program.h"
#include "util/format.h"
#include "util/io/file.h"

namespace lapidary::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

constexpr const char* kNoThinking = R"({"enable_thinking": false})";

class ChatsTest : public ProgramTest {
 protected:
  static std::string Template(const std::string& name) {
    return SourcePath("tests/fixtures/chat/habits") / name;
  }

  // A small model, in which a token is a byte.
  Words TrainOn(std::string_view records, const std::string& chat_template, int steps = 1) const {
    return Words{"train", "--data", folder_.Write("chats.jsonl", records), "--out", "model"} +
           Words{"--tokenizer", SourcePath("tests/fixtures/chat"), "--chat-template",
                 chat_template} +
           Words{"--arch", "nano", "--val-fraction", "0"} +
           Words{"--steps", std::to_string(steps), "--batch-size", "2", "--threads", "1"} +
           Words{"--optimizer", "adamw", "--lr", "0.003", "--weight-decay", "0"};
  }

  void Succeed(const Words& arguments) const {
    const Exit exit = Run(arguments);
    ASSERT_EQ(exit.status, 0) << exit.err;
  }

  // The tokens that `inspect` scores in one exchange.
  int64_t ScoredByDefault(const Words& options = {}) const {
    const Json labels = RunForJson(
        Words{"inspect", "--model", "model", "--data", folder_.Write("one.jsonl", kExchange)} +
        options)["labels"];
    return std::ssize(labels) - std::count(labels.begin(), labels.end(), -100);
  }

  Json Match(std::string_view records, const Words& options = {}) const {
    return RunForJson(Words{"eval", "--model", "model", "--task", "match", "--data",
                            folder_.Write("quiz.jsonl", records), "--predictions", "out.jsonl"} +
                      options)["accuracy"];
  }

  static constexpr std::string_view kExchange = R"({"prompt": "Q", "completion": "A"})";
  static constexpr int64_t kAnswerAndEnd = 2;
};

TEST_F(ChatsTest, MatchComparesOnlyWhatFollowsTheReasoning) {
  const std::string_view records =
      R"({"prompt": "Grass?", "reasoning": "It is not 7, but lush.", "answer": "green"}
{"prompt": "Snow?", "answer": "white"})";
  // Tags that are text, a block that the prompt opens, and tags that are control tokens.
  for (const char* name : {"thinking.jinja", "cutting.jinja", "channels.jinja"}) {
    SCOPED_TRACE(name);
    std::filesystem::remove_all(folder_ / "model");
    Succeed(TrainOn(records, Template(name), 120));
    EXPECT_EQ(Match(records), 1);
    EXPECT_THAT(ReadFile(folder_ / "out.jsonl"), HasSubstr(R"("prediction":"green")"));
    EXPECT_EQ(Match(R"({"prompt": "Grass?", "answer": "<think>So.</think>\ngreen"})"), 1);
    const std::string_view seven = R"({"prompt": "Grass?", "answer": "7"})";
    EXPECT_EQ(Match(seven, {"--pattern", "7"}), 0);
    EXPECT_EQ(Match(seven, {"--pattern", "7", "--max-tokens", "21"}), 0);
    EXPECT_THAT(ReadFile(folder_ / "out.jsonl"), HasSubstr("not 7"));
  }
}

TEST_F(ChatsTest, AModelIsPromptedWithTheArgumentsThatItWasTrainedWith) {
  const Words train = TrainOn(kExchange, Template("thinking.jinja"));
  const Words without_thinking = {"--chat-template-kwargs", kNoThinking};
  Succeed(train + without_thinking);
  EXPECT_EQ(ScoredByDefault(), kAnswerAndEnd);
  EXPECT_GT(ScoredByDefault({"--chat-template-kwargs", R"({"enable_thinking": true})"}),
            kAnswerAndEnd);
  EXPECT_THAT(Run(train).err, HasSubstr("--chat-template-kwargs"));
  Succeed(train + without_thinking);

  const Words finetune = {"finetune", "--model", "model",   "--data", "chats.jsonl",
                          "--out",    "tuned",   "--steps", "1"};
  Succeed(finetune);
  EXPECT_THAT(Run(finetune + Words{"--chat-template-kwargs", R"({"enable_thinking": true})"}).err,
              HasSubstr("the chat template has changed"));
  const Exit wrong = Run({"generate", "--model", "model", "--chat-template-kwargs", "[]"});
  EXPECT_EQ(wrong.status, 2);
  EXPECT_THAT(wrong.err, HasSubstr("JSON object"));
}

TEST_F(ChatsTest, ArgumentsThatAllRecordsShareBecomeTheModels) {
  const std::string_view plain = R"({"prompt": "Z", "completion": "B", "enable_thinking": false})";
  Succeed(TrainOn(plain, Template("thinking.jinja")));
  EXPECT_EQ(ScoredByDefault(), kAnswerAndEnd);

  const Exit reasoned =
      Run({"inspect", "--model", "model", "--data",
           folder_.Write("r.jsonl", R"({"prompt": "Q", "thinking": "R", "answer": "A"})")});
  EXPECT_THAT(reasoned.err, HasSubstr("enable_thinking is turned on"));
  EXPECT_THAT(reasoned.err, Not(HasSubstr("does not follow")));

  std::filesystem::remove_all(folder_ / "model");
  Succeed(TrainOn(Format("{}\n{}", plain, kExchange), Template("thinking.jinja")));
  EXPECT_GT(ScoredByDefault(), kAnswerAndEnd);
}

TEST_F(ChatsTest, TrainKeepsChatsWholeUnlessGivenALength) {
  const Words train =
      TrainOn(Format(R"({{"prompt": "Q", "completion": "{}"}})", std::string(400, 'a')),
              Template("one_turn.jinja"));
  for (const char* run : {"first", "resumed"}) {
    const Exit exit = Run(train);
    EXPECT_EQ(exit.status, 0) << exit.err;
    EXPECT_THAT(exit.err, HasSubstr("401 and 0 tokens are scored")) << run;
  }
  const Json config = ReadJsonFile(folder_ / "model/config.json");
  EXPECT_GT(config["max_position_embeddings"], 400);
  EXPECT_EQ(config["eos_token_id"].size(), 3);  // EOS, and the ends of a turn and of a call.
  std::filesystem::remove_all(folder_ / "model");
  EXPECT_THAT(Run(train + Words{"--seq-len", "64"}).err, HasSubstr("1 truncated"));
}

TEST_F(ChatsTest, ARunMaySkipEvenItsFirstChat) {
  const Words train =
      TrainOn(Format("{}\n{}", R"({"prompt": "Z", "completion": "B", "tools": [{"name": "f"}]})",
                     kExchange),
              Template("thinking.jinja"));
  EXPECT_THAT(Run(train).err, HasSubstr("--skip-bad"));
  Succeed(train + Words{"--skip-bad"});
}

TEST_F(ChatsTest, TextThatIsARenderedChatStopsTheRun) {
  Succeed(TrainOn(kExchange, Template("thinking.jinja")));
  const std::string chat = "<|start|>user\nQ<|end|>\n<|start|>assistant\nA<|end|>\n";
  const auto inspect = [&](const std::string& name, const std::string& text,
                           const Words& options = {}) {
    const std::string content = name == "a.txt" ? text : ToJsonLine({{"text", text}});
    return Run(Words{"inspect", "--model", "model", "--data", folder_.Write(name, content)} +
               options);
  };
  for (const char* name : {"a.txt", "a.jsonl"}) {
    const Exit refused = inspect(name, chat);
    EXPECT_EQ(refused.status, 1);
    EXPECT_THAT(refused.err, ::testing::AllOf(HasSubstr(name), HasSubstr("--parse-special")));
    EXPECT_THAT(inspect(name, chat, {"--parse-special"}).out, HasSubstr("A‹<|end|>›"));
    EXPECT_THAT(inspect(name, "Turns end in <|end|>, as in " + chat).out, HasSubstr("A<|end|>"));
  }
}

TEST_F(ChatsTest, InspectCountsRecordsAndSaysWhatIsLeftOut) {
  const Exit exit = Run({"inspect", "--model", SourcePath("tests/fixtures/chat"), "--chat-template",
                         Template("thinking.jinja"), "--data", folder_.Write("a.jsonl", R"(
{"prompt": "Q", "chosen": "A", "rejected": "Wrong", "history": [["q", "a"]]}
{"prompt": "Q", "completion": "Wrong", "label": false}
{"messages": [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A", "mask": 1}]})")});
  EXPECT_THAT(exit.out, HasSubstr("records    3\nexamples   3,"));
  EXPECT_THAT(exit.out, Not(HasSubstr("Wrong")));
  for (const char* notice :
       {"1 with a rejected reply", "rejected replies that are left out: 1", R"("mask")"}) {
    EXPECT_THAT(exit.err, HasSubstr(notice));
  }
}

}  // namespace
}  // namespace lapidary::testing
