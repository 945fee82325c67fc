// The library, as a user's own program meets it.

#include "train/api/lapidary.h"

#include <array>
#include <csignal>
#include <cstdlib>
#include <future>
#include <latch>
#include <numeric>

#include "tests/support/matchers.h"
#include "tests/train/cli/program.h"

namespace lapidary::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::ThrowsMessage;

class ApiTest : public ProgramTest {
 protected:
  FinetuneOptions Tuning(const std::string& out) const {
    FinetuneOptions options;
    options.model = base_;
    options.data.paths = {chats_};
    options.out = folder_ / out;
    options.lora.rank = 2;
    options.hyperparameters.steps = 4;
    options.threads = 2;
    return options;
  }

  template <typename Options>
  Options Prompting() const {
    Options options;
    options.model = base_;
    options.generation.max_tokens = 8;
    options.generation.sampling.temperature = 1;
    return options;
  }

  std::string base_ = SourcePath("tests/fixtures/untrained-rows/base");
  std::string chats_ = SourcePath("tests/fixtures/untrained-rows/opposites.jsonl");
};

TEST_F(ApiTest, AVariableChoosesTheInstructionSetOfAnyCommand) {
  auto options = Prompting<GenerateOptions>();
  options.device = "cpu";
  setenv("LAPIDARY_CPU_TARGET", "MMX", 1);
  EXPECT_THAT([&] { Generate(options); }, ThrowsMessage<Error>(HasSubstr("MMX")));
  unsetenv("LAPIDARY_CPU_TARGET");
}

TEST_F(ApiTest, JobsReturnWhatTheProgramPrintsAndPrintNothing) {
  const std::string out = folder_ / "run";
  const Json tuned = RunForJson({"finetune", "--model", base_, "--data", chats_, "--out", out,
                                 "--lora-rank", "2", "--steps", "4"});
  const Json figures = RunForJson({"eval", "--model", out, "--data", chats_, "--baseline", base_});
  const Json text = RunForJson(
      {"generate", "--model", base_, "--prompt", "a", "--max-tokens", "8", "--temperature", "1"});
  const Json example = RunForJson({"inspect", "--model", out, "--data", chats_, "--limit", "1"});
  const Json exported = RunForJson({"export", "--model", out, "--out", out + "/hf"});
  const Json compared = RunForJson({"compare", out});
  const std::string weights = Outcome(out);
  fs::remove_all(out);

  EvaluateOptions evaluation;
  evaluation.model = out;
  evaluation.baseline = base_;
  evaluation.data.paths = {chats_};
  auto generation = Prompting<GenerateOptions>();
  generation.prompt = "a";
  InspectOptions inspection;
  inspection.model = out;
  inspection.data.paths = {chats_};
  inspection.limit = 1;
  const ExportOptions exporting = {.model = out, .out = out + "/hf"};
  const auto handler = std::signal(SIGINT, SIG_IGN);
  ::testing::internal::CaptureStdout();
  ::testing::internal::CaptureStderr();
  const Json results = {ToJson(Finetune(Tuning("run"))), ToJson(Evaluate(evaluation)),
                        ToJson(Generate(generation)),    ToJson(Inspect(inspection)).at(0),
                        ToJson(Export(exporting)),       ToJson(Compare({{out}})).at(0)};
  EXPECT_EQ(::testing::internal::GetCapturedStderr() + ::testing::internal::GetCapturedStdout(),
            "");
  EXPECT_EQ(std::signal(SIGINT, handler), SIG_IGN);
  EXPECT_EQ(results, Json({tuned, figures, text, example, exported, compared}));
  EXPECT_TRUE(Outcome(out) == weights);
}

TEST_F(ApiTest, TwoJobsAtOnceKeepTheirLogsAndTheirStopsApart) {
  std::latch both_training(2);
  std::latch one_has_stopped(1);
  const auto train = [&](const std::string& out, bool stops, std::string& log) {
    TrainOptions options;
    options.data.paths = {text_};
    options.arch = SourcePath("tests/fixtures/gemma2");
    options.out = folder_ / out;
    options.hyperparameters.seq_len = 24;
    options.hyperparameters.batch_size = 2;
    options.hyperparameters.steps = 4;
    std::string lines;
    Callbacks callbacks;
    callbacks.on_log = [&](std::string_view line) { log += line; };
    callbacks.on_step = [&](const Json& metrics) {
      lines += ToJsonLine(metrics);
      if (metrics["step"] != 1) return;
      both_training.arrive_and_wait();
      if (!stops) one_has_stopped.wait();
    };
    callbacks.should_stop = [&] { return stops && !lines.empty(); };
    TrainResult result = lapidary::Train(options, callbacks);
    EXPECT_EQ(lines, ReadFile(options.out / "metrics.jsonl"));
    return result;
  };
  std::string short_log;
  std::string long_log;
  auto other = std::async(std::launch::async, [&] { return train("long", false, long_log); });
  const TrainResult stopped = train("short", true, short_log);
  one_has_stopped.count_down();

  EXPECT_FALSE(stopped.finished);
  EXPECT_EQ(ToJson(stopped)["finished"], false);
  EXPECT_EQ(stopped.steps, 1);
  EXPECT_TRUE(other.get().finished);
  EXPECT_THAT(short_log, AllOf(HasSubstr("short serves as `model`"), Not(HasSubstr("/long"))));
  EXPECT_THAT(long_log, AllOf(HasSubstr("/long after"), Not(HasSubstr("stopped"))));
  RunForJson(Train("short") + Words{"--steps", "4"});
  EXPECT_TRUE(Outcome(folder_ / "short") == Outcome(folder_ / "long"));
}

TEST_F(ApiTest, EachJobReadsAPipeAfresh) {
  InspectOptions options;
  options.model = base_;
  for (const std::string text : {"hot", "cold"}) {
    std::array<int, 2> ends{};
    ASSERT_EQ(pipe(ends.data()), 0);
    ASSERT_EQ(write(ends[1], text.data(), text.size()), text.size());
    close(ends[1]);
    options.data.paths = {Format("/dev/fd/{}", ends[0])};
    EXPECT_THAT(Inspect(options).shown.at(0).text.value_or(""), HasSubstr(text));
    close(ends[0]);
  }
}

TEST_F(ApiTest, ARunThatIsStoppedWhileTokenizingStartsAgainCleanly) {
  Finetune(Tuning("unbroken"));
  Callbacks callbacks;
  callbacks.should_stop = [&] { return fs::exists(folder_ / "run/cache"); };
  callbacks.on_step = [](const Json& /*metrics*/) { ADD_FAILURE(); };
  EXPECT_THROW(Finetune(Tuning("run"), callbacks), Stopped);
  Finetune(Tuning("run"));
  EXPECT_TRUE(Outcome(folder_ / "run") == Outcome(folder_ / "unbroken"));
}

TEST_F(ApiTest, ACallbacksExceptionSavesTheRunAndReachesTheCaller) {
  Callbacks callbacks;
  callbacks.on_step = [](const Json& metrics) {
    if (metrics["step"] == 2) throw std::domain_error("mine");
  };
  EXPECT_THROW(Finetune(Tuning("run"), callbacks), std::domain_error);
  std::vector<int64_t> steps;
  callbacks.on_step = [&](const Json& metrics) { steps.push_back(metrics["step"]); };
  EXPECT_TRUE(Finetune(Tuning("run"), callbacks).finished);
  EXPECT_THAT(steps, ElementsAre(3, 4));
}

TEST_F(ApiTest, GenerationStreamsAndStopsBetweenTokens) {
  auto options = Prompting<GenerateOptions>();
  options.prompt = "hot";
  std::vector<std::string> pieces;
  Callbacks callbacks;
  callbacks.on_text = [&](std::string_view piece) { pieces.emplace_back(piece); };
  const std::string text = Generate(options, callbacks).texts.at(0).text;
  ASSERT_GT(pieces.size(), 2);
  EXPECT_EQ(std::accumulate(pieces.begin(), pieces.end(), std::string()), "hot" + text);

  pieces.clear();
  callbacks.should_stop = [&] { return pieces.size() == 2; };
  EXPECT_THROW(Generate(options, callbacks), Stopped);
  EXPECT_EQ(pieces.size(), 2);
}

TEST_F(ApiTest, AChatGoesOnAsItWasAfterAStopOrARefusal) {
  ChatSession unbroken(Prompting<ChatOptions>());
  const GeneratedText first = unbroken.Reply("hot");
  const GeneratedText second = unbroken.Reply("up");

  bool stops = false;
  Callbacks callbacks;
  callbacks.should_stop = [&] { return std::exchange(stops, false); };
  ChatSession session(Prompting<ChatOptions>(), callbacks);
  EXPECT_EQ(session.Reply("hot").token_ids, first.token_ids);
  stops = true;
  EXPECT_THROW(session.Reply("cold"), Stopped);
  EXPECT_THROW(session.Reply("caf\xE9"), RefusedMessage);
  EXPECT_EQ(session.Reply("up").token_ids, second.token_ids);
  session.Reset();
  EXPECT_EQ(session.Reply("hot").token_ids, first.token_ids);
}

TEST_F(ApiTest, ALoadedModelAnswersAsANewOneDoesAndNoLongerNeedsItsWeightsFile) {
  fs::copy(base_, folder_ / "model");
  LoadOptions loading;
  loading.model = folder_ / "model";
  const std::shared_ptr<TextModel> loaded = Load(loading);
  fs::remove(folder_ / "model/model.safetensors");

  // Each length needs RoPE tables of its own.
  for (const std::string& prompt : {std::string("hot"), std::string(300, 'x'), std::string()}) {
    auto options = Prompting<GenerateOptions>();
    options.prompt = prompt;
    const Json fresh = ToJson(Generate(options));
    options.loaded = loaded;
    EXPECT_THAT([&] { Generate(options); },
                ThrowsMessage<UsageError>(HasSubstr("too late for `model`")));
    options.model.clear();
    EXPECT_EQ(ToJson(Generate(options)), fresh);
  }
  auto options = Prompting<ChatOptions>();
  const Json fresh = ToJson(ChatSession(options).Reply("hot"));
  options.model.clear();
  options.loaded = loaded;
  EXPECT_EQ(ToJson(ChatSession(options).Reply("hot")), fresh);
}

TEST_F(ApiTest, HeldRecordsTrainAsTheirFileDoesAndPredictionsNeedNoFile) {
  Finetune(Tuning("file"));
  Callbacks callbacks;
  callbacks.held_records["<data>"] = chats_;
  FinetuneOptions options = Tuning("held");
  options.data.paths = {"<data>"};
  Finetune(options, callbacks);
  EXPECT_TRUE(ReadFile(folder_ / "held/adapter_model.safetensors") ==
              ReadFile(folder_ / "file/adapter_model.safetensors"));
  EXPECT_THAT(ReadFile(folder_ / "held/lapidary_run.json"), Not(HasSubstr("<data>")));

  callbacks.held_records["<data>"] = folder_.Write("rows", R"({"id": 7, "prompt": "hot"})");
  auto predicting = Prompting<PredictOptions>();
  predicting.data = {"<data>"};
  std::vector<OrderedJson> rows;
  predicting.on_row = [&](const OrderedJson& row) { rows.push_back(row); };
  Predict(predicting, callbacks);
  ASSERT_EQ(rows.size(), 1);
  EXPECT_EQ(rows[0]["id"], 7);
  EXPECT_TRUE(rows[0].contains("prediction"));

  callbacks.held_records["<data>"] = folder_.Write("bad", "{\"prompt\": \"a\"}\n{\"prompt\": }");
  EXPECT_THAT([&] { Predict(predicting, callbacks); },
              ThrowsMessage<Error>(HasSubstr("<data> row 2")));
}

TEST_F(ApiTest, OptionsAreCheckedAndNamedByTheirKeys) {
  const auto refusal = [&](const std::function<void(FinetuneOptions&)>& spoil) {
    FinetuneOptions options = Tuning("run");
    spoil(options);
    return [options] { Finetune(options); };
  };
  const auto says = [](const char* text) { return ThrowsMessage<UsageError>(HasSubstr(text)); };
  EXPECT_THAT(refusal([](auto& options) { options.hyperparameters.lr = NAN; }),
              says("`lr` must be a number from 0 to 1000000, not nan"));
  EXPECT_THAT(refusal([](auto& options) { options.hyperparameters.optimizer.bits = 0; }),
              says("`optimizer_bits` must be one of 32|8, not 0"));
  EXPECT_THAT(refusal([](auto& options) { options.dtype = DType::kF16; }),
              says("`dtype` must be one of auto|bf16|fp32|int16|int8, not \"fp16\""));
  EXPECT_THAT(refusal([](auto& options) { options.hyperparameters.epochs = 1; }),
              says("`steps` and `epochs` exclude each other"));
  EXPECT_THAT(refusal([](auto& options) { options.out.clear(); }), says("`out` is required"));
  EXPECT_FALSE(fs::exists(folder_ / "run"));

  // The message is made in pieces, around a name of the user's that looks like an option.
  const fs::path broken = folder_.Write("a --lr b.jsonl", "{\"text\": \"a\"}\n{");
  EXPECT_THAT(refusal([&](auto& options) { options.data.paths = {broken}; }),
              FailsWith("a --lr b.jsonl", "`skip_bad` leaves out"));
  Finetune(Tuning("run"));
  EXPECT_THAT(refusal([](auto& options) { options.hyperparameters.seed = 1; }),
              FailsWith("`out` ", "`seed` was 0 and is now 1"));
}

TEST_F(ApiTest, TheExampleFinetunesAndChats) {
  const std::string example = TestPrograms() / "finetune_and_chat";
  const Exit exit = Wait(Spawn({example, base_, chats_, "run", "hot"}));
  ASSERT_EQ(exit.status, 0) << exit.err;
  ChatOptions options;
  options.model = folder_ / "run";
  EXPECT_EQ(exit.out, ChatSession(options).Reply("hot").text + "\n");
}

}  // namespace
}  // namespace lapidary::testing
