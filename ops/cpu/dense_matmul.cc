// A task owns a block of c. For each slice of the depth it packs its part of b, which then stays in
// the second-level cache while bands of a pass by. The slices depend on the op alone, and no
// element's sum depends on the block that it falls in, so blocks can suit the thread count.
// Nor does it depend on whether the product is computed as its transpose.
//
// With StrassenKernels the factors swap roles. A slice of the block's rows of a stays in that
// cache, and b passes by in pairs of panels, each packed just before its use.

#include <algorithm>
#include <array>
#include <utility>

#include "ops/cpu/balancing.h"
#include "ops/cpu/matmul.h"
#include "ops/cpu/product.h"

namespace lapidary::cpu {
namespace {

// The limits of a packed part of b, in words and columns.
struct PartShape {
  int64_t depth;
  int64_t cols;
};
constexpr PartShape kDeepPart = {.depth = 384, .cols = 256};
// Where each column of blocks packs a again.
constexpr PartShape kWidePart = {.depth = 160, .cols = 768};
// With StrassenKernels, where the block of c is what has to stay cached, in the third level.
constexpr PartShape kStrassenPart = {.depth = kScaledDepth / 2, .cols = 1024};
constexpr int64_t kStrassenRows = 512;
constexpr int64_t kBandRows = 8 * kTileRows;
constexpr int64_t kFetchingBands = 4;        // The last few of a slice fetch the next part of b.
constexpr int64_t kRowUnit = kWordsPerLine;  // A transposed a is divided between cache lines.
constexpr int64_t kFewRows = 4;              // Up to here, packing b costs more than it saves.

struct Factor {
  Matrix matrix;
  bool transposed;
};

// An op as it is computed: op(a) op(b), or if flipped, the transpose op(b)^T op(a)^T.
struct Product {
  Product(const Device& device, const MatmulOp& its_op, bool flips, std::optional<DType> integers,
          bool may_use_strassen = true)
      : op(its_op),
        kernels(device.products(integers.value_or(op.a.dtype))),
        flipped(flips),
        left(flips ? Factor{op.b, !op.transpose_b} : Factor{op.a, op.transpose_a}),
        right(flips ? Factor{op.a, !op.transpose_a} : Factor{op.b, op.transpose_b}),
        rows(flips ? op.c.cols : op.c.rows),
        cols(flips ? op.c.rows : op.c.cols),
        uses_strassen(may_use_strassen && SuitsStrassen(device)),
        part(ChoosePart()),
        // Half of the second-level cache, which is larger on CPUs with AVX-512.
        most_words(int64_t{device.kernels.lanes >= 16 ? 128 : 72} << 10) {}

  // Each factor's terms must be used often enough, by each thread, to repay making them.
  bool SuitsStrassen(const Device& device) const {
    constexpr int64_t kLeastRows = 112;
    constexpr int64_t kLeastCols = 256;
    return device.kernels.strassen.multiply != nullptr && kernels.element == DType::kInt16 &&
           rows >= kLeastRows && cols >= kLeastCols &&
           rows * cols >= device.threads() * kLeastRows * kLeastCols;
  }
  PartShape ChoosePart() const {
    if (uses_strassen) return kStrassenPart;
    return packs_a() ? kWidePart : kDeepPart;
  }
  bool quantizes() const { return IsScaledInteger(kernels.element); }
  bool packs_a() const { return op.transpose_a || quantizes(); }
  // Whether the sums are made in c itself.
  bool direct() const { return !flipped && op.c.dtype == DType::kF32 && op.scale == 1; }
  // More rows amortise the packing of the right factor, but may need fp32 sums for them all.
  int64_t max_block_rows() const {
    if (uses_strassen) return kStrassenRows;
    return direct() ? 2048 : 1024;
  }
  // The columns of the right factor that are multiplied together.
  int64_t tile_cols() const { return kernels.tile_cols * (uses_strassen ? 2 : 1); }
  int64_t slice_unit() const { return quantizes() ? kScaledDepth : kBlockElements; }
  int64_t max_slice() const {
    return RoundUp(part.depth * kernels.format().per_word, slice_unit());
  }

  const MatmulOp& op;
  const ProductKernels& kernels;
  bool flipped;
  Factor left;
  Factor right;
  int64_t rows;
  int64_t cols;
  bool uses_strassen;
  PartShape part;
  int64_t most_words;  // Of a packed part of the right factor.
};

// Transposing a large factor is slow, and only many uses of each element repay it. Flipped, the
// weights of a batch being decoded are read where they lie, and the output gradient that meets a
// LoRA's few columns is packed in whole vectors.
bool CanFlip(const MatmulOp& op) {
  return op.transpose_a != op.transpose_b && (op.transpose_b || !IsBlock(op.b.dtype));
}
bool ShouldFlip(const MatmulOp& op) {
  constexpr int64_t kFewUses = 64;
  const int64_t uses = op.transpose_b ? op.c.rows : op.c.cols;
  return CanFlip(op) && uses <= kFewUses && op.depth() >= kFewUses &&
         op.c.size() >= 4 * uses * uses;
}

// A thin product does not repay the rounding.
bool ShouldQuantize(const MatmulOp& op) {
  constexpr int64_t kThin = 16;
  return op.integers && std::min({op.c.rows, op.c.cols, op.depth()}) > kThin && !ShouldFlip(op);
}

int64_t ColumnUnit(const Factor& right, int64_t least) {
  return IsBlock(right.matrix.dtype) && !right.transposed ? std::max(least, kBlockElements) : least;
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
  int64_t Largest() const { return DivideRoundingUp(units(), parts) * unit; }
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
  Blocking(const Device& device, const Product& product) {
    slices = Division::WithLargest(product.max_slice(), product.op.depth(), product.slice_unit());
    slices.parts = std::max<int64_t>(slices.parts, 1);  // Even for no depth, to write the zeros.
    rows = Division::WithLargest(product.max_block_rows(), product.rows, kRowUnit);
    const int64_t unit = ColumnUnit(product.right, product.tile_cols());
    const int64_t words = product.kernels.format().WordsFor(slices.Largest());
    const int64_t fitting = product.most_words / std::max<int64_t>(words, 1) / unit * unit;
    cols = Division::WithLargest(std::min(fitting, product.part.cols), product.cols, unit);
    Balance(product, device.threads());
  }

  // Adds blocks until the threads have about equally many. Each row of blocks packs b again, but a
  // column of blocks packs a only if that is transposed or rounded. Otherwise tall blocks are the
  // cheaper.
  void Balance(const Product& product, int64_t threads) {
    constexpr int64_t kLeastWork = 1 << 18;  // Multiply-adds that are worth waking a thread for.
    const int64_t best_aspect = product.packs_a() ? 1 : 8;
    while (rows.can_divide() || cols.can_divide()) {
      if (tasks() * 16 >= RoundUp(tasks(), threads) * 15) return;
      if (rows.size * cols.size / tasks() * product.op.depth() < 2 * kLeastWork) return;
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

Matrix Slice(const Factor& factor, Range rows, Range cols) {
  return Slice(factor.matrix, factor.transposed, rows, cols);
}

// Scales a row's finished sums, adds the bias and, unless they are c itself, takes them to c. They
// may have begun as what c held.
void FinishRow(const Kernels& kernels, const MatmulOp& op, float* sums, int64_t row, Range cols,
               bool began_as_c = false) {
  if (op.scale != 1) kernels.scale_add(cols.count, static_cast<float>(op.scale), sums, {}, sums);
  if (op.bias.present() && op.bias.cols == 1) {
    const float bias = Floats(op.bias, 0).Get(0);
    for (int64_t col = 0; col < cols.count; ++col) sums[col] += bias;
  } else if (op.bias.present()) {
    kernels.scale_add(cols.count, 1, {op.bias, 0, cols.first}, sums, sums);
  }
  const Floats c(op.c, row, cols.first);
  if (c.data != sums)
    kernels.scale_add(cols.count, 1, sums, op.accumulate && !began_as_c ? c : Floats(), c);
}

class BlockMultiplier {
 public:
  BlockMultiplier(Arena& arena, const Device& device, const Product& product,
                  const Balancing& balancing)
      : kernels_(device.kernels),
        product_(product),
        op_(product.op),
        left_(arena, kernels_, product.kernels, kBandRows, MaxDepth(product)),
        terms_(arena, kernels_, product.uses_strassen ? std::min(kStrassenRows, product.rows) : 0),
        right_(arena, product.kernels, MaxDepth(product),
               product.uses_strassen ? product.tile_cols() : MaxCols(product), product.most_words),
        sums_(arena.Allocate(
            DType::kF32, product.direct() ? 0 : std::min(product.max_block_rows(), product.rows),
            MaxCols(product))),
        unflipped_(arena, kernels_.fp32_products, sums_.cols, product.flipped ? kBandRows : 0),
        // For a band of a left factor of a block type, or for part of a right one.
        decoded_(arena.Allocate(
            op_.a.dtype,
            IsBlock(op_.b.dtype) ? std::max(kScaledDepth, product.kernels.tile_cols) : 0,
            op_.transpose_b ? MaxDepth(product) : MaxCols(product))),
        balancing_(balancing) {}

  void Run(const Blocking& blocking, int64_t task) {
    const Division& slices = blocking.slices;
    const Range rows = blocking.rows.Part(task / blocking.cols.parts);
    const Range cols = blocking.cols.Part(task % blocking.cols.parts);
    for (int64_t slice = 0; slice < slices.parts; ++slice) {
      const Range depth = slices.Part(slice);
      const bool is_last = slice + 1 == slices.parts;
      // A thread mostly takes consecutive tasks.
      const Range next_depth = slices.Part(is_last ? 0 : slice + 1);
      const Range next_cols = is_last ? blocking.cols.Part((task + 1) % blocking.cols.parts) : cols;
      if (product_.uses_strassen) {
        AddSliceByStrassen(rows, cols, depth,
                           Slice(product_.right, next_depth, Pair(next_cols, next_cols.first)));
        continue;
      }
      const Range next_rows =
          is_last ? blocking.rows.Part((task + 1) / blocking.cols.parts % blocking.rows.parts)
                  : rows;
      const Matrix next_b = Slice(product_.right, next_depth, next_cols);

      PackRight(depth, cols);
      for (int64_t row = rows.first; row < rows.end(); row += kBandRows) {
        const Range band = Band(rows, row);
        const Matrix sums = product_.direct()
                                ? Slice(op_.c, false, band, cols)
                                : sums_.Rows(slices.parts == 1 ? 0 : row - rows.first, band.count)
                                      .Cols(0, cols.count);
        const Matrix next_a = band.end() < rows.end()
                                  ? Left(Band(rows, band.end()), depth)
                                  : Left(Band(next_rows, next_rows.first), next_depth);
        AddSlice(band, cols, depth, sums, {next_a, ShareOf(next_b, rows, band)});
      }
    }
  }

 private:
  static int64_t MaxDepth(const Product& product) {
    return std::min(product.op.depth(), product.max_slice());
  }
  static int64_t MaxCols(const Product& product) {
    return std::min(product.cols, product.part.cols);
  }

  const float* From(const float* factors, Range depth) const {
    return product_.quantizes() ? factors + depth.first : nullptr;
  }

  static Range Band(Range rows, int64_t first) {
    return {.first = first, .count = std::min(kBandRows, rows.end() - first)};
  }

  Range Pair(Range cols, int64_t first) const {
    return {.first = first, .count = std::min(product_.tile_cols(), cols.end() - first)};
  }

  // What a band fetches of `matrix`. Any sooner, and it would be pushed out again before its use.
  static Matrix ShareOf(const Matrix& matrix, Range rows, Range band) {
    const int64_t fetching = std::min(rows.count, kFetchingBands * kBandRows);
    const auto fetched_by = [&](int64_t row) {
      return std::max<int64_t>(0, row - (rows.end() - fetching)) * matrix.rows / fetching;
    };
    return matrix.Rows(fetched_by(band.first), fetched_by(band.end()) - fetched_by(band.first));
  }

  // The right factor is packed already. The last slice takes the band's sums to c.
  void AddSlice(Range band, Range cols, Range depth, const Matrix& sums, const Upcoming& upcoming) {
    const bool is_first = depth.first == 0;
    const bool is_last = depth.end() == op_.depth();
    RoundedOutput rounded;
    if (is_last && op_.c.dtype == DType::kBF16 && !product_.flipped && !op_.bias.present() &&
        op_.scale == 1)
      rounded = {.matrix = Slice(op_.c, false, band, cols), .accumulate = op_.accumulate};
    if (is_first && product_.flipped && begins_as_c()) LoadFlipped(sums, band, cols);
    left_.Multiply(Decoded(Left(band, depth)), product_.left.transposed, right_, sums,
                   !is_first || begins_as_c(), upcoming, rounded, From(balancing_.left, depth));
    if (is_last && !rounded.matrix.present()) Finish(sums, band, cols);
  }

  // Each pair of panels fetches the next, and the last one fetches `next_b`.
  void AddSliceByStrassen(Range rows, Range cols, Range depth, const Matrix& next_b) {
    const Matrix sums = product_.direct() ? Slice(op_.c, false, rows, cols)
                                          : sums_.Rows(0, rows.count).Cols(0, cols.count);
    terms_.Pack(Left(rows, depth), product_.left.transposed, From(balancing_.left, depth));
    for (int64_t col = cols.first; col < cols.end(); col += product_.tile_cols()) {
      const Range pair = Pair(cols, col);
      PackRight(depth, pair);
      terms_.Multiply(
          right_, sums.Cols(col - cols.first, pair.count), depth.first > 0 || begins_as_c(),
          pair.end() < cols.end() ? Slice(product_.right, depth, Pair(cols, pair.end())) : next_b);
    }
    if (depth.end() == op_.depth()) Finish(sums, rows, cols);
  }

  void PackRight(Range depth, Range cols) {
    const Matrix part = Slice(product_.right, depth, cols);
    const float* const factors = From(balancing_.right, depth);
    if (IsBlock(part.dtype)) {
      right_.PackBlocks(kernels_.codec(part.dtype), part, product_.right.transposed, factors,
                        decoded_);
    } else {
      right_.Pack(part, product_.right.transposed, factors);
    }
  }

  Matrix Decoded(const Matrix& band) const {
    return IsBlock(band.dtype) ? DecodeInto(decoded_, kernels_.codec(band.dtype), band) : band;
  }

  void LoadFlipped(const Matrix& sums, Range band, Range cols) const {
    for (int64_t col = 0; col < cols.count; ++col) {
      const float* const c = op_.c.Row<float>(cols.first + col) + band.first;
      float* const column = sums.Row<float>(0) + col;
      for (int64_t row = 0; row < band.count; ++row) column[row * sums.stride] = c[row];
    }
  }

  void Finish(const Matrix& sums, Range band, Range cols) {
    if (!product_.flipped) {
      for (int64_t row = 0; row < band.count; ++row)
        FinishRow(kernels_, op_, sums.Row<float>(row), band.first + row, cols);
      return;
    }
    // Packing transposes, so that each panel holds pieces of c's rows.
    unflipped_.Pack(sums, /*transposed=*/true);
    const Panels& panels = unflipped_.panels();
    for (int64_t first = 0; first < band.count; first += panels.width) {
      float* const panel = panels.data + first / panels.width * panels.stride;
      const Range piece = {band.first + first, std::min(panels.width, band.count - first)};
      for (int64_t col = 0; col < cols.count; ++col)
        FinishRow(kernels_, op_, panel + col * panels.width, cols.first + col, piece,
                  begins_as_c());
    }
  }

  Matrix Left(Range rows, Range depth) const { return Slice(product_.left, rows, depth); }
  bool begins_as_c() const {
    return op_.accumulate && op_.c.dtype == DType::kF32 && op_.scale == 1;
  }

  const Kernels& kernels_;
  const Product& product_;
  const MatmulOp& op_;
  LeftOperand left_;
  LeftTerms terms_;
  RightOperand right_;
  Matrix sums_;
  RightOperand unflipped_;
  Matrix decoded_;
  const Balancing& balancing_;
};

struct ProductScratch {
  ProductScratch(Arena& arena, const Device& device, const Product& product)
      : balancing(arena, product.quantizes() ? product.op.depth() : 0),
        workers(arena, device, BytesFor<BlockMultiplier>(device, product, balancing)) {}

  Balancing balancing;
  PerWorker workers;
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
  const int64_t unit = ColumnUnit({op.b, op.transpose_b}, kWordsPerLine);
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

int64_t DenseWorkspaceBytes(const Device& device, const MatmulOp& op) {
  // A plan is made for the largest shape, and a smaller one may be computed in another way.
  return std::max({BytesFor<WideRows>(op),
                   BytesFor<ProductScratch>(device, Product(device, op, false, op.integers)),
                   BytesFor<ProductScratch>(
                       device, Product(device, op, false, op.integers, /*may_use_strassen=*/false)),
                   BytesFor<ProductScratch>(device, Product(device, op, false, {})),
                   BytesFor<ProductScratch>(device, Product(device, op, CanFlip(op), {}))});
}

void MultiplyDensely(const Device& device, const MatmulOp& op, Workspace workspace) {
  if (op.c.size() == 0) return;
  Arena arena(workspace);
  if (op.c.rows <= (ShouldFlip(op) ? kFewRows / 2 : kFewRows) && !op.transpose_a) {
    MultiplyFewRows(device, op, WideRows(arena, op).a);
    return;
  }
  const Product product(device, op, ShouldFlip(op),
                        ShouldQuantize(op) ? op.integers : std::nullopt);
  const Blocking blocking(device, product);
  const ProductScratch scratch(arena, device, product);
  if (product.quantizes()) scratch.balancing.Find(device, op);
  device.ForEachTask(blocking.tasks(), [&](int64_t task, int worker) {
    Arena own(scratch.workers.Bytes(worker));
    BlockMultiplier(own, device, product, scratch.balancing).Run(blocking, task);
  });
}

}  // namespace lapidary::cpu
