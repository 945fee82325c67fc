#include "util/jinja/operators.h"

#include <algorithm>
#include <array>
#include <limits>
#include <optional>

#include "util/error.h"
#include "util/jinja/budget.h"
#include "util/jinja/print.h"
#include "util/jinja/python_string.h"

namespace lapidary::jinja {
namespace {

bool IsListOrTuple(const Value& value) { return value.is(Type::kList) || value.is(Type::kTuple); }

Text EscapedUnlessSafe(const Value& string) {
  if (string.is_safe()) return string.text();
  return string.text().Rewritten([](int32_t code_point, size_t, std::string& out) {
    constexpr std::array kEntities = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    const size_t found = std::u32string_view(U"&<>'\"").find(code_point);
    if (found < kEntities.size()) {
      out += kEntities[found];
    } else {
      AppendCharacter(code_point, out);
    }
  });
}

Value Concatenate(const Value& left, const Value& right) {
  if (left.is_safe() || right.is_safe()) {
    return Value(EscapedUnlessSafe(left).Append(EscapedUnlessSafe(right))).Safe();
  }
  if (left.is(Type::kString)) {
    Text sum = ToText(left);
    sum.Append(right.text());
    return Value(std::move(sum));
  }
  if (left.type() != right.type()) right.Refuse("a sequence of the same type");
  std::vector<Value> items = left.items();
  items.insert(items.end(), right.items().begin(), right.items().end());
  return Value::Sequence(std::move(items), left.type());
}

Value Repeat(const Value& value, int64_t count) {
  if (value.is(Type::kString)) {
    Text text;
    for (; count > 0; --count) text.Append(value.text());
    return Value(std::move(text));
  }
  std::vector<Value> items;
  for (; count > 0; --count) {
    Budget::Charge(1 + value.items().size() * sizeof(Value));
    items.insert(items.end(), value.items().begin(), value.items().end());
  }
  return Value::Sequence(std::move(items), value.type());
}

Value CalculateIntegers(std::string_view symbol, int64_t left, int64_t right) {
  int64_t result = 0;
  bool overflows = false;
  if (symbol == "+") {
    overflows = __builtin_add_overflow(left, right, &result);
  } else if (symbol == "-") {
    overflows = __builtin_sub_overflow(left, right, &result);
  } else if (symbol == "*") {
    overflows = __builtin_mul_overflow(left, right, &result);
  } else if (left == std::numeric_limits<int64_t>::min()) {
    overflows = true;
  } else {  // Python rounds quotients down.
    const int64_t borrow = left % right != 0 && (left < 0) != (right < 0) ? 1 : 0;
    result = symbol == "//" ? left / right - borrow : left % right + borrow * right;
  }
  Require(!overflows, "integers of more than 64 bits are not supported");
  return Value::Int(result);
}

double CalculateFloats(std::string_view symbol, double left, double right) {
  if (symbol == "+") return left + right;
  if (symbol == "-") return left - right;
  if (symbol == "*") return left * right;
  Require(symbol == "/", "{} on floats is not supported", symbol);
  return left / right;
}

bool Contains(const Value& whole, const Value& part) {
  if (whole.is(Type::kString)) return Find(whole.view(), part.view()) != std::string_view::npos;
  if (whole.is(Type::kDict)) return whole.Find(part) != nullptr;
  const Value list = whole.Iterate();
  return std::ranges::any_of(list.items(), [&](const Value& item) { return Equal(item, part); });
}

bool IsWordOf(std::string_view words, std::string_view word) {
  if (word.empty()) return false;
  for (size_t at = 0; (at = words.find(word, at + 1)) != std::string_view::npos;) {
    if (words[at - 1] == ' ' && words.substr(at + word.size()).starts_with(' ')) return true;
  }
  return false;
}

std::optional<Value> LoopAttribute(const Value& loop, std::string_view name) {
  const int64_t index = loop.index();
  const int64_t length = std::ssize(loop.items());
  if (name == "index0") return Value::Int(index);
  if (name == "index") return Value::Int(index + 1);
  if (name == "first") return Value::Bool(index == 0);
  if (name == "last") return Value::Bool(index + 1 == length);
  if (name == "length") return Value::Int(length);
  if (name == "revindex0") return Value::Int(length - index - 1);
  if (name == "revindex") return Value::Int(length - index);
  if (name == "previtem" && index > 0) return loop.items()[index - 1];
  if (name == "nextitem" && index + 1 < length) return loop.items()[index + 1];
  Require(name == "previtem" || name == "nextitem", "loop.{} is not supported", name);
  return {};
}

// An attribute in Python's sense. A method matters even where it is not called: `schema.items` is
// never the dict's entry of that name.
std::optional<Value> OwnAttribute(const Value& object, const Value& name) {
  std::string_view methods;
  if (object.is(Type::kLoop)) return LoopAttribute(object, name.view());
  if (object.is(Type::kDict)) {
    // The sandbox hides the methods that would change a dict.
    if (IsWordOf(" clear pop popitem setdefault update ", name.view())) {
      return Value::Undefined(name);
    }
    methods = " copy fromkeys get items keys values ";
  } else if (object.is(Type::kString)) {
    methods =
        " capitalize center count encode endswith find format index join lower lstrip partition "
        "replace rsplit rstrip split splitlines startswith strip title translate upper ";
  } else if (IsListOrTuple(object)) {
    methods = " count index ";
  }
  if (IsWordOf(methods, name.view())) return Value::Function(name.view());
  return {};
}

std::optional<Value> Entry(const Value& object, const Value& key) {
  if (object.is(Type::kUndefined)) object.Refuse("something with items");
  if (object.is(Type::kDict) || object.is(Type::kNamespace)) {
    const Value* const found = object.Find(key);
    return found != nullptr ? std::optional(*found) : std::nullopt;
  }
  if (!key.is_integer() || (!object.is_sequence() && !object.is(Type::kString))) return {};
  const int64_t length = object.Length();
  const int64_t index = key.integer() + (key.integer() < 0 ? length : 0);
  if (index < 0 || index >= length) return {};
  if (object.is_sequence()) return object.items()[index];
  const std::vector<size_t> offsets = CharacterOffsets(object.view());
  return Value(object.text().Slice(offsets[index], offsets[index + 1]));
}

}  // namespace

Value Calculate(std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "~") {
    Text text = ToText(left);
    Print(right, text);
    return Value(std::move(text));
  }
  const auto has_items = [](const Value& value) {
    return value.is(Type::kString) || IsListOrTuple(value);
  };
  if (symbol == "+" && has_items(left)) return Concatenate(left, right);
  if (symbol == "*" && has_items(left)) return Repeat(left, right.integer());
  if (symbol == "*" && has_items(right)) return Repeat(right, left.integer());
  Require(symbol != "%" || !left.is(Type::kString), "formatting with % is not supported");
  Require((symbol[0] != '/' && symbol != "%") || right.real() != 0, "division by zero");
  if (left.is_integer() && right.is_integer() && symbol != "/") {
    return CalculateIntegers(symbol, left.integer(), right.integer());
  }
  return Value::Float(CalculateFloats(symbol, left.real(), right.real()));
}

bool Compare(std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "==") return Equal(left, right);
  if (symbol == "!=") return !Equal(left, right);
  if (symbol == "in") return Contains(right, left);
  if (symbol == "not in") return !Contains(right, left);
  const bool is_strictly = symbol[0] == '<' ? Less(left, right) : Less(right, left);
  return is_strictly || (symbol.ends_with('=') && Equal(left, right));
}

Value GetAttribute(const Value& object, const Value& name) {
  if (const std::optional<Value> attribute = OwnAttribute(object, name)) return *attribute;
  std::optional<Value> entry = Entry(object, name);
  return entry ? *std::move(entry) : Value::Undefined(name);
}

Value GetItem(const Value& object, const Value& key) {
  if (const std::optional<Value> entry = Entry(object, key)) return *entry;
  if (!key.is(Type::kString)) return {};
  return OwnAttribute(object, key).value_or(Value::Undefined(key));
}

Value GetSlice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (!object.is_sequence() && !object.is(Type::kString)) object.Refuse("something to slice");
  const int64_t length = object.Length();
  const int64_t stride =
      step.is(Type::kNone) ? 1 : std::clamp(step.integer(), -length - 1, length + 1);
  Require(stride != 0, "the step of a slice is zero");
  const int64_t low = stride > 0 ? 0 : -1;
  const int64_t high = low + length;
  const auto bound = [&](const Value& given, int64_t otherwise) {
    if (given.is(Type::kNone)) return otherwise;
    return std::clamp(given.integer() + (given.integer() < 0 ? length : 0), low, high);
  };
  const int64_t begin = bound(start, stride > 0 ? low : high);
  const int64_t end = bound(stop, stride > 0 ? high : low);
  if (object.is_sequence()) {
    std::vector<Value> items;
    for (int64_t i = begin; stride > 0 ? i < end : i > end; i += stride) {
      items.push_back(object.items()[i]);
    }
    return Value::Sequence(std::move(items), object.type());
  }
  const std::vector<size_t> offsets = CharacterOffsets(object.view());
  if (stride == 1) return Value(object.text().Slice(offsets[begin], offsets[std::max(begin, end)]));
  Text text;
  for (int64_t i = begin; stride > 0 ? i < end : i > end; i += stride) {
    text.Append(object.text().Slice(offsets[i], offsets[i + 1]));
  }
  return Value(std::move(text));
}

}  // namespace lapidary::jinja
