#include "train/run/classifier_run.h"

#include <algorithm>
#include <vector>

#include "backprop/formats/hf_config.h"
#include "backprop/formats/hf_names.h"
#include "backprop/formats/hf_weights.h"
#include "backprop/formats/peft.h"
#include "backprop/objectives/classification.h"
#include "evals/tasks/classifier_answers.h"
#include "util/integer.h"
#include "util/job.h"
#include "util/log.h"

namespace lapidary {
namespace {

// Those from `first` up to `end`, of the examples that are every so many in `data`.
struct Classified {
  Classified(const Learner& learner, const Dataset& data, int64_t stride, int64_t first,
             int64_t end)
      : classifier(learner.shape().config.classifier) {
    for (int64_t index = first; index < end; ++index) examples.push_back(data.At(index * stride));
    logits = ClassifierLogits(
        learner.context(), learner.model(), end - first,
        [&](int64_t index) { return examples[index]; }, learner.shape().ForEvaluation());
  }

  std::span<double> LogitsOf(size_t index) {
    return std::span(logits).subspan(index * classifier.labels.size(), classifier.labels.size());
  }

  Json Judge(size_t index, std::string_view text) {
    std::vector<std::string> right;
    for (const float label : examples[index].answer)
      right.push_back(classifier.labels[static_cast<size_t>(label)]);
    return JudgeLabels(classifier, text, right, Decide(classifier, LogitsOf(index)));
  }

  double CalibrationError() {
    Answers answers = {.kind = KindOfAnswers(classifier)};
    for (size_t index = 0; index < examples.size(); ++index)
      answers.predictions.push_back(Judge(index, ""));
    return ScoreAnswers(answers, 0).shares.at("calibration_error");
  }

  const ClassifierConfig& classifier;
  std::vector<Example> examples;
  std::vector<double> logits;
};

}  // namespace

void CheckClassifierOptions(const FinetuneOptions& options, const ModelSource& source) {
  if (options.data.label_column.empty()) {
    Require<UsageError>(!source.config.classifier.present(),
                        "--model is a classifier, so its data needs --label-column");
    return;
  }
  Require<UsageError>(options.add_tokens.empty() && !options.chat_template.is_given() &&
                          !options.data.score_prompts && options.task.paths.empty(),
                      "a classifier reads plain text, and is measured on its validation data: "
                      "leave out --add-tokens, --chat-template, --score-prompts and --task-data");
  Require<UsageError>(!source.lora.has_rows(),
                      "--model is an adapter with rows for some tokens: merge it first with "
                      "lapidary export");
  Require<UsageError>(source.config.family == Family::kGemma4 ||
                          !IsMultimodal(source.base.folder) || options.lora.rank.value_or(0) == 0,
                      "transformers cannot load a classifier's adapter onto a multimodal model: "
                      "make a text model of it first with lapidary export");
}

ModelConfig AsClassifier(ModelConfig config, const ClassifierConfig& classifier,
                         const Tokenizer& tokenizer) {
  config.classifier = classifier;
  // In a padded batch, transformers finds each text's last token by this id.
  config.pad_id = tokenizer.pad_id() >= 0 ? tokenizer.pad_id() : tokenizer.eos_id();
  return config;
}

double ScoreRateScale(const LoraConfig& lora, const LabelSet& labels) {
  if (!labels.classifier().present()) return 1;
  // The head is new, so it learns as fast as an adapter. For a number, it must grow to that size.
  constexpr double kAdapterRateScale = 10;
  return (lora.present() ? 1 : kAdapterRateScale) * labels.magnitude();
}

void StartClassifierHead(Context& context, const Parameter& score,
                         const ClassifierConfig& classifier, const ModelSource& source) {
  if (source.config.classifier != classifier) {
    if (source.config.classifier.present())
      Log("the data's labels are not those of --model, so the classifier gets a new head");
    context.Run(FillOp{.output = score.value});
    return;
  }
  StoredTensors stored;
  if (source.adapter.empty()) {
    stored = OpenHfWeights(source.base_config, source.base.folder);
  } else {
    stored.AddFile(source.adapter / kAdapterWeightsFile, kPeftPrefix);
  }
  const auto name_of = [&](const Parameter& parameter) {
    return HfTensorName(source.config, parameter.name);
  };
  std::erase_if(stored.tensors(), [&](const auto& named) { return named.first != name_of(score); });
  stored.Upload(context, {&score, 1}, name_of, Format("--model"), "its list of labels");
}

std::optional<Examiner> ClassifierExaminer(const ClassifierConfig& classifier,
                                           const Dataset& held_out, int64_t stride,
                                           const Tokenizer& tokenizer) {
  if (classifier.kind == ClassifierKind::kNumber || held_out.size() < stride) return std::nullopt;
  Examiner examiner = {
      .kind = KindOfAnswers(classifier), .questions = held_out.size() / stride, .validates = true};
  examiner.ask = [&held_out, stride, tokenizer](const Learner& learner, int64_t first, int64_t end,
                                                const PredictionSink& sink) {
    constexpr int64_t kExamplesAtOnce = 256;
    for (; first < end && !StopRequested(); first += kExamplesAtOnce) {
      Classified some(learner, held_out, stride, first, std::min(first + kExamplesAtOnce, end));
      for (size_t index = 0; index < some.examples.size(); ++index) {
        const auto& [ids, labels, answer, guidance] = some.examples[index];
        const std::string text = tokenizer.Decode(std::span(ids).first(ids.size() - 1));
        Json prediction = some.Judge(index, text);
        prediction.erase("confidence");  // It is calibrated only at the end.
        prediction["loss"] =
            DifferentiateAnswer(some.classifier.kind, answer, some.LogitsOf(index));
        sink(std::move(prediction));
      }
    }
  };
  return examiner;
}

void Calibrate(const Learner& learner, const Dataset& held_out, Parameter& score) {
  constexpr int64_t kEnoughExamples = 2048;
  if (learner.shape().config.classifier.kind == ClassifierKind::kNumber) return;
  if (held_out.size() == 0) {
    Log("no data is held out, so the classifier's confidence is not calibrated");
    return;
  }
  const int64_t stride = DivideRoundingUp(held_out.size(), kEnoughExamples);
  Classified sample(learner, held_out, stride, 0, held_out.size() / stride);
  std::vector<std::vector<float>> answers;
  answers.reserve(sample.examples.size());
  for (const Example& example : sample.examples) answers.push_back(example.answer);
  const double factor = FitCalibration(sample.classifier, sample.logits, answers);
  const double error_before = sample.CalibrationError();
  for (double& logit : sample.logits) logit *= factor;
  Log("confidence is calibrated on {} examples: the logits are scaled by {:.3g}, and the "
      "calibration error goes from {:.4f} to {:.4f}",
      answers.size(), factor, error_before, sample.CalibrationError());

  const Matrix scaled = learner.context().AllocateLike(score.value);
  learner.context().Run(ConvertOp{.input = score.value, .output = scaled, .scale = factor});
  score.value = scaled;
}

}  // namespace lapidary
