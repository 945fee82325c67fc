// The fixtures hold what transformers and PEFT compute, in fp32 with eager attention.

#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>

#include "backprop/formats/hf_weights.h"
#include "backprop/formats/peft.h"
#include "compression/convert.h"
#include "ops/reference/backend.h"
#include "tests/support/devices.h"
#include "tests/support/matchers.h"
#include "tests/support/models.h"
#include "util/io/safetensors.h"

namespace lapidary::testing {
namespace {

constexpr auto kFixtures =
    std::to_array({"gemma1", "gemma2", "gemma3", "llama", "qwen2", "qwen3", "qwen2-lora",
                   "gemma2-rows", "gemma3-rows", "gemma4", "gemma4-towers", "gemma4-lora",
                   "qwen3.5", "qwen3.5-lora", "lfm2", "lfm2-lora", "smollm3"});

template <typename T>
std::vector<T> Values(const Matrix& host) {
  std::vector<T> values(host.size());
  ConvertOnHost(host, ViewAs(values, host.rows, host.cols));
  return values;
}

Batch ReadBatch(const std::map<std::string, Matrix>& expected) {
  Batch batch;
  for (int row = 0; expected.contains(Format("input_ids.{}", row)); ++row) {
    batch.Append({.input_ids = Values<int32_t>(expected.at(Format("input_ids.{}", row))),
                  .labels = Values<int32_t>(expected.at(Format("labels.{}", row)))});
  }
  return batch;
}

void ExpectToMatch(const std::string& fixture, Backend& backend, DType dtype) {
  SCOPED_TRACE(fixture);
  const std::filesystem::path folder = FixtureFolder(fixture);
  const bool adapted = IsAdapterFolder(folder);
  const std::filesystem::path base = adapted ? SourcePath(ReadPeftBase(folder).base_model) : folder;
  const ModelConfig stored = ReadHfConfig(base);
  const AdapterInfo adapter = adapted ? ReadPeftConfig(folder, stored.family) : AdapterInfo();
  ModelConfig config = stored;
  if (adapted) config.vocab_size = ReadPeftVocabSize(folder, adapter.lora, stored);
  Context context(backend, dtype, 64 << 20);
  context.PoisonAllocations();
  const Model model(context, config, config.max_positions, Model::Mode::kTrainable, adapter.lora,
                    {}, adapted ? MapPerLayerEmbedding(stored, base) : MappedTable());
  LoadHfWeights(context, stored, model.base_parameters(), base);
  if (adapted) LoadPeftTables(context, stored, model.base_parameters(), folder);
  if (adapted) LoadPeftWeights(context, stored, model.adapter_parameters(), folder);

  const SafetensorsFile file(folder / "expected.safetensors");
  const auto& expected = file.tensors();
  const Batch batch = ReadBatch(expected);
  const double scale = 1 / static_cast<double>(batch.targets.size());
  const std::vector<double> losses = context.Download<double>(
      testing::DifferentiateTokens(context, model, batch, Keep::kEverything, scale));
  const double loss = std::accumulate(losses.begin(), losses.end(), 0.0) * scale;
  EXPECT_NEAR(loss / Values<double>(expected.at("loss"))[0], 1, 1e-5);
  if (!adapted) {
    const Matrix hidden = model.Forward(context, batch, Keep::kNothing).hidden();
    const double error =
        RelativeError(model.head().Logits(context, hidden), Values<double>(expected.at("logits")));
    EXPECT_LE(error, 1e-5);
    ::testing::Test::RecordProperty(fixture + "-logits", Format("{:.1e}", error));
  }

  double worst = 0;
  for (const Parameter& parameter : model.parameters()) {
    const auto gradient = expected.find("gradient." + HfTensorName(config, parameter.name));
    ASSERT_EQ(parameter.learns(), gradient != expected.end()) << parameter.name;
    if (gradient == expected.end()) continue;
    const double error = RelativeError(context.Download<double>(parameter.gradient),
                                       Values<double>(gradient->second));
    EXPECT_LE(error, 1e-4) << parameter.name;
    worst = std::max(worst, error);
  }
  ::testing::Test::RecordProperty(fixture, Format("{:.1e}", worst));
}

TEST(OracleTest, TheReferenceMatchesTransformers) {
  for (const char* fixture : kFixtures)
    ExpectToMatch(fixture, *MakeReferenceBackend(), DType::kF64);
}

class DeviceOracleTest : public ::testing::TestWithParam<TestDevice> {};
INSTANTIATE_TEST_SUITE_P(Devices, DeviceOracleTest, ::testing::ValuesIn(TestDevices()),
                         TestDeviceName);

TEST_P(DeviceOracleTest, MatchesTransformersInSinglePrecision) {
  ThreadPool pool(2);
  for (const char* fixture : kFixtures) ExpectToMatch(fixture, *GetParam().make(pool), DType::kF32);
}

}  // namespace
}  // namespace lapidary::testing
