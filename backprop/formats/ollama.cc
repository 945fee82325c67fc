#include "backprop/formats/ollama.h"

#include <algorithm>
#include <map>
#include <span>
#include <vector>

#include "util/chat/chat.h"
#include "util/error.h"
#include "util/io/json.h"

namespace lapidary {
namespace {

// A chat's plot has a letter for each part that a template prints: the (u)ser's text, an
// (a)ssistant's text, a call's (n)ame and its (v)alues, and a tool's (r)esult. A full stop stands
// for the end of the prompt.
constexpr std::string_view kPlainPlots[] = {"u", "uau", "uauau"};
constexpr std::string_view kToolPlots[] = {"u", "uau", "unvr", "uanvr", "unvnvrrnvrau", "unvru"};

constexpr std::string_view kSystemMarker = "SystemHere";

// Ollama's own JSON has no space after "," and ":", where Jinja's has.
constexpr const char* kSpacedJsonDefinition =
    R"({{ define "spaced" }}{{ $json := json . }}{{ $quoted := false }}{{ $escaped := false }}
{{- range $i := len $json }}{{ $byte := slice (slice $json $i) 0 1 }}{{ $byte }}
{{- if $escaped }}{{ $escaped = false }}{{ else if eq $byte "\x5c" }}{{ $escaped = true }}
{{- else if eq $byte "\x22" }}{{ $quoted = not $quoted }}
{{- else if and (not $quoted) (eq $byte "," ":") }} {{ end }}{{ end }}{{ end }})";

// Ollama forgets the order of a tool's keys. This is the customary one.
constexpr const char* kToolAction = R"({{ with .Function }}
{{- ""}}{"type": "function", "function": {"name": {{ json .Name }}
{{- if .Description }}, "description": {{ json .Description }}{{ end }}
{{- with .Parameters }}{{ if .Defs }}, "parameters": {{ template "spaced" . }}
{{- else if .Type }}, "parameters": {"type": {{ json .Type }}, "properties": {{ template "spaced" .Properties }}
{{- if .Required }}, "required": {{ template "spaced" .Required }}{{ end }}}{{ end }}{{ end }}}}{{ end }})";

// As a Go string in ASCII, a text can neither hold an action nor end the Modelfile's quotes.
std::string Quote(std::string_view text) {
  std::string quoted = "\"";
  for (const char byte : text) {
    if (byte == '\n') {
      quoted += "\\n";
    } else if (byte < ' ' || byte > '~' || byte == '"' || byte == '\\') {
      quoted += Format("\\x{:02x}", static_cast<uint8_t>(byte));
    } else {
      quoted += byte;
    }
  }
  return quoted + '"';
}

std::string Print(std::string_view text) { return text.empty() ? "" : "{{ " + Quote(text) + " }}"; }

OrderedJson ProbeTool(size_t index) {
  OrderedJson tool = OrderedJson::parse(R"({"type": "function", "function": {"name": "",
      "description": "F", "parameters": {"type": "object",
      "properties": {"x": {"type": "string", "description": "X"}}, "required": ["x"]}}})");
  tool["function"]["name"] = Format("Tool{}Here", index);
  return tool;
}

// Adds the plot's messages, and returns the text that each letter should be printed as.
std::vector<std::string> Stage(std::string_view plot, OrderedJson& messages) {
  std::vector<std::string> markers;
  for (size_t index = 0; index < plot.size(); ++index) {
    std::string marker = Format("Part{}Here", index);
    const char part = plot[index];
    if (part == 'v') {
      const OrderedJson arguments = {{"x", marker}};
      messages.back()["tool_calls"].push_back(
          {{"type", "function"},
           {"function", {{"name", markers.back()}, {"arguments", arguments}}}});
      marker = SpacedJson(arguments);
    } else if (part == 'u' || part == 'r') {
      messages.push_back({{"role", part == 'u' ? "user" : "tool"}, {"content", marker}});
    } else if (messages.back()["role"] != "assistant") {
      messages.push_back({{"role", "assistant"}, {"content", part == 'a' ? marker : ""}});
    }
    markers.push_back(marker);
  }
  return markers;
}

// What a template prints around the parts of chats.
class Layout {
 public:
  // With a `fixed_system`, only of the chats that have that system message.
  Layout(const ChatFormat& format, const Tokenizer& tokenizer, std::string fixed_system)
      : format_(&format), tokenizer_(&tokenizer), fixed_system_(std::move(fixed_system)) {
    // As in training, a system message that the template cannot take starts the user's turn.
    folds_system_ = !Layout(*this).Learn("u", /*with_system=*/true, 0);
  }

  // False if the template refuses one of these chats, loses a part, or breaks its own pattern.
  bool Learn(std::span<const std::string_view> plots, size_t tools) {
    return std::ranges::all_of(plots, [&](std::string_view plot) {
      return Learn(plot, false, tools) && (!takes_system() || Learn(plot, true, tools));
    });
  }

  bool takes_system() const { return fixed_system_.empty(); }

  // All that comes before the user's first words, in Go.
  std::optional<std::string> Head(bool with_system, bool with_tools) const {
    const std::string& head = heads_.at({with_system, with_tools ? 1 : 0});
    if (!with_tools) return PrintWithSystem(head);
    const std::string first = SpacedJson(ProbeTool(0));
    const size_t at = head.find(first);
    if (at == std::string::npos) return std::nullopt;
    const std::string before = head.substr(0, at);
    const std::string after = head.substr(at + first.size());
    const std::string& longer = heads_.at({with_system, 2});
    const std::string ending = SpacedJson(ProbeTool(1)) + after;
    const size_t known = before.size() + first.size() + ending.size();
    if (longer.size() < known || !longer.starts_with(before + first) || !longer.ends_with(ending))
      return std::nullopt;
    return PrintWithSystem(before) + "{{ range $i, $_ := .Tools }}{{ if $i }}" +
           Print(longer.substr(at + first.size(), longer.size() - known)) + "{{ end }}" +
           kToolAction + "{{ end }}" + PrintWithSystem(after);
  }

  // Prints what leads from the part in $last to this one.
  std::string Enter(char part) const {
    std::string actions;
    for (const auto& [parts, gap] : gaps_) {
      if (parts.second != part || gap.empty()) continue;
      actions += Format(R"({{{{ if eq $last "{}" }}}}{}{{{{ end }}}})", parts.first, Print(gap));
    }
    return actions;
  }

  const std::string& Gap(char from, char to) const { return gaps_.at({from, to}); }

 private:
  static std::string PrintWithSystem(std::string_view text) {
    const size_t at = text.find(kSystemMarker);
    if (at == std::string_view::npos) return Print(text);
    return Print(text.substr(0, at)) + "{{ $system }}" +
           PrintWithSystem(text.substr(at + kSystemMarker.size()));
  }

  bool Learn(std::string_view plot, bool with_system, size_t tools) {
    Chat chat;
    for (size_t index = 0; index < tools; ++index) chat.tools.push_back(ProbeTool(index));
    if (with_system && !folds_system_)
      chat.messages.push_back({{"role", "system"}, {"content", kSystemMarker}});
    const std::vector<std::string> markers = Stage(plot, chat.messages);
    if (with_system && folds_system_)
      chat.messages[0]["content"] = Format("{}\n\n{}", kSystemMarker, markers[0]);
    AddSystemPrompt(chat, fixed_system_);
    std::string text;
    try {
      text = format_->Render(chat, /*add_generation_prompt=*/true);
    } catch (const Error&) {
      return false;
    }
    const auto agrees = [](auto& known, auto key, std::string_view found) {
      return known.emplace(key, found).first->second == found;
    };
    std::string_view rest = tokenizer_->WithoutLeadingBos(text);  // Ollama adds that itself.
    for (size_t index = 0; index < plot.size(); ++index) {
      const size_t at = rest.find(markers[index]);
      if (at == std::string_view::npos) return false;
      const std::string_view lead = rest.substr(0, at);
      const bool fits = index > 0 ? agrees(gaps_, std::pair(plot[index - 1], plot[index]), lead)
                                  : agrees(heads_, std::pair(with_system, tools), lead) &&
                                        (!with_system || lead.find(kSystemMarker) < at);
      if (!fits) return false;
      rest.remove_prefix(at + markers[index].size());
    }
    return agrees(gaps_, std::pair(plot.back(), '.'), rest);
  }

  const ChatFormat* format_;
  const Tokenizer* tokenizer_;
  std::string fixed_system_;
  bool folds_system_ = false;
  std::map<std::pair<bool, size_t>, std::string> heads_;  // By system message and count of tools.
  std::map<std::pair<char, char>, std::string> gaps_;     // By the parts on either side.
};

std::optional<std::string> Heads(const Layout& layout, bool with_tools) {
  if (!layout.takes_system()) return layout.Head(false, with_tools);
  const auto with_system = layout.Head(true, with_tools);
  const auto without = layout.Head(false, with_tools);
  if (!with_system || !without) return std::nullopt;
  return "{{ if $system }}" + *with_system + "\n{{- else }}" + *without + "{{ end }}";
}

// Ollama takes the first text under a test of .ToolCalls for the words that open a call, and looks
// for JSON after them. Nothing is printed here.
std::optional<std::string> CallOpening(const Layout& layout) {
  const std::string& prompt = layout.Gap('u', '.');
  const std::string& lead = layout.Gap('u', 'n');
  const size_t shared = std::ranges::mismatch(prompt, lead).in2 - lead.begin();
  std::string opening = lead.substr(shared, lead.find('{', shared) - shared);
  if (opening.find('"') != std::string::npos) return std::nullopt;
  return "{{ if false }}{{ if .ToolCalls }}" + opening + "{ {{ end }}{{ end }}";
}

std::string Messages(const Layout& layout, bool with_tools) {
  const auto text = [&](char part) {
    return Format(R"({}{{{{ .Content }}}}{{{{ $last = "{}" }}}})", layout.Enter(part), part);
  };
  std::string source = "\n{{- $last := \"\" }}{{ range .Messages }}";
  source += "\n{{- if eq .Role \"user\" }}" + text('u');
  source += "\n{{- else if eq .Role \"assistant\" }}";
  if (with_tools) {
    source += "{{ if or .Content (not .ToolCalls) }}" + text('a') + "{{ end }}";
    source += "\n{{- range .ToolCalls }}" + layout.Enter('n') + "{{ .Function.Name }}" +
              Print(layout.Gap('n', 'v')) +
              R"({{ template "spaced" .Function.Arguments }}{{ $last = "v" }}{{ end }})";
    source += "\n{{- else if eq .Role \"tool\" }}" + text('r');
  } else {
    source += text('a');
  }
  return source + "\n{{- end }}{{ end }}" + layout.Enter('.');
}

// `start` gives $system its value.
std::optional<OllamaTemplate> TranslateLayout(Layout plain, const std::string& start) {
  if (!plain.Learn(kPlainPlots, 0)) return std::nullopt;
  const std::string plain_head = Heads(plain, false).value();

  Layout full = plain;
  if (full.Learn(kToolPlots, 1) && full.Learn(kToolPlots, 2)) {
    const auto tools_head = Heads(full, true);
    const auto opening = CallOpening(full);
    if (tools_head && opening) {
      return OllamaTemplate{.source = kSpacedJsonDefinition + *opening + start +
                                      "\n{{- if .Tools }}" + *tools_head + "\n{{- else }}" +
                                      plain_head + "{{ end }}" + Messages(full, true),
                            .has_tools = true};
    }
  }
  return OllamaTemplate{.source = start + plain_head + Messages(plain, false)};
}

// A Modelfile's own strings have no escapes.
bool CanQuote(std::string_view text) {
  return !text.empty() && std::ranges::none_of(text, [](char byte) {
    return static_cast<uint8_t>(byte) < ' ' || byte == '"';
  });
}

// Between triple quotes, which may span lines.
bool CanQuoteBlock(std::string_view text) {
  return !text.empty() && text.find(R"(""")") == std::string_view::npos && text.front() != '"' &&
         text.back() != '"' && std::ranges::none_of(text, [](char byte) {
           return static_cast<uint8_t>(byte) < ' ' && byte != '\n';
         });
}

}  // namespace

std::optional<OllamaTemplate> TranslateForOllama(const ChatFormat& format,
                                                 const Tokenizer& tokenizer,
                                                 std::string_view system_prompt) {
  const std::string start = system_prompt.empty()
                                ? "{{ $system := .System }}"
                                : "{{ $system := or .System " + Quote(system_prompt) + " }}";
  std::optional<OllamaTemplate> translation = TranslateLayout(Layout(format, tokenizer, ""), start);
  const auto is_in_prompt = [&](const std::string& word) {
    return system_prompt.find(word) != std::string_view::npos;
  };
  if (!translation || std::ranges::none_of(format.system_switches(), is_in_prompt))
    return translation;
  // Ollama's language cannot search a text, but it can recognise the model's own system prompt.
  const auto own = TranslateLayout(Layout(format, tokenizer, std::string(system_prompt)), "");
  // One with tools starts with a definition, which cannot stand in a branch.
  if (!own || own->has_tools || translation->has_tools) return std::nullopt;
  translation->source = "{{ if or (not .System) (eq .System " + Quote(system_prompt) + ") }}" +
                        own->source + "\n{{- else }}" + translation->source + "{{ end }}";
  return translation;
}

std::string Modelfile::Text() const {
  Require<UsageError>(CanQuote(gguf_name),
                      "--out must name a file, without quotes or control characters, so that a "
                      "Modelfile can refer to it");
  std::string text = Format("FROM \"./{}\"\n", gguf_name);
  if (go_template) text += Format("TEMPLATE \"\"\"{}\"\"\"\n", *go_template);
  if (CanQuoteBlock(system_prompt)) text += Format("SYSTEM \"\"\"{}\"\"\"\n", system_prompt);
  for (const std::string& stop : stop_strings) {
    if (CanQuote(stop)) text += Format("PARAMETER stop \"{}\"\n", stop);
  }
  for (const auto& [name, value] : parameters) text += Format("PARAMETER {} {}\n", name, value);
  return text;
}

}  // namespace lapidary
