#pragma once

#include <cstddef>
#include <memory>

#include "ops/cuda/device.h"
#include "ops/matmul.h"

namespace lapidary::cuda {

// cuBLASLt on one stream, with a workspace and the algorithm chosen for each problem so far. The
// choice is the library's best that has no known fault, and never depends on a timing.
class Blas {
 public:
  // Every new count of tokens brings a few dozen problems, so old ones must be forgotten.
  static constexpr size_t kMaxPlans = 1024;

  Blas() = default;
  virtual ~Blas() = default;
  Blas(const Blas&) = delete;
  Blas& operator=(const Blas&) = delete;

  // Queues the product, or returns false, having done nothing, if the library has no sound
  // algorithm for it. Every dimension is at least 2, a bias has a value for each column, and a
  // batch has no bias.
  virtual bool Multiply(const MatmulOp& op) = 0;
};

std::unique_ptr<Blas> MakeBlas(const Device& device);

}  // namespace lapidary::cuda
