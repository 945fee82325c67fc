#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace lapidary {

using Json = nlohmann::json;
// Keeps an object's keys as they were written, which a chat template's output depends on.
using OrderedJson = nlohmann::ordered_json;

// `source` names the text in the Error that a syntax fault or absurd nesting raises.
Json ParseJson(std::string_view text, std::string_view source);

// An OrderedJson finds a key by trying each in turn, so an object's keys are limited too.
inline constexpr size_t kMaxOrderedKeys = 1024;
// Also reads Python's NaN, as null, and its Infinity and -Infinity, as those words in strings.
OrderedJson ParseOrderedJson(std::string_view text, std::string_view source);

Json ReadJsonFile(const std::filesystem::path& path);
void WriteJsonFile(const std::filesystem::path& path, const Json& value);

// One line, with U+FFFD for bytes that are not UTF-8, as a model's output can be.
std::string ToJsonLine(const Json& value);

// The start of a value, to quote in a message.
std::string Excerpt(const Json& value);

// As Python's json.dumps and a template's `tojson` write it, with a space after "," and ":".
std::string SpacedJson(const OrderedJson& value);

}  // namespace lapidary
