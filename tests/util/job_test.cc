#include "util/job.h"

#include <gmock/gmock.h>

#include <latch>
#include <vector>

#include "util/log.h"
#include "util/thread_pool.h"

namespace lapidary {
namespace {

TEST(JobTest, APoolsWorkersSpeakForWhicheverJobCallsIt) {
  ThreadPool pool(3);
  for (const std::string name : {"first", "second"}) {
    std::vector<std::string> lines;
    Callbacks callbacks;
    callbacks.on_log = [&](std::string_view line) { lines.emplace_back(line); };
    callbacks.spell_option = [&](std::string_view key) { return name + ":" + std::string(key); };
    Job job(callbacks);
    const Job::Scope scope(&job);
    std::latch all_working(3);
    pool.ParallelFor(3, [&](int64_t /*task*/, int /*worker*/) {
      all_working.arrive_and_wait();
      Log("raise --seq-len");
    });
    EXPECT_EQ(lines, std::vector(3, "raise " + name + ":seq_len"));
  }
}

TEST(JobTest, OptionsAreSpeltInOurTextAndNotInTheUsers) {
  const auto message = [] {
    return Format("--out {} or --adam-beta1, not a--b, --- or --mpi=pmix; see --lr.", "x --lr");
  };
  EXPECT_EQ(message(), "--out x --lr or --adam-beta1, not a--b, --- or --mpi=pmix; see --lr.");
  EXPECT_EQ(Job::Run({}, message),
            "`out` x --lr or `adam_beta1`, not a--b, --- or --mpi=pmix; see `lr`.");
}

TEST(JobTest, AStatusIsLoggedUnlessItCanBeRedrawn) {
  std::string heard;
  Callbacks callbacks;
  callbacks.on_log = [&](std::string_view line) { heard += Format("log({})", line); };
  const auto report = [] {
    ReportProgress("half");
    ReportProgress("");
    return RedrawsProgress();
  };
  EXPECT_FALSE(Job::Run(callbacks, report));
  callbacks.on_progress = [&](std::string_view status) { heard += Format("status({})", status); };
  EXPECT_TRUE(Job::Run(callbacks, report));
  EXPECT_EQ(heard, "log(half)status(half)status()");
}

}  // namespace
}  // namespace lapidary
