#pragma once

#include <cstdint>
#include <span>

#include "evals/model_source.h"
#include "train/data/text_codec.h"

// The rows of the embedding and the head that a fine-tune cannot take as its base has them: those
// of new tokens, and under LoRA, which freezes the tables, those that the base never learned.
namespace lapidary {

// The base's, or more if a token would lack a row.
int64_t TunedVocabSize(const ModelSource& source, const TextCodec& codec);

// `lora`, with such rows after any that the source's adapter has. `used_ids` are those of the
// training data.
LoraConfig WithTrainableRows(LoraConfig lora, const ModelSource& source, const TextCodec& codec,
                             std::span<const int32_t> used_ids);

// Gives their first values to new tokens' rows in the tables among `parameters`, and to the
// trainable rows that the source's adapter lacks.
void StartRows(Context& context, std::span<const Parameter> parameters, const LoraConfig& lora,
               const ModelSource& source, const TextCodec& codec);

}  // namespace lapidary
