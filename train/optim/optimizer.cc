#include "train/optim/optimizer.h"

#include "train/optim/muon.h"
#include "util/error.h"

namespace lapidary {
namespace {

Matrix ZerosLike(Context& context, const Matrix& model) {
  const Matrix zeros = context.AllocateLike(model);
  context.Run(FillOp{.output = zeros});
  return zeros;
}

}  // namespace

Optimizer::Rule Optimizer::ParseRule(std::string_view name) {
  if (name == "adamw") return Rule::kAdamW;
  if (name == "muon") return Rule::kMuon;
  if (name == "sgd") return Rule::kSgd;
  Fail<UsageError>("--optimizer {} is unknown: use adamw, muon or sgd", name);
}

Optimizer::Optimizer(Context& context, const Model& model, Rule rule)
    : gradients_(model.gradients()),
      squared_norm_(context.Allocate(DType::kF64, 1, 1)),
      update_count_(ZerosLike(context, squared_norm_)) {
  for (const Parameter& parameter : model.parameters()) {
    if (!parameter.gradient.present()) continue;
    const bool is_hidden = !parameter.is_vector() && parameter.kind != Parameter::Kind::kTable;
    Slot slot = {.master = parameter,
                 .rule = rule == Rule::kMuon && !is_hidden ? Rule::kAdamW : rule};
    if (parameter.value.dtype != context.wide()) {
      slot.rounded = parameter.value;
      slot.master.value = context.AllocateLike(parameter.gradient);
    }
    if (slot.rule != Rule::kSgd) slot.mean = ZerosLike(context, parameter.gradient);
    if (slot.rule == Rule::kAdamW) slot.variance = ZerosLike(context, parameter.gradient);
    slots_.push_back(slot);
  }
}

std::vector<Parameter> Optimizer::Masters() const {
  std::vector<Parameter> masters;
  masters.reserve(slots_.size());
  for (const Slot& slot : slots_) masters.push_back(slot.master);
  return masters;
}

void Optimizer::Publish(Context& context) const {
  for (const Slot& slot : slots_) {
    if (!slot.rounded.present()) continue;
    context.Run(ConvertOp{.input = slot.master.value, .output = slot.rounded});
  }
}

std::vector<NamedTensor> Optimizer::State() const {
  std::vector<NamedTensor> state = {{.name = "update_count", .value = update_count_}};
  for (const Slot& slot : slots_) {
    state.push_back({.name = "master." + slot.master.name, .value = slot.master.value});
    if (slot.rule == Rule::kSgd) continue;
    state.push_back({.name = "mean." + slot.master.name, .value = slot.mean});
    if (slot.rule == Rule::kMuon) continue;
    state.push_back({.name = "variance." + slot.master.name, .value = slot.variance});
  }
  return state;
}

Matrix Optimizer::Update(Context& context, const UpdateSettings& settings) const {
  context.Run(FillOp{.output = squared_norm_});
  context.Run(SumOp{.input = gradients_, .total = squared_norm_, .squares = true});
  for (const Slot& slot : slots_) {
    UpdateSettings own = settings;
    if (slot.master.is_vector()) own.weight_decay = 0;
    if (slot.rule == Rule::kAdamW) {
      context.Run(AdamWOp{.gradient = slot.master.gradient,
                          .squared_norm = squared_norm_,
                          .update_count = update_count_,
                          .master = slot.master.value,
                          .mean = slot.mean,
                          .variance = slot.variance,
                          .rounded = slot.rounded,
                          .settings = own});
      continue;
    }
    const SgdOp step = {.gradient = slot.master.gradient,
                        .squared_norm = squared_norm_,
                        .master = slot.master.value,
                        .rounded = slot.rounded,
                        .settings = own};
    if (slot.rule == Rule::kMuon) {
      UpdateWithMuon(context, step, slot.mean);
    } else {
      context.Run(step);
    }
  }
  context.Run(CountUpdateOp{.squared_norm = squared_norm_, .update_count = update_count_});
  return squared_norm_;
}

}  // namespace lapidary
