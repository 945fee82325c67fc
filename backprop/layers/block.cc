#include "backprop/layers/block.h"

namespace lapidary {
namespace {

Matrix ChooseRows(Context& context, const TokenChoice& choice, const Matrix& all) {
  if (!choice.present()) return all;
  const Matrix chosen = context.Allocate(all.dtype, choice.rows.cols, all.cols);
  context.Run(GatherOp{.table = all, .indices = choice.rows, .output = chosen});
  return chosen;
}

void ChooseRowsBackward(Context& context, const TokenChoice& choice, const Matrix& d_chosen,
                        const Matrix& d_all) {
  context.Run(FillOp{.output = d_all});
  context.Run(ScatterOp{.input = d_chosen, .indices = choice.rows, .table = d_all});
}

}  // namespace

Block Block::Declare(ParameterStore& store, const ModelConfig& config, const LayerConfig& layer,
                     const Matrix& rope_table, const std::string& prefix,
                     const std::string& next_norm) {
  const std::string first = prefix + "attention.";
  const std::string second = prefix + "feed_forward.";
  return {
      .attention = SelfAttention::Declare(store, config, layer, rope_table, first),
      .attention_join =
          ResidualJoin::Declare(store, config, first + "post_norm", second + "pre_norm"),
      .feed_forward = FeedForward::Declare(store, config, layer, second),
      .feed_forward_join = ResidualJoin::Declare(store, config, second + "post_norm", next_norm)};
}

void Block::DropAdapters() {
  for (Linear* linear :
       {&attention.qkv, &attention.projection, &feed_forward.gate_up, &feed_forward.down}) {
    linear->lora = {};
  }
}

ForwardLayer Block::Forward(Context& context, const BlockInputs& inputs,
                            const Stream& output) const {
  const auto& [input, layout, cache, wanted] = inputs;
  const DropoutState& dropout_state =
      wanted.present() ? wanted.dropout_state : layout.dropout_state;
  ForwardLayer saved = {.inputs = inputs};
  const Stream middle = Stream::Allocate(context, output.residual.rows, output.residual.cols);
  saved.attention = attention.Forward(context, input.normed, layout, cache);
  const Matrix branch = ChooseRows(context, wanted, saved.attention.output());
  {
    const Arena::Scope scope(context.arena());
    saved.attention_join = attention_join.Forward(
        context, ChooseRows(context, wanted, input.residual), branch, middle, dropout_state);
  }

  saved.feed_forward = feed_forward.Forward(context, middle.normed, dropout_state);
  saved.feed_forward_join = feed_forward_join.Forward(
      context, middle.residual, saved.feed_forward.output(), output, dropout_state);
  return saved;
}

void Block::Backward(Context& context, const ForwardLayer& saved, const Stream& d_output,
                     const Stream& d_input) const {
  const Stream& d_middle = d_output;
  {
    const Arena::Scope scope(context.arena());
    const Matrix d_branch = feed_forward_join.Backward(context, saved.feed_forward_join, d_output);
    feed_forward.Backward(context, saved.feed_forward, d_branch, d_middle.normed);
  }
  const Arena::Scope scope(context.arena());
  Matrix d_branch = attention_join.Backward(context, saved.attention_join, d_middle);
  if (const TokenChoice& wanted = saved.inputs.wanted; wanted.present()) {
    const Matrix d_all = context.AllocateLike(d_input.normed);
    ChooseRowsBackward(context, wanted, d_branch, d_all);
    ChooseRowsBackward(context, wanted, d_middle.residual, d_input.residual);
    d_branch = d_all;
  }
  attention.Backward(context, saved.attention, d_branch, d_input.normed);
}

}  // namespace lapidary
