#include "backprop/layers/gated_convolution.h"

namespace lapidary {
namespace {

struct Thirds {
  explicit Thirds(const Matrix& all)
      : b(all.Cols(0, all.cols / 3)),
        c(all.Cols(b.cols, b.cols)),
        u(all.Cols(2 * b.cols, b.cols)) {}

  Matrix b;
  Matrix c;
  Matrix u;
};

Matrix Times(Context& context, const Matrix& first, const Matrix& second, Matrix product = {}) {
  if (!product.present()) product = context.AllocateLike(first);
  context.Run(
      GateOp{.gate = first, .up = second, .output = product, .activation = Activation::kIdentity});
  return product;
}

}  // namespace

GatedConvolution GatedConvolution::Declare(ParameterStore& store, const ModelConfig& config,
                                           const std::string& prefix) {
  const int64_t width = config.width;
  return {
      .input = Linear::Declare(store, {{.name = prefix + "convolution_input", .size = 3 * width}},
                               width, config.convolution_bias),
      .filter = Filter::Declare(store, config, prefix + "filter", width, /*silu=*/false),
      .projection = Linear::Declare(store, {{.name = prefix + "convolution_output", .size = width}},
                                    width, config.convolution_bias)};
}

GatedConvolutionActivations GatedConvolution::Forward(Context& context, const Matrix& normed,
                                                      const TokenLayout& layout,
                                                      const Histories& histories,
                                                      const LayerState& cache) const {
  GatedConvolutionActivations saved = {
      .histories = histories, .input = input.Forward(context, normed, layout.dropout_state)};
  const Thirds thirds(saved.input.output);
  const Matrix gated = context.AllocateLike(thirds.c);
  {
    const Arena::Scope scope(context.arena());
    const Matrix product = Times(context, thirds.b, thirds.u);
    const Matrix filtered =
        cache.present()
            ? filter.Continue(context, product, cache)
            : histories.own.Choose(
                  context, filter.Forward(context, histories.shared.Spread(context, product),
                                          histories.positions));
    Times(context, thirds.c, filtered, gated);
  }
  saved.projection = projection.Forward(context, gated, layout.dropout_state);
  return saved;
}

Matrix GatedConvolution::Backward(Context& context, const GatedConvolutionActivations& saved,
                                  const Matrix& d_output, const Matrix& d_input) const {
  const Histories& histories = saved.histories;
  const Matrix d_gated = projection.Backward(context, saved.projection, d_output);
  const Matrix d_all = context.AllocateLike(saved.input.output);
  {
    const Arena::Scope scope(context.arena());
    const Thirds thirds(saved.input.output);
    const Thirds gradients(d_all);
    const Matrix products = histories.shared.Spread(context, Times(context, thirds.b, thirds.u));
    const Matrix d_filtered = context.AllocateLike(d_gated);
    context.Run(GateBackwardOp{
        .gate = thirds.c,
        .up = histories.own.Choose(context, filter.Forward(context, products, histories.positions)),
        .d_output = d_gated,
        .d_gate = gradients.c,
        .d_up = d_filtered,
        .activation = Activation::kIdentity});

    const Matrix& d_product = d_gated;
    const Matrix d_products = histories.shared.RoomToSpread(context, d_product);
    filter.Backward(context, products, histories.positions,
                    histories.AmongCopies(context, d_filtered), d_products);
    histories.shared.Collect(context, d_products, d_product);
    context.Run(GateBackwardOp{.gate = thirds.b,
                               .up = thirds.u,
                               .d_output = d_product,
                               .d_gate = gradients.b,
                               .d_up = gradients.u,
                               .activation = Activation::kIdentity});
  }
  return input.Backward(context, saved.input, d_all, d_input);
}

}  // namespace lapidary
