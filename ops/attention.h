#pragma once

#include <array>

#include "ops/dropout.h"
#include "ops/operand.h"

namespace lapidary {

// Where a mask has query i and key j of sequence s, for head h:
//   [s sequence_rows + h head_rows + i query_rows, j - free_keys]
// So a stride of 0 broadcasts. A sequence's first `free_keys` keys are not subject to the mask.
struct MaskLayout {
  int64_t sequence_rows = 0;
  int64_t head_rows = 0;
  int64_t query_rows = 1;
  int64_t free_keys = 0;
};

// Query i of sequence s drops key j, for head h, if Row(s, h, i).Bits(j) is below threshold().
struct AttentionDropout {
  double rate = 0;  // In [0, 1).
  uint64_t key = 0;
  int64_t first_example = 0;  // Sequence 0's number, so that packing does not change the draws.

  constexpr uint32_t threshold() const { return static_cast<uint32_t>(rate * 0x1p32); }
  constexpr DropoutRow Row(int64_t sequence, int64_t head, int64_t query) const {
    return {key + static_cast<uint64_t>(head) * 0x9E3779B97F4A7C15,
            static_cast<uint32_t>(first_example + sequence), static_cast<uint32_t>(query)};
  }
};

struct AttentionSettings {
  int64_t query_heads = 1;
  int64_t kv_heads = 1;  // Query head h reads key and value head h / (query_heads / kv_heads).
  double scale = 1;
  double softcap = 0;  // 0 for none.
  int64_t window = 0;  // The most keys that a causal query sees, its own included; 0 for no limit.
  bool causal = true;
  MaskLayout mask_layout;
  AttentionDropout dropout;
  // If not 0, no sequence has more keys. A GPU's backward pass is faster for knowing that.
  int64_t longest = 0;
  // Allows the roundings that fp8 tensor cores need. A back end uses them where it gains by them,
  // and the reference always does. A tensor's unit is the largest power of two that is at most its
  // largest magnitude, divided by 2^7 for e4m3 and by 2^14 for e5m2.
  //   query, key and value become e4m3 multiples of their units, in both directions
  //   d_output becomes e5m2 multiples of its unit
  //   the weights that meet d_output become e4m3 multiples of 2^-8
  //   dS / scale becomes e5m2 multiples of 2^9 value_size times the units of value and d_output
  bool fp8 = false;
};

// Attention within each of a run of packed sequences. Sequence s owns the query rows
// [query_offsets[s], query_offsets[s + 1]) and the key rows likewise; it may have none of either.
// A causal mask is aligned bottom-right: of m queries and n keys, query i stands at p = i + n - m
// and sees key j if 0 <= p - j, and p - j < window where there is one. Otherwise it sees all n.
// A key is also hidden by a 0 in key_mask or in an int32 mask, by -1e6 or less in a wide mask, and
// by lying outside the mask. For each head:
//   z[i, j] = scale query[i] . key[j], then softcap tanh(z / softcap) if there is a cap,
//             then plus a wide mask's element
//   log_sum_exp[i] = log(the sum of exp(z[i, j]) over the keys seen)
//   weights[i, j] = exp(z[i, j] - log_sum_exp[i]) kept[i, j], or 0 for a hidden key
//   output[i] = the sum of weights[i, j] value[j]
// where kept is 0 for a dropped key, and else 1 / (1 - rate). A query that sees no key gets zeros
// and a log_sum_exp of -infinity. A 16-bit back end may round the weights to that type before it
// multiplies. `value` may be some of `key`'s columns, as in latent attention.
struct AttentionOp {
  static constexpr std::string_view kName = "Attention";

  Matrix query;          // [queries, query_heads * head_size]; float
  Matrix key;            // [keys, kv_heads * head_size]; the type of query
  Matrix value;          // [keys, kv_heads * value_size]; the type of query
  Matrix query_offsets;  // [1, sequences + 1]; int32, rising from 0 to queries
  Matrix key_offsets;    // [1, sequences + 1]; int32, rising from 0 to keys
  Matrix key_mask;       // Optional: [1, keys]; int32, 0 for padding
  Matrix mask;           // Optional: as settings.mask_layout says; int32 or wide
  Matrix output;         // [queries, query_heads * value_size]; the type of query
  Matrix log_sum_exp;    // [query_heads, queries]; wide
  Matrix weights;  // Optional: [queries, query_heads * n], for each sequence's first n keys; wide
  AttentionSettings settings;

  int64_t sequences() const { return query_offsets.cols - 1; }
  int64_t head_size() const { return key.cols / settings.kv_heads; }
  int64_t value_size() const { return value.cols / settings.kv_heads; }
  int64_t weighed_keys() const { return weights.cols / settings.query_heads; }
  bool masked() const { return key_mask.present() || mask.present(); }

  auto Operands() const {
    return std::to_array<Operand<AttentionOp>>({
        {"query", &AttentionOp::query, Access::kRead},
        {"key", &AttentionOp::key, Access::kRead},
        {"value", &AttentionOp::value, Access::kRead},
        {"query_offsets", &AttentionOp::query_offsets, Access::kRead},
        {"key_offsets", &AttentionOp::key_offsets, Access::kRead},
        {"key_mask", &AttentionOp::key_mask, Access::kRead},
        {"mask", &AttentionOp::mask, Access::kRead},
        {"output", &AttentionOp::output, Access::kWrite},
        {"log_sum_exp", &AttentionOp::log_sum_exp, Access::kWrite},
        {"weights", &AttentionOp::weights, Access::kWrite},
    });
  }
  void Check() const;
};

// With P = exp(z - log_sum_exp) where a key is seen and 0 elsewhere, and t the cap's tanh or 0:
//   dS[i, j] = P[i, j] (kept[i, j] d_output[i] . value[j] - d_output[i] . output[i])
//              scale (1 - t[i, j]^2)
//   d_query = dS key,  d_key = dS^T query,  d_value = weights^T d_output
// the last two summed over the query heads that share them. Each gradient has the shape and type of
// its operand, and the other operands are those of the AttentionOp.
//
// query, key and value may instead all be kFp8, which takes half the memory to keep. They are then
// decoded to the type of output, which their gradients have too.
struct AttentionBackwardOp {
  static constexpr std::string_view kName = "AttentionBackward";

  Matrix query;
  Matrix key;
  Matrix value;
  Matrix query_offsets;
  Matrix key_offsets;
  Matrix key_mask;
  Matrix mask;
  Matrix output;
  Matrix log_sum_exp;
  Matrix d_output;
  Matrix d_query;
  Matrix d_key;
  Matrix d_value;
  AttentionSettings settings;

  AttentionOp forward() const {
    return {.query = query,
            .key = key,
            .value = value,
            .query_offsets = query_offsets,
            .key_offsets = key_offsets,
            .key_mask = key_mask,
            .mask = mask,
            .output = output,
            .log_sum_exp = log_sum_exp,
            .settings = settings};
  }

  auto Operands() const {
    return std::to_array<Operand<AttentionBackwardOp>>({
        {"query", &AttentionBackwardOp::query, Access::kRead},
        {"key", &AttentionBackwardOp::key, Access::kRead},
        {"value", &AttentionBackwardOp::value, Access::kRead},
        {"query_offsets", &AttentionBackwardOp::query_offsets, Access::kRead},
        {"key_offsets", &AttentionBackwardOp::key_offsets, Access::kRead},
        {"key_mask", &AttentionBackwardOp::key_mask, Access::kRead},
        {"mask", &AttentionBackwardOp::mask, Access::kRead},
        {"output", &AttentionBackwardOp::output, Access::kRead},
        {"log_sum_exp", &AttentionBackwardOp::log_sum_exp, Access::kRead},
        {"d_output", &AttentionBackwardOp::d_output, Access::kRead},
        {"d_query", &AttentionBackwardOp::d_query, Access::kWrite},
        {"d_key", &AttentionBackwardOp::d_key, Access::kWrite},
        {"d_value", &AttentionBackwardOp::d_value, Access::kWrite},
    });
  }
  void Check() const;
};

}  // namespace lapidary
