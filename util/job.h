#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <nlohmann/json_fwd.hpp>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

// How code at any depth reaches whoever called the library. A job belongs to the threads that work
// on it, so jobs on other threads hear nothing of it.
namespace lapidary {

// Each may be left out. If one throws, the job stops as if it had been asked to, and the exception
// then reaches the job's caller.
struct Callbacks {
  // A line for the user, without its line break. Calls may come from worker threads, one at a time.
  std::function<void(std::string_view line)> on_log;
  // A training step's line of metrics.jsonl, on every rank.
  std::function<void(const nlohmann::json& metrics)> on_step;
  // Generated text as it comes, in whole characters.
  std::function<void(std::string_view text)> on_text;
  // Asked often, and only on the caller's thread. Once it has said yes, it is not asked again.
  std::function<bool()> should_stop;
  // A status that replaces the last one, a few times a second. An empty one withdraws it. Without
  // this callback, on_log gets one now and then.
  std::function<void(std::string_view status)> on_progress;
  // How messages name an option. By default, base_dtype is `base_dtype`.
  std::function<std::string(std::string_view key)> spell_option;
  // Records that have no file of their own, as JSON lines or an Arrow stream. Each key is a name
  // that the options give as a data path, such as "<data>". Its value is where the job can open the
  // bytes, such as /proc/self/fd/5.
  std::map<std::string, std::string> held_records;
};

// Ends a job that was asked to stop. It is no Error, so nothing takes it for bad input.
class Stopped : public std::runtime_error {
 public:
  Stopped() : std::runtime_error("the job was stopped") {}
};

class Job {
 public:
  // Makes a job this thread's own while it lives. Null stands for no job.
  class Scope {
   public:
    explicit Scope(Job* job);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    Job* outer_;
  };

  static Job* Current();

  // Returns what `work` does, having run it as a job with these callbacks.
  template <typename Work>
  static auto Run(const Callbacks& callbacks, const Work& work) {
    Job job(callbacks);
    const Scope scope(&job);
    try {
      auto result = work();
      job.RethrowCallbackFailure();
      return result;
    } catch (...) {
      job.RethrowCallbackFailure();
      throw;
    }
  }

  explicit Job(Callbacks callbacks) : callbacks_(std::move(callbacks)) {}

  const Callbacks& callbacks() const { return callbacks_; }
  // One at a time. It keeps an exception for later, since the job may have something to save.
  void CallBack(const std::function<void()>& call);
  bool ShouldStop();
  // What `make` gave for this key when the job first asked. It lasts as long as the job.
  std::shared_ptr<void> Keep(const std::string& key,
                             const std::function<std::shared_ptr<void>()>& make);

 private:
  void RethrowCallbackFailure() const;

  Callbacks callbacks_;
  std::recursive_mutex mutex_;
  std::atomic<bool> is_stopping_ = false;
  std::exception_ptr failure_;
  std::map<std::string, std::shared_ptr<void>> kept_;
};

// These speak to the current job's callbacks, as Log does. Outside a job, nobody listens.
void ReportStep(const nlohmann::json& metrics);
void ReportText(std::string_view text);
bool StopRequested();
void ThrowIfStopped();
// Sleeps, but throws Stopped soon after the job is asked to stop.
void SleepUnlessStopped(double seconds);

// Whether a status is drawn over the last one. Otherwise it is logged, and should be rare.
bool RedrawsProgress();
void ReportProgress(std::string_view status);

// "--base-dtype" for base_dtype, and back.
std::string FlagOf(std::string_view key);
std::string KeyOf(std::string_view flag);

// As the current job's front end names it. Outside a job, that is as a flag.
std::string SpellOption(std::string_view key);
// Our own text writes an option as its flag, at its start or after a space. This spells each of
// them. Format does so in its pattern, and never in its arguments, which may be the user's text.
std::string WithOptionsSpelt(std::string_view text);

}  // namespace lapidary
