// Which of a run's products use integers, and what a resume makes of that.

#include <optional>
#include <set>

#include "tests/support/wrapped_backend.h"
#include "tests/train/pretrain_fixture.h"

namespace lapidary::testing {
namespace {

using ::testing::ElementsAre;

class ArithmeticTest : public PretrainTest {
 protected:
  // Runs on a device that prefers fp32, and notes the integers of the products that meet `matches`.
  std::set<std::optional<DType>> IntegersOf(const std::function<bool(const MatmulOp&)>& matches,
                                            bool has_integers = true) {
    std::set<std::optional<DType>> found;
    make_backend_ = [&](ThreadPool& pool) {
      auto backend = std::make_unique<WrappedBackend>(MakeCpuBackend(pool));
      backend->traits.preferred_dtype = DType::kF32;
      backend->traits.has_int16 = backend->traits.has_int8 = has_integers;
      backend->around = [&](const AnyOp& op, const std::function<void()>& execute) {
        const auto* const product = std::get_if<MatmulOp>(&op);
        if (product != nullptr && matches(*product)) found.insert(product->integers);
        is_updating_ = std::holds_alternative<MomentumOp>(op) ||
                       (is_updating_ && !std::holds_alternative<CountUpdateOp>(op));
        execute();
      };
      return backend;
    };
    Run();
    return found;
  }

  bool IsGradient(const MatmulOp& op) const { return op.transpose_a && !is_updating_; }
  // Only the vocabulary has room for every byte.
  static bool IsHeads(const MatmulOp& gradient) { return gradient.c.rows > 256; }

  void Lengthen() {
    options_.hyperparameters.steps = options_.hyperparameters.steps.value_or(0) + 1;
  }

  bool is_updating_ = false;
};

TEST_F(ArithmeticTest, Int8MakesGradientsButNoUpdateValidationOrSmallHead) {
  options_.dtype = DType::kInt8;
  options_.hyperparameters.optimizer.rule = OptimizerOptions::Rule::kMuon;
  EXPECT_THAT(IntegersOf([&](const MatmulOp& op) { return IsGradient(op) && !IsHeads(op); }),
              ElementsAre(DType::kInt8));
  Lengthen();
  EXPECT_THAT(IntegersOf([&](const MatmulOp& /*op*/) { return is_updating_; }),
              ElementsAre(std::nullopt));
  Lengthen();
  EXPECT_THAT(IntegersOf([&](const MatmulOp& op) { return IsGradient(op) && IsHeads(op); }),
              ElementsAre(std::nullopt));
  // A finished run only validates.
  EXPECT_THAT(IntegersOf([](const MatmulOp& /*op*/) { return true; }), ElementsAre(std::nullopt));
}

TEST_F(ArithmeticTest, AResumeKeepsItsIntegersWhereTheDeviceHasThem) {
  const auto is_gradient = [&](const MatmulOp& op) { return IsGradient(op) && !IsHeads(op); };
  for (const DType dtype : {DType::kInt16, DType::kInt8}) {
    options_.out = folder_ / std::string(Name(dtype));
    options_.dtype = dtype;
    IntegersOf(is_gradient);
    options_.dtype.reset();
    Lengthen();
    EXPECT_THAT(IntegersOf(is_gradient), ElementsAre(dtype));
    Lengthen();
    EXPECT_THAT(IntegersOf(is_gradient, /*has_integers=*/false), ElementsAre(std::nullopt));
    Lengthen();
    EXPECT_THAT(IntegersOf(is_gradient), ElementsAre(dtype));
  }
}

TEST_F(ArithmeticTest, Fp32IsExactWhereTheOtherTypesMayBeSparse) {
  const auto is_sparse = [](const MatmulOp& op) { return op.sparse_error > 0; };
  EXPECT_THAT(IntegersOf(is_sparse), ElementsAre());
  options_.dtype = DType::kInt16;
  Lengthen();
  EXPECT_THAT(IntegersOf(is_sparse), ElementsAre(DType::kInt16));
}

}  // namespace
}  // namespace lapidary::testing
