// Attention's two uses of fp8: inputs that were kept in it, and products that may be made in it.

#include "tests/ops/fixture.h"
#include "tests/support/matchers.h"

namespace lapidary::testing {
namespace {

constexpr std::array kGradients = {"d_query", "d_key", "d_value"};

class AttentionFp8Test : public OpTest {
 protected:
  AttentionOp Packed(int64_t head_size) {
    return make().Attention(
        {.queries = {70, 0, 9}, .head_size = head_size, .window = 40, .softcap = 3});
  }
};

TEST_P(AttentionFp8Test, InputsInFp8GiveTheGradientsOfTheirValues) {
  AttentionOp forward = Packed(64);
  std::vector<Matrix> kept;
  for (Matrix* operand : {&forward.query, &forward.key, &forward.value}) {
    kept.push_back(make().Uniform(DType::kFp8, operand->rows, operand->cols));
    *operand = make().Values(dtype(), operand->rows, ValuesOf(kept.back()));
  }
  const AttentionBackwardOp decoded = make().Backward(forward);
  AttentionBackwardOp op = decoded;
  op.query = kept[0];
  op.key = kept[1];
  op.value = kept[2];
  EXPECT_TRUE(Compute(op) == Compute(decoded));
  // The reference decodes without rounding to 16 bits.
  const Results actual = Compute(op);
  const Results expected = RunReference(op);
  for (const char* name : kGradients)
    EXPECT_LT(RelativeError(actual.at(name), expected.at(name)), SizeOf(dtype()) == 2 ? 1e-2 : 1e-5)
        << name;

  op.key = decoded.key;
  EXPECT_THAT([&] { Compute(op); }, FailsWith("key is", "expected fp8"));
}

// A back end either rounds as the reference does, or is exact.
TEST_P(AttentionFp8Test, ProductsInFp8AreRoundedAsStatedOrNotAtAll) {
  AttentionOp forward = Packed(128);
  const AttentionBackwardOp exact = make().Backward(forward);
  forward.settings.fp8 = true;
  AttentionBackwardOp rounded = make().Backward(forward);
  rounded.d_output = exact.d_output;
  const bool rounds = RelativeError(Compute(forward).at("output"), ValuesOf(exact.output)) > 1e-2;
  AttentionBackwardOp op = rounds ? rounded : exact;
  const Results expected = RunReference(op);
  EXPECT_LT(RelativeError(Compute(forward).at("output"), ValuesOf(op.output)), 1e-2);
  op.settings.fp8 = true;
  const Results actual = Compute(op);
  for (const char* name : kGradients) {
    EXPECT_LT(RelativeError(actual.at(name), expected.at(name)), 2e-2) << name;
    const double cost = RelativeError(RunReference(rounded).at(name), RunReference(exact).at(name));
    EXPECT_THAT(cost, ::testing::AllOf(::testing::Gt(0.04), ::testing::Lt(0.12))) << name;
    RecordProperty(name, std::to_string(cost));
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, AttentionFp8Test, ::testing::ValuesIn(EveryDevice()),
                         TestDeviceName);

}  // namespace
}  // namespace lapidary::testing
