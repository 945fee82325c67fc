#pragma once

#include <filesystem>

#include "evals/tasks/answers.h"

namespace lapidary {

// Throws unless predictions can be written there. Earlier ones may be replaced, but a slip must not
// cost the user a file of data.
void CheckPredictionFile(const std::filesystem::path& path);

// A row for each question, in the format that the name asks for. `baseline` may be null.
void WritePredictions(const std::filesystem::path& path, const Answers& answers,
                      const Answers* baseline);

}  // namespace lapidary
