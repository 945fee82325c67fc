#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "util/jinja/value.h"

namespace lapidary::jinja {

struct Node {
  // Beside each kind, its children.
  enum class Kind : uint8_t {
    kLiteral,      // None: it is `value`.
    kVariable,     // None: it is called `name`.
    kList,         // Items.
    kTuple,        // Items.
    kDict,         // Key, item, key, item...
    kAttribute,    // Object. The attribute is `name`, and also `value`.
    kItem,         // Object, key.
    kSlice,        // Object, start, stop, step.
    kCall,         // Function, arguments.
    kMethod,       // Object, arguments. This and the next two apply `name`.
    kFilter,       // Value, arguments.
    kTest,         // Value, arguments.
    kKeyword,      // The argument called `name`.
    kNot,          // Operand.
    kAnd,          // Left, right.
    kOr,           // Left, right.
    kArithmetic,   // Left, right, of the operator `name`.
    kComparison,   // First operand, then a kKeyword for each operator and its right operand.
    kConditional,  // Value, condition, alternative.

    kBody,     // Statements. An expression among them is printed.
    kCapture,  // A body, whose output is the value. It has a scope of its own.
    kIf,       // Condition, body, condition, body...
    kFor,      // Target, sequence, condition, body, body for no items.
    kSet,      // Target, value.
    kMacro,    // A kKeyword with its default for each parameter, then the body.
    kBreak,
    kContinue,
  };

  Kind kind = Kind::kBody;
  int line = 0;
  int height = 1;
  std::string name;
  Value value;
  std::vector<Node> children;
};

// Gives a kBody. If this throws, `line` is where.
Node Parse(std::string_view source, int& line);

}  // namespace lapidary::jinja
