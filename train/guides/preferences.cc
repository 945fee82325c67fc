#include "train/guides/preferences.h"

#include <algorithm>

#include "train/data/judged_replies.h"
#include "train/guides/kept_rows.h"
#include "train/step/shared_work.h"
#include "util/error.h"

namespace lapidary {
namespace {

double SumFrozenRows(std::span<const Example> examples) {
  double sum = 0;
  for (const Example& example : examples) sum += FrozenLogProbability(example.guidance);
  return sum;
}

// Each prompt of the step, with the reply of the nearest earlier record that has another prompt.
std::vector<Example> MismatchedStep(const Dataset& data, int64_t step, const Batching& batching) {
  constexpr int64_t kFarthest = 64;
  std::vector<Example> examples;
  for (const int64_t draw : data.Draws(step, batching)) {
    const Example own = data.At(draw);
    Example other = own;
    for (int64_t back = 1; back <= std::min(kFarthest, data.size() - 1) &&
                           std::ranges::equal(PromptOf(own), PromptOf(other));
         ++back) {
      other = data.At((draw + data.size() - back) % data.size());
    }
    examples.push_back(Mismatched(own, other, data.longest() + 1));
  }
  return examples;
}

class PreferenceGuide final : public Guide {
 public:
  PreferenceGuide(const GuideInputs& inputs, const PreferenceLoss& loss,
                  const std::optional<ModelSource>& reference)
      : inputs_(inputs), loss_(std::make_shared<PreferenceLoss>(loss)) {
    const Dataset& train = inputs.train;
    Require(!is_kto() || (train.rejected_replies() > 0 && train.rejected_replies() < train.size()),
            "kto needs good and bad replies, but the training data has only {} ones",
            train.rejected_replies() == 0 ? "good" : "bad");
    if (loss.frozen_row().cols == 0) return;
    reference_ = MakeReference(inputs, reference, inputs.longest(), 1);
    rows_.emplace(inputs, "reference", reference_, std::bind_front(&Dataset::Step, &train));
    if (is_kto())
      mismatched_.emplace(inputs, "mismatched", reference_,
                          std::bind_front(MismatchedStep, std::cref(train)));
  }

  std::string Describe() const override {
    const std::string text = Format("{}, with beta {:g}", Name(loss_->kind()), loss_->beta());
    if (!is_kto()) return text + "; an example is a pair of replies";
    const int64_t bad = inputs_.train.rejected_replies();
    return Format("{}; the {} good and the {} bad replies weigh the same in all", text,
                  inputs_.train.size() - bad, bad);
  }
  void Shape(StepShape& shape) const override { shape.objective = loss_; }
  int64_t examples_per_draw() const override { return loss_->group_size(); }

  Lesson Prepare(const Learner& learner, int64_t step, int64_t steps,
                 const Batching& batching) override {
    Lesson lesson;
    lesson.examples =
        rows_ ? rows_->Prepare(learner, step, steps, batching) : inputs_.train.Step(step, batching);
    Balance(lesson.examples);
    if (!mismatched_) return lesson;
    const double drift =
        MeasureDrift(learner, mismatched_->Prepare(learner, step, steps, batching));
    for (Example& example : lesson.examples) example.guidance.baseline = drift;
    lesson.figures["kl"] = drift;
    return lesson;
  }

  Validation Validate(const Learner& learner, int64_t stride) override {
    if (held_out_.empty()) {
      for (int64_t index = 0; index < inputs_.validation.size() / stride; ++index)
        std::ranges::move(inputs_.validation.GroupAt(index * stride),
                          std::back_inserter(held_out_));
      Balance(held_out_);
    }
    std::vector<double> sums(1 + loss_->tallies());
    inputs_.ranks.RunWithHeartbeat([&] {
      constexpr size_t kExamplesAtOnce = 64;
      for (std::span<Example> rest = learner.OwnShare(std::span(held_out_));
           !rest.empty() && !inputs_.is_interrupted();) {
        const std::span<Example> some = rest.first(std::min(rest.size(), kExamplesAtOnce));
        AddScores(learner, some, sums);
        rest = rest.subspan(some.size());
      }
    });
    for (double& sum : sums) sum = SumOverRanks(inputs_.ranks, sum);
    return {.loss = Score{.nats = sums[0], .tokens = std::ssize(held_out_) / loss_->group_size()},
            .figures = loss_->Watch(sums)};
  }

 private:
  bool is_kto() const { return loss_->kind() == ObjectiveKind::kKto; }

  // Under KTO, each side has half of an epoch's weight, however few its replies are.
  void Balance(std::span<Example> examples) const {
    loss_->Balance(examples);
    if (!is_kto()) return;
    const double bad_share = static_cast<double>(inputs_.train.rejected_replies()) /
                             static_cast<double>(inputs_.train.size());
    for (Example& example : examples)
      example.guidance.merit /= 2 * (example.guidance.merit > 0 ? 1 - bad_share : bad_share);
  }

  // KTO's estimate of how far the model is from the reference: the mean gain of replies that do not
  // belong to their prompts, unless that is below 0.
  double MeasureDrift(const Learner& learner, std::vector<Example> mismatched) const {
    const std::span<Example> own = learner.OwnShare(std::span(mismatched));
    const double before = SumFrozenRows(own);
    const Context::Multiplying multiplying(learner.context(), learner.shape().dtype);
    AttachFrozenRows(learner.context(), learner.model(), learner.shape().ForObjective(), 1, own);
    const double gain = SumOverRanks(inputs_.ranks, SumFrozenRows(own) - before);
    return std::max(0.0, gain / static_cast<double>(mismatched.size()));
  }

  // The reference scores them the first time.
  void AddScores(const Learner& learner, std::span<Example> examples,
                 std::span<double> sums) const {
    Context& context = learner.context();
    if (reference_ && examples.front().guidance.frozen_rows.empty())
      reference_(learner, ForValidation(learner.shape().dtype), examples);
    const auto add = [&](const Batch& batch) {
      const Arena::Scope scope(context.arena());
      const Matrix results =
          loss_->Losses(context, loss_->Forward(context, learner.model(), batch, Keep::kNothing));
      const std::vector<double> values = context.Download<double>(results);
      for (size_t at = 0; at < values.size(); ++at) sums[at / results.cols] += values[at];
    };
    learner.shape().ForObjective().Pack(
        std::ssize(examples), [&](int64_t index) { return examples[index]; }, add);
  }

  GuideInputs inputs_;
  std::shared_ptr<const PreferenceLoss> loss_;
  RowSource reference_;
  std::optional<KeptRows> rows_;
  std::optional<KeptRows> mismatched_;
  std::vector<Example> held_out_;
};

}  // namespace

std::unique_ptr<Guide> MakePreferenceGuide(const GuideInputs& inputs, const PreferenceLoss& loss,
                                           const std::optional<ModelSource>& reference) {
  return std::make_unique<PreferenceGuide>(inputs, loss, reference);
}

}  // namespace lapidary
