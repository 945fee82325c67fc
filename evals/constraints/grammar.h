#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

namespace lapidary {

// What a model writes: bytes, and control tokens as kFirstControl + id.
using Symbols = std::u32string;
inline constexpr char32_t kFirstControl = 256;

Symbols AsSymbols(std::string_view bytes);

// The printable characters with which a text may end or escape. A character that is neither one of
// these nor below a space is "plain".
inline constexpr std::string_view kDelimiters = "\"'<\\";

using RuleId = int32_t;
inline constexpr int64_t kUnlimited = std::numeric_limits<int32_t>::max();

struct Rule {
  enum class Kind : uint8_t { kLiteral, kRange, kSequence, kChoice, kRepeat };

  Kind kind;
  Symbols symbols;
  std::vector<RuleId> parts;
  int64_t min = 0;  // A range's bytes, or a repeat's count.
  int64_t max = 0;
  bool is_text = false;
};

// A context-free grammar. A rule may lead back to itself before a symbol only through choices.
class Grammar {
 public:
  RuleId Literal(Symbols symbols);
  RuleId Literal(std::string_view bytes) { return Literal(AsSymbols(bytes)); }
  // One byte.
  RuleId Range(int64_t first, int64_t last);
  RuleId AnyOf(std::string_view bytes);
  RuleId Sequence(std::vector<RuleId> parts);
  // With no parts it matches nothing, until it is given some.
  RuleId Choice(std::vector<RuleId> parts = {});
  void AddToChoice(RuleId choice, RuleId part) { rules_[choice].parts.push_back(part); }
  // `part` must not match the empty text.
  RuleId Repeat(RuleId part, int64_t min, int64_t max);
  RuleId Optional(RuleId part) { return Repeat(part, 0, 1); }
  // A repeat of something that matches every plain character, and after which no plain one comes.
  // Most tokens can then be judged by their length alone.
  RuleId Text(RuleId character, int64_t min, int64_t max);

  const std::vector<Rule>& rules() const { return rules_; }

 private:
  RuleId Add(Rule rule);

  std::vector<Rule> rules_;
};

}  // namespace lapidary
