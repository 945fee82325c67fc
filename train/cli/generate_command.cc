#include <utility>

#include "evals/continuation.h"
#include "train/cli/chat_template_options.h"
#include "train/cli/commands.h"
#include "train/cli/decoding_options.h"
#include "train/cli/shared_options.h"
#include "train/data/prompt_file.h"
#include "train/data/text_codec.h"
#include "util/error.h"
#include "util/io/json.h"
#include "util/log.h"
#include "util/stopwatch.h"
#include "util/text/utf8.h"

namespace lapidary {

int GenerateCommand(Parser& parser, Arguments arguments) {
  std::string model;
  std::string prompt;
  std::optional<std::filesystem::path> prompt_file;
  TextPrompts prompts = {.batch_size = 16};
  bool as_chat = false;
  ChatTemplateChoice chat_template;
  GenerationOptions options;
  std::optional<DType> base_dtype;
  AddModelOption(parser, model);
  AddBaseDTypeOption(parser, base_dtype);
  parser.Text("--prompt", prompt, "TEXT", "The text to continue. Default: none");
  parser.Text("--prompts", prompt_file, "FILE",
              "Many prompts: one on each line, or JSON or CSV records with a \"prompt\"");
  parser.Exclusive("--prompt", "--prompts");
  parser.Integer("--batch-size", prompts.batch_size, {.min = 1, .max = 4096},
                 "Prompts to continue at once. Default: 16");
  parser.Flag("--chat", as_chat,
              "Answer each prompt as a user's message, through the chat template");
  AddChatTemplateOptions(parser, chat_template);
  AddGenerationOptions(parser, options,
                       "Default: up to 256, within the length that the model was trained on");
  SharedOptions shared(parser);
  if (!parser.Parse(arguments)) return 0;
  options.seed = shared.seed;
  RefuseUnfinishedRun(model);
  Require<UsageError>(FindInvalidUtf8(prompt) == std::string::npos, "--prompt is not UTF-8 text");
  prompts.texts = prompt_file ? ReadPrompts(*prompt_file) : std::vector{prompt};

  const Runtime runtime(shared);
  const ModelSource source = ModelSource::Find(model, base_dtype);
  const Tokenizer tokenizer = Tokenizer::Load(source.tokenizer_folder());
  if (as_chat || chat_template.is_given())
    prompts.format = PromptingFormat(chat_template, source, tokenizer);

  // One prompt streams. It is itself held back until the model has loaded.
  const bool streams = !shared.json && !prompt_file;
  std::string unprinted = prompts.format ? "" : prompt;
  std::optional<Stopwatch> since_first;
  int64_t tokens = 0;
  double seconds = 0;
  const auto on_text = [&](std::string_view piece) {
    if (!since_first) since_first.emplace();
    if (streams) PrintGenerated(Format("{}{}", std::exchange(unprinted, {}), piece));
  };
  const auto on_done = [&](size_t index, const Completion& completion) {
    const auto& [text, token_ids, stopped] = completion;
    tokens += std::ssize(token_ids);
    seconds = since_first ? since_first->Seconds() : 0;
    if (shared.json) {
      Print(ToJsonLine({{"text", text}, {"token_ids", token_ids}, {"stopped", stopped}}));
    } else if (streams) {
      PrintGenerated(unprinted + "\n");
    } else {
      PrintGenerated(Format("{}{}{}\n\n", prompts.texts[index], prompts.format ? "\n" : "", text));
    }
  };
  ContinueTexts(*runtime.backend, runtime.dtype, source, tokenizer, prompts, options, on_done,
                on_text);
  if (tokens > 1 && seconds > 0)
    Log("{} tokens, {:.1f} a second after the first", tokens,
        static_cast<double>(tokens - 1) / seconds);
  return 0;
}

}  // namespace lapidary
