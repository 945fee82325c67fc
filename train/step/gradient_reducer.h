#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backprop/model.h"
#include "train/optim/sharding.h"

namespace lapidary {

// Sums one step's gradients over the ranks, each row at its owner, while the last micro-batch's
// backward pass goes on. Buckets leave in the order that it finishes them.
//
// The embedding is finished last, and can be most of the model. But after the head, all that is
// still to come is the look-ups, which touch few of its rows. So it leaves first, and those follow
// in a small table with a row for each token that the step has on any rank.
class GradientReducer {
 public:
  // `tokens` are those tokens, rising. The other arguments must outlive this.
  GradientReducer(Context& context, const Model& model, const Sharding& sharding,
                  Communicator& communicator, std::vector<int32_t> tokens);

  // The most tokens for which the small table saves enough.
  static int64_t MostTokens(const ModelConfig& config) { return config.vocab_size / 2; }

  // For the backward pass of this rank's last micro-batch, if it has any.
  BackwardHooks Hooks(const Batch& batch);
  // Sends what is left, and waits.
  void Finish();

 private:
  struct Bucket {
    std::vector<Shard> shards;
    int64_t end;  // The elements of the model's gradients that must be finished first.
  };

  void SendUpTo(int64_t elements);
  // `add` adds this rank's look-ups to the small table.
  void ExchangeLookups(const std::function<void(const Matrix&)>& add);
  int64_t TokensBelow(int64_t id) const;

  Context& context_;
  const Model& model_;
  const Sharding& sharding_;
  Communicator& communicator_;
  std::vector<int32_t> tokens_;
  const Parameter* embedding_ = nullptr;  // Only while its look-ups are still to be exchanged.
  std::vector<Bucket> buckets_;
  size_t sent_ = 0;
};

// The tokens that the examples feed to the model, rising.
std::vector<int32_t> DistinctTokens(std::span<const Example> examples, int64_t vocab_size);

}  // namespace lapidary
