#include "train/data/label_set.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "util/error.h"
#include "util/log.h"
#include "util/records/record.h"

namespace lapidary {
namespace {

constexpr int64_t kFewLabels = 20;

}  // namespace

std::optional<double> ReadNumber(std::string_view text) {
  float number = 0;  // It must fit the type that a model computes in.
  const char* const end = std::to_address(text.end());
  const auto [stop, error] = std::from_chars(std::to_address(text.begin()), end, number);
  if (error != std::errc() || stop != end || !std::isfinite(number)) return std::nullopt;
  return number;
}

void LabelSet::Add(const Record& record, const std::string& source) {
  if (records_++ == 0) text_column_ = record.text_column;
  if (record.lists_answers && first_list_.empty()) first_list_ = source;
  for (const std::string& label : record.answers.value()) {
    if (std::ssize(labels_) <= ClassifierConfig::kMaxLabels) labels_.emplace(label, 0);
    if (const std::optional<double> number = ReadNumber(label)) {
      has_fraction_ = has_fraction_ || *number != std::floor(*number);
      sum_of_squares_ += *number * *number;
    } else if (first_word_.empty()) {
      first_word_ = Format("{} has {}", source, QuoteName(label));
    }
  }
}

ClassifierKind LabelSet::Guess() const {
  constexpr int64_t kMostNumberedLabels = 1000;
  if (!first_list_.empty()) return ClassifierKind::kSeveralLabels;
  const int64_t labels = std::ssize(labels_);
  const bool seldom_repeat = labels > kFewLabels && 2 * labels > records_;
  if (first_word_.empty() && (has_fraction_ || seldom_repeat || labels > kMostNumberedLabels))
    return ClassifierKind::kNumber;
  // One "n/a" among measurements must not make each of them a class.
  Require(!has_fraction_ || std::ranges::count_if(labels_,
                                                  [](const auto& label) {
                                                    return ReadNumber(label.first).has_value();
                                                  }) <= std::max(kFewLabels, labels / 2),
          "most labels are numbers to predict, but {}: mend or empty that cell, or give "
          "--label-type one",
          first_word_);
  Require(!seldom_repeat,
          "{} records have {} different labels, so most labels have one example. If they are "
          "numbers, write them as in 1234.5, since {}. "
          "If they are replies, use --response-column. --label-type one trains on them as they are",
          records_, labels, first_word_);
  return ClassifierKind::kOneLabel;
}

void LabelSet::Settle(std::optional<ClassifierKind> asked, const std::string& column) {
  const ClassifierKind kind = classifier_.kind = asked ? *asked : Guess();
  Require(kind == ClassifierKind::kSeveralLabels || first_list_.empty(),
          "{} has a list of labels, which needs --label-type several", first_list_);
  if (kind == ClassifierKind::kNumber) {
    Require(first_word_.empty(), "--label-type number needs numbers such as 1234.5, but {}",
            first_word_);
    classifier_.labels = {column};
    Log("labels   a number for each record{}",
        asked ? "" : "; --label-type one takes each value for a class instead");
    return;
  }
  Require(std::ssize(labels_) <= ClassifierConfig::kMaxLabels,
          "the data has more than the {} labels that a classifier may have",
          ClassifierConfig::kMaxLabels);
  Require(labels_.size() > (kind == ClassifierKind::kOneLabel ? 1 : 0),
          "every record has the same {}, so there is nothing to learn", QuoteName(column));
  std::vector<std::string>& names = classifier_.labels;
  for (const auto& label : labels_) names.push_back(label.first);
  if (first_word_.empty()) std::ranges::stable_sort(names, {}, ReadNumber);
  for (int32_t number = 0; number < std::ssize(names); ++number) labels_[names[number]] = number;
  Log("labels   {} classes, of which each record has {}", names.size(),
      kind == ClassifierKind::kOneLabel ? "one" : "any number");
}

std::vector<float> LabelSet::AnswerOf(const Record& record) const {
  std::vector<float> answer;
  for (const std::string& label : record.answers.value()) {
    answer.push_back(static_cast<float>(classifier_.kind == ClassifierKind::kNumber
                                            ? ReadNumber(label).value()
                                            : labels_.at(label)));
  }
  return answer;
}

double LabelSet::magnitude() const {
  if (classifier_.kind != ClassifierKind::kNumber || sum_of_squares_ == 0) return 1;
  return std::sqrt(sum_of_squares_ / static_cast<double>(records_));
}

}  // namespace lapidary
