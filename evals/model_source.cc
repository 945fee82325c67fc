#include "evals/model_source.h"

#include <algorithm>

#include "backprop/formats/gguf_folder.h"
#include "backprop/formats/hf_config.h"
#include "backprop/formats/hf_weights.h"
#include "backprop/formats/peft.h"
#include "evals/checkpoint_model.h"
#include "evals/run_facts.h"
#include "util/chat/chat_source.h"
#include "util/error.h"
#include "util/hash.h"
#include "util/io/file.h"
#include "util/io/json.h"
#include "util/log.h"

namespace lapidary {

namespace fs = std::filesystem;

namespace {

void AddIfWeights(Hasher& hasher, const fs::path& path) {
  if (path.extension() != ".safetensors" && path.filename() != kGgufLink) return;
  const MappedFile file(path);
  hasher.Add(file.bytes(), [&](std::span<const std::byte> piece) { file.Release(piece); });
}

Json PinOf(const fs::path& base) {
  std::vector<fs::path> files = {base / kWeightsFile};
  if (!fs::exists(files[0])) files.assign(fs::directory_iterator(base), {});
  std::ranges::sort(files);
  Hasher hasher;
  for (const fs::path& file : files) {
    AddIfWeights(hasher, file);
  }
  return {{"fingerprint", hasher.digest()}};
}

fs::path KeptFolder(const fs::path& base, const Json& pin) {
  return base / "kept" / Format("{:016x}", pin.value("fingerprint", uint64_t{0}));
}

// The base as it was when the adapter was trained, if it has been replaced and kept.
ModelLocation AsPinned(ModelLocation base, const fs::path& adapter) {
  if (!fs::exists(adapter / kBasePinFile)) return base;
  const Json pin = ReadJsonFile(adapter / kBasePinFile);
  const fs::path kept = KeptFolder(base.folder, pin);
  if (!fs::exists(kept) || pin == PinOf(base.folder)) return base;
  return {.folder = kept, .name = fs::absolute(kept)};
}

void CheckPin(const ModelFolders& folders, bool base_was_given) {
  const fs::path pin = folders.adapter / kBasePinFile;
  if (!fs::exists(pin) || ReadJsonFile(pin) == PinOf(folders.base.folder)) return;
  Require(base_was_given,
          "the weights in {} have changed since the adapter was trained on them: name the old ones "
          "with --base-model, or name these with it to use them anyway",
          folders.base.name);
  Log("warning: --base-model {} is not the model that the adapter was trained on",
      folders.base.name);
}

// With a checkpoint, the location is its run's.
struct Found {
  ModelLocation location;
  std::optional<fs::path> checkpoint;
  std::shared_ptr<const ScratchFolder> of_gguf;
};

Found Locate(const std::string& name, ModelFiles files, const std::string& revision = "") {
  Found found;
  if (IsGgufFile(name)) {
    found.of_gguf = std::make_shared<ScratchFolder>();
    DescribeGgufInFolder(name, found.of_gguf->path());
    found.location = {
        .folder = found.of_gguf->path(),
        .name = fs::canonical(fs::absolute(name).parent_path()) / fs::path(name).filename()};
    return found;
  }
  Require(!name.ends_with(".gguf") || fs::exists(name), "there is no file {}", name);
  const std::optional<fs::path> run = RunOfCheckpoint(name);
  found.location = FindModel(run ? run->string() : name, files, revision);
  if (files == ModelFiles::kAll) found.checkpoint = ChooseCheckpoint(name);
  return found;
}

// `base_folder` is as in CheckpointModel.
ModelLocation Open(const Found& found, const fs::path& base_folder, ModelFolders& owner) {
  if (found.of_gguf) owner.of_gguf = found.of_gguf;
  if (!found.checkpoint) return found.location;
  owner.made.push_back(std::make_shared<CheckpointModel>(*found.checkpoint, base_folder));
  return {.folder = owner.made.back()->folder(), .name = *found.checkpoint};
}

Found LocateBase(const AdapterInfo& info, ModelFiles files) {
  // A base that cannot be used, such as a quantized one, is refused before its weights download.
  if (files == ModelFiles::kAll && !IsGgufFile(info.base_model))
    ReadHfConfig(
        Locate(info.base_model, ModelFiles::kWithoutWeights, info.base_revision).location.folder);
  return Locate(info.base_model, files, info.base_revision);
}

}  // namespace

void PinBase(const fs::path& base, const fs::path& folder) {
  WriteJsonFile(folder / kBasePinFile, PinOf(base));
}

fs::path KeptModelFolder(const fs::path& base) { return KeptFolder(base, PinOf(base)); }

ModelFolders ModelFolders::Find(const std::string& name, ModelFiles files,
                                const std::string& base_model) {
  const Found named = Locate(name, files);
  const fs::path& folder = named.location.folder;
  ModelFolders folders;
  if (!IsAdapterFolder(folder)) {
    Require<UsageError>(base_model.empty(), "--base-model is for an adapter, and {} is none", name);
    folders.base = Open(named, {}, folders);
    return folders;
  }
  if (base_model.empty()) {
    const AdapterInfo info = ReadPeftBase(folder);
    try {
      folders.base = AsPinned(Open(LocateBase(info, files), {}, folders), folder);
    } catch (const Error& error) {
      Fail(
          "{} needs the base model that base_model_name_or_path names, or another as --base-model: "
          "{}",
          (folder / kAdapterConfigFile).string(), error.what());
    }
  } else {
    folders.base = Open(LocateBase({.base_model = base_model}, files), {}, folders);
  }
  folders.adapter = Open(named, folders.base.folder, folders).folder;
  return folders;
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

ModelSource ModelSource::Find(const std::string& name, std::optional<DType> base_dtype,
                              const std::string& base_model) {
  ModelSource source = {ModelFolders::Find(name, ModelFiles::kAll, base_model)};
  source.config = source.base_config = ReadHfModelConfig(source.base.folder);
  source.per_layer_table = MapPerLayerEmbedding(source.base_config, source.base.folder);
  if (!source.adapter.empty()) {
    CheckPin(source, !base_model.empty());
    const AdapterInfo info = ReadPeftConfig(source.adapter, source.config.family);
    source.lora = info.lora;
    if (info.classifier.present()) source.config.classifier = info.classifier;
    if (info.pad_id >= 0) source.config.pad_id = info.pad_id;
    source.config.vocab_size = ReadPeftVocabSize(source.adapter, source.lora, source.base_config);
    const RunFacts facts = ReadRunFacts(source.adapter);
    source.config.max_positions = std::max(source.config.max_positions, facts.seq_len);
    if (!base_dtype) base_dtype = facts.base_dtype;
  } else if (!base_dtype && IsQuantizedGguf(name)) {
    base_dtype = kQuantizedGgufDType;
  }
  source.config = WithStopTokens(source.config, source.generation_folder());
  if (base_dtype && IsBlock(*base_dtype)) source.base_dtype = base_dtype;
  return source;
}

uint64_t ModelSource::Fingerprint() const {
  Hasher hasher;
  hasher.Add(ReadFile(base.folder / kConfigFile));
  for (const std::filesystem::path& folder : {base.folder, adapter}) {
    if (folder.empty()) continue;
    std::vector<std::filesystem::path> files(std::filesystem::directory_iterator(folder), {});
    std::ranges::sort(files);
    for (const std::filesystem::path& file : files) {
      AddIfWeights(hasher, file);
    }
  }
  return hasher.digest();
}

void ModelSource::Load(Context& context, const Model& model) const {
  LoadHfWeights(context, base_config,
                adapter.empty() ? model.parameters() : model.base_parameters(), base.folder);
  if (adapter.empty()) return;
  LoadPeftTables(context, base_config, model.base_parameters(), adapter);
  LoadPeftWeights(context, base_config, model.adapter_parameters(), adapter);
}

}  // namespace lapidary
