#include <gmock/gmock.h>

#include <numeric>

#include "backprop/formats/gguf_tokenizer.h"
#include "evals/loaded_model.h"
#include "tests/train/export/export_fixture.h"

namespace lapidary::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

// A GGUF file as the model that a command reads.
using GgufReadingTest = ExportTest;

TEST_F(GgufReadingTest, AGgufFileServesAsTheModelThatItWasMadeFrom) {
  for (const char* family : {"gemma1", "gemma2", "gemma3", "gemma4", "gemma4-towers", "llama",
                             "qwen3", "qwen3.5", "lfm2", "smollm3"}) {
    SCOPED_TRACE(family);
    const ModelSource original = Save(Config(family));
    Export(original);
    const ModelSource read = ModelSource::Find(out_);
    EXPECT_FALSE(read.base_dtype.has_value());
    const std::vector<Probe> probes = {{.tokens = RandomTokens(20, 200, 1), .scored = 20}};
    const auto predict = [&](Context& context, const Model& model) {
      return Predict(context, model, probes);
    };
    const auto logits = [&](const ModelSource& source) {
      LoadedModel loaded(*backend_, DType::kF32, source, {.max_positions = 20, .dry_run = predict});
      return predict(loaded.context, loaded.model);
    };
    EXPECT_LE(LogitError(logits(original), logits(read)), 1e-5);
  }
}

TEST_F(GgufReadingTest, Gemma4sQuoteMarkIsShownToLlamaCppAndReadBackAsAControlToken) {
  Json definition = ReadJsonFile(folder_ / "base/tokenizer.json");
  const auto id = static_cast<int32_t>(Tokenizer::Load(folder_ / "base").vocab_size());
  definition["added_tokens"].push_back({{"id", id}, {"content", "<|\"|>"}, {"special", true}});
  folder_.Write("base/tokenizer.json", definition.dump());
  EXPECT_THAT(Export(Save(Config("gemma4"))).warnings,
              ::testing::Contains(HasSubstr("Google's chat format")));
  EXPECT_EQ(GgufFile(out_).Get<std::vector<int32_t>>("tokenizer.ggml.token_type").at(id), 4);
  const Tokenizer read = Tokenizer::Load(ModelSource::Find(out_).tokenizer_folder());
  EXPECT_THAT(read.Encode("<|\"|>", /*parse_special=*/true), ElementsAre(id));
  EXPECT_GT(read.Encode("<|\"|>").size(), 1);
}

TEST_F(GgufReadingTest, AndHasItsTokenizer) {
  Json byte_level = ReadJsonFile(SourcePath("tests/fixtures/tokenizers/byte_level.json"));
  byte_level["pre_tokenizer"]["use_regex"] = true;
  const std::string text = ReadFile(SourcePath("tests/fixtures/chat/snippets.txt"));
  for (const std::string& definition :
       {ReadFile(folder_ / "base/tokenizer.json"), byte_level.dump()}) {
    folder_.Write("base/tokenizer.json", definition);
    const ModelSource source = Save(Config("llama"));
    Export(source);
    const Tokenizer original = Tokenizer::Load(source.tokenizer_folder());
    const Tokenizer read = Tokenizer::Load(ModelSource::Find(out_).tokenizer_folder());
    EXPECT_EQ(read.Encode(text), original.Encode(text));
    EXPECT_EQ(read.bos_id(), original.bos_id());
    EXPECT_EQ(read.vocab_size(), original.vocab_size());
  }
}

TEST_F(GgufReadingTest, OllamasGemma3GetsWhatItsCodeAssumes) {
  Export(Save(Config("gemma3")));
  GgufMetadata metadata = GgufFile(out_).metadata();
  std::erase_if(metadata, [](const auto& entry) {
    const std::string& key = entry.first;
    return key.starts_with("gemma3.rope") || key.ends_with("epsilon") || key.ends_with("pattern") ||
           key.ends_with("space_prefix");
  });
  metadata["gemma3.context_length"] = 131072U;
  metadata["gemma3.block_count"] = 6U;
  std::get<std::vector<std::string>>(metadata["tokenizer.ggml.tokens"]).back() = "<end_of_turn>";
  std::get<std::vector<int32_t>>(metadata["tokenizer.ggml.token_type"]).back() = 1;
  WriteGguf(folder_ / "blob", metadata, {}, {});
  const ModelSource source = ModelSource::Find(folder_ / "blob");
  EXPECT_EQ(source.config.layers[0].rope, RopeConfig{.theta = 1e4});
  EXPECT_EQ(source.config.layers[5].rope, (RopeConfig{.theta = 1e6, .scaling = 8}));
  EXPECT_EQ(source.config.final_softcap, 0);
  EXPECT_EQ(source.config.norm_epsilon, 1e-6);
  EXPECT_THAT(source.config.eos_ids, ::testing::Contains(source.config.vocab_size - 1));
  const Tokenizer tokenizer = Tokenizer::Load(source.tokenizer_folder());
  EXPECT_EQ(tokenizer.Encode("opal"), Tokenizer::Load(folder_ / "base").Encode("opal"));
  EXPECT_EQ(tokenizer.Encode("<end_of_turn>", /*parse_special=*/true).size(), 1);
}

TEST_F(GgufReadingTest, OllamasGemma4GoesByItsMergesAndGetsABos) {
  const ModelSource original = Save(Config("gemma4-towers"));
  Export(original);
  GgufMetadata metadata = GgufFile(out_).metadata();
  metadata["tokenizer.ggml.pre"] = std::string("gemma4");
  metadata["tokenizer.ggml.add_bos_token"] = false;
  auto& scores = std::get<std::vector<float>>(metadata["tokenizer.ggml.scores"]);
  std::iota(scores.begin(), scores.end(), 0.0F);
  WriteGguf(folder_ / "blob", metadata, {}, {});
  const auto [pipeline, vocabulary] =
      ReadGgufTokenizer(GgufFile(folder_ / "blob"), original.config.vocab_size);
  const Tokenizer read({.tokenizer_json = ToTokenizerJson(vocabulary, pipeline)}, "blob");
  const Tokenizer expected = Tokenizer::Load(original.tokenizer_folder());
  const std::string text = ReadFile(SourcePath("tests/fixtures/chat/snippets.txt"));
  EXPECT_EQ(read.Encode(text), expected.Encode(text));
  EXPECT_EQ(read.bos_id(), expected.bos_id());
}

TEST_F(GgufReadingTest, AGgufFileThatIsNotImplementedIsRefusedByName) {
  Export(Save(Config("llama")));
  const GgufFile whole(out_);
  const auto finding_with = [&](const std::string& key, const GgufValue& value) {
    GgufMetadata metadata = whole.metadata();
    metadata[key] = value;
    WriteGguf(folder_ / "other", metadata, {}, {});
    return [&] { ModelSource::Find(folder_ / "other"); };
  };
  using namespace std::string_literals;
  EXPECT_THAT(finding_with("general.architecture", "mamba"s), FailsWith("mamba", "gemma4"));
  EXPECT_THAT(finding_with("general.type", "adapter"s), FailsWith("adapter", "not a whole"));
  EXPECT_THAT(finding_with("split.count", 2U), FailsWith("several parts"));
  EXPECT_THAT(finding_with("llama.expert_count", 8U), FailsWith("experts"));
  EXPECT_THAT(finding_with("llama.rope.scaling.type", "yarn"s), FailsWith("yarn"));
  EXPECT_THAT(finding_with("tokenizer.ggml.model", "bert"s), FailsWith("bert"));
}

TEST_F(GgufReadingTest, OnlyTheBlocksThatAQwen35DeclaresForFurtherTokensAreSkipped) {
  Export(Save(Config("qwen3.5")));
  const GgufFile whole(out_);
  const auto loading_with = [&](GgufMetadata metadata) {
    metadata.insert(whole.metadata().begin(), whole.metadata().end());
    std::vector<TensorDescription> tensors;
    for (const auto& [name, matrix] : whole.tensors())
      tensors.push_back({.name = name, .shape = {matrix.rows, matrix.cols}});
    WriteGguf(folder_ / "other", metadata, tensors, [&](size_t index, const RowSink& sink) {
      sink(whole.tensors().at(tensors[index].name));
    });
    return [&] {
      LoadedModel(*backend_, DType::kF32, ModelSource::Find(folder_ / "other"),
                  {.max_positions = 4, .dry_run = [](Context&, const Model&) {}});
    };
  };
  EXPECT_NO_THROW(loading_with({{"qwen35.nextn_predict_layers", 1U}})());
  EXPECT_THAT(loading_with({{"qwen35.block_count", 3U}}), FailsWith("layers.3", "no place"));
  EXPECT_THAT(
      loading_with({{"qwen35.full_attention_interval", 1U}, {"qwen35.ssm.group_count", 9U}}),
      FailsWith("lack tensor"));
}

}  // namespace
}  // namespace lapidary::testing
