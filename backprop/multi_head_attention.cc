#include "backprop/multi_head_attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "util/error.h"

namespace lapidary {
namespace {

void CheckInputs(const MultiHeadConfig& config, const MultiHeadInputs& inputs) {
  const auto cover = [](const std::vector<int32_t>& lengths, const Matrix& matrix) {
    return std::reduce(lengths.begin(), lengths.end(), int64_t{0}) == matrix.rows &&
           std::ranges::all_of(lengths, [](int32_t length) { return length >= 0; });
  };
  Require(inputs.query_lengths.size() == inputs.key_lengths.size() &&
              cover(inputs.query_lengths, inputs.query) && cover(inputs.key_lengths, inputs.key) &&
              inputs.value.rows == inputs.key.rows,
          "multi-head attention: the lengths must pair up, and add up to the inputs' rows");
  Require(inputs.key_mask.empty() || std::ssize(inputs.key_mask) == inputs.key.rows,
          "multi-head attention: key_mask needs an element for each key");
  Require(!inputs.causal || config.extra_rows == 0 ||
              std::ranges::equal(inputs.query_lengths, inputs.key_lengths, std::less_equal()),
          "multi-head attention: a causal mask would hide extra rows from the surplus queries");
}

std::vector<int32_t> OffsetsOf(const std::vector<int32_t>& lengths, int64_t extra) {
  std::vector<int32_t> offsets = {0};
  for (const int32_t length : lengths)
    offsets.push_back(static_cast<int32_t>(offsets.back() + extra + length));
  return offsets;
}

// Attention's keys, as rows of [extra rows; projected inputs].
std::vector<int32_t> SourceRows(const std::vector<int32_t>& lengths, int64_t extra) {
  std::vector<int32_t> rows;
  auto next = static_cast<int32_t>(extra);
  for (const int32_t length : lengths) {
    for (int32_t row = 0; row < extra; ++row) rows.push_back(row);
    for (int32_t key = 0; key < length; ++key) rows.push_back(next++);
  }
  return rows;
}

// The keys or the values, as attention takes them.
Matrix Project(Context& context, const Linear& linear, const Weight& extra, const PrefixKv& shared,
               const Matrix& input, LinearActivations& saved) {
  saved = linear.Forward(context, input);
  if (!extra.present()) return saved.output;
  const int64_t rows = extra.value.rows;
  const Matrix all = context.Allocate(context.dtype(), rows + input.rows, saved.output.cols);
  context.Run(ConvertOp{.input = extra.value, .output = all.Rows(0, rows)});
  context.Run(ConvertOp{.input = saved.output, .output = all.Rows(rows, input.rows)});
  return shared.Spread(context, all);
}

Matrix ProjectBackward(Context& context, const Linear& linear, const Weight& extra,
                       const PrefixKv& shared, const LinearActivations& saved,
                       const Matrix& d_keys) {
  if (!extra.present()) return linear.Backward(context, saved, d_keys);
  const int64_t rows = extra.value.rows;
  const Matrix d_all = context.Allocate(context.dtype(), rows + saved.input.rows, d_keys.cols);
  shared.Collect(context, d_keys, d_all);
  if (extra.gradient.present()) {
    const Matrix sum = context.AllocateLike(extra.gradient);
    context.Run(AddOp{.input = d_all.Rows(0, rows), .residual = extra.gradient, .output = sum});
    context.Run(ConvertOp{.input = sum, .output = extra.gradient});
  }
  return linear.Backward(context, saved, d_all.Rows(rows, saved.input.rows));
}

}  // namespace

MultiHeadAttention MultiHeadAttention::Declare(ParameterStore& store, const MultiHeadConfig& config,
                                               const std::string& prefix) {
  Require(config.heads > 0 && config.width > 0 && config.width % config.heads == 0,
          "multi-head attention: a width of {} cannot be divided among {} heads", config.width,
          config.heads);
  const auto linear = [&](const char* name, int64_t in) {
    return Linear::Declare(store, {{.name = prefix + name, .size = config.width}}, in, config.bias);
  };
  const auto extra = [&](const char* name) {
    if (config.extra_rows == 0) return Weight{};
    return store.AddMatrix(prefix + name, config.extra_rows, config.width, Parameter::Kind::kTable);
  };
  return {.config = config,
          .query = linear("query", config.width),
          .key = linear("key", config.key_width),
          .value = linear("value", config.value_width),
          .projection = linear("output", config.width),
          .extra_keys = extra("extra_keys"),
          .extra_values = extra("extra_values")};
}

int64_t MultiHeadAttention::WorkspaceBytes(Backend& backend, const MultiHeadInputs& inputs,
                                           bool with_backward) const {
  // The first allocation may have to be aligned.
  return Arena::kAlignment + Context::Plan(backend, inputs.query.dtype, [&](Context& context) {
           const MultiHeadActivations saved = Forward(context, inputs);
           if (with_backward) Backward(context, saved, saved.output());
         });
}

MultiHeadActivations MultiHeadAttention::Forward(Context& context,
                                                 const MultiHeadInputs& inputs) const {
  CheckInputs(config, inputs);
  const int64_t extra = config.extra_rows;
  const int64_t queries = inputs.query.rows;
  const std::vector<int32_t> source_rows = SourceRows(inputs.key_lengths, extra);
  MultiHeadActivations saved;
  if (extra > 0) saved.extra = PrefixKv::Upload(context, source_rows);
  saved.query = query.Forward(context, inputs.query);

  AttentionOp& op = saved.attention;
  const int64_t head_size = config.width / config.heads;
  op = {.query = saved.query.output,
        .key = Project(context, key, extra_keys, saved.extra, inputs.key, saved.key),
        .value = Project(context, value, extra_values, saved.extra, inputs.value, saved.value),
        .query_offsets = context.Upload(OffsetsOf(inputs.query_lengths, 0)),
        .key_offsets = context.Upload(OffsetsOf(inputs.key_lengths, extra)),
        .mask = inputs.mask,
        .output = context.AllocateLike(saved.query.output),
        .log_sum_exp = context.arena().Allocate(context.wide(), config.heads, queries),
        .settings = {.query_heads = config.heads,
                     .kv_heads = config.heads,
                     .scale = 1 / std::sqrt(head_size),
                     .causal = inputs.causal,
                     .mask_layout = inputs.mask_layout}};
  op.settings.mask_layout.free_keys += extra;
  if (inputs.dropout_key)
    op.settings.dropout = {.rate = config.dropout, .key = *inputs.dropout_key};
  if (!inputs.key_mask.empty()) {
    std::vector<int32_t> seen = source_rows;
    for (int32_t& row : seen) row = row < extra || inputs.key_mask[row - extra] ? 1 : 0;
    op.key_mask = context.Upload(seen);
  }
  op.settings.longest =
      extra + (inputs.key_lengths.empty() ? 0 : std::ranges::max(inputs.key_lengths));
  if (inputs.wants_weights)
    op.weights = context.Allocate(context.wide(), queries, config.heads * op.settings.longest);
  context.Run(op);
  saved.projection = projection.Forward(context, op.output);
  return saved;
}

MultiHeadGradients MultiHeadAttention::Backward(Context& context, const MultiHeadActivations& saved,
                                                const Matrix& d_output) const {
  const AttentionOp& forward = saved.attention;
  const AttentionBackwardOp op = {
      .query = forward.query,
      .key = forward.key,
      .value = forward.value,
      .query_offsets = forward.query_offsets,
      .key_offsets = forward.key_offsets,
      .key_mask = forward.key_mask,
      .mask = forward.mask,
      .output = forward.output,
      .log_sum_exp = forward.log_sum_exp,
      .d_output = projection.Backward(context, saved.projection, d_output),
      .d_query = context.AllocateLike(forward.query),
      .d_key = context.AllocateLike(forward.key),
      .d_value = context.AllocateLike(forward.value),
      .settings = forward.settings};
  context.Run(op);
  return {
      .query = query.Backward(context, saved.query, op.d_query),
      .key = ProjectBackward(context, key, extra_keys, saved.extra, saved.key, op.d_key),
      .value = ProjectBackward(context, value, extra_values, saved.extra, saved.value, op.d_value)};
}

}  // namespace lapidary
