#include "train/step/learner.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <string>
#include <utility>

#include "backprop/formats/hf_names.h"
#include "backprop/weights/initialize.h"
#include "evals/tasks/perplexity.h"
#include "train/step/gradient_reducer.h"
#include "util/error.h"
#include "util/format.h"

namespace lapidary {
namespace {

bool IsFinite(Context& context, const Matrix& matrix) {
  if (context.planning()) return true;
  const int64_t band = std::max<int64_t>(1, (1 << 20) / std::max<int64_t>(1, matrix.cols));
  for (int64_t first = 0; first < matrix.rows; first += band) {
    const std::vector<double> values =
        context.Download<double>(matrix.Rows(first, std::min(band, matrix.rows - first)));
    if (!std::ranges::all_of(values, [](double value) { return std::isfinite(value); }))
      return false;
  }
  return true;
}

// Runs the batch again, and names the first tensor that is not finite: of the weights, then of the
// stream between the blocks, then of the gradients in the order that they are made. Empty if there
// is none. It overwrites the model's gradients.
std::string FindNonFinite(Context& context, const Model& model, const Objective& objective,
                          const Batch& batch, double loss_scale) {
  for (const Parameter& parameter : model.parameters()) {
    if (!IsFinite(context, parameter.value)) return Format("the weight {}", parameter.name);
  }
  const Arena::Scope scope(context.arena());
  const ObjectivePass pass = objective.Forward(context, model, batch, Keep::kBlockInputs);
  const std::vector<ForwardLayer>& layers = pass.trunk.layers;
  for (size_t block = 0; block <= layers.size(); ++block) {
    const Matrix& stream =
        block < layers.size() ? layers[block].inputs.stream.residual : pass.trunk.output.residual;
    if (IsFinite(context, stream)) continue;
    return block == 0 ? "the embedding's output" : Format("the output of layers.{}", block - 1);
  }
  context.Run(FillOp{.output = model.gradients()});
  if (!IsFinite(context, objective.Backward(context, pass, loss_scale))) return "the head's output";
  for (const Parameter& parameter : std::views::reverse(model.parameters())) {
    if (parameter.gradient.present() && !IsFinite(context, parameter.gradient))
      return Format("the gradient of {}", parameter.name);
  }
  return "";
}

}  // namespace

CacheShape StepShape::ForSampling() const {
  // A token in the cache takes far less memory than one in a step does.
  constexpr int64_t kCachedPerToken = 16;
  constexpr int64_t kMostSequences = 128;
  if (!samples_replies) return {};
  return {.sequences = std::min(kCachedPerToken * micro_batch_tokens / seq_len, kMostSequences),
          .length = seq_len};
}

Packing StepShape::ForObjective() const {
  return {.max_tokens = micro_batch_tokens,
          .group_size = objective->group_size(),
          .share_prefix = share_prefix,
          .share_prompts = objective->repeats_prompts()};
}

Packing StepShape::ForTraining(uint64_t dropout_key) const {
  Packing packing = ForObjective();
  if (dropout == 0 && lora.dropout == 0 && config.attention_dropout == 0) return packing;
  packing.share_prefix = false;
  packing.dropout_key = dropout_key;
  packing.stream_dropout = dropout;
  return packing;
}

Learner::Learner(Context& context, const StepShape& shape, const Communicators& communicators)
    : context_(context),
      communicators_(communicators),
      shape_(shape),
      model_(context, shape.config,
             std::max({shape.seq_len, shape.task.length, shape.sample.length}),
             Model::Mode::kTrainable, shape.lora, shape.base_dtype, shape.per_layer_table),
      optimizer_(context, model_, shape.optimizer, shape.rank_info, communicators.devices),
      totals_(context.Allocate(DType::kF64, 1, 1 + shape.objective->tallies())) {
  Require(context.planning() || communicators.hosts.rank_info().ranks == shape.rank_info.ranks,
          "the step was planned for {} ranks", shape.rank_info.ranks);
  RequireHfNames(shape.config, model_.parameters());
  context.MultiplyIn(ForValidation(shape.dtype));
}

void Learner::Initialize(uint64_t seed, ThreadPool& pool) {
  optimizer_.Assign(context_,
                    [&](std::span<const Parameter> parameters) { Draw(parameters, seed, pool); });
}

void Learner::Draw(std::span<const Parameter> parameters, uint64_t seed, ThreadPool& pool) const {
  InitializeParameters(context_, shape_.config, parameters, Random(seed).Fork("weights"), pool);
}

void Learner::Accumulate(const Batch& batch, double loss_scale, const BackwardHooks& hooks) {
  if (batch.size() == 0) return;
  const Arena::Scope scope(context_.arena());
  const Objective& objective = *shape_.objective;
  const Context::Multiplying arithmetic(context_, shape_.dtype);
  const ObjectivePass pass = objective.Forward(
      context_, model_, batch, shape_.recompute ? Keep::kBlockInputs : Keep::kEverything);
  const Matrix losses = objective.Backward(context_, pass, loss_scale, hooks);
  for (int64_t row = 0; row < losses.rows; ++row)
    context_.Run(SumOp{.input = losses.Rows(row, 1), .total = totals_.Cols(row, 1)});
}

void Learner::AccumulateLast(const Batch& batch, double loss_scale, std::vector<int32_t> tokens) {
  GradientReducer reducer(context_, model_, optimizer_.sharding(), communicators_.devices,
                          std::move(tokens));
  Accumulate(batch, loss_scale, reducer.Hooks(batch));
  reducer.Finish();
  communicators_.devices.AllReduce(totals_);
}

std::pair<int64_t, int64_t> Learner::FindShare(std::span<const Example> examples) const {
  const int64_t group_size = shape_.objective->group_size();
  const RankInfo& rank_info = shape_.rank_info;
  const auto count_ids = [](std::span<const Example> some) {
    int64_t ids = 0;
    for (const Example& example : some) ids += std::ssize(example.input_ids);
    return ids;
  };
  Require(std::ssize(examples) % group_size == 0, "a step's {} examples do not make groups of {}",
          examples.size(), group_size);
  const int64_t total = count_ids(examples);
  int64_t first = 0;
  int64_t end = 0;
  int64_t before = 0;
  for (int64_t group = 0; group < std::ssize(examples); group += group_size) {
    const int64_t size = count_ids(examples.subspan(group, group_size));
    const int64_t owner = (before + size / 2) * rank_info.ranks / total;
    first += owner < rank_info.rank ? group_size : 0;
    end += owner <= rank_info.rank ? group_size : 0;
    before += size;
  }
  return {first, end};
}

void Learner::ForEachBatch(std::span<const Example> examples, uint64_t dropout_key,
                           const std::function<void(const Batch&)>& use) const {
  Packing packing = shape_.ForTraining(dropout_key);
  const auto teaches = std::bind_front(&Objective::Teaches, shape_.objective);
  std::vector<Example> teaching;
  if (!std::ranges::all_of(examples, teaches)) {
    std::ranges::copy_if(examples, std::back_inserter(teaching), teaches);
    examples = teaching;
  }
  const std::span<const Example> own = OwnShare(examples);
  packing.first_example = own.data() - examples.data();
  packing.Pack(std::ssize(own), [&](int64_t index) { return own[index]; }, use);
}

std::optional<std::string> Learner::Diagnose(std::span<const Example> examples,
                                             uint64_t dropout_key) {
  const double loss_scale = 1 / shape_.objective->Normalizer(examples);
  std::string own;
  communicators_.hosts.RunWithHeartbeat([&] {
    ForEachBatch(examples, dropout_key, [&](const Batch& batch) {
      if (own.empty()) own = FindNonFinite(context_, model_, *shape_.objective, batch, loss_scale);
    });
  });
  for (const std::string& found : communicators_.hosts.AllGatherText(own)) {
    if (!found.empty()) return found;
  }
  return std::nullopt;
}

void Learner::Differentiate(std::span<const Example> examples, double loss_scale,
                            uint64_t dropout_key) {
  context_.Run(FillOp{.output = model_.gradients()});
  context_.Run(FillOp{.output = totals_});
  Batch latest;
  ForEachBatch(examples, dropout_key,
               [&](const Batch& batch) { Accumulate(std::exchange(latest, batch), loss_scale); });
  if (shape_.rank_info.ranks == 1) {
    Accumulate(latest, loss_scale);
  } else {
    AccumulateLast(latest, loss_scale, DistinctTokens(examples, shape_.config.vocab_size));
  }
}

StepResult Learner::Step(std::span<const Example> examples, const UpdateSettings& settings,
                         uint64_t dropout_key) {
  StepResult result;
  for (const Example& example : examples) result.tokens += std::ssize(example.input_ids) - 1;
  const double loss_scale = 1 / shape_.objective->Normalizer(examples);

  Matrix squared_norm;
  try {
    Differentiate(examples, loss_scale, dropout_key);
    squared_norm = optimizer_.Update(context_, settings);
  } catch (...) {
    communicators_.devices.Abort();
    throw;
  }
  const std::vector<double> totals = context_.Download<double>(totals_);
  result.loss = totals[0] * loss_scale;
  result.figures = shape_.objective->Watch(totals);
  result.grad_norm = std::sqrt(context_.Download<double>(squared_norm)[0]);
  return result;
}

void Learner::DryRun() {
  Require(context_.planning(), "a dry run belongs inside Context::Plan");
  const Batch largest = shape_.ForTraining(0).Largest();
  Accumulate(largest, 1);
  if (shape_.rank_info.ranks > 1) {
    AccumulateLast(largest, 1, std::vector<int32_t>(GradientReducer::MostTokens(shape_.config)));
  }
  optimizer_.Update(context_, {});
  FindNonFinite(context_, model_, *shape_.objective, largest, 1);
  ScoreBatch(context_, model_, shape_.ForEvaluation().Largest());
  // Such an objective is also validated, and its reference may be this model's base.
  if (const Objective& objective = *shape_.objective; objective.repeats_prompts()) {
    const Batch batch = shape_.ForObjective().Largest();
    for (const DType dtype : {shape_.dtype, ForValidation(shape_.dtype)}) {
      const Arena::Scope scope(context_.arena());
      const Context::Multiplying arithmetic(context_, dtype);
      objective.Losses(context_, objective.Forward(context_, model_, batch, Keep::kNothing));
    }
  }
  for (const CacheShape& decoder : {shape_.task, shape_.sample, shape_.ForSampling()}) {
    if (decoder.length > 0) Decoder::DryRun(context_, model_, decoder);
  }
}

}  // namespace lapidary
