#include "train/data/chat_template_choice.h"

#include "util/error.h"
#include "util/log.h"
#include "util/text/chat_source.h"

namespace lapidary {

ChatFormat ChooseChatFormat(const ChatTemplateChoice& choice, const std::filesystem::path& folder,
                            const Tokenizer& tokenizer) {
  if (choice.source) {
    return *choice.source == "default" ? ChatFormat::Default(tokenizer)
                                       : ChatFormat::FromFile(*choice.source, tokenizer);
  }
  if (folder.empty()) return ChatFormat::Default(tokenizer);
  if (!HasChatTemplate(folder)) Log("the model has no chat template, so the plain default is used");
  return ChatFormat::Load(folder, tokenizer);
}

ChatFormat ChooseChatFormat(const ChatTemplateChoice& choice, const std::filesystem::path& folder,
                            const Tokenizer& tokenizer, const Corpus& /*corpus*/) {
  return ChooseChatFormat(choice, folder, tokenizer);
}

std::optional<ChatFormat> LoadChatFormatIfUsable(const std::filesystem::path& folder,
                                                 const Tokenizer& tokenizer) {
  try {
    if (HasChatTemplate(folder)) return ChatFormat::Load(folder, tokenizer);
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;  // Data without chats can do without it.
  }
}

}  // namespace lapidary
