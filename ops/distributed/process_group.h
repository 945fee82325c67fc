#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "ops/distributed/communicator.h"

namespace lapidary {

// Which of a job's processes this is.
struct Seat {
  int rank = 0;
  int ranks = 1;
  int local_rank = 0;  // Among those on this host.
  int local_ranks = 1;

  // The lead alone logs and writes.
  bool leads() const { return rank == 0; }
};

// The processes of a job. As a Communicator, it works on host memory. Every method is collective.
class Ranks : public Communicator {
 public:
  // A job of one process, for which every collective is done already.
  static Ranks& Alone();

  virtual Seat seat() const = 0;
  // How long a rank waits for the others, in seconds.
  virtual double timeout() const = 0;
  // `all` gets each rank's bytes in turn. This waits.
  virtual void AllGatherBytes(std::span<const std::byte> own, std::span<std::byte> all) = 0;

  template <typename T>
  std::vector<T> AllGather(const T& own) {
    std::vector<T> all(seat().ranks);
    AllGatherBytes(std::as_bytes(std::span(&own, 1)), std::as_writable_bytes(std::span(all)));
    return all;
  }
  std::vector<std::string> AllGatherText(std::string own);

  // Runs `work`, which calls no collective, and waits until every rank has. That may take hours,
  // for as long as all their processes show signs of life.
  void Patiently(const std::function<void()>& work);
  // The same, but only the lead has the work.
  void LeadOnly(const std::function<void()>& work);
  // The same, and then the others have it.
  void LeadFirst(const std::function<void()>& work);

  // Throws the Error of a rank whose patience has run out.
  [[noreturn]] void FailToHear() const;
};

// All that joins the ranks. On CPUs, both are the same object.
struct Team {
  Ranks& hosts = Ranks::Alone();
  Communicator& devices = Ranks::Alone();
};

}  // namespace lapidary
