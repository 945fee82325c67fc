#include <gmock/gmock.h>

#include "backprop/formats/hf_weights.h"
#include "backprop/formats/peft.h"
#include "evals/generation/comparison.h"
#include "evals/loaded_model.h"
#include "ops/cpu/backend.h"
#include "tests/support/matchers.h"
#include "tests/support/models.h"
#include "tests/train/training_data.h"
#include "train/api/lapidary.h"
#include "util/chat/chat.h"
#include "util/chat/chat_format.h"

namespace lapidary::testing {
namespace {

namespace fs = std::filesystem;

class TrimTest : public ::testing::Test {
 protected:
  static constexpr std::string_view kText = "The cutter turns the stone. Café, 1024 🙂";

  TrimTest() {
    options_.data.paths = {folder_.Write("text.txt", kText)};
    options_.out = folder_ / "out/trimmed";
    options_.general_tokens = 0;
    options_.threads = 1;
  }

  // Saves a model in bf16 with rows to spare, and an adapter for it.
  void Save(const std::string& tokenizer, bool is_tied, const char* family = "llama") {
    Json definition = ReadJsonFile(SourcePath("tests/fixtures/tokenizers/" + tokenizer + ".json"));
    if (tokenizer == "byte_level") definition["pre_tokenizer"]["use_regex"] = true;
    folder_.Write("base/tokenizer.json", definition.dump());
    ModelConfig config = AwkwardConfig(family);
    config.vocab_size = Tokenizer::Load(base_).vocab_size() + 3;
    config.tied_head = is_tied;
    const LoraConfig lora = {.rank = 2, .alpha = 2};
    TestModel test(MakeCpuBackend(pool_), DType::kF32, config, lora);
    WriteHfConfig(config, DType::kBF16, base_);
    SaveHfWeights(test.context, config, test.model.base_parameters(), DType::kBF16, base_);
    CreateFolder(folder_ / "adapter");
    SavePeftAdapter(test.context, {.lora = lora, .base_model = base_}, config,
                    test.model.adapter_parameters(), DType::kF32, base_, folder_ / "adapter");
    options_.model = base_;
    fs::remove_all(options_.out);
  }

  // The old id of each token of the trimmed model.
  std::vector<int32_t> OldIds() const {
    const auto vocab = [](const fs::path& folder) {
      return ReadJsonFile(folder / "tokenizer.json")["model"]["vocab"];
    };
    const Json before = vocab(base_);
    const Json after = vocab(options_.out);
    std::vector<int32_t> ids(after.size());
    for (const auto& [spelling, id] : after.items()) ids.at(id) = before.at(spelling);
    return ids;
  }

  // After the last token of the text, as the model's own tokenizer splits that.
  std::vector<float> Logits(const fs::path& folder) {
    const ModelSource source = ModelSource::Find(folder);
    std::vector<Probe> probes(1);
    probes[0] = {.tokens = Tokenizer::Load(source.tokenizer_folder()).Encode(kText), .scored = 1};
    const auto predict = [&](Context& context, const Model& model) {
      return Predict(context, model, probes);
    };
    const std::unique_ptr<Backend> backend = MakeCpuBackend(pool_);
    LoadedModel loaded(*backend, DType::kF32, source, {.max_positions = 64, .dry_run = predict});
    return predict(loaded.context, loaded.model).front();
  }

  std::vector<float> KeptLogits(const fs::path& folder) {
    const std::vector<float> all = Logits(folder);
    std::vector<float> kept;
    for (const int32_t id : OldIds()) kept.push_back(all.at(id));
    return kept;
  }

  TemporaryFolder folder_;
  fs::path base_ = folder_ / "base";
  ThreadPool pool_{1};
  TrimOptions options_;
};

TEST_F(TrimTest, KeepsTheLogitsAndTheTypeWithEitherTokenizerAndHead) {
  for (const char* tokenizer : {"byte_fallback", "byte_level"}) {
    for (const bool is_tied : {false, true}) {
      Save(tokenizer, is_tied);
      const TrimResult result = Trim(options_);
      EXPECT_EQ(result.vocab_size, Tokenizer::Load(options_.out).vocab_size());
      EXPECT_LT(result.vocab_size, result.vocab_size_before - 20);
      EXPECT_EQ(result.parameters_before - result.parameters,
                (result.vocab_size_before - result.vocab_size) * AwkwardConfig("llama").width *
                    (is_tied ? 1 : 2));
      EXPECT_EQ(Logits(options_.out), KeptLogits(base_)) << tokenizer << is_tied;
      const SafetensorsFile file(options_.out / kWeightsFile);
      for (const auto& [name, matrix] : file.tensors()) EXPECT_EQ(matrix.dtype, DType::kBF16);
    }
  }
}

TEST_F(TrimTest, CutsThePerLayerEmbeddingToo) {
  Save("byte_fallback", /*is_tied=*/true, "gemma4");
  Trim(options_);
  EXPECT_EQ(Logits(options_.out), KeptLogits(base_));
}

TEST_F(TrimTest, KeepsAFiltersThreeDimensions) {
  Save("byte_fallback", /*is_tied=*/true, "lfm2");
  Trim(options_);
  EXPECT_EQ(Logits(options_.out), KeptLogits(base_));
  EXPECT_EQ(SafetensorsFile(options_.out / kWeightsFile)
                .ShapeOf("model.layers.0.conv.conv.weight")
                .size(),
            3);
}

TEST_F(TrimTest, MergesAnAdapterAndLeavesOnlyTheModel) {
  Save("byte_level", /*is_tied=*/false);
  options_.model = folder_ / "adapter";
  Trim(options_);
  EXPECT_LT(LogitError({KeptLogits(options_.model)}, {Logits(options_.out)}), 1e-5);
  EXPECT_GT(LogitError({KeptLogits(base_)}, {Logits(options_.out)}), 1e-3);
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(options_.out))
    names.push_back(entry.path().filename());
  EXPECT_THAT(names, ::testing::UnorderedElementsAre("config.json", "generation_config.json",
                                                     "model.safetensors", "tokenizer.json",
                                                     "tokenizer_config.json"));
}

TEST_F(TrimTest, RenumbersTheIdsInBothConfigs) {
  Save("byte_level", /*is_tied=*/true);
  const Tokenizer before = Tokenizer::Load(base_);
  const auto stated = [](const Tokenizer& tokenizer) {
    const int32_t polish = tokenizer.IdOf("Ġpolish");
    const int32_t car = tokenizer.IdOf("car");
    const Json ids = Json::array({car, polish});
    return Json{{"bos_token_id", car},
                {"pad_token_id", polish},
                {"eos_token_id", Json::array({1, polish})},
                {"bad_words_ids", Json::array({ids})},
                {"sequence_bias", Json::array({Json::array({ids, 370})})},
                {"suppress_tokens", Json::array({car})},
                {"top_k", 370}};
  };
  Json config = ReadJsonFile(base_ / kConfigFile);
  Json generation = stated(before);
  for (const char* key : {"bos_token_id", "pad_token_id", "eos_token_id"})
    config[key] = generation[key];
  generation["suppress_tokens"].push_back(before.IdOf("RIGH"));  // It is dropped.
  WriteJsonFile(base_ / kConfigFile, config);
  WriteJsonFile(base_ / kGenerationConfigFile, generation);
  Trim(options_);
  const Json expected = stated(Tokenizer::Load(options_.out));
  EXPECT_NE(expected, stated(before));
  EXPECT_EQ(ReadJsonFile(options_.out / kGenerationConfigFile), expected);
  EXPECT_EQ(ReadJsonFile(options_.out / kConfigFile)["pad_token_id"], expected["pad_token_id"]);
}

TEST_F(TrimTest, KeepsWhatTheChatTemplateWritesWhateverTheData) {
  const fs::path chats = folder_.Write("a.jsonl", R"({"prompt": "stone?", "completion": "turns"})");
  for (const fs::path& data : {chats, folder_.Write("a.txt", "stone?")}) {
    Save("byte_level", /*is_tied=*/true);
    folder_.Write("base/chat_template.jinja",
                  "{% for m in messages %}{{ m.role + (' POLISH: ' | lower) + m.content }}</s>"
                  "{% endfor %}{% if add_generation_prompt %}assistant{% endif %}");
    options_.data.paths = {data};
    Trim(options_);
    Chat chat;
    chat.messages.push_back({{"role", "user"}, {"content", "stone?"}});
    const auto prompt = [&](const fs::path& model) {
      return ChatFormat::Load(model, Tokenizer::Load(model)).EncodePrompt(chat);
    };
    std::vector<int32_t> ids = prompt(options_.out);
    const std::vector<int32_t> old_ids = OldIds();
    for (int32_t& id : ids) id = old_ids[id];
    EXPECT_EQ(ids, prompt(base_)) << data;
  }
}

TEST_F(TrimTest, FillsUpWithGeneralTokensToARoundSize) {
  Save("byte_level", /*is_tied=*/true);
  options_.data.paths = {folder_.Write("a.txt", "stone")};
  options_.general_tokens = 1;
  EXPECT_EQ(Trim(options_).vocab_size, 320);
  options_.out = folder_ / "all";
  options_.general_tokens = TrimOptions().general_tokens;
  EXPECT_EQ(Trim(options_).vocab_size, Tokenizer::Load(base_).vocab_size());
}

TEST_F(TrimTest, SaysThatRecordsOfIdsAreOutOfDate) {
  Save("byte_level", /*is_tied=*/true);
  options_.data.paths = {folder_.Write("a.jsonl", R"({"input_ids": [370, 5, 378]})")};
  std::string log;
  Trim(options_, {.on_log = [&](std::string_view line) { log += line; }});
  EXPECT_THAT(OldIds(), ::testing::Contains(370));
  EXPECT_THAT(log, ::testing::HasSubstr("make the data's input_ids again"));
}

TEST_F(TrimTest, KeepsNothingIfTheDataThenSplitsDifferently) {
  Save("byte_level", /*is_tied=*/true);
  // A placeholder that is no whole word does not count, but still hides the token within it.
  Json tokenizer = ReadJsonFile(base_ / "tokenizer.json");
  tokenizer["added_tokens"].push_back({{"content", "<unused7>"}, {"single_word", true}});
  tokenizer["added_tokens"].push_back({{"content", "used7"}});
  WriteJsonFile(base_ / "tokenizer.json", tokenizer);
  options_.data.paths = {folder_.Write("a.txt", "a<unused7>b")};
  EXPECT_THAT([&] { Trim(options_); }, FailsWith("has not been kept", "example 1"));
  EXPECT_TRUE(fs::is_empty(options_.out.parent_path()));
}

TEST_F(TrimTest, OverwritesNothingAndLeavesNothingAfterAFault) {
  Save("byte_fallback", /*is_tied=*/true);
  Trim(options_);
  const auto before = Snapshot(folder_.path());
  EXPECT_THAT([&] { Trim(options_); }, FailsWith("already exists"));
  EXPECT_EQ(Snapshot(folder_.path()), before);

  fs::remove_all(options_.out);
  Json config = ReadJsonFile(base_ / kConfigFile);
  config["vocab_size"] = 1000;
  WriteJsonFile(base_ / kConfigFile, config);
  EXPECT_THAT([&] { Trim(options_); }, FailsWith("calls for [1000,"));
  EXPECT_TRUE(fs::is_empty(options_.out.parent_path()));
}

}  // namespace
}  // namespace lapidary::testing
