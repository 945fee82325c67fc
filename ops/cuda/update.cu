#include "ops/cuda/each_chunk.cuh"
#include "ops/cuda/ops.h"

namespace lapidary::cuda {
namespace {

LAPIDARY_DEVICE double ScalarOf(const Matrix& matrix) {
  return LoadGlobal(ElementAt<double>(matrix, 0, 0));
}

// Of a sum of squares. NaN fails every comparison.
LAPIDARY_DEVICE bool IsFinite(double squared_norm) { return squared_norm < HUGE_VAL; }

// In fp64, because the squared norm may exceed fp32 where its root does not.
LAPIDARY_DEVICE float ClipFactor(const UpdateSettings& settings, double squared_norm) {
  if (settings.max_norm == 0) return 1;
  return fminf(1, static_cast<float>(settings.max_norm / (sqrt(squared_norm) + 1e-6)));
}

// Decay joins the step before the weight does: 1 - decay would lose most of a small decay in fp32.
template <bool kWhole, typename Op>
LAPIDARY_DEVICE void StoreStepped(const Op& op, const Place& at, const Chunk& master,
                                  const Chunk& step) {
  const auto decay = static_cast<float>(op.settings.learning_rate * op.settings.weight_decay);
  const Chunk updated = ChunkOf([&](int i) { return master[i] - (decay * master[i] + step[i]); });
  Store<kWhole>(AsF32(op.master), at, updated);
  if (IsPresent(op.rounded)) Store<kWhole>(op.rounded, at, updated);
}

// A moving average's beta, in the forms that keep their digits when it is near 1.
struct Beta {
  float value;
  float complement;
  double logarithm;

  static Beta Of(double beta) {
    return {static_cast<float>(beta), static_cast<float>(1 - beta), std::log(beta)};
  }

  // 1 - beta^t, without cancellation and without a power in fp64, which is slow on most GPUs.
  LAPIDARY_DEVICE float Correction(double t) const {
    return -expm1f(static_cast<float>(t * logarithm));
  }
};

struct AdamW {
  AdamWOp op;
  Beta beta1;
  Beta beta2;

  template <bool kWhole>
  LAPIDARY_DEVICE void Apply(const Place& at) const {
    const double squared_norm = ScalarOf(op.squared_norm);
    const double t = ScalarOf(op.update_count) + 1;
    if (!IsFinite(squared_norm)) return;
    const float clip = ClipFactor(op.settings, squared_norm);
    const float step_size = static_cast<float>(op.settings.learning_rate) / beta1.Correction(t);
    const float variance_scale = 1 / beta2.Correction(t);
    const auto epsilon = static_cast<float>(op.epsilon);

    const Chunk gradient = Load<kWhole>(AsF32(op.gradient), at);
    const Chunk master = Load<kWhole>(AsF32(op.master), at);
    Chunk mean = Load<kWhole>(AsF32(op.mean), at);
    Chunk variance = Load<kWhole>(AsF32(op.variance), at);
    Chunk step;
    LAPIDARY_UNROLL
    for (int i = 0; i < kChunk; ++i) {
      const float g = gradient[i] * clip;
      mean[i] = beta1.value * mean[i] + beta1.complement * g;
      variance[i] = beta2.value * variance[i] + beta2.complement * g * g;
      step[i] = step_size * (mean[i] / (sqrtf(variance[i] * variance_scale) + epsilon));
    }
    Store<kWhole>(AsF32(op.mean), at, mean);
    Store<kWhole>(AsF32(op.variance), at, variance);
    StoreStepped<kWhole>(op, at, master, step);
  }
};

struct Sgd {
  SgdOp op;

  template <bool kWhole>
  LAPIDARY_DEVICE void Apply(const Place& at) const {
    const double squared_norm = ScalarOf(op.squared_norm);
    if (!IsFinite(squared_norm)) return;
    const float step_size =
        static_cast<float>(op.settings.learning_rate) * ClipFactor(op.settings, squared_norm);
    const Chunk gradient = Load<kWhole>(AsF32(op.gradient), at);
    const Chunk master = Load<kWhole>(AsF32(op.master), at);
    StoreStepped<kWhole>(op, at, master, ChunkOf([&](int i) { return step_size * gradient[i]; }));
  }
};

struct Momentum {
  MomentumOp op;
  Beta beta;

  template <bool kWhole>
  LAPIDARY_DEVICE void Apply(const Place& at) const {
    const double squared_norm = ScalarOf(op.squared_norm);
    if (!IsFinite(squared_norm)) return;
    const float share = beta.complement * ClipFactor(op.settings, squared_norm);
    const Chunk gradient = Load<kWhole>(AsF32(op.gradient), at);
    const auto advance = [&](const Chunk& old) {
      return ChunkOf([&](int i) { return beta.value * old[i] + share * gradient[i]; });
    };
    const Chunk momentum = advance(Load<kWhole>(AsF32(op.momentum), at));
    Store<kWhole>(AsF32(op.momentum), at, momentum);
    Store<kWhole>(AsF32(op.gradient), at, advance(momentum));
  }
};

struct CountUpdate {
  static constexpr int kThreads = kWarpSize;
  static constexpr int kMinBlocks = 1;

  CountUpdateOp op;

  LAPIDARY_DEVICE void Run() const {
    if (ThreadIndex() != 0 || !IsFinite(ScalarOf(op.squared_norm))) return;
    StoreGlobal(ElementAt<double>(op.update_count, 0, 0), ScalarOf(op.update_count) + 1);
  }
};

}  // namespace

void RunTogether(const Device& device, std::span<const AdamWOp> ops, Workspace workspace) {
  const auto job = [](const AdamWOp& op) {
    RefuseF64("AdamW", op.gradient);
    return ForEachChunk("AdamW", {op.gradient, op.master, op.mean, op.variance, op.rounded},
                        AdamW{op, Beta::Of(op.beta1), Beta::Of(op.beta2)});
  };
  LaunchJobs(device, ops, job, workspace);
}

void RunTogether(const Device& device, std::span<const SgdOp> ops, Workspace workspace) {
  const auto job = [](const SgdOp& op) {
    RefuseF64("Sgd", op.gradient);
    return ForEachChunk("Sgd", {op.gradient, op.master, op.rounded}, Sgd{op});
  };
  LaunchJobs(device, ops, job, workspace);
}

void RunTogether(const Device& device, std::span<const MomentumOp> ops, Workspace workspace) {
  const auto job = [](const MomentumOp& op) {
    RefuseF64("Momentum", op.gradient);
    return ForEachChunk("Momentum", {op.gradient, op.momentum}, Momentum{op, Beta::Of(op.beta)});
  };
  LaunchJobs(device, ops, job, workspace);
}

void Run(const Device& device, const CountUpdateOp& op, Workspace /*workspace*/) {
  Launch(device, {}, CountUpdate{op});
}

}  // namespace lapidary::cuda
