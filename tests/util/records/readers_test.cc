#include <gmock/gmock.h>

#include <fstream>
#include <string>
#include <utility>
#include <vector>

#include "tests/support/encoded_files.h"
#include "tests/support/files.h"
#include "tests/support/fuzz.h"
#include "tests/support/matchers.h"
#include "util/io/json.h"
#include "util/random.h"
#include "util/records/document_reader.h"
#include "util/records/json_reader.h"
#include "util/records/table_reader.h"

namespace lapidary {
namespace {

using ::testing::ElementsAre;
using testing::FailsWith;
using Rows = std::vector<std::vector<std::string>>;

class Readers : public ::testing::Test {
 protected:
  // Quicker than the folder's own, which syncs.
  std::filesystem::path Save(std::string_view content) const {
    std::filesystem::remove(folder / "file");
    std::ofstream(folder / "file", std::ios::binary) << content;
    return folder / "file";
  }

  template <typename Reader>
  Rows ReadAll(Reader reader) {
    Rows rows;
    places.clear();
    while (const std::optional<RawRecord> raw = reader.Next()) {
      places.push_back(raw->place.In("file"));
      rows.emplace_back();
      for (const OrderedJson& value : ParseOrderedJson(raw->json, places.back())) {
        rows.back().push_back(value.is_string() ? value.get<std::string>() : value.dump());
      }
    }
    return rows;
  }

  Rows Table(std::string_view content, const ColumnOptions& options = {}) {
    return ReadAll(TableReader(Save(content), options));
  }
  Rows Objects(std::string_view content) { return ReadAll(JsonReader(Save(content))); }

  testing::TemporaryFolder folder;
  std::vector<std::string> places;
};

TEST_F(Readers, ATableIsTheSameHoweverItWasSaved) {
  const Rows expected = {{"a, b; é", "say \"hi\"\nnow"}, {"c", "5\" d"}};
  const auto with = [](std::string_view pattern) {
    return FormatArguments(pattern,
                           std::make_format_args("\"a, b; é\"", "\"say \"\"hi\"\"\nnow\""));
  };
  for (const std::string& content : {
           with("prompt,response\n{},{}\nc,5\" d\n"),
           with("\xEF\xBB\xBF\"prompt\",\"response\"\n{},{}\n\"c\",\"5\"\" d\""),
           std::string("prompt,response\r\n\"a, b; é\",\"say \"\"hi\"\"\r\nnow\"\r\nc,5\" d\r\n"),
           std::string("prompt,response\r\"a, b; é\",\"say \"\"hi\"\"\rnow\"\rc,5\" d\r"),
           with("prompt;response\n{};{}\nc;5\" d\n"),
           with("sep=;\nprompt;response\n{};{}\nc;5\" d\n"),
           with("prompt\tresponse\na, b; é\t{1}\nc\t5\" d\n"),
           with("\n,\nprompt,response\n\n{},{}\n , \n,,,\nc,5\" d\n\n"),
           with("prompt,response,,\n{},{},,\nc,5\" d,,\n"),
           with("Messages\n\"Support\" log, May\n\nprompt,response\n{},{}\nc,5\" d\n"),
           with("My data;\n;\nfoo;bar\n{};{}\nc;5\" d\n"),
           with(" PROMPT , Response \n{}, {}\nc, 5\" d\n"),
           with("prompt,response\n{},{}\n\xEF\xBB\xBF\"Prompt\",response\nc,5\" d\n"),
           with(",prompt,response\n0,{},{}\n1,c,5\" d\n"),
       }) {
    EXPECT_EQ(Table(content), expected) << content;
  }
}

TEST_F(Readers, ATableKeepsSpacesAndCountsLines) {
  EXPECT_EQ(Table("Title\nin,out\n\"a\nb\", yes \n\nshort", {.prompt = "in", .response = "out"}),
            (Rows{{"a\nb", " yes "}, {"short", ""}}));
  EXPECT_THAT(places, ElementsAre("file line 3", "file line 6"));
  EXPECT_EQ(Table("text\none, two\n\"a \"\"b\"\"\"\n"), (Rows{{"one, two"}, {"a \"b\""}}));
}

TEST_F(Readers, QuotesInTsvMayBeJustText) {
  EXPECT_EQ(Table("question\tanswer\n\"Hi\" she said\t\"No\na\t\"b\" or \"c\"\n\"\tend"),
            (Rows{{"\"Hi\" she said", "\"No"}, {"a", "\"b\" or \"c\""}, {"\"", "end"}}));
}

std::string QuoteIfNeeded(const std::string& cell, char separator) {
  if (cell.find_first_of({'"', '\n', separator}) == std::string::npos) return cell;
  std::string quoted = "\"";
  for (const char byte : cell) quoted.append(byte == '"' ? 2 : 1, byte);
  return quoted + '"';
}

TEST_F(Readers, RandomCellsSurviveQuoting) {
  const std::vector<std::string> pieces = {"a", " ", ",", ";", "\"", "\n", "é", "\\"};
  for (int round = 0; round < 100; ++round) {
    const Random random(round);
    const char separator = ",;\t"[round % 3];
    std::string content = Format("prompt{}response\n", separator);
    Rows rows(4, {"x", ""});
    uint64_t draw = 0;
    for (auto& row : rows) {
      for (std::string& cell : row) {
        while (random.Below(6, draw++) > 0) cell += pieces[random.Below(pieces.size(), draw++)];
        content += QuoteIfNeeded(cell, separator) + (&cell == &row.back() ? '\n' : separator);
      }
    }
    ASSERT_EQ(Table(content), rows) << content;
  }
}

TEST_F(Readers, ABrokenTableGetsItsLineAndCause) {
  const std::vector<std::array<std::string, 3>> cases = {
      {"prompt,response\na,b\n\"c,d\ne,f\n", "line 3", "not closed"},
      {"prompt,response\n\"a,b\nc,d\n\"e, f\",g\n", "line 2", "not closed"},
      {"prompt,response\n\"say \"hi\"\",b\n", "line 2", "twice"},
      {"prompt\tresponse\n\"a\tb\nc\td\n5\"\te\n", "line 2", "not closed"},
      {"prompt,response,\n\"a\n\",b,\nc, or d,e\n", "line 4", "3 cells"},
      {"prompt,response\na,b\nResponse,Prompt\nc,d\n", "line 3", "another order"},
      {"prompt,response,response\na,b,c\n", "line 1", "two columns"},
      {"prompt,response\na,caf\xE9\n", "line 2", "UTF-8"},
      {"prompt,response\n" + std::string(20000, ','), "line 2", "16384 cells"},
      {std::string(20000, 'a') + ",b\nc,d\n", "line 1", "16 KiB"},
  };
  for (const auto& entry : cases) {
    EXPECT_THAT([&] { Table(entry[0]); }, FailsWith("file " + entry[1], entry[2]));
  }
}

TEST_F(Readers, ObjectsAreTheSameHoweverTheyAreLaidOut) {
  for (const char* content : {
           "{\"a\": \"}\\\"\\\\\"}\n{\"a\": [{}]}\n",
           "\xEF\xBB\xBF{\"a\": \"}\\\"\\\\\"}\r\n\r\n\xEF\xBB\xBF{\"a\": [{}]}",
           R"({"a": "}\"\\"}{"a": [{}]})",
           R"([{"a": "}\"\\"}] [] [{"a": [{}]},])",
           "[\n {\n  \"a\": \"}\\\"\\\\\"\n },\n {\n  \"a\": [\n{}]\n }\n]\n",
       }) {
    EXPECT_EQ(Objects(content), (Rows{{"}\"\\"}, {"[{}]"}})) << content;
  }
  EXPECT_THAT(places, ElementsAre("file line 2", "file line 5"));
  Objects("[{},{}]");
  EXPECT_THAT(places, ElementsAre("file line 1", "file line 1, record 2"));
}

TEST_F(Readers, BrokenObjectsGetTheirLineAndCause) {
  EXPECT_THAT([&] { Objects("[{},\n{}"); }, FailsWith("line 2", "cut short"));
  EXPECT_THAT([&] { Objects("{}\n\"text\"\n"); }, FailsWith("line 2", "must be a JSON object"));
  EXPECT_THAT([&] { Objects("{}\n{\"a\": \"b}\n{}"); }, FailsWith("line 2", "not valid JSON"));
  EXPECT_THAT([&] { Objects("{}\n{\"a\": 1\n{}\n{}"); }, FailsWith("line 2", "not valid JSON"));
}

TEST_F(Readers, RefuseARecordPastTheLimit) {
  std::filesystem::resize_file(Save("{"), kMaxRecordBytes + 1);
  EXPECT_THAT([&] { JsonReader(folder / "file").Next(); }, FailsWith("line 1", "64 MiB"));
}

TEST_F(Readers, RefuseACompressedFileThatExpandsWithoutARecord) {
  const std::string blank = testing::ZstdCompressed(std::string(kMaxRecordBytes + 1, ' '));
  EXPECT_THAT([&] { DocumentReader(Save(blank), "@").Next(); }, FailsWith("line 1", "64 MiB"));
  EXPECT_THAT([&] { Objects(testing::ZstdCompressed("{}\n") + blank); },
              FailsWith("line 2", "64 MiB"));
}

TEST_F(Readers, PythonsNumbersAreRead) {
  EXPECT_EQ(
      Objects(R"([{"a": NaN, "b": [{"c": NaN}, -Infinity], "d": "NaN \" NaN", "e": Infinity}])"),
      (Rows{{"null", R"([{"c":null},"-Infinity"])", "NaN \" NaN", "Infinity"}}));
}

// The records that a reader gives if it is asked to go on, with "bad" for each that is not read.
std::vector<std::string> GoingOn(RecordReader&& reader) {
  std::vector<std::string> values;
  while (true) {
    try {
      const std::optional<RawRecord> raw = reader.Next();
      if (!raw) return values;
      values.push_back(ParseOrderedJson(raw->json, "").back());
    } catch (const Error&) {
      values.emplace_back("bad");
    }
  }
}

TEST_F(Readers, ALineCutAnywhereCostsNoOther) {
  const std::string line = R"({"a": [{"b": "\"é"}, 1], "c": "d"})";
  for (size_t size = 1; size < line.size(); ++size) {
    const std::string cut = line.substr(0, size);
    EXPECT_THAT(GoingOn(JsonReader(Save(Format("{0}\n{1}\n{0}\n{1}\n{0}", cut, line)))),
                ElementsAre("bad", "d", "bad", "d", "bad"))
        << cut;
  }
}

TEST_F(Readers, ABadRowCostsNoOther) {
  EXPECT_THAT(GoingOn(TableReader(Save("prompt,response\na,1\n\xA3,2\nb,3,4\n\"c,5\nd,6\n"), {})),
              ElementsAre("1", "bad", "bad", "bad", "6"));
}

TEST_F(Readers, ARecordThatLooksLikeAHeaderIsAmbiguous) {
  const std::string table = "english,german\nhouse,Haus\nquestion,answer\ntree,Baum\n";
  EXPECT_THAT([&] { Table(table); }, FailsWith("line 3", "unclear", "--prompt-column"));
  EXPECT_EQ(Table(table, {.prompt = "english", .response = "german"}).size(), 3);
  EXPECT_THAT([&] { Table("word\na\nb\nc\ntext\nd\n"); }, FailsWith("line 5", "unclear"));
}

TEST_F(Readers, AVeryWideTableGivesTheColumnsThatAreNamed) {
  std::string header;
  std::string row;
  for (int column = 0; column < 3000; ++column) {
    header += Format("dimension_{},", column);
    row += "0.5,";
  }
  const Rows rows = Table(header + "in,out\n" + row + "a,b\n", {.prompt = "in", .response = "out"});
  ASSERT_EQ(rows.size(), 1);
  EXPECT_THAT(std::span(rows[0]).last(2), ElementsAre("a", "b"));
}

TEST_F(Readers, DocumentsEndAtTheSeparatorWhereverABlockEnds) {
  for (const size_t edge : {4096, 65536}) {
    for (size_t size = edge - 12; size <= edge; ++size) {
      const std::string first(size, 'a');
      const std::string text = first + "\r\n<|end|>\r\n\n b\n\nc \n<|end|> \n<|end|>d\n";
      ASSERT_TRUE(ReadAll(DocumentReader(Save(text), "<|end|>")) ==
                  (Rows{{first}, {" b\n\nc "}, {"d"}}))
          << size;
      EXPECT_THAT(places, ElementsAre("file line 1", "file line 4", "file line 8"));
    }
  }
}

TEST_F(Readers, FuzzTables) {
  testing::Fuzz(
      {.samples = {"Title\nprompt,response\n\"a, \"\"b\"\"\nc\",é\nd,e\n",
                   "sep=;\r\n;text;x\r\n0;a;b\r\n", "question\tanswer\n\"a\tb\nc\t\"d\"\n"},
       .words = {"\"", ",", ";", "\t", "\n", "\r", " ", "\xEF\xBB\xBF", "text"},
       .rounds = 500},
      [&](const std::string& content) { Table(content); });
}

TEST_F(Readers, FuzzObjects) {
  testing::Fuzz(
      {.samples = {"[\n{\"a\": \"é\\\"}\"},\n{\"b\": [{}]}\n]", "{\"a\": 1}\n{\"a\": 2}\n"},
       .words = {"\"", "{", "}", "[", "]", "\\", ",", "\n", "{\"a\":"},
       .rounds = 500},
      [&](const std::string& content) { Objects(content); });
}

}  // namespace
}  // namespace lapidary
