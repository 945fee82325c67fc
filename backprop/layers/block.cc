#include "backprop/layers/block.h"

namespace lapidary {

Block Block::Declare(ParameterStore& store, const ModelConfig& config, const LayerConfig& layer,
                     const Matrix& rope_table, const std::string& prefix) {
  const std::string first = prefix + "attention.";
  const std::string second = prefix + "feed_forward.";
  return {.attention_norm = PreNorm::Declare(store, config, first + "pre_norm"),
          .attention = SelfAttention::Declare(store, config, layer, rope_table, first),
          .attention_join = ResidualJoin::Declare(store, config, first + "post_norm"),
          .feed_forward_norm = PreNorm::Declare(store, config, second + "pre_norm"),
          .feed_forward = FeedForward::Declare(store, config, layer, second),
          .feed_forward_join = ResidualJoin::Declare(store, config, second + "post_norm")};
}

void Block::DropAdapters() {
  for (Linear* linear :
       {&attention.qkv, &attention.projection, &feed_forward.gate_up, &feed_forward.down}) {
    linear->lora = {};
  }
}

ForwardLayer Block::Forward(Context& context, const BlockInputs& inputs,
                            const Matrix& output) const {
  const auto& [input, layout, cache] = inputs;
  ForwardLayer saved = {.inputs = inputs};
  const Matrix middle = context.AllocateLike(input);
  saved.attention_norm = attention_norm.Forward(context, input);
  saved.attention = attention.Forward(context, saved.attention_norm.output, layout, cache);
  saved.attention_join = attention_join.Forward(context, input, saved.attention.output(), middle,
                                                layout.dropout_state);

  saved.feed_forward_norm = feed_forward_norm.Forward(context, middle);
  saved.feed_forward =
      feed_forward.Forward(context, saved.feed_forward_norm.output, layout.dropout_state);
  saved.feed_forward_join = feed_forward_join.Forward(context, middle, saved.feed_forward.output(),
                                                      output, layout.dropout_state);
  return saved;
}

void Block::Backward(Context& context, const ForwardLayer& saved, const Matrix& d_residual) const {
  {
    const Arena::Scope scope(context.arena());
    const Matrix d_branch =
        feed_forward_join.Backward(context, saved.feed_forward_join, d_residual);
    const Matrix d_normed = feed_forward.Backward(context, saved.feed_forward, d_branch);
    feed_forward_norm.Backward(context, saved.feed_forward_norm, d_normed, d_residual);
  }
  const Arena::Scope scope(context.arena());
  const Matrix d_branch = attention_join.Backward(context, saved.attention_join, d_residual);
  const Matrix d_normed = attention.Backward(context, saved.attention, d_branch);
  attention_norm.Backward(context, saved.attention_norm, d_normed, d_residual);
}

}  // namespace lapidary
