#pragma once

#include <nccl.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace lapidary::emulator {

struct Collective {
  enum class Kind : uint8_t { kReduce, kBroadcast, kAllReduce };

  size_t bytes() const;

  Kind kind;
  const void* send;
  void* receive;
  size_t count;
  ncclDataType_t type;
  int root = 0;
};

// What the NCCL double does with one rank's group. Both methods touch device memory.
struct NcclGroup {
  // The calls, and the data that they send.
  std::string Pack() const;
  // From what each rank packed. Throws an Error if their calls differ.
  void Deliver(const std::vector<std::string>& packed, int rank, bool loses_a_term = false) const;

  std::vector<Collective> collectives;
};

}  // namespace lapidary::emulator
