#include "train/guides/teacher.h"

#include "backprop/objectives/distillation.h"
#include "train/guides/kept_rows.h"
#include "util/error.h"
#include "util/io/file_system.h"

namespace lapidary {
namespace {

int64_t BytesOfTeacherRows(const GuideInputs& inputs, const ModelSource& teacher) {
  return BytesOf(Stored(inputs.dtype), inputs.train.scored_tokens() * teacher.config.width);
}

// Collective. It is settled at the first start, since it decides the batches that the teacher sees.
bool HasRoomForRows(const GuideInputs& inputs, int64_t bytes) {
  constexpr const char* kKey = "keeps_teacher_rows";
  if (!inputs.findings.contains(kKey)) {
    const int64_t free = inputs.ranks.AllGather(FileSystem::Current().FreeBytes(inputs.cache))[0];
    inputs.findings[kKey] = free < 0 || bytes < free / 2;
  }
  return inputs.findings[kKey];
}

class DistillationGuide final : public Guide {
 public:
  DistillationGuide(const GuideInputs& inputs, const ModelSource& source,
                    const TeacherOptions& options, int64_t shared_ids)
      : teacher_(inputs.backend, inputs.dtype, source, inputs.longest(), std::nullopt),
        settings_{.head = [this](Context& /*context*/) { return teacher_.model().head(); },
                  .row = {.dtype = Stored(inputs.dtype), .cols = source.config.width},
                  .entries = shared_ids},
        bytes_(BytesOfTeacherRows(inputs, source)),
        keeps_rows_(HasRoomForRows(inputs, bytes_)),
        rows_(
            inputs, "teacher",
            [this](const Learner& /*learner*/, DType arithmetic, std::span<Example> examples) {
              teacher_.Attach(arithmetic, examples);
            },
            [this, &data = inputs.train](int64_t step, Batching batching) {
              batching.keeps_cuts = keeps_rows_;
              return data.Step(step, batching);
            },
            keeps_rows_) {
    settings_.weight = options.weight.value_or(settings_.weight);
    settings_.temperature = options.temperature.value_or(settings_.temperature);
  }

  std::string Describe() const override {
    return Format("distillation from {} parameters, with weight {:g} and temperature {:g}; {}",
                  FormatCount(Model::CountParameters(teacher_.model().config())), settings_.weight,
                  settings_.temperature,
                  keeps_rows_
                      ? Format("later epochs reuse its work, from {} on disk", FormatBytes(bytes_))
                      : Format("it runs in every epoch, as the disk has no room for {}",
                               FormatBytes(bytes_)));
  }
  void Shape(StepShape& shape) const override {
    shape.objective = std::make_shared<DistillationLoss>(settings_);
  }
  bool validates() const override { return false; }
  Lesson Prepare(const Learner& learner, int64_t step, int64_t steps,
                 const Batching& batching) override {
    return {.examples = rows_.Prepare(learner, step, steps, batching)};
  }

 private:
  FrozenModel teacher_;
  DistillationLoss::Teacher settings_;
  int64_t bytes_;
  bool keeps_rows_;
  KeptRows rows_;
};

}  // namespace

Teacher::Teacher(const TeacherOptions& options, ProcessGroup& ranks) : options_(options) {
  Require<UsageError>(options.model || (!options.weight && !options.temperature && !options.dtype),
                      "the other options of distillation need --teacher");
  if (options.model)
    ranks.MainRankFirst([&] { source_ = ModelSource::Find(*options.model, options.dtype); });
}

void Teacher::AddTo(Json& request) const {
  if (source_) request["--teacher"] = {{"fingerprint", source_->Fingerprint()}};
}

void Teacher::Meet(const ModelConfig& config, const std::optional<Tokenizer>& tokenizer) {
  if (source_) shared_ids_ = CountSharedIds(config, tokenizer, *source_, "--teacher");
}

std::unique_ptr<Guide> Teacher::MakeGuide(const GuideInputs& inputs) const {
  if (!source_) return nullptr;
  inputs.train.tokens().RequireIdsBelow(source_->config.vocab_size, "teacher");
  return std::make_unique<DistillationGuide>(inputs, *source_, options_, shared_ids_);
}

}  // namespace lapidary
