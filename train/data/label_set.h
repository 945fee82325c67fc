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

// A finite number that is the whole text.
std::optional<double> ReadNumber(std::string_view text);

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
  std::string first_list_;  // Where the first list of labels is,
  std::string first_word_;  // and the first label that is no number.
  bool has_fraction_ = false;
  double sum_of_squares_ = 0;
  ClassifierConfig classifier_;
};

}  // namespace lapidary
