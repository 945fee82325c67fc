#include <array>
#include <cmath>

#include "ops/context.h"
#include "tests/ops/fixture.h"

namespace lapidary::testing {
namespace {

using ::testing::DoubleNear;
using ::testing::Each;
using ::testing::Pointwise;

enum class Optimizer : uint8_t { kAdamW, kSgd };

// Weights that stay on the device over whole steps, each of which takes the norm, updates and
// counts.
class Training {
 public:
  Training(Backend& backend, DType dtype, Optimizer optimizer, const std::vector<double>& weights,
           const UpdateSettings& settings)
      : context_(backend, dtype, 1 << 20), optimizer_(optimizer) {
    const auto zeros = [&](DType type, int64_t cols) {
      const Matrix matrix = context_.Allocate(type, 1, cols);
      context_.Upload(HostMatrix(type, 1, cols).view(), matrix);
      return matrix;
    };
    const int64_t size = std::ssize(weights);
    op_ = {.gradient = zeros(Wide(dtype), size),
           .squared_norm = zeros(DType::kF64, 1),
           .update_count = zeros(DType::kF64, 1),
           .master = zeros(Wide(dtype), size),
           .mean = zeros(Wide(dtype), size),
           .variance = zeros(Wide(dtype), size),
           .rounded = zeros(dtype, size),
           .settings = settings};
    context_.Upload(ViewAs(weights, 1, size), op_.master);
  }

  // Returns the master weights.
  std::vector<double> Step(const std::vector<double>& gradient) {
    context_.Upload(ViewAs(gradient, 1, op_.gradient.cols), op_.gradient);
    context_.Upload(HostMatrix(DType::kF64, 1, 1).view(), op_.squared_norm);
    context_.Run(SumOp{.input = op_.gradient, .total = op_.squared_norm, .squares = true});
    if (optimizer_ == Optimizer::kAdamW) {
      context_.Run(op_);
    } else {
      context_.Run(SgdOp{.gradient = op_.gradient,
                         .squared_norm = op_.squared_norm,
                         .master = op_.master,
                         .rounded = op_.rounded,
                         .settings = op_.settings});
    }
    context_.Run(CountUpdateOp{.squared_norm = op_.squared_norm, .update_count = op_.update_count});
    return context_.Download<double>(op_.master);
  }

 private:
  Context context_;
  Optimizer optimizer_;
  AdamWOp op_;
};

class UpdateTest : public OpTest {
 protected:
  // Only the second gradient is clipped.
  void ExpectThreeSteps(Optimizer optimizer, const std::array<std::vector<double>, 3>& expected) {
    Training training(backend(), dtype(), optimizer, {1, -2},
                      {.learning_rate = 0.1, .weight_decay = 0.5, .max_norm = 1});
    const auto near = DoubleNear(dtype() == DType::kF64 ? 1e-12 : 1e-6);
    EXPECT_THAT(training.Step({0.5, -0.25}), Pointwise(near, expected[0]));
    EXPECT_THAT(training.Step({3, 4}), Pointwise(near, expected[1]));
    EXPECT_THAT(training.Step({-0.125, 0.5}), Pointwise(near, expected[2]));
  }

  template <typename Op>
  void CheckEveryForm(Op op) {
    for (const DType rounded : NarrowAndWide()) {
      op.rounded = make().Uniform(rounded, op.master.rows, op.master.cols);
      ExpectMatchesReference(op);
    }
    op.rounded = {};
    ExpectMatchesReference(op);
    op.squared_norm = make().Scalar(0.5);  // Below max_norm.
    ExpectMatchesReference(op);
    op.squared_norm = make().Scalar(100);
    op.settings.max_norm = 0;
    ExpectMatchesReference(op);
  }
};

// The values are those of PyTorch's optimizers and clip_grad_norm_, in fp64.
TEST_P(UpdateTest, ThreeStepsGiveWorkedValues) {
  ExpectThreeSteps(Optimizer::kAdamW, {{{0.850000002, -1.800000004},
                                        {0.70766472108639, -1.7605331628643},
                                        {0.60536548103232, -1.7388209817882}}});
  ExpectThreeSteps(Optimizer::kSgd,
                   {{{0.9, -1.875}, {0.795000012, -1.861249984}, {0.7677500114, -1.8181874848}}});
}

TEST_P(UpdateTest, AThousandSmallUpdatesAddUp) {
  for (const Optimizer optimizer : {Optimizer::kAdamW, Optimizer::kSgd}) {
    Training training(backend(), dtype(), optimizer, {1}, {.learning_rate = 1e-5});
    for (int step = 1; step < 1000; ++step) training.Step({1});
    // Each step can lose half of fp32's 6e-8.
    EXPECT_THAT(training.Step({1}), Each(DoubleNear(0.99, 3e-5)));
  }
}

TEST_P(UpdateTest, MatchesReferenceInEveryShapeAndForm) {
  for (const auto [rows, cols] : AwkwardShapes()) {
    CheckEveryForm(make().AdamW(rows, cols));
    CheckEveryForm(make().Sgd(rows, cols));
    ExpectMatchesReference(make().Momentum(rows, cols));
  }
}

// In fp32, 1 - 0.999 is wrong in its fifth digit.
TEST_P(UpdateTest, BetasNearOneKeepTheirDigitsEarlyAndLate) {
  AdamWOp op = make().AdamW(3, 37);
  op.master = make().Uniform(wide(), 3, 37, 0, 0);
  op.variance = make().Uniform(wide(), 3, 37, 0, 1e-6);
  op.beta2 = 0.9999;
  for (const double count : {0.0, 1.0, 5e3, 1e7}) {
    op.update_count = make().Scalar(count);
    ExpectMatchesReference(op);
  }
}

TEST_P(UpdateTest, AZeroGradientOnlyDecays) {
  Training training(backend(), dtype(), Optimizer::kAdamW, {2, -4},
                    {.learning_rate = 0.5, .weight_decay = 0.5, .max_norm = 1});
  EXPECT_EQ(training.Step({0, 0}), (std::vector{1.5, -3.0}));
}

// A resumed run rounds the saved master weights, and must get the same bits.
TEST_P(UpdateTest, TheCopyIsExactlyTheRoundedMaster) {
  for (const AnyOp& op : {AnyOp(make().AdamW(9, 203)), AnyOp(make().Sgd(9, 203))}) {
    const Results results = Compute(op);
    EXPECT_EQ(results.at("rounded"), ValuesOf(make().Values(dtype(), 9, results.at("master"))));
  }
}

TEST_P(UpdateTest, ANonFiniteNormChangesNothing) {
  for (const double norm : {NAN, INFINITY}) {
    for (AnyOp op : std::vector<AnyOp>{
             make().AdamW(5, 37), make().Sgd(5, 37), make().Momentum(5, 37),
             CountUpdateOp{.squared_norm = make().Scalar(0), .update_count = make().Scalar(3)}}) {
      Results before;
      for (const auto& [name, matrix, access] : OperandsOf(op)) {
        if (name == "squared_norm") *matrix = make().Scalar(norm);
        if (access != Access::kRead) before[name] = ValuesOf(*matrix);
      }
      EXPECT_TRUE(Compute(op) == before) << NameOf(op);
    }
  }
}

// Its root is finite in fp32 too, so clipping rescues the step.
TEST_P(UpdateTest, ASquaredNormBeyondFp32StillCounts) {
  SgdOp op = make().Sgd(2, 19);
  op.gradient = make().Uniform(wide(), 2, 19, -1e25, 1e25);
  op.squared_norm = make().Scalar(1e50);
  ExpectMatchesReference(op);
  ExpectResults(CountUpdateOp{.squared_norm = op.squared_norm, .update_count = make().Scalar(3)},
                {{"update_count", {4}}});
}

TEST_P(UpdateTest, LargeTensorsGiveTheSameOnAnyThreads) {
  for (const AnyOp& op : {AnyOp(make().AdamW(211, 389)), AnyOp(make().Sgd(1, 70001))}) {
    ExpectMatchesReference(op);
    ExpectSameOnAnyThreads(op);
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, UpdateTest, ::testing::ValuesIn(EveryDevice()), TestDeviceName);

}  // namespace
}  // namespace lapidary::testing
