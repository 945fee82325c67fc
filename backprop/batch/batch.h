#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "backprop/batch/prefix_kv.h"
#include "ops/context.h"
#include "util/example.h"

namespace lapidary {

// Documents laid end to end. Nothing is padded, and attention never crosses from one to the next.
struct Batch {
  std::vector<int32_t> tokens;
  std::vector<int32_t> positions;               // Of each token within its document.
  std::vector<int32_t> document_offsets = {0};  // Where each starts, then the end.
  std::vector<int32_t> scored_rows;             // The tokens whose successor is scored, rising,
  std::vector<int32_t> targets;                 // and those successors.
  // For each example: a classifier's answer, its guidance, and where its targets start, then the
  // end.
  std::vector<std::vector<float>> answers;
  std::vector<Guidance> guidance;
  std::vector<int32_t> target_offsets = {0};

  // For each document, an earlier one that it continues, or kNoParent.
  static constexpr int32_t kNoParent = -1;
  std::vector<int32_t> parents;
  // If not 0, the first document has this many tokens, and every other descends from it.
  int64_t prefix = 0;
  // Dropout acts only with a key, and draws by each document's number among the step's examples.
  std::optional<uint64_t> dropout_key;
  int64_t first_example = 0;
  double stream_dropout = 0;  // The rate on the embedding and on each branch.

  // Unscored tokens that the examples to come all start with, and that are computed only once.
  static Batch SharedPrefix(std::span<const int32_t> tokens);
  // One document, of which nothing is scored.
  static Batch Unscored(std::span<const int32_t> tokens);

  // The same for some of the examples. `opening` includes the prefix. Returns the new document.
  int32_t AppendPrompt(std::span<const int32_t> opening);
  // It continues that `prompt`, if it is given one, and otherwise the prefix.
  void Append(const Example& example, int32_t prompt = kNoParent);
  // A document that follows `cached` tokens in a KV cache. `successors` is empty, or has for each
  // of its tokens the next one, or kUnscored.
  void Continue(std::span<const int32_t> more, int64_t cached,
                std::span<const int32_t> successors = {});
  int64_t size() const { return std::ssize(tokens); }
  // Adds to `rows` those of a document's ancestors and its own, which are its keys.
  void ListKeys(int32_t document, std::vector<int32_t>& rows) const;
};

int64_t CountScored(const Example& example);
// The ids before the first that is scored.
std::span<const int32_t> PromptOf(const Example& example);

// What dropout draws its masks from. Absent outside training.
struct DropoutState {
  Matrix examples;   // [1, tokens]; int32
  Matrix positions;  // [1, tokens]; int32
  uint64_t key = 0;
  int64_t first_example = 0;
  double stream_rate = 0;

  bool present() const { return examples.present(); }
};

// Where each token stands, as attention and dropout need it. All int32, on the device.
struct TokenLayout {
  Matrix positions;      // [1, tokens]
  Matrix query_offsets;  // [1, documents + 1]
  Matrix key_offsets;    // [1, documents + 1]; counts shared tokens too. A KV cache has its own
  PrefixKv shared;
  DropoutState dropout_state;
  int64_t longest = 0;  // No document has more keys.
};

// Some of a batch's tokens.
struct TokenChoice {
  Matrix rows;                 // [1, chosen]; int32, rising
  DropoutState dropout_state;  // Of those tokens

  static TokenChoice Upload(Context& context, const Batch& batch, const std::vector<int32_t>& rows);

  bool present() const { return rows.present(); }
  // The chosen rows of `all`, or `all` itself if no choice is present.
  Matrix Choose(Context& context, const Matrix& all) const;
  // Its backward pass, which overwrites `d_all`.
  void Return(Context& context, const Matrix& d_chosen, const Matrix& d_all) const;
};

// Where a list of ids names trainable rows. Absent if it names none. All [1, uses] and int32.
struct RowUses {
  Matrix places;  // In the list, rising
  Matrix rows;    // Among the trainable ones
  Matrix order;   // Of `rows`, as GatherBackwardOp wants it

  bool present() const { return places.present(); }
};

// A Batch in the arena. All int32.
struct DeviceBatch {
  Matrix tokens;       // [1, tokens]
  Matrix token_order;  // [1, tokens]; as GatherBackwardOp wants it
  TokenLayout layout;
  TokenChoice scored;
  Matrix targets;  // [1, scored]
  // Left to the model: the tokens that have trainable rows in its embedding, and the targets that
  // have them in its head.
  RowUses token_uses;
  RowUses target_uses;
};

// Throws if an id or a position lies outside the model's tables, which a device may not check.
DeviceBatch UploadBatch(Context& context, const Batch& batch, int64_t vocab_size,
                        int64_t max_positions);

}  // namespace lapidary
