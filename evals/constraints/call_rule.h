#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "evals/constraints/grammar.h"
#include "evals/constraints/value_syntax.h"
#include "util/io/json.h"

namespace lapidary {

// How a chat template writes a reply of calls: lead CALL between CALL tail.
struct CallForm {
  Symbols lead;
  std::optional<Symbols> between;  // Unless it takes only one call.
  Symbols tail;
  // A call is its arguments, whose punctuation holds the rest of it, with a stand-in for the name.
  Syntaxes syntax;
};

// The reply, without its stop token, that makes a message's "tool_calls" given these tools.
using CallWriter = std::function<Symbols(const OrderedJson& tools, const OrderedJson& calls)>;

// Finds it out from a few small calls. Throws if they follow no pattern that it knows.
CallForm FindCallForm(const CallWriter& write);

// One call or more, each of one of the tools, with arguments that its schema allows. `tools` are as
// ReadTools gives them.
RuleId CallsRule(Grammar& grammar, const OrderedJson& tools, const CallForm& form);

}  // namespace lapidary
