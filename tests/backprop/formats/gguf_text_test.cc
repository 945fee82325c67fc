#include <gmock/gmock.h>

#include "backprop/formats/gguf_vocabulary.h"
#include "backprop/formats/modelfile.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"
#include "util/io/json.h"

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

class GgufChatTest : public ::testing::Test {
 protected:
  std::optional<std::string> Translate(const std::string& jinja) const {
    return OllamaTemplate(ChatFormat::FromFile(folder_.Write("chat.jinja", jinja), tokenizer_),
                          tokenizer_);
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
  EXPECT_THAT(Translate(ReadFile(SourcePath("tests/fixtures/chat/strict.jinja"))),
              Optional(std::string(R"({{ if .System }}{{ "<|user|>\n" }}{{ .System }}{{ "\n\n" }}
{{- else }}{{ "<|user|>\n" }}{{ end }}
{{- range $i, $_ := .Messages }}{{ $last := eq (len (slice $.Messages $i)) 1 }}
{{- if eq .Role "user" }}{{ .Content }}{{ if $last }}{{ "<|end|>\n<|model|>\n" }}{{ else }}{{ "<|end|>\n<|model|>\n" }}{{ end }}
{{- else if eq .Role "assistant" }}{{ .Content }}{{ if not $last }}{{ "<|end|>\n<|user|>\n" }}{{ end }}
{{- end }}{{ end }})")));
}

TEST_F(GgufChatTest, TextStaysTextInTheModelfile) {
  const auto go_template = Translate(
      R"({% for m in messages %}{{ '""" \n{{ .Tools }}\\é' + m.content + eos_token }}{% endfor %})");
  EXPECT_THAT(go_template,
              Optional(HasSubstr(R"({{ "\x22\x22\x22 \n{{ .Tools }}\x5c\xc3\xa9" }})")));
  EXPECT_THAT(go_template, Optional(Not(HasSubstr(R"(""")"))));
  EXPECT_EQ(MakeModelfile("my model.gguf", "T", std::vector<std::string>{"<eos>", "\"\nFROM x"}),
            "FROM \"./my model.gguf\"\nTEMPLATE \"\"\"T\"\"\"\nPARAMETER stop \"<eos>\"\n");
  EXPECT_THAT([] { MakeModelfile("a\nSYSTEM b", {}, {}); }, FailsWith("--out"));
}

TEST_F(GgufChatTest, ATemplateThatCountsTurnsHasNoTranslation) {
  EXPECT_EQ(Translate("{% for m in messages %}{{ loop.index }}. {{ m.content }}{% endfor %}"),
            std::nullopt);
}

}  // namespace
}  // namespace lapidary::testing
