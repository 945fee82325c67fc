#include "backprop/multi_head_attention.h"

#include <gmock/gmock.h>

#include "backprop/gradient_check.h"
#include "ops/reference/backend.h"
#include "tests/support/devices.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"
#include "tests/support/op_runner.h"
#include "util/io/safetensors.h"

namespace lapidary::testing {
namespace {

// One of the cases that scripts/fixtures/make_attention_fixture.py had PyTorch compute.
class TorchCase {
 public:
  TorchCase(Backend& backend, DType dtype, const std::string& name)
      : context(backend, dtype, 8 << 20), prefix_(name + ".") {
    context.PoisonAllocations();
    const Matrix gradients = context.Allocate(context.wide(), 1, 4096);
    context.Run(FillOp{.output = gradients});
    ParameterStore store(context.arena(), dtype, gradients);
    const bool extra = name != "causal";
    layer = MultiHeadAttention::Declare(store, {.width = 12,
                                                .heads = 3,
                                                .key_width = 6,
                                                .value_width = 10,
                                                .bias = extra,
                                                .extra_rows = extra ? 1 : 0,
                                                .dropout = 0.5});
    ForEachWeight([&](const Weight& weight, const Matrix& value, const Matrix& /*gradient*/) {
      context.Upload(value, weight.value);
    });

    inputs = {.query = Upload("query_input", dtype),
              .key = Upload("key_input", dtype),
              .value = Upload("value_input", dtype),
              .query_lengths = {5, 5},
              .key_lengths = {5, 5},
              .causal = true,
              .wants_weights = true};
    if (name != "cross") return;
    inputs.causal = false;
    inputs.key_lengths = {7, 7};
    inputs.key_mask.assign(11, true);
    inputs.key_mask.resize(14);
    inputs.mask = Upload("mask", context.wide());
    inputs.mask_layout = {.sequence_rows = 15, .head_rows = 5};
  }

  void ExpectAgreement(double tolerance) {
    const auto expect = [&](const Matrix& actual, const Matrix& expected) {
      ASSERT_EQ(actual.size(), expected.size());
      EXPECT_LE(RelativeError(context.Download<double>(actual), ValuesOf(expected)), tolerance)
          << prefix_ << " [" << actual.rows << ", " << actual.cols << "]";
    };
    const Matrix d_output = Upload("d_output", context.dtype());
    const int64_t before = context.arena().used();
    const MultiHeadActivations saved = layer.Forward(context, inputs);
    const MultiHeadGradients d_inputs = layer.Backward(context, saved, d_output);
    EXPECT_NEAR(layer.WorkspaceBytes(context.backend(), inputs, true),
                context.arena().peak() - before + Arena::kAlignment, Arena::kAlignment);
    EXPECT_GE(layer.WorkspaceBytes(context.backend(), inputs, true),
              context.arena().peak() - before);

    expect(saved.output(), Stored("output"));
    expect(saved.weights(), Stored("weights"));
    expect(d_inputs.query, Stored("d_query_input"));
    expect(d_inputs.key, Stored("d_key_input"));
    expect(d_inputs.value, Stored("d_value_input"));
    ForEachWeight([&](const Weight& weight, const Matrix& /*value*/, const Matrix& gradient) {
      expect(weight.gradient, gradient);
    });
  }

  Context context;
  MultiHeadAttention layer;
  MultiHeadInputs inputs;

 private:
  Matrix Stored(const std::string& name) const { return file_.tensors().at(prefix_ + name); }
  Matrix Upload(const std::string& name, DType dtype) {
    const Matrix device = context.Allocate(dtype, Stored(name).rows, Stored(name).cols);
    context.Upload(Stored(name), device);
    return device;
  }

  // body(weight, PyTorch's value, PyTorch's gradient)
  void ForEachWeight(
      const std::function<void(const Weight&, const Matrix&, const Matrix&)>& body) const {
    const auto visit = [&](const Weight& weight, const std::string& name, int64_t first_col = 0) {
      if (!weight.present()) return;
      body(weight, Stored(name).Cols(first_col, weight.value.cols),
           Stored("d_" + name).Cols(first_col, weight.value.cols));
    };
    visit(layer.query.weight, "query");
    visit(layer.key.weight, "key");
    visit(layer.value.weight, "value");
    visit(layer.projection.weight, "projection");
    visit(layer.query.bias, "biases");
    visit(layer.key.bias, "biases", 12);
    visit(layer.value.bias, "biases", 24);
    visit(layer.projection.bias, "projection_bias");
    visit(layer.extra_keys, "extra_keys");
    visit(layer.extra_values, "extra_values");
  }

  SafetensorsFile file_{SourcePath("tests/fixtures/attention.safetensors")};
  std::string prefix_;
};

constexpr std::array kCases = {"cross", "causal", "causal_extra"};

TEST(MultiHeadAttentionTest, AgreesWithPyTorchInFp64) {
  for (const char* name : kCases)
    TorchCase(*MakeReferenceBackend(), DType::kF64, name).ExpectAgreement(1e-12);
}

TEST(MultiHeadAttentionTest, DropsWeightsOnlyWithAKeyAndChecksItsLengths) {
  const std::unique_ptr<Backend> backend = MakeReferenceBackend();
  TorchCase test(*backend, DType::kF64, "cross");
  const auto weights = [&] {
    return test.context.Download<double>(test.layer.Forward(test.context, test.inputs).weights());
  };
  const std::vector<double> all = weights();
  test.inputs.dropout_key = 1;
  const std::vector<double> some = weights();
  EXPECT_NE(some, all);
  for (size_t index = 0; index < all.size(); ++index)
    EXPECT_THAT(some[index], ::testing::AnyOf(0, 2 * all[index]));
  test.inputs.key_lengths = {7, 8};
  EXPECT_THAT(weights, FailsWith("lengths"));
}

class DeviceMultiHeadAttentionTest : public ::testing::TestWithParam<TestDevice> {};
INSTANTIATE_TEST_SUITE_P(Devices, DeviceMultiHeadAttentionTest, ::testing::ValuesIn(TestDevices()),
                         TestDeviceName);

TEST_P(DeviceMultiHeadAttentionTest, AgreesWithPyTorch) {
  ThreadPool pool(2);
  for (const char* name : kCases)
    TorchCase(*GetParam().make(pool), GetParam().dtype, name)
        .ExpectAgreement(DeviceTolerance(GetParam().dtype));
}

}  // namespace
}  // namespace lapidary::testing
