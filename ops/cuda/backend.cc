#include "ops/cuda/backend.h"

#include <algorithm>
#include <bit>
#include <string>

#include "ops/cuda/blas.h"
#include "ops/cuda/communicator.h"
#include "ops/cuda/matmul_fallback.h"
#include "ops/cuda/ops.h"
#include "ops/cuda/resources.h"
#include "ops/cuda/transfer.h"
#include "util/error.h"
#include "util/stopwatch.h"

namespace lapidary {
namespace cuda {
namespace {

void RequireGpu() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) return;
  int driver = 0;  // 1000 major + 10 minor, or 0 if there is none.
  cudaDriverGetVersion(&driver);
  Require(status != cudaSuccess && status != cudaErrorNoDevice,
          "the NVIDIA driver shows no GPU: check nvidia-smi and CUDA_VISIBLE_DEVICES, or use "
          "--device cpu");
  Require(driver > 0, "no NVIDIA driver is installed: install one for CUDA {}, or use --device cpu",
          CUDART_VERSION / 1000);
  Require(status != cudaErrorInsufficientDriver,
          "the NVIDIA driver is too old: it supports CUDA {}.{} and this build needs {}. Update "
          "it, or use --device cpu",
          driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
  Fail("the NVIDIA driver does not work ({}): check nvidia-smi, or use --device cpu",
       cudaGetErrorString(status));
}

struct Gpu {
  std::string description;
  Device device;  // Without a stream or cuBLASLt.
};

int ChooseGpu(int local_rank) {
  RequireGpu();
  const int count = CountGpus();
  if (count == 1) return 0;
  Require(local_rank < count,
          "this host has more ranks than its {} visible GPUs: start one rank for each GPU, and "
          "check CUDA_VISIBLE_DEVICES",
          count);
  return local_rank;
}

Gpu OpenGpu(int number) {
  cudaDeviceProp properties{};
  Check(cudaGetDeviceProperties(&properties, number), "cudaGetDeviceProperties");
  const int capability = 10 * properties.major + properties.minor;
  const std::string description = Format("{} (sm{})", std::string(properties.name), capability);
  Require(
      capability >= 80,
      "{} is too old: the CUDA back end needs compute capability 8.0 or later. Use --device cpu",
      description);
  if (const cudaError_t status = cudaSetDevice(number); status != cudaSuccess) {
    Fail("{} cannot be used ({}): see in nvidia-smi whether another program holds it", description,
         cudaGetErrorString(status));
  }
  cudaFuncAttributes attributes{};
  if (const cudaError_t status = cudaFuncGetAttributes(&attributes, AnyKernel());
      status != cudaSuccess) {
    cudaGetLastError();
    Fail("this build has no kernel code for {} ({}): rebuild with CMAKE_CUDA_ARCHITECTURES={}",
         description, cudaGetErrorString(status), capability);
  }
  return {description,
          {.compute_capability = capability,
           .multiprocessors = properties.multiProcessorCount,
           .max_shared_bytes = static_cast<int>(properties.sharedMemPerBlockOptin)}};
}

// The runtime reports only what all processes hold together, and only once ours has its context.
// So what is in use at the start counts as that context, up to the most that one takes, and all
// growth since then counts as ours. That is exact on a GPU that nobody else uses.
class MemoryGauge {
 public:
  MemoryGauge() : others_(std::max<int64_t>(DeviceMemoryUse().used - kLargestContext, 0)) {}

  // Use falls only when a buffer is freed, so reading just before that sees every peak.
  int64_t Peak() noexcept {
    size_t free = 0;
    size_t total = 0;
    if (cudaMemGetInfo(&free, &total) == cudaSuccess) {
      peak_ = std::max(peak_, static_cast<int64_t>(total - free) - others_);
    }
    return peak_;
  }

 private:
  static constexpr int64_t kLargestContext = 1 << 30;

  int64_t others_;
  int64_t peak_ = 0;
};

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(const Gpu& gpu)
      : description_(gpu.description),
        stream_(MakeStream()),
        device_(OnStream(gpu.device)),
        blas_(device_),
        uploader_(stream_.get()) {
    device_.blas = &blas_;
  }

  cudaStream_t stream() const { return stream_.get(); }

  DeviceTraits Traits() const override {
    return {.description = description_,
            .is_gpu = true,
            .preferred_dtype = DType::kBF16,
            .head_chunk_rows = 4096,
            .head_slice_entries = 8192,
            .micro_batch_tokens = 16384};
  }

  // Kernels, ours and cuBLASLt's, take their memory when they first run.
  int64_t AvailableMemory() const override {
    constexpr int64_t kHeadroom = 1 << 30;
    const int64_t free = DeviceMemoryUse().free;
    return free - std::min(kHeadroom, free / 4);
  }

  int64_t PeakMemory() const override { return gauge_->Peak(); }

  // Its buffers bypass the gauge: they are no part of the work whose memory is reported.
  double MeasurePeakFlops(DType dtype) override {
    constexpr int kTrials = 6;
    // Whole waves of tiles: 16,896 x 4,096 x 4,096 on an H100.
    const int64_t rows = int64_t{128} * device_.multiprocessors;
    const auto side = static_cast<int64_t>(std::bit_floor(32U * device_.multiprocessors));
    const int64_t bytes = rows * side * SizeOf(dtype);
    const Buffer inputs = AllocateDeviceMemory(bytes);
    const Buffer outputs = AllocateDeviceMemory(bytes);
    constexpr int kModestInEveryType = 0x3C;
    Check(cudaMemsetAsync(inputs.get(), kModestInEveryType, bytes, device_.stream),
          "cudaMemsetAsync");
    const Matrix a = Matrix::Dense(inputs.get(), dtype, rows, side);
    const MatmulOp op = {.a = a,
                         .b = a.Rows(0, side),
                         .c = Matrix::Dense(outputs.get(), dtype, rows, side),
                         .transpose_b = true};
    Wait();
    double best = 0;
    for (int trial = 0; trial < kTrials; ++trial) {
      const Stopwatch stopwatch;
      Run(device_, op, {});
      Wait();
      best = std::max(best, static_cast<double>(2 * rows * side * side) / stopwatch.Seconds());
    }
    return best;
  }

  Buffer Allocate(int64_t bytes) override {
    Buffer buffer = AllocateDeviceMemory(bytes);
    const auto free = [gauge = gauge_, release = buffer.get_deleter()](std::byte* memory) {
      gauge->Peak();
      release(memory);
    };
    return {buffer.release(), free};
  }

  void Upload(std::span<const std::byte> host, void* device) override {
    uploader_.Upload(host, static_cast<std::byte*>(device));
  }

  void Download(const void* device, std::span<std::byte> host) override {
    if (host.empty()) return;
    Check(cudaMemcpyAsync(host.data(), device, host.size(), cudaMemcpyDeviceToHost, device_.stream),
          "cudaMemcpyAsync");
    Wait();
  }

  void Wait() override { Check(cudaStreamSynchronize(device_.stream), "work on the GPU"); }

  int64_t WorkspaceBytes(const AnyOp& op) const override {
    return std::visit([](const auto& typed) { return cuda::WorkspaceBytes(typed); }, op);
  }

  void Execute(const AnyOp& op, std::span<std::byte> workspace) override {
    std::visit([&](const auto& typed) { Run(device_, typed, workspace); }, op);
  }

 private:
  Device OnStream(Device device) const {
    device.stream = stream_.get();
    return device;
  }

  std::string description_;
  std::shared_ptr<MemoryGauge> gauge_ = std::make_shared<MemoryGauge>();  // Buffers may outlive us.
  Stream stream_;
  Device device_;
  Blas blas_;
  Uploader uploader_;
};

}  // namespace
}  // namespace cuda

int CountGpus() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

std::unique_ptr<Backend> MakeCudaBackend(int local_rank) {
  return std::make_unique<cuda::CudaBackend>(cuda::OpenGpu(cuda::ChooseGpu(local_rank)));
}

std::unique_ptr<Communicator> ConnectGpus(Backend& backend, ProcessGroup& ranks) {
  return cuda::Connect(dynamic_cast<cuda::CudaBackend&>(backend).stream(), ranks);
}

}  // namespace lapidary
