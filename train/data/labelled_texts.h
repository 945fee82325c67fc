#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "evals/run_facts.h"
#include "evals/tasks/classifier_answers.h"
#include "train/option_groups.h"

namespace lapidary {

struct NumberErrors {
  double mean_absolute = 0;
  double root_mean_squared = 0;
  // The share of the right numbers' variance that is explained, if they have any.
  std::optional<double> r_squared;
};

// The texts on which a classifier is measured, with their right answers.
class LabelledTexts {
 public:
  // The label column is the run's, unless the options name one.
  LabelledTexts(const DataOptions& options, const RunFacts& run);

  const std::vector<std::string>& texts() const { return texts_; }
  // Each takes a result for every text.
  Answers Judge(const ClassifierConfig& classifier, std::span<const Classification> results) const;
  NumberErrors Compare(std::span<const Classification> results) const;

 private:
  struct Row {
    int64_t index = 0;  // Among all the rows, blank or not.
    std::string source;
    std::vector<std::string> labels;
  };

  std::vector<std::string> texts_;
  std::vector<Row> rows_;
};

}  // namespace lapidary
