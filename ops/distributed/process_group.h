#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "ops/distributed/communicator.h"

namespace lapidary {

// Which of a job's processes this is.
struct RankInfo {
  int rank = 0;
  int ranks = 1;
  int local_rank = 0;  // Among those on this host.
  int local_ranks = 1;

  // The main rank alone logs and writes.
  bool is_main() const { return rank == 0; }
};

// The processes of a job. As a Communicator, it works on host memory. Every method is collective.
class ProcessGroup : public Communicator {
 public:
  // A job of one process, for which every collective is done already.
  static ProcessGroup& Alone();

  virtual RankInfo rank_info() const = 0;
  // How long a rank waits for the others, in seconds.
  virtual double timeout() const = 0;
  // `all` gets each rank's bytes in turn. This waits.
  virtual void AllGatherBytes(std::span<const std::byte> own, std::span<std::byte> all) = 0;

  template <typename T>
  std::vector<T> AllGather(const T& own) {
    std::vector<T> all(rank_info().ranks);
    AllGatherBytes(std::as_bytes(std::span(&own, 1)), std::as_writable_bytes(std::span(all)));
    return all;
  }
  std::vector<std::string> AllGatherText(std::string own);

  // Runs `work`, which calls no collective, and waits until every rank has. That may take hours,
  // for as long as all their processes show signs of life.
  void RunWithHeartbeat(const std::function<void()>& work);
  // The same, but only the main rank has the work.
  void OnMainRank(const std::function<void()>& work);
  // The same, and then the others have it.
  void MainRankFirst(const std::function<void()>& work);

  // Throws the Error of a rank whose patience has run out.
  [[noreturn]] void ThrowTimeout() const;
};

// All that joins the ranks. On CPUs, both are the same object.
struct Communicators {
  ProcessGroup& hosts = ProcessGroup::Alone();
  Communicator& devices = ProcessGroup::Alone();
};

}  // namespace lapidary
