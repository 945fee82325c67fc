#pragma once

#include "train/run/training_run.h"

namespace lapidary {

// `existing` is the adapter that training goes on with, if any.
LoraConfig ResolveLora(const LoraOptions& options, Family family, const LoraConfig& existing = {});

// Trains a pretrained model, or adapters on it, into options.out, or resumes the same run there.
RunResult Finetune(Backend& backend, ThreadPool& pool, const FinetuneOptions& options,
                   const Communicators& communicators = {},
                   const CommandClock& clock = StartClock());

}  // namespace lapidary
