#include "backprop/gradient_check.h"
#include "backprop/presets.h"
#include "ops/reference/backend.h"
#include "train/cli/commands.h"
#include "train/cli/run_options.h"
#include "util/io/json.h"
#include "util/log.h"

namespace lapidary {

int GradcheckCommand(Parser& parser, Arguments arguments) {
  std::optional<std::string> arch;
  AddArchOption(parser, arch, "Default: a model of each Gemma generation");
  LoraOptions lora_options;
  AddLoraOptions(parser, lora_options);
  SharedOptions shared(parser);
  if (!parser.Parse(arguments)) return 0;

  const Runtime runtime(shared);
  const std::string device_check =
      Format("{}, {}, against the fp64 reference", runtime.backend->Traits().description,
             Name(runtime.dtype));
  bool passed = true;
  Json checks = Json::array();
  const auto report = [&](const std::string& model, const std::string& check, double tolerance,
                          const std::vector<TensorError>& errors) {
    passed = passed && AllWithin(errors, tolerance);
    std::string text = Format("{}: {} (tolerance {:g})\n", model, check, tolerance);
    Json tensors = Json::object();
    for (const auto& [name, error] : errors) {
      text += Format("  {:<40}{:>9.1e}  {}\n", name, error, error <= tolerance ? "ok" : "FAILED");
      tensors[name] = error;
    }
    checks.push_back(
        {{"arch", model}, {"check", check}, {"tolerance", tolerance}, {"errors", tensors}});
    if (!shared.json) Print(text + '\n');
  };

  const std::vector<std::string> models =
      arch ? std::vector{*arch} : std::vector<std::string>{"nano-gemma1", "nano-gemma2", "nano"};
  for (const std::string& model : models) {
    const ModelConfig config = Miniature(LoadArchitecture(model));
    const LoraConfig lora = WithSomeRows(Miniature(lora_options.Resolve(config.family)), config);
    Log("{}: checking a miniature with {} layers of width {} and heads of {}", model,
        config.layers.size(), config.width, config.layers[0].head_size);
    report(model, "the fp64 reference against finite differences", kFiniteDifferenceTolerance,
           CheckAgainstFiniteDifferences(config, *MakeReferenceBackend(), shared.seed, lora));
    report(model, device_check, DeviceTolerance(runtime.dtype),
           CheckAgainstReference(config, *runtime.backend, runtime.dtype, shared.seed, lora));
  }
  if (shared.json) {
    Print(ToJsonLine({{"passed", passed}, {"checks", checks}}));
  } else {
    Print(passed ? "All gradients agree.\n" : "Some gradients are wrong: see FAILED above.\n");
  }
  return passed ? 0 : 1;
}

}  // namespace lapidary
