#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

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

// The file from which `ollama create` makes a model.
struct Modelfile {
  std::string gguf_name;  // A file in the same folder.
  std::optional<std::string> go_template;
  std::string system_prompt;
  std::vector<std::string> stop_strings;
  std::vector<std::pair<std::string, std::string>> parameters;

  // Throws if it cannot name the file. It leaves out a system prompt or a stop string that it
  // cannot quote, for which the template and the file's stop tokens stand in.
  std::string Text() const;
};

}  // namespace lapidary
