#include "util/jinja/template.h"

#include <algorithm>
#include <span>
#include <utility>

#include "util/error.h"
#include "util/jinja/builtins.h"
#include "util/jinja/operators.h"
#include "util/jinja/parser.h"
#include "util/jinja/print.h"
#include "util/utf8.h"

namespace lapidary::jinja {
namespace {

using Kind = Node::Kind;

constexpr int kMaxDepth = 400;  // Statements, expressions and calls together.

// The template, each turn of a loop, each call of a macro and each captured body has one.
struct Scope {
  const Scope* outer = nullptr;
  Variables variables;
};

enum class Flow : uint8_t { kNext, kBreak, kContinue };

class Interpreter {
 public:
  explicit Interpreter(Variables variables) : top_{.variables = std::move(variables)} {}

  Text Run(const Node& body) {
    Text out;
    Execute(body, top_, out);
    return out;
  }

  int line() const { return line_; }

 private:
  Flow Execute(const Node& node, Scope& scope, Text& out) {
    const Level level(depth_, kMaxDepth);
    line_ = node.line;
    Budget::Charge(kStepWork);
    const std::vector<Node>& parts = node.children;
    switch (node.kind) {
      case Kind::kBody:
        for (const Node& statement : parts) {
          if (const Flow flow = Execute(statement, scope, out); flow != Flow::kNext) return flow;
        }
        break;
      case Kind::kIf:
        for (size_t i = 0; i < parts.size(); i += 2) {
          if (Evaluate(parts[i], scope).truth()) return Execute(parts[i + 1], scope, out);
        }
        break;
      case Kind::kFor:
        ExecuteFor(node, scope, out);
        break;
      case Kind::kSet:
        Assign(parts[0], Evaluate(parts[1], scope), scope);
        break;
      case Kind::kMacro:
        scope.variables[node.name] = Value::Function(node.name, std::ssize(macros_));
        macros_.push_back(&node);
        break;
      case Kind::kBreak:
        return Flow::kBreak;
      case Kind::kContinue:
        return Flow::kContinue;
      default:
        Print(Evaluate(node, scope), out);
    }
    return Flow::kNext;
  }

  void ExecuteFor(const Node& node, const Scope& scope, Text& out) {
    const Node& target = node.children[0];
    const Node& condition = node.children[2];
    Value list = Evaluate(node.children[1], scope).Iterate();
    if (condition.kind != Kind::kLiteral || !condition.value.truth()) {
      std::vector<Value> kept = list.items();
      std::erase_if(kept, [&](const Value& item) {
        Scope inner{&scope};
        Assign(target, item, inner);
        return !Evaluate(condition, inner).truth();
      });
      list = Value::Sequence(std::move(kept));
    }
    bool has_finished_a_turn = false;  // Jinja runs `else` too if every turn was cut short.
    for (int64_t index = 0; index < list.Length(); ++index) {
      Scope inner{&scope};
      inner.variables["loop"] = Value::Loop(list, index);
      Assign(target, list.items()[index], inner);
      const Flow flow = Execute(node.children[3], inner, out);
      if (flow == Flow::kBreak) break;
      if (flow == Flow::kNext) has_finished_a_turn = true;
    }
    Scope inner{&scope};
    if (!has_finished_a_turn) Execute(node.children[4], inner, out);
  }

  void Assign(const Node& target, const Value& value, Scope& scope) {
    Budget::Charge(kStepWork + target.name.size());
    if (target.kind == Kind::kVariable) {
      scope.variables[target.name] = value;
    } else if (target.kind == Kind::kAttribute) {
      const Value object = Evaluate(target.children[0], scope);
      if (!object.is(Type::kNamespace)) object.Refuse("a namespace");
      object.Set(target.value, value);
    } else {
      const Value list = value.Iterate();
      Require(list.items().size() == target.children.size(), "cannot unpack {} values into {}",
              list.items().size(), target.children.size());
      for (size_t i = 0; i < target.children.size(); ++i) {
        Assign(target.children[i], list.items()[i], scope);
      }
    }
  }

  Value Evaluate(const Node& node, const Scope& scope) {
    const Level level(depth_, kMaxDepth);
    const int outer_line = std::exchange(line_, node.line);
    Budget::Charge(kStepWork + node.name.size());
    Value value = Dispatch(node, scope);
    line_ = outer_line;
    return value;
  }

  Value Dispatch(const Node& node, const Scope& scope) {
    switch (node.kind) {
      case Kind::kLiteral:
        return node.value;
      case Kind::kVariable:
        return LookUp(node, scope);
      case Kind::kAttribute:
        return GetAttribute(Evaluate(node.children[0], scope), node.value);
      case Kind::kCall:
      case Kind::kMethod:
      case Kind::kFilter:
      case Kind::kTest:
        return Call(node, scope);
      case Kind::kAnd:
      case Kind::kOr: {
        const Value left = Evaluate(node.children[0], scope);
        return left.truth() == (node.kind == Kind::kOr) ? left : Evaluate(node.children[1], scope);
      }
      case Kind::kComparison:
        return Value::Bool(HoldsThroughout(node, scope));
      case Kind::kConditional:
        return Evaluate(node.children[Evaluate(node.children[1], scope).truth() ? 0 : 2], scope);
      case Kind::kCapture:
        return Capture(node.children[0], {&scope});
      default:
        std::vector<Value> operands;
        operands.reserve(node.children.size());
        for (const Node& child : node.children) operands.push_back(Evaluate(child, scope));
        return Combine(node, std::move(operands));
    }
  }

  static Value Combine(const Node& node, std::vector<Value> operands) {
    switch (node.kind) {
      case Kind::kNot:
        return Value::Bool(!operands[0].truth());
      case Kind::kArithmetic:
        return Calculate(node.name, operands[0], operands[1]);
      case Kind::kItem:
        return GetItem(operands[0], operands[1]);
      case Kind::kSlice:
        return GetSlice(operands[0], operands[1], operands[2], operands[3]);
      case Kind::kDict: {
        Value dict = Value::Mapping({}, {});
        for (size_t i = 0; i < operands.size(); i += 2) dict.Set(operands[i], operands[i + 1]);
        return dict;
      }
      default:
        return Value::Sequence(std::move(operands),
                               node.kind == Kind::kList ? Type::kList : Type::kTuple);
    }
  }

  static Value LookUp(const Node& variable, const Scope& innermost) {
    for (const Scope* scope = &innermost; scope != nullptr; scope = scope->outer) {
      const auto found = scope->variables.find(variable.name);
      if (found != scope->variables.end()) return found->second;
    }
    return IsGlobalFunction(variable.name) ? Value::Function(variable.name)
                                           : Value::Undefined(variable.value);
  }

  bool HoldsThroughout(const Node& comparison, const Scope& scope) {
    Value left = Evaluate(comparison.children[0], scope);
    for (const Node& link : std::span(comparison.children).subspan(1)) {
      Value right = Evaluate(link.children[0], scope);
      if (!Compare(link.name, left, right)) return false;
      left = std::move(right);
    }
    return true;
  }

  Value Capture(const Node& body, Scope scope) {
    Text out;
    Execute(body, scope, out);
    return Value(std::move(out));
  }

  Value Call(const Node& node, const Scope& scope) {
    const Value subject = Evaluate(node.children[0], scope);
    Arguments arguments;
    for (const Node& argument : std::span(node.children).subspan(1)) {
      if (argument.kind == Kind::kKeyword) {
        arguments.keywords.emplace_back(argument.name, Evaluate(argument.children[0], scope));
      } else {
        arguments.positional.push_back(Evaluate(argument, scope));
      }
    }
    if (node.kind == Kind::kFilter) return ApplyFilter(node.name, subject, arguments);
    if (node.kind == Kind::kTest) return Value::Bool(ApplyTest(node.name, subject, arguments));
    if (node.kind == Kind::kMethod) return CallMethod(node.name, subject, arguments);
    if (!subject.is(Type::kFunction)) subject.Refuse("a function");
    if (subject.index() != Value::kBuiltIn) return CallMacro(*macros_[subject.index()], arguments);
    return CallGlobalFunction(subject.label()->view(), arguments);
  }

  Value CallMacro(const Node& macro, const Arguments& arguments) {
    std::vector<std::string_view> names(macro.children.size() - 1);
    for (size_t i = 0; i < names.size(); ++i) names[i] = macro.children[i].name;
    const std::vector<std::optional<Value>> given = arguments.Match(names);
    Scope scope{&top_};
    for (size_t i = 0; i < names.size(); ++i) {
      const Node& parameter = macro.children[i];
      Budget::Charge(parameter.name.size());
      scope.variables[parameter.name] =
          given[i] ? *given[i] : Evaluate(parameter.children[0], scope);
    }
    return Capture(macro.children.back(), std::move(scope));
  }

  Scope top_;
  std::vector<const Node*> macros_;
  int depth_ = 0;
  int line_ = 1;
};

}  // namespace

Template::Template(std::string source, std::string name)
    : source_(std::move(source)), name_(std::move(name)) {
  Require(source_.size() <= kMaxSourceBytes, "{} is longer than {} bytes", name_, kMaxSourceBytes);
  Require(FindInvalidUtf8(source_) == std::string::npos, "{} is not UTF-8", name_);
  int line = 1;
  try {
    body_ = std::make_shared<const Node>(Parse(source_, line));
  } catch (const Error& error) {
    Fail("{}, line {}: {}", name_, line, error.what());
  }
}

Text Template::Render(Variables variables, const Limits& limits) const {
  const Budget budget(limits);
  Interpreter interpreter(std::move(variables));
  try {
    return interpreter.Run(*body_);
  } catch (const Error& error) {
    Fail("{}, line {}: {}", name_, interpreter.line(), error.what());
  }
}

}  // namespace lapidary::jinja
