#pragma once

#include "backprop/batch/histories.h"
#include "backprop/batch/late_tokens.h"

namespace lapidary {

// The tokens that go on into the convolution layers that end a model. Together those look back only
// `reach` tokens, so the others cannot change a scored one. Each document is closed up over the
// gaps. A token just after a gap then reads the wrong ones, but no scored token depends on that.
struct ConvolvedTokens {
  LateTokens late;
  Histories histories;  // Of the kept tokens.

  // `whole` is the batch as it was uploaded.
  static ConvolvedTokens Upload(Context& context, const Batch& batch, const DeviceBatch& whole,
                                int64_t reach);
};

}  // namespace lapidary
