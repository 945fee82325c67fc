#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backprop/config.h"

namespace lapidary {

inline constexpr const char* kConfigFile = "config.json";
inline constexpr const char* kGenerationConfigFile = "generation_config.json";

// Reads folder/config.json, and nothing else, as transformers 4 or 5 writes it. A setting that
// would change the arithmetic and is not implemented is refused by name.
ModelConfig ReadHfConfig(const std::filesystem::path& folder);

// Adds those of folder/generation_config.json, if that is there.
ModelConfig WithStopTokens(ModelConfig config, const std::filesystem::path& folder);

// Both of the above.
ModelConfig ReadHfModelConfig(const std::filesystem::path& folder);

// The stop tokens that the folder's config.json and generation_config.json state, in that order.
// The files need not be there, nor describe a model that is implemented.
std::vector<int32_t> ReadStatedStopIds(const std::filesystem::path& folder);

// Whether the folder's model has towers beside the text model that ReadHfConfig describes.
bool IsMultimodal(const std::filesystem::path& folder);

// The ids that generation_config.json forbids to generate, as `suppress_tokens`.
std::vector<int32_t> ReadSuppressedIds(const std::filesystem::path& folder);

// What generation_config.json says of sampling. With do_sample, what it leaves out has
// transformers' default, and without it, the temperature is 0.
struct SamplingChoices {
  std::optional<double> temperature;
  std::optional<int64_t> top_k;
  std::optional<double> top_p;
  std::optional<double> repetition_penalty;
  std::optional<double> min_p;
};
SamplingChoices ReadSamplingChoices(const std::filesystem::path& folder);
// Its keys that would change what transformers generates, but are not implemented.
std::vector<std::string> ReadUnappliedGenerationKeys(const std::filesystem::path& folder);

// Writes config.json and generation_config.json, with keys that both versions read. Throws if the
// config's family cannot express it.
void WriteHfConfig(const ModelConfig& config, DType weight_dtype,
                   const std::filesystem::path& folder,
                   std::span<const int32_t> suppressed_ids = {});

// Writes generation_config.json with all that the one in `base_folder` says, such as sampling
// defaults, but with config.eos_ids as the stop tokens. Neither they nor `learnt_ids` stay
// suppressed.
void WriteTunedGenerationConfig(const ModelConfig& config, const std::filesystem::path& base_folder,
                                const std::filesystem::path& folder,
                                std::span<const int32_t> learnt_ids = {});

// The same, and config.json. Of a multimodal base, that describes the text model alone.
void WriteTunedHfConfig(const ModelConfig& config, DType weight_dtype,
                        const std::filesystem::path& base_folder,
                        const std::filesystem::path& folder,
                        std::span<const int32_t> learnt_ids = {});

// Writes the config.json of the multimodal model in `base_folder`, with this for its text model.
void WriteMultimodalConfig(const ModelConfig& config, DType weight_dtype,
                           const std::filesystem::path& base_folder,
                           const std::filesystem::path& folder);

}  // namespace lapidary
