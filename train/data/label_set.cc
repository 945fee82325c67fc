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

bool MayPartThousands(std::string_view number) {
  if (number.starts_with('-')) number.remove_prefix(1);
  const size_t comma = number.find(',');
  return comma >= 1 && comma <= 3 && number.size() == comma + 4 && !number.starts_with('0');
}

}  // namespace

std::optional<double> ReadNumber(std::string_view text) {
  std::string pointed(text);
  std::ranges::replace(pointed, ',', '.');
  float number = 0;  // It must fit the type that a model computes in.
  const char* const end = std::to_address(pointed.end());
  const auto [stop, error] = std::from_chars(pointed.data(), end, number);
  if (error != std::errc() || stop != end || !std::isfinite(number)) return std::nullopt;
  return number;
}

void DecimalMarks::Add(std::string_view number, const std::string& source) {
  const size_t mark = number.find_first_of(".,");
  if (mark == std::string_view::npos) return;
  const bool is_comma = number[mark] == ',';
  std::string& first = is_comma ? first_comma_ : first_point_;
  if (first.empty()) first = Format("{} has {}", source, QuoteName(number));
  has_sure_comma_ = has_sure_comma_ || (is_comma && !MayPartThousands(number));
}

void DecimalMarks::RequireClear() const {
  if (!has_commas()) return;
  Require(first_point_.empty(),
          "{}, but {}, so one of those marks may part thousands: write all the labels as in 1234.5",
          first_comma_, first_point_);
  Require(has_sure_comma_,
          "{}, and no label shows whether its comma parts thousands or decimals: write the labels "
          "as in 1234.5",
          first_comma_);
}

void LabelSet::Add(const Record& record, const std::string& source) {
  if (records_++ == 0) text_column_ = record.text_column;
  if (record.lists_answers && first_list_.empty()) first_list_ = source;
  if (record.repeats_answer && first_repeat_.empty()) first_repeat_ = source;
  for (const std::string& label : record.answers.value()) {
    if (std::ssize(labels_) <= ClassifierConfig::kMaxLabels) labels_.emplace(label, 0);
    if (const std::optional<double> number = ReadNumber(label)) {
      marks_.Add(label, source);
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
          "most labels are numbers to predict, but {}: write that as in 1234.5, empty the cell, or "
          "give "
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
    marks_.RequireClear();
    classifier_.labels = {column};
    Log("labels   a number for each record{}{}",
        marks_.has_commas() ? ", with a decimal comma" : "",
        asked ? "" : Format("; --label-type one takes each value for a class instead"));
    return;
  }
  Require(std::ssize(labels_) <= ClassifierConfig::kMaxLabels,
          "the data has more than the {} labels that a classifier may have",
          ClassifierConfig::kMaxLabels);
  Require(labels_.size() > (kind == ClassifierKind::kOneLabel ? 1 : 0),
          "every record has the same {}, so there is nothing to learn", QuoteName(column));
  const auto is_flag = [](const auto& label) {
    const std::string& name = label.first;
    return name == "0" || name == "1" || name == "false" || name == "true";
  };
  Require(first_repeat_.empty() || !std::ranges::all_of(labels_, is_flag),
          "the labels look like a flag for each class, as in {}: list instead the names or the "
          "numbers of the classes that apply",
          first_repeat_);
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
