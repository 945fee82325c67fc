#include "train/data/data_files.h"

#include <gmock/gmock.h>
#include <sys/stat.h>

#include <array>
#include <string>
#include <vector>

#include "tests/support/encoded_files.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"
#include "util/io/file.h"

namespace lapidary {
namespace {

using namespace std::string_view_literals;
using ::testing::ElementsAre;
using testing::FailsWith;
using ::testing::HasSubstr;

class DataFiles : public ::testing::Test {
 protected:
  std::vector<std::string> Find(std::string_view name, FileSearch search = {}) {
    constexpr std::array kFormats = {"",         " records", " table", " documents",
                                     " parquet", " arrow",   " sheet"};
    search.run_folder = folder / "in/run";
    std::vector<std::string> names;
    for (const DataFile& file : FindDataFiles({folder / name}, options, search)) {
      names.push_back(file.path.lexically_relative(folder.path()).string() +
                      kFormats[static_cast<size_t>(file.format)] +
                      (file.sheet > 0 ? Format(" {}", file.sheet) : "") +
                      (file.is_validation ? " validates" : ""));
    }
    return names;
  }

  // Of a new folder with these files: the names, in their order, of those that it gives.
  std::string Kept(std::initializer_list<std::string_view> files,
                   Purpose purpose = Purpose::kTrainingAndValidation) {
    const testing::TemporaryFolder set;
    for (const std::string_view name : files) set.Write(name, "words");
    std::string names;
    for (const DataFile& file : FindDataFiles({set.path()}, options, {.purpose = purpose})) {
      names += (names.empty() ? "" : " ") + file.path.lexically_relative(set.path()).string() +
               (file.is_validation ? "*" : "");
    }
    return names;
  }

  ReadingOptions options;
  testing::TemporaryFolder folder;
};

TEST_F(DataFiles, WalksAFolderInOrderAndSaysWhatItSkips) {
  for (const char* name : {"in/b.txt", "in/a/z", "in/.hidden", "in/.git/x", "in/run/log.txt",
                           "in/runner.txt", "in/config.json"}) {
    folder.Write(name, "words");
  }
  folder.Write("in/c.JSONL", "{}");
  folder.Write("in/image.png", "\x89PNG\0"sv);
  folder.Write("in/empty.txt", "");
  folder.Write("in/blank.txt", "\xEF\xBB\xBF\r\n");
  std::filesystem::create_directory_symlink("..", folder / "in/a/loop");
  std::filesystem::create_symlink("b.txt", folder / "in/twice");
  std::filesystem::create_symlink("run/log.txt", folder / "in/into_run");
  std::filesystem::create_symlink("self", folder / "in/self");

  ::testing::internal::CaptureStderr();
  EXPECT_THAT(Find("in"), ElementsAre("in/a/z", "in/b.txt", "in/c.JSONL records",
                                      "in/config.json records", "in/runner.txt"));
  EXPECT_THAT(::testing::internal::GetCapturedStderr(),
              ::testing::AllOf(HasSubstr("binary files: 1"), HasSubstr("empty files: 2"),
                               HasSubstr("special files: 1")));
}

TEST_F(DataFiles, LeavesOutWhatValidationHasTaken) {
  folder.Write("in/train.txt", "a");
  const DataFile taken{.path = folder.Write("in/val.txt", "b")};
  EXPECT_THAT(Find("in", {.taken = {taken}}), ElementsAre("in/train.txt"));
}

TEST_F(DataFiles, RecognisesRecordsUnderAnyName) {
  folder.Write("in/a.json", "\n{\"id\": 1, \"text\": \"a\"}");
  folder.Write("in/b.txt", "{\"messages\": []}\n{\"messages\": []}\n");
  folder.Write("in/c.txt", "{\"a\": 1}\nis JSON, but this is prose.");
  folder.Write("in/d.txt", "[\n  {\n    \"text\" : \"a\"\n  }\n]");
  folder.Write("in/e.txt", "Question\tAnswer\na\tb\n");
  folder.Write("in/f.txt", "Question, answer\nand so, a poem\n");
  folder.Write("in/g.csv", "Title\nquestion;answer\na;b\n");
  folder.Write("in/h.csv", "x,y\n1,2\n");
  EXPECT_THAT(Find("in"),
              ElementsAre("in/a.json records", "in/b.txt records", "in/c.txt", "in/d.txt records",
                          "in/e.txt table", "in/f.txt", "in/g.csv table", "in/h.csv table"));
  options.as_text = true;
  EXPECT_THAT(Find("in/h.csv"), ElementsAre("in/h.csv"));
}

TEST_F(DataFiles, LooksInsideCompressionAndEncodings) {
  folder.Write("in/a.csv.gz", testing::Gzipped("x,y\n1,2\n"));
  folder.Write("in/b.zst", testing::ZstdCompressed(R"({"text": "a"})"));
  folder.Write("in/c.txt.xz", testing::XzCompressed("words"));
  folder.Write("in/d.txt", testing::Utf16(u"question\tanswer\r\na\tb\r\n"));
  folder.Write("in/e", "{\"text\": \"caf\xE9\"}");
  EXPECT_THAT(Find("in"), ElementsAre("in/a.csv.gz table", "in/b.zst records", "in/c.txt.xz",
                                      "in/d.txt table", "in/e records"));
}

TEST_F(DataFiles, SplitsAreSplitsInEveryLayout) {
  EXPECT_EQ(Kept({"train.jsonl", "valid.jsonl", "test.jsonl"}), "train.jsonl valid.jsonl*");
  EXPECT_EQ(Kept({"data/train-00000-of-00002.csv", "data/train-00001-of-00002.csv",
                  "data/validation-00000-of-00001-9f3c.csv", "data/test-00000-of-00001.zip"}),
            "data/train-00000-of-00002.csv data/train-00001-of-00002.csv "
            "data/validation-00000-of-00001-9f3c.csv*");
  EXPECT_EQ(Kept({"Train/a.txt", "Dev/a.txt", "Test/deep/a.txt"}), "Dev/a.txt* Train/a.txt");
  EXPECT_EQ(Kept({"wiki.train.raw", "wiki.val.raw", "wiki.test.raw"}),
            "wiki.train.raw wiki.val.raw*");
  EXPECT_EQ(Kept({"train.json", "test_matched.json"}), "train.json");
  EXPECT_EQ(Kept({"train.jsonl", "valid.jsonl", "test.jsonl"}, Purpose::kTraining), "train.jsonl");
  EXPECT_EQ(Kept({"train.jsonl", "valid.jsonl", "test.jsonl"}, Purpose::kTest), "test.jsonl");
  EXPECT_EQ(Kept({"train.jsonl", "valid.jsonl", "more.jsonl"}, Purpose::kTest), "valid.jsonl");
  EXPECT_EQ(Kept({"train.jsonl", "test.jsonl"}, Purpose::kValidation), "test.jsonl");
}

TEST_F(DataFiles, OtherNamesAreNoSplits) {
  EXPECT_EQ(Kept({"train.jsonl", "latest.jsonl", "driving_test.jsonl"}),
            "driving_test.jsonl latest.jsonl train.jsonl");
  EXPECT_EQ(Kept({"a.jsonl", "test.jsonl"}), "a.jsonl test.jsonl");
  EXPECT_EQ(Kept({"train/a.py", "test/a.txt", "train.py", "test.py", "README.md"}),
            "README.md test/a.txt test.py train/a.py train.py");
  EXPECT_EQ(Kept({"training.md", "evaluation.md"}), "evaluation.md training.md");
}

TEST_F(DataFiles, WhatDescribesADataSetIsNotData) {
  EXPECT_EQ(Kept({"a.jsonl", "README.md", "LICENSE", "LICENSE-MIT.txt", "license.jsonl"}),
            "a.jsonl license.jsonl");
  EXPECT_EQ(Kept({"train.txt", "test.txt", "readme.txt"}), "train.txt");
  EXPECT_EQ(Kept({"dataset_dict.json", "a/dataset_info.json", "a/state.json", "a/cache-1f.arrow",
                  "a/b.jsonl", "a/~$c.xlsx"}),
            "a/b.jsonl");
  folder.Write("in/README.md", "---\r\nlicense: mit\r\n---\r\n");
  folder.Write("in/stories.txt", "words");
  EXPECT_THAT(Find("in"), ElementsAre("in/stories.txt"));
  EXPECT_THAT(Find("in/README.md"), ElementsAre("in/README.md"));
}

TEST_F(DataFiles, ExcludesByNamePathOrPattern) {
  options.exclude = {"*.log", "old/", "b/c.txt"};
  EXPECT_EQ(Kept({"a.txt", "a.log", "b/a.log", "b/c.txt", "b/old/d.txt", "c.txt"}), "a.txt c.txt");
}

TEST_F(DataFiles, ADataFileThatCannotBeReadIsAnErrorInAFolderToo) {
  const std::string packed = testing::Gzipped("some words");
  const std::vector<std::array<std::string_view, 3>> cases = {
      {"b.zip", "PK\3\4\0"sv, "unpack"},
      {"b.tar.gz", packed, "unpack"},
      {"b.xls", "\xD0\xCF", ".xlsx"},
      {"b.ods", "PK", ".xlsx"},
      {"b.txt", "h\0i\0"sv, "byte-order mark"},
      {"b.jsonl.gz", std::string_view(packed).substr(0, 15), "cut short"},
      {"b.jsonl.zst", "", "empty"},
      {"b.csv", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
  };
  folder.Write("in/a.txt", "words");
  for (const auto& [name, content, cause] : cases) {
    const std::filesystem::path path = folder.Write(Format("in/{}", name), content);
    options.skip_bad = false;
    EXPECT_THAT([&] { Find("in"); }, FailsWith(name, cause, "--exclude", "--skip-bad"));
    options.skip_bad = true;
    EXPECT_THAT(Find("in"), ElementsAre("in/a.txt"));
    std::filesystem::remove(path);
  }
}

TEST_F(DataFiles, NoFilledSheetIsLeftOutInSilence) {
  if (!testing::HasReaderModules()) GTEST_SKIP() << "this build has no .xlsx module";
  folder.Write("a.xlsx", ReadFile(testing::SourcePath("tests/fixtures/data/sheets.xlsx")));
  ::testing::internal::CaptureStderr();
  EXPECT_THAT(Find("a.xlsx"), ElementsAre("a.xlsx sheet 3"));
  EXPECT_THAT(::testing::internal::GetCapturedStderr(),
              ::testing::ContainsRegex("header: 2, .*\"Notes\".*test split: 1, .*\"test\""));
}

TEST_F(DataFiles, RefusesANamedFileThatIsNotData) {
  const std::vector<std::array<std::string_view, 3>> cases = {
      {"empty.txt", "", "is empty"},
      {"wide.txt", "h\0i\0"sv, "not UTF-8 text"},
      {"text.gz", "\x1F\x8B\x08\0"sv, "gzip"},
      {"in/run/notes.txt", "words", "--out"},
  };
  for (const auto& [name, content, cause] : cases) {
    const std::filesystem::path path = folder.Write(name, content);
    EXPECT_THAT([&] { Find(path.native()); }, FailsWith(name, cause));
  }
  EXPECT_THAT([&] { Find("missing.txt"); }, FailsWith("missing.txt", "no such file"));
  EXPECT_THAT([&] { Find("in"); }, FailsWith("holds no text files"));
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  EXPECT_THAT([&] { Find("pipe"); }, FailsWith("not a regular file"));
}

}  // namespace
}  // namespace lapidary
