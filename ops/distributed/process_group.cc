#include "ops/distributed/process_group.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <thread>

#include "util/error.h"

namespace lapidary {
namespace {

class OneRank final : public ProcessGroup {
 public:
  RankInfo rank_info() const override { return {}; }
  double timeout() const override { return 0; }
  void AllGatherBytes(std::span<const std::byte> own, std::span<std::byte> all) override {
    std::ranges::copy(own, all.begin());
  }
  void Reduce(std::span<const Shard> /*shards*/) override {}
  void Broadcast(std::span<const Shard> /*shards*/) override {}
  void AllReduce(const Matrix& /*matrix*/) override {}
  void Wait() override {}
  void Abort() noexcept override {}
};

enum class State : uint8_t { kWorking, kDone, kFailed };

// Meets the other ranks every so often, until all are done or this one has failed.
void SendHeartbeats(ProcessGroup& ranks, const std::shared_future<State>& outcome) {
  const std::chrono::duration<double> period(std::min(ranks.timeout() / 4, 1.0));
  try {
    while (true) {
      const State own =
          outcome.wait_for(period) == std::future_status::ready ? outcome.get() : State::kWorking;
      if (own == State::kFailed || std::ranges::count(ranks.AllGather(own), State::kWorking) == 0)
        return;
    }
  } catch (const Error& error) {  // The work cannot be interrupted, and is now in vain.
    std::fprintf(stderr, "lapidary: %s\n", error.what());
    std::_Exit(1);
  }
}

}  // namespace

ProcessGroup& ProcessGroup::Alone() {
  static OneRank alone;
  return alone;
}

std::vector<std::string> ProcessGroup::AllGatherText(std::string own) {
  const std::vector<size_t> sizes = AllGather(own.size());
  own.resize(std::ranges::max(sizes));
  std::string all(own.size() * sizes.size(), ' ');
  AllGatherBytes(std::as_bytes(std::span(own)), std::as_writable_bytes(std::span(all)));
  std::vector<std::string> texts;
  texts.reserve(sizes.size());
  for (const size_t size : sizes) texts.push_back(all.substr(texts.size() * own.size(), size));
  return texts;
}

void ProcessGroup::RunWithHeartbeat(const std::function<void()>& work) {
  if (rank_info().ranks == 1) {
    work();
    return;
  }
  std::promise<State> outcome;
  const std::jthread signs(SendHeartbeats, std::ref(*this), outcome.get_future().share());
  try {
    work();
  } catch (...) {
    outcome.set_value(State::kFailed);
    throw;
  }
  outcome.set_value(State::kDone);
}

void ProcessGroup::OnMainRank(const std::function<void()>& work) {
  RunWithHeartbeat([&] {
    if (rank_info().is_main()) work();
  });
}

void ProcessGroup::MainRankFirst(const std::function<void()>& work) {
  OnMainRank(work);
  RunWithHeartbeat([&] {
    if (!rank_info().is_main()) work();
  });
}

void ProcessGroup::ThrowTimeout() const {
  Fail(
      "another rank has stalled or died: nothing came for {:g} s. The same command resumes from "
      "the last checkpoint. If that rank was only slow, raise --rank-timeout",
      timeout());
}

}  // namespace lapidary
