#include <array>

#include "tests/ops/fixture.h"

namespace lapidary::testing {
namespace {

constexpr std::array kActivations = {Activation::kGeluTanh, Activation::kSilu, Activation::kSigmoid,
                                     Activation::kIdentity};

using GateTest = OpTest;

// The values are PyTorch's, in fp64. The exact GELU would give -0.0455 first.
TEST_P(GateTest, GivesWorkedValues) {
  GateOp op = {.gate = make().Values(dtype(), 1, {-2, -0.5, 0, 1, 3}),
               .up = make().Values(dtype(), 1, {1, 2, 3, -1, 0.5}),
               .output = make().Uniform(dtype(), 1, 5)};
  ExpectResults(
      op,
      {{"output", {-0.045402305912225, -0.30857198034971, 0, -0.84119199060828, 1.4981813039591}}});
  op.activation = Activation::kSilu;
  ExpectResults(
      op, {{"output", {-0.23840584404424, -0.37754066879815, 0, -0.73105857863, 1.4288611902336}}});
}

TEST_P(GateTest, MatchesReferenceInEveryShape) {
  for (const Activation activation : kActivations) {
    for (const auto [rows, width] : AwkwardShapes()) {
      const GateOp op = make().Gate(rows, width, activation);
      // 1 + tanh cancels for a negative gate, and a few elements may all be such.
      const Tolerance tolerance = {.least_rms = rows * width < 8 ? 0.5 : 0};
      ExpectMatchesReference(op, tolerance);
      ExpectMatchesReference(make().Backward(op), tolerance);
    }
  }
}

TEST_P(GateTest, TheBackwardPassMakesTheOutputInPlaceOrNotAtAll) {
  GateBackwardOp op = make().Backward(make().Gate(5, 70, Activation::kGeluTanh));
  for (const Matrix& output : {op.d_output, Matrix{}}) {
    op.output = output;
    ExpectMatchesReference(op);
  }
}

TEST_P(GateTest, TinyAndHugeGatesStayAccurate) {
  for (const Activation activation : kActivations) {
    for (const double largest : {1e-3, 30.0, 200.0, 3e4}) {
      GateOp op = make().Gate(3, 45, activation);
      op.gate = make().Uniform(dtype(), 3, 45, -largest, largest);
      ExpectMatchesReference(op);
      // All the slopes of a sigmoid may lie below the range of fp32.
      ExpectMatchesReference(make().Backward(op), {.least_rms = 1e-30});
    }
  }
}

TEST_P(GateTest, LargeInputsGiveTheSameOnAnyThreads) {
  const GateOp forward = make().Gate(211, 389, Activation::kGeluTanh);
  for (const AnyOp& op : {AnyOp(forward), AnyOp(make().Backward(forward))}) {
    ExpectMatchesReference(op);
    ExpectSameOnAnyThreads(op);
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, GateTest, ::testing::ValuesIn(EveryDevice()), TestDeviceName);

}  // namespace
}  // namespace lapidary::testing
