#include "tests/train/cli/program.h"
#include "util/format.h"

namespace lapidary::testing {
namespace {

using ::testing::HasSubstr;

TEST_F(ProgramTest, CompareShowsEachRunsResultAndOnlyTheOptionsThatDiffer) {
  const Json first = RunForJson(Train("a") + Words{"--steps", "4", "--lr", "0.001"});
  const Json second = RunForJson(Train("b") + Words{"--steps", "4", "--lr", "0.002"});
  const std::string lines = Run({"compare", "a", "b", "--json"}).out;
  const Json a = ParseJson(lines.substr(0, lines.find('\n')), "a");
  const Json b = ParseJson(lines.substr(lines.find('\n')), "b");
  EXPECT_EQ(a.at("val_loss"), first.at("val_loss"));
  EXPECT_EQ(b.at("val_loss"), second.at("val_loss"));
  EXPECT_EQ(b.at("steps"), 4);
  EXPECT_EQ(b.at("options").at("--lr"), 0.002);
  EXPECT_FALSE(b.at("options").contains("--batch-size"));
  EXPECT_THAT(Run({"compare", "a", "b"}).out, ::testing::ContainsRegex("--lr +0.001 +0.002\n"));
  EXPECT_THAT(Run({"compare", "a", "nowhere"}).err, HasSubstr("nowhere holds no run"));

  for (int time = 0; time < 2; ++time)
    EXPECT_EQ(Run({"compare", "a", "b", "--out", "both.html"}).status, 0);
  EXPECT_THAT(ReadFile(folder_ / "both.html"),
              ::testing::AllOf(HasSubstr(Format(R"(<b class="line1">b</b> {:.4g})",
                                                b.at("val_loss").get<double>())),
                               HasSubstr(R"(<g class="line1"><polyline)"),
                               HasSubstr("<th>--lr</th><td>0.001</td><td>0.002</td>")));
  EXPECT_THAT(Run({"compare", "a", "--out", "a/report.html"}).err,
              HasSubstr("holds something else"));
  EXPECT_EQ(Run({"compare", "a", "--out", "a.csv"}).status, 2);
}

}  // namespace
}  // namespace lapidary::testing
