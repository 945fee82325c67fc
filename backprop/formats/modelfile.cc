#include "backprop/formats/modelfile.h"

#include <algorithm>
#include <vector>

#include "util/error.h"
#include "util/text/chat.h"

namespace lapidary {
namespace {

using Pieces = std::vector<std::string>;

// The text around the messages in the prompt for a chat of `turns` turns, less the BOS token, which
// Ollama adds itself. Empty if the template refuses the chat or loses a message.
Pieces RenderAround(const ChatFormat& format, const Tokenizer& tokenizer, int turns,
                    bool with_system, bool folds_system = false) {
  const auto marker = [](int message) { return Format("Message{}Here", message); };
  Chat chat;
  if (with_system && !folds_system)
    chat.messages.push_back({{"role", "system"}, {"content", marker(0)}});
  for (int turn = 1; turn <= turns; ++turn) {
    const std::string lead = folds_system && turn == 1 ? marker(0) + "\n\n" : "";
    chat.messages.push_back(
        {{"role", turn % 2 == 1 ? "user" : "assistant"}, {"content", lead + marker(turn)}});
  }
  std::string text;
  try {
    text = format.Render(chat, /*add_generation_prompt=*/true);
  } catch (const Error&) {
    return {};
  }
  std::string_view rest = tokenizer.WithoutLeadingBos(text);
  Pieces pieces;
  for (int message = with_system ? 0 : 1; message <= turns; ++message) {
    const size_t at = rest.find(marker(message));
    if (at == std::string_view::npos) return {};
    pieces.emplace_back(rest.substr(0, at));
    rest.remove_prefix(at + marker(message).size());
  }
  pieces.emplace_back(rest);
  return pieces;
}

// An action that prints the text. As a Go string in ASCII, it can neither hold another action nor
// end the Modelfile's quotes.
std::string Literal(std::string_view text) {
  if (text.empty()) return "";
  std::string action = "{{ \"";
  for (const char byte : text) {
    if (byte == '\n') {
      action += "\\n";
    } else if (byte < ' ' || byte > '~' || byte == '"' || byte == '\\') {
      action += Format("\\x{:02x}", static_cast<uint8_t>(byte));
    } else {
      action += byte;
    }
  }
  return action + "\" }}";
}

// A Modelfile's own strings have no escapes.
bool CanQuote(std::string_view text) {
  return !text.empty() && std::ranges::none_of(text, [](char byte) {
    return static_cast<uint8_t>(byte) < ' ' || byte == '"';
  });
}

}  // namespace

std::optional<std::string> OllamaTemplate(const ChatFormat& format, const Tokenizer& tokenizer) {
  const Pieces plain = RenderAround(format, tokenizer, 3, false);
  // As in training, a system message that the template cannot take starts the user's turn.
  const bool folds = RenderAround(format, tokenizer, 1, true).empty();
  const Pieces system = RenderAround(format, tokenizer, 1, true, folds);
  if (plain.empty() || system.empty()) return std::nullopt;
  const std::string& after_user = plain[1];
  const std::string& after_reply = plain[2];
  const std::string& before_new_reply = plain[3];

  for (const int turns : {1, 3, 5}) {
    for (const bool with_system : {false, true}) {
      Pieces expected = with_system ? Pieces{system[0], system[1]} : Pieces{plain[0]};
      for (int turn = 1; turn < turns; ++turn)
        expected.push_back(turn % 2 == 1 ? after_user : after_reply);
      expected.push_back(before_new_reply);
      if (RenderAround(format, tokenizer, turns, with_system, with_system && folds) != expected)
        return std::nullopt;
    }
  }
  return "{{ if .System }}" + Literal(system[0]) + "{{ .System }}" + Literal(system[1]) +
         "\n{{- else }}" + Literal(plain[0]) +
         "{{ end }}\n"
         "{{- range $i, $_ := .Messages }}{{ $last := eq (len (slice $.Messages $i)) 1 }}\n"
         "{{- if eq .Role \"user\" }}{{ .Content }}{{ if $last }}" +
         Literal(before_new_reply) + "{{ else }}" + Literal(after_user) +
         "{{ end }}\n"
         "{{- else if eq .Role \"assistant\" }}{{ .Content }}{{ if not $last }}" +
         Literal(after_reply) + "{{ end }}\n{{- end }}{{ end }}";
}

std::string MakeModelfile(std::string_view gguf_name, const std::optional<std::string>& go_template,
                          std::span<const std::string> stop_strings) {
  Require<UsageError>(CanQuote(gguf_name),
                      "--out must name a file, without quotes or control characters, so that a "
                      "Modelfile can refer to it");
  std::string text = Format("FROM \"./{}\"\n", gguf_name);
  if (go_template) text += Format("TEMPLATE \"\"\"{}\"\"\"\n", *go_template);
  for (const std::string& stop : stop_strings) {
    if (CanQuote(stop)) text += Format("PARAMETER stop \"{}\"\n", stop);
  }
  return text;
}

}  // namespace lapidary
