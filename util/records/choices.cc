#include "util/records/choices.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "util/format.h"
#include "util/io/json_values.h"
#include "util/utf8.h"

namespace lapidary {
namespace {

constexpr size_t kLetters = 26;

std::string TextOf(const OrderedJson& value) {
  return value.is_string() ? value.get<std::string>() : value.dump();
}

// Empty unless it is a list of texts or numbers.
std::vector<std::string> TextsOf(const OrderedJson& list) {
  std::vector<std::string> texts;
  if (!list.is_array()) return texts;
  for (const OrderedJson& item : list) {
    if (item.is_structured() || item.is_null()) return {};
    texts.push_back(TextOf(item));
  }
  return texts;
}

}  // namespace

std::optional<LetteredChoices> LetteredChoices::Read(const OrderedJson& value) {
  const OrderedJson list = value.is_string() ? ParseIfStructured(value) : value;
  LetteredChoices choices;
  choices.is_in_table = value.is_string();
  choices.texts = TextsOf(list.contains("text") ? list.at("text") : list);
  if (list.contains("label")) choices.labels = TextsOf(list.at("label"));
  if (choices.texts.size() < 2 || choices.texts.size() > kLetters ||
      choices.labels.size() > choices.texts.size()) {
    return std::nullopt;
  }
  return choices;
}

std::string LetteredChoices::After(std::string_view question) const {
  std::string text(Trimmed(question));
  for (int64_t index = 0; index < std::ssize(texts); ++index)
    text += Format("\n{}. {}", Letter(index), texts[index]);
  return text + "\nAnswer:";
}

std::optional<int64_t> LetteredChoices::Find(const OrderedJson& answer) const {
  const std::string text(Trimmed(TextOf(answer)));
  if (const auto labelled = FindChoiceName(text, labels)) return labelled;
  for (int64_t index = 0; index < std::ssize(texts); ++index) {
    if (text == Letter(index)) return index;
  }
  const std::optional<int64_t> counted = ReadChoiceNumber(text, std::ssize(texts));
  const std::optional<int64_t> named = FindChoiceName(text, texts);
  return named && (!counted || (answer.is_string() && !is_in_table)) ? named : counted;
}

std::optional<int64_t> ReadChoiceNumber(std::string_view text, int64_t choices) {
  double number = -1;  // A data frame may have saved 1 as 1.0.
  const bool is_number = std::from_chars(text.begin(), text.end(), number).ptr == text.end();
  const bool counts =
      number >= 0 && number < static_cast<double>(choices) && number == std::floor(number);
  return is_number && counts ? std::optional(static_cast<int64_t>(number)) : std::nullopt;
}

std::optional<int64_t> FindChoiceName(std::string_view text,
                                      const std::vector<std::string>& names) {
  const auto found = std::ranges::find(names, Trimmed(text), Trimmed);
  return found == names.end() ? std::nullopt : std::optional(found - names.begin());
}

}  // namespace lapidary
