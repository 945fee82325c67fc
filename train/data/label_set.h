#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "backprop/config.h"

namespace lapidary {

struct Record;

// A finite number that is the whole text, with a decimal point or a decimal comma.
std::optional<double> ReadNumber(std::string_view text);

// Tells from all of a column's numbers whether ReadNumber is right about each.
class DecimalMarks {
 public:
  // `source` names the record.
  void Add(std::string_view number, const std::string& source);
  // Throws if a mark may part thousands instead.
  void RequireClear() const;

  bool has_commas() const { return !first_comma_.empty(); }

 private:
  std::string first_point_;
  std::string first_comma_;
  bool has_sure_comma_ = false;  // As in 3,5 or 0,125, but not in 1,250.
};

// The labels that a classifier's records have, and what kind of classifier they call for.
class LabelSet {
 public:
  // `source` names the record.
  void Add(const Record& record, const std::string& source);
  // After the last Add. `asked` overrides the guess, and `column` names a number.
  void Settle(std::optional<ClassifierKind> asked, const std::string& column);

  // Absent until then.
  const ClassifierConfig& classifier() const { return classifier_; }
  // Where the first record has its text.
  const std::string& text_column() const { return text_column_; }
  // As in Example.
  std::vector<float> AnswerOf(const Record& record) const;
  // The root mean square of the labels, if they are numbers to predict, and otherwise 1.
  double magnitude() const;

 private:
  ClassifierKind Guess() const;

  int64_t records_ = 0;
  std::string text_column_;
  // Each with its number, once settled. One more than a classifier may have is enough to know.
  std::map<std::string, int32_t, std::less<>> labels_;
  std::string first_list_;    // Where the first list of labels is,
  std::string first_word_;    // and the first label that is no number.
  std::string first_repeat_;  // The first list that has a label twice.
  DecimalMarks marks_;
  bool has_fraction_ = false;
  double sum_of_squares_ = 0;
  ClassifierConfig classifier_;
};

}  // namespace lapidary
