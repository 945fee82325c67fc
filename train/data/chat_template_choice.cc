#include "train/data/chat_template_choice.h"

#include "train/data/corpus.h"
#include "util/chat/chat_preamble.h"
#include "util/chat/chat_source.h"
#include "util/chat/reasoning.h"
#include "util/error.h"
#include "util/io/json_values.h"
#include "util/log.h"

namespace lapidary {
namespace {

ChatFormat FindTemplate(const ChatTemplateChoice& choice, const std::filesystem::path& folder,
                        const Tokenizer& tokenizer) {
  if (choice.source) {
    return *choice.source == "default" ? ChatFormat::Default(tokenizer)
                                       : ChatFormat::FromFile(*choice.source, tokenizer);
  }
  if (folder.empty()) return ChatFormat::Default(tokenizer);
  if (!HasChatTemplate(folder)) Log("the model has no chat template, so the plain default is used");
  return ChatFormat::Load(folder, tokenizer);
}

OrderedJson ArgumentsFor(const ChatFormat& format, const ChatTemplateChoice& choice) {
  OrderedJson arguments = ParseTemplateArguments(choice);
  for (const auto& argument : arguments.items()) {
    if (format.Mentions(argument.key())) continue;
    Log("--chat-template-kwargs has \"{}\", which this chat template never reads", argument.key());
  }
  if (choice.omits_system_prompt && format.Mentions(kOmitSystemPromptArgument))
    arguments[kOmitSystemPromptArgument] = true;
  return arguments;
}

}  // namespace

OrderedJson ParseTemplateArguments(const ChatTemplateChoice& choice) {
  const std::optional<std::string>& arguments = choice.arguments;
  if (!arguments) return OrderedJson::object();
  try {
    OrderedJson parsed = ParseOrderedJson(*arguments, "it");
    Require(parsed.is_object(), "it is of type {}", parsed.type_name());
    RequireTemplateArguments(parsed);
    EraseNulls(parsed);
    return parsed;
  } catch (const Error& error) {
    Fail<UsageError>(
        R"(--chat-template-kwargs takes a JSON object, such as '{{"enable_thinking": false}}', but {})",
        error.what());
  }
}

ChatFormat ChooseChatFormat(const ChatTemplateChoice& choice, const std::filesystem::path& folder,
                            const Tokenizer& tokenizer) {
  const ChatFormat format = FindTemplate(choice, folder, tokenizer);
  return format.WithArguments(ArgumentsFor(format, choice));
}

ChatFormat ChooseChatFormat(const ChatTemplateChoice& choice, const std::filesystem::path& folder,
                            const Tokenizer& tokenizer, const Corpus& corpus) {
  const ChatFormat bare = FindTemplate(choice, folder, tokenizer);
  OrderedJson arguments = ArgumentsFor(bare, choice);
  for (const auto& shared : corpus.stats().shared_arguments().items()) {
    // Within the template, a record's text could become a control token.
    if (bare.Mentions(shared.key()) && tokenizer.CountControlStrings(shared.value().dump()) == 0) {
      arguments[shared.key()] = shared.value();
    }
  }
  ChatFormat format = bare.WithArguments(arguments);
  if (!corpus.stats().has_reasoning() || arguments.contains(kThinkingArgument) ||
      !bare.Mentions(kThinkingArgument) || format.reasoning().is_allowed) {
    return format;
  }
  arguments[kThinkingArgument] = true;
  ChatFormat thinking = bare.WithArguments(arguments);
  if (!thinking.reasoning().is_allowed) return format;
  Log("the replies have reasoning, so the chat template's {} is turned on", kThinkingArgument);
  return thinking;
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
