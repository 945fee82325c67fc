// Whole runs that learn from a teacher, from preferences or from rewards.

#include <numbers>

#include "tests/support/wrapped_backend.h"
#include "tests/train/guides/guided_fixture.h"
#include "train/run/finetune.h"

namespace lapidary::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;

class EachGuideTest : public GuidedTest, public ::testing::WithParamInterface<std::string> {
 protected:
  EachGuideTest() { Choose(GetParam()); }

  static bool Samples() { return GetParam().starts_with("grpo"); }

  void ExpectToLearn(const std::string& out) {
    SCOPED_TRACE(out);
    const TrainResult result = TuneInto(out);
    if (Samples()) {
      EXPECT_GT(Mean("reward", 15, 18), Mean("reward", 0, 1) + 0.5);
      return;
    }
    EXPECT_LT(result.val_loss.value_or(99), 0.95 * result.val_loss_before.value_or(0));
    if (GetParam() != "teacher") {
      EXPECT_EQ(result.val_figures.at("reward_accuracy"), 1);
    }
  }
};

INSTANTIATE_TEST_SUITE_P(, EachGuideTest,
                         ::testing::Values("dpo", "orpo", "simpo", "kto", "grpo", "grpo_kl",
                                           "teacher"),
                         [](const auto& named) { return named.param; });

TEST_P(EachGuideTest, LearnsInFullWithAnAdapterAndOverACompressedBase) {
  options_.hyperparameters.steps = (Samples() ? 6 : 3) * kEpochSteps;
  options_.hyperparameters.lr = 0.01;
  if (Samples()) {
    options_.objective.replies = 16;
    options_.objective.temperature = 0.25;  // An adapter cannot make a random head's logits large.
  }
  ExpectToLearn("full");
  EXPECT_THAT(log_, HasSubstr("loss     " + (GetParam() == "teacher" ? "distillation"
                                                                     : GetParam().substr(0, 3))));
  options_.lora.rank = 8;
  ExpectToLearn("adapter");
  options_.base_dtype = DType::kQ8_0;
  options_.dtype = DType::kBF16;
  if (options_.teacher.model) options_.teacher.dtype = DType::kQ4_0;
  ExpectToLearn("compressed");
}

TEST_P(EachGuideTest, AResumedRunIsTheUnbrokenOne) {
  options_.hyperparameters.steps = 2 * kEpochSteps + 1;
  options_.loop.eval_every = 3;
  for (const int64_t rank : {0, 2}) {
    options_.lora.rank = rank;
    TuneInto(Format("whole{}", rank));
    const std::string expected = Outcome(options_.out);
    options_.out = folder_ / Format("broken{}", rank);
    for (const int64_t step : {2, 3, 5}) EXPECT_EQ(Tune(step).steps, step);
    EXPECT_TRUE(Tune().finished);
    EXPECT_TRUE(Outcome(options_.out) == expected) << rank;
  }
}

TEST_P(EachGuideTest, MinutesSizeTheRun) {
  options_.hyperparameters.steps.reset();
  options_.hyperparameters.minutes = 10;  // The data is used up long before.
  const TrainResult result = Tune();
  EXPECT_TRUE(result.finished);
  EXPECT_GT(result.steps, kEpochSteps);
  EXPECT_THAT(log_, HasSubstr("the run ends early"));
}

class KeptRowsTest : public EachGuideTest {
 protected:
  void Harm(const std::string& harm) const {
    int files = 0;
    for (const fs::path& path :
         std::vector<fs::path>(fs::directory_iterator(options_.out / "cache"), {})) {
      if (path.extension() != ".rows") continue;
      ++files;
      std::string bytes = ReadFile(path);
      if (harm == "torn") bytes.resize(bytes.size() / 3);
      if (harm == "flipped") bytes.at(bytes.size() / 5) ^= 0x10;
      if (harm == "filled") std::ranges::fill(bytes, '\xFF');
      harm == "deleted" ? Remove(path) : WriteFileAtomically(path, bytes);
    }
    EXPECT_EQ(files, GetParam() == "kto" ? 2 : 1);
  }
};

INSTANTIATE_TEST_SUITE_P(, KeptRowsTest, ::testing::Values("dpo", "kto", "teacher"),
                         [](const auto& named) { return named.param; });

TEST_P(KeptRowsTest, HarmToTheirFilesChangesNoBit) {
  options_.hyperparameters.steps = 2 * kEpochSteps;
  Tune();
  const std::string expected = Outcome(options_.out);
  for (const char* harm : {"deleted", "torn", "flipped", "filled"}) {
    for (const int64_t step : {2, 4}) {
      options_.out = folder_ / Format("{}{}", harm, step);
      Tune(step);
      Harm(harm);
      Tune();
      EXPECT_TRUE(Outcome(options_.out) == expected) << harm << " after step " << step;
    }
  }
}

// The tokens that are fed to any model in each epoch.
std::vector<int64_t> TokensFed(FinetuneOptions options, int64_t epoch_steps) {
  ThreadPool pool(1);
  WrappedBackend backend(MakeCpuBackend(pool));
  std::vector<int64_t> tokens = {0};
  backend.around = [&](const AnyOp& op, const std::function<void()>& execute) {
    const auto* gather = std::get_if<GatherOp>(&op);
    if (gather != nullptr && gather->table.rows >= 272) tokens.back() += gather->output.rows;
    execute();
  };
  Callbacks callbacks;
  callbacks.on_step = [&](const Json& metrics) {
    if (metrics["step"].get<int64_t>() % epoch_steps == 0) tokens.push_back(0);
  };
  options.hyperparameters.steps = 4 * epoch_steps;
  Job::Run(callbacks, [&] { return Finetune(backend, pool, options); });
  tokens.resize(3);
  return tokens;
}

TEST_F(GuidedTest, ATeacherOrAReferenceRunsOnlyInTheFirstEpoch) {
  Use(PairRecords(11));
  const auto expect_once = [&](const std::string& name, FinetuneOptions unguided) {
    options_.out = folder_ / name;
    unguided.out = folder_ / (name + "-unguided");
    const std::vector<int64_t> with = TokensFed(options_, kEpochSteps);
    const std::vector<int64_t> without = TokensFed(unguided, kEpochSteps);
    EXPECT_GT(with[0], without[0]) << name;
    EXPECT_EQ(with[1], without[1]) << name;
    EXPECT_EQ(with[2], without[2]) << name;
  };
  FinetuneOptions unguided = options_;
  unguided.objective.kind = ObjectiveKind::kSimpo;
  expect_once("dpo", unguided);
  unguided.objective.kind = ObjectiveKind::kSft;
  Choose("teacher");
  expect_once("distilled", unguided);
}

TEST_F(GuidedTest, TheReferenceIsTheModelAsItStarts) {
  const auto expect_no_gain = [&](const std::string& out) {
    EXPECT_NEAR(TuneInto(out).val_loss_before.value_or(0), std::numbers::ln2, 1e-5) << out;
    EXPECT_NEAR(steps_.at(0)["loss"], std::numbers::ln2, 1e-5) << out;
    EXPECT_LT(steps_.at(1)["loss"], std::numbers::ln2 - 1e-3) << out;
  };
  expect_no_gain("full");
  const std::string base = options_.model;
  for (const std::optional<DType> base_dtype : {std::optional<DType>(), {DType::kQ4_0}}) {
    const std::string name = base_dtype ? "compressed" : "adapter";
    options_.model = base;
    options_.base_dtype = base_dtype;
    options_.lora.rank = 4;
    expect_no_gain(name);
    options_.model = options_.out;
    options_.base_dtype.reset();
    expect_no_gain(name + "-continued");
  }
  options_.model = ByteModelFolder();  // Its adapter also trains the rows of the template's tags.
  options_.hyperparameters.lr = 0.1;
  EXPECT_NEAR(TuneInto("rows").val_loss_before.value_or(0), std::numbers::ln2, 1e-5);
}

TEST_F(GuidedTest, ANamedReferenceMustStayTheSame) {
  const std::string tuned = TuneInto("first").out;
  options_.objective.reference = tuned;  // It likes the chosen replies more than the model does.
  EXPECT_GT(TuneInto("second").val_loss_before, std::numbers::ln2 + 0.01);
  options_.out = folder_ / "third";
  Tune(1);
  options_.objective.reference = options_.model;
  EXPECT_THAT([&] { Tune(); }, FailsWith("a different run", "--reference"));
}

TEST_F(GuidedTest, ATeacherMustStayTheSame) {
  Choose("teacher");
  Tune(1);
  fs::remove_all(folder_ / "teacher");
  WriteByteModel(folder_ / "teacher", 3, FixtureFolder("gemma3"), 288);
  EXPECT_THAT([&] { Tune(); }, FailsWith("a different run", "--teacher"));
}

TEST_F(GuidedTest, AStudentComesNearATeacherOfAnyFamilyAndSize) {
  // A teacher gives spare rows no probability, so this model has none.
  options_.model = WriteByteModel(folder_ / "student", 1, ByteModelFolder(),
                                  Tokenizer::Load(options_.model).vocab_size());
  options_.teacher = {.model = options_.model, .weight = 1};
  TuneInto("itself");
  EXPECT_NEAR(steps_.at(0)["kl"], 0, 1e-6);
  options_.model = folder_ / "base";
  options_.hyperparameters.steps = 3 * kEpochSteps;
  for (const auto& [family, rows] : {std::pair("gemma2", 264), {"qwen3", 320}}) {
    options_.teacher.model = WriteByteModel(folder_ / family, 2, FixtureFolder(family), rows);
    TuneInto(Format("from-{}", family));
    EXPECT_LT(Mean("kl", 6, 9), 0.8 * Mean("kl", 0, 3)) << family;
  }
}

TEST_F(GuidedTest, AnotherTokenizerIsRefusedWithTheRemedy) {
  const std::string other = WriteByteModel(folder_ / "other");
  Json tokenizer = ReadJsonFile(folder_ / "other/tokenizer.json");
  std::swap(tokenizer["model"]["vocab"]["a"], tokenizer["model"]["vocab"]["b"]);
  WriteJsonFile(folder_ / "other/tokenizer.json", tokenizer);
  options_.objective.reference = other;
  EXPECT_THAT([&] { Tune(); }, FailsWith("--reference has another tokenizer"));
  options_.objective.reference.reset();
  options_.teacher.model = other;
  EXPECT_THAT([&] { Tune(); }, FailsWith("--teacher has another tokenizer", "lapidary predict"));
  EXPECT_FALSE(fs::exists(options_.out));
}

TEST_F(GuidedTest, ANewModelLearnsFromATeacherAndResumes) {
  TrainOptions options;
  options.data.paths = {folder_.Write("text.txt", MadeUpText(8))};
  options.arch = FixtureFolder("gemma2");
  options.teacher = {.model = options_.model, .weight = 0.9, .temperature = 2};
  options.hyperparameters = {.seq_len = 24, .batch_size = 4, .steps = 9, .lr = 0.02};
  options.threads = 1;
  options.out = folder_ / "whole";
  Train(options, Listening());
  EXPECT_LT(Mean("kl", 6, 9), Mean("kl", 0, 3));
  EXPECT_EQ(Tokenizer::Load(options.out).fingerprint(),
            Tokenizer::Load(options_.model).fingerprint());

  options.out = folder_ / "broken";
  for (const int64_t step : {1, 5, 0}) Train(options, Listening(step));
  EXPECT_TRUE(Outcome(options.out) == Outcome(folder_ / "whole"));
  options.vocab_size = 300;
  EXPECT_THAT([&] { Train(options, Listening()); }, FailsWith("leave out --vocab-size"));
}

TEST_F(GuidedTest, EachWrongCombinationIsNamed) {
  using enum ObjectiveKind;
  const FinetuneOptions usual = options_;
  const auto expect_refusal = [&](const ObjectiveOptions& objective, const char* message) {
    options_.objective = objective;
    EXPECT_THAT([&] { Tune(); }, ::testing::ThrowsMessage<UsageError>(HasSubstr(message)));
    options_ = usual;
  };
  const std::string model = options_.model;
  expect_refusal({.kind = kSft, .beta = 0.1}, "--beta is for preferences");
  expect_refusal({.beta = 0}, "--beta must be above 0");
  expect_refusal({.margin = 1}, "--margin is for simpo, but the objective is dpo");
  expect_refusal({.kind = kOrpo, .reference = model}, "--reference is for dpo");
  expect_refusal({.kind = kGrpo, .reference = model}, "--beta above 0");
  expect_refusal({.replies = 4}, "are for grpo");
  expect_refusal({.kind = kGrpo, .rewards = {"length"}}, "--reward is length");
  expect_refusal({.kind = kGrpo, .rewards = {"json", "json"}}, "json twice");
  expect_refusal({.kind = kGrpo, .rewards = {"pattern"}}, "needs --pattern");
  expect_refusal({.kind = kGrpo, .reward_functions = {{.name = "empty"}}}, "needs a function");
  options_.task.pattern = "a";
  expect_refusal({.kind = kGrpo, .rewards = {"json"}}, "--pattern is for --reward match");
  options_.teacher.model = model;
  expect_refusal({.kind = kDpo}, "only with --objective sft");
  options_.teacher.weight = 0.5;
  expect_refusal({}, "need --teacher");
  options_.add_tokens = {"<new>"};
  expect_refusal({}, "--add-tokens");
}

TEST_F(GuidedTest, DataThatDoesNotSuitTheObjectiveIsNamed) {
  Use(JudgedRecords(6));
  options_.objective.kind = ObjectiveKind::kDpo;
  EXPECT_THAT([&] { Tune(); }, FailsWith(R"("chosen" and "rejected")", "--objective kto"));
  options_.objective.kind = ObjectiveKind::kKto;
  Use(JudgedRecords(2, 1));
  EXPECT_THAT([&] { Tune(); }, FailsWith("only good ones"));
  Use(R"({"prompt": "Q", "completion": "A"})");
  EXPECT_THAT([&] { Tune(); }, FailsWith(R"(kto needs a "label")"));
  options_.data.paths = {folder_.Write("text.txt", MadeUpText(2))};
  EXPECT_THAT([&] { Tune(); }, FailsWith("text.txt is running text"));
}

TEST_F(GuidedTest, TheReportChartsWhatTheObjectiveWatches) {
  const auto report = [&](const std::string& way) {
    const FinetuneOptions usual = options_;
    Choose(way);
    const fs::path out = TuneInto(way + "-run").out;
    options_ = usual;
    return ReadFile(out / "report.html");
  };
  using ::testing::AllOf;
  using ::testing::Not;
  EXPECT_THAT(report("dpo"),
              AllOf(HasSubstr("Validation reward accuracy"), HasSubstr("Training reward margin"),
                    HasSubstr("Log-probability of rejected replies"), Not(HasSubstr("Entropy"))));
  EXPECT_THAT(report("grpo"), AllOf(HasSubstr("Training reply length"), HasSubstr("Entropy"),
                                    HasSubstr("Groups of equal rewards")));
  EXPECT_THAT(report("teacher"),
              AllOf(HasSubstr("KL divergence"), HasSubstr("Agreement with the teacher"),
                    Not(HasSubstr("Training reward"))));
}

}  // namespace
}  // namespace lapidary::testing
