#include "train/data/data_files.h"

#include <gmock/gmock.h>
#include <sys/stat.h>

#include <array>
#include <string>
#include <vector>

#include "tests/support/files.h"
#include "tests/support/matchers.h"

namespace lapidary {
namespace {

using namespace std::string_view_literals;
using ::testing::ElementsAre;
using testing::FailsWith;
using ::testing::HasSubstr;

class DataFiles : public ::testing::Test {
 protected:
  std::vector<std::string> Find(std::string_view name, const std::vector<DataFile>& taken = {}) {
    std::vector<std::string> names;
    for (const DataFile& file : FindDataFiles({folder / name}, folder / "in/run", {}, taken)) {
      names.push_back(file.path.lexically_relative(folder.path()).string() +
                      std::array{"", " records", " table"}[static_cast<size_t>(file.format)]);
    }
    return names;
  }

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
  EXPECT_THAT(Find("in"), ElementsAre("in/a/z", "in/b.txt", "in/c.JSONL records", "in/config.json",
                                      "in/runner.txt"));
  EXPECT_THAT(::testing::internal::GetCapturedStderr(),
              ::testing::AllOf(HasSubstr("binary files: 1"), HasSubstr("empty files: 2"),
                               HasSubstr("special files: 1"), HasSubstr("not as records: 1")));
}

TEST_F(DataFiles, LeavesOutWhatValidationHasTaken) {
  folder.Write("in/train.txt", "a");
  const DataFile taken{.path = folder.Write("in/val.txt", "b")};
  EXPECT_THAT(Find("in", {taken}), ElementsAre("in/train.txt"));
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
                          "in/e.txt table", "in/f.txt", "in/g.csv table", "in/h.csv"));
  EXPECT_THAT(Find("in/h.csv"), ElementsAre("in/h.csv table"));
  folder.Write("alone/h.csv", "x,y\n1,2\n");
  EXPECT_THAT(Find("alone"), ElementsAre("alone/h.csv table"));
}

TEST_F(DataFiles, RefusesANamedFileThatIsNotData) {
  const std::vector<std::array<std::string_view, 3>> cases = {
      {"empty.txt", "", "is empty"},
      {"wide.txt", "\xFF\xFEh\0i\0"sv, "not UTF-8 text"},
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
