#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "train/data/token_cache.h"
#include "util/example.h"

namespace lapidary {

// How an epoch's windows are dealt out to its steps.
struct Batching {
  int64_t size = 1;
  uint64_t seed = 0;
  // Whether the steps share them evenly. Otherwise all are full but the last, whose few examples
  // then move the weights as far as a full batch does.
  bool is_even = true;
  bool keeps_cuts = false;  // Otherwise each epoch after the first cuts running text anew.
};

// A cache's documents cut into windows of at most `seq_len` positions, so that an epoch scores
// every target exactly once. A window of text starts with BOS, if the tokenizer adds one. Other
// windows overlap by one token, and those without a target are left out. A chat gives only its
// first window, since a reply makes no sense without its prompt. So does a text to classify.
// A pair of replies counts as one window, and gives two examples.
class Dataset {
 public:
  // The cache must outlive this. A training split without a target is an error.
  Dataset(const TokenCache& cache, int64_t seq_len);

  const TokenCache& tokens() const { return *cache_; }
  // Windows in an epoch.
  int64_t size() const { return size_; }
  // Targets in an epoch.
  int64_t scored_tokens() const { return scored_tokens_; }
  // Inputs in an epoch, scored or not.
  int64_t positions() const { return positions_; }
  // Chats that were cut short and kept.
  int64_t truncated_records() const { return truncated_records_; }
  // Records that have no target, or none left once cut, and those that the cache left out.
  int64_t dropped_records() const { return dropped_records_ + cache_->records_left_out(); }
  // The most positions that one Example fills.
  int64_t longest() const { return longest_; }

  // The windows in the order of the files, for evaluation.
  Example At(int64_t index) const { return GroupAt(index).front(); }
  // With the rejected reply, if it is a pair.
  std::vector<Example> GroupAt(int64_t index) const { return GroupAt(Find(index)); }
  Document DocumentAt(int64_t index) const { return cache_->document(Find(index).document); }
  int64_t group_size() const { return cache_->has_pairs() ? 2 : 1; }
  // Those in an epoch whose merit is -1 rather than 1.
  int64_t rejected_replies() const { return rejected_replies_; }

  // From now on, Step puts some of these in the place of about one input in 400. The labels stay as
  // they are, so none of them becomes a target.
  //
  // It is for the ids that the data lacks. Training pushes all their rows of a tied embedding the
  // same way, so that one of them in a prompt would predict the others, and those again, for ever.
  // A model that has met them as inputs has learned to go on with ordinary text.
  void MixIn(std::vector<int32_t> ids) { mixed_in_ = std::move(ids); }

  int64_t StepsPerEpoch(int64_t batch_size) const;
  // The windows of a step, counted from 0, which are at most batching.size. Each epoch has its own
  // order.
  std::vector<int64_t> Draws(int64_t step, const Batching& batching) const;
  // Their examples. With new cuts, a window that wraps round the end of its file gives two, which
  // together fill at most longest() positions.
  std::vector<Example> Step(int64_t step, const Batching& batching) const;

 private:
  struct Window {
    int64_t document;
    int64_t start;  // In tokens.
  };

  // What was left out.
  struct Losses {
    int64_t windows = 0;
    int64_t chats = 0;  // Dropped for having no target left.
    int64_t longest_chat = 0;
    int64_t longest_text = 0;  // Of those to classify that were cut.
    int64_t split_ids = 0;     // Records of ids that take several windows.
  };

  void Count(int64_t index, Losses& losses);
  void CountTokens(const Document& document);
  void Report(const Losses& losses) const;
  Window Find(int64_t index) const;
  std::vector<Example> GroupAt(const Window& window) const;
  int64_t UsedPositions(const Document& document) const;
  int64_t CountWindows(const Document& document) const;
  // The same of that document, but a pair has one window or none, which is its first document's.
  int64_t CountDraws(int64_t index) const;
  Example Cut(const Document& document, int64_t start, int64_t positions) const;

  const TokenCache* cache_;
  int64_t seq_len_;
  int64_t size_ = 0;
  int64_t scored_tokens_ = 0;
  int64_t positions_ = 0;
  int64_t truncated_records_ = 0;
  int64_t dropped_records_ = 0;
  int64_t longest_ = 0;
  int64_t rejected_replies_ = 0;
  std::vector<int64_t> windows_before_group_;  // For each group of a few documents.
  std::vector<int32_t> mixed_in_;
};

}  // namespace lapidary
