#include "train/run/finetune.h"

#include <gmock/gmock.h>

#include "backprop/formats/hf_config.h"
#include "backprop/formats/hf_weights.h"
#include "evals/decoder.h"
#include "evals/generation/chat_model.h"
#include "ops/cpu/backend.h"
#include "tests/support/matchers.h"
#include "tests/support/models.h"
#include "tests/train/steering.h"
#include "tests/train/training_data.h"
#include "train/api/lapidary.h"
#include "train/export/gguf_export.h"
#include "train/export/hf_export.h"
#include "train/run/pretrain.h"
#include "util/chat/chat.h"

namespace lapidary::testing {
namespace {

using Pairs = std::vector<std::pair<std::string, std::string>>;

class FinetuneTest : public ::testing::Test {
 protected:
  // The base has no chat template, and has never seen an EOS token.
  FinetuneTest() {
    ModelConfig config = AwkwardConfig("gemma1");
    config.width = 32;
    config.initializer_range = 0.3;
    WriteHfConfig(config, DType::kF32, folder_.path());
    TrainOptions base;
    base.data = {.paths = {folder_.Write("text.txt", MadeUpText(40))}, .val_fraction = 0};
    base.out = folder_ / "base";
    base.arch = folder_.path();
    base.hyperparameters = {.seq_len = 64, .batch_size = 1, .steps = 1};
    Pretrain(*backend_, pool_, base);

    options_.model = base.out;
    options_.out = folder_ / "tuned";
    options_.dtype = DType::kF32;
    options_.hyperparameters.steps = 2;
    UsePairs({{"stone", "cuts"}, {"opal", "the wheel"}});
  }

  void UsePairs(const Pairs& pairs) {
    std::string lines;
    for (const auto& [prompt, completion] : pairs)
      lines += ToJsonLine({{"prompt", prompt}, {"completion", completion}});
    options_.data = {.paths = {folder_.Write("pairs.jsonl", lines)}, .val_fraction = 0};
  }

  RunResult Tune() {
    return steering_.Run([&] { return Finetune(*backend_, pool_, options_); });
  }

  Completion Ask(const std::filesystem::path& model, const std::string& question,
                 std::optional<DType> base_dtype = {}) {
    const ModelSource source = ModelSource::Find(model, base_dtype);
    const Tokenizer tokenizer = Tokenizer::Load(source.tokenizer_folder());
    Chat chat;
    chat.messages.push_back({{"role", "user"}, {"content", question}});
    return ChatModel(*backend_, DType::kF32, source, tokenizer,
                     ChatFormat::Load(source.template_folder(), tokenizer), 64,
                     {.sampling = {.temperature = 0}})
        .Answer(chat);
  }

  std::vector<double> Logits(const std::filesystem::path& model) {
    const auto feed = [](Context& context, const Model& loaded) {
      CachedSequence sequence;
      return Decoder(context, loaded, {.length = 9}).Logits(sequence, RandomTokens(9, 200, 0));
    };
    LoadedModel loaded(*backend_, DType::kF32, ModelSource::Find(model),
                       {.max_positions = 9, .dry_run = feed});
    return feed(loaded.context, loaded.model);
  }

  TemporaryFolder folder_;
  ThreadPool pool_{2};
  std::unique_ptr<Backend> backend_ = MakeCpuBackend(pool_);
  FinetuneOptions options_;
  Steering steering_;
};

TEST_F(FinetuneTest, Gemma4KeepsItsTowersAndAnAdapterLeavesThemAlone) {
  const std::filesystem::path base = FixtureFolder("gemma4-towers");
  options_.model = base;
  options_.data.paths = {folder_.Write("ids.jsonl", R"({"input_ids": [2, 9, 4, 7, 7, 1]})")};
  Tune();
  EXPECT_TRUE(IsMultimodal(options_.out));
  const SafetensorsFile before(base / kWeightsFile);
  const SafetensorsFile after(options_.out / kWeightsFile);
  ASSERT_EQ(after.tensors().size(), before.tensors().size());
  for (const auto& [name, matrix] : before.tensors()) {
    const bool learns = name.starts_with("model.language_model.") && !name.ends_with("scalar") &&
                        !IsDeadTensor(ReadHfConfig(base), TextModelName(name).value_or(""));
    EXPECT_NE(StoredTensors::Equal({&before, matrix}, {&after, after.tensors().at(name)}), learns)
        << name;
  }

  options_.out = folder_ / "adapter";
  options_.lora.rank = 2;
  Tune();
  EXPECT_EQ(ReadJsonFile(options_.out / "adapter_config.json")["target_modules"],
            R"(.*language_model.*\.(q_proj|layers.0.self_attn.k_proj|layers.1.self_attn.k_proj|)"
            R"(layers.0.self_attn.v_proj|o_proj|gate_proj|up_proj|down_proj))");
}

TEST_F(FinetuneTest, AnAdapterTrainsOverAQuantizedGgufFileAndKnowsIfThatChanges) {
  const std::filesystem::path file = folder_ / "base.gguf";
  const ModelSource base = ModelSource::Find(options_.model);
  ExportGguf(*backend_, pool_, base, {.out = file, .dtype = DType::kQ4_0});
  options_.model = file;
  options_.lora.rank = 2;
  Finetune(options_);
  EXPECT_EQ(ModelSource::Find(options_.out).base_dtype, DType::kQ8_0);
  const ExportReport report = ExportGguf(*backend_, pool_, ModelSource::Find(options_.out),
                                         {.out = folder_ / "tuned.gguf"});
  EXPECT_LT(report.exported.kl, 1e-9);
  EXPECT_GT(report.base.value().kl, 1e-6);

  std::filesystem::rename(folder_ / "tuned.gguf", file);
  EXPECT_THAT([&] { ModelSource::Find(options_.out); }, FailsWith("base.gguf", "have changed"));
}

using SlowFinetuneTest = FinetuneTest;

TEST_F(SlowFinetuneTest, AnOverfittedModelAnswersAndStops) {
  for (const int64_t rank : {0, 8}) {
    options_.out = folder_ / Format("rank{}", rank);
    options_.lora.rank = rank;
    options_.hyperparameters = {.batch_size = 2, .steps = 120, .lr = 0.01};
    Tune();
    const std::filesystem::path exported = folder_ / Format("exported{}", rank);
    ExportForTransformers(*backend_, pool_, ModelSource::Find(options_.out), {.out = exported});
    for (const std::filesystem::path& model : {options_.out, exported}) {
      const Completion reply = Ask(model, "opal");
      EXPECT_EQ(reply.text, "the wheel") << model;
      EXPECT_TRUE(reply.stopped) << model;
      EXPECT_EQ(Ask(model, "stone").text, "cuts") << model;
      EXPECT_TRUE(std::filesystem::exists(model / "chat_template.jinja")) << model;
    }
  }
}

TEST_F(FinetuneTest, AnExportComputesAsTheAdapterDoes) {
  options_.lora = {.rank = 3, .alpha = 7, .targets = {"q_proj", "v_proj,down_proj"}};
  options_.hyperparameters.lr = 1e-3;
  Tune();
  const std::vector<double> tuned = Logits(options_.out);
  ASSERT_GE(RelativeError(Logits(options_.model), tuned), 1e-3);
  const auto export_to = [&](const std::filesystem::path& out) {
    ExportForTransformers(*backend_, pool_, ModelSource::Find(options_.out), {.out = out});
  };
  export_to(folder_ / "merged");
  EXPECT_LE(RelativeError(Logits(folder_ / "merged"), tuned), 1e-5);
  EXPECT_THAT([&] { export_to(options_.model); }, FailsWith("already exists"));
}

TEST_F(FinetuneTest, StartsFromTheModelOrTheAdapterThatItIsGiven) {
  options_.data.val_fraction.reset();
  options_.data.val_data = {
      folder_.Write("held.jsonl", R"({"prompt": "opal", "completion": "cuts"})")};
  const RunResult full = Tune();
  options_.out = folder_ / "adapter";
  options_.lora.rank = 2;
  const RunResult adapted = Tune();
  const auto loss = [](const std::optional<Score>& score) {
    return score.value_or(Score{}).loss();
  };
  EXPECT_EQ(loss(adapted.before.validation), loss(full.before.validation));
  EXPECT_NE(loss(adapted.last.validation), loss(adapted.before.validation));

  options_.model = options_.out;
  options_.out = folder_ / "further";
  options_.lora.rank = 4;
  EXPECT_THAT([&] { Tune(); }, FailsWith("adapter of rank 2", "export"));
  options_.lora.rank.reset();
  EXPECT_EQ(loss(Tune().before.validation), loss(adapted.last.validation));
}

TEST_F(SlowFinetuneTest, ResumesFromEveryStepOfTwoAndAHalfEpochs) {
  UsePairs({{"a", "b"},
            {"stone", "cuts"},
            {"opal", "the wheel"},
            {"the", "c"},
            {"wheel", "turns"},
            {"cuts", "d"},
            {"e", "opal"}});
  options_.hyperparameters = {.batch_size = 2, .epochs = 2.5};
  for (const LoraOptions& lora : {LoraOptions{}, LoraOptions{.rank = 2, .dropout = 0.2}}) {
    options_.lora = lora;
    steering_.stop_after = nullptr;
    options_.out = folder_ / Format("unbroken{}", lora.rank.value_or(0));
    ASSERT_EQ(Tune().steps_done, 10);
    const std::string expected = Outcome(options_.out);

    options_.out += "interrupted";
    steering_.stop_after = [](int64_t /*steps_done*/) { return true; };
    for (int step = 1; step <= 10; ++step) ASSERT_EQ(Tune().steps_done, step);
    EXPECT_TRUE(Outcome(options_.out) == expected);
  }
}

TEST_F(FinetuneTest, DropoutDiffersFromStepToStepAndSparesValidation) {
  options_.lora.rank = 2;
  options_.hyperparameters.lr = 0.05;
  Tune();
  UsePairs({{"stone", "cuts"}});
  options_.data.val_fraction.reset();
  options_.data.val_data = {
      folder_.Write("held.jsonl", R"({"prompt": "opal", "completion": "cuts"})")};
  options_.model = options_.out;
  options_.out = folder_ / "noisy";
  options_.lora.dropout = 0.5;
  options_.hyperparameters.lr = 0;
  const RunResult result = Tune();
  EXPECT_EQ(result.last.validation.value_or(Score{}).loss(),
            result.before.validation.value_or(Score{}).loss());
  const std::string metrics = ReadFile(options_.out / "metrics.jsonl");
  const size_t end = metrics.find('\n');
  EXPECT_NE(ParseJson(metrics.substr(0, end), "step 1")["loss"],
            ParseJson(metrics.substr(end), "step 2")["loss"]);
}

TEST_F(FinetuneTest, NeitherOverwritesAModelNorResumesOnAnother) {
  options_.lora.rank = 2;
  Tune();
  const auto before = Snapshot(folder_.path());
  options_.lora.alpha = 3;
  EXPECT_THAT([&] { Tune(); }, FailsWith("--lora-alpha was 32"));
  options_.lora.alpha.reset();
  options_.out = options_.model;
  EXPECT_THAT([&] { Tune(); }, FailsWith("holds a different run"));
  EXPECT_TRUE(Snapshot(folder_.path()) == before);

  options_.out = folder_ / "tuned";
  std::string weights = ReadFile(folder_ / "base/model.safetensors");
  ++weights[weights.size() - 4];
  folder_.Write("base/model.safetensors", weights);
  EXPECT_THAT([&] { Tune(); }, FailsWith("--model has changed"));
  EXPECT_THAT([&] { ModelSource::Find(options_.out); },
              FailsWith("have changed since the adapter"));
  std::filesystem::remove_all(options_.out / "checkpoints");
  EXPECT_THAT([&] { Tune(); }, FailsWith("already holds a trained model"));
  std::filesystem::remove_all(options_.model);
  EXPECT_THAT([&] { ModelSource::Find(options_.out); }, FailsWith("base_model_name_or_path"));
}

TEST_F(FinetuneTest, ACompressedBaseNeedsLoraAndIsPartOfTheRun) {
  options_.base_dtype = DType::kNF4;
  EXPECT_THAT([&] { Tune(); }, FailsWith("--base-dtype", "--lora-rank"));
  EXPECT_FALSE(std::filesystem::exists(options_.out));

  options_.lora.rank = 4;
  options_.hyperparameters = {.steps = 60, .lr = 0.02};
  Tune();
  EXPECT_EQ(Ask(options_.out, "opal", DType::kNF4).text, "the wheel");
  options_.base_dtype = DType::kQ8_0;
  EXPECT_THAT([&] { Tune(); }, FailsWith(R"(--base-dtype was "nf4" and is now "q8_0")"));
}

TEST_F(FinetuneTest, AWeightTooLargeForABlockIsNamed) {
  std::string weights = ReadFile(folder_ / "base/model.safetensors");
  const float huge = 1e9;
  std::memcpy(&weights[weights.find("}}") / 8 * 8 + 64], &huge, sizeof(huge));
  folder_.Write("base/model.safetensors", weights);
  options_.base_dtype = DType::kQ4_0;
  options_.lora.rank = 2;
  EXPECT_THAT([&] { Tune(); }, FailsWith("embed_tokens", "too large for q4_0"));
}

TEST_F(FinetuneTest, AnAdapterFollowsItsBaseWhenTheRunIsRepeated) {
  options_.lora.rank = 2;
  Tune();
  std::filesystem::rename(options_.model, folder_ / "moved");
  options_.model = folder_ / "moved";
  Tune();
  EXPECT_EQ(ModelSource::Find(options_.out).base.folder.filename(), "moved");
}

TEST_F(FinetuneTest, AnAdapterWithoutATemplateHasThatOfItsBase) {
  const std::string own =
      "{% for m in messages %}{{ m.role }}={{ m.content }}{{ eos_token }}{% endfor %}"
      "{% if add_generation_prompt %}assistant={% endif %}";
  folder_.Write("base/chat_template.jinja", own);
  options_.lora.rank = 2;
  Tune();
  ASSERT_TRUE(std::filesystem::remove(options_.out / "chat_template.jinja"));
  ExportForTransformers(*backend_, pool_, ModelSource::Find(options_.out),
                        {.out = folder_ / "merged"});
  EXPECT_EQ(ReadFile(folder_ / "merged/chat_template.jinja"), own);
}

TEST_F(FinetuneTest, ValidatesOnWholeChatsButNotOnRepliesOfNoWeight) {
  options_.data.val_fraction.reset();
  const auto scored = [&](const std::string& name, const std::string& earlier_turns) {
    options_.out = folder_ / name;
    options_.data.val_data = {folder_.Write(
        name + ".jsonl",
        R"({"messages": [)" + earlier_turns +
            R"({"role": "user", "content": "opal"}, {"role": "assistant", "content": "cuts"}]})")};
    return Tune().last.validation.value_or(Score{}).tokens;
  };
  const int64_t expected = scored("short", "");
  EXPECT_GE(expected, 2);
  EXPECT_EQ(
      scored(
          "long",
          R"({"role": "user", "content": "the"}, {"role": "assistant", "content": "opal", "weight": 0}, )"),
      expected);
}

TEST_F(FinetuneTest, ALongConversationLosesItsOldestTurns) {
  const ModelSource source = ModelSource::Find(options_.model);
  const Tokenizer tokenizer = Tokenizer::Load(options_.model);
  const ChatModel session(*backend_, DType::kF32, source, tokenizer, ChatFormat::Default(tokenizer),
                          64, {});
  Chat chat;
  chat.messages.push_back({{"role", "system"}, {"content", "opal"}});
  for (int turn = 0; turn < 21; ++turn) {
    chat.messages.push_back(
        {{"role", turn % 2 == 0 ? "user" : "assistant"}, {"content", std::to_string(turn)}});
  }
  ASSERT_TRUE(session.MakeRoom(chat));
  EXPECT_LE(ChatFormat::Default(tokenizer).EncodePrompt(chat).size(), 48);
  EXPECT_EQ(chat.messages.front()["role"], "system");
  EXPECT_EQ(chat.messages.back()["content"], "20");
  chat.messages.back()["content"] = MadeUpText(20);
  EXPECT_FALSE(session.MakeRoom(chat));
}

TEST_F(FinetuneTest, FailsWhenTruncationLeavesNothingToLearn) {
  options_.hyperparameters.seq_len = 4;
  EXPECT_THAT([&] { Tune(); }, FailsWith("--seq-len"));
}

TEST_F(FinetuneTest, IdsNeedNoTokenizer) {
  options_.model = FixtureFolder("gemma3");
  EXPECT_THAT([&] { Tune(); }, FailsWith("tokenizer.json"));
  options_.data.paths = {folder_.Write("ids.jsonl", R"({"input_ids": [3, 4, 37]})")};
  EXPECT_THAT([&] { Tune(); }, FailsWith("37", "ids.jsonl"));
  folder_.Write("ids.jsonl", R"({"input_ids": [3, 4, 36]})");
  EXPECT_TRUE(Tune().saved);
}

TEST_F(FinetuneTest, ARunRecordsHowItWasTrained) {
  const auto chat = [](const char* system, const char* question) {
    return ToJsonLine({{"system", system}, {"question", question}, {"stone", "cuts"}});
  };
  options_.data = {.paths = {folder_.Write("a.jsonl", chat("Be dry.", "a") + chat("Be dry.", "b"))},
                   .val_fraction = 0,
                   .prompt_column = "question",
                   .response_column = "stone"};
  options_.command = {"finetune", "caf\xE9"};
  options_.lora.rank = 2;
  options_.base_dtype = DType::kQ4_0;
  Tune();
  const RunFacts facts = ReadRunFacts(options_.out);
  EXPECT_TRUE(facts.is_run);
  EXPECT_THAT(facts.command, ::testing::ElementsAre("finetune", "caf\uFFFD"));
  EXPECT_TRUE(std::filesystem::equivalent(facts.base, options_.model));
  EXPECT_EQ(facts.base_dtype, DType::kQ4_0);
  EXPECT_EQ(facts.data, options_.data.paths);
  EXPECT_EQ(facts.prompt_column + facts.response_column + facts.text_column, "questionstone");
  EXPECT_EQ(facts.trained_on_chats, true);
  EXPECT_EQ(facts.system_prompt, "Be dry.");
  EXPECT_EQ(ReadRunFacts(options_.model).trained_on_chats, false);
  EXPECT_FALSE(ReadRunFacts(folder_.path()).is_run);
  EXPECT_EQ(ReadRunFacts(SourcePath("tests/fixtures/version1/run")).trained_on_chats, false);

  for (const std::string& chats : {chat("Be dry.", "a"), chat("Be dry.", "a") + chat("No.", "b")}) {
    folder_.Write("a.jsonl", chats);
    options_.out += "2";
    Tune();
    EXPECT_EQ(ReadRunFacts(options_.out).system_prompt, std::nullopt);
  }
}

TEST(LoraOptionsTest, NeedARank) {
  EXPECT_FALSE(ResolveLora({}, Family::kGemma3).present());
  EXPECT_THAT([] { ResolveLora({.alpha = 8}, Family::kGemma3); }, FailsWith("--lora-rank"));
}

}  // namespace
}  // namespace lapidary::testing
