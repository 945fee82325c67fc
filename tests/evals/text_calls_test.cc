#include "evals/tasks/text_calls.h"

#include <gmock/gmock.h>

#include <string>
#include <tuple>
#include <vector>

#include "evals/generation/chat_model.h"
#include "evals/tasks/match_task.h"
#include "evals/tasks/task_figures.h"
#include "tests/util/chat/chat_fixture.h"
#include "util/format.h"
#include "util/random.h"

namespace lapidary::testing {
namespace {

std::string InPython(std::string_view calls) {
  return Format("So. <|tool_call_start|>{}<|tool_call_end|>", calls);
}

std::string InTags(std::string_view name, std::initializer_list<Said> arguments) {
  std::string text = Format("<tool_call>\n<function={}>\n", name);
  for (const auto& [key, value] : arguments)
    text += Format("<parameter={}>\n{}\n</parameter>\n", key, value);
  return text + "</function>\n</tool_call>";
}

Json JudgedText(const std::string& text, const ChatFormat& format, const Chat& chat) {
  const Completion reply = {.text = text, .token_ids = BytesWithCallTags().Encode(text, true)};
  return MakeReplyJudge({{.chat = chat}}, BytesWithCallTags(), format, {.kind = AnswerKind::kCalls},
                        {.length = 9999})
      .predict(0, reply);
}

Chat CallingWith(const OrderedJson& arguments) {
  Chat chat = WithToolCall();
  chat.messages.get_ref<OrderedJson::array_t&>().resize(2);
  chat.messages[1]["content"] = "";
  chat.messages[1]["tool_calls"][0]["function"]["arguments"] = arguments;
  return chat;
}

TEST(TextCallsTest, PythonsValuesAreReadInEverySpelling) {
  EXPECT_EQ(ReadPythonCalls(
                InPython(R"([a.b(s="x), g(", t='\'\n\x41\u00e9\ud83d\ude42\d', n=-1e-07,), g( ), )"
                         R"(h(v=[True, None, {'k': false, "l": []}], raw='it's', path='C:\')])")),
            Json::parse(R"([
      {"name": "a.b", "arguments": {"s": "x), g(", "t": "'\nAé🙂\\d", "n": -1e-7}},
      {"name": "g", "arguments": {}},
      {"name": "h", "arguments": {"v": [true, null, {"k": false, "l": []}], "raw": "it's",
                                  "path": "C:\\"}}])"));
  EXPECT_EQ(ReadPythonCalls("[f(a=1)]" + InPython("[]")), Json::array());
  for (const std::string& malformed :
       {InPython("f(a=1)"), InPython("[f(1)]"), InPython("[f(a=s)]"), InPython("[f(a=1 b=2)]"),
        InPython("[f(a=1, a=1)]"), InPython("[f(a=[1 2])]"), InPython("[f(a={1: 2})]"),
        InPython(R"([f(a="\ud83d")])"), InPython("[f(a='s)]"), InPython("[f() g()]"),
        InPython("[f(a=" + std::string(100'000, '[')), std::string("<|tool_call_start|>[f()]")}) {
    const Json calls = ReadPythonCalls(malformed);
    ASSERT_EQ(calls.size(), 1) << malformed.substr(0, 80);
    EXPECT_EQ(calls[0].at("name"), "f");
    EXPECT_TRUE(calls[0].at("arguments").is_string()) << calls;
  }
}

TEST(TextCallsTest, TaggedValuesAreStringsWhereTheRecordsAre) {
  const Json wanted = Json::parse(R"([{"name": "f", "arguments": {"s": "0", "n": 0}}])");
  const std::string call = InTags("f", {{"s", "1.10"},
                                        {"n", "1.10"},
                                        {"b", "True"},
                                        {"o", R"({"k": [null]})"},
                                        {"t", " 1 a</parameter>\n<tool_call>\n"}});
  EXPECT_EQ(ReadTaggedCalls("So.\n" + call + InTags("g", {{"s", "2"}}), wanted), Json::parse(R"([
      {"name": "f", "arguments": {"s": "1.10", "n": 1.1, "b": true, "o": {"k": [null]},
                                  "t": " 1 a</parameter>\n<tool_call>\n"}},
      {"name": "g", "arguments": {"s": 2}}])"));
  const std::string whole = InTags("f", {{"n", "1"}});
  for (size_t length = kCallOpen.size(); length < whole.size(); ++length)
    EXPECT_TRUE(ReadTaggedCalls(whole.substr(0, length), wanted).at(0)["arguments"].is_string());
}

TEST(TextCallsTest, RepliesAreJudgedByTheirValues) {
  const Chat chat = CallingWith({{"a", "1.10"}, {"n", 1}});
  const Chat in_words = ChatOf({{"user", "Q"}, {"assistant", "No."}});
  const std::string right = InPython(R"([f(n = 1.0, a="1.10")])");
  const std::string wrong = InPython("[f(a='1.1', n=1, z=0)]");
  for (const auto& [name, good, bad] :
       {std::tuple("python_calls", right, wrong), std::tuple("unread_calls", right, wrong),
        std::tuple("parameter_tags", InTags("f", {{"n", "1.0"}, {"a", "1.10"}}),
                   InTags("f", {{"a", "1.1"}, {"n", "1"}, {"z", "0"}}))}) {
    SCOPED_TRACE(name);
    const ChatFormat format = WithHabits(name);
    const Json judged = JudgedText(good, format, chat);
    EXPECT_EQ(Credit(judged), 1);
    EXPECT_EQ(judged.at("prediction"), judged.at("answer"));
    const Json faulty = JudgedText(bad, format, chat);
    EXPECT_EQ(faulty.at("correct"), false);
    EXPECT_EQ(faulty.at("fields"), (Json{{"f.a", false}, {"f.n", true}}));
    EXPECT_EQ(faulty.at("extra_fields"), Json{"f.z"});
    EXPECT_EQ(JudgedText(good, format, in_words)["calls_correct"], false);
    EXPECT_EQ(JudgedText("No f(a=1).", format, in_words)["calls_correct"], true);
  }
  // This template would write one backslash, which Python reads as part of a line break.
  EXPECT_EQ(JudgedText(InPython(R"([f(a='C:\\new')])"), WithHabits("python_calls"),
                       CallingWith({{"a", R"(C:\new)"}}))["correct"],
            true);
}

TEST(TextCallsTest, WhatTrainingTeachesIsRight) {
  const std::vector<std::string> pieces = {"'",    "\"",           "\\",  "\n", ", ", ")",
                                           "]",    "b=",           "n",   "5",  "é",  " ",
                                           "None", "</parameter>", "\x01"};
  for (const char* name : {"python_calls", "unread_calls", "parameter_tags", "system_switches"}) {
    const ChatFormat format = WithHabits(name);
    for (uint64_t seed = 0; seed < 100; ++seed) {
      std::string value;
      for (uint64_t draw = 0; draw < seed % 6; ++draw)
        value += pieces[Random(seed).Below(std::ssize(pieces), draw)];
      const Chat chat = CallingWith({{"a", value}, {"l", {value, nullptr}}, {"o", {{"k", value}}}});
      std::string text;
      for (const int32_t id : EncodeLastReply(chat, format, false).labels) {
        if (id != kUnscored) text += TextOfToken(id, BytesWithCallTags(), format.shown_ids());
      }
      const Json judged = JudgedText(text, format, chat);
      EXPECT_EQ(judged.at("correct"), true) << text;
      // Only a string without its escapes may be read as another.
      if (name != std::string_view("python_calls")) {
        EXPECT_EQ(judged.at("prediction"), judged.at("answer")) << text;
      }
    }
  }
}

}  // namespace
}  // namespace lapidary::testing
