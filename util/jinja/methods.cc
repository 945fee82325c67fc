#include <algorithm>

#include "util/error.h"
#include "util/jinja/budget.h"
#include "util/jinja/builtins.h"
#include "util/jinja/python_string.h"

namespace lapidary::jinja {
namespace {

std::optional<std::string_view> ViewUnlessNone(const Value& value) {
  return value.is(Type::kNone) ? std::nullopt : std::optional(value.view());
}

Value ListOf(std::vector<Text> texts) {
  std::vector<Value> items;
  items.reserve(texts.size());
  for (Text& text : texts) items.emplace_back(std::move(text));
  return Value::Sequence(std::move(items));
}

bool HasAffix(std::string_view text, const Value& affix, bool at_start) {
  if (affix.is(Type::kTuple)) {
    return std::ranges::any_of(affix.items(),
                               [&](const Value& one) { return HasAffix(text, one, at_start); });
  }
  Budget::Charge(kStepWork + affix.view().size());
  return at_start ? text.starts_with(affix.view()) : text.ends_with(affix.view());
}

// Searches a string for its one argument.
std::optional<Value> CallSearch(std::string_view name, const Text& text,
                                const Arguments& arguments) {
  const auto part = [&] { return arguments.Bind({{"part"}})[0]; };
  if (name == "startswith") return Value::Bool(HasAffix(text.view(), part(), true));
  if (name == "endswith") return Value::Bool(HasAffix(text.view(), part(), false));
  if (name == "count") return Value::Int(std::ssize(Split(text, part().view(), -1)) - 1);
  if (name != "find") return {};
  const size_t found = Find(text.view(), part().view());
  if (found == std::string_view::npos) return Value::Int(-1);
  return Value::Int(std::ssize(CharacterOffsets(text.view().substr(0, found))) - 1);
}

std::optional<Value> CallStringMethod(std::string_view name, const Value& string,
                                      const Arguments& arguments) {
  const Text& text = string.text();
  const auto strip = [&](Side side) {
    return Value(Strip(text, side, ViewUnlessNone(arguments.Bind({{"chars", Value::None()}})[0])));
  };
  if (name == "strip") return strip(Side::kBoth);
  if (name == "lstrip") return strip(Side::kLeft);
  if (name == "rstrip") return strip(Side::kRight);
  if (name == "split") {
    const auto bound = arguments.Bind({{"sep", Value::None()}, {"maxsplit", Value::Int(-1)}});
    return ListOf(Split(text, ViewUnlessNone(bound[0]), bound[1].integer()));
  }
  if (name == "replace") {
    const auto bound = arguments.Bind({{"old"}, {"new"}, {"count", Value::Int(-1)}});
    return Value(Replace(text, bound[0].view(), bound[1].text(), bound[2].integer()));
  }
  if (name == "join") {
    const Value list = arguments.Bind({{"iterable"}})[0].Iterate();
    Text joined;
    for (const Value& item : list.items()) {
      if (&item != list.items().data()) joined.Append(text);
      joined.Append(item.text());
    }
    return Value(std::move(joined));
  }
  if (const std::optional<Value> found = CallSearch(name, text, arguments)) return found;
  if (!arguments.positional.empty() || !arguments.keywords.empty()) return {};
  if (name == "splitlines") return ListOf(SplitLines(text));
  if (name == "lower") return Value(ChangeCase(text, Case::kLower));
  if (name == "upper") return Value(ChangeCase(text, Case::kUpper));
  if (name == "capitalize") return Value(ChangeCase(text, Case::kCapitalize));
  if (name == "title") return Value(ChangeCase(text, Case::kTitle));
  return {};
}

std::optional<Value> CallDictMethod(std::string_view name, const Value& dict,
                                    const Arguments& arguments) {
  if (name == "get") {
    const auto bound = arguments.Bind({{"key"}, {"default", Value::None()}});
    const Value* const found = dict.Find(bound[0]);
    return found != nullptr ? *found : bound[1];
  }
  if (!arguments.positional.empty() || !arguments.keywords.empty()) return {};
  if (name == "keys") return Value::Sequence(dict.keys(), Type::kView);
  if (name == "values") return Value::Sequence(dict.items(), Type::kView);
  if (name != "items") return {};
  std::vector<Value> pairs;
  pairs.reserve(dict.keys().size());
  for (size_t i = 0; i < dict.keys().size(); ++i) {
    pairs.push_back(Value::Sequence({dict.keys()[i], dict.items()[i]}, Type::kTuple));
  }
  return Value::Sequence(std::move(pairs), Type::kView);
}

}  // namespace

Value CallMethod(std::string_view name, const Value& object, const Arguments& arguments) {
  std::optional<Value> result;
  if (object.is(Type::kString)) result = CallStringMethod(name, object, arguments);
  if (object.is(Type::kDict)) result = CallDictMethod(name, object, arguments);
  if (!result) object.Refuse(Format("something on which .{}() is supported", name));
  return *result;
}

}  // namespace lapidary::jinja
