#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "util/text/chat_format.h"

// The file from which `ollama create` makes a model. Ollama's templates are Go's, not Jinja.
namespace lapidary {

// A Go template that lays out the system's text and alternating turns as `format` does. There is
// none if what stands between two messages depends on their place in the chat.
std::optional<std::string> OllamaTemplate(const ChatFormat& format, const Tokenizer& tokenizer);

// For a model that has no chat template.
inline constexpr const char* kOllamaPlainTemplate = "{{ .Prompt }}";

// `gguf_name` is a file in the same folder. Throws if a Modelfile cannot name it.
std::string MakeModelfile(std::string_view gguf_name, const std::optional<std::string>& go_template,
                          std::span<const std::string> stop_strings);

}  // namespace lapidary
