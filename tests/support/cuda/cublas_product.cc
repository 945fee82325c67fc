#include "tests/support/cuda/cublas_product.h"

#include <algorithm>
#include <array>
#include <vector>

#include "compression/float16.h"

namespace lapidary::emulator {
namespace {

constexpr int64_t kPanelRows = 16;

double Read(const void* data, cudaDataType_t type, int64_t index) {
  if (type == CUDA_R_64F) return static_cast<const double*>(data)[index];
  if (type == CUDA_R_32F) return static_cast<const float*>(data)[index];
  const uint16_t code = static_cast<const uint16_t*>(data)[index];
  return type == CUDA_R_16F ? DecodeF16(code) : DecodeBf16(code);
}

void Write(void* data, cudaDataType_t type, int64_t index, double value) {
  const auto single = static_cast<float>(value);
  if (type == CUDA_R_64F) {
    static_cast<double*>(data)[index] = value;
  } else if (type == CUDA_R_32F) {
    static_cast<float*>(data)[index] = single;
  } else {
    static_cast<uint16_t*>(data)[index] =
        type == CUDA_R_16F ? EncodeF16(single) : EncodeBf16(single);
  }
}

double Round(double value, cudaDataType_t type) {
  if (type == CUDA_R_16F) return DecodeF16(EncodeF16(static_cast<float>(value)));
  return type == CUDA_R_16BF ? DecodeBf16(EncodeBf16(static_cast<float>(value))) : value;
}

// Element (row, col) of op(X).
template <typename T>
T Element(const void* data, const BlasLayout& layout, bool transposed, int64_t row, int64_t col) {
  const int64_t index = transposed ? col + row * layout.leading : row + col * layout.leading;
  return static_cast<T>(Read(data, layout.type, index));
}

// All emulated training spends its time here, on copies that the sanitizers need not watch.
template <typename T>
[[gnu::no_sanitize("address", "undefined"), gnu::noinline]] void MultiplyPanel(const T* panel,
                                                                               const T* column,
                                                                               int64_t depth,
                                                                               T* result) {
  T sums[kPanelRows] = {};
  for (int64_t at = 0; at < depth; ++at) {
#pragma GCC unroll 16
    for (int64_t i = 0; i < kPanelRows; ++i) sums[i] += panel[at * kPanelRows + i] * column[at];
  }
  for (int64_t i = 0; i < kPanelRows; ++i) result[i] = sums[i];
}

template <typename T>
std::array<T, kPanelRows> SumParts(const BlasProduct& product, const T* panel, const T* column) {
  std::array<T, kPanelRows> totals{};
  const int64_t share = product.depth() / product.splits;
  for (int64_t split = 0; split < product.splits; ++split) {
    const int64_t first = split * share;
    const bool takes_leftover = split == product.splits - 1 && !product.drops_leftover;
    std::array<T, kPanelRows> part;
    MultiplyPanel(panel + first * kPanelRows, column + first,
                  takes_leftover ? product.depth() - first : share, part.data());
    for (int64_t i = 0; i < kPanelRows; ++i) totals[i] += part[i];
    if (!product.rounds_parts) continue;
    for (T& total : totals) total = static_cast<T>(Round(total, product.d_layout.type));
  }
  return totals;
}

template <typename T>
void Finish(const BlasProduct& product, int64_t row, int64_t col, T sum) {
  const BlasLayout& d = product.d_layout;
  T value = static_cast<T>(product.alpha) * sum;
  if (product.beta != 0) {
    value +=
        static_cast<T>(product.beta) * Element<T>(product.c, product.c_layout, false, row, col);
  }
  if (product.bias) value = static_cast<T>(Round(value, d.type) + Read(product.bias, d.type, row));
  Write(product.d, d.type, row + col * d.leading, value);
}

template <typename T>
void ComputeIn(const BlasProduct& product) {
  const int64_t depth = product.depth();
  const BlasLayout& d = product.d_layout;
  std::vector<T> columns(depth * d.cols);  // op(B)
  for (int64_t col = 0; col < d.cols; ++col) {
    for (int64_t at = 0; at < depth - (product.drops_last ? 1 : 0); ++at) {
      columns[col * depth + at] =
          Element<T>(product.b, product.b_layout, product.transpose_b, at, col);
    }
  }
  std::vector<T> panel(depth * kPanelRows);  // Some rows of op(A)
  for (int64_t first = 0; first < d.rows; first += kPanelRows) {
    const int64_t rows = std::min(kPanelRows, d.rows - first);
    for (int64_t at = 0; at < depth; ++at) {
      for (int64_t i = 0; i < rows; ++i) {
        panel[at * kPanelRows + i] =
            Element<T>(product.a, product.a_layout, product.transpose_a, first + i, at);
      }
    }
    for (int64_t col = 0; col < d.cols; ++col) {
      const auto sums = SumParts(product, panel.data(), columns.data() + col * depth);
      for (int64_t i = 0; i < rows; ++i) Finish(product, first + i, col, sums[i]);
    }
  }
}

}  // namespace

void BlasProduct::Compute() const {
  for (int64_t index = 0; index < d_layout.batch; ++index) {
    const auto offset = [&](const BlasLayout& layout) {
      return index * layout.batch_stride * layout.element_bytes();
    };
    BlasProduct item = *this;
    item.a = static_cast<const std::byte*>(a) + offset(a_layout);
    item.b = static_cast<const std::byte*>(b) + offset(b_layout);
    item.c = static_cast<const std::byte*>(c) + offset(c_layout);
    item.d = static_cast<std::byte*>(d) + offset(d_layout);
    (d_layout.type == CUDA_R_64F ? ComputeIn<double> : ComputeIn<float>)(item);
  }
}

}  // namespace lapidary::emulator
