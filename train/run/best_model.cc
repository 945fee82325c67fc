#include "train/run/best_model.h"

#include <cmath>
#include <utility>

#include "train/run/checkpoint.h"
#include "util/io/json.h"
#include "util/log.h"

namespace lapidary {

BestModel::BestModel(const Learner& learner, std::filesystem::path folder,
                     uint64_t data_fingerprint, bool goes_by_task)
    : learner_(learner),
      folder_(std::move(folder)),
      data_fingerprint_(data_fingerprint),
      goes_by_task_(goes_by_task) {
  learner.ranks().OnMainRank([&] { Find(); });
  step_ = learner.ranks().AllGather(step_)[0];
  merit_ = learner.ranks().AllGather(merit_)[0];
}

bool BestModel::Merit::Beats(const Merit& other) const {
  const bool scores_differ = score != kNoScore && other.score != kNoScore && score != other.score;
  return scores_differ ? score > other.score : loss < other.loss;
}

BestModel::Merit BestModel::MeritOf(const Evaluation& evaluation) const {
  Merit merit;
  if (evaluation.validation) {
    if (!std::isfinite(evaluation.validation->loss())) return merit;
    merit.loss = evaluation.validation->loss();
  }
  if (evaluation.figures.contains("reward")) merit.loss = -evaluation.figures.at("reward");
  if (goes_by_task_ && evaluation.task) merit.score = evaluation.task->metric();
  return merit;
}

bool BestModel::Beats(const Evaluation& evaluation) const {
  return step_ > 0 && merit_.Beats(MeritOf(evaluation));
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
    Merit merit;
    merit.score = notes.value("task_score", merit.score);
    merit.loss = notes.value("val_loss", merit.loss);
    if (notes.at("data") != data_fingerprint_ || !IsImprovedBy(merit)) continue;
    step_ = label.step;
    merit_ = merit;
  }
}

void BestModel::Offer(int64_t step, const Evaluation& evaluation) {
  const Merit merit = MeritOf(evaluation);
  Json notes;
  if (merit.score != Merit::kNoScore) notes["task_score"] = merit.score;
  if (std::isfinite(merit.loss)) notes["val_loss"] = merit.loss;
  if (notes.empty() || !IsImprovedBy(merit)) return;
  notes["data"] = data_fingerprint_;
  SaveCheckpoint(learner_, CheckpointKind::kBest, {.step = step, .notes = notes.dump()}, folder_);
  step_ = step;
  merit_ = merit;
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
  merit_ = {};
}

}  // namespace lapidary
