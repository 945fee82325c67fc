#pragma once

#include <filesystem>
#include <string>

#include "backprop/formats/hf_config.h"
#include "backprop/model.h"
#include "util/io/hub.h"

namespace lapidary {

// The files of a model: a Hugging Face checkpoint, perhaps with a PEFT adapter on top.
struct ModelSource {
  // `name` is a folder or a hub id, of a model or of an adapter. Downloads what is missing.
  static ModelSource Find(const std::string& name);

  // Fills a model that has this config and these adapters.
  void Load(Context& context, const Model& model) const;
  // Where the tokenizer and the chat template are.
  const std::filesystem::path& text_folder() const { return FolderWith("tokenizer.json"); }
  const std::filesystem::path& generation_folder() const {
    return FolderWith(kGenerationConfigFile);
  }
  // The adapter's, if it has that file, or else the base's.
  const std::filesystem::path& FolderWith(const char* file) const;

  ModelLocation base;
  ModelConfig config;
  std::filesystem::path adapter;  // Empty if there is none.
  LoraConfig lora;
};

}  // namespace lapidary
