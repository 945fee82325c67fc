// Pairs, judged replies and prompts to sample replies to, in the shapes that they are published in.
#include <gmock/gmock.h>

#include <string>
#include <string_view>

#include "tests/support/matchers.h"
#include "util/records/record.h"

namespace lapidary {
namespace {

// In `json`, <uQ> stands for the user's message "Q", and <aA> for the assistant's "A".
std::string WithMessagesSpelt(std::string json) {
  for (size_t at = 0; (at = json.find('<')) != std::string::npos;) {
    json.replace(at, 4,
                 Format(R"({{"role": "{}", "content": "{}"}})",
                        json[at + 1] == 'u' ? "user" : "assistant", json[at + 2]));
  }
  return json;
}

Record ParseReplies(const std::string& json, const ColumnOptions& options) {
  return ParseRecord({.json = WithMessagesSpelt(json), .place = {.line = 1}}, options, "a.jsonl");
}

// As a table holds it: with each list or object as text.
Record ParseAsCells(const std::string& json, const ColumnOptions& options) {
  OrderedJson row = OrderedJson::parse(WithMessagesSpelt(json));
  for (OrderedJson& cell : row) {
    if (!cell.is_string()) cell = cell.dump();
  }
  return ParseReplies(row.dump(), options);
}

// Such as "uQ aA / uQ aB".
std::string Outline(const Record& record) {
  if (record.flaw != Flaw::kNone || !record.chat) return "no chat";
  std::string outline;
  for (const OrderedJson& message : record.chat->messages) {
    outline += Format("{}{}{}", outline.empty() ? "" : " ", message["role"].get<std::string>()[0],
                      message["content"].get<std::string>());
  }
  if (record.verdict) outline += *record.verdict ? " good" : " bad";
  return outline;
}

void ExpectOutline(const ColumnOptions& options, std::string_view expected,
                   std::initializer_list<std::string> records) {
  for (const std::string& json : records) {
    for (const Record& record : {ParseReplies(json, options), ParseAsCells(json, options)}) {
      const std::string rest = record.rejected.empty() ? "" : " / " + Outline(record.rejected[0]);
      EXPECT_EQ(Outline(record) + rest, expected) << json;
    }
  }
}

TEST(Replies, PairsInEveryPublishedShape) {
  for (const Replies replies : {Replies::kPaired, Replies::kJudged}) {
    ExpectOutline(
        {.replies = replies}, "uQ aA / uQ aB",
        {R"({"prompt": "Q", "chosen": "A", "rejected": "B"})",
         R"({"prompt": [<uQ>], "chosen": [<aA>], "rejected": [<aB>]})",
         R"({"prompt": [<uQ>], "chosen": "A", "rejected": "B"})",
         R"({"chosen": [<uQ>, <aA>], "rejected": [<uQ>, <aB>]})",
         R"({"prompt": "Q", "chosen": [<uQ>, <aA>], "rejected": [<uQ>, <aB>], "messages": [<uQ>, <aA>]})",
         R"({"instruction": "Q", "input": "", "output": "B", "chosen": "A", "rejected": "B"})",
         R"({"question": "Q", "system": "", "chosen": "A", "rejected": "B"})",
         R"({"conversations": [{"from": "human", "value": "Q"}], "chosen": {"from": "gpt", "value": "A"}, "rejected": {"from": "gpt", "value": "B"}})",
         R"({"messages": [<uQ>, <aA>], "rejected_response": "B"})",
         R"({"query": "Q", "response": "A", "rejected_response": "B"})",
         R"({"prompt": "Q", "chosen": "A", "rejected": "B", "label": 0})",
         R"({"chosen": "\n\nHuman: Q\n\nAssistant: A", "rejected": "\n\nHuman: Q\n\nAssistant: B"})"});
  }
  ExpectOutline(
      {.replies = Replies::kPaired}, "uQ aH uR aA / uQ aH uR aB",
      {R"({"prompt": [<uQ>, <aH>, <uR>], "chosen": [<aA>], "rejected": [<aB>]})",
       R"({"prompt": "Q", "chosen": [<uQ>, <aH>, <uR>, <aA>], "rejected": [<uQ>, <aH>, <uR>, <aB>]})",
       R"({"messages": [<uQ>, <aH>, <uR>, <aA>], "rejected_response": "B"})",
       R"({"instruction": "R", "history": [["Q", "H"]], "chosen": "A", "rejected": "B"})"});
}

TEST(Replies, JudgedRepliesInEveryPublishedShape) {
  const ColumnOptions judged = {.replies = Replies::kJudged};
  ExpectOutline(judged, "uQ aA bad",
                {R"({"prompt": "Q", "completion": "A", "label": false})",
                 R"({"prompt": [<uQ>], "completion": [<aA>], "label": 0})",
                 R"({"prompt": [<uQ>], "completion": "A", "label": "FALSE"})",
                 R"({"instruction": "Q", "output": "A", "kto_tag": false})",
                 R"({"messages": [<uQ>, <aA>], "label": false})"});
  ExpectOutline(judged, "uQ aA good", {R"({"prompt": "Q", "completion": "A", "label": 1})"});
  ExpectOutline(judged, "uQ aFalse bad", {R"({"prompt": "Q", "reply": "False", "label": false})"});
}

TEST(Replies, WhatCannotBeComparedHasAFlaw) {
  const auto flaw_of = [](const std::string& json) {
    return ParseReplies(json, {.replies = Replies::kPaired}).flaw;
  };
  EXPECT_EQ(flaw_of(R"({"prompt": "Q", "chosen": "A", "rejected": [<aA>]})"), Flaw::kEqualReplies);
  EXPECT_EQ(flaw_of(R"({"prompt": "Q", "chosen": "A", "rejected": ""})"), Flaw::kUnjudged);
  EXPECT_EQ(flaw_of(R"({"prompt": "Q", "chosen": "", "rejected": "B"})"), Flaw::kEmptyTurn);
  EXPECT_EQ(flaw_of(R"({"prompt": "Q", "completion": "A", "label": true})"), Flaw::kUnjudged);
  EXPECT_EQ(flaw_of(R"({"prompt_ids": [1], "chosen_ids": [2], "rejected_ids": [2]})"),
            Flaw::kEqualReplies);
  EXPECT_EQ(flaw_of(R"({"prompt_ids": [1], "chosen_ids": [], "rejected_ids": [2]})"),
            Flaw::kEmptyTurn);
  EXPECT_THAT([&] { flaw_of(R"({"prompt_ids": [1], "chosen_ids": [2], "rejected_ids": [-3]})"); },
              testing::FailsWith("line 1", "rejected_ids[0] is -3"));
}

TEST(Replies, APromptToSampleRepliesToNeedsNoAnswer) {
  const ColumnOptions sampled = {.needs_reply = false, .replies = Replies::kToSample};
  ExpectOutline(sampled, "uQ",
                {R"({"prompt": "Q", "tests": [1]})", R"({"prompt": [<uQ>]})", R"({"text": "Q"})",
                 R"({"messages": [<uQ>]})", R"({"question": "Q", "label": false})"});
  ExpectOutline(sampled, "uQ a7",
                {R"({"prompt": [<uQ>], "answer": 7})", R"({"problem": "Q", "solution": "7"})"});
}

TEST(Replies, ANamedReplyReplacesTheOneThatEndsTheMessages) {
  const ColumnOptions named = {.response = "prediction"};
  ExpectOutline(named, "uQ aH uR aP",
                {R"({"messages": [<uQ>, <aH>, <uR>, <aA>], "prediction": "P"})",
                 R"({"messages": [<uQ>, <aH>, <uR>], "prediction": "P"})",
                 R"({"prompt": "Q", "messages": [<uQ>, <aH>, <uR>, <aA>], "prediction": "P"})"});
  ExpectOutline(named, "no chat", {R"({"messages": [<uQ>, <aA>], "prediction": ""})"});
}

}  // namespace
}  // namespace lapidary
