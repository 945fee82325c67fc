#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "train/data/token_cache.h"
#include "util/tokenizer/tokenizer.h"

namespace lapidary {

// The tokens that a model trained from scratch is never taught to write.
struct UnseenTokens {
  std::vector<int32_t> text_ids;   // Those that a prompt's text can hold, for Dataset::MixIn.
  std::vector<int32_t> added_ids;  // Those that a chat template may bring into use later.
};

// None without a tokenizer, since nothing then turns a prompt into ids.
UnseenTokens FindUnseenTokens(const TokenCache& tokens, const std::optional<Tokenizer>& tokenizer);

// Where RunRecord::files has the added ones.
inline constexpr const char* kUnseenAddedIdsKey = "unseen_added_ids";

// What the model in `folder` says of them. Older models list all unseen ids as `suppress_tokens`.
std::vector<int32_t> ReadUnseenIds(const std::filesystem::path& folder);

// Lists them as `suppress_tokens`, unless the model in `folder` has such a list.
void BarFromGeneration(const std::vector<int32_t>& ids, const std::filesystem::path& folder);

}  // namespace lapidary
