#include "backprop/formats/stored_table.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "compression/convert.h"
#include "util/integer.h"

namespace lapidary {
namespace {

// A share of an ordinary row's length, or of its distance from the mean. By the latter measure, the
// tokens that start and end a turn lie 0.02 to 0.03 from their nearest rows in SmolLM2-135M, and
// 0.17 to 0.2 after its instruction tuning. Words lie 0.5 and more from theirs.
constexpr double kNearly = 0.1;
constexpr int64_t kRowsBetweenReleases = 4096;

double Length(std::span<const float> row) {
  return std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0));
}

double Distance(std::span<const float> first, std::span<const float> second) {
  double sum = 0;
  for (size_t col = 0; col < first.size(); ++col) sum += std::pow(first[col] - second[col], 2);
  return std::sqrt(sum);
}

// Over the length of `first`. Rows that are far apart show it in their first few columns.
bool IsWithin(std::span<const float> first, std::span<const float> second, double radius) {
  double room = radius * radius;
  for (size_t col = 0; col < first.size() && room >= 0; ++col)
    room -= std::pow(first[col] - second[col], 2);
  return room >= 0;
}

double Median(std::vector<double> values) {
  std::erase_if(values, [](double value) { return std::isnan(value); });
  if (values.empty()) return 0;
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

void ReleaseRowsUpTo(const StoredTensors::Tensor& tensor, int64_t id) {
  if ((id + 1) % kRowsBetweenReleases != 0 && id + 1 != tensor.matrix.rows) return;
  const int64_t first = id - id % kRowsBetweenReleases;
  tensor.file->Release(tensor.matrix.Rows(first, id + 1 - first));
}

}  // namespace

std::vector<float> StoredTable::Row(int64_t id) const {
  std::vector<float> row(tensor_.matrix.cols);
  ConvertOnHost(tensor_.matrix.Rows(id, 1), ViewAs(row, 1, std::ssize(row)));
  return row;
}

std::vector<float> StoredTable::MeanOf(std::span<const int32_t> ids) const {
  std::vector<float> mean(tensor_.matrix.cols);
  for (const int32_t id : ids) {
    const std::vector<float> row = Row(id);
    for (size_t col = 0; col < row.size(); ++col)
      mean[col] += row[col] / static_cast<float>(ids.size());
  }
  return mean;
}

std::vector<int32_t> StoredTable::FindUntrained(std::span<const int32_t> candidates,
                                                std::span<const int32_t> ordinary,
                                                double initializer_range) const {
  if (candidates.empty()) return {};
  const std::vector<float> mean = MeanOf(ordinary);
  std::vector<double> lengths;
  std::vector<double> spreads;
  for (const int32_t id : ordinary) {
    const std::vector<float> row = Row(id);
    lengths.push_back(Length(row));
    spreads.push_back(Distance(row, mean));
  }
  const double usual_length = Median(lengths);
  const double radius = kNearly * Median(spreads);
  // A drawn row's length is initializer_range (sqrt(width) + a normal variable of variance 1/2).
  const double drawn_length = initializer_range * std::sqrt(tensor_.matrix.cols);
  const double small_length =
      std::max(kNearly * usual_length,
               usual_length >= 2 * drawn_length ? drawn_length + 3 * initializer_range : 0.0);

  std::vector<int32_t> untrained = FindTwins(candidates, radius);
  for (const int32_t id : candidates) {
    const std::vector<float> row = Row(id);
    if (Length(row) <= small_length || IsWithin(row, mean, radius)) untrained.push_back(id);
  }
  std::ranges::sort(untrained);
  untrained.erase(std::ranges::unique(untrained).begin(), untrained.end());
  return untrained;
}

std::vector<int32_t> StoredTable::FindTwins(std::span<const int32_t> ids, double radius) const {
  std::map<int32_t, std::vector<float>> single;
  for (const int32_t id : ids) single[id] = Row(id);
  std::vector<int32_t> twins;
  // These columns rule out nearly every row, so the rest are seldom read.
  const int64_t width = tensor_.matrix.cols;
  std::vector<float> start(std::min(
      width, RoundUp(std::max<int64_t>(32, width / 16), ElementsTogether(tensor_.matrix.dtype))));
  for (int64_t other = 0; other < rows(); ++other) {
    ConvertOnHost(tensor_.matrix.Rows(other, 1).Cols(0, std::ssize(start)),
                  ViewAs(start, 1, std::ssize(start)));
    std::erase_if(single, [&](const auto& entry) {
      const auto& [id, row] = entry;
      const bool is_twin =
          id != other && IsWithin(start, row, radius) && IsWithin(Row(other), row, radius);
      if (is_twin) twins.push_back(id);
      return is_twin;
    });
    ReleaseRowsUpTo(tensor_, other);
  }
  return twins;
}

std::vector<int32_t> StoredTable::FindChanged(const StoredTable& original) const {
  constexpr double kBf16Rounding = 1.0 / 256;
  std::vector<int32_t> changed;
  for (int32_t id = 0; id < rows(); ++id) {
    const std::vector<float> row = Row(id);
    ReleaseRowsUpTo(tensor_, id);
    if (id >= original.rows() || !IsWithin(row, original.Row(id), kBf16Rounding * Length(row)))
      changed.push_back(id);
    if (id < original.rows()) ReleaseRowsUpTo(original.tensor_, id);
  }
  return changed;
}

}  // namespace lapidary
