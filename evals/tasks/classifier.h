#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backprop/batch/packing.h"
#include "evals/loaded_model.h"
#include "util/thread_pool.h"
#include "util/tokenizer/tokenizer.h"

namespace lapidary {

// The tokens that a classifier reads: those that transformers' pipeline gives it, with no template.
// A stray space at the end would be the token that it decides by, so the text is trimmed.
std::vector<int32_t> EncodeToClassify(const Tokenizer& tokenizer, std::string_view text,
                                      bool parse_special);

// transformers decides by the last token that is not `pad_id`, and lapidary by the text's last. So
// this throws if the post-processor of the folder's tokenizer puts any other token after the text.
void RequireTextEndsInput(const std::filesystem::path& tokenizer_folder, int32_t pad_id);

// The logits of examples 0 to count - 1, one after another.
std::vector<double> ClassifierLogits(Context& context, const Model& model, int64_t count,
                                     const std::function<Example(int64_t)>& example_at,
                                     const Packing& packing);

// The factor for those logits that gives the examples' answers the lowest loss. Confidence then
// matches accuracy, and no prediction changes.
double FitCalibration(const ClassifierConfig& classifier, std::span<const double> logits,
                      std::span<const std::vector<float>> answers);

struct Classification {
  std::vector<std::string> labels;  // The likeliest, or each that is likelier than not.
  std::optional<double> number;
  std::optional<double> confidence;   // That exactly those labels are right.
  std::vector<double> probabilities;  // Of each of the classifier's labels.
};

Classification Decide(const ClassifierConfig& classifier, std::span<const double> logits);

// A loaded classifier of texts.
class Classifier {
 public:
  // It reads the first `longest` tokens of a text.
  Classifier(Backend& backend, DType dtype, const ModelSource& source, int64_t longest,
             bool parse_special);
  // For a caller that has loaded the source's tokenizer already.
  Classifier(Backend& backend, DType dtype, const ModelSource& source, Tokenizer tokenizer,
             int64_t longest, bool parse_special);

  // No text may be empty.
  std::vector<Classification> Classify(std::span<const std::string> texts, ThreadPool& pool);
  // Says how many texts were longer than that, if any were.
  void LogTruncation() const;

 private:
  Tokenizer tokenizer_;
  int64_t longest_;
  bool parse_special_;
  Packing packing_;
  LoadedModel loaded_;
  int64_t truncated_ = 0;
};

// As long as the model's run needed, and at least 2,048 tokens, within the model's limit.
int64_t DefaultLengthToClassify(const ModelSource& source, int64_t run_seq_len);

}  // namespace lapidary
