#pragma once

#include "evals/model_source.h"
#include "train/data/dataset.h"
#include "train/options.h"
#include "train/run/examination.h"

// What fine-tuning does only for a classifier.
namespace lapidary {

// Throws unless the options, with or without --label-column, suit each other and the model.
void CheckClassifierOptions(const FinetuneOptions& options, const ModelSource& source);

ModelConfig AsClassifier(ModelConfig config, const ClassifierConfig& classifier,
                         const Tokenizer& tokenizer);

// The rate of a classifier's head, if there is one, over that of the other weights.
double ScoreRateScale(const LoraConfig& lora, const LabelSet& labels);

// With the source's, if that has the same labels, and otherwise with zeros.
void StartClassifierHead(Context& context, const Parameter& score,
                         const ClassifierConfig& classifier, const ModelSource& source);

// Measures a classifier on one in `stride` of the held-out examples, which must outlive it. A
// number has only its loss.
std::optional<Examiner> ClassifierExaminer(const ClassifierConfig& classifier,
                                           const Dataset& held_out, int64_t stride,
                                           const Tokenizer& tokenizer);

// Points `score` at a scaled copy in the arena, whose confidence fits the held-out examples.
void Calibrate(const Learner& learner, const Dataset& held_out, Parameter& score);

}  // namespace lapidary
