#include "util/chat/chat_tools.h"

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "util/chat/chat_input.h"
#include "util/error.h"
#include "util/io/json_values.h"

namespace lapidary {
namespace {

const OrderedJson& ParametersOf(const OrderedJson& function) {
  static const OrderedJson none = OrderedJson::object();
  for (const char* key : {"parametersJsonSchema", "input_schema", "parameters"}) {
    if (function.contains(key)) return function[key];
  }
  return none;
}

void RequireShownParameters(const OrderedJson& schema, const OrderedJson& tool_name,
                            const MessageForms& forms) {
  if (schema.contains("items")) RequireShownParameters(schema["items"], tool_name, forms);
  const OrderedJson& properties = MemberOf(schema, "properties");
  if (!properties.is_object()) return;
  for (const auto& [name, inner] : properties.get_ref<const OrderedJson::object_t&>()) {
    if (std::ranges::count(forms.lost_parameters, name) > 0) {
      Fail(
          "the chat template leaves out any parameter called {}, so the model would never see "
          "that one of the tool {}; rename it",
          QuoteName(name), Excerpt(tool_name));
    }
    RequireShownParameters(inner, tool_name, forms);
  }
}

const OrderedJson& NameOfCall(const OrderedJson& call) {
  return MemberOf(MemberOf(call, "function"), "name");
}

// Of the result at `place` among the `count` that follow the calls.
OrderedJson NameOfResult(const OrderedJson& result, const OrderedJson& calls, size_t place,
                         size_t count) {
  const OrderedJson& id = MemberOf(result, "tool_call_id");
  const auto is_answered = [&](const OrderedJson& call) { return MemberOf(call, "id") == id; };
  if (!id.is_null() && std::ranges::count_if(calls, is_answered) == 1)
    return NameOfCall(*std::ranges::find_if(calls, is_answered));
  const OrderedJson& own = MemberOf(result, "name");
  if (own.is_string() && !own.get_ref<const std::string&>().empty()) return own;
  if (!calls.is_array() || calls.empty()) return nullptr;
  if (calls.size() == count) return NameOfCall(calls[place]);
  const bool is_one_tool = std::ranges::all_of(
      calls, [&](const OrderedJson& call) { return NameOfCall(call) == NameOfCall(calls[0]); });
  return is_one_tool ? NameOfCall(calls[0]) : OrderedJson();
}

}  // namespace

OrderedJson ArgumentsSchema(const OrderedJson& function) {
  OrderedJson schema = ParametersOf(function);
  Require(schema.is_object(), "its parameters are not a schema, which is an object");
  const auto has = [&](const char* keyword) { return schema.contains(keyword); };
  if (std::ranges::none_of(
          std::array{"properties", "additionalProperties", "$ref", "allOf", "anyOf", "oneOf"},
          has)) {
    // Some data sets list the arguments with no schema around them.
    const bool is_bare = !has("type") || !schema["type"].is_string();
    OrderedJson properties = is_bare ? std::exchange(schema, {}) : OrderedJson::object();
    schema["properties"] = std::move(properties);
  }
  schema["type"] = "object";
  return schema;
}

OrderedJson FitTool(OrderedJson tool, const MessageForms& forms) {
  if (!MemberOf(tool, "function").is_object()) return tool;
  OrderedJson& function = tool["function"];
  if (forms.parameters_need_schema && ParametersOf(function).is_object() &&
      !MemberOf(function, "parameters").contains("properties")) {
    OrderedJson schema = ArgumentsSchema(function);
    if (!MemberOf(schema, "properties").empty()) function["parameters"] = std::move(schema);
  }
  RequireShownParameters(MemberOf(function, "parameters"), MemberOf(function, "name"), forms);
  return tool;
}

std::vector<OrderedJson> NameResults(const OrderedJson& messages) {
  std::vector<OrderedJson> names(messages.size());
  for (size_t first = 1, end = 1; first < messages.size(); first = ++end) {
    while (end < messages.size() && MemberOf(messages[end], "role") == "tool") ++end;
    const OrderedJson& calls = MemberOf(messages[first - 1], "tool_calls");
    for (size_t at = first; at < end; ++at)
      names[at] = NameOfResult(messages[at], calls, at - first, end - first);
  }
  return names;
}

}  // namespace lapidary
