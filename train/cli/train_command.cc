#include <algorithm>
#include <atomic>
#include <csignal>

#include "evals/continuation.h"
#include "train/cli/commands.h"
#include "train/cli/data_options.h"
#include "train/cli/shared_options.h"
#include "train/pretrain.h"
#include "util/error.h"
#include "util/io/json.h"
#include "util/log.h"
#include "util/stopwatch.h"
#include "util/text/tokenizer_training.h"

namespace lapidary {
namespace {

std::atomic<int> stop_signal = 0;

// From the first call on, a stop signal is noted instead of ending the process. A second one ends
// it. Before the first step there is nothing to save, so signals keep their usual effect.
bool StopWasRequested(int64_t /*steps_done*/) {
  [[maybe_unused]] static const bool installed = [] {
    struct sigaction action{};
    action.sa_handler = [](int signal) { stop_signal = signal; };
    action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
    for (const int signal : {SIGINT, SIGTERM, SIGUSR1}) sigaction(signal, &action, nullptr);
    return true;
  }();
  return stop_signal != 0;
}

void AddDataAndModelOptions(Parser& parser, PretrainOptions& options) {
  AddDataOptions(parser, options.data);
  parser.Text("--out", options.out, "DIR", "Where the model goes. The same command resumes there");
  parser.Required("--out");
  AddValidationOptions(parser, options.data);
  AddArchOption(parser, options.arch, "Default: by the size of the data");
  parser.Text("--tokenizer", options.tokenizer, "DIR",
              "A folder with a tokenizer.json. Default: one is trained on the data");
  parser.Integer("--vocab-size", options.vocab_size, {.min = 1, .max = kMaxVocabSize},
                 "Of the tokenizer to train. Default: by the size of the data");
  parser.Exclusive("--tokenizer", "--vocab-size");
}

void AddRecipeOptions(Parser& parser, RecipeOptions& recipe) {
  parser.Integer("--steps", recipe.steps, kStepsRange, "Optimizer steps");
  parser.Real("--epochs", recipe.epochs, {.min = 1e-6, .max = 1e6},
              "Passes over the data. Default: several of a small corpus, one of a large");
  parser.Exclusive("--steps", "--epochs");
  parser.Integer("--batch-size", recipe.batch_size, kBatchSizeRange,
                 "Examples (records, or windows of text) in a step");
  parser.Choice("--optimizer", recipe.optimizer, {{"adamw", "adamw"}, {"sgd", "sgd"}},
                "Default: adamw");
  parser.Real("--lr", recipe.lr, {.min = 0, .max = 1e6},
              "The peak learning rate. Default: by the model's width");
  parser.Choice(
      "--schedule", recipe.schedule,
      {{"constant", "constant"}, {"linear", "linear"}, {"cosine", "cosine"}, {"wsd", "wsd"}},
      "The rate after the warm-up. Default: wsd, constant and then falling");
  parser.Integer("--warmup-steps", recipe.warmup_steps, {.min = 0, .max = kStepsRange.max},
                 "Default: a twentieth of the steps");
  parser.Real("--weight-decay", recipe.weight_decay, {.min = 0, .max = 1e3},
              "Decoupled, and not applied to norms");
  parser.Real("--grad-clip", recipe.grad_clip, {.min = 0, .max = 1e12},
              "The largest gradient norm; 0 for no limit. Default: 1");
}

void AddOutputOptions(Parser& parser, PretrainOptions& options) {
  parser.Integer("--save-every", options.loop.save_every, {.min = 0, .max = kStepsRange.max},
                 "Steps between checkpoints; 0 for only at the end. Default: five minutes");
  parser.Integer("--eval-every", options.loop.eval_every, {.min = 0, .max = kStepsRange.max},
                 "Steps between validations; 0 for only at the end. Default: a fifth of the run");
  parser.Choice("--save-dtype", options.save_dtype,
                {{"fp32", DType::kF32}, {"bf16", DType::kBF16}, {"fp16", DType::kF16}},
                "The type of the final model's weights. Default: fp32");
}

}  // namespace

int TrainCommand(Parser& parser, Arguments arguments) {
  PretrainOptions options;
  AddDataAndModelOptions(parser, options);
  AddRecipeOptions(parser, options.recipe);
  AddOutputOptions(parser, options);
  AddMemoryOptions(parser, options.memory);
  SharedOptions shared(parser);
  if (!parser.Parse(arguments)) return 0;
  Require<UsageError>(!options.out.empty(), "--out is empty: name a folder");
  options.dtype = shared.dtype;
  options.recipe.seed = shared.seed;
  options.recipe.seq_len = shared.seq_len;
  options.loop.should_stop = StopWasRequested;

  const Stopwatch stopwatch;
  Runtime runtime(shared);
  const PretrainResult result = Pretrain(*runtime.backend, runtime.pool, options);
  if (!result.finished) {
    Log("stopped after step {}, which is saved: the same command resumes", result.steps_done);
    return 128 + stop_signal;
  }

  Json summary = {{"out", options.out.string()}, {"steps", result.steps_done}};
  if (result.validation) {
    std::string line = Format("validation loss {:.4f}", result.validation->loss());
    summary["val_loss"] = result.validation->loss();
    if (result.validation_bits_per_byte) {
      line += Format(", {:.3f} bits per byte", *result.validation_bits_per_byte);
      summary["val_bits_per_byte"] = *result.validation_bits_per_byte;
    }
    Log("{}", line);
  }
  if (result.saved) {
    Log("saved the model in {} after {}", options.out.string(),
        FormatDuration(stopwatch.Seconds()));
  } else {
    Log("this run had already finished: its model is in {}", options.out.string());
  }
  if (shared.json) {
    Print(ToJsonLine(summary));
  } else if (result.has_tokenizer) {
    Log("a sample:");
    ContinueText(*runtime.backend, runtime.dtype, options.out, {.seed = shared.seed}, Print);
    Print("\n");
  }
  return 0;
}

}  // namespace lapidary
