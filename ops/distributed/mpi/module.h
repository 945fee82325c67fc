#pragma once

#include "ops/distributed/process_group.h"

namespace lapidary::mpi {

using ThrowTimeoutOf = void (ProcessGroup::*)() const;

// The functions of ops/distributed/launch.h, as the module exports them. It takes no symbol from
// its host, which may be a library whose symbols are hidden, so it is handed what it needs.
struct Module {
  ProcessGroup& (*join)(double timeout, ThrowTimeoutOf throw_timeout);
  void (*leave)();
  void (*abort)(int status);
};

extern "C" const Module kLapidaryMpi;

}  // namespace lapidary::mpi
