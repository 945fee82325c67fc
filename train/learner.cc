#include "train/learner.h"

#include <cmath>

#include "backprop/initialize.h"
#include "evals/perplexity.h"
#include "util/error.h"

namespace lapidary {

Packing StepShape::ForTraining(uint64_t dropout_key) const {
  if (dropout == 0 && lora.dropout == 0) return ForEvaluation();
  return {.max_tokens = micro_batch_tokens, .dropout_key = dropout_key, .stream_dropout = dropout};
}

Learner::Learner(Context& context, const StepShape& shape)
    : context_(context),
      shape_(shape),
      model_(context, shape.config, shape.seq_len, Model::Mode::kTrainable, shape.lora),
      optimizer_(context, model_, shape.rule),
      total_loss_(context.Allocate(DType::kF64, 1, 1)) {}

void Learner::Initialize(uint64_t seed, ThreadPool& pool) {
  InitializeParameters(context_, shape_.config, optimizer_.Masters(), Random(seed).Fork("weights"),
                       pool);
  optimizer_.Publish(context_);
}

void Learner::Accumulate(const Batch& batch, double loss_scale) {
  const Arena::Scope scope(context_.arena());
  const ForwardPass pass =
      model_.Forward(context_, batch, shape_.recompute ? Keep::kBlockInputs : Keep::kEverything);
  context_.Run(SumOp{.input = model_.Backward(context_, pass, loss_scale), .total = total_loss_});
}

StepResult Learner::Step(std::span<const Example> examples, const UpdateSettings& settings,
                         uint64_t dropout_key) {
  // Every scored token of the step weighs the same, whichever micro-batch it falls in.
  StepResult result;
  int64_t scored = 0;
  for (const Example& example : examples) {
    scored += CountScored(example);
    result.tokens += std::ssize(example.input_ids) - 1;
  }
  Require(scored > 0, "a training step needs at least one scored token");
  const double loss_scale = 1 / static_cast<double>(scored);

  context_.Run(FillOp{.output = model_.gradients()});
  context_.Run(FillOp{.output = total_loss_});
  shape_.ForTraining(dropout_key)
      .Pack(
          std::ssize(examples), [&](int64_t index) { return examples[index]; },
          [&](const Batch& batch) { Accumulate(batch, loss_scale); });
  const Matrix squared_norm = optimizer_.Update(context_, settings);

  result.loss = context_.Download<double>(total_loss_)[0] * loss_scale;
  result.grad_norm = std::sqrt(context_.Download<double>(squared_norm)[0]);
  return result;
}

void Learner::Rehearse() {
  Require(context_.planning(), "a rehearsal belongs inside Context::Plan");
  Accumulate(shape_.ForTraining(0).Largest(), 1);
  optimizer_.Update(context_, {});
  ScoreBatch(context_, model_, shape_.ForEvaluation().Largest());
}

}  // namespace lapidary
