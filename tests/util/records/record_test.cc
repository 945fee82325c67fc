#include "util/records/record.h"

#include <gmock/gmock.h>

#include <functional>
#include <utility>

#include "tests/support/fuzz.h"
#include "tests/support/matchers.h"

namespace lapidary {
namespace {

using ::testing::ElementsAre;
using testing::FailsWith;
using ::testing::IsEmpty;

Record Parse(std::string_view json, const ColumnOptions& options = {}) {
  return ParseRecord({.json = json, .place = {.line = 7}}, options, "data.jsonl");
}

// Such as "user: Q|assistant: A|".
std::string Turns(std::string_view json, const ColumnOptions& options = {}) {
  const Record record = Parse(json, options);
  if (!record.chat) return "no chat";
  std::string turns;
  for (const OrderedJson& message : record.chat->messages) {
    turns += Format("{}: {}|", message.at("role").get<std::string>(),
                    message.at("content").get<std::string>());
  }
  return turns;
}

constexpr std::string_view kOpenAiCall = R"({"messages": [
  {"role": "user", "content": [{"type": "text", "text": "Cut "}, {"type": "text", "text": "it"}]},
  {"role": "assistant", "content": null, "name": null, "tool_calls": [
    {"type": "function", "function": {"name": "cut", "arguments": "{\"z\": 1, \"a\": [2]}"}}]},
  {"role": "tool", "content": "done", "tool_calls": []}],
  "tools": [{"type": "function", "function": {"name": "cut", "description": "Cuts"}}]})";
constexpr std::string_view kShareGptCall = R"({"conversations": [
  {"from": "human", "value": "Cut it"},
  {"from": "function_call", "value": "{\"name\": \"cut\", \"arguments\": {\"z\": 1, \"a\": [2]}}"},
  {"from": "observation", "value": "done"}],
  "tools": "[{\"name\": \"cut\", \"description\": \"Cuts\"}]"})";

TEST(ParseRecord, ReadsTextOrIds) {
  EXPECT_EQ(Parse(R"({"id": 3, "text": "caf\u00e9\r\n", "input_ids": null})").text, "café\r\n");
  const Record record = Parse(R"({"text": "a", "input_ids": [2, 262143], "labels": [-100, 5]})");
  EXPECT_EQ(record.text, "");
  EXPECT_THAT(record.input_ids, ElementsAre(2, 262143));
  EXPECT_THAT(record.labels, ElementsAre(-100, 5));
  EXPECT_THAT(Parse(R"({"input_ids": [2, 3], "attention_mask": [1, 1]})").labels, IsEmpty());
  EXPECT_THAT(Parse(R"({"input_ids": "[2, 3]", "labels": ""})").input_ids, ElementsAre(2, 3));
}

TEST(ParseRecord, ReadsEveryShapeOfAPairAsTheSameChat) {
  for (
      const std::string_view json : {
          R"({"prompt": "Q", "completion": "4"})",
          R"({"answer": 4, "question": "Q", "id": 1})",
          R"({" Prompt ": "Q", "RESPONSE": "4", "answer": null})",
          R"({"input": "Q", "output": "4"})",
          R"({"instruction": "Q", "input": "", "output": "4", "text": "Q 4", "history": []})",
          R"({"instruction": "", "input": "Q", "output": "4", "system": ""})",
          R"({"prompt": [{"role": "user", "content": "Q"}],
               "completion": [{"role": "assistant", "content": "4"}]})",
          R"({"messages": [{"role": "User", "content": "Q"}, {"role": "model", "content": 4}]})",
          R"({"messages": "", "prompt": "Q", "completion": "4"})",
          R"({"conversations": "[{\"from\":\"human\",\"value\":\"Q\"},{\"from\":\"gpt\",\"value\":\"4\"}]"})",
      }) {
    EXPECT_EQ(Turns(json), "user: Q|assistant: 4|") << json;
    EXPECT_EQ(Parse(json).flaw, Flaw::kNone) << json;
  }
}

TEST(ParseRecord, AddsTheSystemMessageHistoryAndContext) {
  EXPECT_EQ(Turns(R"({"output": true, "input": "I", "instruction": "Q", "system": "S",
                      "history": [["q", "a"]]})"),
            "system: S|user: q|assistant: a|user: Q\n\nI|assistant: true|");
  const Record dolly = Parse(R"({"instruction": "Q", "context": "C", "response": "A", "kind": 1})");
  EXPECT_EQ(dolly.AllText(), "Q\n\nC\nA\n");
  EXPECT_EQ(dolly.ignored_columns, R"("kind")");
  EXPECT_EQ(Turns(R"({"System Prompt": "S", "conversations": [{"from": "gpt", "value": "A"}]})"),
            "system: S|assistant: A|");
}

TEST(ParseRecord, GivesToolsAndCallsTheFormThatTemplatesExpectWithKeysInOrder) {
  for (const std::string_view json : {kOpenAiCall, kShareGptCall}) {
    const Chat chat = *Parse(json).chat;
    EXPECT_EQ(chat.messages.dump(),
              R"([{"role":"user","content":"Cut it"},{"role":"assistant","content":"",)"
              R"("tool_calls":[{"type":"function","function":{"name":"cut",)"
              R"("arguments":{"z":1,"a":[2]}}}]},{"role":"tool","content":"done"}])");
    EXPECT_EQ(chat.tools.dump(),
              R"([{"type":"function","function":{"name":"cut","description":"Cuts"}}])");
  }
  EXPECT_TRUE(Parse(R"({"prompt": "Q", "completion": "A", "tools": "[]"})").chat->tools.is_null());
}

TEST(ParseRecord, AsksWhatTextBesideAnUnknownColumnIs) {
  const std::string_view json = R"({"Text": "Q", "category": "A"})";
  EXPECT_THAT([&] { Parse(json); }, FailsWith(R"("Text", "category")", "--prompt-column",
                                              "--response-column", "--text-column"));
  EXPECT_EQ(Turns(json, {.prompt = "text", .response = "category"}), "user: Q|assistant: A|");
  EXPECT_EQ(Turns(json, {.response = "category"}), "user: Q|assistant: A|");
  EXPECT_EQ(Turns(json, {.prompt = "category", .response = "text"}), "user: A|assistant: Q|");
  EXPECT_EQ(Parse(json, {.text = "category"}).text, "A");
  EXPECT_EQ(Parse(json, {.any_metadata = true}).text, "Q");
  EXPECT_EQ(Parse(R"({"id": 1, "url": "u", "text": "Q", "meta": {}, "timestamp": 2})").text, "Q");
  EXPECT_THAT([&] { Parse(json, {.prompt = "text"}); }, FailsWith("which column is the reply"));
  EXPECT_THAT([&] { Parse(json, {.response = "label"}); },
              FailsWith(R"(--response-column is "label")", R"("category")"));
}

TEST(ParseRecord, MarksThoseThatTeachNothing) {
  const std::vector<std::pair<std::string_view, Flaw>> cases = {
      {R"({"text": null})", Flaw::kEmpty},
      {R"({"input_ids": []})", Flaw::kEmpty},
      {R"({"messages": []})", Flaw::kEmpty},
      {R"({"prompt": " \n", "completion": "A"})", Flaw::kEmptyTurn},
      {R"({"prompt": "Q", "completion": null})", Flaw::kEmptyTurn},
      {R"({"question": "", "context": "C", "answer": "A"})", Flaw::kEmptyTurn},
      {R"({"messages": [{"role": "user", "content": "Q"}]})", Flaw::kNoReply},
      {kOpenAiCall, Flaw::kNone},
  };
  for (const auto& [json, flaw] : cases) EXPECT_EQ(Parse(json).flaw, flaw) << json;
}

TEST(ParseRecord, NamesTheFileLineAndCause) {
  const std::vector<std::pair<std::string_view, std::string_view>> cases = {
      {R"({"text": "a)", "not valid JSON: parse error at line 7, column"},
      {"{\n\"text\": 1,\n}", "error at line 9"},
      {R"("a")", "must be a JSON object"},
      {R"({"question": "a"})", R"(columns are "question")"},
      {R"({"prompt": "a", "answer": "b", "output": "c"})", R"("answer", "output" could each be)"},
      {R"({"prompt": {"b": 1}, "answer": "a"})", R"("prompt" is an object)"},
      {R"({"prompt": "a", "answer": ["b", "c"]})", R"("answer" is a list)"},
      {R"({"prompt": "a", "answer": "b", "history": [["c"]]})", "pairs"},
      {R"({"prompt": "a", "answer": "b", "images": ["c.png"]})", R"("images")"},
      {R"({"prompt": "a", "answer": "b", "tools": [1]})", R"(with a "name")"},
      {R"({"messages": "hello"})", "must be an array"},
      {R"({"messages": [{"role": "narrator", "content": "a"}]})", R"(unknown role "narrator")"},
      {R"({"messages": [{"content": "a"}]})", R"(message 1 needs a "role")"},
      {R"({"messages": [{"role": "user", "words": ["a"]}]})", R"(needs a "content")"},
      {R"({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]})", "image_url"},
      {R"({"messages": [{"role": "gpt", "function_call": {"name": "f", "arguments": "{"}}]})",
       R"("arguments" is not valid JSON)"},
      {R"({"input_ids": "1 2"})", "must be an array"},
      {R"({"input_ids": [1, -100]})", "input_ids[1] is -100"},
      {R"({"input_ids": [1.5]})", "input_ids[0] is 1.5"},
      {R"({"input_ids": [[1, 2]]})", "input_ids[0] is [1,2]"},
      {R"({"input_ids": [4294967297]})", "4294967297"},
      {R"({"input_ids": [1, 2], "labels": [1, -1]})", "labels[1] is -1"},
      {R"({"input_ids": [1, 2], "labels": [1]})", "1 labels for 2 input_ids"},
      {R"({"input_ids": [1, 0], "attention_mask": [1, 0]})", "padding"},
  };
  for (const auto& entry : cases) {
    EXPECT_THAT([&] { Parse(entry.first); }, FailsWith("data.jsonl line 7", entry.second));
  }
}

// Damage to the bytes rarely leaves valid JSON, so this swaps values of every type into each place.
TEST(ParseRecord, FuzzValuesOfTheWrongType) {
  const OrderedJson values = ParseOrderedJson(
      R"([null, 0, -1.5, true, "", "[", "[1]", "{}", "tool", [], [null], [[]], {}, {"name": 1}])",
      "");
  int64_t refused = 0;
  int64_t accepted = 0;
  for (
      const std::string_view json : std::vector<std::string_view>{
          R"({"systemInstruction": {"parts": [{"text": "S"}]}, "contents": [{"role": "model", "parts":
              [{"text": "R", "thought": true}, {"functionCall": {"name": "f", "args": {"x": [null]}}},
               {"functionResponse": {"response": {}}}], "tool_responses": [{"response": 1}], "loss": 0}],
              "tools": [{"functionDeclarations": [{"name": "f", "parameters": {"properties":
              {"x": {"anyOf": [{"items": {}}]}}}}]}], "chat_template_kwargs": {"a": 1}})",
          R"({"prompt": {"role": ["user"], "content": ["Q"]}, "rejected": "B", "label": true,
              "chosen": [{"role": "assistant", "content": [{"type": "thinking", "value": "R"}]}],
              "reasoning": "R", "enable_thinking": true})",
          kOpenAiCall, kShareGptCall, R"({"input_ids": [1], "labels": [], "attention_mask": [1]})",
          R"({"prompt": [{"from": "human", "value": "Q"}], "output": "A", "history": [["q", "a"]]})"}) {
    OrderedJson record = ParseOrderedJson(json, "");
    const std::function<void(OrderedJson&)> vary = [&](OrderedJson& place) {
      const OrderedJson original = place;
      for (const OrderedJson& value : values) {
        place = value;
        try {
          Parse(record.dump()).AllText();
          ++accepted;
        } catch (const Error&) {
          ++refused;
        }
      }
      place = original;
      if (!place.is_structured()) return;
      for (OrderedJson& part : place) vary(part);
    };
    vary(record);
  }
  EXPECT_GT(refused, 100);
  EXPECT_GT(accepted, 100);
}

TEST(ParseRecord, FuzzBytes) {
  testing::Fuzz({.samples = {std::string(kOpenAiCall), std::string(kShareGptCall),
                             R"({"instruction": "Q", "input": "I", "output": "A", "text": "T"})"},
                 .words = {R"("text": 1,)", R"("role": null,)", R"("tools": [{}],)", "[", "{", "\"",
                           "\\", "\\u0000"}},
                [](const std::string& json) { Parse(json).AllText(); });
}

}  // namespace
}  // namespace lapidary
