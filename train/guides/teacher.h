#pragma once

#include <memory>
#include <optional>

#include "evals/model_source.h"
#include "train/guides/guide.h"
#include "train/option_groups.h"

namespace lapidary {

// The model that a run distils, if it has one.
class Teacher {
 public:
  // Collective. Downloads what is missing.
  Teacher(const TeacherOptions& options, ProcessGroup& ranks);

  const std::optional<ModelSource>& source() const { return source_; }
  void AddTo(Json& request) const;
  // Throws unless it can teach this model. It must come before MakeGuide.
  void Meet(const ModelConfig& config, const std::optional<Tokenizer>& tokenizer);
  // Null if there is no teacher.
  std::unique_ptr<Guide> MakeGuide(const GuideInputs& inputs) const;

 private:
  TeacherOptions options_;
  std::optional<ModelSource> source_;
  int64_t shared_ids_ = 0;
};

}  // namespace lapidary
