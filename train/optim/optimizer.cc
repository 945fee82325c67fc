#include "train/optim/optimizer.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "util/error.h"
#include "util/integer.h"

namespace lapidary {
namespace {

Matrix ZerosLike(Context& context, const Matrix& model) {
  const Matrix zeros = context.AllocateLike(model);
  context.Run(FillOp{.output = zeros});
  return zeros;
}

// A block of zeros is all zero bytes, and so is a wide zero, which FillOp can write.
Matrix BlocksOfZeros(Context& context, DType dtype, const Matrix& model) {
  const int64_t words = DivideRoundingUp(BytesOf(dtype, model.size()), SizeOf(context.wide()));
  const Matrix zeros = context.Allocate(context.wide(), 1, words);
  context.Run(FillOp{.output = zeros});
  return Matrix::Dense(zeros.data, dtype, model.rows, model.cols);
}

}  // namespace

Optimizer::Optimizer(Context& context, const Model& model, const OptimizerOptions& options,
                     const RankInfo& rank_info, Communicator& communicator)
    : options_(options),
      communicator_(communicator),
      sharding_(model.parameters(), /*whole_matrices=*/options.rule == Rule::kMuon, rank_info),
      squared_norm_(context.Allocate(DType::kF64, 1, 1)),
      update_count_(ZerosLike(context, squared_norm_)),
      gradients_(JoinNeighbours(GradientShards(sharding_, model.parameters()))) {
  for (const Parameter& parameter : model.parameters()) {
    if (!parameter.gradient.present()) continue;
    const bool is_hidden = !parameter.is_vector() && parameter.kind != Parameter::Kind::kTable &&
                           parameter.kind != Parameter::Kind::kRows &&
                           parameter.kind != Parameter::Kind::kFilter &&
                           parameter.kind != Parameter::Kind::kScore;
    Slot slot = {.parameter = &parameter,
                 .rows = sharding_.OwnRowsOf(parameter.name),
                 .rule = options_.rule == Rule::kMuon && !is_hidden ? Rule::kAdamW : options_.rule};
    const Matrix gradient = slot.rows.Of(parameter.gradient);
    slot.master = slot.rows.Of(parameter.value);
    if (parameter.value.dtype != context.wide()) {
      slot.rounded = std::exchange(slot.master, context.AllocateLike(gradient));
    }
    const bool is_small =
        options_.bits == 8 && !parameter.is_vector() && gradient.cols % kBlockElements == 0;
    const auto moment = [&](DType small) {
      return is_small ? BlocksOfZeros(context, small, gradient) : ZerosLike(context, gradient);
    };
    if (slot.rule != Rule::kSgd) slot.mean = moment(DType::kMean8);
    if (slot.rule == Rule::kAdamW) slot.variance = moment(DType::kVariance8);
    slots_.push_back(slot);
    for (const Shard& shard : sharding_.Cut(parameter.name, parameter.value))
      weights_.push_back(shard);
  }
}

StateTensor Optimizer::Slot::Tensor(const char* kind, const Matrix& value) const {
  return {.name = Format("{}.{}", kind, parameter->name),
          .value = value,
          .first_row = rows.first,
          .whole_rows = parameter->value.rows,
          .parameter = parameter};
}

Optimizer::Slot Optimizer::Slot::Band(int64_t first, int64_t count) const {
  Slot band = *this;
  band.rows = {.first = rows.first + first, .count = count};
  for (Matrix* matrix : {&band.master, &band.rounded, &band.mean, &band.variance})
    *matrix = matrix->Rows(first, count);
  return band;
}

void Optimizer::Assign(Context& context,
                       const std::function<void(std::span<const Parameter>)>& fill) const {
  std::vector<Parameter> whole;
  for (const Slot& slot : slots_) {
    whole.push_back(*slot.parameter);
    if (slot.rounded.present()) whole.back().value = slot.parameter->gradient;
  }
  fill(whole);
  for (const Slot& slot : slots_) {
    if (!slot.rounded.present()) continue;
    context.Run(ConvertOp{.input = slot.rows.Of(slot.parameter->gradient), .output = slot.master});
    context.Run(ConvertOp{.input = slot.parameter->gradient, .output = slot.parameter->value});
  }
}

std::vector<Parameter> Optimizer::Masters(Context& context) const {
  std::vector<Parameter> masters;
  for (const Slot& slot : slots_) {
    masters.push_back(*slot.parameter);
    if (slot.rounded.present())
      masters.back().value = Assemble(context, slot.Tensor("master", slot.master));
  }
  return masters;
}

std::vector<StateTensor> Optimizer::State() const {
  std::vector<StateTensor> state = {
      {.name = "update_count", .value = update_count_, .whole_rows = 1}};
  for (const Slot& slot : slots_) {
    state.push_back(slot.Tensor("master", slot.master));
    if (slot.mean.present()) state.push_back(slot.Tensor("mean", slot.mean));
    if (slot.variance.present()) state.push_back(slot.Tensor("variance", slot.variance));
  }
  return state;
}

void Optimizer::Publish(Context& context) const {
  for (const Slot& slot : slots_) {
    if (slot.rounded.present())
      context.Run(ConvertOp{.input = slot.master, .output = slot.rounded});
  }
  communicator_.Broadcast(weights_);
  communicator_.Wait();
}

Matrix Optimizer::Assemble(Context& context, const StateTensor& tensor) const {
  const bool is_small = IsBlock(tensor.value.dtype);
  if (tensor.parameter == nullptr || (sharding_.rank_info().ranks == 1 && !is_small))
    return tensor.value;
  const Matrix& whole = tensor.parameter->gradient;
  const Matrix own = whole.Rows(tensor.first_row, tensor.value.rows);
  if (is_small) {
    context.Run(DecompressOp{.input = tensor.value, .output = own});
  } else {
    context.Run(ConvertOp{.input = tensor.value, .output = own});
  }
  communicator_.Broadcast(sharding_.Cut(tensor.parameter->name, whole));
  communicator_.Wait();
  return whole;
}

int64_t Optimizer::bytes() const {
  int64_t bytes = 0;
  for (const Slot& slot : slots_) {
    bytes += (slot.rounded.present() ? slot.master.bytes() : 0) + slot.mean.bytes() +
             slot.variance.bytes();
  }
  return bytes;
}

Matrix Optimizer::Update(Context& context, const UpdateSettings& settings) const {
  context.Run(FillOp{.output = squared_norm_});
  for (const auto& [gradient, owner] : gradients_) {
    if (owner != sharding_.rank_info().rank) continue;
    context.Run(SumOp{.input = gradient, .total = squared_norm_, .squares = true});
  }
  communicator_.AllReduce(squared_norm_);
  communicator_.Wait();
  std::vector<Slot> wide;
  std::vector<Slot> small;
  for (const Slot& slot : slots_) {
    if (slot.rows.count > 0) (IsBlock(slot.mean.dtype) ? small : wide).push_back(slot);
  }
  Apply(context, wide, settings);
  ApplyInBands(context, std::move(small), settings);
  context.Run(CountUpdateOp{.squared_norm = squared_norm_, .update_count = update_count_});
  communicator_.Broadcast(weights_);
  communicator_.Wait();
  return squared_norm_;
}

void Optimizer::ApplyInBands(Context& context, std::vector<Slot> slots,
                             const UpdateSettings& settings) const {
  const int64_t most = context.traits().update_elements / 2;  // For each of two moments.
  // Muon stacks the matrices of one shape.
  std::ranges::stable_sort(slots, {}, [](const Slot& slot) {
    return std::tuple(slot.rule, slot.mean.rows, slot.mean.cols);
  });
  std::vector<Slot> bands;
  int64_t elements = 0;
  for (const Slot& slot : slots) {
    const int64_t band_rows =
        slot.rule == Rule::kMuon ? slot.rows.count : DivideRoundingUp(most, slot.mean.cols);
    for (int64_t first = 0; first < slot.rows.count; first += band_rows) {
      const Slot band = slot.Band(first, std::min(band_rows, slot.rows.count - first));
      if (elements + band.mean.size() > most) {
        ApplyDecoded(context, std::exchange(bands, {}), settings);
        elements = 0;
      }
      bands.push_back(band);
      elements += band.mean.size();
    }
  }
  ApplyDecoded(context, std::move(bands), settings);
}

// If the update changes nothing, neither does encoding the moments again.
void Optimizer::ApplyDecoded(Context& context, std::vector<Slot> slots,
                             const UpdateSettings& settings) const {
  const Arena::Scope scope(context.arena());
  std::vector<AnyOp> decodings;
  std::vector<AnyOp> encodings;
  for (Slot& slot : slots) {
    for (Matrix* moment : {&slot.mean, &slot.variance}) {
      if (!moment->present()) continue;
      const Matrix stored = std::exchange(*moment, context.AllocateLike(slot.master));
      decodings.emplace_back(DecompressOp{.input = stored, .output = *moment});
      encodings.emplace_back(CompressOp{.input = *moment, .output = stored});
    }
  }
  context.RunTogether(decodings);
  Apply(context, slots, settings);
  context.RunTogether(encodings);
}

void Optimizer::Apply(Context& context, std::span<const Slot> slots,
                      const UpdateSettings& settings) const {
  std::vector<AnyOp> adamw;
  std::vector<AnyOp> sgd;
  std::vector<MuonOperands> muon;
  for (const Slot& slot : slots) {
    SgdOp step = {.gradient = slot.rows.Of(slot.parameter->gradient),
                  .squared_norm = squared_norm_,
                  .master = slot.master,
                  .rounded = slot.rounded,
                  .settings = settings};
    if (slot.parameter->is_vector() || slot.parameter->kind == Parameter::Kind::kRows)
      step.settings.weight_decay = 0;
    if (slot.parameter->is_vector()) step.settings.learning_rate *= options_.vector_lr_scale;
    if (slot.parameter->kind == Parameter::Kind::kScore) {
      step.settings.learning_rate *= options_.score_lr_scale;
      step.settings.weight_decay = 0;
    }
    if (slot.rule == Rule::kMuon) {
      muon.push_back({.step = step, .momentum = slot.mean});
    } else if (slot.rule == Rule::kSgd) {
      sgd.emplace_back(step);
    } else {
      adamw.emplace_back(AdamWOp{.gradient = step.gradient,
                                 .squared_norm = squared_norm_,
                                 .update_count = update_count_,
                                 .master = slot.master,
                                 .mean = slot.mean,
                                 .variance = slot.variance,
                                 .rounded = slot.rounded,
                                 .settings = step.settings,
                                 .beta1 = options_.adam_beta1,
                                 .beta2 = options_.adam_beta2});
    }
  }
  context.RunTogether(adamw);
  context.RunTogether(sgd);
  UpdateWithMuon(context, muon);
}

}  // namespace lapidary
