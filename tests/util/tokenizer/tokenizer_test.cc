#include "util/tokenizer/tokenizer.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <string>
#include <vector>

#include "tests/support/files.h"
#include "tests/support/fuzz.h"
#include "tests/support/matchers.h"
#include "util/io/file.h"
#include "util/io/json.h"
#include "util/random.h"
#include "util/tokenizer/tokenizer_json.h"

namespace lapidary {
namespace {

using ::testing::ElementsAre;
using testing::FailsWith;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::Pair;

int32_t IdOf(const Vocabulary& vocabulary, std::string_view spelling) {
  const auto found = std::ranges::find(vocabulary.tokens, spelling, &Token::spelling);
  return found == vocabulary.tokens.end() ? -1 : found - vocabulary.tokens.begin();
}

void AddMerge(Vocabulary& vocabulary, const std::string& left, const std::string& right) {
  if (IdOf(vocabulary, left + right) < 0) vocabulary.tokens.push_back({.spelling = left + right});
  vocabulary.merges.push_back(
      {IdOf(vocabulary, left), IdOf(vocabulary, right), IdOf(vocabulary, left + right)});
}

constexpr int32_t kFirstByte = 4;
constexpr int32_t kFirstLetter = kFirstByte + 256;

Vocabulary Letters() {
  Vocabulary vocabulary{.bos_id = 2};
  for (const char* control : {"<pad>", "<eos>", "<bos>", "<unk>"}) {
    vocabulary.tokens.push_back({.spelling = control, .is_added = true, .is_control = true});
  }
  for (int byte = 0; byte < 256; ++byte) vocabulary.tokens.push_back({Format("<0x{:02X}>", byte)});
  for (const char* letter : {"a", "b", "c", "é", "▁"}) vocabulary.tokens.push_back({letter});
  return vocabulary;
}

Vocabulary Small() {
  Vocabulary vocabulary = Letters();
  AddMerge(vocabulary, "b", "c");
  AddMerge(vocabulary, "a", "b");
  AddMerge(vocabulary, "a", "a");
  AddMerge(vocabulary, "▁", "ab");
  for (const char* added : {"\n", "\n\n", "<b>", "os>"}) {
    vocabulary.tokens.push_back({.spelling = added, .is_added = true});
  }
  return vocabulary;
}

Tokenizer FromJson(const std::string& json) { return {{.tokenizer_json = json}, "folder"}; }

std::string Replaced(std::string text, std::string_view from, std::string_view to) {
  return text.replace(text.find(from), from.size(), to);
}

// The tokens' spellings, joined by "|".
std::string Pieces(const Vocabulary& vocabulary, std::string_view text, bool special = false) {
  std::string pieces;
  for (const int32_t id : FromJson(ToTokenizerJson(vocabulary)).Encode(text, special)) {
    pieces += (pieces.empty() ? "" : "|") + vocabulary.tokens[id].spelling;
  }
  return pieces;
}

TEST(Tokenizer, NewTokensTakeTheNextIdsAndOthersKeepTheirs) {
  const Vocabulary vocabulary = Small();
  const auto size = static_cast<int32_t>(vocabulary.tokens.size());
  const Tokenizer original = FromJson(ToTokenizerJson(vocabulary));
  const Tokenizer grown =
      original.WithTokens(std::vector<std::string>{"<x>", "ab", "<b>", "a é", "<x>", "<eos>"});
  EXPECT_EQ(grown.vocab_size(), size + 2);
  const std::vector<int32_t> ids = grown.Encode("<x>abc<b>a é");
  EXPECT_THAT(ids, ElementsAre(size, IdOf(vocabulary, "ab"), IdOf(vocabulary, "c"),
                               IdOf(vocabulary, "<b>"), size + 1));
  EXPECT_EQ(grown.Decode(ids), "<x>abc<b>a é");
  EXPECT_TRUE(grown.IsControl(grown.IdOf("<eos>")));
  for (const std::string token : {"", "\xFF", "<0x41>"}) {
    EXPECT_THAT([&] { original.WithTokens(std::vector{token}); }, FailsWith("--add-tokens"));
  }
}

TEST(Tokenizer, NewTokensTakeThePlacesThatAreReservedAndFree) {
  Vocabulary vocabulary = Letters();
  const auto first = static_cast<int32_t>(vocabulary.tokens.size());
  for (const char* reserved : {"<unused0>", "<|reserved_special_token_0|>", "<unused1>"})
    vocabulary.tokens.push_back({.spelling = reserved, .is_added = true, .is_control = true});
  const Json config = {
      {"pad_token", "<unused1>"},
      {"added_tokens_decoder", {{std::to_string(first), {{"content", "<unused0>"}}}}}};
  const Tokenizer original({.tokenizer_json = ToTokenizerJson(vocabulary),
                            .tokenizer_model = "SentencePiece",
                            .tokenizer_config_json = config.dump()},
                           "folder");
  EXPECT_THAT(original.WithTokens(std::vector<std::string>{"<x>"}).Encode("<x>"),
              ElementsAre(first + 1));

  const testing::TemporaryFolder folder;
  original.Save(folder.path());
  original.WithTokens(std::vector<std::string>{"<x>", "<y>", "<z>"}).Save(folder.path());
  const Tokenizer saved = Tokenizer::Load(folder.path());
  EXPECT_THAT(saved.Encode("<x><y><z>"), ElementsAre(first, first + 1, first + 3));
  EXPECT_EQ(saved.pad_id(), first + 2);
  EXPECT_EQ(saved.IdOf("<unused0>"), -1);
  EXPECT_THAT(ReadFile(folder / "tokenizer_config.json"), Not(HasSubstr("<unused0>")));
  EXPECT_FALSE(std::filesystem::exists(folder / "tokenizer.model"));
}

TEST(Tokenizer, AnotherEosPrevailsOverBothFilesOfRoles) {
  const Tokenizer original({.tokenizer_json = ToTokenizerJson(Letters()),
                            .special_tokens_map_json = R"({"eos_token": "<eos>"})"},
                           "folder");
  EXPECT_EQ(original.WithEos(0).eos_id(), 0);
  EXPECT_NE(original.WithEos(0).fingerprint(), original.fingerprint());
}

TEST(Tokenizer, MergesByRankAndThenFromTheLeft) {
  EXPECT_EQ(Pieces(Small(), "abc"), "a|bc");
  EXPECT_EQ(Pieces(Small(), "aaa ab"), "aa|a|▁ab");
  EXPECT_EQ(Pieces(Small(), "aab"), "a|ab");
  EXPECT_EQ(Pieces(Small(), ""), "");
}

TEST(Tokenizer, FallsBackToBytes) {
  EXPECT_EQ(Pieces(Small(), "éèz\xFF"), "é|<0xC3>|<0xA8>|<0x7A>|<0xFF>");
}

TEST(Tokenizer, CutsOutTheLongestAddedToken) {
  EXPECT_EQ(Pieces(Small(), "a\n\n\nb<b>c"), "a|\n\n|\n|b|<b>|c");
}

TEST(Tokenizer, KeepsControlStringsAsTextUnlessAsked) {
  // As in `tokenizers`, the control string still hides the added token "os>" within it.
  EXPECT_EQ(Pieces(Small(), "<bos>"), "<0x3C>|b|<0x6F>|<0x73>|<0x3E>");
  EXPECT_EQ(Pieces(Small(), "a<bos>a", true), "a|<bos>|a");
  const Tokenizer tokenizer = FromJson(ToTokenizerJson(Small()));
  EXPECT_EQ(tokenizer.CountControlStrings("<bos>\n<b><eos><eos"), 2);
  EXPECT_EQ(tokenizer.WithoutLeadingBos("<bos><bos>a"), "<bos>a");
}

TEST(Tokenizer, NeverMergesIntoAControlToken) {
  Vocabulary vocabulary = Small();
  vocabulary.tokens[IdOf(vocabulary, "bc")] = {"bc", true, true};
  EXPECT_EQ(Pieces(vocabulary, "bc"), "b|c");
}

TEST(Tokenizer, DecodesBytesAndSpacesButNoControlOrUnknownId) {
  const Vocabulary vocabulary = Small();
  const std::vector<int32_t> ids = {2, IdOf(vocabulary, "▁ab"), kFirstByte + 0xC3, -1, 9999, 1};
  EXPECT_EQ(FromJson(ToTokenizerJson(vocabulary)).Decode(ids), " ab\xC3");
}

// The definition, in cubic time: apply the first merge that applies anywhere, at its leftmost
// place.
std::vector<int32_t> MergeNaively(const Vocabulary& vocabulary, std::vector<int32_t> ids) {
  for (size_t rank = 0; rank < vocabulary.merges.size();) {
    const auto& merge = vocabulary.merges[rank++];
    const auto found = std::ranges::search(ids, std::span(merge).first(2));
    if (found.empty()) continue;
    found.front() = merge[2];
    ids.erase(found.begin() + 1);
    rank = 0;
  }
  return ids;
}

TEST(Tokenizer, AgreesWithTheDefinitionWholeAndInParts) {
  for (uint64_t seed = 0; seed < 30; ++seed) {
    const Random random(seed);
    uint64_t draw = 0;
    Vocabulary vocabulary = Letters();
    while (vocabulary.merges.size() < 4 + seed) {
      const auto pick = [&] {
        const int64_t count = std::ssize(vocabulary.tokens) - kFirstLetter;
        const int64_t bound = 1 + random.Below(count, draw++);  // Favours short tokens.
        return kFirstLetter + random.Below(bound, draw++);
      };
      const int64_t left = pick();
      const int64_t right = pick();
      if (std::ranges::any_of(vocabulary.merges, [&](const auto& merge) {
            return merge[0] == left && merge[1] == right;
          })) {
        continue;
      }
      AddMerge(vocabulary, std::string(vocabulary.tokens[left].spelling),
               std::string(vocabulary.tokens[right].spelling));
    }
    const Tokenizer tokenizer = FromJson(ToTokenizerJson(vocabulary));
    std::vector<int32_t> letters(400);
    for (int32_t& letter : letters) letter = kFirstLetter + random.Below(5, draw++);
    const std::string text = tokenizer.Decode(letters);
    const std::vector<int32_t> expected = MergeNaively(vocabulary, letters);
    ASSERT_EQ(tokenizer.Encode(text), expected) << "seed " << seed;

    const size_t cut = tokenizer.LastCut(tokenizer.Decode(std::span(letters).first(200)));
    EXPECT_GT(cut, 0);
    std::vector<int32_t> parts = tokenizer.Encode(text.substr(0, cut));
    std::ranges::copy(tokenizer.Encode(text.substr(cut), false, true), std::back_inserter(parts));
    ASSERT_EQ(parts, expected) << "seed " << seed;
  }
}

TEST(Tokenizer, CutsNeitherAMergeNorAnAddedToken) {
  const Tokenizer tokenizer = FromJson(ToTokenizerJson(Small()));
  EXPECT_EQ(tokenizer.LastCut("éé abc"), 4);
  EXPECT_EQ(tokenizer.LastCut("c<eos"), 1);
  EXPECT_EQ(tokenizer.LastCut("aaaa"), 0);
}

TEST(Tokenizer, EncodesOneHugeWord) {
  const Vocabulary vocabulary = Small();
  EXPECT_EQ(FromJson(ToTokenizerJson(vocabulary)).Encode(std::string(200000, 'a')),
            std::vector<int32_t>(100000, IdOf(vocabulary, "aa")));
}

TEST(Tokenizer, LetsANewMergeOfLowerRankGoFirstInALongWord) {
  Vocabulary vocabulary = Letters();
  vocabulary.tokens.push_back({"ab"});
  AddMerge(vocabulary, "ab", "a");
  AddMerge(vocabulary, "a", "b");
  std::string text;
  while (text.size() < 400) text += "ab";
  EXPECT_THAT(Pieces(vocabulary, text), ::testing::StartsWith("aba|b|aba|b|"));
}

TEST(Tokenizer, ReadsMergesWrittenAsStrings) {
  const Vocabulary vocabulary = Small();
  const std::string json = Replaced(ToTokenizerJson(vocabulary), R"(["b","c"])", R"("b c")");
  EXPECT_THAT(FromJson(json).Encode("bc"), ElementsAre(IdOf(vocabulary, "bc")));
}

TEST(Tokenizer, TakesItsRolesFromTheConfig) {
  const Tokenizer plain = FromJson(ToTokenizerJson(Small()));
  EXPECT_THAT((std::vector{plain.pad_id(), plain.eos_id(), plain.bos_id()}), ElementsAre(0, 1, 2));
  const Tokenizer other(
      {.tokenizer_json = ToTokenizerJson(Small()),
       .tokenizer_config_json = R"({"eos_token": {"content": "<unk>"}, "pad_token": null})"},
      "folder");
  EXPECT_THAT((std::vector{other.pad_id(), other.eos_id(), other.bos_id()}), ElementsAre(-1, 3, 2));
  EXPECT_NE(other.fingerprint(), plain.fingerprint());
  EXPECT_THAT(other.named_tokens(),
              ElementsAre(Pair("bos_token", "<bos>"), Pair("eos_token", "<unk>"),
                          Pair("unk_token", "<unk>")));
}

TEST(Tokenizer, LetsTheMapWinOverAnOldConfigAlone) {
  const auto eos_id = [](const char* config) {
    return Tokenizer({.tokenizer_json = ToTokenizerJson(Small()),
                      .tokenizer_config_json = config,
                      .special_tokens_map_json = R"({"eos_token": "<unk>"})"},
                     "folder")
        .eos_id();
  };
  EXPECT_EQ(eos_id(R"({"eos_token": "<pad>"})"), 3);
  EXPECT_EQ(eos_id(R"({"eos_token": "<pad>", "added_tokens_decoder": {}})"), 0);
}

TEST(Tokenizer, RefusesWhatItLacksByName) {
  const std::string json = ToTokenizerJson(Small());
  const std::vector<std::array<std::string_view, 3>> cases = {
      {R"("BPE")", R"("Unigram")", "Unigram"},
      {R"("pre_tokenizer":null)", R"("pre_tokenizer":{"type":"Whitespace"})", "Whitespace"},
      {R"("pre_tokenizer":null)", R"("pre_tokenizer":{"type":"Split","pattern":{"Regex":"."}})",
       "Split"},
      {R"("pre_tokenizer":null)", R"("pre_tokenizer":{"type":"Digits","individual_digits":true})",
       "Digits"},
      {R"("type":"Replace"},"post)", R"("type":"NFKC"},"post)", "NFKC"},
      {R"("TemplateProcessing")", R"("BertProcessing")", "BertProcessing"},
      {R"("ids":[2])", R"("ids":[2,3])", "several tokens"},
      {R"("ids":[2])", R"("ids":[7777])", "7777"},
      {R"("fuse_unk":true)", R"("dropout":0.1)", "dropout"},
      {R"("normalizer":{"content":"▁")", R"("normalizer":{"content":"_")", "normalizer"},
      {R"("Fuse")", R"("Strip")", "decoder"},
      {R"("byte_fallback":true)", R"("byte_fallback":false)", "byte_fallback"},
      {R"("fuse_unk":true)", R"("ignore_merges":true)", "ignore_merges"},
      {R"("<0x80>")", R"("<0x800>")", "<0x80>"},
      {R"("<0x80>":132)", R"("<0x80>":99999)", "99999"},
      {R"(["b","c"])", R"(["c","b"])", "cb"},
      {R"(["b","c"])", R"(["b"])", "two parts"},
      {R"(["b","c"])", R"(["b","c","a"])", "merges"},
      {R"("<0x80>":132)", R"("<0x80>":-1)", "-1"},
      {R"("merges")", R"("other")", "merges"},
      {"{", "[", "not valid JSON"},
  };
  for (const auto& [from, to, cause] : cases) {
    const std::string changed = Replaced(json, from, to);
    EXPECT_THAT([&] { FromJson(changed); }, FailsWith("folder/tokenizer.json", cause));
  }
  EXPECT_THAT([] { Tokenizer::Load("missing"); }, FailsWith("missing", "tokenizer.json"));
}

// The vocabulary and the merges have a reader of their own.
TEST(Tokenizer, FuzzTheListsAgainstTheJsonLibrary) {
  Vocabulary vocabulary = Small();
  for (const char* spelling : {"\"", "\\", "}", "\xF0\x9F\x98\x80"})
    vocabulary.tokens.push_back({.spelling = spelling});
  AddMerge(vocabulary, "\\", "\"");
  const Json json = Json::parse(ToTokenizerJson(vocabulary));
  const testing::FuzzPlan plan = {
      .samples = {json.dump(), json.dump(1, '\t', /*ensure_ascii=*/true),
                  "\xEF\xBB\xBF" + json.dump(2)},
      .words = {",", ":", "0", "\r\n", "\"", "\\", "[", "]", "{", "}", ".0", "\\ud83d", "\x01"}};
  for (const std::string& sample : plan.samples)
    EXPECT_EQ(Json::parse(ToTokenizerJson(ParseTokenizerJson(sample, "file").vocabulary)), json);
  testing::Fuzz(plan, [](const std::string& text) {
    const Vocabulary read = ParseTokenizerJson(text, "file").vocabulary;
    ASSERT_TRUE(Json::accept(text)) << text;
    const Json model = Json::parse(text).at("model");
    for (const auto& [spelling, id] : model.at("vocab").items())
      EXPECT_EQ(read.tokens.at(id.get<size_t>()).spelling, spelling);
    EXPECT_EQ(read.merges.size(), model.at("merges").size());
  });
}

TEST(Tokenizer, SavesOverItsSourceAndWithoutIt) {
  const testing::TemporaryFolder folder;
  folder.Write("source/tokenizer.json", ToTokenizerJson(Small()));
  folder.Write("source/tokenizer.model", "model");
  folder.Write("source/special_tokens_map.json", R"({"eos_token": "<unk>"})");
  folder.Write("source/tokenizer_config.json",
               R"({"tokenizer_class": "LlamaTokenizer", "legacy": true, "chat_template": "x"})");
  const Tokenizer tokenizer = Tokenizer::Load(folder / "source");
  tokenizer.Save(folder / "source");
  EXPECT_EQ(Tokenizer::Load(folder / "source").fingerprint(), tokenizer.fingerprint());

  std::filesystem::remove_all(folder / "source");
  tokenizer.Save(folder / "copy");
  EXPECT_EQ(Tokenizer::Load(folder / "copy").fingerprint(), tokenizer.fingerprint());
  EXPECT_EQ(ReadFile(folder / "copy/tokenizer.model"), "model");
  EXPECT_THAT(ReadFile(folder / "copy/tokenizer_config.json"),
              ::testing::AllOf(HasSubstr("PreTrainedTokenizerFast"), HasSubstr("chat_template"),
                               Not(HasSubstr("legacy"))));
  EXPECT_THAT(ReadFile(folder / "copy/special_tokens_map.json"), HasSubstr("<unk>"));
}

}  // namespace
}  // namespace lapidary
