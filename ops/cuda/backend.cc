#include "ops/cuda/backend.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <string>
#include <tuple>
#include <vector>

#include "compression/convert.h"
#include "ops/cuda/blas.h"
#include "ops/cuda/communicator.h"
#include "ops/cuda/matmul_fallback.h"
#include "ops/cuda/ops.h"
#include "ops/cuda/resources.h"
#include "ops/cuda/transfer.h"
#include "util/arena.h"
#include "util/error.h"
#include "util/host_matrix.h"
#include "util/integer.h"
#include "util/random.h"
#include "util/stopwatch.h"

namespace lapidary {
namespace cuda {
namespace {

void RequireGpu() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) return;
  const auto& [is_hip, vendor, monitor, filter] = CurrentPlatform();
  Require(status != cudaSuccess && status != cudaErrorNoDevice && !is_hip,
          "the {} driver shows no GPU: check {} and {}, or use --device cpu", vendor, monitor,
          filter);
  int driver = 0;  // 1000 major + 10 minor, or 0 if there is none.
  std::ignore = cudaDriverGetVersion(&driver);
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
          "check {}",
          count, CurrentPlatform().filter);
  return local_rank;
}

int TilingAskedFor() {
  const char* const text = std::getenv("LAPIDARY_TILING");
  if (text == nullptr) return -1;
  Require(text[0] >= '0' && text[0] <= '9' && text[1] == '\0',
          "LAPIDARY_TILING is '{}': set it to one digit, or unset it", text);
  return text[0] - '0';
}

Gpu OpenGpu(int number) {
  const Platform& platform = CurrentPlatform();
  cudaDeviceProp properties{};
  Check(cudaGetDeviceProperties(&properties, number), "cudaGetDeviceProperties");
  const int capability = 10 * properties.major + properties.minor;
  const std::string description = Format("{} ({})", std::string(properties.name),
                                         platform.is_hip ? "HIP" : Format("sm{}", capability));
  Require(
      platform.is_hip || capability >= 75,
      "{} is too old: the CUDA back end needs compute capability 7.5 or later. Use --device cpu",
      description);
  if (const cudaError_t status = cudaSetDevice(number); status != cudaSuccess) {
    Fail("{} cannot be used ({}): see in {} whether another program holds it", description,
         cudaGetErrorString(status), platform.monitor);
  }
  cudaFuncAttributes attributes{};
  if (const cudaError_t status = cudaFuncGetAttributes(&attributes, AnyKernel());
      status != cudaSuccess) {
    std::ignore = cudaGetLastError();
    Fail("this build has no kernel code for {} ({}): rebuild with {}", description,
         cudaGetErrorString(status),
         platform.is_hip ? "its gfx name in LAPIDARY_HIP_ARCHITECTURES"
                         : Format("CMAKE_CUDA_ARCHITECTURES={}", capability));
  }
  Device device = {.capability = platform.is_hip ? 0 : attributes.ptxVersion,
                   .multiprocessors = properties.multiProcessorCount,
                   .tiling = TilingAskedFor()};
  Check(cudaDeviceGetAttribute(&device.max_shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin,
                               number),
        "cudaDeviceGetAttribute");
  device.max_shared_bytes = std::min(device.max_shared_bytes, MostSharedBytes(device.capability));
  return {description, device};
}

// Constants would draw less power than real work does, and so allow a higher clock.
void FillRandomly(const Device& device, const Matrix& matrix, int64_t band_rows) {
  std::vector<float> values(band_rows * matrix.cols);
  for (size_t index = 0; index < values.size(); ++index)
    values[index] = static_cast<float>(2 * Random(0).Uniform(index) - 1);
  const HostMatrix band(matrix.dtype, band_rows, matrix.cols);
  ConvertOnHost(ViewAs(values, band_rows, matrix.cols), band.view());
  for (int64_t row = 0; row < matrix.rows; row += band_rows)
    Upload(device, band.bytes(), matrix.Address(row, 0));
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
        device_(gpu.device),
        uploader_(stream_.get()) {
    device_.stream = stream_.get();
    device_.uploader = &uploader_;
    device_.topics_said = &topics_said_;
    if (!CurrentPlatform().is_hip) blas_ = MakeBlas(device_);
    device_.blas = blas_.get();
  }

  cudaStream_t stream() const { return stream_.get(); }

  DeviceTraits Traits() const override {
    // GPUs without tensor cores for bf16 have less memory too, and their logits are twice as large.
    const bool has_bf16 = device_.Has(Cores::kTensor);
    return {.description = description_,
            .is_gpu = true,
            .preferred_dtype = has_bf16 ? DType::kBF16 : DType::kF32,
            .head_chunk_rows = has_bf16 ? 4096 : 1024,
            .head_slice_entries = has_bf16 ? 16384 : 4096,
            .micro_batch_tokens = 16384,
            .update_elements = 1 << 26};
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
    constexpr double kSeconds = 0.3;  // Long enough for the clock to settle under the load.
    constexpr int64_t kTileRows = 128;
    // Whole waves of tiles: 16,896 x 4,096 x 4,096 on an H100.
    const int64_t rows = kTileRows * device_.multiprocessors;
    const auto side = static_cast<int64_t>(std::bit_floor(32U * device_.multiprocessors));
    const int64_t bytes = rows * side * SizeOf(dtype);
    const Buffer inputs = AllocateDeviceMemory(bytes);
    const Buffer outputs = AllocateDeviceMemory(bytes);
    const Matrix a = Matrix::Dense(inputs.get(), dtype, rows, side);
    FillRandomly(device_, a, kTileRows);
    const MatmulOp op = {.a = a,
                         .b = a.Rows(0, side),
                         .c = Matrix::Dense(outputs.get(), dtype, rows, side),
                         .transpose_b = true};
    Run(device_, op, {});  // Chooses and loads the kernel.
    Wait();
    const Stopwatch stopwatch;
    int64_t products = 0;
    do {
      for (int64_t more = products / 2 + 1; more > 0; --more, ++products) Run(device_, op, {});
      Wait();
    } while (stopwatch.Seconds() < kSeconds);
    return static_cast<double>(2 * products * rows * side * side) / stopwatch.Seconds();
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

  int64_t WorkspaceBytesTogether(std::span<const AnyOp> ops) const override {
    int64_t bytes = TableBytes(ops.size());
    for (const AnyOp& op : ops) bytes += RoundUp(WorkspaceBytes(op), Arena::kAlignment);
    return bytes;
  }

  void ExecuteTogether(std::span<const AnyOp> ops, std::span<std::byte> workspace) override {
    const auto execute = [&]<typename Op>(const Op& /*first*/) {
      if constexpr (RunsTogether<Op>) {
        std::vector<Op> typed;
        typed.reserve(ops.size());
        for (const AnyOp& op : ops) typed.push_back(std::get<Op>(op));
        RunTogether(device_, std::span<const Op>(typed), workspace);
      } else {
        Backend::ExecuteTogether(ops, workspace);
      }
    };
    std::visit(execute, ops[0]);
  }

 private:
  std::string description_;
  std::shared_ptr<MemoryGauge> gauge_ = std::make_shared<MemoryGauge>();  // Buffers may outlive us.
  Stream stream_;
  Device device_;
  Uploader uploader_;
  std::unique_ptr<Blas> blas_;
  std::set<std::string> topics_said_;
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
  Require(!cuda::CurrentPlatform().is_hip,
          "a build for HIP trains on one GPU: start a single process, or use --device cpu");
  return cuda::Connect(dynamic_cast<cuda::CudaBackend&>(backend).stream(), ranks);
}

}  // namespace lapidary
