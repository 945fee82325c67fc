#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lapidary {

struct ClassScore {
  std::string name;
  double precision = 0;  // The share of its predictions that are right, or 0 if there are none.
  double recall = 0;     // The share of its examples that are found.
  double f1 = 0;         // The harmonic mean of the two.
  int64_t support = 0;   // Its examples.
};

struct Confusion {
  std::string expected;
  std::string predicted;
  int64_t count = 0;

  bool operator==(const Confusion&) const = default;
};

// Counts predicted labels against expected ones. The classes are the labels that were expected: a
// label that a model makes up is a wrong answer, and not one more class to average over.
class ClassScores {
 public:
  void Add(std::string_view expected, std::string_view predicted);

  int64_t count() const { return count_; }
  // Both are 0 until something is added.
  double accuracy() const;
  double macro_f1() const;  // The mean of the classes' F1.

  std::vector<ClassScore> Classes() const;    // By name.
  std::vector<Confusion> Confusions() const;  // The commonest first, and then by name.

 private:
  std::map<std::pair<std::string, std::string>, int64_t> counts_;  // By (expected, predicted).
  int64_t count_ = 0;
  int64_t correct_ = 0;
};

}  // namespace lapidary
