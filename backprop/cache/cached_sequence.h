#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

// The host's account of which rows of a KV cache hold which positions.
namespace lapidary {

inline constexpr int32_t kPageRows = 16;

struct Page {
  int32_t first_row = 0;
  int32_t filled = 0;
};

// A page comes back when the last sequence lets go of it, and is the next to be used again.
class PagePool {
 public:
  explicit PagePool(int64_t pages) : pages_(pages) {}

  std::shared_ptr<Page> Take();
  int64_t rows() const { return pages_ * kPageRows; }
  int64_t in_use() const { return touched_ - std::ssize(*returned_); }

 private:
  int64_t pages_;
  int32_t touched_ = 0;
  std::shared_ptr<std::vector<int32_t>> returned_ = std::make_shared<std::vector<int32_t>>();
};

// A sequence's rows in the layers that have one window. They are a run of pages, any of which may
// be partly filled, so sequences share a prefix of any length without a copy.
class PageList {
 public:
  explicit PageList(int64_t window) : window_(window) {}

  // The position of the first key that a query at `position` sees.
  int64_t FirstSeen(int64_t position) const;
  bool CanRewind(int64_t length) const { return first_ <= FirstSeen(length); }

  // Returns the row of one more position.
  int32_t Append(PagePool& pool);
  // Adds to `rows` those of the positions from `first` on.
  void ListRows(int64_t first, std::vector<int32_t>& rows) const;
  // Lets go of the pages that no later query sees.
  void DropUnseen();
  void Rewind(int64_t length);

 private:
  struct Extent {
    std::shared_ptr<Page> page;
    int32_t count = 0;  // From the page's start. Another sequence may own what follows.
  };

  int64_t window_;  // 0 for none.
  int64_t first_ = 0;
  int64_t end_ = 0;
  std::deque<Extent> extents_;
};

// One sequence's keys and values in a KvCache. It starts empty. A copy shares all that is there,
// and then the two grow apart.
class CachedSequence {
 public:
  int64_t length() const { return length_; }
  // Forgets the positions from `length` on. If a window has already moved past what the next query
  // would see, it forgets them all.
  void Rewind(int64_t length);

 private:
  friend class KvCache;

  int64_t length_ = 0;
  std::vector<PageList> by_window_;
};

}  // namespace lapidary
