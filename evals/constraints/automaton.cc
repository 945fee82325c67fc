#include "evals/constraints/automaton.h"

#include <algorithm>
#include <set>
#include <utility>

namespace lapidary {

Automaton::Automaton(std::shared_ptr<const Constraint> constraint)
    : constraint_(std::move(constraint)), stacks_(1) {
  StateOf({});
  start_ = StateOf({Push(constraint_->root(), 0, 0)});
}

bool Automaton::is_full() const {
  constexpr size_t kMostStates = 30'000;  // Each takes over 1 KB.
  constexpr size_t kMostStacks = 500'000;
  return states_.size() > kMostStates || stacks_.size() > kMostStacks;
}

Automaton::StackId Automaton::Push(RuleId rule, int64_t done, StackId below) {
  const auto [found, is_new] = stack_ids_.try_emplace({below, rule, done}, stacks_.size());
  if (is_new) {
    stacks_.push_back(
        {.rule = rule,
         .done = static_cast<int32_t>(done),
         .below = below,
         .needs = std::min(kNever, constraint_->Needs(rule, done) + stacks_[below].needs)});
  }
  return found->second;
}

void Automaton::Unfold(Stack stack, bool enters_texts, std::vector<StackId>& stacks) {
  const auto [top, done, below, needs] = stack;
  const Rule& rule = constraint_->rule(top);
  if (rule.kind == Rule::Kind::kChoice) {
    for (const RuleId part : rule.parts) stacks.push_back(Push(part, 0, below));
  } else if (rule.kind == Rule::Kind::kSequence) {
    const StackId rest = done + 1 < std::ssize(rule.parts) ? Push(top, done + 1, below) : below;
    stacks.push_back(rule.parts.empty() ? below : Push(rule.parts[done], 0, rest));
  } else {
    if (done >= rule.min) stacks.push_back(below);
    if (done == rule.max || (rule.is_text && !enters_texts)) return;
    // Counts that no longer matter share a state.
    const int64_t count = rule.max == kUnlimited && done >= rule.min ? done : done + 1;
    stacks.push_back(Push(rule.parts[0], 0, Push(top, count, below)));
  }
}

Automaton::State Automaton::Expand(std::vector<StackId> stacks, bool enters_texts) {
  State state{};
  std::set<StackId> seen;
  while (!stacks.empty()) {
    const StackId id = stacks.back();
    stacks.pop_back();
    const Stack stack = stacks_[id];
    if (stack.needs == kNever || !seen.insert(id).second) continue;
    state.needs = std::min(state.needs, stack.needs);
    if (id == 0) continue;
    const Rule& rule = constraint_->rule(stack.rule);
    if (rule.is_text && enters_texts && stack.done < rule.max) state.texts.push_back(id);
    if (rule.kind == Rule::Kind::kLiteral || rule.kind == Rule::Kind::kRange) {
      state.waiting.push_back(id);
    } else {
      Unfold(stack, enters_texts, stacks);
    }
  }
  return state;
}

Automaton::StateId Automaton::Add(State state) {
  state.without_texts = static_cast<StateId>(states_.size());
  states_.push_back(std::move(state));
  moves_.emplace_back().fill(kUnknown);
  return states_.back().without_texts;
}

// Alternatives that start alike and hold themselves double the ways to parse at each level. To
// drop some rules out a few replies, but admits no wrong one.
void Automaton::DropCostliest(std::vector<StackId>& stacks) const {
  constexpr size_t kMostContexts = 1024;
  if (stacks.size() <= kMostContexts) return;
  std::ranges::stable_sort(stacks, {}, [&](StackId id) { return stacks_[id].needs; });
  std::set<StackId> contexts;
  std::erase_if(stacks, [&](StackId id) {
    if (contexts.size() < kMostContexts) contexts.insert(stacks_[id].below);
    return !contexts.contains(stacks_[id].below);
  });
}

Automaton::StateId Automaton::StateOf(std::vector<StackId> stacks) {
  std::ranges::sort(stacks);
  if (const auto found = state_ids_.find(stacks); found != state_ids_.end()) return found->second;
  std::vector<StackId> kept = stacks;
  DropCostliest(kept);
  const StateId id = Add(Expand(kept, /*enters_texts=*/true));
  if (!states_[id].texts.empty())
    states_[id].without_texts = Add(Expand(kept, /*enters_texts=*/false));
  return state_ids_[std::move(stacks)] = id;
}

Automaton::StateId Automaton::Consume(StateId state, char32_t symbol) {
  std::vector<StackId> next;
  for (const StackId id : states_[state].waiting) {
    const auto [top, done, below, needs] = stacks_[id];
    const Rule& rule = constraint_->rule(top);
    if (rule.kind == Rule::Kind::kRange) {
      if (symbol >= rule.min && symbol <= rule.max) next.push_back(below);
    } else if (rule.symbols[done] == symbol) {
      next.push_back(done + 1 < std::ssize(rule.symbols) ? Push(top, done + 1, below) : below);
    }
  }
  return next.empty() ? kDead : StateOf(std::move(next));
}

inline Automaton::StateId Automaton::Move(StateId state, uint8_t byte) {
  if (moves_[state][byte] == kUnknown) [[unlikely]] {
    const StateId next = Consume(state, byte);
    moves_[state][byte] = next;
  }
  return moves_[state][byte];
}

Automaton::StateId Automaton::After(StateId state, int32_t token) {
  for (const char32_t symbol : constraint_->tokens().SymbolsOf({&token, 1}))
    state = symbol < kFirstControl ? Move(state, symbol) : Consume(state, symbol);
  return state;
}

void Automaton::AllowInText(Stack text, int64_t room, std::span<uint8_t> allowed) const {
  const auto fits = [&](int64_t length) {
    return constraint_->Needs(text.rule, text.done + length) + stacks_[text.below].needs <= room;
  };
  const uint8_t most = std::min<int64_t>(constraint_->rule(text.rule).max - text.done, UINT8_MAX);
  if (!fits(most)) return;
  uint8_t least = 1;
  while (!fits(least)) ++least;
  const std::span<const uint8_t> lengths = constraint_->tokens().plain_lengths();
  for (size_t id = 0; id < lengths.size(); ++id)
    allowed[id] |= static_cast<uint8_t>(static_cast<uint8_t>(lengths[id] - least) <= most - least);
}

void Automaton::Walk(std::span<const TokenIndex::Entry> entries, StateId state, int64_t room,
                     std::span<uint8_t> allowed) {
  std::vector<StateId> path = {state};  // After each byte of the last entry.
  for (auto entry = entries.begin(); entry != entries.end();) {
    const auto [bytes, id, shared] = *entry++;
    if (path.size() <= bytes.size()) path.resize(bytes.size() + 1);
    size_t depth = shared;
    for (; depth < bytes.size() && path[depth] != kDead; ++depth)
      path[depth + 1] = Move(path[depth], bytes[depth]);
    if (path[depth] != kDead) {
      if (Needs(path[depth]) <= room) allowed[id] = 1;
    } else if (entry != entries.end() && entry->shared >= depth) {
      const std::string_view refused = bytes.substr(0, depth);
      entry = std::partition_point(entry, entries.end(), [&](const TokenIndex::Entry& later) {
        return later.bytes.starts_with(refused);
      });
    }
  }
}

std::vector<uint8_t> Automaton::Allowed(StateId state, int64_t room) {
  const TokenIndex& tokens = constraint_->tokens();
  std::vector<uint8_t> allowed(tokens.plain_lengths().size());
  for (const StackId text : states_[state].texts) AllowInText(stacks_[text], room, allowed);
  Walk(tokens.plain(), states_[state].without_texts, room, allowed);
  Walk(tokens.others(), state, room, allowed);
  for (const StackId id : states_[state].waiting) {
    const Rule& rule = constraint_->rule(stacks_[id].rule);
    const char32_t symbol = rule.symbols.empty() ? 0 : rule.symbols[stacks_[id].done];
    if (symbol >= kFirstControl && Needs(Consume(state, symbol)) <= room)
      allowed[symbol - kFirstControl] = 1;
  }
  return allowed;
}

}  // namespace lapidary
