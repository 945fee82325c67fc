#include "util/hash.h"

#include <algorithm>

#define XXH_INLINE_ALL  // One library fewer to load at each start.
#include <xxhash.h>

namespace lapidary {

Hasher& Hasher::Add(std::span<const std::byte> bytes) {
  digest_ = XXH3_64bits_withSeed(bytes.data(), bytes.size(), digest_);
  return *this;
}

Hasher& Hasher::Add(std::span<const std::byte> bytes,
                    const std::function<void(std::span<const std::byte>)>& done) {
  constexpr size_t kPieceBytes = 32 << 20;
  XXH3_state_t state = {};
  XXH3_64bits_reset_withSeed(&state, digest_);
  while (!bytes.empty()) {
    const auto piece = bytes.first(std::min(bytes.size(), kPieceBytes));
    XXH3_64bits_update(&state, piece.data(), piece.size());
    done(piece);
    bytes = bytes.subspan(piece.size());
  }
  digest_ = XXH3_64bits_digest(&state);
  return *this;
}

}  // namespace lapidary
