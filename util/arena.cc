#include "util/arena.h"

#include <algorithm>

#include "util/error.h"
#include "util/integer.h"

namespace lapidary {

Arena Arena::ForPlanning() {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the addresses are compared, never followed.
  auto* const nowhere = reinterpret_cast<std::byte*>(uintptr_t{1} << 60);
  return Arena({nowhere, size_t{1} << 61});
}

std::span<std::byte> Arena::AllocateBytes(int64_t bytes) {
  const int64_t padded = RoundUp(bytes, kAlignment);
  Require(bytes >= 0 && padded <= std::ssize(memory_) - used_,
          "the memory plan is too small: {} bytes were asked for with {} of {} in use", bytes,
          used_, memory_.size());
  const std::span<std::byte> piece = memory_.subspan(used_, bytes);
  used_ += padded;
  peak_ = std::max(peak_, used_);
  if (hook_) hook_(piece);
  return piece;
}

Matrix Arena::Allocate(DType dtype, int64_t rows, int64_t cols) {
  return Matrix::Dense(AllocateBytes(BytesOf(dtype, rows * cols)).data(), dtype, rows, cols);
}

}  // namespace lapidary
