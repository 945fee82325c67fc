#include "ops/cuda/attention.h"
#include "ops/cuda/attention_masks.cuh"

// Attention in fp32 arithmetic, for any sizes, alignment and masks. A block owns 16 rows, four to a
// warp, and the other side's rows pass by 32 at a time. While scores are made, each lane has one
// passing row; while results are summed, each has every 32nd column. A result wider than 256
// columns is cut into slices, a block to each.
namespace lapidary::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kWarpRows = 4;
constexpr int kOwnRows = kWarps * kWarpRows;
constexpr int kPassingRows = kWarpSize;
constexpr int kLaneCols = 8;
constexpr int kSliceCols = kLaneCols * kWarpSize;

// A number for each of a warp's rows, or four neighbouring columns.
using Four = Packet<float, kWarpRows>;
constexpr int kFloatBytes = sizeof(float);
constexpr int kFourBytes = sizeof(Four);

// Shared memory holds some columns of the own and the passing rows, padded against bank conflicts,
// and then a Four for each thread.
constexpr int kStagedCols = 64;
constexpr int kStagedRowBytes = (kStagedCols + 4) * kFloatBytes;
constexpr int kWeightsOffset = (kOwnRows + kPassingRows) * kStagedRowBytes;

struct PlainKernel {
  static constexpr int kThreads = kWarps * kWarpSize;
  static constexpr int kMinBlocks = 3;
  static constexpr int kSharedBytes = kWeightsOffset + kThreads * kFourBytes;
};

int64_t Slices(int cols) { return DivideRoundingUp(cols, kSliceCols); }

LAPIDARY_DEVICE int FirstRowOfWarp() { return WarpOfBlock() * kWarpRows; }
LAPIDARY_DEVICE int ColOfLane(int j) {
  return BlockY() * kSliceCols + j * kWarpSize + LaneOfWarp();
}
LAPIDARY_DEVICE float Exp(float x) { return Exp2(x * kLog2OfE); }

// Copies columns from `first_col` on to the staged rows from `first_row` on, with zeros after the
// last row, and after the last column up to a multiple of four.
template <int kRows, typename T>
LAPIDARY_DEVICE void Stage(int first_row, const GlobalTile<T>& tile, int first_col, int cols) {
  for (int col = LaneOfWarp(); col < kStagedCols && first_col + (col & ~3) < cols;
       col += kWarpSize) {
    LAPIDARY_UNROLL
    for (int i = 0; i < kRows; i += kWarps) {
      const int row = i + WarpOfBlock();
      const bool present = row < tile.rows && first_col + col < cols;
      StoreShared((first_row + row) * kStagedRowBytes + col * kFloatBytes,
                  present ? ToFloat(LoadGlobal(tile.At(row, first_col + col))) : 0.0F);
    }
  }
}

// Of this warp's own rows with this lane's passing row. The whole block takes part.
template <typename T>
LAPIDARY_DEVICE Four Dots(const GlobalTile<T>& own, const GlobalTile<T>& passing, int cols) {
  Four dots = {};
  for (int first_col = 0; first_col < cols; first_col += kStagedCols) {
    SyncBlock();
    Stage<kOwnRows>(0, own, first_col, cols);
    Stage<kPassingRows>(kOwnRows, passing, first_col, cols);
    SyncBlock();
    if (FirstRowOfWarp() >= own.rows) continue;
    for (int col = 0; col < kStagedCols && first_col + col < cols; col += 4) {
      const auto staged = [&](int row) {
        return LoadShared<Four>(row * kStagedRowBytes + col * kFloatBytes);
      };
      const Four theirs = staged(kOwnRows + LaneOfWarp());
      LAPIDARY_UNROLL
      for (int i = 0; i < kWarpRows; ++i) {
        const Four ours = staged(FirstRowOfWarp() + i);
        LAPIDARY_UNROLL
        for (int j = 0; j < 4; ++j) dots.values[i] += ours.values[j] * theirs.values[j];
      }
    }
  }
  return dots;
}

// A warp's rows of one slice of a result that has `cols` columns.
struct Sums {
  int cols;
  float values[kWarpRows][kLaneCols] = {};

  // Adds each lane's passing row, times that lane's weights. Calls need a barrier between them.
  template <typename T>
  LAPIDARY_DEVICE void Add(const Four& weights, const GlobalTile<T>& passing) {
    StoreShared(kWeightsOffset + ThreadIndex() * kFourBytes, weights);
    SyncWarp();
    if (ColOfLane(0) >= cols) return;
    const int first_col = ColOfLane(0);
    const uint32_t first_weights = kWeightsOffset + WarpOfBlock() * kWarpSize * kFourBytes;
    for (int row = 0; row < kPassingRows && row < passing.rows; ++row) {
      const Four weight = LoadShared<Four>(first_weights + row * kFourBytes);
      const T* elements = passing.At(row, first_col);
      LAPIDARY_UNROLL
      for (int j = 0; j < kLaneCols; ++j) {
        const bool present = j * kWarpSize < cols - first_col;
        const float element = present ? ToFloat(LoadGlobal(elements + j * kWarpSize)) : 0;
        LAPIDARY_UNROLL
        for (int i = 0; i < kWarpRows; ++i) values[i][j] += weight.values[i] * element;
      }
    }
  }

  LAPIDARY_DEVICE void ScaleRow(int i, float factor) {
    LAPIDARY_UNROLL
    for (int j = 0; j < kLaneCols; ++j) values[i][j] *= factor;
  }

  template <typename T>
  LAPIDARY_DEVICE void Write(const GlobalTile<T>& own) const {
    LAPIDARY_UNROLL
    for (int i = 0; i < kWarpRows; ++i) {
      LAPIDARY_UNROLL
      for (int j = 0; j < kLaneCols; ++j) {
        if (FirstRowOfWarp() + i >= own.rows || ColOfLane(j) >= cols) continue;
        T* address = own.At(FirstRowOfWarp() + i, ColOfLane(j));
        if constexpr (std::is_same_v<T, float>) {
          StoreGlobal(address, values[i][j]);
        } else {
          StoreGlobal(address, T{static_cast<uint16_t>(RoundPair<T>(values[i][j], 0))});
        }
      }
    }
  }
};

struct Score {
  float z;
  float slope;  // dz / d(query . key)
};

LAPIDARY_DEVICE Score ScoreOf(const Scoring& scoring, float dot) {
  if (!scoring.capped) return {scoring.scale * dot, scoring.scale};
  const float t = tanhf(scoring.inner * dot);
  return {scoring.outer * t, scoring.scale * (1 - t * t)};
}

// What turns products into weights, and into their gradients.
struct Weighing {
  explicit Weighing(const AttentionOp& op) : scoring(op.settings), masks(op) {}

  // Turns query . key into the weight, and d_output . value into dS.
  LAPIDARY_DEVICE void Differentiate(float& weight, float& d_s, const Sequence& sequence, int head,
                                     int query, int key, float log_sum_exp, float delta) const {
    const Score score = ScoreOf(scoring, weight);
    const float z = masks.Apply(score.z, sequence, head, query, key);
    const float p = z == -INFINITY ? 0 : Exp(z - log_sum_exp);
    const float kept = masks.Kept(sequence, head, query, key);
    weight = p * kept;
    d_s = p * (kept * d_s - delta) * score.slope;
  }

  Scoring scoring;
  Masks masks;
};

template <typename T>
struct PlainForward : PlainKernel {
  AttentionOp op;
  Schedule<Owned::kQueries, kOwnRows> schedule{op};
  Weighing weighing{op};
  Sizes sizes{op};

  LAPIDARY_DEVICE void Run() const {
    const auto [sequence, rows, head] = schedule.OfThisBlock();
    if (rows.empty()) return;
    const int kv_head = head / schedule.group();
    const int query = rows.begin + FirstRowOfWarp();

    Sums output = {sizes.value};
    float maximum[kWarpRows] = {-INFINITY, -INFINITY, -INFINITY, -INFINITY};
    float sum[kWarpRows] = {};  // Of this lane's keys alone.
    for (RowRange keys = sequence.KeysSeenBy(rows); !keys.empty(); keys.begin += kPassingRows) {
      Four p = Dots(sequence.Queries<T>(op.query, rows, head, sizes.head),
                    sequence.Keys<T>(op.key, keys, kv_head, sizes.head), sizes.head);
      if (query >= rows.end) continue;
      LAPIDARY_UNROLL
      for (int i = 0; i < kWarpRows; ++i) {
        const int key = keys.begin + LaneOfWarp();
        const float z = weighing.masks.Apply(ScoreOf(weighing.scoring, p.values[i]).z, sequence,
                                             head, query + i, key);
        const float highest = fmaxf(maximum[i], MaxOfLanes(z, kWarpSize));
        const float decay = Exp(maximum[i] - SoftmaxShift(highest));
        maximum[i] = highest;
        p.values[i] = Exp(z - SoftmaxShift(highest));
        sum[i] = sum[i] * decay + p.values[i];
        p.values[i] *= weighing.masks.Kept(sequence, head, query + i, key);
        output.ScaleRow(i, decay);
      }
      output.Add(p, sequence.Keys<T>(op.value, keys, kv_head, sizes.value));
    }

    LAPIDARY_UNROLL
    for (int i = 0; i < kWarpRows; ++i) {
      if (query + i >= rows.end) continue;
      const float total = ReduceLanes(sum[i]);
      output.ScaleRow(i, total == 0 ? 0 : Reciprocal(total));
      if (ColOfLane(0) == 0) {
        StoreGlobal(sequence.Statistic(op.log_sum_exp, head, query + i), maximum[i] + logf(total));
      }
    }
    output.Write(sequence.Queries<T>(op.output, rows, head, sizes.value));
  }
};

// After either family's forward kernel, into a matrix of zeros.
template <typename T>
struct PlainWeights : PlainKernel {
  AttentionOp op;
  Schedule<Owned::kQueries, kOwnRows> schedule{op};
  Weighing weighing{op};
  Sizes sizes{op};
  int64_t weighed_keys = op.weighed_keys();

  LAPIDARY_DEVICE void Run() const {
    const auto [sequence, rows, head] = schedule.OfThisBlock();
    if (rows.empty()) return;
    const int query = rows.begin + FirstRowOfWarp();
    for (RowRange keys = sequence.KeysSeenBy(rows); !keys.empty(); keys.begin += kPassingRows) {
      Four p =
          Dots(sequence.Queries<T>(op.query, rows, head, sizes.head),
               sequence.Keys<T>(op.key, keys, head / schedule.group(), sizes.head), sizes.head);
      const int key = keys.begin + LaneOfWarp();
      LAPIDARY_UNROLL
      for (int i = 0; i < kWarpRows; ++i) {
        if (query + i >= rows.end || key >= weighed_keys) continue;
        float unused = 0;
        weighing.Differentiate(p.values[i], unused, sequence, head, query + i, key,
                               LoadGlobal(sequence.Statistic(op.log_sum_exp, head, query + i)), 0);
        StoreGlobal(ElementAt<float>(op.weights, sequence.first_query + query + i,
                                     head * weighed_keys + key),
                    p.values[i]);
      }
    }
  }
};

template <typename T>
struct PlainQueryGradient : PlainKernel {
  AttentionBackwardOp op;
  Matrix deltas;
  Schedule<Owned::kQueries, kOwnRows> schedule{op.forward()};
  Weighing weighing{op.forward()};
  Sizes sizes{op.forward()};

  LAPIDARY_DEVICE void Run() const {
    const auto [sequence, rows, head] = schedule.OfThisBlock();
    if (rows.empty()) return;
    const int kv_head = head / schedule.group();
    const int query = rows.begin + FirstRowOfWarp();
    const auto outputs = sequence.Queries<T>(op.output, rows, head, sizes.value);
    const auto d_outputs = sequence.Queries<T>(op.d_output, rows, head, sizes.value);

    float log_sum_exp[kWarpRows] = {};
    float delta[kWarpRows] = {};
    LAPIDARY_UNROLL
    for (int i = 0; i < kWarpRows; ++i) {
      if (query + i >= rows.end) continue;
      for (int col = LaneOfWarp(); col < sizes.value; col += kWarpSize) {
        delta[i] += ToFloat(LoadGlobal(outputs.At(FirstRowOfWarp() + i, col))) *
                    ToFloat(LoadGlobal(d_outputs.At(FirstRowOfWarp() + i, col)));
      }
      delta[i] = ReduceLanes(delta[i]);
      if (ColOfLane(0) == 0) StoreGlobal(sequence.Statistic(deltas, head, query + i), delta[i]);
      log_sum_exp[i] = LoadGlobal(sequence.Statistic(op.log_sum_exp, head, query + i));
    }

    Sums d_query = {sizes.head};
    for (RowRange keys = sequence.KeysSeenBy(rows); !keys.empty(); keys.begin += kPassingRows) {
      const auto passing = sequence.Keys<T>(op.key, keys, kv_head, sizes.head);
      Four p = Dots(sequence.Queries<T>(op.query, rows, head, sizes.head), passing, sizes.head);
      Four d_s =
          Dots(d_outputs, sequence.Keys<T>(op.value, keys, kv_head, sizes.value), sizes.value);
      if (query >= rows.end) continue;
      LAPIDARY_UNROLL
      for (int i = 0; i < kWarpRows; ++i) {
        weighing.Differentiate(p.values[i], d_s.values[i], sequence, head, query + i,
                               keys.begin + LaneOfWarp(), log_sum_exp[i], delta[i]);
      }
      d_query.Add(d_s, passing);
    }
    d_query.Write(sequence.Queries<T>(op.d_query, rows, head, sizes.head));
  }
};

template <typename T>
struct PlainKeyGradients : PlainKernel {
  AttentionBackwardOp op;
  Matrix deltas;
  Schedule<Owned::kKeys, kOwnRows> schedule{op.forward()};
  Weighing weighing{op.forward()};
  Sizes sizes{op.forward()};

  LAPIDARY_DEVICE void Run() const {
    const auto [sequence, rows, kv_head] = schedule.OfThisBlock();
    if (rows.empty()) return;
    const int key = rows.begin + FirstRowOfWarp();

    Sums d_key = {sizes.head};
    Sums d_value = {sizes.value};
    for (int head = kv_head * schedule.group(); head < (kv_head + 1) * schedule.group(); ++head) {
      for (RowRange seers = sequence.QueriesThatSee(rows); !seers.empty();
           seers.begin += kPassingRows) {
        const auto queries = sequence.Queries<T>(op.query, seers, head, sizes.head);
        const auto d_outputs = sequence.Queries<T>(op.d_output, seers, head, sizes.value);
        Four p = Dots(sequence.Keys<T>(op.key, rows, kv_head, sizes.head), queries, sizes.head);
        Four d_s =
            Dots(sequence.Keys<T>(op.value, rows, kv_head, sizes.value), d_outputs, sizes.value);
        if (key >= rows.end) continue;
        if (const int query = seers.begin + LaneOfWarp(); query < seers.end) {
          const float log_sum_exp = LoadGlobal(sequence.Statistic(op.log_sum_exp, head, query));
          const float delta = LoadGlobal(sequence.Statistic(deltas, head, query));
          LAPIDARY_UNROLL
          for (int i = 0; i < kWarpRows; ++i) {
            weighing.Differentiate(p.values[i], d_s.values[i], sequence, head, query, key + i,
                                   log_sum_exp, delta);
          }
        }
        d_key.Add(d_s, queries);
        SyncWarp();
        d_value.Add(p, d_outputs);
      }
    }
    d_key.Write(sequence.Keys<T>(op.d_key, rows, kv_head, sizes.head));
    d_value.Write(sequence.Keys<T>(op.d_value, rows, kv_head, sizes.value));
  }
};

template <typename Body>
void WithType(DType dtype, const Body& body) {
  if (dtype == DType::kF32) return body(float{});
  if (dtype == DType::kBF16) return body(Bf16{});
  body(F16{});
}

}  // namespace

void RunPlainForward(const Device& device, const AttentionOp& op) {
  WithType(op.query.dtype, [&]<typename T>(T) {
    LaunchScheduled(device, PlainForward<T>{{}, op}, Slices(Sizes(op).value));
  });
}

void RunPlainWeights(const Device& device, const AttentionOp& op) {
  WithType(op.query.dtype,
           [&]<typename T>(T) { LaunchScheduled(device, PlainWeights<T>{{}, op}); });
}

void RunPlainBackward(const Device& device, const AttentionBackwardOp& op, const Matrix& deltas) {
  const Sizes sizes(op.forward());
  WithType(op.query.dtype, [&]<typename T>(T) {
    LaunchScheduled(device, PlainQueryGradient<T>{{}, op, deltas}, Slices(sizes.head));
    LaunchScheduled(device, PlainKeyGradients<T>{{}, op, deltas},
                    Slices(sizes.head > sizes.value ? sizes.head : sizes.value));
  });
}

}  // namespace lapidary::cuda
