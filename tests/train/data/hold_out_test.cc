#include "train/data/hold_out.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>

namespace lapidary {
namespace {

using ::testing::ElementsAre;

std::vector<int64_t> Tails(const std::vector<int64_t>& lengths, double fraction, int seed = 0) {
  return HeldOutTails(lengths, fraction, Random(seed));
}

TEST(HoldOut, TakesSomeRecordsButNeverAll) {
  EXPECT_EQ(HeldOutRecords(1000, 0.1), 100);
  EXPECT_EQ(HeldOutRecords(2, 0.01), 1);
  EXPECT_EQ(HeldOutRecords(2, 0.99), 1);
  EXPECT_EQ(HeldOutRecords(1, 0.5), 0);
}

TEST(HoldOut, TakesTheTailOfEachLongText) {
  EXPECT_THAT(Tails({40000, 80000}, 0.25), ElementsAre(10000, 20000));
}

TEST(HoldOut, TakesSmallFilesWholeByTheSeed) {
  const std::vector<int64_t> lengths(40, 500);
  const std::vector<int64_t> tails = Tails(lengths, 0.25);
  EXPECT_EQ(std::ranges::count(tails, 500), 10);
  EXPECT_EQ(std::ranges::count(tails, 0), 30);
  EXPECT_NE(tails, Tails(lengths, 0.25, 1));
}

TEST(HoldOut, TakesOneTailWhereNoFileIsSmallEnough) {
  EXPECT_THAT(Tails({400}, 0.25), ElementsAre(100));
  EXPECT_THAT(Tails({400, 400}, 0.25), ::testing::UnorderedElementsAre(0, 200));
}

TEST(HoldOut, AlwaysLeavesTextToTrainOn) {
  for (uint64_t seed = 0; seed < 500; ++seed) {
    const Random random(seed);
    std::vector<int64_t> lengths(1 + random.Below(4, 0));
    for (size_t file = 0; file < lengths.size(); ++file) {
      lengths[file] = 1 + random.Below(seed % 2 == 0 ? 3 : 5000, file + 1);
    }
    const std::vector<int64_t> tails = Tails(lengths, seed % 3 == 0 ? 0.9999 : random.Uniform(9));
    EXPECT_LT(std::reduce(tails.begin(), tails.end()), std::reduce(lengths.begin(), lengths.end()));
    EXPECT_TRUE(std::ranges::equal(tails, lengths, std::less_equal<>()));
  }
}

TEST(StratifiedTest, EachClassGivesItsShareAndCopiesStayTogether) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    // Class c has 10 c + 1 records, and the last two records have one text.
    std::vector<uint64_t> keys;
    std::vector<uint64_t> strata;
    for (uint64_t stratum = 0; stratum < 8; ++stratum) {
      for (uint64_t member = 0; member <= 10 * stratum; ++member) {
        keys.push_back(keys.size());
        strata.push_back(stratum);
      }
    }
    keys.push_back(keys.back());
    strata.push_back(1);
    const std::vector<bool> is_held_out = PickStratified(keys, strata, 58, Random(seed));
    std::vector<int> held_out(8);
    for (size_t record = 0; record + 1 < keys.size(); ++record)
      held_out[strata[record]] += is_held_out[record] ? 1 : 0;
    EXPECT_EQ(held_out[0], 0);
    for (int stratum = 1; stratum < 8; ++stratum) EXPECT_NEAR(held_out[stratum], 2 * stratum, 2);
    EXPECT_EQ(is_held_out.back(), is_held_out[keys.size() - 2]);
  }
}

}  // namespace
}  // namespace lapidary
