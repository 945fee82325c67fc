#include "train/watch/task_section.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <span>

#include "evals/tasks/task_tables.h"
#include "train/watch/html.h"
#include "util/format.h"

namespace lapidary {
namespace {

TextRows ShareTable(int64_t step, const TaskFigures& task, const Json& before) {
  TextRows rows = {{"", "before training", Format("at step {}", step)}};
  for (const auto& [key, heading] : kTaskShares) {
    if (!task.shares.contains(key)) continue;
    const Json earlier = before.value(Format("task_{}", key), Json());
    rows.push_back({heading, earlier.is_number() ? Format("{:.4f}", earlier.get<double>()) : "-",
                    Format("{:.4f}", task.shares.at(key))});
  }
  return rows;
}

// All of them if they fit, and otherwise those of the commonest confusions.
std::vector<ClassScore> ClassesToDraw(const TaskFigures& task) {
  constexpr size_t kMostDrawn = 24;
  std::vector<ClassScore> classes = task.classes;
  if (classes.size() <= kMostDrawn) return classes;
  std::set<std::string> names;
  for (const Confusion& confusion : task.confusions) {
    for (const std::string* name : {&confusion.expected, &confusion.predicted}) {
      if (names.size() < kMostDrawn && std::ranges::count(classes, *name, &ClassScore::name) > 0)
        names.insert(*name);
    }
  }
  std::erase_if(classes, [&](const ClassScore& score) { return !names.contains(score.name); });
  return classes;
}

// A row for each right answer, and a column for each prediction. A last column takes any that have
// no other. A cell is the darker the greater its share of the row.
std::string DrawConfusions(const TaskFigures& task) {
  constexpr size_t kCell = 28;
  constexpr size_t kLabelBytes = 28;
  const std::vector<ClassScore> classes = ClassesToDraw(task);
  const size_t count = classes.size();
  if (count == 0) return "";
  const auto place_of = [&](const std::string& name) -> size_t {
    return std::ranges::find(classes, name, &ClassScore::name) - classes.begin();
  };
  std::vector counts(count + 1, std::vector<int64_t>(count + 1));
  for (size_t row = 0; row < count; ++row) counts[row][row] = classes[row].support;
  for (const auto& [expected, predicted, times] : task.confusions) {
    const size_t row = place_of(expected);
    counts[row][row] -= times;
    counts[row][place_of(predicted)] += times;
  }

  std::vector<std::string> names;
  names.reserve(count + 1);
  for (const ClassScore& score : classes) names.push_back(Shortened(score.name, kLabelBytes));
  if (std::ranges::any_of(std::span(counts).first(count),
                          [](const auto& row) { return row.back() > 0; }))
    names.emplace_back("(other)");
  // A byte of a name is about 6 pixels wide, and the columns' names lean at 45 degrees.
  const size_t longest = std::ranges::max(names, {}, std::ranges::size).size();
  const size_t left_margin = 6 * longest + 22;
  const size_t top_margin = 4 * longest + 30;

  std::string svg =
      Format(R"(<svg class="matrix" viewBox="0 0 {0} {1}" style="max-width: {0}px" role="img">)",
             left_margin + names.size() * kCell + top_margin, top_margin + count * kCell);
  for (size_t place = 0; place < names.size(); ++place) {
    const std::string name = Escaped(names[place]);
    const size_t middle = place * kCell + kCell / 2;
    svg += Format(R"svg(<text transform="translate({} {}) rotate(-45)">{}</text>)svg",
                  left_margin + middle, top_margin - 6, name);
    if (place == count) break;
    svg += Format(R"(<text x="{}" y="{}" dy="4" text-anchor="end">{}</text>)", left_margin - 6,
                  top_margin + middle, name);
  }
  for (size_t row = 0; row < count; ++row) {
    for (size_t column = 0; column < names.size(); ++column) {
      const int64_t times = counts[row][column];
      const double share = static_cast<double>(times) / static_cast<double>(classes[row].support);
      const size_t left = left_margin + column * kCell;
      const size_t top = top_margin + row * kCell;
      // The root keeps a rare mistake visible.
      svg += Format(
          R"(<rect class="{0}" x="{1}" y="{2}" width="{3}" height="{3}" opacity="{4:.2f}"/>)",
          LineClass(row == column ? 0 : 1), left, top, kCell - 1, 0.05 + 0.7 * std::sqrt(share));
      if (times == 0) continue;
      svg += Format(R"(<text x="{}" y="{}" dy="4" text-anchor="middle">{}</text>)",
                    left + kCell / 2, top + kCell / 2, times);
    }
  }
  return Format(
      "<h3>Confusions</h3>\n<p>Each row is a right answer, and each column a prediction.{}</p>\n"
      "{}</svg>\n",
      count < task.classes.size()
          ? Format(" These are the {} most confused of {} classes.", count, task.classes.size())
          : "",
      svg);
}

}  // namespace

std::string TaskSection(int64_t step, const TaskFigures& task, const Json& before,
                        bool shows_examples) {
  std::string html =
      Format("<h2>Task, on {} questions</h2>\n{}{}", task.count,
             HtmlTableOfFigures(ShareTable(step, task, before)), DrawConfusions(task));
  for (const TextRows& rows : {ClassTable(task), FieldTable(task)}) {
    if (!rows.empty()) html += Format("<h3>By {}</h3>\n{}", rows[0][0], HtmlTableOfFigures(rows));
  }
  if (!shows_examples || task.worst.empty()) return html;
  html += "<h3>The worst mistakes</h3>\n";
  for (const AnsweredQuestion& question : task.worst)
    html += HtmlTable(QuestionTable(question)) + "<br>\n";
  return html;
}

}  // namespace lapidary
