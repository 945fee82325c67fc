#include "ops/ranks.h"

#include <algorithm>
#include <chrono>
#include <future>

#include "util/error.h"

namespace lapidary {
namespace {

class OneRank final : public Ranks {
 public:
  Seat seat() const override { return {}; }
  double timeout() const override { return 0; }
  void AllGatherBytes(std::span<const std::byte> own, std::span<std::byte> all) override {
    std::ranges::copy(own, all.begin());
  }
  void Reduce(std::span<const Shard> /*shards*/) override {}
  void Broadcast(std::span<const Shard> /*shards*/) override {}
  void AllReduce(const Matrix& /*matrix*/) override {}
  void Wait() override {}
  void Abandon() noexcept override {}
};

enum class Lead : uint8_t { kWorking, kDone };

}  // namespace

Ranks& Ranks::Alone() {
  static OneRank alone;
  return alone;
}

std::vector<std::string> Ranks::AllGatherText(std::string own) {
  const std::vector<size_t> sizes = AllGather(own.size());
  own.resize(std::ranges::max(sizes));
  std::string all(own.size() * sizes.size(), ' ');
  AllGatherBytes(std::as_bytes(std::span(own)), std::as_writable_bytes(std::span(all)));
  std::vector<std::string> texts;
  texts.reserve(sizes.size());
  for (const size_t size : sizes) texts.push_back(all.substr(texts.size() * own.size(), size));
  return texts;
}

void Ranks::LeadOnly(const std::function<void()>& work) {
  if (seat().ranks == 1) {
    work();
    return;
  }
  if (!seat().leads()) {
    while (AllGather(Lead::kDone)[0] == Lead::kWorking) {
    }
    return;
  }
  std::future<void> signs_of_life;
  {
    std::promise<void> working;  // Its end, by return or by exception, is what the thread awaits.
    signs_of_life = std::async(std::launch::async, [this, ended = working.get_future()] {
      const std::chrono::duration<double> period(timeout() / 4);
      while (ended.wait_for(period) == std::future_status::timeout) AllGather(Lead::kWorking);
    });
    work();
  }
  signs_of_life.get();
  AllGather(Lead::kDone);
}

void Ranks::LeadFirst(const std::function<void()>& work) {
  LeadOnly(work);
  if (!seat().leads()) work();
}

void Ranks::FailToHear() const {
  Fail(
      "another rank has stalled or died: nothing came for {:g} s. The same command resumes from "
      "the last checkpoint. If that rank was only slow, raise --rank-timeout",
      timeout());
}

}  // namespace lapidary
