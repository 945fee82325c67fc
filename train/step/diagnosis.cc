#include "train/step/diagnosis.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "util/format.h"

namespace lapidary {
namespace {

bool IsFinite(Context& context, const Matrix& matrix) {
  if (context.planning()) return true;
  const int64_t band = std::max<int64_t>(1, (1 << 20) / std::max<int64_t>(1, matrix.cols));
  for (int64_t first = 0; first < matrix.rows; first += band) {
    const std::vector<double> values =
        context.Download<double>(matrix.Rows(first, std::min(band, matrix.rows - first)));
    if (!std::ranges::all_of(values, [](double value) { return std::isfinite(value); }))
      return false;
  }
  return true;
}

}  // namespace

std::string FindNonFinite(Context& context, const Model& model, const Batch& batch,
                          double loss_scale) {
  for (const Parameter& parameter : model.parameters()) {
    if (!IsFinite(context, parameter.value)) return Format("the weight {}", parameter.name);
  }
  const Arena::Scope scope(context.arena());
  const ForwardPass pass = model.Forward(context, batch, Keep::kBlockInputs);
  for (size_t block = 0; block <= pass.layers.size(); ++block) {
    const Matrix& stream =
        block < pass.layers.size() ? pass.layers[block].input() : pass.final_norm.residual;
    if (IsFinite(context, stream)) continue;
    return block == 0 ? "the embedding's output" : Format("the output of layers.{}", block - 1);
  }
  context.Run(FillOp{.output = model.gradients()});
  if (!IsFinite(context, model.Backward(context, pass, loss_scale))) return "the head's output";
  for (const Parameter& parameter : std::views::reverse(model.parameters())) {
    if (parameter.gradient.present() && !IsFinite(context, parameter.gradient))
      return Format("the gradient of {}", parameter.name);
  }
  return "";
}

}  // namespace lapidary
