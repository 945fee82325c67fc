#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>

#include "util/error.h"
#include "util/jinja/budget.h"
#include "util/jinja/builtins.h"
#include "util/jinja/operators.h"
#include "util/jinja/print.h"
#include "util/jinja/python_string.h"

namespace lapidary::jinja {
namespace {

// Follows a path such as "function.name". A path of none leads to the item itself. Unless it is
// none, `otherwise` stands in for each step that is undefined.
Value Follow(Value item, const Value& path, const Value& otherwise = Value::None()) {
  Budget::Charge(kStepWork);
  if (path.is(Type::kNone)) return item;
  const auto get = [&](const Value& key) {
    const Value found = GetItem(item, key);
    return found.is(Type::kUndefined) && !otherwise.is(Type::kNone) ? otherwise : found;
  };
  if (!path.is(Type::kString)) return get(path);
  for (const Text& step : Split(path.text(), ".", -1)) {
    const std::string_view name = step.view();
    int64_t index = 0;
    const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), index);
    const bool is_index = error == std::errc() && end == name.data() + name.size() && index >= 0;
    item = get(is_index ? Value::Int(index) : Value(step));
  }
  return item;
}

Value SortKey(const Value& item, const Value& path, const Value& case_sensitive) {
  const Value key = Follow(item, path);
  return key.is(Type::kString) && !case_sensitive.truth()
             ? Value(ChangeCase(key.text(), Case::kLower))
             : key;
}

// A string, or that many spaces.
Text Indentation(const Value& width) {
  return width.is(Type::kString) ? width.text() : Calculate("*", Value::String(" "), width).text();
}

// The items of `value`, where anything false has none, as `map` and `select` see it.
Value ItemsUnlessFalse(const Value& value) {
  return value.truth() ? value.Iterate() : Value::Sequence({});
}

Value TakeFirst(Arguments& arguments) {
  Require(!arguments.positional.empty(), "an argument is missing");
  Value first = arguments.positional.front();
  arguments.positional.erase(arguments.positional.begin());
  return first;
}

Value Default(const Value& value, const Arguments& arguments) {
  const auto bound =
      arguments.Bind({{"default_value", Value::String("")}, {"boolean", Value::Bool(false)}});
  return value.is(Type::kUndefined) || (bound[1].truth() && !value.truth()) ? bound[0] : value;
}

Value Trim(const Value& value, const Arguments& arguments) {
  return CallMethod("strip", Value(ToText(value)), arguments);
}

Value ReplaceFilter(const Value& value, const Arguments& arguments) {
  const auto bound = arguments.Bind({{"old"}, {"new"}, {"count", Value::Int(-1)}});
  return Value(
      Replace(ToText(value), ToText(bound[0]).view(), ToText(bound[1]), bound[2].integer()));
}

Value Indent(const Value& value, const Arguments& arguments) {
  const auto bound = arguments.Bind(
      {{"width", Value::Int(4)}, {"first", Value::Bool(false)}, {"blank", Value::Bool(false)}});
  const Text indentation = Indentation(bound[0]);
  const std::vector<Text> lines = SplitLines(Text(value.text()).Append("\n"));
  Text result = bound[1].truth() ? indentation : Text();
  result.Append(lines[0]);
  for (size_t i = 1; i < lines.size(); ++i) {
    result.Append("\n");
    if (lines[i].size() > 0 || bound[2].truth()) result.Append(indentation);
    result.Append(lines[i]);
  }
  return Value(std::move(result));
}

Value Json(const Value& value, const Arguments& arguments) {
  const auto bound = arguments.Bind({{"ensure_ascii", Value::Bool(false)},
                                     {"indent", Value::None()},
                                     {"separators", Value::None()},
                                     {"sort_keys", Value::Bool(false)}});
  JsonStyle style{.ensure_ascii = bound[0].truth(), .sort_keys = bound[3].truth()};
  if (!bound[1].is(Type::kNone)) {
    style.indent = Indentation(bound[1]);
    style.item_separator = Text(",");
  }
  if (!bound[2].is(Type::kNone)) {
    const Value separators = bound[2].Iterate();
    Require(separators.Length() == 2, "tojson takes two separators");
    style.item_separator = separators.items()[0].text();
    style.key_separator = separators.items()[1].text();
  }
  return Value(ToJson(value, style));
}

Value Join(const Value& value, const Arguments& arguments) {
  const auto bound = arguments.Bind({{"d", Value::String("")}, {"attribute", Value::None()}});
  const Value list = value.Iterate();
  Text joined;
  for (const Value& item : list.items()) {
    if (&item != list.items().data()) Print(bound[0], joined);
    Print(Follow(item, bound[1]), joined);
  }
  return Value(std::move(joined));
}

Value Map(const Value& value, const Arguments& arguments) {
  std::vector<Value> items = ItemsUnlessFalse(value).items();
  if (arguments.positional.empty()) {
    const auto bound = arguments.Bind({{"attribute"}, {"default", Value::None()}});
    for (Value& item : items) item = Follow(item, bound[0], bound[1]);
  } else {
    Arguments rest = arguments;
    const Value filter = TakeFirst(rest);
    for (Value& item : items) item = ApplyFilter(filter.view(), item, rest);
  }
  return Value::Sequence(std::move(items), Type::kIterator);
}

template <bool kWanted, bool kByAttribute>
Value Select(const Value& value, const Arguments& arguments) {
  Arguments rest = arguments;
  const Value path = kByAttribute ? TakeFirst(rest) : Value::None();
  const Value test = rest.positional.empty() ? Value::None() : TakeFirst(rest);
  std::vector<Value> items = ItemsUnlessFalse(value).items();
  std::erase_if(items, [&](const Value& item) {
    const Value tested = Follow(item, path);
    return (test.truth() ? ApplyTest(test.view(), tested, rest) : tested.truth()) != kWanted;
  });
  return Value::Sequence(std::move(items), Type::kIterator);
}

Value Sort(const Value& value, const Arguments& arguments) {
  const auto bound = arguments.Bind({{"reverse", Value::Bool(false)},
                                     {"case_sensitive", Value::Bool(false)},
                                     {"attribute", Value::None()}});
  std::vector<Value> items = value.Iterate().items();
  const auto order = [](const Value& left, const Value& right) { return Less(left, right); };
  std::multimap<Value, Value, decltype(order)> sorted;  // Stable, and safe with any order.
  if (bound[0].truth()) std::ranges::reverse(items);
  for (const Value& item : items) {
    // As a list, so that equal keys need have no order.
    sorted.emplace(Value::Sequence({SortKey(item, bound[2], bound[1])}), item);
  }
  items.clear();
  for (const auto& [key, item] : sorted) items.push_back(item);
  if (bound[0].truth()) std::ranges::reverse(items);
  return Value::Sequence(std::move(items));
}

Value SortDict(const Value& value, const Arguments& arguments) {
  const auto bound = arguments.Bind({{"case_sensitive", Value::Bool(false)},
                                     {"by", Value::String("key")},
                                     {"reverse", Value::Bool(false)}});
  Require(bound[1].view() == "key" || bound[1].view() == "value", "dictsort is by key or value");
  return Sort(CallMethod("items", value, {}),
              {{bound[2], bound[0], Value::Int(bound[1].view() == "key" ? 0 : 1)}});
}

Value Unique(const Value& value, const Arguments& arguments) {
  const auto bound =
      arguments.Bind({{"case_sensitive", Value::Bool(false)}, {"attribute", Value::None()}});
  const Value list = value.Iterate();
  const Value firsts = Value::Mapping({}, {});
  for (const Value& item : list.items()) {
    const Value key = SortKey(item, bound[1], bound[0]);
    if (firsts.Find(key) == nullptr) firsts.Set(key, item);
  }
  return Value::Sequence(firsts.items(), Type::kIterator);
}

Value ToInteger(const Value& value) {
  if (value.is_integer()) return Value::Int(value.integer());
  if (value.is(Type::kString)) {
    const std::string_view digits = Strip(value.view(), Side::kBoth);
    Budget::Charge(digits.size());
    int64_t number = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
    Require(error == std::errc() && end == digits.data() + digits.size(),
            "`int` of a string that is not an integer is not supported");
    return Value::Int(number);
  }
  Require(std::abs(value.real()) < 0x1p63, "integers of more than 64 bits are not supported");
  return Value::Int(static_cast<int64_t>(value.real()));
}

Value Reverse(const Value& value) {
  const auto backwards = [](const Value& sequence) {
    return GetSlice(sequence, Value::None(), Value::None(), Value::Int(-1));
  };
  if (value.is(Type::kString)) return backwards(value);
  return Value::Sequence(backwards(value.Iterate()).items(),
                         value.is(Type::kIterator) ? Type::kList : Type::kIterator);
}

std::optional<Value> ApplyPlainFilter(std::string_view name, const Value& value) {
  if (name == "length" || name == "count") return Value::Int(value.Length());
  if (name == "string") return Value(ToText(value));
  if (name == "safe") return Value(ToText(value)).Safe();
  if (name == "list") return value.Iterate();
  if (name == "first") return GetItem(value.Iterate(), Value::Int(0));
  if (name == "last" && !value.is(Type::kIterator)) return GetItem(value.Iterate(), Value::Int(-1));
  if (name == "min") return GetItem(Sort(value, {}), Value::Int(0));
  if (name == "max") return GetItem(Sort(value, {{Value::Bool(true)}}), Value::Int(0));
  if (name == "reverse") return Reverse(value);
  if (name == "int") return ToInteger(value);
  if (name == "float") return Value::Float(value.real());
  if (name == "lower") return Value(ChangeCase(ToText(value), Case::kLower));
  if (name == "upper") return Value(ChangeCase(ToText(value), Case::kUpper));
  if (name == "capitalize") return Value(ChangeCase(ToText(value), Case::kCapitalize));
  if (name == "title") return Value(ChangeCase(ToText(value), Case::kTitleFilter));
  if (name != "items") return {};
  if (value.is(Type::kUndefined)) return Value::Sequence({}, Type::kIterator);
  return Value::Sequence(CallMethod("items", value, {}).items(), Type::kIterator);
}

}  // namespace

Value ApplyFilter(std::string_view name, const Value& value, const Arguments& arguments) {
  static const std::map<std::string_view, Value (*)(const Value&, const Arguments&)> filters = {
      {"d", Default},
      {"default", Default},
      {"dictsort", SortDict},
      {"indent", Indent},
      {"join", Join},
      {"map", Map},
      {"reject", Select<false, false>},
      {"rejectattr", Select<false, true>},
      {"replace", ReplaceFilter},
      {"select", Select<true, false>},
      {"selectattr", Select<true, true>},
      {"sort", Sort},
      {"tojson", Json},
      {"trim", Trim},
      {"unique", Unique}};
  // `map` can name itself, once for each argument.
  Require(arguments.positional.size() <= 8, "there are too many arguments");
  Budget::Charge(kStepWork);
  if (const auto filter = filters.find(name); filter != filters.end()) {
    return filter->second(value, arguments);
  }
  const std::optional<Value> result = ApplyPlainFilter(name, value);
  Require(result.has_value(), "the filter '{}' is not supported", name);
  arguments.Match({});
  return *result;
}

}  // namespace lapidary::jinja
