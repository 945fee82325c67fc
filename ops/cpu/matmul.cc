// A task owns a block of c. For each slice of the depth it packs its part of b, which then stays in
// the second-level cache while bands of a pass by. The slices depend on the depth alone, and no
// element's sum depends on the block that it falls in, so blocks can suit the thread count.

#include <algorithm>
#include <array>
#include <utility>

#include "ops/cpu/ops.h"
#include "ops/cpu/product.h"

namespace lapidary::cpu {
namespace {

constexpr int64_t kSliceWords = 256;
constexpr int64_t kBlockCols = 256;  // With kSliceWords, 256 KiB of b.
constexpr int64_t kBandRows = 8 * kTileRows;
constexpr int64_t kFetchingBands = 4;        // The last few of a slice fetch the next part of b.
constexpr int64_t kRowUnit = kWordsPerLine;  // A transposed a is divided between cache lines.
constexpr int64_t kFewRows = 4;              // Up to here, packing b costs more than it saves.

// More rows amortise the packing of b, but a bf16 c needs fp32 sums for them all.
int64_t MaxBlockRows(const MatmulOp& op) { return op.c.dtype == DType::kF32 ? 2048 : 512; }

int64_t ColumnUnit(const MatmulOp& op, int64_t least) {
  return IsBlock(op.b.dtype) && !op.transpose_b ? std::max(least, kBlockElements) : least;
}

struct Range {
  int64_t end() const { return first + count; }

  int64_t first;
  int64_t count;
};

// `size` divided into nearly equal parts, which start at multiples of `unit`.
struct Division {
  static Division WithLargest(int64_t largest, int64_t size, int64_t unit) {
    return {.size = size, .unit = unit, .parts = DivideRoundingUp(size, largest)};
  }

  int64_t units() const { return DivideRoundingUp(size, unit); }
  bool can_divide() const { return parts < units(); }
  Range Part(int64_t part) const {
    const int64_t first = part * units() / parts * unit;
    return {.first = first, .count = std::min(size, (part + 1) * units() / parts * unit) - first};
  }

  int64_t size;
  int64_t unit;
  int64_t parts;
};

// How a product is cut into blocks of c, one for each task, and into slices of the depth.
struct Blocking {
  Blocking(const Device& device, const MatmulOp& op) {
    const ProductKernels& products = device.products(op.a.dtype);
    const int64_t per_word = ElementsPerWord(products);
    slices = Division::WithLargest(kSliceWords * per_word, op.depth(), kBlockElements);
    slices.parts = std::max<int64_t>(slices.parts, 1);  // Even for no depth, to write the zeros.
    rows = Division::WithLargest(MaxBlockRows(op), op.c.rows, kRowUnit);
    cols = Division::WithLargest(kBlockCols, op.c.cols, ColumnUnit(op, products.tile_cols));
    Balance(op, device.threads());
  }

  // Adds blocks until the threads have about equally many. Each row of blocks packs b again, but a
  // column of blocks packs a only if that is transposed. Otherwise tall blocks are the cheaper.
  void Balance(const MatmulOp& op, int64_t threads) {
    constexpr int64_t kLeastWork = 1 << 18;  // Multiply-adds that are worth waking a thread for.
    const int64_t best_aspect = op.transpose_a ? 1 : 8;
    while (rows.can_divide() || cols.can_divide()) {
      if (tasks() * 16 >= RoundUp(tasks(), threads) * 15) return;
      if (rows.size * cols.size / tasks() * op.depth() < 2 * kLeastWork) return;
      const bool tall = rows.size / rows.parts >= best_aspect * cols.size / cols.parts;
      ++((tall && rows.can_divide()) || !cols.can_divide() ? rows : cols).parts;
    }
  }

  int64_t tasks() const { return rows.parts * cols.parts; }

  Division slices;
  Division rows;
  Division cols;
};

// Part of op(matrix), still transposed if that is.
Matrix Slice(const Matrix& matrix, bool transposed, Range rows, Range cols) {
  if (transposed) std::swap(rows, cols);
  return matrix.Rows(rows.first, rows.count).Cols(cols.first, cols.count);
}

// Adds the bias to a row's finished sums and, unless they are c itself, takes them to c.
void FinishRow(const Kernels& kernels, const MatmulOp& op, float* sums, int64_t row, Range cols) {
  if (op.bias.present() && op.bias.cols == 1) {
    const float bias = Floats(op.bias, 0).Get(0);
    for (int64_t col = 0; col < cols.count; ++col) sums[col] += bias;
  } else if (op.bias.present()) {
    kernels.scale_add(cols.count, 1, {op.bias, 0, cols.first}, sums, sums);
  }
  const Floats c(op.c, row, cols.first);
  if (c.data != sums) kernels.scale_add(cols.count, 1, sums, op.accumulate ? c : Floats(), c);
}

class BlockMultiplier {
 public:
  BlockMultiplier(Arena& arena, const Device& device, const MatmulOp& op)
      : kernels_(device.kernels),
        op_(op),
        left_(arena, kernels_, device.products(op.a.dtype), kBandRows, MaxDepth(device, op)),
        right_(arena, device.products(op.a.dtype), MaxDepth(device, op),
               std::min(kBlockCols, op.c.cols)),
        sums_(arena.Allocate(DType::kF32, direct() ? 0 : std::min(MaxBlockRows(op), op.c.rows),
                             std::min(kBlockCols, op.c.cols))),
        decoded_(arena.Allocate(op.a.dtype,
                                IsBlock(op.b.dtype) ? device.products(op.a.dtype).tile_cols : 0,
                                op.transpose_b ? MaxDepth(device, op) : kBlockCols)) {}

  void Run(const Blocking& blocking, int64_t task) {
    const Division& slices = blocking.slices;
    const Range rows = blocking.rows.Part(task / blocking.cols.parts);
    const Range cols = blocking.cols.Part(task % blocking.cols.parts);
    for (int64_t slice = 0; slice < slices.parts; ++slice) {
      const Range depth = slices.Part(slice);
      const bool is_last = slice + 1 == slices.parts;
      PackRight(Slice(op_.b, op_.transpose_b, depth, cols));
      // A thread mostly takes consecutive tasks.
      const Range next_depth = slices.Part(is_last ? 0 : slice + 1);
      const Range next_cols = is_last ? blocking.cols.Part((task + 1) % blocking.cols.parts) : cols;
      const Matrix next_b = Slice(op_.b, op_.transpose_b, next_depth, next_cols);

      for (int64_t row = rows.first; row < rows.end(); row += kBandRows) {
        const Range band = Band(rows, row);
        const Matrix sums = direct()
                                ? Slice(op_.c, false, band, cols)
                                : sums_.Rows(slices.parts == 1 ? 0 : row - rows.first, band.count)
                                      .Cols(0, cols.count);
        const Matrix next_a = band.end() < rows.end() ? Left(Band(rows, band.end()), depth)
                                                      : Left(Band(rows, rows.first), next_depth);
        left_.Multiply(Left(band, depth), op_.transpose_a, right_, sums,
                       slice > 0 || (direct() && op_.accumulate),
                       {next_a, ShareOf(next_b, rows, band)});
        for (int64_t done = 0; is_last && done < band.count; ++done) {
          FinishRow(kernels_, op_, sums.Row<float>(done), row + done, cols);
        }
      }
    }
  }

 private:
  static int64_t MaxDepth(const Device& device, const MatmulOp& op) {
    return std::min(op.depth(), kSliceWords * ElementsPerWord(device.products(op.a.dtype)));
  }

  static Range Band(Range rows, int64_t first) {
    return {.first = first, .count = std::min(kBandRows, rows.end() - first)};
  }

  // What a band fetches of `matrix`. Any sooner, and it would be pushed out again before its use.
  static Matrix ShareOf(const Matrix& matrix, Range rows, Range band) {
    const int64_t fetching = std::min(rows.count, kFetchingBands * kBandRows);
    const auto fetched_by = [&](int64_t row) {
      return std::max<int64_t>(0, row - (rows.end() - fetching)) * matrix.rows / fetching;
    };
    return matrix.Rows(fetched_by(band.first), fetched_by(band.end()) - fetched_by(band.first));
  }

  void PackRight(const Matrix& part) {
    if (IsBlock(part.dtype)) {
      right_.PackBlocks(kernels_.codec(part.dtype), part, op_.transpose_b, decoded_);
    } else {
      right_.Pack(part, op_.transpose_b);
    }
  }

  Matrix Left(Range rows, Range depth) const { return Slice(op_.a, op_.transpose_a, rows, depth); }
  bool direct() const { return op_.c.dtype == DType::kF32; }

  const Kernels& kernels_;
  const MatmulOp& op_;
  LeftOperand left_;
  RightOperand right_;
  Matrix sums_;
  Matrix decoded_;
};

// The few rows of a in fp32, if each is to meet whole rows of b.
struct WideRows {
  WideRows(Arena& arena, const MatmulOp& op)
      : a(arena.Allocate(DType::kF32, op.transpose_b ? kFewRows : 0, op.depth())) {}

  Matrix a;
};

// As in decoding, where reading b once from memory is the whole cost. Each row of a meets a few
// rows of b while those are in the cache.
void MultiplyFewRows(const Device& device, const MatmulOp& op, const Matrix& a) {
  constexpr int64_t kMaxCols = 256;
  constexpr int64_t kCachedRows = 16;
  constexpr int64_t kTasksPerThread = 4;
  const Kernels& kernels = device.kernels;
  const int64_t depth = op.depth();
  for (int64_t row = 0; op.transpose_b && row < op.c.rows; ++row)
    kernels.convert(depth, {op.a, row}, {a, row});
  const int64_t unit = ColumnUnit(op, kWordsPerLine);
  const int64_t share = RoundUp(op.c.cols / (kTasksPerThread * device.threads()) + 1, unit);
  const Division blocks = Division::WithLargest(std::min(share, kMaxCols), op.c.cols, unit);
  device.ForEachTask(blocks.parts, [&](int64_t block, int /*worker*/) {
    const Range cols = blocks.Part(block);
    const Matrix part = Slice(op.b, op.transpose_b, {.first = 0, .count = depth}, cols);
    std::array<std::array<float, kMaxCols>, kFewRows> sums{};
    for (int64_t first = 0; first < part.rows; first += kCachedRows) {
      const int64_t count = std::min(kCachedRows, part.rows - first);
      const RowList rows = {
          .matrix = part.Rows(first, count), .count = count, .as_bf16 = op.a.dtype == DType::kBF16};
      for (int64_t row = 0; row < op.c.rows; ++row) {
        if (op.transpose_b) {
          kernels.dot_rows(rows, a.Row<float>(row), &sums[row][first]);
        } else {
          std::array<float, kCachedRows> weights;
          kernels.convert(count, {op.a, row, first}, weights.data());
          kernels.add_rows(rows, weights.data(), sums[row].data());
        }
      }
    }
    for (int64_t row = 0; row < op.c.rows; ++row) {
      FinishRow(kernels, op, sums[row].data(), row, cols);
    }
  });
}

}  // namespace

int64_t WorkspaceBytes(const Device& device, const MatmulOp& op) {
  return std::max(BytesFor<WideRows>(op),
                  BytesFor<PerWorker>(device, BytesFor<BlockMultiplier>(device, op)));
}

void Run(const Device& device, const MatmulOp& op, Workspace workspace) {
  if (op.c.size() == 0) return;
  Arena arena(workspace);
  if (op.c.rows <= kFewRows && !op.transpose_a) {
    MultiplyFewRows(device, op, WideRows(arena, op).a);
    return;
  }
  const Blocking blocking(device, op);
  const PerWorker scratch(arena, device, BytesFor<BlockMultiplier>(device, op));
  device.ForEachTask(blocking.tasks(), [&](int64_t task, int worker) {
    Arena own(scratch.Bytes(worker));
    BlockMultiplier(own, device, op).Run(blocking, task);
  });
}

}  // namespace lapidary::cpu
