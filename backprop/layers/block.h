#pragma once

#include <string>

#include "backprop/layers/feed_forward.h"
#include "backprop/layers/pre_norm.h"
#include "backprop/layers/residual_join.h"
#include "backprop/layers/self_attention.h"

namespace lapidary {

// All that a block reads, apart from its weights. It lies outside the block's own memory, so the
// block can be run again from it.
struct BlockInputs {
  Matrix residual;  // [tokens, width]; wide
  TokenLayout layout;
  LayerCache cache;  // Only in decoding.
};

struct ForwardLayer {
  BlockInputs inputs;
  PreNormActivations attention_norm;
  SelfAttentionActivations attention;
  ResidualJoinActivations attention_join;
  PreNormActivations feed_forward_norm;
  FeedForwardActivations feed_forward;
  ResidualJoinActivations feed_forward_join;
};

// One transformer block: two branches that each read the residual stream and add to it.
struct Block {
  PreNorm attention_norm;
  SelfAttention attention;
  ResidualJoin attention_join;
  PreNorm feed_forward_norm;
  FeedForward feed_forward;
  ResidualJoin feed_forward_join;

  static Block Declare(ParameterStore& store, const ModelConfig& config, const LayerConfig& layer,
                       const Matrix& rope_table, const std::string& prefix);
  void DropAdapters();

  // `output` is the stream after the block, with the shape and type of inputs.residual.
  ForwardLayer Forward(Context& context, const BlockInputs& inputs, const Matrix& output) const;
  // `d_residual` enters as the output's gradient and leaves as the input's.
  void Backward(Context& context, const ForwardLayer& saved, const Matrix& d_residual) const;
};

}  // namespace lapidary
