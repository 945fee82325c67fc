#include "util/option_table.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <ranges>

#include "util/error.h"
#include "util/job.h"

namespace lapidary {
namespace {

// The fewest characters to insert, remove, replace or swap with a neighbour.
size_t EditDistance(std::string_view from, std::string_view to) {
  std::vector<std::vector<size_t>> cost(from.size() + 1, std::vector<size_t>(to.size() + 1));
  std::iota(cost[0].begin(), cost[0].end(), 0);
  for (size_t i = 1; i <= from.size(); ++i) {
    cost[i][0] = i;
    for (size_t j = 1; j <= to.size(); ++j) {
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1,
                             cost[i - 1][j - 1] + (from[i - 1] == to[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1])
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
    }
  }
  return cost.back().back();
}

std::string TextOf(const OptionValue& value) {
  if (const auto* flag = std::get_if<bool>(&value)) return *flag ? "true" : "false";
  if (const auto* integer = std::get_if<int64_t>(&value)) return Format("{}", *integer);
  if (const auto* real = std::get_if<double>(&value)) return Format("{}", *real);
  if (const auto* text = std::get_if<std::string>(&value)) return *text;
  return "a list";
}

// The value in the form that the option stores, if the option accepts it.
std::optional<OptionValue> Accepted(const Option& option, const OptionValue& value) {
  const auto if_so = [](bool condition, const OptionValue& stored) {
    return condition ? std::optional(stored) : std::nullopt;
  };
  const auto is_within = [&](double number) {
    return number >= option.range.min && number <= option.range.max;
  };
  const auto* const text = std::get_if<std::string>(&value);
  const auto* const integer = std::get_if<int64_t>(&value);
  const auto* const real = std::get_if<double>(&value);
  if (!option.choices.empty()) {
    std::string word = TextOf(value);
    if (std::ranges::count(option.choices, word) > 0) return word;
    if (const auto dtype = ParseDType(word); dtype && option.names_dtypes) word = Name(*dtype);
    return if_so(std::ranges::count(option.choices, word) > 0, word);
  }
  switch (option.kind) {
    case Option::Kind::kFlag:
      return if_so(std::holds_alternative<bool>(value), value);
    case Option::Kind::kInteger:
      return if_so(integer != nullptr && is_within(static_cast<double>(*integer)), value);
    case Option::Kind::kReal:
      if (integer != nullptr) return Accepted(option, static_cast<double>(*integer));
      return if_so(real != nullptr && is_within(*real), value);
    case Option::Kind::kText:
      return if_so(text != nullptr, value);
    case Option::Kind::kList:
      if (text != nullptr) return std::vector{*text};
      return if_so(std::holds_alternative<std::vector<std::string>>(value), value);
  }
  return std::nullopt;
}

OptionValue Checked(const Option& option, const OptionValue& value) {
  const std::optional<OptionValue> accepted = Accepted(option, value);
  if (accepted) return *accepted;
  Fail<UsageError>(
      "{} must be {}, not {}", SpellOption(option.key), option.Wanted(),
      std::holds_alternative<std::string>(value) ? QuoteName(TextOf(value)) : TextOf(value));
}

}  // namespace

std::optional<DType> ParseDType(std::string_view name) {
  constexpr auto kOtherNames = std::to_array<std::pair<std::string_view, DType>>({
      {"f32", DType::kF32},
      {"float32", DType::kF32},
      {"f16", DType::kF16},
      {"float16", DType::kF16},
      {"bfloat16", DType::kBF16},
      {"int8", DType::kQ8_0},
  });
  for (const auto& [other, dtype] : kOtherNames) {
    if (name == other) return dtype;
  }
  for (uint8_t index = 0; Name(DType{index}) != "unknown"; ++index) {
    if (name == Name(DType{index})) return DType{index};
  }
  return std::nullopt;
}

std::optional<std::string> NearestWord(std::string_view word, std::span<const std::string> words) {
  constexpr size_t kShortestPart = 4;
  const auto distance = [&](const std::string& other) { return EditDistance(word, other); };
  const auto nearest = std::ranges::min_element(words, {}, distance);
  if (nearest != words.end() && distance(*nearest) <= (word.size() + 1) / 4) return *nearest;
  for (const std::string& other : words) {
    if (other.size() + 1 >= kShortestPart && word.starts_with(other)) return other;
    if (std::min(word.size(), other.size()) < kShortestPart) continue;
    if (other.find(word) != std::string::npos || word.ends_with(other)) return other;
  }
  return std::nullopt;
}

void Option::Set(const OptionValue& value) const {
  if (value != OptionValue()) store(Checked(*this, value));
}

bool Option::IsGiven() const {
  const OptionValue value = get();
  return value != OptionValue() && value != OptionValue(false);
}

std::string Option::Usage() const {
  std::string usage = takes;
  for (const std::string& word : choices) usage += (usage.empty() ? "" : "|") + word;
  if (kind == Kind::kInteger) return "N";
  if (kind == Kind::kReal) return "X";
  return kind == Kind::kList ? usage + " ..." : usage;
}

std::string Option::Wanted() const {
  if (!choices.empty()) return "one of " + Usage();
  if (kind == Kind::kFlag) return "true or false";
  if (kind == Kind::kText) return "a text";
  if (kind == Kind::kList) return "a list of texts";
  const auto show = [](double bound) {
    return bound == std::floor(bound) ? Format("{:.0f}", bound) : Format("{}", bound);
  };
  return Format("a {}number from {} {}", kind == Kind::kInteger ? "whole " : "", show(range.min),
                std::isinf(range.max) ? "up" : "to " + show(range.max));
}

std::string Option::Description() const {
  std::string text = WithOptionsSpelt(help);
  if (is_required) return text + ". Required";
  if (default_value == OptionValue() || kind == Kind::kFlag) return text;
  return Format("{}. Default: {}", text, TextOf(default_value));
}

Option& OptionTable::Append(std::string key, Option::Kind kind, std::string help,
                            OptionRules rules) {
  Require(Find(key) == nullptr, "the option {} is declared twice", key);
  Option& option = options_.emplace_back(Option{std::move(rules)});
  option.key = std::move(key);
  option.group = group_;
  option.help = std::move(help);
  option.kind = kind;
  return option;
}

void OptionTable::Ignore(std::string key) {
  Option& option = Append(std::move(key), Option::Kind::kText, "", {});
  option.get = [] { return OptionValue(); };
  option.store = [](const OptionValue& /*value*/) {};
}

std::vector<const Option*> OptionTable::Listed() const {
  std::vector<const Option*> listed;
  for (const Option& option : options_) {
    if (option.help.empty()) continue;
    const auto backwards = listed | std::views::reverse;
    const auto last = std::ranges::find(backwards, option.group, &Option::group);
    listed.insert(last == backwards.end() ? listed.end() : last.base(), &option);
  }
  return listed;
}

const Option* OptionTable::Find(std::string_view key) const {
  const auto found = std::ranges::find(options_, key, &Option::key);
  return found == options_.end() ? nullptr : &*found;
}

std::optional<std::string> OptionTable::Suggest(std::string_view key) const {
  std::vector<std::string> keys;
  for (const Option* option : Listed()) keys.push_back(option->key);
  std::optional<std::string> meant = NearestWord(key, keys);
  // The help may have the words that other programs use, as that of lr has "learning rate".
  std::string words(key);
  std::ranges::replace(words, '_', ' ');
  for (const Option& option : options_) {
    if (!meant && words != key && option.help.find(words) != std::string::npos) meant = option.key;
  }
  return meant ? std::optional(Format("did you mean {}?", SpellOption(*meant))) : std::nullopt;
}

void OptionTable::Validate() const {
  for (const Option& option : options_) {
    if (!option.IsGiven()) {
      Require<UsageError>(!option.is_required, "{} is required", SpellOption(option.key));
      continue;
    }
    Checked(option, option.get());
    for (const std::string& key : option.excludes) {
      const Option* const other = Find(key);
      Require<UsageError>(other == nullptr || !other->IsGiven(),
                          "{} and {} exclude each other: leave one out", SpellOption(option.key),
                          SpellOption(key));
    }
  }
}

}  // namespace lapidary
