#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <nlohmann/json_fwd.hpp>

#include "backprop/config.h"
#include "train/data/dataset.h"
#include "train/option_groups.h"

namespace lapidary {

// How a model is trained, with every choice made. It is recorded with the run, so that a resume
// does not depend on the defaults of the day.
struct Hyperparameters {
  int64_t batch_size = 0;
  int64_t steps = 0;
  int64_t warmup_steps = 0;
  double lr = 0;
  double weight_decay = 0;
  double grad_clip = 0;
  double dropout = 0;
  std::string schedule;
  std::string optimizer;
  uint64_t seed = 0;
  // A record may lack the rest. Its run then began with these values.
  bool even_batches = false;
  double vector_lr_scale = 1;
  double score_lr_scale = 1;

  Batching batching() const { return {.size = batch_size, .seed = seed, .is_even = even_batches}; }
};
void to_json(nlohmann::json& json, const Hyperparameters& hyperparameters);
void from_json(const nlohmann::json& json, Hyperparameters& hyperparameters);

// The most epochs that --minutes spends time on. Beyond them a model memorises its data.
inline constexpr double kMostPretrainingEpochs = 30;
inline constexpr double kMostFinetuningEpochs = 3;

// One epoch of the training data.
struct Epoch {
  int64_t examples = 0;
  int64_t scored_tokens = 0;
};
// Neither reads options.minutes for the length: the caller turns those into options.epochs.
Hyperparameters ChooseHyperparameters(const HyperparameterOptions& options, int64_t step_tokens,
                                      const ModelConfig& config, const Epoch& epoch);
Hyperparameters ChooseFinetuningHyperparameters(const HyperparameterOptions& options,
                                                const ModelConfig& config, bool with_lora,
                                                const Epoch& epoch,
                                                ObjectiveKind objective = ObjectiveKind::kSft);

// The hyperparameters with the length that the options ask for, or else with at least
// `least_steps`, and the warm-up that suits it.
Hyperparameters WithAskedLength(Hyperparameters hyperparameters, HyperparameterOptions options,
                                const Epoch& epoch, int64_t least_steps);

}  // namespace lapidary
