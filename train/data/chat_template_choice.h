#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "util/chat/chat_format.h"

namespace lapidary {

// The argument with which an export's template leaves out the system prompt of its training.
inline constexpr const char* kOmitSystemPromptArgument = "omit_system_prompt";

class Corpus;

// What the user has said about the chat template.
struct ChatTemplateChoice {
  std::optional<std::string> source;     // A Jinja file, or "default". Unset: the model's own.
  std::optional<std::string> arguments;  // A JSON object of the template's variables.
  bool omits_system_prompt = false;      // The one that an export has in its template.

  bool is_given() const { return source || arguments; }
  // An object, which may be empty. Throws UsageError.
  nlohmann::ordered_json ParseArguments() const;
};

// `folder` is where the model's own template would be. It is empty if there is no model yet.
ChatFormat ChooseChatFormat(const ChatTemplateChoice& choice, const std::filesystem::path& folder,
                            const Tokenizer& tokenizer);
// The same for a corpus. Arguments that all of its chats share become the template's defaults, so
// that a model is prompted as it was trained. For the same reason, reasoning in its replies turns
// thinking on where the template's prompt would rule it out.
ChatFormat ChooseChatFormat(const ChatTemplateChoice& choice, const std::filesystem::path& folder,
                            const Tokenizer& tokenizer, const Corpus& corpus);

// The template in `folder`, unless there is none or it cannot be read.
std::optional<ChatFormat> LoadChatFormatIfUsable(const std::filesystem::path& folder,
                                                 const Tokenizer& tokenizer);

}  // namespace lapidary
