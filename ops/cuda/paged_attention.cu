// Decoding reads each key once and does little with it, so it has no use for the tensor cores. A
// warp attends to one run of a sequence's keys for a few query heads that share a KV head, and a
// second kernel merges the runs. Eight lanes, a team, read a key together, a chunk each.

#include "ops/cuda/attention_work.cuh"
#include "ops/cuda/blocks.cuh"
#include "ops/cuda/ops.h"

namespace lapidary::cuda {
namespace {

constexpr int kTeamLanes = 8;
constexpr int kTeams = kWarpSize / kTeamLanes;
constexpr int kTeamCols = kTeamLanes * kChunk;
constexpr int kRunKeys = kWarpSize;  // A lane keeps the score of one.
constexpr int kHeads = 4;

// Sequence s has the runs from key_offsets[s] / kRunKeys + s on, which are always enough.
int64_t CountRuns(const PagedAttentionOp& op) {
  return op.key_rows.cols / kRunKeys + op.query.rows;
}

struct Runs {
  Runs(const PagedAttentionOp& paged, void* workspace)
      : op(paged),
        head_size(static_cast<int>(op.head_size())),
        value_size(static_cast<int>(op.value_size())),
        group(static_cast<int>(op.query_heads / op.kv_heads)),
        partials(Matrix::Dense(workspace, DType::kF32, CountRuns(op) * op.query_heads,
                               RoundUp(value_size, kChunk) + kChunk)) {}

  LAPIDARY_DEVICE int FirstKey(int sequence) const {
    return LoadGlobal(ElementAt<int32_t>(op.key_offsets, 0, sequence));
  }
  LAPIDARY_DEVICE int FirstRun(int sequence) const {
    return FirstKey(sequence) / kRunKeys + sequence;
  }
  LAPIDARY_DEVICE int64_t PartialRow(int run, int head) const {
    return run * op.query_heads + head;
  }
  // A run's largest z, and its total of exp(z - largest).
  LAPIDARY_DEVICE Packet<float, 2>* Statistics(int run, int head) const {
    return reinterpret_cast<Packet<float, 2>*>(
        ElementAt<float>(partials, PartialRow(run, head), partials.cols - kChunk));
  }

  PagedAttentionOp op;
  int head_size;
  int value_size;
  int group;
  Matrix
      partials;  // For each run and head: the sum of exp(z - largest) value, then the statistics.
};

struct AttendParameters : Runs {
  static constexpr int kThreads = kWarpSize;
  static constexpr int kMinBlocks = 12;

  Scoring scoring;
};

template <bool kWhole>
struct PagedAttend : AttendParameters {
  // Zeros for a row of -1, and past the head's end.
  LAPIDARY_DEVICE static Chunk Read(const Matrix& matrix, int row, int head, int size, int col) {
    if (row < 0 || col >= size) return {};
    const int64_t first = int64_t{head} * size;
    if (IsBlock(matrix.dtype)) return DecodeChunk(matrix, row, first + col, 1);
    return Load<kWhole>(matrix, PlaceIn(row, first + col, first + size));
  }

  LAPIDARY_DEVICE int SequenceOfRun(int run) const {
    int sequence = 0;
    for (auto after = static_cast<int>(op.query.rows); after - sequence > 1;) {
      const int middle = (sequence + after) / 2;
      if (FirstRun(middle) <= run) {
        sequence = middle;
      } else {
        after = middle;
      }
    }
    return sequence;
  }

  // A warp's part. In each step, a team works on the key that its lane of that number keeps.
  struct Share {
    int run;
    int sequence;
    int steps;
    int kv_head;
    int first_head;
    int heads;    // If more than kHeads, other blocks have the rest.
    int member;   // This lane's number in its team,
    int leader;   // and the team's first lane.
    int own_row;  // -1 for none.
  };

  // The dot products of this lane's key.
  LAPIDARY_DEVICE void Score(const Share& at, float (&z)[kHeads]) const {
    for (int first = 0; first < head_size; first += kTeamCols) {
      const int col = first + at.member * kChunk;
      Chunk queries[kHeads];
      LAPIDARY_UNROLL
      for (int h = 0; h < kHeads; ++h)
        queries[h] =
            Read(op.query, h < at.heads ? at.sequence : -1, at.first_head + h, head_size, col);
      for (int step = 0; step < at.steps; ++step) {
        const Chunk key =
            Read(op.key, Shuffle(at.own_row, at.leader + step), at.kv_head, head_size, col);
        LAPIDARY_UNROLL
        for (int h = 0; h < kHeads; ++h) {
          if (h >= at.heads) continue;
          const float dot = ReduceLanes(Dot(queries[h], key), kTeamLanes);
          if (at.member == step) z[h] += dot;
        }
      }
    }
  }

  // Turns them into exp(z - largest), and stores the statistics.
  LAPIDARY_DEVICE void Weigh(const Share& at, float (&z)[kHeads]) const {
    LAPIDARY_UNROLL
    for (int h = 0; h < kHeads; ++h) {
      if (h >= at.heads) continue;
      if (scoring.capped) z[h] = tanhf(scoring.inner * z[h]);
      z[h] = at.own_row < 0 ? -INFINITY : scoring.outer * z[h];
      const float largest = MaxOfLanes(z[h], kWarpSize);
      z[h] = Exp2((z[h] - largest) * kLog2OfE);
      const float total = ReduceLanes(z[h]);
      if (LaneOfWarp() == 0) StoreGlobal(Statistics(at.run, at.first_head + h), {largest, total});
    }
  }

  // For the chunk at `col`.
  LAPIDARY_DEVICE void SumValues(const Share& at, const float (&weights)[kHeads], int col) const {
    Chunk sums[kHeads] = {};
    for (int step = 0; step < at.steps; ++step) {
      const Chunk value =
          Read(op.value, Shuffle(at.own_row, at.leader + step), at.kv_head, value_size, col);
      LAPIDARY_UNROLL
      for (int h = 0; h < kHeads; ++h) {
        if (h >= at.heads) continue;
        const float weight = Shuffle(weights[h], at.leader + step);
        sums[h] = ChunkOf([&](int i) { return fmaf(weight, value[i], sums[h][i]); });
      }
    }
    LAPIDARY_UNROLL
    for (int h = 0; h < kHeads; ++h) {
      if (h >= at.heads) continue;
      LAPIDARY_UNROLL
      for (int mask = kTeamLanes; mask < kWarpSize; mask *= 2)
        sums[h] = ChunkOf([&](int i) { return sums[h][i] + ShuffleXor(sums[h][i], mask); });
      if (at.leader == 0 && col < value_size)
        Store<true>(AsF32(partials), {PartialRow(at.run, at.first_head + h), col}, sums[h]);
    }
  }

  LAPIDARY_DEVICE void Run() const {
    const int sequence = SequenceOfRun(BlockX());
    const int first_key = FirstKey(sequence) + (BlockX() - FirstRun(sequence)) * kRunKeys;
    const int keys = FirstKey(sequence + 1) - first_key;
    if (keys <= 0) return;
    const int member = LaneOfWarp() % kTeamLanes;
    const int own_key = member * kTeams + LaneOfWarp() / kTeamLanes;
    const Share at = {.run = BlockX(),
                      .sequence = sequence,
                      .steps = keys < kRunKeys ? (keys + kTeams - 1) / kTeams : kTeamLanes,
                      .kv_head = BlockY(),
                      .first_head = BlockY() * group + BlockZ() * kHeads,
                      .heads = group - BlockZ() * kHeads,
                      .member = member,
                      .leader = LaneOfWarp() - member,
                      .own_row = own_key < keys ? LoadGlobal(ElementAt<int32_t>(
                                                      op.key_rows, 0, first_key + own_key))
                                                : -1};
    float z[kHeads] = {};
    Score(at, z);
    Weigh(at, z);
    for (int first = 0; first < value_size; first += kTeamCols)
      SumValues(at, z, first + member * kChunk);
  }
};

// A warp makes one chunk of one head's output. Each lane takes every 32nd run.
struct PagedMerge : Runs {
  static constexpr int kThreads = kWarpSize;
  static constexpr int kMinBlocks = 16;

  LAPIDARY_DEVICE void Run() const {
    const int sequence = BlockX();
    const int head = BlockY();
    const int col = BlockZ() * kChunk;
    const int first = FirstRun(sequence);
    const int end = first + (FirstKey(sequence + 1) - FirstKey(sequence) + kRunKeys - 1) / kRunKeys;
    float largest = -INFINITY;
    for (int run = first + LaneOfWarp(); run < end; run += kWarpSize)
      largest = fmaxf(largest, LoadGlobal(Statistics(run, head)).values[0]);
    largest = MaxOfLanes(largest, kWarpSize);

    float total = 0;
    Chunk sums = {};
    for (int run = first + LaneOfWarp(); run < end; run += kWarpSize) {
      const Packet<float, 2> statistics = LoadGlobal(Statistics(run, head));
      const Chunk partial = Load<true>(AsF32(partials), {PartialRow(run, head), col});
      const float factor = Exp2((statistics.values[0] - largest) * kLog2OfE);
      total = fmaf(factor, statistics.values[1], total);
      sums = ChunkOf([&](int i) { return fmaf(factor, partial[i], sums[i]); });
    }
    total = ReduceLanes(total);
    const float inverse = end == first ? 0 : Reciprocal(total);
    sums = ChunkOf([&](int i) { return inverse * ReduceLanes(sums[i]); });
    const int64_t own = int64_t{head} * value_size;
    if (LaneOfWarp() == 0)
      Store<false>(op.output, PlaceIn(sequence, own + col, own + value_size), sums);
  }
};

}  // namespace

int64_t WorkspaceBytes(const PagedAttentionOp& op) { return Runs(op, nullptr).partials.bytes(); }

void Run(const Device& device, const PagedAttentionOp& op, Workspace workspace) {
  RefuseF64("PagedAttention", op.query);
  if (CountRuns(op) > INT32_MAX / kRunKeys)
    FailUnsupported("PagedAttention", "use fewer keys or sequences");
  const Runs runs(op, workspace.data());
  const bool whole = (runs.head_size | runs.value_size) % kChunk == 0 &&
                     RowsAreAligned({op.query}) &&
                     (IsBlock(op.key.dtype) || RowsAreAligned({op.key, op.value}));
  LaunchChunked<PagedAttend>(
      device, {.x = CountRuns(op), .y = op.kv_heads, .z = DivideRoundingUp(runs.group, kHeads)},
      whole, AttendParameters{runs, Scoring({.scale = op.scale, .softcap = op.softcap})});
  Launch(device,
         {.x = op.query.rows, .y = op.query_heads, .z = DivideRoundingUp(runs.value_size, kChunk)},
         PagedMerge{runs});
}

}  // namespace lapidary::cuda
