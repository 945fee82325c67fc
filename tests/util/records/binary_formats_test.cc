#include "util/records/binary_formats.h"

#include <gmock/gmock.h>

#include "tests/support/encoded_files.h"
#include "tests/support/files.h"
#include "tests/support/fuzz.h"
#include "tests/support/matchers.h"
#include "util/io/json.h"
#include "util/records/json_reader.h"
#include "util/records/table_reader.h"

// scripts/fixtures/make_data_fixtures.py wrote the files.
namespace lapidary {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using testing::FailsWith;

class BinaryFormats : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!testing::HasReaderModules()) GTEST_SKIP() << "this build has no Parquet or .xlsx module";
  }

  static fs::path Fixture(std::string_view name) {
    return testing::SourcePath("tests/fixtures/data") / name;
  }

  std::vector<std::string> ReadAll(RecordReader&& reader) {
    std::vector<std::string> records;
    while (const std::optional<RawRecord> raw = reader.Next()) {
      last_place = raw->place.In("file");
      records.push_back(ParseOrderedJson(raw->json, last_place).dump());
    }
    return records;
  }
  std::vector<std::string> Arrow(const fs::path& path, bool names_labels = true) {
    return ReadAll(std::move(*OpenArrow(path, path.extension() == ".parquet", {}, names_labels)));
  }
  std::vector<std::string> Sheet(const fs::path& path, int32_t sheet = 1) {
    return ReadAll(TableReader(path, {}, sheet));
  }

  testing::TemporaryFolder folder;
  std::string last_place;
};

TEST_F(BinaryFormats, NestedColumnsAreTheRecordsThatWereSaved) {
  const std::vector<std::string> expected = ReadAll(JsonReader(Fixture("chats.jsonl")));
  ASSERT_EQ(expected.size(), 7);
  for (const char* name : {"chats-snappy.parquet", "chats-gzip.parquet", "chats-zstd.parquet",
                           "chats.arrow", "chats.feather"}) {
    EXPECT_EQ(Arrow(Fixture(name)), expected) << name;
    EXPECT_EQ(last_place, "file row 7");
  }
}

TEST_F(BinaryFormats, LabelsHaveTheirNamesAndJsonItsValue) {
  EXPECT_THAT(Arrow(Fixture("labels.parquet")),
              ElementsAre(R"({"label":"yes","tags":["yes","no"],"extra":{"a":[1,null]}})",
                          R"({"label":null,"tags":[],"extra":"b"})"));
  EXPECT_THAT(Arrow(Fixture("labels.parquet"), /*names_labels=*/false).front(),
              ::testing::StartsWith(R"({"label":1,"tags":[1,0],)"));
}

TEST_F(BinaryFormats, EachTypeHasItsUsualTextAndEmbeddingsAreNotRead) {
  EXPECT_THAT(Arrow(Fixture("types.parquet")),
              ElementsAre(R"({"category":"opal","large":"jade","response":"stored as bytes",)"
                          R"("image":{"bytes":{"bytes":4}},"single":0.1,"whole":12.0,)"
                          R"("missing":null,"price":"2.50","day":"2024-03-01",)"
                          R"("moment":"2024-03-01 14:30:00","map":{"k":true}})"));
}

TEST_F(BinaryFormats, ACutFileIsRefusedWhereverItEnds) {
  for (const std::string name : {"chats-zstd.parquet", "chats.arrow", "chats.feather"}) {
    const std::string whole = ReadFile(Fixture(name));
    for (size_t size = 0; size + 8 < whole.size(); size += 8) {
      EXPECT_THAT([&] { Arrow(folder.Write(name, whole.substr(0, size))); },
                  FailsWith(name, "cannot be read as"))
          << size;
    }
  }
  const std::string workbook = ReadFile(Fixture("cells.xlsx"));
  EXPECT_THAT([&] { Sheet(folder.Write("a.xlsx", workbook.substr(0, workbook.size() / 2))); },
              FailsWith("a.xlsx", "cut short"));
}

TEST_F(BinaryFormats, ARecordThatExpandsPastTheLimitIsRefused) {
  EXPECT_THAT([&] { Arrow(Fixture("long.parquet")); }, FailsWith("long.parquet", "64 MiB"));
  EXPECT_THAT([&] { Sheet(Fixture("long.xlsx")); }, FailsWith("long.xlsx", "64 MiB"));
}

TEST_F(BinaryFormats, ACellIsWhatWasTypedIntoIt) {
  std::vector<std::pair<std::string, std::string>> cells;
  for (const std::string& record : Sheet(Fixture("cells.xlsx"))) {
    const Json object = Json::parse(record);
    EXPECT_EQ(object.size(), 2);
    cells.emplace_back(object.at("question"), object.at("answer"));
  }
  const decltype(cells) expected = {{"integer", "12"},
                                    {"sum", "0.3"},
                                    {"money", "1234.5"},
                                    {"percent", "7%"},
                                    {"code", "02134"},
                                    {"date", "2024-03-01"},
                                    {"moment", "2024-03-01 14:30:00"},
                                    {"time", "14:30:00"},
                                    {"duration", "30:00:00"},
                                    {"truth", "TRUE"},
                                    {"text", " Salt & \"pepper\"\n<both> _x0041_"},
                                    {"rich", "2.5"},
                                    {"error", ""}};
  EXPECT_EQ(cells, expected);
  EXPECT_EQ(last_place, "file sheet 1 row 21");
  EXPECT_THAT(Sheet(Fixture("inline.xlsx")),
              ElementsAre(R"({"question":"Eggs in a dozen?","answer":"12"})"));
}

TEST_F(BinaryFormats, AWorkbookHasItsOwnSheetsAndCalendar) {
  const std::vector<lapidary::Sheet> sheets = ListSheets(Fixture("sheets.xlsx"));
  ASSERT_EQ(sheets.size(), 5);
  EXPECT_EQ(sheets[3].name, "test");
  EXPECT_TRUE(!sheets[3].is_hidden && sheets[4].is_hidden);
  EXPECT_THAT(Sheet(Fixture("sheets.xlsx"), 4),
              ElementsAre(R"({"prompt":"test","completion":"2024-03-01"})"));
  EXPECT_THAT([&] { Sheet(Fixture("formula.xlsx"), 3); },
              FailsWith("sheet 3 row 3", "no saved value"));
  EXPECT_THAT([&] { Sheet(Fixture("uncalculated.xlsx")); }, FailsWith("row 2", "no saved value"));
}

TEST_F(BinaryFormats, Fuzz) {
  for (const std::string name : {"chats-snappy.parquet", "chats.arrow", "cells.xlsx"}) {
    testing::Fuzz({.samples = {ReadFile(Fixture(name))}, .words = {"\xFF", "\x01"}, .rounds = 300},
                  [&](const std::string& content) {
                    const fs::path path = folder.Write(name, content);
                    name.ends_with(".xlsx") ? Sheet(path) : Arrow(path);
                  });
  }
}

}  // namespace
}  // namespace lapidary
