#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <exception>
#include <string>
#include <thread>
#include <vector>

#include "ops/distributed/launch.h"
#include "train/cli/commands.h"
#include "train/cli/shared_options.h"
#include "train/cli/stop_signals.h"
#include "util/error.h"
#include "util/log.h"

namespace lapidary {
namespace {

struct Command {
  const char* name;
  const char* summary;
  const char* example;
  int (*run)(Parser&, Arguments);
  bool spans_ranks = false;
};

constexpr auto kCommands = std::to_array<Command>({
    {.name = "train",
     .summary = "Train a model from scratch, or resume that run",
     .example = "--data book.txt --out runs/book",
     .run = TrainCommand,
     .spans_ranks = true},
    {.name = "finetune",
     .summary = "Fine-tune a pretrained model, in full or with LoRA, or resume that run",
     .example = "--model HuggingFaceTB/SmolLM2-135M-Instruct --data chats.jsonl --lora-rank 16 "
                "--out tuned",
     .run = FinetuneCommand,
     .spans_ranks = true},
    {.name = "eval",
     .summary = "Measure a model's perplexity, or its accuracy on a task",
     .example = "--model runs/book --data sequel.txt",
     .run = EvalCommand},
    {.name = "generate",
     .summary = "Continue a prompt, or a file of them",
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
     .summary = "Write a model for transformers, llama.cpp or Ollama, and check what was written",
     .example = "--model tuned --format gguf --dtype q8_0 --out tuned.gguf",
     .run = ExportCommand},
    {.name = "compare",
     .summary = "Set runs side by side, with the options in which they differ",
     .example = "--runs runs/first runs/second",
     .run = CompareCommand},
    {.name = "gradcheck",
     .summary = "Check the hand-written gradients, tensor by tensor",
     .example = "--arch gemma-3-270m",
     .run = GradcheckCommand},
    {.name = "bench",
     .summary = "Time the training step",
     .example = "--arch gemma-7m --batch-size 8 --seq-len 256",
     .run = BenchCommand,
     .spans_ranks = true},
});

std::string Overview() {
  std::string text = "Usage: lapidary COMMAND [OPTIONS]\n\n";
  for (const Command& command : kCommands) {
    text += Format("  {:<11}{}\n", command.name, command.summary);
  }
  return text + "\nlapidary COMMAND --help lists a command's options.\n";
}

int Dispatch(Arguments arguments, const Launch& launch) {
  Require<UsageError>(!arguments.empty(), "no command was given.\n{}", Overview());
  const std::string& name = arguments.front();
  if (name == "--help" || name == "-h" || name == "--version") {
    Print(name == "--version" ? "lapidary " LAPIDARY_VERSION "\n" : Overview());
    return 0;
  }
  for (const Command& command : kCommands) {
    if (name != command.name) continue;
    Require<UsageError>(
        launch.ranks == 1 || command.spans_ranks,
        "{} runs in one process, but {} says that {} were started: run it without the launcher",
        name, launch.variable, launch.ranks);
    Parser parser(name, command.summary, command.example);
    return command.run(parser, arguments.subspan(1));
  }
  Fail<UsageError>("\"{}\" is not a command (see lapidary --help)", name);
}

// Most failures come to every rank alike. The main rank's then ends the job before the others
// speak.
void ReportFailure(const std::exception& error, const Launch& launch) {
  is_silent = false;
  if (launch.rank == 0) {
    Log("lapidary: {}", error.what());
    return;
  }
  std::this_thread::sleep_for(std::chrono::seconds(2));
  Log("lapidary: rank {}: {}", launch.rank, error.what());
}

// Or else the next file that is opened would take a closed stream's place, and get its text. Each
// is opened the wrong way round, so that using it still fails.
void OccupyClosedStreams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY);
  }
}

int Main(Arguments arguments) {
  OccupyClosedStreams();
  const Launch launch = Launch::Find();
  if (launch.is_open_mpi()) OutliveLauncher(/*speaks=*/launch.rank == 0);
  is_silent = launch.rank != 0;
  try {
    const int status = Dispatch(arguments, launch);
    LeaveMpi();
    return status;
  } catch (const std::exception& error) {
    const int status = dynamic_cast<const UsageError*>(&error) != nullptr ? 2 : 1;
    ReleaseStopSignals();  // There is nothing more to save, so the launcher may end this rank.
    ReportFailure(error, launch);
    AbortMpi(status);
    return status;
  }
}

}  // namespace
}  // namespace lapidary

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): only if logging fails.
  return lapidary::Main(std::vector<std::string>(argv + 1, argv + argc));
}
