#include "tests/support/fuzz.h"

#include <cstdlib>

#include <gtest/gtest.h>

#include "util/error.h"
#include "util/random.h"

namespace lapidary::testing {
namespace {

void Mutate(std::string& text, const FuzzPlan& plan, const Random& random) {
  uint64_t draw = 0;
  const auto below = [&](size_t bound) {
    return static_cast<size_t>(random.Below(static_cast<int64_t>(bound), draw++));
  };
  const size_t at = below(text.size() + 1);
  const size_t length = 1 + below(size_t{1} << below(7));
  const std::string& other = plan.samples[below(plan.samples.size())];
  const std::string word = plan.words.empty() ? "" : plan.words[below(plan.words.size())];
  switch (below(8)) {
    case 0:
      text.replace(at, 1, 1, static_cast<char>(below(256)));
      break;
    case 1:
      text.erase(at, length);
      break;
    case 2:
      text.resize(at);
      break;
    case 3:
      text.insert(at, other.substr(below(other.size() + 1), length));
      break;
    case 4:  // Deep nesting and long runs.
      for (size_t copies = length * length; copies > 0; --copies) text.insert(at, word);
      break;
    case 5:
      text.replace(at, length, word);
      break;
    default:
      text.insert(at, word);
  }
}

}  // namespace

void Fuzz(const FuzzPlan& plan, const std::function<void(const std::string&)>& parse) {
  const char* const factor = std::getenv("LAPIDARY_FUZZ_FACTOR");
  const int64_t rounds = plan.rounds * (factor != nullptr ? std::stoll(factor) : 1);
  int64_t refused = 0;
  for (int64_t round = 0; round < rounds; ++round) {
    const Random random = Random(round).Fork("fuzz");
    std::string text = plan.samples[random.Below(std::ssize(plan.samples), 0)];
    for (int64_t left = 1 + random.Below(4, 1); left > 0; --left) {
      Mutate(text, plan, random.Fork(1 + left));
    }
    try {
      parse(text);
    } catch (const Error&) {
      ++refused;
    } catch (const std::exception& error) {
      FAIL() << "round " << round << " threw " << error.what() << " on "
             << ::testing::PrintToString(text.substr(0, 2000));
    }
  }
  EXPECT_GT(refused, 0);
  EXPECT_LT(refused, rounds);
}

}  // namespace lapidary::testing
