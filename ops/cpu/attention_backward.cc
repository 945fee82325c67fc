// Each tile is visited once, for five products, and adds to all three gradients. To do that without
// atomics, positions are cut into chunks, and round r pairs each chunk of queries with the keys r
// chunks before the last that it sees: no two tasks of a round share a query or a key. Whatever the
// chunks' size, a key meets its blocks of queries in rising order and a query its tiles in falling
// order, so the size can suit the thread count without changing a bit.
//
// Where even the shortest chunks would leave threads idle, causal queries' gradients and the
// keys' are separate tasks of a single round. That takes seven products, and the same order.

#include <algorithm>
#include <bit>

#include "ops/cpu/attention_tiles.h"
#include "ops/cpu/ops.h"

namespace lapidary::cpu {
namespace {

// In fp32: the op's own outputs if they are, else copies that are rounded at the end.
struct Gradients {
  Gradients(Arena& arena, const AttentionBackwardOp& op)
      : query(Widen(arena, op.d_query)),
        key(Widen(arena, op.d_key)),
        value(Widen(arena, op.d_value)),
        finished_query(op.d_query) {}

  static Matrix Widen(Arena& arena, const Matrix& matrix) {
    if (matrix.dtype == DType::kF32) return matrix;
    return arena.Allocate(DType::kF32, matrix.rows, matrix.cols);
  }

  Matrix query;
  Matrix key;
  Matrix value;
  Matrix finished_query;
};

// Which gradients a task adds to. The values' go with the keys'.
struct Wanted {
  bool queries = true;
  bool keys = true;
};

class BackwardWorker {
 public:
  BackwardWorker(Arena& arena, const Device& device, const AttentionOp& op, Wanted wanted = {})
      : BackwardWorker(arena, device, op, wanted, device.products(op.query.dtype)) {}

  // Adds what passes between a block of queries and some of the keys that it sees.
  void Run(const Sequence& sequence, int64_t kv_head, Interval positions, Interval keys,
           const Matrix& d_output, const Gradients& gradients) {
    block_.MoveTo(sequence, kv_head, positions);
    if (wanted_.keys) queries_.Pack(block_.queries(), false);
    LoadOutputs(d_output);
    const int64_t head_size = op_.head_size();
    // The queries' sums start with the last key that they see, and are rounded after the first.
    const Interval seen = KeysSeen(op_, sequence, positions);
    if (wanted_.queries && keys.end < seen.end) {
      block_.ForEachColumn([&](int64_t column, int64_t row, int64_t head) {
        kernels_.convert(head_size, {gradients.query, row, head * head_size}, {d_queries_, column});
      });
    }
    for (int64_t tile = (keys.end - 1) / kTileKeys; tile >= keys.first / kTileKeys; --tile) {
      const Interval own = keys.InCell(tile, kTileKeys);
      AddTile(own, gradients, own.end == seen.end);
    }
    if (!wanted_.queries) return;
    const Matrix& to = keys.first == seen.first ? gradients.finished_query : gradients.query;
    block_.ForEachColumn([&](int64_t column, int64_t row, int64_t head) {
      kernels_.convert(head_size, {d_queries_, column}, {to, row, head * head_size});
    });
  }

 private:
  BackwardWorker(Arena& arena, const Device& device, const AttentionOp& op, Wanted wanted,
                 const ProductKernels& products)
      : kernels_(device.kernels),
        op_(op),
        wanted_(wanted),
        block_(arena, device, op),
        queries_(arena, products, block_.max_columns(), op.head_size()),
        keys_(arena, products, kTileKeys, op.head_size()),
        d_outputs_(arena, products, block_.max_columns(), op.value_size()),
        transposed_d_outputs_(arena, products, op.value_size(), block_.max_columns()),
        d_weights_(block_.AllocateScores(arena)),
        d_scores_(block_.AllocateRounded(arena, d_weights_)),
        d_queries_(arena.Allocate(DType::kF32, block_.max_columns(), op.head_size())),
        log_sum_exp_(AllocateArray<float>(arena, block_.max_columns())),
        baseline_(AllocateArray<float>(arena, block_.max_columns())) {}

  void LoadOutputs(const Matrix& d_output) {
    const Matrix collected = block_.Collect(d_output);
    if (wanted_.keys) d_outputs_.Pack(collected, false);
    transposed_d_outputs_.Pack(collected, true);
    std::fill_n(log_sum_exp_, block_.padded_columns(), 0);
    std::fill_n(baseline_, block_.padded_columns(), 0);
    block_.ForEachColumn([&](int64_t column, int64_t row, int64_t head) {
      log_sum_exp_[column] = op_.log_sum_exp.Row<float>(head)[row];
      baseline_[column] = kernels_.dot(collected.cols, {collected, column},
                                       {op_.output, row, head * collected.cols});
    });
  }

  void AddTile(Interval keys, const Gradients& gradients, bool is_first) {
    const LeftOperand& left = block_.left();
    const int64_t columns = block_.columns();
    const ScoreTile tile = block_.Score(keys);
    const Matrix d_weights = d_weights_.Rows(0, keys.size()).Cols(0, tile.scores.cols);
    const Matrix d_scores = d_scores_.Rows(0, keys.size());
    left.Multiply(block_.KeyRows(op_.value, keys), false, transposed_d_outputs_, d_weights, false);
    kernels_.softmax_backward(tile, log_sum_exp_, baseline_, d_weights, d_scores);
    if (wanted_.keys) {
      left.Multiply(tile.weights.Cols(0, columns), false, d_outputs_,
                    block_.KeyRows(gradients.value, keys), true);
      left.Multiply(d_scores.Cols(0, columns), false, queries_, block_.KeyRows(gradients.key, keys),
                    true);
    }
    if (!wanted_.queries) return;
    keys_.Pack(block_.KeyRows(op_.key, keys), false);
    left.Multiply(d_scores.Cols(0, columns), true, keys_, d_queries_.Rows(0, columns), !is_first);
  }

  const Kernels& kernels_;
  const AttentionOp& op_;
  Wanted wanted_;
  QueryBlock block_;
  RightOperand queries_;
  RightOperand keys_;
  RightOperand d_outputs_;
  RightOperand transposed_d_outputs_;
  Matrix d_weights_;
  Matrix d_scores_;
  Matrix d_queries_;  // [columns, head_size]
  float* log_sum_exp_;
  float* baseline_;
};

struct BackwardScratch {
  BackwardScratch(Arena& arena, const Device& device, const AttentionBackwardOp& op)
      : cells(AllocateCells(arena, op.forward())),
        gradients(arena, op),
        workers(arena, device, BytesFor<BackwardWorker>(device, op.forward())) {}

  std::span<Cell> cells;
  Gradients gradients;
  PerWorker workers;
};

// Long chunks pack each block of queries less often; short ones make more tasks.
int64_t ChunkPositions(const Device& device, const AttentionOp& op) {
  constexpr int64_t kTasksPerThread = 4;
  constexpr int64_t kLongest = 512;
  const int64_t share = op.query.rows * op.settings.kv_heads / (kTasksPerThread * device.threads());
  return std::clamp(static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(share))), kTileKeys,
                    kLongest);
}

// Of the keys that a chunk of queries meets in a round. Without a causal mask, all chunks of
// queries would start at the same one, so each waits for the one before it.
int64_t KeyChunk(const AttentionOp& op, const Sequence& sequence, Cell chunk, int64_t chunk_size,
                 int64_t round) {
  return chunk.index + (op.settings.causal ? 0 : (sequence.keys - 1) / chunk_size) - round;
}

void RunInRounds(const Device& device, const AttentionBackwardOp& op,
                 const BackwardScratch& scratch) {
  const AttentionOp forward = op.forward();
  const int64_t chunk_size = ChunkPositions(device, forward);
  const int64_t block_size = BlockPositions(forward);
  std::span<Cell> chunks = ListCells(forward, chunk_size, scratch.cells);
  for (int64_t round = 0; !chunks.empty(); ++round) {
    const int64_t count = std::ssize(chunks);
    device.ForEachTask(count * op.settings.kv_heads, [&](int64_t task, int worker) {
      const Cell chunk = chunks[task % count];
      const Sequence sequence(forward, chunk.sequence);
      const Interval queries = sequence.queries.InCell(chunk.index, chunk_size);
      const int64_t key_chunk = KeyChunk(forward, sequence, chunk, chunk_size, round);
      Arena own(scratch.workers.Bytes(worker));
      BackwardWorker backward(own, device, forward);
      for (int64_t block = queries.first / block_size; block * block_size < queries.end; ++block) {
        const Interval positions = queries.InCell(block, block_size);
        const Interval keys = KeysSeen(forward, sequence, positions).InCell(key_chunk, chunk_size);
        if (keys.size() <= 0) continue;
        backward.Run(sequence, task / count, positions, keys, op.d_output, scratch.gradients);
      }
    });
    const auto finished = std::ranges::remove_if(chunks, [&](Cell chunk) {
      const Sequence sequence(forward, chunk.sequence);
      const Interval all = sequence.queries.InCell(chunk.index, chunk_size);
      return KeysSeen(forward, sequence, all).first >=
             KeyChunk(forward, sequence, chunk, chunk_size, round) * chunk_size;
    });
    chunks = chunks.first(chunks.size() - finished.size());
  }
}

// Each block has two tasks: one for its queries, and one for the keys at the same positions. A
// sequence's first block also takes the keys before it.
void RunApart(const Device& device, const AttentionBackwardOp& op, const BackwardScratch& scratch) {
  const AttentionOp forward = op.forward();
  const int64_t block_size = BlockPositions(forward);
  const std::span<Cell> blocks = ListCells(forward, block_size, scratch.cells);
  const int64_t count = std::ssize(blocks);
  device.ForEachTask(2 * count * op.settings.kv_heads, [&](int64_t task, int worker) {
    const bool for_keys = task % 2 == 0;
    const Cell cell = blocks[task / 2 % count];
    const Sequence sequence(forward, cell.sequence);
    const Interval own = sequence.queries.InCell(cell.index, block_size);
    Arena arena(scratch.workers.Bytes(worker));
    BackwardWorker backward(arena, device, forward, {.queries = !for_keys, .keys = for_keys});
    const int64_t end = for_keys ? sequence.queries.end : own.end;
    for (int64_t block = cell.index; block * block_size < end; ++block) {
      const Interval positions = sequence.queries.InCell(block, block_size);
      Interval keys = KeysSeen(forward, sequence, positions);
      if (for_keys && own.first > sequence.queries.first)
        keys.first = std::max(keys.first, own.first);
      keys.end = own.end;
      if (keys.size() <= 0) break;
      backward.Run(sequence, task / 2 / count, positions, keys, op.d_output, scratch.gradients);
    }
  });
}

}  // namespace

int64_t WorkspaceBytes(const Device& device, const AttentionBackwardOp& op) {
  return BytesFor<BackwardScratch>(device, op);
}

void Run(const Device& device, const AttentionBackwardOp& op, Workspace workspace) {
  Arena arena(workspace);
  const BackwardScratch scratch(arena, device, op);
  const Gradients& gradients = scratch.gradients;
  for (const Matrix& sums : {gradients.key, gradients.value})
    Run(device, FillOp{.output = sums}, {});
  const bool starves = op.query.rows * op.settings.kv_heads < kTileKeys * (device.threads() - 1);
  (starves && op.settings.causal ? RunApart : RunInRounds)(device, op, scratch);
  for (int64_t index = 0; index < op.forward().sequences(); ++index) {
    const Sequence sequence(op.forward(), index);
    const int64_t blind = sequence.query_origin - sequence.first_query;  // Queries that see no key.
    if (blind > 0) Run(device, FillOp{.output = op.d_query.Rows(sequence.first_query, blind)}, {});
  }

  if (op.query.dtype == DType::kF32) return;
  Run(device, ConvertOp{.input = gradients.key, .output = op.d_key}, {});
  Run(device, ConvertOp{.input = gradients.value, .output = op.d_value}, {});
}

}  // namespace lapidary::cpu
