#pragma once

#include <cstddef>
#include <cstdint>

#include "util/dtype.h"

namespace lapidary {

// A view of [rows, cols] elements, row-major, in host or device memory. It owns nothing, and like
// std::span its constness does not reach the elements. Vectors are [1, n].
struct Matrix {
  void* data = nullptr;
  DType dtype = DType::kF32;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t stride = 0;  // Elements from one row's start to the next.

  static Matrix Dense(void* data, DType dtype, int64_t rows, int64_t cols) {
    return {.data = data, .dtype = dtype, .rows = rows, .cols = cols, .stride = cols};
  }

  // False for an optional operand that was left out. A present matrix can still have no elements.
  bool present() const { return data != nullptr; }
  bool dense() const { return stride == cols || rows <= 1; }
  int64_t size() const { return rows * cols; }
  int64_t bytes() const { return BytesOf(dtype, size()); }

  template <typename T>
  T* Row(int64_t row) const {
    return static_cast<T*>(data) + row * stride;
  }
  std::byte* Address(int64_t row, int64_t col) const {
    return static_cast<std::byte*>(data) + BytesOf(dtype, row * stride + col);
  }

  // Slices are bounds-checked. A slice of an absent matrix is absent.
  Matrix Rows(int64_t first, int64_t count) const;
  Matrix Cols(int64_t first, int64_t count) const;

  bool operator==(const Matrix&) const = default;
};

// Whether two views share a byte. Exact for slices of one matrix, cautious otherwise.
bool Overlap(const Matrix& first, const Matrix& second);

}  // namespace lapidary
