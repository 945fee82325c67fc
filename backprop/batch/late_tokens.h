#pragma once

#include "backprop/batch/batch.h"

namespace lapidary {

// The tokens that go on into the layers with shared keys and values. There no token reads another's
// stream, so only those that are scored are needed. Attention takes its queries as runs of
// neighbours, each with a copy of the keys up to its end. ConvolvedTokens makes the like for
// convolutions.
struct LateTokens {
  enum class Runs : uint8_t {
    // The scored tokens, and those between them where more runs would take too many keys.
    kScored,
    // From each document's first scored token to its end, as a KV cache's keys need.
    kToTheEnd,
    // Whole documents, since attention's dropout draws by a query's place in its run.
    kWhole,
  };

  TokenChoice kept;    // Among the batch's tokens.
  TokenLayout layout;  // Of the kept ones. Its `shared` finds the keys among the batch's tokens.
  TokenChoice scored;  // Among the kept ones.

  // `whole` is the batch as it was uploaded.
  static LateTokens Upload(Context& context, const Batch& batch, const DeviceBatch& whole,
                           Runs runs);
};

}  // namespace lapidary
