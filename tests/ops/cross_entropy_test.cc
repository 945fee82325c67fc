#include <numbers>

#include "tests/ops/fixture.h"

namespace lapidary::testing {
namespace {

class CrossEntropyTest : public OpTest {
 protected:
  // With the gradient apart, in place and absent.
  void CheckEveryForm(CrossEntropyOp op, const Tolerance& tolerance = {}) {
    for (const Matrix& d_logits : {op.d_logits, op.logits, Matrix{}}) {
      op.d_logits = d_logits;
      ExpectMatchesReference(op, tolerance);
    }
  }
};

// The values are PyTorch's, in fp64.
TEST_P(CrossEntropyTest, GivesWorkedValues) {
  CrossEntropyOp op = {.logits = make().Values(dtype(), 2, {1, 2, 3, 6, -6, 0.5}),
                       .targets = make().Indices({0, 2}),
                       .losses = make().Uniform(wide(), 1, 2),
                       .d_logits = make().Uniform(dtype(), 2, 3),
                       .gradient_scale = 0.5};
  ExpectResults(op, {{"losses", {2.4076059644444, 5.5040845624564}},
                     {"d_logits",
                      {-0.45498471341481, 0.1223642355274, 0.33262047788741, 0.49796188401142,
                       3.0595835592296e-06, -0.49796494359498}}});
  op.softcap = 2;
  op.gradient_scale = 1;
  ExpectResults(op, {{"losses", {1.6574226649516, 1.7167946497019}},
                     {"d_logits",
                      {-0.63652746586464, 0.14572553430524, 0.083555782673152, 0.0079452622107942,
                       1.4842979224107e-04, -0.7711496051494}}});
}

TEST_P(CrossEntropyTest, WeightsScaleEachRowsGradientButNotItsLoss) {
  ExpectResults(CrossEntropyOp{.logits = make().Values(dtype(), 3, {1, 1, 2, 2, 3, 3}),
                               .targets = make().Indices({0, 1, 0}),
                               .weights = make().Values(wide(), 1, {3, -1, 0}),
                               .losses = make().Uniform(wide(), 1, 3),
                               .d_logits = make().Uniform(dtype(), 3, 2),
                               .gradient_scale = 2},
                {{"losses", {std::numbers::ln2, std::numbers::ln2, std::numbers::ln2}},
                 {"d_logits", {-3, 3, -1, 1, 0, 0}}});
  for (const double softcap : {0.0, 2.0}) {
    CrossEntropyOp op = make().CrossEntropy(23, 301, softcap);
    op.weights = make().Uniform(wide(), 1, 23, -2, 2);
    CheckEveryForm(op);
  }
}

TEST_P(CrossEntropyTest, MatchesReferenceInEveryShapeUpToThreeTimesTheCap) {
  for (const auto [rows, vocabulary] : AwkwardShapes()) {
    if (vocabulary == 0) continue;
    for (const double softcap : {0.0, 2.0}) {
      // With one entry, the loss and the gradient cancel to nothing.
      CheckEveryForm(make().CrossEntropy(rows, vocabulary, softcap),
                     {.least_rms = vocabulary == 1 ? 0.5 : 0});
    }
  }
}

TEST_P(CrossEntropyTest, GemmasCapIsAccurateForSmallAndSaturatedLogits) {
  CrossEntropyOp op = make().CrossEntropy(23, 301, 30);
  CheckEveryForm(op);
  op.logits = make().Uniform(dtype(), 23, 301);
  CheckEveryForm(op);
}

TEST_P(CrossEntropyTest, LogitsBeyondTheRangeOfExp) {
  CrossEntropyOp op = make().CrossEntropy(9, 77, 0);
  for (const auto& [low, high] : {std::pair(90, 100), {-120, -110}, {-3000, 3000}}) {
    op.logits = make().Uniform(dtype(), 9, 77, low, high);
    CheckEveryForm(op);
  }
}

TEST_P(CrossEntropyTest, TargetsBeyond16BitsSurvive) {
  CrossEntropyOp op = make().CrossEntropy(3, 262144, 0);
  op.targets = make().Indices({65535, 65536, 262143});
  op.d_logits = op.logits;
  EXPECT_TRUE(ResultsAgree(op, Compute(op), RunReference(op)));
}

TEST_P(CrossEntropyTest, ManyRowsGiveTheSameOnAnyThreads) {
  for (const auto [rows, vocabulary] : {Shape{301, 259}, Shape{2, 20011}}) {
    const CrossEntropyOp op = make().CrossEntropy(rows, vocabulary, 2);
    ExpectMatchesReference(op);
    ExpectSameOnAnyThreads(op);
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, CrossEntropyTest, ::testing::ValuesIn(EveryDevice()),
                         TestDeviceName);

}  // namespace
}  // namespace lapidary::testing
