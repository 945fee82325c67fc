#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>

#include "backprop/model.h"

namespace lapidary {

// One micro-batch on its way through an objective. The model and the batch must outlive it.
struct ObjectivePass {
  const Model& model;
  const Batch& batch;  // Its first example is number batch.first_example of the step.
  Matrix prepared;     // What Objective::Prepare gave.
  ForwardPass trunk;
};

// What users watch beside the loss, by the names that metrics.jsonl gives them.
using WatchedFigures = std::map<std::string, double>;

// What training minimises: it turns final hidden rows into losses and their gradient, and the
// model does the rest. A step's loss is the sum of its micro-batches' losses, on all ranks, divided
// by Normalizer. So a loss may depend on its own group of examples, but on no other.
//
// Memory is planned by running an objective on Packing::Largest with every op and copy skipped.
// It may read values back to the host, but what it allocates must not depend on them.
class Objective {
 public:
  struct RowShape {
    DType dtype = DType::kF32;
    int64_t cols = 0;
  };

  virtual ~Objective() = default;

  // So many consecutive examples form a group, such as a chosen and a rejected reply. A group is
  // never split between micro-batches or ranks.
  virtual int64_t group_size() const { return 1; }
  // Whether consecutive examples often have the same prompt.
  virtual bool repeats_prompts() const { return false; }
  // Of the rows that it wants in each example's Guidance. It has no columns if it wants none.
  virtual RowShape frozen_row() const { return {}; }
  // An example that would add nothing to the loss or the gradient is not computed.
  virtual bool Teaches(const Example& /*example*/) const { return true; }
  // Each loss comes with so many other numbers, which are summed in the same way.
  virtual int64_t tallies() const { return 0; }
  // From the sum of the losses, and then that of each tally.
  virtual WatchedFigures Watch(std::span<const double> /*sums*/) const { return {}; }
  // Of a whole step's examples: above 0. Throws if they have nothing to learn from.
  virtual double Normalizer(std::span<const Example> examples) const = 0;
  // Values that count as constants, though the model gives them. This runs first, so the memory
  // that it gives back serves the model's own pass.
  virtual Matrix Prepare(Context& /*context*/, const Model& /*model*/,
                         const Batch& /*batch*/) const {
    return {};
  }

  // Prepares, and runs the model up to its final hidden rows.
  ObjectivePass Forward(Context& context, const Model& model, const Batch& batch, Keep keep) const;
  // [1 + tallies(), CountLosses(batch)], wide. The losses are the first row.
  Matrix Losses(Context& context, const ObjectivePass& pass) const;
  // Returns the same losses, and adds the gradient of loss_scale * sum(losses) to the model's.
  Matrix Backward(Context& context, const ObjectivePass& pass, double loss_scale,
                  const BackwardHooks& hooks = {}) const;

 private:
  // One for each scored token, example or group.
  virtual int64_t CountLosses(const Batch& batch) const = 0;
  // Writes the losses and the tallies.
  virtual void Score(Context& context, const ObjectivePass& pass, const Matrix& losses) const = 0;
  // Also differentiates loss_scale * sum(losses): adds to the gradients of the head that it uses,
  // and returns that of pass.trunk.hidden().
  virtual Matrix ScoreAndDifferentiate(Context& context, const ObjectivePass& pass,
                                       const Matrix& losses, double loss_scale) const = 0;
};

// The Normalizer of a loss in which every scored token weighs the same.
double CountScoredInStep(std::span<const Example> examples);

}  // namespace lapidary
