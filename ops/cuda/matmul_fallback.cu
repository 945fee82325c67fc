#include "ops/cuda/launch.cuh"
#include "ops/cuda/matmul_fallback.h"
#include "util/integer.h"

namespace lapidary::cuda {
namespace {

template <typename T>
using SumOf = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <typename T>
LAPIDARY_DEVICE SumOf<T> Widen(T value) {
  if constexpr (std::is_same_v<T, double>) {
    return value;
  } else {
    return ToFloat(value);
  }
}

// A factor as lines that run along the depth: the rows of op(a), or the columns of op(b).
template <typename T>
struct Lines {
  const T* data;
  int64_t count;
  int64_t line_step;
  int64_t depth_step;

  static Lines Of(const Matrix& matrix, bool are_rows) {
    const T* first = static_cast<const T*>(matrix.data);
    return are_rows ? Lines{first, matrix.rows, matrix.stride, 1}
                    : Lines{first, matrix.cols, 1, matrix.stride};
  }
  bool InPackets() const {
    const uintptr_t step = count > 1 ? line_step * sizeof(T) : 0;
    return depth_step == 1 && (reinterpret_cast<uintptr_t>(data) | step) % 16 == 0;
  }
  LAPIDARY_DEVICE const T* At(int64_t line, int64_t depth) const {
    return data + line * line_step + depth * depth_step;
  }
};

// Scales a finished sum, adds the bias and the old value, and rounds once.
template <typename T>
struct Output {
  void* data;
  const void* bias;
  int64_t stride;
  SumOf<T> scale;
  int bias_step;  // 0 for one value.
  bool wide;
  bool accumulate;

  template <typename Element>
  LAPIDARY_DEVICE void StoreAs(int64_t row, int64_t col, SumOf<T> sum) const {
    Element* address = static_cast<Element*>(data) + row * stride + col;
    sum *= scale;
    if (bias) sum += Widen(LoadGlobal(static_cast<const Element*>(bias) + col * bias_step));
    if (accumulate) sum += Widen(LoadGlobal(address));
    if constexpr (sizeof(Element) == 2) {
      StoreGlobal(address, Element{static_cast<uint16_t>(RoundPair<Element>(sum, 0))});
    } else {
      StoreGlobal(address, sum);
    }
  }
  LAPIDARY_DEVICE void Store(int64_t row, int64_t col, SumOf<T> sum) const {
    if (sizeof(T) == 2 && !wide) {
      StoreAs<T>(row, col, sum);
    } else {
      StoreAs<SumOf<T>>(row, col, sum);
    }
  }
};

// A warp for each element of c, which is one row or one column.
template <typename T>
struct DotProductKernel {
  static constexpr int kWarps = 4;
  static constexpr int kThreads = kWarps * kWarpSize;
  static constexpr int kMinBlocks = 8;
  static constexpr int kPacketSize = 16 / sizeof(T);
  static constexpr int kLoadsInFlight = 4;
  using Values = Packet<T, kPacketSize>;
  using Words = Packet<uint32_t, 4>;  // Values in flight, which stay two to a register.

  Lines<T> a;
  Lines<T> b;
  Output<T> c;
  int64_t depth;
  int64_t packets;  // In a line. What follows them is read an element at a time.

  LAPIDARY_DEVICE SumOf<T> SumPackets(const Words* left, const Words* right, int lane) const {
    SumOf<T> sum = 0;
    LAPIDARY_NO_UNROLL
    for (int64_t first = lane; first < packets; first += kLoadsInFlight * kWarpSize) {
      Words lefts[kLoadsInFlight] = {};
      Words rights[kLoadsInFlight] = {};
      LAPIDARY_UNROLL
      for (int64_t load = 0; load < kLoadsInFlight; ++load) {
        const int64_t packet = first + load * kWarpSize;
        if (packet >= packets) continue;
        lefts[load] = LoadGlobal(left + packet);
        rights[load] = LoadGlobal(right + packet);
      }
      LAPIDARY_UNROLL
      for (int load = 0; load < kLoadsInFlight; ++load) {
        const auto x = BitCast<Values>(lefts[load]);
        const auto y = BitCast<Values>(rights[load]);
        LAPIDARY_UNROLL
        for (int i = 0; i < kPacketSize; ++i) sum += Widen(x.values[i]) * Widen(y.values[i]);
      }
    }
    return sum;
  }

  LAPIDARY_DEVICE void Run() const {
    const int lane = ThreadIndex() % kWarpSize;
    const int64_t element = int64_t{BlockX()} * kWarps + ThreadIndex() / kWarpSize;
    if (element >= a.count * b.count) return;
    const int64_t row = a.count == 1 ? 0 : element;
    const int64_t col = element - row;
    SumOf<T> sum = SumPackets(reinterpret_cast<const Words*>(a.At(row, 0)),
                              reinterpret_cast<const Words*>(b.At(col, 0)), lane);
    for (int64_t at = packets * kPacketSize + lane; at < depth; at += kWarpSize) {
      sum += Widen(LoadGlobal(a.At(row, at))) * Widen(LoadGlobal(b.At(col, at)));
    }
    LAPIDARY_UNROLL
    for (int mask = kWarpSize / 2; mask > 0; mask /= 2) sum += ShuffleXor(sum, mask);
    if (lane == 0) c.Store(row, col, sum);
  }
};

// A block for each tile of c. Thread (y, x) owns its elements [y + 16 i][x + 16 j].
template <typename T>
struct TiledProductKernel {
  using Sum = SumOf<T>;
  static constexpr int kSide = 16;
  static constexpr int kThreads = kSide * kSide;
  static constexpr int kMinBlocks = 2;
  static constexpr int kEach = 4;
  static constexpr int kTile = kSide * kEach;
  static constexpr int kSlabDepth = 16;
  static constexpr int kPitch = kTile + 2;  // Spreads a line's slab over the banks.
  static constexpr int kSharedBytes = sizeof(Sum) * 2 * kSlabDepth * kPitch;

  Lines<T> a;
  Lines<T> b;
  Output<T> c;
  int64_t depth;
  int tiles_across;

  // Shared memory is [a or b][depth][line].
  static LAPIDARY_DEVICE uint32_t Offset(int factor, int at, int line) {
    return ((factor * kSlabDepth + at) * kPitch + line) * sizeof(Sum);
  }

  // Neighbouring threads read neighbouring elements, whichever way the lines lie.
  LAPIDARY_DEVICE void Stage(int factor, const Lines<T>& lines, int64_t first_line, int64_t first,
                             int slab) const {
    const bool along_depth = lines.depth_step == 1;
    for (int index = ThreadIndex(); index < kSlabDepth * kTile; index += kThreads) {
      const int at = along_depth ? index % kSlabDepth : index / kTile;
      const int line = along_depth ? index / kSlabDepth : index % kTile;
      if (at >= slab) continue;
      const bool inside = first_line + line < lines.count;
      StoreShared(Offset(factor, at, line),
                  inside ? Widen(LoadGlobal(lines.At(first_line + line, first + at))) : Sum{0});
    }
  }

  static LAPIDARY_DEVICE void AddOuterProduct(Sum (&sums)[kEach][kEach], int at, int y, int x) {
    Sum rights[kEach];
    LAPIDARY_UNROLL
    for (int j = 0; j < kEach; ++j) rights[j] = LoadShared<Sum>(Offset(1, at, x + kSide * j));
    LAPIDARY_UNROLL
    for (int i = 0; i < kEach; ++i) {
      const Sum left = LoadShared<Sum>(Offset(0, at, y + kSide * i));
      LAPIDARY_UNROLL
      for (int j = 0; j < kEach; ++j) sums[i][j] += left * rights[j];
    }
  }

  LAPIDARY_DEVICE void Run() const {
    const int y = ThreadIndex() / kSide;
    const int x = ThreadIndex() % kSide;
    const int64_t first_row = int64_t{BlockX() / tiles_across} * kTile;
    const int64_t first_col = int64_t{BlockX() % tiles_across} * kTile;
    Sum sums[kEach][kEach] = {};
    for (int64_t first = 0; first < depth; first += kSlabDepth) {
      const int slab = depth - first < kSlabDepth ? static_cast<int>(depth - first) : kSlabDepth;
      Stage(0, a, first_row, first, slab);
      Stage(1, b, first_col, first, slab);
      SyncBlock();
      for (int at = 0; at < slab; ++at) AddOuterProduct(sums, at, y, x);
      SyncBlock();
    }
    LAPIDARY_UNROLL
    for (int64_t i = 0; i < kEach; ++i) {
      LAPIDARY_UNROLL
      for (int64_t j = 0; j < kEach; ++j) {
        const int64_t row = first_row + y + kSide * i;
        const int64_t col = first_col + x + kSide * j;
        if (row < a.count && col < b.count) c.Store(row, col, sums[i][j]);
      }
    }
  }
};

template <typename T>
void Multiply(const Device& device, const MatmulOp& op) {
  const auto a = Lines<T>::Of(op.a, !op.transpose_a);
  const auto b = Lines<T>::Of(op.b, op.transpose_b);
  const Output<T> c = {.data = op.c.data,
                       .bias = op.bias.data,
                       .stride = op.c.stride,
                       .scale = static_cast<SumOf<T>>(op.scale),
                       .bias_step = op.bias.cols == 1 ? 0 : 1,
                       .wide = op.c.dtype != op.a.dtype,
                       .accumulate = op.accumulate};
  const int64_t depth = op.depth();
  if ((a.count == 1 || b.count == 1) && depth > 1) {
    using Kernel = DotProductKernel<T>;
    const int64_t packets = a.InPackets() && b.InPackets() ? depth / Kernel::kPacketSize : 0;
    Launch(device, {DivideRoundingUp(op.c.size(), Kernel::kWarps)},
           Kernel{a, b, c, depth, packets});
    return;
  }
  using Kernel = TiledProductKernel<T>;
  const int64_t across = DivideRoundingUp(b.count, Kernel::kTile);
  Launch(device, {DivideRoundingUp(a.count, Kernel::kTile) * across},
         Kernel{a, b, c, depth, static_cast<int>(across)}, Kernel::kSharedBytes);
}

}  // namespace

void MultiplyPlainly(const Device& device, const MatmulOp& op) {
  if (op.a.dtype == DType::kF64) {
    Multiply<double>(device, op);
  } else if (op.a.dtype == DType::kF32) {
    Multiply<float>(device, op);
  } else if (op.a.dtype == DType::kF16) {
    Multiply<F16>(device, op);
  } else {
    Multiply<Bf16>(device, op);
  }
}

const void* AnyKernel() { return EntryOf<DotProductKernel<float>>(); }

}  // namespace lapidary::cuda
