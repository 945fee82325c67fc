#include "evals/model_source.h"

#include "backprop/formats/hf_weights.h"
#include "backprop/formats/peft.h"
#include "util/error.h"

namespace lapidary {
namespace {

ModelLocation FindBase(const AdapterInfo& info, const std::filesystem::path& adapter) {
  try {
    return FindModel(info.base_model, ModelFiles::kAll, info.base_revision);
  } catch (const Error& error) {
    Fail("{} needs the base model that base_model_name_or_path names: {}",
         (adapter / kAdapterConfigFile).string(), error.what());
  }
}

}  // namespace

ModelSource ModelSource::Find(const std::string& name) {
  ModelSource source = {.base = FindModel(name)};
  if (IsAdapterFolder(source.base.folder)) {
    source.adapter = source.base.folder;
    const AdapterInfo info = ReadPeftConfig(source.adapter);
    source.lora = info.lora;
    source.base = FindBase(info, source.adapter);
  }
  source.config = WithStopTokens(ReadHfModelConfig(source.base.folder), source.generation_folder());
  return source;
}

void ModelSource::Load(Context& context, const Model& model) const {
  LoadHfWeights(context, config, model.base_parameters(), base.folder);
  if (!adapter.empty()) LoadPeftWeights(context, model.adapter_parameters(), adapter);
}

const std::filesystem::path& ModelSource::FolderWith(const char* file) const {
  return !adapter.empty() && std::filesystem::exists(adapter / file) ? adapter : base.folder;
}

}  // namespace lapidary
