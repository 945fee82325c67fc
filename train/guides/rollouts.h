#pragma once

#include <memory>
#include <optional>

#include "evals/model_source.h"
#include "train/guides/guide.h"
#include "train/guides/rewards.h"

namespace lapidary {

// For GRPO: each step, the model samples replies to its prompts from the weights that it trains.
// `reference` is as for MakeReference, and is used only with a beta above 0.
std::unique_ptr<Guide> MakeRolloutGuide(const GuideInputs& inputs, const ObjectiveOptions& options,
                                        Rewards rewards, const Tokenizer& tokenizer,
                                        const ChatFormat& format,
                                        const std::optional<ModelSource>& reference);

}  // namespace lapidary
