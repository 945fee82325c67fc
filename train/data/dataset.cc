#include "train/data/dataset.h"

#include <algorithm>
#include <bit>

#include "backprop/objectives/classification.h"
#include "util/error.h"
#include "util/integer.h"
#include "util/log.h"
#include "util/random.h"

namespace lapidary {
namespace {

// The index has an entry for each group, and a look-up walks through one.
constexpr int64_t kGroupDocuments = 16;

// The labels that a window of a record with labels is scored on.
std::span<const int32_t> Targets(const Document& document, int64_t start, int64_t seq_len) {
  return document.labels.subspan(start + 1, std::min(seq_len, document.positions - start));
}

bool IsScored(int32_t label) { return label != kUnscored; }

// In stretches of 1, 2, 4, 8 or 16 tokens, since a character of another script is several bytes,
// and a word several characters. The first input is spared, because it is usually BOS.
void ReplaceSomeInputs(Example& example, std::span<const int32_t> ids, const Random& random) {
  constexpr int64_t kTokensBetweenStretches = 2400;
  constexpr int64_t kLengths = 5;
  const Random starts = random.Fork("starts");
  const Random lengths = random.Fork("lengths");
  const Random choices = random.Fork("ids");
  int64_t end = 0;
  for (int64_t place = 1; place + 1 < std::ssize(example.input_ids); ++place) {
    if (starts.Below(kTokensBetweenStretches, place) == 0)
      end = place + (int64_t{1} << lengths.Below(kLengths, place));
    if (place < end) example.input_ids[place] = ids[choices.Below(std::ssize(ids), place)];
  }
}

}  // namespace

Dataset::Dataset(const TokenCache& cache, int64_t seq_len) : cache_(&cache), seq_len_(seq_len) {
  Require<UsageError>(seq_len >= 1, "--seq-len is {}, but must be at least 1", seq_len);
  Losses losses;
  for (int64_t index = 0; index < cache.documents(); ++index) {
    if (index % kGroupDocuments == 0) windows_before_group_.push_back(size_);
    const int64_t before = positions_;
    if (index % group_size() == 0) Count(index, losses);
    if (positions_ / kTokensBetweenReleases > before / kTokensBetweenReleases) cache.Release();
  }
  Report(losses);
}

void Dataset::Count(int64_t index, Losses& losses) {
  const Document document = cache_->document(index);
  const Document last = cache_->document(index + group_size() - 1);
  const int64_t positions = UsedPositions(document);
  const bool is_cut = positions < document.positions || UsedPositions(last) < last.positions;
  int64_t& longest_cut = HasPrompt(document.kind) ? losses.longest_chat : losses.longest_text;
  if (is_cut) longest_cut = std::max({longest_cut, document.positions, last.positions});
  const int64_t windows = CountDraws(index);
  if (windows == 0) {
    ++dropped_records_;
    if (is_cut) ++losses.chats;
    return;
  }
  if (is_cut) ++truncated_records_;
  if (!IsText(document.kind) && positions > seq_len_) ++losses.split_ids;
  if (last.kind == DocumentKind::kRejected) ++rejected_replies_;
  size_ += windows;
  losses.windows += DivideRoundingUp(positions, seq_len_) - windows;
  CountTokens(document);
  if (group_size() > 1) CountTokens(last);
}

void Dataset::CountTokens(const Document& document) {
  const int64_t positions = UsedPositions(document);
  for (int64_t start = 0; start < positions; start += seq_len_) {
    const int64_t length = std::min(seq_len_, positions - start);
    int64_t targets = document.kind == DocumentKind::kClassified ? 1 : length;
    if (HasLabels(document.kind))
      targets = std::ranges::count_if(Targets(document, start, seq_len_), IsScored);
    if (targets == 0) continue;
    if (document.kind != DocumentKind::kPrompt) scored_tokens_ += targets;
    positions_ += length;
    longest_ = std::max(longest_, length);
  }
}

void Dataset::Report(const Losses& losses) const {
  const bool is_training = cache_->split() == Split::kTrain;
  if (is_training && size_ == 0) {
    Require(
        losses.chats == 0,
        "no chat reaches its first reply within {} tokens, so there is no token to score; raise "
        "--seq-len ({} keeps all of them whole)",
        seq_len_, losses.longest_chat);
    Fail(
        "the data has no token to score: a record needs some text, or two input_ids and a label "
        "other than -100 after the first");
  }
  const std::string_view split = is_training ? "" : "validation ";
  if (losses.longest_chat > 0) {
    Log("chats in the {}data that are longer than {} tokens: {} truncated, and {} dropped for "
        "having no reply left; --seq-len {} keeps all of them whole",
        split, seq_len_, truncated_records_, losses.chats, losses.longest_chat);
  }
  if (losses.longest_text > 0) {
    Log("texts in the {}data of which only the first {} tokens are read: {}; --seq-len {} keeps "
        "all of them whole",
        split, seq_len_, truncated_records_, losses.longest_text);
  }
  if (losses.split_ids > 0) {
    Log("input_ids records in the {}data that are longer than {} tokens, and are split into "
        "windows that do not see each other: {}; raise --seq-len to keep them whole",
        split, seq_len_, losses.split_ids);
  }
  if (dropped_records_ - losses.chats + losses.windows > 0) {
    Log("dropped from the {}data for having no token to score: {} records and {} windows", split,
        dropped_records_ - losses.chats, losses.windows);
  }
}

int64_t Dataset::UsedPositions(const Document& document) const {
  const bool has_one_window =
      HasPrompt(document.kind) || document.kind == DocumentKind::kClassified;
  return has_one_window ? std::min(document.positions, seq_len_) : document.positions;
}

int64_t Dataset::CountWindows(const Document& document) const {
  const int64_t positions = UsedPositions(document);
  if (document.kind == DocumentKind::kPrompt && positions < document.positions) return 0;
  if (!HasLabels(document.kind)) return DivideRoundingUp(positions, seq_len_);
  int64_t windows = 0;
  for (int64_t start = 0; start < positions; start += seq_len_) {
    if (std::ranges::any_of(Targets(document, start, seq_len_), IsScored)) ++windows;
  }
  return windows;
}

int64_t Dataset::CountDraws(int64_t index) const {
  if (index % group_size() != 0) return 0;
  const int64_t windows = CountWindows(cache_->document(index));
  return group_size() == 1 ? windows : windows * CountWindows(cache_->document(index + 1));
}

Dataset::Window Dataset::Find(int64_t index) const {
  Require(index >= 0 && index < size_, "a data set of {} has no example {}", size_, index);
  const auto group = std::ranges::upper_bound(windows_before_group_, index) - 1;
  int64_t to_skip = index - *group;
  int64_t document_index = (group - windows_before_group_.begin()) * kGroupDocuments;
  for (int64_t windows = 0; (windows = CountDraws(document_index)) <= to_skip;) {
    to_skip -= windows;
    ++document_index;
  }
  const Document document = cache_->document(document_index);
  if (!HasLabels(document.kind)) {
    return {.document = document_index, .start = to_skip * seq_len_};
  }
  for (int64_t start = 0;; start += seq_len_) {
    if (std::ranges::any_of(Targets(document, start, seq_len_), IsScored) && to_skip-- == 0) {
      return {.document = document_index, .start = start};
    }
  }
}

// Stops at the end of the document.
Example Dataset::Cut(const Document& document, int64_t start, int64_t positions) const {
  positions = std::min(positions, document.positions - start);
  if (document.kind == DocumentKind::kClassified) {
    std::vector<float> answer;
    for (const int32_t bits : document.labels) answer.push_back(std::bit_cast<float>(bits));
    return ExampleToClassify(document.ids.first(positions), std::move(answer));
  }
  if (document.kind == DocumentKind::kPrompt) {
    Example example = {.input_ids = {document.ids.begin(), document.ids.end()}};
    example.input_ids.push_back(0);  // Where a reply would start, so that the prompt is all fed.
    example.labels.assign(example.input_ids.size(), kUnscored);
    return example;
  }
  if (!IsText(document.kind)) {
    const auto ids = document.ids.subspan(start, positions + 1);
    const auto labels = document.labels.subspan(start, positions + 1);
    Example example = {.input_ids = {ids.begin(), ids.end()},
                       .labels = {labels.begin(), labels.end()}};
    if (IsJudged(document.kind))
      example.guidance.merit = document.kind == DocumentKind::kChosen ? 1 : -1;
    return example;
  }
  const int32_t bos = cache_->bos_id();
  const auto ids = document.ids.subspan(start, bos < 0 ? positions + 1 : positions);
  Example example;
  // With --parse-special the text can have a BOS of its own just here. The last id is never fed.
  if (bos >= 0 && (ids.front() != bos || ids.size() == 1)) example.input_ids.push_back(bos);
  example.input_ids.insert(example.input_ids.end(), ids.begin(), ids.end());
  example.labels = example.input_ids;
  example.labels[0] = kUnscored;
  return example;
}

std::vector<Example> Dataset::GroupAt(const Window& window) const {
  std::vector<Example> group(group_size());
  for (int64_t member = 0; member < group_size(); ++member)
    group[member] = Cut(cache_->document(window.document + member), window.start, seq_len_);
  return group;
}

int64_t Dataset::StepsPerEpoch(int64_t batch_size) const {
  Require<UsageError>(batch_size >= 1, "--batch-size is {}, but must be at least 1", batch_size);
  return DivideRoundingUp(size_, batch_size);
}

std::vector<int64_t> Dataset::Draws(int64_t step, const Batching& batching) const {
  const int64_t steps_per_epoch = StepsPerEpoch(batching.size);
  Require(step >= 0 && size_ > 0, "a data set of {} has no step {}", size_, step);
  const Random order = Random(batching.seed).Fork("data order").Fork(step / steps_per_epoch);
  const auto draws_before = [&](int64_t steps) {
    if (!batching.is_even) return std::min(steps * batching.size, size_);
    return steps * (size_ / steps_per_epoch) + std::min(steps, size_ % steps_per_epoch);
  };
  const int64_t place = step % steps_per_epoch;
  std::vector<int64_t> draws;
  for (int64_t draw = draws_before(place); draw < draws_before(place + 1); ++draw)
    draws.push_back(order.Shuffled(size_, draw));
  return draws;
}

std::vector<Example> Dataset::Step(int64_t step, const Batching& batching) const {
  const uint64_t seed = batching.seed;
  const std::vector<int64_t> draws = Draws(step, batching);
  const int64_t epoch = step / StepsPerEpoch(batching.size);
  const Random rotations = Random(seed).Fork("data cuts").Fork(epoch);
  std::vector<Example> examples;
  for (const int64_t draw : draws) {
    const Window window = Find(draw);
    const Document document = cache_->document(window.document);
    if (document.kind != DocumentKind::kRunningText || batching.keeps_cuts) {
      std::ranges::move(GroupAt(window), std::back_inserter(examples));
      continue;
    }
    const int64_t length = document.positions;
    const int64_t positions = std::min(seq_len_, length - window.start);
    // A small corpus is seen many times, and a model overfits sooner if the cuts stay put.
    const bool rotates = epoch > 0 && length > seq_len_;
    const int64_t rotation = rotates ? rotations.Below(length, window.document) : 0;
    const int64_t start = (window.start + rotation) % length;
    examples.push_back(Cut(document, start, positions));
    const int64_t wrapped = start + positions - length;
    if (wrapped > 0) examples.push_back(Cut(document, 0, wrapped));
  }
  if (mixed_in_.empty()) return examples;
  const Random mixing = Random(seed).Fork("unseen tokens");
  for (size_t index = 0; index < examples.size(); ++index) {
    // A teacher's kept rows are those of the window as it was in the first epoch.
    ReplaceSomeInputs(examples[index], mixed_in_,
                      batching.keeps_cuts ? mixing.Fork("window").Fork(draws[index])
                                          : mixing.Fork(step).Fork(index));
  }
  return examples;
}

}  // namespace lapidary
