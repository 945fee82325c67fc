#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "util/dtype.h"

// A struct of options lists its members in `void Declare(auto& table)`. Front ends, help, the
// reference page, validation and the checks of resumes and ranks all read that one list.
namespace lapidary {

// std::monostate is a value that was not given.
using OptionValue =
    std::variant<std::monostate, bool, int64_t, double, std::string, std::vector<std::string>>;

// The type with this Name, or with another spelling in use, such as "f32", "float16" or "int8".
std::optional<DType> ParseDType(std::string_view name);

// Of the words that `word` may be a slip for, the likeliest.
std::optional<std::string> NearestWord(std::string_view word, std::span<const std::string> words);

// Who must give an option the same value.
enum class Binding : uint8_t {
  kFixed,       // Every rank, and a resume. A run records it, unless it has its default.
  kByContent,   // The same, but the job records what it leads to, such as a fingerprint.
  kResumable,   // Every rank.
  kPerProcess,  // Nobody.
};

// What a declaration may add to an option's key, member and help.
struct OptionRules {
  struct Range {
    double min = -std::numeric_limits<double>::infinity();
    double max = std::numeric_limits<double>::infinity();
  };

  std::string takes;  // What stands for a text in the usage, such as "FILE".
  Range range;
  std::vector<std::string> excludes;
  Binding binding = Binding::kFixed;
  bool is_required = false;
  bool is_always_recorded = false;
  bool is_positional = false;  // Its values may follow the command directly.
};

// One option, bound to the member that holds its value.
struct Option : OptionRules {
  enum class Kind : uint8_t { kFlag, kInteger, kReal, kText, kList };

  // Throws a UsageError for a value of another kind, or outside the range or the choices. A list
  // may be given as its one item, and std::monostate changes nothing.
  void Set(const OptionValue& value) const;
  bool IsGiven() const;

  // "N", "PATH ..." or "on|off". Empty for a flag.
  std::string Usage() const;
  // "a whole number from 1 to 8"
  std::string Wanted() const;
  // The help, then the default if it is a value, or that the option is required.
  std::string Description() const;

  std::string key;  // The keyword and the TOML key, such as "batch_size".
  std::string group;
  std::string help;
  Kind kind = Kind::kText;
  std::vector<std::string> choices;
  bool names_dtypes = false;  // Its choices may then be spelt in any way that ParseDType reads.
  OptionValue default_value;
  std::function<OptionValue()> get;
  std::function<void(const OptionValue&)> store;  // Unchecked.
};

template <typename T>
struct WithoutOptional : std::type_identity<T> {};
template <typename T>
struct WithoutOptional<std::optional<T>> : std::type_identity<T> {};

// A word that an option accepts, and the value that it stands for.
template <typename Member>
struct Choice {
  using Value = WithoutOptional<Member>::type;

  Choice(std::string its_word, Member its_value)
      : word(std::move(its_word)), value(std::move(its_value)) {}
  // NOLINTNEXTLINE(google-explicit-constructor): a string, a number or an enum is its own word.
  Choice(std::convertible_to<Value> auto plain) : word(WordOf(plain)), value(plain) {}

  static std::string WordOf(const Value& plain) {
    if constexpr (std::is_enum_v<Value>) {
      return std::string(Name(plain));
    } else if constexpr (std::is_integral_v<Value>) {
      return std::to_string(plain);
    } else {
      return plain;
    }
  }

  std::string word;
  Member value;
};

class OptionTable {
 public:
  // `options` must outlive the table. Defaults are those of a new struct of its type.
  template <typename Options>
  static OptionTable Of(Options& options) {
    Options fresh;
    OptionTable defaults;
    fresh.Declare(defaults);
    OptionTable table;
    options.Declare(table);
    for (Option& option : table.options_) option.default_value = defaults.Find(option.key)->get();
    return table;
  }

  // The heading of the options that are added next.
  void Group(std::string heading) { group_ = std::move(heading); }

  // A member may be a bool, a number, a string or a path, or an optional or a vector of those.
  template <typename Member>
  void Add(std::string key, Member& member, std::string help, OptionRules rules = {}) {
    using Value = WithoutOptional<Member>::type;
    Option& option = Append(std::move(key), KindOf<Value>(), std::move(help), std::move(rules));
    option.get = [&member] {
      // Zero and false are values, but an empty text or list is none.
      const bool is_unset = !std::is_arithmetic_v<Member> && member == Member();
      return is_unset ? OptionValue() : ValueOf(*std::optional<Value>(member));
    };
    option.store = [&member](const OptionValue& value) { member = As<Value>(value); };
  }

  template <typename Member>
  void Add(std::string key, Member& member,
           std::initializer_list<Choice<std::type_identity_t<Member>>> listed, std::string help,
           OptionRules rules = {}) {
    using Value = WithoutOptional<Member>::type;
    const std::vector<Choice<Member>> choices = listed;
    Option& option = Append(std::move(key), Option::Kind::kText, std::move(help), std::move(rules));
    option.names_dtypes = std::is_same_v<Value, DType>;
    for (const Choice<Member>& choice : choices) option.choices.push_back(choice.word);
    option.get = [&member, choices]() -> OptionValue {
      if constexpr (std::is_integral_v<Member>) return int64_t{member};
      for (const Choice<Member>& choice : choices) {
        if (choice.value == member) return choice.word;
      }
      if (member == std::optional<Value>()) return {};
      return Choice<Member>::WordOf(*std::optional<Value>(member));
    };
    option.store = [&member, choices](const OptionValue& word) {
      for (const Choice<Member>& choice : choices) {
        if (choice.word == std::get<std::string>(word)) member = choice.value;
      }
    };
  }

  // Accepts an option that other commands have, so that one config file serves them all.
  void Ignore(std::string key);

  // In groups, without the ignored ones.
  std::vector<const Option*> Listed() const;
  // Null if there is none.
  const Option* Find(std::string_view key) const;
  // "did you mean --steps?", or nothing.
  std::optional<std::string> Suggest(std::string_view key) const;
  // Throws a UsageError unless the members hold values that could have been set, all that are
  // required are given, and no two exclude each other.
  void Validate() const;

 private:
  template <typename Value>
  static constexpr Option::Kind KindOf() {
    if (std::is_same_v<Value, bool>) return Option::Kind::kFlag;
    if (std::is_integral_v<Value>) return Option::Kind::kInteger;
    if (std::is_floating_point_v<Value>) return Option::Kind::kReal;
    return std::is_convertible_v<Value, std::string> ? Option::Kind::kText : Option::Kind::kList;
  }

  template <typename Value>
  static OptionValue ValueOf(const Value& value) {
    constexpr Option::Kind kKind = KindOf<Value>();
    if constexpr (kKind == Option::Kind::kList) {
      return std::vector<std::string>(value.begin(), value.end());
    } else if constexpr (kKind == Option::Kind::kText) {
      return std::string(value);
    } else if constexpr (kKind == Option::Kind::kInteger) {
      return static_cast<int64_t>(value);
    } else {
      return value;
    }
  }

  template <typename Value>
  static Value As(const OptionValue& value) {
    constexpr Option::Kind kKind = KindOf<Value>();
    if constexpr (kKind == Option::Kind::kList) {
      const auto& items = std::get<std::vector<std::string>>(value);
      return Value(items.begin(), items.end());
    } else if constexpr (kKind == Option::Kind::kText) {
      return std::get<std::string>(value);
    } else if constexpr (kKind == Option::Kind::kInteger) {
      return std::get<int64_t>(value);
    } else {
      return std::get<Value>(value);
    }
  }

  Option& Append(std::string key, Option::Kind kind, std::string help, OptionRules rules);

  std::string group_;
  std::vector<Option> options_;
};

}  // namespace lapidary
