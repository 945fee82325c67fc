#include "util/io/gguf.h"

#include <gmock/gmock.h>

#include <algorithm>

#include "tests/support/files.h"
#include "tests/support/fuzz.h"
#include "tests/support/matchers.h"
#include "util/host_matrix.h"

namespace lapidary::testing {
namespace {

std::string Content(const Matrix& matrix) {
  return {static_cast<const char*>(matrix.data), static_cast<size_t>(matrix.bytes())};
}

class GgufTest : public ::testing::Test {
 protected:
  // Row r of tensor i is filled with the letter 'a' + i + r.
  void WriteSample(int64_t missing_rows = 0) const {
    WriteGguf(path_, metadata_, tensors_, [&](size_t index, const RowSink& sink) {
      const auto& [name, dtype, shape] = tensors_[index];
      for (int64_t row = missing_rows; row < (shape.size() == 2 ? shape[0] : 1); ++row) {
        const HostMatrix band(dtype, 1, shape.back());
        std::ranges::fill(band.bytes(), static_cast<std::byte>('a' + index + row));
        sink(band.view());
      }
    });
  }

  GgufFile Open(const std::string& content) const {
    std::filesystem::remove(folder_ / "other");  // Overwriting waits for the disk.
    return GgufFile(folder_.Write("other", content));
  }

  TemporaryFolder folder_;
  std::filesystem::path path_ = folder_ / "sample.gguf";
  GgufMetadata metadata_ = {{"count", uint32_t{7}},
                            {"real", 0.5F},
                            {"flag", true},
                            {"text", std::string("a\0b", 3)},
                            {"flags", std::vector<bool>{true, false}},
                            {"ids", std::vector<int32_t>{-1, 2}},
                            {"scores", std::vector<float>{}},
                            {"words", std::vector<std::string>{"", "é"}}};
  std::vector<TensorDescription> tensors_ = {{"vector", DType::kF32, {3}},
                                             {"blocks", DType::kQ4_0, {2, 64}},
                                             {"half", DType::kF16, {2, 5}}};
};

TEST_F(GgufTest, ReadsWhatWasWritten) {
  WriteSample();
  const GgufFile file(path_);
  file.Release(file.tensors().at("blocks"));
  EXPECT_TRUE(file.metadata() == metadata_);
  EXPECT_EQ(Content(file.tensors().at("vector")), std::string(12, 'a'));
  EXPECT_EQ(Content(file.tensors().at("blocks")), std::string(36, 'b') + std::string(36, 'c'));
  EXPECT_EQ(Content(file.tensors().at("half").Rows(1, 1)), std::string(10, 'd'));
  EXPECT_EQ(file.Get<uint32_t>("absent", 3), 3U);
  EXPECT_THAT([&] { file.Get<float>("count", 1.0F); }, FailsWith("count", "wrong type"));
}

TEST_F(GgufTest, AMissingRowLeavesNoFile) {
  EXPECT_THAT([&] { WriteSample(1); }, FailsWith("vector", "0 of its 12 bytes"));
  EXPECT_TRUE(std::filesystem::is_empty(folder_.path()));
}

TEST_F(GgufTest, RefusesAFileThatIsCutAnywhere) {
  WriteSample();
  const std::string whole = ReadFile(path_);
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_THAT([&] { Open(whole.substr(0, size)); }, FailsWith("other")) << size;
  }
}

TEST_F(GgufTest, Fuzz) {
  WriteSample();
  const FuzzPlan plan = {.samples = {ReadFile(path_)},
                         .words = {std::string(8, '\xFF'), std::string(4, '\0'), "\x09", "\x08"}};
  Fuzz(plan, [&](const std::string& content) {
    const GgufFile file = Open(content);
    for (const auto& [name, matrix] : file.tensors()) {
      EXPECT_NE(content.find(Content(matrix)), std::string::npos);
    }
  });
}

}  // namespace
}  // namespace lapidary::testing
