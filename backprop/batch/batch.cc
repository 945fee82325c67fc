#include "backprop/batch/batch.h"

#include <algorithm>
#include <numeric>

#include "util/error.h"

namespace lapidary {
namespace {

std::vector<int32_t> Counting(int64_t first, int64_t count) {
  std::vector<int32_t> values(count);
  std::iota(values.begin(), values.end(), static_cast<int32_t>(first));
  return values;
}

void RequireBelow(const std::vector<int32_t>& values, int64_t limit, std::string_view what) {
  for (const int32_t value : values) {
    Require(value >= 0 && value < limit, "{} {} is outside the model's range of 0 to {}", what,
            value, limit - 1);
  }
}

bool SharesTokens(const Batch& batch) {
  return batch.prefix > 0 || std::ranges::any_of(batch.parents, [](int32_t parent) {
           return parent != Batch::kNoParent;
         });
}

PrefixKv UploadPrefixKv(Context& context, const Batch& batch) {
  if (!SharesTokens(batch)) return {};
  std::vector<int32_t> rows;
  for (int32_t document = 0; document < std::ssize(batch.parents); ++document)
    batch.ListKeys(document, rows);
  return PrefixKv::Upload(context, rows);
}

DropoutState UploadDropoutState(Context& context, const Batch& batch,
                                const std::vector<int32_t>& rows) {
  if (!batch.dropout_key) return {};
  Require(!SharesTokens(batch), "examples cannot share a prefix when each has its own dropout");
  std::vector<int32_t> examples;
  std::vector<int32_t> positions;
  int64_t document = 0;
  for (const int32_t row : rows) {
    while (batch.document_offsets[document + 1] <= row) ++document;
    examples.push_back(static_cast<int32_t>(batch.first_example + document));
    positions.push_back(batch.positions[row]);
  }
  return {.examples = context.Upload(examples),
          .positions = context.Upload(positions),
          .key = *batch.dropout_key,
          .first_example = batch.first_example,
          .stream_rate = batch.stream_dropout};
}

}  // namespace

Batch Batch::SharedPrefix(std::span<const int32_t> tokens) {
  if (tokens.empty()) return {};
  Batch batch = Unscored(tokens);
  batch.prefix = batch.size();
  return batch;
}

Batch Batch::Unscored(std::span<const int32_t> tokens) {
  Batch batch;
  batch.Continue(tokens, 0);
  return batch;
}

void Batch::Continue(std::span<const int32_t> more, int64_t cached,
                     std::span<const int32_t> successors) {
  for (size_t index = 0; index < more.size(); ++index) {
    if (!successors.empty() && successors[index] != kUnscored) {
      scored_rows.push_back(static_cast<int32_t>(size()));
      targets.push_back(successors[index]);
    }
    tokens.push_back(more[index]);
    positions.push_back(static_cast<int32_t>(cached + index));
  }
  document_offsets.push_back(static_cast<int32_t>(size()));
  parents.push_back(prefix > 0 ? 0 : kNoParent);
}

int32_t Batch::AppendPrompt(std::span<const int32_t> opening) {
  Continue(opening.subspan(prefix), prefix);
  return static_cast<int32_t>(parents.size() - 1);
}

void Batch::Append(const Example& example, int32_t prompt) {
  Require(example.input_ids.size() >= 2 && example.labels.size() == example.input_ids.size(),
          "an example needs two or more ids and a label for each, but has {} and {}",
          example.input_ids.size(), example.labels.size());
  const std::span inputs(example.input_ids.begin(), example.input_ids.end() - 1);
  const int64_t shared =
      prompt == kNoParent ? prefix : positions[document_offsets[prompt + 1] - 1] + 1;
  Continue(inputs.subspan(shared), shared, std::span(example.labels).subspan(shared + 1));
  if (prompt != kNoParent) parents.back() = prompt;
  answers.push_back(example.answer);
  guidance.push_back(example.guidance);
  target_offsets.push_back(static_cast<int32_t>(targets.size()));
}

void Batch::ListKeys(int32_t document, std::vector<int32_t>& rows) const {
  if (parents[document] != kNoParent) ListKeys(parents[document], rows);
  for (int32_t row = document_offsets[document]; row < document_offsets[document + 1]; ++row)
    rows.push_back(row);
}

TokenChoice TokenChoice::Upload(Context& context, const Batch& batch,
                                const std::vector<int32_t>& rows) {
  return {.rows = context.Upload(rows), .dropout_state = UploadDropoutState(context, batch, rows)};
}

Matrix TokenChoice::Choose(Context& context, const Matrix& all) const {
  if (!present()) return all;
  const Matrix chosen = context.Allocate(all.dtype, rows.cols, all.cols);
  context.Run(GatherOp{.table = all, .indices = rows, .output = chosen});
  return chosen;
}

void TokenChoice::Return(Context& context, const Matrix& d_chosen, const Matrix& d_all) const {
  if (!present()) {
    context.Run(ConvertOp{.input = d_chosen, .output = d_all});
    return;
  }
  context.Run(FillOp{.output = d_all});
  context.Run(ScatterOp{.input = d_chosen, .indices = rows, .table = d_all});
}

std::span<const int32_t> PromptOf(const Example& example) {
  const auto scored = std::find_if(example.labels.begin() + 1, example.labels.end(),
                                   [](int32_t label) { return label != kUnscored; });
  return std::span(example.input_ids).first(scored - example.labels.begin());
}

int64_t CountScored(const Example& example) {
  if (example.labels.empty()) return 0;
  return std::count_if(example.labels.begin() + 1, example.labels.end(),
                       [](int32_t label) { return label != kUnscored; });
}

DeviceBatch UploadBatch(Context& context, const Batch& batch, int64_t vocab_size,
                        int64_t max_positions) {
  if (!context.planning()) {
    RequireBelow(batch.tokens, vocab_size, "token id");
    RequireBelow(batch.targets, vocab_size, "label");
    RequireBelow(batch.positions, max_positions, "position");
  }
  // A document has a key for every position up to its last token's, wherever that was computed.
  std::vector<int32_t> key_offsets = {0};
  for (const int32_t end : std::span(batch.document_offsets).subspan(1)) {
    key_offsets.push_back(key_offsets.back() + batch.positions[end - 1] + 1);
  }
  return {.tokens = context.Upload(batch.tokens),
          .token_order = context.Upload(SortingOrder(batch.tokens)),
          .layout = {.positions = context.Upload(batch.positions),
                     .query_offsets = context.Upload(batch.document_offsets),
                     .key_offsets = context.Upload(key_offsets),
                     .shared = UploadPrefixKv(context, batch),
                     .dropout_state = UploadDropoutState(context, batch, Counting(0, batch.size())),
                     .longest = max_positions},
          .scored = TokenChoice::Upload(context, batch, batch.scored_rows),
          .targets = context.Upload(batch.targets)};
}

}  // namespace lapidary
