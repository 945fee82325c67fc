#include "evals/tasks/json_answers.h"

#include <algorithm>
#include <map>

#include "util/error.h"
#include "util/utf8.h"

namespace lapidary {
namespace {

// A text that is no code block is returned as it is.
std::string_view InsideCodeBlock(std::string_view text) {
  constexpr std::string_view kFence = "```";
  const size_t line_end = text.find('\n');
  if (!text.starts_with(kFence) || !text.ends_with(kFence) || line_end == std::string_view::npos)
    return text;
  text.remove_suffix(kFence.size());
  return text.substr(line_end);
}

using Fields = std::map<std::string, const Json*>;

void ListFields(const Json& value, const std::string& path, Fields& fields) {
  if (value.is_object() && !value.empty()) {
    for (const auto& [key, member] : value.get_ref<const Json::object_t&>())
      ListFields(member, path.empty() ? key : Format("{}.{}", path, key), fields);
  } else if (value.is_array() && std::ranges::any_of(value, &Json::is_object)) {
    for (size_t index = 0; index < value.size(); ++index)
      ListFields(value[index], Format("{}[{}]", path, index), fields);
  } else {
    fields[path] = &value;
  }
}

}  // namespace

std::optional<Json> TryToParseJson(std::string_view text) {
  try {
    return std::make_optional(ParseJson(text, ""));
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::optional<Json> ParseJsonAnswer(std::string_view text) {
  text = Trimmed(InsideCodeBlock(text));
  if (!text.starts_with('{') && !text.starts_with('[')) return std::nullopt;
  return TryToParseJson(text);
}

void CompareFields(const Json& wanted, const Json* given, const std::string& root,
                   Json& prediction) {
  Fields wanted_fields;
  Fields given_fields;
  ListFields(wanted, root, wanted_fields);
  if (given != nullptr) ListFields(*given, root, given_fields);
  for (const auto& [path, value] : wanted_fields) {
    const auto found = given_fields.extract(path);
    prediction["fields"][path] = !found.empty() && *found.mapped() == *value;
    if (found.empty()) prediction["missing_fields"].push_back(path);
  }
  for (const auto& [path, value] : given_fields) {
    // An empty object or list only lacks what is wanted in it, which has been counted.
    if (!value->is_structured() || !value->empty()) prediction["extra_fields"].push_back(path);
  }
}

std::string FieldName(std::string_view path) {
  std::string name;
  for (size_t at = 0; at < path.size(); ++at) {
    const size_t close = path[at] == '[' ? path.find_first_not_of("0123456789", at + 1) : at;
    if (close > at + 1 && close < path.size() && path[close] == ']') {
      at = close;
    } else {
      name += path[at];
    }
  }
  if (path.starts_with('[') && name.starts_with('.')) name.erase(0, 1);
  return name.empty() ? "(whole value)" : name;
}

std::optional<Json> JudgeJson(std::string_view answer, std::string_view reply) {
  const std::optional<Json> wanted = ParseJsonAnswer(answer);
  if (!wanted) return std::nullopt;
  // A program that expects bare JSON could not read a code block.
  const std::optional<Json> given =
      TryToParseJson(InsideCodeBlock(answer) == answer ? reply : InsideCodeBlock(reply));
  Json judged = {{"correct", given && *given == *wanted}, {"valid", given.has_value()}};
  CompareFields(*wanted, given ? &*given : nullptr, "", judged);
  return std::make_optional(std::move(judged));
}

}  // namespace lapidary
