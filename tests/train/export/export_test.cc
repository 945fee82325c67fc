#include <gmock/gmock.h>

#include <numbers>
#include <numeric>

#include "backprop/formats/gguf_weights.h"
#include "backprop/formats/hf_weights.h"
#include "backprop/formats/peft.h"
#include "backprop/presets.h"
#include "evals/loaded_model.h"
#include "evals/run_facts.h"
#include "ops/cpu/backend.h"
#include "tests/support/matchers.h"
#include "tests/support/models.h"
#include "tests/train/export/export_fixture.h"
#include "train/export/gguf_export.h"
#include "train/export/hf_export.h"
#include "util/chat/chat.h"
#include "util/chat/chat_format.h"
#include "util/chat/chat_source.h"
#include "util/hash.h"
#include "util/io/temporary_folders.h"
#include "util/tokenizer/tokenizer.h"

namespace lapidary::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST_F(ExportTest, EveryFamilyComputesAsItsAdapterDoes) {
  for (const char* family : {"gemma1", "gemma2", "gemma3", "gemma4", "gemma4-towers", "llama",
                             "qwen2", "qwen3", "qwen3.5", "lfm2", "smollm3"}) {
    const ExportReport report = Export(Save(Config(family), 2));
    EXPECT_EQ(report.exported.tokens, 128) << family;
    EXPECT_LT(report.exported.kl, 1e-9) << family;
    EXPECT_EQ(report.exported.top_agreement, 1) << family;
    EXPECT_GT(report.base.value().kl, 1e-3) << family;
  }
}

TEST_F(ExportTest, NarrowerTypesDivergeMore) {
  const ModelSource source = Save(Config("gemma2"), 2);
  double kl = 1e-10;
  for (const DType dtype : {DType::kF16, DType::kBF16, DType::kQ8_0, DType::kQ4_0}) {
    const double wider = std::exchange(kl, Export(source, dtype).exported.kl);
    EXPECT_GT(kl, wider) << Name(dtype);
  }
  const GgufFile file(out_);
  EXPECT_EQ(file.tensors().at("blk.0.attn_q.weight").dtype, DType::kQ4_0);
  EXPECT_EQ(file.tensors().at("token_embd.weight").dtype, DType::kQ8_0);
  EXPECT_EQ(file.tensors().at("blk.0.ffn_down.weight").dtype, DType::kF16);
  EXPECT_EQ(file.tensors().at("output_norm.weight").dtype, DType::kF32);
}

TEST_F(ExportTest, AMappedTableIsRoundedAsTheOtherTablesAre) {
  ModelConfig config = Config("gemma4");
  config.per_layer_input_size = 32;
  EXPECT_GT(Export(Save(config, 2), DType::kQ4_0).exported.kl, 1e-6);
  EXPECT_EQ(GgufFile(out_).tensors().at("per_layer_token_embd.weight").dtype, DType::kQ8_0);
}

TEST_F(ExportTest, TowersAndDeadTensorsComeThroughAMergeUnchanged) {
  const fs::path base = FixtureFolder("gemma4-towers");
  const fs::path out = folder_ / "merged";
  ExportForTransformers(*backend_, pool_, ModelSource::Find(FixtureFolder("gemma4-lora"), {}, base),
                        {.out = out, .dtype = DType::kF32});
  EXPECT_TRUE(IsMultimodal(out));
  const SafetensorsFile before(base / kWeightsFile);
  const SafetensorsFile after(out / kWeightsFile);
  ASSERT_EQ(after.tensors().size(), before.tensors().size());
  int changed = 0;
  for (const auto& [name, matrix] : before.tensors()) {
    EXPECT_EQ(after.ShapeOf(name), before.ShapeOf(name)) << name;
    if (StoredTensors::Equal({&before, matrix}, {&after, after.tensors().at(name)})) continue;
    EXPECT_THAT(name, HasSubstr("language_model.layers"));
    ++changed;
  }
  EXPECT_EQ(changed, 3 * 4 + 2);  // Two of the four layers have keys to adapt.
}

TEST_F(ExportTest, Qwen35KeepsEveryNameAndShapeThroughAMerge) {
  const fs::path base = FixtureFolder("qwen3.5");
  const fs::path out = folder_ / "merged";
  ExportForTransformers(*backend_, pool_,
                        ModelSource::Find(FixtureFolder("qwen3.5-lora"), {}, base),
                        {.out = out, .dtype = DType::kBF16});
  const SafetensorsFile before(base / kWeightsFile);
  const SafetensorsFile after(out / kWeightsFile);
  ASSERT_TRUE(before.tensors().contains("mtp.fc.weight"));
  ASSERT_EQ(after.tensors().size(), before.tensors().size());
  for (const auto& [name, matrix] : before.tensors())
    EXPECT_EQ(after.ShapeOf(name), before.ShapeOf(name)) << name;
  const std::string rates = "model.language_model.layers.0.linear_attn.A_log";
  EXPECT_TRUE(StoredTensors::Equal({&before, before.tensors().at(rates)},
                                   {&after, after.tensors().at(rates)}));
}

TEST_F(ExportTest, WarnsOfATokenizerAndATerminatorThatServersMishandle) {
  folder_.Write("base/chat_template.jinja",
                "{% for turn in messages %}{{ turn.role }}: {{ turn.content }}<over>{% endfor %}");
  EXPECT_THAT(Export(Save(Config("lfm2"))).warnings,
              ::testing::IsSupersetOf({HasSubstr("byte-level"), HasSubstr("with <over>")}));
  EXPECT_THAT(ReadFile(ModelfilePath(out_)), HasSubstr("stop \"<over>\""));
}

TEST_F(ExportTest, ValueHeadsChangePlacesInWholeBlocksOrNotInBlocks) {
  ModelConfig config = Config("qwen3.5");
  for (const auto& [size, dtype] : {std::pair(32, DType::kQ8_0), {16, DType::kF16}}) {
    config.delta_heads.key_size = config.delta_heads.value_size = size;
    EXPECT_LT(Export(Save(config), DType::kQ8_0).exported.kl, 1e-2);
    EXPECT_EQ(GgufFile(out_).tensors().at("blk.0.ssm_out.weight").dtype, dtype);
  }
}

TEST_F(ExportTest, WarnsWhenRoundingErasesALightAdapter) {
  const ModelSource light = Save(Config("llama"), 2e-3);
  const auto warnings = [&](const ModelSource& source, DType dtype, const char* out) {
    return ExportForTransformers(*backend_, pool_, source, {.out = folder_ / out, .dtype = dtype})
        .warnings;
  };
  EXPECT_THAT(warnings(light, DType::kBF16, "a"), ElementsAre(HasSubstr("erased")));
  EXPECT_THAT(warnings(light, DType::kF32, "b"), ElementsAre());
  EXPECT_THAT(warnings(Save(Config("llama"), 2), DType::kBF16, "c"), ElementsAre());
}

TEST_F(ExportTest, AFaultIsToldFromFourBitRoundingAndLeavesNoFile) {
  ModelConfig config = Config("gemma3");
  config.layers[0].window = config.layers[2].window = 50;  // Longer than any probe.
  const ModelSource source = Save(config);
  const std::vector<std::function<void(GgufConfig&)>> faults = {
      [](GgufConfig& file) { file.model.norm_gain_offset = 2; },
      [](GgufConfig& file) { file.model.query_scalar = 10.5; },
      [](GgufConfig& file) { file.metadata.erase("gemma3.rope.scaling.factor"); },
      [](GgufConfig& file) { file.metadata.erase("gemma3.rope.freq_base_swa"); },
      [](GgufConfig& file) { file.metadata.erase("gemma3.final_logit_softcapping"); },
      [](GgufConfig& file) { file.metadata["gemma3.attention.sliding_window"] = uint32_t{51}; },
      [](GgufConfig& file) { file.architecture.family = Family::kLlama; }};
  for (const auto& fault : faults) {
    EXPECT_THAT([&] { ExportWith(source, fault); }, FailsWith("faulty.gguf was wrong"));
    EXPECT_FALSE(fs::exists(folder_ / "faulty.gguf"));
  }
  ExportWith(source, [](GgufConfig&) {});
  EXPECT_TRUE(fs::exists(folder_ / "faulty.gguf"));
}

TEST_F(ExportTest, RefusesWhatLlamaCppCannotComputeBeforeWriting) {
  const auto expect_refusal = [&](const char* family, const char* cause,
                                  const std::function<void(ModelConfig&)>& edit) {
    ModelSource source = {.config = Config(family)};
    edit(source.config);
    EXPECT_THAT([&] { Export(source); }, FailsWith(cause, "--format hf"));
    EXPECT_FALSE(fs::exists(out_.parent_path()));
  };
  expect_refusal("gemma2", "untied", [](auto& config) { config.tied_head = false; });
  expect_refusal("gemma2", "softcapping", [](auto& config) { config.final_softcap = 0; });
  expect_refusal("gemma1", "SiLU", [](auto& config) { config.activation = Activation::kSilu; });
  expect_refusal("gemma4-towers", "local, then global",
                 [](auto& config) { std::swap(config.layers[0], config.layers[1]); });
  expect_refusal("smollm3", "no_rope_layers",
                 [](auto& config) { std::swap(config.layers[2], config.layers[3]); });
  expect_refusal("lfm2", "conv_bias", [](auto& config) { config.convolution_bias = true; });
  expect_refusal("qwen3.5", "linear_value_head_dim",
                 [](auto& config) { config.delta_heads.key_size = 3; });
  expect_refusal("qwen3.5", "layer_types",
                 [](auto& config) { config.layers[3] = config.layers[2]; });
  expect_refusal("qwen3", "attention_bias", [](auto& config) { config.output_bias = true; });
  expect_refusal("qwen3", "llama3", [](auto& config) { config.layers[0].rope.ramp.emplace(); });
  expect_refusal("gemma3", "layer_types",
                 [](auto& config) { std::swap(config.layers[0], config.layers[1]); });
  expect_refusal("gemma3", "local layers", [](auto& config) {
    config.layers[0].rope.scaling = config.layers[2].rope.scaling = 2;
  });
}

TEST_F(ExportTest, AWindowThatLlamaCppLacksBecomesTheContextLength) {
  EXPECT_THAT(Export(Save(Config("qwen2"))).warnings, ElementsAre(HasSubstr("5 tokens")));
  EXPECT_EQ(ReadGgufConfig(GgufFile(out_)).max_positions, 5);
}

TEST_F(ExportTest, AFailureWhileWritingLeavesNothing) {
  const ModelSource source = Save(Config("gemma3"), 1e8);
  EXPECT_THAT([&] { Export(source, DType::kF16); }, FailsWith("too large for fp16"));
  EXPECT_TRUE(fs::is_empty(out_.parent_path()));
  const ExportOptions options = {.out = folder_ / "merged", .dtype = DType::kF16};
  EXPECT_THAT([&] { ExportForTransformers(*backend_, pool_, source, options); },
              FailsWith("too large for fp16"));
  EXPECT_FALSE(fs::exists(options.out));
}

TEST_F(ExportTest, OverwritesNoFile) {
  const ModelSource source = Save(Config("gemma1"));
  const auto again = [&] { ExportGguf(*backend_, pool_, source, {.out = out_}); };
  again();
  EXPECT_THAT(again, FailsWith("model.gguf already exists"));
  fs::remove(out_);
  again();  // The Modelfile is still as it would be written.
  fs::remove(out_);
  WriteFileAtomically(ModelfilePath(out_), "edited");
  EXPECT_THAT(again, FailsWith("Modelfile already exists"));
  EXPECT_EQ(ReadFile(ModelfilePath(out_)), "edited");
}

TEST_F(ExportTest, ComparesOnTheScoredTokensOfTheData) {
  const fs::path data = folder_.Write(
      "data.jsonl", R"({"input_ids": [5, 6, 7, 8, 9], "labels": [-100, -100, 7, 8, -100]})");
  EXPECT_EQ(ExportGguf(*backend_, pool_, Save(Config("qwen3")), {.out = out_, .data = {data}})
                .exported.tokens,
            2);
}

TEST_F(ExportTest, CarriesTheSamplingSettings) {
  const ModelSource source = Save(Config("gemma3"));
  folder_.Write("base/generation_config.json",
                R"({"do_sample": true, "temperature": 0.3, "top_p": 0.5})");
  Export(source);
  const GgufFile file(out_);
  EXPECT_EQ(file.Get<float>("general.sampling.temp"), 0.3F);
  EXPECT_EQ(file.Get<uint32_t>("general.sampling.top_k"), 50U);
  EXPECT_THAT(ReadFile(ModelfilePath(out_)),
              HasSubstr("PARAMETER temperature 0.3\nPARAMETER top_k 50\nPARAMETER top_p 0.5\n"
                        "PARAMETER min_p 0\nPARAMETER repeat_penalty 1\n"));
}

TEST_F(ExportTest, CarriesTheSystemPromptAndTheLengthOfTraining) {
  const ModelSource source = Save(Config("gemma3"), 2);
  folder_.Write("adapter/lapidary_run.json",
                R"({"seq_len": 5000, "facts": {"system_prompt": "Be 'brief'.\nOr not."}})");
  const Tokenizer tokenizer = Tokenizer::Load(folder_ / "base");
  Chat chat;
  chat.messages.push_back({{"role", "user"}, {"content", "Hi"}});
  const auto render = [&](const fs::path& out) {
    fs::remove_all(out);
    ExportForTransformers(*backend_, pool_, source, {.out = out});
    return ChatFormat::Load(out, tokenizer).Render(chat, true);
  };
  const fs::path merged = folder_ / "merged";
  folder_.Write("adapter/chat_template.jinja",
                ReadFile(SourcePath("tests/fixtures/chat/strict.jinja")));
  EXPECT_THAT(render(merged), HasSubstr("<|user|>\nBe 'brief'.\nOr not.\n\nHi"));
  ChatFormat::Default(tokenizer).Save(folder_ / "adapter");
  EXPECT_THAT(render(merged), HasSubstr("System:\nBe 'brief'.\nOr not.\n\nUser:\nHi"));
  chat.messages.insert(chat.messages.begin(), OrderedJson{{"role", "system"}, {"content", "Own"}});
  EXPECT_THAT(render(merged), ::testing::Not(HasSubstr("brief")));
  EXPECT_EQ(ReadHfConfig(merged).max_positions, 5000);

  Export(source);
  EXPECT_EQ(ReadGgufConfig(GgufFile(out_)).max_positions, 5000);
  const std::string modelfile = ReadFile(ModelfilePath(out_));
  EXPECT_THAT(modelfile, HasSubstr("SYSTEM \"\"\"Be 'brief'.\nOr not.\"\"\"\n"));
  EXPECT_THAT(modelfile, HasSubstr("PARAMETER num_ctx 5000\n"));
}

TEST_F(ExportTest, MergesIntoTheCompressedBaseThatTheAdapterWasTrainedOver) {
  ModelSource source = Save(Config("llama"), 2);
  source.base_dtype = DType::kQ4_0;
  ExportForTransformers(*backend_, pool_, source, {.out = folder_ / "merged"});
  const std::vector<Probe> probes = {{.tokens = {5, 6, 7, 8}, .scored = 4}};
  const auto predict = [&](const ModelSource& which) {
    const auto run = [&](Context& context, const Model& model) {
      return Predict(context, model, probes);
    };
    LoadedModel loaded(*backend_, DType::kF32, which, {.max_positions = 4, .dry_run = run});
    return run(loaded.context, loaded.model);
  };
  EXPECT_LT(LogitError(predict(source), predict(ModelSource::Find(folder_ / "merged"))), 1e-4);
}

TEST_F(ExportTest, WeightsThatAreKeptLoadedServeAnyLengthAsNewOnesDo) {
  const std::vector<Probe> probes = {{.tokens = {5, 6, 7, 8, 9, 10, 11, 12, 13}, .scored = 4}};
  const auto run = [&](Context& context, const Model& model) {
    return Predict(context, model, probes);
  };
  for (const char* family : {"gemma3", "gemma4", "qwen3.5", "lfm2", "smollm3"}) {
    ModelSource source = Save(Config(family), 2);
    const auto predict = [&] {
      LoadedModel loaded(*backend_, DType::kF32, source, {.max_positions = 9, .dry_run = run});
      return run(loaded.context, loaded.model);
    };
    const Predictions fresh = predict();
    KeepLoaded(*backend_, DType::kF32, source);
    EXPECT_EQ(predict(), fresh) << family;
  }
}

TEST_F(ExportTest, ProbesThatShareAPassPredictWhatEachDoesAlone) {
  // They have an opening in common, and more scored rows than the head takes at once.
  std::vector<Probe> probes;
  for (int32_t index = 0; index < 7; ++index) {
    std::vector<int32_t> tokens(40 + index, 20 + index);
    std::iota(tokens.begin(), tokens.begin() + 12, 3);
    probes.push_back({.tokens = tokens, .scored = 28 - index});
  }
  const auto plan = [](Context& context, const Model& model) {
    PlanPredictions(context, model, 46);
  };
  for (const char* family : {"gemma3", "gemma4", "qwen3.5", "lfm2"}) {
    LoadedModel loaded(*backend_, DType::kF32, Save(Config(family)),
                       {.max_positions = 46, .dry_run = plan});
    Predictions alone;
    for (const Probe& probe : probes)
      std::ranges::move(Predict(loaded.context, loaded.model, {&probe, 1}),
                        std::back_inserter(alone));
    const Predictions together = Predict(loaded.context, loaded.model, probes);
    ASSERT_EQ(together.size(), 175) << family;
    EXPECT_LT(LogitError(alone, together), 1e-5) << family;
  }
}

TEST_F(ExportTest, ProbesThatAreSampledSideBySideHaveJustTheTokensAskedFor) {
  constexpr int64_t kCapacity = 40;
  ModelConfig config = Config("llama");
  config.eos_ids.resize(config.vocab_size / 16);  // So that some probes end early.
  std::iota(config.eos_ids.begin(), config.eos_ids.end(), 0);
  const auto plan = [&](Context& context, const Model& model) {
    Decoder::DryRun(context, model, SamplingShape(128, kCapacity));
  };
  LoadedModel loaded(*backend_, DType::kF32, Save(config),
                     {.max_positions = kCapacity, .dry_run = plan});
  const std::vector<std::vector<int32_t>> prompts = {{40}, std::vector<int32_t>(kCapacity - 3, 41)};
  for (const int64_t scored : {1, 32, 33, 70, 127, 128}) {
    int64_t total = 0;
    for (const Probe& probe :
         SampleProbes(loaded.context, loaded.model, prompts, scored, kCapacity, Random(scored))) {
      EXPECT_LE(probe.scored, Probe::kMaxScored);
      EXPECT_LE(std::ssize(probe.tokens), kCapacity);
      // The token that was sampled last is not fed.
      EXPECT_THAT(prompts, ::testing::Contains(std::vector(
                               probe.tokens.begin(), probe.tokens.end() - (probe.scored - 1))));
      total += probe.scored;
    }
    EXPECT_EQ(total, scored);
  }
}

TEST_F(ExportTest, WritesAnAdapterWithNothingElseOfItsRun) {
  ModelSource source = Save(Config("llama"), 2);
  source.base_dtype = DType::kQ8_0;
  folder_.Write("adapter/lapidary_run.json", R"({"facts": {"data": ["/private.jsonl"]}})");
  folder_.Write("adapter/report.html", "private");
  const fs::path out = folder_ / "alone";
  ExportAdapter(source, out);
  EXPECT_EQ(ReadFile(out / kAdapterWeightsFile), ReadFile(source.adapter / kAdapterWeightsFile));
  for (const fs::path& file : fs::directory_iterator(out))
    EXPECT_THAT(ReadFile(file), ::testing::Not(HasSubstr("private"))) << file;
  EXPECT_EQ(ReadRunFacts(out).base_dtype, DType::kQ8_0);
  EXPECT_THAT([&] { ExportAdapter(source, out); }, FailsWith("already exists"));
  EXPECT_THAT([&] { ExportAdapter(ModelSource::Find(folder_ / "base"), folder_ / "none"); },
              FailsWith("whole model", "--format hf"));
}

TEST_F(ExportTest, LeavesOnlyTheChatTemplateInUse) {
  const ModelSource source = Save(Config("gemma3"));
  folder_.Write("base/tokenizer_config.json", R"({"chat_template": "old"})");
  folder_.Write("base/chat_template.json", R"({"chat_template": "older"})");
  folder_.Write("base/chat_template.jinja", DefaultChatTemplate(Tokenizer::Load(folder_ / "base")));
  const fs::path out = folder_ / "merged";
  ExportForTransformers(*backend_, pool_, source, {.out = out});
  EXPECT_FALSE(ReadJsonFile(out / "tokenizer_config.json").contains("chat_template"));
  EXPECT_FALSE(fs::exists(out / "chat_template.json"));
  EXPECT_EQ(ReadJsonFile(out / "config.json")["transformers_version"], "5.0.0");
}

TEST_F(ExportTest, TheFirstDefaultTemplateKeepsItsFingerprintAndRunsInLlamaCpp) {
  const ModelSource source = Save(Config("gemma3"));
  const Tokenizer tokenizer = Tokenizer::Load(folder_ / "base");
  const std::string first = ReadFile(SourcePath("tests/fixtures/chat/first_default.jinja"));
  EXPECT_TRUE(AsFirstSpelt(DefaultChatTemplate(tokenizer)).ends_with(first));
  folder_.Write("base/chat_template.jinja", first);
  Export(source);
  EXPECT_THAT(GgufFile(out_).Get<std::string>("tokenizer.chat_template"),
              ::testing::Not(HasSubstr("map(")));
  Hasher hasher;
  hasher.Add(first);
  for (const auto& [name, spelling] : tokenizer.named_tokens()) hasher.Add(name).Add(spelling);
  EXPECT_EQ(ChatFormat::Load(folder_ / "base", tokenizer).fingerprint(), hasher.digest());
}

TEST(GgufConfigTest, EveryPresetSuitsOllamaAtItsUsualLength) {
  for (const std::string& name : PresetNames()) {
    ModelConfig config = LoadArchitecture(name);
    if (config.layers.size() < 6) config.max_positions = 256;
    EXPECT_TRUE(GgufConfig(config, DType::kF32).SuitsOllama()) << name;
  }
  EXPECT_FALSE(GgufConfig(LoadArchitecture("nano"), DType::kF32).SuitsOllama());
}

TEST(GgufConfigTest, RefusesLayersOfDifferentSizes) {
  for (const auto size : {&LayerConfig::query_heads, &LayerConfig::kv_heads,
                          &LayerConfig::head_size, &LayerConfig::feed_forward_size}) {
    ModelConfig config = LoadArchitecture("gemma-7m");
    config.layers.back().*size *= 2;
    EXPECT_THAT([&] { return GgufConfig(config, DType::kF32); }, FailsWith("different sizes"));
  }
}

TEST(ComparisonTest, GivesTheDivergenceOfKnownDistributions) {
  // From (1/4, 3/4) to (2/3, 1/3), and between two that are equal but for a shift.
  ThreadPool pool(2);
  const Divergence found =
      Compare({{0, std::log(3.0F)}, {1, 2}}, {{std::numbers::ln2_v<float>, 0}, {5, 6}}, pool);
  EXPECT_NEAR(found.kl, (0.25 * std::log(3.0 / 8) + 0.75 * std::log(9.0 / 4)) / 2, 1e-7);
  EXPECT_EQ(found.top_agreement, 0.5);
}

}  // namespace
}  // namespace lapidary::testing
