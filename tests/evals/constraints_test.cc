#include <gmock/gmock.h>

#include <cmath>
#include <map>
#include <ranges>
#include <set>

#include "backprop/formats/hf_weights.h"
#include "evals/constraints/automaton.h"
#include "evals/constraints/schema_rule.h"
#include "evals/generation/chat_model.h"
#include "evals/generation/continuation.h"
#include "evals/tasks/marked_calls.h"
#include "evals/tasks/text_calls.h"
#include "evals/tasks/tool_calls.h"
#include "ops/cpu/backend.h"
#include "tests/evals/schema_validator.h"
#include "tests/evals/tiny_model.h"
#include "tests/support/matchers.h"
#include "tests/util/chat/chat_fixture.h"
#include "util/thread_pool.h"

namespace lapidary::testing {
namespace {

using ::testing::EndsWith;
using ::testing::MatchesRegex;

OrderedJson FixtureSchemas() {
  return ParseOrderedJson(ReadFile(SourcePath("tests/fixtures/constraints/schemas.json")), "");
}

class SchemaTest : public ::testing::Test {
 protected:
  Automaton Compile(std::string_view schema) const {
    Grammar grammar;
    const RuleId root = SchemaRule(grammar, ParseOrderedJson(schema, "schema"), JsonSyntax());
    return Automaton(std::make_shared<Constraint>(std::move(grammar), root, tokens_));
  }
  Automaton::StateId After(Automaton& automaton, std::string_view text) const {
    Automaton::StateId state = automaton.start();
    for (const char byte : text) {
      state = automaton.After(
          state,
          tokenizer_.IdOf(Format("<0x{:02X}>", static_cast<int>(static_cast<uint8_t>(byte)))));
    }
    return state;
  }
  bool Takes(Automaton& automaton, std::string_view text) const {
    return automaton.MayEnd(After(automaton, text));
  }
  void Expect(std::string_view schema, const std::vector<std::string>& taken,
              const std::vector<std::string>& refused) const {
    Automaton automaton = Compile(schema);
    for (const std::string& text : taken) EXPECT_TRUE(Takes(automaton, text)) << schema << text;
    for (const std::string& text : refused) EXPECT_FALSE(Takes(automaton, text)) << schema << text;
  }

  Tokenizer tokenizer_{
      {.tokenizer_json = ReadFile(SourcePath("tests/fixtures/tokenizers/byte_fallback.json"))},
      "fixture"};
  std::shared_ptr<TokenIndex> tokens_ =
      std::make_shared<TokenIndex>(tokenizer_, tokenizer_.vocab_size(), std::vector<int32_t>());
};

TEST_F(SchemaTest, TakesWhatTheSchemaAllowsInEachUsualLayout) {
  Expect(FixtureSchemas()[0].dump(),
         {R"({"id":7,"size":"S"})", R"({"id": 1203, "note": null, "size": "M", "paid": true})",
          "{\n  \"id\": 99,\n  \"note\": \"é日🙂\\n\\ud83d\\ude42\",\n  \"size\": \"größer "
          "\\\"L\\\"\"\n}"},
         {R"({"id":7})", R"({"id":7,"size":"S",})", R"({"id":7,"size":"S","x":1})",
          R"({"id":07,"size":"S"})", R"({"id":7,"note":"sixsix","size":"S"})"});
  Expect(R"({"type": "string"})", {R"("")", R"("<a href='\/'>\u00e9")"},
         {"\"\n\"", R"("\ud83d")", R"("\udc00")", R"("\x")", "\"\xC3\"", "\"\xC0\x80\"",
          "\"\xED\xA0\x80\"", "\"\xF4\x90\x80\x80\""});
  Expect(R"({"properties": {"a": {}, "b": {}}})", {"{}", R"({"b": [{"c": -1.5e+3}]})"},
         {R"({,"b": 1})", R"({"a": 1, "a": 1})"});
  Expect(R"({"prefixItems": [{"type": "null"}], "items": {"const": 1}, "maxItems": 3})",
         {"[]", "[null]", "[null, 1, 1]"}, {"[1]", "[null, 1, 1, 1]"});
  Expect(R"({"format": "date-time"})",
         {R"("2024-02-29T23:59:59Z")", R"("2000-02-29T00:00:00.25-08:00")"},
         {R"("2023-02-29T10:00:00Z")", R"("1900-02-29T10:00:00Z")", R"("2024-04-31T10:00:00Z")",
          R"("2024-01-01T24:00:00Z")", R"("2024-01-01T10:00:00")"});
  Expect(R"({"format": "uuid"})", {R"("123e4567-e89b-12d3-a456-426614174000")"}, {R"("123e4567")"});
  Expect(R"({"type": "integer", "minimum": 1, "maximum": 9223372036854775807})",
         {"9223372036854775807"}, {"9223372036854775808", "0"});
  // This would be read back as 1.
  Expect(R"({"exclusiveMaximum": 1})", {"0.999999999999"}, {"0.99999999999999999999"});
}

TEST_F(SchemaTest, TakesJustTheNumbersWithinTheBounds) {
  const std::vector<double> bounds = {-101, -9.99, -0.5, 0, 0.07, 1, 10, 10.25, 99};
  std::vector<std::string> texts;
  for (int step = -1100; step <= 1100; ++step) {
    texts.insert(texts.end(), {std::to_string(step), Format("{:.1f}", step / 10.0),
                               Format("{:.2f}", step / 100.0)});
  }
  for (size_t low = 0; low < bounds.size(); ++low) {
    for (size_t high = low; high < bounds.size(); ++high) {
      for (const char* type : {"integer", "number"}) {
        const Json schema = {{"type", type},
                             {high % 2 == 0 ? "minimum" : "exclusiveMinimum", bounds[low]},
                             {low % 2 == 0 ? "maximum" : "exclusiveMaximum", bounds[high]}};
        Automaton automaton = Compile(schema.dump());
        for (size_t index = low + high; index < texts.size(); index += 5)
          ASSERT_EQ(Takes(automaton, texts[index]), IsValidText(texts[index], schema))
              << schema << texts[index];
      }
    }
  }
}

TEST_F(SchemaTest, TheMaskIsWhatTryingEachTokenGives) {
  for (const OrderedJson& schema : FixtureSchemas()) {
    Automaton automaton = Compile(schema.dump());
    for (int64_t spare = 0; spare < 40; spare += 8) {
      Automaton::StateId state = automaton.start();
      for (int64_t room = automaton.Needs(state) + spare; room-- > 0 && !automaton.MayEnd(state);) {
        const std::vector<uint8_t> mask = automaton.Allowed(state, room);
        std::vector<int32_t> allowed;
        for (int32_t id = 0; id < tokenizer_.vocab_size(); ++id) {
          const bool fits = automaton.Needs(automaton.After(state, id)) <= room;
          ASSERT_EQ(mask[id], fits) << schema << tokenizer_.Spelling(id);
          if (fits) allowed.push_back(id);
        }
        ASSERT_FALSE(allowed.empty()) << schema;
        state = automaton.After(state, allowed[Random(spare).Below(std::ssize(allowed), room)]);
      }
      EXPECT_TRUE(automaton.MayEnd(state)) << schema;
    }
  }
}

TEST_F(SchemaTest, FollowsAlternativesThatDoubleAtEachLevel) {
  Expect(R"({"anyOf": [{"items": {"$ref": "#"}, "maxItems": 1},
                       {"items": {"$ref": "#"}, "maxItems": 2}]})",
         {std::string(30, '[') + std::string(30, ']')}, {"[[],[],[]]"});
}

TEST_F(SchemaTest, RefusesByNameWhatItCannotKeepTo) {
  for (const auto& [schema, reason] : std::vector<std::pair<std::string, std::string>>{
           {R"({"properties": {"a": {"properties": {"b": {"pattern": "x"}}}}})",
            R"("a.b", the keyword "pattern")"},
           {R"({"uniqueItems": true})", "uniqueItems"},
           {R"({"type": "str"})", R"("str")"},
           {R"({"maxItems": -1})", R"("maxItems" must be)"},
           {R"({"items": 3})", "3 is not a schema"},
           {R"({"$ref": "other.json"})", "must lead into this schema"},
           {R"({"$ref": "#/$defs/A"})", "does not have"},
           {R"({"oneOf": [{"type": "number"}, {"type": "integer"}]})", "oneOf"},
           {R"({"allOf": [{"minimum": 1}, {"minimum": 2}]})", "cannot join"},
           {R"({"allOf": [{"properties": {"a": {}}}, {"additionalProperties": false}]})",
            "cannot join"},
           {R"({"format": "date", "maxLength": 4})", "beside this"},
           {R"({"const": [], "minItems": 1})", "minItems"}}) {
    const std::string& text = schema;
    EXPECT_THAT([&] { Compile(text); }, FailsWith(reason)) << schema;
  }
}

// A random model in a folder.
class HeldRepliesTest : public ::testing::Test, protected TinyModel {
 protected:
  HeldRepliesTest() {
    source_.base.folder = folder_.path();
    source_.config = source_.base_config = Config();
    source_.config.max_positions = 1024;
    source_.config.eos_ids = {tokenizer.IdOf("</s>")};
    SaveHfWeights(test.context, source_.config, test.model.parameters(), DType::kF32,
                  folder_.path());
    options_.sampling.temperature = 1;
  }

  // Changes to a tokenizer that has fewer tokens than the model.
  void UseTemplate(const std::string& name) {
    tokenizer = Tokenizer::Load(SourcePath("tests/fixtures/chat"));
    source_.config.eos_ids = {tokenizer.eos_id()};
    format_ = name.empty() ? ChatFormat::Default(tokenizer)
                           : ChatFormat::FromFile(SourcePath("tests/fixtures") / name, tokenizer);
    chat_.messages = OrderedJson::parse(R"([{"role": "user", "content": "Go"}])");
  }

  std::vector<Completion> Replies(size_t count) {
    TextPrompts prompts;
    prompts.texts.assign(count, format_ ? PromptText(chat_) : PromptText("Go"));
    prompts.format = format_;
    prompts.batch_size = 16;
    std::vector<Completion> replies;
    ContinueTexts(*backend_, DType::kF32, source_, tokenizer, prompts, options_,
                  [&](size_t /*index*/, Completion reply) { replies.push_back(std::move(reply)); });
    return replies;
  }

  std::string Spelled(const Completion& reply) const {
    std::string text;
    for (const int32_t id : reply.token_ids) text += tokenizer.Spelling(id);
    return text;
  }

  static constexpr const char* kTools = R"([{"name": "wait"}, {"type": "function", "function": {
      "name": "go", "parameters": {"required": ["to", "km"], "properties": {
          "to": {"type": "string", "maxLength": 4}, "km": {"enum": [1, 2]}}}}}])";

  TemporaryFolder folder_;
  ThreadPool pool_{1};
  std::unique_ptr<Backend> backend_ = MakeCpuBackend(pool_);
  ModelSource source_;
  GenerationOptions options_;
  std::optional<ChatFormat> format_;
  Chat chat_;
};

TEST_F(HeldRepliesTest, AThousandRepliesOfARandomModelAreValid) {
  Json file = ReadJsonFile(SourcePath("tests/fixtures/tokenizers/byte_level.json"));
  file["pre_tokenizer"]["use_regex"] = true;
  const Tokenizer byte_level({.tokenizer_json = file.dump()}, "fixture");
  std::set<std::string> distinct;
  int64_t valid = 0;
  int64_t hurried = 0;
  options_.sampling.repetition_penalty = 1.2;
  for (const Tokenizer& used : {Tokenizer(tokenizer), byte_level}) {
    tokenizer = used;
    source_.config.eos_ids = {tokenizer.IdOf("</s>")};
    for (const OrderedJson& schema : FixtureSchemas()) {
      options_.schema = schema.dump();
      for (const int64_t max_tokens : {26, 80}) {
        options_.max_tokens = max_tokens;
        ++options_.seed;
        for (const Completion& reply : Replies(25)) {
          // The text has been mended, so the tokens' own bytes are judged too.
          const bool is_valid = IsValidText(reply.text, Json(schema)) &&
                                IsValidText(tokenizer.Decode(reply.token_ids), Json(schema));
          EXPECT_TRUE(is_valid) << schema << reply.text;
          EXPECT_LE(std::ssize(reply.token_ids), max_tokens);
          valid += is_valid ? 1 : 0;
          hurried += reply.stopped ? 0 : 1;
          distinct.insert(reply.text);
        }
      }
    }
  }
  EXPECT_EQ(valid, 1000);
  EXPECT_GT(distinct.size(), 700);
  EXPECT_GT(hurried, 100);
  EXPECT_LT(hurried, 900);
}

TEST_F(HeldRepliesTest, ChoicesComeAsOftenAsTheirLogProbabilitiesSay) {
  options_.choices = {"a", "ab", "é"};
  options_.scores_replies = true;
  constexpr int kReplies = 1000;
  std::map<std::vector<int32_t>, std::pair<double, int>> seen;
  std::set<std::string> texts;
  for (const Completion& reply : Replies(kReplies)) {
    EXPECT_TRUE(reply.stopped);
    texts.insert(reply.text);
    seen[reply.token_ids].first = std::exp(reply.log_probability);
    ++seen[reply.token_ids].second;
  }
  EXPECT_EQ(texts, std::set(options_.choices.begin(), options_.choices.end()));
  double total = 0;
  for (const auto& [probability, count] : std::views::values(seen)) {
    total += probability;
    EXPECT_NEAR(count, kReplies * probability, 1 + 4 * std::sqrt(kReplies * probability));
  }
  EXPECT_NEAR(total, 0.99, 0.01001);
}

TEST_F(HeldRepliesTest, AFreeReplysLogProbabilityIsTheModelsWhateverTheSampling) {
  options_.sampling = {.temperature = 0.5, .top_k = 3, .repetition_penalty = 3};
  options_.max_tokens = 9;
  options_.scores_replies = true;
  const Completion reply = Replies(1)[0];
  std::vector<int32_t> ids = EncodeOpening(tokenizer, "Go", false);
  std::vector<int32_t> successors(ids.size() - 1, kUnscored);
  successors.insert(successors.end(), reply.token_ids.begin(), reply.token_ids.end());
  ids.insert(ids.end(), reply.token_ids.begin(), reply.token_ids.end() - 1);
  Decoder decoder(test.context, test.model, {.length = 30});
  CachedSequence sequence;
  EXPECT_NEAR(reply.log_probability, decoder.Score({{{&sequence, ids, successors}}})[0], 1e-3);
}

TEST(HeldSamplingTest, NarrowsTheDrawAmongTheAllowedTokens) {
  const std::vector<uint8_t> allowed = {0, 1, 1, 1};
  const auto draw = [&](const Sampling& sampling, double uniform) {
    std::vector<double> logits = {9, -1, 1, 1 + std::log(3)};
    return SampleToken(logits, sampling, uniform, std::vector{0}, allowed);
  };
  EXPECT_EQ(draw({.repetition_penalty = 2}, 0), 3);
  EXPECT_EQ(draw({.temperature = 1, .top_k = 2}, 0.74), 3);
  EXPECT_EQ(draw({.temperature = 1, .top_k = 2}, 0.76), 2);
}

TEST_F(HeldRepliesTest, CallsAreOfTheDeclaredToolsInTheTemplatesForm) {
  options_.tools = folder_.Write("tools.json", kTools);
  options_.require_call = true;
  options_.max_tokens = 150;
  UseTemplate("");
  const Json parameters = Json::parse(kTools)[1]["function"]["parameters"];
  std::set<std::string> names;
  size_t most = 0;
  for (const Completion& reply : Replies(32)) {
    const Json calls = FindJsonCalls(reply.text);
    ASSERT_FALSE(calls.empty()) << reply.text;
    most = std::max(most, calls.size());
    for (const Json& call : calls) {
      names.insert(call["name"].get<std::string>());
      EXPECT_TRUE(call["name"] == "wait" ? call["arguments"] == Json::object()
                                         : IsValid(call["arguments"], parameters, {}))
          << reply.text;
    }
  }
  EXPECT_EQ(names, (std::set<std::string>{"go", "wait"}));
  EXPECT_GT(most, 1);

  UseTemplate("constraints/tags.jinja");
  for (const Completion& reply : Replies(16)) {
    EXPECT_THAT(Spelled(reply),
                MatchesRegex(R"( ?(<call (wait>|go><km>[12]</><to>[^<]*</>)</call>)+(<.*>)?)"));
  }
  // A record's own tools come first. These calls stand between control tokens.
  UseTemplate("chat/markup.jinja");
  chat_.tools = OrderedJson::parse(R"([{"type": "function", "function": {"name": "own"}}])");
  EXPECT_THAT(Spelled(Replies(1)[0]), ::testing::HasSubstr("<|call|>own({})<|call|>"));
}

TEST_F(HeldRepliesTest, CallsBetweenMarksReadBackAsValidAndShowTheirMarks) {
  const auto tools = OrderedJson::parse(R"([{"name": "go", "parameters": {
      "required": ["userId", "user_name", "via"], "properties": {
          "userId": {"enum": [1, 2]}, "user_name": {"type": "string", "minLength": 1, "maxLength": 9},
          "via": {"maxItems": 2, "items": {"properties": {"at": {"enum": ["a,b", null]}}}}}}}])");
  options_.tools = tools.dump();
  options_.require_call = true;
  options_.max_tokens = 150;
  UseTemplate("");
  tokenizer = BytesWithMarks();
  for (const auto& [name, start] :
       {std::pair("held_results", "<|tool_call>call:go{user_name:<|\"|>"),
        std::pair("named_results", "<start_function_call>call:go{user_name:<escape>")}) {
    format_ = Marked(name);
    for (const Completion& reply : Replies(16)) {
      EXPECT_THAT(reply.text, ::testing::StartsWith(start));
      const Json calls = ReadMarkedCalls(reply.token_ids, tokenizer, format_->call_marks().value());
      ASSERT_FALSE(calls.empty()) << reply.text;
      for (const Json& call : calls)
        EXPECT_TRUE(IsValid(call["arguments"], Json(tools[0]["parameters"]), {})) << reply.text;
    }
  }
}

TEST_F(HeldRepliesTest, CallsInTagsAndInPythonReadBackAsValid) {
  const auto tools = OrderedJson::parse(R"([{"name": "go", "parameters": {
      "required": ["to", "via", "how", "why"], "properties": {
          "to": {"type": "string", "minLength": 1, "maxLength": 9}, "why": {"type": "string"},
          "via": {"type": "array", "maxItems": 2, "items": {"enum": ["it's", true, null]}},
          "how": {"required": ["by"], "properties": {"by": {"enum": ["a\\b", false]}}}}}}])");
  const Json wanted = Json::parse(R"([{"name": "go", "arguments": {"to": "", "why": ""}}])");
  options_.tools = tools.dump();
  options_.require_call = true;
  options_.max_tokens = 250;
  UseTemplate("");
  tokenizer = BytesWithCallTags();
  for (const char* name : {"parameter_tags", "python_calls", "unread_calls"}) {
    format_ = WithHabits(name);
    for (const Completion& reply : Replies(16)) {
      const Json calls = format_->call_syntax() == CallSyntax::kPython
                             ? ReadPythonCalls(reply.text)
                             : ReadTaggedCalls(reply.text, wanted);
      ASSERT_FALSE(calls.empty()) << reply.text;
      for (const Json& call : calls)
        EXPECT_TRUE(IsValid(call["arguments"], Json(tools[0]["parameters"]), {})) << reply.text;
    }
  }
}

TEST_F(HeldRepliesTest, AHeldCallMayBeWhatTrainingTeachesUnlessThatWouldBeMisread) {
  options_.require_call = true;
  UseTemplate("");
  tokenizer = BytesWithCallTags();
  chat_.tools = OrderedJson::parse(R"([{"function": {"name": "f", "parameters": {"properties": {
      "a": {"type": "string"}, "b": {"type": "string", "maxLength": 3}, "l": {}, "o": {}}}}}])");
  const auto allows = [&](const char* name, const char* text, const char* key = "a") {
    format_ = WithHabits(name);
    const OrderedJson nested = OrderedJson::parse(R"([true, "s", {"k": [null, "t"]}])");
    OrderedJson call = {{"function", {{"name", "f"}}}};
    call["function"]["arguments"] = {{key, text}, {"l", nested}, {"o", {{"k", nested}}}};
    Chat chat = chat_;
    chat.messages.push_back({{"role", "assistant"}, {"content", ""}, {"tool_calls", {call, call}}});
    std::vector<int32_t> ids = ScoredRuns(*format_, chat).at(0).reply;
    ids.pop_back();
    Automaton automaton(
        ReplyRules(options_, source_, tokenizer, format_).ToAnswer(chat_).constraint);
    Automaton::StateId state = automaton.start();
    for (const int32_t id : ids) state = automaton.After(state, id);
    return automaton.MayEnd(state);
  };
  for (const char* name : {"parameter_tags", "python_calls", "unread_calls", "system_switches"}) {
    for (const char* text : {"it's", "l'été, \"kids' toys\"\n\\d", "<p>a << b</p></param<é<."})
      EXPECT_TRUE(allows(name, text)) << name << text;
    EXPECT_TRUE(allows(name, "abc", "b")) << name;
    EXPECT_FALSE(allows(name, "<a'b", "b")) << name;
  }
  EXPECT_FALSE(allows("parameter_tags", "<</parameter>"));
  for (const char* text : {"a', z='b", "a' , z='b", "a')", "a\\"})
    EXPECT_FALSE(allows("python_calls", text)) << text;
}

TEST_F(HeldRepliesTest, ACallClosesTheReasoningThatThePromptOpensAfterAResult) {
  options_.tools = kTools;
  options_.require_call = true;
  UseTemplate("");
  tokenizer = BytesWithMarks();
  format_ = Marked("held_results", R"({"enable_thinking": true})");
  EXPECT_THAT(Replies(1)[0].text, ::testing::StartsWith("<|tool_call>call:"));
  chat_ = WithToolCall();
  chat_.messages.erase(3);
  EXPECT_THAT(Replies(1)[0].text, ::testing::StartsWith("<channel|><|tool_call>call:"));
}

TEST_F(HeldRepliesTest, ACallDoesNotRepeatThePromptsEndWhereOneTokenSpansBoth) {
  UseTemplate("constraints/tags.jinja");
  tokenizer = tokenizer.WithTokens(std::vector<std::string>{"\n<call"});
  format_ = ChatFormat::FromFile(SourcePath("tests/fixtures/constraints/tags.jinja"), tokenizer);
  options_.tools = kTools;
  options_.require_call = true;
  EXPECT_THAT(Replies(1)[0].text, ::testing::StartsWith("<call "));
}

TEST_F(HeldRepliesTest, AChatGetsTheToolsAndIsHeldEachTurn) {
  UseTemplate("");
  options_.tools = kTools;
  options_.choices = {"perhaps"};
  ChatModel model(*backend_, DType::kF32, source_, tokenizer, *format_, 600, options_);
  EXPECT_EQ(model.Answer(chat_).text, "perhaps");
  const Prompt prompt = ReplyRules(options_, source_, tokenizer, format_).ToAnswer(chat_);
  EXPECT_THAT(tokenizer.Decode(prompt.tokens), ::testing::HasSubstr(R"("name": "wait")"));
  const int64_t length = std::ssize(prompt.tokens);
  for (const int64_t room : {6, 7}) {
    EXPECT_EQ(
        ChatModel(*backend_, DType::kF32, source_, tokenizer, *format_, length + room, options_)
            .MakeRoom(chat_),
        room == 7);
  }
}

TEST_F(HeldRepliesTest, AModelThatReasonsIsPromptedPastItsReasoning) {
  UseTemplate("chat/habits/thinking.jinja");
  options_.choices = {"yes"};
  const Prompt prompt = ReplyRules(options_, source_, tokenizer, format_).ToAnswer(chat_);
  EXPECT_THAT(tokenizer.Decode(prompt.tokens), EndsWith("Go\nassistant\n<think>\n\n</think>\n\n"));
}

TEST_F(HeldRepliesTest, TakesWrappedSchemasAndRefusesWhatCannotBeMet) {
  options_.schema =
      R"({"type": "json_schema", "json_schema": {"name": "n", "schema": {"const": 1}}})";
  EXPECT_EQ(Replies(1)[0].text, "1");
  // More than the usual limit of tokens.
  options_.schema = R"({"minLength": 300, "maxLength": 300})";
  EXPECT_TRUE(IsValidText(Replies(1)[0].text, Json::parse(*options_.schema)));
  const auto reply = [&] { Replies(1); };
  options_.max_tokens = 301;
  EXPECT_THAT(reply, FailsWith("302 tokens", "--max-tokens"));
  for (const char* impossible : {R"({"minimum": 2, "maximum": 1})", R"({"$ref": "#"})"}) {
    options_.schema = impossible;
    EXPECT_THAT(reply, FailsWith("no reply can match"));
  }
  options_.schema = R"({"name": "string"})";
  EXPECT_THAT(reply, FailsWith("no keyword"));
  options_.schema.reset();
  options_.choices = {" a"};
  EXPECT_THAT(reply, FailsWith("--choices"));
  options_.choices = {};
  options_.require_call = true;
  EXPECT_THAT(reply, FailsWith("chat template"));
  UseTemplate("");
  EXPECT_THAT(reply, FailsWith("give --tools"));
  options_.tools = kTools;
  UseTemplate("chat/brackets.jinja");
  EXPECT_THAT(reply, FailsWith("--require-call cannot be used"));
}

}  // namespace
}  // namespace lapidary::testing
