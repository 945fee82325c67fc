#include "train/run/hyperparameters.h"

#include <algorithm>
#include <cmath>

#include "util/integer.h"
#include "util/io/json.h"

namespace lapidary {
namespace {

template <typename AnyRecipe, typename Visit>
void ForEachField(AnyRecipe& recipe, const Visit& visit) {
  visit("batch_size", recipe.batch_size);
  visit("steps", recipe.steps);
  visit("warmup_steps", recipe.warmup_steps);
  visit("lr", recipe.lr);
  visit("weight_decay", recipe.weight_decay);
  visit("grad_clip", recipe.grad_clip);
  visit("dropout", recipe.dropout);
  visit("schedule", recipe.schedule);
  visit("optimizer", recipe.optimizer);
  visit("seed", recipe.seed);
}

void SetLength(Recipe& recipe, const RecipeOptions& options, const Epoch& epoch,
               double default_epochs) {
  const auto steps_per_epoch =
      static_cast<double>(DivideRoundingUp(epoch.examples, recipe.batch_size));
  recipe.steps = options.steps.value_or(std::max<int64_t>(
      1, std::llround(options.epochs.value_or(default_epochs) * steps_per_epoch)));
  recipe.warmup_steps = options.warmup_steps.value_or(std::min<int64_t>(recipe.steps / 20, 1000));
}

// All but the rate and the decay, given the defaults for the rest.
Recipe ChooseLength(const RecipeOptions& options, const Epoch& epoch, double batch_size,
                    double epochs, const char* schedule) {
  Recipe recipe = {.grad_clip = options.grad_clip.value_or(1),
                   .dropout = options.dropout.value_or(0),
                   .schedule = options.schedule.value_or(schedule),
                   .optimizer = options.optimizer,
                   .seed = options.seed};
  recipe.batch_size =
      std::clamp<int64_t>(options.batch_size.value_or(std::llround(batch_size)), 1, epoch.examples);
  SetLength(recipe, options, epoch, epochs);
  return recipe;
}

}  // namespace

void to_json(Json& json, const Recipe& recipe) {
  ForEachField(recipe, [&](const char* name, const auto& field) { json[name] = field; });
}

void from_json(const Json& json, Recipe& recipe) {
  ForEachField(recipe, [&](const char* name, auto& field) { json.at(name).get_to(field); });
}

void to_json(Json& json, const RecipeOptions& options) {
  json = {{"--optimizer", options.optimizer}, {"--seed", options.seed}};
  if (options.optimizer_bits != 32) json["--optimizer-bits"] = options.optimizer_bits;
  const auto add = [&](const char* name, const auto& option) {
    if (option) json[name] = *option;
  };
  add("--seq-len", options.seq_len);
  add("--batch-size", options.batch_size);
  add("--steps", options.steps);
  add("--epochs", options.epochs);
  add("--warmup-steps", options.warmup_steps);
  add("--lr", options.lr);
  add("--weight-decay", options.weight_decay);
  add("--grad-clip", options.grad_clip);
  add("--dropout", options.dropout);
  add("--schedule", options.schedule);
}

Scale ChooseScale(int64_t text_bytes) {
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

Recipe ChooseRecipe(const RecipeOptions& options, const Scale& scale, const ModelConfig& config,
                    const Epoch& epoch) {
  const auto tokens = static_cast<double>(epoch.scored_tokens);
  const auto examples = static_cast<double>(epoch.examples);
  // A tiny corpus gets small batches, so that an epoch still has some tens of steps.
  const double step_tokens = std::min(static_cast<double>(scale.step_tokens), tokens / 50);
  // A small corpus is read several times; from 50M tokens, once.
  const double epochs = std::clamp(std::round(std::sqrt(5e7 / tokens)), 1.0, 5.0);
  Recipe recipe = ChooseLength(options, epoch, step_tokens * examples / tokens, epochs, "wsd");

  // Muon's steps are sized like AdamW's, so the same rate and decay serve both.
  const double adamw_lr = 0.4 / static_cast<double>(std::max<int64_t>(config.width, 128));
  recipe.lr = options.lr.value_or(options.optimizer == "sgd" ? 0.1 : adamw_lr);
  // The more often the data is seen, the more decay it takes to keep it from being memorised.
  const double passes = static_cast<double>(recipe.steps) /
                        static_cast<double>(DivideRoundingUp(epoch.examples, recipe.batch_size));
  const double adamw_decay = std::clamp(0.2 * passes, 0.1, 1.0);
  recipe.weight_decay = options.weight_decay.value_or(options.optimizer == "sgd" ? 0 : adamw_decay);
  return recipe;
}

Recipe ChooseFinetuningRecipe(const RecipeOptions& options, const ModelConfig& config,
                              bool with_lora, const Epoch& epoch) {
  // Few examples need small batches and several passes to make enough steps.
  const double root = std::sqrt(epoch.examples);
  Recipe recipe = ChooseLength(options, epoch, std::min(root / 6, 128.0),
                               std::clamp(std::round(100 / root), 1.0, 3.0), "linear");
  // Adam moves every element alike, so a layer's output moves in proportion to its width.
  const double adamw_lr =
      (with_lora ? 0.5 : 0.05) / static_cast<double>(std::max<int64_t>(config.width, 64));
  recipe.lr = options.lr.value_or(options.optimizer == "sgd" ? 0.01 : adamw_lr);
  recipe.weight_decay = options.weight_decay.value_or(0);
  return recipe;
}

Recipe WithAskedLength(Recipe recipe, RecipeOptions options, const Epoch& epoch,
                       int64_t least_steps) {
  if (!options.steps && !options.epochs && recipe.steps < least_steps) options.steps = least_steps;
  if (options.steps || options.epochs) SetLength(recipe, options, epoch, 0);
  return recipe;
}

}  // namespace lapidary
