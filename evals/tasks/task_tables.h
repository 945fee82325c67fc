#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "evals/tasks/task_figures.h"

// A task's details as rows of cells, for a terminal or a page. The first row has the headings, and
// there are no rows if there is nothing to show.
namespace lapidary {

using TextRows = std::vector<std::vector<std::string>>;

// Both have the weakest first.
TextRows ClassTable(const TaskFigures& task);
TextRows FieldTable(const TaskFigures& task);

// A heading and a text in each row, and no row of headings.
TextRows QuestionTable(const AnsweredQuestion& question);

// On one line, and cut short with "..." after about so many bytes.
std::string Shortened(std::string_view text, size_t bytes);

}  // namespace lapidary
