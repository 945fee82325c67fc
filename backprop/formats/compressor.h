#pragma once

#include "ops/context.h"

namespace lapidary {

// Fills matrices of a block type on a device, which compresses them a few megabytes at a time, and
// keeps account of what that loses.
class Compressor {
 public:
  explicit Compressor(Backend& backend);

  // `host` has any floating type, and the shape of `device`.
  void Upload(const Matrix& host, const Matrix& device);
  // The RMS of the errors over that of the values, for all so far. Not finite if a value was not,
  // or was too large for its scale.
  double RelativeError();

 private:
  Context context_;
  Matrix squares_;  // [1, 2]; fp64: of the values, then of the errors
};

}  // namespace lapidary
