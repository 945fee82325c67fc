#include "evals/tasks/task_tables.h"

#include <algorithm>
#include <utility>

#include "util/format.h"
#include "util/utf8.h"

namespace lapidary {
namespace {

constexpr size_t kNameBytes = 60;

std::string ShareCell(double share) { return Format("{:.3f}", share); }

bool IsOfCalls(const TaskFigures& task) { return task.shares.contains("call_accuracy"); }

}  // namespace

TextRows ClassTable(const TaskFigures& task) {
  if (task.classes.empty()) return {};
  std::vector<ClassScore> classes = task.classes;
  std::ranges::stable_sort(classes, {}, &ClassScore::f1);
  TextRows rows = {{IsOfCalls(task) ? "tool" : "class", "precision", "recall", "F1", "examples"}};
  for (const auto& [name, precision, recall, f1, support] : classes) {
    rows.push_back({Shortened(name, kNameBytes), ShareCell(precision), ShareCell(recall),
                    ShareCell(f1), std::to_string(support)});
  }
  return rows;
}

TextRows FieldTable(const TaskFigures& task) {
  if (task.fields.empty()) return {};
  std::vector<std::pair<std::string, Accuracy>> fields(task.fields.begin(), task.fields.end());
  std::ranges::stable_sort(fields, {}, [](const auto& field) { return field.second.value(); });
  TextRows rows = {{IsOfCalls(task) ? "argument" : "field", "right", "count"}};
  for (const auto& [name, field] : fields) {
    rows.push_back(
        {Shortened(name, kNameBytes), ShareCell(field.value()), std::to_string(field.count)});
  }
  return rows;
}

TextRows QuestionTable(const AnsweredQuestion& question) {
  constexpr size_t kTextBytes = 320;
  TextRows rows;
  const auto add = [&](const char* heading, std::string_view text) {
    rows.push_back({heading, Shortened(text, kTextBytes)});
  };
  if (question.index) add("index", std::to_string(*question.index));
  add("prompt", question.prompt);
  add("wanted", question.answer);
  if (question.baseline_reply) add("before", *question.baseline_reply);
  add(question.baseline_reply ? "after" : "reply", question.reply);
  if (question.confidence) add("confidence", ShareCell(*question.confidence));
  return rows;
}

std::string Shortened(std::string_view text, size_t bytes) {
  std::string shown(WholeCharacters(text, bytes));
  if (shown.size() < text.size()) shown += "...";
  std::ranges::replace_if(shown, [](char byte) { return byte == '\n' || byte == '\t'; }, ' ');
  return shown;
}

}  // namespace lapidary
