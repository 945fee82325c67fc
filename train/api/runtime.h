#pragma once

#include <memory>
#include <string>
#include <type_traits>

#include "ops/backend.h"
#include "ops/distributed/launch.h"
#include "train/options.h"
#include "train/run/agreement.h"
#include "util/job.h"
#include "util/thread_pool.h"

// How every job of lapidary.h starts.
namespace lapidary {

// The launcher's processes, or else this one alone. MPI starts only once in a process, so they stay
// joined for later jobs, and part when the process exits. A failing exit ends them all.
ProcessGroup& JoinRanks(double timeout);

// The hardware that the options select.
struct Runtime {
  // An empty `cpu_target` is the one that LAPIDARY_CPU_TARGET names, or else the CPU's best.
  explicit Runtime(const ComputeOptions& options, ProcessGroup& group = ProcessGroup::Alone(),
                   const std::string& cpu_target = "");

  Communicators communicators() const {
    return {.hosts = ranks, .devices = gpus != nullptr ? *gpus : ranks};
  }

  ProcessGroup& ranks;
  ThreadPool pool;
  std::unique_ptr<Backend> backend;
  DType dtype;
  std::unique_ptr<Communicator> gpus;  // Null for one rank, and on CPUs.
};

// Returns work(), as a job whose options have been checked.
template <typename Options, typename Work>
auto RunAlone(Options& options, const Callbacks& callbacks, const Work& work) {
  return Job::Run(callbacks, [&] {
    OptionTable::Of(options).Validate();
    // Any system message that the user gives replaces one that an export has in its template.
    if constexpr (std::is_base_of_v<InferenceOptions, Options>)
      options.chat_template.omits_system_prompt = options.system.has_value();
    return work();
  });
}

// Returns work(ranks), for ranks that agree on the options. Only the main rank speaks.
template <typename Options, typename Work>
auto RunOnRanks(Options& options, Callbacks callbacks, const Work& work) {
  if (Launch::Find().rank != 0) callbacks.on_log = callbacks.on_text = callbacks.on_progress = {};
  return RunAlone(options, callbacks, [&] {
    ProcessGroup& ranks = JoinRanks(options.rank_timeout);
    RequireAgreement(ranks, OptionsOfAllRanks(OptionTable::Of(options)));
    return work(ranks);
  });
}

}  // namespace lapidary
