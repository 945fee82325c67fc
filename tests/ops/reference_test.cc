// What only the reference is held to: finite differences, and refusing bad index values.

#include <algorithm>
#include <cmath>

#include "ops/reference/backend.h"
#include "tests/ops/fixture.h"
#include "tests/support/matchers.h"
#include "util/format.h"

namespace lapidary::testing {
namespace {

constexpr double kGradientBound = 1e-6;

// The gradient of the sum of weights * output with respect to one input, found both ways.
struct Gradient {
  std::string label;
  std::vector<double> numeric;
  std::vector<double> analytic;
};

class Gradients {
 public:
  Gradients() {
    AddMatmuls();
    const GatherOp gather = make_.Gather(5, 3, 9, DType::kF64);
    Add(gather, make_.Backward(gather), {"table"});
    AddNorms();
    AddJoins();
    for (const Activation activation :
         {Activation::kGeluTanh, Activation::kSilu, Activation::kSigmoid, Activation::kIdentity}) {
      const GateOp gate = make_.Gate(3, 7, activation);
      Add(gate, make_.Backward(gate), {"gate", "up"});
    }
    AddAttention();
    AddRecurrences();
    for (const double softcap : {0.0, 2.0}) {
      const CrossEntropyOp op = make_.CrossEntropy(3, 7, softcap);
      all_.push_back({"CrossEntropy d_logits",
                      Numeric(op, op.logits, "losses", std::vector(3, op.gradient_scale)),
                      Analytic(op, "d_logits")});
      // The losses are the first row of the results.
      const DistillationOp taught = make_.Distillation(3, 7, 5, softcap);
      all_.push_back(
          {"Distillation d_logits",
           Numeric(taught, taught.logits, "results", std::vector(3, taught.gradient_scale)),
           Analytic(taught, "d_logits")});
    }
  }

  const std::vector<Gradient>& all() const { return all_; }

 private:
  static OperandRef Find(AnyOp& op, std::string_view name) {
    const std::vector<OperandRef> operands = OperandsOf(op);
    const auto found = std::ranges::find(operands, name, &OperandRef::name);
    Require(found != operands.end(), "{} has no {}", NameOf(op), name);
    return *found;
  }

  // Central differences, whose error is about step^2 + 1e-16 / step.
  static std::vector<double> Numeric(const AnyOp& forward, const Matrix& input,
                                     std::string_view output, const std::vector<double>& weights) {
    constexpr double kStep = 1e-5;
    std::vector<double> gradient;
    for (double& element : std::span(input.Row<double>(0), input.size())) {
      const double original = element;
      element = original + kStep;
      const Results above = RunReference(forward);
      element = original - kStep;
      const Results below = RunReference(forward);
      element = original;
      double change = 0;
      for (size_t i = 0; i < weights.size(); ++i) {
        change += weights[i] * (above.at(output)[i] - below.at(output)[i]);
      }
      gradient.push_back(change / (2 * kStep));
    }
    return gradient;
  }

  // What the op writes, or adds to what was there.
  static std::vector<double> Analytic(AnyOp backward, std::string_view name) {
    std::vector<double> gradient = RunReference(backward).at(name);
    const OperandRef operand = Find(backward, name);
    if (operand.access == Access::kUpdate) {
      const std::vector<double> before = ValuesOf(*operand.matrix);
      for (size_t i = 0; i < gradient.size(); ++i) gradient[i] -= before[i];
    }
    return gradient;
  }

  // For the ops that name the gradient of x d_x.
  void Add(AnyOp forward, AnyOp backward, const std::vector<std::string>& inputs) {
    const std::vector<double> d_output = ValuesOf(*Find(backward, "d_output").matrix);
    for (const std::string& input : inputs) {
      all_.push_back({Format("{} d_{}", NameOf(backward), input),
                      Numeric(forward, *Find(forward, input).matrix, "output", d_output),
                      Analytic(backward, "d_" + input)});
    }
  }

  void AddMatmuls() {
    const MatmulOp linear = make_.Matmul({.m = 4, .n = 5, .k = 3, .transpose_b = true});
    const Matrix d_y = make_.Like(linear.c);
    all_.push_back({"Matmul dX", Numeric(linear, linear.a, "c", ValuesOf(d_y)),
                    Analytic(MatmulOp{.a = d_y, .b = linear.b, .c = make_.Like(linear.a)}, "c")});
    const MatmulOp d_weight = {.a = d_y,
                               .b = linear.a,
                               .c = make_.Like(linear.b),
                               .transpose_a = true,
                               .accumulate = true};
    all_.push_back(
        {"Matmul dW", Numeric(linear, linear.b, "c", ValuesOf(d_y)), Analytic(d_weight, "c")});
  }

  void AddRecurrences() {
    ConvolutionOp convolution = make_.Convolution({5, 1, 2}, 3, 3);
    for (const bool silu : {true, false}) {
      convolution.silu = silu;
      Add(convolution, make_.Backward(convolution), {"input", "weight"});
    }
    DeltaRuleOp rule =
        make_.DeltaRule({5, 1}, {.key_heads = 2, .value_heads = 4, .key_size = 3, .value_size = 2});
    rule.states = rule.state_rows = {};
    const DeltaRuleBackwardOp backward = make_.Backward(rule);
    Add(rule, backward, {"input", "gates"});
    const std::vector<double> shares = Analytic(backward, "d_log_rates");
    std::vector<double> sums(4);
    for (size_t index = 0; index < shares.size(); ++index) sums[index % 4] += shares[index];
    all_.push_back({"DeltaRule d_log_rates",
                    Numeric(rule, rule.log_rate, "output", ValuesOf(backward.d_output)), sums});
  }

  void AddNorms() {
    const RmsNormOp norm = make_.RmsNorm(3, 5, DType::kF64);
    RmsNormBackwardOp backward = make_.Backward(norm);
    Add(norm, backward, {"input", "weight"});
    backward.accumulate = true;
    Add(norm, backward, {"input"});
    all_.push_back({"RmsNorm's residual",
                    Numeric(norm, norm.residual, "output", ValuesOf(backward.d_output)),
                    ValuesOf(backward.d_output)});

    RopeOp rope = make_.Rope(4, 3, 6, 1);
    Add(rope, make_.Backward(rope), {"input", "norm_weight"});
    rope.norm_weight = {};
    Add(rope, make_.Backward(rope), {"input"});
  }

  // The loss reads both results.
  void AddJoins() {
    JoinOp join = make_.Join(3, 5);
    for (const bool normalizes_branch : {true, false}) {
      if (!normalizes_branch) join.branch_weight = {};
      const JoinBackwardOp backward = make_.Backward(join);
      const auto add = [&](const Matrix& input, const char* name,
                           const std::vector<double>& analytic) {
        std::vector<double> numeric = Numeric(join, input, "output", ValuesOf(backward.d_output));
        std::ranges::transform(numeric, Numeric(join, input, "stream", ValuesOf(backward.d_stream)),
                               numeric.begin(), std::plus());
        all_.push_back({Format("JoinBackward {}", name), numeric, analytic});
      };
      add(join.residual, "d_stream", RunReference(backward).at("d_stream"));
      add(join.branch, "d_branch", Analytic(backward, "d_branch"));
      add(join.weight, "d_weight", Analytic(backward, "d_weight"));
      if (normalizes_branch)
        add(join.branch_weight, "d_branch_weight", Analytic(backward, "d_branch_weight"));
    }
  }

  void AddAttention() {
    for (const AttentionForm& form : {
             AttentionForm{.queries = {5}, .head_size = 3},
             AttentionForm{.queries = {6, 0, 2, 4},
                           .keys = {6, 1, 5, 2},
                           .head_size = 3,
                           .value_size = 2,
                           .window = 3,
                           .softcap = 1,
                           .score_deviation = 2},
         }) {
      const AttentionOp op = make_.Attention(form);
      Add(op, make_.Backward(op), {"query", "key", "value"});
    }
    AttentionOp masked = make_.Attention({.queries = {4, 3},
                                          .keys = {3, 6},
                                          .head_size = 3,
                                          .softcap = 2,
                                          .causal = false,
                                          .dropout = 0.3});
    make_.AddKeyMask(masked);
    make_.AddMask(masked, DType::kF64, {.head_rows = 4}, 16, 6);
    Add(masked, make_.Backward(masked), {"query", "key", "value"});
  }

  OpMaker make_{DType::kF64};
  std::vector<Gradient> all_;
};

TEST(ReferenceTest, EveryBackwardAgreesWithFiniteDifferences) {
  const Gradients gradients;
  double worst = 0;
  for (const auto& [label, numeric, analytic] : gradients.all()) {
    EXPECT_LT(RelativeError(analytic, numeric), kGradientBound) << label;
    worst = std::max(worst, RelativeError(analytic, numeric));
  }
  RecordProperty("worst_relative_error", Format("{:.2g}", worst));
}

TEST(ReferenceTest, FiniteDifferencesCatchOneElementThatIsWrongByAThousandth) {
  const Gradients gradients;
  for (auto [label, numeric, analytic] : gradients.all()) {
    *std::ranges::max_element(analytic) *= 1.001;
    EXPECT_GT(RelativeError(analytic, numeric), kGradientBound) << label;
  }
}

auto Running(const AnyOp& op) {
  return [op] { RunOp(*MakeReferenceBackend(), op); };
}

TEST(ReferenceTest, RefusesSinglePrecision) {
  OpMaker make(DType::kF32);
  EXPECT_THAT(Running(make.Gate(2, 3, Activation::kSilu)),
              FailsWith("Gate", "gate is fp32", "fp64"));
}

TEST(ReferenceTest, RefusesIndicesOutOfRange) {
  OpMaker make(DType::kF64);
  for (const int32_t bad : {-1, 3}) {
    const Matrix indices = make.Indices({0, bad, 1});
    GatherOp gather = make.Gather(3, 2, 3, DType::kF64);
    RopeOp rope = make.Rope(3, 1, 2);
    CrossEntropyOp loss = make.CrossEntropy(3, 3, 0);
    DistillationOp taught = make.Distillation(3, 3, 2, 0);
    gather.indices = rope.positions = loss.targets = taught.targets = indices;
    EXPECT_THAT(Running(gather), FailsWith("Gather:", "indices[1]"));
    EXPECT_THAT(Running(make.Backward(gather)), FailsWith("GatherBackward:", "indices[1]"));
    EXPECT_THAT(Running(rope), FailsWith("Rope:", "positions[1]"));
    EXPECT_THAT(Running(make.Backward(rope)), FailsWith("RopeBackward:", "positions[1]"));
    EXPECT_THAT(Running(loss), FailsWith("CrossEntropy:", "targets[1]"));
    EXPECT_THAT(Running(taught), FailsWith("Distillation:", "targets[1]"));
  }
}

TEST(ReferenceTest, RefusesAnOrderThatIsNotTheSortedOne) {
  OpMaker make(DType::kF64);
  GatherBackwardOp op = make.Backward(make.Gather(3, 2, 3, DType::kF64));
  op.indices = make.Indices({2, 0, 2});
  for (const std::vector<int32_t>& order :
       {std::vector{0, 1, 2}, {1, 2, 0}, {1, 0, 0}, {1, 0, 3}}) {
    op.order = make.Indices(order);
    EXPECT_THAT(Running(op), FailsWith("GatherBackward", "order"));
  }
}

TEST(ReferenceTest, RefusesOffsetsThatDoNotRiseFromZeroToTheEnd) {
  OpMaker make(DType::kF64);
  const AttentionOp valid = make.Attention({.queries = {2, 3}});
  for (const std::vector<int32_t>& offsets : {std::vector{1, 2, 5}, {0, 2, 4}, {0, 6, 5}}) {
    AttentionOp forward = valid;
    forward.query_offsets = make.Indices(offsets);
    EXPECT_THAT(Running(forward), FailsWith("Attention:", "query_offsets"));
    AttentionBackwardOp backward = make.Backward(valid);
    backward.key_offsets = make.Indices(offsets);
    EXPECT_THAT(Running(backward), FailsWith("AttentionBackward:", "key_offsets"));
  }
  AttentionOp understated = valid;
  understated.settings.longest = 2;
  EXPECT_THAT(Running(understated), FailsWith("Attention:", "3 keys", "longest is 2"));
}

}  // namespace
}  // namespace lapidary::testing
