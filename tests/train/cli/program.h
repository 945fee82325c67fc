#pragma once

#include <fcntl.h>
#include <gmock/gmock.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <fstream>
#include <thread>

#include "tests/support/files.h"
#include "tests/train/training_data.h"
#include "util/io/json.h"

namespace lapidary::testing {

using Words = std::vector<std::string>;

inline Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

struct Exit {
  int status = 0;  // Negative for the signal that killed it.
  std::string out;
  std::string err;
};

class ProgramTest : public ::testing::Test {
 protected:
  static std::filesystem::path TestPrograms() {
    return std::filesystem::canonical("/proc/self/exe").parent_path();
  }
  static std::string Program() { return TestPrograms().parent_path() / "lapidary"; }

  pid_t Start(const Words& arguments) const { return Spawn(Words{Program()} + arguments); }

  // Starts a command in the test's folder.
  pid_t Spawn(Words words) const {
    std::vector<char*> pointers;
    for (std::string& word : words) pointers.push_back(word.data());
    pointers.push_back(nullptr);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addchdir_np(&actions, folder_.path().c_str());
    constexpr int kFlags = O_WRONLY | O_CREAT | O_TRUNC;
    posix_spawn_file_actions_addopen(&actions, 1, (streams_ / "out").c_str(), kFlags, 0600);
    posix_spawn_file_actions_addopen(&actions, 2, (streams_ / "err").c_str(), kFlags, 0600);
    pid_t child = 0;
    const int error =
        posix_spawnp(&child, pointers[0], &actions, nullptr, pointers.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error != 0) throw std::system_error(error, std::generic_category(), words[0]);
    return child;
  }

  Exit Wait(pid_t child) const {
    int status = 0;
    waitpid(child, &status, 0);
    return {.status = WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status),
            .out = ReadFile(streams_ / "out"),
            .err = ReadFile(streams_ / "err")};
  }

  Exit Run(const Words& arguments) const { return Wait(Start(arguments)); }

  Json RunForJson(const Words& arguments) const {
    const Exit exit = Run(arguments + Words{"--json"});
    EXPECT_EQ(exit.status, 0) << exit.err;
    return ParseJson(exit.out, "stdout");
  }

  // Returns once the run in `out` has logged that many steps, or has ended.
  void AwaitSteps(pid_t child, const std::string& out, int64_t steps) const {
    const std::filesystem::path metrics = folder_ / out / "metrics.jsonl";
    siginfo_t ended{};
    while (waitid(P_PID, child, &ended, WEXITED | WNOHANG | WNOWAIT) == 0 && ended.si_pid == 0) {
      std::ifstream file(metrics);
      if (std::count(std::istreambuf_iterator<char>(file), {}, '\n') >= steps) return;
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
  }

  Words Train(const std::string& out) const {
    return {"train",
            "--data",
            text_,
            "--out",
            out,
            "--seq-len",
            "24",
            "--batch-size",
            "2",
            "--arch",
            SourcePath("tests/fixtures/gemma2")};
  }

  TemporaryFolder folder_;
  TemporaryFolder streams_;
  std::string text_ = folder_.Write("text.txt", MadeUpText(40));
};

}  // namespace lapidary::testing
