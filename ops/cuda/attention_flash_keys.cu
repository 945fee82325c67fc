#include "ops/cuda/attention_flash.cuh"

namespace lapidary::cuda {
namespace {

// Makes d_key and d_value. A block owns a tile of keys, and steps through the queries that see it,
// for one query head after another. A step has two halves, which divide the work differently:
//   each warp makes 16 queries' worth of some columns of P and dS, and leaves them in shared memory
//   half of the warps add P^T d_output to their columns of d_value, the rest dS^T query to d_key's
// So no score is computed twice, though no warp could hold whole rows of both gradients.
template <typename T, int kHeadSize, int kValueSize, int kQueries, int kKeys, int kWarps,
          int kStages>
struct FlashKeyGradients {
  static constexpr int kThreads = kWarps * kWarpSize;
  static constexpr int kMinBlocks = 8 / kWarps;
  static constexpr int kWarpsAcross = kWarps / (kQueries / 16);
  static constexpr int kWarpKeys = kKeys / kWarpsAcross;
  // A warp's columns must not straddle a line, so three lines are divided one by one.
  static constexpr int kPieces = kHeadSize == 192 ? 3 : 1;
  static constexpr int kPieceCols = kHeadSize / kPieces;
  static constexpr int kWarpCols = kPieceCols / (kWarps / 2);
  static_assert(kValueSize % kPieceCols == 0 && kValueSize <= kHeadSize);
  using Tile = SharedTile<kHeadSize>;
  using ScoreTile = SharedTile<kLineCols>;
  static constexpr int kStageRows = 2 * kQueries;  // Of query, then of d_output.
  static constexpr int kTileBytes = (2 * kKeys + kStages * kStageRows) * Tile::kRowBytes;
  static constexpr int kSharedBytes = kTileBytes + 2 * kQueries * ScoreTile::kRowBytes;
  static_assert(kKeys <= kLineCols && kWarpsAcross * kQueries == 16 * kWarps);
  static_assert(kStages == 1 || kStages == 2);

  AttentionBackwardOp op;
  Matrix deltas;
  Schedule<Owned::kKeys, kKeys> schedule{op.forward()};
  Scoring scoring{op.settings};

  struct Step {
    int head;
    RowRange rows;  // To the last query that sees the keys.
  };

  LAPIDARY_DEVICE void Fetch(const Tile& stage, const Sequence& sequence, const Step& step) const {
    FetchTile<kQueries, kHeadSize, kThreads>(
        stage, sequence.Queries<T>(op.query, step.rows, step.head, kHeadSize));
    FetchTile<kQueries, kValueSize, kThreads>(
        stage.From(kQueries, 0),
        sequence.Queries<T>(op.d_output, step.rows, step.head, kValueSize));
  }

  LAPIDARY_DEVICE void Run() const {
    const Work work = schedule.OfThisBlock();
    if (work.rows.empty()) return;
    const Sequence& sequence = work.sequence;
    const RowRange seers = sequence.QueriesThatSee(work.rows);
    const int first_head = work.head * schedule.group();
    const int end_head = seers.empty() ? first_head : first_head + schedule.group();

    // The second of each pair belongs to d_value: keys and values, query and d_output, dS and P.
    const Tile keys = {0};
    const Tile values = keys.From(kKeys, 0);
    const Tile stages = values.From(kKeys, 0);
    const ScoreTile d_s = {kTileBytes};
    const ScoreTile p = d_s.From(kQueries, 0);
    const int warp_query = WarpOfBlock() / kWarpsAcross * 16;
    const int warp_key = WarpOfBlock() % kWarpsAcross * kWarpKeys;
    const int second = WarpOfBlock() / (kWarps / 2);
    const int warp_col = WarpOfBlock() % (kWarps / 2) * kWarpCols;

    const auto has_piece = [&](int piece) {
      return piece * kPieceCols < kValueSize || second == 0;
    };
    const auto own = [&](const Matrix& matrix, int size) {
      return sequence.Keys<T>(matrix, work.rows, work.head, size);
    };
    FetchTile<kKeys, kHeadSize, kThreads>(keys, own(op.key, kHeadSize));
    FetchTile<kKeys, kValueSize, kThreads>(values, own(op.value, kValueSize));
    Step step = {first_head, seers};
    Fetch(stages, sequence, step);

    RegisterTile<kKeys, kWarpCols> gradients[kPieces];
    AwaitTiles();
    for (int stage = 0; step.head < end_head; stage = kStages - 1 - stage) {
      const int query = step.rows.begin + warp_query;
      float log_sum_exp[2];
      float delta[2];
      LoadStatistics(log_sum_exp, op.log_sum_exp, sequence, step.head, {query, seers.end});
      LoadStatistics(delta, deltas, sequence, step.head, {query, seers.end});

      step.rows.begin += kQueries;
      if (step.rows.empty()) step = {step.head + 1, seers};
      if (kStages == 2 && step.head < end_head) {
        Fetch(stages.From((1 - stage) * kStageRows, 0), sequence, step);
      }

      const Tile queries = stages.From(stage * kStageRows, 0);
      ScoreGradients<16, kWarpKeys> scores;
      AddProduct<T, kHeadSize>(scores.p, ByRows{queries.From(warp_query, 0)},
                               ByRows{keys.From(warp_key, 0)});
      AddProduct<T, kValueSize>(scores.d_s, ByRows{queries.From(kQueries + warp_query, 0)},
                                ByRows{values.From(warp_key, 0)});
      scores.Finish(scoring, log_sum_exp, delta, sequence, query, work.rows.begin + warp_key);
      RoundInto<T>(d_s.From(warp_query, warp_key), scores.d_s);
      RoundInto<T>(p.From(warp_query, warp_key), scores.p);
      SyncBlock();

      LAPIDARY_UNROLL
      for (int piece = 0; piece < kPieces; ++piece) {
        if (!has_piece(piece)) continue;
        AddProduct<T, kQueries>(
            gradients[piece], ByCols{d_s.From(second * kQueries, 0)},
            ByCols{queries.From(second * kQueries, piece * kPieceCols + warp_col)});
      }
      if (kStages == 1 && step.head < end_head) {
        SyncBlock();
        Fetch(stages, sequence, step);
      }
      AwaitTiles();
    }

    LAPIDARY_UNROLL
    for (int piece = 0; piece < kPieces; ++piece) {
      if (!has_piece(piece)) continue;
      gradients[piece].Scale(second == 1 ? 1 : scoring.scale);
      RoundInto<T>(keys.From(second * kKeys, piece * kPieceCols + warp_col), gradients[piece]);
    }
    SyncBlock();
    WriteTile<kKeys, kHeadSize, kThreads>(own(op.d_key, kHeadSize), keys);
    WriteTile<kKeys, kValueSize, kThreads>(own(op.d_value, kValueSize), values);
  }
};

template <typename T, int kHeadSize, int kValueSize, const Tiling& kTiling>
using Tiled = FlashKeyGradients<T, kHeadSize, kValueSize, kTiling.queries, kTiling.keys,
                                kTiling.warps, kTiling.stages>;

}  // namespace

void RunFlashKeyGradients(const Device& device, const AttentionBackwardOp& op,
                          const Matrix& deltas) {
  WithFlashTypes(op.forward(), [&]<typename T, int kHeadSize, int kValueSize>() {
    using Portable = Tiled<T, kHeadSize, kValueSize, FlashTraits<kHeadSize>::kKeyGradients>;
    using Large = Tiled<T, kHeadSize, kValueSize, FlashTraits<kHeadSize>::kLargeKeyGradients>;
    static_assert(Portable::kSharedBytes <= kPortableSharedBytes);
    static_assert(Large::kSharedBytes <= kLargeSharedBytes);
    if (Large::kSharedBytes <= device.max_shared_bytes)
      return LaunchScheduled(device, Large{op, deltas});
    LaunchScheduled(device, Portable{op, deltas});
  });
}

}  // namespace lapidary::cuda
