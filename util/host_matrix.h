#pragma once

#include <cstdint>
#include <span>
#include <type_traits>
#include <vector>

#include "util/matrix.h"

namespace lapidary {

template <typename T>
constexpr DType DTypeOf() {
  static_assert(std::is_same_v<T, double> || std::is_same_v<T, float> ||
                std::is_same_v<T, int32_t>);
  if constexpr (std::is_same_v<T, double>) return DType::kF64;
  return std::is_same_v<T, float> ? DType::kF32 : DType::kI32;
}

// Views host values as [rows, cols].
template <typename T>
Matrix ViewAs(const std::vector<T>& values, int64_t rows, int64_t cols) {
  return Matrix::Dense(const_cast<T*>(values.data()), DTypeOf<T>(), rows, cols);
}

// A dense matrix of any type that owns its host memory, which starts as zeros.
class HostMatrix {
 public:
  HostMatrix(DType dtype, int64_t rows, int64_t cols)
      : storage_(BytesOf(dtype, rows * cols) / sizeof(double) + 1),
        shape_(Matrix::Dense(nullptr, dtype, rows, cols)) {}

  Matrix view() const {
    return Matrix::Dense(const_cast<double*>(storage_.data()), shape_.dtype, shape_.rows,
                         shape_.cols);
  }
  std::span<std::byte> bytes() const {
    return {view().Address(0, 0), static_cast<size_t>(shape_.bytes())};
  }

 private:
  std::vector<double> storage_;  // Doubles, for their alignment.
  Matrix shape_;
};

}  // namespace lapidary
