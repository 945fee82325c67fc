#include "train/data/labelled_texts.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "train/data/corpus.h"
#include "train/data/prompt_file.h"

namespace lapidary {

LabelledTexts::LabelledTexts(const DataOptions& options, const RunFacts& run) {
  ReadingOptions reading = ReadingOf(options);
  reading.columns.needs_reply = false;
  if (reading.columns.label.empty()) reading.columns.label = run.label_column;
  int64_t index = 0;
  Tally left_out;
  PromptFiles(options.paths, reading).ForEach([&](PromptRow row) {
    if (row.labels) {
      texts_.push_back(std::get<std::string>(std::move(row.prompt)));
      rows_.emplace_back(index, std::move(row.source), std::move(*row.labels));
    } else {
      left_out.Add(row.source);
    }
    ++index;
  });
  Require(!rows_.empty(), "{} has no row with both a text and a label",
          options.paths.front().string());
  left_out.Report("rows left out for having no text or no label");
}

Answers LabelledTexts::Judge(const ClassifierConfig& classifier,
                             std::span<const Classification> results) const {
  const std::set<std::string> known(classifier.labels.begin(), classifier.labels.end());
  Answers answers = {.kind = KindOfAnswers(classifier)};
  Tally unknown;
  for (size_t at = 0; at < rows_.size(); ++at) {
    const auto& [index, source, labels] = rows_[at];
    Require(labels.size() == 1 || classifier.kind == ClassifierKind::kSeveralLabels,
            "{} has {} labels, but the classifier gives one", source, labels.size());
    for (const std::string& label : labels) {
      if (!known.contains(label)) unknown.Add(Format("{} in {}", QuoteName(label), source));
    }
    answers.predictions.push_back(JudgeLabels(classifier, texts_[at], labels, results[at]));
    answers.predictions.back()["index"] = index;
  }
  unknown.Report("labels that the classifier does not have, and so gets wrong");
  return answers;
}

NumberErrors LabelledTexts::Compare(std::span<const Classification> results) const {
  const auto count = static_cast<double>(rows_.size());
  std::vector<double> right;
  DecimalMarks marks;
  double mean = 0;
  for (const auto& [index, source, labels] : rows_) {
    const std::optional<double> number = labels.size() == 1 ? ReadNumber(labels[0]) : std::nullopt;
    if (!number) Fail("{}: the label must be a number, as the classifier gives one", source);
    marks.Add(labels[0], source);
    right.push_back(*number);
    mean += *number / count;
  }
  marks.RequireClear();
  NumberErrors errors;
  double squares = 0;
  double spread = 0;
  for (size_t at = 0; at < right.size(); ++at) {
    const double error = results[at].number.value() - right[at];
    errors.mean_absolute += std::abs(error) / count;
    squares += error * error;
    spread += std::pow(right[at] - mean, 2);
  }
  errors.root_mean_squared = std::sqrt(squares / count);
  if (std::ranges::min(right) < std::ranges::max(right)) errors.r_squared = 1 - squares / spread;
  return errors;
}

}  // namespace lapidary
