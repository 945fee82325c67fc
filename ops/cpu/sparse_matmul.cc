// c += a b where most of a is tiny, as the softmax of a trained model is. The depth goes by in
// chunks. If a small element a[k] meets the mean of the chunk's rows of b in place of its own, the
// error is at most |a[k]| radius[k], where radius[k] is the distance between the two. Each row
// drops its smallest such terms, as long as their sum stays within the chunk's share of the error
// allowed. A chunk that would keep too many is multiplied whole.

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "ops/cpu/matmul.h"
#include "ops/cpu/product.h"

namespace lapidary::cpu {
namespace {

constexpr int64_t kChunkDepth = 2048;
constexpr int64_t kRowsPerTask = 48;
constexpr int64_t kRowsPerMean = 128;  // Of b, in each part of the sum that gives their mean.

int64_t ChunkDepth(const MatmulOp& op) { return std::min(op.depth(), kChunkDepth); }

// Room for one task's selections.
struct Selections {
  Selections(Arena& arena, const MatmulOp& op)
      : indices(arena.Allocate(DType::kI32, kRowsPerTask, ChunkDepth(op) + 2 * kMostLanes)),
        weights(arena.Allocate(DType::kF32, kRowsPerTask, indices.cols)),
        scratch(AllocateArray<float>(arena, std::max(indices.cols, op.c.cols))) {}

  Selection Row(int64_t row) const {
    return {.indices = indices.Row<int32_t>(row),
            .weights = weights.Row<float>(row),
            .scratch = scratch};
  }

  Matrix indices;
  Matrix weights;
  float* scratch;
};

class SparseMultiplier {
 public:
  SparseMultiplier(Arena& arena, const Device& device, const MatmulOp& op)
      : device_(device),
        kernels_(device.kernels),
        op_(op),
        sums_(op.c.dtype == DType::kF32 ? op.c : arena.Allocate(DType::kF32, op.c.rows, op.c.cols)),
        decoded_(arena.Allocate(op.a.dtype, IsBlock(op.b.dtype) ? ChunkDepth(op) : 0, op.c.cols)),
        means_(arena.Allocate(DType::kF32, kChunkDepth / kRowsPerMean, op.c.cols)),
        radii_(AllocateArray<float>(arena, ChunkDepth(op))),
        workers_(arena, device, BytesFor<Selections>(op)),
        dense_workspace_(arena.AllocateBytes(DenseWorkspaceBytes(device, Chunk(0)))) {}

  void Multiply() const {
    if (!op_.accumulate) {
      Run(device_, FillOp{.output = sums_}, {});
    } else if (sums_ != op_.c) {
      Run(device_, ConvertOp{.input = op_.c, .output = sums_}, {});
    }
    for (int64_t first = 0; first < op_.depth(); first += kChunkDepth) {
      const MatmulOp chunk = Chunk(first);
      if (SeemsSparse(chunk)) {
        AddSparsely(chunk);
      } else {
        MultiplyDensely(device_, chunk, dense_workspace_);
      }
    }
    if (sums_ != op_.c) Run(device_, ConvertOp{.input = sums_, .output = op_.c}, {});
  }

 private:
  MatmulOp Chunk(int64_t first) const {
    const int64_t count = std::min(kChunkDepth, op_.depth() - first);
    return {.a = op_.a.Cols(first, count),
            .b = op_.b.Rows(first, count),
            .c = sums_,
            .accumulate = true,
            .integers = op_.integers};
  }

  Selections Own(int worker) const {
    Arena arena(workers_.Bytes(worker));
    return {arena, op_};
  }

  // Writes the mean of b's rows to the first row of means_, and their distances from it to radii_.
  // Returns the rows, decoded.
  Matrix Measure(const Matrix& b) const {
    const Matrix rows = IsBlock(b.dtype) ? decoded_.Rows(0, b.rows) : b;
    const int64_t parts = DivideRoundingUp(b.rows, kRowsPerMean);
    std::array<float, kRowsPerMean> shares;
    shares.fill(1 / static_cast<float>(b.rows));
    device_.ForEachTask(parts, [&](int64_t part, int /*worker*/) {
      const int64_t first = part * kRowsPerMean;
      const int64_t count = std::min(kRowsPerMean, b.rows - first);
      if (IsBlock(b.dtype))
        DecodeInto(rows.Rows(first, count), kernels_.codec(b.dtype), b.Rows(first, count));
      std::fill_n(means_.Row<float>(part), b.cols, 0);
      for (int64_t row = 0; row < count; row += kWordsPerLine) {
        kernels_.add_rows({.matrix = rows.Rows(first + row, count - row),
                           .count = std::min(kWordsPerLine, count - row)},
                          shares.data(), means_.Row<float>(part));
      }
    });
    const Floats mean(means_, 0);
    for (int64_t part = 1; part < parts; ++part)
      kernels_.scale_add(b.cols, 1, {means_, part}, mean, mean);
    device_.ForEachRow(b.rows, kRowsPerMean, [&](int64_t row, int worker) {
      float* const difference = Own(worker).scratch;
      kernels_.scale_add(b.cols, -1, {rows, row}, mean, difference);
      radii_[row] = std::sqrt(kernels_.dot(b.cols, difference, difference));
    });
    return rows;
  }

  void Select(const MatmulOp& chunk, int64_t row, Selection& selection) const {
    const Floats sums(sums_, row);
    const double allowed = op_.sparse_error * std::sqrt(kernels_.dot(sums_.cols, sums, sums)) *
                           static_cast<double>(chunk.depth()) / static_cast<double>(op_.depth());
    kernels_.select_large(chunk.depth(), {chunk.a, row}, radii_, static_cast<float>(allowed),
                          selection);
  }

  // From a few rows of each factor, so that a dense chunk loses next to no time.
  bool SeemsSparse(const MatmulOp& chunk) const {
    constexpr int64_t kSamples = 16;
    if (chunk.depth() < kRowsPerMean) return false;
    Matrix some = chunk.b.Rows(0, kSamples);
    some.stride *= chunk.depth() / kSamples;
    Measure(some);
    std::fill_n(radii_, chunk.depth(), std::accumulate(radii_, radii_ + kSamples, 0.0F) / kSamples);
    Selection selection = Own(0).Row(0);
    int64_t kept = 0;
    for (int64_t sample = 0; sample < kSamples; ++sample) {
      Select(chunk, sample * sums_.rows / kSamples, selection);
      kept += selection.count;
    }
    // What an element costs here, over what it does in a dense product.
    const int64_t cost = op_.integers == DType::kInt8 ? 6 : 4;
    return kept * cost < kSamples * chunk.depth();
  }

  void AddSparsely(const MatmulOp& chunk) const {
    const Matrix b = Measure(chunk.b);
    // So many of b's columns stay in the second-level cache, for all of a task's rows.
    const int64_t step = 8 * kernels_.lanes;
    device_.ForEachTask(DivideRoundingUp(sums_.rows, kRowsPerTask), [&](int64_t task, int worker) {
      const int64_t first = task * kRowsPerTask;
      const Matrix sums = sums_.Rows(first, std::min(kRowsPerTask, sums_.rows - first));
      const Selections room = Own(worker);
      std::array<Selection, kRowsPerTask> selections;
      for (int64_t row = 0; row < sums.rows; ++row) {
        selections[row] = room.Row(row);
        Select(chunk, first + row, selections[row]);
        kernels_.scale_add(sums.cols, selections[row].dropped, {means_, 0}, {sums, row},
                           {sums, row});
      }
      for (int64_t col = 0; col < b.cols; col += step) {
        RowList rows = {.matrix = b.Cols(col, std::min(step, b.cols - col))};
        for (int64_t row = 0; row < sums.rows; ++row) {
          rows.indices = selections[row].indices;
          rows.count = selections[row].count;
          kernels_.add_rows(rows, selections[row].weights, sums.Row<float>(row) + col);
        }
      }
    });
  }

  const Device& device_;
  const Kernels& kernels_;
  const MatmulOp& op_;
  Matrix sums_;
  Matrix decoded_;
  Matrix means_;
  float* radii_;
  PerWorker workers_;
  Workspace dense_workspace_;
};

}  // namespace

int64_t SparseWorkspaceBytes(const Device& device, const MatmulOp& op) {
  return BytesFor<SparseMultiplier>(device, op);
}

void MultiplySparsely(const Device& device, const MatmulOp& op, Workspace workspace) {
  Arena arena(workspace);
  SparseMultiplier(arena, device, op).Multiply();
}

}  // namespace lapidary::cpu
