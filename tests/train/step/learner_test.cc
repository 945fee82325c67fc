#include "train/step/learner.h"

#include <gmock/gmock.h>

#include <cmath>
#include <set>

#include "backprop/objectives/preference.h"
#include "backprop/presets.h"
#include "evals/tasks/perplexity.h"
#include "ops/cpu/backend.h"
#include "tests/support/devices.h"
#include "tests/support/matchers.h"
#include "tests/support/models.h"
#include "tests/support/wrapped_backend.h"
#include "train/bench/benchmark.h"
#include "train/memory_plan.h"
#include "train/optim/schedule.h"
#include "train/step/flops.h"

namespace lapidary::testing {
namespace {

using ::testing::DoubleNear;
using ::testing::Pointwise;

// A learner in an arena of exactly the planned size, whose memory starts as NaN.
struct Planned {
  Planned(Backend& backend, const StepShape& shape)
      : context(backend, shape.dtype, PlanMemory(backend, shape).total),
        learner(TestModel::Poisoned(context), shape) {
    RandomizeParameters(context, shape.config, learner.model().base_parameters(), Random(1));
    learner.optimizer().Assign(context, [&](std::span<const Parameter> parameters) {
      RandomizeParameters(context, shape.config, parameters, Random(1));
    });
  }

  std::vector<double> Gradients() { return context.Download<double>(learner.model().gradients()); }
  std::vector<std::vector<double>> State() {
    std::vector<std::vector<double>> state;
    for (const StateTensor& tensor : learner.optimizer().State()) {
      state.push_back(context.Download<double>(tensor.value));
    }
    return state;
  }

  Context context;
  Learner learner;
};

class LearnerTest : public ::testing::TestWithParam<TestDevice> {
 protected:
  ThreadPool pool_{2};
  WrappedBackend backend_{GetParam().make(pool_)};
  StepShape shape_ = {.config = AwkwardConfig(),
                      .dtype = GetParam().dtype,
                      .seq_len = 60,
                      .micro_batch_tokens = 60};
  std::vector<Example> examples_ = {RandomExample(9, 37, 1), RandomExample(20, 37, 2)};
};
INSTANTIATE_TEST_SUITE_P(Devices, LearnerTest, ::testing::ValuesIn(TestDevices()), TestDeviceName);

TEST_P(LearnerTest, MicroBatchesChangeNeitherLossNorGradient) {
  std::vector<Example> rows;
  for (const int64_t targets : {1, 3, 17, 60}) {
    rows.push_back(RandomExample(60, 37, targets));
    std::fill_n(rows.back().labels.begin(), 61 - targets, kUnscored);
  }
  shape_.dtype = DType::kF32;
  shape_.micro_batch_tokens = 240;
  Planned whole(backend_, shape_);
  const StepResult expected = whole.learner.Step(rows, {});
  const Score score =
      ScoreExamples(whole.context, whole.learner.model(), 4,
                    [&](int64_t index) { return rows[index]; }, {.max_tokens = 240});
  EXPECT_NEAR(expected.loss, score.nats / 81, 1e-5);

  for (const int64_t tokens : {120, 60}) {
    shape_.micro_batch_tokens = tokens;
    Planned parts(backend_, shape_);
    EXPECT_NEAR(parts.learner.Step(rows, {}).loss, expected.loss, 1e-5);
    EXPECT_LE(RelativeError(parts.Gradients(), whole.Gradients()), 1e-5);
  }
}

TEST_P(LearnerTest, NorThoseOfAPairwiseObjective) {
  std::vector<Example> pairs;
  for (const int64_t positions : {9, 7, 3, 12, 1, 1, 11, 10})
    pairs.push_back(RandomExample(positions, 37, pairs.size()));
  shape_.objective = std::make_shared<PreferenceLoss>(ObjectiveKind::kSimpo);
  shape_.config.layers.resize(1);
  shape_.dtype = DType::kF32;
  for (const LoraConfig& lora : {LoraConfig{}, LoraConfig{.rank = 2, .alpha = 1, .dropout = 0.2}}) {
    shape_.lora = lora;
    shape_.micro_batch_tokens = 60;
    Planned whole(backend_, shape_);
    const StepResult expected = whole.learner.Step(pairs, {});
    ASSERT_GT(expected.grad_norm, 0.01);
    EXPECT_EQ(whole.learner.Diagnose(pairs, 0), std::nullopt);
    EXPECT_THAT([&] { whole.learner.Step(std::span(pairs).first(3), {}); },
                FailsWith("groups of 2"));
    whole.learner.Step(pairs, {});
    for (const int64_t tokens : {33, 21}) {  // The last would hold the first three examples.
      shape_.micro_batch_tokens = tokens;
      Planned parts(backend_, shape_);
      EXPECT_NEAR(parts.learner.Step(pairs, {}).loss, expected.loss, 1e-5);
      EXPECT_LE(RelativeError(parts.Gradients(), whole.Gradients()), 1e-5);
    }
  }
}

TEST_P(LearnerTest, AFullyMaskedMicroBatchChangesNoGradient) {
  Planned planned(backend_, shape_);
  const double loss = planned.learner.Step(examples_, {}).loss;
  const std::vector<double> gradients = planned.Gradients();
  examples_.push_back(RandomExample(60, 37, 3));
  std::ranges::fill(examples_.back().labels, kUnscored);
  EXPECT_EQ(planned.learner.Step(examples_, {}).loss, loss);
  EXPECT_EQ(planned.Gradients(), gradients);
}

TEST_P(LearnerTest, SgdClipsDecaysMatricesOnlyAndRoundsIntoTheModel) {
  shape_.optimizer.rule = Optimizer::Rule::kSgd;
  Planned planned(backend_, shape_);
  const auto before = planned.State();
  const StepResult result = planned.learner.Step(
      examples_, {.learning_rate = 0.1, .weight_decay = 0.5, .max_norm = 0.01});
  double squares = 0;
  for (const double value : planned.Gradients()) squares += value * value;
  EXPECT_NEAR(result.grad_norm / std::sqrt(squares), 1, 1e-9);
  ASSERT_GT(result.grad_norm, 0.1);

  const auto after = planned.State();
  const std::vector<Parameter>& parameters = planned.learner.model().parameters();
  for (size_t index = 0; index < parameters.size(); ++index) {
    std::vector<double> expected = planned.context.Download<double>(parameters[index].gradient);
    for (size_t at = 0; at < expected.size(); ++at) {
      expected[at] = before[index + 1][at] * (parameters[index].is_vector() ? 1 : 0.95) -
                     0.1 * expected[at] * 0.01 / result.grad_norm;
    }
    EXPECT_THAT(after[index + 1], Pointwise(DoubleNear(3e-7), expected)) << parameters[index].name;
    EXPECT_LE(RelativeError(planned.context.Download<double>(parameters[index].value), expected),
              0x1p-8);
  }
}

TEST_P(LearnerTest, ANonFiniteGradientChangesNothing) {
  shape_.optimizer.rule = Optimizer::Rule::kMuon;  // And so AdamW too.
  shape_.config.width = 32;  // Then some moments have 8 bits, and some do not.
  shape_.optimizer.bits = 8;
  Planned planned(backend_, shape_);
  planned.learner.Step(examples_, {.learning_rate = 0.01});
  const Matrix final_norm = planned.learner.model().parameters().back().value;
  planned.context.Run(FillOp{.output = final_norm, .value = INFINITY});
  const auto before = planned.State();
  EXPECT_FALSE(std::isfinite(planned.learner.Step(examples_, {.learning_rate = 0.01}).grad_norm));
  EXPECT_EQ(planned.State(), before);
}

TEST_P(LearnerTest, LearnsABatchByHeart) {
  shape_.config.final_softcap = 0;
  Planned planned(backend_, shape_);
  EXPECT_GT(planned.learner.Step(examples_, {}).loss, 3);
  for (int step = 0; step < 15; ++step) planned.learner.Step(examples_, {.learning_rate = 0.02});
  EXPECT_LT(planned.learner.Step(examples_, {}).loss, 1);
}

TEST_P(LearnerTest, NoBatchExceedsThePlanAllocatesOrReadsBackMidway) {
  backend_.traits.head_chunk_rows = 16;
  int64_t calls_before_last_op = 0;
  backend_.around = [&](const AnyOp& /*op*/, const std::function<void()>& execute) {
    calls_before_last_op = backend_.allocations + backend_.downloads;
    execute();
  };
  for (const bool recompute : {false, true}) {
    shape_.recompute = recompute;
    Planned planned(backend_, shape_);
    for (const int64_t longest : {1, 7, 60}) {
      std::vector<Example> examples = {RandomExample(longest, 37, 0)};
      for (int64_t index = 0; index < 90 / longest; ++index) {
        examples.push_back(RandomExample(1 + Random(longest).Below(longest, index), 37, index));
      }
      backend_.allocations = backend_.downloads = 0;
      EXPECT_TRUE(std::isfinite(planned.learner.Step(examples, {}).grad_norm));
      EXPECT_EQ(calls_before_last_op, 0);
    }
    EXPECT_EQ(planned.context.arena().peak(), PlanMemory(backend_, shape_).total);
  }
}

TEST_P(LearnerTest, Gemma4LearnsWithinItsPlanAndKeepsItsScales) {
  shape_.config = AwkwardConfig("gemma4-towers");
  shape_.recompute = shape_.share_prefix = true;
  shape_.optimizer.rule = OptimizerOptions::Rule::kMuon;
  Planned planned(backend_, shape_);
  const auto scale =
      std::ranges::find(planned.learner.model().parameters(), "layers.1.scale", &Parameter::name);
  const std::vector<double> before = planned.context.Download<double>(scale->value);
  std::vector<Example> examples(3, RandomExample(30, 37, 1));
  for (size_t index = 0; index < examples.size(); ++index) {
    examples[index].input_ids[12] = static_cast<int32_t>(index);
    for (size_t at = 0; at <= 30; ++at) {
      if (at <= 12 || at % 2 == 0) examples[index].labels[at] = kUnscored;
    }
  }
  const auto step = [&] {
    return planned.learner.Step(examples, {.learning_rate = 0.01, .weight_decay = 0.1}).loss;
  };
  const double first_loss = step();
  EXPECT_LT(step(), first_loss);
  EXPECT_EQ(planned.context.Download<double>(scale->value), before);
}

TEST_P(LearnerTest, RecurrentFamiliesLearnWithinTheirPlansOverASharedPrefix) {
  shape_.recompute = shape_.share_prefix = true;
  shape_.optimizer.rule = OptimizerOptions::Rule::kMuon;
  std::vector<Example> examples(8, RandomExample(30, 37, 1));
  for (size_t index = 0; index < examples.size(); ++index) {
    examples[index].input_ids[26] = static_cast<int32_t>(index);
    std::fill_n(examples[index].labels.begin(), 28, kUnscored);
  }
  for (const char* family : {"qwen3.5", "lfm2"}) {
    shape_.config = AwkwardConfig(family);
    Planned planned(backend_, shape_);
    const double first_loss = planned.learner.Step(examples, {.learning_rate = 0.01}).loss;
    EXPECT_LT(planned.learner.Step(examples, {.learning_rate = 0.01}).loss, first_loss) << family;
  }
}

TEST_P(LearnerTest, MuonTakesEachHiddenMatrixOnItsOwnAndAdamWTheRest) {
  shape_.config = AwkwardConfig("gemma2");  // Which has a head of its own.
  shape_.optimizer.rule = Optimizer::Rule::kMuon;
  const Planned planned(backend_, shape_);
  std::set<std::string> names;
  for (const StateTensor& tensor : planned.learner.optimizer().State()) names.insert(tensor.name);
  for (const std::string name : {"embedding", "head", "final_norm"})
    EXPECT_TRUE(names.contains("variance." + name)) << name;
  for (const std::string name : {"layers.0.attention.key", "layers.1.feed_forward.up"}) {
    EXPECT_TRUE(names.contains("mean." + name) && !names.contains("variance." + name)) << name;
  }
}

class MemoryPlanTest : public ::testing::Test {
 protected:
  int64_t Needs(int64_t micro_batch_tokens, bool recompute) {
    StepShape shape = shape_;
    shape.micro_batch_tokens = micro_batch_tokens;
    shape.recompute = recompute;
    return PlanMemory(*backend_, shape).total;
  }
  StepShape Choose(const MemoryOptions& options) {
    return ChooseMemoryPlan(*backend_, shape_, 4, options).shape;
  }

  ThreadPool pool_{2};
  std::unique_ptr<Backend> backend_ = MakeCpuBackend(pool_);
  StepShape shape_ = {.config = LoadArchitecture("gemma-7m"), .seq_len = 512};
};

TEST_F(MemoryPlanTest, ShrinksMicroBatchesBeforeItRecomputes) {
  EXPECT_EQ(Choose({.limit = Needs(1024, false)}).micro_batch_tokens, 1024);
  EXPECT_FALSE(Choose({.limit = Needs(512, false)}).recompute);
  EXPECT_TRUE(Choose({.limit = Needs(512, false) - 1}).recompute);
}

TEST_F(MemoryPlanTest, AMicroBatchHoldsAWholeGroup) {
  shape_.objective = std::make_shared<PreferenceLoss>(ObjectiveKind::kDpo);
  const int64_t least = Needs(1024, true);
  EXPECT_EQ(Choose({.limit = least}).micro_batch_tokens, 1024);
  EXPECT_THAT([&] { Choose({.limit = least - 1}); }, FailsWith("--seq-len 256 would fit"));
  EXPECT_THAT([&] { Choose({.recompute = false, .limit = least}); },
              FailsWith("--micro-batch-tokens 1024 --recompute on would fit"));
  EXPECT_THAT([&] { Choose({.micro_batch_tokens = 512}); }, FailsWith("group", "raise it to 1024"));
}

TEST_F(MemoryPlanTest, BlocksShrinkTheMomentsAndAFrozenBase) {
  shape_ = {.config = LoadArchitecture("gemma-3-1b"),
            .dtype = DType::kBF16,
            .seq_len = 512,
            .micro_batch_tokens = 512};
  const auto parameters = static_cast<double>(Model::CountParameters(shape_.config));
  shape_.optimizer.bits = 8;
  EXPECT_NEAR(PlanMemory(*backend_, shape_).optimizer / parameters, 4 + 2 * 34.0 / 32, 0.01);
  shape_.optimizer.bits = 32;
  shape_.lora = {.rank = 16, .alpha = 32};
  shape_.base_dtype = DType::kNF4;
  EXPECT_LT(PlanMemory(*backend_, shape_).total, 1'900'000'000);
}

TEST_F(MemoryPlanTest, SaysWhatWouldFit) {
  EXPECT_THAT([&] { Choose({.recompute = false, .limit = Needs(512, true)}); },
              FailsWith("does not fit", "--recompute on would fit"));
  EXPECT_THAT([&] { Choose({.limit = Needs(512, true) - 1}); },
              FailsWith("--seq-len 256 would fit"));
  EXPECT_THAT([&] { Choose({.limit = 100'000'000}); }, FailsWith("--arch micro would fit"));
  EXPECT_THAT([&] { Choose({.limit = 1000}); }, FailsWith("no preset"));
  EXPECT_THAT([&] { Choose({.micro_batch_tokens = 100}); }, FailsWith("raise it to 512"));
}

TEST_F(MemoryPlanTest, ActivationsGrowLinearlyWithLengthAndHoldNoFullLogits) {
  shape_ = {.config = LoadArchitecture("gemma-3-270m"), .seq_len = 32768};
  const int64_t first = Needs(16384, true) - Needs(8192, true);
  const int64_t second = Needs(32768, true) - Needs(16384, true);
  EXPECT_LT(second, 2.1 * first);
  EXPECT_LT(first, int64_t{8192} * 262144);
}

TEST(ScheduleTest, GivesWorkedValues) {
  const auto rates = [](const char* shape) {
    const Schedule schedule = {
        .shape = Schedule::ParseShape(shape), .peak = 12, .warmup_steps = 2, .total_steps = 7};
    std::vector<double> values(7);
    for (int step = 0; step < 7; ++step) values[step] = schedule.LearningRate(step);
    return values;
  };
  const auto near = [](const std::vector<double>& values) {
    return Pointwise(DoubleNear(1e-3), values);
  };
  EXPECT_THAT(rates("constant"), near({6, 12, 12, 12, 12, 12, 12}));
  EXPECT_THAT(rates("linear"), near({6, 12, 12, 9.6, 7.2, 4.8, 2.4}));
  EXPECT_THAT(rates("cosine"), near({6, 12, 12, 10.854, 7.854, 4.146, 1.146}));
  EXPECT_THAT(rates("wsd"), near({6, 12, 12, 12, 12, 8, 4}));
}

TEST(BenchmarkTest, CountsOnlyTheScoresThatAreSeen) {
  const ModelConfig config = {
      .vocab_size = 10,
      .width = 4,
      .layers = {
          {.query_heads = 3, .kv_heads = 1, .head_size = 2, .window = 2, .feed_forward_size = 5}}};
  // Head 40, projections 64, feed-forward 60, and two products of 6 for (1 + 2 + 2 + 2) / 4 keys.
  EXPECT_DOUBLE_EQ(TrainingFlopsPerToken(config, 4), 6 * (40 + 64 + 60 + 21));
}

TEST(BenchmarkTest, TheProfileCountsEachOpsLeastWork) {
  ThreadPool pool(1);
  const std::unique_ptr<Backend> cpu = MakeCpuBackend(pool);
  ProfilingBackend profiler(*cpu, 1);
  Context context(profiler, DType::kBF16, 1 << 20);
  const MatmulOp op = {.a = context.Allocate(DType::kBF16, 5, 2),
                       .b = context.Allocate(DType::kBF16, 5, 3),
                       .c = context.Allocate(DType::kF32, 2, 3),
                       .transpose_a = true,
                       .accumulate = true};
  context.Run(op);
  context.Run(op);
  const OpTotals totals = profiler.Take().at("Matmul TN 2 x 3 x 5");
  EXPECT_EQ(totals.calls, 2);
  EXPECT_EQ(totals.flops, 2 * 60);
  EXPECT_EQ(totals.bytes, 2 * (20 + 30 + 2 * 24));
  EXPECT_TRUE(profiler.Take().empty());
}

}  // namespace
}  // namespace lapidary::testing
