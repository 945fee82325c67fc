#pragma once

#include <gmock/gmock.h>

#include <string>
#include <utility>
#include <vector>

#include "tests/support/files.h"
#include "util/chat/chat.h"
#include "util/chat/chat_format.h"
#include "util/io/file.h"

namespace lapidary::testing {

using Said = std::pair<std::string, std::string>;

inline std::filesystem::path ChatFixture(std::string_view name) {
  return SourcePath("tests/fixtures/chat") / name;
}

// A token for each byte. Its pad token is its EOS.
inline const Tokenizer& Bytes() {
  static const Tokenizer tokenizer = Tokenizer::Load(ChatFixture(""));
  return tokenizer;
}

// The same with other control tokens, and with or without a BOS of its own.
inline Tokenizer BytesWith(const std::vector<std::string>& controls, bool adds_bos) {
  Json json = ReadJsonFile(ChatFixture("tokenizer.json"));
  for (const std::string& control : controls) {
    Json added = json["added_tokens"][0];
    added["content"] = control;
    added["id"] = json["model"]["vocab"].size();
    json["model"]["vocab"][control] = added["id"];
    json["added_tokens"].push_back(added);
  }
  if (!adds_bos) json["post_processor"] = nullptr;
  return {{.tokenizer_json = json.dump(),
           .tokenizer_config_json = ReadFile(ChatFixture("tokenizer_config.json"))},
          "folder"};
}

// For the templates with Gemma's habits. As in FunctionGemma's tokenizer, the marks that start with
// <start_, <end_ and <escape are added tokens, but no control tokens.
inline const Tokenizer& BytesWithMarks() {
  static const Tokenizer tokenizer =
      BytesWith({"<|turn>", "<turn|>", "<|tool>", "<tool|>", "<|tool_call>", "<tool_call|>",
                 "<|tool_response>", "<tool_response|>", "<|channel>", "<channel|>", "<|think|>",
                 "<|\"|>"},
                true)
          .WithTokens(std::vector<std::string>{
              "<escape>", "<start_function_declaration>", "<end_function_declaration>",
              "<start_function_call>", "<end_function_call>", "<start_function_response>",
              "<end_function_response>"});
  return tokenizer;
}

inline ChatFormat Marked(const std::string& name, const char* arguments = "{}") {
  return ChatFormat::FromFile(ChatFixture("habits/" + name + ".jinja"), BytesWithMarks())
      .WithArguments(OrderedJson::parse(arguments));
}

// As in LFM2's tokenizer, the marks around calls in Python are control tokens. As in Qwen3.5's and
// SmolLM3's, the other tags are only added tokens.
inline const Tokenizer& BytesWithCallTags() {
  static const Tokenizer tokenizer =
      BytesWith({"<|tool_call_start|>", "<|tool_call_end|>", "<|im_start|>", "<|im_end|>"}, true)
          .WithTokens(
              std::vector<std::string>{"<tool_call>", "</tool_call>", "<think>", "</think>"});
  return tokenizer;
}

inline ChatFormat WithHabits(const std::string& name, const char* arguments = "{}") {
  return ChatFormat::FromFile(ChatFixture("habits/" + name + ".jinja"), BytesWithCallTags())
      .WithArguments(OrderedJson::parse(arguments));
}

inline ChatFormat Named(const std::string& name) {
  if (name == "default") return ChatFormat::Default(Bytes());
  const bool is_basic = std::filesystem::exists(ChatFixture(name));
  return ChatFormat::FromFile(ChatFixture(is_basic ? name : "habits/" + name), Bytes());
}

inline ChatFormat FromSource(std::string_view source, const Tokenizer& tokenizer = Bytes()) {
  const TemporaryFolder folder;
  return ChatFormat::FromFile(folder.Write("a.jinja", source), tokenizer);
}

inline Chat ChatOf(std::initializer_list<Said> messages) {
  Chat chat;
  for (const auto& [role, content] : messages) {
    chat.messages.push_back({{"role", role}, {"content", content}});
  }
  return chat;
}

inline Chat Parsed(const char* messages) { return {OrderedJson::parse(messages)}; }

inline Chat WithToolCall() {
  return Parsed(R"([{"role": "user", "content": "Q"},
      {"role": "assistant", "content": null,
       "tool_calls": [{"id": "7", "function": {"name": "f", "arguments": {"x": 1}}}]},
      {"role": "tool", "content": "R"}, {"role": "assistant", "content": "A"}])");
}

inline Chat WithTwoCalls() {
  Chat chat = Parsed(R"([{"role": "user", "content": "Q"},
      {"role": "assistant", "content": "So.", "tool_calls": [
          {"function": {"name": "f", "arguments": {"a": "it's", "n": [1.5, true]}}},
          {"function": {"name": "g", "arguments": {}}}]},
      {"role": "tool", "content": "R"}, {"role": "tool", "content": {"k": 1}},
      {"role": "assistant", "content": "A"},
      {"role": "user", "content": "Q"}, {"role": "assistant", "content": "B"}])");
  chat.tools = OrderedJson::parse(R"([{"function": {"name": "f"}}, {"function": {"name": "g"}}])");
  return chat;
}

// Control tokens are between « and ».
inline std::string Shown(std::span<const int32_t> ids, const Tokenizer& tokenizer = Bytes()) {
  std::string text;
  for (const int32_t id : ids) {
    text += tokenizer.IsControl(id) ? "«" + tokenizer.Spelling(id) + "»" : tokenizer.Spelling(id);
  }
  return text;
}

inline std::string Tokens(const ChatFormat& format, const Chat& chat, bool parse_special = false) {
  return Shown(format.Encode(chat, {.parse_special = parse_special}).examples.back().input_ids);
}

// A run of scored tokens, and all that comes before it.
struct ScoredRun {
  std::vector<int32_t> prompt;
  std::vector<int32_t> reply;
};

inline std::vector<ScoredRun> ScoredRuns(const ChatFormat& format, const Chat& chat) {
  std::vector<ScoredRun> runs;
  for (const auto& [ids, labels, answer, guidance] : format.Encode(chat, {}).examples) {
    EXPECT_EQ(labels.size(), ids.size());
    for (size_t i = 0; i < labels.size(); ++i) {
      if (labels[i] == kUnscored) continue;
      EXPECT_EQ(labels[i], ids[i]);
      if (i == 0 || labels[i - 1] == kUnscored)
        runs.emplace_back().prompt.assign(ids.begin(), ids.begin() + i);
      runs.back().reply.push_back(ids[i]);
    }
  }
  return runs;
}

inline std::vector<std::string> Scored(const ChatFormat& format, const Chat& chat,
                                       const Tokenizer& tokenizer = Bytes()) {
  std::vector<std::string> replies;
  for (const ScoredRun& run : ScoredRuns(format, chat))
    replies.push_back(Shown(run.reply, tokenizer));
  return replies;
}

// The same, and expects each reply to follow the ids with which the model would be prompted.
inline std::vector<std::string> ScoredAsPrompted(const ChatFormat& format, const Chat& chat,
                                                 const Tokenizer& tokenizer) {
  std::vector<std::string> prompts;
  Chat history = chat;
  history.messages.clear();
  for (const OrderedJson& message : chat.messages) {
    if (IsScoredReply(message)) prompts.push_back(Shown(format.EncodePrompt(history), tokenizer));
    history.messages.push_back(message);
  }
  std::vector<std::string> trained;
  for (const ScoredRun& run : ScoredRuns(format, chat))
    trained.push_back(Shown(run.prompt, tokenizer));
  EXPECT_EQ(trained, prompts);
  return Scored(format, chat, tokenizer);
}

}  // namespace lapidary::testing
