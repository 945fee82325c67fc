#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "evals/tasks/task.h"
#include "ops/distributed/process_group.h"

// Work between steps that the ranks divide. Both functions are collective.
namespace lapidary {

template <typename Total>
Total SumOverRanks(ProcessGroup& ranks, const Total& own) {
  Total total{};
  for (const Total& part : ranks.AllGather(own)) total += part;
  return total;
}

// Each rank makes items `first` up to `end` of so many, and all get the whole list. Nothing if any
// rank was interrupted, and so made fewer.
std::optional<std::vector<Json>> MakeOnAllRanks(
    ProcessGroup& ranks, int64_t count,
    const std::function<void(int64_t first, int64_t end, const PredictionSink&)>& make);

}  // namespace lapidary
