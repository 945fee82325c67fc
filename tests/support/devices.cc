#include "tests/support/devices.h"

#include "ops/cpu/backend.h"
#include "ops/cuda/backend.h"
#include "tests/support/wide_tiles.h"
#include "util/format.h"

namespace lapidary::testing {

TestDevice CudaDevice(DType dtype) {
  return {.name = Format("Cuda_{}", Name(dtype)), .dtype = dtype, .make = [](ThreadPool& /*pool*/) {
            return MakeCudaBackend();
          }};
}

std::vector<TestDevice> TestDevices() {
  std::vector<TestDevice> devices;
  for (const std::string& target : CpuTargets()) {
    for (const DType dtype : {DType::kF32, DType::kBF16}) {
      devices.push_back(
          {.name = Format("{}_{}", target, Name(dtype)),
           .dtype = dtype,
           .make = [target](ThreadPool& pool) { return MakeCpuBackend(pool, target); }});
    }
  }
  for (const DType dtype : {DType::kF32, DType::kBF16}) {
    devices.push_back(
        {.name = Format("WideTiles_{}", Name(dtype)), .dtype = dtype, .make = MakeWideTileBackend});
    if (HasGpu()) devices.push_back(CudaDevice(dtype));
  }
  return devices;
}

std::vector<TestDevice> CpuDevices() {
  std::vector<TestDevice> devices = TestDevices();
  std::erase_if(devices, [](const TestDevice& device) { return device.name.starts_with("Cuda"); });
  return devices;
}

std::string TestDeviceName(const ::testing::TestParamInfo<TestDevice>& info) {
  return info.param.name;
}

void PrintTo(const TestDevice& device, std::ostream* stream) { *stream << device.name; }

}  // namespace lapidary::testing
