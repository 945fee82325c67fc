#pragma once

#include <memory>
#include <optional>

#include "evals/run_facts.h"
#include "train/data/text_codec.h"
#include "train/guides/teacher.h"
#include "train/options.h"

namespace lapidary {

// How the data is read for an objective. If none is named, the data decides.
std::optional<Replies> RepliesFor(std::optional<ObjectiveKind> kind, const DataOptions& data);
std::optional<Replies> RepliesFor(const FinetuneOptions& options);

// What a fine-tune learns from, as its options and its data decide. Its methods are called in the
// order that they stand in.
class ChosenObjective {
 public:
  // Collective. Throws if the options do not suit the objective. `source` is the model as it
  // starts, with `lora` as the run's adapters. The options and the corpus must outlive this.
  ChosenObjective(const FinetuneOptions& options, const Corpus& corpus, const ModelSource& source,
                  const LoraConfig& lora, ProcessGroup& ranks);

  ObjectiveKind kind() const { return kind_; }
  void AddTo(Json& request) const;
  void AddTo(RunFacts& facts) const;
  // Throws unless the teacher and the reference suit the model.
  void Meet(const ModelConfig& config, const TextCodec& codec);
  // Null for plain fine-tuning.
  std::unique_ptr<Guide> MakeGuide(const GuideInputs& inputs, const TextCodec& codec) const;

 private:
  bool has_reference() const;
  void CheckOptions() const;

  const FinetuneOptions& options_;
  const Corpus& corpus_;
  ObjectiveKind kind_;
  Teacher teacher_;
  std::optional<ModelSource> reference_;  // Unless that is the model less its new adapters.
};

}  // namespace lapidary
