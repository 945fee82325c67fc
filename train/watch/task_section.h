#pragma once

#include <cstdint>
#include <string>

#include "evals/tasks/task_figures.h"

namespace lapidary {

// The part of a report on the task at that step: its figures beside those `before` training, the
// confusions as a picture, and the tables by class and by field. It names the right answers' labels
// and fields, but quotes no prompt or reply unless it `shows_examples`.
std::string TaskSection(int64_t step, const TaskFigures& task, const Json& before,
                        bool shows_examples);

}  // namespace lapidary
