#include "evals/loaded_model.h"

#include <algorithm>

#include "backprop/formats/hf_weights.h"
#include "util/error.h"
#include "util/log.h"

namespace lapidary {
namespace {

Model FrozenModel(Context& context, const ModelSource& source, int64_t max_positions) {
  if (source.loaded) return source.loaded->model.WithPositions(context, max_positions);
  return {context,     source.config,     max_positions,         Model::Mode::kFrozen,
          source.lora, source.base_dtype, source.per_layer_table};
}

int64_t PlanBytes(Backend& backend, DType dtype, const ModelSource& source,
                  const LoadedModel::Job& job) {
  int64_t weights = 0;
  const int64_t bytes = Context::Plan(backend, dtype, [&](Context& context) {
    context.MultiplyIn(dtype);
    const Model model = FrozenModel(context, source, job.max_positions);
    weights = context.arena().used();
    job.dry_run(context, model);
  });
  const int64_t available = backend.AvailableMemory();
  Require(bytes <= available, "this needs {} of memory, {} of it for the model, but {} is free: {}",
          FormatBytes(bytes), FormatBytes(weights), FormatBytes(available), job.remedy);
  return bytes;
}

}  // namespace

LoadedModel::LoadedModel(Backend& backend, DType dtype, const ModelSource& source, const Job& job)
    : context(backend, dtype, PlanBytes(backend, dtype, source, job)),
      model(FrozenModel(context, source, job.max_positions)) {
  if (!source.loaded) source.Load(context, model);
  context.MultiplyIn(dtype);
  constexpr int64_t kHarmlessExcess = 32;
  const int64_t known = source.config.max_positions;
  if (job.max_positions > known + std::max(kHarmlessExcess, known / 4)) {
    Log("this may take {} tokens at once, but the model was trained on at most {}, and does badly "
        "far past that",
        job.max_positions, known);
  }
}

void KeepLoaded(Backend& backend, DType dtype, ModelSource& source) {
  if (source.loaded) return;
  source.loaded = std::make_shared<LoadedModel>(
      backend, dtype, source,
      LoadedModel::Job{.max_positions = 1,
                       .dry_run = [](Context& /*context*/, const Model& /*model*/) {},
                       .remedy = Format("use --base-dtype q8_0 or q4_0")});
}

LoadedDecoder::LoadedDecoder(Backend& backend, DType dtype, const ModelSource& source,
                             const CacheShape& shape)
    : LoadedModel(
          backend, dtype, source,
          {.max_positions = shape.length,
           .dry_run = [&](Context& planning,
                          const Model& planned) { Decoder::DryRun(planning, planned, shape); },
           .remedy =
               shape.sequences > 1
                   ? Format("lower --batch-size, or use --kv-dtype q8_0 or --base-dtype q8_0")
                   : Format("ask for fewer tokens, or use --kv-dtype q8_0 or --base-dtype q8_0")}),
      decoder(context, model, shape) {}

DType DecodingDType(DType preferred, const ModelSource& source) {
  if (Stored(preferred) != DType::kF32 || source.base_dtype) return preferred;
  StoredTensors stored = OpenHfWeights(source.base_config, source.base.folder);
  const bool is_bf16 = std::ranges::all_of(stored.tensors(), [](const auto& named) {
    const Matrix& matrix = named.second.matrix;
    return matrix.dtype == DType::kBF16 || matrix.rows == 1;
  });
  return is_bf16 ? DType::kBF16 : preferred;
}

}  // namespace lapidary
