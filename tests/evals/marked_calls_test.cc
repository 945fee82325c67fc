#include "evals/tasks/marked_calls.h"

#include <gmock/gmock.h>

#include <string>

#include "evals/generation/chat_model.h"
#include "evals/tasks/match_task.h"
#include "evals/tasks/task_figures.h"
#include "tests/util/chat/chat_fixture.h"

namespace lapidary::testing {
namespace {

// In `written`, ( and ) stand for the marks around a call, and ' for the quote. All else is text.
Completion MarkedReply(std::string_view written, const ChatFormat& format) {
  const CallMarks marks = format.call_marks().value();
  Completion reply = {.stopped = true};
  for (const char byte : written) {
    const size_t mark = std::string_view("()'").find(byte);
    reply.token_ids.push_back(mark != std::string_view::npos
                                  ? marks.ids()[mark]
                                  : BytesWithMarks().Encode(std::string(1, byte)).at(0));
    reply.text += BytesWithMarks().Spelling(reply.token_ids.back());
  }
  reply.token_ids.push_back(format.stop_ids().back());
  return reply;
}

Json Judged(const Completion& reply, const ChatFormat& format, const char* answer) {
  MatchQuestion question = {.chat = ChatOf({{"user", "Q"}, {"assistant", ""}})};
  question.chat.messages[1].update(OrderedJson::parse(answer));
  return MakeReplyJudge({question}, BytesWithMarks(), format, {.kind = AnswerKind::kCalls},
                        {.length = 999})
      .predict(0, reply);
}

TEST(MarkedCallsTest, ValuesOfEveryTypeAreReadAndOnlyTheTokenEndsAString) {
  for (const ChatFormat& format : {Marked("held_results"), Marked("named_results")}) {
    const auto arguments = [&](std::string_view written) {
      return ReadMarkedCalls(MarkedReply(written, format).token_ids, BytesWithMarks(),
                             format.call_marks().value())
          .at(0)
          .at("arguments");
    };
    EXPECT_EQ(
        arguments(R"(So (call:f{a:'<|"|><escape>},b:\',dc:x y:[-1.5e-07,None,{'k':true}]}))"),
        Json::parse(R"({"a": "<|\"|><escape>},b:\\", "dc:x y": [-1.5e-7, null, {"k": true}]})"));
    for (const char* malformed : {"(call:f{a:1}", "(call:f{a:1}(call:f{})", "(f{a:1})", "(call:f)",
                                  "(call:f{a:s})", "(call:f{a:\"s\"})", "(call:f{a:1}'})"}) {
      EXPECT_TRUE(arguments(malformed).is_string()) << malformed;
    }
  }
}

constexpr const char* kTwoCalls = R"({"tool_calls": [
      {"function": {"name": "f", "arguments": {"n": 1, "a": "5"}}},
      {"function": {"name": "g", "arguments": {}}}]})";

TEST(MarkedCallsTest, RepliesAreJudgedByTheirValues) {
  for (const ChatFormat& format : {Marked("held_results"), Marked("named_results")}) {
    const auto judge = [&](std::string_view written, const char* answer = kTwoCalls) {
      return Judged(MarkedReply(written, format), format, answer);
    };
    const Json right = judge("Well. (call:g{})(call:f{n:1.0, a:'5'})");
    EXPECT_EQ(Credit(right), 1);
    EXPECT_EQ(right["prediction"][1], right["answer"][0]);

    const Json unquoted = judge("(call:f{a:5,n:1,z:0})(call:g{})");
    EXPECT_EQ(unquoted["correct"], false);
    EXPECT_EQ(unquoted["fields"], (Json{{"f.a", false}, {"f.n", true}}));
    EXPECT_EQ(unquoted["extra_fields"], Json{"f.z"});
    EXPECT_EQ(unquoted["tools_called"], unquoted["tools_wanted"]);
    EXPECT_EQ(Credit(judge("call:f{a:5,n:1}call:g{}")), 0);
    EXPECT_EQ(judge("(call:g{}", R"({"content": "No."})")["calls_correct"], false);
    EXPECT_EQ(judge("I call: no.", R"({"content": "No."})")["calls_correct"], true);
  }
}

TEST(MarkedCallsTest, WhatTrainingTeachesIsRight) {
  for (const ChatFormat& format :
       {Marked("named_results"), Marked("held_results", R"({"enable_thinking": true})")}) {
    for (const char* answer :
         {R"({"tool_calls": [{"function": {"name": "f", "arguments": {"a": [true, null]}}}]})",
          R"({"tool_calls": [{"function": {"name": "f", "arguments": {"ids[]": "a"}}}]})",
          R"({"tool_calls": [{"function": {"name": "f", "arguments": {"a": "<channel|>"}}}]})",
          R"({"tool_calls": [{"function": {"name": "f", "arguments": {"a": "é"}}}],
              "reasoning": "R"})"}) {
      Chat chat = ChatOf({{"user", "Q"}, {"assistant", ""}});
      chat.messages[1].update(OrderedJson::parse(answer));
      Completion reply = {.token_ids = EncodeLastReply(chat, format, false).labels,
                          .stopped = true};
      std::erase(reply.token_ids, kUnscored);
      EXPECT_EQ(Judged(reply, format, answer)["correct"], true) << answer;
    }
  }
}

}  // namespace
}  // namespace lapidary::testing
