#include "ops/cuda/backend.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "ops/context.h"
#include "ops/cuda/transfer.h"
#include "tests/support/cuda/cublas.h"
#include "tests/support/cuda/emulator.h"
#include "tests/support/matchers.h"

namespace lapidary::testing {
namespace {

using emulator::ScopedHardware;
using ::testing::Each;
using ::testing::ElementsAre;

constexpr int64_t kRingBytes = cuda::Uploader::kSegments * cuda::Uploader::kSegmentBytes;

template <typename Matcher>
void ExpectRefusal(const emulator::Hardware& hardware, bool has_gpu, const Matcher& matcher) {
  const ScopedHardware scoped(hardware);
  EXPECT_EQ(HasGpu(), has_gpu);
  EXPECT_THAT([] { MakeCudaBackend(); }, matcher);
}

TEST(CudaBackendTest, SaysWhatIsMissing) {
  ExpectRefusal({.has_driver = false}, false, FailsWith("no NVIDIA driver", "--device cpu"));
  ExpectRefusal({.driver_version = 11040}, false, FailsWith("driver is too old", "CUDA 11.4"));
  ExpectRefusal({.gpus = 0}, false, FailsWith("no GPU", "CUDA_VISIBLE_DEVICES"));
  ExpectRefusal({.compute_capability = 70}, true, FailsWith("(sm70) is too old", "7.5"));
  ExpectRefusal({.gpus = 0, .is_hip = true}, false,
                FailsWith("AMD", "rocm-smi", "HIP_VISIBLE_DEVICES"));
  ExpectRefusal({.has_kernel_code = false, .is_hip = true}, true,
                FailsWith("LAPIDARY_HIP_ARCHITECTURES"));
  ExpectRefusal({.compute_capability = 86, .has_kernel_code = false}, true,
                FailsWith("no kernel code", "CMAKE_CUDA_ARCHITECTURES=86"));
  const emulator::ScopedBlas blas({.installed = false});
  ExpectRefusal({}, true, FailsWith("cuBLASLt is missing", "LD_LIBRARY_PATH"));
}

TEST(CudaBackendTest, DescribesTheGpu) {
  const ScopedHardware hardware({.compute_capability = 86});
  const DeviceTraits traits = MakeCudaBackend()->Traits();
  EXPECT_EQ(traits.description, "Emulated GPU (sm86)");
  EXPECT_TRUE(traits.is_gpu);
  EXPECT_EQ(traits.preferred_dtype, DType::kBF16);
}

TEST(CudaBackendTest, WithoutTensorCoresForBf16ItTrainsInFp32WithSmallerChunks) {
  for (const emulator::Hardware& machine : {{.compute_capability = 75}, emulator::kGfx90a}) {
    const ScopedHardware hardware(machine);
    const DeviceTraits traits = MakeCudaBackend()->Traits();
    EXPECT_EQ(traits.preferred_dtype, DType::kF32);
    EXPECT_LE(BytesOf(DType::kF32, traits.head_chunk_rows * 262'144), 1 << 30);
  }
}

TEST(CudaBackendTest, ARankUsesItsOwnGpuOrTheOnlyOneAndNoOther) {
  for (const auto& [gpus, expected] : {std::pair(4, 2), {3, 2}, {1, 0}}) {
    const ScopedHardware hardware({.gpus = gpus});
    EXPECT_TRUE(HasGpu());
    EXPECT_THAT(emulator::GpusInUse(), ElementsAre());
    const std::unique_ptr<Backend> backend = MakeCudaBackend(2);
    EXPECT_THAT(emulator::GpusInUse(), ElementsAre(expected));
  }
  const ScopedHardware hardware({.gpus = 2});
  EXPECT_THAT([] { MakeCudaBackend(2); }, FailsWith("more ranks than its 2 visible GPUs"));
}

TEST(CudaBackendTest, RunningOutOfMemoryLeavesTheDeviceUsable) {
  const ScopedHardware hardware({.memory_bytes = 256 << 20});
  const std::unique_ptr<Backend> backend = MakeCudaBackend();
  EXPECT_THAT([&] { backend->Allocate(1 << 30); }, FailsWith("out of memory", "is free"));
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);

  Context context(*backend, DType::kF32, backend->AvailableMemory());
  EXPECT_GT(cuda::DeviceMemoryUse().free, 32 << 20);
  EXPECT_THAT(context.Download<float>(context.Upload<float>({3, 3})), Each(3));
}

TEST(CudaBackendTest, PeakMemoryRemembersFreedBuffersAndLeavesOutOtherPrograms) {
  constexpr int64_t kGigabyte = 1 << 30;
  const Buffer others = cuda::AllocateDeviceMemory(3 * kGigabyte);
  const std::unique_ptr<Backend> backend = MakeCudaBackend();
  const int64_t idle = backend->PeakMemory();
  EXPECT_LT(idle, 2 * kGigabyte);
  backend->Allocate(1 << 20);
  EXPECT_EQ(backend->PeakMemory(), idle + (1 << 20));
  EXPECT_GT(backend->MeasurePeakFlops(DType::kBF16), 0);
  EXPECT_EQ(backend->PeakMemory(), idle + (1 << 20));
}

TEST(CudaBackendTest, ABufferMayBeFreedWithWorkQueuedOrAfterItsBackEnd) {
  std::unique_ptr<Backend> backend = MakeCudaBackend();
  const std::vector<std::byte> bytes(64);
  EXPECT_NO_THROW(emulator::Count([&] {
    const Buffer late = backend->Allocate(64);
    backend->Upload(bytes, backend->Allocate(64).get());
    backend->Upload(bytes, late.get());
    backend.reset();
  }));
  EXPECT_EQ(cuda::DeviceMemoryUse().used, 0);
}

// Each micro-batch's inputs land where the last one's are, which a queued product has yet to read.
TEST(CudaUploadTest, AStepNeverWaitsThoughDestinationsAreReused) {
  constexpr int64_t kMicroBatches = 100;
  constexpr int64_t kInputs = 8;
  const std::unique_ptr<Backend> backend = MakeCudaBackend();
  Context context(*backend, DType::kF32, 1 << 20);
  const auto square = [&](const std::vector<float>& values) {
    return Matrix::Dense(context.Upload(values).data, DType::kF32, 2, 2);
  };
  const Matrix identity = square({1, 0, 0, 1});
  const Matrix copies = context.Allocate(DType::kF32, 2 * kMicroBatches * kInputs, 2);
  std::vector<float> expected(copies.size());
  std::iota(expected.begin(), expected.end(), 0.0F);
  const auto step = [&] {
    for (int64_t batch = 0; batch < kMicroBatches; ++batch) {
      const Arena::Scope scope(context.arena());
      for (int64_t input = batch * kInputs; input < (batch + 1) * kInputs; ++input) {
        const auto first = expected.begin() + 4 * input;
        context.Run(MatmulOp{
            .a = square({first, first + 4}), .b = identity, .c = copies.Rows(2 * input, 2)});
      }
    }
  };
  const emulator::Counts counts = emulator::Count(step);
  EXPECT_EQ(counts.host_waits, 0);
  EXPECT_EQ(counts.allocations, 0);
  EXPECT_EQ(context.Download<float>(copies), expected);
}

TEST(CudaUploadTest, StepsNeverWaitAsTheRingsComeRoundAgain) {
  const std::unique_ptr<Backend> backend = MakeCudaBackend();
  const std::vector<std::byte> inputs(kRingBytes / 3);
  const Buffer device = backend->Allocate(std::ssize(inputs));
  for (int step = 0; step < 5; ++step) {
    EXPECT_EQ(emulator::Count([&] { backend->Upload(inputs, device.get()); }).host_waits, 0);
  }
}

TEST(CudaUploadTest, MoreThanTheRingsHoldArrivesIntact) {
  const std::unique_ptr<Backend> backend = MakeCudaBackend();
  // Bytes that no piece, segment or ring repeats, in pieces that end at odd places.
  std::vector<std::byte> sent(kRingBytes * 3 / 2);
  for (size_t at = 0; at < sent.size(); at += 251) sent[at] = static_cast<std::byte>(at % 255 + 1);
  const Buffer device = backend->Allocate(std::ssize(sent));
  const emulator::Counts counts = emulator::Count([&] {
    constexpr size_t kPiece = (3 << 20) + 1;
    for (size_t at = 0; at < sent.size(); at += kPiece) {
      backend->Upload(std::span(sent).subspan(at, std::min(kPiece, sent.size() - at)),
                      device.get() + at);
    }
  });
  EXPECT_GT(counts.host_waits, 0);
  std::vector<std::byte> received(sent.size());
  backend->Download(device.get(), received);
  EXPECT_TRUE(received == sent);
}

}  // namespace
}  // namespace lapidary::testing
