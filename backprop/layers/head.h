#pragma once

#include <functional>
#include <span>
#include <vector>

#include "backprop/batch/batch.h"
#include "backprop/config.h"
#include "backprop/layers/embedding.h"
#include "backprop/layers/linear.h"

namespace lapidary {

// Turns the scored tokens' final hidden states into losses. The logits of a whole batch never
// exist: 8,192 tokens by 262,144 entries would be 2^31 elements. So the head works on a chunk of
// the scored rows at a time, and its backward pass runs on each chunk while the logits are there.
// A frozen head, as under LoRA, takes all the rows and a slice of the vocabulary at a time instead.
struct Head {
  Linear projection;  // [vocabulary, width]
  TrainableRows rows;
  double softcap = 0;

  static Head Declare(ParameterStore& store, const ModelConfig& config, const Embedding& embedding);

  // Writes each scored token's loss to `losses` [1, scored], wide.
  void Forward(Context& context, const DeviceBatch& batch, const Matrix& hidden,
               const Matrix& losses) const;
  // Also differentiates loss_scale * sum(weights * losses), and returns the gradient of `hidden`.
  // `weights` are like `losses`, and 1 if absent. If they depend on the losses, `weigh` writes them
  // once those are known, which costs a head that trains another forward pass.
  Matrix ForwardAndBackward(Context& context, const DeviceBatch& batch, const Matrix& hidden,
                            const Matrix& losses, double loss_scale, const Matrix& weights = {},
                            const std::function<void()>& weigh = {}) const;

  // For any other loss: calls score(first row, logits) for each chunk of rows. With a `d_hidden` to
  // write, that must replace the logits with their gradient.
  void ForEachChunk(Context& context, const Matrix& hidden, const Matrix& d_hidden,
                    const std::function<void(int64_t, const Matrix&)>& score) const;
  // Its output is the logits, which here as above are not yet capped.
  LinearActivations Project(Context& context, const Matrix& hidden) const;

  // Calls use(row, its soft-capped logits on the host) for each of a few rows.
  void ForEachRowOfLogits(Context& context, const Matrix& hidden,
                          const std::function<void(int64_t, std::span<double>)>& use) const;
  // The same, one after another.
  std::vector<double> Logits(Context& context, const Matrix& hidden) const;
};

}  // namespace lapidary
