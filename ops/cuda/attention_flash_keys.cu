#include "ops/cuda/attention_flash.cuh"
#include "ops/cuda/each_chunk.cuh"

namespace lapidary::cuda {
namespace {

// A step's dS and P in shared memory, as slabs of 16 queries. Narrow slabs share their lines.
template <int kQueries, int kKeys>
struct ScoreSlabs {
  static constexpr int kSlabs = kQueries / 16;  // Of dS, and then as many of P.
  static constexpr int kPerLine = kLineCols / kKeys;
  using Tile = SharedTile<kLineCols>;
  static constexpr int kBytes = 2 * kSlabs / kPerLine * 16 * Tile::kRowBytes;
  static_assert(2 * kSlabs % kPerLine == 0);

  Tile first;

  LAPIDARY_DEVICE Tile At(int is_p, int slab, int key = 0) const {
    const uint32_t index = is_p * kSlabs + slab;
    return first.From(index / kPerLine * 16, index % kPerLine * kKeys + key);
  }

  // Eight threads take chunks from rows that the tile's layout puts in different banks.
  template <int kThreads, typename T>
  LAPIDARY_DEVICE void WriteDs(const GlobalTile<T>& to) const {
    constexpr int kChunks = kKeys / kChunk;
    constexpr int kRowsAtOnce = kThreads / kChunks;
    const uint32_t thread = FreshThreadIndex();
    const int chunk = thread % kChunks;
    const int lane_row = thread % 8 - chunk + thread / 8 % kChunks + thread / (8 * kChunks) * 8;
    LAPIDARY_UNROLL
    for (int row = lane_row; row < kQueries + lane_row; row += kRowsAtOnce) {
      if (row >= kQueries || row >= to.rows) return;
      StoreGlobal(reinterpret_cast<Access16*>(to.At(row, chunk * kChunk)),
                  LoadShared<Access16>(At(0, row / 16).Offset(0, 0, row % 16, chunk)));
    }
  }
};

// Makes d_key and d_value. A block owns a tile of keys, and steps through the queries that see it,
// for one query head after another, or with `partials`, for head BlockY() of the group alone. A
// step has two halves, which divide the work differently:
//   each warp makes 16 queries' worth of some columns of P and dS, and leaves them in shared memory
//   half of the warps add P^T d_output to their columns of d_value, the rest dS^T query to d_key's
// So no score is computed twice, though no warp could hold whole rows of both gradients.
template <typename T, int kHeadSize, int kValueSize, size_t kChoice>
struct FlashKeyGradients {
  static constexpr Cores kCores = Cores::kTensor;
  static constexpr size_t kChoices = std::size(FlashTraits<kHeadSize>::kKeyGradients);
  static constexpr Tiling kTiling = FlashTraits<kHeadSize>::kKeyGradients[kChoice];
  static constexpr int kQueries = kTiling.queries;
  static constexpr int kKeys = kTiling.keys;
  static constexpr int kWarps = kTiling.warps;
  static constexpr int kStages = kTiling.stages;
  static constexpr int kThreads = kWarps * kWarpSize;
  static constexpr int kMinBlocks = 8 / kWarps;
  using Slabs = ScoreSlabs<kQueries, kKeys>;
  static constexpr int kWarpsAcross = std::min(kWarps / Slabs::kSlabs, kKeys / 16);
  static constexpr int kScoringWarps = kWarpsAcross * Slabs::kSlabs;
  static constexpr int kWarpKeys = kKeys / kWarpsAcross;
  // A warp's columns must not straddle a line, so three lines are divided one by one.
  static constexpr int kPieces = kHeadSize == 192 ? 3 : 1;
  static constexpr int kPieceCols = kHeadSize / kPieces;
  static constexpr int kWarpCols = kPieceCols / (kWarps / 2);
  static_assert(kValueSize % kPieceCols == 0 && kValueSize <= kHeadSize);
  using Tile = SharedTile<kHeadSize>;
  using Gradient = RegisterTile<kKeys, kWarpCols>;
  static constexpr int kStageRows = 2 * kQueries;  // Of query, then of d_output.
  static constexpr int kTileBytes = (2 * kKeys + kStages * kStageRows) * Tile::kRowBytes;
  static constexpr int kSharedBytes = kTileBytes + Slabs::kBytes;
  static_assert(AttentionScratch::kScoreTileKeys % kKeys == 0 && (kStages == 1 || kStages == 2));

  AttentionBackwardOp op;
  AttentionScratch scratch;
  Schedule<Owned::kKeys, kKeys> schedule{op.forward()};
  Scoring scoring{op.settings};
  Sizes sizes{op.forward()};

  // The second half of the warps has d_value, and so the second of each pair of tiles: keys and
  // values, query and d_output, dS and P.
  static LAPIDARY_DEVICE int Second() { return WarpOfBlock() / (kWarps / 2); }
  static LAPIDARY_DEVICE int ColOfWarp(int piece) {
    return piece * kPieceCols + WarpOfBlock() % (kWarps / 2) * kWarpCols;
  }
  static LAPIDARY_DEVICE bool HasPiece(int piece) {
    return piece * kPieceCols < kValueSize || Second() == 0;
  }

  LAPIDARY_DEVICE void Fetch(const Tile& stage, const Sequence& sequence, const Step& step) const {
    FetchTile<kQueries, kHeadSize, kThreads>(
        stage, sequence.Queries<T>(op.query, step.rows, step.head, sizes.head));
    FetchTile<kQueries, kValueSize, kThreads>(
        stage.From(kQueries, 0),
        sequence.Queries<T>(op.d_output, step.rows, step.head, sizes.value));
  }

  LAPIDARY_DEVICE void Score(const Work& work, const Step& step, const Tile& queries,
                             const Tile& keys, const Slabs& slabs) const {
    const int slab = WarpOfBlock() / kWarpsAcross;
    const int warp_key = WarpOfBlock() % kWarpsAcross * kWarpKeys;
    const RowRange rows = {step.rows.begin + 16 * slab, step.rows.end};
    float log_sum_exp[2];
    float delta[2];
    LoadStatistics(log_sum_exp, op.log_sum_exp, work.sequence, step.head, rows);
    LoadStatistics(delta, scratch.deltas, work.sequence, step.head, rows);
    ScoreGradients<16, kWarpKeys> scores;
    AddProduct<T, kHeadSize>(scores.p, ByRows<kHeadSize>{queries.From(16 * slab, 0)},
                             ByRows<kHeadSize>{keys.From(warp_key, 0)});
    AddProduct<T, kValueSize>(scores.d_s, ByRows<kHeadSize>{queries.From(kQueries + 16 * slab, 0)},
                              ByRows<kHeadSize>{keys.From(kKeys + warp_key, 0)});
    scores.Finish(scoring, log_sum_exp, delta, work.sequence, rows.begin,
                  work.rows.begin + warp_key);
    RoundInto<T>(slabs.At(0, slab, warp_key), scores.d_s);
    RoundInto<T>(slabs.At(1, slab, warp_key), scores.p);
  }

  static LAPIDARY_DEVICE void Accumulate(Gradient (&gradients)[kPieces], const Tile& queries,
                                         const Slabs& slabs) {
    LAPIDARY_UNROLL
    for (int piece = 0; piece < kPieces; ++piece) {
      if (!HasPiece(piece)) continue;
      LAPIDARY_UNROLL
      for (int slab = 0; slab < Slabs::kSlabs; ++slab) {
        AddProduct<T, 16>(
            gradients[piece], ByCols<kLineCols>{slabs.At(Second(), slab)},
            ByCols<kHeadSize>{queries.From(Second() * kQueries + 16 * slab, ColOfWarp(piece))});
      }
    }
  }

  LAPIDARY_DEVICE void WritePartial(const Work& work, Gradient& gradient, int first_col) const {
    const int size = Second() == 1 ? sizes.value : sizes.head;
    auto* const first = ElementAt<float>(
        scratch.partials, BlockY() * op.key.rows + work.sequence.first_key + work.rows.begin,
        Second() * op.key.cols + int64_t{work.head} * size + first_col + ColOf(0));
    LAPIDARY_UNROLL
    for (int i = 0; i < Gradient::kLaneRows; ++i) {
      if (RowOf(i) >= work.rows.end - work.rows.begin) return;
      auto* const row =
          reinterpret_cast<Packet<float, 2>*>(first + RowOf(i) * scratch.partials.stride);
      LAPIDARY_UNROLL
      for (int j = 0; j < Gradient::kLaneCols; j += 2) {
        if (4 * j < size - first_col)
          StoreGlobal(row + int64_t{2} * j, {{gradient(i, j), gradient(i, j + 1)}});
      }
    }
  }

  LAPIDARY_DEVICE void Write(const Work& work, Gradient (&gradients)[kPieces],
                             const Tile& keys) const {
    LAPIDARY_UNROLL
    for (int piece = 0; piece < kPieces; ++piece) {
      if (!HasPiece(piece)) continue;
      gradients[piece].Scale(Second() == 1 ? 1 : scoring.scale);
      if (IsPresent(scratch.partials)) {
        WritePartial(work, gradients[piece], ColOfWarp(piece));
      } else {
        RoundInto<T>(keys.From(Second() * kKeys, ColOfWarp(piece)), gradients[piece]);
      }
    }
    if (IsPresent(scratch.partials)) return;
    SyncBlock();
    WriteTile<kKeys, kHeadSize, kThreads>(Own(work, op.d_key, sizes.head), keys);
    WriteTile<kKeys, kValueSize, kThreads>(Own(work, op.d_value, sizes.value), keys.From(kKeys, 0));
  }

  static LAPIDARY_DEVICE GlobalTile<T> Own(const Work& work, const Matrix& matrix, int size) {
    return work.sequence.Keys<T>(matrix, work.rows, work.head, size);
  }

  LAPIDARY_DEVICE void Run() const {
    const Work work = schedule.OfThisBlock();
    if (work.rows.empty()) return;
    const Sequence& sequence = work.sequence;
    const RowRange seers = sequence.QueriesThatSee(work.rows);
    const int first_head = work.head * schedule.group() + BlockY();
    const int heads = IsPresent(scratch.partials) ? 1 : schedule.group();
    const int end_head = seers.empty() ? first_head : first_head + heads;

    const Tile keys = {0};
    const Tile stages = keys.From(2 * kKeys, 0);
    const Slabs slabs = {{kTileBytes}};
    FetchTile<kKeys, kHeadSize, kThreads>(keys, Own(work, op.key, sizes.head));
    FetchTile<kKeys, kValueSize, kThreads>(keys.From(kKeys, 0), Own(work, op.value, sizes.value));
    Step step = {first_head, seers};
    Fetch(stages, sequence, step);

    Gradient gradients[kPieces];
    AwaitTiles();
    for (int stage = 0; step.head < end_head; stage = kStages - 1 - stage) {
      if (const Step next = step.After(kQueries, seers); kStages == 2 && next.head < end_head) {
        Fetch(stages.From((1 - stage) * kStageRows, 0), sequence, next);
      }

      const Tile queries = stages.From(stage * kStageRows, 0);
      if (kScoringWarps == kWarps || WarpOfBlock() < kScoringWarps)
        Score(work, step, queries, keys, slabs);
      SyncBlock();

      if (IsPresent(scratch.d_scores)) {
        slabs.template WriteDs<kThreads>(
            StoredScores<T>(op, scratch, sequence, step.head, step.rows, work.rows.begin));
      }
      Accumulate(gradients, queries, slabs);
      step = step.After(kQueries, seers);
      if (kStages == 1 && step.head < end_head) {
        SyncBlock();
        Fetch(stages, sequence, step);
      }
      AwaitTiles();
    }
    Write(work, gradients, keys);
  }
};

// Adds the query heads' partial sums, in order.
struct FlashSumOfHeads {
  Matrix partials;
  Matrix d_key;
  Matrix d_value;
  int group;

  template <bool kWhole>
  LAPIDARY_DEVICE void Apply(const Place& at) const {
    Chunk sum = {};
    AddChunks<true>(
        AsF32(partials), group, [&](int head) { return Place{head * d_key.rows + at.row, at.col}; },
        sum);
    if (at.col < d_key.cols) {
      Store<true>(d_key, at, sum);
    } else {
      Store<true>(d_value, {at.row, at.col - d_key.cols}, sum);
    }
  }
};

}  // namespace

void RunFlashKeyGradients(const Device& device, const AttentionBackwardOp& op,
                          const AttentionScratch& scratch) {
  const bool splits = scratch.partials.present();
  const auto group = static_cast<int>(op.settings.query_heads / op.settings.kv_heads);
  WithFlashTypes(op.forward(), [&]<typename T, int kHeadSize, int kValueSize>() {
    LaunchTiled<FlashKeyGradients, T, kHeadSize, kValueSize>(device, "dK and dV",
                                                             splits ? group : 1, op, scratch);
  });
  if (!splits) return;
  LaunchForEachChunk(device, "AttentionBackward", {scratch.partials.Rows(0, op.key.rows)},
                     FlashSumOfHeads{scratch.partials, op.d_key, op.d_value, group});
}

}  // namespace lapidary::cuda
