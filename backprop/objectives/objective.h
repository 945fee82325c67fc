#pragma once

#include <cstdint>
#include <span>

#include "backprop/model.h"

namespace lapidary {

// One micro-batch on its way through an objective. The model and the batch must outlive it.
struct ObjectivePass {
  const Model& model;
  const Batch& batch;  // Its first example is number batch.first_example of the step.
  Matrix prepared;     // What Objective::Prepare gave.
  ForwardPass trunk;
};

// What training minimises: it turns final hidden rows into losses and their gradient, and the
// model does the rest. A step's loss is the sum of its micro-batches' losses, on all ranks, divided
// by Normalizer. So a loss may depend on its own group of examples, but on no other.
//
// Memory is planned by running an objective on Packing::Largest with every op and copy skipped.
// It may read values back to the host, but what it allocates must not depend on them.
class Objective {
 public:
  virtual ~Objective() = default;

  // So many consecutive examples form a group, such as a chosen and a rejected reply. A group is
  // never split between micro-batches or ranks.
  virtual int64_t group_size() const { return 1; }
  // Of a whole step's examples: above 0. Throws if they have nothing to learn from.
  virtual double Normalizer(std::span<const Example> examples) const = 0;
  // Targets that count as constants, such as a reference model's losses. This runs first, so the
  // memory that it gives back serves the model's own pass.
  virtual Matrix Prepare(Context& /*context*/, const Model& /*model*/,
                         const Batch& /*batch*/) const {
    return {};
  }

  // Prepares, and runs the model up to its final hidden rows.
  ObjectivePass Forward(Context& context, const Model& model, const Batch& batch, Keep keep) const;
  // [1, CountLosses(batch)], wide.
  Matrix Losses(Context& context, const ObjectivePass& pass) const;
  // Returns the same losses, and adds the gradient of loss_scale * sum(losses) to the model's.
  Matrix Backward(Context& context, const ObjectivePass& pass, double loss_scale,
                  const BackwardHooks& hooks = {}) const;

 private:
  // One for each scored token, example or group.
  virtual int64_t CountLosses(const Batch& batch) const = 0;
  // Writes the losses.
  virtual void Score(Context& context, const ObjectivePass& pass, const Matrix& losses) const = 0;
  // Also differentiates loss_scale * sum(losses): adds to the gradients of the head that it uses,
  // and returns that of pass.trunk.hidden().
  virtual Matrix ScoreAndDifferentiate(Context& context, const ObjectivePass& pass,
                                       const Matrix& losses, double loss_scale) const = 0;
};

}  // namespace lapidary
