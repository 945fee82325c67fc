#pragma once

#include "evals/constraints/grammar.h"
#include "evals/constraints/value_syntax.h"
#include "util/io/json.h"

namespace lapidary {

// JSON that may be compact, spaced or indented.
Syntaxes JsonSyntax();

// Matches only values that the schema allows. An object's properties come in the schema's order.
// Errors name the property at fault, but not the schema: the caller adds that.
RuleId SchemaRule(Grammar& grammar, const OrderedJson& schema, const Syntaxes& syntax);

}  // namespace lapidary
