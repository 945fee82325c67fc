#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

#include "ops/cpu/kernels.h"
#include "util/arena.h"
#include "util/integer.h"
#include "util/thread_pool.h"

namespace lapidary::cpu {

using Workspace = std::span<std::byte>;

// While one lives, this thread's results below 2^-126 become zero. Tiny probabilities and decayed
// moments get there, and x86 cores can take a hundred times longer over each.
class FlushDenormals {
 public:
  FlushDenormals();
  ~FlushDenormals();
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;

 private:
  [[maybe_unused]] unsigned saved_mode_ = 0;
};

// Part of a row.
struct Segment {
  Floats In(const Matrix& matrix) const { return {matrix, row, col}; }

  int64_t row;
  int64_t col;
  int64_t count;
};

// Divides a shape into pieces of about `elements`, each worth a task: several short rows, or part
// of a long one. A sum keeps the default size, so that its order depends on the shape alone.
class Pieces {
 public:
  static constexpr int64_t kElements = 1 << 14;

  explicit Pieces(const Matrix& shape, int64_t elements = kElements)
      : rows_(shape.rows),
        cols_(shape.cols),
        elements_(elements),
        rows_each_(std::max<int64_t>(1, elements / std::max<int64_t>(1, cols_))),
        across_(DivideRoundingUp(cols_, elements)) {}

  int64_t rows_each() const { return rows_each_; }
  int64_t count() const { return DivideRoundingUp(rows_, rows_each_) * across_; }

  template <typename Body>
  void ForEachSegment(int64_t piece, const Body& body) const {
    const int64_t first = piece / across_ * rows_each_;
    const int64_t end = std::min(rows_, first + rows_each_);
    const int64_t col = piece % across_ * elements_;
    for (int64_t row = first; row < end; ++row) {
      body(Segment{.row = row, .col = col, .count = std::min(elements_, cols_ - col)});
    }
  }

 private:
  int64_t rows_;
  int64_t cols_;
  int64_t elements_;
  int64_t rows_each_;
  int64_t across_;
};

// What an op runs on: threads, and one target's kernels.
struct Device {
  int threads() const { return pool != nullptr ? pool->threads() : 1; }
  // For an op that is itself one task of a larger one.
  Device OneThread() const { return {.pool = nullptr, .kernels = kernels}; }

  const ProductKernels& products(DType dtype) const {
    if (dtype == DType::kInt16) return kernels.int16_products;
    if (dtype == DType::kInt8) return kernels.int8_products;
    return dtype == DType::kBF16 ? kernels.bf16_products : kernels.fp32_products;
  }

  // For work whose result does not depend on how it is divided. Many threads need small pieces, and
  // a few lose time over them.
  Pieces Divide(const Matrix& shape) const {
    const auto divisor = static_cast<uint32_t>(std::clamp(threads() / 2, 1, 8));
    return Pieces(shape, Pieces::kElements / std::bit_floor(divisor));
  }

  // body(task, worker)
  template <typename Body>
  void ForEachTask(int64_t tasks, const Body& body) const {
    if (pool == nullptr) {
      for (int64_t task = 0; task < tasks; ++task) body(task, 0);
      return;
    }
    pool->ParallelFor(tasks, [&](int64_t task, int worker) {
      const FlushDenormals flush;
      body(task, worker);
    });
  }

  // body(row, worker). Rows from a multiple of rows_per_task to the next run in order on one
  // worker.
  template <typename Body>
  void ForEachRow(int64_t rows, int64_t rows_per_task, const Body& body) const {
    ForEachTask(DivideRoundingUp(rows, rows_per_task), [&](int64_t task, int worker) {
      const int64_t end = std::min(rows, (task + 1) * rows_per_task);
      for (int64_t row = task * rows_per_task; row < end; ++row) body(row, worker);
    });
  }

  // body(segment), for segments that cover `shape`.
  template <typename Body>
  void ForEachSegment(const Matrix& shape, const Body& body) const {
    const Pieces pieces = Divide(shape);
    ForEachTask(pieces.count(),
                [&](int64_t piece, int /*worker*/) { pieces.ForEachSegment(piece, body); });
  }

  ThreadPool* pool;
  Kernels kernels;
};

template <typename T>
T* AllocateArray(Arena& arena, int64_t count) {
  return reinterpret_cast<T*>(arena.AllocateBytes(count * int64_t{sizeof(T)}).data());
}

// Scratch memory is a struct whose constructor allocates from an arena, so one piece of code both
// sizes and divides a workspace.
template <typename Scratch, typename... Arguments>
int64_t BytesFor(const Arguments&... arguments) {
  Arena arena = Arena::ForPlanning();
  [[maybe_unused]] const Scratch scratch(arena, arguments...);
  return arena.peak();
}

// An equal share of memory for each worker, on cache lines of its own.
class PerWorker {
 public:
  PerWorker(Arena& arena, const Device& device, int64_t bytes)
      : bytes_(RoundUp(bytes, Arena::kAlignment)),
        memory_(arena.AllocateBytes(bytes_ * device.threads())) {}

  Workspace Bytes(int worker) const { return memory_.subspan(worker * bytes_, bytes_); }
  float* Values(int worker) const { return reinterpret_cast<float*>(Bytes(worker).data()); }

 private:
  int64_t bytes_;
  Workspace memory_;
};

// Throws unless every element of the int32 vector `indices` is in [0, bound).
void CheckIndices(std::string_view op, std::string_view name, const Matrix& indices, int64_t bound);
// Throws unless the int32 vector `offsets` rises from 0 to `end`.
void CheckOffsets(std::string_view op, std::string_view name, const Matrix& offsets, int64_t end);

}  // namespace lapidary::cpu
