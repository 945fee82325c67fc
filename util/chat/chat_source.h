#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "util/jinja/template.h"
#include "util/tokenizer/tokenizer.h"

// Where chat templates come from.
namespace lapidary {

struct ChatTemplates {
  jinja::Template usual;
  std::optional<jinja::Template> tool_use;  // Takes over for a chat that has tools.
};

// Without reading the template, which may be beyond the interpreter.
bool HasChatTemplate(const std::filesystem::path& folder);
std::optional<ChatTemplates> FindChatTemplates(const std::filesystem::path& folder);
void SaveChatTemplates(const ChatTemplates& templates, const std::filesystem::path& folder);
// Where the folder has chat_template.jinja. transformers takes that, but other programs take these.
void RemoveOverriddenChatTemplates(const std::filesystem::path& folder);

// An earlier spelling of the default template comes back as today's.
jinja::Template ReadChatTemplate(const std::filesystem::path& path);
// The reverse, for a fingerprint by which runs that began with that spelling still resume.
std::string AsFirstSpelt(std::string_view source);

std::string DefaultChatTemplate(const Tokenizer& tokenizer);

}  // namespace lapidary
