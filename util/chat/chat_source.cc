#include "util/chat/chat_source.h"

#include "util/error.h"
#include "util/io/decoding.h"
#include "util/io/file.h"
#include "util/io/json.h"
#include "util/io/template_files.h"

namespace lapidary {
namespace {

// A reply follows a newline and starts with no whitespace, so no token joins it to its header, and
// a prompt has the ids that it had in training.
constexpr const char* kDefaultBody = R"({%- macro text_of(message) %}
  {%- if message.content is string %}
    {{- message.content }}
  {%- elif message.role == 'tool' and message.content is defined %}
    {{- message.content | tojson }}
  {%- elif message.content %}
    {%- for part in message.content if part.type == 'text' %}
      {{- part.text }}
    {%- endfor %}
  {%- endif %}
{%- endmacro %}
{%- if tools %}
  {{- 'Tools:\n' }}{% for tool in tools %}{{ tool | tojson + '\n' }}{% endfor %}{{ '\n' }}
{%- endif %}
{%- for message in messages %}
  {{- message.role | capitalize + ':\n' }}
  {%- if message.role == 'assistant' %}
    {%- set text = text_of(message) | trim %}
    {{- text }}
    {%- for call in message.tool_calls or [] %}
      {%- set function = call.function or call %}
      {%- set arguments = function.arguments or {} %}
      {{- '\n' if text or not loop.first }}
      {{- 'Tool call: {"name": ' + function.name | tojson + ', "arguments": ' }}
      {{- (arguments if arguments is string else arguments | tojson) + '}' }}
    {%- endfor %}
    {{- eos_token }}
  {%- else %}
    {{- text_of(message) }}
  {%- endif %}
  {{- '\n\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
  {{- 'Assistant:\n' }}
{%- endif %}
)";

// The same as it was first spelt, which renders alike but which llama.cpp cannot run.
std::string FirstDefaultBody() {
  std::string body = kDefaultBody;
  const size_t line = body.find("{{- 'Tools:");
  return body.replace(line, body.find('\n', line) - line,
                      R"({{- 'Tools:\n' + tools | map('tojson') | join('\n') + '\n\n' }})");
}

std::string WithEnding(std::string_view source, std::string_view old, std::string_view ending) {
  if (!source.ends_with(old)) return std::string(source);
  return std::string(source.substr(0, source.size() - old.size())).append(ending);
}

std::string Title(const std::filesystem::path& path) {
  return Format("the chat template in {}", path.string());
}

// Null if there is none.
Json ReadEntry(const std::filesystem::path& path) {
  if (!std::filesystem::exists(path)) return {};
  const Json file = ReadJsonFile(path);
  return file.contains("chat_template") ? file["chat_template"] : Json();
}

std::optional<ChatTemplates> FindInJson(const std::filesystem::path& path) {
  const Json entry = ReadEntry(path);
  if (entry.is_null()) return {};
  if (entry.is_string()) return ChatTemplates{{entry.get<std::string>(), Title(path)}};
  const auto find = [&](const char* name) -> std::optional<jinja::Template> {
    for (const Json& named : entry) {
      if (named.contains("name") && named["name"] == name && named.contains("template") &&
          named["template"].is_string()) {
        return jinja::Template(named["template"].get<std::string>(), Title(path));
      }
    }
    return {};
  };
  const std::optional<jinja::Template> usual = find("default");
  Require(usual.has_value(),
          "{}: \"chat_template\" is neither a string nor a list with a template named "
          "\"default\"; give one with --chat-template",
          path.string());
  return ChatTemplates{*usual, find("tool_use")};
}

}  // namespace

jinja::Template ReadChatTemplate(const std::filesystem::path& path) {
  return {WithEnding(DecodeText(ReadFile(path), path), FirstDefaultBody(), kDefaultBody),
          Title(path)};
}

std::string AsFirstSpelt(std::string_view source) {
  return WithEnding(source, kDefaultBody, FirstDefaultBody());
}

bool HasChatTemplate(const std::filesystem::path& folder) {
  return std::filesystem::exists(folder / kChatTemplateFile) ||
         !ReadEntry(folder / kProcessorTemplateFile).is_null() ||
         !ReadEntry(folder / "tokenizer_config.json").is_null();
}

std::optional<ChatTemplates> FindChatTemplates(const std::filesystem::path& folder) {
  if (std::filesystem::exists(folder / kChatTemplateFile)) {
    ChatTemplates templates{ReadChatTemplate(folder / kChatTemplateFile)};
    if (std::filesystem::exists(folder / kToolUseTemplateFile)) {
      templates.tool_use = ReadChatTemplate(folder / kToolUseTemplateFile);
    }
    return templates;
  }
  if (auto templates = FindInJson(folder / kProcessorTemplateFile)) return templates;
  return FindInJson(folder / "tokenizer_config.json");
}

void SaveChatTemplates(const ChatTemplates& templates, const std::filesystem::path& folder) {
  CreateFolder(folder);
  WriteFileAtomically(folder / kChatTemplateFile, templates.usual.source());
  const std::filesystem::path tool_use = folder / kToolUseTemplateFile;
  if (templates.tool_use) {
    CreateFolder(tool_use.parent_path());
    WriteFileAtomically(tool_use, templates.tool_use->source());
  } else {
    Remove(tool_use);
  }
  RemoveOverriddenChatTemplates(folder);
}

void RemoveOverriddenChatTemplates(const std::filesystem::path& folder) {
  if (!std::filesystem::exists(folder / kChatTemplateFile)) return;
  Remove(folder / kProcessorTemplateFile);
  const std::filesystem::path path = folder / "tokenizer_config.json";
  if (ReadEntry(path).is_null()) return;
  Json config = ReadJsonFile(path);
  config.erase("chat_template");
  WriteJsonFile(path, config);
}

std::string DefaultChatTemplate(const Tokenizer& tokenizer) {
  std::string source;
  // Without a tokenizer_config.json to name these, transformers would leave them undefined.
  for (const auto& [name, id] :
       {std::pair("bos_token", tokenizer.bos_id()), std::pair("eos_token", tokenizer.eos_id())}) {
    if (id >= 0 && !tokenizer.named_tokens().contains(name)) {
      source += Format("{{%- set {} = {} %}}\n", name, ToJsonLine(tokenizer.Spelling(id)));
    }
  }
  if (tokenizer.bos_id() >= 0) source += "{{- bos_token }}\n";
  return source + kDefaultBody;
}

}  // namespace lapidary
