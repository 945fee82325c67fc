#pragma once

#include <string>

#include "backprop/layers/delta_net.h"
#include "backprop/layers/feed_forward.h"
#include "backprop/layers/gated_convolution.h"
#include "backprop/layers/per_layer_gate.h"
#include "backprop/layers/residual_join.h"
#include "backprop/layers/self_attention.h"

namespace lapidary {

// All that a block reads, apart from its weights. It lies outside the block's own memory, so the
// block can be run again from it.
struct BlockInputs {
  Stream stream;
  TokenLayout layout;
  Histories histories;  // For a recurrent mixer, unless there is a cache.
  LayerCache cache;     // Only in decoding.
  // If present, the output has only these tokens, and the rest stop at the mixer.
  TokenChoice wanted;
  KeysAndValues donated;   // For a donor or a borrower, unless there is a cache.
  Matrix per_layer_input;  // Optional: [the batch's tokens, size],
  TokenChoice in_batch;    // and which of them the output has, unless that is all.
};

// Of those inputs that are not the stream.
struct SideGradients {
  KeysAndValues donated;
  Matrix per_layer_input;  // Absent if nothing needs it.
};

struct ForwardLayer {
  BlockInputs inputs;
  // Of the one mixer that the block has.
  SelfAttentionActivations attention;
  DeltaNetActivations delta_net;
  GatedConvolutionActivations convolution;
  ResidualJoinActivations attention_join;
  FeedForwardActivations feed_forward;
  ResidualJoinActivations feed_forward_join;
  PerLayerGateActivations per_layer;
  ResidualJoinActivations per_layer_join;
};

// One transformer block: two or three branches that each read the residual stream and add to it. A
// branch's pre-norm is part of the join before it, so a block ends with the next block's, or the
// final norm.
struct Block {
  Mixer mixer = Mixer::kAttention;  // Which of the next three it has.
  SelfAttention attention;
  DeltaNet delta_net;
  GatedConvolution convolution;
  ResidualJoin attention_join;
  FeedForward feed_forward;
  ResidualJoin feed_forward_join;
  PerLayerGate per_layer;  // Optional. It has no pre-norm.
  ResidualJoin per_layer_join;

  static Block Declare(ParameterStore& store, const ModelConfig& config, size_t index,
                       const Matrix& rope_table, const std::string& next_norm);
  void DropAdapters();

  ForwardLayer Forward(Context& context, const BlockInputs& inputs, const Stream& output) const;
  // Uses up `d_output`, and writes `d_input`. They are the same memory, unless tokens were chosen.
  void Backward(Context& context, const ForwardLayer& saved, const Stream& d_output,
                const Stream& d_input, const SideGradients& d_side) const;
};

}  // namespace lapidary
