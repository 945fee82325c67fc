#include "util/hash.h"

#define XXH_INLINE_ALL  // One library fewer to load at each start.
#include <xxhash.h>

namespace lapidary {

Hasher& Hasher::Add(std::span<const std::byte> bytes) {
  digest_ = XXH3_64bits_withSeed(bytes.data(), bytes.size(), digest_);
  return *this;
}

}  // namespace lapidary
