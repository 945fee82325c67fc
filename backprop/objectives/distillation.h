#pragma once

#include <functional>
#include <utility>

#include "backprop/objectives/objective.h"

namespace lapidary {

// DistillationOp's loss on each scored token. An example's frozen rows are the teacher's final
// hidden rows, from which its head makes a chunk of logits at a time.
class DistillationLoss final : public Objective {
 public:
  struct Teacher {
    std::function<Head(Context&)> head;  // Its weights are on that device, in any arena.
    RowShape row;
    int64_t entries = 0;  // The first so many ids mean the same to both models.
    double weight = 0.5;
    double temperature = 1;
  };

  explicit DistillationLoss(Teacher teacher) : teacher_(std::move(teacher)) {}

  RowShape frozen_row() const override { return teacher_.row; }
  int64_t tallies() const override { return DistillationOp::kResults; }
  WatchedFigures Watch(std::span<const double> sums) const override;
  double Normalizer(std::span<const Example> examples) const override {
    return CountScoredInStep(examples);
  }

 private:
  int64_t CountLosses(const Batch& batch) const override { return std::ssize(batch.targets); }
  void Score(Context& context, const ObjectivePass& pass, const Matrix& losses) const override {
    Distill(context, pass, losses, {}, 0);
  }
  Matrix ScoreAndDifferentiate(Context& context, const ObjectivePass& pass, const Matrix& losses,
                               double loss_scale) const override;
  // `d_hidden` may be absent.
  void Distill(Context& context, const ObjectivePass& pass, const Matrix& losses,
               const Matrix& d_hidden, double loss_scale) const;

  Teacher teacher_;
};

}  // namespace lapidary
