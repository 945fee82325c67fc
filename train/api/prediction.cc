#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>
#include <utility>

#include "evals/tasks/classifier.h"
#include "train/api/lapidary.h"
#include "train/api/prompting.h"
#include "train/data/prompt_file.h"
#include "train/data/run_columns.h"
#include "train/data/tally.h"
#include "train/data/text_codec.h"
#include "util/chat/chat_source.h"
#include "util/log.h"
#include "util/records/row_writer.h"
#include "util/stopwatch.h"

namespace lapidary {
namespace {

// The values of the new columns, in their order. A row that asks nothing has none.
using Prediction = std::vector<OrderedJson>;

// Calls the sink for each prompt, in order.
using Predictor = std::function<void(TextPrompts, const std::function<void(Prediction)>&)>;

// What a first pass over the rows finds, before a fault in the last could waste hours.
struct Survey {
  int64_t rows = 0;
  bool has_chats = false;
  std::vector<std::string> columns;  // In the order in which they first appear.
  Tally blank;

  // Returns the name that it gets, since a column of the user's is never replaced.
  std::string AddColumn(const std::string& wanted) {
    std::string name = wanted;
    for (int copy = 2; std::ranges::count(columns, name) > 0; ++copy)
      name = Format("{}_{}", wanted, copy);
    columns.push_back(name);
    return name;
  }
};

Survey SurveyRows(const PromptFiles& files) {
  Survey survey;
  std::set<std::string> known;
  files.ForEach([&](const PromptRow& row) {
    ThrowIfStopped();
    ++survey.rows;
    survey.has_chats = survey.has_chats || std::holds_alternative<Chat>(row.prompt);
    if (std::holds_alternative<std::monostate>(row.prompt)) survey.blank.Add(row.source);
    for (const auto& member : row.values.items()) {
      if (known.insert(member.key()).second) survey.columns.push_back(member.key());
    }
  });
  return survey;
}

// With no more digits than mean something.
double Rounded(double value, int digits) {
  const std::string text = Format("{:.{}g}", value, digits);
  std::from_chars(text.data(), text.data() + text.size(), value);
  return value;
}

constexpr int kConfidenceDigits = 4;

// Several labels are written as training read them.
OrderedJson ValueOf(const Classification& result, ClassifierKind kind,
                    const std::string& separator) {
  if (result.number) return Rounded(*result.number, 7);
  if (kind == ClassifierKind::kOneLabel) return result.labels.front();
  if (separator.empty()) return result.labels;
  std::string joined;
  for (const std::string& label : result.labels)
    joined += (joined.empty() ? "" : separator) + label;
  return joined;
}

Prediction PredictionOf(const Classification& result, const ClassifierConfig& classifier,
                        const std::string& separator, bool with_probabilities) {
  Prediction prediction;
  prediction.push_back(ValueOf(result, classifier.kind, separator));
  if (!result.confidence) return prediction;
  prediction.emplace_back(Rounded(*result.confidence, kConfidenceDigits));
  if (!with_probabilities) return prediction;
  OrderedJson& probabilities = prediction.emplace_back();
  for (size_t label = 0; label < classifier.labels.size(); ++label)
    probabilities[classifier.labels[label]] = result.probabilities[label];
  return prediction;
}

Predictor Classifying(Classifier& classifier, TextModel& model, const RunFacts& run,
                      bool with_probabilities) {
  return [&, with_probabilities](TextPrompts prompts, const auto& sink) {
    std::vector<std::string> texts;
    for (PromptText& prompt : prompts.texts) {
      if (auto* text = std::get_if<std::string>(&prompt)) texts.push_back(std::move(*text));
    }
    const std::vector<Classification> results = classifier.Classify(texts, model.runtime.pool);
    auto result = results.begin();
    for (const PromptText& prompt : prompts.texts) {
      sink(std::holds_alternative<std::string>(prompt)
               ? PredictionOf(*result++, model.source.config.classifier, run.label_separator,
                              with_probabilities)
               : Prediction());
    }
  };
}

OrderedJson ValueOfHeldReply(const std::string& reply) {
  try {
    return ParseOrderedJson(reply, "");
  } catch (const Error&) {
    return reply;  // A schema allows some JSON that cannot be held in memory, such as 1e999.
  }
}

Prediction PredictionOf(const Completion& reply, const PredictOptions& options) {
  Prediction prediction;
  if (!reply.stopped && options.drop_unfinished) return prediction;
  prediction.push_back(options.generation.schema ? ValueOfHeldReply(reply.text)
                                                 : OrderedJson(reply.text));
  prediction.emplace_back(Rounded(std::exp(reply.log_probability), kConfidenceDigits));
  return prediction;
}

Predictor Replying(TextModel& model, const PredictOptions& options, const RunFacts& run,
                   bool has_chats, Tally& cut_off) {
  Require<UsageError>(
      !options.seq_len && !options.probabilities,
      "--seq-len and --probabilities are for a classifier, and --model writes text");
  std::optional<ChatFormat> format;
  if (has_chats || options.generation.uses_tools() || options.chat_template.is_given() ||
      options.system ||
      run.trained_on_chats.value_or(HasChatTemplate(model.source.template_folder()))) {
    format = PromptingFormat(options.chat_template, model.source, model.tokenizer);
  }
  GenerationOptions generation = options.generation;
  generation.scores_replies = true;
  // A prediction is the likeliest answer, even from a model that would sample in a chat.
  generation.sampling.temperature = generation.sampling.temperature.value_or(0);
  LogSampling(generation, model.source);
  model.KeepWeights();
  return [&, format, generation](TextPrompts prompts, const auto& sink) mutable {
    if (format) MakeChats(prompts, ChooseSystemPrompt(options.system, run));
    prompts.format = format;
    prompts.batch_size = options.batch_size.value_or(DefaultPromptsAtOnce(prompts, generation));
    const auto on_done = [&](size_t index, const Completion& reply) {
      ThrowIfStopped();
      const bool was_asked = !std::holds_alternative<std::monostate>(prompts.texts[index]);
      if (was_asked && !reply.stopped) cut_off.Add(prompts.sources[index]);
      sink(was_asked ? PredictionOf(reply, options) : Prediction());
    };
    ContinueTexts(*model.runtime.backend, model.dtype, model.source, model.tokenizer, prompts,
                  generation, on_done);
    generation.seed = Random(generation.seed).Bits(0);  // The next rows draw afresh.
  };
}

void WriteRows(const PromptFiles& files, Survey survey, const Predictor& predict,
               std::vector<std::string> new_columns, bool comes_in_bursts,
               const PredictOptions& options) {
  constexpr int64_t kRowsAtOnce = 512;
  for (std::string& name : new_columns) name = survey.AddColumn(name);
  std::optional<RowWriter> writer;
  if (!options.out.empty()) writer.emplace(options.out, survey.columns, files.Style());
  const Stopwatch since_start;
  Stopwatch since_report;
  int64_t done = 0;
  std::vector<OrderedJson> rows;
  TextPrompts prompts;
  const auto write = [&](Prediction prediction) {
    OrderedJson& row = rows[done++ % kRowsAtOnce];
    prediction.resize(new_columns.size());
    for (size_t column = 0; column < new_columns.size(); ++column)
      row[new_columns[column]] = std::move(prediction[column]);
    if (writer) writer->Write(row);
    if (options.on_row) options.on_row(row);
    if (comes_in_bursts && done % kRowsAtOnce != 0) return;
    if (since_report.Seconds() < (RedrawsProgress() ? 0.5 : 10)) return;
    const double rate = static_cast<double>(done) / since_start.Seconds();
    ReportProgress(Format("row {}/{}  {:.3g} rows/s  {} left", done, survey.rows, rate,
                          FormatDuration(static_cast<double>(survey.rows - done) / rate)));
    since_report.Restart();
  };
  const auto flush = [&] {
    if (!rows.empty()) predict(std::exchange(prompts, {}), write);
    rows.clear();
  };
  files.ForEach([&](PromptRow row) {
    rows.push_back(std::move(row.values));
    prompts.texts.push_back(std::move(row.prompt));
    prompts.sources.push_back(std::move(row.source));
    if (std::ssize(rows) == kRowsAtOnce) flush();
  });
  flush();
  if (RedrawsProgress()) ReportProgress("");
  if (writer) writer->Commit();
}

PredictResult PredictRows(const PredictOptions& options) {
  Require<UsageError>(
      options.out.empty() || RowWriter::SeparatorFor(options.out) ||
          options.out.extension() == ".jsonl",
      "cannot tell which format to write to {}: end its name in .csv, .tsv or .jsonl",
      options.out.string());
  Require<UsageError>(!std::filesystem::exists(options.out),
                      "--out {} already exists: name a new file", options.out.string());
  const Stopwatch stopwatch;
  const std::shared_ptr<TextModel> shared = ModelOf(options);
  const std::scoped_lock turn(shared->turn);
  TextModel& model = *shared;
  const RunFacts& run = model.run;
  const ClassifierConfig& labels = model.source.config.classifier;
  ReadingOptions reading = PromptReading(
      {.prompt = options.prompt_column, .classifies = labels.present(), .keeps_all = true});
  reading.exclude = options.exclude;
  reading.columns = ColumnsAsTrained(run, options.data, reading);
  const PromptFiles files(options.data, reading);
  const Survey survey = SurveyRows(files);
  Require(survey.rows > 0, "{} has no rows", options.data.front().string());
  survey.blank.Report("rows with no text, whose predictions are empty");

  std::vector<std::string> new_columns = {"prediction", "confidence"};
  if (labels.present()) {
    Require<UsageError>(
        !options.generation.schema && options.generation.choices.empty() &&
            !options.generation.uses_tools() && !options.system && !options.drop_unfinished,
        "--model is a classifier, which takes no --schema, --choices, --tools, --system or "
        "--drop-unfinished");
    if (options.probabilities) new_columns.emplace_back("probabilities");
    if (labels.kind == ClassifierKind::kNumber) new_columns.resize(1);
    Classifier classifier(
        *model.runtime.backend, model.dtype, model.source, model.tokenizer,
        options.seq_len.value_or(DefaultLengthToClassify(model.source, run.seq_len)),
        options.generation.parse_special);
    WriteRows(files, survey, Classifying(classifier, model, run, options.probabilities),
              new_columns, /*comes_in_bursts=*/true, options);
    classifier.LogTruncation();
  } else {
    Tally cut_off;
    WriteRows(files, survey, Replying(model, options, run, survey.has_chats, cut_off), new_columns,
              /*comes_in_bursts=*/false, options);
    cut_off.Report(Format("replies that were cut off, and need more --max-tokens ({})",
                          options.drop_unfinished
                              ? "their predictions are empty"
                              : Format("if you will train on them, give --drop-unfinished")));
  }
  if (!options.out.empty()) {
    Log("wrote {} rows to {} after {}", survey.rows, options.out.string(),
        FormatDuration(stopwatch.Seconds()));
  }
  return {.out = options.out, .rows = survey.rows};
}

}  // namespace

PredictResult Predict(PredictOptions options, const Callbacks& callbacks) {
  return RunAlone(options, callbacks, [&] { return PredictRows(options); });
}

}  // namespace lapidary
