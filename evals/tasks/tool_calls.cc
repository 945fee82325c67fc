#include "evals/tasks/tool_calls.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <ranges>
#include <utility>
#include <vector>

#include "evals/tasks/json_answers.h"
#include "util/format.h"
#include "util/utf8.h"

namespace lapidary {
namespace {

constexpr size_t kAbsent = std::string_view::npos;

// The length of the text through the brace that closes its first one, or 0.
size_t BracedLength(std::string_view text) {
  int64_t depth = 0;
  bool in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '"') in_string = !in_string;
    if (in_string) {
      if (text[at] == '\\') ++at;
    } else if (text[at] == '{') {
      ++depth;
    } else if (text[at] == '}' && --depth == 0) {
      return at + 1;
    }
  }
  return 0;
}

Json ParseOrNull(std::string_view text) { return TryToParseJson(text).value_or(Json()); }

// The text's JSON objects, and as strings what lies between them.
Json SplitAtObjects(std::string_view text) {
  Json pieces = Json::array();
  for (size_t at = 0; (at = text.find('{', at)) != kAbsent;) {
    const size_t length = BracedLength(text.substr(at));
    Json object = ParseOrNull(text.substr(at, length));
    if (object.is_null()) {
      ++at;
      continue;
    }
    pieces.push_back(Trimmed(text.substr(0, at)));
    pieces.push_back(std::move(object));
    text.remove_prefix(std::exchange(at, 0) + length);
  }
  pieces.push_back(Trimmed(text));
  return pieces;
}

Json Call(const Json& name, const Json& arguments) {
  return {
      {"name", name},
      {"arguments", arguments.is_string() ? ParseOrNull(arguments.get<std::string>()) : arguments}};
}

bool IsInWord(char byte) { return std::isalnum(static_cast<uint8_t>(byte)) != 0 || byte == '_'; }

size_t FindWord(std::string_view text, std::string_view word, size_t from) {
  const auto is_in_word = [&](size_t at) { return at < text.size() && IsInWord(text[at]); };
  size_t at = text.find(word, from);
  while (at != kAbsent && (is_in_word(at - 1) || is_in_word(at + word.size())))
    at = text.find(word, at + 1);
  return at;
}

// The calls, with their arguments in the order in which the text names them.
OrderedJson OrderedAsIn(std::string_view text, OrderedJson calls) {
  size_t start = 0;
  for (OrderedJson& call : calls) {
    OrderedJson& arguments = call["function"]["arguments"];
    if (!arguments.is_object()) continue;
    std::multimap<size_t, std::string> names;
    for (const auto& argument : arguments.items())
      names.emplace(FindWord(text, argument.key(), start), argument.key());
    OrderedJson ordered = OrderedJson::object();
    for (const auto& [at, name] : names) {
      ordered[name] = arguments[name];
      if (at != kAbsent) start = at + name.size();
    }
    arguments = std::move(ordered);
  }
  return calls;
}

std::string NameOfCall(const Json& call) {
  const Json& name = call.at("name");
  return name.is_string() ? name.get<std::string>() : name.dump();
}

// Whether the text has that argument of the call as the syntax writes it. That is, from its name
// on, what a call with only this argument has beyond one with none.
bool HasArgument(std::string_view text, OrderedJson call, const std::string& name,
                 const CallRenderer& render) {
  OrderedJson& arguments = call["function"]["arguments"];
  if (!arguments.is_object()) return false;
  const OrderedJson value = arguments.at(name);
  arguments = OrderedJson::object();
  const std::string without = render(OrderedJson::array({call}));
  arguments[name] = value;
  const std::string with = render(OrderedJson::array({call}));
  const size_t start = with.find(name, std::ranges::mismatch(with, without).in1 - with.begin());
  const auto last_other =
      std::ranges::mismatch(std::views::reverse(with), std::views::reverse(without)).in1;
  const size_t end = last_other.base() - with.begin();
  if (start >= end) return false;
  const std::string_view written = std::string_view(with).substr(start, end - start);
  for (size_t at = 0; (at = FindWord(text, written, at)) != kAbsent; ++at) {
    if (!text.substr(at + written.size()).starts_with('.')) return true;  // 2.5 is not 2.
  }
  return false;
}

// The calls of a text that has none in valid JSON. There is no parser for each syntax, so they have
// only those of their arguments that are right.
Json FindOtherCalls(std::string_view text, const OrderedJson& calls, std::string_view opening,
                    const CallRenderer& render) {
  Json found = Json::array();
  for (size_t at = 0; !opening.empty() && (at = text.find(opening, at)) != kAbsent;) {
    at += opening.size();
    const std::string_view rest = Trimmed(text.substr(at));
    const std::string name(rest.begin(), std::ranges::find_if(rest, [](char byte) {
                             return !IsInWord(byte) && byte != '.' && byte != '-';
                           }));
    if (!name.empty()) found.push_back(Call(name, Json::object()));
  }
  if (found.empty() && !opening.empty()) return found;
  const Json wanted = NamesAndArguments(calls);
  for (size_t index = 0; index < wanted.size(); ++index) {
    const std::string name = NameOfCall(wanted[index]);
    auto call = std::ranges::find(found, Call(name, Json::object()));
    if (call == found.end()) {
      // A later call may open otherwise than the first.
      if (std::ranges::count(found, name, NameOfCall) > 0 || FindWord(text, name, 0) == kAbsent)
        continue;
      call = found.insert(found.end(), Call(name, Json::object()));
    }
    for (const auto& argument : wanted[index]["arguments"].items()) {
      if (HasArgument(text, calls[index], argument.key(), render))
        (*call)["arguments"][argument.key()] = argument.value();
    }
  }
  return found;
}

Json SortedNames(const Json& calls) {
  std::vector<std::string> names;
  for (const Json& call : calls) names.push_back(NameOfCall(call));
  std::ranges::sort(names);
  return names;
}

// Each wanted call is set against the likest remaining call of the same tool.
void CompareArguments(const Json& wanted, Json found, Json& judged) {
  std::map<std::string, int64_t> seen;
  for (const Json& call : wanted) {
    const std::string name = NameOfCall(call);
    const Json& arguments = call["arguments"];
    const auto likeness = [&](const Json& other) {
      if (NameOfCall(other) != name) return int64_t{-1};
      Json compared;
      CompareFields(arguments, &other["arguments"], "", compared);
      return int64_t{std::ranges::count(compared["fields"], Json(true))};
    };
    const auto likest = std::ranges::max_element(found, {}, likeness);
    const bool is_found = likest != found.end() && likeness(*likest) >= 0;
    const int64_t earlier = seen[name]++;
    if (!arguments.empty()) {
      CompareFields(arguments, is_found ? &likest->at("arguments") : nullptr,
                    earlier == 0 ? name : Format("{}[{}]", name, earlier), judged);
    }
    if (is_found) found.erase(likest);
  }
}

bool AreSameCalls(const Json& wanted, const Json& found) {
  return std::ranges::is_permutation(found.get_ref<const Json::array_t&>(),
                                     wanted.get_ref<const Json::array_t&>());
}

}  // namespace

Json NamesAndArguments(const OrderedJson& calls) {
  Json list = Json::array();
  for (const OrderedJson& call : calls)
    list.push_back(
        Call(Json(call.at("function").at("name")), Json(call.at("function").at("arguments"))));
  return list;
}

Json FindJsonCalls(std::string_view text) {
  Json calls = Json::array();
  for (const Json& piece : SplitAtObjects(text)) {
    const Json& call = piece.contains("function") ? piece.at("function") : piece;
    for (const char* key : {"arguments", "parameters"}) {
      if (call.contains("name") && call.contains(key))
        calls.push_back(Call(call.at("name"), call.at(key)));
    }
  }
  return calls;
}

bool MakesCalls(std::string_view text, const OrderedJson& calls, const CallRenderer& render) {
  const Json wanted = NamesAndArguments(calls);
  if (AreSameCalls(wanted, FindJsonCalls(text))) return true;

  // What the syntax has before the first name, or before its object, shows where the calls begin.
  const std::string usual = render(calls);
  const size_t opening = std::min(usual.find(NameOfCall(wanted.at(0))), usual.find('{'));
  const size_t start = text.find(Trimmed(std::string_view(usual).substr(0, opening)));
  if (start == kAbsent) return false;
  text.remove_prefix(start);
  return SplitAtObjects(text) == SplitAtObjects(render(OrderedAsIn(text, calls)));
}

std::string CallOpening(const OrderedJson& calls, const CallRenderer& render) {
  // A tool's own name, such as "call", could occur in the opening.
  constexpr std::string_view kName = "Unmistakable";
  OrderedJson call = calls.at(0);
  call["function"]["name"] = kName;
  const std::string usual = render(OrderedJson::array({call}));
  return std::string(Trimmed(std::string_view(usual).substr(0, usual.find(kName))));
}

Json JudgeCalls(std::string_view text, const OrderedJson& calls, std::string_view opening,
                const CallRenderer& render) {
  const Json wanted = NamesAndArguments(calls);
  const bool makes_them = !wanted.empty() && MakesCalls(text, calls, render);
  Json found = makes_them ? wanted : FindJsonCalls(text);
  if (found.empty()) found = FindOtherCalls(text, calls, opening, render);
  Json judged = JudgeCalls(wanted, std::move(found));
  // FindOtherCalls does not see surplus arguments.
  if (!wanted.empty()) judged["calls_correct"] = makes_them;
  return judged;
}

Json JudgeCalls(const Json& wanted, Json found) {
  Json judged = {{"calls_correct", AreSameCalls(wanted, found)},
                 {"tools_wanted", SortedNames(wanted)},
                 {"tools_called", SortedNames(found)}};
  CompareArguments(wanted, std::move(found), judged);
  return judged;
}

}  // namespace lapidary
