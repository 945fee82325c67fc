#include "backprop/formats/peft.h"

#include <gmock/gmock.h>

#include "backprop/formats/hf_config.h"
#include "backprop/gradient_check.h"
#include "backprop/model.h"
#include "ops/reference/backend.h"
#include "tests/support/files.h"
#include "tests/support/fuzz.h"
#include "tests/support/matchers.h"
#include "util/io/json.h"
#include "util/io/safetensors.h"

namespace lapidary {
namespace {

using ::testing::ElementsAre;
using testing::FailsWith;
using ::testing::HasSubstr;

class PeftTest : public ::testing::Test {
 protected:
  void WriteConfig(std::string_view settings = R"("unknown": 0)") const {
    folder.Write(kAdapterConfigFile, Format(R"({{"peft_type": "LORA", "r": 2, {}}})", settings));
  }
  // Tensors of rank 2, with an A and a B for each module.
  void WriteTensors(const std::vector<std::string>& modules,
                    const std::vector<std::string>& others = {}) const {
    std::vector<TensorDescription> tensors;
    const auto add = [&](const std::string& name) {
      tensors.push_back({"base_model.model." + name, DType::kBF16, {2, 2}});
    };
    for (const std::string& module : modules) {
      add(module + ".lora_A.weight");
      add(module + ".lora_B.weight");
    }
    for (const std::string& name : others) add(name);
    WriteSafetensors(folder / kAdapterWeightsFile, tensors, {}, [](size_t, const Matrix&) {});
  }
  auto Reading() const {
    return [this] { ReadPeftConfig(folder.path(), config.family); };
  }
  std::vector<std::string> Targets() const {
    return ReadPeftConfig(folder.path(), config.family).lora.targets;
  }

  // Saves a random adapter, and checks that it reads back.
  void SaveAndLoad(const AdapterInfo& info, const std::filesystem::path& base_folder) {
    const Model saved(context, config, 8, Model::Mode::kFrozen, info.lora);
    RandomizeParameters(context, config, saved.adapter_parameters(), Random(1));
    SavePeftAdapter(context, info, config, saved.adapter_parameters(), DType::kF32, base_folder,
                    folder.path());
    const Model loaded = Load(config);
    ASSERT_EQ(loaded.adapter_parameters().size(), saved.adapter_parameters().size());
    for (size_t i = 0; i < saved.adapter_parameters().size(); ++i) {
      EXPECT_EQ(context.Download<float>(loaded.adapter_parameters()[i].value),
                context.Download<float>(saved.adapter_parameters()[i].value));
    }
  }
  Model Load(const ModelConfig& base_config) {
    Model model(context, base_config, 8, Model::Mode::kFrozen,
                ReadPeftConfig(folder.path(), config.family).lora);
    LoadPeftWeights(context, base_config, model.adapter_parameters(), folder.path());
    return model;
  }

  testing::TemporaryFolder folder;
  std::unique_ptr<Backend> backend = MakeReferenceBackend();
  Context context{*backend, DType::kF64, 4 << 20};
  std::filesystem::path base = testing::SourcePath("tests/fixtures/gemma3");
  ModelConfig config = ReadHfConfig(base);
  std::string query = "model.layers.1.self_attn.q_proj";
};

TEST_F(PeftTest, ReadsBackWhatItWrote) {
  const AdapterInfo info = {.lora = {.rank = 3,
                                     .alpha = 4.5,
                                     .dropout = 0.25,
                                     .rank_stabilized = true,
                                     .targets = {"value", "layers.1.feed_forward.down"}},
                            .base_model = "someone/model",
                            .base_revision = "abc"};
  EXPECT_FALSE(IsAdapterFolder(folder.path()));
  SaveAndLoad(info, base);
  EXPECT_TRUE(IsAdapterFolder(folder.path()));
  const AdapterInfo read = ReadPeftConfig(folder.path(), config.family);
  EXPECT_EQ(read.lora, info.lora);
  EXPECT_EQ(read.base_model, info.base_model);
  EXPECT_EQ(read.base_revision, info.base_revision);
  EXPECT_THAT(ReadFile(folder / kAdapterConfigFile), HasSubstr(R"("layers.1.mlp.down_proj")"));
  EXPECT_TRUE(SafetensorsFile(folder / kAdapterWeightsFile)
                  .tensors()
                  .contains("base_model.model.model.layers.2.self_attn.v_proj.lora_B.weight"));
}

TEST_F(PeftTest, ListsTrainableRowsAsPeftNeedsThemForEachKindOfHead) {
  AdapterInfo info;
  info.lora = {.rank = 2,
               .alpha = 2,
               .targets = ParseLoraTargets({}, config.family),
               .embedding_rows = {9, 3}};
  const auto listed = [&] {
    SaveAndLoad(info, base);
    EXPECT_EQ(ReadPeftConfig(folder.path(), config.family).lora, info.lora);
    return ReadJsonFile(folder / kAdapterConfigFile)["trainable_token_indices"].dump();
  };
  EXPECT_EQ(listed(), "[9,3]");
  config.tied_head = false;
  info.lora.head_rows = {4};
  EXPECT_EQ(listed(), R"({"embed_tokens":[9,3],"lm_head":[4]})");
  config.tied_head = true;
  EXPECT_THAT([&] { Load(config); }, FailsWith("does not fit", "lm_head"));
}

TEST_F(PeftTest, RowsPastTheBaseLengthenItUnlessOneIsMissing) {
  WriteTensors({query});
  LoraConfig lora = {.rank = 2, .embedding_rows = {38, 5, 37}};
  EXPECT_EQ(ReadPeftVocabSize(folder.path(), lora, config), 39);
  lora.embedding_rows.pop_back();
  EXPECT_THAT([&] { ReadPeftVocabSize(folder.path(), lora, config); },
              FailsWith("39 tokens", "37 rows", "save_embedding_layers"));
}

TEST_F(PeftTest, NamesOnlyTheTextHalfOfAMultimodalBase) {
  const testing::TemporaryFolder multimodal;
  multimodal.Write(kConfigFile, R"({"model_type": "gemma3"})");
  SaveAndLoad({.lora = {.rank = 2, .alpha = 2, .targets = {"query", "up"}, .embedding_rows = {1}}},
              multimodal.path());
  EXPECT_THAT(ReadFile(folder / kAdapterWeightsFile),
              HasSubstr("base_model.model.model.language_model.embed_tokens.token_adapter"));
  EXPECT_THAT(ReadFile(folder / kAdapterConfigFile),
              HasSubstr(R"x(".*language_model.*\\.(q_proj|up_proj)")x"));
  EXPECT_TRUE(
      SafetensorsFile(folder / kAdapterWeightsFile)
          .tensors()
          .contains("base_model.model.model.language_model.layers.0.mlp.up_proj.lora_A.weight"));

  WriteTensors({"language_model." + query, "vision_tower.encoder.layers.0.self_attn.k_proj"});
  EXPECT_THAT(Targets(), ElementsAre("layers.1.attention.query"));
}

TEST_F(PeftTest, TheTensorsDecideWhichLayersAreAdapted) {
  WriteTensors({query});
  for (const char* selection : {R"("target_modules": ".*1.*q_proj")",
                                R"("target_modules": ["q_proj"], "layers_to_transform": 1)",
                                R"("target_modules": ["q_proj"], "exclude_modules": ".*0.*")"}) {
    WriteConfig(selection);
    EXPECT_THAT(Targets(), ElementsAre("layers.1.attention.query")) << selection;
  }
  WriteConfig(R"("target_modules": ["q_proj", "absent"], "layers_to_transform": null)");
  EXPECT_THAT(Targets(), ElementsAre("query"));
}

TEST_F(PeftTest, RefusesSettingsByName) {
  WriteTensors({query});
  WriteConfig(R"("use_dora": false, "rank_pattern": {}, "modules_to_save": [], "later_size": 16)");
  EXPECT_NO_THROW(Reading()());
  for (const std::string_view setting : {
           R"("peft_type": "IA3")",
           R"("task_type": "TOKEN_CLS")",
           R"("use_dora": true)",
           R"("rank_pattern": {"q_proj": 4})",
           R"("alpha_pattern": {"q_proj": 4})",
           R"("modules_to_save": ["lm_head"])",
           R"("bias": "all")",
           R"("lora_bias": true)",
           R"("fan_in_fan_out": true)",
           R"("layer_replication": [[0, 2]])",
           R"("trainable_token_indices": [5, 5])",
           R"("trainable_token_indices": [-1])",
           R"("trainable_token_indices": 5)",
           R"("trainable_token_indices": {"norm": [5]})",
           R"("alora_invocation_tokens": [5])",
           R"("target_parameters": ["experts"])",
           R"("use_later_variant": true)",
           R"("init_lora_weights": "pissa_niter_4")",
           R"("init_lora_weights": "olora")",
           R"("init_lora_weights": "loftq")",
           R"("base_model_name_or_path": 5)",
           R"("revision": 5)",
           R"("r": 0)",
           R"("lora_alpha": "8")",
           R"("lora_dropout": 1)",
       }) {
    const std::string_view key = setting.substr(1, setting.find('"', 1) - 1);
    WriteConfig(setting);
    EXPECT_THAT(Reading(), FailsWith(kAdapterConfigFile, Format(": {} is", key)));
  }
}

TEST_F(PeftTest, RefusesTensorsByName) {
  WriteConfig();
  folder.Write("adapter_model.bin", "PK");
  EXPECT_THAT(Reading(), FailsWith("adapter_model.bin", "save_pretrained"));
  for (const char* name : {"lm_head.lora_A.weight", "model.embed_tokens.lora_embedding_A",
                           "model.embed_tokens.weight", "model.layers.0.mlp.up_proj.lora_B.weight",
                           "model.layers.1.self_attn.q_proj.lora_magnitude_vector"}) {
    WriteTensors({query}, {name});
    EXPECT_THAT(Reading(), FailsWith(kAdapterWeightsFile, name));
  }
  WriteTensors({});
  EXPECT_THAT(Reading(), FailsWith("adapts no layer"));
  WriteTensors({query});
  WriteConfig(R"("r": 3)");
  EXPECT_THAT(Reading(), FailsWith("q_proj", "rank"));
}

TEST_F(PeftTest, SaysWhenTheAdapterIsForAnotherBase) {
  SaveAndLoad({.lora = {.rank = 2, .alpha = 2, .targets = {"gate"}}}, base);
  ModelConfig other = config;
  const auto loading = [&] { Load(other); };
  other.layers.resize(2);
  EXPECT_THAT(loading, FailsWith("does not fit", "layers.2", "no place"));
  other.layers.resize(4, config.layers[0]);
  EXPECT_THAT(loading, FailsWith("does not fit", "layers.3", "lack"));
  other = config;
  other.layers[0].feed_forward_size = 5;
  EXPECT_THAT(loading, FailsWith("does not fit", "[23, 2]", "[5, 2]"));
}

TEST_F(PeftTest, ParsesTargets) {
  const auto parse = [&](const std::vector<std::string>& words) {
    return ParseLoraTargets(words, config.family);
  };
  EXPECT_THAT(parse({"v_proj,q_proj", "down", "value"}), ElementsAre("query", "value", "down"));
  EXPECT_THAT(parse({"all-linear"}),
              ElementsAre("query", "key", "value", "output", "gate", "up", "down"));
  EXPECT_EQ(parse({}), parse({"all-linear"}));
  EXPECT_THAT([&] { parse({"q_proj,lm_head"}); },
              ::testing::ThrowsMessage<UsageError>(HasSubstr("lm_head")));
}

TEST_F(PeftTest, Fuzz) {
  const std::filesystem::path fixture = testing::SourcePath("tests/fixtures/qwen2-lora");
  std::filesystem::copy(fixture / kAdapterWeightsFile, folder.path());
  const testing::FuzzPlan plan = {
      .samples = {ReadFile(fixture / kAdapterConfigFile)},
      .words = {"null", "true", "-", "0", "e9", "[", "{}", "\"", R"("target_modules": [1, {}],)",
                R"("revision": 3,)", R"("r": [],)"},
      .rounds = 500};
  testing::Fuzz(plan, [&](const std::string& text) {
    std::filesystem::remove(folder / kAdapterConfigFile);  // Overwriting waits for the disk.
    folder.Write(kAdapterConfigFile, text);
    ReadPeftConfig(folder.path(), config.family);
  });
}

}  // namespace
}  // namespace lapidary
