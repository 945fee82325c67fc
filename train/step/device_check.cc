#include "train/step/device_check.h"

#include <algorithm>
#include <map>
#include <vector>

#include "backprop/gradient_check.h"
#include "backprop/objectives/classification.h"
#include "ops/reference/backend.h"
#include "train/step/shape_check.h"
#include "util/error.h"

namespace lapidary {
namespace {

// Odd sizes take the kernels' general paths,
ModelConfig OddMiniature(const ModelConfig& config) {
  ModelConfig odd = Miniature(config);
  // Sharp scores magnify rounding.
  odd.query_scalar =
      static_cast<double>(std::ranges::max(odd.layers, {}, &LayerConfig::head_size).head_size);
  return odd;
}

// and round ones their fast paths.
ModelConfig RoundMiniature(const ModelConfig& config) {
  ModelConfig round = OddMiniature(config);
  round.vocab_size = 256;
  round.width = 64;
  if (round.per_layer_input_size > 0) round.per_layer_input_size = 64;
  round.delta_heads.key_size = 128;
  round.delta_heads.value_size = 16;
  for (LayerConfig& layer : round.layers) {
    layer.window *= 8;
    layer.feed_forward_size = 128;
  }
  return round;
}

// Each trained parameter's change in two updates from random gradients: first that of its master
// weights, and then that of the copy which the model computes with.
std::vector<std::pair<std::string, std::vector<double>>> TwoUpdates(Backend& backend, DType dtype,
                                                                    const StepShape& shape) {
  const ModelConfig config = RoundMiniature(shape.config);
  std::vector<std::pair<std::string, std::vector<double>>> changes;
  const auto update = [&](Context& context) {
    context.PoisonAllocations();
    const Model model(context, config, 1, Model::Mode::kTrainable, Miniature(shape.lora));
    const Optimizer optimizer(context, model, shape.optimizer, {}, ProcessGroup::Alone());
    std::vector<Parameter> gradients;
    optimizer.Assign(context, [&](std::span<const Parameter> trained) {
      RandomizeParameters(context, config, trained, Random(0));
      gradients.assign(trained.begin(), trained.end());
    });
    std::map<std::string, std::vector<double>> before;
    for (const Parameter& parameter : model.parameters()) {
      if (parameter.gradient.present())
        before[parameter.name] = context.Download<double>(parameter.value);
    }
    for (Parameter& parameter : gradients) parameter.value = parameter.gradient;
    for (const uint64_t step : {1, 2}) {
      RandomizeParameters(context, config, gradients, Random(step));
      // So large that even the rounded copy shows it well.
      optimizer.Update(context, {.learning_rate = 1, .weight_decay = 0.1, .max_norm = 30});
    }
    changes.clear();
    for (const std::vector<Parameter>& parameters :
         {optimizer.Masters(context), model.parameters()}) {
      for (const Parameter& parameter : parameters) {
        if (!parameter.gradient.present()) continue;
        std::vector<double> values = context.Download<double>(parameter.value);
        std::ranges::transform(values, before.at(parameter.name), values.begin(), std::minus());
        changes.emplace_back(parameter.name, std::move(values));
      }
    }
  };
  Context context(backend, dtype, Context::Plan(backend, dtype, update));
  update(context);
  return changes;
}

std::optional<std::string> FindWrongUpdate(Backend& device, const StepShape& shape) {
  // Muon magnifies the rounding of small singular values, and 8-bit moments may round either way.
  const bool is_exact = SizeOf(shape.dtype) > 2 && shape.optimizer.bits != 8;
  const double tolerance = is_exact ? 1e-3 : 0.15;
  const auto expected = TwoUpdates(*MakeReferenceBackend(), DType::kF64, shape);
  const auto actual = TwoUpdates(device, shape.dtype, shape);
  for (size_t index = 0; index < expected.size(); ++index) {
    if (!(RelativeError(actual[index].second, expected[index].second) <= tolerance))
      return Format("the optimizer's update of {}", expected[index].first);
  }
  return std::nullopt;
}

// As a step does, each rank sums its part of a buffer and sends that to the others.
std::optional<std::string> FindWrongSum(Backend& device, const Communicators& communicators) {
  constexpr int64_t kPartElements = 1 << 16;
  constexpr int64_t kPeriod = 251;
  const RankInfo own = communicators.hosts.rank_info();
  if (own.ranks == 1) return std::nullopt;
  // Each rank has a multiple of a pattern, so small that sums are exact in fp32.
  const auto factor_of = [](int rank) { return rank % 8 + 1; };
  int sum_of_factors = 0;
  for (int rank = 0; rank < own.ranks; ++rank) sum_of_factors += factor_of(rank);
  const auto pattern = [&](int factor) {
    std::vector<float> values(own.ranks * kPartElements);
    for (int64_t at = 0; at < std::ssize(values); ++at)
      values[at] = static_cast<float>(factor * (at % kPeriod));
    return values;
  };
  Context context(device, DType::kF32,
                  BytesOf(DType::kF32, own.ranks * kPartElements) + Arena::kAlignment);
  const Matrix buffer = context.Upload(pattern(factor_of(own.rank)));
  const Matrix scalar = context.Upload(std::vector<double>(1, factor_of(own.rank)));
  std::vector<Shard> shards;
  shards.reserve(own.ranks);
  for (int owner = 0; owner < own.ranks; ++owner)
    shards.push_back({.matrix = buffer.Cols(owner * kPartElements, kPartElements), .owner = owner});
  Communicator& devices = communicators.devices;
  devices.Reduce(shards);
  devices.AllReduce(scalar);
  devices.Wait();
  devices.Broadcast(shards);
  devices.Wait();
  if (context.Download<float>(buffer) == pattern(sum_of_factors) &&
      context.Download<double>(scalar)[0] == sum_of_factors) {
    return std::nullopt;
  }
  return "a sum across ranks";
}

}  // namespace

void RequireAgreementWithCpu(const ModelConfig& config, const LoraConfig& lora, Backend& device,
                             DType dtype, std::optional<DType> base_dtype) {
  const ModelConfig round = RoundMiniature(config);
  const double tolerance = DeviceTolerance(dtype);
  for (const ModelConfig& model : {round, OddMiniature(config)}) {
    const LoraConfig adapters =
        lora.has_rows() ? WithSomeRows(Miniature(lora), model) : Miniature(lora);
    for (const auto& [name, error] : CheckAgainstReference(
             model, device, dtype, 0, adapters, 0, model == round ? base_dtype : std::nullopt,
             *UsualObjective(model))) {
      Require(error <= tolerance,
              "{} computes a small test model wrongly: {} differs from the CPU's by {:.1e}, where "
              "{:g} is allowed. Train with --device cpu, and see lapidary gradcheck --device cuda",
              device.Traits().description, name, error, tolerance);
    }
  }
}

void RequireSoundStep(Backend& device, const StepShape& shape, const Communicators& communicators) {
  std::optional<std::string> wrong = FindWrongSum(device, communicators);
  communicators.hosts.RunWithHeartbeat([&] {
    if (!wrong) wrong = FindWrongUpdate(device, shape);
    if (!wrong) wrong = FindWrongRealShape(device, shape);
  });
  const std::string own =
      wrong ? Format("{} gets {} wrong", device.Traits().description, *wrong) : "";
  for (const std::string& fault : communicators.hosts.AllGatherText(own)) {
    Require(fault.empty(),
            "{} in the check before training. Update its driver and libraries, or train with "
            "--device cpu",
            fault);
  }
}

}  // namespace lapidary
