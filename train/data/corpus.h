#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "train/data/data_files.h"
#include "train/data/hold_out.h"
#include "train/data/label_set.h"
#include "train/data/record_stats.h"
#include "train/data/tally.h"
#include "train/option_groups.h"
#include "util/hash.h"
#include "util/records/raw_record.h"

namespace lapidary {

class PassProgress;
struct Chat;
struct Record;

// What a job, rather than its user, decides about its data.
struct DataUse {
  // Unless the options say how much, a tenth is held out, up to this size. That gives way where it
  // is less than so many records.
  int64_t default_val_bytes = 256 << 10;
  int64_t steady_records = 32;
  uint64_t seed = 0;
  // For training from scratch: JSON's "text" is plain text, whatever unknown fields are beside it.
  bool pretraining = false;
  bool evaluating = false;           // A data set's folder gives its test split.
  std::filesystem::path run_folder;  // Never read as data. With one, no file may be a pipe.
  std::vector<DataFile> task_files;  // Neither they nor copies of their records are trained on.
  // As a run that was stored with no facts began: a folder gives all its files, and the split takes
  // no heed of copies.
  bool splits_plainly = false;
  std::string system_prompt;                        // For the chats that have none.
  std::optional<Replies> replies = Replies::kGood;  // If unset, as the data's shape suggests.
  bool keeps_unjudged = false;  // Beside judged replies, other records and text are read as usual.
};

ReadingOptions ReadingOf(const DataOptions& options, const DataUse& use = {});
// The same data, with all of it in the training split.
DataOptions Undivided(DataOptions options);

enum class Split : uint8_t { kTrain, kValidation };

// One record, not yet parsed, or a stretch of whole characters of running text.
struct Passage {
  int64_t file;  // For Corpus::file().
  std::string_view content;
  RecordPlace place;  // Of a record.
  bool ends_document = true;
};

// The user's files, checked and divided into two splits that have no record in common. It takes a
// few bytes of memory for each record, whatever its size, and it writes nothing.
class Corpus {
 public:
  explicit Corpus(const DataOptions& options, const DataUse& use = {});

  // False if all records are input_ids, which need no tokenizer.
  bool has_text() const { return totals_.size.text_bytes > 0; }
  bool has_chats() const { return totals_.has_chats; }
  // Chats count as text.
  int64_t text_bytes(Split split) const { return SizeOf(split).text_bytes; }
  // The tokens in input_ids records.
  int64_t id_count(Split split) const { return SizeOf(split).ids; }
  // In the longest of them.
  int64_t longest_ids() const { return totals_.longest_ids; }
  // The largest id or label in those records, or -1, and the file and line that hold it.
  int32_t max_id() const { return totals_.max_id; }
  const std::string& max_id_origin() const { return totals_.max_id_origin; }
  // Of the content and its division, but not of paths, times, file formats or line endings.
  uint64_t fingerprint() const { return fingerprint_; }
  // Each file, with the fingerprint of the content up to its end.
  std::vector<std::pair<std::filesystem::path, uint64_t>> FileDigests() const;
  bool parse_special() const { return parse_special_; }
  bool score_prompts() const { return score_prompts_; }
  Replies replies() const { return reading_.columns.replies; }
  bool skips_bad() const { return reading_.skip_bad; }
  // Only where --val-data holds all of the training data, or the split is plain.
  bool has_copies_in_validation() const { return has_copies_in_validation_; }
  // What the files were read as, and the records that were dropped.
  const RecordStats& stats() const { return totals_.stats; }
  // Of both splits, with --label-column.
  const LabelSet& labels() const { return totals_.labels; }
  const DataFile& file(int64_t index) const { return sources_[index].file; }

  // Streams the split from its files, in order.
  void Read(Split split, const std::function<void(const Passage&)>& visit) const;
  // The record in a passage. It may be called from several threads at once.
  Record Parse(const Passage& passage) const;
  std::optional<Chat> FirstChat(Split split) const;

  // Chunks of at most about 2 KB from the training split: all of its text, or a seeded sample of
  // about `budget_bytes`.
  std::vector<std::string> TokenizerSample(int64_t budget_bytes = int64_t{8} << 20) const;

 private:
  struct Size {
    int64_t text_bytes = 0;
    int64_t ids = 0;

    void Add(const Record& record);
  };
  enum class Fate : uint8_t { kTrain, kValidation, kDropped };
  struct Source {
    DataFile file;
    std::filesystem::file_time_type modified;
    int64_t length = 0;       // In bytes of running text, or in records that are not dropped.
    int64_t tail_bytes = 0;   // Of running text, for validation.
    uint64_t key = 0;         // Of running text, to know its copies by.
    std::vector<Fate> fates;  // Of each record.
    uint64_t digest = 0;

    void RequireUnchanged(bool seems_so = true) const;
  };
  // What the files so far add up to. One that is left out part-way is taken back out of it.
  struct Totals {
    Hasher hasher;
    RecordStats stats;
    LabelSet labels;
    Size size;
    bool has_chats = false;
    int64_t longest_ids = 0;
    int32_t max_id = -1;
    std::string max_id_origin;
    BadItems bad;
    Tally copies;  // Of what is held out.
    Tally undivided;

    void Add(const Record& record, const std::filesystem::path& path, RecordPlace place);
    void AddContent(const Record& record, const std::filesystem::path& path, RecordPlace place);
  };

  static std::filesystem::file_time_type ModificationTime(const std::filesystem::path& path);
  Size SizeOf(Split split) const;
  Record Parse(const DataFile& file, const RawRecord& raw) const;
  // Scans the training files, less copies of what is held out.
  void ScanApart(const std::vector<DataFile>& training, const std::vector<DataFile>& validation,
                 const DataUse& use);
  void AddKeys(const std::vector<DataFile>& files, HeldOutKeys& keys) const;
  // Starts afresh, and returns whether that leaves anything to train on.
  bool ScanTraining(const std::vector<DataFile>& files, const HeldOutKeys& held_out);
  void Scan(const DataFile& file, const HeldOutKeys& held_out, PassProgress& progress);
  void ScanRunningText(Source& source, PassProgress& progress);
  void ScanRecords(Source& source, const HeldOutKeys& held_out, PassProgress& progress);
  void HoldOut(const DataOptions& options, const DataUse& use);
  void ForgetCopies();
  void HoldOutText(double fraction, const std::vector<bool>& is_record_held_out);
  void MeasureValidation();
  // Stops at the first record for which `visit` returns false.
  void ReadWhile(Split split, const std::function<bool(const Passage&)>& visit) const;
  bool ReadRecords(int64_t index, Split split,
                   const std::function<bool(const Passage&)>& visit) const;
  void ReadRunningText(int64_t index, Split split,
                       const std::function<bool(const Passage&)>& visit) const;

  uint64_t seed_;
  bool parse_special_;
  bool score_prompts_;
  bool pretraining_;
  bool keeps_unjudged_;
  std::string system_prompt_;
  ReadingOptions reading_;
  std::vector<Source> sources_;
  Totals totals_;
  // Of the training records, until some are held out.
  std::vector<uint64_t> keys_;
  std::vector<uint64_t> strata_;  // Only for classes: a digest of each one's first label.
  std::vector<Opening> openings_;
  int64_t held_out_records_ = 0;  // Asked for. Copies may make them fewer or more.
  bool has_copies_in_validation_ = false;
  Size validation_;
  uint64_t fingerprint_ = 0;
};

}  // namespace lapidary
