#include "util/job.h"

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

#include "util/log.h"
#include "util/stopwatch.h"

namespace lapidary {
namespace {

thread_local Job* current_job = nullptr;

template <typename Callback, typename Argument>
void Tell(Callback Callbacks::* member, const Argument& argument) {
  Job* const job = current_job;
  if (job != nullptr && job->callbacks().*member)
    job->CallBack([&] { (job->callbacks().*member)(argument); });
}

// The length of the flag that `text` starts with, or 0. "--name=value" is another program's.
size_t FlagLength(std::string_view text) {
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyz0123456789-";
  if (!text.starts_with("--") || text.size() < 3 || text[2] < 'a' || text[2] > 'z') return 0;
  const size_t end = std::min(text.find_first_not_of(kLetters), text.size());
  return text.substr(end).starts_with('=') ? 0 : end;
}

}  // namespace

Job::Scope::Scope(Job* job) : outer_(std::exchange(current_job, job)) {}
Job::Scope::~Scope() { current_job = outer_; }

Job* Job::Current() { return current_job; }

void Job::CallBack(const std::function<void()>& call) {
  const std::scoped_lock lock(mutex_);
  try {
    call();
  } catch (...) {
    if (!failure_) failure_ = std::current_exception();
    is_stopping_ = true;
  }
}

bool Job::ShouldStop() {
  if (!is_stopping_ && callbacks_.should_stop) {
    CallBack([&] {
      if (callbacks_.should_stop()) is_stopping_ = true;
    });
  }
  return is_stopping_;
}

std::shared_ptr<void> Job::Keep(const std::string& key,
                                const std::function<std::shared_ptr<void>()>& make) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<void>& kept = kept_[key];
  if (!kept) kept = make();
  return kept;
}

void Job::RethrowCallbackFailure() const {
  if (failure_) std::rethrow_exception(failure_);
}

void ReportStep(const nlohmann::json& metrics) { Tell(&Callbacks::on_step, metrics); }

void ReportText(std::string_view text) {
  if (!text.empty()) Tell(&Callbacks::on_text, text);
}

bool StopRequested() { return current_job != nullptr && current_job->ShouldStop(); }

void ThrowIfStopped() {
  if (StopRequested()) throw Stopped();
}

void SleepUnlessStopped(double seconds) {
  constexpr double kLongestNap = 0.05;
  for (const Stopwatch slept; slept.Seconds() < seconds; ThrowIfStopped()) {
    std::this_thread::sleep_for(
        std::chrono::duration<double>(std::min(kLongestNap, seconds - slept.Seconds())));
  }
}

bool RedrawsProgress() { return current_job != nullptr && current_job->callbacks().on_progress; }

void ReportProgress(std::string_view status) {
  if (RedrawsProgress()) {
    Tell(&Callbacks::on_progress, status);
  } else if (!status.empty()) {
    LogLine(status);
  }
}

std::string FlagOf(std::string_view key) {
  std::string flag = "--" + std::string(key);
  std::ranges::replace(flag, '_', '-');
  return flag;
}

std::string KeyOf(std::string_view flag) {
  std::string key(flag.substr(std::min(flag.find_first_not_of('-'), flag.size())));
  std::ranges::replace(key, '-', '_');
  return key;
}

std::string SpellOption(std::string_view key) {
  if (current_job == nullptr) return FlagOf(key);
  const auto& spell = current_job->callbacks().spell_option;
  return spell ? spell(key) : '`' + std::string(key) + '`';
}

std::string WithOptionsSpelt(std::string_view text) {
  std::string spelt;
  while (!text.empty()) {
    const size_t flag = FlagLength(text);
    const size_t taken = flag > 0 ? flag : std::min(text.find(' '), text.size() - 1) + 1;
    spelt += flag > 0 ? SpellOption(KeyOf(text.substr(0, flag))) : text.substr(0, taken);
    text.remove_prefix(taken);
  }
  return spelt;
}

}  // namespace lapidary
