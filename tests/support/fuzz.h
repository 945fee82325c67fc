#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace lapidary::testing {

struct FuzzPlan {
  std::vector<std::string> samples;  // Valid inputs, to be damaged.
  std::vector<std::string> words;    // Pieces of the format's syntax, to be inserted.
  int64_t rounds = 1000;             // LAPIDARY_FUZZ_FACTOR multiplies it, for a long run.
};

// Gives `parse` seeded mutations of the samples. It may return or throw an Error: any other
// exception fails the test, and so does a plan whose inputs are all accepted or all refused.
void Fuzz(const FuzzPlan& plan, const std::function<void(const std::string&)>& parse);

}  // namespace lapidary::testing
