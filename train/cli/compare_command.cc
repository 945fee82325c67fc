#include "train/cli/commands.h"
#include "train/cli/shared_options.h"
#include "train/run/run_comparison.h"
#include "train/run/run_folder.h"
#include "util/log.h"

namespace lapidary {

int CompareCommand(Parser& parser, Arguments arguments) {
  std::vector<std::filesystem::path> folders;
  bool as_json = false;
  parser.Paths("--runs", folders, "The runs' folders. They may also follow the command directly");
  parser.Required("--runs");
  parser.Flag("--json", as_json, "Print a line of JSON for each run");
  std::vector<std::string> words(arguments.begin(), arguments.end());
  if (!words.empty() && !words.front().starts_with('-')) words.insert(words.begin(), "--runs");
  if (!parser.Parse(words)) return 0;

  const Json runs = CompareRuns(folders);
  if (runs.front()["options"].contains(kDataRequest))
    Log("the runs have other data or another split, so their losses may not be comparable");
  if (!as_json) {
    Print(TabulateRuns(runs));
    return 0;
  }
  for (const Json& run : runs) Print(ToJsonLine(run));
  return 0;
}

}  // namespace lapidary
