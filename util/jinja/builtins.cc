#include "util/jinja/builtins.h"

#include <algorithm>
#include <array>
#include <ctime>
#include <map>

#include "util/error.h"
#include "util/jinja/budget.h"
#include "util/jinja/operators.h"
#include "util/jinja/print.h"

namespace lapidary::jinja {
namespace {

Value Range(const Arguments& arguments) {
  constexpr size_t kLongest = 100'000;  // As in Jinja's sandbox.
  std::vector<Value> bounds =
      arguments.Bind({{"start"}, {"stop", Value::None()}, {"step", Value::Int(1)}});
  if (arguments.positional.size() == 1) bounds = {Value::Int(0), bounds[0], bounds[2]};
  Require(bounds[2].integer() != 0, "the step of a range is zero");
  const int64_t stop = bounds[1].integer();
  std::vector<Value> items;
  for (Value at = bounds[0]; bounds[2].integer() > 0 ? at.integer() < stop : at.integer() > stop;
       at = Calculate("+", at, bounds[2])) {
    Require(items.size() < kLongest, "a range has more than {} items", kLongest);
    Budget::Charge(kStepWork);
    items.push_back(at);
  }
  return Value::Sequence(std::move(items), Type::kView);
}

Value MakeMapping(const Arguments& arguments, Type type) {
  Require(arguments.positional.size() <= 1, "there are too many arguments");
  Value mapping = Value::Mapping({}, {}, type);
  if (!arguments.positional.empty()) {
    const Value& source = arguments.positional[0];
    mapping = Value::Mapping(source.keys(), source.items(), type);
  }
  for (const auto& [name, item] : arguments.keywords) mapping.Set(Value::String(name), item);
  return mapping;
}

// The clock stands still, or the same records would give other tokens on another day, and a resumed
// run would differ from an unbroken one. This is the day that Llama 3 assumes without a clock.
Value FormatDate(const Text& pattern) {
  constexpr std::tm kDate = {
      .tm_mday = 26, .tm_mon = 6, .tm_year = 124, .tm_wday = 5, .tm_yday = 207};
  Text date;
  const std::string_view view = pattern.view();
  for (size_t begin = 0; begin < view.size();) {
    const size_t percent = std::min(view.find('%', begin), view.size());
    date.Append(pattern.Slice(begin, percent));
    if (percent == view.size()) break;
    const std::string field(view.substr(percent, view.substr(percent).starts_with("%-") ? 3 : 2));
    Require(field.size() > 1 && field.find_first_of("aAbBdeFHIjmMpSTyY%", 1) == field.size() - 1,
            "the date format {} is not supported", field);
    std::array<char, 32> buffer{};
    const size_t size = std::strftime(buffer.data(), buffer.size(), field.c_str(), &kDate);
    date.Append(std::string_view(buffer.data(), size));
    begin = percent + field.size();
  }
  return Value(std::move(date));
}

std::optional<bool> TestType(std::string_view name, const Value& value) {
  const bool is_sized = value.is_sequence() || value.is(Type::kString) || value.is(Type::kDict) ||
                        value.is(Type::kUndefined);
  if (name == "defined") return !value.is(Type::kUndefined);
  if (name == "undefined") return value.is(Type::kUndefined);
  if (name == "none") return value.is(Type::kNone);
  if (name == "string") return value.is(Type::kString);
  if (name == "mapping") return value.is(Type::kDict);
  if (name == "iterable") return is_sized || value.is(Type::kIterator);
  if (name == "sequence") return is_sized;
  if (name == "boolean") return value.is(Type::kBool);
  if (name == "true" || name == "false") {
    return value.is(Type::kBool) && value.truth() == (name == "true");
  }
  if (name == "number") return value.is_number();
  if (name == "integer") return value.is(Type::kInt);
  if (name == "float") return value.is(Type::kFloat);
  if (name == "even" || name == "odd") return (value.integer() % 2 == 0) == (name == "even");
  return {};
}

}  // namespace

std::vector<std::optional<Value>> Arguments::Match(
    const std::vector<std::string_view>& names) const {
  Require(positional.size() <= names.size(), "there are too many arguments");
  Budget::Charge(names.size() * (1 + keywords.size()));
  std::vector<std::optional<Value>> values(positional.begin(), positional.end());
  values.resize(names.size());
  for (const auto& [name, value] : keywords) {
    const size_t index = std::ranges::find(names, name) - names.begin();
    Require(index < names.size() && !values[index], "the argument '{}' is not expected", name);
    values[index] = value;
  }
  return values;
}

std::vector<Value> Arguments::Bind(std::initializer_list<Parameter> parameters) const {
  std::vector<std::string_view> names;
  for (const Parameter& parameter : parameters) names.push_back(parameter.name);
  const std::vector<std::optional<Value>> given = Match(names);
  std::vector<Value> values;
  for (const Parameter& parameter : parameters) {
    const std::optional<Value>& value = given[values.size()];
    Require(value || parameter.otherwise, "the argument '{}' is missing", parameter.name);
    values.push_back(value ? *value : *parameter.otherwise);
  }
  return values;
}

bool IsGlobalFunction(std::string_view name) {
  return name == "range" || name == "dict" || name == "namespace" || name == "raise_exception" ||
         name == "strftime_now" || name == "cycler" || name == "joiner" || name == "lipsum";
}

Value CallGlobalFunction(std::string_view name, const Arguments& arguments) {
  if (name == "range") return Range(arguments);
  if (name == "dict") return MakeMapping(arguments, Type::kDict);
  if (name == "namespace") return MakeMapping(arguments, Type::kNamespace);
  if (name == "strftime_now") return FormatDate(arguments.Bind({{"format"}})[0].text());
  Require(name == "raise_exception", "calling {}() in this way is not supported", name);
  Fail("{}", ToText(arguments.Bind({{"message"}})[0]).view());
}

bool ApplyTest(std::string_view name, const Value& value, const Arguments& arguments) {
  if (const std::optional<bool> result = TestType(name, value)) {
    arguments.Match({});
    return *result;
  }
  static const std::map<std::string_view, std::string_view> comparisons = {
      {"==", "=="}, {"eq", "=="},         {"equalto", "=="}, {"!=", "!="},
      {"ne", "!="}, {"<", "<"},           {"lt", "<"},       {"lessthan", "<"},
      {"<=", "<="}, {"le", "<="},         {">", ">"},        {"gt", ">"},
      {">=", ">="}, {"greaterthan", ">"}, {"ge", ">="},      {"in", "in"}};
  const auto comparison = comparisons.find(name);
  Require(comparison != comparisons.end() || name == "divisibleby",
          "the test '{}' is not supported", name);
  const Value other = arguments.Bind({{"other"}})[0];
  return comparison != comparisons.end() ? Compare(comparison->second, value, other)
                                         : !Calculate("%", value, other).truth();
}

}  // namespace lapidary::jinja
