#include <array>
#include <exception>
#include <string>
#include <vector>

#include "train/cli/commands.h"
#include "train/cli/shared_options.h"
#include "util/error.h"
#include "util/log.h"

namespace lapidary {
namespace {

struct Command {
  const char* name;
  const char* summary;
  const char* example;
  int (*run)(Parser&, Arguments);
};

constexpr auto kCommands = std::to_array<Command>({
    {.name = "train",
     .summary = "Train a model from scratch, or resume that run",
     .example = "--data book.txt --out runs/book",
     .run = TrainCommand},
    {.name = "finetune",
     .summary = "Fine-tune a pretrained model, in full or with LoRA, or resume that run",
     .example = "--model HuggingFaceTB/SmolLM2-135M-Instruct --data chats.jsonl --lora-rank 16 "
                "--out tuned",
     .run = FinetuneCommand},
    {.name = "eval",
     .summary = "Measure a model's loss, perplexity and bits per byte",
     .example = "--model runs/book --data sequel.txt",
     .run = EvalCommand},
    {.name = "generate",
     .summary = "Continue a prompt",
     .example = "--model runs/book --prompt \"Once upon a time\"",
     .run = GenerateCommand},
    {.name = "inspect",
     .summary = "Show the tokens that training would see, and which are scored",
     .example = "--model HuggingFaceTB/SmolLM2-135M-Instruct --data chats.jsonl",
     .run = InspectCommand},
    {.name = "chat",
     .summary = "Talk to a model, a line at a time",
     .example = "--model tuned",
     .run = ChatCommand},
    {.name = "export",
     .summary = "Write a model for transformers, with its adapter merged in",
     .example = "--model tuned --format hf --out merged",
     .run = ExportCommand},
    {.name = "gradcheck",
     .summary = "Check the hand-written gradients, tensor by tensor",
     .example = "--arch gemma-3-270m",
     .run = GradcheckCommand},
    {.name = "bench",
     .summary = "Time the training step",
     .example = "--arch gemma-7m --batch-size 8 --seq-len 256",
     .run = BenchCommand},
});

std::string Overview() {
  std::string text = "Usage: lapidary COMMAND [OPTIONS]\n\n";
  for (const Command& command : kCommands) {
    text += Format("  {:<11}{}\n", command.name, command.summary);
  }
  return text + "\nlapidary COMMAND --help lists a command's options.\n";
}

int Dispatch(Arguments arguments) {
  Require<UsageError>(!arguments.empty(), "no command was given.\n{}", Overview());
  const std::string& name = arguments.front();
  if (name == "--help" || name == "-h" || name == "--version") {
    Print(name == "--version" ? "lapidary " LAPIDARY_VERSION "\n" : Overview());
    return 0;
  }
  for (const Command& command : kCommands) {
    if (name != command.name) continue;
    Parser parser(name, command.summary, command.example);
    return command.run(parser, arguments.subspan(1));
  }
  Fail<UsageError>("\"{}\" is not a command (see lapidary --help)", name);
}

}  // namespace
}  // namespace lapidary

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): only if logging fails.
  try {
    return lapidary::Dispatch(std::vector<std::string>(argv + 1, argv + argc));
  } catch (const std::exception& error) {
    lapidary::Log("lapidary: {}", error.what());
    return dynamic_cast<const lapidary::UsageError*>(&error) != nullptr ? 2 : 1;
  }
}
