// The runtime's functions for the device, its errors and its kernels.

#include <utility>

#include "ops/cuda/runtime.h"
#include "tests/support/cuda/machine.h"

using lapidary::emulator::Call;
using lapidary::emulator::CallWithoutContext;
using lapidary::emulator::EntryPoint;
using lapidary::emulator::Expect;
using lapidary::emulator::Hardware;
using lapidary::emulator::Machine;

namespace {

constexpr size_t kSharedBytesUnasked = 48 << 10;

int MaxSharedBytes(const Hardware& hardware) {
  switch (hardware.is_hip ? 75 : hardware.compute_capability) {
    case 75:
      return 64 << 10;
    case 80:
      return 163 << 10;
    case 90:
    case 100:
      return 227 << 10;
    default:
      return 99 << 10;
  }
}

void ExpectDevice(const Machine& machine, int device) {
  Expect(device >= 0 && device < machine.hardware.gpus, cudaErrorInvalidDevice,
         "there is no GPU {}", device);
}

const EntryPoint& FindEntry(const Machine& machine, const void* function) {
  Expect(machine.hardware.has_kernel_code && machine.hardware.compute_capability >= 75,
         cudaErrorNoKernelImageForDevice,
         "no kernel image is available for execution on the device");
  return *static_cast<const EntryPoint*>(function);
}

int Attribute(const Hardware& hardware, cudaDeviceAttr attribute) {
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor:
      return hardware.compute_capability / 10;
    case cudaDevAttrComputeCapabilityMinor:
      return hardware.compute_capability % 10;
    case cudaDevAttrMultiProcessorCount:
      return hardware.multiprocessors;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin:
      return MaxSharedBytes(hardware);
    default:
      lapidary::Fail("the emulator lacks device attribute {}", static_cast<int>(attribute));
  }
}

}  // namespace

const lapidary::cuda::Platform& lapidary::cuda::CurrentPlatform() {
  return Machine::Get().hardware.is_hip ? kHipPlatform : kCudaPlatform;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

const char* cudaGetErrorString(cudaError_t status) { return Machine::Get().Explain(status); }

cudaError_t cudaGetLastError() {
  CallWithoutContext([](Machine& /*machine*/) {});
  return std::exchange(Machine::Get().last_error, cudaSuccess);
}

cudaError_t cudaDriverGetVersion(int* version) {
  const Hardware& hardware = Machine::Get().hardware;
  *version = hardware.has_driver ? hardware.driver_version : 0;
  return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  return CallWithoutContext([&](Machine& machine) { *count = machine.hardware.gpus; });
}

cudaError_t cudaSetDevice(int device) {
  return CallWithoutContext([&](Machine& machine) {
    ExpectDevice(machine, device);
    machine.current_gpu = device;
    machine.gpus_in_use.insert(device);
  });
}

cudaError_t cudaGetDevice(int* device) {
  return CallWithoutContext([&](Machine& machine) { *device = machine.current_gpu; });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  return CallWithoutContext([&](Machine& machine) {
    ExpectDevice(machine, device);
    *value = Attribute(machine.hardware, attribute);
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return CallWithoutContext([&](Machine& machine) {
    ExpectDevice(machine, device);
    const Hardware& hardware = machine.hardware;
    *properties = {.name = "Emulated GPU"};
    properties->major = Attribute(hardware, cudaDevAttrComputeCapabilityMajor);
    properties->minor = Attribute(hardware, cudaDevAttrComputeCapabilityMinor);
    properties->multiProcessorCount = hardware.multiprocessors;
    properties->totalGlobalMem = hardware.memory_bytes;
    properties->sharedMemPerBlock = kSharedBytesUnasked;
    properties->sharedMemPerBlockOptin = MaxSharedBytes(hardware);
  });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* function) {
  return Call([&](Machine& machine) {
    *attributes = {.maxThreadsPerBlock = FindEntry(machine, function).threads,
                   .ptxVersion = machine.hardware.code_capability};
  });
}

cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute attribute, int value) {
  return Call([&](Machine& machine) {
    const EntryPoint& entry = FindEntry(machine, function);
    lapidary::Require(attribute == cudaFuncAttributeMaxDynamicSharedMemorySize,
                      "the emulator lacks function attribute {}", static_cast<int>(attribute));
    Expect(value >= 0 && value <= MaxSharedBytes(machine.hardware), cudaErrorInvalidValue,
           "kernel {} asks for {} bytes of shared memory, but sm{} has {}", KernelName(entry),
           value, machine.hardware.compute_capability, MaxSharedBytes(machine.hardware));
    machine.raised_shared_bytes[function] = value;
  });
}

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** parameters,
                             size_t shared_bytes, cudaStream_t stream) {
  return Call([&](Machine& machine) {
    const EntryPoint& entry = FindEntry(machine, function);
    const auto expect = [&](bool condition, const char* what, size_t size) {
      if (condition) return;
      Expect(false, cudaErrorInvalidValue, "kernel {} cannot be launched with {} of {}",
             KernelName(entry), what, size);
    };
    expect(std::cmp_equal(block.x, entry.threads) && block.x <= 1024 && block.y * block.z == 1,
           "a block size", size_t{block.x} * block.y * block.z);
    expect(grid.x >= 1 && grid.x <= INT32_MAX, "a grid width", grid.x);
    expect(grid.y >= 1 && grid.y <= 65535, "a grid height", grid.y);
    expect(grid.z >= 1 && grid.z <= 65535, "a grid depth", grid.z);
    const auto raised = machine.raised_shared_bytes.find(function);
    expect(shared_bytes <=
               (raised != machine.raised_shared_bytes.end() ? raised->second : kSharedBytesUnasked),
           "a shared memory size", shared_bytes);

    Expect(entry.has_code(machine.hardware.code_capability), cudaErrorInvalidValue,
           "kernel {} is empty in the code for this GPU", KernelName(entry));

    const auto* const first = static_cast<const std::byte*>(parameters[0]);
    const auto run = [=, &machine, &entry, seed = machine.launches++,
                      parameter = std::vector(first, first + entry.parameter_bytes)] {
      const Hardware& hardware = machine.hardware;
      const bool is_broken =
          !hardware.broken.empty() && KernelName(entry).find(hardware.broken) != std::string::npos;
      const lapidary::emulator::KernelLaunch launch = {.entry = &entry,
                                                       .parameter = parameter.data(),
                                                       .grid_x = static_cast<int>(grid.x),
                                                       .grid_y = static_cast<int>(grid.y),
                                                       .grid_z = static_cast<int>(grid.z),
                                                       .threads = entry.threads,
                                                       .shared_bytes = shared_bytes,
                                                       .memory = &machine.device_memory,
                                                       .seed = seed,
                                                       .capability = hardware.code_capability,
                                                       .wrong_mma = hardware.wrong_mma,
                                                       .skips_last_block = is_broken,
                                                       .count_conflicts = machine.counts != nullptr,
                                                       .saboteur = machine.saboteur};
      auto counts = hardware.computes ? RunKernel(launch) : lapidary::emulator::KernelCounts();
      if (machine.counts == nullptr) return;
      counts.name = KernelName(entry);
      machine.counts->kernels.push_back(std::move(counts));
    };
    machine.Enqueue(stream, {.work = run});
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
