#pragma once

#include <optional>
#include <string>

#include "evals/tasks/choice_task.h"
#include "util/io/json.h"

namespace lapidary {

// Whether the record has "prompt" and "choices".
bool IsGeneralChoiceRecord(const OrderedJson& record);
// Whether it has those, or the published form of a benchmark in docs/reference/evaluation.md.
bool IsChoiceRecord(const OrderedJson& record);
bool HasLabel(const OrderedJson& record);

// The published forms get lm-evaluation-harness's prompts. `label` takes the place of the record's.
ChoiceQuestion ParseChoiceRecord(const OrderedJson& record, const std::optional<std::string>& label,
                                 const std::string& source);

}  // namespace lapidary
