#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "evals/tasks/task_figures.h"
#include "util/dtype.h"
#include "util/io/json.h"

// What the jobs return. ToJson gives what the program prints with --json, where an array is printed
// as one line for each item.
namespace lapidary {

struct TrainResult {
  std::filesystem::path out;
  bool finished = false;  // Otherwise it was stopped, has saved its steps, and has no figures.
  int64_t steps = 0;
  int64_t model_step = 0;  // Whose weights the model has.
  std::optional<double> val_loss;
  std::optional<double> val_bits_per_byte;
  // Of preferences or rewards, such as "reward_accuracy" or "reward".
  std::map<std::string, double> val_figures;
  std::optional<double> task_accuracy;
  std::optional<TaskFigures> task;  // With all else that its kind of answer allows.
  // A resume has none of these.
  std::optional<double> val_loss_before;
  std::map<std::string, double> val_figures_before;
  std::optional<double> task_accuracy_before;
  std::optional<TaskFigures> task_before;
};
Json ToJson(const TrainResult& result);

struct ShareCorrect {
  double value = 0;
  std::optional<double> standard_error;  // One question has none.
};

// Those of a loss, those of a task, or both.
struct Figures {
  std::optional<int64_t> tokens;
  std::optional<double> loss;
  std::optional<double> perplexity;
  std::optional<double> bits_per_byte;

  // Of pairs or judged replies. The last two need a reference.
  std::optional<int64_t> judged;
  std::optional<ShareCorrect> likelihood_accuracy;  // By each reply's mean log-probability.
  std::optional<ShareCorrect> reward_accuracy;
  std::optional<double> reward_margin;

  // Of a classifier that predicts a number.
  std::optional<double> mean_absolute_error;
  std::optional<double> root_mean_squared_error;
  std::optional<double> r_squared;

  std::optional<int64_t> questions;
  std::optional<ShareCorrect> accuracy;
  std::optional<ShareCorrect> accuracy_norm;  // Of choices by log-likelihood per character.
  std::optional<TaskFigures> task;            // With all else that its kind of answer allows.
};

struct EvaluateResult : Figures {
  std::optional<Figures> baseline;
  std::vector<AnsweredQuestion> replies;  // A few, each with the baseline's.
};
Json ToJson(const EvaluateResult& result);

struct GeneratedText {
  std::optional<int64_t> index;  // In a file of prompts.
  std::string prompt;  // The text that it continues, or the message that it answers and a newline.
  std::string text;
  std::vector<int32_t> token_ids;
  bool stopped = false;  // At a stop token or text. Otherwise it ran out of room.
};
Json ToJson(const GeneratedText& generated);

struct GenerateResult {
  std::vector<GeneratedText> texts;
};
// An object for a single prompt, and an array for a file of them.
Json ToJson(const GenerateResult& result);

struct PredictResult {
  std::filesystem::path out;
  int64_t rows = 0;
};
Json ToJson(const PredictResult& result);

struct InspectedExample {
  std::vector<int32_t> input_ids;
  std::vector<int32_t> labels;  // -100 where a token is not scored.
  std::optional<std::string> text;
  std::optional<bool> is_chosen;  // Of a reply that is judged, or is one of a pair.
  std::string marked_text;        // If the options have a marking.
  int64_t scored = 0;
};
Json ToJson(const InspectedExample& example);

struct InspectResult {
  std::vector<InspectedExample> shown;
  std::string legend;               // Of their marks.
  std::vector<std::string> shapes;  // What the files were read as.
  std::optional<std::string> chat_template;
  int64_t records = 0;
  int64_t examples = 0;
  bool has_pairs = false;  // Each of those is then shown as two.
  int64_t seq_len = 0;
  int64_t tokens = 0;
  int64_t scored = 0;
  std::vector<int64_t> lengths;  // Of the records, at the percentiles 0, 50, 90, 99 and 100.
  int64_t truncated = 0;
  int64_t dropped = 0;
};
// The examples that are shown.
Json ToJson(const InspectResult& result);

struct ExportResult {
  // How near a model's predictions are to those of the trained one.
  struct Likeness {
    double kl_divergence = 0;
    double top_token_agreement = 0;
  };

  std::filesystem::path out;
  std::optional<std::filesystem::path> modelfile;
  int64_t tokens = 0;                // That were compared.
  std::optional<Likeness> exported;  // An adapter is copied, and so not compared.
  std::optional<Likeness> base;      // Of an adapter's base model.
  std::vector<std::string> warnings;
};
Json ToJson(const ExportResult& result);

struct TrimResult {
  std::filesystem::path out;
  int64_t vocab_size_before = 0;
  int64_t vocab_size = 0;
  int64_t parameters_before = 0;
  int64_t parameters = 0;
};
Json ToJson(const TrimResult& result);

struct CompareResult {
  // An object for each run, with the fields that docs/reference/runs.md lists.
  Json runs;
};
Json ToJson(const CompareResult& result);
// Rows of cells, with a column of headings and one for each run.
std::vector<std::vector<std::string>> ToTable(const CompareResult& result);

struct GradCheckResult {
  struct Tensor {
    std::string name;
    double error = 0;
  };
  struct Check {
    std::string arch;
    std::string check;
    double tolerance = 0;
    std::vector<Tensor> errors;
  };

  bool passed = true;
  std::vector<Check> checks;
};
Json ToJson(const GradCheckResult& result);

struct BenchResult {
  struct Op {
    std::string name;
    int64_t calls = 0;
    double seconds = 0;
    double floor_seconds = 0;
  };

  double tokens_per_second = 0;
  int64_t peak_memory_bytes = 0;
  double fraction_of_peak = 0;
  double peak_flops = 0;
  std::string device;
  int ranks = 1;
  DType dtype = DType::kF32;
  std::vector<Op> ops;  // With `profile`, slowest first.
};
Json ToJson(const BenchResult& result);

}  // namespace lapidary
