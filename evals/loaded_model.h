#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "evals/decoder.h"
#include "evals/model_source.h"

namespace lapidary {

// A frozen model on a device, in an arena with room for one job. If the source is loaded
// already, the arena has only that room, and the source must outlive this.
struct LoadedModel {
  struct Job {
    int64_t max_positions = 0;
    // Does the job's most demanding part. It is called once, to plan memory.
    std::function<void(Context&, const Model&)> dry_run;
    // Ends the message if the job does not fit.
    std::string_view remedy;
  };

  LoadedModel(Backend& backend, DType dtype, const ModelSource& source, const Job& job);

  Context context;
  Model model;
};

// Loads the weights as `source.loaded`, for any number of jobs on this back end and in this type.
void KeepLoaded(Backend& backend, DType dtype, ModelSource& source);

// The same, for any use of a decoder.
struct LoadedDecoder : LoadedModel {
  LoadedDecoder(Backend& backend, DType dtype, const ModelSource& source, const CacheShape& shape);

  Decoder decoder;
};

// The type in which to generate if the user names none. Decoding is bound by reading the weights,
// so those stored as bf16 stay so, even where the hardware would rather multiply fp32.
DType DecodingDType(DType preferred, const ModelSource& source);

}  // namespace lapidary
