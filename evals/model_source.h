#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "backprop/model.h"
#include "util/hub/hub.h"
#include "util/io/temporary_folders.h"

namespace lapidary {

class CheckpointModel;
struct LoadedModel;

// Where a model's files are: a Hugging Face checkpoint, perhaps with a PEFT adapter on top.
struct ModelFolders {
  // `name` is a folder or a hub id, of a model or of an adapter, or else a GGUF file or a run's
  // checkpoint. A `base_model` takes the place of the one that an adapter names. Downloads what is
  // missing.
  static ModelFolders Find(const std::string& name, ModelFiles files,
                           const std::string& base_model = "");

  // Each is the adapter's, if that has its own, or else the base's.
  const std::filesystem::path& tokenizer_folder() const;
  const std::filesystem::path& template_folder() const;
  const std::filesystem::path& generation_folder() const;

  ModelLocation base;
  std::filesystem::path adapter;  // Empty if there is none.
  // Keeps those of the folders that were made from checkpoints.
  std::vector<std::shared_ptr<const CheckpointModel>> made;
  // The same, for a base that is a GGUF file. Its `name` is that file's.
  std::shared_ptr<const ScratchFolder> of_gguf;
};

// The same, with the settings read.
struct ModelSource : ModelFolders {
  // By default an adapter's base is compressed as it was in training, and a quantized GGUF
  // file without one stays compressed. A `base_dtype` that is not a
  // block type turns that off.
  static ModelSource Find(const std::string& name, std::optional<DType> base_dtype = {},
                          const std::string& base_model = "");

  // By content, so that a model may move between a run and its resume, but not change.
  uint64_t Fingerprint() const;
  // Fills a model that has this config and these adapters.
  void Load(Context& context, const Model& model) const;

  ModelConfig config;
  ModelConfig base_config;  // Its vocab_size differs if the adapter has added rows to the tables.
  LoraConfig lora;
  std::optional<DType> base_dtype;  // A block type to compress the base to, as it is loaded.
  MappedTable per_layer_table;      // For any model of it whose base is frozen.
  // If set, the weights are on a device already, and each LoadedModel there uses those.
  std::shared_ptr<const LoadedModel> loaded;
};

// It holds each type of GGUF's blocks to within a small part of that type's own error.
inline constexpr DType kQuantizedGgufDType = DType::kQ8_0;

// Makes Find refuse the adapter in `folder` if the weights in this base's folder should change.
void PinBase(const std::filesystem::path& base, const std::filesystem::path& folder);
inline constexpr const char* kBasePinFile = "lapidary_base.json";
// Where Find looks for the model that is now in `base`, once other weights have taken its place.
std::filesystem::path KeptModelFolder(const std::filesystem::path& base);

}  // namespace lapidary
