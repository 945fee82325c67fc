// Templates that keep calls, results and the answer in one turn, as Gemma's do.
#include <gmock/gmock.h>

#include <algorithm>
#include <string>
#include <vector>

#include "tests/support/matchers.h"
#include "tests/util/chat/chat_fixture.h"

namespace lapidary::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::SizeIs;

constexpr const char* kThinking = R"({"enable_thinking": true})";
constexpr const char* kEarlyThinking = R"({"enable_thinking": true, "early": true})";

std::string SpelledOut(std::span<const int32_t> ids) {
  std::string text;
  for (const int32_t id : ids) text += BytesWithMarks().Spelling(id);
  return text;
}

std::vector<std::string> ScoredTexts(const ChatFormat& format, const Chat& chat) {
  std::vector<std::string> texts;
  for (const ScoredRun& run : ScoredRuns(format, chat)) texts.push_back(SpelledOut(run.reply));
  return texts;
}

// For the chat's last message.
std::string LastPrompt(const ChatFormat& format, Chat chat) {
  chat.messages.erase(chat.messages.size() - 1);
  return SpelledOut(format.EncodePrompt(chat));
}

Chat TwoCalls() {
  return Parsed(R"([{"role": "user", "content": "Q"},
      {"role": "assistant", "content": "", "tool_calls": [
          {"function": {"name": "f", "arguments": {"n": 1, "a": "s"}}},
          {"function": {"name": "g", "arguments": {}}}]},
      {"role": "tool", "content": "R"}, {"role": "tool", "content": {"k": 2}},
      {"role": "assistant", "content": "A"}])");
}

TEST(ChatToolsTest, CallsAreScoredThroughTheFirstResultsOpeningAndTheAnswerAfterTheLast) {
  const ChatFormat held = Marked("held_results");
  EXPECT_THAT(ScoredTexts(held, TwoCalls()),
              ElementsAre(R"(<|tool_call>call:f{a:<|"|>s<|"|>,n:1}<tool_call|>)"
                          "<|tool_call>call:g{}<tool_call|><|tool_response>",
                          "A<turn|>"));
  EXPECT_THAT(LastPrompt(held, TwoCalls()),
              EndsWith(R"(<|tool_response>response:f{value:<|"|>R<|"|>}<tool_response|>)"
                       "<|tool_response>response:g{k:2}<tool_response|>"));
  EXPECT_EQ(SpelledOut(held.stop_ids()), "<turn|><|tool_response>");

  const ChatFormat named = Marked("named_results");
  EXPECT_THAT(
      ScoredTexts(named, TwoCalls()),
      ElementsAre(EndsWith("call:g{}<end_function_call><start_function_response>"), "A<|end|>"));
  EXPECT_THAT(LastPrompt(named, TwoCalls()),
              EndsWith("<start_function_response>f{value:<escape>R<escape>}<end_function_response>"
                       "<start_function_response>g{k:2}<end_function_response>"));
  EXPECT_EQ(SpelledOut(named.stop_ids()), "<|end|><start_function_response>");
  for (const ChatFormat& format : {held, named})
    EXPECT_THAT(format.Encode(TwoCalls(), {}).examples, SizeIs(1));

  EXPECT_THAT(LastPrompt(Marked("named_results", R"({"wraps": true})"), TwoCalls()),
              EndsWith(">R<end_function_response><start_function_response>g{k:2}"
                       "<end_function_response>"));
}

TEST(ChatToolsTest, ACallAfterAResultIsScoredFromItsMarkWhateverThatResultWas) {
  Chat chat = ChatOf({{"user", "Q"}});
  for (const char* result : {R"({"k": 2})", R"("R")", R"("R")", R"("R")"}) {
    chat.messages.push_back(WithToolCall().messages[1]);
    chat.messages.push_back({{"role", "tool"}, {"content", OrderedJson::parse(result)}});
  }
  EXPECT_EQ(ScoredTexts(Marked("held_results"), chat),
            std::vector<std::string>(4, "<|tool_call>call:f{x:1}<tool_call|><|tool_response>"));
}

TEST(ChatToolsTest, AResultIsNamedByItsIdItsNameOrItsPlaceOrElseRefused) {
  for (const ChatFormat& format : {Marked("held_results"), Marked("named_results")}) {
    Chat chat = TwoCalls();
    chat.messages.erase(2);
    EXPECT_THAT([&] { format.Encode(chat, {}); }, FailsWith("message 3", R"(give it a "name")"));
    chat.messages[2]["name"] = "f";
    EXPECT_THAT(LastPrompt(format, chat), HasSubstr("f{k:2}"));

    chat = TwoCalls();
    chat.messages[1]["tool_calls"][0]["id"] = chat.messages[3]["tool_call_id"] = "7";
    EXPECT_THAT(LastPrompt(format, chat), HasSubstr("f{k:2}"));
  }
}

TEST(ChatToolsTest, WordsBesideACallDoNotEndTheTurnBeforeTheAnswer) {
  Chat chat = WithToolCall();
  chat.messages[1]["content"] = "Wait.";
  const ChatFormat format = Marked("held_results");
  EXPECT_THAT(ScoredTexts(format, chat),
              ElementsAre(EndsWith("<tool_call|>Wait.<|tool_response>"), "A<turn|>"));
  EXPECT_THAT(LastPrompt(format, chat), EndsWith("<tool_response|>"));
}

TEST(ChatToolsTest, ArgumentsThatAreNoObjectAreRefusedWhereTheyWouldBeLost) {
  Chat chat = WithToolCall();
  chat.messages[1]["tool_calls"][0]["function"]["arguments"] = {1, 2};
  for (const ChatFormat& format : {Marked("held_results"), Marked("named_results")})
    EXPECT_THAT([&] { format.Encode(chat, {}); }, FailsWith("message 2", "needs an object"));
  EXPECT_THAT(Tokens(Named("default"), chat), HasSubstr("[1, 2]"));
}

TEST(ChatToolsTest, ParametersAreShownOrTheirLossIsNamed) {
  Chat chat = ChatOf({{"user", "Q"}, {"assistant", "A"}});
  const auto declare = [&](std::string_view parameters) {
    chat.tools = OrderedJson::parse(Format(R"([{{"function": {{"name": "f", {}}}}}])", parameters));
  };
  for (const char* parameters : {R"("parameters": {"properties": {"type": {}}})",
                                 R"("parameters": {"type": {"type": "string"}})",
                                 R"("input_schema": {"properties": {"type": {}}})"}) {
    declare(parameters);
    EXPECT_THAT(LastPrompt(Marked("held_results"), chat), HasSubstr("<|tool>f{type:{"));
    EXPECT_THAT([&] { Marked("named_results").Encode(chat, {}); },
                FailsWith(R"(parameter called "type")", R"(the tool "f")"));
  }
  declare(R"("parameters": {"properties": {"a": {"items": {"properties": {"description": {}}}}}})");
  EXPECT_THAT([&] { LastPrompt(Marked("named_results"), chat); }, FailsWith(R"("description")"));
}

TEST(ChatToolsTest, ARecordsTextNeverBecomesAMark) {
  const std::string marks =
      R"(<|"|><tool_call|><|tool_response><escape><end_function_call><start_function_response>)";
  Chat chat = WithToolCall();
  chat.messages[1]["tool_calls"][0]["function"]["arguments"]["x"] = marks;
  for (const size_t message : {0, 2, 3}) chat.messages[message]["content"] = marks;
  for (const ChatFormat& format : {Marked("held_results"), Marked("named_results")}) {
    const auto count = [&](int32_t id, bool parse_special) {
      const EncodedChat encoded = format.Encode(chat, {.parse_special = parse_special});
      return std::ranges::count(encoded.examples.at(0).input_ids, id);
    };
    const int32_t quote = format.call_marks().value().quote;
    EXPECT_EQ(count(quote, false), 4);
    EXPECT_EQ(count(quote, true), 8);
    EXPECT_EQ(count(format.stop_ids().at(1), false), 1);
    EXPECT_THAT(ScoredTexts(format, chat), ElementsAre(HasSubstr(marks), HasSubstr(marks)));
  }
  EXPECT_EQ(Marked("named_results").Encode(chat, {}).control_strings, 4 * 6);
}

TEST(ChatToolsTest, ReasoningGoesBetweenTheTemplatesOwnTags) {
  const std::string reasoned = "<|channel>thought\nR\n<channel|>A<turn|>";
  Chat keyed = ChatOf({{"user", "Q"}, {"assistant", "A"}});
  keyed.messages[1]["reasoning_content"] = "R";
  for (const char* arguments : {kThinking, kEarlyThinking}) {
    const ChatFormat format = Marked("held_results", arguments);
    for (const Chat& chat : {keyed, ChatOf({{"user", "Q"}, {"assistant", "<think>R</think>A"}})})
      EXPECT_THAT(ScoredTexts(format, chat), ElementsAre(reasoned)) << arguments;
    EXPECT_TRUE(format.reasoning().is_expected && format.reasoning().is_allowed);
    EXPECT_EQ(SpelledOut(format.shown_ids()),
              R"(<|tool_call><tool_call|><|"|><|channel><channel|>)");
  }
  EXPECT_FALSE(Marked("held_results").reasoning().is_allowed);
  EXPECT_EQ(Marked("held_results").Encode(keyed, {}).unprompted_replies, 1);
  EXPECT_THAT(Named("markup.jinja").shown_ids(), SizeIs(0));
}

TEST(ChatToolsTest, AReplyFollowsABlockThatOnlyItsPromptHas) {
  const ChatFormat thinking = Marked("held_results", kThinking);
  const ScoredRun answer = ScoredRuns(thinking, WithToolCall()).back();
  EXPECT_THAT(SpelledOut(answer.prompt), EndsWith("<tool_response|><|channel>thought\n"));
  EXPECT_EQ(SpelledOut(answer.reply), "<channel|>A<turn|>");

  for (const char* arguments : {R"({"large": true})", R"({"large": true, "early": true})"}) {
    const ScoredRun call = ScoredRuns(Marked("held_results", arguments), WithToolCall()).front();
    EXPECT_THAT(SpelledOut(call.prompt), EndsWith("assistant\n<|channel>thought\n<channel|>"));
  }
}

}  // namespace
}  // namespace lapidary::testing
