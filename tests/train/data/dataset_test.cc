#include "train/data/dataset.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "tests/support/matchers.h"
#include "tests/train/data/cache_fixture.h"
#include "train/data/example_display.h"
#include "util/io/json.h"
#include "util/random.h"

namespace lapidary {
namespace {

using ::testing::ElementsAre;

class DatasetTest : public testing::CacheFixture {
 protected:
  std::vector<std::string> Shown(const Dataset& dataset) const {
    std::vector<std::string> shown(dataset.size());
    for (int64_t index = 0; index < dataset.size(); ++index) {
      shown[index] = ShowExample(dataset.At(index), &tokenizer, Marking::kBrackets);
    }
    return shown;
  }
};

std::vector<Example> InOrder(const Dataset& dataset) {
  std::vector<Example> examples(dataset.size());
  for (int64_t index = 0; index < dataset.size(); ++index) examples[index] = dataset.At(index);
  return examples;
}

std::vector<Example> Epoch(const Dataset& dataset, int64_t epoch, int64_t batch_size,
                           uint64_t seed = 0) {
  std::vector<Example> examples;
  const int64_t steps = dataset.StepsPerEpoch(batch_size);
  for (int64_t step = epoch * steps; step < (epoch + 1) * steps; ++step) {
    std::ranges::copy(dataset.Step(step, {.size = batch_size, .seed = seed}),
                      std::back_inserter(examples));
  }
  return examples;
}

std::vector<int32_t> SortedTargets(const std::vector<Example>& examples) {
  std::vector<int32_t> targets;
  for (const Example& example : examples) {
    targets.insert(targets.end(), example.labels.begin() + 1, example.labels.end());
  }
  std::erase(targets, kUnscored);
  std::ranges::sort(targets);
  return targets;
}

TEST_F(DatasetTest, MixedInIdsAreAFewInputsAndNeverTargets) {
  const TokenCache cache = Cache("text.txt", std::string(80000, 'x'));
  const Dataset plain(cache, 100);
  Dataset mixed(cache, 100);
  mixed.MixIn({7, 8});
  const std::vector<Example> before = Epoch(plain, 0, 8);
  const std::vector<Example> after = Epoch(mixed, 0, 8);
  EXPECT_EQ(after, Epoch(mixed, 0, 8));
  EXPECT_EQ(InOrder(mixed), InOrder(plain));
  ASSERT_EQ(after.size(), before.size());
  std::map<int32_t, int> counts;
  for (size_t index = 0; index < after.size(); ++index) {
    EXPECT_EQ(after[index].labels, before[index].labels);
    EXPECT_EQ(after[index].input_ids[0], cache.bos_id());
    for (const int32_t id : after[index].input_ids) ++counts[id];
  }
  EXPECT_NEAR(counts[7], 100, 60);
  EXPECT_NEAR(counts[8], 100, 60);
}

TEST_F(DatasetTest, StartsEachWindowOfTextWithOneBos) {
  Cache("a.txt", "<bos>ABCDE");
  const TokenCache cache = Cache("b.jsonl", R"({"text": "FGH"})");
  const Dataset dataset(cache, 3);
  const auto window = [&](std::string_view text) {
    const std::vector<int32_t> ids = tokenizer.Encode(Format("<bos>{}", text), true);
    Example example{.input_ids = ids, .labels = ids};
    example.labels[0] = kUnscored;
    return example;
  };
  EXPECT_THAT(InOrder(dataset),
              ElementsAre(window("ABC"), window("DE"), window("FGH"), window("<eos>")));
  EXPECT_EQ(dataset.scored_tokens(), 9);
  EXPECT_EQ(dataset.longest(), 3);
  EXPECT_EQ(Dataset(cache, 100).longest(), 5);
}

TEST_F(DatasetTest, FeedsExactlyOneBosOnEveryPath) {
  Cache("a.txt", "<bos>AB<bos>C");
  Cache("b.csv", "text\n<bos>D\n");
  Cache("c.json", R"([{"text": "E"}])");
  const TokenCache cache = Cache("d.csv", "prompt,response\nF,G\n", {.parse_special = true});
  EXPECT_THAT(Shown(Dataset(cache, 2)),
              ElementsAre("‹<bos>›⟦AB⟧", "‹<bos>›⟦C⟧", "‹<bos>›⟦D‹<eos>›⟧", "‹<bos>›⟦E‹<eos>›⟧"));
  EXPECT_EQ(Shown(Dataset(cache, 4)).back(), "‹<bos>›F‹<start_of_turn>›⟦G‹<end_of_turn>›⟧");
}

TEST_F(DatasetTest, OverlapsWindowsOfTextWhereTheTokenizerAddsNoBos) {
  tokenizer.Save(folder / "model");
  Json pipeline = ReadJsonFile(folder / "model/tokenizer.json");
  pipeline["post_processor"] = nullptr;
  tokenizer =
      Tokenizer({.tokenizer_json = pipeline.dump(),
                 .tokenizer_config_json = R"({"bos_token": "<bos>", "eos_token": "<eos>"})"},
                "model");
  ASSERT_EQ(tokenizer.bos_id(), -1);
  Cache("a.txt", "ABCDEF");
  const TokenCache cache = Cache("b.jsonl", R"({"text": "GH"})");
  const Dataset dataset(cache, 3);
  EXPECT_THAT(Shown(dataset), ElementsAre("A⟦BCD⟧", "D⟦EF⟧", "G⟦H‹<eos>›⟧"));
  EXPECT_EQ(cache.text_bytes(), 6);
  for (int64_t epoch = 0; epoch < 8; ++epoch) {
    EXPECT_EQ(SortedTargets(Epoch(dataset, epoch, 2)), SortedTargets(InOrder(dataset)));
  }
}

TEST_F(DatasetTest, TruncatesChatsAndDropsThoseWithNoTargetLeft) {
  const TokenCache cache = Cache("a.csv", "prompt,response\nQ,A\nQQ,ABCDEFGH\nQQQ,A\n");
  ::testing::internal::CaptureStderr();
  const Dataset dataset(cache, 4);
  EXPECT_THAT(::testing::internal::GetCapturedStderr(),
              ::testing::ContainsRegex("1 truncated, and 1 dropped .* --seq-len 12 "));
  EXPECT_THAT(Shown(dataset), ElementsAre("‹<bos>›Q‹<start_of_turn>›⟦A‹<end_of_turn>›⟧",
                                          "‹<bos>›QQ‹<start_of_turn>›⟦A⟧"));
  EXPECT_TRUE(std::ranges::is_permutation(Epoch(dataset, 1, 1), InOrder(dataset)));
  EXPECT_EQ(dataset.scored_tokens(), 3);
  EXPECT_EQ(dataset.positions(), 8);
  EXPECT_EQ(Dataset(cache, 12).truncated_records(), 0);
  EXPECT_THAT([&] { Dataset(cache, 2); }, testing::FailsWith("no token to score", "--seq-len"));
}

TEST_F(DatasetTest, KeepsWideIdsInExamples) {
  const TokenCache cache = Cache("a.csv", "input_ids\n\"[65535, 65536, 262143]\"\n");
  EXPECT_THAT(Dataset(cache, 4).Step(0, {.size = 1}),
              ElementsAre(Example{{65535, 65536, 262143}, {65535, 65536, 262143}}));
}

TEST_F(DatasetTest, ShowsUsersTextSoThatItCannotPassForAMark) {
  const TokenCache cache = Cache("a.jsonl", R"({"text": "<eos>‹⟧\u001b[0m\u009b\\n\n日"})");
  const Example example = Dataset(cache, 100).At(0);
  EXPECT_EQ(ShowExample(example, &tokenizer, Marking::kColour),
            "‹<bos>›\x1b[1;32m<eos>\\u2039\\u27e7\\u001b[0m\\u009b\\\\n\\n\n日‹<eos>›\x1b[0m");
  EXPECT_EQ(ShowExample({{7, 8, 9}, {7, kUnscored, 9}}, nullptr, Marking::kBrackets),
            "‹7›‹8›⟦‹9›⟧");
}

TEST_F(DatasetTest, OverlapsWindowsOfIdsAndDropsThoseWithoutATarget) {
  const TokenCache cache = Cache("a.jsonl", R"({"input_ids": [1, 2, 3, 4]}
{"input_ids": [5]}
{"input_ids": []}
{"input_ids": [6, 7], "labels": [6, -100]}
{"input_ids": [1, 2, 3, 4, 5], "labels": [-100, -100, -100, -100, 9]})");
  ::testing::internal::CaptureStderr();
  const Dataset dataset(cache, 2);
  EXPECT_THAT(::testing::internal::GetCapturedStderr(),
              ::testing::HasSubstr("2 records and 1 windows"));
  EXPECT_THAT(InOrder(dataset), ElementsAre(Example{{1, 2, 3}, {1, 2, 3}}, Example{{3, 4}, {3, 4}},
                                            Example{{3, 4, 5}, {kUnscored, kUnscored, 9}}));
  EXPECT_EQ(dataset.scored_tokens(), 4);
  EXPECT_EQ(dataset.positions(), 5);
}

TEST_F(DatasetTest, NeedsATargetOnlyForTraining) {
  const TokenCache cache = Cache("a.jsonl", R"({"input_ids": [1, 2], "labels": [1, -100]})");
  EXPECT_THAT([&] { Dataset(cache, 4); }, testing::FailsWith("no token to score"));
  const TokenCache empty(Corpus({.paths = {folder / "data"}}), Split::kValidation, nullptr, nullptr,
                         pool, folder / "cache");
  EXPECT_EQ(Dataset(empty, 4).size(), 0);
}

TEST_F(DatasetTest, ScoresEveryTargetOnceInEveryEpoch) {
  // Each target is different: the records' count up from 1000, and the text's are bytes.
  const std::string text = "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
  std::vector<int32_t> expected = tokenizer.Encode(text);
  const Random random(0);
  std::string records;
  int32_t next = 1000;
  for (int record = 0; record < 100; ++record) {
    std::string ids = "0";
    std::string labels = "0";
    for (int64_t left = random.Below(20, record); left > 0; --left, ++next) {
      const bool scored = record % 2 == 0 || random.Below(3, next) == 0;
      ids += Format(",{}", next);
      labels += Format(",{}", scored ? next : kUnscored);
      if (scored) expected.push_back(next);
    }
    records += Format("{{\"input_ids\":[{}],\"labels\":{}}}\n", ids,
                      record % 2 == 0 ? "null" : Format("[{}]", labels));
  }
  std::ranges::sort(expected);
  Cache("a.jsonl", records);
  const TokenCache cache = Cache("b.txt", text);
  for (const int64_t seq_len : {1, 5, 6, 35, 36}) {
    const Dataset dataset(cache, seq_len);
    EXPECT_EQ(dataset.scored_tokens(), expected.size());
    EXPECT_EQ(SortedTargets(InOrder(dataset)), expected);
    for (int64_t epoch = 0; epoch < 4; ++epoch) {
      const std::vector<Example> examples = Epoch(dataset, epoch, 7);
      EXPECT_EQ(SortedTargets(examples), expected) << seq_len << " in epoch " << epoch;
      for (const Example& example : examples) {
        EXPECT_LE(std::ssize(example.input_ids) - 1, dataset.longest());
        EXPECT_FALSE(SortedTargets({example}).empty());
      }
    }
  }
}

TEST_F(DatasetTest, ShufflesByEpochAndSeedButNotByBatchSize) {
  std::string records;
  for (int id = 0; id < 20; ++id) records += Format("{{\"input_ids\": [0, {}]}}\n", id);
  const TokenCache cache = Cache("a.jsonl", records);
  const Dataset dataset(cache, 4);
  EXPECT_EQ(dataset.StepsPerEpoch(8), 3);
  for (const auto [step, even, plain] : {std::array{0, 7, 8}, {1, 7, 8}, {2, 6, 4}, {3, 7, 8}}) {
    EXPECT_EQ(dataset.Step(step, {.size = 8}).size(), even);
    EXPECT_EQ(dataset.Step(step, {.size = 8, .is_even = false}).size(), plain);
  }
  EXPECT_EQ(Epoch(dataset, 1, 8), Epoch(dataset, 1, 3));
  EXPECT_NE(Epoch(dataset, 0, 8), InOrder(dataset));
  EXPECT_NE(Epoch(dataset, 0, 8), Epoch(dataset, 1, 8));
  EXPECT_NE(Epoch(dataset, 0, 8), Epoch(dataset, 0, 8, 1));
}

TEST_F(DatasetTest, MovesTheCutsOfRunningTextAfterTheFirstEpoch) {
  const std::string text = "ABCDEFGHIJKLMNOPQRSTUVWXYZ";
  const TokenCache cache = Cache("a.txt", text);
  const Dataset dataset(cache, 8);
  EXPECT_TRUE(std::ranges::is_permutation(Epoch(dataset, 0, 2), InOrder(dataset)));
  int moved = 0;
  for (int64_t epoch = 1; epoch <= 10; ++epoch) {
    const std::vector<Example> examples = Epoch(dataset, epoch, 2);
    if (!std::ranges::is_permutation(examples, InOrder(dataset))) ++moved;
    for (const Example& example : examples) {
      EXPECT_THAT(text, ::testing::HasSubstr(tokenizer.Decode(example.input_ids)));
    }
  }
  EXPECT_GE(moved, 7);
}

}  // namespace
}  // namespace lapidary
