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

template <typename AnyHyperparameters, typename Visit>
void ForEachOptionalField(AnyHyperparameters& hyperparameters, const Visit& visit) {
  visit("even_batches", hyperparameters.even_batches);
  visit("vector_lr_scale", hyperparameters.vector_lr_scale);
  visit("score_lr_scale", hyperparameters.score_lr_scale);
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
                                     .seed = options.seed,
                                     .even_batches = true};
  hyperparameters.batch_size =
      std::clamp<int64_t>(options.batch_size.value_or(std::llround(batch_size)), 1, epoch.examples);
  SetLength(hyperparameters, options, epoch, epochs);
  return hyperparameters;
}

// How the defaults of fine-tuning differ with what is learnt.
struct Temperament {
  double boldness = 1;    // Scales the rate.
  double patience = 100;  // The epochs, times the root of the number of examples.
  double least_batch = 1;
  double most_batch = 128;
};

Temperament TemperamentOf(ObjectiveKind objective, const ModelConfig& config) {
  // A classifier has more to change, and no writing to spoil.
  if (config.classifier.present()) return {.boldness = 2, .patience = 200};
  if (objective == ObjectiveKind::kSft) return {};
  // Each of a step's prompts has many replies.
  if (objective == ObjectiveKind::kGrpo)
    return {.boldness = 0.3, .patience = 40, .least_batch = 4, .most_batch = 16};
  // Pushing replies down spoils a model's writing sooner than imitating them does.
  return {
      .boldness = objective == ObjectiveKind::kOrpo ? 0.5 : 0.15, .patience = 40, .least_batch = 4};
}

}  // namespace

void to_json(Json& json, const Hyperparameters& hyperparameters) {
  const auto write = [&](const char* name, const auto& field) { json[name] = field; };
  ForEachField(hyperparameters, write);
  ForEachOptionalField(hyperparameters, write);
}

void from_json(const Json& json, Hyperparameters& hyperparameters) {
  ForEachField(hyperparameters,
               [&](const char* name, auto& field) { json.at(name).get_to(field); });
  ForEachOptionalField(hyperparameters,
                       [&](const char* name, auto& field) { field = json.value(name, field); });
}

Hyperparameters ChooseHyperparameters(const HyperparameterOptions& options, int64_t step_tokens,
                                      const ModelConfig& config, const Epoch& epoch) {
  const auto tokens = static_cast<double>(epoch.scored_tokens);
  const auto examples = static_cast<double>(epoch.examples);
  // A tiny corpus gets small batches, so that an epoch still has some tens of steps.
  const double batch_size =
      std::min(static_cast<double>(step_tokens) * examples / tokens, examples / 50);
  // A small corpus is read several times; from 50M tokens, once.
  const double epochs = std::clamp(std::round(std::sqrt(5e7 / tokens)), 1.0, 5.0);
  Hyperparameters hyperparameters = ChooseLength(options, epoch, batch_size, epochs, "wsd");
  if (UsesSgd(options)) {
    hyperparameters.lr = options.lr.value_or(0.1);
    hyperparameters.weight_decay = options.weight_decay.value_or(0);
    return hyperparameters;
  }

  const auto steps = static_cast<double>(hyperparameters.steps);
  const double passes =
      steps / static_cast<double>(DivideRoundingUp(epoch.examples, hyperparameters.batch_size));

  // Muon's steps are sized like AdamW's. It bears larger ones where norms follow the projections,
  // which keeps scores and branches from growing with their weights. Over many epochs, a lower rate
  // with more decay generalises better.
  const bool goes_fast = options.optimizer.rule == OptimizerOptions::Rule::kMuon &&
                         config.qk_norm && config.post_norms;
  constexpr double kUsualRate = 0.4;
  const double default_lr =
      (goes_fast ? std::clamp(std::sqrt(3.5 / passes), kUsualRate, 1.0) : kUsualRate) /
      static_cast<double>(std::max<int64_t>(config.width, 128));
  hyperparameters.lr = options.lr.value_or(default_lr);
  // Those norms' gains have much further to go than a matrix's elements.
  if (goes_fast) hyperparameters.vector_lr_scale = 3;

  // Decay makes the weights forget an update within 1 / (lr decay) steps. About an epoch of memory
  // keeps the data from being learnt by heart. Whoever names many steps or epochs may mean it to
  // be, and so gets neither the strongest decay nor dropout.
  const bool names_length = !options.minutes && (options.steps || options.epochs);
  const double decay = std::max(2.0, passes - 1) / (default_lr * steps);
  hyperparameters.weight_decay =
      options.weight_decay.value_or(std::clamp(decay, 0.1, names_length ? 1.0 : 6.0));
  if (!names_length && passes > 8)
    hyperparameters.dropout = options.dropout.value_or(std::min(passes / 200, 0.1));
  return hyperparameters;
}

Hyperparameters ChooseFinetuningHyperparameters(const HyperparameterOptions& options,
                                                const ModelConfig& config, bool with_lora,
                                                const Epoch& epoch, ObjectiveKind objective) {
  const Temperament temperament = TemperamentOf(objective, config);
  // Few examples need small batches and several passes to make enough steps.
  const double root =
      std::sqrt(static_cast<double>(epoch.examples) * std::min(options.epochs.value_or(1), 1.0));
  // A timed run learns its length only after some steps, whose rates must not depend on it.
  const char* schedule = options.minutes ? "wsd" : "linear";
  Hyperparameters hyperparameters = ChooseLength(
      options, epoch, std::clamp(root / 6, temperament.least_batch, temperament.most_batch),
      std::clamp(std::round(temperament.patience / root), 1.0, 3.0), schedule);
  // Adam moves every element alike, so a layer's output moves in proportion to its width.
  const double adamw_lr = temperament.boldness * (with_lora ? 0.5 : 0.05) /
                          static_cast<double>(std::max<int64_t>(config.width, 64));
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
