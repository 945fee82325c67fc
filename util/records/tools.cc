#include "util/records/tools.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "util/error.h"
#include "util/io/json_values.h"
#include "util/records/messages.h"
#include "util/records/text_reader.h"

namespace lapidary {
namespace {

// Keywords of a schema whose values are data, and may be null.
constexpr auto kDataKeywords = std::to_array<std::string_view>({"default", "const"});
constexpr auto kDataListKeywords = std::to_array<std::string_view>({"enum", "examples"});
// Those whose keys are names, not keywords.
constexpr auto kNamingKeywords =
    std::to_array<std::string_view>({"properties", "patternProperties", "$defs", "definitions"});

void RemoveSchemaPadding(OrderedJson& schema) {
  if (schema.is_array()) std::ranges::for_each(schema, RemoveSchemaPadding);
  if (!schema.is_object()) return;
  std::vector<std::string> padding;
  for (auto& [keyword, value] : schema.get_ref<OrderedJson::object_t&>()) {
    if (std::ranges::count(kDataKeywords, keyword) > 0) continue;
    if (value.is_null()) {
      padding.push_back(keyword);
    } else if (value.is_object() && std::ranges::count(kNamingKeywords, keyword) > 0) {
      EraseNulls(value);
      std::ranges::for_each(value, RemoveSchemaPadding);
    } else if (std::ranges::count(kDataListKeywords, keyword) == 0) {
      RemoveSchemaPadding(value);
    }
  }
  for (const std::string& keyword : padding) schema.erase(keyword);
}

// The part of a schema that has this keyword: itself, or one of its alternatives.
const OrderedJson& FindKeyword(const OrderedJson& schema, std::string_view keyword) {
  for (const char* choice : {"anyOf", "oneOf", "allOf"}) {
    for (const OrderedJson& alternative : MemberOf(schema, choice)) {
      if (alternative.contains(keyword)) return MemberOf(alternative, keyword);
    }
  }
  return MemberOf(schema, keyword);
}

// `declared` holds the schemas of the object's keys, or is null if they are not known.
void RemoveArgumentPadding(OrderedJson& object, const OrderedJson& declared, bool is_padded);

void RemoveValuePadding(OrderedJson& value, const OrderedJson& schema, bool is_padded) {
  if (value.is_object()) RemoveArgumentPadding(value, FindKeyword(schema, "properties"), is_padded);
  // Arrow makes every number a float where another row has a fraction under the same key.
  if (value.is_number_float() && FindKeyword(schema, "type") == "integer") {
    const auto number = value.get<double>();
    if (number == std::trunc(number) && std::abs(number) < 0x1p53)
      value = static_cast<int64_t>(number);
  }
  if (!value.is_array()) return;
  for (OrderedJson& item : value) RemoveValuePadding(item, FindKeyword(schema, "items"), is_padded);
}

void RemoveArgumentPadding(OrderedJson& object, const OrderedJson& declared, bool is_padded) {
  std::vector<std::string> padding;
  for (auto& [name, value] : object.get_ref<OrderedJson::object_t&>()) {
    if (value.is_null() && (declared.is_null() ? is_padded : !declared.contains(name))) {
      padding.push_back(name);
    }
    RemoveValuePadding(value, MemberOf(declared, name), is_padded);
  }
  for (const std::string& name : padding) object.erase(name);
}

// Null if the function is not among the tools.
const OrderedJson& DeclaredArguments(const OrderedJson& name, const OrderedJson& tools) {
  static const OrderedJson unknown;
  static const OrderedJson none = OrderedJson::object();
  for (const OrderedJson& tool : tools) {
    const OrderedJson& function = tool.at("function");
    if (MemberOf(function, "name") != name) continue;
    for (const char* key : {"parameters", "input_schema", "parametersJsonSchema"}) {
      const OrderedJson& schema = MemberOf(function, key);
      if (schema.contains("properties")) return schema["properties"];
      // Some data sets list the arguments with no schema around them.
      if (schema.is_object() && !MemberOf(schema, "type").is_string()) return schema;
    }
    return none;
  }
  return unknown;
}

// A tool's description and a call of it are wrapped alike.
OrderedJson ReadFunction(OrderedJson entry, std::string_view source) {
  if (entry.contains("name") && IsPadding(MemberOf(entry, "function"))) {
    entry.erase("type");
    entry.erase("function");
    OrderedJson wrapped = OrderedJson::object();
    wrapped["type"] = "function";
    wrapped["function"] = std::move(entry);
    entry = std::move(wrapped);
  }
  Require(!MemberOf(MemberOf(entry, "function"), "name").is_null(),
          R"({}: a tool, or a call of one, must be an object with a "name")", source);
  return entry;
}

// A list, which may be in a string, an object of lists, or only its one object.
OrderedJson ReadObjects(OrderedJson written, std::string_view source) {
  if (written.is_string() && !IsBlank(written.get_ref<std::string&>())) {
    written = ParseOrderedJson(written.get_ref<std::string&>(), source);
  }
  if (IsPadding(written)) return OrderedJson::array();
  written = AsRows(std::move(written));
  if (written.is_object()) written = OrderedJson::array({std::move(written)});
  return ReadList(std::move(written), source);
}

}  // namespace

OrderedJson ReadTools(OrderedJson list, std::string_view source) {
  OrderedJson tools;
  if (list.is_null()) return tools;
  for (OrderedJson& entry : ReadObjects(std::move(list), source)) {
    OrderedJson declarations;
    if (entry.is_object()) {
      declarations = Take(entry, {"functiondeclarations", "function_declarations"});
    }
    if (declarations.is_null()) declarations.push_back(std::move(entry));
    for (OrderedJson& tool : ReadObjects(std::move(declarations), source)) {
      RemoveSchemaPadding(tool);
      tools.push_back(ReadFunction(std::move(tool), source));
    }
  }
  return tools;
}

OrderedJson ReadCalls(OrderedJson written, const OrderedJson& tools, bool is_padded,
                      std::string_view source) {
  if (written.is_null()) return OrderedJson::array();
  is_padded = is_padded && !written.is_string();  // Arrow leaves the inside of a string alone.
  OrderedJson calls = ReadObjects(std::move(written), Format("{}: the call", source));
  for (OrderedJson& call : calls) {
    call = ReadFunction(std::move(call), source);
    OrderedJson& arguments = call["function"]["arguments"];
    const bool is_spelled = arguments.is_string();
    if (is_spelled) {
      const auto& text = arguments.get_ref<const std::string&>();
      arguments = IsBlank(text) ? OrderedJson()
                                : ParseOrderedJson(text, Format(R"({}: "arguments")", source));
    }
    if (arguments.is_null()) arguments = OrderedJson::object();
    if (!arguments.is_object()) continue;
    RemoveArgumentPadding(arguments, DeclaredArguments(call["function"]["name"], tools),
                          is_padded && !is_spelled);
  }
  return calls;
}

}  // namespace lapidary
