#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "util/chat/chat_format.h"

// Ollama's chat templates are Go's, not Jinja.
namespace lapidary {

struct OllamaTemplate {
  std::string source;
  bool has_tools = false;
};

// Lays out chats as `format` does, which rendering a few small ones shows. There is none if what
// stands between two messages depends on more than their roles. Tools are covered if `format`
// writes them, and the arguments of calls, as JSON on one line. `system_prompt` is for chats that
// have none.
std::optional<OllamaTemplate> TranslateForOllama(const ChatFormat& format,
                                                 const Tokenizer& tokenizer,
                                                 std::string_view system_prompt = {});

// For a model that has no chat template.
inline constexpr const char* kOllamaPlainTemplate = "{{ .Prompt }}";

}  // namespace lapidary
