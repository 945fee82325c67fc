#include "ops/cuda/attention_flash.cuh"

namespace lapidary::cuda {
namespace {

// The dot product of row RowOf(i) of two tiles. The lanes of a quad take every other chunk, so that
// they and the next quad cover each bank once.
template <typename T, int kCols, int kWidth>
LAPIDARY_DEVICE float RowDot(const SharedTile<kWidth>& first, const SharedTile<kWidth>& second,
                             int i) {
  using Elements = Packet<T, kChunk>;
  float sum = 0;
  LAPIDARY_UNROLL
  for (int part = 0; part < 2 * kCols / kLineCols; ++part) {
    const int col = part / 2 * kLineCols + part % 2 * kChunk;
    const auto x = LoadShared<Elements>(first.Offset(8 * i, col, RowOf(0), 2 * LaneOfQuad()));
    const auto y = LoadShared<Elements>(second.Offset(8 * i, col, RowOf(0), 2 * LaneOfQuad()));
    LAPIDARY_UNROLL
    for (int j = 0; j < kChunk; ++j) sum += ToFloat(x.values[j]) * ToFloat(y.values[j]);
  }
  return ReduceLanes(sum, kQuad);
}

// Makes d_query and the deltas. A block owns a tile of queries, and each warp some of its rows.
// Keys and values take turns: one arrives while the other is multiplied.
template <typename T, int kHeadSize, int kValueSize>
struct FlashQueryGradient {
  static constexpr Tiling kTiling = FlashTraits<kHeadSize>::kQueryGradient;
  static constexpr int kQueries = kTiling.queries;
  static constexpr int kKeys = kTiling.keys;
  static constexpr int kWarpRows = kQueries / kTiling.warps;
  static constexpr int kThreads = kTiling.warps * kWarpSize;
  static constexpr int kMinBlocks = 2;
  using Tile = SharedTile<kHeadSize>;
  static constexpr int kSharedBytes = 2 * (kQueries + kKeys) * Tile::kRowBytes;
  static_assert(kSharedBytes <= kPortableSharedBytes);

  AttentionBackwardOp op;
  Matrix deltas;
  Schedule<Owned::kQueries, kQueries> schedule{op.forward()};
  Scoring scoring{op.settings};

  LAPIDARY_DEVICE void Run() const {
    const Work work = schedule.OfThisBlock();
    if (work.rows.empty()) return;
    const Sequence& sequence = work.sequence;
    const RowRange seen = sequence.KeysSeenBy(work.rows);
    const int kv_head = work.head / schedule.group();
    const int warp_row = WarpOfBlock() * kWarpRows;
    const int query = work.rows.begin + warp_row;

    const Tile queries = {0};
    const Tile d_outputs = queries.From(kQueries, 0);
    const Tile keys = d_outputs.From(kQueries, 0);
    const Tile values = keys.From(kKeys, 0);
    const auto own = [&](const Matrix& matrix, int size) {
      return sequence.Queries<T>(matrix, work.rows, work.head, size);
    };
    const auto fetch_keys = [&](int key) {
      FetchTile<kKeys, kHeadSize, kThreads>(
          keys, sequence.Keys<T>(op.key, {key, seen.end}, kv_head, kHeadSize));
    };
    const auto fetch_values = [&](int key) {
      FetchTile<kKeys, kValueSize, kThreads>(
          values, sequence.Keys<T>(op.value, {key, seen.end}, kv_head, kValueSize));
    };
    // The queries are needed last, so the outputs borrow their tile.
    FetchTile<kQueries, kValueSize, kThreads>(queries, own(op.output, kValueSize));
    FetchTile<kQueries, kValueSize, kThreads>(d_outputs, own(op.d_output, kValueSize));
    fetch_values(seen.begin);

    float log_sum_exp[kWarpRows / 8];
    float delta[kWarpRows / 8];
    LoadStatistics(log_sum_exp, op.log_sum_exp, sequence, work.head, {query, work.rows.end});
    AwaitTiles();
    LAPIDARY_UNROLL
    for (int i = 0; i < kWarpRows / 8; ++i) {
      delta[i] = RowDot<T, kValueSize>(queries.From(warp_row, 0), d_outputs.From(warp_row, 0), i);
      if (LaneOfQuad() == 0 && query + RowOf(i) < work.rows.end) {
        StoreGlobal(sequence.Statistic(deltas, work.head, query + RowOf(i)), delta[i]);
      }
    }
    SyncBlock();
    if (!seen.empty()) FetchTile<kQueries, kHeadSize, kThreads>(queries, own(op.query, kHeadSize));

    RegisterTile<kWarpRows, kHeadSize> d_query;
    for (int key = seen.begin; key < seen.end; key += kKeys) {
      fetch_keys(key);
      ScoreGradients<kWarpRows, kKeys> scores;
      AddProduct<T, kValueSize>(scores.d_s, ByRows{d_outputs.From(warp_row, 0)}, ByRows{values});
      AwaitTiles();

      if (key + kKeys < seen.end) fetch_values(key + kKeys);
      AddProduct<T, kHeadSize>(scores.p, ByRows{queries.From(warp_row, 0)}, ByRows{keys});
      scores.Finish(scoring, log_sum_exp, delta, sequence, query, key);
      AddProduct<T, kKeys>(d_query, Rounded{scores.d_s}, ByCols{keys});
      AwaitTiles();
    }

    d_query.Scale(scoring.scale);
    RoundInto<T>(queries.From(warp_row, 0), d_query);
    SyncBlock();
    WriteTile<kQueries, kHeadSize, kThreads>(own(op.d_query, kHeadSize), queries);
  }
};

}  // namespace

void RunFlashQueryGradient(const Device& device, const AttentionBackwardOp& op,
                           const Matrix& deltas) {
  WithFlashTypes(op.forward(), [&]<typename T, int kHeadSize, int kValueSize>() {
    LaunchScheduled(device, FlashQueryGradient<T, kHeadSize, kValueSize>{op, deltas});
  });
}

}  // namespace lapidary::cuda
