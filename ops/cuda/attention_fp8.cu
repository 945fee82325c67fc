// Attention's backward pass on fp8 tensor cores. Sums are in the tensors' units until they are
// stored. A head's 128 bytes are one line, so the tiles of 64 pairs that serve 16 bits serve here.

#include "compression/blocks.h"
#include "ops/cuda/attention_flash.cuh"

namespace lapidary::cuda {
namespace {

// The two kernels that round a tensor give each thread every so many chunks.
struct Rounding {
  static constexpr Cores kCores = Cores::kFp8Tensor;
  static constexpr int kThreads = Fp8Tensor::kMaxima;
  static constexpr int kMinBlocks = 4;
  static constexpr int kSharedBytes = kThreads / kWarpSize * sizeof(float);

  Matrix input;
  Fp8Tensor output;

  template <typename Body>
  LAPIDARY_DEVICE void ForEachChunk(const Body& body) const {
    const int64_t per_row = input.cols / kChunk;
    LAPIDARY_NO_UNROLL
    for (int64_t number = int64_t{BlockX()} * kThreads + ThreadIndex();
         number < input.rows * per_row; number += int64_t{GridWidth()} * kThreads) {
      const Place at = {number / per_row, number % per_row * kChunk};
      body(at, Load<true>(input, at));
    }
  }

  static LAPIDARY_DEVICE float MaxOfBlock(float value) {
    return ReduceBlock<kThreads>(value, 0,
                                 [](float first, float second) { return fmaxf(first, second); });
  }
};

struct Fp8Maxima : Rounding {
  LAPIDARY_DEVICE void Run() const {
    float largest = 0;
    ForEachChunk([&](const Place& /*at*/, const Chunk& chunk) {
      LAPIDARY_UNROLL
      for (int i = 0; i < kChunk; ++i) largest = fmaxf(largest, fabsf(chunk[i]));
    });
    largest = MaxOfBlock(largest);
    if (ThreadIndex() == 0) StoreGlobal(output.maxima + BlockX(), largest);
  }
};

template <typename Code>
struct Fp8Rounding : Rounding {
  static constexpr bool kIsE4m3 = std::is_same_v<Code, E4m3>;

  // e5m2 is the top half of an fp16.
  static LAPIDARY_DEVICE float ValueOf(uint8_t code) {
    return kIsE4m3 ? DecodeFp8(code) : ToFloat(F16{static_cast<uint16_t>(code << 8)});
  }

  LAPIDARY_DEVICE void Run() const {
    constexpr uint32_t kExponentBits = 0x7F800000;
    constexpr float kLeastPower = 0x1p-100F;  // Of a tensor of zeros.
    const float largest = MaxOfBlock(LoadGlobal(output.maxima + ThreadIndex()));
    const float power =
        fmaxf(BitCast<float>(BitCast<uint32_t>(largest) & kExponentBits), kLeastPower);
    const float unit = power * (kIsE4m3 ? 0x1p-7F : 0x1p-14F);
    if (BlockX() == 0 && ThreadIndex() == 0) StoreGlobal(output.unit, unit);
    const float inverse = 1 / unit;
    ForEachChunk([&](const Place& at, const Chunk& x) {
      const Packet<uint32_t, 2> codes = {
          {RoundQuad<Code>(x[0] * inverse, x[1] * inverse, x[2] * inverse, x[3] * inverse),
           RoundQuad<Code>(x[4] * inverse, x[5] * inverse, x[6] * inverse, x[7] * inverse)}};
      if (IsPresent(output.codes)) {
        StoreGlobal(AddressOf<Packet<uint32_t, 2>>(output.codes, {at.row, at.col / 2}), codes);
      }
      if (!IsPresent(output.rounded)) return;
      // A NaN stays one, so that a run that has diverged still shows it.
      Store<true>(output.rounded, at, ChunkOf([&](int i) {
                    const auto code = static_cast<uint8_t>(codes.values[i / 4] >> (8 * (i % 4)));
                    return unit * ValueOf(code) + 0 * x[i];
                  }));
    });
  }
};

template <typename Code>
void Round(const Device& device, const Matrix& input, const Fp8Tensor& output) {
  constexpr int64_t kMostBlocks = 2048;
  const int64_t blocks = input.size() / (kChunk * Rounding::kThreads) + 1;
  Launch(device, {.x = Fp8Tensor::kMaxima}, Fp8Maxima{{input, output}}, Rounding::kSharedBytes);
  Launch(device, {.x = std::min(blocks, kMostBlocks)}, Fp8Rounding<Code>{{input, output}},
         Rounding::kSharedBytes);
}

constexpr int kPairs = kFp8HeadSize / 2;
constexpr int kPassingRows = 32;  // The depth of one mma.
using ByteTile = SharedTile<kPairs>;
using Scores = RegisterTile<16, kPassingRows>;
// Each 16 columns are held as their even ones, then their odd ones.
using Interleaved = RegisterTile<16, kFp8HeadSize>;

// own passing^T, for a warp's 16 rows.
template <typename Own, typename Passing>
LAPIDARY_DEVICE Scores MultiplyRows(const ByteTile& own, const ByteTile& passing) {
  Scores scores;
  LAPIDARY_UNROLL
  for (int pair = 0; pair < kPairs; pair += 16) {
    uint32_t a[4];
    ByRows<kPairs>{own}.Load<Bf16, Side::kLeft>(a, 0, pair);
    LAPIDARY_UNROLL
    for (int j = 0; j < kPassingRows / 8; j += 2) {
      uint32_t b[4];
      ByRows<kPairs>{passing}.Load<Bf16, Side::kRight>(b, 8 * j, pair);
      MmaFp8<Own, Passing>(scores.values[0][j], a, b[0], b[1]);
      MmaFp8<Own, Passing>(scores.values[0][j + 1], a, b[2], b[3]);
    }
  }
  return scores;
}

// sums += scores passing. Of each 16 scores, lane t of a quad holds 2t, 2t + 1, 2t + 8 and 2t + 9,
// and those are the rows that it must have of `passing`. LoadMatrices transposes pairs of bytes, so
// it gives two rows of two columns, which are then sorted by column.
template <typename Score, typename Passing>
LAPIDARY_DEVICE void AddWeightedRows(Interleaved& sums, Scores& scores, const ByteTile& passing) {
  uint32_t a[4];
  LAPIDARY_UNROLL
  for (int r = 0; r < 4; ++r) {
    const int i = r % 2;
    const int j = r / 2 * 4;
    a[r] = RoundQuad<Score>(scores(i, j), scores(i, j + 1), scores(i, j + 2), scores(i, j + 3));
  }
  constexpr uint32_t kEven = 0x6420;
  constexpr uint32_t kOdd = 0x7531;
  LAPIDARY_UNROLL
  for (int pair = 0; pair < kPairs; pair += 8) {
    uint32_t b[4];
    if (pair % 32 == 0) HoldBack();
    LoadMatrices<true>(b, passing.Offset(0, pair, LaneOfWarp(), 0));
    LAPIDARY_UNROLL
    for (int odd = 0; odd < 2; ++odd) {
      // The tensor cores' fp8 sums drop their low bits, so a long one would come out too small.
      float terms[4] = {};
      const uint32_t bytes = odd == 0 ? kEven : kOdd;
      MmaFp8<Score, Passing>(terms, a, PermuteBytes(b[0], b[1], bytes),
                             PermuteBytes(b[2], b[3], bytes));
      LAPIDARY_UNROLL
      for (int at = 0; at < 4; ++at) sums.values[0][pair / 4 + odd][at] += terms[at];
    }
  }
}

// Of each 16 columns, a lane has four in a row.
LAPIDARY_DEVICE void WriteInterleaved(const GlobalTile<Bf16>& own, Interleaved& sums,
                                      float factor) {
  sums.Scale(factor);
  sums.ForEach([&](float& first, int i, int j) {
    const int row = 16 * WarpOfBlock() + RowOf(i);
    if (j % 4 != 0 || row >= own.rows) return;
    StoreGlobal(reinterpret_cast<Packet<uint32_t, 2>*>(own.At(row, 4 * j + 4 * LaneOfQuad())),
                Packet<uint32_t, 2>{{RoundPair<Bf16>(first, sums(i, j + 2)),
                                     RoundPair<Bf16>(sums(i, j + 1), sums(i, j + 3))}});
  });
}

// A block owns a tile of queries or of keys, 16 to a warp, and the other side's rows pass by in two
// stages. Each side is a pair of tiles: query and d_output, or key and value.
template <Owned kOwned>
struct Fp8Gradients {
  static constexpr Cores kCores = Cores::kFp8Tensor;
  static constexpr bool kOwnsKeys = kOwned == Owned::kKeys;
  static constexpr int kOwnRows = 64;
  static constexpr int kThreads = kOwnRows / 16 * kWarpSize;
  static constexpr int kMinBlocks = 2;
  static constexpr int kSharedBytes = (2 * kOwnRows + 4 * kPassingRows) * ByteTile::kRowBytes;
  static constexpr float kWeightUnit = 0x1p-8F;
  static constexpr float kScoreUnits = 0x1p9F * kFp8HeadSize;  // Of value's times d_output's.
  using OwnSecond = std::conditional_t<kOwnsKeys, E4m3, E5m2>;
  using PassingSecond = std::conditional_t<kOwnsKeys, E5m2, E4m3>;

  AttentionBackwardOp op;
  Fp8Tensors tensors;
  Matrix deltas;
  Schedule<kOwned, kOwnRows> schedule{op.forward()};
  Scoring scoring{op.settings};

  template <int kRows, bool kOfKeys>
  LAPIDARY_DEVICE void Fetch(const ByteTile& to, const Sequence& sequence, const Step& step) const {
    const auto part = [&](const Fp8Tensor& of_keys, const Fp8Tensor& of_queries) {
      return kOfKeys ? sequence.Keys<Bf16>(of_keys.codes, step.rows, step.head, kPairs)
                     : sequence.Queries<Bf16>(of_queries.codes, step.rows, step.head, kPairs);
    };
    FetchTile<kRows, kPairs, kThreads>(to, part(tensors.key, tensors.query));
    FetchTile<kRows, kPairs, kThreads>(to.From(kRows, 0), part(tensors.value, tensors.d_output));
  }

  // Turns query . key into P, and d_output . value into dS / scale, each in its units.
  LAPIDARY_DEVICE void Differentiate(Scores& p, Scores& d_s, const Work& work, const Step& step,
                                     float dot_unit, float d_weight_unit) const {
    const Sequence& sequence = work.sequence;
    const int head = kOwnsKeys ? step.head : work.head;
    const float inverse = 1 / d_weight_unit;
    p.ForEach([&](float& score, int i, int j) {
      const int own = work.rows.begin + 16 * WarpOfBlock() + RowOf(i);
      const int passing = step.rows.begin + ColOf(j);
      const int query = kOwnsKeys ? passing : own;
      const bool seen = query < sequence.queries && sequence.Sees(query, kOwnsKeys ? own : passing);
      const int known = query < sequence.queries ? query : sequence.queries - 1;
      const float log_sum_exp = LoadGlobal(sequence.Statistic(op.log_sum_exp, head, known));
      const float delta = LoadGlobal(sequence.Statistic(deltas, head, known));
      float z = score * dot_unit;
      float gradient = (d_s(i, j) - delta * inverse) * (1 / kScoreUnits);
      if (scoring.capped) {
        z = tanhf(z * scoring.inner);
        gradient *= 1 - z * z;
      }
      const float weight = seen ? Exp2(kLog2OfE * fmaf(z, scoring.outer, -log_sum_exp)) : 0;
      score = weight * (1 / kWeightUnit);
      d_s(i, j) = weight * gradient;
    });
  }

  LAPIDARY_DEVICE void Run() const {
    const Work work = schedule.OfThisBlock();
    if (work.rows.empty()) return;
    const Sequence& sequence = work.sequence;
    const RowRange met =
        kOwnsKeys ? sequence.QueriesThatSee(work.rows) : sequence.KeysSeenBy(work.rows);
    Step step = {kOwnsKeys ? work.head * schedule.group() : work.head / schedule.group(), met};
    const int heads = kOwnsKeys ? schedule.group() : 1;
    const int end_head = met.empty() ? step.head : step.head + heads;

    const ByteTile own = ByteTile{0}.From(16 * WarpOfBlock(), 0);
    const ByteTile stages = ByteTile{0}.From(2 * kOwnRows, 0);
    Fetch<kOwnRows, kOwnsKeys>({0}, sequence, {work.head, work.rows});
    Fetch<kPassingRows, !kOwnsKeys>(stages, sequence, step);
    const float query_unit = LoadGlobal(tensors.query.unit);
    const float key_unit = LoadGlobal(tensors.key.unit);
    const float d_output_unit = LoadGlobal(tensors.d_output.unit);
    const float d_weight_unit = fmaxf(d_output_unit * LoadGlobal(tensors.value.unit), 0x1p-126F);

    Interleaved d_own;
    Interleaved d_value;
    AwaitTiles();
    for (int stage = 0; step.head < end_head; stage = 1 - stage) {
      const Step next = step.After(kPassingRows, met);
      if (next.head < end_head) {
        Fetch<kPassingRows, !kOwnsKeys>(stages.From((1 - stage) * 2 * kPassingRows, 0), sequence,
                                        next);
      }
      const ByteTile first = stages.From(stage * 2 * kPassingRows, 0);
      const ByteTile second = first.From(kPassingRows, 0);
      Scores p = MultiplyRows<E4m3, E4m3>(own, first);
      Scores d_s = MultiplyRows<OwnSecond, PassingSecond>(own.From(kOwnRows, 0), second);
      Differentiate(p, d_s, work, step, query_unit * key_unit, d_weight_unit);
      if constexpr (kOwnsKeys) AddWeightedRows<E4m3, E5m2>(d_value, p, second);
      AddWeightedRows<E5m2, E4m3>(d_own, d_s, first);
      step = next;
      AwaitTiles();
    }

    const float factor = scoring.scale * kScoreUnits * d_weight_unit;
    if constexpr (kOwnsKeys) {
      WriteInterleaved(sequence.Keys<Bf16>(op.d_key, work.rows, work.head, kFp8HeadSize), d_own,
                       factor * query_unit);
      WriteInterleaved(sequence.Keys<Bf16>(op.d_value, work.rows, work.head, kFp8HeadSize), d_value,
                       kWeightUnit * d_output_unit);
    } else {
      WriteInterleaved(sequence.Queries<Bf16>(op.d_query, work.rows, work.head, kFp8HeadSize),
                       d_own, factor * key_unit);
    }
  }
};

}  // namespace

void RoundToE4m3(const Device& device, const Matrix& input, const Fp8Tensor& output) {
  Round<E4m3>(device, input, output);
}

void RoundToE5m2(const Device& device, const Matrix& input, const Fp8Tensor& output) {
  Round<E5m2>(device, input, output);
}

void RunFp8Backward(const Device& device, const AttentionBackwardOp& op, const Fp8Tensors& tensors,
                    const Matrix& deltas) {
  LaunchScheduled(device, Fp8Gradients<Owned::kQueries>{op, tensors, deltas});
  LaunchScheduled(device, Fp8Gradients<Owned::kKeys>{op, tensors, deltas});
}

}  // namespace lapidary::cuda
