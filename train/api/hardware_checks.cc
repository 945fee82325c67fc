#include "backprop/gradient_check.h"
#include "ops/reference/backend.h"
#include "train/api/lapidary.h"
#include "train/api/runtime.h"
#include "train/bench/benchmark.h"
#include "train/run/finetune.h"
#include "util/log.h"

namespace lapidary {
namespace {

GradCheckResult CheckGradients(const GradCheckOptions& options) {
  Require<UsageError>(!options.label_type || !options.objective,
                      "--label-type and --objective cannot be given together");
  const Runtime runtime(options);
  const std::string device_check =
      Format("{}, {}, against the fp64 reference", runtime.backend->Traits().description,
             Name(runtime.dtype));
  GradCheckResult result;
  const auto add = [&](GradCheckResult::Check check, const std::vector<TensorError>& errors) {
    ThrowIfStopped();
    result.passed = result.passed && AllWithin(errors, check.tolerance);
    for (const auto& [name, error] : errors) check.errors.push_back({name, error});
    result.checks.push_back(std::move(check));
  };

  const std::vector<std::string> generations = {"nano-gemma1", "nano-gemma2",  "nano",
                                                "nano-gemma4", "nano-qwen3.5", "nano-lfm2"};
  for (const std::string& arch : options.arch ? std::vector{*options.arch} : generations) {
    ModelConfig config = Miniature(LoadArchitecture(arch));
    if (options.label_type) {
      config.classifier.kind = *options.label_type;
      config.classifier.labels.resize(options.label_type == ClassifierKind::kNumber ? 1 : 5);
    }
    const std::shared_ptr<const Objective> objective =
        options.distill ? DistillationToCheck(config)
                        : ObjectiveToCheck(options.objective.value_or(ObjectiveKind::kSft), config);
    const LoraConfig lora =
        WithSomeRows(Miniature(ResolveLora(options.lora, config.family)), config);
    Log("{}: checking a miniature with {} layers of width {} and heads of {}", arch,
        config.layers.size(), config.width, config.layers[0].head_size);
    add({arch, "the fp64 reference against finite differences", kFiniteDifferenceTolerance},
        CheckAgainstFiniteDifferences(config, *MakeReferenceBackend(), options.seed, lora, 0,
                                      *objective));
    add({arch, device_check, DeviceTolerance(runtime.dtype)},
        CheckAgainstReference(config, *runtime.backend, runtime.dtype, options.seed, lora, 0, {},
                              *objective));
  }
  return result;
}

BenchResult TimeSteps(const BenchOptions& options, ProcessGroup& ranks) {
  Runtime runtime(options, ranks, options.cpu_target);
  Backend& backend = *runtime.backend;
  StepShape shape;
  shape.config = LoadArchitecture(options.arch);
  shape.config.classifier = {};
  shape.lora = ResolveLora(options.lora, shape.config.family);
  shape.dtype = runtime.dtype;
  if (options.base_dtype && IsBlock(*options.base_dtype)) shape.base_dtype = options.base_dtype;
  shape.optimizer = options.optimizer;
  shape.seq_len = options.seq_len;
  shape.rank_info = ranks.rank_info();
  RequireAgreement(
      ranks, {{"--arch", {{"parameters", Model::CountParameters(shape.config, shape.lora)}}}});
  const MemoryPlan plan = ChooseMemoryPlan(backend, shape, options.batch_size, options.memory);
  Log("model    {} parameters, {} x {} tokens", FormatCount(Model::CountParameters(shape.config)),
      options.batch_size, shape.seq_len);
  Log("device   {}, {}", backend.Traits().description, Name(runtime.dtype));
  if (shape.rank_info.ranks > 1) Log("ranks    {}", shape.rank_info.ranks);
  Log("memory   {}", plan.Describe());

  const BenchmarkResult timed = RunBenchmark(backend, runtime.pool, plan, options.batch_size,
                                             options.steps, options.seed, runtime.communicators());
  BenchResult result = {.tokens_per_second = timed.tokens_per_second,
                        .peak_memory_bytes = timed.peak_memory_bytes,
                        .fraction_of_peak = timed.flops / timed.peak_flops,
                        .peak_flops = timed.peak_flops,
                        .device = backend.Traits().description,
                        .ranks = shape.rank_info.ranks,
                        .dtype = runtime.dtype};
  if (!options.profile) return result;
  for (const auto& [name, calls, seconds, floor] :
       ProfileStep(backend, runtime.pool, plan, options.batch_size, timed.peak_flops,
                   runtime.communicators()))
    result.ops.push_back({name, calls, seconds, floor});
  return result;
}

}  // namespace

GradCheckResult GradCheck(GradCheckOptions options, const Callbacks& callbacks) {
  return RunAlone(options, callbacks, [&] { return CheckGradients(options); });
}

BenchResult Bench(BenchOptions options, const Callbacks& callbacks) {
  return RunOnRanks(options, callbacks,
                    [&](ProcessGroup& ranks) { return TimeSteps(options, ranks); });
}

}  // namespace lapidary
