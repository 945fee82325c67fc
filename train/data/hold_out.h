#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "util/hash.h"
#include "util/random.h"
#include "util/text/utf8.h"

// What goes to validation, for a fraction in (0, 1). Something is always left for training.
namespace lapidary {

struct Record;

// Running text is read in stretches of this size, rounded up to a whole character.
inline constexpr int64_t kPassageBytes = int64_t{256} << 10;

int64_t HeldOutRecords(int64_t records, double fraction);

// The same for any two records that could give the same tokens, whatever the template.
uint64_t CopyKey(const Record& record);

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

// The bytes to hold out at the end of each file of running text. A file gives its share, unless
// that is too little to predict from. Such files pool their shares, and a shuffle picks whole ones.
std::vector<int64_t> HeldOutTails(std::span<const int64_t> lengths, double fraction,
                                  const Random& random);

}  // namespace lapidary
