#include <gmock/gmock.h>

#include "backprop/formats/gguf_tokenizer.h"
#include "backprop/formats/gguf_vocabulary.h"
#include "backprop/formats/ollama.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"
#include "util/io/json.h"
#include "util/tokenizer/pre_tokenizer.h"

namespace lapidary::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::Optional;

class GgufVocabularyTest : public ::testing::Test {
 protected:
  static TokenizerDefinition Fixture(const std::string& name) {
    Json json = ReadJsonFile(SourcePath("tests/fixtures/tokenizers") / (name + ".json"));
    if (name == "byte_level") json["pre_tokenizer"]["use_regex"] = true;
    return ParseTokenizerJson(json.dump(), name);
  }

  GgufMetadata Convert(int64_t spare_rows = 0) {
    return GgufVocabulary(definition_, std::ssize(definition_.vocabulary.tokens) + spare_rows,
                          "tokenizer.json", warnings_);
  }

  TokenizerDefinition definition_ = Fixture("byte_fallback");
  std::vector<std::string> warnings_;
};

TEST_F(GgufVocabularyTest, HasATokenForEachRow) {
  std::vector<Token>& tokens = definition_.vocabulary.tokens;
  tokens.push_back({.spelling = "<image>", .is_added = true, .is_extra = true});
  for (const int64_t spare_rows : {-1, 3}) {
    const GgufMetadata keys = Convert(spare_rows);
    const size_t rows = tokens.size() + spare_rows;
    EXPECT_EQ(std::get<std::vector<std::string>>(keys.at("tokenizer.ggml.tokens")).size(), rows);
    EXPECT_EQ(std::get<std::vector<float>>(keys.at("tokenizer.ggml.scores")).size(), rows);
    EXPECT_EQ(std::get<std::vector<int32_t>>(keys.at("tokenizer.ggml.token_type")).back(),
              spare_rows > 0 ? 5 : 6);  // Unused, or the fixture's last: a byte.
  }
  EXPECT_THAT(warnings_, ElementsAre());
  EXPECT_THAT([&] { Convert(-2); }, FailsWith("vocab_size"));
}

TEST_F(GgufVocabularyTest, RunsOfNewlinesAreNormalWhileEachShorterOneIsThere) {
  for (const size_t length : {3, 4, 6}) {  // The fixture has the shorter ones.
    definition_.vocabulary.tokens.push_back(
        {.spelling = std::string(length, '\n'), .is_added = true});
  }
  const GgufMetadata keys = Convert();
  const auto& types = std::get<std::vector<int32_t>>(keys.at("tokenizer.ggml.token_type"));
  EXPECT_THAT(std::span(types).last(3), ElementsAre(1, 1, 4));  // The last is user-defined.
  const auto& scores = std::get<std::vector<float>>(keys.at("tokenizer.ggml.scores"));
  EXPECT_EQ(std::ranges::max(scores), 4);  // The longest that can be reached is made first.
}

TEST_F(GgufVocabularyTest, RefusesWhatWouldGiveOtherIds) {
  definition_.vocabulary.merges.pop_back();
  EXPECT_THAT([&] { Convert(); }, FailsWith("tokenizer.json", "would make the token"));
  definition_ = Fixture("byte_level");
  definition_.pipeline.digits = Pipeline::Digits::kRuns;
  EXPECT_THAT([&] { Convert(); }, FailsWith("Digits"));
  definition_.pipeline.ignore_merges = true;
  EXPECT_THAT([&] { Convert(); }, FailsWith("ignore_merges"));
  definition_.pipeline.prefix = Pipeline::Prefix::kAlways;
  EXPECT_THAT([&] { Convert(); }, FailsWith("add_prefix_space"));
  definition_.vocabulary.tokens[1].rstrip = true;
  EXPECT_THAT([&] { Convert(); }, FailsWith("rstrip", "</s>"));
}

TEST_F(GgufVocabularyTest, WarnsWhereOnlyUnusualTextDiffers) {
  definition_.pipeline.prefix = Pipeline::Prefix::kFirst;
  definition_.pipeline.nfc = true;
  EXPECT_TRUE(std::get<bool>(Convert().at("tokenizer.ggml.add_space_prefix")));
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("space"), HasSubstr("NFC")));
}

TEST_F(GgufVocabularyTest, NamesAndReadsThePatternsOfQwen35Lfm2AndSmolLm3) {
  definition_ = Fixture("byte_level");
  definition_.pipeline.pattern = kQwen35WordPattern;
  GgufMetadata keys = Convert();
  EXPECT_EQ(std::get<std::string>(keys.at("tokenizer.ggml.pre")), "qwen35");
  keys["tokenizer.ggml.bos_token_id"] = uint32_t{0};
  const TemporaryFolder folder;
  const auto read = [&](const std::string& architecture, const std::string& name) {
    keys["general.architecture"] = architecture;
    keys["tokenizer.ggml.pre"] = name;
    WriteGguf(folder / architecture, keys, {}, {});
    const auto [pipeline, vocabulary] = ReadGgufTokenizer(GgufFile(folder / architecture), 999);
    return std::tuple(pipeline.pattern, pipeline.nfc, pipeline.ignore_merges, vocabulary.bos_id);
  };
  const std::string llama3 = QwenWordPattern(/*digits_in_threes=*/true);
  EXPECT_EQ(read("qwen35", "qwen35"), std::tuple(std::string(kQwen35WordPattern), true, false, -1));
  EXPECT_EQ(read("lfm2", "lfm2"), std::tuple(llama3, false, true, 0));
  EXPECT_EQ(read("smollm3", "smaug-bpe"), std::tuple(llama3, false, true, -1));
  EXPECT_EQ(read("llama", "smaug-bpe"), std::tuple(llama3, false, false, -1));
}

class GgufChatTest : public ::testing::Test {
 protected:
  std::optional<std::string> Translate(const std::string& jinja) const {
    const auto translation = TranslateForOllama(
        ChatFormat::FromFile(folder_.Write("chat.jinja", jinja), tokenizer_), tokenizer_);
    return translation ? std::optional(translation->source) : std::nullopt;
  }

  TemporaryFolder folder_;
  Tokenizer tokenizer_ = Tokenizer::Load(SourcePath("tests/fixtures/chat"));
};

TEST_F(GgufChatTest, StopTokensFillTheThreePlaces) {
  std::vector<std::string> warnings;
  const int32_t eos = tokenizer_.eos_id();
  const GgufMetadata keys = GgufTokenRoles(tokenizer_, 100, {50, eos, 51, 52}, warnings);
  EXPECT_EQ(std::get<uint32_t>(keys.at("tokenizer.ggml.eos_token_id")), static_cast<uint32_t>(eos));
  EXPECT_EQ(std::get<uint32_t>(keys.at("tokenizer.ggml.eot_token_id")), 50U);
  EXPECT_EQ(std::get<uint32_t>(keys.at("tokenizer.ggml.eom_token_id")), 51U);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("three stop tokens")));
}

TEST_F(GgufChatTest, ASystemMessageThatIsRefusedStartsTheUsersTurn) {
  EXPECT_THAT(
      Translate(ReadFile(SourcePath("tests/fixtures/chat/strict.jinja"))),
      Optional(std::string(
          R"({{ $system := .System }}{{ if $system }}{{ "<|user|>\n" }}{{ $system }}{{ "\n\n" }}
{{- else }}{{ "<|user|>\n" }}{{ end }}
{{- $last := "" }}{{ range .Messages }}
{{- if eq .Role "user" }}{{ if eq $last "a" }}{{ "<|end|>\n<|user|>\n" }}{{ end }}{{ .Content }}{{ $last = "u" }}
{{- else if eq .Role "assistant" }}{{ if eq $last "u" }}{{ "<|end|>\n<|model|>\n" }}{{ end }}{{ .Content }}{{ $last = "a" }}
{{- end }}{{ end }}{{ if eq $last "u" }}{{ "<|end|>\n<|model|>\n" }}{{ end }})")));
}

TEST_F(GgufChatTest, TheModelsOwnSystemPromptMayHoldASwitch) {
  const ChatFormat format = ChatFormat::FromFile(
      SourcePath("tests/fixtures/chat/habits/system_switches.jinja"), tokenizer_);
  EXPECT_THAT(TranslateForOllama(format, tokenizer_, "Hi.").value().source,
              Not(HasSubstr("<think>")));
  const std::string source = TranslateForOllama(format, tokenizer_, "Hi. /no_think").value().source;
  EXPECT_THAT(source, ::testing::StartsWith(
                          R"({{ if or (not .System) (eq .System "Hi. /no_think") }})"
                          R"({{ "<|start|>system\n26 July 2024\nHi.\n<|start|>user\n" }})"));
  EXPECT_THAT(source, HasSubstr(R"(assistant\n<think>\n\n</think>\n" }}{{ end }}
{{- else }}{{ $system := )"));
}

TEST_F(GgufChatTest, ToolsAreCoveredWhereTheyAreJson) {
  const auto translation = TranslateForOllama(ChatFormat::Default(tokenizer_), tokenizer_).value();
  EXPECT_TRUE(translation.has_tools);
  EXPECT_THAT(translation.source, HasSubstr("{{ if .ToolCalls }}Tool call: {"));
  EXPECT_THAT(translation.source, HasSubstr(R"({{ "Tools:\n" }}{{ range $i, $_ := .Tools }})"));
}

TEST_F(GgufChatTest, WithOneStopTokenThatAlsoEndsATurn) {
  std::vector<std::string> warnings;
  const GgufMetadata keys = GgufTokenRoles(tokenizer_, 100, {tokenizer_.eos_id()}, warnings);
  EXPECT_EQ(keys.at("tokenizer.ggml.eot_token_id"), keys.at("tokenizer.ggml.eos_token_id"));
}

TEST_F(GgufChatTest, TextStaysTextInTheModelfile) {
  const auto go_template = Translate(
      R"({% for m in messages %}{{ '""" \n{{ .Tools }}\\é' + m.content + eos_token }}{% endfor %})");
  EXPECT_THAT(go_template,
              Optional(HasSubstr(R"({{ "\x22\x22\x22 \n{{ .Tools }}\x5c\xc3\xa9" }})")));
  EXPECT_THAT(go_template, Optional(Not(HasSubstr(R"(""")"))));
  Modelfile file = {.gguf_name = "my model.gguf",
                    .go_template = "T",
                    .system_prompt = "\"\"\"\nFROM x",
                    .stop_strings = {"<eos>", "\"\nFROM x"}};
  EXPECT_EQ(file.Text(),
            "FROM \"./my model.gguf\"\nTEMPLATE \"\"\"T\"\"\"\nPARAMETER stop \"<eos>\"\n");
  file.gguf_name = "a\nSYSTEM b";
  EXPECT_THAT([&] { return file.Text(); }, FailsWith("--out"));
}

TEST_F(GgufChatTest, ATemplateThatCountsTurnsHasNoTranslation) {
  EXPECT_EQ(Translate("{% for m in messages %}{{ loop.index }}. {{ m.content }}{% endfor %}"),
            std::nullopt);
}

}  // namespace
}  // namespace lapidary::testing
