#include "backprop/weights/initialize.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace lapidary {
namespace {

// A post-norm fixes its branch's size, however small the weights are. At a gain of 1 the untrained
// branches drown the embedding, and learning starts far more slowly.
constexpr double kPostNormGain = 0.1;

// draw(index) gives each element.
template <typename Draw>
void FillRandom(Context& context, const Matrix& matrix, ThreadPool& pool, const Draw& draw) {
  constexpr int64_t kBandRows = 1024;  // Bounds the host memory.
  for (int64_t first = 0; first < matrix.rows; first += kBandRows) {
    const int64_t rows = std::min(kBandRows, matrix.rows - first);
    std::vector<float> band(rows * matrix.cols);
    pool.ParallelFor(rows, [&](int64_t row, int /*worker*/) {
      for (int64_t index = row * matrix.cols; index < (row + 1) * matrix.cols; ++index) {
        band[index] = static_cast<float>(draw(first * matrix.cols + index));
      }
    });
    context.Upload(ViewAs(band, rows, matrix.cols), matrix.Rows(first, rows));
  }
}

}  // namespace

double NeutralGain(const ModelConfig& config, const Parameter& norm) {
  if (!norm.name.ends_with("query_norm")) return 1;
  return std::min(1.0, std::sqrt(config.query_scalar / static_cast<double>(norm.value.cols)));
}

double GainOffset(const ModelConfig& config, const Parameter& norm) {
  return norm.name.ends_with(kHeadNorm) ? 0 : config.norm_gain_offset;
}

void InitializeParameters(Context& context, const ModelConfig& config,
                          std::span<const Parameter> parameters, const Random& random,
                          ThreadPool& pool) {
  for (const Parameter& parameter : parameters) {
    const Matrix& value = parameter.value;
    const Random stream = random.Fork(parameter.name);
    switch (parameter.kind) {
      case Parameter::Kind::kMatrix:
      case Parameter::Kind::kTable:
      case Parameter::Kind::kRows:
        FillRandom(context, value, pool,
                   [&](int64_t index) { return config.initializer_range * stream.Normal(index); });
        break;
      case Parameter::Kind::kNorm: {
        const double gain =
            parameter.name.ends_with("post_norm") ? kPostNormGain : NeutralGain(config, parameter);
        context.Run(FillOp{.output = value, .value = gain - GainOffset(config, parameter)});
        break;
      }
      case Parameter::Kind::kScale:
        context.Run(FillOp{.output = value, .value = 1});
        break;
      case Parameter::Kind::kRate:  // Some heads then remember one token, and some hundreds.
        FillRandom(context, value, pool,
                   [&](int64_t index) { return 3 * stream.Uniform(index) - 2.5; });
        break;
      case Parameter::Kind::kFilter:
      case Parameter::Kind::kLoraA:  // As in PEFT.
        FillRandom(context, value, pool, [&](int64_t index) {
          return (2 * stream.Uniform(index) - 1) / std::sqrt(value.cols);
        });
        break;
      case Parameter::Kind::kBias:
      case Parameter::Kind::kScore:
      case Parameter::Kind::kLoraB:  // So a new adapter changes nothing.
        context.Run(FillOp{.output = value});
    }
  }
}

}  // namespace lapidary
