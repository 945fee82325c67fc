#include "backprop/gradient_check.h"

#include <gtest/gtest.h>

#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "backprop/presets.h"
#include "ops/reference/backend.h"
#include "tests/support/devices.h"
#include "tests/support/models.h"
#include "tests/support/wrapped_backend.h"
#include "util/format.h"

namespace lapidary::testing {
namespace {

void ExpectWithin(const std::vector<TensorError>& errors, double tolerance) {
  ASSERT_GT(errors.size(), 8);
  for (const auto& [name, error] : errors) EXPECT_LE(error, tolerance) << name;
}

class GenerationTest : public ::testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(Gemma, GenerationTest, ::testing::ValuesIn(kGenerations),
                         [](const auto& test) { return std::string(test.param); });

TEST_P(GenerationTest, EveryParameterAgreesWithFiniteDifferences) {
  ExpectWithin(CheckAgainstFiniteDifferences(AwkwardConfig(GetParam()), *MakeReferenceBackend(), 1),
               kFiniteDifferenceTolerance);
}

TEST_P(GenerationTest, AndSoWithDropout) {
  ExpectWithin(
      CheckAgainstFiniteDifferences(AwkwardConfig(GetParam()), *MakeReferenceBackend(), 1, {}, 0.3),
      kFiniteDifferenceTolerance);
}

TEST_P(GenerationTest, AttentionDropoutActsOnlyInTrainingAndHasTheRightGradient) {
  ModelConfig config = AwkwardConfig(GetParam());
  TestModel plain(MakeReferenceBackend(), DType::kF64, config);
  config.attention_dropout = 0.3;
  TestModel dropping(MakeReferenceBackend(), DType::kF64, config);
  Batch batch = RandomBatch(37, std::array<int64_t, 1>{9}, Random(1));
  EXPECT_NE(dropping.Logits(batch), plain.Logits(batch));
  batch.dropout_key.reset();
  EXPECT_EQ(dropping.Logits(batch), plain.Logits(batch));
  ExpectWithin(CheckAgainstFiniteDifferences(config, *MakeReferenceBackend(), 1),
               kFiniteDifferenceTolerance);
}

TEST_P(GenerationTest, DropoutActsOnTheEmbeddingAndOnEachBranchWithMasksOfTheirOwn) {
  auto backend = std::make_unique<WrappedBackend>(MakeReferenceBackend());
  std::set<uint64_t> keys;
  backend->around = [&](const AnyOp& op, const std::function<void()>& execute) {
    if (const auto* dropout = std::get_if<DropoutOp>(&op)) keys.insert(dropout->key);
    execute();
  };
  TestModel test(std::move(backend), DType::kF64, AwkwardConfig(GetParam()));
  Batch batch = RandomBatch(37, std::array<int64_t, 1>{5}, Random(1));
  batch.stream_dropout = 0.1;
  test.Differentiate(batch);
  EXPECT_EQ(keys.size(), 1 + 2 * test.model.config().layers.size());
}

TEST(GradientCheckTest, OnlyScoredTokensPassTheLastFeedForward) {
  auto backend = std::make_unique<WrappedBackend>(MakeReferenceBackend());
  std::vector<int64_t> rows;
  backend->around = [&](const AnyOp& op, const std::function<void()>& execute) {
    if (const auto* gate = std::get_if<GateOp>(&op)) rows.push_back(gate->gate.rows);
    execute();
  };
  TestModel test(std::move(backend), DType::kF64, UnevenConfig());
  test.Differentiate(RandomBatch(37, std::array<int64_t, 1>{10}, Random(1)));
  EXPECT_EQ(rows, (std::vector<int64_t>{10, 10, 8}));
}

// Under LoRA the head is frozen, which takes another op.
std::vector<LoraConfig> WithAndWithoutAdapters(const ModelConfig& config) {
  return {{}, WithSomeRows({.rank = 2, .alpha = 1, .dropout = 0.2}, config)};
}

// Every objective but the usual one.
std::map<std::string_view, std::shared_ptr<const Objective>> OtherObjectives(
    const ModelConfig& config) {
  using enum ObjectiveKind;
  std::map<std::string_view, std::shared_ptr<const Objective>> objectives = {
      {"distillation", DistillationToCheck(config)}};
  for (const ObjectiveKind kind : {kDpo, kOrpo, kSimpo, kKto, kGrpo})
    objectives[Name(kind)] = ObjectiveToCheck(kind, config);
  return objectives;
}

// An objective meets only the last block and the head.
ModelConfig OneBlock(const std::string& generation) {
  ModelConfig config = AwkwardConfig(generation);
  config.layers.resize(1);
  return config;
}

// Gemma 2's fixture has a head of its own, and Gemma 3's a tied one.
TEST(GradientCheckTest, EveryObjectiveAgreesWithFiniteDifferences) {
  for (const ModelConfig& config : {OneBlock("gemma2"), OneBlock("gemma3")}) {
    for (const auto& [name, objective] : OtherObjectives(config)) {
      SCOPED_TRACE(name);
      for (const LoraConfig& lora : WithAndWithoutAdapters(config)) {
        ExpectWithin(
            CheckAgainstFiniteDifferences(config, *MakeReferenceBackend(), 1, lora, 0, *objective),
            kFiniteDifferenceTolerance);
      }
    }
  }
}

TEST(GradientCheckTest, LayersOfDifferentSizesAgreeWithFiniteDifferences) {
  for (const LoraConfig& lora : WithAndWithoutAdapters(UnevenConfig())) {
    ExpectWithin(CheckAgainstFiniteDifferences(UnevenConfig(), *MakeReferenceBackend(), 1, lora),
                 kFiniteDifferenceTolerance);
  }
}

TEST(GradientCheckTest, AMiniatureGivesQueriesAGradientEvenIfTheWindowIsOne) {
  ModelConfig config = AwkwardConfig();
  for (LayerConfig& layer : config.layers) layer.window = 1;
  for (const LayerConfig& layer : Miniature(config).layers) EXPECT_EQ(layer.window, 2);
}

// Makes one result of one op of the backward pass 0.1% too large.
class Saboteur {
 public:
  explicit Saboteur(int victim) : remaining_(victim) {}

  const std::string& planted() const { return planted_; }

  template <typename Op>
  void Run(const Op& op, const std::function<void()>& execute) {
    Matrix target;
    for (const auto& operand : op.Operands()) {
      const Matrix matrix = op.*operand.member;
      bool gradient = operand.name.starts_with("d_");
      if constexpr (std::is_same_v<Op, MatmulOp>) gradient = !op.transpose_b;
      if constexpr (std::is_same_v<Op, ConvertOp>) gradient = true;
      if (gradient && operand.access != Access::kRead && matrix.present() && remaining_-- == 0) {
        target = matrix;
        planted_ = Format("{} of {}", operand.name, Op::kName);
      }
    }
    execute();
    for (int64_t row = 0; row < target.rows; ++row) {
      for (double& value : std::span(target.Row<double>(row), target.cols)) value *= 1.001;
    }
  }

 private:
  int remaining_;
  std::string planted_;
};

class SlowPlantedErrorTest : public GenerationTest {};
INSTANTIATE_TEST_SUITE_P(Gemma, SlowPlantedErrorTest, ::testing::ValuesIn(kGenerations),
                         [](const auto& test) { return std::string(test.param); });

TEST_P(SlowPlantedErrorTest, AnErrorInAnyOneBackwardResultFailsTheCheck) {
  ModelConfig config = AwkwardConfig(GetParam());
  config.layers.resize(1);
  for (int victim = 0;; ++victim) {
    Saboteur saboteur(victim);
    WrappedBackend backend(MakeReferenceBackend());
    backend.around = [&](const AnyOp& op, const std::function<void()>& execute) {
      std::visit([&](const auto& typed) { saboteur.Run(typed, execute); }, op);
    };
    const bool passed =
        AllWithin(CheckAgainstFiniteDifferences(config, backend, 1), kFiniteDifferenceTolerance);
    if (saboteur.planted().empty()) {
      EXPECT_TRUE(passed);
      EXPECT_GE(victim, 26);  // Gemma 1's block, head and embedding have that many.
      return;
    }
    EXPECT_FALSE(passed) << "result " << victim << ", " << saboteur.planted();
  }
}

// One layer on its own: the loss is a random weighting of its output, and its input is checked too.
class LayerTest : public GenerationTest {
 protected:
  using Forward = std::function<Matrix(const Matrix& input)>;
  using Backward = std::function<Matrix(const Matrix& d_output)>;

  LayerTest() {
    context_.PoisonAllocations();
    context_.Run(FillOp{.output = gradients_});
  }

  Matrix RandomMatrix(int64_t rows, int64_t cols) {
    const Matrix matrix = context_.Allocate(DType::kF64, rows, cols);
    const Random random(context_.arena().used());
    for (int64_t at = 0; at < matrix.size(); ++at) matrix.Row<double>(0)[at] = random.Normal(at);
    return matrix;
  }

  Matrix Copy(const Matrix& matrix) {
    const Matrix copy = context_.AllocateLike(matrix);
    context_.Run(ConvertOp{.input = matrix, .output = copy});
    return copy;
  }

  // A stream's two matrices, side by side.
  static Stream Halves(const Matrix& both) {
    return {.residual = both.Cols(0, both.cols / 2),
            .normed = both.Cols(both.cols / 2, both.cols / 2)};
  }

  Matrix RopeTable() { return MakeRopeTable(context_, config_.layers[0], tokens()); }
  int64_t tokens() const { return batch_.tokens.cols; }

  // `backward` follows the latest call of `forward`. It returns nothing if the input is unused.
  void Check(const Forward& forward, const Backward& backward, int64_t rows = 0, int64_t cols = 0) {
    RandomizeParameters(context_, config_, store_.parameters(), Random(2));
    const Matrix input = RandomMatrix(rows > 0 ? rows : tokens(), cols > 0 ? cols : config_.width);
    const Matrix output = forward(input);
    const Matrix weighting = RandomMatrix(output.rows, output.cols);
    std::vector<Parameter> checked = store_.parameters();
    const Matrix d_input = backward(Copy(weighting));
    if (d_input.present())
      checked.push_back({.name = "input", .value = input, .gradient = d_input});

    const auto loss = [&] {
      const Arena::Scope scope(context_.arena());
      const std::vector<double> values = context_.Download<double>(forward(input));
      return std::inner_product(values.begin(), values.end(), weighting.Row<double>(0), 0.0);
    };
    for (const Parameter& tensor : checked) {
      EXPECT_LE(FiniteDifferenceError(loss, tensor.value, tensor.gradient, Random(3)),
                kFiniteDifferenceTolerance)
          << tensor.name;
    }
  }

  ModelConfig config_ = AwkwardConfig(GetParam());
  std::unique_ptr<Backend> backend_ = MakeReferenceBackend();
  Context context_{*backend_, DType::kF64, 4 << 20};
  Matrix gradients_ = context_.Allocate(DType::kF64, 1, 1 << 15);
  ParameterStore store_{context_.arena(), DType::kF64, gradients_};
  DeviceBatch batch_ = UploadBatch(
      context_, RandomBatch(config_.vocab_size, std::array<int64_t, 2>{9, 4}, Random(1)),
      config_.vocab_size, 9);
};
INSTANTIATE_TEST_SUITE_P(Gemma, LayerTest, ::testing::ValuesIn(kGenerations),
                         [](const auto& test) { return std::string(test.param); });

TEST_P(LayerTest, Linear) {
  const Linear layer =
      Linear::Declare(store_, {{.name = "first", .size = 7}, {.name = "second", .size = 3}},
                      config_.width, /*has_bias=*/true);
  LinearActivations saved;
  Check([&](const Matrix& input) { return (saved = layer.Forward(context_, input)).output; },
        [&](const Matrix& d_output) { return layer.Backward(context_, saved, d_output); });
}

TEST_P(LayerTest, Embedding) {
  const Embedding layer = Embedding::Declare(store_, config_);
  EmbeddingActivations saved;
  Check([&](const Matrix& /*input*/) { return (saved = layer.Forward(context_, batch_)).output; },
        [&](const Matrix& d_output) {
          layer.Backward(context_, saved, d_output);
          return Matrix{};
        });
}

TEST_P(LayerTest, PreNorm) {
  const PreNorm layer = PreNorm::Declare(store_, config_, "weight");
  PreNormActivations saved;
  Check([&](const Matrix& input) { return (saved = layer.Forward(context_, input)).output; },
        [&](const Matrix& d_output) {
          const Matrix d_input = context_.AllocateLike(d_output);
          context_.Run(FillOp{.output = d_input});
          layer.Backward(context_, saved, d_output, d_input);
          return d_input;
        });
}

TEST_P(LayerTest, ResidualJoin) {
  const ResidualJoin layer =
      ResidualJoin::Declare(store_, config_, {.post_norm = "weight", .next_norm = "next"});
  const Matrix residual = RandomMatrix(tokens(), config_.width);
  ResidualJoinActivations saved;
  Check(
      [&](const Matrix& input) {
        const Matrix both = context_.Allocate(DType::kF64, tokens(), 2 * config_.width);
        saved = layer.Forward(context_, residual, input, Halves(both));
        return both;
      },
      [&](const Matrix& d_output) { return layer.Backward(context_, saved, Halves(d_output)); });
}

TEST_P(LayerTest, Rotary) {
  const LayerConfig& heads = config_.layers[0];
  const Rotary layer = Rotary::Declare(store_, config_, heads, /*has_keys=*/true, RopeTable(), "");
  RotaryActivations saved;
  Check(
      [&](const Matrix& input) {
        return (saved = layer.Forward(context_, input, batch_.layout.positions)).output;
      },
      [&](const Matrix& gradient) {
        layer.Backward(context_, saved, gradient);
        return gradient;
      },
      tokens(), (heads.query_heads + heads.kv_heads) * heads.head_size);
}

TEST_P(LayerTest, SelfAttention) {
  const auto layer = SelfAttention::Declare(store_, config_, 0, RopeTable(), "");
  SelfAttentionActivations saved;
  Check(
      [&](const Matrix& input) {
        return (saved = layer.Forward(context_, input, batch_.layout)).output();
      },
      [&](const Matrix& d_output) { return layer.Backward(context_, saved, d_output); });
}

TEST_P(LayerTest, FeedForward) {
  const FeedForward layer = FeedForward::Declare(store_, config_, config_.layers[0], "");
  FeedForwardActivations saved;
  Check([&](const Matrix& input) { return (saved = layer.Forward(context_, input)).output(); },
        [&](const Matrix& d_output) { return layer.Backward(context_, saved, d_output); });
}

TEST_P(LayerTest, Block) {
  const Block layer = Block::Declare(store_, config_, 0, RopeTable(), "next");
  const int64_t cols = 2 * config_.width;
  for (const TokenChoice& wanted : {TokenChoice{}, batch_.scored}) {
    context_.Run(FillOp{.output = gradients_});
    ForwardLayer saved;
    Check(
        [&](const Matrix& input) {
          const Matrix both =
              context_.Allocate(DType::kF64, wanted.present() ? wanted.rows.cols : tokens(), cols);
          saved = layer.Forward(
              context_, {.stream = Halves(input), .layout = batch_.layout, .wanted = wanted},
              Halves(both));
          return both;
        },
        [&](const Matrix& d_output) {
          const Matrix d_input =
              wanted.present() ? context_.Allocate(DType::kF64, tokens(), cols) : d_output;
          layer.Backward(context_, saved, Halves(d_output), Halves(d_input), {});
          return d_input;
        },
        tokens(), cols);
  }
}

TEST_P(LayerTest, Head) {
  config_.tied_head = false;
  const Head layer = Head::Declare(store_, config_, {});
  const Matrix losses = context_.Allocate(DType::kF64, 1, batch_.targets.cols);
  Matrix hidden;
  Check(
      [&](const Matrix& input) {
        hidden = input;
        layer.Forward(context_, batch_, input, losses);
        const Matrix total = context_.Upload(std::vector{0.0});
        context_.Run(SumOp{.input = losses, .total = total});
        return total;
      },
      [&](const Matrix& d_total) {
        return layer.ForwardAndBackward(context_, batch_, hidden, losses, *d_total.Row<double>(0));
      },
      losses.cols);
}

class DeviceGradientTest : public ::testing::TestWithParam<TestDevice> {};
INSTANTIATE_TEST_SUITE_P(Devices, DeviceGradientTest, ::testing::ValuesIn(TestDevices()),
                         TestDeviceName);

TEST_P(DeviceGradientTest, AgreesWithTheReference) {
  ThreadPool pool(2);
  const std::unique_ptr<Backend> device = GetParam().make(pool);
  for (const char* preset : {"nano-gemma1", "nano-gemma2", "gemma-3-270m"}) {
    SCOPED_TRACE(preset);
    const ModelConfig config = Miniature(LoadArchitecture(preset));
    ExpectWithin(CheckAgainstReference(config, *device, GetParam().dtype, 1),
                 DeviceTolerance(GetParam().dtype));
  }
}

TEST_P(DeviceGradientTest, AndSoWithDropout) {
  ThreadPool pool(2);
  const std::unique_ptr<Backend> device = GetParam().make(pool);
  for (const char* preset : {"nano-gemma1", "nano"}) {
    ExpectWithin(CheckAgainstReference(Miniature(LoadArchitecture(preset)), *device,
                                       GetParam().dtype, 1, {}, 0.2),
                 DeviceTolerance(GetParam().dtype));
  }
}

TEST_P(DeviceGradientTest, AndSoWithLayersOfDifferentSizes) {
  ThreadPool pool(2);
  ModelConfig config = Miniature(LoadArchitecture("nano"));
  config.layers[1] = {.query_heads = 3, .kv_heads = 3, .head_size = 32, .feed_forward_size = 50};
  ExpectWithin(CheckAgainstReference(config, *GetParam().make(pool), GetParam().dtype, 1),
               DeviceTolerance(GetParam().dtype));
}

TEST_P(DeviceGradientTest, AndSoWithEveryObjective) {
  ThreadPool pool(2);
  WrappedBackend device(GetParam().make(pool));
  device.traits.head_chunk_rows = 50;
  const ModelConfig config = OneBlock("gemma3");
  for (const auto& [name, objective] : OtherObjectives(config)) {
    SCOPED_TRACE(name);
    for (const LoraConfig& lora : WithAndWithoutAdapters(config)) {
      ExpectWithin(
          CheckAgainstReference(config, device, GetParam().dtype, 1, lora, 0, {}, *objective),
          DeviceTolerance(GetParam().dtype));
    }
  }
}

TEST_P(DeviceGradientTest, AndSoWithEveryObjectiveOverACompressedBase) {
  ThreadPool pool(2);
  const std::unique_ptr<Backend> device = GetParam().make(pool);
  ModelConfig config = AwkwardConfig();
  config.width = 32;
  config.layers = {{.query_heads = 2, .kv_heads = 1, .head_size = 16, .feed_forward_size = 32}};
  const LoraConfig lora = WithSomeRows({.rank = 2, .alpha = 1}, config);
  for (const auto& [name, objective] : OtherObjectives(config)) {
    SCOPED_TRACE(name);
    ExpectWithin(CheckAgainstReference(config, *device, GetParam().dtype, 1, lora, 0, DType::kQ8_0,
                                       *objective),
                 DeviceTolerance(GetParam().dtype));
  }
}

TEST(IntegerGradientTest, Int16BeatsBf16OnEveryTensorAndInt8IsWithinItsTolerance) {
  ThreadPool pool(2);
  const ModelConfig config = Miniature(LoadArchitecture("nano"));
  for (const TestDevice& device : CpuDevices()) {
    if (device.dtype != DType::kBF16) continue;
    const auto errors_in = [&](DType dtype) {
      return CheckAgainstReference(config, *device.make(pool), dtype, 1);
    };
    const std::vector<TensorError> bf16 = errors_in(DType::kBF16);
    const std::vector<TensorError> int16 = errors_in(DType::kInt16);
    for (size_t index = 0; index < bf16.size(); ++index) {
      EXPECT_LT(int16[index].error, bf16[index].error / 2)
          << device.name << " " << bf16[index].name;
      EXPECT_GT(int16[index].error, DeviceTolerance(DType::kF32)) << "it is not in integers";
    }
    ExpectWithin(errors_in(DType::kInt8), DeviceTolerance(DType::kInt8));
  }
}

TEST(GradientCheckTest, NotANumberNeverPasses) {
  const std::vector<double> expected = {1, 2};
  const double error = RelativeError(std::vector<double>{1, NAN}, expected);
  EXPECT_FALSE(AllWithin(std::vector<TensorError>{{.name = "x", .error = error}}, 1));
  EXPECT_NEAR(RelativeError(std::vector<double>{1, 3}, expected), 1 / std::sqrt(5), 1e-15);
}

TEST(GradientCheckTest, AMiniatureKeepsEachKindOfLayer) {
  const ModelConfig config = Miniature(LoadArchitecture("gemma-3-1b"));
  ASSERT_EQ(config.layers.size(), 2);
  LayerConfig layer = {
      .query_heads = 4, .kv_heads = 1, .head_size = 256, .window = 5, .feed_forward_size = 76};
  EXPECT_EQ(config.layers[0], layer);
  layer.window = 0;
  layer.rope.theta = 1e6;
  EXPECT_EQ(config.layers[1], layer);
}

}  // namespace
}  // namespace lapidary::testing
