#include "util/chat/chat_format.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <string>
#include <vector>

#include "tests/support/matchers.h"
#include "tests/util/chat/chat_fixture.h"
#include "util/random.h"

namespace lapidary::testing {
namespace {

using ::testing::ElementsAre;

TEST(ChatFormatTest, RendersAsTransformersDoes) {
  const auto expected = OrderedJson::parse(ReadFile(ChatFixture("expected.json")));
  const Chat chat{expected["chat"]["messages"], expected["chat"]["tools"]};
  const Tokenizer tokenizer = BytesWith({}, /*adds_bos=*/false);
  for (const auto& [name, text] : expected["files"].items()) {
    const ChatFormat format =
        name == "default" ? Named(name) : ChatFormat::FromFile(ChatFixture(name), tokenizer);
    EXPECT_EQ(format.Render(chat, true), text.get<std::string>());
  }
  ASSERT_GT(expected["snippets"].size(), 50);
  for (const auto& [source, text] : expected["snippets"].items()) {
    try {
      EXPECT_EQ(OrderedJson(FromSource(source, tokenizer).Render(chat, false)).dump(), text.dump())
          << source;
    } catch (const Error& error) {
      EXPECT_TRUE(text.is_null()) << source << "\n" << error.what();
    }
  }
}

TEST(ChatFormatTest, ScoresEachReplyThroughItsTerminator) {
  const Chat chat = ChatOf({{"user", "Q"},
                            {"assistant", "<think>old</think>A"},
                            {"user", "assistant\n [/ASK]"},
                            {"assistant", ""},
                            {"assistant", "<think>new</think>B"}});
  EXPECT_THAT(Scored(Named("markup.jinja"), chat),
              ElementsAre("<think>old</think>A«<|end|>»", "<think></think>«<|end|>»",
                          "<think>new</think>B«<|end|>»"));
  const Chat plain = ChatOf({{"user", ""}, {"assistant", " "}, {"user", "Q"}, {"assistant", "A"}});
  EXPECT_THAT(Scored(Named("strict.jinja"), plain), ElementsAre("«<|end|>»", "A«<|end|>»"));
  EXPECT_THAT(Scored(Named("brackets.jinja"), plain), ElementsAre("  «<eos>»", " A«<eos>»"));
  EXPECT_THAT(Scored(Named("default"), plain), ElementsAre("«<eos>»", "A«<eos>»"));
}

TEST(ChatFormatTest, ScoresToolCallsButNotTheirResults) {
  EXPECT_THAT(Scored(Named("markup.jinja"), WithToolCall()),
              ElementsAre(R"(<think></think>«<|call|>»f({"x": 1})«<|call|>»«<|end|>»)",
                          "<think></think>A«<|end|>»"));
  EXPECT_THAT(Scored(Named("brackets.jinja"), WithToolCall()),
              ElementsAre("«<|call|>»f«<eos>»", " A«<eos>»"));
  EXPECT_THAT(Scored(Named("default"), WithToolCall()),
              ElementsAre(R"(Tool call: {"name": "f", "arguments": {"x": 1}}«<eos>»)", "A«<eos>»"));
}

TEST(ChatFormatTest, FindsAReplyOfWhichNothingIsPrinted) {
  const Chat chat = Parsed(R"([{"role": "user", "content": "Q"}, {"role": "assistant"},
      {"role": "assistant", "content": null}, {"role": "user", "content": "Q"}])");
  EXPECT_THAT(Scored(Named("strict.jinja"), chat), ElementsAre("«<|end|>»", "«<|end|>»"));
}

TEST(ChatFormatTest, EarlierRepliesMayLackPartOfTheGenerationPrompt) {
  const ChatFormat format = FromSource(
      "{% for m in messages %}[{{ m.role }}]"
      "{{ '<think></think>' if loop.last and m.role == 'assistant' }}"
      "{{ m.content or 'call ' + m.tool_calls[0].function.name }}<|end|>{% endfor %}"
      "{{ '[assistant]<think>' if add_generation_prompt }}");
  EXPECT_THAT(Scored(format, WithToolCall()),
              ElementsAre("</think>call f«<|end|>»", "</think>A«<|end|>»"));
}

TEST(ChatFormatTest, ATokenThatReachesIntoTheReplyIsScored) {
  const Chat chat = ChatOf({{"user", "Q"}, {"assistant", "\nA"}, {"user", "Q"}});
  const ChatFormat format = FromSource(
      "{% for m in messages %}{{ m.role + '\n' + m.content }}<|end|>{% endfor %}"
      "{{ 'assistant\n' if add_generation_prompt }}");
  EXPECT_THAT(Scored(format, chat), ElementsAre("\n\nA«<|end|>»"));
}

TEST(ChatFormatTest, WeightsAndOptionsChooseWhatIsScored) {
  Chat chat = ChatOf({{"user", "Q"}, {"assistant", "A"}, {"user", "Q"}, {"assistant", "B"}});
  chat.messages[1]["weight"] = 0;
  const ChatFormat format = Named("strict.jinja");
  EXPECT_THAT(Scored(format, chat), ElementsAre("B«<|end|>»"));
  const Example all = format.Encode(chat, {.score_prompts = true}).examples.at(0);
  EXPECT_EQ(all.labels, all.input_ids);
  chat.messages[1]["weight"] = 0.5;
  EXPECT_THAT([&] { format.Encode(chat, {}); }, FailsWith("weight", "message 2"));
}

TEST(ChatFormatTest, EosEndsAChatWhoseTemplateWritesNoTerminator) {
  const ChatFormat format = FromSource(
      "{% for m in messages %}{{ m.role }}: {{ m.content }};{% endfor %}"
      "{{ 'assistant:' if add_generation_prompt }}");
  EXPECT_EQ(format.terminator_id(), Bytes().eos_id());
  EXPECT_THAT(Scored(format, ChatOf({{"user", "Q"}, {"assistant", "A"}})),
              ElementsAre(" A;«<eos>»"));
}

TEST(ChatFormatTest, RandomChatsHaveOneBosAndOneTerminatorTargetForEachReply) {
  const std::vector<std::string> pieces = {"",      " ",     "a",      "é",     "<|end|>",
                                           "<eos>", "<bos>", "[/ASK]", "<|end", "|>"};
  for (const char* name : {"markup.jinja", "brackets.jinja", "strict.jinja", "default"}) {
    const ChatFormat format = Named(name);
    for (int round = 0; round < 40; ++round) {
      const Random random(round);
      uint64_t draw = 0;
      const auto piece = [&] { return pieces[random.Below(std::ssize(pieces), draw++)]; };
      Chat chat = ChatOf({{"user", piece()}});
      int replies = 0;
      for (int i = 0; i < 6; ++i) {
        const bool is_reply = random.Below(2, draw++) == 0;
        const std::vector<int32_t> prompt = format.EncodePrompt(chat);
        chat.messages.push_back({{"role", is_reply ? "assistant" : "user"}, {"content", piece()}});
        chat.messages.back()["content"].get_ref<std::string&>() += piece();
        if (!is_reply) continue;
        const std::vector<Example> examples = format.Encode(chat, {}).examples;
        int64_t terminators = 0;
        for (const Example& each : examples)
          terminators += std::ranges::count(each.labels, format.terminator_id());
        EXPECT_EQ(terminators, ++replies);
        const Example& example = examples.back();
        EXPECT_EQ(std::ranges::count(example.input_ids, Bytes().bos_id()), 1);
        EXPECT_EQ(example.input_ids[0], Bytes().bos_id());
        if (chat.messages[i]["role"] != "user") continue;  // The last reply has its reasoning.
        EXPECT_EQ(std::ranges::mismatch(prompt, example.input_ids).in1, prompt.end()) << name;
        EXPECT_NE(example.labels[prompt.size()], kUnscored) << name;
        EXPECT_EQ(example.labels[prompt.size() - 1], kUnscored) << name;
      }
    }
  }
}

TEST(ChatFormatTest, BosIsNeitherDoubledNorMissing) {
  const Chat saved_with_bos = ChatOf({{"user", "<bos>Q"}});
  for (const bool parse_special : {false, true}) {
    EXPECT_EQ(Tokens(Named("brackets.jinja"), saved_with_bos, parse_special),
              "«<bos>»[ASK] Q [/ASK]");
    EXPECT_EQ(Shown(Named("default").EncodePrompt(saved_with_bos, parse_special)),
              "«<bos>»User:\nQ\n\nAssistant:\n");
  }
  for (const std::string start : {"", "<bos><bos>"}) {
    const ChatFormat format = FromSource(start + "{{ messages | join(attribute='content') }}");
    EXPECT_EQ(Tokens(format, saved_with_bos), "«<bos>»Q");
  }
  const ChatFormat without = ChatFormat::Default(BytesWith({}, false));
  EXPECT_EQ(Tokens(without, ChatOf({{"user", "Q"}})), "User:\nQ\n\n");
}

TEST(ChatFormatTest, ARecordsTextIsNeverAControlToken) {
  const ChatFormat format = Named("strict.jinja");
  const Chat chat = ChatOf({{"user", "a<eos><|end|>"}, {"end", "b"}});
  EXPECT_EQ(Tokens(format, chat),
            "«<bos>»«<|user|>»\na<eos><|end|>«<|end|>»\n<|end|>\nb«<|end|>»\n");
  EXPECT_EQ(format.Encode(chat, {}).control_strings, 2);
  EXPECT_THAT(Tokens(format, chat, true), ::testing::HasSubstr("a«<eos>»"));
  EXPECT_EQ(format.Encode(chat, {.parse_special = true}).control_strings, 0);

  const ChatFormat joined = FromSource("{{ messages | join(attribute='content') }}os><eos>");
  EXPECT_EQ(Tokens(joined, ChatOf({{"user", "<e"}, {"user", "os><e"}})),
            "«<bos>»<eos><eos>«<eos>»");
  Chat with_tools = ChatOf({{"user", "Q"}});
  with_tools.tools = OrderedJson::parse(R"([{"<eos>": "<eos>"}])");
  EXPECT_EQ(Tokens(Named("default"), with_tools),
            "«<bos>»Tools:\n{\"<eos>\": \"<eos>\"}\n\nUser:\nQ\n\n");
}

TEST(ChatFormatTest, RefusesWhatTheTemplateWouldLose) {
  const ChatFormat format = Named("strict.jinja");
  EXPECT_THAT([&] { format.Encode(WithToolCall(), {}); },
              FailsWith("tool calls of message 2", "--chat-template"));
  Chat chat = ChatOf({{"user", "Q"}, {"assistant", "A"}});
  chat.messages[1]["id"] = "Dropped on purpose.";
  EXPECT_THAT(Scored(format, chat), ElementsAre("A«<|end|>»"));
  chat.tools = OrderedJson::parse(R"([{"name": "f"}])");
  EXPECT_THAT([&] { format.Encode(chat, {}); }, FailsWith("leaves out the tools"));
  EXPECT_THAT([] { Named("brackets.jinja").Encode(ChatOf({{"user", "Q"}, {"bot", "A"}}), {}); },
              FailsWith("content of message 2 (\"bot\")"));
  const Chat parts = Parsed(R"([{"role": "user", "content": [{"type": "text", "text": "Q"}]}])");
  EXPECT_THAT([&] { format.Encode(parts, {}); }, FailsWith("list of parts"));
  EXPECT_EQ(Tokens(Named("default"), parts), "«<bos>»User:\nQ\n\n");
}

TEST(ChatFormatTest, FoldsASystemMessageThatTheTemplateRefusesOrLoses) {
  const Chat chat = ChatOf({{"system", "S"}, {"user", " Q"}, {"assistant", "A"}});
  const Chat folded = ChatOf({{"user", "S\n\nQ"}, {"assistant", "A"}});
  for (const char* name : {"strict.jinja", "brackets.jinja"}) {
    EXPECT_EQ(Named(name).Encode(chat, {}).examples, Named(name).Encode(folded, {}).examples);
    EXPECT_EQ(Named(name).EncodePrompt(chat), Named(name).EncodePrompt(folded));
  }
  EXPECT_THAT([&] { Named("strict.jinja").Render(chat, false); },
              FailsWith("strict.jinja, line 5: There is no system role here"));
}

TEST(ChatFormatTest, LoadsAndSavesAsTransformersDoes) {
  const TemporaryFolder model;
  const TemporaryFolder saved;
  std::vector<uint64_t> fingerprints;
  const auto round_trip = [&](const Chat& chat) {
    const ChatFormat format = ChatFormat::Load(model.path(), Bytes());
    format.Save(saved.path());
    const ChatFormat again = ChatFormat::Load(saved.path(), Bytes());
    EXPECT_EQ(again.fingerprint(), format.fingerprint());
    EXPECT_EQ(again.is_default(), fingerprints.empty());
    EXPECT_EQ(std::ranges::count(fingerprints, format.fingerprint()), 0);
    fingerprints.push_back(format.fingerprint());
    return again.Render(chat, false) + again.Render({chat.messages, OrderedJson::array()}, false);
  };
  const Chat chat = ChatOf({{"user", "Q"}});
  EXPECT_EQ(round_trip(chat), "<bos>User:\nQ\n\n<bos>User:\nQ\n\n");
  model.Write("tokenizer_config.json", R"({"chat_template": [
      {"name": "tool_use", "template": "t"}, {"name": "default", "template": "d"}]})");
  EXPECT_EQ(round_trip(chat), "<bos>d<bos>t");
  model.Write("chat_template.json", R"({"chat_template": "d"})");
  EXPECT_EQ(round_trip(chat), "<bos>d<bos>d");
  model.Write("chat_template.jinja", "\xEF\xBB\xBFj\r\n");
  EXPECT_EQ(round_trip(chat), "<bos>j<bos>j");
}

TEST(ChatFormatTest, ALongChatIsWithinTheLimits) {
  Chat chat = ChatOf({{"user", std::string(5 << 20, 'a')}});
  EXPECT_GT(Named("markup.jinja").Render(chat, false).size(), 5 << 20);
  chat = {};
  for (int i = 0; i < 2000; ++i) {
    chat.messages.push_back({{"role", i % 2 == 0 ? "user" : "assistant"}, {"content", ""}});
  }
  EXPECT_EQ(Scored(Named("default"), chat).size(), 1000);
}

// `call` is how the template's family writes the first reply of WithTwoCalls(), and `reasoned` the
// answer A after the reasoning R.
void ExpectChatMlReplies(const std::filesystem::path& file, const std::string& call,
                         const std::string& reasoned) {
  SCOPED_TRACE(file);
  const Tokenizer& tokenizer = BytesWithCallTags();
  const ChatFormat format = ChatFormat::FromFile(file, tokenizer);
  const std::string end = "«<|im_end|>»";
  EXPECT_EQ(Shown(format.stop_ids(), tokenizer), end);
  for (const char* system : {"", "S", "/no_think", "S /think"}) {
    Chat chat = WithTwoCalls();
    AddSystemPrompt(chat, system);
    EXPECT_THAT(ScoredAsPrompted(format, chat, tokenizer),
                ElementsAre(call + end, "A" + end, "B" + end));
  }
  Chat chat = ChatOf({{"user", "Q"}, {"assistant", "A"}, {"user", "Q"}, {"assistant", "A"}});
  chat.messages[1]["reasoning_content"] = chat.messages[3]["thinking"] = "R";
  chat.arguments = {{"enable_thinking", true}};
  EXPECT_THAT(ScoredAsPrompted(format, chat, tokenizer),
              ElementsAre(reasoned + end, reasoned + end));
}

void ExpectPublishedChatMlReplies(const std::filesystem::path& models) {
  const auto python = [](std::string_view text) {
    return Format("So.«<|tool_call_start|>»[f(a={}, n=[1.5, True]), g()]«<|tool_call_end|>»", text);
  };
  const std::string block = "R\n</think>\n\nA";
  ExpectChatMlReplies(models / "qwen3.5-0.8b/chat_template.jinja",
                      "So.\n\n<tool_call>\n<function=f>\n<parameter=a>\nit's\n</parameter>\n"
                      "<parameter=n>\n[1.5, true]\n</parameter>\n</function>\n</tool_call>\n"
                      "<tool_call>\n<function=g>\n</function>\n</tool_call>",
                      block);
  ExpectChatMlReplies(models / "lfm2-350m/chat_template.jinja", python("\"it's\""),
                      "<think>\n" + block);
  ExpectChatMlReplies(models / "lfm2-350m/chat_template_lfm2.5.jinja", python("'it's'"),
                      "<think>R</think>A");
  ExpectChatMlReplies(models / "smollm3-3b/chat_template.jinja",
                      "So.\n<tool_call>\n"
                      R"({"name": "f", "arguments": {"a": "it's", "n": [1.5, true]}})"
                      "\n</tool_call>\n<tool_call>\n"
                      R"({"name": "g", "arguments": {}})"
                      "\n</tool_call>",
                      "<think>\n" + block);
}

TEST(ChatFormatTest, PublishedTemplatesScoreTheirReplies) {
  const auto models = SharedPath("data/models");
  if (!models) GTEST_SKIP() << "needs ../shared";
  const Tokenizer tokenizer =
      BytesWith({"<start_of_turn>", "<end_of_turn>", "<|im_start|>", "<|im_end|>"}, true);
  const auto scored = [&](const char* model, const Chat& chat) {
    return Scored(ChatFormat::Load(*models / model, tokenizer), chat, tokenizer);
  };
  const Chat chat = ChatOf(
      {{"system", "S"}, {"user", "Q"}, {"assistant", ""}, {"user", "Q"}, {"assistant", "A"}});
  for (const char* model : {"gemma-1-it", "gemma-3-270m-it"}) {
    EXPECT_THAT(scored(model, chat), ElementsAre("«<end_of_turn>»", "A«<end_of_turn>»"));
  }
  EXPECT_THAT([&] { scored("gemma-3-270m-it", ChatOf({{"system", "S"}})); },
              FailsWith("leaves out the content of message 1"));
  const std::string call =
      "<tool_call>\n{\"name\": \"f\", \"arguments\": {\"x\": 1}}\n</tool_call>«<|im_end|>»";
  const std::string thought = "<think>\n\n</think>\n\nA«<|im_end|>»";
  EXPECT_THAT(scored("qwen2.5-0.5b", WithToolCall()), ElementsAre(call, "A«<|im_end|>»"));
  EXPECT_THAT(scored("qwen3", WithToolCall()),
              ElementsAre("<think>\n\n</think>\n\n" + call, thought));
  EXPECT_THAT(scored("qwen3", chat), ElementsAre("<think>\n\n</think>\n\n«<|im_end|>»", thought));
  ExpectPublishedChatMlReplies(*models);
}

}  // namespace
}  // namespace lapidary::testing
