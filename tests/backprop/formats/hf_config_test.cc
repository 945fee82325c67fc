#include "backprop/formats/hf_config.h"

#include <gmock/gmock.h>

#include <map>

#include "tests/support/files.h"
#include "tests/support/fuzz.h"
#include "tests/support/matchers.h"
#include "util/io/file.h"
#include "util/random.h"

namespace lapidary {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using testing::FailsWith;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

ModelConfig Read(std::string_view model_type, std::string_view settings = R"("unknown": 0)") {
  const testing::TemporaryFolder folder;
  folder.Write("config.json", Format(R"({{"model_type": "{}", {}}})", model_type, settings));
  return ReadHfConfig(folder.path());
}

auto Reading(std::string_view model_type, std::string_view settings) {
  return [=] { Read(model_type, settings); };
}

ModelConfig WriteAndRead(const ModelConfig& config) {
  const testing::TemporaryFolder folder;
  WriteHfConfig(config, DType::kBF16, folder.path());
  return ReadHfModelConfig(folder.path());
}

std::vector<int64_t> Windows(const ModelConfig& config) {
  std::vector<int64_t> windows;
  windows.reserve(config.layers.size());
  for (const LayerConfig& layer : config.layers) windows.push_back(layer.window);
  return windows;
}

std::vector<int64_t> Sizes(const ModelConfig& config) {
  const LayerConfig& layer = config.layers.back();
  return {config.vocab_size, config.width,         layer.feed_forward_size,  layer.query_heads,
          layer.kv_heads,    config.max_positions, std::ssize(config.layers)};
}

::testing::Matcher<LayerConfig> IsLayer(int64_t head_size, int64_t window, const RopeConfig& rope) {
  using ::testing::_;
  return ::testing::FieldsAre(_, _, head_size, window, rope, _, _, _);
}

TEST(HfConfigTest, Gemma4Defaults) {
  const ModelConfig config = Read("gemma4_text", R"("num_hidden_layers": 8)");
  EXPECT_THAT(Sizes(config), ElementsAre(262144, 2304, 9216, 8, 4, 131072, 8));
  EXPECT_THAT(Windows(config), ElementsAre(512, 512, 512, 512, 512, 0, 512, 0));
  EXPECT_THAT(config.layers[0], IsLayer(256, 512, {.theta = 1e4}));
  EXPECT_THAT(config.layers[5], IsLayer(512, 0, {.theta = 1e6, .turned_share = 0.25}));
  EXPECT_EQ(config.per_layer_input_size, 256);
  EXPECT_EQ(config.norm_gain_offset, 0);
  EXPECT_EQ(Read("gemma4_unified").per_layer_input_size, 0);
  EXPECT_EQ(Read("gemma4_unified").layers[0].window, 1024);
}

TEST(HfConfigTest, Gemma4GivesItsGlobalHeadsInEitherForm) {
  const std::string sizes = R"("num_hidden_layers": 2, "attention_k_eq_v": true, )";
  const ModelConfig config =
      Read("gemma4_text", sizes + R"("global_head_dim": 64, "num_global_key_value_heads": 2)");
  EXPECT_EQ(config.layers[1].kv_heads, 2);
  EXPECT_EQ(
      config,
      Read("gemma4_text",
           sizes + R"("per_layer_config": {"01": {"head_dim": 64, "num_key_value_heads": 2}})"));
  EXPECT_EQ(WriteAndRead(config), config);
  // Without attention_k_eq_v, transformers ignores the number of global heads.
  EXPECT_EQ(Read("gemma4_text", R"("num_global_key_value_heads": 2)").layers[5].kv_heads, 4);
}

TEST(HfConfigTest, Gemma4RefusesWhatIsNotImplemented) {
  for (const auto& [settings, cause] :
       {std::pair(R"("enable_moe_block": true)", "experts"),
        {R"("use_bidirectional_attention": "all")", "use_bidirectional_attention"},
        {R"("vocab_size_per_layer_input": 9)", "vocab_size_per_layer_input"},
        {R"("num_kv_shared_layers": 27)", "num_kv_shared_layers"},
        {R"("per_layer_config": {"30": {}})", "number of a layer"},
        {R"("per_layer_config": {"5": {"sliding_window": 3}})", "sliding_window"}}) {
    EXPECT_THAT(Reading("gemma4_text", settings), FailsWith(cause));
  }
}

std::vector<int> AttendingLayers(const ModelConfig& config) {
  std::vector<int> layers;
  for (int index = 0; index < std::ssize(config.layers); ++index) {
    if (config.layers[index].mixer == Mixer::kAttention) layers.push_back(index);
  }
  return layers;
}

TEST(HfConfigTest, Qwen35Defaults) {
  const ModelConfig config = Read("qwen3_5_text", R"("num_hidden_layers": 9)");
  EXPECT_THAT(Sizes(config), ElementsAre(248320, 4096, 12288, 16, 4, 32768, 9));
  EXPECT_THAT(AttendingLayers(config), ElementsAre(3, 7));
  EXPECT_THAT(config.layers[3], IsLayer(256, 0, {.theta = 1e4, .rotated_size = 64}));
  EXPECT_THAT(config.delta_heads, ::testing::FieldsAre(16, 32, 128, 128));
  EXPECT_EQ(WriteAndRead(config), config);
}

TEST(HfConfigTest, Lfm2GivesItsFeedForwardSizeByEitherKey) {
  for (const char* key : {"block_ff_dim", "intermediate_size"}) {
    const ModelConfig config = Read("lfm2", Format(R"("{}": 6656, "full_attn_idxs": [2, 5])", key));
    EXPECT_THAT(Sizes(config), ElementsAre(65536, 2560, 4608, 32, 8, 128000, 32));
    EXPECT_THAT(AttendingLayers(config), ElementsAre(2, 5));
    EXPECT_EQ(config.norm_epsilon, 1e-5);
    EXPECT_EQ(WriteAndRead(config), config);
  }
  EXPECT_FALSE(Read("lfm2", R"("tie_embedding": false, "tie_word_embeddings": true)").tied_head);
}

TEST(HfConfigTest, SmolLm3LeavesEveryFourthLayerUnturned) {
  const ModelConfig config = Read("smollm3");
  EXPECT_THAT(Sizes(config), ElementsAre(128256, 2048, 11008, 16, 4, 32768, 36));
  EXPECT_THAT(config.layers[2], IsLayer(128, 0, {.theta = 2e6}));
  EXPECT_THAT(config.layers[3], IsLayer(128, 0, {.theta = 2e6, .turned_share = 0}));
  EXPECT_EQ(WriteAndRead(config), config);
}

TEST(HfConfigTest, HybridsRefuseWhatIsNotImplemented) {
  for (const auto& [settings, cause] :
       {std::pair(R"("linear_conv_kernel_dim": 5)", "5 taps"),
        {R"("linear_num_value_heads": 24)", "linear_num_value_heads"},
        {R"("linear_key_head_dim": 512)", "linear_key_head_dim"},
        {R"("partial_rotary_factor": 0.1)", "partial_rotary_factor"},
        {R"("num_hidden_layers": 1, "layer_types": ["conv"])", "linear_attention"}}) {
    EXPECT_THAT(Reading("qwen3_5_text", settings), FailsWith(cause));
  }
}

TEST(HfConfigTest, Gemma1Defaults) {
  const ModelConfig config = Read("gemma");
  EXPECT_THAT(Sizes(config), ElementsAre(256000, 3072, 24576, 16, 16, 8192, 28));
  EXPECT_THAT(config.layers, Each(IsLayer(256, 0, {1e4, 1})));
  EXPECT_FALSE(config.post_norms || config.qk_norm);
  EXPECT_EQ(config.attention_softcap + config.final_softcap, 0);
  EXPECT_EQ(Read("gemma", R"("head_dim": 64, "query_pre_attn_scalar": 9)").query_scalar, 64);
}

TEST(HfConfigTest, Gemma2Defaults) {
  const ModelConfig config = Read("gemma2");
  EXPECT_THAT(Sizes(config), ElementsAre(256000, 2304, 9216, 8, 4, 8192, 26));
  EXPECT_THAT(config.layers[0], IsLayer(256, 4096, {1e4, 1}));
  EXPECT_THAT(config.layers[1], IsLayer(256, 0, {1e4, 1}));
  EXPECT_TRUE(config.post_norms && !config.qk_norm);
  EXPECT_EQ(config.attention_softcap, 50);
  EXPECT_EQ(config.final_softcap, 30);
  EXPECT_EQ(Read("gemma2", R"("final_logit_softcapping": null)").final_softcap, 0);
}

TEST(HfConfigTest, Gemma3Defaults) {
  const ModelConfig config = Read("gemma3_text");
  EXPECT_THAT(Sizes(config), ElementsAre(262208, 2304, 9216, 8, 4, 131072, 26));
  EXPECT_THAT(config.layers[4], IsLayer(256, 4096, {1e4, 1}));
  EXPECT_THAT(config.layers[5], IsLayer(256, 0, {1e6, 1}));
  EXPECT_TRUE(config.post_norms && config.qk_norm && config.tied_head);
  EXPECT_EQ(Read("gemma3_text", R"("attn_logit_softcapping": 50)"), config);
  EXPECT_EQ(Read("gemma3"), config);
}

TEST(HfConfigTest, LlamaAndMistralDefaults) {
  const ModelConfig llama = Read("llama");
  EXPECT_THAT(Sizes(llama), ElementsAre(32000, 4096, 11008, 32, 32, 2048, 32));
  EXPECT_THAT(llama.layers, Each(IsLayer(128, 0, {1e4, 1})));
  EXPECT_FALSE(llama.tied_head || llama.qkv_bias || llama.output_bias || llama.feed_forward_bias);
  EXPECT_EQ(Read("llama", R"("sliding_window": 7, "final_logit_softcapping": 3)"), llama);
  const ModelConfig narrow = Read("llama", R"("num_attention_heads": 8, "head_dim": null)");
  EXPECT_EQ(narrow.layers[0].kv_heads, 8);
  EXPECT_EQ(narrow.query_scalar, 512);

  const ModelConfig mistral = Read("mistral");
  EXPECT_THAT(Sizes(mistral), ElementsAre(32000, 4096, 14336, 32, 8, 131072, 32));
  EXPECT_THAT(mistral.layers, Each(IsLayer(128, 4096, {1e4, 1})));
  EXPECT_THAT(Windows(Read("mistral", R"("sliding_window": null)")), Each(0));
}

TEST(HfConfigTest, QwenDefaults) {
  for (const auto& [type, head_size] : {std::pair("qwen2", 64), {"qwen3", 128}}) {
    const ModelConfig config = Read(type, R"("hidden_size": 2048)");
    EXPECT_THAT(Sizes(config), ElementsAre(151936, 2048, 22016, 32, 32, 32768, 32));
    EXPECT_THAT(config.layers, Each(IsLayer(head_size, 0, {1e4, 1})));
    EXPECT_THAT(config.eos_ids, IsEmpty());
    EXPECT_FALSE(config.tied_head);
  }
}

TEST(HfConfigTest, OnlyTheKeysOfAFamilyGiveItBiases) {
  const auto biases = [](std::string_view type, std::string_view settings) {
    const ModelConfig config = Read(type, settings);
    return std::vector{config.qkv_bias, config.output_bias, config.feed_forward_bias};
  };
  const char* both = R"("attention_bias": true, "mlp_bias": true)";
  EXPECT_THAT(biases("llama", R"("mlp_bias": true)"), ElementsAre(false, false, true));
  EXPECT_THAT(biases("qwen2", both), ElementsAre(true, false, false));
  EXPECT_THAT(biases("qwen3", both), ElementsAre(true, true, false));
  EXPECT_THAT(biases("gemma2", both), ElementsAre(true, true, false));
  EXPECT_THAT(biases("mistral", both), Each(false));
}

TEST(HfConfigTest, QwensWindowNeedsItsSwitch) {
  const std::string sizes =
      R"("num_hidden_layers": 3, "sliding_window": 7, "max_window_layers": 1)";
  const std::string on = R"(, "use_sliding_window": true)";
  const std::string types =
      R"(, "layer_types": ["sliding_attention", "full_attention", "full_attention"])";
  EXPECT_THAT(Windows(Read("qwen2", sizes)), Each(0));
  EXPECT_THAT(Windows(Read("qwen2", sizes + on)), ElementsAre(0, 7, 7));
  EXPECT_THAT(Windows(Read("qwen3", sizes + on + types)), ElementsAre(7, 0, 0));
  EXPECT_THAT([&] { Read("qwen3", sizes + types); }, FailsWith("use_sliding_window"));
}

TEST(HfConfigTest, TokenIdsMayBeNullListsOrNegative) {
  const ModelConfig config =
      Read("llama", R"("bos_token_id": [5, 6], "pad_token_id": -1, "eos_token_id": [-1, 9])");
  EXPECT_EQ(config.bos_id, 5);
  EXPECT_EQ(config.pad_id, -1);
  EXPECT_THAT(config.eos_ids, ElementsAre(9));
  EXPECT_EQ(Read("llama", R"("bos_token_id": null)").bos_id, -1);
}

TEST(HfConfigTest, MultimodalGemma3GivesItsTextModel) {
  EXPECT_EQ(Read("gemma3", R"("eos_token_id": [1, 106], "text_config": {"hidden_size": 64})"),
            Read("gemma3_text", R"("eos_token_id": [1, 106], "hidden_size": 64)"));
}

TEST(HfConfigTest, LayerTypesWinOverThePattern) {
  const std::string pattern =
      R"("num_hidden_layers": 3, "sliding_window": 7, "sliding_window_pattern": 3)";
  EXPECT_THAT(Windows(Read("gemma3_text", pattern)), ElementsAre(7, 7, 0));
  EXPECT_THAT(Windows(Read("gemma3_text", pattern + R"(, "layer_types":
                  ["full_attention", "sliding_attention", "sliding_attention"])")),
              ElementsAre(0, 7, 7));
}

TEST(HfConfigTest, BothVersionsOfTheRopeKeysAgree) {
  const ModelConfig flat = Read("gemma3_text", R"("rope_theta": 500, "rope_local_base_freq": 30,
      "rope_scaling": {"rope_type": "linear", "factor": 8})");
  EXPECT_EQ(flat.layers[0].rope, (RopeConfig{30, 1}));
  EXPECT_EQ(flat.layers[5].rope, (RopeConfig{500, 8}));
  EXPECT_EQ(flat, Read("gemma3_text", R"("rope_parameters": {
      "full_attention": {"rope_type": "linear", "factor": 8, "rope_theta": 500},
      "sliding_attention": {"rope_type": "default", "rope_theta": 30}})"));

  const ModelConfig second =
      Read("gemma2", R"("rope_theta": 500, "rope_scaling": {"type": "linear", "factor": 2})");
  EXPECT_EQ(second.layers[0].rope, (RopeConfig{500, 2}));
  EXPECT_EQ(second, Read("gemma2", R"("rope_parameters":
      {"rope_type": "linear", "factor": 2, "rope_theta": 500})"));

  const std::string ramp = R"("rope_type": "llama3", "factor": 32, "low_freq_factor": 1,
      "high_freq_factor": 4, "original_max_position_embeddings": 8192)";
  const ModelConfig llama = Read("llama", R"("rope_theta": 5e5, "rope_scaling": {)" + ramp + "}");
  EXPECT_EQ(llama.layers[0].rope, (RopeConfig{5e5, 32, RopeRamp{8192, 1, 4}}));
  EXPECT_EQ(llama, Read("llama", R"("rope_parameters": {"rope_theta": 5e5, )" + ramp + "}"));
}

TEST(HfConfigTest, Gemma1sGeluIsTheTanhFormAndIsWrittenAsSuch) {
  const ModelConfig config = Read("gemma", R"("hidden_act": "gelu")");
  EXPECT_EQ(config.activation, Activation::kGeluTanh);
  const testing::TemporaryFolder folder;
  WriteHfConfig(config, DType::kF32, folder.path());
  EXPECT_THAT(ReadFile(folder / "config.json"), HasSubstr(R"("hidden_act": "gelu_pytorch_tanh")"));
  EXPECT_EQ(Read("gemma", R"("hidden_act": "silu")").activation, Activation::kSilu);
}

TEST(HfConfigTest, RefusesByName) {
  EXPECT_THAT([] { Read("qwen3_moe"); }, FailsWith("config.json", "model_type", "qwen3_moe"));
  EXPECT_THAT([] { Read("llama", R"("hidden_act": "gelu")"); }, FailsWith("hidden_act"));
  EXPECT_THAT([] { Read("qwen2", R"("rope_scaling": {"type": "dynamic"})"); },
              FailsWith("dynamic"));
  EXPECT_THAT([] { Read("mistral", R"("layer_types": [])"); }, FailsWith("layer_types"));
  EXPECT_THAT([] { Read("gemma3", R"("architectures": ["Gemma3ForSequenceClassification"])"); },
              FailsWith("architectures", "Classification"));
  for (const std::string_view setting : {
           R"("architectures": ["Gemma3TextModel"])",
           R"("attention_dropout": 1.5)",
           R"("per_layer_config": {"0": {"head_dim": 8}})",
           R"("num_attention_heads": 0)",
           R"("use_bidirectional_attention": true)",
           R"("is_causal": false)",
           R"("partial_rotary_factor": 0.5)",
           R"("quantization_config": {"bits": 4})",
           R"("hidden_activation": "gelu")",
           R"("rope_scaling": {"rope_type": "yarn"})",
           R"("rope_scaling": {"rope_type": "linear"})",
           R"("rope_scaling": 2)",
           R"("rope_parameters": {"rope_theta": 5})",
           R"("rope_parameters": {"full_attention": {"partial_rotary_factor": 0.5}})",
           R"("layer_types": ["full_attention"])",
           R"("layer_types": ["linear_attention"], "num_hidden_layers": 1)",
           R"("sliding_window": null)",
           R"("sliding_window": 0)",
           R"("sliding_window_pattern": 0)",
           R"("num_hidden_layers": 2000000000)",
           R"("hidden_size": "64")",
           R"("hidden_size": 6.5)",
           R"("vocab_size": 4294967360)",
           R"("head_dim": 7)",
           R"("num_key_value_heads": 0)",
           R"("eos_token_id": [1, 999999])",
           R"("tie_word_embeddings": "yes")",
       }) {
    const std::string_view key = setting.substr(1, setting.find('"', 1) - 1);
    EXPECT_THAT([&] { Read("gemma3_text", setting); }, FailsWith("config.json", key)) << setting;
  }
}

TEST(HfConfigTest, OnlyAModelTakesTheGenerationConfigsStopTokens) {
  const testing::TemporaryFolder folder;
  folder.Write("config.json", R"({"model_type": "gemma3_text"})");
  EXPECT_THAT(ReadHfModelConfig(folder.path()).eos_ids, ElementsAre(1));
  folder.Write("generation_config.json", R"({"eos_token_id": [106, 1]})");
  EXPECT_THAT(ReadHfModelConfig(folder.path()).eos_ids, ElementsAre(1, 106));
  folder.Write("generation_config.json", R"({"eos_token_id": 999999})");
  EXPECT_THAT([&] { ReadHfModelConfig(folder.path()); }, FailsWith("generation_config.json"));
  EXPECT_THAT(ReadHfConfig(folder.path()).eos_ids, ElementsAre(1));
}

TEST(HfConfigTest, ATunedModelKeepsItsBasesGenerationSettings) {
  const testing::TemporaryFolder base;
  const testing::TemporaryFolder tuned;
  ModelConfig config = Read("qwen3");
  config.eos_ids = {8, 9};
  WriteTunedGenerationConfig(config, base.path(), tuned.path());
  EXPECT_THAT(ReadFile(tuned / kGenerationConfigFile), HasSubstr(R"("eos_token_id":[8,9])"));

  base.Write(kGenerationConfigFile, R"({"_from_model_config": true, "top_k": 64, "bos_token_id": -1,
      "pad_token_id": 3, "eos_token_id": 4, "suppress_tokens": [7, 9]})");
  WriteTunedHfConfig(config, DType::kBF16, base.path(), tuned.path());
  EXPECT_EQ(ReadHfModelConfig(tuned.path()), config);
  EXPECT_EQ(ReadFile(tuned / kGenerationConfigFile),
            R"({"bos_token_id":null,"eos_token_id":[8,9],"pad_token_id":3,"suppress_tokens":[7],)"
            R"("top_k":64})"
            "\n");
}

ModelConfig RandomConfig(const Random& random) {
  uint64_t draws = 0;
  const auto below = [&](int64_t bound) { return random.Below(bound, draws++); };
  const auto halves = [&](int64_t bound) { return static_cast<double>(below(bound)) / 2; };
  const auto family = static_cast<Family>(below(7));
  const auto among = [&](auto... families) { return ((family == families) || ...); };
  using enum Family;
  const bool gemma = among(kGemma1, kGemma2, kGemma3);
  const bool later_gemma = among(kGemma2, kGemma3);
  const bool biased = !among(kMistral, kQwen2) && below(2) == 0;
  LayerConfig global = {.query_heads = 6,
                        .kv_heads = 1 + below(3),
                        .head_size = 2 + 2 * below(9),
                        .rope = {10 + halves(99), 1 + halves(2)},
                        .feed_forward_size = 1 + below(99)};
  if (below(3) == 0) global.rope.ramp = {1 + below(99), 1 + halves(4), 4 + halves(4)};
  LayerConfig local = global;
  if (!among(kGemma1, kLlama)) local.window = 1 + below(50);
  if (family == kGemma3) local.rope = {10 + halves(99), 1 + halves(2)};
  if (family == kMistral) global.window = local.window *= below(2);

  ModelConfig config = {
      .family = family,
      .vocab_size = 9 + below(99),
      .width = 1 + below(99),
      .max_positions = 1 + below(99),
      .query_scalar = later_gemma ? 1 + halves(99) : static_cast<double>(global.head_size),
      .attention_softcap = family == kGemma2 ? halves(3) : 0,
      .final_softcap = later_gemma ? halves(3) : 0,
      .norm_epsilon = 1e-5 * (1 + halves(9)),
      .norm_gain_offset = gemma ? 1.0 : 0.0,
      .post_norms = later_gemma,
      .qk_norm = among(kGemma3, kQwen3),
      .qkv_bias = biased || family == kQwen2,
      .output_bias = biased,
      .feed_forward_bias = family == kLlama && below(2) == 0,
      .scale_embedding = gemma,
      .tied_head = below(2) == 0,
      .activation = static_cast<Activation>(below(2)),
      .attention_dropout = halves(2),
      .initializer_range = 0.01 * (1 + halves(9)),
      .bos_id = static_cast<int32_t>(below(4) - 1),
      .pad_id = static_cast<int32_t>(below(4) - 1),
      .eos_ids = {5, 3, 8}};
  config.eos_ids.resize(below(4));
  config.layers.resize(1 + below(5));
  for (LayerConfig& layer : config.layers) layer = below(2) == 0 ? local : global;
  return config;
}

TEST(HfConfigTest, WritingThenReadingChangesNothing) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    const ModelConfig config = RandomConfig(Random(seed));
    EXPECT_EQ(WriteAndRead(config), config) << "seed " << seed;
  }
}

TEST(HfConfigTest, WritesNothingThatTheFamilyCannotExpress) {
  ModelConfig capped = Read("gemma3_text");
  capped.attention_softcap = 50;
  ModelConfig two_windows = Read("gemma2");
  two_windows.layers[2].window = 5;
  std::vector<ModelConfig> configs = {capped, two_windows};
  for (const auto size :
       {&LayerConfig::query_heads, &LayerConfig::kv_heads, &LayerConfig::feed_forward_size}) {
    configs.emplace_back(Read("gemma2")).layers[2].*size /= 2;
  }
  const testing::TemporaryFolder folder;
  for (const ModelConfig& config : configs) {
    EXPECT_THAT([&] { WriteHfConfig(config, DType::kF32, folder.path()); },
                FailsWith("cannot express"));
  }
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

TEST(HfConfigTest, ReadsWhatTransformersSaved) {
  const ModelConfig config = ReadHfConfig(testing::SourcePath("tests/fixtures/gemma3"));
  const auto local = IsLayer(6, 5, {30, 1});
  EXPECT_THAT(config.layers, ElementsAre(local, IsLayer(6, 0, {400, 2.5}), local));
  EXPECT_FALSE(ReadHfConfig(testing::SourcePath("tests/fixtures/gemma2")).tied_head);
}

TEST(HfConfigTest, ReadsTheWorkloads) {
  for (const auto& [name, width] :
       {std::pair("gemma-7m", 256), {"gemma-3-270m", 640}, {"gemma-3-1b", 1152}}) {
    const ModelConfig config = ReadHfConfig(testing::SourcePath("examples/workloads") / name);
    EXPECT_EQ(config.width, width);
    EXPECT_EQ(WriteAndRead(config), config) << name;
  }
}

// Sizes, then head size, windows, RoPE bases, scalar, caps, q/k/v bias, and bos, pad and eos ids.
// Each pair is of the first layer and of one that attends to everything.
std::string Summary(const ModelConfig& config, size_t global_layer) {
  std::string text;
  for (const int64_t size : Sizes(config)) text += Format("{} ", size);
  const LayerConfig& first = config.layers[0];
  const LayerConfig& global = config.layers[global_layer];
  text += Format("| {} {}/{} {}/{}x{} {} {}/{} {} | {} {}", first.head_size, first.window,
                 global.window, first.rope.theta, global.rope.theta, global.rope.scaling,
                 config.query_scalar, config.attention_softcap, config.final_softcap,
                 config.qkv_bias, config.bos_id, config.pad_id);
  for (const int32_t id : config.eos_ids) text += Format(" {}", id);
  return text;
}

TEST(HfConfigTest, ReadsThePublishedConfigs) {
  const auto models = testing::SharedPath("data/models");
  if (!models) GTEST_SKIP() << "needs ../shared/data/models";
  for (const auto& [name, summary] : std::map<std::string, std::string>{
           {"gemma-7b",
            "256000 3072 24576 16 16 8192 28 | 256 0/0 10000/10000x1 256 0/0 false | 2 0 1"},
           {"gemma-2-2b",
            "256000 2304 9216 8 4 8192 26 | 256 4096/0 10000/10000x1 256 50/30 false | 2 0 1"},
           {"gemma-3-270m-it",
            "262144 640 2048 4 1 32768 18 | 256 512/0 10000/1e+06x1 256 0/0 false | 2 0 1 106"},
           {"gemma-3-1b-it",
            "262144 1152 6912 4 1 32768 26 | 256 512/0 10000/1e+06x1 256 0/0 false | 2 0 1 106"},
           {"gemma-3-27b-it",
            "262208 5376 21504 32 16 131072 62 | 128 1024/0 10000/1e+06x8 168 0/0 false | 2 0 1 "
            "106"},
           {"gemma-4-e2b-it",
            "262144 1536 12288 8 1 131072 35 | 256 512/0 10000/1e+06x1 1 0/30 false | 2 0 1 106"},
           {"qwen2.5-0.5b",
            "151936 896 4864 14 2 32768 24 | 64 0/0 1e+06/1e+06x1 64 0/0 true | 151643 -1 151643"},
           {"qwen3",
            "151936 1024 3072 16 8 40960 28 | 128 0/0 1e+06/1e+06x1 128 0/0 false | 151643 -1 "
            "151645"},
       }) {
    const ModelConfig config = ReadHfModelConfig(*models / name);
    // Every fifth layer of E2B is global, and every sixth of Gemma 3.
    EXPECT_EQ(Summary(config, name == "gemma-4-e2b-it" ? 4 : 5), summary);
    EXPECT_TRUE(config.tied_head) << name;
    EXPECT_EQ(config.norm_epsilon, 1e-6) << name;
    EXPECT_EQ(WriteAndRead(config), config) << name;
    EXPECT_EQ(IsMultimodal(*models / name), name == "gemma-3-27b-it" || name == "gemma-4-e2b-it");
  }
}

TEST(HfConfigTest, Fuzz) {
  testing::FuzzPlan plan = {
      .samples = {R"({"model_type": "gemma3", "text_config": {"rope_scaling": {"factor": 8}}})"},
      .words = {"null", "-", "0", "e9", ".5", "[", "{}", "\"", R"("head_dim": [],)",
                R"("layer_types": 1,)", R"("num_attention_heads": 0,)", R"("architectures": 2,)",
                R"("rope_scaling": {"type": "llama3"},)", R"("eos_token_id": {"a": 1},)"}};
  for (const char* name :
       {"gemma3", "gemma4", "gemma4-towers", "llama", "qwen2", "qwen3.5", "lfm2", "smollm3"}) {
    plan.samples.push_back(ReadFile(testing::SourcePath("tests/fixtures") / name / kConfigFile));
  }
  const testing::TemporaryFolder folder;
  testing::Fuzz(plan, [&](const std::string& text) {
    std::filesystem::remove(folder / kConfigFile);  // Overwriting waits for the disk.
    folder.Write(kConfigFile, text);
    ReadHfConfig(folder.path());
  });
}

}  // namespace
}  // namespace lapidary
