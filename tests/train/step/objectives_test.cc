// A step of each objective against TRL's: see scripts/fixtures/make_objective_fixtures.py.

#include <gmock/gmock.h>

#include <cmath>
#include <numbers>

#include "backprop/formats/hf_weights.h"
#include "backprop/objectives/distillation.h"
#include "backprop/objectives/policy_gradient.h"
#include "backprop/objectives/preference.h"
#include "compression/convert.h"
#include "ops/cpu/backend.h"
#include "tests/support/matchers.h"
#include "tests/support/models.h"
#include "tests/support/wrapped_backend.h"
#include "tests/train/step/listening_ranks.h"
#include "train/guides/frozen_model.h"
#include "train/memory_plan.h"
#include "train/step/shape_check.h"
#include "util/io/safetensors.h"

namespace lapidary::testing {
namespace {

constexpr double kTrlTolerance = 1e-5;
constexpr double kRolloutTemperature = 0.7;
constexpr size_t kRolloutGroup = 4;

struct TakenStep : StepResult {
  std::map<std::string, std::vector<double>> gradients;  // By their names in transformers.
  int64_t micro_batches = 0;
  int64_t computed_tokens = 0;
};

// The fixtures' policy in fp32, and one of their cases.
class ObjectiveStepTest : public ::testing::Test {
 protected:
  void ReadCase(const std::string& name) {
    case_.emplace(FixtureFolder("objectives") / (name + ".safetensors"));
    examples_.clear();
    for (int index = 0; Has(Format("labels.{}", index)); ++index) {
      examples_.push_back({.input_ids = Stored<int32_t>(Format("input_ids.{}", index)),
                           .labels = Stored<int32_t>(Format("labels.{}", index))});
    }
  }
  bool Has(const std::string& name) const { return case_.value().tensors().contains(name); }
  template <typename T = double>
  std::vector<T> Stored(const std::string& name) const {
    const Matrix& tensor = case_.value().tensors().at(name);
    std::vector<T> values(tensor.size());
    ConvertOnHost(tensor, ViewAs(values, tensor.rows, tensor.cols));
    return values;
  }

  // Gives the examples that fixture's rows: see AttachFrozenRows.
  TestModel& Consult(const std::string& fixture, std::optional<double> temperature) {
    const ModelConfig config = AwkwardConfig(fixture);
    TestModel& frozen = frozen_.emplace(MakeCpuBackend(pool_), DType::kF32, config);
    LoadHfWeights(frozen.context, config, frozen.model.parameters(), FixtureFolder(fixture));
    AttachFrozenRows(frozen.context, frozen.model,
                     {.max_tokens = 50, .share_prefix = true, .share_prompts = true}, temperature,
                     examples_);
    return frozen;
  }

  void Prefer(const PreferenceLoss& loss) {
    ReadCase(std::string(Name(loss.kind())));
    shape_.objective = std::make_shared<PreferenceLoss>(loss);
    loss.Balance(examples_);
    if (loss.frozen_row().cols > 0) Consult("objectives/reference", 1);
    if (loss.kind() != ObjectiveKind::kKto) return;
    for (size_t index = 0; index < examples_.size(); ++index) {
      examples_[index].guidance.merit = Stored("merits")[index];
      examples_[index].guidance.baseline = Stored("z0")[0];
    }
  }

  void Reward(const std::string& name, double beta) {
    ReadCase(name);
    shape_.objective = std::make_shared<PolicyGradientLoss>(
        PolicyGradientLoss::Settings{.beta = beta, .temperature = kRolloutTemperature});
    if (beta > 0) Consult("objectives/reference", kRolloutTemperature);
    const std::vector<double> rewards = Stored("merits");
    for (size_t index = 0; index < examples_.size(); ++index) {
      const size_t member = index % kRolloutGroup;
      examples_[index].guidance.merit =
          Advantages(std::span(rewards).subspan(index - member, kRolloutGroup))[member];
    }
  }

  void Distill(const std::string& name, const std::string& teacher, double weight,
               double temperature) {
    ReadCase(name);
    const Model& model = Consult(teacher, std::nullopt).model;
    shape_.objective = std::make_shared<DistillationLoss>(
        DistillationLoss::Teacher{.head = [&model](Context& /*context*/) { return model.head(); },
                                  .row = {.cols = model.config().width},
                                  .entries = shape_.config.vocab_size,
                                  .weight = weight,
                                  .temperature = temperature});
  }

  // In an arena of exactly the planned size. `prepare` may change the weights or the examples.
  TakenStep Step(const Communicators& communicators = {},
                 const std::function<void(const Learner&)>& prepare = {}) {
    WrappedBackend backend(MakeCpuBackend(pool_));
    backend.traits.head_chunk_rows = 20;
    shape_.rank_info = communicators.hosts.rank_info();
    Context context(backend, DType::kF32, PlanMemory(backend, shape_).total);
    Learner learner(TestModel::Poisoned(context), shape_, communicators);
    const Model& model = learner.model();
    RandomizeParameters(context, shape_.config, model.parameters(), Random(1));
    if (case_)
      LoadHfWeights(context, shape_.config, model.base_parameters(), FixtureFolder("gemma3"));
    if (prepare) prepare(learner);

    TakenStep step;
    backend.around = [&](const AnyOp& op, const std::function<void()>& execute) {
      const auto* gather = std::get_if<GatherOp>(&op);
      if (gather != nullptr && gather->table == model.parameters()[0].value) {
        ++step.micro_batches;
        step.computed_tokens += gather->indices.cols;
      }
      execute();
    };
    static_cast<StepResult&>(step) = learner.Step(examples_, {});
    if (shape_.lora.rank > 0) return step;
    for (const Parameter& parameter : model.parameters()) {
      step.gradients[HfTensorName(shape_.config, parameter.name)] =
          context.Download<double>(parameter.gradient);
    }
    return step;
  }

  // One after the other. The second is given the first's sums of the losses and the tallies.
  TakenStep StepOnTwoRanks() {
    ListeningRanks ranks;
    std::vector<double> totals(1 + shape_.objective->tallies());
    ranks.on_all_reduce = [&](const Matrix& matrix) {
      if (matrix.cols != std::ssize(totals)) return;
      for (int64_t col = 0; col < matrix.cols; ++col)
        totals[col] = matrix.Row<double>(0)[col] += totals[col];
    };
    const TakenStep first = Step({.hosts = ranks, .devices = ranks});
    ranks.rank = 1;
    TakenStep step = Step({.hosts = ranks, .devices = ranks});
    step.micro_batches += first.micro_batches;
    for (auto& [name, gradient] : step.gradients)
      std::ranges::transform(gradient, first.gradients.at(name), gradient.begin(), std::plus());
    return step;
  }

  // Returns the largest errors: of the loss and the figures, and of a gradient.
  std::pair<double, double> CompareWithTrl(const TakenStep& step,
                                           const std::vector<std::string>& figures) const {
    double worst = std::abs(step.loss - Stored("loss")[0]);
    EXPECT_LE(worst, kTrlTolerance) << "loss";
    for (const std::string& name : figures) {
      EXPECT_NEAR(step.figures.at(name), Stored(name)[0], kTrlTolerance) << name;
      worst = std::max(worst, std::abs(step.figures.at(name) - Stored(name)[0]));
    }
    const auto is_gradient = [](const auto& tensor) {
      return tensor.first.starts_with("gradient.");
    };
    EXPECT_EQ(step.gradients.size(), std::ranges::count_if(case_.value().tensors(), is_gradient));
    double worst_gradient = 0;
    for (const auto& [name, gradient] : step.gradients) {
      const double error = RelativeError(gradient, Stored("gradient." + name));
      EXPECT_LE(error, kTrlTolerance) << name;
      worst_gradient = std::max(worst_gradient, error);
    }
    return {worst, worst_gradient};
  }

  // `sizes` are those of a micro-batch with which the step takes one, two and four.
  void ExpectTrlsStep(const std::array<int64_t, 3>& sizes,
                      const std::vector<std::string>& figures) {
    std::pair worst(0.0, 0.0);
    const auto expect = [&](const TakenStep& step, int64_t micro_batches) {
      SCOPED_TRACE(Format("{} micro-batches on {} ranks", micro_batches, shape_.rank_info.ranks));
      EXPECT_EQ(step.micro_batches, micro_batches);
      const auto [figure, gradient] = CompareWithTrl(step, figures);
      worst = {std::max(worst.first, figure), std::max(worst.second, gradient)};
    };
    for (const int halvings : {2, 1, 0}) {
      shape_.micro_batch_tokens = sizes[halvings];
      expect(Step(), 1 << halvings);
    }
    expect(StepOnTwoRanks(), 2);
    RecordProperty("errors",
                   Format("{:.1e} in figures, {:.1e} in gradients", worst.first, worst.second));
  }

  const std::vector<std::string> pair_figures_ = {"reward_chosen", "reward_rejected",
                                                  "reward_margin", "reward_accuracy"};
  ThreadPool pool_{1};
  std::optional<SafetensorsFile> case_;
  std::optional<TestModel> frozen_;
  std::vector<Example> examples_;
  StepShape shape_ = {
      .config = AwkwardConfig(), .seq_len = 25, .micro_batch_tokens = 150, .share_prefix = true};
};

TEST_F(ObjectiveStepTest, DpoMatchesTrl) {
  Prefer(PreferenceLoss(ObjectiveKind::kDpo, 0.3));
  ExpectTrlsStep({94, 48, 39}, pair_figures_);
}

TEST_F(ObjectiveStepTest, SimpoMatchesTrl) {
  Prefer(PreferenceLoss(ObjectiveKind::kSimpo, 2, 0.5));
  ExpectTrlsStep({94, 48, 39}, pair_figures_);
}

TEST_F(ObjectiveStepTest, OrpoMatchesTrl) {
  Prefer(PreferenceLoss(ObjectiveKind::kOrpo, 0.3));
  ExpectTrlsStep({94, 48, 39}, pair_figures_);
}

TEST_F(ObjectiveStepTest, KtoMatchesTrl) {
  Prefer(PreferenceLoss(ObjectiveKind::kKto, 0.3));
  ExpectTrlsStep({94, 48, 25}, {"reward_chosen", "reward_rejected", "reward_margin"});
}

TEST_F(ObjectiveStepTest, GrpoMatchesTrl) {
  Reward("grpo", 0);
  ExpectTrlsStep({71, 37, 26}, {});
}

TEST_F(ObjectiveStepTest, GrpoWithAReferenceMatchesTrl) {
  Reward("grpo-kl", 0.2);
  ExpectTrlsStep({104, 67, 34}, {"kl"});
}

TEST_F(ObjectiveStepTest, DistillationFromAWiderTeacherMatchesTrl) {
  Distill("distill", "untrained-rows/base", 0.3, 2);
  ExpectTrlsStep({142, 75, 39}, {"kl", "cross_entropy"});
}

TEST_F(ObjectiveStepTest, PureDistillationMatchesTrl) {
  Distill("distill-pure", "untrained-rows/base", 1, 1);
  ExpectTrlsStep({142, 75, 39}, {"kl", "cross_entropy"});
}

TEST_F(ObjectiveStepTest, DistillationFromACappedTeacherMatchesTrl) {
  Distill("distill-capped", "gemma2", 0.3, 2);
  ExpectTrlsStep({142, 75, 39}, {"kl", "cross_entropy"});
}

TEST_F(ObjectiveStepTest, AModelThatTeachesItselfHasNoDivergenceAndNoGradient) {
  Distill("distill", "gemma3", 1, 2);
  const TakenStep step = Step();
  EXPECT_NEAR(step.figures.at("kl"), 0, 1e-7);
  EXPECT_EQ(step.figures.at("teacher_agreement"), 1);
  EXPECT_LT(step.grad_norm, 1e-5);
}

TEST_F(ObjectiveStepTest, AModelThatIsItsOwnReferenceStartsAtLn2OrAHalf) {
  const auto start_from = [&](const Learner& learner, const Model& reference) {
    for (Example& example : examples_)
      example.guidance = {.merit = example.guidance.merit > 0 ? 1.0 : -1.0};
    AttachFrozenRows(learner.context(), reference, shape_.ForObjective(), 1, examples_);
  };
  const auto as_it_is = [&](const Learner& learner) { start_from(learner, learner.model()); };
  const auto with_fresh_adapters = [&](const Learner& learner) {
    ClearAdapters(learner.context(), learner.model(), shape_.lora);
    start_from(learner, learner.model().WithoutAdapters());
  };
  for (const auto& [kind, loss] :
       {std::pair(ObjectiveKind::kDpo, std::numbers::ln2), {ObjectiveKind::kKto, 0.5}}) {
    Prefer(PreferenceLoss(kind));
    shape_.lora = {};
    EXPECT_NEAR(Step({}, as_it_is).loss, loss, 1e-6);
    shape_.lora = WithSomeRows({.rank = 2, .alpha = 1}, shape_.config);
    EXPECT_NEAR(Step({}, as_it_is).loss, loss, 1e-6);
    EXPECT_NEAR(Step({}, with_fresh_adapters).loss, loss, 1e-6);
  }
}

TEST_F(ObjectiveStepTest, APreferenceNeedsABetaAboveZero) {
  using enum ObjectiveKind;
  for (const ObjectiveKind kind : {kDpo, kOrpo, kSimpo, kKto})
    EXPECT_THAT([&] { return PreferenceLoss(kind, 0); }, FailsWith("--beta", Name(kind)));
}

TEST_F(ObjectiveStepTest, OrpoStaysFiniteWhenTheModelIsCertain) {
  shape_.config = Miniature(shape_.config);  // Which has no special ids.
  shape_.config.vocab_size = 1;
  examples_ = {RandomExample(3, 1, 0), RandomExample(5, 1, 0)};
  const auto loss = std::make_shared<PreferenceLoss>(ObjectiveKind::kOrpo, 0.3);
  loss->Balance(examples_);
  shape_.objective = loss;
  const TakenStep step = Step();
  EXPECT_EQ(step.figures.at("log_probability_rejected"), 0);
  EXPECT_NEAR(step.loss, 0.3 * std::numbers::ln2, 1e-6);
  EXPECT_TRUE(std::isfinite(step.grad_norm));
}

TEST_F(ObjectiveStepTest, AGroupOfEqualRewardsIsNotComputedButCountsInTheMean) {
  Reward("grpo", 0);
  const TakenStep all = Step();
  const double scored = CountScoredInStep(examples_);
  ASSERT_EQ(
      std::erase_if(examples_, [](const Example& example) { return example.guidance.merit == 0; }),
      kRolloutGroup);
  const TakenStep rest = Step();
  const double share = CountScoredInStep(examples_) / scored;
  EXPECT_EQ(all.computed_tokens, rest.computed_tokens);
  EXPECT_EQ(all.computed_tokens, (13 + 21) + (15 + 22));  // Each prompt once, and its replies.
  EXPECT_NEAR(all.loss, share * rest.loss, 1e-7);
  EXPECT_NEAR(all.grad_norm / rest.grad_norm, share, 1e-6);
}

TEST_F(ObjectiveStepTest, AStepOfOnlySuchGroupsHasNoLossAndNoGradient) {
  Reward("grpo", 0);
  for (Example& example : examples_) example.guidance.merit = 0;
  for (const TakenStep& step : {Step(), StepOnTwoRanks()}) {
    EXPECT_EQ(step.computed_tokens, 0);
    EXPECT_EQ(step.loss, 0);
    EXPECT_EQ(step.grad_norm, 0);
    EXPECT_THAT(step.figures, ::testing::IsEmpty());
  }
}

TEST_F(ObjectiveStepTest, TheCheckBeforeTrainingCatchesAWrongDistillationAtItsRealSize) {
  shape_.config.vocab_size = 4001;
  shape_.config.layers.resize(1);
  shape_.objective = DistillationToCheck(shape_.config);
  WrappedBackend backend(MakeCpuBackend(pool_));
  for (const DType dtype : {DType::kF32, DType::kBF16}) {
    shape_.dtype = dtype;
    EXPECT_EQ(FindWrongRealShape(backend, shape_), std::nullopt);
  }
  backend.around = [&](const AnyOp& op, const std::function<void()>& execute) {
    execute();
    if (const auto* taught = std::get_if<DistillationOp>(&op); taught && taught->d_logits.present())
      backend.Execute(FillOp{.output = taught->d_logits.Cols(4000, 1)}, {});
  };
  EXPECT_EQ(FindWrongRealShape(backend, shape_), "distillation over 4001 tokens");
}

}  // namespace
}  // namespace lapidary::testing
