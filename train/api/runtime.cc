#include "train/api/runtime.h"

#include <algorithm>
#include <cstdlib>

#include "ops/cpu/backend.h"
#include "ops/cuda/backend.h"
#include "util/error.h"
#include "util/log.h"
#include "util/system.h"

namespace lapidary {
namespace {

// A status from 128 up is that of a run that all ranks have stopped together.
void PartFromRanks(int status, void* /*nothing*/) {
  if (status > 0 && status < 128) AbortMpi(status);
  try {
    LeaveMpi();
  } catch (const Error& error) {
    Log("lapidary: {}", error.what());  // No job is left to hear it.
    AbortMpi(1);
  }
}

ProcessGroup& JoinUntilExit(const Launch& launch, double timeout) {
  ProcessGroup& ranks = JoinMpi(launch, timeout);
  on_exit(PartFromRanks, nullptr);
  return ranks;
}

// Ranks that may run on the same CPUs divide them.
int ChooseThreads(const DeviceOptions& options, ProcessGroup& ranks) {
  const uint64_t cpus = CpuSetFingerprint();
  const int64_t sharers = std::ranges::count(ranks.AllGather(cpus), cpus);
  return static_cast<int>(options.threads.value_or(AvailableCpus() / sharers));
}

std::unique_ptr<Backend> ChooseBackend(const std::string& device, const std::string& cpu_target,
                                       ThreadPool& pool, const RankInfo& rank_info) {
  if (device == "cuda" || (device == "auto" && HasGpu())) {
    try {
      return MakeCudaBackend(rank_info.local_rank);
    } catch (const Error& error) {
      // One rank cannot turn to the CPU while the others have GPUs.
      Require(device == "auto" && rank_info.ranks == 1, "--device {}: {}", device, error.what());
      Log("using the CPU, because the GPU cannot be used: {}", error.what());
    }
  }
  const char* const limit = std::getenv("LAPIDARY_CPU_TARGET");
  return MakeCpuBackend(pool, cpu_target.empty() && limit != nullptr ? limit : cpu_target);
}

}  // namespace

ProcessGroup& JoinRanks(double timeout) {
  const Launch launch = Launch::Find();
  if (launch.ranks == 1) return ProcessGroup::Alone();
  static ProcessGroup& joined = JoinUntilExit(launch, timeout);
  return joined;
}

Runtime::Runtime(const ComputeOptions& options, ProcessGroup& group, const std::string& cpu_target)
    : ranks(group),
      pool(ChooseThreads(options, ranks)),
      backend(ChooseBackend(options.device, cpu_target, pool, ranks.rank_info())),
      dtype(backend->Traits().OrPreferred(
          options.dtype.value_or(backend->Traits().preferred_dtype))) {
  if (options.dtype && dtype != *options.dtype)
    Log("using {}, because this device has no fast {}", Name(dtype), Name(*options.dtype));
  const bool is_gpu = backend->Traits().is_gpu;
  RequireAgreement(ranks, {{"--device", is_gpu ? "cuda" : "cpu"}, {"--dtype", Name(dtype)}});
  if (is_gpu && ranks.rank_info().ranks > 1) gpus = ConnectGpus(*backend, ranks);
}

}  // namespace lapidary
