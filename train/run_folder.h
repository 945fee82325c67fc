#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <utility>
#include <vector>

#include "evals/run_facts.h"
#include "ops/ranks.h"
#include "train/recipe.h"
#include "util/io/file.h"
#include "util/io/json.h"

namespace lapidary {

// What a resume takes from the first start, so that it computes the same bits.
struct RunRecord {
  Recipe recipe;
  DType dtype = DType::kF32;
  int64_t seq_len = 0;
  int64_t micro_batch_tokens = 0;
  // For pretraining, the content or fingerprint of the files that a resume reads back. For
  // fine-tuning, what was found out from the model: its EOS, and the rows that train.
  Json files;
  int64_t first_steps = 0;  // The length that the run began with.
  int64_t model_steps = 0;  // After which the folder's model was saved, if it was.
  RunFacts facts;           // Of the latest start. A resume does not read them.
};

// In the order of reading, each with a hash of all up to its end.
using FileDigests = std::vector<std::pair<std::filesystem::path, uint64_t>>;

// The key of the data's fingerprint in a request.
inline constexpr const char* kDataRequest = "the data or its split";

// Whether a run in the folder has written its result.
bool HoldsModel(const std::filesystem::path& folder);

// The --out folder, locked against a second trainer. It is never written to unless it is new,
// empty, this same run, or a run that ended before it had saved anything.
class RunFolder {
 public:
  // `request` is all that decides the run's result, keyed by option name. Writes nothing, and
  // throws if the folder holds anything else. Collective, but only the lead ever locks or writes.
  // `data_files` only serve its message.
  RunFolder(std::filesystem::path path, Json request, Ranks& ranks = Ranks::Alone(),
            FileDigests data_files = {}, bool data_may_differ = false);

  // Present if there is a checkpoint to resume from.
  const std::optional<RunRecord>& resumed() const { return resumed_; }

  // Makes the folder this run's. Call before anything is written into it.
  void Claim();
  // Throws unless this rank sees what the lead has claimed.
  void RequireShared() const;
  // Call before the first checkpoint.
  void Record(const RunRecord& record) const;

  const Json& request() const { return request_; }
  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path checkpoints() const { return path_ / "checkpoints"; }
  std::filesystem::path cache() const { return path_ / "cache"; }

 private:
  // Returns the run file's content if there is a checkpoint to resume from, or else null.
  Json LockAndInspect();

  std::filesystem::path path_;
  Json request_;
  FileDigests data_files_;
  bool leads_;
  std::optional<Descriptor> lock_;
  std::optional<RunRecord> resumed_;
};

}  // namespace lapidary
