#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "evals/constraints/grammar.h"
#include "evals/constraints/token_index.h"

namespace lapidary {

// What a reply must match, and how many of a vocabulary's tokens each part of that takes.
//
// The counts assume that no token spans two rules. A model may do better, but it can always do as
// well: wherever n tokens are needed, some token leaves at most n - 1.
class Constraint {
 public:
  Constraint(Grammar grammar, RuleId root, std::shared_ptr<const TokenIndex> tokens);

  const Rule& rule(RuleId id) const { return grammar_.rules()[id]; }
  RuleId root() const { return root_; }
  const TokenIndex& tokens() const { return *tokens_; }

  // The tokens that finish a rule after so many of its symbols, parts or repeats, or kNever.
  int64_t Needs(RuleId id, int64_t done) const;
  int64_t fewest_tokens() const { return Needs(root_, 0); }

 private:
  // Returns whether the rule has become cheaper.
  bool Recount(RuleId id);

  Grammar grammar_;
  RuleId root_;
  std::shared_ptr<const TokenIndex> tokens_;
  std::vector<std::vector<int64_t>> needs_;  // [rule][done], but only [rule][0] of a repeat.
};

}  // namespace lapidary
