#include "backprop/formats/stored_table.h"

#include <gmock/gmock.h>

#include <numeric>

#include "compression/convert.h"
#include "tests/support/files.h"
#include "util/format.h"
#include "util/random.h"

namespace lapidary {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

// The first 200 rows are ordinary, and like those of real models, lie around a common direction.
class StoredTableTest : public ::testing::Test {
 protected:
  static constexpr int64_t kRows = 210;
  static constexpr int64_t kWidth = 96;
  static constexpr double kSpread = 0.1;

  StoredTableTest() {
    for (int64_t index = 0; index < kRows * kWidth; ++index)
      values_[index] = static_cast<float>(kSpread * (1 + Random(1).Normal(index)));
  }

  // Sets a row to `factor` times another, plus noise of that deviation.
  void Set(int64_t row, double factor, int64_t other, double noise) {
    for (int64_t col = 0; col < kWidth; ++col) {
      values_[row * kWidth + col] = static_cast<float>(factor * values_[other * kWidth + col] +
                                                       noise * Random(2).Fork(row).Normal(col));
    }
  }

  StoredTable Store(DType dtype = DType::kBF16, int64_t rows = kRows) {
    const std::string name = Format("table{}", stored_.tensors().size());
    const TensorDescription table = {.name = name, .dtype = dtype, .shape = {rows, kWidth}};
    WriteSafetensors(folder_ / name, {&table, 1}, {}, [&](size_t /*index*/, const Matrix& host) {
      ConvertOnHost(ViewAs(values_, rows, kWidth), host);
    });
    stored_.AddFile(folder_ / name);
    return StoredTable(stored_.tensors().at(name));
  }

  std::vector<int32_t> Untrained(double initializer_range = 0.02) {
    std::vector<int32_t> ordinary(200);
    std::iota(ordinary.begin(), ordinary.end(), 0);
    return Store().FindUntrained(std::vector{200, 201, 202, 203}, ordinary, initializer_range);
  }

  testing::TemporaryFolder folder_;
  std::vector<float> values_ = std::vector<float>(kRows * kWidth);
  StoredTensors stored_;
};

TEST_F(StoredTableTest, ARowThatIsNearlyAnotherIsUntrainedUntilTuningHasMovedIt) {
  EXPECT_THAT(Untrained(), IsEmpty());
  Set(200, 1, 209, 0);
  Set(201, 1, 209, 0.03 * kSpread);
  Set(202, 1, 209, 0.17 * kSpread);
  Set(203, 1, 209, 0);
  values_[204 * kWidth - 1] += 1;  // Only its last column differs.
  EXPECT_THAT(Untrained(), ElementsAre(200, 201));
}

TEST_F(StoredTableTest, ALoneRowNearZeroOrAtTheMeanIsUntrained) {
  Set(200, 0.05, 200, 0);
  Set(201, 0.4, 201, 0);
  std::fill_n(&values_[202 * kWidth], kWidth, kSpread);
  EXPECT_THAT(Untrained(0.1), ElementsAre(200, 202));
}

TEST_F(StoredTableTest, ARowAsItWasDrawnIsUntrainedOnlyWhereOthersHaveGrown) {
  Set(201, 0, 0, 0.04);
  EXPECT_THAT(Untrained(0.04), ElementsAre(201));
  EXPECT_THAT(Untrained(0.14), IsEmpty());
}

TEST_F(StoredTableTest, ChangedRowsAreThoseThatAreNewOrDifferByMoreThanRounding) {
  const StoredTable original = Store(DType::kF32, kRows - 1);
  Set(7, 1.02, 7, 0);
  EXPECT_THAT(Store().FindChanged(original), ElementsAre(7, kRows - 1));
}

}  // namespace
}  // namespace lapidary
