#include "backprop/batch/packing.h"

#include <algorithm>
#include <vector>

#include "util/error.h"
#include "util/integer.h"

namespace lapidary {
namespace {

// A shorter prefix saves less than copying the keys costs.
constexpr int64_t kShortestPrefix = 8;
// Each document gets a copy of the prefix's keys, so a batch's are limited to this many a token.
constexpr int64_t kKeysPerToken = 4;

// The tokens that every example starts with, that predict nothing, and that leave each one its own.
std::vector<int32_t> CommonPrefix(int64_t count,
                                  const std::function<Example(int64_t)>& example_at) {
  std::vector<int32_t> prefix;
  for (int64_t index = 0; index < count; ++index) {
    const auto [ids, labels, answer] = example_at(index);
    if (index == 0) prefix = ids;
    size_t length = 0;
    while (length < prefix.size() && length + 2 < labels.size() && ids[length] == prefix[length] &&
           labels[length + 1] == kUnscored) {
      ++length;
    }
    if (length < kShortestPrefix) return {};
    prefix.resize(length);
  }
  return prefix;
}

Batch EmptyBatch(const Packing& packing, const std::vector<int32_t>& prefix) {
  Batch batch = Batch::SharedPrefix(prefix);
  batch.dropout_key = packing.dropout_key;
  batch.first_example = packing.first_example;
  batch.stream_dropout = packing.stream_dropout;
  return batch;
}

}  // namespace

void Packing::Pack(int64_t count, const std::function<Example(int64_t)>& example_at,
                   const std::function<void(const Batch&)>& use) const {
  Require(count % group_size == 0, "{} examples do not make groups of {}", count, group_size);
  const Batch empty = EmptyBatch(
      *this, share_prefix && count > 1 ? CommonPrefix(count, example_at) : std::vector<int32_t>());
  Batch batch = empty;
  int64_t keys = empty.prefix;
  std::vector<Example> group(group_size);
  for (int64_t first = 0; first < count; first += group_size) {
    int64_t positions = 0;
    for (int64_t member = 0; member < group_size; ++member) {
      group[member] = example_at(first + member);
      positions += std::ssize(group[member].input_ids) - 1;
    }
    Require(positions <= max_tokens, "{} of {} tokens does not fit a micro-batch of {}",
            group_size == 1 ? "an example" : "a group of examples", positions, max_tokens);
    if (batch.size() + positions - group_size * empty.prefix > max_tokens ||
        keys + positions > kKeysPerToken * max_tokens) {
      use(batch);
      batch = empty;
      batch.first_example += first;
      keys = empty.prefix;
    }
    for (const Example& example : group) batch.Append(example);
    keys += positions;
  }
  if (count > 0) use(batch);
}

// Every token after the prefix is a document, is scored, and has its full share of keys.
Batch Packing::Largest() const {
  Batch batch = EmptyBatch(*this, std::vector<int32_t>(share_prefix ? kKeysPerToken - 1 : 0));
  const std::vector<int32_t> zeros(batch.prefix + 2);
  const Example example = {.input_ids = zeros, .labels = zeros};
  for (int64_t token = 0; token < RoundUp(max_tokens, group_size); ++token) batch.Append(example);
  return batch;
}

}  // namespace lapidary
