#include "train/cli/program.h"

#include <fcntl.h>
#include <unistd.h>

#include <chrono>
#include <exception>
#include <optional>
#include <string>
#include <thread>
#include <type_traits>
#include <vector>

#include "ops/distributed/launch.h"
#include "train/cli/commands.h"
#include "train/cli/parser.h"
#include "train/cli/stop_signals.h"

namespace lapidary {
namespace {

std::string Overview() {
  std::string text = "Usage: lapidary COMMAND [OPTIONS]\n\n";
  ForEachCommand([&](const Command& command, const auto& /*options*/) {
    text += Format("  {:<11}{}\n", command.name, command.summary);
  });
  return text + "\nlapidary COMMAND --help lists a command's options.\n";
}

template <typename Options>
int ParseAndRun(const Command& command, Options options, Arguments arguments, Console& console) {
  const Launch launch = Launch::Find();
  Require<UsageError>(
      launch.ranks == 1 || std::is_base_of_v<ParallelOptions, Options>,
      "{} runs in one process, but {} says that {} were started: run it without the launcher",
      command.name, launch.variable, launch.ranks);
  Parser parser(command, OptionTable::Of(options));
  if (!parser.Parse(arguments.subspan(1))) {
    console.Print(parser.Help());
    return 0;
  }
  return RunCommand(options, {.console = console,
                              .wants_json = parser.wants_json(),
                              .words = {arguments.begin(), arguments.end()}});
}

int Dispatch(Arguments arguments, Console& console) {
  Require<UsageError>(!arguments.empty(), "no command was given.\n{}", Overview());
  const std::string& name = arguments.front();
  if (name == "help" && arguments.size() == 2 && arguments[1] != name)
    return Dispatch(std::vector<std::string>{arguments[1], "--help"}, console);
  if (name == "help" || name == "--help" || name == "-h" || name == "--version") {
    console.Print(name == "--version" ? "lapidary " LAPIDARY_VERSION "\n" : Overview());
    return 0;
  }
  std::optional<int> status;
  std::vector<std::string> names;
  ForEachCommand([&](const Command& command, const auto& options) {
    names.emplace_back(command.name);
    if (name == command.name) status = ParseAndRun(command, options, arguments, console);
  });
  if (status) return *status;
  const std::optional<std::string> meant = NearestWord(name, names);
  Fail<UsageError>("\"{}\" is not a command{}", name,
                   meant ? Format(": did you mean {}?", *meant) : " (see lapidary --help)");
}

// Most failures come to every rank alike. The main rank's then ends the job before the others
// speak.
void ReportFailure(const std::exception& error, const Launch& launch, Console& console) {
  if (launch.rank == 0) {
    console.Complain(Format("lapidary: {}", error.what()));
    return;
  }
  std::this_thread::sleep_for(std::chrono::seconds(2));
  console.Complain(Format("lapidary: rank {}: {}", launch.rank, error.what()));
}

// Or else the next file that is opened would take a closed stream's place, and get its text. Each
// is opened the wrong way round, so that using it still fails.
void OccupyClosedStreams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY);
  }
}

}  // namespace

int RunProgram(const std::vector<std::string>& arguments) {
  OccupyClosedStreams();
  const Launch launch = Launch::Find();
  if (launch.is_open_mpi()) OutliveLauncher(/*speaks=*/launch.rank == 0);
  Console console(/*is_silent=*/launch.rank != 0);
  try {
    return Dispatch(arguments, console);
  } catch (const std::exception& error) {
    ReleaseStopSignals();  // There is nothing more to save, so the launcher may end this rank.
    ReportFailure(error, launch, console);
    return dynamic_cast<const UsageError*>(&error) != nullptr ? 2 : 1;
  }
}

std::string_view Version() { return LAPIDARY_VERSION; }

}  // namespace lapidary
