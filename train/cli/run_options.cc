#include "train/cli/run_options.h"

#include <algorithm>
#include <csignal>

#include "train/cli/chat_template_options.h"
#include "train/cli/data_options.h"
#include "train/cli/decoding_options.h"
#include "train/cli/stop_signals.h"
#include "util/error.h"
#include "util/log.h"

namespace lapidary {
namespace {

void AddHyperparameterOptions(Parser& parser, HyperparameterOptions& hyperparameters) {
  parser.Integer("--steps", hyperparameters.steps, kStepsRange, "Optimizer steps");
  parser.Real("--epochs", hyperparameters.epochs, {.min = 1e-6, .max = 1e6},
              "Passes over the data. Default: several of a small corpus, one of a large");
  parser.Exclusive("--steps", "--epochs");
  parser.Integer("--batch-size", hyperparameters.batch_size, kBatchSizeRange,
                 "Examples (records, or windows of text) in a step");
  AddOptimizerOptions(parser, hyperparameters);
  parser.Real("--lr", hyperparameters.lr, {.min = 0, .max = 1e6},
              "The peak learning rate. Default: by the model's width");
  parser.Choice(
      "--schedule", hyperparameters.schedule,
      {{"constant", "constant"}, {"linear", "linear"}, {"cosine", "cosine"}, {"wsd", "wsd"}},
      "The rate after the warm-up. Default: wsd (constant, then falling); linear to fine-tune");
  parser.Integer("--warmup-steps", hyperparameters.warmup_steps, {.min = 0, .max = kStepsRange.max},
                 "Default: a twentieth of the steps");
  parser.Real("--weight-decay", hyperparameters.weight_decay, {.min = 0, .max = 1e3},
              "Decoupled, and not applied to norms");
  parser.Real("--dropout", hyperparameters.dropout, {.min = 0, .max = 0.99},
              "On the embedding and each branch. Default: 0");
  parser.Real("--grad-clip", hyperparameters.grad_clip, {.min = 0, .max = 1e12},
              "The largest gradient norm; 0 for no limit. Default: 1");
}

void AddOutputOptions(Parser& parser, RunOptions& options) {
  parser.Integer("--save-every", options.loop.save_every, {.min = 0, .max = kStepsRange.max},
                 "Steps between checkpoints; 0 for only at the end. Default: five minutes");
  parser.Integer("--eval-every", options.loop.eval_every, {.min = 0, .max = kStepsRange.max},
                 "Steps between validations; 0 for only at the end. Default: a fifth of the run");
  parser.Integer("--early-stopping", options.loop.early_stopping, {.min = 1, .max = 1000},
                 "End the run after this many validations in a row without a new best");
  parser.Flag("--keep-last", options.keeps_last,
              "Save the last model, rather than the one with the lowest validation loss");
  parser.Flag("--save-samples", options.saves_samples,
              "Keep a sample from each validation in the report. It can give records away");
  parser.Flag("--keep-cache", options.keeps_cache,
              "Keep the data's tokens in --out after the run, to give it more steps sooner");
  parser.Choice("--save-dtype", options.save_dtype,
                {{"fp32", DType::kF32}, {"bf16", DType::kBF16}, {"fp16", DType::kF16}},
                "The type of the final model's weights. Default: fp32");
}

}  // namespace

void AddRunOptions(Parser& parser, RunOptions& options) {
  AddDataOptions(parser, options.data);
  parser.Text("--out", options.out, "DIR", "Where the model goes. The same command resumes there");
  parser.Required("--out");
  AddChatTemplateOptions(parser, options.chat_template);
  AddValidationOptions(parser, options.data);
  parser.Paths("--task-data", options.task.data, "Questions to ask whenever the run is validated");
  AddTaskOptions(parser, options.task, "--task-");
  AddHyperparameterOptions(parser, options.hyperparameters);
  AddOutputOptions(parser, options);
  AddMemoryOptions(parser, options.memory);
}

void AddOptimizerOptions(Parser& parser, HyperparameterOptions& hyperparameters) {
  parser.Choice("--optimizer", hyperparameters.optimizer,
                {{"adamw", "adamw"}, {"muon", "muon"}, {"sgd", "sgd"}},
                "Default: " + hyperparameters.optimizer);
  parser.Choice("--optimizer-bits", hyperparameters.optimizer_bits, {{"32", 32}, {"8", 8}},
                "For each element of the optimizer's moments. Default: 32");
}

void AddLoraOptions(Parser& parser, LoraOptions& options) {
  parser.Integer("--lora-rank", options.rank, {.min = 0, .max = LoraConfig::kMaxRank},
                 "Train only low-rank adapters, of this rank. Default: every weight is trained");
  parser.Real("--lora-alpha", options.alpha, {.min = 1e-6, .max = 1e6},
              "Adapters are scaled by alpha / rank. Default: 32");
  parser.Real("--lora-dropout", options.dropout, {.min = 0, .max = 0.99},
              "Dropout on the adapters' input. Default: 0");
  parser.Words("--lora-targets", options.targets,
               "The layers to adapt, such as q_proj v_proj. Default: all linear layers");
}

void CompleteRunOptions(const SharedOptions& shared, const std::string& command,
                        std::span<const std::string> arguments, RunOptions& options) {
  Require<UsageError>(!options.out.empty(), "--out is empty: name a folder");
  options.command = {command};
  options.command.insert(options.command.end(), arguments.begin(), arguments.end());
  options.dtype = shared.dtype;
  options.hyperparameters.seed = shared.seed;
  options.hyperparameters.seq_len = shared.seq_len;
  // Before the first step there is nothing to save, so signals keep their usual effect.
  options.loop.should_stop = [](int64_t /*steps_done*/) {
    CatchStopSignals();
    return false;
  };
  options.loop.is_interrupted = [] { return StopSignal() != 0; };
  std::signal(SIGPIPE, SIG_IGN);  // The run matters more than whoever was reading its log.
}

int ReportRun(const RunResult& result, const RunOptions& options, const SharedOptions& shared,
              ProcessGroup& ranks, double seconds) {
  if (!result.finished) {
    Log("stopped after step {}, which is saved: the same command resumes{}", result.steps_done,
        HoldsModel(options.out) ? "" : Format(", and {} serves as --model", options.out.string()));
    return 128 + std::ranges::max(ranks.AllGather(StopSignal()));
  }

  Json summary = {{"out", options.out.string()},
                  {"steps", result.steps_done},
                  {"model_step", result.chosen_step}};
  if (result.before.validation) summary["val_loss_before"] = result.before.validation->loss();
  if (result.before.task) summary["task_accuracy_before"] = result.before.task->value();
  if (result.steps_done < result.planned_steps)
    Log("stopped early, after {} of {} steps", result.steps_done, result.planned_steps);
  if (result.chosen_step != result.steps_done) {
    Log("the model is that of step {}, which validated best; --keep-last gives that of step {}",
        result.chosen_step, result.steps_done);
  }
  if (result.last.validation) {
    std::string line = Format("validation loss {:.4f}", result.last.validation->loss());
    summary["val_loss"] = result.last.validation->loss();
    if (result.validation_bits_per_byte) {
      line += Format(", {:.3f} bits per byte", *result.validation_bits_per_byte);
      summary["val_bits_per_byte"] = *result.validation_bits_per_byte;
    }
    Log("{}", line);
  }
  if (result.last.task) {
    Log("task accuracy {:.4f}, on {} questions", result.last.task->value(),
        result.last.task->count);
    summary["task_accuracy"] = result.last.task->value();
  }
  if (result.saved) {
    Log("saved the model in {} after {}", options.out.string(), FormatDuration(seconds));
  } else {
    Log("this run had already finished: its model is in {}", options.out.string());
  }
  if (shared.json) Print(ToJsonLine(summary));
  return 0;
}

}  // namespace lapidary
