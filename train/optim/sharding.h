#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "backprop/weights/parameter.h"
#include "ops/distributed/process_group.h"

namespace lapidary {

// Which rank sums the gradient of each row of each trained parameter, keeps its optimizer state and
// updates it. The tables are one sequence of rows and all the rest another, since Muon works far
// harder on those. Each sequence is cut into a nearly equal run for each rank.
class Sharding {
 public:
  struct Rows {
    int64_t first = 0;
    int64_t count = 0;
    int owner = 0;

    Matrix Of(const Matrix& whole) const { return whole.Rows(first, count); }
  };

  // With `whole_matrices`, only tables are ever divided.
  Sharding(std::span<const Parameter> parameters, bool whole_matrices, const RankInfo& rank_info);

  const RankInfo& rank_info() const { return rank_info_; }
  // In order, and none of them empty.
  const std::vector<Rows>& RowsOf(const std::string& name) const { return rows_.at(name); }
  // This rank's, of which there may be none.
  Rows OwnRowsOf(const std::string& name) const;
  // `whole` has a row for each of the parameter's.
  std::vector<Shard> Cut(const std::string& name, const Matrix& whole) const;

 private:
  void Divide(std::span<const Parameter> sequence, bool whole_matrices);

  RankInfo rank_info_;
  std::map<std::string, std::vector<Rows>> rows_;
};

// The shards of the parameters' gradients, in the order of their buffer.
std::vector<Shard> GradientShards(const Sharding& sharding, std::span<const Parameter> parameters);

// Makes one row of each run of such shards that has one owner, with the zeros that align them.
std::vector<Shard> JoinNeighbours(std::span<const Shard> shards);

}  // namespace lapidary
