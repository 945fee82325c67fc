// Records that are written in many ways give the chat of the clean one.
#include <gmock/gmock.h>

#include <string>
#include <string_view>

#include "tests/support/matchers.h"
#include "util/records/record.h"

namespace lapidary {
namespace {

using testing::FailsWith;

Record ParseShape(std::string_view json, const ColumnOptions& options = {}) {
  return ParseRecord({.json = json, .place = {.line = 7}}, options, "data.jsonl");
}

// Its messages, tools and arguments.
std::string ChatOf(std::string_view json, const ColumnOptions& options = {}) {
  const Record record = ParseShape(json, options);
  if (!record.chat || record.flaw != Flaw::kNone) return Format("no chat in {}", json);
  return record.chat->messages.dump() + record.chat->tools.dump() + record.chat->arguments.dump();
}

void ExpectAsClean(std::string_view clean, std::initializer_list<std::string_view> others) {
  for (const std::string_view json : others) EXPECT_EQ(ChatOf(json), ChatOf(clean)) << json;
}

// `reply` is what follows the role in the assistant's message.
std::string Exchange(std::string_view reply, std::string_view columns = "") {
  return Format(
      R"({{"messages": [{{"role": "user", "content": "Q"}}, {{"role": "assistant", {}}}]{}}})",
      reply, columns);
}

constexpr std::string_view kPair = R"({"prompt": "Q", "completion": "A"})";

TEST(Shapes, ChoicesAreListedAndTheAnswerIsALetter) {
  ExpectAsClean(R"({"prompt": "Q\nA. 1\nB. 0\nAnswer:", "completion": "B"})",
                {R"({"question": "Q", "choices": ["1", "0"], "answer": 1})",
                 R"({"question": "Q", "choices": ["1", "0"], "answer": "0"})",
                 R"({"question": "Q", "choices": "[1, 0]", "answer": "1"})",
                 R"({"question": "Q", "options": [1, 0], "answer": "B"})",
                 R"({"question": "Q", "choices": {"text": [1, 0], "label": [1, 2]}, "answer": 2})",
                 R"({"prompt": "Q", "choices": [1, 0], "completion": 1})"});
  ExpectAsClean(R"({"prompt": "Q", "completion": "no"})",
                {R"({"prompt": "Q", "choices": ["yes", "no"], "completion": "no"})",
                 R"({"question": "Q", "options": {"seed": 1}, "answer": "no"})"});
  EXPECT_THAT([] { ParseShape(R"({"question": "Q", "choices": ["a", "b"], "answer": 2})"); },
              FailsWith("line 7", "counted from 0"));
}

TEST(Shapes, ReasoningInAColumnOrAPart) {
  ExpectAsClean(
      Exchange(R"("content": "A", "reasoning_content": "R")"),
      {R"({"question": "Q", "Reasoning": "R", "answer": "A"})",
       R"({"question": "Q", "reasoning_content": null, "reasoning": "", "THINKING": "R", "answer": "A"})",
       Exchange(
           R"("content": [{"type": "thinking", "thinking": "R"}, {"type": "text", "text": "A"}])"),
       Exchange(R"("content": [{"type": "reasoning", "text": "R"}, "A"])"),
       Exchange(
           R"("content": [{"type": "thinking", "thinking": [{"type": "text", "text": "R"}]}, "A"])"),
       Exchange(R"("parts": [{"text": "R", "thought": true}, {"text": "A", "thought": null}])")});
  const std::string_view setting = R"({"prompt": "Q", "completion": "A", "reasoning": "off"})";
  ExpectAsClean(kPair, {setting});
  EXPECT_EQ(ParseShape(setting).ignored_columns, R"("reasoning")");
}

TEST(Shapes, EveryKeyThatMasksAReply) {
  for (const char* key : {"loss", "train", "Trainable", "loss_weight", "weight"}) {
    const auto weight = [&](const char* value) {
      const Record record = ParseShape(Exchange(Format(R"("content": "A", "{}": {})", key, value)));
      EXPECT_EQ(record.unknown_keys, "");
      const OrderedJson found =
          record.chat.value_or(Chat()).messages.at(1).value("weight", OrderedJson(1));
      return found == 0 || found == false ? 0 : 1;
    };
    for (const char* value : {"false", "0", "0.0"}) EXPECT_EQ(weight(value), 0) << key << value;
    for (const char* value : {"true", "1", "1.0", "null"})
      EXPECT_EQ(weight(value), 1) << key << value;
    for (const char* value : {"0.5", "2", "\"no\"", "[]"}) {
      EXPECT_THAT([&] { weight(value); }, FailsWith("line 7", "message 2", key, "0 or 1"));
    }
  }
  EXPECT_EQ(
      ParseShape(Exchange(R"("content": "A", "name": "N", "mask": 1, "x": null)")).unknown_keys,
      R"("mask")");
}

TEST(Shapes, NullsThatArrowAddedGoAndOthersStay) {
  ExpectAsClean(
      Exchange(R"("content": "", "tool_calls": [{"name": "f", "arguments":
                     {"default": null, "rooms": [{"a": 1}, null], "free": {"z": 1}}}])",
               R"(, "tools": [{"name": "f", "parameters": {"type": "object", "properties": {
                     "default": {"enum": ["a", null], "default": null},
                     "rooms": {"items": {"properties": {"a": {}}}}, "free": {"type": "object"}}}}])"),
      {Exchange(R"("content": null, "name": null, "tool_calls": [{"function": null, "name": "f",
                   "arguments": {"default": null, "minutes": null,
                                 "rooms": [{"a": 1, "b": null}, null], "free": {"y": null, "z": 1}}}])",
                R"(, "tools": [{"type": "function", "function": {"name": "f", "strict": null,
                   "parameters": {"type": "object", "required": null, "properties": {
                     "default": {"enum": ["a", null], "default": null, "items": null},
                     "minutes": null, "const": null,
                     "rooms": {"enum": null, "items": {"properties": {"a": {}, "b": null}}},
                     "free": {"type": "object", "properties": null}}}}}])")});
  const std::string call =
      R"("content": null, "tool_calls": [{"name": "f", "arguments": {"x": null}}])";
  EXPECT_THAT(ChatOf(Exchange(call)), ::testing::HasSubstr(R"({"x":null})"));
  EXPECT_THAT(ChatOf(Exchange(call + R"(, "name": null)")),
              ::testing::HasSubstr(R"("arguments":{})"));
  EXPECT_THAT(ChatOf(Exchange(
                  call, R"(, "tools": [{"name": "f", "parameters": {"properties": {"x": {}}}}])")),
              ::testing::HasSubstr(R"({"x":null})"));
}

TEST(Shapes, AListOfObjectsMayBeAnObjectOfLists) {
  ExpectAsClean(
      kPair,
      {R"({"messages": {"role": ["user", "assistant"], "content": ["Q", "A"], "name": null}})",
       R"({"prompt": {"from": ["human"], "value": ["Q"]}, "chosen": {"from": ["gpt"], "value": ["A"]}})",
       Exchange(
           R"("content": {"type": ["text"], "text": ["A"]}, "tool_calls": {"function": []})")});
  ExpectAsClean(Exchange(R"("tool_calls": [{"name": "f", "arguments": {"x": [1]}}])",
                         R"(, "tools": [{"name": "f"}])"),
                {Exchange(R"("tool_calls": {"name": ["f"], "arguments": [{"x": [1]}]})",
                          R"(, "tools": {"name": ["f"]})")});
}

TEST(Shapes, TheChosenReplyIsReadAndTheRejectedOneNoted) {
  const std::string question = R"({"role": "user", "content": "Q"})";
  const std::string good = R"({"role": "assistant", "content": "A"})";
  const std::string bad = R"({"role": "assistant", "content": "B"})";
  const std::string whole =
      Format(R"("chosen": [{0}, {1}], "rejected": [{0}, {2}])", question, good, bad);
  for (
      const std::string& columns : std::vector<std::string>{
          R"("prompt": "Q", "chosen": "A", "rejected": "B")",
          R"("instruction": "Q", "input": "", "output": "B", "chosen": "A", "rejected": "B")",
          R"("query": "Q", "response": "A", "rejected_response": "B")",
          R"("chosen": "\n\nHuman: Q\n\nAssistant: A", "rejected": "\n\nHuman: Q\n\nAssistant: B")",
          whole, R"("prompt": "Q", )" + whole, Format(R"("prompt": [{}], {})", question, whole),
          Format(R"("prompt": "Q", "messages": [{}, {}], {})", question, good, whole),
          Format(R"("prompt": [{}], "chosen": [{}], "rejected": [{}])", question, good, bad),
          Format(R"("conversations": [{}], "chosen": {}, "rejected": {})", question, good, bad),
          Format(R"("messages": [{}, {}], "chosen": "A", "rejected": "B")", question, bad),
          Format(R"("prompt": {}, "chosen": {}, "rejected": "[]")",
                 Json("[" + question + "]").dump(), Json("[" + good + "]").dump())}) {
    ExpectAsClean(kPair, {"{" + columns + "}"});
    EXPECT_TRUE(ParseShape("{" + columns + "}").has_rejected_reply) << columns;
  }
  EXPECT_EQ(ParseShape(R"({"chosen": "The sky is blue.", "rejected": "The sky is red."})").text,
            "The sky is blue.");
  const std::string_view unnamed = R"({"ask": "Q", "chosen": "A", "rejected": "B"})";
  EXPECT_THAT([&] { ParseShape(unnamed); }, FailsWith(R"("ask")", "--prompt-column"));
  EXPECT_EQ(ChatOf(unnamed, {.prompt = "ask"}), ChatOf(kPair));
}

TEST(Shapes, AFalseVerdictDropsTheRecordButACategoryDoesNot) {
  const auto flaw = [](std::string_view columns, const ColumnOptions& options = {}) {
    return ParseShape(Format(R"({{"prompt": "Q", {}}})", columns), options).flaw;
  };
  for (const char* verdict : {R"("label": false)", R"("Label": "False")", R"("label": "FALSE")",
                              R"("kto_tag": 0)", R"("label": true, "kto_tag": false)"}) {
    EXPECT_EQ(flaw(Format(R"("answer": "A", {})", verdict)), Flaw::kRejected) << verdict;
    EXPECT_EQ(ParseShape(Exchange(R"("content": "A")", Format(", {}", verdict))).flaw,
              Flaw::kRejected);
  }
  for (const char* label : {"true", R"("TRUE")", "0", R"("sport")", "null", R"("")"}) {
    EXPECT_EQ(flaw(Format(R"("answer": "A", "label": {})", label)), Flaw::kNone) << label;
  }
  EXPECT_EQ(flaw(R"("label": false)", {.response = "label"}), Flaw::kNone);
  EXPECT_EQ(flaw(R"("answer": "False", "label": false)"), Flaw::kNone);
}

TEST(Shapes, APartsTextHasSeveralNamesButMediaAreRefused) {
  for (const char* parts :
       {R"([{"type": "text", "value": "A"}])", R"(["A"])",
        R"([{"type": "text", "text": null, "image": null, "content": "A"}])",
        R"({"type": "text", "text": "A"})", R"([{"value": "A", "type": "output_text"}, ""])"}) {
    ExpectAsClean(kPair, {Exchange(Format(R"("content": {})", parts))});
  }
  for (const char* media :
       {R"("content": [{"type": "image", "value": "a.png"}])",
        R"("content": [{"type": "text", "text": "A"}, {"type": "file", "content": "a"}])",
        R"("parts": [{"fileData": {"fileUri": "a"}}])",
        R"("parts": [{"text": null, "inline_data": {"data": "a"}}])"}) {
    EXPECT_THAT([&] { ParseShape(Exchange(media)); }, FailsWith("message 2", "only text"));
  }
}

TEST(Shapes, GeminisContents) {
  ExpectAsClean(
      R"({"messages": [{"role": "system", "content": "S"}, {"role": "user", "content": "Q?"},
           {"role": "assistant", "tool_calls": [{"name": "f", "arguments": {"x": 1}}]},
           {"role": "tool", "content": {"y": 2}, "name": "f"}, {"role": "assistant", "content": "A"}],
          "tools": [{"name": "f"}, {"name": "g"}]})",
      {R"({"systemInstruction": {"role": "system", "parts": [{"text": "S"}]}, "contents": [
           {"parts": [{"text": "Q"}, {"text": "?"}]},
           {"role": "model", "parts": [{"functionCall": {"name": "f", "args": {"x": 1}}}]},
           {"role": "user", "parts": [{"functionResponse": {"name": "f", "response": {"y": 2}}}]},
           {"role": "model", "parts": [{"text": "A"}]}],
          "tools": [{"functionDeclarations": [{"name": "f"}, {"name": "g"}]}]})",
       R"({"system_instruction": {"parts": {"text": "S"}}, "contents": [
           {"role": "user", "parts": [{"text": "Q?", "function_call": null, "fileData": null}]},
           {"role": "model", "parts": [{"text": null,
              "function_call": {"name": "f", "args": {"x": 1, "z": null}}}]},
           {"role": "function", "parts": [{"text": null,
              "function_response": {"name": "f", "response": {"y": 2, "z": null}}}]},
           {"role": "model", "parts": [{"text": "A"}]}],
          "tools": [{"function_declarations": [{"name": "f", "parameters": null}]}, {"name": "g"}]})",
       R"({"system": "S", "tools": [{"name": "f"}, {"name": "g"}], "messages": [
           {"role": "user", "content": "Q?"},
           {"role": "assistant", "content": "A", "tool_calls": [{"name": "f", "arguments": {"x": 1}}],
            "tool_responses": [{"name": "f", "response": {"y": 2}}]}]})"});
  ExpectAsClean(kPair, {R"({"prompt": "Q", "completion": "A", "contents": "Chapter 1"})"});
}

TEST(Shapes, AReplyThatIsDataIsTrainedAsJson) {
  for (const char* data :
       {R"({"name": "Zoë, \"Z\"", "role": "cook", "age": null})",
        R"([{"text": "Paris", "type": "place"}])", R"({"a": [1, 2], "b": [3, 4]})"}) {
    const std::string clean = Format(R"({{"prompt": "Q", "output": {}}})", Json(data).dump());
    const std::string compact = OrderedJson::parse(data).dump();
    ExpectAsClean(clean, {Format(R"({{"prompt": "Q", "output": {}}})", compact),
                          Exchange(Format(R"("content": {})", compact))});
  }
}

TEST(Shapes, DataThatLooksLikeAPartStaysData) {
  for (const char* data : {R"({"text":"a"})", R"({"type":"image","size":2})"}) {
    EXPECT_THAT(ParseShape(Format(R"({{"prompt": "Q", "output": {}}})", data)).AllText(),
                ::testing::StartsWith("Q\n{\"t"));
  }
  for (const char* result : {R"({"text":"a"})", R"({"type":"image","size":2})", R"([{"text":"a"}])",
                             R"([{"type":"fire","level":3}])", R"(["a","b"])"}) {
    EXPECT_EQ(ParseShape(Format(R"({{"messages": [{{"role": "tool", "content": {}}}]}})", result))
                  .AllText(),
              Format("{}\n", result));
  }
}

TEST(Shapes, TheTemplatesArgumentsComeFromEitherColumn) {
  const auto with = [](std::string_view columns) { return Exchange(R"("content": "A")", columns); };
  const std::string clean = with(R"(, "chat_template_kwargs": {"enable_thinking": false})");
  EXPECT_THAT(ChatOf(clean), ::testing::EndsWith(R"({"enable_thinking":false})"));
  ExpectAsClean(clean,
                {with(R"(, "enable_thinking": false)"), with(R"(, "enable_thinking": "FALSE")"),
                 with(R"(, "chat_template_kwargs": "{\"enable_thinking\": false, \"x\": null}")")});
  ExpectAsClean(kPair, {with(R"(, "chat_template_kwargs": {"x": null}, "enable_thinking": "")")});
  EXPECT_THAT([&] { ParseShape(with(R"(, "chat_template_kwargs": [1])")); },
              FailsWith("an object"));
  EXPECT_THAT([&] { ParseShape(with(R"(, "enable_thinking": "maybe")")); },
              FailsWith("true or false"));
}

}  // namespace
}  // namespace lapidary
