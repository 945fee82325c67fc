#pragma once

#include <cstdint>

#include "train/step/learner.h"

namespace lapidary {

// Gives a new model random weights. In a Gemma 3 that has room for it, two of the first layers'
// heads then start as a circuit that copies: where the text has had "A B" and now has "A", they
// predict "B". Left to itself, a small model spends most of a short run on finding that circuit.
// They are ordinary weights, which training is free to change.
void SetStartingWeights(Learner& learner, uint64_t seed, ThreadPool& pool);

}  // namespace lapidary
