#pragma once

#include <algorithm>
#include <chrono>
#include <string>

#include "util/io/json.h"
#include "util/utf8.h"

namespace lapidary::testing {

inline bool IsDate(const std::string& text) {
  const auto part = [&](size_t start, size_t digits) {
    return std::stoi(text.substr(start, digits));
  };
  return text.size() == 10 && (std::chrono::year(part(0, 4)) / part(5, 2) / part(8, 2)).ok();
}

inline bool KeepsLimit(const Json& value, const std::string& keyword, const Json& rule) {
  if (value.is_number()) {
    if (keyword == "minimum") return value >= rule;
    if (keyword == "maximum") return value <= rule;
    if (keyword == "exclusiveMinimum") return value > rule;
    return keyword != "exclusiveMaximum" || value < rule;
  }
  if (value.is_string()) {
    const auto text = value.get<std::string>();
    if (keyword == "minLength") return CountCharacters(text) >= rule;
    if (keyword == "maxLength") return CountCharacters(text) <= rule;
    return keyword != "format" || rule != "date" || IsDate(text);
  }
  if (keyword == "minItems") return !value.is_array() || value.size() >= rule;
  if (keyword == "maxItems") return !value.is_array() || value.size() <= rule;
  return keyword != "required" || !value.is_object() ||
         std::ranges::all_of(rule, [&](const Json& key) { return value.contains(key); });
}

// Judges a parsed value by JSON Schema's own definitions. It shares nothing with the constraints.
inline bool IsValid(const Json& value, const Json& schema, const Json& root);

inline bool KeepsRule(const Json& value, const std::string& keyword, const Json& rule,
                      const Json& root) {
  const auto matches = [&](const Json& part) { return IsValid(value, part, root); };
  const auto has_type = [&](const Json& type) {
    return type == value.type_name() || (type == "integer" && value.is_number_integer());
  };
  if (keyword == "type") return std::ranges::any_of(rule, has_type);
  if (keyword == "const") return value == rule;
  if (keyword == "enum") return std::count(rule.begin(), rule.end(), value) > 0;
  if (keyword == "$ref")
    return matches(root.at(Json::json_pointer(rule.get<std::string>().substr(1))));
  if (keyword == "allOf") return std::ranges::all_of(rule, matches);
  if (keyword == "anyOf") return std::ranges::any_of(rule, matches);
  if (keyword == "oneOf") return std::ranges::count_if(rule, matches) == 1;
  return KeepsLimit(value, keyword, rule);
}

inline bool IsValid(const Json& value, const Json& schema, const Json& root) {
  if (schema.is_boolean()) return schema.get<bool>();
  for (const auto& item : schema.items()) {
    if (!KeepsRule(value, item.key(), item.value(), root)) return false;
  }
  if (!value.is_structured()) return true;
  const Json prefix = schema.value("prefixItems", Json::array());
  const Json properties = schema.value("properties", Json::object());
  size_t index = 0;
  for (const auto& item : value.items()) {
    Json part = properties.value(item.key(), schema.value("additionalProperties", Json(true)));
    if (value.is_array())
      part = index < prefix.size() ? prefix[index] : schema.value("items", Json(true));
    if (!IsValid(item.value(), part, root)) return false;
    ++index;
  }
  return true;
}

// The parser refuses bytes that are not UTF-8, and halves of surrogate pairs.
inline bool IsValidText(const std::string& text, const Json& schema) {
  return Json::accept(text) && IsValid(Json::parse(text), schema, schema);
}

}  // namespace lapidary::testing
