#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace lapidary {

// Low-rank adaptation: each targeted linear layer W acts as W + scale() B A, and only A and B
// learn, with any rows of the tables that are listed here.
struct LoraConfig {
  static constexpr int64_t kMaxRank = 1 << 12;

  int64_t rank = 0;  // 0 for no adapters.
  double alpha = 0;
  double dropout = 0;  // On the adapters' input, in training.
  bool rank_stabilized = false;
  // Each names a linear layer in every block, or by its whole name, in one.
  std::vector<std::string> targets = {"query", "key", "value", "output", "gate", "up", "down"};
  // The tokens whose rows the adapter replaces. A tied head has the embedding's, and none of its
  // own.
  std::vector<int32_t> embedding_rows;
  std::vector<int32_t> head_rows;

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

  bool has_rows() const { return !embedding_rows.empty() || !head_rows.empty(); }
  // `table` is a table's name, or that of its rows.
  const std::vector<int32_t>& RowsOf(std::string_view table) const {
    return table.starts_with("head") ? head_rows : embedding_rows;
  }
  // The size that tables of `stored_rows` must grow to, so that every listed token has a row.
  int64_t VocabSize(int64_t stored_rows) const {
    for (const auto* ids : {&embedding_rows, &head_rows}) {
      for (const int32_t id : *ids) stored_rows = std::max(stored_rows, int64_t{id} + 1);
    }
    return stored_rows;
  }

  bool operator==(const LoraConfig&) const = default;
};

}  // namespace lapidary
