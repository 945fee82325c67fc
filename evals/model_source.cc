#include "evals/model_source.h"

#include "backprop/formats/hf_config.h"
#include "backprop/formats/hf_weights.h"
#include "backprop/formats/peft.h"
#include "util/error.h"
#include "util/hash.h"
#include "util/io/file.h"
#include "util/io/json.h"
#include "util/text/chat_source.h"

namespace lapidary {

namespace fs = std::filesystem;

namespace {

Json PinOf(const fs::path& base) {
  if (!fs::exists(base / kWeightsFile)) return nullptr;
  return {{"fingerprint", Hasher().Add(MappedFile(base / kWeightsFile).bytes()).digest()}};
}

}  // namespace

void PinBase(const fs::path& base, const fs::path& folder) {
  WriteJsonFile(folder / kBasePinFile, PinOf(base));
}

ModelFolders ModelFolders::Find(const std::string& name, ModelFiles files) {
  const ModelLocation named = FindModel(name, files);
  if (!IsAdapterFolder(named.folder)) return {.base = named};
  const AdapterInfo info = ReadPeftBase(named.folder);
  try {
    return {.base = FindModel(info.base_model, files, info.base_revision), .adapter = named.folder};
  } catch (const Error& error) {
    Fail("{} needs the base model that base_model_name_or_path names: {}",
         (named.folder / kAdapterConfigFile).string(), error.what());
  }
}

const fs::path& ModelFolders::tokenizer_folder() const {
  return !adapter.empty() && fs::exists(adapter / "tokenizer.json") ? adapter : base.folder;
}

const fs::path& ModelFolders::template_folder() const {
  return !adapter.empty() && HasChatTemplate(adapter) ? adapter : base.folder;
}

const fs::path& ModelFolders::generation_folder() const {
  return !adapter.empty() && fs::exists(adapter / kGenerationConfigFile) ? adapter : base.folder;
}

ModelSource ModelSource::Find(const std::string& name, std::optional<DType> base_dtype) {
  ModelSource source = {ModelFolders::Find(name, ModelFiles::kAll)};
  source.config = source.base_config = ReadHfModelConfig(source.base.folder);
  if (!source.adapter.empty()) {
    source.lora = ReadPeftConfig(source.adapter).lora;
    source.config.vocab_size = ReadPeftVocabSize(source.adapter, source.lora, source.base_config);
  }
  source.config = WithStopTokens(source.config, source.generation_folder());
  const fs::path pin = source.adapter / kBasePinFile;
  Require(
      source.adapter.empty() || !fs::exists(pin) || ReadJsonFile(pin) == PinOf(source.base.folder),
      "the weights in {} have changed since the adapter {} was trained on them: fine-tune again, "
      "or "
      "delete {} to use it anyway",
      source.base.folder.string(), source.adapter.string(), pin.string());
  source.base_dtype = base_dtype;
  return source;
}

void ModelSource::Load(Context& context, const Model& model) const {
  LoadHfWeights(context, base_config, model.base_parameters(), base.folder);
  if (adapter.empty()) return;
  LoadPeftTables(context, base_config, model.base_parameters(), adapter);
  LoadPeftWeights(context, model.adapter_parameters(), adapter);
}

}  // namespace lapidary
