#include "backprop/formats/hf_weights.h"

#include <gmock/gmock.h>

#include <algorithm>

#include "backprop/formats/hf_names.h"
#include "ops/reference/backend.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"
#include "util/io/safetensors.h"

namespace lapidary {
namespace {

using ::testing::Each;
using testing::FailsWith;
using ::testing::HasSubstr;

struct StoredTensor {
  std::string name;
  float value = 0;  // Of every element.
  std::vector<int64_t> shape = {3, 2};
};

class HfWeightsTest : public ::testing::Test {
 protected:
  void WriteFile(const char* file, const std::vector<StoredTensor>& stored) const {
    std::vector<TensorDescription> tensors;
    tensors.reserve(stored.size());
    for (const StoredTensor& each : stored) tensors.push_back({each.name, DType::kF32, each.shape});
    WriteSafetensors(folder / file, tensors, {}, [&](size_t i, const Matrix& host) {
      std::fill_n(host.Row<float>(0), host.size(), stored[i].value);
    });
  }
  void Load() { LoadHfWeights(context, config, parameters, folder.path()); }
  // A function that loads these tensors.
  auto Loading(const std::vector<StoredTensor>& stored) {
    WriteFile("model.safetensors", stored);
    return [this] { Load(); };
  }
  std::vector<double> Values(size_t i) { return context.Download<double>(parameters[i].value); }

  testing::TemporaryFolder folder;
  std::unique_ptr<Backend> backend = MakeReferenceBackend();
  Context context{*backend, DType::kF64, 1 << 12};
  ModelConfig config;
  std::vector<Parameter> parameters = {
      {.name = "embedding", .value = context.Allocate(DType::kF64, 3, 5).Cols(1, 2)},
      {.name = "final_norm",
       .value = context.Allocate(DType::kF64, 1, 2),
       .kind = Parameter::Kind::kNorm}};
  StoredTensor embedding = {"model.embed_tokens.weight", 1};
  StoredTensor norm = {"model.norm.weight", 2, {2}};
};

TEST_F(HfWeightsTest, EachParameterMustHaveANameToItself) {
  std::vector<Parameter> norms = {{.name = "layers.0.attention.post_norm"},
                                  {.name = "layers.0.feed_forward.pre_norm"}};
  const auto resolving = [&] { RequireHfNames(config, norms); };
  EXPECT_NO_THROW(resolving());
  config.post_norms = false;
  EXPECT_THAT(resolving, FailsWith("both be saved as", "post_attention_layernorm"));
  norms.back().name = "layers.0.other";
  EXPECT_THAT(resolving, FailsWith("no name", "layers.0.other"));
}

TEST_F(HfWeightsTest, NamesFollowTheFamily) {
  EXPECT_EQ(HfTensorName(config, "layers.12.attention.key"),
            "model.layers.12.self_attn.k_proj.weight");
  EXPECT_EQ(HfTensorName(config, "layers.0.feed_forward.pre_norm"),
            "model.layers.0.pre_feedforward_layernorm.weight");
  EXPECT_EQ(HfTensorName(config, "layers.3.attention.key.bias"),
            "model.layers.3.self_attn.k_proj.bias");
  config.post_norms = false;
  EXPECT_EQ(HfTensorName(config, "layers.0.feed_forward.pre_norm"),
            "model.layers.0.post_attention_layernorm.weight");
  EXPECT_THAT([&] { HfTensorName(config, "layers.0.other"); }, FailsWith("layers.0.other"));
}

TEST_F(HfWeightsTest, SavesAndLoadsInEachType) {
  const std::vector<double> values = {1, -2, 0.5, 96, -0.125, 7};
  for (const DType dtype : {DType::kF32, DType::kF16, DType::kBF16}) {
    Loading({embedding, norm})();
    context.Upload(ViewAs(values, 3, 2), parameters[0].value);
    SaveHfWeights(context, config, parameters, dtype, folder.path());
    context.Upload(ViewAs(std::vector<double>(6), 3, 2), parameters[0].value);
    Load();
    EXPECT_EQ(Values(0), values);
    const SafetensorsFile file(folder / "model.safetensors");
    EXPECT_EQ(file.Get(embedding.name, 3, 2).dtype, dtype);
    EXPECT_THAT(ReadFile(file.path()), HasSubstr(R"("shape":[2])"));
  }
}

TEST_F(HfWeightsTest, LoadsShards) {
  WriteFile("one.safetensors", {embedding});
  WriteFile("two.safetensors", {norm});
  folder.Write("model.safetensors.index.json", R"({"weight_map": {
      "model.embed_tokens.weight": "one.safetensors", "model.norm.weight": "two.safetensors"}})");
  Load();
  EXPECT_THAT(Values(0), Each(1));
  EXPECT_THAT(Values(1), Each(2));

  WriteFile("two.safetensors", {embedding, norm});
  EXPECT_THAT([&] { Load(); }, FailsWith("two.safetensors", embedding.name, "second time"));
  WriteFile("two.safetensors", {{"model.other"}});
  EXPECT_THAT([&] { Load(); }, FailsWith("index.json", norm.name, "two.safetensors", "lacks"));
  std::filesystem::resize_file(folder / "two.safetensors",
                               std::filesystem::file_size(folder / "two.safetensors") - 1);
  EXPECT_THAT([&] { Load(); }, FailsWith("two.safetensors", "cut short"));
  folder.Write("two.safetensors", "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_THAT([&] { Load(); }, FailsWith("two.safetensors", "git lfs pull"));
  std::filesystem::remove(folder / "two.safetensors");
  EXPECT_THAT([&] { Load(); }, FailsWith("two.safetensors", "missing"));
  folder.Write("model.safetensors.index.json", R"({"weight_map": {"a": "../one.safetensors"}})");
  EXPECT_THAT([&] { Load(); }, FailsWith("index.json", "same folder"));
  folder.Write("model.safetensors.index.json", R"({"weight_map": []})");
  EXPECT_THAT([&] { Load(); }, FailsWith("index.json", "weight_map"));
}

TEST_F(HfWeightsTest, LoadsTheTextHalfOfAMultimodalModel) {
  Loading({{"language_model.model.embed_tokens.weight", 3},
           {"model.language_model.norm.weight", 4, {2}},
           {"vision_tower.a"},
           {"model.multi_modal_projector.b"}})();
  EXPECT_THAT(Values(0), Each(3));
  EXPECT_THAT(Values(1), Each(4));
}

TEST_F(HfWeightsTest, SkipsTheRopeFrequenciesOfOldFiles) {
  Loading({embedding, norm, {"model.layers.0.self_attn.rotary_emb.inv_freq"}})();
  EXPECT_THAT(Values(1), Each(2));
}

// Larger than one band of loading, and different only in its last element.
TEST_F(HfWeightsTest, ReadsALargeTensorToItsEnd) {
  constexpr int64_t kRows = 1030;
  constexpr int64_t kCols = 4099;
  const auto write = [&](const std::vector<TensorDescription>& tensors) {
    WriteSafetensors(folder / kWeightsFile, tensors, {}, [](size_t i, const Matrix& host) {
      host.Row<float>(kRows - 1)[kCols - 1] = static_cast<float>(i + 1);
    });
  };
  Context roomy(*backend, DType::kF32, 20 << 20);
  parameters = {{.name = "embedding", .value = roomy.Allocate(DType::kF32, kRows, kCols)}};
  write({{embedding.name, DType::kF32, {kRows, kCols}}});
  LoadHfWeights(roomy, config, parameters, folder.path());
  EXPECT_EQ(roomy.Download<float>(parameters[0].value.Rows(kRows - 1, 1)).back(), 1);
  write({{embedding.name, DType::kF32, {kRows, kCols}},
         {"lm_head.weight", DType::kF32, {kRows, kCols}}});
  EXPECT_THAT([&] { Load(); }, FailsWith("differs"));
}

TEST_F(HfWeightsTest, ATiedHeadMayBeStoredOnlyAsACopy) {
  Loading({norm, {"lm_head.weight", 3}})();
  EXPECT_THAT(Values(0), Each(3));
  EXPECT_NO_THROW(Loading({embedding, norm, {"lm_head.weight", 1}})());
  EXPECT_THAT(Loading({embedding, norm, {"lm_head.weight", 5}}), FailsWith("tie_word_embeddings"));
  config.tied_head = false;
  parameters.push_back({.name = "head", .value = context.Allocate(DType::kF64, 3, 2)});
  Load();
  EXPECT_THAT(Values(2), Each(5));
}

TEST_F(HfWeightsTest, NamesWhatDoesNotFitTheConfig) {
  EXPECT_THAT([&] { Load(); }, FailsWith("neither model.safetensors"));
  folder.Write("pytorch_model.bin", "PK");
  EXPECT_THAT([&] { Load(); }, FailsWith("pytorch_model.bin", "save_pretrained"));
  EXPECT_THAT(Loading({embedding}), FailsWith("lack", norm.name));
  EXPECT_THAT(Loading({{embedding.name, 1, {2, 3}}, norm}), FailsWith(embedding.name, "[2, 3]"));
  EXPECT_THAT(Loading({embedding, norm, {"model.extra"}}), FailsWith("model.extra", "no place"));
}

}  // namespace
}  // namespace lapidary
