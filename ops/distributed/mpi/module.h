#pragma once

#include "ops/distributed/launch.h"

namespace lapidary::mpi {

// The functions of ops/distributed/launch.h, as the module exports them.
struct Module {
  ProcessGroup& (*join)(const Launch& launch, double timeout);
  void (*leave)();
  void (*abort)(int status);
};

extern "C" const Module kLapidaryMpi;

}  // namespace lapidary::mpi
