#pragma once

#include "backprop/model.h"

// Both need a context that computes in a wide type, in which an adapter's small changes are not
// rounded away.
namespace lapidary {

// Makes the model compute as its base parameters alone do: each B becomes zero, and each trainable
// row a copy of its table's.
void ClearAdapters(Context& context, const Model& model, const LoraConfig& lora);

// Adds scale B A to each adapted weight, writes the trainable rows into their tables, and clears
// the adapters: the model computes as it did, and its base parameters alone now do too.
void MergeAdapters(Context& context, const Model& model, const LoraConfig& lora);

}  // namespace lapidary
