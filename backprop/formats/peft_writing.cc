#include <algorithm>
#include <set>

#include "backprop/formats/hf_config.h"
#include "backprop/formats/hf_names.h"
#include "backprop/formats/peft.h"
#include "backprop/formats/settings.h"
#include "backprop/formats/stored_tensors.h"
#include "util/error.h"

namespace lapidary {
namespace {

// The endings of the adapted modules' names: "q_proj" if every layer has it, else each in full.
std::vector<std::string> ModuleEndings(std::span<const Parameter> parameters, int64_t layers) {
  std::set<std::string> names;
  for (const Parameter& parameter : parameters) names.insert(parameter.name);
  std::vector<std::string> endings;
  for (const LinearName& linear : kLinearNames) {
    std::vector<std::string> paths;
    for (int64_t layer = 0; layer < layers; ++layer) {
      if (names.contains(linear.Path(layer) + ".lora_a")) paths.push_back(linear.HfPath(layer));
    }
    if (std::ssize(paths) == layers) paths = {std::string(linear.hf_name)};
    endings.insert(endings.end(), paths.begin(), paths.end());
  }
  return endings;
}

// A vision tower has layers and q_proj too, so there a list of endings would select too much.
std::string TextModelPattern(std::span<const std::string> endings) {
  std::string choices;
  for (const std::string& ending : endings) choices += (choices.empty() ? "" : "|") + ending;
  return Format(R"(.*language_model.*\.({}))", choices);
}

Json TextOrNull(const std::string& text) { return text.empty() ? Json() : Json(text); }

// A list would leave an untied head frozen, and PEFT cannot apply an object to a tied one.
Json RowsToJson(const LoraConfig& lora) {
  if (lora.head_rows.empty()) return lora.embedding_rows;
  Json lists = {{"lm_head", lora.head_rows}};
  if (!lora.embedding_rows.empty()) lists["embed_tokens"] = lora.embedding_rows;
  return lists;
}

}  // namespace

void SavePeftAdapter(Context& context, const AdapterInfo& info, const ModelConfig& config,
                     std::span<const Parameter> adapter_parameters, DType dtype,
                     const std::filesystem::path& base_folder,
                     const std::filesystem::path& folder) {
  const bool multimodal = IsMultimodal(base_folder);
  const std::vector<std::string> endings =
      ModuleEndings(adapter_parameters, std::ssize(config.layers));
  Json settings = {{"peft_type", "LORA"},
                   {"task_type", "CAUSAL_LM"},
                   {"base_model_name_or_path", TextOrNull(info.base_model)},
                   {"revision", TextOrNull(info.base_revision)},
                   {"r", info.lora.rank},
                   {"lora_alpha", IntegerIfWhole(info.lora.alpha)},
                   {"lora_dropout", info.lora.dropout},
                   {"use_rslora", info.lora.rank_stabilized},
                   {"target_modules", multimodal ? Json(TextModelPattern(endings)) : Json(endings)},
                   {"bias", "none"},
                   {"inference_mode", true}};
  if (info.lora.has_rows()) settings["trainable_token_indices"] = RowsToJson(info.lora);
  WriteJsonFile(folder / kAdapterConfigFile, settings);

  const auto name_of = [&](const Parameter& parameter) {
    std::string name = HfTensorName(config, parameter.name);
    if (multimodal && name.starts_with("model."))
      name.insert(name.find('.') + 1, "language_model.");
    return kPeftPrefix + name;
  };
  SaveParameters(context, adapter_parameters, name_of, dtype, folder / kAdapterWeightsFile);
}

}  // namespace lapidary
