// A task attends to one run of a sequence's keys, for the query heads that share one KV head.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "ops/cpu/ops.h"

namespace lapidary::cpu {
namespace {

constexpr int64_t kRunKeys = 64;

// Sequence s has the runs from key_offsets[s] / kRunKeys + s on, which are always enough.
struct Runs {
  Runs(Arena& arena, const PagedAttentionOp& op)
      : count(op.key_rows.cols / kRunKeys + op.query.rows),
        sequences(AllocateArray<int32_t>(arena, count)),
        queries(arena.Allocate(DType::kF32, op.query.rows, op.query.cols)),
        sums(arena.Allocate(DType::kF32, count, op.output.cols)),
        largest(arena.Allocate(DType::kF32, count, op.query_heads)),
        totals(arena.Allocate(DType::kF32, count, op.query_heads)) {}

  int64_t count;
  int32_t* sequences;  // Of each run.
  Matrix queries;      // Scaled.
  Matrix sums;         // Of exp(z - largest) value.
  Matrix largest;
  Matrix totals;
};

int64_t FirstKey(const PagedAttentionOp& op, int64_t sequence) {
  return op.key_offsets.Row<int32_t>(0)[sequence];
}
int64_t FirstRun(const PagedAttentionOp& op, int64_t sequence) {
  return FirstKey(op, sequence) / kRunKeys + sequence;
}

// The weights have pushed the cache out since the last token, and a head's rows lie too far apart
// for the CPU to foresee them.
void Prefetch(const RowList& rows) {
  const int64_t bytes = BytesOf(rows.matrix.dtype, rows.matrix.cols);
  for (int64_t number = 0; number < rows.count; ++number) {
    const auto* const row =
        static_cast<const std::byte*>(rows.matrix.Address(rows.indices[number], 0));
    for (int64_t line = 0; line < bytes; line += kCacheLine) __builtin_prefetch(row + line, 0, 2);
  }
}

void Attend(const Kernels& kernels, const PagedAttentionOp& op, const Runs& runs, int64_t run,
            int64_t kv_head) {
  const int64_t sequence = runs.sequences[run];
  const int64_t first = FirstKey(op, sequence) + (run - FirstRun(op, sequence)) * kRunKeys;
  const int64_t count = std::min(kRunKeys, FirstKey(op, sequence + 1) - first);
  if (count <= 0) return;
  const auto rows_of = [&](const Matrix& cache, int64_t size) {
    return RowList{.matrix = cache.Cols(kv_head * size, size),
                   .indices = op.key_rows.Row<int32_t>(0) + first,
                   .count = count};
  };
  const RowList keys = rows_of(op.key, op.head_size());
  const RowList values = rows_of(op.value, op.value_size());
  Prefetch(keys);
  Prefetch(values);
  const int64_t group = op.query_heads / op.kv_heads;
  for (int64_t head = kv_head * group; head < (kv_head + 1) * group; ++head) {
    std::array<float, kRunKeys> z;
    kernels.dot_rows(keys, runs.queries.Row<float>(sequence) + head * keys.matrix.cols, z.data());
    for (int64_t key = 0; op.softcap > 0 && key < count; ++key)
      z[key] = kernels.cap_logit(z[key], static_cast<float>(op.softcap)).z;
    float largest = std::numeric_limits<float>::lowest();
    runs.totals.Row<float>(run)[head] =
        static_cast<float>(kernels.exponentiate(count, z.data(), 0, largest, z.data()));
    runs.largest.Row<float>(run)[head] = largest;
    float* const sums = runs.sums.Row<float>(run) + head * values.matrix.cols;
    std::fill_n(sums, values.matrix.cols, 0);
    kernels.add_rows(values, z.data(), sums);
  }
}

// The sequence's first run, which it has even without keys, collects the others.
void Merge(const Kernels& kernels, const PagedAttentionOp& op, const Runs& runs, int64_t sequence,
           int64_t head) {
  const int64_t size = op.value_size();
  const int64_t first = FirstRun(op, sequence);
  const int64_t end =
      first + DivideRoundingUp(FirstKey(op, sequence + 1) - FirstKey(op, sequence), kRunKeys);
  float largest = std::numeric_limits<float>::lowest();
  for (int64_t run = first; run < end; ++run)
    largest = std::max(largest, runs.largest.Row<float>(run)[head]);
  float* const sums = runs.sums.Row<float>(first) + head * size;
  if (end == first) std::fill_n(sums, size, 0);
  float total = 0;
  for (int64_t run = first; run < end; ++run) {
    const float factor = std::exp(runs.largest.Row<float>(run)[head] - largest);
    total += factor * runs.totals.Row<float>(run)[head];
    kernels.scale_add(size, factor, {runs.sums, run, head * size}, run > first ? sums : nullptr,
                      sums);
  }
  kernels.scale_add(size, end == first ? 0 : 1 / total, sums, {},
                    {op.output, sequence, head * size});
}

}  // namespace

int64_t WorkspaceBytes(const Device& /*device*/, const PagedAttentionOp& op) {
  return BytesFor<Runs>(op);
}

void Run(const Device& device, const PagedAttentionOp& op, Workspace workspace) {
  CheckIndices(PagedAttentionOp::kName, "key_rows", op.key_rows, op.key.rows);
  CheckOffsets(PagedAttentionOp::kName, "key_offsets", op.key_offsets, op.key_rows.cols);
  Arena arena(workspace);
  const Runs runs(arena, op);
  for (int32_t sequence = 0; sequence < op.query.rows; ++sequence) {
    std::fill(runs.sequences + FirstRun(op, sequence), runs.sequences + FirstRun(op, sequence + 1),
              sequence);
    device.kernels.scale_add(op.query.cols, static_cast<float>(op.scale), {op.query, sequence}, {},
                             {runs.queries, sequence});
  }
  device.ForEachTask(runs.count * op.kv_heads, [&](int64_t task, int /*worker*/) {
    Attend(device.kernels, op, runs, task / op.kv_heads, task % op.kv_heads);
  });
  device.ForEachTask(op.query.rows, [&](int64_t sequence, int /*worker*/) {
    for (int64_t head = 0; head < op.query_heads; ++head)
      Merge(device.kernels, op, runs, sequence, head);
  });
}

}  // namespace lapidary::cpu
