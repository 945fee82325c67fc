#include "train/step/gradient_reducer.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace lapidary {
namespace {

// Enough to reach a link's full speed, and little enough that not much is left at the end.
constexpr int64_t kBucketBytes = 4 << 20;

}  // namespace

GradientReducer::GradientReducer(Context& context, const Model& model, const Sharding& sharding,
                                 Communicator& communicator, std::vector<int32_t> tokens)
    : context_(context),
      model_(model),
      sharding_(sharding),
      communicator_(communicator),
      tokens_(std::move(tokens)) {
  std::span<const Parameter> parameters = model.parameters();
  if (parameters[0].gradient.present() && std::ssize(tokens_) <= MostTokens(model.config())) {
    embedding_ = parameters.data();
    parameters = parameters.subspan(1);
    buckets_.push_back({.shards = sharding.Cut(embedding_->name, embedding_->gradient), .end = 0});
  }

  const std::vector<Shard> shards = GradientShards(sharding, parameters);
  const Matrix& all = model.gradients();
  int64_t bytes = 0;
  for (size_t first = 0, last = 0; last < shards.size(); ++last) {
    const Matrix& matrix = shards[last].matrix;
    bytes += matrix.bytes();
    if (bytes < kBucketBytes && last + 1 < shards.size()) continue;
    buckets_.push_back(
        {.shards = JoinNeighbours(std::span(shards).subspan(first, last + 1 - first)),
         .end = (matrix.Address(0, 0) - all.Address(0, 0)) / SizeOf(all.dtype) + matrix.size()});
    first = last + 1;
    bytes = 0;
  }
}

BackwardHooks GradientReducer::Hooks(const Batch& batch) {
  BackwardHooks hooks;
  hooks.finished = [this](int64_t elements) { SendUpTo(elements); };
  if (embedding_ == nullptr) return hooks;
  hooks.add_lookups = [this, &batch](GatherBackwardOp op) {
    ExchangeLookups([&](const Matrix& small_table) {
      std::vector<int32_t> rows = batch.tokens;
      for (int32_t& row : rows) row = static_cast<int32_t>(TokensBelow(row));
      op.indices = context_.Upload(rows);  // They sort as the tokens did, so op.order holds.
      op.d_table = small_table;
      context_.Run(op);
    });
  };
  return hooks;
}

void GradientReducer::Finish() {
  SendUpTo(model_.gradients().cols);
  if (embedding_ != nullptr) ExchangeLookups([](const Matrix& /*small_table*/) {});
  communicator_.Wait();
}

void GradientReducer::SendUpTo(int64_t elements) {
  for (; sent_ < buckets_.size() && buckets_[sent_].end <= elements; ++sent_) {
    communicator_.Reduce(buckets_[sent_].shards);
  }
}

void GradientReducer::ExchangeLookups(const std::function<void(const Matrix&)>& add) {
  const Parameter& embedding = *std::exchange(embedding_, nullptr);
  const Arena::Scope scope(context_.arena());
  const Matrix small_table =
      context_.arena().Allocate(context_.wide(), std::ssize(tokens_), embedding.gradient.cols);
  context_.Run(FillOp{.output = small_table});
  add(small_table);

  const auto in_small_table = [&](const Sharding::Rows& rows) {
    const int64_t first = TokensBelow(rows.first);
    return Sharding::Rows{.first = first, .count = TokensBelow(rows.first + rows.count) - first};
  };
  std::vector<Shard> shards;
  for (const Sharding::Rows& rows : sharding_.RowsOf(embedding.name)) {
    shards.push_back({.matrix = in_small_table(rows).Of(small_table), .owner = rows.owner});
  }
  communicator_.Reduce(shards);
  communicator_.Wait();

  // Only this rank's rows hold sums, but the others' are never read.
  std::vector<int32_t> order(tokens_.size());
  std::iota(order.begin(), order.end(), 0);
  context_.Run(GatherBackwardOp{.d_output = small_table,
                                .indices = context_.Upload(tokens_),
                                .order = context_.Upload(order),
                                .d_table = embedding.gradient});
}

int64_t GradientReducer::TokensBelow(int64_t id) const {
  return std::ranges::lower_bound(tokens_, id) - tokens_.begin();
}

std::vector<int32_t> DistinctTokens(std::span<const Example> examples, int64_t vocab_size) {
  std::vector<bool> seen(vocab_size);
  for (const Example& example : examples) {
    for (const int32_t id : example.input_ids) seen.at(id) = true;
  }
  std::vector<int32_t> tokens;
  for (int32_t id = 0; id < vocab_size; ++id) {
    if (seen[id]) tokens.push_back(id);
  }
  return tokens;
}

}  // namespace lapidary
