#include "backprop/formats/gguf_folder.h"
#include "evals/generation/continuation.h"
#include "train/api/lapidary.h"
#include "train/api/runtime.h"
#include "train/run/finetune.h"
#include "train/run/pretrain.h"
#include "train/run/run_comparison.h"
#include "train/watch/progress.h"
#include "util/log.h"

namespace lapidary {
namespace {

// Preferences and rewards have no loss of tokens by which to refuse a spoilt model.
void WarnUnlessBetter(const TrainResult& result) {
  if (result.val_figures_before.empty()) return;
  const bool is_worse =
      result.val_loss ? result.val_loss > result.val_loss_before
                      : result.val_figures.at("reward") < result.val_figures_before.at("reward");
  if (is_worse) {
    Log("warning: the model validates worse than it did before training: start again in a new "
        "--out, with a lower --lr or more data");
  }
}

// Logs how the run ended.
TrainResult Conclude(const RunResult& run, const std::filesystem::path& out, double seconds) {
  TrainResult result = {.out = out, .finished = run.finished, .steps = run.steps_done};
  if (!run.finished) {
    Log("stopped after step {}, which is saved: the same command resumes{}", run.steps_done,
        HoldsModel(out) ? "" : Format(", and {} serves as --model", out.string()));
    return result;
  }

  result.model_step = run.chosen_step;
  result.val_bits_per_byte = run.validation_bits_per_byte;
  if (run.before.validation) result.val_loss_before = run.before.validation->loss();
  result.val_figures_before = run.before.figures;
  result.val_figures = run.last.figures;
  result.task_before = run.before.task;
  if (run.before.task) result.task_accuracy_before = run.before.task->value();
  if (run.steps_done < run.planned_steps)
    Log("stopped early, after {} of {} steps", run.steps_done, run.planned_steps);
  if (run.chosen_step != run.steps_done) {
    Log("the model is that of step {}, which validated best; --keep-last gives that of step {}",
        run.chosen_step, run.steps_done);
  }
  if (run.last.validation) {
    result.val_loss = run.last.validation->loss();
    Log("validation loss {:.4f}{}", *result.val_loss,
        result.val_bits_per_byte ? Format(", {:.3f} bits per byte", *result.val_bits_per_byte)
                                 : "");
  }
  if (!result.val_figures.empty()) {
    Log("validation {}", DescribeWatched(result.val_figures));
    WarnUnlessBetter(result);
  }
  if (run.last.task) {
    result.task_accuracy = run.last.task->value();
    result.task = run.last.task;
    Log("task {}, on {} questions", run.last.task->Describe(), run.last.task->count);
  }
  if (run.saved) {
    Log("saved the model in {} after {}", out.string(), FormatDuration(seconds));
  } else {
    Log("this run had already finished: its model is in {}", out.string());
  }
  return result;
}

// The model is saved by now, so a failure is not the run's.
void ReportSample(const Runtime& runtime, const TrainOptions& options) {
  if (StopRequested() || !std::filesystem::exists(options.out / "tokenizer.json")) return;
  if (!options.save_samples && MayHoldLog(options.out)) return;  // It may quote the data.
  Log("a sample:");
  try {
    SampleText(*runtime.backend, runtime.dtype, ModelSource::Find(options.out),
               {.seed = options.hyperparameters.seed}, ReportText);
    ReportText("\n");
  } catch (const Error& error) {
    Log("there is no sample, since {}", error.what());
  }
}

// An adapter goes on over its base as that was compressed, unless this run began otherwise.
std::optional<DType> ChooseBaseDType(const FinetuneOptions& options) {
  if (options.base_dtype) return IsBlock(*options.base_dtype) ? options.base_dtype : std::nullopt;
  if (options.lora.rank.value_or(0) > 0 && IsQuantizedGguf(options.model))
    return kQuantizedGgufDType;
  const std::optional<DType> trained = ReadRunFacts(options.model).base_dtype;
  const bool resumes = !ListCheckpoints(options.out / kCheckpointsFolder).empty();
  return trained && resumes ? ReadRunFacts(options.out).base_dtype : trained;
}

}  // namespace

TrainResult Train(TrainOptions options, const Callbacks& callbacks) {
  const CommandClock clock = StartClock();
  return RunOnRanks(options, callbacks, [&](ProcessGroup& ranks) {
    Runtime runtime(options, ranks);
    const RunResult run =
        Pretrain(*runtime.backend, runtime.pool, options, runtime.communicators(), clock);
    TrainResult result = Conclude(run, options.out, clock());
    ranks.OnMainRank([&] {
      if (result.finished && callbacks.on_text) ReportSample(runtime, options);
    });
    return result;
  });
}

TrainResult Finetune(FinetuneOptions options, const Callbacks& callbacks) {
  const CommandClock clock = StartClock();
  return RunOnRanks(options, callbacks, [&](ProcessGroup& ranks) {
    options.base_dtype = ChooseBaseDType(options);
    options.memory.pretrained = true;
    Runtime runtime(options, ranks);
    const RunResult run =
        Finetune(*runtime.backend, runtime.pool, options, runtime.communicators(), clock);
    return Conclude(run, options.out, clock());
  });
}

bool IsMainProcess() { return Launch::Find().rank == 0; }

CompareResult Compare(CompareOptions options, const Callbacks& callbacks) {
  return RunAlone(options, callbacks, [&] {
    CompareResult result;
    result.runs = CompareRuns(options.runs);
    if (options.out) DrawRuns(result.runs, *options.out);
    if (result.runs.front()["options"].contains(kDataRequest))
      Log("the runs have other data or another split, so their losses may not be comparable");
    return result;
  });
}

}  // namespace lapidary
