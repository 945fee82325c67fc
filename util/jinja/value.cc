#include "util/jinja/value.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "util/error.h"
#include "util/jinja/budget.h"
#include "util/jinja/python_string.h"

namespace lapidary::jinja {

struct Value::Container {
  void Admit(const Value& item) {
    Require(!item.is(Type::kNamespace), "a namespace inside another value is not supported");
    if (item.container_) depth = std::max(depth, item.container_->depth + 1);
    Require(depth <= kMaxDepth, "a value nests more than {} deep", kMaxDepth);
  }

  std::vector<Value> keys;
  std::vector<Value> items;
  int depth = 1;
  bool was_read = false;  // Of an iterator.
};

Value::Value(Text text)
    : type_(Type::kString), text_(std::make_shared<const Text>(std::move(text))) {
  Budget::Charge(sizeof(Text));
}

Value Value::Undefined(const Value& name) {
  Value value;
  value.text_ = name.text_;
  return value;
}

Value Value::None() { return {Type::kNone, 0}; }
Value Value::Bool(bool truth) { return {Type::kBool, truth ? 1 : 0}; }
Value Value::Int(int64_t number) { return {Type::kInt, number}; }
Value Value::Float(double number) { return {Type::kFloat, std::bit_cast<int64_t>(number)}; }

Value Value::Sequence(std::vector<Value> items, Type type) {
  return Mapping({}, std::move(items), type);
}

Value Value::Mapping(std::vector<Value> keys, std::vector<Value> items, Type type) {
  Budget::CheckSize(items.size() * sizeof(Value));
  Budget::Charge(sizeof(Container) + items.size() * sizeof(Value));
  Value value(type, 0);
  value.container_ = std::make_shared<Container>(std::move(keys), std::move(items));
  for (const Value& item : value.items()) value.container_->Admit(item);
  return value;
}

Value Value::Loop(const Value& list, int64_t index) {
  Value value(Type::kLoop, index);
  value.container_ = list.container_;
  return value;
}

Value Value::Function(std::string_view name, int64_t macro) {
  return Value(Type::kFunction, macro).Spelled(Text(name));
}

Value Value::Spelled(Text spelling) const {
  Value value = *this;
  value.text_ = std::make_shared<const Text>(std::move(spelling));
  return value;
}

Value Value::Safe() const {
  Value value = *this;
  value.number_ = 1;
  return value;
}

bool Value::truth() const {
  if (is_number()) return real() != 0;
  if (is(Type::kString)) return !view().empty();
  if (is_sequence() || is(Type::kDict)) return !items().empty();
  return !is(Type::kUndefined) && !is(Type::kNone);
}

int64_t Value::integer() const {
  if (!is_integer()) Refuse("an integer");
  return number_;
}

double Value::real() const {
  if (!is_number()) Refuse("a number");
  return is_integer() ? static_cast<double>(number_) : std::bit_cast<double>(number_);
}

const Text& Value::text() const {
  if (!is(Type::kString)) Refuse("a string");
  return *text_;
}

const std::vector<Value>& Value::items() const {
  if (!container_) Refuse("a list");
  return container_->items;
}

const std::vector<Value>& Value::keys() const {
  if (!is(Type::kDict) && !is(Type::kNamespace)) Refuse("a dict");
  return container_->keys;
}

Value Value::Iterate() const {
  if (is(Type::kUndefined)) return Sequence({});
  if (is(Type::kDict)) return Sequence(keys());
  if (is(Type::kString)) {
    const std::vector<size_t> offsets = CharacterOffsets(view());
    std::vector<Value> characters;
    for (size_t i = 1; i < offsets.size(); ++i) {
      characters.emplace_back(text_->Slice(offsets[i - 1], offsets[i]));
    }
    return Sequence(std::move(characters));
  }
  if (is(Type::kIterator)) {
    Require(!std::exchange(container_->was_read, true),
            "reading an iterator twice is not supported");
  } else if (!is_sequence()) {
    Refuse("something to loop over");
  }
  Budget::Charge(items().size());
  Value list = *this;
  list.type_ = Type::kList;
  return list;
}

int64_t Value::Length() const {
  if (is(Type::kUndefined)) return 0;
  if (is(Type::kString)) return std::ssize(CharacterOffsets(view())) - 1;
  if (!is_sequence() && !is(Type::kDict)) Refuse("something with a length");
  return std::ssize(items());
}

const Value* Value::Find(const Value& key) const {
  const auto found =
      std::ranges::find_if(keys(), [&](const Value& other) { return Equal(key, other); });
  return found == keys().end() ? nullptr : &items()[found - keys().begin()];
}

const Value* Value::Find(std::string_view key) const { return Find(String(key)); }

void Value::Set(const Value& key, const Value& item) const {
  if (key.container_) key.Refuse("a string or a number as a key");
  const Value* const old = Find(key);
  container_->Admit(item);
  if (old != nullptr) {
    container_->items[old - items().data()] = item;
  } else {
    container_->keys.push_back(key);
    container_->items.push_back(item);
  }
}

void Value::Refuse(std::string_view wanted) const {
  constexpr std::array<std::string_view, 14> kNames = {
      "nothing", "none",   "a boolean",   "an integer", "a float",     "a string", "a list",
      "a tuple", "a view", "an iterator", "a dict",     "a namespace", "a loop",   "a function"};
  if (is(Type::kUndefined) && text_) Fail("'{}' is undefined", text_->view().substr(0, 100));
  Fail("expected {}, got {}", wanted, kNames[static_cast<size_t>(type_)]);
}

bool Equal(const Value& left, const Value& right) {
  Budget::Charge(kStepWork / 4);
  if (left.is_integer() && right.is_integer()) return left.integer() == right.integer();
  if (left.is_number() && right.is_number()) return left.real() == right.real();
  if (left.type() != right.type()) return false;
  switch (left.type()) {
    case Type::kUndefined:
    case Type::kNone:
      return true;
    case Type::kString:
      if (left.view().size() != right.view().size()) return false;
      Budget::Charge(left.view().size() / 16);
      return left.view() == right.view();
    case Type::kList:
    case Type::kTuple:
      return std::ranges::equal(left.items(), right.items(), Equal);
    case Type::kDict:
      if (left.Length() != right.Length()) return false;
      for (size_t i = 0; i < left.keys().size(); ++i) {
        const Value* const other = right.Find(left.keys()[i]);
        if (other == nullptr || !Equal(left.items()[i], *other)) return false;
      }
      return true;
    default:
      left.Refuse("something to compare");
  }
}

bool Less(const Value& left, const Value& right) {
  Budget::Charge(kStepWork);
  if (left.is_integer() && right.is_integer()) return left.integer() < right.integer();
  if (left.is_number()) return left.real() < right.real();
  if (left.is(Type::kString)) {
    Budget::Charge(left.view().size() / 16);
    return left.view() < right.view();
  }
  if (!left.is(Type::kList) && !left.is(Type::kTuple)) left.Refuse("something that has an order");
  if (left.type() != right.type()) right.Refuse("a sequence of the same type");
  const auto [first, second] = std::ranges::mismatch(left.items(), right.items(), Equal);
  return second != right.items().end() && (first == left.items().end() || Less(*first, *second));
}

}  // namespace lapidary::jinja
