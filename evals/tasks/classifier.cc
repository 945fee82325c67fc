#include "evals/tasks/classifier.h"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <utility>

#include "backprop/objectives/classification.h"
#include "evals/generation/continuation.h"
#include "util/io/file.h"
#include "util/io/json.h"
#include "util/job.h"
#include "util/log.h"
#include "util/utf8.h"

namespace lapidary {
namespace {

std::vector<double> LogitsOfBatch(Context& context, const Model& model, const Batch& batch) {
  const Arena::Scope scope(context.arena());
  return model.classifier().Forward(context,
                                    model.Forward(context, batch, Keep::kNothing).hidden());
}

// Of a tokenizer.json that has been loaded, and so is valid. Parsing all of it would take longer
// than classifying a few rows.
Json ReadPostProcessor(const std::filesystem::path& path) {
  constexpr std::string_view kKey = R"("post_processor")";
  const MappedFile file(path);
  const std::string_view text = file.text();
  Json processor = Json::object();
  for (size_t at = 0; (at = text.find(kKey, at)) != std::string_view::npos;) {
    at = text.find_first_not_of(": \t\r\n", at + kKey.size());
    if (text.at(at) != '{') continue;  // It is null, or the name is that of a token.
    std::ifstream(path).seekg(static_cast<std::streamoff>(at)) >> processor;
    break;
  }
  return processor;
}

}  // namespace

void RequireTextEndsInput(const std::filesystem::path& tokenizer_folder, int32_t pad_id) {
  const std::filesystem::path path = tokenizer_folder / "tokenizer.json";
  const Json processor = ReadPostProcessor(path);
  for (const Json& step : processor.value("processors", Json::array({processor}))) {
    bool follows_text = false;
    for (const Json& piece : step.value("single", Json::array())) {
      if (!std::exchange(follows_text, follows_text || piece.contains("Sequence"))) continue;
      const std::string name = piece.value("/SpecialToken/id"_json_pointer, "");
      const Json ids = step.value("/special_tokens"_json_pointer / name / "ids", Json());
      Require(ids == Json::array({pad_id}),
              "{}: the post_processor puts {} after each text, so transformers would classify by "
              "that token, whereas lapidary reads the text's last. Take it out of the "
              "post_processor, unless the classifier was trained in transformers and so needs it",
              path.string(), QuoteName(name));
    }
  }
}

std::vector<int32_t> EncodeToClassify(const Tokenizer& tokenizer, std::string_view text,
                                      bool parse_special) {
  return EncodeOpening(tokenizer, Trimmed(text), parse_special);
}

std::vector<double> ClassifierLogits(Context& context, const Model& model, int64_t count,
                                     const std::function<Example(int64_t)>& example_at,
                                     const Packing& packing) {
  std::vector<double> logits;
  packing.Pack(count, example_at, [&](const Batch& batch) {
    std::ranges::copy(LogitsOfBatch(context, model, batch), std::back_inserter(logits));
  });
  Require(std::ranges::all_of(logits, [](double logit) { return std::isfinite(logit); }),
          "the model's logits are not finite: its weights are damaged or its training diverged");
  return logits;
}

double FitCalibration(const ClassifierConfig& classifier, std::span<const double> logits,
                      std::span<const std::vector<float>> answers) {
  const size_t labels = classifier.labels.size();
  // Without a mistake among the examples, the loss would fall for ever. So, as in Platt scaling,
  // one more example is supposed to be like the others, but to have a random answer.
  const double doubt = 1 / static_cast<double>(answers.size() + 1);
  const double chance =
      classifier.kind == ClassifierKind::kOneLabel ? 1 / static_cast<double>(labels) : 0.5;
  // The loss is convex in the factor, with the slope (p - y) . z.
  const auto slope_at = [&](double factor) {
    double slope = 0;
    std::vector<double> scaled(labels);
    for (size_t row = 0; row < answers.size(); ++row) {
      const std::span<const double> z = logits.subspan(row * labels, labels);
      std::ranges::transform(z, scaled.begin(), [&](double logit) { return factor * logit; });
      const std::vector<double> p = Estimates(classifier.kind, scaled);
      for (size_t label = 0; label < labels; ++label)
        slope += (p[label] - doubt * chance) * z[label];
      for (const float label : answers[row]) slope -= (1 - doubt) * z[static_cast<size_t>(label)];
    }
    return slope;
  };
  double low = 1.0 / 16;
  double high = 16;
  for (int halving = 0; halving < 16; ++halving) {
    const double middle = std::sqrt(low * high);
    (slope_at(middle) < 0 ? low : high) = middle;
  }
  return std::sqrt(low * high);
}

Classification Decide(const ClassifierConfig& classifier, std::span<const double> logits) {
  const std::vector<double> estimates = Estimates(classifier.kind, logits);
  Classification result;
  if (classifier.kind == ClassifierKind::kNumber) {
    result.number = estimates[0];
    return result;
  }
  result.probabilities = estimates;
  if (classifier.kind == ClassifierKind::kOneLabel) {
    const auto likeliest = std::ranges::max_element(estimates);
    result.labels = {classifier.labels[likeliest - estimates.begin()]};
    result.confidence = *likeliest;
  } else {
    double confidence = 1;
    for (size_t label = 0; label < estimates.size(); ++label) {
      if (estimates[label] > 0.5) result.labels.push_back(classifier.labels[label]);
      confidence *= std::max(estimates[label], 1 - estimates[label]);
    }
    result.confidence = confidence;
  }
  return result;
}

Classifier::Classifier(Backend& backend, DType dtype, const ModelSource& source, int64_t longest,
                       bool parse_special)
    : Classifier(backend, dtype, source, Tokenizer::Load(source.tokenizer_folder()), longest,
                 parse_special) {}

Classifier::Classifier(Backend& backend, DType dtype, const ModelSource& source,
                       Tokenizer tokenizer, int64_t longest, bool parse_special)
    : tokenizer_(std::move(tokenizer)),
      longest_(longest),
      parse_special_(parse_special),
      packing_{.max_tokens = std::max(longest, backend.Traits().micro_batch_tokens),
               .share_prefix = true},
      loaded_(backend, dtype, source,
              {.max_positions = longest,
               .dry_run =
                   [&](Context& context, const Model& model) {
                     LogitsOfBatch(context, model, packing_.Largest());
                   },
               .remedy = Format("lower --seq-len or use --base-dtype q8_0")}) {
  RequireTextEndsInput(source.tokenizer_folder(), source.config.pad_id);
}

std::vector<Classification> Classifier::Classify(std::span<const std::string> texts,
                                                 ThreadPool& pool) {
  std::vector<std::vector<int32_t>> tokens(texts.size());
  pool.ParallelFor(std::ssize(texts), [&](int64_t index, int /*worker*/) {
    tokens[index] = EncodeToClassify(tokenizer_, texts[index], parse_special_);
  });
  for (std::vector<int32_t>& ids : tokens) {
    if (std::ssize(ids) <= longest_) continue;
    ids.resize(longest_);
    ++truncated_;
  }
  const auto example_at = [&](int64_t index) {
    ThrowIfStopped();
    return ExampleToClassify(tokens[index]);
  };
  const std::vector<double> logits =
      ClassifierLogits(loaded_.context, loaded_.model, std::ssize(texts), example_at, packing_);
  const ClassifierConfig& classifier = loaded_.model.config().classifier;
  std::vector<Classification> results;
  for (size_t first = 0; first < logits.size(); first += classifier.labels.size())
    results.push_back(
        Decide(classifier, std::span(logits).subspan(first, classifier.labels.size())));
  return results;
}

void Classifier::LogTruncation() const {
  if (truncated_ > 0)
    Log("texts of which only the first {} tokens were read: {}; --seq-len reads more", longest_,
        truncated_);
}

int64_t DefaultLengthToClassify(const ModelSource& source, int64_t run_seq_len) {
  return std::min(source.config.max_positions, std::max<int64_t>(run_seq_len, 2048));
}

}  // namespace lapidary
