#include "util/chat/chat_preamble.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <string>

#include "util/chat/chat_renderer.h"
#include "util/error.h"

namespace lapidary {
namespace {

std::string Literal(const OrderedJson& value) {
  if (value.is_null()) return "none";
  if (!value.is_structured()) return value.dump();
  std::string text;
  for (const auto& item : value.items()) {
    if (!text.empty()) text += ", ";
    if (value.is_object()) text += Literal(item.key()) + ": ";
    text += Literal(item.value());
  }
  return value.is_object() ? "{" + text + "}" : "[" + text + "]";
}

// The preamble ends in a tag, which swallows one line break. That break is only there where the
// first line's whitespace needs it, so that errors keep their lines.
jinja::Template Preceded(const jinja::Template& chat_template, const std::string& preamble) {
  const std::string& source = chat_template.source();
  const bool is_indented = !source.empty() && std::isspace(static_cast<uint8_t>(source[0])) != 0;
  return {preamble + (is_indented ? "\n" : "") + source, chat_template.name()};
}

std::string BosPreamble(const Tokenizer& tokenizer) {
  const std::string bos = tokenizer.Spelling(tokenizer.bos_id());
  const auto named = tokenizer.named_tokens().find("bos_token");
  const bool is_named = named != tokenizer.named_tokens().end() && named->second == bos;
  return Format("{{{{- {} }}}}{{#- as in training #}}", is_named ? "bos_token" : Literal(bos));
}

}  // namespace

void RequireTemplateArguments(const OrderedJson& arguments) {
  constexpr auto kTaken = std::to_array<std::string_view>(
      {"messages", "tools", "add_generation_prompt", "bos_token", "eos_token"});
  for (const auto& argument : arguments.items()) {
    const std::string& name = argument.key();
    const bool is_name = !name.empty() && std::isdigit(static_cast<uint8_t>(name[0])) == 0 &&
                         std::ranges::all_of(name, [](uint8_t byte) {
                           return std::isalnum(byte) != 0 || byte == '_';
                         });
    Require(is_name && std::ranges::count(kTaken, name) == 0,
            "{} cannot be an argument of a chat template", QuoteName(name));
  }
}

jinja::Template WithDefaults(const jinja::Template& chat_template, const OrderedJson& arguments) {
  RequireTemplateArguments(arguments);
  std::string preamble;
  for (const auto& [name, value] : Json(arguments).get<Json::object_t>()) {
    preamble +=
        Format("{{%- if {0} is not defined or {0} is none %}}{{%- set {0} = {1} %}}{{%- endif %}}",
               name, Literal(arguments[name]));
  }
  return Preceded(chat_template, preamble);
}

jinja::Template WithBos(const jinja::Template& chat_template, const Tokenizer& tokenizer) {
  if (tokenizer.bos_id() < 0) return chat_template;
  const ChatRenderer renderer(chat_template, tokenizer, /*needs_tools=*/false);
  bool lacks_bos = false;
  for (const OrderedJson& messages : {ProbeMessages({"user"}), ProbeMessages({"system", "user"})}) {
    const std::optional<ChatProbe> probe = renderer.TryProbe(messages, true);
    if (!probe) continue;
    const std::string_view text = probe->text.view();
    if (tokenizer.WithoutLeadingBos(text).size() < text.size()) return chat_template;
    lacks_bos = true;
  }
  return lacks_bos ? Preceded(chat_template, BosPreamble(tokenizer)) : chat_template;
}

std::string_view WithoutAddedBos(std::string_view source, const Tokenizer& tokenizer) {
  if (tokenizer.bos_id() < 0) return source;
  const std::string preamble = BosPreamble(tokenizer);
  if (!source.starts_with(preamble)) return source;
  source.remove_prefix(preamble.size());
  return source.substr(source.starts_with('\n') ? 1 : 0);
}

}  // namespace lapidary
