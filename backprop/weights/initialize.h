#pragma once

#include <span>

#include "backprop/config.h"
#include "backprop/weights/parameter.h"
#include "ops/context.h"
#include "util/random.h"
#include "util/thread_pool.h"

namespace lapidary {

// The gain at which a norm leaves what follows it of size 1. That is 1, except before attention
// that does not divide its scores by the root of the head's size.
double NeutralGain(const ModelConfig& config, const Parameter& norm);

// What is added to a norm's weight to make its gain.
double GainOffset(const ModelConfig& config, const Parameter& norm);

// Gives the parameters their values before any training. Each element depends only on
// `random`, the parameter's name and its index, so every device and thread count starts alike.
void InitializeParameters(Context& context, const ModelConfig& config,
                          std::span<const Parameter> parameters, const Random& random,
                          ThreadPool& pool);

}  // namespace lapidary
