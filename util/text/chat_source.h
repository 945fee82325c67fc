#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "util/text/jinja/template.h"
#include "util/text/tokenizer.h"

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

jinja::Template ReadChatTemplate(const std::filesystem::path& path);

std::string DefaultChatTemplate(const Tokenizer& tokenizer);

}  // namespace lapidary
