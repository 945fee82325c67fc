#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "util/hash.h"
#include "util/random.h"
#include "util/utf8.h"

// What goes to validation, for a fraction in (0, 1). Something is always left for training.
namespace lapidary {

struct Record;

// Running text is read in stretches of this size, rounded up to a whole character.
inline constexpr int64_t kPassageBytes = int64_t{256} << 10;

int64_t HeldOutRecords(int64_t records, double fraction);

struct CopyKeys {
  // The same for any two records that could give the same tokens, whatever the template.
  uint64_t whole = 0;
  // Those that a chat would have if it ended with one of its earlier scored replies, shortest
  // first.
  std::vector<uint64_t> openings;
};

CopyKeys CopyKeysOf(const Record& record);

// Keys of the records that are held out, by which to know their copies.
class HeldOutKeys {
 public:
  void Add(const CopyKeys& keys);
  // Whether one of them is the same as this record, or is its opening, or opens with it.
  bool Overlap(const CopyKeys& keys) const;

 private:
  std::unordered_set<uint64_t> wholes_;
  std::unordered_set<uint64_t> openings_;
};

struct Opening {
  size_t record;
  uint64_t key;
};

// Makes a chat that opens with another whole record into a copy of that one. `openings` is in the
// order of the records, and then shortest first.
void JoinOpenings(std::span<const Opening> openings, std::vector<uint64_t>& keys);

// That of a text record, for a text that is added in stretches of kPassageBytes.
class TextKey {
 public:
  void Add(std::string_view passage) { hasher_.Add(Trimmed(passage)); }
  uint64_t digest() const { return hasher_.digest(); }

 private:
  Hasher hasher_;
};

// Picks up to `count` of the records with these keys, in the order of a shuffle. A record brings
// all its copies, and is passed over if they do not fit. If none does, the smallest group is taken.
std::vector<bool> PickHeldOut(std::span<const uint64_t> keys, int64_t count, const Random& shuffle);

// The same, but each stratum gives its share of `count`, and keeps at least one record.
std::vector<bool> PickStratified(std::span<const uint64_t> keys, std::span<const uint64_t> strata,
                                 int64_t count, const Random& shuffle);

// The bytes to hold out at the end of each file of running text. A file gives its share, unless
// that is too little to predict from. Such files pool their shares, and a shuffle picks whole ones.
std::vector<int64_t> HeldOutTails(std::span<const int64_t> lengths, double fraction,
                                  const Random& random);

}  // namespace lapidary
