#include "train/run/run_description.h"

#include <algorithm>

#include "util/format.h"

namespace lapidary {

std::vector<std::pair<std::string, std::string>> DescribeChoices(
    const Backend& backend, const MemoryPlan& plan, const Hyperparameters& hyperparameters,
    const TrainingData& data) {
  std::vector<std::pair<std::string, std::string>> lines;
  const ModelConfig& config = plan.shape.config;
  const LoraConfig& lora = plan.shape.lora;
  lines.emplace_back(
      "data",
      Format("{} training and {} validation examples of up to {} tokens; {} and {} tokens are "
             "scored",
             data.train.size(), data.validation.size(), plan.shape.seq_len,
             FormatCount(data.train.scored_tokens()),
             FormatCount(data.validation.scored_tokens())));
  const int64_t parameters = Model::CountParameters(config);
  lines.emplace_back("model", Format("{} parameters: {} layers of width {}, vocabulary {}",
                                     FormatCount(parameters), config.layers.size(), config.width,
                                     config.vocab_size));
  if (lora.present()) {
    const size_t rows = std::max(lora.embedding_rows.size(), lora.head_rows.size());
    lines.emplace_back(
        "LoRA", Format("{} parameters: rank {}, alpha {:g}, dropout {:g}{}",
                       FormatCount(Model::CountParameters(config, lora) - parameters), lora.rank,
                       lora.alpha, lora.dropout,
                       rows == 0 ? "" : Format(", with the rows of {} tokens", rows)));
  }
  lines.emplace_back(
      "recipe",
      Format("{} steps of {} examples ({:.3g} epochs); {}, lr {:.3g}, {} schedule, {} warm-up "
             "steps, weight decay {:.3g}, clipping at {:g}, dropout {:.3g}",
             hyperparameters.steps, hyperparameters.batch_size,
             static_cast<double>(hyperparameters.steps) /
                 static_cast<double>(data.train.StepsPerEpoch(hyperparameters.batch_size)),
             hyperparameters.optimizer, hyperparameters.lr, hyperparameters.schedule,
             hyperparameters.warmup_steps, hyperparameters.weight_decay, hyperparameters.grad_clip,
             hyperparameters.dropout));
  lines.emplace_back("device",
                     Format("{}, {}", backend.Traits().description, Name(plan.shape.dtype)));
  if (const RankInfo& rank_info = plan.shape.rank_info; rank_info.ranks > 1) {
    lines.emplace_back(
        "ranks", Format("{}, of which {} on this host; the device and the memory are rank 0's",
                        rank_info.ranks, rank_info.local_ranks));
  }
  lines.emplace_back("memory", plan.Describe());
  return lines;
}

}  // namespace lapidary
