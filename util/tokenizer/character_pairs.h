#pragma once

#include <cstdint>
#include <vector>

#include "util/tokenizer/pipeline.h"

namespace lapidary {

// A set of ordered pairs of code points that may also claim pairs that were never added, which
// only costs a missed cut. A space and its mark count as the same.
class CharacterPairs {
 public:
  void Add(int32_t left, int32_t right) { slots_[Slot(left, right)] = true; }
  bool MayContain(int32_t left, int32_t right) const { return slots_[Slot(left, right)]; }

 private:
  static constexpr uint32_t kSlots = 1U << 22;

  static uint32_t Fold(int32_t code_point) {
    return static_cast<uint32_t>(code_point == kSpaceMarkCodePoint ? ' ' : code_point);
  }
  // A small prime keeps the pairs of ASCII distinct and within 32 KB.
  static uint32_t Slot(int32_t left, int32_t right) {
    return (Fold(left) * 2039 + Fold(right)) % kSlots;
  }

  std::vector<bool> slots_ = std::vector<bool>(kSlots);
};

}  // namespace lapidary
