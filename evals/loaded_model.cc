#include "evals/loaded_model.h"

#include "util/error.h"

namespace lapidary {
namespace {

int64_t PlanBytes(Backend& backend, DType dtype, const ModelSource& source,
                  const LoadedModel::Job& job) {
  int64_t weights = 0;
  const int64_t bytes = Context::Plan(backend, dtype, [&](Context& context) {
    const Model model(context, source.config, job.max_positions, Model::Mode::kFrozen, source.lora,
                      source.base_dtype);
    weights = context.arena().used();
    job.rehearse(context, model);
  });
  const int64_t available = backend.AvailableMemory();
  Require(bytes <= available, "this needs {} of memory, {} of it for the model, but {} is free: {}",
          FormatBytes(bytes), FormatBytes(weights), FormatBytes(available), job.remedy);
  return bytes;
}

}  // namespace

LoadedModel::LoadedModel(Backend& backend, DType dtype, const ModelSource& source, const Job& job)
    : context(backend, dtype, PlanBytes(backend, dtype, source, job)),
      model(context, source.config, job.max_positions, Model::Mode::kFrozen, source.lora,
            source.base_dtype) {
  source.Load(context, model);
}

LoadedDecoder::LoadedDecoder(Backend& backend, DType dtype, const ModelSource& source,
                             const CacheShape& shape)
    : LoadedModel(
          backend, dtype, source,
          {.max_positions = shape.length,
           .rehearse = [&](Context& planning,
                           const Model& planned) { Decoder::Rehearse(planning, planned, shape); },
           .remedy = shape.sequences > 1
                         ? "lower --batch-size, or use --kv-dtype int8 or --base-dtype q8_0"
                         : "ask for fewer tokens, or use --kv-dtype int8 or --base-dtype q8_0"}),
      decoder(context, model, shape) {}

}  // namespace lapidary
