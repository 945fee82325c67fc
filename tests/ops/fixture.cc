#include "tests/ops/fixture.h"

#include <algorithm>
#include <bit>

#include "ops/cuda/backend.h"
#include "ops/reference/backend.h"

namespace lapidary::testing {

std::vector<TestDevice> EveryDevice() {
  std::vector<TestDevice> devices = TestDevices();
  devices.insert(devices.begin(),
                 {.name = "reference", .dtype = DType::kF64, .make = [](ThreadPool& /*pool*/) {
                    return MakeReferenceBackend();
                  }});
  if (HasGpu()) devices.push_back(CudaDevice(DType::kF16));  // For ops, but never for a model.
  return devices;
}

OpTest::OpTest() : maker_(dtype()), pool_(1), backend_(GetParam().make(pool_)) {}

OpTest::~OpTest() = default;

std::vector<DType> OpTest::NarrowAndWide() {
  if (dtype() == wide()) return {dtype()};
  return {dtype(), wide()};
}

std::vector<Shape> OpTest::AwkwardShapes() {
  std::vector<Shape> shapes = {{0, 0}, {0, 5},  {5, 0},  {1, 1},  {7, 1},  {1, 7},
                               {3, 8}, {2, 17}, {5, 31}, {4, 64}, {3, 65}, {2, 1153}};
  for (int i = 0; i < 6; ++i) shapes.push_back({make().Between(1, 40), make().Between(1, 200)});
  return shapes;
}

bool OpTest::RoundsTwice(const AnyOp& op) const {
  const auto* const product = std::get_if<MatmulOp>(&op);
  return product != nullptr && product->bias.present() && backend_->Traits().is_gpu;
}

void OpTest::ExpectMatchesReference(const AnyOp& op, const Tolerance& tolerance) {
  const Results expected = RunReference(op);
  for (const auto& [layout, name] :
       {std::pair(Layout::kDense, "dense"), std::pair(Layout::kAligned, "aligned slices"),
        std::pair(Layout::kUnaligned, "unaligned slices")}) {
    ASSERT_TRUE(ResultsAgree(op, RunOp(backend(), op, layout), expected, tolerance)) << name;
  }
}

void OpTest::ExpectSameOnAnyThreads(const AnyOp& op) {
  const auto bits = [](double value) { return std::bit_cast<uint64_t>(value); };
  const Results expected = Compute(op);
  for (const int threads : {2, 5}) {
    ThreadPool pool(threads);
    for (const auto& [name, values] : RunOp(*GetParam().make(pool), op)) {
      EXPECT_TRUE(std::ranges::equal(values, expected.at(name), {}, bits, bits))
          << name << " differs on " << threads << " threads in " << Describe(op);
    }
  }
}

void OpTest::ExpectResults(const AnyOp& op, const Results& expected, const Tolerance& tolerance) {
  const Results actual = Compute(op);
  for (const auto& [name, values] : actual) ASSERT_EQ(values.size(), expected.at(name).size());
  EXPECT_TRUE(ResultsAgree(op, actual, expected, tolerance));
}

}  // namespace lapidary::testing
