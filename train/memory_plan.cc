#include "train/memory_plan.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "backprop/presets.h"
#include "compression/blocks.h"
#include "evals/tasks/task.h"
#include "util/error.h"
#include "util/integer.h"

namespace lapidary {
namespace {

// Names the least drastic change that brings the shape within `limit`.
std::string WhatWouldFit(Backend& backend, StepShape shape, int64_t limit, bool pretrained) {
  const int64_t group_size = shape.objective->group_size();
  const auto fits = [&](int64_t seq_len) {
    StepShape leanest = shape;
    leanest.seq_len = seq_len;
    leanest.micro_batch_tokens = group_size * seq_len;
    leanest.recompute = true;
    return PlanMemory(backend, leanest).total <= limit;
  };
  if (fits(shape.seq_len)) {
    return Format("--micro-batch-tokens {} --recompute on would fit", group_size * shape.seq_len);
  }
  constexpr int64_t kShortestUseful = 32;
  for (int64_t seq_len = shape.seq_len / 2; seq_len >= kShortestUseful; seq_len /= 2) {
    if (fits(seq_len)) return Format("--seq-len {} would fit", seq_len);
  }
  if (pretrained) {
    if (!shape.lora.present()) return Format("--lora-rank 16 needs far less");
    return shape.base_dtype && HasNibbles(*shape.base_dtype)
               ? Format("it takes --dtype bf16 or a smaller model")
               : Format("--base-dtype nf4 keeps the weights in 4.5 bits each");
  }
  const int64_t vocab_size = shape.config.vocab_size;
  const std::vector<std::string> presets = PresetNames();
  for (const std::string& name : std::views::reverse(presets)) {
    shape.config = LoadArchitecture(name);
    shape.config.vocab_size = std::max<int64_t>(vocab_size, 3);  // Room for its control tokens.
    if (fits(shape.seq_len)) return Format("--arch {} would fit", name);
  }
  return Format("no preset would fit with this vocabulary and --seq-len");
}

// A task gets as many sequences as fit, and as take little more than training does. So it never
// changes the micro-batches.
MemoryPlan WithTask(Backend& backend, const MemoryPlan& plan, CacheShape task, int64_t limit) {
  constexpr int64_t kExtraBytes = int64_t{512} << 20;
  if (task.length == 0) return plan;
  for (StepShape shape = plan.shape;;
       task.sequences = std::max(task.sequences / 2, kFewestTaskSequences)) {
    shape.task = task;
    MemoryPlan both = PlanMemory(backend, shape);
    if (both.total <= std::min(limit, plan.total + kExtraBytes)) return both;
    if (task.sequences > kFewestTaskSequences) continue;
    Require(
        both.total <= limit,
        "with --task-data, whose questions have up to {} tokens, this run needs {} of memory, but "
        "{} is free: lower --seq-len, or run the task afterwards with eval",
        task.length, FormatBytes(both.total), FormatBytes(limit));
    return both;
  }
}

}  // namespace

std::string MemoryPlan::Describe() const {
  return Format(
      "{} = weights {} + gradients {} + optimizer {} + activations {}; micro-batches of {} "
      "tokens, {} recomputation",
      FormatBytes(total), FormatBytes(weights), FormatBytes(gradients), FormatBytes(optimizer),
      FormatBytes(total - weights - gradients - optimizer), shape.micro_batch_tokens,
      shape.recompute ? "with" : "no");
}

MemoryPlan PlanMemory(Backend& backend, const StepShape& shape) {
  MemoryPlan plan = {.shape = shape};
  plan.total = Context::Plan(backend, shape.dtype, [&](Context& context) {
    Learner learner(context, shape);
    for (const Parameter& parameter : learner.model().parameters())
      plan.weights += parameter.value.bytes();
    plan.gradients = learner.model().gradients().bytes();
    plan.optimizer = learner.optimizer().bytes();
    learner.DryRun();
  });
  return plan;
}

MemoryPlan ChooseMemoryPlan(Backend& backend, StepShape shape, int64_t batch_size,
                            const MemoryOptions& options) {
  const int sharers = backend.Traits().is_gpu ? 1 : shape.rank_info.local_ranks;
  const int64_t limit = options.limit.value_or(backend.AvailableMemory() / sharers);
  const int64_t group_size = shape.objective->group_size();
  const int64_t group_tokens = group_size * shape.seq_len;
  // Validation shares the micro-batches, and would be slow in those of a tiny step.
  constexpr int64_t kLeastTokens = 256;
  const int64_t step_tokens =
      std::max(DivideRoundingUp(batch_size, group_size * shape.rank_info.ranks),
               kLeastTokens / group_tokens) *
      group_tokens;
  const int64_t wanted = options.micro_batch_tokens.value_or(
      std::max(group_tokens, backend.Traits().micro_batch_tokens));
  Require<UsageError>(wanted >= group_tokens,
                      "--micro-batch-tokens {} cannot hold one {}: raise it to {} or lower "
                      "--seq-len",
                      wanted, group_size == 1 ? "example" : "group of examples", group_tokens);

  // Smaller micro-batches cost less speed than recomputation does, so they are tried first.
  const CacheShape task = std::exchange(shape.task, {});
  MemoryPlan plan;
  for (const bool recompute : {false, true}) {
    shape.recompute = options.recompute.value_or(recompute);
    int64_t groups = std::min(wanted, step_tokens) / group_tokens;
    shape.micro_batch_tokens = std::min(wanted, step_tokens);
    while (true) {
      plan = PlanMemory(backend, shape);
      if (plan.total <= limit) return WithTask(backend, plan, task, limit);
      groups /= 2;
      if (groups == 0 || options.micro_batch_tokens) break;
      shape.micro_batch_tokens = groups * group_tokens;
    }
  }
  Fail("this run does not fit in {} of memory. It needs {}. {}", FormatBytes(limit),
       plan.Describe(), WhatWouldFit(backend, shape, limit, options.pretrained));
}

}  // namespace lapidary
