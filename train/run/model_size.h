#pragma once

#include <cstdint>
#include <functional>

namespace lapidary {

// What a new model gets unless the user says otherwise.
struct SizeDefaults {
  const char* preset;
  int64_t vocab_size;
  int64_t seq_len;
  int64_t step_tokens;
};

// For a run whose length follows from its text.
SizeDefaults ChooseSizeDefaults(int64_t text_bytes);

// For a run of limited time, which is enough for `affordable_tokens` at each size. That is asked of
// ever larger sizes, for as long as one may be worth it, and so also of the one that is returned.
SizeDefaults ChooseSizeDefaults(
    int64_t text_bytes, const std::function<double(const SizeDefaults&)>& affordable_tokens);

}  // namespace lapidary
