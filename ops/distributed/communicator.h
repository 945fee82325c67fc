#pragma once

#include <span>

#include "util/matrix.h"

namespace lapidary {

// Dense elements that every rank has a copy of, and one rank answers for.
struct Shard {
  Matrix matrix;
  int owner = 0;
};

// Collectives over one device of each rank. Every rank makes the same calls in the same order, with
// the same shapes. A call takes effect after the ops that were run before it, and goes on beside
// later ones, which must leave its memory alone until Wait.
class Communicator {
 public:
  Communicator() = default;
  virtual ~Communicator() = default;
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  // Each owner's copy becomes the sum of all, and the others are spoilt. In fp32.
  virtual void Reduce(std::span<const Shard> shards) = 0;
  // Every copy becomes the owner's. In any type.
  virtual void Broadcast(std::span<const Shard> shards) = 0;
  // Every copy becomes the sum of all, with the same bits. Dense, in fp64.
  virtual void AllReduce(const Matrix& matrix) = 0;

  // Returns when all of those are done. Throws if one failed, or outlasts the ranks' timeout.
  virtual void Wait() = 0;
  // For a rank that has failed: gives up what is under way, so that its memory can be freed.
  virtual void Abort() noexcept = 0;
};

}  // namespace lapidary
