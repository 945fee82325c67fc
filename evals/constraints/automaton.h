#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <span>
#include <tuple>
#include <vector>

#include "evals/constraints/constraint.h"

namespace lapidary {

// Follows replies through a constraint, symbol by symbol. A state is the set of all the ways to
// parse what has been written. States and their moves are worked out when first met, and kept.
class Automaton {
 public:
  using StateId = int32_t;

  explicit Automaton(std::shared_ptr<const Constraint> constraint);

  StateId start() const { return start_; }
  StateId After(StateId state, int32_t token);
  // By id, 1 for each token after which `room` more are enough to finish the reply, and else 0.
  std::vector<uint8_t> Allowed(StateId state, int64_t room);

  int64_t Needs(StateId state) const { return states_[state].needs; }
  bool MayEnd(StateId state) const { return Needs(state) == 0; }
  bool MustEnd(StateId state) const { return states_[state].waiting.empty(); }

  const Constraint& constraint() const { return *constraint_; }
  // Whether it has grown so large that the next reply should get a new one.
  bool is_full() const;

 private:
  // One way to parse: a rule of which so much is done, and what follows it. 0 is the empty stack.
  using StackId = int32_t;
  struct Stack {
    RuleId rule;
    int32_t done;
    StackId below;
    int64_t needs;
  };
  struct State {
    std::vector<StackId> waiting;  // For a symbol: each has a literal or a range on top.
    std::vector<StackId> texts;    // Those that are between two characters of a text.
    StateId without_texts;         // With only the other ways.
    int64_t needs = kNever;
  };
  static constexpr StateId kDead = 0;
  static constexpr StateId kUnknown = -1;

  StackId Push(RuleId rule, int64_t done, StackId below);
  // Adds what a choice, a sequence or a repeat on top of the stack may go on with.
  void Unfold(Stack stack, bool enters_texts, std::vector<StackId>& stacks);
  State Expand(std::vector<StackId> stacks, bool enters_texts);
  StateId Add(State state);
  StateId StateOf(std::vector<StackId> stacks);
  void DropCostliest(std::vector<StackId>& stacks) const;
  StateId Consume(StateId state, char32_t symbol);
  StateId Move(StateId state, uint8_t byte);
  void AllowInText(Stack text, int64_t room, std::span<uint8_t> allowed) const;
  void Walk(std::span<const TokenIndex::Entry> entries, StateId state, int64_t room,
            std::span<uint8_t> allowed);

  std::shared_ptr<const Constraint> constraint_;
  std::vector<Stack> stacks_;
  std::map<std::tuple<StackId, RuleId, int64_t>, StackId> stack_ids_;
  std::deque<State> states_;
  std::vector<std::array<StateId, kFirstControl>> moves_;  // [state][byte]
  std::map<std::vector<StackId>, StateId> state_ids_;
  StateId start_;
};

}  // namespace lapidary
