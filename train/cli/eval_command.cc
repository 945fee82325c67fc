#include "evals/run_facts.h"
#include "train/api/evaluation.h"
#include "train/cli/chat_template_options.h"
#include "train/cli/commands.h"
#include "train/cli/data_options.h"
#include "train/cli/decoding_options.h"
#include "train/cli/shared_options.h"
#include "train/data/run_columns.h"
#include "util/error.h"
#include "util/io/file.h"
#include "util/log.h"

namespace lapidary {
namespace {

// Earlier predictions may be replaced, but a slip must not cost the user a file of data.
void RequireReplaceable(const std::filesystem::path& path) {
  if (!std::filesystem::exists(path)) return;
  const MappedFile file(path);
  const Json first = Json::parse(file.text().substr(0, file.text().find('\n')), nullptr, false);
  Require(file.text().empty() || (first.contains("prediction") && first.contains("correct") &&
                                  first.contains("index")),
          "--predictions {} exists, and holds something else: name another file", path.string());
}

// What the user has not said is as it was in the run.
void CompleteFromRun(const RunFacts& run, DataOptions& data) {
  if (data.data.empty()) {
    Require<UsageError>(!run.val_data.empty(),
                        "--data is required, unless --model is a run that had --val-data");
    data.data = run.val_data;
    Log("evaluating on the run's --val-data: {}{}", data.data.front().string(),
        data.data.size() > 1 ? " ..." : "");
  }
  data = WithColumnsAsTrained(run, data);
}

}  // namespace

int EvalCommand(Parser& parser, Arguments arguments) {
  std::string model;
  std::optional<std::string> baseline;
  std::optional<std::filesystem::path> predictions;
  DataOptions data = {.val_fraction = 0, .evaluating = true};
  TaskOptions task;
  EvalOptions options;
  std::optional<DType> base_dtype;
  AddModelOption(parser, model);
  std::string base_model;
  AddBaseModelOption(parser, base_model);
  parser.Text("--baseline", baseline, "DIR|HUB_ID", "A second model, for a before-and-after table");
  AddBaseDTypeOption(parser, base_dtype);
  AddDataOptions(parser, data);
  parser.Optional("--data");
  AddChatTemplateOptions(parser, options.chat_template);
  std::optional<std::string> system;
  AddSystemOption(parser, system);
  AddTaskOptions(parser, task, "--");
  parser.Text("--predictions", predictions, "FILE", "Save a task's predictions, as JSONL");
  parser.Integer("--batch-size", task.batch_size, {.min = 1, .max = 4096},
                 "A task's sequences at once. Default: by their length");
  AddKvDTypeOption(parser, options.kv_dtype);
  SharedOptions shared(parser);
  if (!parser.Parse(arguments)) return 0;
  options.seq_len = shared.seq_len;

  const RunFacts run = ReadRunFacts(model);
  CompleteFromRun(run, data);
  task.system_prompt = data.system_prompt = ChooseSystemPrompt(system, run);
  options.chat_template.omits_system_prompt = system.has_value();
  options.is_chat_model = run.trained_on_chats.value_or(false) || options.chat_template.is_given();

  std::optional<TaskData> questions;
  std::optional<Corpus> corpus;
  task.data = data.data;
  task.seed = shared.seed;
  task.reading = data.reading();
  task.parse_special = data.parse_special;
  if (task.kind || TaskData::HasChoices(task)) {
    questions.emplace(task);
  } else {
    Require<UsageError>(
        !predictions && !task.labels && !task.pattern && !task.limit && !task.max_tokens,
        "--predictions, --labels, --pattern, --limit and --max-tokens need --task");
    corpus.emplace(data);
  }
  std::optional<AtomicFile> saved;
  if (predictions) {
    RequireReplaceable(*predictions);
    saved.emplace(*predictions);
  }

  Runtime runtime(shared);
  const auto evaluate = [&](const ModelSource& source, const PredictionSink& sink) {
    if (corpus)
      return EvaluateLoss(*runtime.backend, runtime.dtype, runtime.pool, source, *corpus, options);
    return EvaluateTask(*runtime.backend, runtime.dtype, source, questions.value(), options, sink);
  };
  const ModelSource source = ModelSource::Find(model, base_dtype, base_model);
  const Json before = baseline ? evaluate(ModelSource::Find(*baseline, base_dtype), {}) : Json();
  Json figures = evaluate(source, [&](const Json& prediction) {
    if (saved) saved->Write(ToJsonLine(prediction));
  });
  if (saved) saved->Commit();
  if (baseline) {
    figures["baseline"] = before;
    if (before.value("tokens", 0) != figures.value("tokens", 0))
      Log("the models have other tokens or windows, so their losses are not on the same scale");
  }
  Print(shared.json ? ToJsonLine(figures) : Tabulate(figures));
  return 0;
}

}  // namespace lapidary
