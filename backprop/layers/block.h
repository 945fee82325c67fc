#pragma once

#include <string>

#include "backprop/layers/feed_forward.h"
#include "backprop/layers/residual_join.h"
#include "backprop/layers/self_attention.h"

namespace lapidary {

// All that a block reads, apart from its weights. It lies outside the block's own memory, so the
// block can be run again from it.
struct BlockInputs {
  Stream stream;
  TokenLayout layout;
  LayerCache cache;  // Only in decoding.
  TokenChoice
      wanted;  // If present, the output has only these tokens, and the rest stop at attention.
};

struct ForwardLayer {
  BlockInputs inputs;
  SelfAttentionActivations attention;
  ResidualJoinActivations attention_join;
  FeedForwardActivations feed_forward;
  ResidualJoinActivations feed_forward_join;
};

// One transformer block: two branches that each read the residual stream and add to it. A branch's
// pre-norm is part of the join before it, so a block ends with the next block's, or the final norm.
struct Block {
  SelfAttention attention;
  ResidualJoin attention_join;
  FeedForward feed_forward;
  ResidualJoin feed_forward_join;

  static Block Declare(ParameterStore& store, const ModelConfig& config, const LayerConfig& layer,
                       const Matrix& rope_table, const std::string& prefix,
                       const std::string& next_norm);
  void DropAdapters();

  ForwardLayer Forward(Context& context, const BlockInputs& inputs, const Stream& output) const;
  // Uses up `d_output`, and writes `d_input`. They are the same memory, unless tokens were chosen.
  void Backward(Context& context, const ForwardLayer& saved, const Stream& d_output,
                const Stream& d_input) const;
};

}  // namespace lapidary
