#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "util/error.h"
#include "util/job.h"
#include "util/log.h"

namespace lapidary {

// Files or records that got the same treatment, to be mentioned in one line.
class Tally {
 public:
  void Add(std::string example) {
    if (count_++ == 0) first_ = std::move(example);
  }
  void Report(std::string_view treatment) const {
    if (count_ > 0) Log("{}: {}, such as {}", treatment, count_, first_);
  }

  int64_t count() const { return count_; }
  const std::string& first() const { return first_; }

 private:
  int64_t count_ = 0;
  std::string first_;
};

// An Error that already names the option with which to go on.
class AdvisedError : public Error {
 public:
  using Error::Error;
};

// Records and files that cannot be read. Each ends the job, unless the user has said to skip them.
class BadItems {
 public:
  explicit BadItems(bool are_skipped = false) : are_skipped_(are_skipped) {}

  void AddRecord(const Error& error) {
    Add(records_, error, "--skip-bad leaves out and counts such records");
  }
  // It may be the first of a file that is not meant as records at all.
  void AddFirstRecord(const Error& error) {
    Add(records_, error,
        "--skip-bad leaves out and counts such records. If the file does not hold records, "
        "--exclude leaves it out, and --as-text reads it as running text");
  }
  void AddFile(const Error& error) {
    if (dynamic_cast<const AdvisedError*>(&error) != nullptr) throw AdvisedError(error.what());
    Add(files_, error, "--exclude leaves this file out, and --skip-bad all that cannot be read");
  }

  void Report() const {
    files_.Report("files skipped as unreadable");
    records_.Report("records skipped as unreadable");
  }

 private:
  void Add(Tally& tally, const Error& error, std::string_view advice) const {
    const std::string_view cause = error.what();
    if (!are_skipped_) Fail<AdvisedError>("{}. {}", cause, WithOptionsSpelt(advice));
    tally.Add(std::string(cause));
  }

  bool are_skipped_;
  Tally records_;
  Tally files_;
};

}  // namespace lapidary
