#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "evals/checkpoint_file.h"
#include "evals/checkpoint_model.h"
#include "evals/run_facts.h"
#include "ops/distributed/process_group.h"
#include "train/run/hyperparameters.h"
#include "train/run/ruin.h"
#include "util/io/file.h"
#include "util/io/json.h"

namespace lapidary {

// What a resume takes from the first start, so that it computes the same bits.
struct RunRecord {
  Hyperparameters hyperparameters;
  DType dtype = DType::kF32;
  int64_t seq_len = 0;
  int64_t micro_batch_tokens = 0;
  // For pretraining, the content or fingerprint of the files that a resume reads back. For
  // fine-tuning, what was found out from the model: its EOS, and the rows that train.
  Json files;
  int64_t first_steps = 0;            // The length that the run began with.
  std::optional<int64_t> eval_every;  // For that length, if --minutes chose them.
  int64_t validation_stride = 1;      // As in TrainingData.
  int64_t model_steps = 0;            // After which the folder's model was saved, if it was.
  bool splits_plainly = false;
  int64_t chosen_step = 0;  // Whose weights that model has.
  std::optional<uint64_t> model_checksum;
  std::optional<Losses> start_losses;  // Before the first step, unless the data has changed since.
  std::string ruin;                    // A RuinError's message, until a model is saved after all.
  RunFacts facts;                      // Of the latest start. A resume does not read them.
};

// In the order of reading, each with a hash of all up to its end.
using FileDigests = std::vector<std::pair<std::filesystem::path, uint64_t>>;

// The key of the data's fingerprint in a request.
inline constexpr const char* kDataRequest = "the data or its split";

// Where a run has its tokens, and files that are not yet in their places.
inline constexpr const char* kCacheFolder = "cache";

// Whether the folder has a run to resume that began as DataUse::splits_plainly describes.
bool SplitsPlainly(const std::filesystem::path& folder);

// The fingerprint of the data, if the folder has a run to resume. Otherwise null.
Json RecordedDataFingerprint(const std::filesystem::path& folder);

// Whether the program's output may be going to a file in the folder.
bool MayHoldLog(const std::filesystem::path& folder);

// The --out folder, locked against a second trainer. It is never written to unless it is new,
// empty, this same run, or a run that ended before it had saved anything. Logs, and what file
// systems and file managers leave, do not count.
class RunFolder {
 public:
  // `request` is all that decides the run's result, keyed by option name. Writes nothing, and
  // throws if the folder holds anything else. Collective, but only the main rank ever locks or
  // writes. `data_files` only serve its message.
  RunFolder(std::filesystem::path path, Json request, ProcessGroup& ranks = ProcessGroup::Alone(),
            FileDigests data_files = {}, bool data_may_differ = false);

  // Present if there is a checkpoint to resume from.
  const std::optional<RunRecord>& resumed() const { return resumed_; }

  // Makes the folder this run's. Call before anything is written into it.
  void Claim();
  // Throws unless this rank sees what the main rank has claimed.
  void RequireShared() const;
  // Call before the first checkpoint.
  void Record(const RunRecord& record) const;

  // Records the model that has just been written.
  void RecordModel(RunRecord record, int64_t steps_done, int64_t chosen_step) const;
  // Whether the folder's model is as recorded, and is that of these steps. Says so if it is
  // damaged.
  bool HasModel(const RunRecord& record, int64_t steps_done, int64_t chosen_step) const;
  void RemoveCache() const;

  const Json& request() const { return request_; }
  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path checkpoints() const { return path_ / kCheckpointsFolder; }
  std::filesystem::path cache() const { return path_ / kCacheFolder; }

 private:
  // Returns the run file's content if there is a checkpoint to resume from, or else null.
  Json LockAndInspect();

  std::filesystem::path path_;
  Json request_;
  FileDigests data_files_;
  bool is_main_;
  bool has_other_ranks_;
  std::optional<Descriptor> lock_;
  std::optional<RunRecord> resumed_;
};

}  // namespace lapidary
