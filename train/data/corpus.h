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
#include "train/data/record_census.h"
#include "util/text/records/raw_record.h"

namespace lapidary {

class Hasher;
class PassProgress;
struct Chat;
struct Record;

struct DataOptions {
  std::vector<std::filesystem::path> data;
  std::vector<std::filesystem::path> val_data;  // If given, nothing is held out of `data`.
  std::optional<double> val_fraction;           // Unset: a tenth, up to `default_val_bytes`.
  int64_t default_val_bytes = 256 << 10;        // Gives way where it is less than 32 records.
  uint64_t seed = 0;
  bool parse_special = false;
  bool score_prompts = false;
  // Empty where the columns are to be recognised.
  std::string prompt_column;
  std::string response_column;
  std::string text_column;
  // For training from scratch: JSON's "text" is plain text, whatever unknown fields are beside it.
  bool pretraining = false;
  std::filesystem::path exclude;  // The run's own folder, which is never read as data.
};

enum class Split : uint8_t { kTrain, kValidation };

// One record, not yet parsed, or a stretch of whole characters of running text.
struct Passage {
  int64_t file;  // For Corpus::file().
  std::string_view content;
  RecordPlace place;  // Of a record.
  bool ends_document = true;
};

// The user's files, checked and divided into two splits. Its memory grows with the number of files
// and of dropped records, but not with their size, and it writes nothing.
class Corpus {
 public:
  explicit Corpus(const DataOptions& options);

  // False if all records are input_ids, which need no tokenizer.
  bool has_text() const { return total_.text_bytes > 0; }
  bool has_chats() const { return has_chats_; }
  // Chats count as text.
  int64_t text_bytes(Split split) const { return SizeOf(split).text_bytes; }
  // The tokens in input_ids records.
  int64_t id_count(Split split) const { return SizeOf(split).ids; }
  // In the longest of them.
  int64_t longest_ids() const { return longest_ids_; }
  // The largest id or label in those records, or -1, and the file and line that hold it.
  int32_t max_id() const { return max_id_; }
  const std::string& max_id_origin() const { return max_id_origin_; }
  // Of the content and its division, but not of paths, times, file formats or line endings.
  uint64_t fingerprint() const { return fingerprint_; }
  // Each file, with the fingerprint of the content up to its end.
  std::vector<std::pair<std::filesystem::path, uint64_t>> FileDigests() const;
  bool parse_special() const { return parse_special_; }
  bool score_prompts() const { return score_prompts_; }
  // What the files were read as, and the records that were dropped.
  const RecordCensus& census() const { return census_; }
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
  struct Source {
    DataFile file;
    std::filesystem::file_time_type modified;
    bool is_val_data = false;
    int64_t length = 0;            // In bytes of running text, or in records.
    int64_t tail_bytes = 0;        // Of running text, for validation.
    std::vector<int64_t> dropped;  // The indexes of the records that `length` leaves out.
    uint64_t digest = 0;
  };

  Size SizeOf(Split split) const;
  void Scan(const DataFile& file, bool is_val_data, Hasher& hasher, PassProgress& progress);
  void ScanRecords(int64_t index, Hasher& hasher, PassProgress& progress);
  void HoldOut(const DataOptions& options);
  void MeasureValidation();
  // Stops at the first record for which `visit` returns false.
  void ReadWhile(Split split, const std::function<bool(const Passage&)>& visit) const;
  void ReadRunningText(int64_t index, Split split,
                       const std::function<bool(const Passage&)>& visit) const;

  uint64_t seed_;
  bool parse_special_;
  bool score_prompts_;
  bool pretraining_;
  ColumnOptions columns_;
  RecordCensus census_;
  bool has_chats_ = false;
  std::vector<Source> sources_;
  int64_t records_ = 0;  // Outside val_data.
  int64_t held_out_records_ = 0;
  Size total_;
  Size validation_;
  int64_t longest_ids_ = 0;
  int32_t max_id_ = -1;
  std::string max_id_origin_;
  uint64_t fingerprint_ = 0;
};

}  // namespace lapidary
