#include "evals/constraints/grammar.h"

#include <utility>

#include "util/error.h"

namespace lapidary {

Symbols AsSymbols(std::string_view bytes) {
  Symbols symbols;
  for (const char byte : bytes) symbols += static_cast<uint8_t>(byte);
  return symbols;
}

RuleId Grammar::Add(Rule rule) {
  constexpr size_t kMostRules = 500'000;
  Require(rules_.size() < kMostRules, "it needs more than {} rules: make it smaller", kMostRules);
  rules_.push_back(std::move(rule));
  return static_cast<RuleId>(rules_.size() - 1);
}

RuleId Grammar::Literal(Symbols symbols) {
  if (symbols.empty()) return Sequence({});
  return Add({.kind = Rule::Kind::kLiteral, .symbols = std::move(symbols)});
}

RuleId Grammar::Range(int64_t first, int64_t last) {
  return Add({.kind = Rule::Kind::kRange, .min = first, .max = last});
}

RuleId Grammar::AnyOf(std::string_view bytes) {
  const RuleId choice = Choice();
  for (const char32_t byte : AsSymbols(bytes)) AddToChoice(choice, Range(byte, byte));
  return choice;
}

RuleId Grammar::Sequence(std::vector<RuleId> parts) {
  return Add({.kind = Rule::Kind::kSequence, .parts = std::move(parts)});
}

RuleId Grammar::Choice(std::vector<RuleId> parts) {
  return Add({.kind = Rule::Kind::kChoice, .parts = std::move(parts)});
}

RuleId Grammar::Repeat(RuleId part, int64_t min, int64_t max) {
  if (min > max) return Choice();
  return Add({.kind = Rule::Kind::kRepeat, .parts = std::vector{part}, .min = min, .max = max});
}

RuleId Grammar::Text(RuleId character, int64_t min, int64_t max) {
  const RuleId text = Repeat(character, min, max);
  rules_[text].is_text = true;
  return text;
}

}  // namespace lapidary
