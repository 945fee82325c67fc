#pragma once

#include <cstdint>

#include "backprop/config.h"
#include "backprop/formats/settings.h"

// A classifier's settings, as transformers keeps them in config.json.
namespace lapidary {

// `unnamed` is the number of labels if the settings neither name nor count them.
ClassifierConfig ReadHfClassifier(const Settings& settings, int64_t unnamed = 2);

// id2label, label2id and problem_type.
Json HfClassifierToJson(const ClassifierConfig& classifier);

}  // namespace lapidary
