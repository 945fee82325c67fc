#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "util/jinja/text.h"

namespace lapidary::jinja {

enum class Type : uint8_t {
  kUndefined,
  kNone,
  kBool,
  kInt,
  kFloat,
  kString,
  kList,
  kTuple,
  kView,      // What range() and a dict's items() give.
  kIterator,  // What `map` and `select` give: always true, of no length, and read once.
  kDict,
  kNamespace,
  kLoop,
  kFunction,
};

// A Python value. Copies share their contents. Only a namespace can be assigned to, and no value
// can hold a namespace, so there are no cycles. An accessor of another type throws an Error.
class Value {
 public:
  static constexpr int kMaxDepth = 128;

  Value() = default;
  explicit Value(Text text);

  static Value Undefined(const Value& name);
  static Value None();
  static Value Bool(bool truth);
  static Value Int(int64_t number);
  static Value Float(double number);
  static Value String(std::string_view literal) { return Value(Text(literal)); }
  static Value Sequence(std::vector<Value> items, Type type = Type::kList);
  // The keys are distinct.
  static Value Mapping(std::vector<Value> keys, std::vector<Value> items, Type type = Type::kDict);
  // The `loop` variable at one item of a list.
  static Value Loop(const Value& list, int64_t index);
  // A built-in function or method, or the template's macro of this number.
  static constexpr int64_t kBuiltIn = -1;
  static Value Function(std::string_view name, int64_t macro = kBuiltIn);

  // A number that prints as `spelling`, which has an origin and may have more than 64 bits.
  Value Spelled(Text spelling) const;
  // A string marked by `safe`, which makes Jinja escape the HTML in whatever is added to it.
  Value Safe() const;

  Type type() const { return type_; }
  bool is(Type type) const { return type_ == type; }
  bool is_integer() const { return is(Type::kBool) || is(Type::kInt); }
  bool is_number() const { return is_integer() || is(Type::kFloat); }
  bool is_sequence() const { return type_ >= Type::kList && type_ <= Type::kView; }
  bool is_safe() const { return is(Type::kString) && number_ != 0; }

  bool truth() const;
  int64_t integer() const;
  double real() const;
  const Text& text() const;
  std::string_view view() const { return text().view(); }
  // The name of a function or of an undefined value, or the spelling of a number. May be null.
  const Text* label() const { return text_.get(); }
  // A loop's index, or a function's macro.
  int64_t index() const { return number_; }
  // Of a container. A mapping's items are its values.
  const std::vector<Value>& items() const;
  const std::vector<Value>& keys() const;

  // What a `for` goes through, as a list.
  Value Iterate() const;
  int64_t Length() const;
  // In a dict or a namespace. Null if the key is absent.
  const Value* Find(const Value& key) const;
  const Value* Find(std::string_view key) const;
  // In a namespace, or a dict that is still being made.
  void Set(const Value& key, const Value& item) const;

  // Throws: "expected WANTED, got a list", or "'name' is undefined".
  [[noreturn]] void Refuse(std::string_view wanted) const;

 private:
  struct Container;
  Value(Type type, int64_t number) : type_(type), number_(number) {}

  Type type_ = Type::kUndefined;
  int64_t number_ = 0;  // A float's bits.
  std::shared_ptr<const Text> text_;
  std::shared_ptr<Container> container_;
};

// Python's == and <.
bool Equal(const Value& left, const Value& right);
bool Less(const Value& left, const Value& right);

}  // namespace lapidary::jinja
