#include "evals/tasks/class_scores.h"

#include <algorithm>
#include <functional>

namespace lapidary {
namespace {

double ShareOrZero(int64_t part, int64_t whole) {
  return whole > 0 ? static_cast<double>(part) / static_cast<double>(whole) : 0;
}

}  // namespace

void ClassScores::Add(std::string_view expected, std::string_view predicted) {
  ++counts_[{std::string(expected), std::string(predicted)}];
  ++count_;
  if (expected == predicted) ++correct_;
}

double ClassScores::accuracy() const { return ShareOrZero(correct_, count_); }

double ClassScores::macro_f1() const {
  const std::vector<ClassScore> classes = Classes();
  double sum = 0;
  for (const ClassScore& score : classes) sum += score.f1;
  return classes.empty() ? 0 : sum / static_cast<double>(classes.size());
}

std::vector<ClassScore> ClassScores::Classes() const {
  struct Totals {
    int64_t expected = 0;
    int64_t predicted = 0;
    int64_t correct = 0;
  };
  std::map<std::string_view, Totals> labels;
  for (const auto& [pair, count] : counts_) {
    labels[pair.first].expected += count;
    labels[pair.second].predicted += count;
    if (pair.first == pair.second) labels[pair.first].correct += count;
  }
  std::vector<ClassScore> classes;
  for (const auto& [name, totals] : labels) {
    if (totals.expected == 0) continue;
    classes.push_back({.name = std::string(name),
                       .precision = ShareOrZero(totals.correct, totals.predicted),
                       .recall = ShareOrZero(totals.correct, totals.expected),
                       .f1 = ShareOrZero(2 * totals.correct, totals.expected + totals.predicted),
                       .support = totals.expected});
  }
  return classes;
}

std::vector<Confusion> ClassScores::Confusions() const {
  std::vector<Confusion> confusions;
  for (const auto& [pair, count] : counts_) {
    if (pair.first != pair.second) confusions.emplace_back(pair.first, pair.second, count);
  }
  std::ranges::stable_sort(confusions, std::greater(), &Confusion::count);
  return confusions;
}

}  // namespace lapidary
