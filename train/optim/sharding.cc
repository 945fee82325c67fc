#include "train/optim/sharding.h"

#include <algorithm>

#include "util/integer.h"

namespace lapidary {

Sharding::Sharding(std::span<const Parameter> parameters, bool whole_matrices,
                   const RankInfo& rank_info)
    : rank_info_(rank_info) {
  std::vector<Parameter> tables;
  std::vector<Parameter> others;
  for (const Parameter& parameter : parameters) {
    if (!parameter.gradient.present()) continue;
    (parameter.kind == Parameter::Kind::kTable ? tables : others).push_back(parameter);
  }
  Divide(tables, false);
  Divide(others, whole_matrices);
}

// A piece that cannot be divided goes to the rank in whose share its middle lies.
void Sharding::Divide(std::span<const Parameter> sequence, bool whole_matrices) {
  int64_t total = 0;
  for (const Parameter& parameter : sequence) total += parameter.value.size();
  const int64_t share = DivideRoundingUp(total, rank_info_.ranks);
  int64_t before = 0;
  for (const Parameter& parameter : sequence) {
    const int64_t piece_rows = whole_matrices ? parameter.value.rows : 1;
    const int64_t piece = piece_rows * parameter.value.cols;
    std::vector<Rows>& rows = rows_[parameter.name];
    for (int64_t row = 0; row < parameter.value.rows; row += piece_rows, before += piece) {
      const auto owner = static_cast<int>((before + piece / 2) / share);
      if (rows.empty() || rows.back().owner != owner)
        rows.push_back({.first = row, .owner = owner});
      rows.back().count += piece_rows;
    }
  }
}

Sharding::Rows Sharding::OwnRowsOf(const std::string& name) const {
  const std::vector<Rows>& rows = RowsOf(name);
  const auto own = std::ranges::find(rows, rank_info_.rank, &Rows::owner);
  return own != rows.end() ? *own : Rows{.owner = rank_info_.rank};
}

std::vector<Shard> Sharding::Cut(const std::string& name, const Matrix& whole) const {
  std::vector<Shard> shards;
  for (const Rows& rows : RowsOf(name))
    shards.push_back({.matrix = rows.Of(whole), .owner = rows.owner});
  return shards;
}

std::vector<Shard> GradientShards(const Sharding& sharding, std::span<const Parameter> parameters) {
  std::vector<Shard> shards;
  for (const Parameter& parameter : parameters) {
    if (!parameter.gradient.present()) continue;
    for (const Shard& shard : sharding.Cut(parameter.name, parameter.gradient))
      shards.push_back(shard);
  }
  std::ranges::sort(shards, {}, [](const Shard& shard) { return shard.matrix.data; });
  return shards;
}

std::vector<Shard> JoinNeighbours(std::span<const Shard> shards) {
  std::vector<Shard> runs;
  for (const Shard& shard : shards) {
    if (runs.empty() || runs.back().owner != shard.owner) runs.push_back(shard);
    Matrix& run = runs.back().matrix;
    const int64_t gap = (shard.matrix.Address(0, 0) - run.Address(0, 0)) / SizeOf(run.dtype);
    run = Matrix::Dense(run.data, run.dtype, 1, gap + shard.matrix.size());
  }
  return runs;
}

}  // namespace lapidary
