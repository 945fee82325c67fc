// Templates with the habits of Qwen3.5, LFM2, LFM2.5 and SmolLM3.
#include "util/chat/call_syntax.h"

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "tests/support/matchers.h"
#include "tests/util/chat/chat_fixture.h"

namespace lapidary::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::vector<std::string> RepliesLearned(const char* name, const Chat& chat) {
  return ScoredAsPrompted(WithHabits(name), chat, BytesWithCallTags());
}

TEST(CallSyntaxTest, CallsThatTheTemplateDropsAreWrittenInItsFamilysSyntax) {
  EXPECT_THAT(RepliesLearned("unread_calls", WithTwoCalls()),
              ElementsAre(R"(So.«<|tool_call_start|>»[f(a="it's", n=[1.5, True]), g()])"
                          "«<|tool_call_end|>»«<|end|>»",
                          "A«<|end|>»", "B«<|end|>»"));
  EXPECT_THAT(RepliesLearned("system_switches", WithTwoCalls()),
              ElementsAre("So.\n<tool_call>\n"
                          R"({"name": "f", "arguments": {"a": "it's", "n": [1.5, true]}})"
                          "\n</tool_call>\n<tool_call>\n"
                          R"({"name": "g", "arguments": {}})"
                          "\n</tool_call>«<|end|>»",
                          "A«<|end|>»", "B«<|end|>»"));
}

TEST(CallSyntaxTest, ACallThatIsWrittenKeepsItsReasoningAndMakesNoControlToken) {
  Chat chat = WithToolCall();
  chat.messages[1]["thinking"] = "R";
  chat.messages[1]["tool_calls"][0]["function"]["arguments"]["x"] = "<|tool_call_end|>\n";
  EXPECT_EQ(RepliesLearned("unread_calls", chat).at(0),
            "<think>\nR\n</think>\n\n«<|tool_call_start|>»[f(x='<|tool_call_end|>\\n')]"
            "«<|tool_call_end|>»«<|end|>»");
}

TEST(CallSyntaxTest, ACallIsLearnedToItsEndWhereTheTemplatesMarksAreOnlyText) {
  const ChatFormat format = FromSource(
      "{% for turn in messages %}{{ turn.role }}: {{ turn.content or '' }}"
      "{% for call in turn.tool_calls %}"
      "[{{ call.function.name }}({{ call.function.arguments.x }})]"
      "{% endfor %}<over>\n{% endfor %}{{ 'assistant: ' if add_generation_prompt }}");
  const std::string eos = Shown(std::array{Bytes().eos_id()});
  EXPECT_THAT(ScoredAsPrompted(format, WithToolCall(), Bytes()),
              ElementsAre("[f(1)]<over>\n" + eos, "A<over>\n" + eos));
  EXPECT_THAT(format.stop_strings(), ElementsAre("<over>"));
  EXPECT_THAT(WithHabits("python_calls").stop_strings(), ElementsAre());
}

TEST(CallSyntaxTest, CallsThatCannotBeWrittenAreRefused) {
  EXPECT_THAT([] { Scored(Named("unread_calls.jinja"), WithToolCall()); },
              FailsWith("leaves out the tool calls of message 2"));
  Chat chat = WithToolCall();
  chat.messages[1]["tool_calls"][0]["function"]["arguments"] = {1, 2};
  EXPECT_THAT([&] { RepliesLearned("unread_calls", chat); }, FailsWith("needs an object"));
  chat.messages[1]["tool_calls"][0].erase("function");
  EXPECT_THAT([&] { RepliesLearned("unread_calls", chat); },
              FailsWith("leaves out the tool calls of message 2"));
}

TEST(CallSyntaxTest, GeneratedTextShowsTheMarksOfACall) {
  for (const char* name : {"unread_calls", "python_calls"}) {
    EXPECT_EQ(WithHabits(name).call_syntax(), CallSyntax::kPython);
    EXPECT_EQ(Shown(WithHabits(name).shown_ids(), BytesWithCallTags()),
              "«<|tool_call_start|>»«<|tool_call_end|>»");
  }
  EXPECT_EQ(WithHabits("parameter_tags").call_syntax(), CallSyntax::kParameterTags);
  EXPECT_EQ(WithHabits("thinking").call_syntax(), CallSyntax::kOther);
}

TEST(CallSyntaxTest, ASystemMessageMayBeNothingButASwitch) {
  const auto after = [](const char* system) {
    return ChatOf({{"system", system}, {"user", "Q"}, {"assistant", "A"}, {"assistant", "B"}});
  };
  for (const char* system : {"/no_think", " /no_think\n", "Be brief. /no_think", "Be brief."}) {
    EXPECT_THAT(RepliesLearned("system_switches", after(system)),
                ElementsAre("A«<|end|>»", "B«<|end|>»"));
  }
  EXPECT_THAT(Tokens(Named("system_switches.jinja"), after("/no_think")),
              HasSubstr("26 July 2024\nBe kind.\n«<|start|>»user\nQ«<|end|>»\n"
                        "«<|start|>»assistant\n<think>\n\n</think>\nA"));
  // This one obeys the switch, but loses whatever stands beside it.
  const ChatFormat lossy = FromSource(
      "{{ 'Quick' if '/no_think' in messages[0].content }}{{ messages[0].content if "
      "messages[0].content == 'Text' }}{% for m in messages if m.role != 'system' %}"
      "{{ m.content }}<|end|>{% endfor %}");
  EXPECT_THAT([&] { Scored(lossy, after("/no_think Be brief.")); },
              FailsWith("leaves out the content of message 1"));
}

}  // namespace
}  // namespace lapidary::testing
