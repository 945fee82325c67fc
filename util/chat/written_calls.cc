#include "util/chat/written_calls.h"

#include <utility>
#include <vector>

#include "util/jinja/print.h"
#include "util/utf8.h"

namespace lapidary {
namespace {

using jinja::Text;
using jinja::Type;
using jinja::Value;

struct CallToWrite {
  Value name;
  Value arguments;
};

std::optional<CallToWrite> FindCallToWrite(const Value& call) {
  const Value* const function = call.is(Type::kDict) ? call.Find("function") : nullptr;
  if (function == nullptr || !function->is(Type::kDict)) return std::nullopt;
  const Value* const name = function->Find("name");
  const Value* const given = function->Find("arguments");
  const Value arguments = given != nullptr ? *given : Value::Mapping({}, {});
  if (name == nullptr || !name->is(Type::kString) || !arguments.is(Type::kDict))
    return std::nullopt;
  return CallToWrite{.name = *name, .arguments = arguments};
}

void WriteJsonInTags(const std::vector<CallToWrite>& calls, Text& out) {
  for (const auto& [name, arguments] : calls) {
    if (!Trimmed(out.view()).empty()) out.Append("\n");
    const Value call =
        Value::Mapping({Value::String("name"), Value::String("arguments")}, {name, arguments});
    out.Append(kCallOpen).Append("\n").Append(ToJson(call, {})).Append("\n").Append(kCallClose);
  }
}

void WritePython(const std::vector<CallToWrite>& calls, Text& out) {
  out.Append(kPythonCallsOpen).Append("[");
  for (const CallToWrite& call : calls) {
    if (&call != &calls.front()) out.Append(", ");
    out.Append(call.name.text()).Append("(");
    for (size_t index = 0; index < call.arguments.keys().size(); ++index) {
      if (index > 0) out.Append(", ");
      out.Append(call.arguments.keys()[index].text()).Append("=");
      PrintRepresentation(call.arguments.items()[index], out);
    }
    out.Append(")");
  }
  out.Append("]").Append(kPythonCallsClose);
}

}  // namespace

std::optional<Text> WithCallsWritten(Text content, const Value& calls, CallSyntax syntax) {
  if (!calls.is(Type::kList)) return std::nullopt;
  std::vector<CallToWrite> found;
  for (const Value& call : calls.items()) {
    std::optional<CallToWrite> next = FindCallToWrite(call);
    if (!next) return std::nullopt;
    found.push_back(std::move(*next));
  }
  if (syntax == CallSyntax::kPython) {
    WritePython(found, content);
  } else {
    WriteJsonInTags(found, content);
  }
  return content;
}

}  // namespace lapidary
