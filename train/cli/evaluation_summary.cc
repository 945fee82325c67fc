#include "train/cli/evaluation_summary.h"

#include <algorithm>
#include <span>

#include "evals/tasks/task_tables.h"
#include "train/cli/aligned_table.h"
#include "util/format.h"

namespace lapidary {
namespace {

// A baseline's figure and the change stand beside each.
TextRows FigureTable(const Json& figures) {
  TextRows rows;
  if (figures.contains("baseline")) rows.push_back({"", "before", "after", "change"});
  const auto add = [&](const char* key, const char* heading, int digits) {
    if (!figures.contains(key)) return;
    const auto cell = [&](const Json& model) -> std::string {
      if (!model.contains(key)) return "-";
      const std::string value = Format("{:.{}f}", model[key].get<double>(), digits);
      const Json error = model.value(Format("{}_stderr", key), Json());
      return error.is_null() ? value : Format("{} +- {:.4f}", value, error.get<double>());
    };
    rows.push_back({heading, cell(figures)});
    if (!figures.contains("baseline")) return;
    const Json& before = figures["baseline"];
    rows.back().insert(rows.back().begin() + 1, cell(before));
    if (before.contains(key)) {
      rows.back().push_back(
          Format("{:+.{}f}", figures[key].get<double>() - before[key].get<double>(), digits));
    }
  };
  add("tokens", "tokens", 0);
  add("loss", "loss", 4);
  add("perplexity", "perplexity", 3);
  add("bits_per_byte", "bits per byte", 4);
  add("judged", "judgements", 0);
  add("likelihood_accuracy", "chosen is likelier", 4);
  add("reward_accuracy", "reward accuracy", 4);
  add("reward_margin", "reward margin", 4);
  add("questions", "questions", 0);
  add("mean_absolute_error", "mean absolute error", 4);
  add("root_mean_squared_error", "root mean squared error", 4);
  add("r_squared", "R squared", 4);
  for (const auto& [key, heading] : kTaskShares) add(key, heading, 4);
  return rows;
}

TextRows ConfusionTable(std::span<const Confusion> confusions) {
  constexpr size_t kShown = 10;
  constexpr size_t kLabelBytes = 60;
  if (confusions.empty()) return {};
  TextRows rows = {{"times", "wanted", "mistaken for"}};
  for (const auto& [expected, predicted, count] :
       confusions.first(std::min(confusions.size(), kShown))) {
    rows.push_back({std::to_string(count), Shortened(expected, kLabelBytes),
                    predicted.empty() ? "(nothing)" : Shortened(predicted, kLabelBytes)});
  }
  return rows;
}

std::string ListQuestions(std::string_view title, std::span<const AnsweredQuestion> questions) {
  std::string text = questions.empty() ? "" : Format("\n--- {}\n", title);
  for (const AnsweredQuestion& question : questions)
    text += '\n' + AlignedTable(QuestionTable(question));
  return text;
}

}  // namespace

std::string SummarizeEvaluation(const EvaluateResult& result) {
  std::string text = AlignedTable(FigureTable(ToJson(result)));
  if (const std::optional<TaskFigures>& task = result.task) {
    for (const TextRows& rows :
         {ClassTable(*task), ConfusionTable(task->confusions), FieldTable(*task)}) {
      if (!rows.empty()) text += '\n' + AlignedTable(rows);
    }
    text += ListQuestions("the worst mistakes", task->worst);
  }
  return text + ListQuestions("some replies, before and after", result.replies);
}

}  // namespace lapidary
