// New tokens, and tokens that a base model never learned, from the command line. A token is a byte,
// or one of nine added strings from 256 on: the end of a text, the start and the end of a turn, and
// the tags of calls and of reasoning.

#include <numeric>
#include <tuple>

#include "backprop/formats/hf_weights.h"
#include "backprop/formats/peft.h"
#include "backprop/formats/stored_table.h"
#include "backprop/weights/initialize.h"
#include "ops/cpu/backend.h"
#include "tests/support/models.h"
#include "tests/train/cli/program.h"
#include "util/io/gguf.h"

namespace lapidary::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr int32_t kEndOfText = 256;
constexpr int32_t kStartOfTurn = 257;
constexpr int32_t kEndOfTurn = 258;

class TunedRowsTest : public ProgramTest {
 protected:
  struct Variant {
    bool is_base = false;  // It stops at the end of a text, and all later rows are one vector.
    bool tied = true;
    int64_t vocab_size = 320;
  };

  // The fixture's tokenizer, whose EOS is the end of a turn, with a model that is able to learn.
  void MakeModel(const Variant& variant, const std::string& name = "model") const {
    ModelConfig config = ReadHfConfig(fixture_ / "base");
    config.vocab_size = variant.vocab_size;
    config.width = 64;
    for (LayerConfig& layer : config.layers) {
      layer.query_heads = layer.kv_heads = 8;
      layer.feed_forward_size = 64;
    }
    config.tied_head = variant.tied;
    config.initializer_range = 0.15;
    config.eos_ids = {variant.is_base ? kEndOfText : kEndOfTurn};
    ThreadPool pool(1);
    TestModel test(MakeCpuBackend(pool), DType::kF32, config);
    InitializeParameters(test.context, config, test.model.parameters(), Random(1), pool);
    // Of an untied model, only the head shows it.
    const Matrix table = test.model.head().projection.weight.value;
    for (int64_t id = kEndOfTurn; variant.is_base && id < table.rows; ++id)
      test.context.Upload(table.Rows(kStartOfTurn, 1), table.Rows(id, 1));
    fs::copy(fixture_ / "base", folder_ / name);
    WriteHfConfig(config, DType::kF32, folder_ / name);
    SaveHfWeights(test.context, config, test.model.parameters(), DType::kF32, folder_ / name);
  }

  static Words Tuning(const std::string& model, const std::string& data, const std::string& out,
                      int steps) {
    return {"finetune",
            "--model",
            model,
            "--data",
            data,
            "--out",
            out,
            "--steps",
            std::to_string(steps),
            "--val-fraction",
            "0",
            "--batch-size",
            "4",
            "--dtype",
            "fp32",
            "--threads",
            "1"};
  }

  void ExpectReply(const std::string& model, const std::string& prompt, const std::string& text,
                   const Words& more = {}) const {
    const Json reply = RunForJson(Words{"generate", "--model", model, "--chat", "--prompt", prompt,
                                        "--temperature", "0", "--max-tokens", "20"} +
                                  more);
    EXPECT_EQ(reply["text"], text) << model;
    EXPECT_EQ(reply["stopped"], true) << model;
  }

  std::string Exported(const std::string& model) const {
    RunForJson({"export", "--model", model, "--out", model + "-merged"});
    return model + "-merged";
  }

  // Those of the first example that are scored.
  std::vector<int32_t> ScoredIds(const std::string& model, const std::string& data,
                                 const Words& more = {}) const {
    std::vector<int32_t> labels =
        RunForJson(Words{"inspect", "--model", model, "--data", data, "--limit", "1"} + more)
            .at("labels");
    std::erase(labels, kUnscored);
    return labels;
  }

  double Loss(const std::string& model, const std::string& data) const {
    return RunForJson({"eval", "--model", model, "--data", data, "--dtype", "fp32"}).at("loss");
  }

  LoraConfig Adapter(const std::string& name) const {
    return ReadPeftConfig(folder_ / name, ReadHfConfig(fixture_ / "base").family).lora;
  }

  fs::path fixture_ = SourcePath("tests/fixtures/untrained-rows");
  std::string opposites_ = fixture_ / "opposites.jsonl";
  std::string moves_ = fixture_ / "moves.jsonl";
  std::string stories_ = fixture_ / "stories.jsonl";
  Words lora_ = {"--lora-rank", "16"};
  Words tags_ = {"--add-tokens", "<move>", "</move>"};
  std::vector<int32_t> north_ = {265, 'n', 'o', 'r', 't', 'h', 266, kEndOfTurn};
};

using SlowTunedRowsTest = TunedRowsTest;

TEST_F(SlowTunedRowsTest, ABaseModelLearnsToEndItsTurnUnderLora) {
  for (const bool tied : {true, false}) {
    const std::string model = tied ? "tied" : "untied";
    const Words compressed = tied ? Words{} : Words{"--base-dtype", "q8_0"};
    MakeModel({.is_base = true, .tied = tied}, model);
    const std::string out = model + "-tuned";
    RunForJson(Tuning(model, opposites_, out, 150) + lora_ + compressed);
    EXPECT_THAT(Adapter(out).embedding_rows, ElementsAre(kStartOfTurn, kEndOfTurn));
    EXPECT_EQ(Adapter(out).head_rows.size(), tied ? 0 : 2);
    ExpectReply(out, "Opposite of up?", "down", compressed);
    ExpectReply(Exported(out), "Opposite of up?", "down");
  }
}

TEST_F(TunedRowsTest, OnlyTheUntrainedRowsThatTheDataUsesAreTrained) {
  MakeModel({.is_base = true});
  const std::string thoughts =
      folder_.Write("thoughts.jsonl", R"({"text": "<think>Hm.</think> Yes."})");
  const Exit exit = Run(Tuning("model", thoughts, "text", 1) + lora_);
  EXPECT_THAT(exit.err, HasSubstr(R"("<think>" "</think>")"));
  EXPECT_THAT(Adapter("text").embedding_rows, ElementsAre(263, 264));

  const std::string ids = folder_.Write("ids.jsonl", R"({"input_ids": [257, 5, 256, 259]})");
  RunForJson(Tuning("model", ids, "ids", 1) + lora_);
  EXPECT_THAT(Adapter("ids").embedding_rows, ElementsAre(257, 259));

  MakeModel({}, "instructed");
  RunForJson(Tuning("instructed", opposites_, "plain", 1) + lora_);
  EXPECT_FALSE(Adapter("plain").has_rows());
  folder_.Write("instructed/generation_config.json", R"({"suppress_tokens": [111, 257, 259]})");
  RunForJson(Tuning("instructed", opposites_, "barred", 1) + lora_);
  EXPECT_THAT(Adapter("barred").embedding_rows, ElementsAre(257));
}

TEST_F(TunedRowsTest, RowsStartAsTheBaseHasThemAndAreNotDecayed) {
  MakeModel({.is_base = true, .tied = false});
  RunForJson(Tuning("model", opposites_, "still", 1) + lora_ + Words{"--lr", "0"});
  ASSERT_TRUE(Adapter("still").has_rows());
  EXPECT_NEAR(Loss("still", opposites_), Loss("model", opposites_), 1e-5);

  // No example has this token, so its row of the embedding gets no gradient.
  const auto unused_row = [&](const std::string& out, const Words& more) {
    RunForJson(Tuning("model", stories_, out, 2) + lora_ + Words{"--add-tokens", "<x>"} + more);
    const SafetensorsFile file(folder_ / out / kAdapterWeightsFile);
    const Matrix row = file.Get(kPeftPrefix + HfTensorName({}, "embedding.rows"), 1, 64);
    return StoredTable({.file = &file, .matrix = row}).Row(0);
  };
  EXPECT_EQ(unused_row("decayed", {"--weight-decay", "1"}), unused_row("frozen", {"--lr", "0"}));
}

TEST_F(SlowTunedRowsTest, TextAndTheDefaultTemplateEndWhereTheModelStops) {
  MakeModel({.is_base = true});
  const Words plain = {"--chat-template", "default"};
  EXPECT_THAT(ScoredIds("model", opposites_, plain), ElementsAre('d', 'o', 'w', 'n', kEndOfText));
  EXPECT_EQ(ScoredIds("model", stories_).back(), kEndOfText);
  RunForJson(Tuning("model", opposites_, "tuned", 150) + lora_ + plain);
  EXPECT_FALSE(Adapter("tuned").has_rows());
  ExpectReply("tuned", "Opposite of up?", "down");
  EXPECT_EQ(ReadJsonFile(folder_ / "tuned/tokenizer_config.json")["eos_token"], "<|endoftext|>");
  EXPECT_THAT(ReadStatedStopIds(folder_ / "tuned"), ElementsAre(kEndOfText));

  // The model's own template keeps the EOS that it was written for.
  folder_.Write("model/chat_template.jinja",
                "{% for m in messages %}{{ m.role }}={{ m.content }}{{ eos_token }}{% endfor %}"
                "{% if add_generation_prompt %}assistant={% endif %}");
  RunForJson(Tuning("model", opposites_, "own", 1) + lora_);
  EXPECT_EQ(ScoredIds("own", opposites_).back(), kEndOfTurn);
  EXPECT_THAT(ReadStatedStopIds(folder_ / "own"), ElementsAre(kEndOfText, kEndOfTurn));
}

TEST_F(TunedRowsTest, InspectShowsNewTokensThoughTheyHaveNoRowsYet) {
  MakeModel({.vocab_size = 265});
  const Words inspect = {"inspect", "--model", "model", "--data", moves_};
  EXPECT_THAT(Run(inspect).out, HasSubstr("scored     74\n"));
  EXPECT_THAT(Run(inspect + tags_).out, HasSubstr("scored     30\n"));
  EXPECT_EQ(ScoredIds("model", moves_, tags_), north_);
}

TEST_F(TunedRowsTest, ANewRowStartsBetweenTheMeanAndItsPiecesInFullAndUnderLora) {
  MakeModel({.tied = false, .vocab_size = 265});
  const auto head = [&](const std::string& model, const auto& read) {
    const SafetensorsFile file(folder_ / model / kWeightsFile);
    return read(StoredTable({.file = &file, .matrix = file.tensors().at("lm_head.weight")}));
  };
  std::vector<int32_t> halves(256);  // Every ordinary token, and then the pieces as often.
  std::iota(halves.begin(), halves.end(), 0);
  halves.resize(384, 'a');
  halves.resize(512, 'b');
  const auto expected =
      head("model", [&](const StoredTable& table) { return table.MeanOf(halves); });
  const Words still = {"--add-tokens", "ab", "--lr", "0"};
  RunForJson(Tuning("model", stories_, "full", 1) + still);
  RunForJson(Tuning("model", stories_, "adapter", 1) + still + lora_);
  for (const std::string& model : Words{"full", Exported("adapter")}) {
    EXPECT_THAT(head(model, [](const StoredTable& table) { return table.Row(265); }),
                ::testing::Pointwise(::testing::FloatNear(1e-5), expected));
  }
}

TEST_F(SlowTunedRowsTest, NewTokensAreLearnedAndSurviveMergingAndGguf) {
  for (const auto& [name, variant, options] : std::vector<std::tuple<std::string, Variant, Words>>{
           {"spare", {}, lora_},
           {"longer", {.tied = false, .vocab_size = 265}, lora_ + Words{"--base-dtype", "q8_0"}},
           {"full", {.tied = false, .vocab_size = 264}, {"--lr", "0.003"}}}) {
    SCOPED_TRACE(name);
    MakeModel(variant, name);
    const std::string out = name + "-tuned";
    RunForJson(Tuning(name, moves_, out, 150) + tags_ + options);
    const std::string merged = Exported(out);
    for (const std::string& model : {out, merged}) {
      EXPECT_EQ(ScoredIds(model, moves_), north_);
      ExpectReply(model, "Go north.", "<move>north</move>");
    }
    EXPECT_EQ(ReadHfConfig(folder_ / merged).vocab_size,
              std::max<int64_t>(variant.vocab_size, 267));
    RunForJson(
        {"export", "--model", out, "--format", "gguf", "--dtype", "q8_0", "--out", out + ".gguf"});
    const GgufFile gguf(folder_ / (out + ".gguf"));
    EXPECT_EQ(
        std::get<std::vector<std::string>>(gguf.metadata().at("tokenizer.ggml.tokens")).at(266),
        "</move>");
  }
  EXPECT_THAT(Adapter("spare-tuned").embedding_rows, ElementsAre(265, 266));
  EXPECT_THAT(Adapter("longer-tuned").head_rows, ElementsAre(265, 266));
  EXPECT_THAT(OpenPeftTables(folder_ / "longer-tuned", {}).tensors(), IsEmpty());
}

TEST_F(SlowTunedRowsTest, EveryOptimizerTrainsRowsAndResumesToTheSameBits) {
  MakeModel({.is_base = true, .tied = false, .vocab_size = 265});
  for (const Words& optimizer : {Words{"adamw", "--optimizer-bits", "8"}, {"muon"}, {"sgd"}}) {
    const std::string out = optimizer[0];
    const Words command = Tuning("model", moves_, out, 4) + lora_ + tags_ +
                          Words{"--save-every", "2", "--optimizer"} + optimizer;
    RunForJson(command);
    const std::string expected = Outcome(folder_ / out);
    const auto rows = [&](int step) {
      const SafetensorsFile file(folder_ / out /
                                 Format("checkpoints/step-{:08}.safetensors", step));
      return StoredTable({.file = &file, .matrix = file.Get("master.head.rows", 4, 64)}).Row(3);
    };
    EXPECT_NE(rows(2), rows(4)) << out;
    fs::remove(folder_ / out / "checkpoints/step-00000004.safetensors");
    fs::remove(folder_ / out / kAdapterWeightsFile);
    EXPECT_THAT(Run(command).err, HasSubstr("2 of 4 steps are done"));
    EXPECT_TRUE(Outcome(folder_ / out) == expected) << out;
    EXPECT_THAT(Run(command + Words{"--add-tokens", "<x>"}).err, HasSubstr("--add-tokens was"));
  }
}

TEST_F(TunedRowsTest, TrainingGoesOnFromAnAdapterAndCanAddMore) {
  MakeModel({.is_base = true, .vocab_size = 265});
  RunForJson(Tuning("model", moves_, "first", 5) + lora_ + tags_);
  RunForJson(Tuning("first", moves_, "same", 1) + tags_ + Words{"--lr", "0"});
  EXPECT_EQ(ReadFile(folder_ / "same" / kAdapterWeightsFile),
            ReadFile(folder_ / "first" / kAdapterWeightsFile));
  RunForJson(Tuning("first", moves_, "more", 1) + Words{"--add-tokens", "[a,b]", "<think>"});
  EXPECT_THAT(Adapter("more").embedding_rows, ElementsAre(257, 258, 265, 266, 263, 267));
}

// PEFT made this one after resizing its base, so it holds whole tables.
TEST_F(TunedRowsTest, TrainingGoesOnFromWholeTablesWithTheRowsThatMatter) {
  fs::copy(FixtureFolder("gemma2-rows"), folder_ / "peft");
  Json settings = ReadJsonFile(folder_ / "peft" / kAdapterConfigFile);
  settings["base_model_name_or_path"] = FixtureFolder("gemma2");
  WriteJsonFile(folder_ / "peft" / kAdapterConfigFile, settings);
  const std::string ids = folder_.Write("ids.jsonl", R"({"input_ids": [38, 37, 1, 38, 30, 5]})");
  RunForJson(Tuning("peft", ids, "tuned", 1) + Words{"--lr", "0"});
  EXPECT_THAT(Adapter("tuned").embedding_rows, ElementsAre(37, 36, 0, 1, 38));
  EXPECT_THAT(Adapter("tuned").head_rows, Contains(38));
  EXPECT_NEAR(Loss("tuned", ids), Loss("peft", ids), 1e-5);
}

// Each fixture is a run of four steps, with the checkpoint of the second. They must never be made
// again. The first began before lapidary trained such rows, or chose its own EOS for text.
TEST_F(TunedRowsTest, StoredRunsResumeAsTheyBegan) {
  for (const auto& [run, rows] : {std::pair("without-rows", 0), {"with-rows", 2}}) {
    fs::copy(fixture_ / run, folder_ / run, fs::copy_options::recursive);
    const Exit exit =
        Run(Tuning(fixture_ / "base", opposites_, run, 4) +
            Words{"--data", stories_, "--lora-rank", "1", "--lora-targets", "v_proj"});
    ASSERT_THAT(exit.err, HasSubstr("2 of 4 steps are done"));
    EXPECT_EQ(Adapter(run).embedding_rows.size(), rows);
    std::ifstream recorded(fixture_ / run / "metrics.jsonl");
    std::ifstream resumed(folder_ / run / "metrics.jsonl");
    for (int step = 0; step < 4; ++step) {
      const auto loss = [](std::istream& lines) {
        std::string line;
        std::getline(lines, line);
        return ParseJson(line, "metrics.jsonl").at("loss").get<double>();
      };
      EXPECT_NEAR(loss(resumed), loss(recorded), 1e-4) << run << ' ' << step;
    }
  }
}

}  // namespace
}  // namespace lapidary::testing
