#pragma once

#include <array>

#include "ops/operand.h"

namespace lapidary {

// One step of decoding: AttentionOp's formula for one query in each sequence, over keys that lie
// anywhere in a cache. Query s sees the rows key_rows[key_offsets[s] : key_offsets[s + 1]], and
// gets zeros if there are none. Sequences may share rows, and other rows are not read.
//
// One query is too little work for a device, so its keys are split into runs that are attended to
// apart, and then merged by their softmaxes' totals.
struct PagedAttentionOp {
  static constexpr std::string_view kName = "PagedAttention";

  Matrix query;        // [sequences, query_heads * head_size]; float
  Matrix key;          // [rows, kv_heads * head_size]; the type of query, or a block type
  Matrix value;        // [rows, kv_heads * value_size]; the type of key, of which it may be a part
  Matrix key_rows;     // [1, keys]; int32, each in [0, rows)
  Matrix key_offsets;  // [1, sequences + 1]; int32, rising from 0 to keys
  Matrix output;       // [sequences, query_heads * value_size]; the type of query
  int64_t query_heads = 1;
  int64_t kv_heads = 1;
  double scale = 1;
  double softcap = 0;

  // With a block type, each is a whole number of blocks.
  int64_t head_size() const { return key.cols / kv_heads; }
  int64_t value_size() const { return value.cols / kv_heads; }

  auto Operands() const {
    return std::to_array<Operand<PagedAttentionOp>>({
        {"query", &PagedAttentionOp::query, Access::kRead},
        {"key", &PagedAttentionOp::key, Access::kRead},
        {"value", &PagedAttentionOp::value, Access::kRead},
        {"key_rows", &PagedAttentionOp::key_rows, Access::kRead},
        {"key_offsets", &PagedAttentionOp::key_offsets, Access::kRead},
        {"output", &PagedAttentionOp::output, Access::kWrite},
    });
  }
  void Check() const;
};

}  // namespace lapidary
