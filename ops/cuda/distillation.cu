// A block takes a row and the teacher's in three passes: for the largest logits, for the sums of
// the softmaxes, and for the gradient.

#include "ops/cuda/ops.h"
#include "ops/cuda/softmax.cuh"

namespace lapidary::cuda {
namespace {

struct DistillationParameters {
  static constexpr int kThreads = 256;
  static constexpr int kMinBlocks = 2;
  static constexpr int kReductions = 7;
  static constexpr uint32_t kReductionBytes = kThreads / kWarpSize * sizeof(float);

  DistillationOp op;
  Cap cap;
  Cap teacher_cap;
  float coldness;  // 1 / T
  float hard;      // 1 - a
  float soft;      // a T
};

// A number for the row, and one for the teacher's.
struct Both {
  float own;
  float teacher;
};

// One entry's terms in softmax(z), softmax(z / T) and the teacher's, before they are normalised.
struct Terms {
  float plain;
  float softened;
  float teacher;
  float gap;  // The teacher's exponent less the softened one.
  float slope;
};

// The same chunk of both rows. The teacher's may end sooner.
template <bool kWhole>
struct TaughtChunk {
  Place at;
  Place teacher_at;
  Chunk own;
  Chunk teacher;

  LAPIDARY_DEVICE TaughtChunk(const DistillationOp& op, int64_t col)
      : at(PlaceIn(BlockX(), col, op.logits.cols)),
        teacher_at(PlaceIn(BlockX(), col, op.teacher_logits.cols)),
        own(Load<kWhole>(op.logits, at)),
        teacher(Load<kWhole>(op.teacher_logits, teacher_at)) {}
};

template <bool kWhole>
struct Distillation : DistillationParameters {
  template <typename Visit>
  LAPIDARY_DEVICE void ForEachChunk(const Visit& visit) const {
    LAPIDARY_NO_UNROLL
    for (int64_t col = int64_t{kChunk} * ThreadIndex(); col < op.logits.cols;
         col += int64_t{kChunk} * kThreads) {
      visit(TaughtChunk<kWhole>(op, col));
    }
  }

  // Each reduction has its own shared memory, so that none waits for the last one's readers.
  template <typename Combine = Plus>
  LAPIDARY_DEVICE static float Reduce(uint32_t number, float value, Combine combine = {}) {
    return ReduceBlock<kThreads>(value, number * kReductionBytes, combine);
  }

  LAPIDARY_DEVICE Both FindLargest() const {
    Both largest = {-FLT_MAX, -FLT_MAX};
    ForEachChunk([&](const TaughtChunk<kWhole>& chunk) {
      LAPIDARY_UNROLL
      for (int i = 0; i < kChunk; ++i) {
        if (i < chunk.at.count) largest.own = fmaxf(largest.own, chunk.own[i]);
        if (i < chunk.teacher_at.count) largest.teacher = fmaxf(largest.teacher, chunk.teacher[i]);
      }
    });
    return {Reduce(0, largest.own, Larger{}), Reduce(1, largest.teacher, Larger{})};
  }

  LAPIDARY_DEVICE Terms TermsOf(const TaughtChunk<kWhole>& chunk, int i, const Both& base) const {
    if (i >= chunk.at.count) return {};
    const Cap::Result capped = cap(chunk.own[i]);
    const float z = capped.z - base.own;
    const float t = teacher_cap(chunk.teacher[i]).z - base.teacher;
    const bool is_taught = i < chunk.teacher_at.count;
    return {.plain = Exp(z),
            .softened = Exp(z * coldness),
            .teacher = is_taught ? Exp(t * coldness) : 0,
            .gap = is_taught ? (t - z) * coldness : 0,
            .slope = capped.slope};
  }

  LAPIDARY_DEVICE void Put(int result, float value) const {
    StoreGlobal(ElementAt<float>(op.results, result, BlockX()), value);
  }

  LAPIDARY_DEVICE void Run() const {
    const int target = LoadGlobal(ElementAt<int32_t>(op.targets, 0, BlockX()));
    // Before a barrier, after which the gradient may overwrite it.
    const float target_logit = Load<false>(op.logits, {BlockX(), target, 1})[0];
    const Both largest = FindLargest();
    const Both base = {cap(largest.own).z, teacher_cap(largest.teacher).z};

    Terms sums = {};
    float agreement = 0;
    ForEachChunk([&](const TaughtChunk<kWhole>& chunk) {
      LAPIDARY_UNROLL
      for (int i = 0; i < kChunk; ++i) {
        const Terms terms = TermsOf(chunk, i, base);
        sums.plain += terms.plain;
        sums.softened += terms.softened;
        sums.teacher += terms.teacher;
        sums.gap += terms.teacher * terms.gap;
        const bool is_both = chunk.own[i] == largest.own && chunk.teacher[i] == largest.teacher;
        if (is_both && i < chunk.teacher_at.count) agreement = 1;
      }
    });
    const float plain = Reduce(2, sums.plain);
    const float softened = Reduce(3, sums.softened);
    const float teacher = Reduce(4, sums.teacher);
    const float divergence = Reduce(5, sums.gap) / teacher + logf(softened / teacher);
    agreement = Reduce(6, agreement, Larger{});
    if (ThreadIndex() == 0) {
      const float cross_entropy = logf(plain) - (cap(target_logit).z - base.own);
      Put(DistillationOp::kLoss, hard * cross_entropy + soft / coldness * divergence);
      Put(DistillationOp::kCrossEntropy, cross_entropy);
      Put(DistillationOp::kDivergence, divergence);
      Put(DistillationOp::kAgreement, agreement);
    }
    if (!IsPresent(op.d_logits)) return;

    const auto scale = static_cast<float>(op.gradient_scale);
    const Terms shares = {.plain = 1 / plain, .softened = 1 / softened, .teacher = 1 / teacher};
    ForEachChunk([&](const TaughtChunk<kWhole>& chunk) {
      Store<kWhole>(op.d_logits, chunk.at, ChunkOf([&](int i) {
                      const Terms terms = TermsOf(chunk, i, base);
                      const float miss =
                          terms.plain * shares.plain - (chunk.at.col + i == target ? 1.0F : 0.0F);
                      const float gap =
                          terms.softened * shares.softened - terms.teacher * shares.teacher;
                      return scale * terms.slope * (hard * miss + soft * gap);
                    }));
    });
  }
};

}  // namespace

void Run(const Device& device, const DistillationOp& op, Workspace /*workspace*/) {
  RefuseF64("Distillation", op.logits);
  const bool whole = op.logits.cols % kChunk == 0 && op.teacher_logits.cols % kChunk == 0 &&
                     RowsAreAligned({op.logits, op.teacher_logits, op.d_logits});
  const DistillationParameters parameters = {
      .op = op,
      .cap = Cap::Of(op.softcap),
      .teacher_cap = Cap::Of(op.teacher_softcap),
      .coldness = static_cast<float>(1 / op.temperature),
      .hard = static_cast<float>(1 - op.teacher_weight),
      .soft = static_cast<float>(op.teacher_weight * op.temperature)};
  LaunchChunked<Distillation>(
      device, {.x = op.logits.rows}, whole, parameters,
      DistillationParameters::kReductions * DistillationParameters::kReductionBytes);
}

}  // namespace lapidary::cuda
