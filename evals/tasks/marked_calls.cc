#include "evals/tasks/marked_calls.h"

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "evals/generation/generator.h"
#include "evals/tasks/json_answers.h"
#include "util/utf8.h"

namespace lapidary {
namespace {

// The text before, between and after the quotes, so that the odd pieces are strings.
std::vector<std::string> SplitAtQuotes(std::span<const int32_t> ids, const Tokenizer& tokenizer,
                                       int32_t quote) {
  std::vector<std::string> pieces(1);
  TextStream stream;
  for (const int32_t id : ids) {
    pieces.back() += id == quote ? stream.Finish() : stream.Append(tokenizer.Spelling(id));
    if (id == quote) pieces.emplace_back();
  }
  pieces.back() += stream.Finish();
  return pieces;
}

// Of text outside strings. Between two brackets or commas it has a key and its colon, a value that
// has no colon, or both.
std::string BareTextAsJson(std::string_view text) {
  std::string json;
  while (!text.empty()) {
    const size_t end = std::min(text.find_first_of("{}[],"), text.size());
    std::string_view value = text.substr(0, end);
    if (const size_t colon = value.rfind(':'); colon != std::string_view::npos) {
      const std::string_view key = Trimmed(value.substr(0, colon));
      json += key.empty() ? ":" : Json(key).dump() + ":";
      value.remove_prefix(colon + 1);
    }
    value = Trimmed(value);
    // Some templates print a null as Python does. JSON's own quotes make no string here.
    for (const char byte : value == "None" ? "null" : value) json += byte == '"' ? '?' : byte;
    json += text.substr(end, 1);
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return json;
}

// `ids` are those after the opening mark and before the closing one.
Json ReadMarkedCall(std::span<const int32_t> ids, bool is_closed, const Tokenizer& tokenizer,
                    int32_t quote) {
  constexpr std::string_view kLead = "call:";
  const std::vector<std::string> pieces = SplitAtQuotes(ids, tokenizer, quote);
  std::string_view head = Trimmed(pieces[0]);
  const bool has_lead = head.starts_with(kLead);
  if (has_lead) head.remove_prefix(kLead.size());
  const size_t brace = std::min(head.find('{'), head.size());

  std::string json = BareTextAsJson(head.substr(brace));
  std::string whole = pieces[0];
  for (size_t index = 1; index < pieces.size(); ++index) {
    json += index % 2 == 1 ? Json(pieces[index]).dump() : BareTextAsJson(pieces[index]);
    whole += tokenizer.Spelling(quote) + pieces[index];
  }
  Json arguments = TryToParseJson(json).value_or(Json());
  if (!is_closed || !has_lead || pieces.size() % 2 == 0 || !arguments.is_object())
    arguments = std::move(whole);
  return {{"name", Trimmed(head.substr(0, brace))}, {"arguments", std::move(arguments)}};
}

}  // namespace

Json ReadMarkedCalls(std::span<const int32_t> ids, const Tokenizer& tokenizer,
                     const CallMarks& marks) {
  const auto is_border = [&](int32_t id) { return id == marks.open || id == marks.close; };
  Json calls = Json::array();
  for (auto at = ids.begin(); (at = std::find(at, ids.end(), marks.open)) != ids.end();) {
    const auto first = at + 1;
    at = std::find_if(first, ids.end(), is_border);
    const bool is_closed = at != ids.end() && *at == marks.close;
    calls.push_back(ReadMarkedCall({first, at}, is_closed, tokenizer, marks.quote));
  }
  return calls;
}

}  // namespace lapidary
