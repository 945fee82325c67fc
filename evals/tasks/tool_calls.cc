#include "evals/tasks/tool_calls.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <utility>

#include "util/error.h"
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

Json ParseOrNull(std::string_view text) {
  try {
    return ParseJson(text, "");
  } catch (const Error&) {
    return nullptr;
  }
}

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

size_t FindWord(std::string_view text, std::string_view word, size_t from) {
  const auto is_in_word = [&](size_t at) {
    return at < text.size() &&
           (std::isalnum(static_cast<uint8_t>(text[at])) != 0 || text[at] == '_');
  };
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

bool MakesCalls(std::string_view text, const OrderedJson& calls,
                const std::function<std::string(const OrderedJson&)>& render) {
  const Json wanted = NamesAndArguments(calls);
  const Json found = FindJsonCalls(text);
  if (std::ranges::is_permutation(found.get_ref<const Json::array_t&>(),
                                  wanted.get_ref<const Json::array_t&>()))
    return true;

  // What the syntax has before the first name, or before its object, shows where the calls begin.
  const std::string usual = render(calls);
  const Json& name = wanted.at(0).at("name");
  const size_t opening = std::min(
      usual.find(name.is_string() ? name.get<std::string>() : name.dump()), usual.find('{'));
  const size_t start = text.find(Trimmed(std::string_view(usual).substr(0, opening)));
  if (start == kAbsent) return false;
  text.remove_prefix(start);
  return SplitAtObjects(text) == SplitAtObjects(render(OrderedAsIn(text, calls)));
}

}  // namespace lapidary
