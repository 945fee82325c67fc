#include "evals/constraints/constraint.h"

#include <algorithm>
#include <utility>

namespace lapidary {

Constraint::Constraint(Grammar grammar, RuleId root, std::shared_ptr<const TokenIndex> tokens)
    : grammar_(std::move(grammar)), root_(root), tokens_(std::move(tokens)) {
  for (const Rule& rule : grammar_.rules()) {
    std::vector<int64_t>& needs = needs_.emplace_back(1, kNever);
    if (rule.kind == Rule::Kind::kLiteral) needs = tokens_->FewestTokens(rule.symbols);
    if (rule.kind == Rule::Kind::kSequence) needs.resize(rule.parts.size() + 1, kNever);
    if (rule.kind != Rule::Kind::kRange) continue;
    for (int64_t byte = rule.min; byte <= rule.max && needs[0] == kNever; ++byte)
      needs[0] = tokens_->FewestTokens(Symbols(1, byte))[0];
  }
  // Rules may lead back to themselves, so the counts fall until they settle.
  for (bool changed = true; changed;) {
    changed = false;
    for (RuleId id = 0; id < std::ssize(needs_); ++id) changed = Recount(id) || changed;
  }
}

bool Constraint::Recount(RuleId id) {
  const std::vector<RuleId>& parts = rule(id).parts;
  std::vector<int64_t>& needs = needs_[id];
  const int64_t before = needs[0];
  if (rule(id).kind == Rule::Kind::kSequence) {
    needs.back() = 0;
    for (size_t at = parts.size(); at-- > 0;)
      needs[at] = std::min(kNever, needs_[parts[at]][0] + needs[at + 1]);
  } else if (rule(id).kind == Rule::Kind::kChoice) {
    for (const RuleId part : parts) needs[0] = std::min(needs[0], needs_[part][0]);
  } else if (rule(id).kind == Rule::Kind::kRepeat) {
    needs[0] = Needs(id, 0);
  }
  return needs[0] < before;
}

int64_t Constraint::Needs(RuleId id, int64_t done) const {
  const Rule& repeat = rule(id);
  if (repeat.kind != Rule::Kind::kRepeat) return needs_[id][done];
  return std::min(kNever, std::max<int64_t>(repeat.min - done, 0) * needs_[repeat.parts[0]][0]);
}

}  // namespace lapidary
