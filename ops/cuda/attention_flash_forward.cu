#include "ops/cuda/attention_flash.cuh"

namespace lapidary::cuda {
namespace {

// Softmax over keys that come a tile at a time, in base 2.
template <int kRows>
struct RunningSoftmax {
  static constexpr int kLaneRows = kRows / 8;

  float maximum[kLaneRows];
  float sum[kLaneRows] = {};  // Of this lane's columns alone.

  LAPIDARY_DEVICE RunningSoftmax() {
    LAPIDARY_UNROLL
    for (int i = 0; i < kLaneRows; ++i) maximum[i] = -INFINITY;
  }

  // Turns scores into 2^(score - maximum), and brings `output` to the new maximum.
  template <int kKeys, int kCols>
  LAPIDARY_DEVICE void Absorb(RegisterTile<kRows, kKeys>& scores,
                              RegisterTile<kRows, kCols>& output) {
    float shift[kLaneRows];
    float decay[kLaneRows];
    LAPIDARY_UNROLL
    for (int i = 0; i < kLaneRows; ++i) {
      float highest = maximum[i];
      LAPIDARY_UNROLL
      for (int j = 0; j < kKeys / 4; ++j) highest = fmaxf(highest, scores(i, j));
      highest = MaxOfLanes(highest, kQuad);
      shift[i] = SoftmaxShift(highest);
      decay[i] = Exp2(maximum[i] - shift[i]);
      maximum[i] = highest;
      sum[i] *= decay[i];
    }
    output.ForEach([&](float& element, int i, int /*j*/) { element *= decay[i]; });
    scores.ForEach([&](float& score, int i, int /*j*/) {
      score = Exp2(score - shift[i]);
      sum[i] += score;
    });
  }

  // Normalises `output`, and stores the log_sum_exp of the first `rows`.
  template <int kCols>
  LAPIDARY_DEVICE void Finish(RegisterTile<kRows, kCols>& output, float* log_sum_exp, int rows) {
    float factor[kLaneRows];
    LAPIDARY_UNROLL
    for (int i = 0; i < kLaneRows; ++i) {
      const float total = ReduceLanes(sum[i], kQuad);
      factor[i] = total == 0 ? 0 : Reciprocal(total);
      if (LaneOfQuad() == 0 && RowOf(i) < rows) {
        StoreGlobal(log_sum_exp + RowOf(i), fmaf(maximum[i], 1 / kLog2OfE, logf(total)));
      }
    }
    output.ForEach([&](float& element, int i, int /*j*/) { element *= factor[i]; });
  }
};

// A block owns up to 256 columns of a tile of queries, and each warp some of its rows. Keys and
// values take turns: one arrives while the other is multiplied.
template <typename T, int kHeadSize, int kValueSize, size_t kChoice>
struct FlashForward {
  static constexpr Cores kCores = Cores::kTensor;
  static constexpr size_t kChoices = std::size(FlashTraits<kHeadSize>::kForward);
  static constexpr Tiling kTiling = FlashTraits<kHeadSize>::kForward[kChoice];
  static constexpr int kCols = BlockCols(kValueSize);
  static constexpr int kQueries = kTiling.queries;
  static constexpr int kKeys = kTiling.keys;
  static constexpr int kWarpRows = kQueries / kTiling.warps;
  static constexpr int kThreads = kTiling.warps * kWarpSize;
  static constexpr int kMinBlocks = 8 / kTiling.warps;
  using Tile = SharedTile<kHeadSize>;
  using ValueTile = SharedTile<kCols>;
  static constexpr int kValuesOffset = (kQueries + kKeys) * Tile::kRowBytes;
  static constexpr int kSharedBytes = kValuesOffset + kKeys * ValueTile::kRowBytes;

  AttentionOp op;
  Schedule<Owned::kQueries, kQueries> schedule{op};
  Scoring scoring{op.settings};
  Sizes sizes{op};

  LAPIDARY_DEVICE void Run() const {
    const Work work = schedule.OfThisBlock();
    if (work.rows.empty()) return;
    const Sequence& sequence = work.sequence;
    const RowRange seen = sequence.KeysSeenBy(work.rows);
    const int kv_head = work.head / schedule.group();
    const int warp_row = WarpOfBlock() * kWarpRows;
    const int query = work.rows.begin + warp_row;

    const Tile queries = {0};
    const Tile keys = queries.From(kQueries, 0);
    const ValueTile values = {kValuesOffset};
    const int first_col = kCols < kValueSize ? BlockY() * kCols : 0;
    const auto fetch_keys = [&](int key) {
      FetchTile<kKeys, kHeadSize, kThreads>(
          keys, sequence.Keys<T>(op.key, {key, seen.end}, kv_head, sizes.head));
    };
    const auto fetch_values = [&](int key) {
      FetchTile<kKeys, kCols, kThreads>(
          values,
          sequence.Keys<T>(op.value, {key, seen.end}, kv_head, sizes.value).From(first_col));
    };
    FetchTile<kQueries, kHeadSize, kThreads>(
        queries, sequence.Queries<T>(op.query, work.rows, work.head, sizes.head));
    fetch_keys(seen.begin);

    RegisterTile<kWarpRows, kCols> output;
    RunningSoftmax<kWarpRows> softmax;
    AwaitTiles();
    for (int key = seen.begin; key < seen.end; key += kKeys) {
      fetch_values(key);
      RegisterTile<kWarpRows, kKeys> scores;
      AddProduct<T, kHeadSize>(scores, ByRows<kHeadSize>{queries.From(warp_row, 0)},
                               ByRows<kHeadSize>{keys});
      AwaitTiles();

      if (key + kKeys < seen.end) fetch_keys(key + kKeys);
      if (scoring.capped) {
        scores.ForEach([&](float& x, int /*i*/, int /*j*/) { x = tanhf(x * scoring.inner); });
      }
      scores.Scale(scoring.outer * kLog2OfE);
      Mask(scores, sequence, query, key);
      softmax.Absorb(scores, output);
      AddProduct<T, kKeys>(output, Rounded<kWarpRows, kKeys>{scores}, ByCols<kCols>{values});
      AwaitTiles();
    }

    softmax.Finish(output, sequence.Statistic(op.log_sum_exp, work.head, query),
                   first_col == 0 ? work.rows.end - query : 0);
    RoundInto<T>(queries.From(warp_row, 0), output);
    SyncBlock();
    WriteTile<kQueries, kCols, kThreads>(
        sequence.Queries<T>(op.output, work.rows, work.head, sizes.value).From(first_col), queries);
  }
};

}  // namespace

void RunFlashForward(const Device& device, const AttentionOp& op) {
  WithFlashTypes(op, [&]<typename T, int kHeadSize, int kValueSize>() {
    LaunchTiled<FlashForward, T, kHeadSize, kValueSize>(
        device, "forward", DivideRoundingUp(op.value_size(), BlockCols(kValueSize)), op);
  });
}

}  // namespace lapidary::cuda
