#include "backprop/layers/block.h"

#include "util/format.h"

namespace lapidary {
namespace {

Matrix Mix(Context& context, const Block& block, ForwardLayer& saved) {
  const BlockInputs& inputs = saved.inputs;
  const Matrix& normed = inputs.stream.normed;
  if (block.mixer == Mixer::kDeltaNet) {
    saved.delta_net = block.delta_net.Forward(context, normed, inputs.layout, inputs.histories,
                                              inputs.cache.state);
    return saved.delta_net.output();
  }
  if (block.mixer == Mixer::kConvolution) {
    saved.convolution = block.convolution.Forward(context, normed, inputs.layout, inputs.histories,
                                                  inputs.cache.state);
    return saved.convolution.output();
  }
  saved.attention =
      block.attention.Forward(context, normed, inputs.layout, inputs.cache, inputs.donated);
  return saved.attention.output();
}

}  // namespace

Block Block::Declare(ParameterStore& store, const ModelConfig& config, size_t index,
                     const Matrix& rope_table, const std::string& next_norm) {
  const std::string prefix = Format("layers.{}.", index);
  const std::string first = prefix + "attention.";
  const std::string second = prefix + "feed_forward.";
  const std::string third = prefix + "per_layer.";
  const auto declare_last_join = [&](const std::string& branch) {
    return ResidualJoin::Declare(store, config,
                                 {.post_norm = branch + "post_norm",
                                  .scale = config.scales_blocks ? prefix + "scale" : "",
                                  .next_norm = next_norm});
  };
  Block block = {.mixer = config.layers[index].mixer};
  if (block.mixer == Mixer::kDeltaNet) {
    block.delta_net = DeltaNet::Declare(store, config, prefix + "delta_net.");
  } else if (block.mixer == Mixer::kConvolution) {
    block.convolution = GatedConvolution::Declare(store, config, prefix + "convolution.");
  } else {
    block.attention = SelfAttention::Declare(store, config, index, rope_table, first);
  }
  block.attention_join = ResidualJoin::Declare(
      store, config, {.post_norm = first + "post_norm", .next_norm = second + "pre_norm"});
  block.feed_forward = FeedForward::Declare(store, config, config.layers[index], second);
  if (config.per_layer_input_size == 0) {
    block.feed_forward_join = declare_last_join(second);
    return block;
  }
  block.feed_forward_join =
      ResidualJoin::Declare(store, config, {.post_norm = second + "post_norm"});
  block.per_layer = PerLayerGate::Declare(store, config, third);
  block.per_layer_join = declare_last_join(third);
  return block;
}

void Block::DropAdapters() {
  for (Linear* linear :
       {&attention.qkv, &attention.projection, &delta_net.input, &delta_net.projection,
        &convolution.input, &convolution.projection, &feed_forward.gate_up, &feed_forward.down,
        &per_layer.gate, &per_layer.projection}) {
    linear->lora = {};
  }
}

ForwardLayer Block::Forward(Context& context, const BlockInputs& inputs,
                            const Stream& output) const {
  const Stream& input = inputs.stream;
  const TokenChoice& wanted = inputs.wanted;
  const DropoutState& dropout_state =
      wanted.present() ? wanted.dropout_state : inputs.layout.dropout_state;
  const auto allocate_stream = [&] {
    return Stream::Allocate(context, output.residual.rows, output.residual.cols);
  };
  ForwardLayer saved = {.inputs = inputs};
  const Stream middle = allocate_stream();
  const Matrix branch = wanted.Choose(context, Mix(context, *this, saved));
  {
    const Arena::Scope scope(context.arena());
    saved.attention_join = attention_join.Forward(context, wanted.Choose(context, input.residual),
                                                  branch, middle, dropout_state);
  }

  const Stream late = per_layer.present() ? allocate_stream() : output;
  saved.feed_forward = feed_forward.Forward(context, middle.normed, dropout_state);
  saved.feed_forward_join = feed_forward_join.Forward(
      context, middle.residual, saved.feed_forward.output(), late, dropout_state);
  if (!per_layer.present()) return saved;

  saved.per_layer = per_layer.Forward(
      context, late.normed, inputs.in_batch.Choose(context, inputs.per_layer_input), dropout_state);
  saved.per_layer_join = per_layer_join.Forward(context, late.residual, saved.per_layer.output(),
                                                output, dropout_state);
  return saved;
}

void Block::Backward(Context& context, const ForwardLayer& saved, const Stream& d_output,
                     const Stream& d_input, const SideGradients& d_side) const {
  const Stream& d_late = d_output;
  if (per_layer.present()) {
    const Arena::Scope scope(context.arena());
    const Matrix d_branch = per_layer_join.Backward(context, saved.per_layer_join, d_output);
    const Matrix d_own = per_layer.Backward(context, saved.per_layer, d_branch, d_late.normed);
    if (d_side.per_layer_input.present())
      saved.inputs.in_batch.Return(context, d_own, d_side.per_layer_input);
  }

  const Stream& d_middle = d_output;
  {
    const Arena::Scope scope(context.arena());
    const Matrix d_branch = feed_forward_join.Backward(context, saved.feed_forward_join, d_late);
    feed_forward.Backward(context, saved.feed_forward, d_branch, d_middle.normed);
  }

  const Arena::Scope scope(context.arena());
  Matrix d_branch = attention_join.Backward(context, saved.attention_join, d_middle);
  if (const TokenChoice& wanted = saved.inputs.wanted; wanted.present()) {
    const Matrix d_all = context.AllocateLike(d_input.normed);
    wanted.Return(context, d_branch, d_all);
    wanted.Return(context, d_middle.residual, d_input.residual);
    d_branch = d_all;
  }
  if (mixer == Mixer::kDeltaNet) {
    delta_net.Backward(context, saved.delta_net, d_branch, d_input.normed);
  } else if (mixer == Mixer::kConvolution) {
    convolution.Backward(context, saved.convolution, d_branch, d_input.normed);
  } else {
    attention.Backward(context, saved.attention, d_branch, d_input.normed, d_side.donated);
  }
}

}  // namespace lapidary
