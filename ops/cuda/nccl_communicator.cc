#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <exception>
#include <string>
#include <thread>

#include "ops/cuda/communicator.h"
#include "ops/cuda/device.h"
#include "ops/cuda/nccl_handle.h"
#include "ops/cuda/resources.h"
#include "util/error.h"
#include "util/stopwatch.h"

namespace lapidary::cuda {
namespace {

constexpr const char* kSeeDetails = "NCCL_DEBUG=INFO shows more";

void RequireOneVersion(const NcclLibrary& nccl, ProcessGroup& ranks) {
  int own = 0;
  nccl.get_version(&own);
  const std::vector<int> versions = ranks.AllGather(own);
  const auto spell = [](int code) {
    return Format("{}.{}.{}", code / 10000, code / 100 % 100, code % 100);
  };
  for (size_t rank = 1; rank < versions.size(); ++rank) {
    Require(versions[rank] == versions[0],
            "rank 0 has NCCL {} and rank {} has {}: install one version on every host, and check "
            "LD_LIBRARY_PATH",
            spell(versions[0]), rank, spell(versions[rank]));
  }
}

// Sleeping delays the caller by a hundredth of its wait at most.
void Pause(const Stopwatch& waited) {
  constexpr double kShortestSleep = 5e-5;
  const double pause = std::min(waited.Seconds() / 100, 1e-3);
  if (pause < kShortestSleep) {
    std::this_thread::yield();
  } else {
    std::this_thread::sleep_for(std::chrono::duration<double>(pause));
  }
}

// Collectives run on a stream of their own. It waits for the compute stream, but never the other
// way round: the host waits instead, by polling, because NCCL has no timeout.
class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(const NcclLibrary& nccl, cudaStream_t compute_stream, ProcessGroup& ranks)
      : nccl_(nccl), ranks_(ranks), compute_stream_(compute_stream), handle_(nccl) {
    ncclUniqueId id{};
    if (ranks.rank_info().is_main()) CheckStatus(nccl_.get_unique_id(&id), "start");
    id = ranks.AllGather(id)[0];
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    const ncclResult_t status = Complete([&](ncclComm_t& communicator) {
      return nccl_.init(&communicator, ranks.rank_info().ranks, id, ranks.rank_info().rank,
                        &config);
    });
    CheckStatus(status, "join the GPUs",
                status == ncclInvalidUsage
                    ? "Two ranks cannot share a GPU: start no more on a host than it has GPUs, and "
                      "check CUDA_VISIBLE_DEVICES"
                    : kSeeDetails);
    handle_.ClearDeadline();
  }

  // Only an orderly end waits for the other ranks. Otherwise the handle aborts.
  ~NcclCommunicator() override {
    if (under_way_ || std::uncaught_exceptions() > exceptions_at_start_) return;
    if (TryToComplete(nccl_.finalize) == ncclSuccess) handle_.Destroy(ranks_.timeout());
  }
  NcclCommunicator(const NcclCommunicator&) = delete;
  NcclCommunicator& operator=(const NcclCommunicator&) = delete;

  void Reduce(std::span<const Shard> shards) override {
    for (const Shard& shard : shards) {
      Require(shard.matrix.dtype == DType::kF32, "gradients are summed in fp32");
    }
    Send(shards, [&](const Matrix& matrix, int owner, ncclComm_t communicator) {
      nccl_.reduce(matrix.data, matrix.data, matrix.size(), ncclFloat32, ncclSum, owner,
                   communicator, stream_.get());
    });
  }

  void Broadcast(std::span<const Shard> shards) override {
    Send(shards, [&](const Matrix& matrix, int owner, ncclComm_t communicator) {
      nccl_.broadcast(matrix.data, matrix.data, matrix.bytes(), ncclUint8, owner, communicator,
                      stream_.get());
    });
  }

  void AllReduce(const Matrix& matrix) override {
    Require(matrix.dtype == DType::kF64, "totals are summed in fp64");
    const Shard whole[] = {{.matrix = matrix}};
    Send(whole, [&](const Matrix& totals, int /*owner*/, ncclComm_t communicator) {
      nccl_.all_reduce(totals.data, totals.data, totals.size(), ncclFloat64, ncclSum, communicator,
                       stream_.get());
    });
  }

  void Wait() override {
    if (!under_way_) return;
    handle_.SetDeadline(ranks_.timeout());
    for (const Stopwatch waited;; Pause(waited)) {
      const cudaError_t progress = cudaEventQuery(arrived_.get());
      if (progress != cudaErrorNotReady) CheckOrAbort(progress, "work on the GPU");
      // Afterwards, since a kernel that was aborted looks like one that is done.
      CheckStatus(OrGiveUp(AsyncStatus()), "exchange data");
      if (progress == cudaSuccess) break;
    }
    handle_.ClearDeadline();
    under_way_ = false;
  }

  void Abort() noexcept override { handle_.Abort(); }

 private:
  using Call = std::function<ncclResult_t(ncclComm_t&)>;

  // One group, with a collective for each shard that has elements.
  void Send(std::span<const Shard> shards,
            const std::function<void(const Matrix&, int owner, ncclComm_t)>& collective) {
    for (const Shard& shard : shards)
      Require(shard.matrix.dense(), "a collective needs dense rows");
    under_way_ = true;
    CheckOrAbort(cudaEventRecord(computed_.get(), compute_stream_), "cudaEventRecord");
    CheckOrAbort(cudaStreamWaitEvent(stream_.get(), computed_.get(), 0), "cudaStreamWaitEvent");
    const ncclResult_t status = Complete([&](ncclComm_t communicator) {
      nccl_.group_start();
      for (const auto& [matrix, owner] : shards) {
        if (matrix.size() > 0) collective(matrix, owner, communicator);
      }
      return nccl_.group_end();  // It returns the failure of any call in the group.
    });
    CheckStatus(status, "start a collective");
    // Only now is the kernel on the stream. The deadline stays set until Wait.
    CheckOrAbort(cudaEventRecord(arrived_.get(), stream_.get()), "cudaEventRecord");
  }

  // Makes the call, and waits until NCCL has finished it. Returns nothing if the time ran out.
  std::optional<ncclResult_t> TryToComplete(const Call& call) {
    handle_.SetDeadline(ranks_.timeout());
    std::optional<ncclResult_t> status = handle_.Use(call);
    for (const Stopwatch waited; status == ncclInProgress; status = AsyncStatus()) Pause(waited);
    return status;
  }
  ncclResult_t Complete(const Call& call) { return OrGiveUp(TryToComplete(call)); }

  std::optional<ncclResult_t> AsyncStatus() {
    return handle_.Use([&](ncclComm_t communicator) {
      ncclResult_t status = ncclSuccess;
      const ncclResult_t asked = nccl_.get_async_error(communicator, &status);
      return asked == ncclSuccess ? status : asked;
    });
  }

  // Every failure aborts before it is thrown: freeing memory on the way out waits for the GPU.
  ncclResult_t OrGiveUp(std::optional<ncclResult_t> status) {
    if (status) return *status;
    Abort();
    ranks_.ThrowTimeout();
  }
  void CheckStatus(ncclResult_t status, const char* task, const char* remedy = kSeeDetails) {
    if (status == ncclSuccess) return;
    const std::string details = nccl_.last_error(nullptr);
    Abort();
    Fail("NCCL could not {}: {}{}{}. {}", task, nccl_.error_string(status),
         details.empty() ? "" : ": ", details, remedy);
  }
  void CheckOrAbort(cudaError_t status, const char* call) {
    if (status != cudaSuccess) Abort();
    Check(status, call);
  }

  const NcclLibrary& nccl_;
  ProcessGroup& ranks_;
  int exceptions_at_start_ = std::uncaught_exceptions();
  bool under_way_ = false;  // From a call until a Wait succeeds.
  cudaStream_t compute_stream_;
  Stream stream_ = MakeUrgentStream();
  Event computed_ = MakeEvent();
  Event arrived_ = MakeEvent();
  NcclHandle handle_;  // Last, so that it ends before its stream does.
};

// NCCL connects, and takes its buffers, when a collective is first used. That should be over
// before the free memory is measured.
void WarmUp(Communicator& communicator) {
  const Buffer memory = AllocateDeviceMemory(sizeof(double));
  const Shard shards[] = {{.matrix = Matrix::Dense(memory.get(), DType::kF32, 1, 1)}};
  communicator.Reduce(shards);
  communicator.Broadcast(shards);
  communicator.AllReduce(Matrix::Dense(memory.get(), DType::kF64, 1, 1));
  communicator.Wait();
}

}  // namespace

std::unique_ptr<Communicator> Connect(cudaStream_t compute_stream, ProcessGroup& ranks) {
  // Sums made inside an NVLink switch can differ from run to run. Only AllReduce would use them.
  setenv("NCCL_NVLS_ENABLE", "0", /*replace=*/0);
  unsetenv("NCCL_COMM_BLOCKING");  // It would make calls that no deadline can end.
  const NcclLibrary& nccl = LoadNcclLibrary();
  RequireOneVersion(nccl, ranks);
  auto communicator = std::make_unique<NcclCommunicator>(nccl, compute_stream, ranks);
  WarmUp(*communicator);
  return communicator;
}

}  // namespace lapidary::cuda
