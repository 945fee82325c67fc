#include "backprop/formats/hf_classifier.h"

#include <algorithm>
#include <array>
#include <string>

#include "util/format.h"

namespace lapidary {
namespace {

// In the order of ClassifierKind.
constexpr std::array kProblemTypes = {"single_label_classification", "multi_label_classification",
                                      "regression"};

}  // namespace

ClassifierConfig ReadHfClassifier(const Settings& settings, int64_t unnamed) {
  const Settings names = settings.Object("id2label");
  const int64_t count = names.values().empty()
                            ? settings.IntegerOr("num_labels", static_cast<int32_t>(unnamed))
                            : std::ssize(names.values());
  settings.Expect(count >= 1 && count <= ClassifierConfig::kMaxLabels, "num_labels",
                  Format("from 1 to {}", ClassifierConfig::kMaxLabels));
  ClassifierConfig classifier;
  for (int64_t label = 0; label < count; ++label) {
    const std::string id = std::to_string(label);
    settings.Expect(names.values().empty() || names.Has(id), "id2label", "numbered from 0");
    classifier.labels.push_back(names.Has(id) ? names.Text(id) : "LABEL_" + id);
  }
  const std::string type = settings.Text("problem_type");
  if (count == 1) classifier.kind = ClassifierKind::kNumber;
  if (type.empty()) return classifier;
  const auto* const known = std::ranges::find(kProblemTypes, type);
  settings.Expect(known != kProblemTypes.end(), "problem_type", "one that transformers knows");
  classifier.kind = static_cast<ClassifierKind>(known - kProblemTypes.begin());
  settings.Expect(classifier.kind != ClassifierKind::kNumber || count == 1, "problem_type",
                  "a classification, since only one number can be predicted");
  return classifier;
}

Json HfClassifierToJson(const ClassifierConfig& classifier) {
  Json json = {{"problem_type", kProblemTypes.at(static_cast<size_t>(classifier.kind))}};
  for (size_t label = 0; label < classifier.labels.size(); ++label) {
    json["id2label"][std::to_string(label)] = classifier.labels[label];
    json["label2id"][classifier.labels[label]] = label;
  }
  return json;
}

}  // namespace lapidary
