#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "backprop/config.h"
#include "backprop/formats/stored_tensors.h"
#include "backprop/weights/parameter.h"
#include "ops/context.h"

// LoRA adapters as the PEFT library saves them.
namespace lapidary {

inline constexpr const char* kAdapterConfigFile = "adapter_config.json";
inline constexpr const char* kAdapterWeightsFile = "adapter_model.safetensors";
// PEFT stores no labels, so this has the settings that a classifier adds to its base's config.json.
inline constexpr const char* kClassifierConfigFile = "classifier_config.json";

struct AdapterInfo {
  LoraConfig lora;
  std::string base_model;     // A hub id or a path. Empty if the file names none.
  std::string base_revision;  // Empty for the latest.
  ClassifierConfig classifier;
  int32_t pad_id = -1;  // Of a classifier. -1 for the base's.
};

bool IsAdapterFolder(const std::filesystem::path& folder);

// Only the base model, for which the weights need not be there.
AdapterInfo ReadPeftBase(const std::filesystem::path& folder);

// The targets are those that have tensors in the weights file, whichever way the config selected
// them. A variant of LoRA that is not implemented is refused by name.
AdapterInfo ReadPeftConfig(const std::filesystem::path& folder, Family family);

// The whole tables that PEFT stores beside trainable rows if the base was resized, under the base's
// names for them. They take the place of the base's. Most adapters have none.
StoredTensors OpenPeftTables(const std::filesystem::path& folder, const ModelConfig& base);

// The vocab_size of `base` under the adapter, which `lora` describes. Throws unless the two have a
// row for every token.
int64_t ReadPeftVocabSize(const std::filesystem::path& folder, const LoraConfig& lora,
                          const ModelConfig& base);

// Fills those of the base's parameters for which the adapter has a whole table.
void LoadPeftTables(Context& context, const ModelConfig& base,
                    std::span<const Parameter> base_parameters,
                    const std::filesystem::path& folder);

// Fills each parameter's value. Throws if the adapter does not fit them. Whatever adapts the towers
// of a multimodal model, or a dead tensor, is skipped.
void LoadPeftWeights(Context& context, const ModelConfig& base,
                     std::span<const Parameter> adapter_parameters,
                     const std::filesystem::path& folder);

// Writes the config and then the weights, each atomically, so that they load onto the model in
// `base_folder` as transformers builds it.
void SavePeftAdapter(Context& context, const AdapterInfo& info, const ModelConfig& config,
                     std::span<const Parameter> adapter_parameters, DType dtype,
                     const std::filesystem::path& base_folder, const std::filesystem::path& folder);

// LoraConfig::targets from PEFT's words (q_proj, ..., all-linear) or ours (query, ...), which may
// also be separated by commas. No words mean the usual ones, and one that the family lacks is a
// UsageError.
std::vector<std::string> ParseLoraTargets(std::span<const std::string> words, Family family);

}  // namespace lapidary
