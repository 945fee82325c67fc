#pragma once

#include "train/run/training_run.h"

namespace lapidary {

// Trains a model from scratch into options.out, or resumes the same run there.
RunResult Pretrain(Backend& backend, ThreadPool& pool, const TrainOptions& given,
                   const Communicators& communicators = {},
                   const CommandClock& clock = StartClock());

}  // namespace lapidary
