#include "tests/ops/fixture.h"

namespace lapidary::testing {
namespace {

using ConvolutionTest = OpTest;

TEST_P(ConvolutionTest, GivesWorkedValuesAndStopsAtADocumentsStart) {
  const ConvolutionOp op = {.input = make().Values(dtype(), 5, {1, 2, 3, 4, 5}),
                            .weight = make().Values(wide(), 1, {16, 4, 1}),
                            .bias = make().Values(dtype(), 1, {0.5}),
                            .positions = make().Indices({0, 1, 2, 0, 1}),
                            .output = make().Uniform(dtype(), 5, 1)};
  ExpectResults(op, {{"output", {1.5, 6.5, 27.5, 4.5, 21.5}}});
}

TEST_P(ConvolutionTest, MatchesReferenceInEveryForm) {
  for (int64_t taps = 1; taps <= kMaxTaps; ++taps) {
    for (const int64_t channels : {3, 16, 133}) {
      ConvolutionOp op = make().Convolution({31, 1, 2, 0, 37}, channels, taps);
      op.silu = make().Coin();
      if (make().Coin()) op.bias = {};
      ExpectMatchesReference(op);
      ConvolutionBackwardOp backward = make().Backward(op);
      if (channels == 16) backward.d_weight = {};
      ExpectMatchesReference(backward);
    }
  }
}

TEST_P(ConvolutionTest, NoRowsAndAFirstRowWithALatePosition) {
  ExpectMatchesReference(make().Backward(make().Convolution({}, 5, 4)));
  ConvolutionOp op = make().Convolution({3}, 40, 4);
  op.positions = make().Indices({7, 8, 9});
  ExpectMatchesReference(op);
  ExpectMatchesReference(make().Backward(op));
}

TEST_P(ConvolutionTest, ManyRowsGiveTheSameOnAnyThreads) {
  const ConvolutionOp forward = make().Convolution({150, 61}, 40, 4);
  for (const AnyOp& op : {AnyOp(forward), AnyOp(make().Backward(forward))}) {
    ExpectMatchesReference(op);
    ExpectSameOnAnyThreads(op);
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, ConvolutionTest, ::testing::ValuesIn(EveryDevice()),
                         TestDeviceName);

}  // namespace
}  // namespace lapidary::testing
