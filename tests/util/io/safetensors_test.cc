#include "util/io/safetensors.h"

#include <gmock/gmock.h>

#include <array>
#include <bit>
#include <cstring>

#include "tests/support/files.h"
#include "tests/support/fuzz.h"
#include "tests/support/matchers.h"
#include "util/random.h"

namespace lapidary {
namespace {

using testing::FailsWith;

std::string FileBytes(std::string_view header, size_t data_bytes) {
  const auto length = std::bit_cast<std::array<char, 8>>(uint64_t{header.size()});
  return std::string(length.begin(), length.end()) + std::string(header) +
         std::string(data_bytes, 'x');
}

std::string Entry(std::string_view name, std::string_view dtype, std::string_view shape,
                  std::string_view offsets) {
  return Format(R"("{}":{{"dtype":"{}","shape":{},"data_offsets":{}}})", name, dtype, shape,
                offsets);
}

std::string_view BytesOf(const Matrix& matrix) {
  return {static_cast<const char*>(matrix.data), static_cast<size_t>(matrix.bytes())};
}

class SafetensorsTest : public ::testing::Test {
 protected:
  // A function that opens a file with this content.
  auto Opening(std::string_view content) const {
    return [path = folder.Write("t.safetensors", content)] { const SafetensorsFile file(path); };
  }
  auto OpeningEntries(const std::string& entries, size_t data_bytes) const {
    return Opening(FileBytes("{" + entries + "}", data_bytes));
  }

  // Tensor i is filled with the letter 'a' + i.
  std::filesystem::path WriteSample() const {
    const std::vector<TensorDescription> tensors = {{"odd", DType::kBF16, {3}},
                                                    {"cube", DType::kF32, {2, 3, 5}},
                                                    {"scalar", DType::kF64, {}},
                                                    {"empty", DType::kF16, {0, 4}},
                                                    {"ids", DType::kI32, {7}}};
    WriteSafetensors(folder / "sample", tensors, {{"step", "12"}},
                     [](size_t i, const Matrix& host) {
                       std::memset(host.data, 'a' + static_cast<int>(i), host.bytes());
                     });
    return folder / "sample";
  }

  testing::TemporaryFolder folder;
};

TEST_F(SafetensorsTest, ReadsBackWhatItWroteAligned) {
  const SafetensorsFile file(WriteSample());
  EXPECT_EQ(file.metadata(), (TensorMetadata{{"step", "12"}}));
  EXPECT_EQ(file.tensors().size(), 5);
  EXPECT_EQ(BytesOf(file.Get("odd", 1, 3)), std::string(6, 'a'));
  EXPECT_EQ(BytesOf(file.Get("cube", 6, 5)), std::string(120, 'b'));
  EXPECT_EQ(BytesOf(file.Get("scalar", 1, 1)), std::string(8, 'c'));
  EXPECT_EQ(file.Get("empty", 0, 4).dtype, DType::kF16);
  EXPECT_EQ(file.Get("ids", 1, 7).dtype, DType::kI32);
  for (const auto& [name, matrix] : file.tensors()) {
    EXPECT_EQ(std::bit_cast<uintptr_t>(matrix.data) % SizeOf(matrix.dtype), 0) << name;
  }
}

TEST_F(SafetensorsTest, GetNamesTheMissingOrMisshapenTensor) {
  const SafetensorsFile file(WriteSample());
  EXPECT_THAT([&] { file.Get("other", 1, 1); }, FailsWith("sample", "no tensor other"));
  EXPECT_THAT([&] { file.Get("cube", 5, 6); }, FailsWith("cube", "[6, 5], not [5, 6]"));
}

TEST_F(SafetensorsTest, AFailedWriteKeepsTheOldFile) {
  const std::filesystem::path path = folder.Write("old", "old");
  std::vector<TensorDescription> tensors = {{"a", DType::kF32, {1}}};
  const auto write = [&] {
    WriteSafetensors(path, tensors, {}, [](size_t, const Matrix&) { Fail("no data"); });
  };
  EXPECT_THAT(write, FailsWith("no data"));
  tensors.push_back({"a", DType::kF16, {2}});
  EXPECT_THAT(write, FailsWith("name a is taken"));
  EXPECT_EQ(ReadFile(path), "old");
}

TEST_F(SafetensorsTest, SaysWhatElseTheFileIs) {
  EXPECT_THAT(Opening(""), FailsWith("t.safetensors", "not a safetensors file"));
  EXPECT_THAT(Opening("<!DOCTYPE html>"), FailsWith("not a safetensors file"));
  EXPECT_THAT(Opening("version https://git-lfs.github.com/spec/v1\n"), FailsWith("git lfs pull"));
  EXPECT_THAT(Opening(std::string(8, '\xFF') + "{}"), FailsWith("header", "limit"));
  EXPECT_THAT(Opening(FileBytes("{\"a\"", 0)), FailsWith("header", "not valid JSON"));
  EXPECT_THAT(OpeningEntries("\"a\":" + std::string(999, '[') + std::string(999, ']'), 0),
              FailsWith("levels deep"));
}

TEST_F(SafetensorsTest, RefusesATensorOfAnotherTypeOnlyIfItIsUsed) {
  const std::string entries =
      Entry("a", "I64", "[1]", "[0,8]") + "," + Entry("b", "F32", "[1]", "[8,12]");
  const SafetensorsFile file(folder.Write("t", FileBytes("{" + entries + "}", 12)));
  EXPECT_EQ(BytesOf(file.Get("b", 1, 1)), "xxxx");
  EXPECT_THAT([&] { file.Get("a", 1, 1); }, FailsWith("dtype \"I64\""));
}

TEST_F(SafetensorsTest, RefusesEveryTruncation) {
  const std::string whole = ReadFile(WriteSample());
  for (size_t size = 9; size < whole.size(); ++size) {
    EXPECT_THAT(Opening(whole.substr(0, size)), FailsWith("cut short")) << size;
  }
}

TEST_F(SafetensorsTest, RefusesImpossibleEntries) {
  EXPECT_THAT(OpeningEntries(R"("a":3)", 0), FailsWith("\"a\"", "object"));
  EXPECT_THAT(OpeningEntries(R"("__metadata__":{"a":1})", 0), FailsWith("__metadata__"));
  EXPECT_THAT(OpeningEntries(Entry("a", "U9", "[4]", "[0,4]"), 4), FailsWith("dtype \"U9\""));
  for (const char* shape : {"[-1]", "[1.5]", "4", "[[1]]", "[18446744073709551615]"}) {
    EXPECT_THAT(OpeningEntries(Entry("a", "F32", shape, "[0,4]"), 4), FailsWith("list of sizes"));
  }
  // The byte count of each is 0 modulo 2^64.
  for (const char* shape : {"[4611686018427387904]", "[4294967296,4294967296,0]"}) {
    EXPECT_THAT(OpeningEntries(Entry("a", "F32", shape, "[0,0]"), 0), FailsWith("more than"));
  }
  for (const char* offsets : {"[0,8]", "[4,0]", "[0]", "[0,4,4]"}) {
    EXPECT_THAT(OpeningEntries(Entry("a", "F32", "[1]", offsets), 8), FailsWith("data_offsets"));
  }
}

TEST_F(SafetensorsTest, RefusesOverlapsAndGaps) {
  const std::string first = Entry("a", "F32", "[1]", "[0,4]") + ",";
  EXPECT_NO_THROW(OpeningEntries(first + Entry("b", "F32", "[1]", "[4,8]"), 8)());
  EXPECT_THAT(OpeningEntries(first + Entry("b", "F32", "[1]", "[4,8]"), 9), FailsWith("damaged"));
  EXPECT_THAT(OpeningEntries(first + Entry("b", "F32", "[1]", "[2,6]"), 8), FailsWith("damaged"));
  EXPECT_THAT(OpeningEntries(first + Entry("a", "F32", "[1]", "[4,8]"), 8), FailsWith("damaged"));
}

// In quadratic time this would take many minutes.
TEST_F(SafetensorsTest, RefusesAHeaderOfManyObjectsPromptly) {
  std::string entries = R"("a":[{})";
  for (int i = 0; i < 300'000; ++i) entries += ",{}";
  EXPECT_THAT(OpeningEntries(entries + "]", 0), FailsWith("object"));
}

TEST_F(SafetensorsTest, AChangedByteGivesAnErrorOrTheSameData) {
  constexpr std::string_view kLetters = "0123456789-,:[]{}\"e";
  const std::string whole = ReadFile(WriteSample());
  const Random random(1);
  for (int64_t at = 0; at < std::ssize(whole); ++at) {
    std::string changed = whole;
    changed[at] = kLetters[random.Below(std::ssize(kLetters), at)];
    try {
      const SafetensorsFile file(folder.Write("changed", changed));
      size_t bytes = 0;
      for (const auto& [name, matrix] : file.tensors()) {
        EXPECT_TRUE(changed.find(BytesOf(matrix)) != std::string::npos) << at;
        bytes += matrix.bytes();
      }
      EXPECT_EQ(bytes, 6 + 120 + 8 + 28) << at;
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), ::testing::HasSubstr("changed"));
    }
  }
}

TEST_F(SafetensorsTest, ReleasedRowsStayReadable) {
  const SafetensorsFile file(WriteSample());
  file.Release(file.Get("cube", 6, 5).Rows(1, 2));
  EXPECT_EQ(BytesOf(file.Get("cube", 6, 5)), std::string(120, 'b'));
}

// The header alone is damaged, under a correct length, so that most inputs get past the first
// checks.
TEST_F(SafetensorsTest, Fuzz) {
  const std::string header = R"({"__metadata__":{"format":"pt"},)" +
                             Entry("a", "F32", "[2,3]", "[0,24]") + "," +
                             Entry("b", "BF16", "[4]", "[24,32]") + "}";
  const testing::FuzzPlan plan = {
      .samples = {header},
      .words = {"0", ",0", ",1", "-", "4294967296", "e9", "[", "]", "null", "F64", " ", "\""}};
  testing::Fuzz(plan, [&](const std::string& text) {
    std::filesystem::remove(folder / "fuzzed");  // Overwriting waits for the disk.
    const SafetensorsFile file(folder.Write("fuzzed", FileBytes(text, 32)));
    std::string data;
    for (const auto& [name, matrix] : file.tensors()) data += BytesOf(matrix);
    EXPECT_EQ(data, std::string(32, 'x'));
  });
}

}  // namespace
}  // namespace lapidary
