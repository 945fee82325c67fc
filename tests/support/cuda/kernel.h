#pragma once

#include <functional>
#include <string>

#include "tests/support/cuda/emulator.h"
#include "tests/support/cuda/memory.h"
#include "tests/support/cuda/site.h"

namespace lapidary::emulator {

// Whether to break the instruction at this site.
using Saboteur = std::function<bool(const Mutation&)>;

struct KernelLaunch {
  const EntryPoint* entry = nullptr;
  const void* parameter = nullptr;
  int grid_x = 1;
  int grid_y = 1;
  int grid_z = 1;
  int threads = 0;
  size_t shared_bytes = 0;
  const Memory* memory = nullptr;
  uint64_t seed = 0;  // For the order of blocks, warps and lanes.
  int capability = 90;
  bool wrong_mma = false;
  bool skips_last_block = false;
  bool count_conflicts = false;
  Saboteur saboteur;
};

// Runs one block after another, each thread as a fiber. A fault throws an Error that names the
// kernel, block and thread.
KernelCounts RunKernel(const KernelLaunch& launch);

std::string KernelName(const EntryPoint& entry);

}  // namespace lapidary::emulator
