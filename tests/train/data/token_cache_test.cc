#include "train/data/token_cache.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <string>
#include <vector>

#include "tests/support/matchers.h"
#include "tests/train/data/cache_fixture.h"
#include "util/random.h"

namespace lapidary {
namespace {

using ::testing::ElementsAre;
using testing::FailsWith;
using TokenCacheTest = testing::CacheFixture;

std::vector<int32_t> Ids(const TokenCache& cache, int64_t document) {
  const std::span<const int32_t> ids = cache.document(document).ids;
  return {ids.begin(), ids.end()};
}

TEST_F(TokenCacheTest, TokenizesALongLineInPartsAsIfWhole) {
  const std::array<std::string_view, 5> words = {" the", " cat", "日本", "<eos>", "aaaaa"};
  std::string text;
  while (text.size() < 2500000) text += words[Random(0).Below(words.size(), text.size())];
  ThreadPool one_thread(1);
  const Corpus corpus(
      {.paths = {folder.Write("a.txt", text)}, .val_fraction = 0, .parse_special = true});
  const TokenCache cache(corpus, Split::kTrain, &tokenizer, nullptr, one_thread, folder / "cache");
  ASSERT_EQ(cache.documents(), 1);
  EXPECT_TRUE(Ids(cache, 0) == tokenizer.Encode(text, true));
  EXPECT_EQ(cache.text_bytes(), text.size());
}

TEST_F(TokenCacheTest, EndsRecordsButNotFilesWithEos) {
  Cache("a.txt", "the cat");
  const TokenCache cache = Cache("b.jsonl", R"({"text": "the cat"})");
  std::vector<int32_t> ids = tokenizer.Encode("the cat");
  EXPECT_EQ(Ids(cache, 0), ids);
  ids.push_back(tokenizer.eos_id());
  EXPECT_EQ(Ids(cache, 1), ids);
  EXPECT_EQ(cache.tokens(), 2 * ids.size() - 1);
  EXPECT_TRUE(cache.all_text());
}

TEST_F(TokenCacheTest, DropsOneLeadingBosAndCountsOtherControlStrings) {
  const std::string_view record = R"({"text": "<bos><bos><eos>"})";
  ::testing::internal::CaptureStderr();
  const TokenCache plain = Cache("a.jsonl", record);
  EXPECT_THAT(::testing::internal::GetCapturedStderr(), ::testing::HasSubstr("data: 2;"));
  EXPECT_EQ(tokenizer.Decode(Ids(plain, 0)), "<bos><eos>");
  EXPECT_EQ(plain.text_bytes(), 10);
  EXPECT_THAT(Ids(Cache("a.jsonl", record, {.parse_special = true}), 0), ElementsAre(2, 1));
}

TEST_F(TokenCacheTest, KeepsWideIdsAndNamesOneOutsideTheVocabulary) {
  const TokenCache cache = Cache("a.jsonl", R"({"input_ids": [1, 2], "labels": [-100, 7]}

{"input_ids": [65535, 65536, 262143]})");
  EXPECT_THAT(cache.document(0).labels, ElementsAre(-100, 7));
  EXPECT_THAT(Ids(cache, 1), ElementsAre(65535, 65536, 262143));
  EXPECT_FALSE(cache.all_text());
  EXPECT_NO_THROW(cache.RequireIdsBelow(262144));
  EXPECT_THAT([&] { cache.RequireIdsBelow(262143); }, FailsWith("a.jsonl line 3", "id 262143"));
}

TEST_F(TokenCacheTest, NamesTextThatTokenizesOutsideTheVocabulary) {
  EXPECT_THAT([&] { Cache("a.txt", "the").RequireIdsBelow(100); }, FailsWith("a.txt", "100"));
}

TEST_F(TokenCacheTest, EncodesChatsAgainWhenTheTemplateOrAnOptionChanges) {
  const std::string_view table = "prompt,response\nQ,<eos>\n";
  const auto scored = [](const TokenCache& cache) {
    const Document chat = cache.document(0);
    return chat.positions - std::ranges::count(chat.labels.subspan(1), kUnscored);
  };
  const TokenCache cache = Cache("a.csv", table);
  EXPECT_FALSE(cache.all_text());
  EXPECT_EQ(scored(cache), tokenizer.Encode("<eos>").size() + 1);
  EXPECT_EQ(scored(Cache("a.csv", table, {.score_prompts = true})), cache.longest_record());
  EXPECT_EQ(Ids(Cache("a.csv", table), 0), Ids(cache, 0));
  chat_template += "X";
  EXPECT_EQ(Cache("a.csv", table).tokens(), cache.tokens() + 1);
}

TEST_F(TokenCacheTest, NamesTheChatThatTheTemplateRefuses) {
  const std::string_view records = R"({"prompt": "Q", "response": "A"}
{"prompt": [{"role": "tool", "content": "Q"}], "response": "A"})";
  EXPECT_THAT([&] { Cache("a.jsonl", records); },
              FailsWith("a.jsonl line 2", "no such role", "--skip-bad"));
  ::testing::internal::CaptureStderr();
  const TokenCache cache = Cache("a.jsonl", records, {.skip_bad = true});
  EXPECT_THAT(::testing::internal::GetCapturedStderr(),
              ::testing::ContainsRegex("template: 1, such as .*line 2"));
  EXPECT_EQ(cache.documents(), 1);
  EXPECT_EQ(cache.records(), 2);
  EXPECT_EQ(cache.records_left_out(), 1);
  EXPECT_THAT([&] { Cache("a.jsonl", records); }, FailsWith("no such role"));
}

TEST_F(TokenCacheTest, LeavesOutOfTrainingTheExamplesThatValidationHas) {
  const auto format = ChatFormat::FromFile(
      folder.Write("chat.jinja",
                   "{% for m in messages %}{{ '!' if loop.last and m.role == 'assistant' }}"
                   "{{ m.content }}<end_of_turn>{% endfor %}"),
      tokenizer);
  const auto longer = folder.Write(
      "longer.jsonl", R"({"prompt": "the", "response": "mat", "history": [["the", "cat"]]})");
  // Only the tokens show that this is the first of that chat's examples.
  const std::vector<int32_t> ids = tokenizer.Encode("<bos>the<end_of_turn>!cat<end_of_turn>", true);
  const auto shorter = folder.Write("shorter.jsonl", Json{{"input_ids", ids}}.dump());
  const auto cache = [&](const std::filesystem::path& validation, Split split) {
    const Corpus corpus({.paths = {longer}, .val_data = {validation}});
    return TokenCache(corpus, split, &tokenizer, &format, pool, folder / "cache");
  };
  ::testing::internal::CaptureStderr();
  const TokenCache train = cache(shorter, Split::kTrain);
  EXPECT_THAT(::testing::internal::GetCapturedStderr(),
              ::testing::HasSubstr("validation examples: 1,"));
  ASSERT_EQ(train.documents(), 1);
  EXPECT_EQ(tokenizer.Decode(Ids(train, 0)), "thecatthe!mat");
  EXPECT_EQ(tokenizer.Decode(Ids(cache(shorter, Split::kValidation), 0)), "the!cat");

  const TokenCache by_heart = cache(folder.Write("copy.jsonl", ReadFile(longer)), Split::kTrain);
  EXPECT_EQ(by_heart.documents(), 2);
  EXPECT_EQ(by_heart.records(), 1);
}

TEST_F(TokenCacheTest, TheDefaultLengthKeepsRecordsWholeWithinReason) {
  const auto chat = [&](size_t letters) {
    return Cache("a.csv", "prompt,response\nQ," + std::string(letters, 'A'));
  };
  EXPECT_EQ(DefaultSeqLen(chat(10), 9000), 13);
  EXPECT_EQ(DefaultSeqLen(chat(10), 8), 8);
  EXPECT_EQ(DefaultSeqLen(Cache("b.txt", "the cat"), 9000), 1024);
  EXPECT_EQ(DefaultSeqLen(chat(3000), 9000), 3003);
  EXPECT_EQ(SeqLenForChats(chat(3000)), 3003);
  std::string ids = "1";
  for (int count = 0; count < 9000; ++count) ids += ",1";
  const TokenCache all = Cache("c.jsonl", Format(R"({{"input_ids": [{}]}})", ids));
  EXPECT_EQ(DefaultSeqLen(all, 9000), 8192);
  EXPECT_EQ(all.longest_record(), 9000);
}

TEST_F(TokenCacheTest, ReusesItsFilesOnlyWhileTheyAreRight) {
  const std::filesystem::path words = folder / "cache/train.tokens";
  Cache("a.txt", "the cat");
  std::filesystem::create_hard_link(words, folder / "first");
  Cache("a.txt", "the cat");
  EXPECT_TRUE(std::filesystem::equivalent(words, folder / "first"));

  EXPECT_EQ(Ids(Cache("a.txt", "the mat"), 0), tokenizer.Encode("the mat"));
  tokenizer = TrainTokenizer({"other words"}, 300);
  const std::vector<int32_t> expected = tokenizer.Encode("the mat");
  EXPECT_EQ(Ids(Cache("a.txt", "the mat"), 0), expected);

  for (const char* name : {"cache/train.tokens", "cache/train.index"}) {
    const std::string whole = ReadFile(folder / name);
    for (const std::string& damaged : {whole.substr(0, 5), whole.substr(4), std::string()}) {
      folder.Write(name, damaged);
      EXPECT_EQ(Ids(Cache("a.txt", "the mat"), 0), expected);
    }
  }
}

}  // namespace
}  // namespace lapidary
