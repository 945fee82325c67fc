#include <gmock/gmock.h>

#include "tests/support/files.h"
#include "train/watch/run_monitor.h"

namespace lapidary::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

Json Line(int64_t step, double loss) { return {{"step", step}, {"loss", loss}, {"tokens", 10}}; }

// The bytes are those that TensorBoard's own RecordWriter gives.
TEST(EventLogTest, FramesARecordAsTensorBoardDoes) {
  EXPECT_EQ(FrameRecord("opal"), std::string("\x04\x00\x00\x00\x00\x00\x00\x00\x42\x45\x52\x04"
                                             "opal"
                                             "\x08\x50\x89\x1A",
                                             20));
}

TEST(CurveTest, KeepsFewPointsAndTheirMean) {
  Curve curve;
  for (int64_t step = 1; step <= 100001; ++step) curve.Add(step, static_cast<double>(3 * step));
  curve.Add(100002, NAN);
  EXPECT_LE(curve.points().size(), Curve::kMaxPoints);
  EXPECT_GE(curve.points().size(), Curve::kMaxPoints / 2);
  int64_t count = 0;
  for (const Curve::Point& point : curve.points()) {
    EXPECT_NEAR(point.step, static_cast<double>(2 * count + point.count + 1) / 2, 1e-6);
    EXPECT_NEAR(point.value, 3 * point.step, 1e-6);
    EXPECT_LE(point.count, curve.points().front().count);
    count += point.count;
  }
  EXPECT_EQ(count, 100001);
}

TEST(ChartTest, DrawsOnePointAndValuesOfAnySize) {
  for (const double value : {0.0, 3e-300, 2.5, 1e300}) {
    Curve curve;
    curve.Add(1, value);
    for (const bool from_zero : {false, true}) {
      const std::string svg = DrawChart(std::array<const Curve*, 1>{&curve}, 1, from_zero);
      EXPECT_THAT(svg, ::testing::AllOf(HasSubstr("<circle"), Not(HasSubstr("nan")),
                                        Not(HasSubstr("inf"))));
      EXPECT_LT(svg.size(), 3000);
    }
  }
}

TEST(ChartTest, MillionsAreWrittenOutLikeTheTicksBelowThem) {
  Curve curve;
  curve.Add(1, 2e6);
  EXPECT_THAT(DrawChart(std::array<const Curve*, 1>{&curve}, 1, /*from_zero=*/true),
              ::testing::AllOf(HasSubstr(">500000<"), HasSubstr(">1500000<")));
}

TEST(RunMonitorTest, UsersTextStaysText) {
  const TemporaryFolder folder;
  const std::string text = "</td><script>alert('&')</script>\n# [x](y)";
  RunMonitor(folder.path(), {.name = text, .steps = 1, .prompt = text, .settings = {{text, text}}},
             0)
      .Record(Line(1, 2), 1, text);
  const std::string html = ReadFile(folder / "report.html");
  EXPECT_THAT(html, Not(HasSubstr("<script")));
  EXPECT_THAT(html,
              HasSubstr("<th>step 1</th><td>&#60;/td&#62;&#60;script&#62;alert(&#39;&#38;&#39;)"));
  EXPECT_THAT(ReadFile(*std::filesystem::directory_iterator(folder / "tensorboard")),
              HasSubstr("\n    # [x](y)"));
}

TEST(ReportTest, DrawsConfusionsAndQuotesMistakesOnlyOnRequest) {
  Answers answers = {.kind = AnswerKind::kLabel};
  for (int count = 0; count < 7; ++count)
    answers.predictions.push_back(LabelPrediction("private", "<cat>", "dog", {}));
  answers.predictions.push_back(LabelPrediction("private", "dog", "secret", {}));
  const auto page = [&](bool shows_examples) {
    Report report(
        {.steps = 1, .shows_examples = shows_examples, .task_before = {{"task_macro_f1", 0.125}}});
    report.ShowTask(1, ScoreAnswers(answers, 10));
    return report.ToHtml(RunState::kFinished);
  };
  EXPECT_THAT(page(false),
              ::testing::AllOf(HasSubstr("<th>macro-F1</th><td>0.1250</td><td>0.0000</td>"),
                               HasSubstr(R"(x="106" y="72" dy="4" text-anchor="middle">7<)"),
                               HasSubstr(R"(x="134" y="100" dy="4" text-anchor="middle">1<)"),
                               Not(HasSubstr("private")), Not(HasSubstr("secret"))));
  EXPECT_THAT(page(true),
              ::testing::AllOf(HasSubstr("private"), HasSubstr("secret"), Not(HasSubstr("<cat>"))));

  for (int label = 0; label < 500; ++label)
    answers.predictions.push_back(LabelPrediction("", std::to_string(label), "dog", {}));
  EXPECT_THAT(page(false), HasSubstr("the 24 most confused of 502 classes"));
}

TEST(ReportTest, HasNoEmptyColumnOfOtherPredictionsAndHeadsItsFigures) {
  Answers answers = {.kind = AnswerKind::kLabel};
  for (const char* right : {"cat", "dog"})
    answers.predictions.push_back(LabelPrediction("", right, "dog", {}));
  Report report({.steps = 1});
  report.ShowTask(1, ScoreAnswers(answers, 0));
  EXPECT_THAT(report.ToHtml(RunState::kFinished),
              ::testing::AllOf(HasSubstr("Confusions"), Not(HasSubstr("(other)")),
                               HasSubstr("<div class=\"figures\"><table>\n<tr><th>class</th>")));
}

TEST(RunMonitorTest, AResumeShowsWhatAnUnbrokenRunWould) {
  const auto report = [](const TemporaryFolder& folder, int64_t first, int64_t last,
                         double spoilt) {
    RunMonitor monitor(folder.path(), {.steps = 6}, first - 1);
    for (int64_t step = first; step <= last; ++step)
      monitor.Record(Line(step, step > 3 ? spoilt : 7.0), 0.5,
                     std::to_string(step > 3 ? spoilt : 0));
    EXPECT_THAT(ReadFile(folder / "report.html"), HasSubstr("refresh"));
    monitor.WriteReport(RunState::kFinished);
    return ReadFile(folder / "report.html") + ReadFile(folder / "metrics.jsonl");
  };
  const TemporaryFolder broken;
  report(broken, 1, 5, 99);
  broken.Write("metrics.jsonl", ReadFile(broken / "metrics.jsonl") + R"({"step": 6, "lo)");
  const std::string resumed = report(broken, 4, 6, 5);
  EXPECT_EQ(resumed, report(TemporaryFolder(), 1, 6, 5));
  EXPECT_THAT(resumed,
              ::testing::AllOf(HasSubstr("Tokens a second</b> 20<"), Not(HasSubstr("refresh"))));
}

TEST(RunMonitorTest, OnlyTheMetricsMustBeWritable) {
  const TemporaryFolder folder;
  for (const char* blocker : {"tensorboard", "report.html/file", "history.jsonl/file"})
    folder.Write(blocker, "");
  RunMonitor(folder.path(), {.steps = 1}, 0).Record(Line(1, 2), 1, "text");
  EXPECT_EQ(ReadFile(folder / "metrics.jsonl"), ToJsonLine(Line(1, 2)));
}

}  // namespace
}  // namespace lapidary::testing
