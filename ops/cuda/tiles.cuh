#pragma once

#include "ops/cuda/chunk.cuh"
#include "ops/cuda/mma.cuh"
#include "util/matrix.h"

// Tiles in global memory, shared memory and registers, the moves between them, and their products
// on the tensor cores. A block moves tiles together; a warp multiplies them.
namespace lapidary::cuda {

// Elements of 16 bits move in chunks of 16 bytes. A line of 8 chunks covers each bank once.
inline constexpr int kLineCols = 8 * kChunk;

LAPIDARY_DEVICE int LaneOfWarp() { return ThreadIndex() & (kWarpSize - 1); }
LAPIDARY_DEVICE int WarpOfBlock() { return ThreadIndex() >> 5; }

// What lies past the first `rows` or `cols` reads as zeros, and is never written.
template <typename T>
struct GlobalTile {
  T* data;
  int64_t stride;
  int rows;
  int cols;

  LAPIDARY_DEVICE T* At(int row, int col) const { return data + row * stride + col; }
  LAPIDARY_DEVICE GlobalTile From(int col) const { return {data + col, stride, rows, cols - col}; }
};

template <typename T>
LAPIDARY_DEVICE GlobalTile<T> TileOf(const Matrix& matrix, int64_t first_row, int rows,
                                     int64_t first_col, int cols) {
  return {ElementAt<T>(matrix, first_row, first_col), matrix.stride, rows, cols};
}

// Rows of kCols elements of 16 bits. Within a line, chunk c of row r lies at c ^ (r % 8), so that
// one chunk of 8 rows covers each bank once too.
template <int kCols>
struct SharedTile {
  static_assert(kCols % kLineCols == 0);
  static constexpr int kRowBytes = 2 * kCols;

  uint32_t base;
  uint32_t first_chunk = 0;  // Within a line.

  // `row` is a multiple of 8. `col` is a multiple of a line or, for a narrower part, of its width.
  LAPIDARY_DEVICE SharedTile From(uint32_t row, uint32_t col) const {
    return {base + row * kRowBytes + col / kLineCols * 2 * kLineCols, col % kLineCols / kChunk};
  }

  // Of the chunk at [row + lane_row, col + 8 lane_chunk], where `row` is a multiple of 8 and the
  // columns add without a carry. Constants are kept apart from what varies by lane so that they
  // become immediates, and a whole tile takes few address registers.
  LAPIDARY_DEVICE uint32_t Offset(int row, int col, int lane_row, int lane_chunk) const {
    const uint32_t chunk = (lane_chunk ^ first_chunk ^ (lane_row & 7)) ^ (col % kLineCols / kChunk);
    return (base + lane_row * kRowBytes + 16 * chunk) +
           (row * kRowBytes + col / kLineCols * 2 * kLineCols);
  }
};

// What follows from this is worked out anew at each use, as a loop has no registers to keep it in.
LAPIDARY_DEVICE uint32_t FreshThreadIndex() {
  uint32_t thread = ThreadIndex();
  Disguise(thread);
  return thread;
}

// Eight threads take a line of a tile, so a thread's first chunk is here.
LAPIDARY_DEVICE int RowToMove() { return ThreadIndex() >> 3; }
LAPIDARY_DEVICE int ChunkToMove() { return static_cast<int>(FreshThreadIndex() & 7); }

// Starts the copy of [kRows, kCols]. The chunk that is `row` and `col` past a thread's first
// becomes zeros unless is_valid(row, col).
template <int kRows, int kCols, int kThreads, int kWidth, typename T, typename IsValid>
LAPIDARY_DEVICE void FetchTileWhere(const SharedTile<kWidth>& to, const GlobalTile<T>& from,
                                    const IsValid& is_valid) {
  static_assert(kRows % (kThreads / 8) == 0);
  const int lane_row = RowToMove();
  const int lane_chunk = ChunkToMove();
  const T* source = from.At(lane_row, lane_chunk * kChunk);
  LAPIDARY_UNROLL
  for (int row = 0; row < kRows; row += kThreads / 8, source += kThreads / 8 * from.stride) {
    LAPIDARY_UNROLL
    for (int col = 0; col < kCols; col += kLineCols) {
      CopyAsync(to.Offset(row, col, lane_row, lane_chunk), source + col, is_valid(row, col));
    }
  }
}

template <int kRows, int kCols, int kThreads, int kWidth, typename T>
LAPIDARY_DEVICE void FetchTile(const SharedTile<kWidth>& to, const GlobalTile<T>& from) {
  // Only constants then differ from one copy's condition to the next.
  const int rows_left = from.rows - RowToMove();
  const int cols_left = from.cols - ChunkToMove() * kChunk;
  FetchTileWhere<kRows, kCols, kThreads>(
      to, from, [&](int row, int col) { return row < rows_left && col < cols_left; });
}

// After this, all that was fetched may be read, and all that was read may be overwritten.
LAPIDARY_DEVICE void AwaitTiles() {
  CommitCopies();
  WaitForCopies<0>();
  SyncBlock();
}

template <int kRows, int kCols, int kThreads, int kWidth, typename T>
LAPIDARY_DEVICE void WriteTile(const GlobalTile<T>& to, const SharedTile<kWidth>& from) {
  const int lane_row = RowToMove();
  const int lane_chunk = ChunkToMove();
  LAPIDARY_UNROLL
  for (int row = 0; row < kRows; row += kThreads / 8) {
    if (row + lane_row >= to.rows) return;
    LAPIDARY_UNROLL
    for (int col = 0; col < kCols; col += kLineCols) {
      if (col + lane_chunk * kChunk >= to.cols) break;
      StoreGlobal(reinterpret_cast<Access16*>(to.At(row + lane_row, col + lane_chunk * kChunk)),
                  LoadShared<Access16>(from.Offset(row, col, lane_row, lane_chunk)));
    }
  }
}

// A lane's element (i, j) of a RegisterTile is the tile's [RowOf(i), ColOf(j)]. So a row is spread
// over a quad: four neighbouring lanes.
inline constexpr int kQuad = 4;
LAPIDARY_DEVICE int RowOf(int i) { return (LaneOfWarp() >> 2) + 8 * i; }
LAPIDARY_DEVICE int LaneOfQuad() { return ThreadIndex() & 3; }
LAPIDARY_DEVICE int ColOf(int j) { return 2 * LaneOfQuad() + (8 * (j / 2) + j % 2); }

// A warp's [kRows, kCols] in fp32, laid out as Mma() leaves it. It starts as zeros.
template <int kRows, int kCols>
struct RegisterTile {
  static_assert(kRows % 16 == 0 && kCols % 16 == 0);
  static constexpr int kLaneRows = kRows / 8;
  static constexpr int kLaneCols = kCols / 4;

  float values[kRows / 16][kCols / 8][4] = {};

  LAPIDARY_DEVICE float& operator()(int i, int j) {
    return values[i / 2][j / 2][i % 2 * 2 + j % 2];
  }
  // The rounded elements (i, 2 pair) and (i, 2 pair + 1).
  template <typename T>
  LAPIDARY_DEVICE uint32_t Pair(int i, int pair) const {
    return RoundPair<T>(values[i / 2][pair][i % 2 * 2], values[i / 2][pair][i % 2 * 2 + 1]);
  }

  // Calls body(element, i, j).
  template <typename Body>
  LAPIDARY_DEVICE void ForEach(const Body& body) {
    LAPIDARY_UNROLL
    for (int i = 0; i < kLaneRows; ++i) {
      LAPIDARY_UNROLL
      for (int j = 0; j < kLaneCols; ++j) body((*this)(i, j), i, j);
    }
  }
  LAPIDARY_DEVICE void Scale(float factor) {
    ForEach([&](float& element, int /*i*/, int /*j*/) { element *= factor; });
  }
};

template <typename T, int kWidth, int kRows, int kCols>
LAPIDARY_DEVICE void RoundInto(const SharedTile<kWidth>& to,
                               const RegisterTile<kRows, kCols>& from) {
  LAPIDARY_UNROLL
  for (int i = 0; i < kRows / 8; ++i) {
    LAPIDARY_UNROLL
    for (int pair = 0; pair < kCols / 8; ++pair) {
      StoreShared(to.Offset(8 * i, 8 * pair, RowOf(0), 0) + 4 * LaneOfQuad(),
                  from.template Pair<T>(i, pair));
    }
  }
}

// The factors of a product. Each gives the 16 x 16 block at [outer, depth], where outer is a row of
// the left factor or a column of the right one, in the order in which Mma() takes registers:
//   left    register r holds outer + 8 (r % 2) and depth + 8 (r / 2)
//   right   register r holds outer + 8 (r / 2) and depth + 8 (r % 2)
enum class Side : uint8_t { kLeft, kRight };

// The block at [row, col], whose quarters go down first or across first.
template <bool kTransposed, bool kDownFirst, int kCols>
LAPIDARY_DEVICE void LoadBlock(uint32_t (&block)[4], const SharedTile<kCols>& tile, int row,
                               int col) {
  const int fast = (LaneOfWarp() >> 3) & 1;
  const int slow = LaneOfWarp() >> 4;
  const int lane_row = (LaneOfWarp() & 7) + 8 * (kDownFirst ? fast : slow);
  LoadMatrices<kTransposed>(block, tile.Offset(row, col, lane_row, kDownFirst ? slow : fast));
}

// Stored as [outer, depth].
template <int kCols>
struct ByRows {
  SharedTile<kCols> tile;

  template <typename T, Side kSide>
  LAPIDARY_DEVICE void Load(uint32_t (&block)[4], int outer, int depth) const {
    LoadBlock<false, kSide == Side::kLeft>(block, tile, outer, depth);
  }
};

// Stored as [depth, outer].
template <int kCols>
struct ByCols {
  SharedTile<kCols> tile;

  template <typename T, Side kSide>
  LAPIDARY_DEVICE void Load(uint32_t (&block)[4], int outer, int depth) const {
    LoadBlock<true, kSide == Side::kRight>(block, tile, depth, outer);
  }
};

// An earlier product, as [outer, depth].
template <int kRows, int kCols>
struct Rounded {
  const RegisterTile<kRows, kCols>& tile;

  template <typename T, Side kSide>
  LAPIDARY_DEVICE void Load(uint32_t (&block)[4], int outer, int depth) const {
    static_assert(kSide == Side::kLeft);
    LAPIDARY_UNROLL
    for (int r = 0; r < 4; ++r) {
      block[r] = tile.template Pair<T>(outer / 8 + r % 2, depth / 8 + r / 2);
    }
  }
};

// sum[i, j] += the sum over d < kDepth of left(i, d) right(j, d)
template <typename T, int kDepth, int kRows, int kCols, typename Left, typename Right>
LAPIDARY_DEVICE void AddProduct(RegisterTile<kRows, kCols>& sum, const Left& left,
                                const Right& right) {
  LAPIDARY_UNROLL
  for (int depth = 0; depth < kDepth; depth += 16) {
    uint32_t a[kRows / 16][4];
    LAPIDARY_UNROLL
    for (int i = 0; i < kRows / 16; ++i) left.template Load<T, Side::kLeft>(a[i], 16 * i, depth);
    LAPIDARY_UNROLL
    for (int j = 0; j < kCols / 8; j += 2) {
      uint32_t b[4];
      right.template Load<T, Side::kRight>(b, 8 * j, depth);
      LAPIDARY_UNROLL
      for (int i = 0; i < kRows / 16; ++i) {
        Mma<T>(sum.values[i][j], a[i], b[0], b[1]);
        Mma<T>(sum.values[i][j + 1], a[i], b[2], b[3]);
      }
    }
  }
}

}  // namespace lapidary::cuda
