#include "evals/decoder.h"

#include <algorithm>
#include <cmath>

#include "util/error.h"

namespace lapidary {
namespace {

// An equal share for each sequence, so that one pass can be the worst in every respect.
int64_t PassTokens(const Context& context, const CacheShape& shape) {
  const int64_t each = std::max<int64_t>(2, context.traits().micro_batch_tokens / shape.sequences);
  return shape.sequences * std::min(each, shape.length);
}

}  // namespace

Decoder::Decoder(Context& context, const Model& model, const CacheShape& shape)
    : context_(context),
      model_(model),
      shape_(shape),
      pass_tokens_(PassTokens(context, shape)),
      cache_(context, model.config(), shape, pass_tokens_) {}

void Decoder::DryRun(Context& context, const Model& model, const CacheShape& shape) {
  const Arena::Scope scope(context.arena());
  Decoder decoder(context, model, shape);
  const int64_t share = decoder.pass_tokens_ / shape.sequences;
  for (const int64_t last : {int64_t{1}, share}) {
    for (const bool scores : {false, true}) {
      const std::vector<int32_t> zeros(last);
      std::vector<CachedSequence> sequences(shape.sequences);
      std::vector<Feed> feeds;
      for (CachedSequence& sequence : sequences) {
        for (int64_t left = 0; (left = shape.length - last - sequence.length()) > 0;) {
          const Arena::Scope indices(context.arena());
          decoder.cache_.Extend(context, {{{&sequence, std::min(left, decoder.pass_tokens_)}}});
        }
        feeds.push_back({.sequence = &sequence, .tokens = zeros, .successors = zeros});
      }
      if (scores) {
        decoder.Score(feeds);
      } else {
        decoder.Logits(feeds);
      }
    }
  }
}

void Decoder::Run(std::span<const Feed> feeds, const PassSink& use) {
  Require(std::ssize(feeds) <= shape_.sequences, "a decoder of {} sequences was given {}",
          shape_.sequences, feeds.size());
  size_t index = 0;
  int64_t done = 0;  // Of that feed's tokens.
  while (index < feeds.size()) {
    Batch batch;
    std::vector<KvCache::Growth> growths;
    std::vector<size_t> owners;
    while (index < feeds.size() && batch.size() < pass_tokens_) {
      const auto& [sequence, tokens, successors] = feeds[index];
      const int64_t count = std::min(std::ssize(tokens) - done, pass_tokens_ - batch.size());
      if (count > 0) {
        batch.Continue(tokens.subspan(done, count), sequence->length(),
                       successors.subspan(done, count));
        growths.push_back({.sequence = sequence, .tokens = count});
        owners.resize(batch.targets.size(), index);
      }
      done += count;
      if (done < std::ssize(tokens)) break;
      ++index;
      done = 0;
    }
    if (growths.empty()) return;
    const Arena::Scope scope(context_.arena());
    const std::vector<LayerCache> caches = cache_.Extend(context_, growths);
    const ForwardPass pass = model_.Forward(context_, batch, Keep::kNothing, caches);
    if (!owners.empty()) use(pass, owners);
  }
}

void Decoder::Logits(std::span<const Feed> feeds,
                     const std::function<void(size_t, std::span<double>)>& use) {
  // Scoring the last token of each marks its row.
  size_t longest = 1;
  for (const Feed& feed : feeds) longest = std::max(longest, feed.tokens.size());
  std::vector<int32_t> last_only(longest, kUnscored);
  last_only.back() = 0;
  std::vector<Feed> marked(feeds.begin(), feeds.end());
  for (Feed& feed : marked) {
    Require(!feed.tokens.empty(),
            "the prompt is empty, and the model has no BOS token to start from");
    feed.successors = std::span(last_only).last(feed.tokens.size());
  }
  Run(marked, [&](const ForwardPass& pass, std::span<const size_t> owners) {
    model_.head().ForEachRowOfLogits(
        context_, pass.hidden(),
        [&](int64_t row, std::span<double> logits) { use(owners[row], logits); });
  });
}

std::vector<double> Decoder::Logits(std::span<const Feed> feeds) {
  std::vector<double> all;
  Logits(feeds, [&](size_t /*feed*/, std::span<double> logits) {
    all.insert(all.end(), logits.begin(), logits.end());
  });
  return all;
}

std::vector<double> Decoder::Score(std::span<const Feed> feeds) {
  for (const Feed& feed : feeds)
    Require(feed.successors.size() == feed.tokens.size(),
            "each token needs a successor, or kUnscored");
  std::vector<double> sums(feeds.size());
  Run(feeds, [&](const ForwardPass& pass, std::span<const size_t> owners) {
    const std::vector<double> losses = context_.Download<double>(model_.Losses(context_, pass));
    for (size_t row = 0; row < owners.size(); ++row) sums[owners[row]] -= losses[row];
  });
  Require(std::ranges::all_of(sums, [](double sum) { return std::isfinite(sum); }),
          "the model's loss is not finite: its weights are damaged or its training diverged");
  return sums;
}

}  // namespace lapidary
