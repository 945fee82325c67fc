#include "backprop/presets.h"
#include "train/bench/benchmark.h"
#include "train/cli/commands.h"
#include "train/cli/run_options.h"
#include "train/run/agreement.h"
#include "util/io/json.h"
#include "util/log.h"

namespace lapidary {

int BenchCommand(Parser& parser, Arguments arguments) {
  std::optional<std::string> arch;
  int64_t batch_size = 8;
  int64_t steps = 5;
  bool profile = false;
  MemoryOptions memory;
  LoraOptions lora;
  HyperparameterOptions hyperparameters;
  std::optional<DType> base_dtype;
  AddArchOption(parser, arch, "Default: gemma-7m");
  parser.Integer("--batch-size", batch_size, kBatchSizeRange, "Examples in a step. Default: 8");
  parser.Integer("--steps", steps, kStepsRange, "Timed steps, after one to warm up. Default: 5");
  parser.Flag("--profile", profile,
              "Also time each op of one step, beside the least it could take");
  AddOptimizerOptions(parser, hyperparameters);
  AddBaseDTypeOption(parser, base_dtype, /*has_model=*/false);
  AddLoraOptions(parser, lora);
  AddMemoryOptions(parser, memory);
  SharedOptions shared(parser);
  AddRankOptions(parser, shared);
  parser.Text("--cpu-target", shared.cpu_target, "NAME",
              "An instruction set, such as AVX2. Default: the CPU's best");
  if (!parser.Parse(arguments)) return 0;

  Runtime runtime(shared);
  const ModelConfig config = LoadArchitecture(arch.value_or("gemma-7m"));
  const StepShape shape = {.config = config,
                           .lora = lora.Resolve(config.family),
                           .dtype = runtime.dtype,
                           .base_dtype = base_dtype,
                           .rule = Optimizer::ParseRule(hyperparameters.optimizer),
                           .quantized_state = hyperparameters.optimizer_bits == 8,
                           .seq_len = shared.seq_len.value_or(256),
                           .rank_info = runtime.ranks.rank_info()};
  RequireAgreement(runtime.ranks,
                   {{"--arch", {{"parameters", Model::CountParameters(shape.config, shape.lora)}}},
                    {"--batch-size", batch_size},
                    {"--seq-len", shape.seq_len},
                    {"--steps", steps},
                    {"--seed", shared.seed},
                    {"--optimizer", hyperparameters.optimizer},
                    {"--dtype", Name(shape.dtype)},
                    {"--profile", profile}});
  const MemoryPlan plan = ChooseMemoryPlan(*runtime.backend, shape, batch_size, memory);
  const std::string device = runtime.backend->Traits().description;
  Log("model    {} parameters, {} x {} tokens", FormatCount(Model::CountParameters(shape.config)),
      batch_size, shape.seq_len);
  Log("device   {}, {}", device, Name(runtime.dtype));
  if (shape.rank_info.ranks > 1) Log("ranks    {}", shape.rank_info.ranks);
  Log("memory   {}", plan.Describe());

  const BenchmarkResult result = RunBenchmark(*runtime.backend, runtime.pool, plan, batch_size,
                                              steps, shared.seed, runtime.communicators());
  const double fraction = result.flops / result.peak_flops;
  Json json = {{"tokens_per_second", result.tokens_per_second},
               {"peak_memory_bytes", result.peak_memory_bytes},
               {"fraction_of_peak", fraction},
               {"peak_flops", result.peak_flops},
               {"device", device},
               {"ranks", shape.rank_info.ranks},
               {"dtype", Name(runtime.dtype)}};
  std::string text =
      Format("{:.1f} tokens/s, {:.0f}% of the measured peak of {:.0f} GFLOP/s, in {}\n",
             result.tokens_per_second, 100 * fraction, result.peak_flops / 1e9,
             FormatBytes(result.peak_memory_bytes));
  if (profile) {
    text += Format("\n{:<36}{:>6}{:>11}{:>11}\n", "op", "calls", "ms", "floor ms");
    for (const auto& [name, calls, seconds, floor] :
         ProfileStep(*runtime.backend, runtime.pool, plan, batch_size, result.peak_flops,
                     runtime.communicators())) {
      text += Format("{:<36}{:>6}{:>11.3f}{:>11.3f}\n", name, calls, 1e3 * seconds, 1e3 * floor);
      json["ops"].push_back(
          {{"name", name}, {"calls", calls}, {"seconds", seconds}, {"floor_seconds", floor}});
    }
  }
  Print(shared.json ? ToJsonLine(json) : text);
  return 0;
}

}  // namespace lapidary
