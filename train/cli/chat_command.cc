#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <iostream>

#include "evals/generation/chat_session.h"
#include "evals/run_facts.h"
#include "train/cli/chat_template_options.h"
#include "train/cli/commands.h"
#include "train/cli/decoding_options.h"
#include "train/cli/shared_options.h"
#include "train/data/text_codec.h"
#include "util/chat/chat.h"
#include "util/error.h"
#include "util/log.h"
#include "util/utf8.h"

namespace lapidary {
namespace {

constexpr int64_t kLongestDefaultChat = 4096;

// Returns false at the end of the input.
bool ReadMessage(std::string& line) {
  if (isatty(STDIN_FILENO) != 0) std::fputs("> ", stderr);
  if (!std::getline(std::cin, line)) return false;
  if (line.ends_with('\r')) line.pop_back();
  return true;
}

// Returns the chat with the user's line, less any turns that must go to make room.
Chat WithMessage(Chat chat, const std::string& line, const ChatSession& session) {
  Require(!line.empty(), "it is empty");
  Require(FindInvalidUtf8(line) == std::string::npos, "it is not UTF-8 text");
  chat.messages.push_back({{"role", "user"}, {"content", line}});
  const size_t turns = chat.messages.size();
  Require(session.MakeRoom(chat), "it leaves no room for a reply: shorten it, or raise --seq-len");
  if (chat.messages.size() < turns) Log("the oldest turns were dropped to make room");
  return chat;
}

}  // namespace

int ChatCommand(Parser& parser, Arguments arguments) {
  std::string model;
  std::optional<std::string> system;
  ChatTemplateChoice chat_template;
  GenerationOptions options;
  std::optional<DType> base_dtype;
  AddModelOption(parser, model);
  std::string base_model;
  AddBaseModelOption(parser, base_model);
  AddBaseDTypeOption(parser, base_dtype);
  AddSystemOption(parser, system);
  AddChatTemplateOptions(parser, chat_template);
  AddGenerationOptions(parser, options,
                       "The most tokens in a reply. Default: 512, or 2560 with reasoning");
  SharedOptions shared(parser);
  if (!parser.Parse(arguments)) return 0;
  options.seed = shared.seed;
  chat_template.omits_system_prompt = system.has_value();

  const Runtime runtime(shared);
  const ModelSource source = ModelSource::Find(model, base_dtype, base_model);
  const Tokenizer tokenizer = Tokenizer::Load(source.tokenizer_folder());
  const std::string system_prompt = ChooseSystemPrompt(system, ReadRunFacts(model));
  LogSampling(options, source);
  ChatSession session(
      *runtime.backend, shared.dtype.value_or(DecodingDType(runtime.dtype, source)), source,
      tokenizer, PromptingFormat(chat_template, source, tokenizer),
      shared.seq_len.value_or(std::min(source.config.max_positions, kLongestDefaultChat)), options);
  if (isatty(STDIN_FILENO) != 0) Log("Each line is a message. /new starts again, and Ctrl-D ends.");

  Chat opening;
  if (!system_prompt.empty())
    opening.messages.push_back({{"role", "system"}, {"content", system_prompt}});
  Chat chat = opening;
  for (std::string line; ReadMessage(line);) {
    if (line == "/new") {
      chat = opening;
      session.ResetCache();
      continue;
    }
    if (line.empty() && !shared.json) continue;
    try {
      chat = WithMessage(chat, line, session);
    } catch (const Error& error) {
      Log("that line is left out of the conversation, because {}", error.what());
      // It still has a line of output, so that a script's replies keep their places.
      Print(shared.json ? ToJsonLine({{"error", error.what()}}) : "\n");
      continue;
    }
    const auto [text, token_ids, stopped] =
        session.Answer(chat, shared.json ? TextSink() : PrintGenerated);
    Print(shared.json ? ToJsonLine({{"text", text}, {"token_ids", token_ids}, {"stopped", stopped}})
                      : "\n");
    if (!stopped) Log("the reply was cut off: raise --max-tokens or --seq-len");
    chat.messages.push_back({{"role", "assistant"}, {"content", text}});
  }
  return 0;
}

}  // namespace lapidary
