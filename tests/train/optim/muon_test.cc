#include "train/optim/muon.h"

#include <gtest/gtest.h>

#include "backprop/gradient_check.h"
#include "compression/convert.h"
#include "ops/reference/backend.h"
#include "tests/support/devices.h"
#include "tests/support/files.h"
#include "util/format.h"
#include "util/io/safetensors.h"

namespace lapidary::testing {
namespace {

// The error of what the fixture's three steps add to a matrix, against one of its results.
double ErrorOfThreeSteps(Backend& backend, DType dtype, const std::string& shape,
                         const std::string& result) {
  const SafetensorsFile file(SourcePath("tests/fixtures/muon.safetensors"));
  const auto stored = [&](const std::string& name) {
    return file.tensors().at(shape + "." + name);
  };
  const Matrix start = stored("start");
  Context context(backend, dtype, 8 << 20);
  context.PoisonAllocations();
  const Matrix momentum = context.Allocate(context.wide(), start.rows, start.cols);
  const SgdOp operands = {.gradient = context.AllocateLike(momentum),
                          .squared_norm = context.Allocate(DType::kF64, 1, 1),
                          .master = context.AllocateLike(momentum),
                          .settings = {.learning_rate = 0.02, .weight_decay = 0.3, .max_norm = 30}};
  context.Run(FillOp{.output = momentum});
  context.Upload(start, operands.master);
  for (int step = 0; step < 3; ++step) {
    context.Upload(stored(Format("gradient.{}", step)), operands.gradient);
    context.Run(FillOp{.output = operands.squared_norm});
    context.Run(SumOp{.input = operands.gradient, .total = operands.squared_norm, .squares = true});
    UpdateWithMuon(context, {{{.step = operands, .momentum = momentum}}});
  }

  std::vector<double> actual = context.Download<double>(operands.master);
  std::vector<double> expected(actual.size());
  std::vector<double> before(actual.size());
  ConvertOnHost(stored(result), ViewAs(expected, start.rows, start.cols));
  ConvertOnHost(start, ViewAs(before, start.rows, start.cols));
  for (size_t index = 0; index < actual.size(); ++index) {
    actual[index] -= before[index];
    expected[index] -= before[index];
  }
  const double error = RelativeError(actual, expected);
  ::testing::Test::RecordProperty(shape + "_" + result, Format("{:.1e}", error));
  return error;
}

TEST(MuonTest, TheReferenceAgreesWithASingularValueDecomposition) {
  for (const char* shape : {"wide", "tall"}) {
    EXPECT_LE(ErrorOfThreeSteps(*MakeReferenceBackend(), DType::kF64, shape, "exact"), 1e-10);
  }
}

using DeviceMuonTest = ::testing::TestWithParam<TestDevice>;
INSTANTIATE_TEST_SUITE_P(Devices, DeviceMuonTest, ::testing::ValuesIn(TestDevices()),
                         TestDeviceName);

TEST_P(DeviceMuonTest, AgreesWithFp64AndWithTorch) {
  ThreadPool pool(2);
  const std::unique_ptr<Backend> device = GetParam().make(pool);
  const DType dtype = GetParam().dtype;
  for (const char* shape : {"wide", "tall"}) {
    EXPECT_LE(ErrorOfThreeSteps(*device, dtype, shape, "exact"), DeviceTolerance(dtype)) << shape;
    EXPECT_LE(ErrorOfThreeSteps(*device, dtype, shape, "torch"), 0.05) << shape;
  }
}

}  // namespace
}  // namespace lapidary::testing
