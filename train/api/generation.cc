#include <algorithm>
#include <utility>

#include "evals/generation/chat_model.h"
#include "evals/generation/continuation.h"
#include "train/api/lapidary.h"
#include "train/api/prompting.h"
#include "train/data/prompt_file.h"
#include "train/data/run_columns.h"
#include "train/data/text_codec.h"
#include "util/chat/chat_source.h"
#include "util/log.h"
#include "util/stopwatch.h"
#include "util/utf8.h"

namespace lapidary {
namespace {

TextPrompts ReadPromptsOf(const GenerateOptions& options, const RunFacts& run) {
  if (const auto& path = options.prompts) {
    const ReadingOptions reading = PromptReading({.prompt = options.prompt_column});
    return ReadPrompts(*path, ColumnsAsTrained(run, {*path}, reading));
  }
  Require<UsageError>(options.prompt_column.empty(), "--prompt-column needs a file, as --prompts");
  const std::string text = options.prompt.value_or("");
  Require<UsageError>(FindInvalidUtf8(text) == std::string::npos, "--prompt is not UTF-8 text");
  TextPrompts prompts;
  prompts.texts.emplace_back(text);
  return prompts;
}

bool IsChat(const PromptText& text) { return std::holds_alternative<Chat>(text); }

bool AreChats(const TextPrompts& prompts, const GenerateOptions& options, const RunFacts& run) {
  if (options.raw) return false;
  return options.chat || options.chat_template.is_given() || options.system ||
         options.generation.uses_tools() ||
         (run.trained_on_chats.value_or(false) && (options.prompt || options.prompts)) ||
         std::ranges::any_of(prompts.texts, IsChat);
}

void MakeRaw(TextPrompts& prompts) {
  for (size_t index = 0; index < prompts.texts.size(); ++index) {
    const Chat* const chat = std::get_if<Chat>(&prompts.texts[index]);
    if (chat == nullptr) continue;
    Require(chat->messages.size() == 1 && chat->tools.is_null(),
            "{} has several messages or tools, which need the chat template: leave out --raw",
            prompts.sources[index]);
    prompts.texts[index] = chat->messages[0].value("content", "");
  }
}

GeneratedText Generated(const PromptText& prompt, Completion completion,
                        const Tokenizer& tokenizer) {
  GeneratedText generated = {.text = std::move(completion.text),
                             .token_ids = std::move(completion.token_ids),
                             .stopped = completion.stopped};
  if (const auto* plain = std::get_if<std::string>(&prompt)) generated.prompt = *plain;
  if (const auto* ids = std::get_if<std::vector<int32_t>>(&prompt))
    generated.prompt = tokenizer.Decode(*ids);
  if (const auto* chat = std::get_if<Chat>(&prompt)) {
    const OrderedJson content = chat->messages.back().value("content", OrderedJson());
    generated.prompt = (content.is_string() ? content.get<std::string>() : content.dump()) + '\n';
  }
  return generated;
}

void GenerateInto(const ItemSink<GeneratedText>& sink, const GenerateOptions& options) {
  const RunFacts run = RunOf(options);
  TextPrompts prompts = ReadPromptsOf(options, run);
  const bool are_chats = AreChats(prompts, options, run);
  are_chats ? MakeChats(prompts, ChooseSystemPrompt(options.system, run)) : MakeRaw(prompts);

  const std::shared_ptr<TextModel> shared = ModelOf(options);
  const std::scoped_lock turn(shared->turn);
  const TextModel& model = *shared;
  if (are_chats) {
    prompts.format = PromptingFormat(options.chat_template, model.source, model.tokenizer);
  } else if (!options.raw && !run.trained_on_chats.has_value() &&
             HasChatTemplate(model.source.template_folder())) {
    Log("the prompt is continued as it stands; to have it answered as a message, give --chat");
  }
  prompts.batch_size =
      options.batch_size.value_or(DefaultPromptsAtOnce(prompts, options.generation));
  LogSampling(options.generation, model.source);

  // A prompt is held back until the model has loaded.
  std::string unreported = are_chats ? "" : options.prompt.value_or("");
  std::optional<Stopwatch> since_first;
  int64_t tokens = 0;
  double seconds = 0;
  const auto on_text = [&](std::string_view piece) {
    if (!since_first) since_first.emplace();
    if (!options.prompts) ReportText(std::exchange(unreported, {}).append(piece));
  };
  const auto on_done = [&](size_t index, Completion completion) {
    ThrowIfStopped();
    ReportText(unreported);
    tokens += std::ssize(completion.token_ids);
    seconds = since_first ? since_first->Seconds() : 0;
    GeneratedText text = Generated(prompts.texts[index], std::move(completion), model.tokenizer);
    if (options.prompts) text.index = index;
    sink(text);
  };
  ContinueTexts(*model.runtime.backend, model.dtype, model.source, model.tokenizer, prompts,
                options.generation, on_done, on_text);
  if (tokens > 1 && seconds > 0) {
    Log("{} tokens, {:.1f} a second after the first", tokens,
        static_cast<double>(tokens - 1) / seconds);
  }
}

ChatModel LoadForChat(TextModel& model, const ChatOptions& options) {
  constexpr int64_t kLongestDefault = 4096;
  const std::scoped_lock turn(model.turn);
  LogSampling(options.generation, model.source);
  return {*model.runtime.backend,
          model.dtype,
          model.source,
          model.tokenizer,
          PromptingFormat(options.chat_template, model.source, model.tokenizer),
          options.seq_len.value_or(std::min(model.source.config.max_positions, kLongestDefault)),
          options.generation};
}

Chat OpeningOfChat(const ChatOptions& options) {
  const std::string system = ChooseSystemPrompt(options.system, RunOf(options));
  Chat opening;
  if (!system.empty()) opening.messages.push_back({{"role", "system"}, {"content", system}});
  return opening;
}

// The chat with the user's message, less any turns that must go to make room.
Chat WithMessage(Chat chat, const std::string& message, const ChatModel& model) {
  try {
    Require(!message.empty(), "the message is empty");
    Require(FindInvalidUtf8(message) == std::string::npos, "the message is not UTF-8 text");
    chat.messages.push_back({{"role", "user"}, {"content", message}});
    const size_t turns = chat.messages.size();
    Require(model.MakeRoom(chat),
            "the message leaves no room for a reply: shorten it, or raise --seq-len");
    if (chat.messages.size() < turns) Log("the oldest turns were dropped to make room");
    return chat;
  } catch (const Error& error) {
    throw RefusedMessage(error.what());
  }
}

}  // namespace

GenerateResult Generate(GenerateOptions options, const Callbacks& callbacks,
                        const ItemSink<GeneratedText>& sink) {
  return RunAlone(options, callbacks, [&] {
    GenerateResult result;
    GenerateInto(
        sink ? sink : [&](const GeneratedText& text) { result.texts.push_back(text); }, options);
    return result;
  });
}

struct ChatSession::State {
  explicit State(const ChatOptions& options)
      : opening(OpeningOfChat(options)),
        chat(opening),
        files(ModelOf(options)),
        model(LoadForChat(*files, options)) {}

  Chat opening;
  Chat chat;
  std::shared_ptr<TextModel> files;
  ChatModel model;
};

ChatSession::ChatSession(ChatOptions options, Callbacks callbacks)
    : callbacks_(std::move(callbacks)) {
  state_ = RunAlone(options, callbacks_, [&] { return std::make_unique<State>(options); });
}

ChatSession::~ChatSession() = default;
ChatSession::ChatSession(ChatSession&&) noexcept = default;
ChatSession& ChatSession::operator=(ChatSession&&) noexcept = default;

GeneratedText ChatSession::Reply(const std::string& message) {
  const std::scoped_lock turn(state_->files->turn);
  Chat chat;
  GeneratedText reply = Job::Run(callbacks_, [&] {
    chat = WithMessage(state_->chat, message, state_->model);
    Completion completion = state_->model.Answer(chat, ReportText);
    ThrowIfStopped();
    return Generated(chat, std::move(completion), state_->files->tokenizer);
  });
  chat.messages.push_back({{"role", "assistant"}, {"content", reply.text}});
  state_->chat = std::move(chat);
  return reply;
}

void ChatSession::Reset() {
  const std::scoped_lock turn(state_->files->turn);
  state_->chat = state_->opening;
  state_->model.ResetCache();
}

}  // namespace lapidary
