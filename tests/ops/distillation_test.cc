#include <cmath>
#include <span>

#include "tests/ops/fixture.h"

namespace lapidary::testing {
namespace {

class DistillationTest : public OpTest {
 protected:
  // With the gradient apart, in place and absent.
  void CheckEveryForm(DistillationOp op, const Tolerance& tolerance = {}) {
    for (const Matrix& d_logits : {op.d_logits, op.logits, Matrix{}}) {
      op.d_logits = d_logits;
      ExpectMatchesReference(op, tolerance);
    }
  }

  static std::vector<double> RowOf(const Results& results, DistillationOp::Result row) {
    const std::span all(results.at("results"));
    const size_t count = all.size() / DistillationOp::kResults;
    const std::span own = all.subspan(row * count, count);
    return {own.begin(), own.end()};
  }
};

// The values are PyTorch's, in fp64. The teacher lacks the second row's target.
TEST_P(DistillationTest, GivesWorkedValues) {
  ExpectResults(DistillationOp{.logits = make().Values(dtype(), 2, {1, 2, 3, 6, -6, 0.5}),
                               .teacher_logits = make().Values(dtype(), 2, {0.5, -1, 4, 1}),
                               .targets = make().Indices({0, 2}),
                               .results = make().Uniform(wide(), DistillationOp::kResults, 2),
                               .d_logits = make().Uniform(dtype(), 2, 3),
                               .softcap = 2,
                               .teacher_softcap = 3,
                               .teacher_weight = 0.25,
                               .temperature = 2,
                               .gradient_scale = 0.5},
                {{"results",
                  {1.8776115300041, 1.7553322106871, 1.6574226649516, 1.7167946497019,
                   0.63454453129039, 0.46773622341064, 0, 1}},
                 {"d_logits",
                  {-0.32104321083744, 0.056763259893792, 0.049343847051877, 0.0027986174557732,
                   -0.00048750436356376, -0.22019789582363}}});
}

TEST_P(DistillationTest, MatchesReferenceInEveryShapeWithAWholeOrANarrowerTeacher) {
  for (const auto [rows, vocabulary] : AwkwardShapes()) {
    if (vocabulary == 0) continue;
    // With one entry, the loss and the gradient cancel to nothing.
    const Tolerance tolerance = {.least_rms = vocabulary == 1 ? 0.5 : 0};
    // The first row's target is the last entry, which the second teacher lacks.
    const int64_t few = std::min<int64_t>(rows, 5);
    CheckEveryForm(make().Distillation(few, vocabulary, vocabulary, 0), tolerance);
    CheckEveryForm(make().Distillation(few, vocabulary, make().Between(1, vocabulary), 2),
                   tolerance);
  }
}

TEST_P(DistillationTest, EachSettingActsAlone) {
  for (const auto& [setting, value] : {std::pair(&DistillationOp::softcap, 30.0),
                                       {&DistillationOp::teacher_softcap, 2.0},
                                       {&DistillationOp::teacher_weight, 0.0},
                                       {&DistillationOp::teacher_weight, 1.0},
                                       {&DistillationOp::temperature, 1.0},
                                       {&DistillationOp::temperature, 0.25}}) {
    DistillationOp op = make().Distillation(3, 304, 296, 0);  // In whole chunks on a GPU.
    op.*setting = value;
    CheckEveryForm(op);
  }
}

TEST_P(DistillationTest, LogitsBeyondTheRangeOfExp) {
  DistillationOp op = make().Distillation(4, 77, 70, 0);
  for (const auto& [low, high] : {std::pair(190, 200), {-220, -210}, {-3000, 3000}}) {
    op.logits = make().Uniform(dtype(), 4, 77, low, high);
    op.teacher_logits = make().Uniform(dtype(), 4, 70, -high, -low);
    CheckEveryForm(op);
  }
}

TEST_P(DistillationTest, AModelThatTeachesItselfHasNothingToLearn) {
  DistillationOp op = make().Distillation(5, 301, 301, 2);
  op.teacher_logits = op.logits;
  op.teacher_softcap = op.softcap;
  op.teacher_weight = 1;
  const Results results = Compute(op);
  const auto all_near_zero = ::testing::Each(::testing::DoubleNear(0, 1e-7));
  EXPECT_THAT(RowOf(results, DistillationOp::kDivergence), all_near_zero);
  EXPECT_THAT(RowOf(results, DistillationOp::kLoss), all_near_zero);
  EXPECT_THAT(RowOf(results, DistillationOp::kAgreement), ::testing::Each(1));
  EXPECT_THAT(results.at("d_logits"), all_near_zero);
}

TEST_P(DistillationTest, AgreementNeedsAnEntryThatIsTheLargestOfBoth) {
  DistillationOp op = make().Distillation(5, 3, 2, 0);
  op.logits = make().Values(dtype(), 5, {1, 2, 0, 2, 1, 0, 1, 2, 3, 2, 2, 0, -2, -1, 0});
  op.teacher_logits = make().Values(dtype(), 5, {3, 4, 3, 4, 3, 4, 3, 4, 0, -1});
  EXPECT_THAT(RowOf(Compute(op), DistillationOp::kAgreement),
              ::testing::ElementsAre(1, 0, 0, 1, 0));
}

TEST_P(DistillationTest, SpareColumnsChangeNothing) {
  constexpr int64_t kShared = 13;
  constexpr int64_t kPadded = 24;
  DistillationOp op = make().Distillation(1, kShared, kShared, 0);
  Results expected = RunReference(op);
  const auto padded = [&](const Matrix& logits, double spare) {
    std::vector<double> values = ValuesOf(logits);
    values.resize(kPadded, spare);
    return make().Values(dtype(), 1, values);
  };
  // The teacher's are never read, and the student's take no probability.
  op.teacher_logits = padded(op.teacher_logits, 6e4).Cols(0, kShared);
  op.logits = padded(op.logits, -6e4);
  op.d_logits = op.logits;
  expected.at("d_logits").resize(kPadded);
  ExpectResults(op, expected);
}

TEST_P(DistillationTest, ManyRowsOrLongOnesGiveTheSameOnAnyThreads) {
  for (const auto [rows, vocabulary] : {Shape{67, 259}, Shape{2, 66001}}) {
    const DistillationOp op = make().Distillation(rows, vocabulary, vocabulary - 64, 2);
    EXPECT_TRUE(ResultsAgree(op, Compute(op), RunReference(op)));
    ExpectSameOnAnyThreads(op);
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, DistillationTest, ::testing::ValuesIn(EveryDevice()),
                         TestDeviceName);

}  // namespace
}  // namespace lapidary::testing
