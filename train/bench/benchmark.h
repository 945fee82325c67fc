#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "ops/forwarding_backend.h"
#include "train/memory_plan.h"

namespace lapidary {

struct OpTotals {
  int64_t calls = 0;
  double seconds = 0;
  double flops = 0;  // Of the products that the op cannot avoid.
  double bytes = 0;  // With each operand read once and each result written once.
};

// Times each op alone, by waiting for the device before and after it.
class ProfilingBackend : public ForwardingBackend {
 public:
  // Attention's work is counted as if every sequence had `seq_len` tokens.
  ProfilingBackend(Backend& inner, int64_t seq_len) : ForwardingBackend(inner), seq_len_(seq_len) {}

  void Execute(const AnyOp& op, std::span<std::byte> workspace) override;
  void ExecuteTogether(std::span<const AnyOp> ops, std::span<std::byte> workspace) override;

  // Returns what has run so far, by the op's name and for products its shape, and starts again.
  std::map<std::string, OpTotals> Take() { return std::exchange(totals_, {}); }

 private:
  // The ops count as one call.
  void Time(std::span<const AnyOp> ops, const std::function<void()>& execute);

  int64_t seq_len_;
  std::map<std::string, OpTotals> totals_;
};

struct BenchmarkResult {
  double tokens_per_second = 0;  // In the median step, over all ranks.
  double flops = 0;              // Per second and rank, at that speed.
  int64_t peak_memory_bytes = 0;
  double peak_flops = 0;  // Measured on the same device.
};

// Times the trainer's own step, clipping and the optimizer included, on random weights and tokens.
BenchmarkResult RunBenchmark(Backend& backend, ThreadPool& pool, const MemoryPlan& plan,
                             int64_t batch_size, int64_t steps, uint64_t seed,
                             const Communicators& communicators);

struct OpTiming {
  std::string name;
  int64_t calls = 0;
  double seconds = 0;
  // The time that its arithmetic takes at peak_flops, or if longer, its traffic at the speed of a
  // large copy. An op whose operands stay in a cache can beat it.
  double floor_seconds = 0;
};

// The ops of one such step, slowest first.
std::vector<OpTiming> ProfileStep(Backend& backend, ThreadPool& pool, const MemoryPlan& plan,
                                  int64_t batch_size, double peak_flops,
                                  const Communicators& communicators);

}  // namespace lapidary
