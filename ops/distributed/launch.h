#pragma once

#include <string_view>

#include "ops/distributed/process_group.h"

namespace lapidary {

// What mpirun, srun or another launcher says of this process, in its environment.
struct Launch {
  static Launch Find();

  bool is_open_mpi() const { return variable.starts_with("OMPI_"); }

  std::string_view variable;  // The one that gives `ranks`.
  int ranks = 1;
  int rank = 0;
};

// Starts MPI, once in a process. Throws if this build lacks it, or if it does not reach the
// launcher's other processes. From then on, losing the launcher sends this process SIGHUP.
ProcessGroup& JoinMpi(const Launch& launch, double timeout);
// These two do nothing unless it was started. The first waits for every rank to come to it.
void LeaveMpi();
void AbortMpi(int status);

}  // namespace lapidary
