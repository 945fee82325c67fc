#include "train/run/hyperparameters.h"

#include <algorithm>
#include <cmath>

#include "util/integer.h"
#include "util/io/json.h"

namespace lapidary {
namespace {

template <typename AnyHyperparameters, typename Visit>
void ForEachField(AnyHyperparameters& hyperparameters, const Visit& visit) {
  visit("batch_size", hyperparameters.batch_size);
  visit("steps", hyperparameters.steps);
  visit("warmup_steps", hyperparameters.warmup_steps);
  visit("lr", hyperparameters.lr);
  visit("weight_decay", hyperparameters.weight_decay);
  visit("grad_clip", hyperparameters.grad_clip);
  visit("dropout", hyperparameters.dropout);
  visit("schedule", hyperparameters.schedule);
  visit("optimizer", hyperparameters.optimizer);
  visit("seed", hyperparameters.seed);
}

bool UsesSgd(const HyperparameterOptions& options) {
  return options.optimizer.rule == OptimizerOptions::Rule::kSgd;
}

void SetLength(Hyperparameters& hyperparameters, const HyperparameterOptions& options,
               const Epoch& epoch, double default_epochs) {
  const auto steps_per_epoch =
      static_cast<double>(DivideRoundingUp(epoch.examples, hyperparameters.batch_size));
  hyperparameters.steps = options.steps.value_or(std::max<int64_t>(
      1, std::llround(options.epochs.value_or(default_epochs) * steps_per_epoch)));
  hyperparameters.warmup_steps =
      options.warmup_steps.value_or(std::min<int64_t>(hyperparameters.steps / 20, 1000));
}

// All but the rate and the decay, given the defaults for the rest.
Hyperparameters ChooseLength(const HyperparameterOptions& options, const Epoch& epoch,
                             double batch_size, double epochs, const char* schedule) {
  Hyperparameters hyperparameters = {.grad_clip = options.grad_clip.value_or(1),
                                     .dropout = options.dropout.value_or(0),
                                     .schedule = options.schedule.value_or(schedule),
                                     .optimizer = std::string(Name(options.optimizer.rule)),
                                     .seed = options.seed};
  hyperparameters.batch_size =
      std::clamp<int64_t>(options.batch_size.value_or(std::llround(batch_size)), 1, epoch.examples);
  SetLength(hyperparameters, options, epoch, epochs);
  return hyperparameters;
}

}  // namespace

void to_json(Json& json, const Hyperparameters& hyperparameters) {
  ForEachField(hyperparameters, [&](const char* name, const auto& field) { json[name] = field; });
}

void from_json(const Json& json, Hyperparameters& hyperparameters) {
  ForEachField(hyperparameters,
               [&](const char* name, auto& field) { json.at(name).get_to(field); });
}

SizeDefaults ChooseSizeDefaults(int64_t text_bytes) {
  if (text_bytes < 4'000'000) {
    return {.preset = "nano", .vocab_size = 1024, .seq_len = 256, .step_tokens = 2048};
  }
  if (text_bytes < 16'000'000) {
    return {.preset = "micro", .vocab_size = 2048, .seq_len = 256, .step_tokens = 4096};
  }
  if (text_bytes < 800'000'000) {
    return {.preset = "gemma-7m", .vocab_size = 4096, .seq_len = 512, .step_tokens = 16384};
  }
  if (text_bytes < 4'000'000'000) {
    return {.preset = "gemma-30m", .vocab_size = 8192, .seq_len = 1024, .step_tokens = 65536};
  }
  return {.preset = "gemma-100m", .vocab_size = 32768, .seq_len = 2048, .step_tokens = 262144};
}

Hyperparameters ChooseHyperparameters(const HyperparameterOptions& options,
                                      const SizeDefaults& size_defaults, const ModelConfig& config,
                                      const Epoch& epoch) {
  const auto tokens = static_cast<double>(epoch.scored_tokens);
  const auto examples = static_cast<double>(epoch.examples);
  // A tiny corpus gets small batches, so that an epoch still has some tens of steps.
  const double step_tokens = std::min(static_cast<double>(size_defaults.step_tokens), tokens / 50);
  // A small corpus is read several times; from 50M tokens, once.
  const double epochs = std::clamp(std::round(std::sqrt(5e7 / tokens)), 1.0, 5.0);
  Hyperparameters hyperparameters =
      ChooseLength(options, epoch, step_tokens * examples / tokens, epochs, "wsd");

  // Muon's steps are sized like AdamW's, so the same rate and decay serve both.
  const double adamw_lr = 0.4 / static_cast<double>(std::max<int64_t>(config.width, 128));
  hyperparameters.lr = options.lr.value_or(UsesSgd(options) ? 0.1 : adamw_lr);
  // The more often the data is seen, the more decay it takes to keep it from being memorised.
  const double passes =
      static_cast<double>(hyperparameters.steps) /
      static_cast<double>(DivideRoundingUp(epoch.examples, hyperparameters.batch_size));
  const double adamw_decay = std::clamp(0.2 * passes, 0.1, 1.0);
  hyperparameters.weight_decay = options.weight_decay.value_or(UsesSgd(options) ? 0 : adamw_decay);
  return hyperparameters;
}

Hyperparameters ChooseFinetuningHyperparameters(const HyperparameterOptions& options,
                                                const ModelConfig& config, bool with_lora,
                                                const Epoch& epoch) {
  // Few examples need small batches and several passes to make enough steps.
  const double root = std::sqrt(epoch.examples);
  Hyperparameters hyperparameters =
      ChooseLength(options, epoch, std::min(root / 6, 128.0),
                   std::clamp(std::round(100 / root), 1.0, 3.0), "linear");
  // Adam moves every element alike, so a layer's output moves in proportion to its width.
  const double adamw_lr =
      (with_lora ? 0.5 : 0.05) / static_cast<double>(std::max<int64_t>(config.width, 64));
  hyperparameters.lr = options.lr.value_or(UsesSgd(options) ? 0.01 : adamw_lr);
  hyperparameters.weight_decay = options.weight_decay.value_or(0);
  return hyperparameters;
}

Hyperparameters WithAskedLength(Hyperparameters hyperparameters, HyperparameterOptions options,
                                const Epoch& epoch, int64_t least_steps) {
  if (!options.steps && !options.epochs && hyperparameters.steps < least_steps)
    options.steps = least_steps;
  if (options.steps || options.epochs) SetLength(hyperparameters, options, epoch, 0);
  return hyperparameters;
}

}  // namespace lapidary
