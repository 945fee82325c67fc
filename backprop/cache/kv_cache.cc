#include "backprop/cache/kv_cache.h"

#include <algorithm>

#include "util/error.h"
#include "util/integer.h"

namespace lapidary {
namespace {

int64_t PagesFor(const CacheShape& shape, int64_t window, int64_t pass_tokens) {
  // A sequence's first and last pages may be partly filled, and so may one where it was copied.
  constexpr int64_t kPartPages = 3;
  int64_t rows = shape.sequences * shape.length;
  if (window > 0) rows = std::min(rows, shape.sequences * window + pass_tokens);
  const int64_t pages = rows / kPageRows + kPartPages * shape.sequences;
  Require(pages <= INT32_MAX / kPageRows, "a KV cache cannot hold {} sequences of {} tokens",
          shape.sequences, shape.length);
  return pages;
}

}  // namespace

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
  const bool loses_state = slot_ && length < length_;
  length_ = std::min(length, length_);
  if (loses_state || !std::ranges::all_of(
                         by_window_, [&](const PageList& list) { return list.CanRewind(length_); }))
    *this = {};
  for (PageList& list : by_window_) list.Rewind(length_);
}

void LayerCache::Attend(Context& context, AttentionOp op) const {
  if (op.key.present()) {
    context.Run(ScatterOp{.input = op.key, .indices = new_rows, .table = keys});
    context.Run(ScatterOp{.input = op.value, .indices = new_rows, .table = values});
  }
  if (new_rows.cols == op.sequences() && op.query.rows == op.sequences()) {
    context.Run(PagedAttentionOp{.query = op.query,
                                 .key = keys,
                                 .value = values,
                                 .key_rows = key_rows,
                                 .key_offsets = key_offsets,
                                 .output = op.output,
                                 .query_heads = op.settings.query_heads,
                                 .kv_heads = op.settings.kv_heads,
                                 .scale = op.settings.scale,
                                 .softcap = op.settings.softcap});
    return;
  }
  // Many queries use each key, so one layer's are worth collecting for the tiled kernels.
  const Arena::Scope scope(context.arena());
  op.key = context.Allocate(op.query.dtype, key_rows.cols, keys.cols);
  op.value = context.Allocate(op.query.dtype, key_rows.cols, values.cols);
  op.key_offsets = key_offsets;
  context.Run(GatherOp{.table = keys, .indices = key_rows, .output = op.key});
  context.Run(GatherOp{.table = values, .indices = key_rows, .output = op.value});
  context.Run(op);
}

KvCache::KvCache(Context& context, const ModelConfig& config, const CacheShape& shape,
                 int64_t pass_tokens)
    : length_(shape.length), states_(context, config, shape.sequences + 1) {
  const DType dtype = shape.dtype.value_or(context.dtype());
  for (const LayerConfig& layer : std::span(config.layers).first(config.first_shared_layer())) {
    Require<UsageError>(!IsBlock(dtype) || layer.head_size % kBlockElements == 0,
                        "--kv-dtype needs heads whose size is a multiple of {}, not {}",
                        kBlockElements, layer.head_size);
    const size_t pool = std::ranges::find(windows_, layer.window) - windows_.begin();
    if (pool == windows_.size()) {
      windows_.push_back(layer.window);
      pools_.emplace_back(PagesFor(shape, layer.window, pass_tokens));
    }
    if (layer.mixer != Mixer::kAttention) {
      layers_.push_back({.pool = pool});
      continue;
    }
    const int64_t cols = layer.kv_heads * layer.head_size;
    layers_.push_back({.keys = context.Allocate(dtype, pools_[pool].rows(), cols),
                       .values = context.Allocate(dtype, pools_[pool].rows(), cols),
                       .pool = pool});
  }
  while (layers_.size() < config.layers.size())
    layers_.push_back(layers_[config.DonorOf(layers_.size())]);
}

std::vector<LayerCache> KvCache::Extend(Context& context, std::span<const Growth> growths) {
  for (const auto& [sequence, tokens] : growths) {
    Require(sequence->length_ + tokens <= length_, "{} tokens do not fit a KV cache of {}",
            sequence->length_ + tokens, length_);
    if (sequence->by_window_.empty())
      sequence->by_window_ = std::vector<PageList>(windows_.begin(), windows_.end());
  }
  std::vector<LayerCache> by_pool;
  for (size_t pool = 0; pool < pools_.size(); ++pool) {
    std::vector<int32_t> new_rows;
    std::vector<int32_t> key_rows;
    std::vector<int32_t> key_offsets = {0};
    for (const auto& [sequence, tokens] : growths) {
      PageList& pages = sequence->by_window_[pool];
      for (int64_t token = 0; token < tokens; ++token)
        new_rows.push_back(pages.Append(pools_[pool]));
      pages.ListRows(pages.FirstSeen(sequence->length_), key_rows);
      key_offsets.push_back(static_cast<int32_t>(key_rows.size()));
    }
    by_pool.push_back({.new_rows = context.Upload(new_rows),
                       .key_rows = context.Upload(key_rows),
                       .key_offsets = context.Upload(key_offsets)});
  }
  std::vector<StateCache::Growth> slots;
  // Only a later pass can take these pages, and a device runs passes in order.
  for (const auto& [sequence, tokens] : growths) {
    slots.push_back({.slot = &sequence->slot_, .tokens = tokens});
    sequence->length_ += tokens;
    for (PageList& pages : sequence->by_window_) pages.DropUnseen();
  }

  const std::vector<LayerState> states = states_.Extend(context, slots);
  std::vector<LayerCache> caches;
  for (const Layer& layer : layers_) {
    LayerCache& cache = caches.emplace_back(by_pool[layer.pool]);
    cache.keys = layer.keys;
    cache.values = layer.values;
    cache.state = states[caches.size() - 1];
  }
  return caches;
}

}  // namespace lapidary
