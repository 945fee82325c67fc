#pragma once

#include "tests/support/files.h"
#include "tests/support/models.h"
#include "train/data/corpus.h"
#include "util/io/json.h"

namespace lapidary::testing {

// Random records over a few of a model's 37 ids. Learning which ids occur helps on the validation
// data, and then learning the records by heart harms.
inline DataOptions OverfittingData(const TemporaryFolder& folder) {
  const auto record = [](uint64_t seed) {
    return ToJsonLine({{"input_ids", RandomTokens(17, 8, seed)}});
  };
  DataOptions data;
  data.paths = {folder.Write("learnt.jsonl", record(0))};
  data.val_data = {folder.Write("held.jsonl", record(1) + record(2) + record(3))};
  return data;
}

}  // namespace lapidary::testing
