#include "ops/distributed/launch.h"

#include <dlfcn.h>

#include <array>
#include <charconv>
#include <cstdlib>
#include <optional>
#include <utility>

#include "ops/distributed/mpi/module.h"
#include "util/error.h"

namespace lapidary {
namespace {

// The size and the rank of Open MPI, MPICH, torchrun and srun. The first three can run inside the
// last. sbatch alone sets SLURM_NTASKS, but not the step's count.
constexpr auto kVariables = std::to_array<std::pair<const char*, const char*>>({
    {"OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"},
    {"PMI_SIZE", "PMI_RANK"},
    {"WORLD_SIZE", "RANK"},
    {"SLURM_STEP_NUM_TASKS", "SLURM_PROCID"},
});

std::optional<int> NumberIn(const char* variable) {
  const char* const value = std::getenv(variable);
  const std::string_view text = value != nullptr ? value : "";
  int number = 0;
  if (std::from_chars(text.begin(), text.end(), number).ec != std::errc()) return std::nullopt;
  return number;
}

const mpi::Module* loaded = nullptr;

}  // namespace

Launch Launch::Find() {
  for (const auto& [size_variable, rank_variable] : kVariables) {
    const std::optional<int> ranks = NumberIn(size_variable);
    const std::optional<int> rank = NumberIn(rank_variable);
    if (!ranks || !rank) continue;
    return *ranks > 1 ? Launch{.variable = size_variable, .ranks = *ranks, .rank = *rank}
                      : Launch{};
  }
  return {};
}

ProcessGroup& JoinMpi(const Launch& launch, double timeout) {
  // The program's own search path leads to the module. It is global, for MPI's own plug-ins.
  void* const handle = dlopen("liblapidary_mpi.so", RTLD_NOW | RTLD_GLOBAL);
  if (handle != nullptr) loaded = static_cast<const mpi::Module*>(dlsym(handle, "kLapidaryMpi"));
  if (loaded == nullptr) {
    Fail(
        "{} says that {} processes were started, but this build has no MPI to join them ({}): "
        "install Open MPI (for Python, the package's mpi extra), build with scripts/run, or start "
        "only one",
        launch.variable, launch.ranks, std::string(dlerror()));
  }
  ProcessGroup& ranks = loaded->join(timeout, &ProcessGroup::ThrowTimeout);
  Require(ranks.rank_info().ranks == launch.ranks,
          "{} says that {} processes were started, but MPI reaches {}: start them with the mpirun "
          "that lapidary was built with, or with srun --mpi=pmix",
          launch.variable, launch.ranks, ranks.rank_info().ranks);
  return ranks;
}

void LeaveMpi() {
  if (loaded != nullptr) loaded->leave();
}

void AbortMpi(int status) {
  if (loaded != nullptr) loaded->abort(status);
}

}  // namespace lapidary
