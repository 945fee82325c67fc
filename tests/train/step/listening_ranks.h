#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <vector>

#include "ops/distributed/process_group.h"

namespace lapidary::testing {

// One of two ranks, whose other contributes nothing.
class ListeningRanks final : public ProcessGroup {
 public:
  RankInfo rank_info() const override { return {.rank = rank, .ranks = 2}; }
  double timeout() const override { return 0.004; }
  // The other rank says the same, once it has stopped saying zeros.
  void AllGatherBytes(std::span<const std::byte> own, std::span<std::byte> all) override {
    std::ranges::copy(own, all.begin());
    if (++gathers > other_works_for) std::ranges::copy(own, all.subspan(own.size()).begin());
  }
  void Reduce(std::span<const Shard> shards) override {
    for (const Shard& shard : shards) {
      in_flight.push_back(shard.matrix);
      reduced_bytes += shard.matrix.bytes();
    }
  }
  void Broadcast(std::span<const Shard> /*shards*/) override {}
  void AllReduce(const Matrix& matrix) override { on_all_reduce(matrix); }
  void Wait() override { in_flight.clear(); }
  void Abort() noexcept override { aborted = true; }

  int rank = 0;
  std::vector<Matrix> in_flight;
  int64_t reduced_bytes = 0;
  std::atomic<int> gathers = 0;
  int other_works_for = 0;
  bool aborted = false;
  std::function<void(const Matrix&)> on_all_reduce = [](const Matrix& /*matrix*/) {};
};

}  // namespace lapidary::testing
