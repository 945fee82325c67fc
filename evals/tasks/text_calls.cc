#include "evals/tasks/text_calls.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "evals/tasks/python_literals.h"
#include "util/chat/call_syntax.h"
#include "util/utf8.h"

namespace lapidary {
namespace {

constexpr std::string_view kParameterOpen = "<parameter=";
constexpr std::string_view kParameterClose = "</parameter>";
constexpr std::string_view kFunctionClose = "</function>";

bool IsNext(std::string_view text, std::string_view mark) { return TakeMark(text, mark); }

bool SkipPast(std::string_view& text, std::string_view mark) {
  const size_t found = text.find(mark);
  if (found != std::string_view::npos) text.remove_prefix(found + mark.size());
  return found != std::string_view::npos;
}

// Takes a name and the mark after it. Nothing if one of `stops` other than that comes first.
std::optional<std::string> TakeName(std::string_view& text, char mark, std::string_view stops) {
  const size_t end = text.find_first_of(stops);
  if (end == std::string_view::npos || text[end] != mark) return std::nullopt;
  const std::string_view name = Trimmed(text.substr(0, end));
  if (name.empty()) return std::nullopt;
  text.remove_prefix(end + 1);
  return std::string(name);
}

// `text` starts at the call, and goes on at the next mark that opens one.
Json TakeMalformedCall(std::string_view& text, std::string_view name, std::string_view open) {
  const std::string_view whole = text.substr(0, text.find(open));
  text.remove_prefix(whole.size());
  return {{"name", name}, {"arguments", Trimmed(whole)}};
}

std::optional<std::string> TakeTagName(std::string_view& text, std::string_view open) {
  return TakeMark(text, open) ? TakeName(text, '>', ">\n") : std::nullopt;
}

// A value may quote the tag that closes it, so only what follows that tag tells where it ends.
std::optional<std::string_view> TakeTaggedValue(std::string_view& text) {
  const std::string_view start = text;
  while (SkipPast(text, kParameterClose)) {
    if (!IsNext(text, kParameterOpen) && !IsNext(text, kFunctionClose)) continue;
    std::string_view value = start.substr(0, start.size() - text.size() - kParameterClose.size());
    if (value.starts_with('\n')) value.remove_prefix(1);
    if (value.ends_with('\n')) value.remove_suffix(1);
    return value;
  }
  return std::nullopt;
}

Json TypedValue(std::string_view written, const std::string& tool, const std::string& parameter,
                const Json& wanted) {
  const bool is_text = std::ranges::any_of(wanted, [&](const Json& call) {
    const Json& arguments = call.at("arguments");
    return call.at("name") == tool && arguments.contains(parameter) &&
           arguments.at(parameter).is_string();
  });
  std::string_view rest = written;
  const std::optional<Json> value = is_text ? std::nullopt : TakeLiteral(rest);
  return value && !value->is_string() && Trimmed(rest).empty() ? *value : Json(written);
}

std::optional<Json> TakeTaggedArguments(std::string_view& text, const std::string& tool,
                                        const Json& wanted) {
  Json arguments = Json::object();
  while (!TakeMark(text, kFunctionClose)) {
    const std::optional<std::string> name = TakeTagName(text, kParameterOpen);
    if (!name || arguments.contains(*name)) return std::nullopt;
    const std::optional<std::string_view> value = TakeTaggedValue(text);
    if (!value) return std::nullopt;
    arguments[*name] = TypedValue(*value, tool, *name, wanted);
  }
  if (!TakeMark(text, kCallClose)) return std::nullopt;
  return arguments;
}

// Of a tool if `mark` is the bracket, and of a parameter if it is the equals sign.
std::optional<std::string> TakePythonName(std::string_view& text, char mark) {
  return TakeName(text, mark, "=(),'\"<");
}

bool TakeEndOfCalls(std::string_view& text) {
  return TakeMark(text, "]") && TakeMark(text, kPythonCallsClose);
}

// Whether the text goes on as it would after an argument. It may have been cut off after the call.
bool EndsArgument(std::string_view text) {
  const bool has_comma = TakeMark(text, ",");
  if (!TakeMark(text, ")")) return has_comma && TakePythonName(text, '=');
  if (TakeMark(text, ",") && !IsNext(text, "]")) return TakePythonName(text, '(').has_value();
  return Trimmed(text).empty() || TakeEndOfCalls(text);
}

std::optional<Json> TakePythonValue(std::string_view& text) {
  std::string_view rest = text;
  std::optional<Json> value = TakeLiteral(rest);
  if (!IsNext(text, "'") || (value && EndsArgument(rest))) {
    text = rest;
    return value;
  }
  TakeMark(text, "'");
  const std::string_view start = text;
  while (SkipPast(text, "'")) {
    if (EndsArgument(text)) return Json(start.substr(0, start.size() - text.size() - 1));
  }
  return std::nullopt;
}

std::optional<Json> TakePythonArguments(std::string_view& text) {
  Json arguments = Json::object();
  for (bool may_go_on = true; !TakeMark(text, ")"); may_go_on = TakeMark(text, ",")) {
    const std::optional<std::string> name = TakePythonName(text, '=');
    if (!may_go_on || !name || arguments.contains(*name)) return std::nullopt;
    std::optional<Json> value = TakePythonValue(text);
    if (!value) return std::nullopt;
    arguments[*name] = std::move(*value);
  }
  return arguments;
}

// `text` follows the opening mark. The first malformed call takes in all later ones of its list.
void TakePythonList(std::string_view& text, Json& calls) {
  const bool is_list = TakeMark(text, "[");
  if (std::string_view rest = text; is_list && TakeEndOfCalls(rest)) return;
  for (bool is_last = false; !is_last;) {
    std::string_view rest = text;
    const std::optional<std::string> name = TakePythonName(rest, '(');
    const std::optional<Json> arguments = name ? TakePythonArguments(rest) : std::nullopt;
    const bool has_comma = TakeMark(rest, ",");
    is_last = !has_comma || IsNext(rest, "]");
    if (!is_list || !arguments || (is_last && !TakeEndOfCalls(rest))) {
      calls.push_back(TakeMalformedCall(text, name.value_or(""), kPythonCallsOpen));
      return;
    }
    calls.push_back({{"name", *name}, {"arguments", *arguments}});
    text = rest;
  }
}

}  // namespace

Json ReadTaggedCalls(std::string_view text, const Json& wanted) {
  Json calls = Json::array();
  while (SkipPast(text, kCallOpen)) {
    std::string_view rest = text;
    const std::optional<std::string> name = TakeTagName(rest, "<function=");
    if (const auto arguments = name ? TakeTaggedArguments(rest, *name, wanted) : std::nullopt) {
      calls.push_back({{"name", *name}, {"arguments", *arguments}});
      text = rest;
    } else {
      calls.push_back(TakeMalformedCall(text, name.value_or(""), kCallOpen));
    }
  }
  return calls;
}

Json ReadPythonCalls(std::string_view text) {
  Json calls = Json::array();
  while (SkipPast(text, kPythonCallsOpen)) TakePythonList(text, calls);
  return calls;
}

}  // namespace lapidary
