#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "train/guides/frozen_model.h"
#include "util/io/file.h"

namespace lapidary {

// Runs a frozen model once for each training example, however many epochs there are. In the first,
// each rank computes the rows of its share of a step when that comes, and appends them to a file of
// its own. Later epochs read all those files. Whatever a resume finds missing is computed again in
// the first epoch's batches, so that it has the same bits.
class KeptRows {
 public:
  // A step's examples, which are the same number for each of its draws. Those of a draw must be the
  // same in every epoch.
  using ExamplesOf = std::function<std::vector<Example>(int64_t step, const Batching&)>;

  // `name` starts the files' names. Unless it `may_keep` them, rows are computed in every epoch.
  KeptRows(GuideInputs inputs, std::string name, RowSource source, ExamplesOf examples_of,
           bool may_keep = true);

  // As Guide::Prepare. Only this rank's share of the examples have rows.
  std::vector<Example> Prepare(const Learner& learner, int64_t step, int64_t steps,
                               const Batching& batching);

 private:
  // Of each of those examples, among all in an epoch.
  std::vector<int64_t> NumbersOf(std::span<const Example> examples, int64_t step,
                                 const Batching& batching) const;
  std::filesystem::path PathOf(int rank) const;
  std::vector<Example> Compute(const Learner& learner, int64_t step, const Batching& batching);
  // Opens this rank's file, keeping the steps that it has whole.
  void Open(const Learner& learner, const Batching& batching);
  // Collective: until that file has the first so many steps.
  void CatchUp(const Learner& learner, int64_t steps, const Batching& batching);
  void MapAll();

  GuideInputs inputs_;
  std::string name_;
  RowSource source_;
  ExamplesOf examples_of_;
  bool may_keep_;

  uint64_t key_ = 0;
  std::optional<AppendFile> own_file_;
  int64_t steps_kept_ = 0;
  std::vector<std::unique_ptr<MappedFile>> files_;
  std::vector<std::string_view> rows_;  // In those, by the example's number.
};

}  // namespace lapidary
