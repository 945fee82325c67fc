#include "util/records/row_writer.h"

#include <gmock/gmock.h>

#include "tests/support/files.h"
#include "tests/support/matchers.h"

namespace lapidary {
namespace {

std::string WrittenRows(std::string_view name, const std::vector<std::string>& columns,
                        const std::vector<OrderedJson>& rows, const TableStyle& style = {}) {
  const testing::TemporaryFolder folder;
  RowWriter writer(folder / name, columns, style);
  for (const OrderedJson& row : rows) writer.Write(row);
  EXPECT_FALSE(std::filesystem::exists(folder / name));
  writer.Commit();
  return ReadFile(folder / name);
}

TEST(RowWriterTest, WritesTheFormatThatTheNameAsksFor) {
  const std::vector<OrderedJson> rows = {{{"z", "say \"hi\",\nthen go"}, {"a", 0.5}, {"more", 1}},
                                         {{"a", {1, true}}},
                                         {{"z", "cut \xC3"}, {"a", nullptr}}};
  EXPECT_EQ(WrittenRows("x.CSV", {"z", "a"}, rows),
            "z,a\n\"say \"\"hi\"\",\nthen go\",0.5\n,\"[1,true]\"\ncut \uFFFD,\n");
  EXPECT_EQ(WrittenRows("x.tsv", {"a", "more"}, rows), "a\tmore\n0.5\t1\n\"[1,true]\"\t\n\t\n");
  EXPECT_EQ(WrittenRows("x.csv", {"more"}, rows), "more\n1\n\"\"\n\"\"\n");
  EXPECT_EQ(WrittenRows("x.jsonl", {"a"}, rows),
            "{\"z\":\"say \\\"hi\\\",\\nthen go\",\"a\":0.5,\"more\":1}\n{\"a\":[1,true]}\n"
            "{\"z\":\"cut \uFFFD\",\"a\":null}\n");
}

TEST(RowWriterTest, SemicolonsBringDecimalCommas) {
  const std::vector<OrderedJson> rows = {{{"a", "1.5|2"}, {"b", -2.5e-7}, {"c", {0.5}}}};
  const auto written = [&](std::string_view name, const TableStyle& style) {
    return WrittenRows(name, {"a", "b", "c"}, rows, style);
  };
  const TableStyle european = {.separator = ';', .has_byte_order_mark = true};
  EXPECT_EQ(written("x.csv", european), "\uFEFFa;b;c\n1.5|2;\"-2,5e-07\";[0.5]\n");
  EXPECT_EQ(written("x.tsv", european), "\uFEFFa\tb\tc\n1.5|2\t-2.5e-07\t[0.5]\n");
  EXPECT_EQ(written("x.jsonl", european), written("x.jsonl", {}));
  EXPECT_EQ(written("x.csv", {.separator = '|', .declares_separator = true}),
            "sep=|\na|b|c\n\"1.5|2\"|-2.5e-07|[0.5]\n");
}

TEST(RowWriterTest, FormulasStayTextAndNumbersStayNumbers) {
  const auto cell = [](const OrderedJson& value) {
    return WrittenRows("x.csv", {"=name"}, {{{"=name", value}}});
  };
  for (const std::string text : {"=1+1", "+A1", "-2+3", "@SUM(A1)", "-inf", "--1", "\uFF1D1"})
    EXPECT_EQ(cell(text), "'=name\n'" + text + "\n");
  for (const std::string text : {"-3.5", "+7", "-1e-05", "-.5", "a=b", "'quoted"})
    EXPECT_EQ(cell(text), "'=name\n" + text + "\n");
  EXPECT_EQ(cell("-1,5"), "'=name\n\"-1,5\"\n");
  EXPECT_EQ(cell(-3.5), "'=name\n-3.5\n");
  EXPECT_EQ(cell("\t=1"), "'=name\n\"'\t=1\"\n");
}

TEST(RowWriterTest, RefusesOtherFormatsAndLeavesNothingUncommitted) {
  const testing::TemporaryFolder folder;
  for (const char* name : {"x.xlsx", "x.parquet", "x.csv.gz"}) {
    EXPECT_THAT([&] { RowWriter(folder / name, {"a"}); },
                testing::FailsWith("end its name in .csv, .tsv or .jsonl"));
  }
  RowWriter(folder / "x.csv", {"a"}).Write({{"a", 1}});
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

}  // namespace
}  // namespace lapidary
