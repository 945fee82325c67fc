#include "backprop/cache/state_cache.h"

#include "util/error.h"

namespace lapidary {

StateCache::StateCache(Context& context, const ModelConfig& config, int64_t slots)
    : kept_(config.convolution_taps - 1), layers_(config.layers.size()) {
  if (!config.is_recurrent()) return;
  for (int32_t slot = 0; slot < slots; ++slot) slots_.push_back(std::make_shared<int32_t>(slot));
  const DeltaHeads& heads = config.delta_heads;
  for (size_t index = 0; index < layers_.size(); ++index) {
    const Mixer mixer = config.layers[index].mixer;
    if (mixer == Mixer::kAttention) continue;
    const bool has_states = mixer == Mixer::kDeltaNet;
    layers_[index].inputs = context.Allocate(context.dtype(), slots * kept_,
                                             has_states ? heads.input_cols() : config.width);
    if (!has_states) continue;
    layers_[index].states =
        context.Allocate(context.wide(), slots, heads.value_heads * heads.state_size());
  }
}

void StateCache::MakeOwn(Context& context, Slot& slot) {
  if (slot.use_count() == 2) return;
  const auto free = std::ranges::find(slots_, 1, &Slot::use_count);
  Require(free != slots_.end(), "the cache of states is full: it was made for fewer sequences");
  const auto start = [&](const Matrix& matrix, int64_t rows) {
    if (!matrix.present()) return;
    const Matrix own = matrix.Rows(**free * rows, rows);
    if (slot) {
      context.Run(ConvertOp{.input = matrix.Rows(*slot * rows, rows), .output = own});
    } else {
      context.Run(FillOp{.output = own});
    }
  };
  for (const LayerState& layer : layers_) {
    start(layer.inputs, kept_);
    start(layer.states, 1);
  }
  slot = *free;
}

std::vector<LayerState> StateCache::Extend(Context& context, std::span<const Growth> growths) {
  if (!present()) return layers_;
  std::vector<int32_t> slots;
  std::vector<int32_t> kept_rows;
  std::vector<int32_t> positions;
  std::vector<int32_t> first_rows;
  std::vector<int32_t> new_rows;
  std::vector<int32_t> last_rows;
  for (const auto& [slot, tokens] : growths) {
    MakeOwn(context, *slot);
    slots.push_back(**slot);
    for (int32_t position = 0; position < kept_ + tokens; ++position) {
      const auto row = static_cast<int32_t>(positions.size());
      positions.push_back(position);
      (position < kept_ ? first_rows : new_rows).push_back(row);
      if (position < kept_) kept_rows.push_back(static_cast<int32_t>(**slot * kept_ + position));
      if (position >= tokens) last_rows.push_back(row);
    }
  }
  LayerState used = {.slots = context.Upload(slots),
                     .kept_rows = context.Upload(kept_rows),
                     .positions = context.Upload(positions),
                     .first_rows = context.Upload(first_rows),
                     .new_rows = context.Upload(new_rows),
                     .last_rows = context.Upload(last_rows)};
  std::vector<LayerState> states;
  for (const LayerState& layer : layers_) {
    used.inputs = layer.inputs;
    used.states = layer.states;
    states.push_back(used);
  }
  return states;
}

}  // namespace lapidary
