#pragma once

#include <sys/types.h>

#include "ops/distributed/process_group.h"

namespace lapidary::testing {

// Makes the running test a job of two ranks, without MPI: this process is the main rank, and starts
// its own program again for the other, whose failures fail the test too. They can only gather.
class TwoRanks final : public ProcessGroup {
 public:
  TwoRanks();
  ~TwoRanks() override;
  TwoRanks(const TwoRanks&) = delete;
  TwoRanks& operator=(const TwoRanks&) = delete;

  RankInfo rank_info() const override;
  double timeout() const override { return timeout_; }
  void set_timeout(double seconds) { timeout_ = seconds; }
  // It waits for as long as the other process lives.
  void AllGatherBytes(std::span<const std::byte> own, std::span<std::byte> all) override;
  void Meet() { AllGather(0); }

  void Reduce(std::span<const Shard> /*shards*/) override { Refuse(); }
  void Broadcast(std::span<const Shard> /*shards*/) override { Refuse(); }
  void AllReduce(const Matrix& /*matrix*/) override { Refuse(); }
  void Wait() override {}
  void Abort() noexcept override {}

 private:
  [[noreturn]] static void Refuse();

  double timeout_ = 30;
  int socket_ = -1;
  pid_t other_ = 0;  // Only in the main rank.
};

}  // namespace lapidary::testing
