#pragma once

#include <gmock/gmock.h>

#include "tests/support/matchers.h"
#include "tests/train/guided_data.h"
#include "tests/train/training_data.h"
#include "train/api/lapidary.h"

namespace lapidary::testing {

class GuidedTest : public ::testing::Test {
 protected:
  static constexpr int64_t kEpochSteps = 3;

  GuidedTest() {
    options_.model = WriteByteModel(folder_ / "base");
    options_.out = folder_ / "run";
    options_.device = "cpu";
    options_.threads = 1;
    options_.dtype = DType::kF32;
    options_.hyperparameters = {.batch_size = 4, .steps = 2, .lr = 0.003};
    options_.loop.eval_every = 0;
    Use(PairRecords(11), PairRecords(4, 11));
  }

  void Use(const std::string& training, const std::string& validation = "") {
    options_.data = {.paths = {folder_.Write("train.jsonl", training)}};
    if (validation.empty()) {
      options_.data.val_fraction = 0;
    } else {
      options_.data.val_data = {folder_.Write("held.jsonl", validation)};
    }
  }

  // An objective's name, or "teacher", or "grpo_kl" for GRPO with a reference.
  void Choose(const std::string& way) {
    ObjectiveOptions& objective = options_.objective;
    if (way == "orpo") objective.kind = ObjectiveKind::kOrpo;
    if (way == "simpo") objective.kind = ObjectiveKind::kSimpo;
    if (way == "kto") Use(JudgedRecords(11), JudgedRecords(3, 11));
    if (way == "teacher")
      options_.teacher.model = WriteByteModel(folder_ / "teacher", 2, FixtureFolder("gemma3"), 288);
    if (!way.starts_with("grpo")) return;
    objective = {.kind = ObjectiveKind::kGrpo, .replies = 4, .reply_tokens = 3};
    objective.rewards = {"pattern"};
    options_.task.pattern = "[a-z]";
    if (way == "grpo_kl") objective.beta = 0.05;
  }

  // These gather the log and the steps' metrics.
  Callbacks Listening(int64_t last_step = 0) {
    Callbacks callbacks;
    const auto is_last = std::make_shared<bool>(false);
    callbacks.on_log = [this](std::string_view line) { log_.append(line).push_back('\n'); };
    callbacks.on_step = [this, is_last, last_step](const Json& metrics) {
      steps_.push_back(metrics);
      *is_last = metrics["step"] == last_step;
    };
    callbacks.should_stop = [is_last] { return *is_last; };
    callbacks.spell_option = FlagOf;
    return callbacks;
  }
  TrainResult Tune(int64_t last_step = 0) { return Finetune(options_, Listening(last_step)); }
  TrainResult TuneInto(const std::string& out) {
    options_.out = folder_ / out;
    steps_.clear();
    return Tune();
  }

  double Mean(const char* figure, size_t first, size_t end) const {
    double sum = 0;
    for (size_t step = first; step < end; ++step) sum += steps_.at(step).at(figure).get<double>();
    return sum / static_cast<double>(end - first);
  }

  TemporaryFolder folder_;
  FinetuneOptions options_;
  std::string log_;
  std::vector<Json> steps_;
};

}  // namespace lapidary::testing
