#pragma once

#include <algorithm>
#include <vector>

#include "ops/cuda/launch.cuh"
#include "util/integer.h"

// One launch for any number of jobs of a kind. A job is like a kernel, but has
//   int64_t blocks() const;                            on the host
//   LAPIDARY_DEVICE void RunBlock(int block) const;    in place of Run()
//   static constexpr int kTurns;                       how many of those one block of a shared
//   launch runs
namespace lapidary::cuda {

template <typename Job>
struct Alone {
  static constexpr int kThreads = Job::kThreads;
  static constexpr int kMinBlocks = Job::kMinBlocks;

  Job job;

  LAPIDARY_DEVICE void Run() const { job.RunBlock(BlockX()); }
};

// The jobs are a table in global memory. Each thread holds its own in registers for several turns.
template <typename Job>
struct Together {
  static constexpr int kThreads = Job::kThreads;
  static constexpr int kMinBlocks = std::min(Job::kMinBlocks, 3);

  struct Entry {
    Job job;
    int32_t first_block;
    int32_t blocks;  // The job's own.
  };
  struct Words {
    uint64_t values[sizeof(Entry) / sizeof(uint64_t)];
  };

  const Entry* table;
  int count;

  LAPIDARY_DEVICE void Run() const {
    int index = 0;
    for (int after = count; after - index > 1;) {
      const int middle = (index + after) / 2;
      if (LoadGlobal(&table[middle].first_block) <= BlockX()) {
        index = middle;
      } else {
        after = middle;
      }
    }
    Words words;
    const auto* source = reinterpret_cast<const uint64_t*>(table + index);
    LAPIDARY_UNROLL
    for (size_t i = 0; i < sizeof(Words) / sizeof(uint64_t); ++i)
      words.values[i] = LoadGlobal(source + i);
    const auto entry = BitCast<Entry>(words);
    const int first = (BlockX() - entry.first_block) * Job::kTurns;
    LAPIDARY_NO_UNROLL
    for (int block = first; block < first + Job::kTurns && block < entry.blocks; ++block)
      entry.job.RunBlock(block);
  }
};

template <typename Job>
void LaunchAlone(const Device& device, const Job& job, int shared_bytes = 0) {
  Launch(device, {.x = job.blocks()}, Alone<Job>{job}, shared_bytes);
}

// Has job_of(item) done for each item. `table` has TableBytes(items.size()).
template <typename Items, typename JobOf>
void LaunchJobs(const Device& device, const Items& items, const JobOf& job_of, Workspace table,
                int shared_bytes = 0) {
  using Job = decltype(job_of(items[0]));
  // NOLINTNEXTLINE(readability-redundant-typename): an older hipcc needs it.
  using Entry = typename Together<Job>::Entry;
  static_assert(sizeof(Entry) <= kTableEntryBytes);
  if (items.size() == 1) {
    LaunchAlone(device, job_of(items[0]), shared_bytes);
    return;
  }
  std::vector<Entry> entries;
  entries.reserve(items.size());
  int64_t blocks = 0;
  for (const auto& item : items) {
    const Job job = job_of(item);
    entries.push_back({job, static_cast<int32_t>(blocks), static_cast<int32_t>(job.blocks())});
    blocks += DivideRoundingUp(job.blocks(), Job::kTurns);
  }
  Upload(device, std::as_bytes(std::span(entries)), table.data());
  Launch(
      device, {.x = blocks},
      Together<Job>{reinterpret_cast<const Entry*>(table.data()), static_cast<int>(entries.size())},
      shared_bytes);
}

}  // namespace lapidary::cuda
