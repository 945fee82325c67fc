#include "train/step/device_check.h"

#include "backprop/gradient_check.h"
#include "util/error.h"

namespace lapidary {

void RequireAgreementWithCpu(const ModelConfig& config, const LoraConfig& lora, Backend& device,
                             DType dtype, std::optional<DType> base_dtype) {
  // Odd sizes take the kernels' general paths, and round ones their fast paths.
  ModelConfig odd = Miniature(config);
  odd.query_scalar =
      static_cast<double>(odd.layers[0].head_size);  // Sharp scores magnify rounding.
  ModelConfig round = odd;
  round.vocab_size = 256;
  round.width = 64;
  for (LayerConfig& layer : round.layers) {
    layer.window *= 8;
    layer.feed_forward_size = 128;
  }

  const double tolerance = DeviceTolerance(dtype);
  for (const ModelConfig& model : {round, odd}) {
    const LoraConfig adapters =
        lora.has_rows() ? WithSomeRows(Miniature(lora), model) : Miniature(lora);
    for (const auto& [name, error] : CheckAgainstReference(
             model, device, dtype, 0, adapters, 0, model == round ? base_dtype : std::nullopt)) {
      Require(error <= tolerance,
              "{} computes a small test model wrongly: {} differs from the CPU's by {:.1e}, where "
              "{:g} is allowed. Train with --device cpu, and see lapidary gradcheck --device cuda",
              device.Traits().description, name, error, tolerance);
    }
  }
}

}  // namespace lapidary
