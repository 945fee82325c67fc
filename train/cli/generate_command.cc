#include <algorithm>
#include <utility>

#include "evals/generation/continuation.h"
#include "evals/loaded_model.h"
#include "evals/run_facts.h"
#include "train/cli/chat_template_options.h"
#include "train/cli/commands.h"
#include "train/cli/decoding_options.h"
#include "train/cli/shared_options.h"
#include "train/data/prompt_file.h"
#include "train/data/run_columns.h"
#include "train/data/text_codec.h"
#include "util/error.h"
#include "util/io/json.h"
#include "util/log.h"
#include "util/stopwatch.h"
#include "util/utf8.h"

namespace lapidary {
namespace {

TextPrompts ReadAsTrained(const std::filesystem::path& path, const ColumnOptions& columns,
                          const RunFacts& run) {
  return ReadPrompts(path, ColumnsAsTrained(run, {path}, PromptReading(columns)));
}

TextPrompts OnePrompt(const std::string& text) {
  Require<UsageError>(FindInvalidUtf8(text) == std::string::npos, "--prompt is not UTF-8 text");
  TextPrompts prompts;
  prompts.texts.emplace_back(text);
  return prompts;
}

bool IsChat(const PromptText& text) { return std::holds_alternative<Chat>(text); }

void MakeChats(TextPrompts& prompts, const std::string& system) {
  for (PromptText& text : prompts.texts) {
    std::optional<Chat> chat = AsChat(text);
    if (!chat) continue;
    AddSystemPrompt(*chat, system);
    text = std::move(*chat);
  }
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

// What stands before a result: the text that it continues, or the message that it answers.
std::string Echo(const PromptText& text, const Tokenizer& tokenizer) {
  if (const auto* plain = std::get_if<std::string>(&text)) return *plain;
  if (const auto* ids = std::get_if<std::vector<int32_t>>(&text)) return tokenizer.Decode(*ids);
  if (!IsChat(text)) return "";
  const OrderedJson& content = std::get<Chat>(text).messages.back().at("content");
  return (content.is_string() ? content.get<std::string>() : content.dump()) + '\n';
}

std::string AsJsonLine(const Completion& completion, size_t index, bool shows_index) {
  const auto& [text, token_ids, stopped] = completion;
  Json result = {{"text", text}, {"token_ids", token_ids}, {"stopped", stopped}};
  if (shows_index) result["index"] = index;
  return ToJsonLine(result);
}

void LogSpeed(int64_t tokens, double seconds) {
  if (tokens > 1 && seconds > 0)
    Log("{} tokens, {:.1f} a second after the first", tokens,
        static_cast<double>(tokens - 1) / seconds);
}

}  // namespace

int GenerateCommand(Parser& parser, Arguments arguments) {
  std::string model;
  std::optional<std::string> prompt;
  std::optional<std::filesystem::path> prompt_file;
  ColumnOptions columns;
  std::optional<int64_t> batch_size;
  bool as_chat = false;
  bool as_raw = false;
  std::optional<std::string> system;
  ChatTemplateChoice chat_template;
  GenerationOptions options;
  std::optional<DType> base_dtype;
  AddModelOption(parser, model);
  std::string base_model;
  AddBaseModelOption(parser, base_model);
  AddBaseDTypeOption(parser, base_dtype);
  parser.Text("--prompt", prompt, "TEXT", "The text to continue or answer. Default: none");
  parser.Text(
      "--prompts", prompt_file, "FILE",
      "Many prompts: one on each line, or records as for training, whose replies are withheld");
  parser.Exclusive("--prompt", "--prompts");
  parser.Text("--prompt-column", columns.prompt, "NAME",
              "The column with the prompts. Default: the run's, or recognised by its name");
  parser.Integer("--batch-size", batch_size, {.min = 1, .max = 4096},
                 "Prompts to continue at once. Default: 16, or 4 with room to reason");
  parser.Flag(
      "--chat", as_chat,
      "Answer each prompt as a user's message. Default for a run that was trained on chats");
  parser.Flag("--raw", as_raw, "Continue each prompt as it stands, with no chat template");
  AddSystemOption(parser, system);
  AddChatTemplateOptions(parser, chat_template);
  for (const char* other : {"--chat", "--system", "--chat-template", "--chat-template-kwargs"})
    parser.Exclusive("--raw", other);
  AddGenerationOptions(
      parser, options,
      "Default: 256, 512 for a reply, or 2560 with reasoning, within the model's length");
  SharedOptions shared(parser);
  if (!parser.Parse(arguments)) return 0;
  options.seed = shared.seed;
  const RunFacts run = ReadRunFacts(model);
  Require<UsageError>(prompt_file || columns.prompt.empty(),
                      "--prompt-column needs a file, as --prompts");
  TextPrompts prompts =
      prompt_file ? ReadAsTrained(*prompt_file, columns, run) : OnePrompt(prompt.value_or(""));
  chat_template.omits_system_prompt = system.has_value();
  as_chat = !as_raw && (as_chat || chat_template.is_given() || system.has_value() ||
                        (run.trained_on_chats.value_or(false) && (prompt || prompt_file)) ||
                        std::ranges::any_of(prompts.texts, IsChat));
  as_chat ? MakeChats(prompts, ChooseSystemPrompt(system, run)) : MakeRaw(prompts);

  const Runtime runtime(shared);
  const ModelSource source = ModelSource::Find(model, base_dtype, base_model);
  const Tokenizer tokenizer = Tokenizer::Load(source.tokenizer_folder());
  if (as_chat) prompts.format = PromptingFormat(chat_template, source, tokenizer);
  // Each prompt's cache has room for its longest reply.
  const bool reasons = prompts.format && prompts.format->reasoning().is_expected;
  prompts.batch_size = batch_size.value_or(reasons && !options.max_tokens ? 4 : 16);
  LogSampling(options, source);

  // One prompt streams. It is itself held back until the model has loaded.
  const bool streams = !shared.json && !prompt_file;
  std::string unprinted = as_chat ? "" : prompt.value_or("");
  std::optional<Stopwatch> since_first;
  int64_t tokens = 0;
  double seconds = 0;
  const auto on_text = [&](std::string_view piece) {
    if (!since_first) since_first.emplace();
    if (streams) PrintGenerated(Format("{}{}", std::exchange(unprinted, {}), piece));
  };
  const auto on_done = [&](size_t index, const Completion& completion) {
    tokens += std::ssize(completion.token_ids);
    seconds = since_first ? since_first->Seconds() : 0;
    if (shared.json) {
      Print(AsJsonLine(completion, index, prompt_file.has_value()));
    } else if (streams) {
      PrintGenerated(unprinted + "\n");
    } else {
      PrintGenerated(
          Format("[{}] {}{}\n\n", index, Echo(prompts.texts[index], tokenizer), completion.text));
    }
  };
  ContinueTexts(*runtime.backend, shared.dtype.value_or(DecodingDType(runtime.dtype, source)),
                source, tokenizer, prompts, options, on_done, on_text);
  LogSpeed(tokens, seconds);
  return 0;
}

}  // namespace lapidary
