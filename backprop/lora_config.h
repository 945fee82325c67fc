#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace lapidary {

// Low-rank adaptation: each targeted linear layer W acts as W + scale() B A, and only A and B
// learn.
struct LoraConfig {
  static constexpr int64_t kMaxRank = 1 << 12;

  int64_t rank = 0;  // 0 for no adapters.
  double alpha = 0;
  double dropout = 0;  // On the adapters' input, in training.
  bool rank_stabilized = false;
  // Each names a linear layer in every block, or by its whole name, in one.
  std::vector<std::string> targets = {"query", "key", "value", "output", "gate", "up", "down"};

  bool present() const { return rank > 0; }
  double scale() const {
    return alpha / (rank_stabilized ? std::sqrt(rank) : static_cast<double>(rank));
  }
  // `linear` is a name such as layers.0.attention.query.
  bool Adapts(std::string_view linear) const {
    const std::string_view kind = linear.substr(linear.rfind('.') + 1);
    return present() && std::ranges::any_of(targets, [&](const std::string& target) {
             return target == kind || target == linear;
           });
  }

  bool operator==(const LoraConfig&) const = default;
};

}  // namespace lapidary
