// All that comes from the declarations of the options.

#include <cmath>
#include <cstdlib>
#include <set>
#include <sstream>

#include "tests/train/cli/program.h"
#include "train/api/commands.h"
#include "train/run/agreement.h"
#include "util/format.h"
#include "util/io/safetensors.h"
#include "util/job.h"

namespace lapidary::testing {
namespace {

constexpr std::string_view kReferenceOpening = R"(# Options

<!-- Generated from the declarations in train/options.h. To refresh it, run
     LAPIDARY_REWRITE_DOCS=1 build/tests/train_tests --gtest_filter='OptionsTest.*' -->

This page lists every option of every command, as `lapidary COMMAND --help` does. Each command also
takes `--config FILE` and `--json`, which [Commands](commands.md) describes.

In a config file and in the [library's](api.md) messages, `--batch-size` is `batch_size`. The types
`fp32`, `fp16`, `bf16` and `q8_0` may also be written `f32` or `float32`, `f16` or `float16`,
`bfloat16`, and `int8`.

For `train` and `finetune`, the last column says whether a resume may change the option. "By content"
means that it may if the result is the same, as when a file has only moved.
)";

std::string InTable(std::string_view text, std::string_view escaped) {
  std::string cell;
  for (const char letter : text) {
    if (escaped.find(letter) != std::string_view::npos) cell += '\\';
    cell += letter;
  }
  return cell;
}

std::string RowOf(const Option& option, bool is_run) {
  const std::string usage = option.Usage().empty() ? "" : " " + InTable(option.Usage(), "|");
  std::string meaning = option.Description() + ".";
  if (option.kind == Option::Kind::kInteger || option.kind == Option::Kind::kReal)
    meaning += Format(" It is {}.", option.Wanted());
  for (const std::string& key : option.excludes) meaning += Format(" It excludes {}.", FlagOf(key));
  const char* resume = " Yes |";
  if (option.binding == Binding::kFixed) resume = " No |";
  if (option.binding == Binding::kByContent) resume = " By content |";
  return Format("| `{}{}` | {} |{}\n", FlagOf(option.key), usage, InTable(meaning, "|<*\\"),
                is_run ? resume : "");
}

std::string SectionOf(const Command& command, const OptionTable& table, bool is_run) {
  std::string text = Format("\n## {}\n\n{}.\n", command.name, command.summary);
  std::string group;
  for (const Option* option : table.Listed()) {
    if (std::exchange(group, option->group) != option->group) {
      text += Format("\n| {} | Meaning |{}\n|---|---|{}\n", group, is_run ? " May change |" : "",
                     is_run ? "---|" : "");
    }
    text += RowOf(*option, is_run);
  }
  return text;
}

TEST(OptionsTest, TheReferencePageIsCurrent) {
  std::string page(kReferenceOpening);
  ForEachCommand([&]<typename Options>(const Command& command, Options options) {
    page += SectionOf(command, OptionTable::Of(options), std::is_base_of_v<RunOptions, Options>);
  });
  const std::filesystem::path path = SourcePath("docs/reference/options.md");
  if (std::getenv("LAPIDARY_REWRITE_DOCS") != nullptr) WriteFileAtomically(path, page);
  EXPECT_TRUE(ReadFile(path) == page) << "run this test again with LAPIDARY_REWRITE_DOCS=1";
}

// Otherwise a message would send the user to an option that has been renamed.
TEST(OptionsTest, EveryOptionThatTheSourcesNameIsDeclared) {
  std::set<std::string, std::less<>> keys = {"config", "json", "help", "version"};
  ForEachCommand([&](const Command& /*command*/, auto options) {
    const OptionTable table = OptionTable::Of(options);
    for (const Option* option : table.Listed()) keys.insert(option->key);
  });
  std::string file;
  int64_t mentions = 0;
  Callbacks callbacks;
  callbacks.spell_option = [&](std::string_view key) {
    EXPECT_TRUE(keys.contains(key)) << file << " names " << FlagOf(key);
    ++mentions;
    return std::string();
  };
  Job job(callbacks);
  const Job::Scope scope(&job);
  for (const char* library : {"util", "ops", "backprop", "evals", "train"}) {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(SourcePath(library))) {
      if (entry.path().extension() != ".cc" && entry.path().extension() != ".h") continue;
      file = entry.path();
      std::ifstream source(file);
      for (std::string line; std::getline(source, line);) {
        // Every second piece of a line is in quotes.
        std::istringstream pieces(line);
        for (std::string piece;
             std::getline(pieces, piece, '"') && std::getline(pieces, piece, '"');)
          WithOptionsSpelt(piece);
      }
    }
  }
  EXPECT_GT(mentions, 100);
}

TEST(OptionsTest, ARunRecordsWhatDecidesItsResultUnlessThatIsTheDefault) {
  TrainOptions options;
  const OptionTable table = OptionTable::Of(options);
  Json expected =
      ReadJsonFile(SourcePath("tests/fixtures/version1/run/lapidary_run.json"))["request"];
  for (const char* by_content : {"--arch", "the data or its split"}) expected.erase(by_content);
  const std::vector<std::pair<const char*, OptionValue>> given = {
      {"seq_len", 16}, {"batch_size", 2}, {"optimizer_bits", 32}, {"steps", 9}, {"threads", 3}};
  for (const auto& [key, value] : given) table.Find(key)->Set(value);
  EXPECT_EQ(OptionsToRecord(table), expected);

  table.Find("optimizer_bits")->Set("8");
  expected["--optimizer-bits"] = 8;
  EXPECT_EQ(OptionsToRecord(table).dump(), expected.dump());
  EXPECT_EQ(OptionsOfAllRanks(table)["--steps"], 9);
  EXPECT_FALSE(OptionsOfAllRanks(table).contains("--threads"));
}

TEST(OptionsTest, EveryDTypeOptionTakesEverySpelling) {
  ExportOptions exporting;
  EvaluateOptions evaluation;
  OptionTable::Of(exporting).Find("dtype")->Set("f16");
  const OptionTable table = OptionTable::Of(evaluation);
  table.Find("dtype")->Set("f32");
  table.Find("kv_dtype")->Set("int8");
  table.Find("base_dtype")->Set("int8");
  EXPECT_EQ(exporting.dtype, DType::kF16);
  EXPECT_EQ(evaluation.dtype, DType::kF32);
  EXPECT_EQ(evaluation.kv_dtype, DType::kQ8_0);
  EXPECT_EQ(evaluation.base_dtype, DType::kQ8_0);
  EXPECT_EQ(table.Find("kv_dtype")->Usage(), "auto|q8_0|fp8");
  EXPECT_THROW(table.Find("dtype")->Set("f16"), UsageError);
}

// With betas of 0, AdamW moves every element by the rate. If only the first is 0, a second step
// moves none by more than sqrt(1 + beta2) of that.
TEST_F(ProgramTest, AdamsBetasReachTheUpdateAndBelongToTheRun) {
  const Words adamw = {"--optimizer",    "adamw",    "--lr",           "0.01",
                       "--schedule",     "constant", "--weight-decay", "0",
                       "--val-fraction", "0",        "--steps"};
  const auto second_moves = [&](const std::string& out, const Words& betas) {
    std::vector<float> moves;
    for (const char* steps : {"1", "2"}) {
      RunForJson(Train(out) + adamw + Words{steps} + betas);
      const SafetensorsFile file(folder_ / out / "model.safetensors");
      const Matrix& norm = file.tensors().at("model.norm.weight");
      moves.resize(norm.cols);
      for (int64_t index = 0; index < norm.cols; ++index) {
        const float weight = norm.Row<float>(0)[index];
        moves[index] = *steps == '1' ? weight : std::abs(weight - moves[index]) / 0.01F;
      }
    }
    return moves;
  };
  const auto all_one = ::testing::Each(::testing::FloatNear(1, 0.01));
  EXPECT_THAT(second_moves("both", {"--adam-beta1", "0", "--adam-beta2", "0"}), all_one);
  const std::vector<float> moves = second_moves("first", {"--adam-beta1", "0"});
  EXPECT_THAT(moves, ::testing::Not(all_one));
  EXPECT_LE(std::ranges::max(moves), std::sqrt(1.95) + 0.01);

  EXPECT_THAT(Run(Train("first") + adamw + Words{"3"}).err,
              ::testing::HasSubstr("--adam-beta1 was 0.0 and is now not given"));
  RunForJson(Train("first") + adamw + Words{"3", "--adam-beta1", "0", "--adam-beta2", "0.95"});
}

TEST_F(ProgramTest, ASlipGetsTheNameThatWasMeant) {
  folder_.Write("run.toml", "[train]\nwarmup = 3\n");
  const std::vector<std::pair<Words, const char*>> cases = {
      {{"train", "--epoch", "1"},
       "--epoch is not an option of lapidary train: did you mean --epochs?"},
      {{"train", "--batch_size=1"}, "did you mean --batch-size?"},
      {{"train", "--learning-rate", "1"}, "did you mean --lr?"},
      {{"train", "--config", "run.toml"}, "did you mean --warmup-steps?"},
      {{"train", "--output", "x"}, "did you mean --out?"},
      {{"train", "book.txt"}, "For example: lapidary train --data"},
      {{"train", "--colour"}, "(see --help)"},
      {{"finetnue"}, "did you mean finetune?"}};
  for (const auto& [arguments, advice] : cases) {
    const Exit exit = Run(arguments);
    EXPECT_EQ(exit.status, 2);
    EXPECT_THAT(exit.err, ::testing::HasSubstr(advice));
  }
}

TEST_F(ProgramTest, AConfigFileIsReadAsToml) {
  folder_.Write("first.toml", "steps = 1e1\nlr = 0.25\nwarmup-steps = 0\nschedule = 'constant'\n");
  folder_.Write("second.toml",
                "steps = 3\nexclude = [\n  '*.bak', # old\n  # and\n  '*.tmp',\n]\n"
                "[train]\nsteps = 1\n[generate]\nprompt = '[INST] a, b [/INST]'\n");
  const Exit run = Run(Train("run") + Words{"--config", "first.toml", "--config", "second.toml"});
  EXPECT_THAT(run.err, ::testing::HasSubstr("--exclude \"*.tmp\" matches nothing"));
  EXPECT_THAT(run.err, ::testing::Not(::testing::HasSubstr("#")));
  EXPECT_EQ(ReadJsonFile(folder_ / "run/metrics.jsonl")["lr"], 0.25);  // Its one line.

  folder_.Write("prompt.toml", "prompt = \"[INST] a, b [/INST]\"\nmax-tokens = 0\n");
  EXPECT_EQ(Run({"generate", "--model", "run", "--config", "prompt.toml"}).out,
            "[INST] a, b [/INST]\n");
}

TEST_F(ProgramTest, AFaultInAConfigFileIsRefusedWithItsLine) {
  for (const char* line :
       {"lr = 0,001", "lr = [0.1, 0.2]", "lr = 'fast'", "epochs = 1,020", "seed = 2",
        "config = 'other.toml'", "schedule = cosine", "document-separator = 1.50", "[trian]"}) {
    folder_.Write("run.toml", std::string("seed = 1\n") + line + '\n');
    const Exit exit = Run(Train("run") + Words{"--config", "run.toml"});
    EXPECT_EQ(exit.status, 2) << line;
    EXPECT_THAT(exit.err, ::testing::HasSubstr("run.toml:2: ")) << line;
  }
}

TEST_F(ProgramTest, HelpHasEachGroupOnceAndComesBeforeAnyFault) {
  const Exit help = Run({"train", "--steps", "0", "-h"});
  EXPECT_EQ(help.status, 0);
  EXPECT_EQ(Run({"help", "train"}).out, help.out);
  EXPECT_EQ(help.out.find("\nOptimizer:\n"), help.out.rfind("\nOptimizer:\n"));
  EXPECT_LT(help.out.find("\nOptimizer:\n"), help.out.find("  --lr X"));
  EXPECT_THAT(help.out, ::testing::HasSubstr("Default: muon"));
}

}  // namespace
}  // namespace lapidary::testing
