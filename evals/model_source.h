#pragma once

#include <filesystem>
#include <string>

#include "backprop/model.h"
#include "util/io/hub.h"

namespace lapidary {

// Where a model's files are: a Hugging Face checkpoint, perhaps with a PEFT adapter on top.
struct ModelFolders {
  // `name` is a folder or a hub id, of a model or of an adapter. Downloads what is missing.
  static ModelFolders Find(const std::string& name, ModelFiles files);

  // Each is the adapter's, if that has its own, or else the base's.
  const std::filesystem::path& tokenizer_folder() const;
  const std::filesystem::path& template_folder() const;
  const std::filesystem::path& generation_folder() const;

  ModelLocation base;
  std::filesystem::path adapter;  // Empty if there is none.
};

// The same, with the settings read.
struct ModelSource : ModelFolders {
  static ModelSource Find(const std::string& name, std::optional<DType> base_dtype = {});

  // Fills a model that has this config and these adapters.
  void Load(Context& context, const Model& model) const;

  ModelConfig config;
  ModelConfig base_config;  // Its vocab_size differs if the adapter has added rows to the tables.
  LoraConfig lora;
  std::optional<DType> base_dtype;  // A block type to compress the base to, as it is loaded.
};

// Makes Find refuse the adapter in `folder` if this base's one file of weights should change, as
// it does when the run that made it is given more steps.
void PinBase(const std::filesystem::path& base, const std::filesystem::path& folder);
inline constexpr const char* kBasePinFile = "lapidary_base.json";

}  // namespace lapidary
