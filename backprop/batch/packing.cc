#include "backprop/batch/packing.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "util/error.h"
#include "util/integer.h"

namespace lapidary {
namespace {

// A shorter prefix saves less than copying the keys costs.
constexpr int64_t kShortestPrefix = 8;

// The tokens that every example starts with, that predict nothing, and that leave each one its own.
std::vector<int32_t> CommonPrefix(int64_t count,
                                  const std::function<Example(int64_t)>& example_at) {
  std::vector<int32_t> prefix;
  for (int64_t index = 0; index < count; ++index) {
    const auto [ids, labels, answer, guidance] = example_at(index);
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

// A batch that is being filled.
class OpenBatch {
 public:
  OpenBatch(Batch empty, bool shares_prompts)
      : batch_(std::move(empty)), shares_prompts_(shares_prompts), keys_(batch_.prefix) {}

  const Batch& batch() const { return batch_; }

  bool HasRoom(std::span<const Example> group, int64_t max_tokens) const {
    int64_t tokens = batch_.size();
    int64_t keys = keys_;
    std::span<const int32_t> last_opening = opening_;
    for (const Example& example : group) {
      const std::span<const int32_t> opening = OpeningOf(example);
      const int64_t positions = std::ssize(example.input_ids) - 1;
      const bool is_shared = !opening.empty() && std::ranges::equal(opening, last_opening);
      tokens += positions - (is_shared ? std::ssize(opening) : batch_.prefix);
      keys += positions + (is_shared ? 0 : std::ssize(opening));
      last_opening = opening;
    }
    return tokens <= max_tokens && keys <= PrefixKv::kKeysPerToken * max_tokens;
  }

  void Add(const Example& example) {
    const std::span<const int32_t> opening = OpeningOf(example);
    if (!std::ranges::equal(opening, opening_)) {
      opening_.assign(opening.begin(), opening.end());
      prompt_ = opening.empty() ? Batch::kNoParent : batch_.AppendPrompt(opening);
      keys_ += std::ssize(opening);
    }
    batch_.Append(example, prompt_);
    keys_ += std::ssize(example.input_ids) - 1;
  }

 private:
  // What it may share with its neighbours, unless the prefix has all that. The prompt's last token
  // stays with each reply, since its targets differ.
  std::span<const int32_t> OpeningOf(const Example& example) const {
    if (!shares_prompts_) return {};
    const int64_t length =
        std::min(std::ssize(PromptOf(example)), std::ssize(example.input_ids) - 1) - 1;
    return std::span(example.input_ids).first(length > batch_.prefix ? length : 0);
  }

  Batch batch_;
  bool shares_prompts_;
  int64_t keys_;
  std::vector<int32_t> opening_;       // Of the last example,
  int32_t prompt_ = Batch::kNoParent;  // and the document that has it.
};

}  // namespace

void Packing::Pack(int64_t count, const std::function<Example(int64_t)>& example_at,
                   const std::function<void(const Batch&)>& use) const {
  Require(count % group_size == 0, "{} examples do not make groups of {}", count, group_size);
  const std::vector<int32_t> prefix =
      share_prefix && count > 1 ? CommonPrefix(count, example_at) : std::vector<int32_t>();
  const auto open_at = [&](int64_t first) {
    Batch empty = EmptyBatch(*this, prefix);
    empty.first_example += first;
    return OpenBatch(std::move(empty), share_prefix && share_prompts);
  };
  OpenBatch open = open_at(0);
  std::vector<Example> group(group_size);
  for (int64_t first = 0; first < count; first += group_size) {
    int64_t positions = 0;
    for (int64_t member = 0; member < group_size; ++member) {
      group[member] = example_at(first + member);
      positions += std::ssize(group[member].input_ids) - 1;
    }
    Require(positions <= max_tokens, "{} of {} tokens does not fit a micro-batch of {}",
            group_size == 1 ? "an example" : "a group of examples", positions, max_tokens);
    if (!open.HasRoom(group, max_tokens)) {
      use(open.batch());
      open = open_at(first);
    }
    for (const Example& example : group) open.Add(example);
  }
  if (count > 0) use(open.batch());
}

// Every token after the prefix is a document, is scored, and has its full share of keys.
Batch Packing::Largest() const {
  Batch batch =
      EmptyBatch(*this, std::vector<int32_t>(share_prefix ? PrefixKv::kKeysPerToken - 1 : 0));
  const std::vector<int32_t> zeros(batch.prefix + 2);
  const Example example = {.input_ids = zeros, .labels = zeros};
  for (int64_t token = 0; token < RoundUp(max_tokens, group_size); ++token) batch.Append(example);
  return batch;
}

}  // namespace lapidary
