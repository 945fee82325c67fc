#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backprop/formats/stored_tensors.h"

namespace lapidary {

// An embedding or a head as a file holds it, and what its rows show of their training. The
// StoredTensors that it comes from must outlive it.
class StoredTable {
 public:
  explicit StoredTable(StoredTensors::Tensor tensor) : tensor_(std::move(tensor)) {}

  int64_t rows() const { return tensor_.matrix.rows; }
  std::vector<float> Row(int64_t id) const;
  std::vector<float> MeanOf(std::span<const int32_t> ids) const;

  // Those of `candidates` that training never told from others, judged against `ordinary`, a sample
  // of tokens that it did. Such a row is nearly another row or the mean, or nearly zero, or as
  // small as it was drawn, with a deviation of `initializer_range`, where ordinary rows have grown.
  std::vector<int32_t> FindUntrained(std::span<const int32_t> candidates,
                                     std::span<const int32_t> ordinary,
                                     double initializer_range) const;

  // The rows that `original` lacks, or has with values that differ by more than rounding.
  std::vector<int32_t> FindChanged(const StoredTable& original) const;

 private:
  // Those of `ids` that have another row within `radius`.
  std::vector<int32_t> FindTwins(std::span<const int32_t> ids, double radius) const;

  StoredTensors::Tensor tensor_;
};

}  // namespace lapidary
