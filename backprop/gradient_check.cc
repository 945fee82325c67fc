#include "backprop/gradient_check.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "backprop/objectives/classification.h"
#include "backprop/objectives/distillation.h"
#include "backprop/objectives/policy_gradient.h"
#include "backprop/objectives/preference.h"
#include "backprop/weights/initialize.h"
#include "compression/convert.h"
#include "compression/float16.h"
#include "ops/reference/backend.h"

namespace lapidary {
namespace {

// Finite differences take thousands of passes, so their batch is short. A device's batch crosses
// its kernels' tiles.
constexpr std::array<int64_t, 3> kShortDocuments = {11, 1, 4};
constexpr std::array<int64_t, 3> kLongDocuments = {75, 1, 14};

struct Subject {
  const ModelConfig& config;
  const LoraConfig& lora;
  std::optional<DType> base_dtype;
  const Objective& objective;
};

// Exact in bf16, so that every back end computes with the same values.
std::vector<float> RoundedNormals(int64_t count, double mean, double deviation,
                                  const Random& random) {
  std::vector<float> values(count);
  for (int64_t index = 0; index < count; ++index)
    values[index] =
        DecodeBf16(EncodeBf16(static_cast<float>(mean + deviation * random.Normal(index))));
  return values;
}

// Merits of both signs. A reference's losses are near those of a random model, so that no sigmoid
// is saturated.
void AddRandomGuidance(const Subject& subject, const Random& random, Batch& batch) {
  const auto [dtype, cols] = subject.objective.frozen_row();
  const double mean =
      cols == 1 ? std::log(static_cast<double>(subject.config.vocab_size)) + 0.5 : 0;
  for (size_t index = 0; index < batch.guidance.size(); ++index) {
    const int64_t rows = batch.target_offsets[index + 1] - batch.target_offsets[index];
    const std::vector<float> values = RoundedNormals(rows * cols, mean, 1, random.Fork(index));
    const HostMatrix frozen(dtype, rows, cols);
    ConvertOnHost(ViewAs(values, rows, cols), frozen.view());
    batch.guidance[index] = {.merit = (index % 3 == 1 ? -1 : 1) * (0.25 + random.Uniform(index)),
                             .baseline = 0.5,
                             .frozen_rows = {reinterpret_cast<const char*>(frozen.bytes().data()),
                                             frozen.bytes().size()}};
  }
}

// As many groups as there are `lengths`.
Batch BatchOfGroups(const Subject& subject, std::span<const int64_t> lengths, double dropout,
                    const Random& random) {
  std::vector<int64_t> repeated;
  for (int64_t round = 0; round < subject.objective.group_size(); ++round)
    repeated.insert(repeated.end(), lengths.begin(), lengths.end());
  Batch batch = RandomBatch(subject.config.vocab_size, repeated, random.Fork("batch"));
  batch.stream_dropout = dropout;
  AddRandomGuidance(subject, random.Fork("guidance"), batch);
  if (!subject.config.classifier.present()) return batch;
  // Every scored row stands for an example.
  const auto& [kind, labels] = subject.config.classifier;
  batch.answers.clear();
  for (const int32_t target : batch.targets) {
    const auto label = static_cast<float>(target % labels.size());
    std::vector<float>& answer = batch.answers.emplace_back(1, label);
    if (kind == ClassifierKind::kNumber) answer = {static_cast<float>(target % 7) / 4};
    if (kind == ClassifierKind::kSeveralLabels && label > 1) answer.push_back(0);
    if (kind == ClassifierKind::kSeveralLabels && target % 3 == 0) answer.clear();
  }
  return batch;
}

// A random model with the gradient of its summed losses on a batch.
struct Differentiated {
  Differentiated(Context& context, const Subject& subject, const Batch& batch, const Random& random)
      : model(context, subject.config, batch.size(), Model::Mode::kTrainable, subject.lora,
              subject.base_dtype) {
    RandomizeParameters(context, subject.config, model.parameters(), random);
    const Arena::Scope scope(context.arena());
    const ObjectivePass pass = subject.objective.Forward(context, model, batch, Keep::kEverything);
    losses = context.Download<double>(subject.objective.Backward(context, pass, 1).Rows(0, 1));
  }

  Model model;
  std::vector<double> losses;
};

// Calls use(context, differentiated) in an arena of its own whose memory starts as NaN.
template <typename Use>
void Differentiate(Backend& backend, DType dtype, const Subject& subject, const Batch& batch,
                   const Random& random, const Use& use) {
  const int64_t bytes = Context::Plan(backend, dtype, [&](Context& context) {
    context.MultiplyIn(dtype);
    Differentiated(context, subject, batch, random);
  });
  Context context(backend, dtype, bytes);
  context.MultiplyIn(dtype);
  context.PoisonAllocations();
  use(context, Differentiated(context, subject, batch, random));
}

// One small layer of each kind.
std::vector<LayerConfig> MiniatureKinds(std::span<const LayerConfig> layers) {
  std::vector<LayerConfig> kinds;
  for (LayerConfig layer : layers) {
    const int64_t group = std::min<int64_t>(layer.query_heads / layer.kv_heads, 4);
    layer.kv_heads = std::min<int64_t>(layer.kv_heads, 2);
    layer.query_heads = group * layer.kv_heads;
    layer.feed_forward_size = std::min<int64_t>(layer.feed_forward_size, 76);
    // A window of 1 would leave queries and keys with no gradient but rounding.
    if (layer.window > 0) layer.window = std::clamp<int64_t>(layer.window, 2, 5);
    if (std::ranges::find(kinds, layer) == kinds.end()) kinds.push_back(layer);
  }
  return kinds;
}

}  // namespace

double DeviceTolerance(DType dtype) {
  if (dtype == DType::kInt8) return 0.25;
  if (dtype == DType::kInt16) return 1e-2;
  return SizeOf(dtype) == 2 ? 6e-2 : 2e-5;
}

bool AllWithin(std::span<const TensorError> errors, double tolerance) {
  return std::ranges::all_of(errors, [&](const TensorError& at) { return at.error <= tolerance; });
}

double RelativeError(std::span<const double> actual, std::span<const double> expected) {
  constexpr double kFloor = 1e-4;
  double difference = 0;
  double size = 0;
  for (size_t index = 0; index < expected.size(); ++index) {
    difference += std::pow(actual[index] - expected[index], 2);
    size += std::pow(expected[index], 2);
  }
  return std::sqrt(difference) / std::max(std::sqrt(size), kFloor);
}

double FiniteDifferenceError(const std::function<double()>& loss, const Matrix& value,
                             const Matrix& gradient, const Random& random) {
  constexpr int kDirections = 4;
  // With a fourth-order formula, truncation (step^4) and rounding (1e-16 / step) both stay far
  // below the tolerance.
  constexpr double kStep = 2e-5;
  const std::span<double> values(value.Row<double>(0), value.size());
  const std::vector<double> original(values.begin(), values.end());

  std::array<double, kDirections> analytic{};
  std::array<double, kDirections> numeric{};
  std::vector<double> direction(values.size());
  for (int probe = 0; probe < kDirections; ++probe) {
    const Random stream = random.Fork(probe);
    for (size_t index = 0; index < values.size(); ++index) direction[index] = stream.Normal(index);
    const auto loss_at = [&](double steps) {
      for (size_t index = 0; index < values.size(); ++index) {
        values[index] = original[index] + steps * kStep * direction[index];
      }
      return loss();
    };
    numeric[probe] = (8 * (loss_at(1) - loss_at(-1)) - (loss_at(2) - loss_at(-2))) / (12 * kStep);
    analytic[probe] =
        std::inner_product(direction.begin(), direction.end(), gradient.Row<double>(0), 0.0);
  }
  std::ranges::copy(original, values.begin());
  return RelativeError(analytic, numeric);
}

ModelConfig Miniature(ModelConfig config) {
  // None of these is a multiple of a tile.
  config.vocab_size = std::min<int64_t>(config.vocab_size, 131);
  config.width = std::min<int64_t>(config.width, 44);
  // With only a few gates, all may be nearly shut, and the norm after them then magnifies rounding.
  if (config.per_layer_input_size > 0) config.per_layer_input_size = 52;
  // Short queries and keys are often nearly at right angles, and the norm of a head that then reads
  // next to nothing magnifies rounding. Likewise, the gradients of only a few rates may all cancel.
  if (DeltaHeads& heads = config.delta_heads; heads.key_heads > 0) {
    heads = {.key_heads = 6,
             .value_heads = heads.group() > 1 ? 12 : 6,
             .key_size = 124,
             .value_size = 12};
  }
  config.attention_softcap = std::min(config.attention_softcap, 1.5);
  config.final_softcap = std::min(config.final_softcap, 2.5);
  config.bos_id = config.pad_id = -1;
  config.eos_ids.clear();
  config.classifier.labels.resize(std::min<size_t>(config.classifier.labels.size(), 11));

  const std::span<const LayerConfig> layers = config.layers;
  std::vector<LayerConfig> kinds = MiniatureKinds(layers.first(config.first_shared_layer()));
  std::vector<LayerConfig> shared = MiniatureKinds(layers.last(config.kv_shared_layers));
  if (kinds.size() == 1 && layers.size() > 1) kinds.push_back(kinds[0]);
  if (config.kv_shared_layers > 1) shared.push_back(shared[0]);  // A donor gets two borrowers.
  kinds.insert(kinds.end(), shared.begin(), shared.end());
  config.layers = kinds;
  config.kv_shared_layers = std::ssize(shared);
  return config;
}

LoraConfig Miniature(const LoraConfig& lora) {
  const int64_t rank = std::min<int64_t>(lora.rank, 16);
  return {.rank = rank, .alpha = 1.5, .dropout = lora.dropout, .rank_stabilized = true};
}

LoraConfig WithSomeRows(LoraConfig lora, const ModelConfig& config) {
  if (!lora.present()) return lora;
  // Out of order, in several runs, and not the same in both tables.
  const auto last = static_cast<int32_t>(config.vocab_size - 1);
  lora.embedding_rows = {last};
  for (int32_t id = last / 3; id < 2 * last / 3; ++id) lora.embedding_rows.push_back(id);
  lora.head_rows.clear();
  if (config.tied_head || config.classifier.present()) return lora;
  for (const int32_t id : lora.embedding_rows) lora.head_rows.push_back((id + 1) % (last + 1));
  return lora;
}

void RandomizeParameters(Context& context, const ModelConfig& config,
                         std::span<const Parameter> parameters, const Random& random) {
  for (const Parameter& parameter : parameters) {
    const Matrix& value = parameter.value;
    const bool is_norm = parameter.kind == Parameter::Kind::kNorm;
    double gain = is_norm ? NeutralGain(config, parameter) : 1;
    // Such a miniature has over three times the usual branches, through which rounding would grow.
    if (config.kv_shared_layers > 0 && parameter.name.ends_with("post_norm")) gain = 0.4;
    double mean = is_norm ? gain - GainOffset(config, parameter) : 0;
    if (parameter.kind == Parameter::Kind::kScale) mean = 1;
    if (parameter.kind == Parameter::Kind::kRate) mean = -1;  // A state lasts for many tokens.
    const bool is_extra = parameter.is_vector() || parameter.kind == Parameter::Kind::kLoraB;
    const double deviation = is_extra ? 0.25 * gain : 1 / std::sqrt(value.cols);
    const std::vector<float> values =
        RoundedNormals(value.size(), mean, deviation, random.Fork(parameter.name));
    context.Upload(ViewAs(values, value.rows, value.cols), value);
  }
}

std::shared_ptr<const Objective> ObjectiveToCheck(ObjectiveKind kind, const ModelConfig& config) {
  if (kind == ObjectiveKind::kSft) return UsualObjective(config);
  if (kind != ObjectiveKind::kGrpo) return std::make_shared<PreferenceLoss>(kind);
  return std::make_shared<PolicyGradientLoss>(
      PolicyGradientLoss::Settings{.beta = 0.05, .temperature = 0.8, .holds_sampled_scores = true});
}

std::shared_ptr<const Objective> DistillationToCheck(const ModelConfig& config) {
  constexpr int64_t kWidth = 12;
  const int64_t vocabulary = config.vocab_size + 2;
  const auto upload_head = [vocabulary, values = RoundedNormals(vocabulary * kWidth, 0, 0.5,
                                                                Random(0))](Context& context) {
    Head head = {.softcap = 3};
    head.projection.weight.value = context.Allocate(context.dtype(), vocabulary, kWidth);
    context.Upload(ViewAs(values, vocabulary, kWidth), head.projection.weight.value);
    return head;
  };
  return std::make_shared<DistillationLoss>(
      DistillationLoss::Teacher{.head = upload_head,
                                .row = {.dtype = DType::kBF16, .cols = kWidth},
                                .entries = std::max<int64_t>(1, config.vocab_size - 3),
                                .weight = 0.7,
                                .temperature = 2});
}

Batch RandomBatch(int64_t vocab_size, std::span<const int64_t> lengths, const Random& random) {
  Batch batch = {.dropout_key = random.Bits(0)};
  for (const int64_t length : lengths) {
    const Random stream = random.Fork(batch.size());
    Example example;
    for (int64_t index = 0; index <= length; ++index) {
      const auto id = static_cast<int32_t>(stream.Below(vocab_size, index % 7 == 3 ? 0 : index));
      example.input_ids.push_back(id);
      example.labels.push_back(index % 5 == 2 ? kUnscored : id);
    }
    batch.Append(example);
  }
  return batch;
}

std::vector<TensorError> CheckAgainstFiniteDifferences(const ModelConfig& config,
                                                       Backend& reference, uint64_t seed,
                                                       const LoraConfig& lora, double dropout,
                                                       const Objective& objective) {
  const Random random(seed);
  const Subject subject = {.config = config, .lora = lora, .objective = objective};
  const Batch batch = BatchOfGroups(subject, kShortDocuments, dropout, random);
  std::vector<TensorError> errors;
  const auto check = [&](Context& context, const Differentiated& result) {
    // What is prepared has no gradient, so it must not move with the parameters.
    ObjectivePass pass = {.model = result.model,
                          .batch = batch,
                          .prepared = objective.Prepare(context, result.model, batch)};
    const auto loss = [&] {
      const Arena::Scope scope(context.arena());
      pass.trunk = result.model.Forward(context, batch, Keep::kNothing);
      const auto losses = context.Download<double>(objective.Losses(context, pass).Rows(0, 1));
      return std::accumulate(losses.begin(), losses.end(), 0.0);
    };
    for (const Parameter& parameter : result.model.parameters()) {
      if (!parameter.learns()) continue;
      const Random directions = random.Fork("directions").Fork(parameter.name);
      errors.push_back(
          {.name = parameter.name,
           .error = FiniteDifferenceError(loss, parameter.value, parameter.gradient, directions)});
    }
  };
  Differentiate(reference, DType::kF64, subject, batch, random, check);
  return errors;
}

std::vector<TensorError> CheckAgainstReference(const ModelConfig& config, Backend& device,
                                               DType dtype, uint64_t seed, const LoraConfig& lora,
                                               double dropout, std::optional<DType> base_dtype,
                                               const Objective& objective) {
  const Random random(seed);
  const Subject subject = {
      .config = config, .lora = lora, .base_dtype = base_dtype, .objective = objective};
  const Batch batch = BatchOfGroups(subject, kLongDocuments, dropout, random);
  using Tensors = std::vector<std::pair<std::string, std::vector<double>>>;
  const auto compute = [&](Backend& backend, DType type) {
    Tensors tensors;
    const auto download = [&](Context& context, const Differentiated& result) {
      tensors.emplace_back("losses", result.losses);
      for (const Parameter& parameter : result.model.parameters()) {
        if (!parameter.learns()) continue;
        tensors.emplace_back(parameter.name, context.Download<double>(parameter.gradient));
      }
    };
    Differentiate(backend, type, subject, batch, random, download);
    return tensors;
  };
  const Tensors expected = compute(*MakeReferenceBackend(), DType::kF64);
  const Tensors actual = compute(device, dtype);
  std::vector<TensorError> errors;
  errors.reserve(expected.size());
  for (size_t index = 0; index < expected.size(); ++index) {
    errors.push_back({.name = expected[index].first,
                      .error = RelativeError(actual[index].second, expected[index].second)});
  }
  return errors;
}

}  // namespace lapidary
