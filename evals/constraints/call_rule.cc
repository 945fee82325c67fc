#include "evals/constraints/call_rule.h"

#include <algorithm>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "evals/constraints/schema_rule.h"
#include "util/chat/chat_tools.h"
#include "util/error.h"

namespace lapidary {
namespace {

// What the small calls are made of. The keys are out of order, to show a template that sorts them.
constexpr const char* kProbeName = "probe_tool";
constexpr const char* kProbeKey = "probe_z";
constexpr const char* kOtherProbeKey = "probe_a";
constexpr const char* kCapitalProbeKey = "probe_M";
constexpr const char* kProbeText = "ProbeText";
constexpr int kProbeNumber = 70707;
constexpr std::string_view kProbeDigits = "70707";

using ValueWriter = std::function<Symbols(const OrderedJson&)>;

void RequirePattern(bool holds) {
  Require(holds, "the chat template writes calls in a form to which replies cannot be held");
}

// What lies before, between and after the markers.
std::vector<Symbols> Around(const Symbols& text, std::initializer_list<std::string_view> markers) {
  std::vector<Symbols> pieces;
  size_t start = 0;
  for (const std::string_view marker : markers) {
    const size_t found = text.find(AsSymbols(marker), start);
    RequirePattern(found != Symbols::npos);
    pieces.push_back(text.substr(start, found - start));
    start = found + marker.size();
  }
  pieces.push_back(text.substr(start));
  return pieces;
}

Symbols Within(const Symbols& text, const Symbols& head, const Symbols& tail) {
  RequirePattern(text.size() >= head.size() + tail.size() && text.starts_with(head) &&
                 text.ends_with(tail));
  return text.substr(head.size(), text.size() - head.size() - tail.size());
}

OrderedJson UnderProbeKey(const OrderedJson& value) {
  OrderedJson object;
  object[kProbeKey] = value;
  return object;
}

ValueSyntax FindObjectSyntax(const ValueWriter& write) {
  OrderedJson two = UnderProbeKey(kProbeNumber);
  two[kOtherProbeKey] = kProbeNumber;
  const Symbols text = write(two);
  ValueSyntax syntax;
  syntax.sorts_keys = text.find(AsSymbols(kOtherProbeKey)) < text.find(AsSymbols(kProbeKey));
  OrderedJson mixed = UnderProbeKey(kProbeNumber);
  mixed[kCapitalProbeKey] = kProbeNumber;
  mixed[kOtherProbeKey] = kProbeNumber;
  const Symbols cased = write(mixed);
  syntax.sort_ignores_case =
      cased.find(AsSymbols(kOtherProbeKey)) < cased.find(AsSymbols(kCapitalProbeKey));
  const std::vector<Symbols> pieces =
      Around(text, {syntax.sorts_keys ? kOtherProbeKey : kProbeKey, kProbeDigits,
                    syntax.sorts_keys ? kProbeKey : kOtherProbeKey, kProbeDigits});
  RequirePattern(pieces[1] == pieces[3] && !pieces[1].empty());
  syntax.object = {pieces[0], pieces[1], pieces[2], pieces[4], write(OrderedJson::object())};
  return syntax;
}

// Empty unless the text starts with one such as </parameter>.
Symbols TagAtStart(const Symbols& text) {
  const size_t last = text.find_first_of(U"<>", 1);
  if (!text.starts_with(U"</") || last == Symbols::npos || text[last] != '>') return {};
  const Symbols tag = text.substr(0, last + 1);
  return std::ranges::max(tag) < 0x80 ? tag : Symbols();
}

// Of the one value in whatever `write_around` writes. Also gives what writes that value alone.
std::pair<ValueSyntax, ValueWriter> FindInnerSyntax(const ValueWriter& write_around) {
  const std::vector<Symbols> frame = Around(write_around(kProbeNumber), {kProbeDigits});
  const ValueWriter write = [=](const OrderedJson& value) {
    return Within(write_around(value), frame[0], frame[1]);
  };
  ValueSyntax syntax = FindObjectSyntax(write);
  const std::vector<Symbols> list =
      Around(write(OrderedJson::array({kProbeNumber, kProbeNumber})), {kProbeDigits, kProbeDigits});
  syntax.list = {list[0], U"", list[1], list[2], write(OrderedJson::array())};
  const std::vector<Symbols> quotes = Around(write(kProbeText), {kProbeText});
  syntax.open_quote = quotes[0];
  syntax.close_quote = quotes[1];
  const Symbols after = quotes[1] + frame[1];
  const size_t end = after.find_first_not_of(U'\n');
  RequirePattern(
      end != Symbols::npos &&
      (after[end] >= kFirstControl || AsSymbols(kDelimiters).find(after[end]) != Symbols::npos));
  syntax.string_end = after[end];
  syntax.closing_tag = TagAtStart(after.substr(end));
  syntax.lacks_escapes = syntax.string_end == '\'' && write("'") == quotes[0] + U"'" + quotes[1];
  syntax.yes = write(true);
  syntax.no = write(false);
  syntax.null = write(nullptr);
  return {syntax, write};
}

std::pair<ValueSyntax, ValueWriter> FindMemberSyntax(const ValueWriter& write) {
  return FindInnerSyntax([=](const OrderedJson& value) { return write(UnderProbeKey(value)); });
}

std::optional<ValueSyntax> FindItemSyntax(const ValueWriter& write) {
  try {
    return FindInnerSyntax([=](const OrderedJson& value) { return write(OrderedJson(1, value)); })
        .first;
  } catch (const Error&) {
    return std::nullopt;
  }
}

ValueSyntax LeadingTo(ValueSyntax syntax, size_t members, size_t items) {
  syntax.object.inner = members;
  syntax.list.inner = items;
  return syntax;
}

Symbols WriteProbeCalls(const CallWriter& write, const OrderedJson& arguments, size_t count) {
  OrderedJson call = {{"id", "123456789"}, {"type", "function"}};  // Mistral wants nine characters.
  call["function"]["name"] = kProbeName;
  OrderedJson tool = {{"type", "function"}, {"function", call["function"]}};
  call["function"]["arguments"] = arguments;
  tool["function"]["description"] = "A tool";
  tool["function"]["parameters"] = {{"type", "object"}, {"properties", OrderedJson::object()}};
  return write(OrderedJson::array({tool}), OrderedJson(count, call));
}

// All but the syntax.
CallForm FindCallFrame(const CallWriter& write) {
  const OrderedJson arguments = UnderProbeKey(kProbeNumber);
  const Symbols single = WriteProbeCalls(write, arguments, 1);
  try {
    const std::vector<Symbols> one = Around(single, {kProbeName, kProbeDigits});
    const std::vector<Symbols> two = Around(WriteProbeCalls(write, arguments, 2),
                                            {kProbeName, kProbeDigits, kProbeName, kProbeDigits});
    RequirePattern(two == std::vector{one[0], one[1], two[2], one[1], one[2]});
    // What comes after either call's last value belongs to the call.
    const auto own = std::ranges::mismatch(one[2], two[2]).in1 - one[2].begin();
    return {.lead = one[0], .between = two[2].substr(own), .tail = one[2].substr(own)};
  } catch (const Error&) {
    return {};
  }
}

Syntaxes WithToolName(Syntaxes syntax, const std::string& name) {
  Require(!name.empty() && OrderedJson(name).dump() == '"' + name + '"',
          "its name is empty, or has a quote, a backslash or a control character");
  const Symbols stand_in = AsSymbols(kProbeName);
  ValueSyntax::Punctuation& marks = syntax[0].object;
  for (Symbols* symbols : {&marks.open, &marks.close, &marks.empty}) {
    for (size_t at = 0; (at = symbols->find(stand_in, at)) != Symbols::npos; at += name.size())
      symbols->replace(at, stand_in.size(), AsSymbols(name));
  }
  return syntax;
}

}  // namespace

CallForm FindCallForm(const CallWriter& write) {
  CallForm form = FindCallFrame(write);
  const ValueWriter write_call = [&](const OrderedJson& arguments) {
    return Within(WriteProbeCalls(write, arguments, 1), form.lead, form.tail);
  };
  // Many templates write an argument in their own way, and what is inside it as JSON. LFM2.5's has
  // JSON inside an object, but Python inside a list.
  const auto [argument, write_argument] = FindMemberSyntax(write_call);
  const ValueSyntax member = FindMemberSyntax(write_argument).first;
  const ValueSyntax item = FindItemSyntax(write_argument).value_or(member);
  constexpr size_t kArgument = 1;
  constexpr size_t kMember = 2;
  constexpr size_t kItem = 3;
  form.syntax = {LeadingTo(FindObjectSyntax(write_call), kArgument, kArgument),
                 LeadingTo(argument, kMember, kItem), LeadingTo(member, kMember, kMember),
                 LeadingTo(item, kItem, kItem)};
  return form;
}

RuleId CallsRule(Grammar& grammar, const OrderedJson& tools, const CallForm& form) {
  const RuleId call = grammar.Choice();
  for (const OrderedJson& tool : tools) {
    const OrderedJson& function = tool.at("function");
    const OrderedJson& name = function.at("name");
    try {
      Require(name.is_string(), "its name is not a string");
      grammar.AddToChoice(call, SchemaRule(grammar, ArgumentsSchema(function),
                                           WithToolName(form.syntax, name.get<std::string>())));
    } catch (const Error& error) {
      Fail("the tool {}: {}", Excerpt(name), error.what());
    }
  }
  const RuleId another = form.between ? grammar.Literal(*form.between) : grammar.Choice();
  return grammar.Sequence({grammar.Literal(form.lead), call,
                           grammar.Repeat(grammar.Sequence({another, call}), 0, kUnlimited),
                           grammar.Literal(form.tail)});
}

}  // namespace lapidary
