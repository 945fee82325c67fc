#include "train/run/best_model.h"

#include <utility>

#include "train/run/checkpoint.h"
#include "util/io/json.h"
#include "util/log.h"

namespace lapidary {

BestModel::BestModel(const Learner& learner, std::filesystem::path folder,
                     uint64_t data_fingerprint)
    : learner_(learner), folder_(std::move(folder)), data_fingerprint_(data_fingerprint) {
  learner.ranks().OnMainRank([&] { Find(); });
  step_ = learner.ranks().AllGather(step_)[0];
  loss_ = learner.ranks().AllGather(loss_)[0];
}

void BestModel::Find() {
  // A crash may have left the one before the best as well.
  for (const std::filesystem::path& file : ListCheckpoints(folder_, CheckpointKind::kBest)) {
    if (const std::string damage = FindDamage(file); !damage.empty()) {
      Log("warning: {}; the best model will be chosen from the steps still to come", damage);
      SetAsideDamaged(file);
      continue;
    }
    const CheckpointLabel label = CheckpointLabel::Of(SafetensorsFile(file));
    const Json notes = ParseJson(label.notes, file.string());
    if (notes.at("data") != data_fingerprint_ || notes.at("val_loss") >= loss_) continue;
    step_ = label.step;
    loss_ = notes.at("val_loss");
  }
}

void BestModel::Offer(int64_t step, double loss) {
  if (loss >= loss_) return;
  const Json notes = {{"val_loss", loss}, {"data", data_fingerprint_}};
  SaveCheckpoint(learner_, CheckpointKind::kBest, {.step = step, .notes = notes.dump()}, folder_);
  step_ = step;
  loss_ = loss;
}

void BestModel::Load() const {
  LoadCheckpoint(learner_, CheckpointKind::kBest,
                 folder_ / CheckpointName(CheckpointKind::kBest, step_));
}

void BestModel::Discard() {
  learner_.ranks().OnMainRank([&] {
    for (const auto& file : ListCheckpoints(folder_, CheckpointKind::kBest)) Remove(file);
  });
  step_ = 0;
  loss_ = std::numeric_limits<double>::infinity();
}

}  // namespace lapidary
