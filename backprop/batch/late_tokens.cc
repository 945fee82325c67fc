#include "backprop/batch/late_tokens.h"

#include <algorithm>
#include <span>
#include <vector>

namespace lapidary {
namespace {

// Rows first to end - 1 of a batch.
struct Run {
  int32_t document = 0;
  int32_t first = 0;
  int32_t end = 0;
};

// As attention counts them when each document is one run.
int64_t CountKeys(const Batch& batch) {
  int64_t keys = 0;
  for (const int32_t end : std::span(batch.document_offsets).subspan(1))
    keys += batch.positions[end - 1] + 1;
  return keys;
}

// Each further run in a document costs the keys of the one before it.
std::vector<Run> ScoredRuns(const Batch& batch, int64_t spare_keys) {
  std::vector<Run> runs;
  int32_t document = 0;
  for (const int32_t row : batch.scored_rows) {
    while (batch.document_offsets[document + 1] <= row) ++document;
    const bool is_first = runs.empty() || runs.back().document != document;
    const int64_t cost = is_first ? 0 : batch.positions[runs.back().end - 1] + 1;
    if (is_first || (row > runs.back().end && cost <= spare_keys)) {
      runs.push_back({.document = document, .first = row});
      spare_keys -= cost;
    }
    runs.back().end = row + 1;
  }
  return runs;
}

// One for each document, which may be empty.
std::vector<Run> RunsToTheEnd(const Batch& batch, bool whole) {
  std::vector<Run> runs;
  for (int32_t document = 0; document < std::ssize(batch.parents); ++document) {
    const int32_t start = batch.document_offsets[document];
    const int32_t end = batch.document_offsets[document + 1];
    const auto scored = std::ranges::lower_bound(batch.scored_rows, start);
    const int32_t first = scored == batch.scored_rows.end() ? end : std::min(*scored, end);
    runs.push_back({.document = document, .first = whole ? start : first, .end = end});
  }
  return runs;
}

}  // namespace

LateTokens LateTokens::Upload(Context& context, const Batch& batch, const DeviceBatch& whole,
                              Runs runs) {
  const bool is_cached = runs == Runs::kToTheEnd;
  const int64_t own_keys = CountKeys(batch);
  const int64_t most_keys = std::max(own_keys, PrefixKv::kKeysPerToken * batch.size());
  std::vector<int32_t> rows;
  std::vector<int32_t> positions;
  std::vector<int32_t> keys;
  std::vector<int32_t> query_offsets = {0};
  std::vector<int32_t> key_offsets = {0};
  for (const Run& run : runs == Runs::kScored ? ScoredRuns(batch, most_keys - own_keys)
                                              : RunsToTheEnd(batch, !is_cached)) {
    for (int32_t row = run.first; row < run.end; ++row) {
      rows.push_back(row);
      positions.push_back(batch.positions[row]);
    }
    if (!is_cached) {
      batch.ListKeys(run.document, keys);
      keys.resize(keys.size() - (batch.document_offsets[run.document + 1] - run.end));
    }
    query_offsets.push_back(static_cast<int32_t>(rows.size()));
    key_offsets.push_back(static_cast<int32_t>(keys.size()));
  }
  if (context.planning()) keys.resize(most_keys);

  std::vector<int32_t> scored = batch.scored_rows;
  for (int32_t& row : scored)
    row = static_cast<int32_t>(std::ranges::lower_bound(rows, row) - rows.begin());
  const TokenChoice kept = TokenChoice::Upload(context, batch, rows);
  return {.kept = kept,
          .layout = {.positions = context.Upload(positions),
                     .query_offsets = context.Upload(query_offsets),
                     .key_offsets = context.Upload(key_offsets),
                     .shared = is_cached ? PrefixKv{} : PrefixKv::Upload(context, keys),
                     .dropout_state = kept.dropout_state,
                     .longest = whole.layout.longest},
          .scored = {.rows = context.Upload(scored), .dropout_state = whole.scored.dropout_state}};
}

}  // namespace lapidary
