#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "ops/backend.h"
#include "util/thread_pool.h"

namespace lapidary::testing {

// A fast back end, and the type of matmul inputs to test it in.
struct TestDevice {
  std::string name;  // Such as AVX2_fp32.
  DType dtype;
  std::function<std::unique_ptr<Backend>(ThreadPool&)> make;
};

TestDevice CudaDevice(DType dtype);

// All that this machine can run. A back end added here gets every suite that is instantiated as
//   INSTANTIATE_TEST_SUITE_P(Devices, Suite, ::testing::ValuesIn(TestDevices()), TestDeviceName);
std::vector<TestDevice> TestDevices();

std::vector<TestDevice> CpuDevices();

std::string TestDeviceName(const ::testing::TestParamInfo<TestDevice>& info);
void PrintTo(const TestDevice& device, std::ostream* stream);

}  // namespace lapidary::testing
