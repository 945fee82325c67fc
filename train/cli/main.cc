#include "train/cli/program.h"

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): only if logging fails.
  return lapidary::RunProgram({argv + 1, argv + argc});
}
