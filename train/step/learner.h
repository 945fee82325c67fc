#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "backprop/batch/packing.h"
#include "backprop/objectives/next_token.h"
#include "train/optim/optimizer.h"
#include "util/thread_pool.h"

namespace lapidary {

// A gradient bears int8's noise, but an update or a validation should not have it.
constexpr DType ForValidation(DType dtype) { return dtype == DType::kInt8 ? Stored(dtype) : dtype; }

// What decides a training step's memory.
struct StepShape {
  ModelConfig config;
  LoraConfig lora;
  DType dtype = DType::kF32;
  std::optional<DType> base_dtype;
  MappedTable per_layer_table;  // Only with adapters.
  OptimizerOptions optimizer;
  double dropout = 0;   // On the embedding and on each branch.
  int64_t seq_len = 0;  // The most positions in an example.
  int64_t micro_batch_tokens = 0;
  bool recompute = false;
  bool share_prefix = false;  // As in Packing. Dropout rules it out.
  RankInfo rank_info;
  // Of decoders that run between steps, if they have a length.
  CacheShape task;
  CacheShape sample;
  bool samples_replies = false;  // Each step's examples are written by the model itself.
  std::shared_ptr<const Objective> objective = std::make_shared<NextTokenLoss>();

  // Of the decoder that writes them, which grows and shrinks with the micro-batches.
  CacheShape ForSampling() const;
  // In the objective's groups: without dropout, and with.
  Packing ForObjective() const;
  Packing ForTraining(uint64_t dropout_key) const;
  Packing ForEvaluation() const {
    return {.max_tokens = micro_batch_tokens, .share_prefix = share_prefix};
  }
};

struct StepResult {
  double loss = 0;       // The objective's. By default, the mean over the scored tokens.
  double grad_norm = 0;  // Before clipping. If it is not finite, the step changed nothing.
  int64_t tokens = 0;    // The examples' positions, scored or not.
  WatchedFigures figures;
};

// A model and its optimizer on a device: the training step, for the trainer and the benchmark.
class Learner {
 public:
  // Planning needs no communicators.
  Learner(Context& context, const StepShape& shape, const Communicators& communicators = {});
  Learner(const Learner&) = delete;
  Learner& operator=(const Learner&) = delete;

  // Gives the trainable parameters their starting values.
  void Initialize(uint64_t seed, ThreadPool& pool);
  // The same values, into parameters that Optimizer::Assign hands out.
  void Draw(std::span<const Parameter> parameters, uint64_t seed, ThreadPool& pool) const;
  // One update from all the examples, which are whole groups of the objective's, however many
  // micro-batches they take. Every rank is given them all, and computes its share. Alone, the host
  // waits for the device only at the end, unless the objective reads values back.
  StepResult Step(std::span<const Example> examples, const UpdateSettings& settings,
                  uint64_t dropout_key = 0);
  // Those of a step's examples that this rank computes, if the objective passes over none: a run of
  // whole groups with about an equal share of the tokens. It may be empty.
  template <typename AnyExample>
  std::span<AnyExample> OwnShare(std::span<AnyExample> examples) const {
    const auto [first, end] = FindShare(examples);
    return examples.subspan(first, end - first);
  }
  // Collective: names the first tensor that is not finite in such a step, which is not taken.
  std::optional<std::string> Diagnose(std::span<const Example> examples, uint64_t dropout_key);
  // Asks the arena for the most that any step, or any evaluation between steps, can need.
  void DryRun();

  Context& context() const { return context_; }
  ProcessGroup& ranks() const { return communicators_.hosts; }
  const StepShape& shape() const { return shape_; }
  const Model& model() const { return model_; }
  const Optimizer& optimizer() const { return optimizer_; }

 private:
  std::pair<int64_t, int64_t> FindShare(std::span<const Example> examples) const;
  void Accumulate(const Batch& batch, double loss_scale, const BackwardHooks& hooks = {});
  // Also sums the ranks' gradients. `tokens` are as GradientReducer wants them.
  void AccumulateLast(const Batch& batch, double loss_scale, std::vector<int32_t> tokens);
  // This rank's share of the examples.
  void ForEachBatch(std::span<const Example> examples, uint64_t dropout_key,
                    const std::function<void(const Batch&)>& use) const;
  void Differentiate(std::span<const Example> examples, double loss_scale, uint64_t dropout_key);

  Context& context_;
  Communicators communicators_;
  StepShape shape_;
  Model model_;
  Optimizer optimizer_;
  Matrix totals_;  // [1, 1 + the objective's tallies]; fp64
};

}  // namespace lapidary
