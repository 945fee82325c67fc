#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "backprop/model.h"

namespace lapidary {

// Tokens that continue a sequence.
struct Feed {
  CachedSequence* sequence;
  std::span<const int32_t> tokens;
  std::span<const int32_t> successors;  // For Score: of each token, or kUnscored.
};

// Feeds sequences to a model piece by piece and side by side, through a KV cache in the context's
// arena. A call takes at most shape.sequences feeds, each for another sequence.
class Decoder {
 public:
  Decoder(Context& context, const Model& model, const CacheShape& shape);

  // Asks the arena for the most that a decoder of this shape can need.
  static void DryRun(Context& context, const Model& model, const CacheShape& shape);

  // Calls use(feed, the logits of the token after it) for each feed, which has at least one token.
  // The logits last only for that call, and may be spoilt.
  void Logits(std::span<const Feed> feeds,
              const std::function<void(size_t, std::span<double>)>& use);
  // The same as [feeds, vocabulary].
  std::vector<double> Logits(std::span<const Feed> feeds);
  std::vector<double> Logits(CachedSequence& sequence, std::span<const int32_t> tokens) {
    return Logits({{{.sequence = &sequence, .tokens = tokens}}});
  }
  // The log-likelihood of each feed's successors.
  std::vector<double> Score(std::span<const Feed> feeds);

  const CacheShape& shape() const { return shape_; }
  const KvCache& cache() const { return cache_; }

 private:
  // use(pass, the feed of each of its scored rows), for each pass that has any.
  using PassSink = std::function<void(const ForwardPass&, std::span<const size_t>)>;
  void Run(std::span<const Feed> feeds, const PassSink& use);

  Context& context_;
  const Model& model_;
  CacheShape shape_;
  int64_t pass_tokens_;
  KvCache cache_;
};

}  // namespace lapidary
