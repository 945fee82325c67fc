#pragma once

#include <numbers>

#include "ops/attention.h"
#include "ops/cuda/launch.cuh"
#include "ops/cuda/reduce.cuh"
#include "ops/cuda/tiles.cuh"
#include "util/integer.h"

// How attention is divided among blocks, and which rows each must visit.
namespace lapidary::cuda {

inline constexpr float kLog2OfE = std::numbers::log2e_v<float>;

// The rows [begin, end) of a sequence: none if end <= begin.
struct RowRange {
  int begin;
  int end;

  LAPIDARY_DEVICE bool empty() const { return end <= begin; }
};

// One packed sequence and its mask. Queries and keys are numbered from its own start.
struct Sequence {
  int number;
  int first_query;
  int queries;
  int first_key;
  int keys;
  int window;  // Never 0.
  int origin;  // Where query 0 stands. Past the last key, if the mask is not causal.

  LAPIDARY_DEVICE int Distance(int query, int key) const { return query + origin - key; }
  LAPIDARY_DEVICE bool Reaches(int distance) const {
    return static_cast<uint32_t>(distance) < static_cast<uint32_t>(window);
  }
  LAPIDARY_DEVICE bool Sees(int query, int key) const {
    return key < keys && Reaches(Distance(query, key));
  }

  LAPIDARY_DEVICE bool SeesAny(int query, int key, int count) const {
    const int distance = Distance(query, key);
    return key < keys && distance >= 0 && distance - (count - 1) < window;
  }

  LAPIDARY_DEVICE RowRange KeysSeenBy(const RowRange& rows) const {
    const int begin = Distance(rows.begin, 0) - window + 1;
    const int end = Distance(rows.end, 0);
    return {begin > 0 ? begin : 0, end < keys ? end : keys};
  }
  LAPIDARY_DEVICE RowRange QueriesThatSee(const RowRange& rows) const {
    const int begin = -Distance(0, rows.begin);
    const int end = -Distance(0, rows.end - 1) + window;
    return {begin > 0 ? begin : 0, end < queries ? end : queries};
  }

  // One head's part of a matrix with a row per query, or per key.
  template <typename T>
  LAPIDARY_DEVICE GlobalTile<T> Queries(const Matrix& matrix, const RowRange& rows, int head,
                                        int size) const {
    return TileOf<T>(matrix, first_query + rows.begin, rows.end - rows.begin, int64_t{head} * size,
                     size);
  }
  template <typename T>
  LAPIDARY_DEVICE GlobalTile<T> Keys(const Matrix& matrix, const RowRange& rows, int head,
                                     int size) const {
    return TileOf<T>(matrix, first_key + rows.begin, rows.end - rows.begin, int64_t{head} * size,
                     size);
  }
  // In a matrix of [query_heads, queries].
  LAPIDARY_DEVICE float* Statistic(const Matrix& matrix, int head, int query) const {
    return ElementAt<float>(matrix, head, first_query + query);
  }
};

// The rows whose results a block makes, which may be none.
struct Work {
  Sequence sequence;
  RowRange rows;
  int head;  // A query head if the rows are queries, else a key head.
};

enum class Owned : uint8_t { kQueries, kKeys };

// Gives each block one head of kTile rows of one sequence, though only the device knows the
// offsets. Sequence s has the slots from offsets[s] / kTile + s on, which are always enough.
//
// Blocks start in order, so the longest should come first: the last queries, or the first keys.
// The slots are cut into as many runs as there are sequences, and blocks take one of each run in
// turn. That is the ideal order for equal sequences, and as good as any other for unequal ones.
template <Owned kOwned, int kTile>
class Schedule {
 public:
  explicit Schedule(const AttentionOp& op)
      : query_offsets_(op.query_offsets.Row<int32_t>(0)),
        key_offsets_(op.key_offsets.Row<int32_t>(0)),
        sequences_(static_cast<int>(op.sequences())),
        heads_(static_cast<int>(kOwnsQueries ? op.settings.query_heads : op.settings.kv_heads)),
        group_(static_cast<int>(op.settings.query_heads / op.settings.kv_heads)),
        causal_(op.settings.causal) {
    const int64_t rows = kOwnsQueries ? op.query.rows : op.key.rows;
    if (rows > 0) run_ = static_cast<int>(DivideRoundingUp(rows / kTile, sequences_) + 1);
    const bool limited = op.settings.window > 0 && op.settings.window <= op.key.rows;
    window_ = static_cast<int>(limited ? op.settings.window : op.query.rows + op.key.rows + 1);
  }

  int64_t blocks() const { return int64_t{run_} * sequences_ * heads_; }
  // Query heads for each key head.
  LAPIDARY_DEVICE int group() const { return group_; }

  LAPIDARY_DEVICE Work OfThisBlock() const {
    const int block = kOwnsQueries ? GridWidth() - 1 - BlockX() : BlockX();
    const int turn = block / heads_;
    const int slot = turn % sequences_ * run_ + turn / sequences_;
    int index = 0;
    for (int after = sequences_; after - index > 1;) {
      const int middle = (index + after) / 2;
      if (FirstSlot(middle) <= slot) {
        index = middle;
      } else {
        after = middle;
      }
    }
    const int first_query = LoadGlobal(query_offsets_ + index);
    const int first_key = LoadGlobal(key_offsets_ + index);
    const int queries = LoadGlobal(query_offsets_ + index + 1) - first_query;
    const int keys = LoadGlobal(key_offsets_ + index + 1) - first_key;
    const Sequence sequence = {
        index, first_query, queries, first_key, keys, window_, causal_ ? keys - queries : keys};
    const int length = kOwnsQueries ? sequence.queries : sequence.keys;
    const int tile = slot - FirstSlot(index);
    const int begin = tile <= length / kTile ? tile * kTile : length;
    return {sequence, {begin, begin + kTile < length ? begin + kTile : length}, block % heads_};
  }

 private:
  static constexpr bool kOwnsQueries = kOwned == Owned::kQueries;

  LAPIDARY_DEVICE int FirstSlot(int index) const {
    return LoadGlobal((kOwnsQueries ? query_offsets_ : key_offsets_) + index) / kTile + index;
  }

  const int32_t* query_offsets_;
  const int32_t* key_offsets_;
  int sequences_;
  int heads_;
  int group_;
  bool causal_;
  int run_ = 0;
  int window_ = 0;
};

template <typename Kernel>
void LaunchScheduled(const Device& device, const Kernel& kernel, int64_t grid_height = 1) {
  Launch(device, {.x = kernel.schedule.blocks(), .y = grid_height}, kernel, Kernel::kSharedBytes);
}

struct Sizes {
  explicit Sizes(const AttentionOp& op)
      : head(static_cast<int>(op.head_size())), value(static_cast<int>(op.value_size())) {}

  int head;
  int value;
};

// z = outer tanh(inner query . key) if capped, else outer query . key
struct Scoring {
  explicit Scoring(const AttentionSettings& settings)
      : capped(settings.softcap > 0),
        scale(static_cast<float>(settings.scale)),
        inner(static_cast<float>(capped ? settings.scale / settings.softcap : 0)),
        outer(static_cast<float>(capped ? settings.softcap : settings.scale)) {}

  bool capped;
  float scale;
  float inner;
  float outer;
};

LAPIDARY_DEVICE float MaxOfLanes(float value, int lanes) {
  return ReduceLanes(value, lanes, [](float first, float second) { return fmaxf(first, second); });
}

// What softmax subtracts from a row. That of a row with no keys yet must not make NaN of them.
LAPIDARY_DEVICE float SoftmaxShift(float maximum) { return maximum == -INFINITY ? 0 : maximum; }

}  // namespace lapidary::cuda
