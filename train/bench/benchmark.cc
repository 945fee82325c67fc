#include "train/bench/benchmark.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "backprop/weights/initialize.h"
#include "train/step/flops.h"
#include "util/error.h"
#include "util/format.h"
#include "util/job.h"
#include "util/random.h"
#include "util/stopwatch.h"

namespace lapidary {
namespace {

template <typename Op>
std::string Label(const Op& /*op*/) {
  return std::string(Op::kName);
}
std::string Label(const MatmulOp& op) {
  return Format("Matmul {}{} {} x {} x {}", op.transpose_a ? 'T' : 'N', op.transpose_b ? 'T' : 'N',
                op.c.rows, op.c.cols, op.depth());
}
std::string Label(const AttentionOp& op) {
  return op.settings.window > 0 ? "Attention local" : "Attention global";
}
std::string Label(const AttentionBackwardOp& op) { return Label(op.forward()) + " backward"; }

template <typename Op>
double Flops(const Op& /*op*/, int64_t /*seq_len*/) {
  return 0;
}
double Flops(const MatmulOp& op, int64_t /*seq_len*/) {
  return 2 * static_cast<double>(op.c.size()) * static_cast<double>(op.depth());
}
double Flops(const AttentionOp& op, int64_t seq_len) {
  return 2 * MeanKeysSeen(seq_len, op.settings.window) *
         static_cast<double>(op.query.size() + op.output.size());
}
double Flops(const AttentionBackwardOp& op, int64_t seq_len) {
  return 2.5 * Flops(op.forward(), seq_len);  // Five products for forward's two.
}

// Only the rows that are looked up count, of a table.
template <typename Op>
Op Touched(Op op) {
  if constexpr (std::is_same_v<Op, GatherOp>) op.table.rows = op.indices.cols;
  if constexpr (std::is_same_v<Op, GatherBackwardOp>) {
    op.d_table.rows = std::min(op.d_table.rows, op.indices.cols);
  }
  return op;
}

template <typename Op>
double Bytes(const Op& op) {
  int64_t bytes = 0;
  for (const auto& operand : op.Operands()) {
    bytes += (op.*operand.member).bytes() * (operand.access == Access::kUpdate ? 2 : 1);
  }
  return static_cast<double>(bytes);
}

std::vector<Example> RandomExamples(const StepShape& shape, int64_t count, const Random& random) {
  std::vector<Example> examples(count);
  uint64_t draw = 0;
  for (Example& example : examples) {
    for (int64_t index = 0; index <= shape.seq_len; ++index) {
      example.input_ids.push_back(
          static_cast<int32_t>(random.Below(shape.config.vocab_size, draw++)));
    }
    example.labels = example.input_ids;
  }
  return examples;
}

// A frozen base is given values too: zeros would be quicker to read than real weights.
void Initialize(Learner& learner, uint64_t seed, ThreadPool& pool) {
  learner.Initialize(seed, pool);
  if (!learner.shape().lora.present()) return;
  InitializeParameters(learner.context(), learner.shape().config, learner.model().base_parameters(),
                       Random(seed), pool);
}

double TimeStep(Learner& learner, int64_t batch_size, const Random& random) {
  const Stopwatch stopwatch;
  const StepResult result =
      learner.Step(RandomExamples(learner.shape(), batch_size, random),
                   {.learning_rate = 1e-4, .weight_decay = 0.01, .max_norm = 1});
  Require(std::isfinite(result.grad_norm), "the gradient is not finite, so no update was timed");
  return stopwatch.Seconds();
}

// Bytes read and written in a second, by the fastest of a few copies within the arena's free space.
double MeasureCopySpeed(Context& context, ProfilingBackend& profiler, int64_t free_bytes) {
  constexpr int64_t kCols = 1024;
  const int64_t rows = std::min<int64_t>(free_bytes / 2, 1 << 29) / (kCols * SizeOf(DType::kF32));
  const Arena::Scope scope(context.arena());
  const Matrix from = context.arena().Allocate(DType::kF32, rows, kCols);
  const Matrix to = context.arena().Allocate(DType::kF32, rows, kCols);
  context.Run(FillOp{.output = from});
  double best = 0;
  for (int trial = 0; trial < 3; ++trial) {
    context.Run(ConvertOp{.input = from, .output = to});
    const OpTotals copy = profiler.Take().at(std::string(ConvertOp::kName));
    best = std::max(best, copy.bytes / copy.seconds);
  }
  return best;
}

}  // namespace

void ProfilingBackend::Execute(const AnyOp& op, std::span<std::byte> workspace) {
  Time({&op, 1}, [&] { ForwardingBackend::Execute(op, workspace); });
}

void ProfilingBackend::ExecuteTogether(std::span<const AnyOp> ops, std::span<std::byte> workspace) {
  Time(ops, [&] { ForwardingBackend::ExecuteTogether(ops, workspace); });
}

void ProfilingBackend::Time(std::span<const AnyOp> ops, const std::function<void()>& execute) {
  Wait();
  const Stopwatch stopwatch;
  execute();
  Wait();
  const double seconds = stopwatch.Seconds();
  OpTotals& totals = totals_[std::visit([](const auto& typed) { return Label(typed); }, ops[0])];
  ++totals.calls;
  totals.seconds += seconds;
  const auto count = [&](const auto& typed) {
    totals.flops += Flops(typed, seq_len_);
    totals.bytes += Bytes(Touched(typed));
  };
  for (const AnyOp& op : ops) std::visit(count, op);
}

BenchmarkResult RunBenchmark(Backend& backend, ThreadPool& pool, const MemoryPlan& plan,
                             int64_t batch_size, int64_t steps, uint64_t seed,
                             const Communicators& communicators) {
  Context context(backend, plan.shape.dtype, plan.total);
  Learner learner(context, plan.shape, communicators);
  Initialize(learner, seed, pool);

  TimeStep(learner, batch_size, Random(seed));  // Pays for page faults and for loading kernels.
  std::vector<double> seconds(steps);
  for (int64_t step = 0; step < steps; ++step) {
    ThrowIfStopped();
    seconds[step] = TimeStep(learner, batch_size, Random(seed).Fork(step));
  }
  std::ranges::sort(seconds);
  const double median = (seconds[(steps - 1) / 2] + seconds[steps / 2]) / 2;
  const double tokens_per_second = static_cast<double>(batch_size * plan.shape.seq_len) / median;
  return {.tokens_per_second = tokens_per_second,
          .flops = tokens_per_second / plan.shape.rank_info.ranks *
                   TrainingFlopsPerToken(plan.shape.config, plan.shape.seq_len, plan.shape.lora),
          .peak_memory_bytes = backend.PeakMemory(),
          .peak_flops = backend.MeasurePeakFlops(plan.shape.dtype)};
}

std::vector<OpTiming> ProfileStep(Backend& backend, ThreadPool& pool, const MemoryPlan& plan,
                                  int64_t batch_size, double peak_flops,
                                  const Communicators& communicators) {
  ProfilingBackend profiler(backend, plan.shape.seq_len);
  Context context(profiler, plan.shape.dtype, plan.total);
  const double copy_speed = MeasureCopySpeed(context, profiler, plan.total);
  Learner learner(context, plan.shape, communicators);
  Initialize(learner, 0, pool);
  TimeStep(learner, batch_size, Random(0));
  profiler.Take();
  TimeStep(learner, batch_size, Random(1));

  std::vector<OpTiming> timings;
  for (const auto& [name, totals] : profiler.Take()) {
    timings.push_back(
        {.name = name,
         .calls = totals.calls,
         .seconds = totals.seconds,
         .floor_seconds = std::max(totals.flops / peak_flops, totals.bytes / copy_speed)});
  }
  std::ranges::sort(timings, std::ranges::greater(), &OpTiming::seconds);
  return timings;
}

}  // namespace lapidary
