// Every supported pipeline, over what scripts/fixtures/make_tokenizer_fixtures.py writes.

#include <gmock/gmock.h>

#include <algorithm>
#include <string>
#include <vector>

#include "tests/support/files.h"
#include "tests/support/fuzz.h"
#include "tests/support/matchers.h"
#include "util/io/json.h"
#include "util/random.h"
#include "util/tokenizer/common_tokens.h"
#include "util/tokenizer/token_subset.h"
#include "util/tokenizer/tokenizer.h"

namespace lapidary {
namespace {

using ::testing::ElementsAre;
using Ids = std::vector<int32_t>;

Json Fixture(const std::string& name) {
  return ReadJsonFile(testing::SourcePath("tests/fixtures/tokenizers/" + name + ".json"));
}

const Json& Expected() {
  static const Json expected = Fixture("expected");
  return expected;
}

Json Definition(const std::string& name) {
  const Json& variant = Expected().at("variants").at(name);
  Json definition = Fixture(variant.at("base"));
  definition.merge_patch(variant.at("patch"));
  return definition;
}

Tokenizer From(const Json& definition) { return {{.tokenizer_json = definition.dump()}, "folder"}; }

std::string RandomText(const Random& random, int snippets) {
  const Json& pool = Expected().at("snippets");
  std::string text;
  for (int draw = 0; draw < snippets; ++draw) text += pool[random.Below(std::ssize(pool), draw)];
  return text;
}

std::string Repeated(std::string_view unit, int count) {
  std::string text;
  for (; count > 0; --count) text += unit;
  return text;
}

// The part of `text` that each token came from, joined by "|".
std::string Places(const Encoding& encoding, std::string_view text) {
  std::string places;
  for (const auto& [begin, end] : encoding.ranges) {
    places.append(text.substr(begin, end - begin)).push_back('|');
  }
  return places;
}

TEST(TokenizerPipelines, GiveTheOraclesIds) {
  const std::vector<std::string> texts = Expected().at("texts");
  ASSERT_EQ(Expected().at("variants").size(), 18);
  for (const auto& [name, variant] : Expected().at("variants").items()) {
    const Tokenizer tokenizer = From(Definition(name));
    for (size_t index = 0; index < texts.size(); ++index) {
      SCOPED_TRACE(name + ": " + texts[index]);
      const std::string& text = texts[index];
      const Ids plain = variant.at("ids").at(index);
      const Json& other = variant.at("parsed_ids").at(index);
      const Ids parsed = other.is_null() ? plain : other.get<Ids>();
      EXPECT_EQ(tokenizer.Encode(text), plain);
      EXPECT_EQ(tokenizer.Encode(text, true), parsed);
      const ByteRange all = {.begin = 0, .end = text.size()};
      EXPECT_EQ(tokenizer.EncodeExcept(text, {&all, 1}).ids, plain);
      EXPECT_EQ(tokenizer.EncodeExcept(text, {}).ids, parsed);
      EXPECT_EQ(tokenizer.CountControlStrings(text),
                std::ranges::count_if(parsed, [&](int32_t id) { return tokenizer.IsControl(id); }));
    }
  }
}

TEST(TokenizerPipelines, ChangeNoIdAtACut) {
  for (const auto& [name, variant] : Expected().at("variants").items()) {
    const Tokenizer tokenizer = From(Definition(name));
    int cuts = 0;
    for (uint64_t seed = 0; seed < 60; ++seed) {
      const std::string text = RandomText(Random(seed), 12) + "<r>\t#\t\t<l>#";
      const bool special = seed % 2 == 0;
      const Ids whole = tokenizer.Encode(text, special);
      for (size_t seen = 0, last = 0; seen <= text.size(); ++seen) {
        const size_t cut = tokenizer.LastCut(text.substr(0, seen));
        if (cut == std::exchange(last, cut)) continue;
        ++cuts;
        Ids parts = tokenizer.Encode(text.substr(0, cut), special);
        std::ranges::copy(tokenizer.Encode(text.substr(cut), special, true),
                          std::back_inserter(parts));
        ASSERT_EQ(parts, whole) << name << ": " << text << " at " << cut;
      }
    }
    EXPECT_GT(cuts, 100) << name;
  }
}

TEST(TokenizerPipelines, DecodeOneTokenAtATime) {
  const std::string text = "the  stone\n\tturns, 1024 石 🙂<s>\xFF";
  for (const auto& [name, prefix] : {std::pair{"gpt2", ""},
                                     {"llama3", ""},
                                     {"qwen_flags", ""},
                                     {"gemma", ""},
                                     {"mistral", " "}}) {
    const Tokenizer tokenizer = From(Definition(name));
    std::string decoded;
    for (const int32_t id : tokenizer.Encode(text)) decoded += tokenizer.Decode({&id, 1});
    EXPECT_EQ(decoded, prefix + text) << name;
    EXPECT_EQ(tokenizer.Decode(Ids{0}), "");
    EXPECT_EQ(tokenizer.Spelling(0), "<s>");
  }
}

TEST(TokenizerPipelines, TraceTokensToTheOriginalText) {
  const auto places = [](const char* name, std::string_view text) {
    return Places(From(Definition(name)).EncodeExcept(text, {}), text);
  };
  EXPECT_EQ(places("llama2", "#<s># #"), "#|#|<s>|#|#| |#|");
  EXPECT_EQ(places("gpt2", "#\x04#"), "#|#|");
  // U+212A, the Kelvin sign, becomes a K.
  EXPECT_EQ(places("qwen_flags", "\u212A# <l>#<n> #"), "\u212A|#| <l>|#|<n> |#|");
}

TEST(TokenizerPipelines, KeepAControlStringThatOverlapsPlainTextAsText) {
  const Tokenizer tokenizer = From(Definition("qwen_flags"));
  // </s> is looked for after normalizing, which shortens the text before it.
  const std::string text = "\u212A</s></s></s><s><s>";
  const std::vector<ByteRange> plain = {{5, 5}, {7, 11}, {20, 21}};
  const Encoding encoding = tokenizer.EncodeExcept(text, plain);
  std::vector<size_t> controls;
  for (size_t index = 0; index < encoding.ids.size(); ++index) {
    if (tokenizer.IsControl(encoding.ids[index])) controls.push_back(encoding.ranges[index].begin);
  }
  EXPECT_THAT(controls, ElementsAre(3, 11, 15));
}

TEST(TokenizerPipelines, NeverTakeAWholeWordAsAControlToken) {
  Json definition = Definition("llama3");
  const int32_t id = definition["model"]["vocab"]["Ġpolish"];
  EXPECT_THAT(From(definition).Encode(" polish"), ElementsAre(id));
  definition["added_tokens"].push_back({{"content", "Ġpolish"}, {"special", true}});
  EXPECT_THAT(From(definition).Encode(" polish"), ::testing::Not(::testing::Contains(id)));
}

TEST(TokenizerPipelines, RefuseToSpellAByteAsAControlToken) {
  Json definition = Definition("gpt2");
  definition["model"]["unk_token"] = "<s>";
  EXPECT_THAT([&] { From(definition); }, testing::FailsWith("0x04", "unk_token"));
  definition["added_tokens"].push_back({{"content", "#"}, {"special", true}});
  EXPECT_THAT([&] { From(definition); }, testing::FailsWith("special token #"));
}

TEST(TokenizerPipelines, HaveABosOnlyIfTheyAddOne) {
  EXPECT_EQ(From(Definition("llama3")).bos_id(), 0);
  const Tokenizer tokenizer({.tokenizer_json = Definition("smollm2").dump(),
                             .tokenizer_config_json = R"({"bos_token": "<s>"})"},
                            "folder");
  EXPECT_EQ(tokenizer.bos_id(), -1);
  EXPECT_EQ(tokenizer.eos_id(), 1);
  EXPECT_EQ(tokenizer.named_tokens().at("bos_token"), "<s>");
}

// Quadratic time would take minutes.
TEST(TokenizerPipelines, EncodeLongRuns) {
  constexpr int kCount = 100000;
  const Tokenizer tokenizer = From(Definition("qwen_flags"));
  for (const char* unit : {"th", " ", "\xFF"}) {
    const std::string text = Repeated(unit, kCount);
    EXPECT_TRUE(tokenizer.Decode(tokenizer.Encode(text)) == text) << unit;
  }
  EXPECT_TRUE(tokenizer.Decode(tokenizer.Encode(Repeated("\u0301\u0323", kCount))) ==
              Repeated("\u0323", kCount) + Repeated("\u0301", kCount));
}

TEST(TokenSubset, SplitsItsTextAsTheWholeDoesAndLosesNoOtherText) {
  for (const auto& [name, variant] : Expected().at("variants").items()) {
    const TokenizerFiles files = {.tokenizer_json = Definition(name).dump()};
    const Tokenizer whole(files, "folder");
    for (uint64_t seed = 0; seed < 12; ++seed) {
      const std::string text = RandomText(Random(seed), 1 + 3 * static_cast<int>(seed));
      SCOPED_TRACE(Format("{}: {}", name, text));
      const bool special = seed % 2 == 0;
      Ids ids = whole.Encode(text, special);
      TokenSubset subset(files);
      for (const int32_t id : ids) subset.Keep(id);
      const Tokenizer part = subset.ToTokenizer();
      const Ids new_ids = subset.NewIds();
      for (int32_t& id : ids) id = new_ids[id];
      EXPECT_EQ(part.Encode(text, special), ids);
      EXPECT_LT(part.vocab_size(), whole.vocab_size());
      const std::string other = RandomText(Random(100 + seed), 30);
      EXPECT_EQ(part.Decode(part.Encode(other)), whole.Decode(whole.Encode(other)));
    }
  }
}

TEST(TokenSubset, DropsLatePlaceholdersThatHaveNoRoleAndRenumbersTheRest) {
  Json definition = Fixture("byte_fallback");
  const auto size = static_cast<int32_t>(definition["model"]["vocab"].size());
  Json config = {{"pad_token", "<unused1>"}};
  int32_t id = size;
  for (const char* spelling : {"<unused0>", "<unused1>", "<go>"}) {
    const Json token = {{"id", id}, {"content", spelling}, {"special", true}};
    definition["added_tokens"].push_back(token);
    config["added_tokens_decoder"][std::to_string(id++)] = token;
  }
  definition["post_processor"]["special_tokens"]["<s>"]["ids"] = Ids{size + 2};
  definition["padding"]["pad_id"] = size + 1;
  TokenizerFiles files = {.tokenizer_model = "old ids", .added_tokens_json = "{}"};
  files.tokenizer_json = definition.dump();
  files.tokenizer_config_json = config.dump();
  const Tokenizer part = TokenSubset(files).ToTokenizer();
  const int64_t last = part.vocab_size() - 1;
  EXPECT_EQ(part.IdOf("<unused0>"), -1);
  EXPECT_EQ(part.pad_id(), last - 1);
  EXPECT_EQ(part.bos_id(), last);

  const testing::TemporaryFolder folder;
  part.Save(folder.path());
  EXPECT_EQ(ReadJsonFile(folder / "tokenizer.json")["padding"]["pad_id"], last - 1);
  const Json listed = ReadJsonFile(folder / "tokenizer_config.json")["added_tokens_decoder"];
  EXPECT_EQ(listed.size(), 2);
  EXPECT_EQ(listed.at(std::to_string(last)).at("content"), "<go>");
  EXPECT_FALSE(std::filesystem::exists(folder / "tokenizer.model"));
  EXPECT_FALSE(std::filesystem::exists(folder / "added_tokens.json"));
}

TEST(CommonTokens, PutTheSamplesScriptFirstAndThenGoByTheMerges) {
  // Each pair of 12 Latin letters, and then each pair of 12 Cyrillic ones.
  TokenizerDefinition definition;
  auto& [tokens, merges, bos_id, unknown_id] = definition.vocabulary;
  std::array<Ids, 2> pairs;
  for (const int script : {0, 1}) {
    const auto first = static_cast<int32_t>(tokens.size());
    for (char letter = 0; letter < 12; ++letter) {
      tokens.push_back({script == 0 ? std::string{static_cast<char>('a' + letter)}
                                    : std::string{'\xD0', static_cast<char>('\xB0' + letter)}});
    }
    for (int32_t pair = 0; pair < 144; ++pair) {
      const int32_t left = first + pair / 12;
      const int32_t right = first + pair % 12;
      pairs[script].push_back(static_cast<int32_t>(tokens.size()));
      merges.push_back({left, right, pairs[script].back()});
      tokens.push_back({tokens[left].spelling + tokens[right].spelling});
    }
  }
  for (const int script : {0, 1}) {
    const Ids ranked = CommonTokens(definition, std::span(pairs[script]).last(100));
    const auto place = [&](int32_t id) { return std::ranges::find(ranked, id) - ranked.begin(); };
    EXPECT_LT(place(pairs[script][40]), place(pairs[1 - script][40])) << script;
    EXPECT_LT(place(pairs[0][1]), place(pairs[0][38])) << script;
  }
}

TEST(TokenizerPipelines, FuzzTheFile) {
  testing::FuzzPlan plan = {.words = {"null", "true", "-1", "1e99", "[]", "{}", "\"\"", ",",
                                      "\\u2581", " ", "4294967296"},
                            .rounds = 150};
  for (const char* name : {"qwen_flags", "llama3", "smollm2", "llama2_flags"}) {
    Json definition = Definition(name);
    // Without most of the vocabulary, damage more often lands in the pipeline.
    if (definition["decoder"]["type"] == "ByteLevel") {
      definition["model"]["vocab"] = {{"<s>", 0}, {"a", 1}, {"Ġ", 2}, {"Ġa", 3}};
      definition["model"]["merges"] = {"Ġ a"};
    }
    plan.samples.push_back(definition.dump());
  }
  const std::string text = RandomText(Random(1), 30) + " a";
  testing::Fuzz(plan, [&](const std::string& json) {
    const Tokenizer tokenizer({.tokenizer_json = json}, "folder");
    const Encoding encoding = tokenizer.EncodeExcept(text, {});
    EXPECT_EQ(encoding.ids, tokenizer.Encode(text, true));
    EXPECT_EQ(encoding.ranges.size(), encoding.ids.size());
  });
}

// Damaged bytes seldom leave valid JSON, so this puts a wrong value in each place in turn.
TEST(TokenizerPipelines, FuzzEachValueOfThePipeline) {
  int64_t refused = 0;
  Json definition = Definition("llama3");
  definition["model"]["vocab"] = {{"<s>", 0}, {"a", 1}, {"aa", 2}};
  definition["model"]["merges"] = Json::parse(R"([["a", "a"]])");
  const Json leaves = definition.flatten();
  for (const auto& [path, value] : leaves.items()) {
    for (const Json& wrong : {Json(), Json(-1), Json(""), Json::object()}) {
      Json damaged = definition;
      damaged[Json::json_pointer(path)] = wrong;
      try {
        From(damaged).Encode("aa<s> a", true);
      } catch (const Error&) {
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, 50);
}

}  // namespace
}  // namespace lapidary
