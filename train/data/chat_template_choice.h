#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "train/option_groups.h"
#include "util/chat/chat_format.h"

namespace lapidary {

// The argument with which an export's template leaves out the system prompt of its training.
inline constexpr const char* kOmitSystemPromptArgument = "omit_system_prompt";

class Corpus;

// An object, which may be empty. Throws UsageError.
nlohmann::ordered_json ParseTemplateArguments(const ChatTemplateChoice& choice);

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
