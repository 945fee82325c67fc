#include "train/cli/stop_signals.h"

#include <array>
#include <atomic>
#include <csignal>
#include <cstdint>
#include <ctime>
#include <utility>

namespace lapidary {
namespace {

constexpr std::array kStopSignals = {SIGINT, SIGTERM, SIGUSR1, SIGHUP};

std::atomic<int> first_signal = 0;
std::atomic<int64_t> first_milliseconds = 0;

// One request often comes as two signals, to the process and to its group, as from `timeout`.
void Note(int signal) {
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

int StopSignal() { return first_signal; }

}  // namespace lapidary
