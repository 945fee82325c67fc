#include "train/cli/stop_signals.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <ctime>
#include <utility>

namespace lapidary {
namespace {

constexpr std::array kStopSignals = {SIGINT, SIGTERM, SIGUSR1, SIGHUP};

std::atomic<int> first_signal = 0;
std::atomic<int64_t> first_milliseconds = 0;

pid_t worker = 0;     // In the parent of OutliveLauncher.
pid_t spokesman = 0;  // In its child, if that speaks: the parent.

// One request often comes as two signals, to the process and to its group, as from `timeout`.
void Note(int signal) {
  if (spokesman != 0 && getppid() != spokesman) dup2(open("/dev/tty", O_WRONLY), STDERR_FILENO);
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  const int64_t milliseconds = now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
  int64_t never = 0;
  if (first_milliseconds.compare_exchange_strong(never, milliseconds)) {
    first_signal = signal;
  } else if (signal == first_signal && signal != SIGHUP &&
             milliseconds - first_milliseconds >= 1000) {
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  }
}

// mpirun signals a whole process group. Until now the worker was in it, so that Ctrl-Z reached it.
void PassOn(int signal) {
  if (signal == SIGTERM) setpgid(worker, worker);
  kill(worker, signal);
}

void Handle(void (*handler)(int)) {
  for (const int signal : kStopSignals) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    if (signal == SIGHUP && action.sa_handler == SIG_IGN) continue;  // Under nohup.
    action.sa_handler = handler;
    action.sa_flags = SA_RESTART;
    sigaction(signal, &action, nullptr);
  }
}

}  // namespace

void CatchStopSignals() {
  static bool is_caught = false;
  if (!std::exchange(is_caught, true)) Handle(Note);
}

void ReleaseStopSignals() { Handle(SIG_DFL); }

void OutliveLauncher(bool speaks) {
  const pid_t parent = getpid();
  worker = fork();
  if (worker < 0) return;  // The job can still run.
  if (worker == 0) {
    if (speaks) spokesman = parent;
    prctl(PR_SET_PDEATHSIG, SIGHUP);
    return;
  }
  Handle(PassOn);
  int status = 0;
  waitpid(worker, &status, 0);
  if (WIFSIGNALED(status)) {
    prctl(PR_SET_DUMPABLE, 0);  // The worker's core is the one to keep.
    std::signal(WTERMSIG(status), SIG_DFL);
    std::raise(WTERMSIG(status));
  }
  std::_Exit(WEXITSTATUS(status));
}

int StopSignal() { return first_signal; }

}  // namespace lapidary
