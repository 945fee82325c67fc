#include "backprop/cache/cached_sequence.h"

#include <algorithm>

#include "util/error.h"

namespace lapidary {

std::shared_ptr<Page> PagePool::Take() {
  if (returned_->empty()) {
    Require(touched_ < pages_, "the KV cache is full: it was made for fewer sequences");
    returned_->push_back(kPageRows * touched_++);
  }
  const int32_t first_row = returned_->back();
  returned_->pop_back();
  return {new Page{.first_row = first_row}, [returned = returned_](const Page* page) {
            returned->push_back(page->first_row);
            delete page;
          }};
}

int64_t PageList::FirstSeen(int64_t position) const {
  return window_ == 0 ? 0 : std::max<int64_t>(0, position - window_ + 1);
}

int32_t PageList::Append(PagePool& pool) {
  // The first of a page's sharers to go on may use the rest of it.
  const bool has_room = !extents_.empty() && extents_.back().count < kPageRows &&
                        (extents_.back().count == extents_.back().page->filled ||
                         extents_.back().page.use_count() == 1);
  if (!has_room) extents_.push_back({.page = pool.Take()});
  auto& [page, count] = extents_.back();
  ++end_;
  page->filled = ++count;
  return page->first_row + count - 1;
}

void PageList::ListRows(int64_t first, std::vector<int32_t>& rows) const {
  int64_t position = first_;
  for (const auto& [page, count] : extents_) {
    for (int32_t row = page->first_row; row < page->first_row + count; ++row) {
      if (position++ >= first) rows.push_back(row);
    }
  }
}

void PageList::DropUnseen() {
  while (!extents_.empty() && first_ + extents_.front().count <= FirstSeen(end_)) {
    first_ += extents_.front().count;
    extents_.pop_front();
  }
}

void PageList::Rewind(int64_t length) {
  for (; end_ > length; --end_) {
    if (--extents_.back().count == 0) extents_.pop_back();
  }
}

void CachedSequence::Rewind(int64_t length) {
  length_ = std::min(length, length_);
  if (!std::ranges::all_of(by_window_,
                           [&](const PageList& list) { return list.CanRewind(length_); }))
    *this = {};
  for (PageList& list : by_window_) list.Rewind(length_);
}

}  // namespace lapidary
