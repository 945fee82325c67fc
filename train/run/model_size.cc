#include "train/run/model_size.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

namespace lapidary {
namespace {

struct SizeRow {
  SizeDefaults defaults;
  double default_bytes;  // The text from which it is the default.
  // With limited time, it beats the row before only if it has this much text, and time to train on
  // so many tokens.
  double least_bytes;
  double least_tokens;
};

// NOLINTBEGIN(modernize-use-designated-initializers): a table reads better.
constexpr auto kSizeRows = std::to_array<SizeRow>({
    {{"pico", 2048, 512, 2048}, 0, 0, 0},
    {{"nano", 2048, 512, 2048}, 0, 0, 3e6},
    {{"micro", 4096, 512, 4096}, 4e6, 5e5, 20e6},
    {{"gemma-7m", 4096, 512, 16384}, 16e6, 3e6, 100e6},
    {{"gemma-30m", 8192, 1024, 65536}, 8e8, 30e6, 500e6},
    {{"gemma-100m", 32768, 2048, 262144}, 4e9, 300e6, 2e9},
});
// NOLINTEND(modernize-use-designated-initializers)

}  // namespace

SizeDefaults ChooseSizeDefaults(int64_t text_bytes) {
  SizeDefaults chosen = {};
  for (const SizeRow& row : kSizeRows) {
    if (static_cast<double>(text_bytes) >= row.default_bytes) chosen = row.defaults;
  }
  // A short text has too few examples of rare tokens, and too few long windows.
  if (text_bytes < 500'000) {
    chosen.vocab_size = text_bytes < 100'000 ? 512 : 1024;
    chosen.seq_len = 256;
  }
  return chosen;
}

SizeDefaults ChooseSizeDefaults(
    int64_t text_bytes, const std::function<double(const SizeDefaults&)>& affordable_tokens) {
  const SizeDefaults for_text = ChooseSizeDefaults(text_bytes);
  SizeDefaults chosen = {};
  double tokens = 0;
  const auto bytes = static_cast<double>(text_bytes);
  for (const SizeRow& row : kSizeRows) {
    // A dozen epochs are enough for any model, since a smaller one could only repeat the text more.
    const double least_tokens = std::min(row.least_tokens, 4 * bytes);
    // A larger model is no faster, so it need not be timed if the last had too few tokens for it.
    if (bytes < row.least_bytes || tokens < least_tokens) break;
    // Time makes up for little text with a larger model, but not with rarer tokens or fewer steps.
    SizeDefaults size = row.defaults;
    // On enough text, even the smallest model gains by a vocabulary of 4,096.
    size.vocab_size = std::min(std::max<int64_t>(size.vocab_size, 4096), for_text.vocab_size);
    size.seq_len = std::min(size.seq_len, for_text.seq_len);
    size.step_tokens = std::min(size.step_tokens, for_text.step_tokens);
    tokens = affordable_tokens(size);
    // A longer run takes both more steps and larger ones.
    const auto larger = std::bit_floor(static_cast<uint64_t>(3 * std::sqrt(tokens)));
    size.step_tokens = std::clamp<int64_t>(larger, size.step_tokens, for_text.step_tokens);
    if (tokens >= least_tokens) chosen = size;
  }
  return chosen;
}

}  // namespace lapidary
