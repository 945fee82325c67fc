// Each reply is trained as the model will see and write it, whatever the template's habits.
#include <gmock/gmock.h>

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "tests/support/matchers.h"
#include "tests/util/chat/chat_fixture.h"
#include "util/random.h"

namespace lapidary::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::SizeIs;

std::vector<Example> Examples(const ChatFormat& format, const Chat& chat) {
  return format.Encode(chat, {}).examples;
}

Chat Reasoned(const char* key) {
  Chat chat = ChatOf({{"user", "Q"}, {"assistant", "A"}});
  chat.messages[1][key] = "R";
  return chat;
}

Chat WithResult(const char* result) {
  Chat chat = WithToolCall();
  chat.messages[1]["content"] = "";
  chat.messages[2]["content"] = OrderedJson::parse(result);
  return chat;
}

std::string Turns(std::string_view turn) {
  return Format("{{% for m in messages %}}{}<|end|>{{% endfor %}}", turn);
}

TEST(ChatTurnsTest, ReasoningUnderAnyKeyGoesWhereTheTemplateHasItsPlace) {
  for (const char* key : {"reasoning_content", "reasoning", "thinking"}) {
    Chat chat = Reasoned(key);
    chat.messages[1].emplace("reasoning_content", "");
    const std::string block = "<think>\nR\n</think>\n\nA";
    EXPECT_THAT(Scored(Named("thinking.jinja"), chat), ElementsAre(block + "«<|end|>»"));
    EXPECT_THAT(Scored(Named("channels.jinja"), chat),
                ElementsAre("«<|user|>»R«<|model|>»A«<eos>»"));
    EXPECT_THAT(Scored(Named("strict.jinja"), chat), ElementsAre(block + "«<|end|>»"));
    EXPECT_THAT(Scored(Named("default"), chat), ElementsAre(block + "«<eos>»"));
  }
}

TEST(ChatTurnsTest, ReasoningThatTheTemplateCutsIsTrainedAfterItsPrompt) {
  const ChatFormat format = Named("cutting.jinja");
  for (const char* written : {"<think>R</think>A", "R\n</think>\n\nA"}) {
    EXPECT_EQ(Examples(format, ChatOf({{"user", "Q"}, {"assistant", written}})),
              Examples(format, Reasoned("reasoning")));
  }
  EXPECT_EQ(Tokens(format, Reasoned("reasoning")),
            "«<bos>»«<|user|>»Q«<|model|>»<think>\nR\n</think>\n\nA«<eos>»");
  EXPECT_THAT(Scored(format, Reasoned("reasoning")), ElementsAre("R\n</think>\n\nA«<eos>»"));
  EXPECT_THAT(Scored(format, ChatOf({{"user", "Q"}, {"assistant", "A"}})),
              ElementsAre("</think>\n\nA«<eos>»"));

  const ChatFormat unopened = FromSource(Turns("{{ m.content.split('</think>')[-1] }}"));
  EXPECT_THAT(Scored(unopened, Reasoned("thinking")),
              ElementsAre("<think>\nR\n</think>\n\nA«<|end|>»"));
  const Chat quoting = ChatOf({{"user", "Q"}, {"assistant", "<think><eos></think>A"}});
  EXPECT_THAT(Tokens(format, quoting), HasSubstr("<think>\n<eos>\n</think>"));
}

TEST(ChatTurnsTest, ReasoningInTheContentDoesNotFollowAnEmptyBlock) {
  const ChatFormat format = FromSource(
      Turns("{{ '<think>' ~ m.thinking ~ '</think>' if m.role == 'assistant' }}{{ m.content }}"));
  EXPECT_THAT(Scored(format, ChatOf({{"user", "Q"}, {"assistant", "<think>R</think>A"}})),
              ElementsAre("<think>R</think>A«<|end|>»"));
  Chat chat = ChatOf({{"user", "Q"}, {"assistant", "<think>R</think> A"}});
  const std::string expected = "<think>\nR\n</think>\n\n A«<|end|>»";
  EXPECT_THAT(Scored(Named("thinking.jinja"), chat), ElementsAre(expected));
  chat.messages[1]["reasoning_content"] = "";
  EXPECT_THAT(Scored(Named("thinking.jinja"), chat), ElementsAre(expected));
}

TEST(ChatTurnsTest, ATemplateThatReadsReasoningInTheContentGetsItUntouched) {
  const ChatFormat format =
      FromSource(Turns("{{ '<think>' + m.reasoning + '</think>' if m.reasoning }}{{ m.content }}"));
  EXPECT_THAT(Scored(format, ChatOf({{"user", "Q"}, {"assistant", "<think> R </think>\nA"}})),
              ElementsAre("<think> R </think>\nA«<|end|>»"));
}

TEST(ChatTurnsTest, AReplyOfWhichAPartIsLostIsRefused) {
  const Chat chat = ChatOf({{"user", "Q"}, {"assistant", "plan|answer"}});
  const ChatFormat format = FromSource(Turns("{{ m.content.split('|')[-1] }}"));
  EXPECT_THAT([&] { format.Encode(chat, {}); }, FailsWith("a part of the content of message 2"));
  const Chat twice = ChatOf({{"user", "Q"}, {"assistant", "<think>a</think>zzz</think>c"}});
  EXPECT_THAT([&] { Named("thinking.jinja").Encode(twice, {}); }, FailsWith("a part of"));
}

TEST(ChatTurnsTest, AChatGivesAnExampleForEachReplyThatIsRewrittenLater) {
  const ChatFormat format = Named("thinking.jinja");
  const Chat first = Reasoned("reasoning_content");
  Chat chat = first;
  for (const OrderedJson& message : first.messages) chat.messages.push_back(message);
  Chat masked = chat;
  masked.messages[1]["weight"] = 0;
  ASSERT_THAT(Examples(format, masked), SizeIs(1));
  EXPECT_THAT(Examples(format, chat),
              ElementsAre(Examples(format, first)[0], Examples(format, masked)[0]));
  EXPECT_THAT(Examples(Named("strict.jinja"), chat), SizeIs(1));

  chat.messages[3]["weight"] = 0;
  EXPECT_EQ(Examples(format, chat), Examples(format, first));
}

TEST(ChatTurnsTest, ALoopOfCallsSharesTheExampleOfItsAnswer) {
  Chat chat = WithResult(R"("R")");
  chat.messages[1]["reasoning"] = "Call.";
  chat.messages[3]["reasoning"] = "Answer.";
  for (const OrderedJson& message : Reasoned("reasoning").messages)
    chat.messages.push_back(message);
  EXPECT_THAT(Examples(Named("thinking.jinja"), chat), SizeIs(2));
  EXPECT_THAT(Scored(Named("thinking.jinja"), chat),
              ElementsAre(HasSubstr("Call."), HasSubstr("Answer."), HasSubstr("\nR\n")));
}

TEST(ChatTurnsTest, ScoringPromptsScoresEachTurnOnce) {
  const Chat chat = ChatOf({{"user", "Q"}, {"assistant", "A"}, {"user", "Z"}, {"assistant", "B"}});
  std::string scored;
  for (Example example : Named("thinking.jinja").Encode(chat, {.score_prompts = true}).examples) {
    std::erase(example.labels, kUnscored);
    scored += Shown(example.labels);
  }
  for (const char word : {'Q', 'A', 'Z', 'B'})
    EXPECT_EQ(std::ranges::count(scored, word), 1) << word;
}

TEST(ChatTurnsTest, AResultReachesTheTemplateAsAValueUnlessItWouldBeLost) {
  const Chat chat = WithResult(R"({"shut":true,"since":9})");
  const std::string json = R"({"shut": true, "since": 9})";
  const auto with = [&](std::string_view content) {
    return Tokens(FromSource(Turns(Format("{{{{ m.tool_calls }}}}{{{{ {} }}}}", content))), chat);
  };
  EXPECT_THAT(with("m.content"), HasSubstr("»{'shut': True, 'since': 9}«"));
  for (const char* content : {"m.content | tojson", "'' + m.content", "m.content | join",
                              "m.content if m.content is string"}) {
    EXPECT_THAT(with(content), HasSubstr("»" + json + "«")) << content;
  }
  for (const char* result : {"[]", "{}", "[true]", R"(["a, \"b\":c"])"}) {
    EXPECT_THAT(Tokens(Named("thinking.jinja"), WithResult(result)),
                HasSubstr(Format("tool\n{}«", result)));
  }
}

TEST(ChatTurnsTest, ACallTakesTheFormThatTheTemplateNeeds) {
  Chat chat = WithResult(R"("R")");
  chat.messages[1]["tool_calls"][0]["function"]["index"] = nullptr;
  EXPECT_THAT(Scored(Named("cutting.jinja"), chat),
              ElementsAre("</think>\n\n«<|call|>»f {\"x\": 1}«<eos>»", "</think>\n\nA«<eos>»"));
  EXPECT_THAT(Tokens(Named("cutting.jinja"), chat), HasSubstr("}«<eos>»«<|user|>»R"));
  EXPECT_THAT(Tokens(Named("thinking.jinja"), chat), HasSubstr(R"({"x": 1}}«)"));
}

TEST(ChatTurnsTest, AReplyEndsAtAnyOfTheTemplatesTerminators) {
  const ChatFormat format = Named("one_turn.jinja");
  Chat chat = WithResult(R"("R")");
  EXPECT_THAT(Scored(format, chat), ElementsAre(R"([f{"x": 1}]«<|call|>»)", "A«<|end|>»"));
  EXPECT_THAT(Examples(format, chat), SizeIs(1));
  EXPECT_THAT(Scored(Named("channels.jinja"), chat),
              ElementsAre(::testing::EndsWith("]«<|call|>»"), "A«<eos>»"));
  EXPECT_EQ(Shown(format.stop_ids()), "«<|end|>»«<|call|>»");
  EXPECT_EQ(Shown(Named("markup.jinja").stop_ids()), "«<|end|>»");
  chat.messages.erase(chat.messages.begin() + 2, chat.messages.end());
  EXPECT_THAT(Tokens(format, chat), ::testing::EndsWith("}]«<|call|>»"));

  const ChatFormat nested = FromSource(
      "{% for m in messages %}{{ m.content }}{{ '<|end|>' if m.role == 'assistant' }}<eos>"
      "{% endfor %}");
  EXPECT_THAT(Scored(nested, ChatOf({{"user", "Q"}, {"assistant", "A"}})),
              ElementsAre("A«<|end|>»«<eos>»"));
}

TEST(ChatTurnsTest, ATemplateMayInsistOnTools) {
  const ChatFormat format = FromSource(
      "{% for tool in tools %}{{ tool.function.name }}{% endfor %}" + Turns("{{ m.content }}"));
  Chat chat = ChatOf({{"user", "Q"}, {"assistant", "A"}});
  EXPECT_THAT(Scored(format, chat), ElementsAre("A«<|end|>»"));
  chat.tools = OrderedJson::parse(R"([{"function": {"name": "f"}}])");
  EXPECT_EQ(Tokens(format, chat), "«<bos>»fQ«<|end|>»A«<|end|>»");

  const ChatFormat with_system = FromSource(Turns(
      "{{ m.content }}{% if m.role == 'system' %}{% for t in tools %}{% endfor %}{% endif %}"));
  EXPECT_EQ(Tokens(with_system, ChatOf({{"system", "S"}, {"user", "Q"}, {"assistant", "A"}})),
            "«<bos>»S«<|end|>»Q«<|end|>»A«<|end|>»");
}

TEST(ChatTurnsTest, ArgumentsAreSavedAsDefaultsThatAChatOverrides) {
  const ChatFormat plain = Named("thinking.jinja");
  const TemporaryFolder folder;
  plain.WithArguments({{"enable_thinking", false}}).Save(folder.path());
  const ChatFormat saved = ChatFormat::Load(folder.path(), Bytes());
  EXPECT_NE(saved.fingerprint(), plain.fingerprint());
  EXPECT_EQ(plain.WithArguments(OrderedJson::object()).fingerprint(), plain.fingerprint());
  Chat chat = ChatOf({{"user", "Q"}, {"assistant", "A"}});
  EXPECT_THAT(Scored(saved, chat), ElementsAre("A«<|end|>»"));
  EXPECT_EQ(saved.Encode(Reasoned("thinking"), {}).unprompted_replies, 1);
  EXPECT_EQ(plain.Encode(Reasoned("thinking"), {}).unprompted_replies, 0);
  EXPECT_EQ(Examples(saved.WithArguments({{"enable_thinking", true}}), chat),
            Examples(plain, chat));
  const std::vector<Example> thinking = Examples(plain, chat);
  chat.arguments["enable_thinking"] = true;
  EXPECT_EQ(Examples(saved, chat), thinking);
  chat.arguments["messages"] = 1;
  EXPECT_THAT([&] { saved.Encode(chat, {}); }, FailsWith(R"("messages" cannot be an argument)"));
}

TEST(ChatTurnsTest, AnArgumentKeepsItsValueAndAChatsOwnStaysText) {
  const ChatFormat format = FromSource("  {% if true %}{{ x | default(0) | tojson }}{% endif %}");
  const auto value = OrderedJson::parse(R"({"b":["%} }} é\n\"\\",null,true,-1.5],"a":{}})");
  Chat chat = ChatOf({{"user", ""}});
  const std::string by_default = format.WithArguments({{"x", value}}).Render(chat, false);
  chat.arguments["x"] = value;
  EXPECT_EQ(by_default, format.Render(chat, false));
  chat.arguments["x"] = "<eos>";
  EXPECT_EQ(Shown(format.EncodePrompt(chat)), "«<bos>»\"<eos>\"");
}

TEST(ChatTurnsTest, TheSavedTemplateWritesTheBosThatTrainingHad) {
  const Tokenizer without_bos = BytesWith({}, false);
  const Chat chat = ChatOf({{"user", "Q"}});
  for (const std::string start : {"", "\n", "  ", "<bos>"}) {
    const std::string source = start + Turns("{{ m.content }}");
    const TemporaryFolder folder;
    FromSource(source).Save(folder.path());
    const std::string plain = FromSource(source, without_bos).Render(chat, true);
    EXPECT_EQ(ChatFormat::Load(folder.path(), without_bos).Render(chat, true),
              start == "<bos>" ? plain : "<bos>" + plain);
    // Runs that began before the template gained its BOS must still resume.
    EXPECT_EQ(ChatFormat::Load(folder.path(), Bytes()).fingerprint(),
              FromSource(source, without_bos).fingerprint());
  }
}

TEST(ChatTurnsTest, ARenderedChatIsToldFromTextThatQuotesMarkers) {
  const Chat chat = ChatOf({{"system", "S"}, {"user", "Q"}, {"assistant", "A"}});
  for (const char* name : {"thinking.jinja", "one_turn.jinja", "cutting.jinja"}) {
    const ChatFormat format = Named(name);
    const std::string text = format.Render(chat, false);
    EXPECT_TRUE(format.IsRenderedChat(text)) << name;
    EXPECT_FALSE(format.IsRenderedChat("A chat looks like this:\n" + text)) << name;
    EXPECT_FALSE(format.IsRenderedChat("<|start|>user opens a turn, and <|end|> ends it.")) << name;
  }
}

Chat RandomChat(const Random& random) {
  uint64_t draw = 0;
  const auto one_in = [&](int64_t count) { return random.Below(count, draw++) == 0; };
  Chat chat;
  const auto say = [&](const char* role, bool is_blank = false) -> OrderedJson& {
    const std::string words = Format("{}{}", one_in(3) ? "<|end|>" : "w", draw);
    chat.messages.push_back({{"role", role}, {"content", is_blank ? "" : words}});
    OrderedJson& message = chat.messages.back();
    if (role != std::string_view("assistant")) return message;
    if (one_in(4)) message["weight"] = 0;
    if (one_in(3)) message["reasoning"] = Format("r{}", draw);
    if (!message.contains("reasoning") && !is_blank && one_in(4)) {
      message["content"] = "<think>\nr\n</think>\n\n" + words;
    }
    return message;
  };
  if (one_in(3)) say("system");
  for (int64_t turns = 1 + random.Below(6, draw++); turns > 0; --turns) {
    say("user");
    while (one_in(3)) {
      say("assistant", true)["tool_calls"] = WithToolCall().messages[1]["tool_calls"];
      say("tool");
    }
    say("assistant");
  }
  if (one_in(4)) say("user");
  return chat;
}

TEST(ChatTurnsTest, EveryScoredReplyFollowsItsPromptAndIsAsWhenItWasTheNewest) {
  std::map<std::string, ChatFormat> formats = {{"named_results", Marked("named_results")}};
  for (const char* name : {"thinking.jinja", "cutting.jinja", "one_turn.jinja", "channels.jinja",
                           "markup.jinja", "default"}) {
    formats.emplace(name, Named(name));
  }
  for (const char* arguments :
       {R"({"enable_thinking": true})", R"({"enable_thinking": true, "early": true})"}) {
    formats.emplace(arguments, Marked("held_results", arguments));
  }
  for (const auto& [name, format] : formats) {
    for (int seed = 0; seed < 40; ++seed) {
      SCOPED_TRACE(Format("{}, seed {}", name, seed));
      const Chat chat = RandomChat(Random(seed));
      const std::vector<ScoredRun> runs = ScoredRuns(format, chat);
      size_t run = 0;
      Chat history;
      for (const OrderedJson& message : chat.messages) {
        const bool is_scored = message["role"] == "assistant" && !message.contains("weight");
        const auto prompt = is_scored ? format.EncodePrompt(history) : std::vector<int32_t>();
        history.messages.push_back(message);
        if (!is_scored) continue;
        ASSERT_LT(run, runs.size());
        EXPECT_EQ(runs[run].prompt, prompt) << Shown(prompt);
        EXPECT_EQ(runs[run].reply, ScoredRuns(format, history).back().reply);
        EXPECT_THAT(format.stop_ids(), ::testing::Contains(runs[run].reply.back()));
        EXPECT_THAT(Shown(runs[run++].reply), HasSubstr(message.value("reasoning", "")));
      }
      EXPECT_EQ(run, runs.size());
    }
  }
}

// To render every history anew would take minutes.
TEST(ChatTurnsTest, ALongChatThatIsNotRewrittenTakesLinearTime) {
  const Chat exchange = WithResult(R"("R")");
  Chat chat;
  for (int i = 0; i < 3000; ++i) {
    for (const OrderedJson& message : exchange.messages) chat.messages.push_back(message);
  }
  const std::vector<Example> examples = Examples(Named("one_turn.jinja"), chat);
  ASSERT_THAT(examples, SizeIs(1));
  for (const int32_t id : Named("one_turn.jinja").stop_ids()) {
    EXPECT_EQ(std::ranges::count(examples[0].labels, id), 3000);
  }
}

}  // namespace
}  // namespace lapidary::testing
