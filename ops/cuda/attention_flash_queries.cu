// The two ways to make d_query. In both, a block owns up to 256 columns of a tile of queries, and
// each warp some of its rows.

#include "ops/cuda/attention_flash.cuh"

namespace lapidary::cuda {
namespace {

// Scales a block's sums, and takes them through `staging` to d_query.
template <typename T, int kQueries, int kThreads, int kWidth, int kRows, int kCols>
LAPIDARY_DEVICE void WriteQueryGradient(const GlobalTile<T>& own, RegisterTile<kRows, kCols>& sums,
                                        float scale, const SharedTile<kWidth>& staging) {
  sums.Scale(scale);
  RoundInto<T>(staging.From(WarpOfBlock() * kRows, 0), sums);
  SyncBlock();
  WriteTile<kQueries, kCols, kThreads>(own.From(BlockY() * kCols), staging);
}

// One product, with the dS that the keys' kernel has stored. A step's tiles arrive during the last.
template <typename T, int kCols>
struct FlashQueryGradient {
  static constexpr Cores kCores = Cores::kTensor;
  static constexpr int kQueries = kCols <= 128 ? 128 : 64;
  static constexpr int kKeys = AttentionScratch::kScoreTileKeys;
  static constexpr int kThreads = 4 * kWarpSize;
  static constexpr int kWarpRows = kQueries / 4;
  static constexpr int kMinBlocks = 2;
  using Tile = SharedTile<kCols>;
  using ScoreTile = SharedTile<kKeys>;
  static constexpr int kKeyBytes = 2 * kKeys * Tile::kRowBytes;
  static constexpr int kSharedBytes = kKeyBytes + 2 * kQueries * ScoreTile::kRowBytes;
  static_assert(kSharedBytes <= kPortableSharedBytes);

  AttentionBackwardOp op;
  AttentionScratch scratch;
  Schedule<Owned::kQueries, kQueries> schedule{op.forward()};
  Scoring scoring{op.settings};
  Sizes sizes{op.forward()};

  LAPIDARY_DEVICE void Run() const {
    const Work work = schedule.OfThisBlock();
    if (work.rows.empty()) return;
    const Sequence& sequence = work.sequence;
    const RowRange seen = sequence.KeysSeenBy(work.rows);
    const int kv_head = work.head / schedule.group();

    const Tile keys = {0};
    const ScoreTile d_s = {kKeyBytes};
    const auto fetch = [&](int stage, int key) {
      FetchTile<kKeys, kCols, kThreads>(
          keys.From(stage * kKeys, 0),
          sequence.Keys<T>(op.key, {key, seen.end}, kv_head, sizes.head).From(BlockY() * kCols));
      const GlobalTile<T> stored =
          StoredScores<T>(op, scratch, sequence, work.head, work.rows, key);
      // A chunk of which its query sees nothing may never have been written.
      FetchTileWhere<kQueries, kKeys, kThreads>(
          d_s.From(stage * kQueries, 0), stored, [&](int row, int col) {
            const int query = work.rows.begin + RowToMove() + row;
            return query < work.rows.end &&
                   sequence.SeesAny(query, key + ChunkToMove() * kChunk + col, kChunk);
          });
    };

    int key = seen.begin / kKeys * kKeys;
    fetch(0, key);
    RegisterTile<kWarpRows, kCols> d_query;
    AwaitTiles();
    for (int stage = 0; key < seen.end; key += kKeys, stage = 1 - stage) {
      if (key + kKeys < seen.end) fetch(1 - stage, key + kKeys);
      AddProduct<T, kKeys>(d_query,
                           ByRows<kKeys>{d_s.From(stage * kQueries + WarpOfBlock() * kWarpRows, 0)},
                           ByCols<kCols>{keys.From(stage * kKeys, 0)});
      AwaitTiles();
    }
    WriteQueryGradient<T, kQueries, kThreads>(
        sequence.Queries<T>(op.d_query, work.rows, work.head, sizes.head), d_query, scoring.scale,
        keys);
  }
};

// Three products, as it makes dS again. Keys and values take turns: one arrives while the other is
// multiplied.
template <typename T, int kHeadSize, int kValueSize, size_t kChoice>
struct FlashRecomputingQueryGradient {
  static constexpr Cores kCores = Cores::kTensor;
  static constexpr size_t kChoices = std::size(FlashTraits<kHeadSize>::kQueryGradient);
  static constexpr Tiling kTiling = FlashTraits<kHeadSize>::kQueryGradient[kChoice];
  static constexpr int kQueries = kTiling.queries;
  static constexpr int kKeys = kTiling.keys;
  static constexpr int kCols = BlockCols(kHeadSize);
  static constexpr int kWarpRows = kQueries / kTiling.warps;
  static constexpr int kThreads = kTiling.warps * kWarpSize;
  static constexpr int kMinBlocks = 8 / kTiling.warps;
  using Tile = SharedTile<kHeadSize>;
  static constexpr int kSharedBytes = 2 * (kQueries + kKeys) * Tile::kRowBytes;

  AttentionBackwardOp op;
  AttentionScratch scratch;
  Schedule<Owned::kQueries, kQueries> schedule{op.forward()};
  Scoring scoring{op.settings};
  Sizes sizes{op.forward()};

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
    const auto passing = [&](const Matrix& matrix, int key, int size) {
      return sequence.Keys<T>(matrix, {key, seen.end}, kv_head, size);
    };
    FetchTile<kQueries, kHeadSize, kThreads>(queries, own(op.query, sizes.head));
    FetchTile<kQueries, kValueSize, kThreads>(d_outputs, own(op.d_output, sizes.value));
    FetchTile<kKeys, kValueSize, kThreads>(values, passing(op.value, seen.begin, sizes.value));

    float log_sum_exp[kWarpRows / 8];
    float delta[kWarpRows / 8];
    LoadStatistics(log_sum_exp, op.log_sum_exp, sequence, work.head, {query, work.rows.end});
    LoadStatistics(delta, scratch.deltas, sequence, work.head, {query, work.rows.end});
    RegisterTile<kWarpRows, kCols> d_query;
    AwaitTiles();
    for (int key = seen.begin; key < seen.end; key += kKeys) {
      FetchTile<kKeys, kHeadSize, kThreads>(keys, passing(op.key, key, sizes.head));
      ScoreGradients<kWarpRows, kKeys> scores;
      AddProduct<T, kValueSize>(scores.d_s, ByRows<kHeadSize>{d_outputs.From(warp_row, 0)},
                                ByRows<kHeadSize>{values});
      AwaitTiles();

      if (key + kKeys < seen.end)
        FetchTile<kKeys, kValueSize, kThreads>(values, passing(op.value, key + kKeys, sizes.value));
      AddProduct<T, kHeadSize>(scores.p, ByRows<kHeadSize>{queries.From(warp_row, 0)},
                               ByRows<kHeadSize>{keys});
      scores.Finish(scoring, log_sum_exp, delta, sequence, query, key);
      AddProduct<T, kKeys>(
          d_query, Rounded<kWarpRows, kKeys>{scores.d_s},
          ByCols<kHeadSize>{keys.From(0, kCols < kHeadSize ? BlockY() * kCols : 0)});
      AwaitTiles();
    }
    WriteQueryGradient<T, kQueries, kThreads>(own(op.d_query, sizes.head), d_query, scoring.scale,
                                              queries);
  }
};

}  // namespace

void RunFlashQueryGradient(const Device& device, const AttentionBackwardOp& op,
                           const AttentionScratch& scratch) {
  WithFlashTypes(op.forward(), [&]<typename T, int kHeadSize, int kValueSize>() {
    constexpr int kCols = BlockCols(kHeadSize);
    const int64_t parts = DivideRoundingUp(op.forward().head_size(), kCols);
    if (scratch.d_scores.present()) {
      LaunchScheduled(device, FlashQueryGradient<T, kCols>{op, scratch}, parts);
    } else {
      LaunchTiled<FlashRecomputingQueryGradient, T, kHeadSize, kValueSize>(device, "dQ", parts, op,
                                                                           scratch);
    }
  });
}

}  // namespace lapidary::cuda
