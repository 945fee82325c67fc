#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "util/text/chat_format.h"

namespace lapidary {

// What --chat-template selects: a Jinja file, "default", or else the template in `folder`.
inline ChatFormat ChooseChatFormat(const std::optional<std::string>& choice,
                                   const std::filesystem::path& folder,
                                   const Tokenizer& tokenizer) {
  if (!choice) return ChatFormat::Load(folder, tokenizer);
  return *choice == "default" ? ChatFormat::Default(tokenizer)
                              : ChatFormat::FromFile(*choice, tokenizer);
}

}  // namespace lapidary
