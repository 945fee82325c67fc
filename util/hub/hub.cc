#include "util/hub/hub.h"

#include <array>
#include <optional>
#include <set>

#include "util/error.h"
#include "util/hub/hub_cache.h"
#include "util/hub/hub_client.h"
#include "util/io/file.h"
#include "util/io/json.h"
#include "util/io/template_files.h"
#include "util/log.h"

namespace lapidary {
namespace {

constexpr const char* kConfig = "config.json";
constexpr const char* kGenerationConfig = "generation_config.json";
constexpr const char* kWeights = "model.safetensors";
constexpr const char* kWeightsIndex = "model.safetensors.index.json";
constexpr const char* kAdapterConfig = "adapter_config.json";
constexpr const char* kAdapterWeights = "adapter_model.safetensors";
constexpr const char* kTokenizer = "tokenizer.json";
constexpr const char* kSentencePieceModel = "tokenizer.model";
constexpr const char* kTokenizerConfig = "tokenizer_config.json";

// In the order of downloading. Those that a model may do without come before those that
// FirstMissing insists on, so that an interrupted download never passes for a whole one.
constexpr std::array kSmallFiles = {kToolUseTemplateFile,
                                    kChatTemplateFile,
                                    kProcessorTemplateFile,
                                    kProcessorConfigFile,
                                    kImageProcessorFile,
                                    kVideoProcessorFile,
                                    kGenerationConfig,
                                    "special_tokens_map.json",
                                    kTokenizerConfig,
                                    kSentencePieceModel,
                                    kTokenizer,
                                    kAdapterConfig,
                                    kConfig};

std::set<std::string> ShardNames(const HubSnapshot& snapshot) {
  const std::filesystem::path path = snapshot.folder() / kWeightsIndex;
  const Json index = ReadJsonFile(path);
  Require(index.contains("weight_map") && !index["weight_map"].empty(), "{} has no weight_map",
          path.string());
  std::set<std::string> names;
  for (const Json& shard : index["weight_map"]) {
    const std::string name = shard.is_string() ? shard.get<std::string>() : "";
    if (!IsHubFileName(name) || !name.ends_with(".safetensors")) {
      Fail("{} names {}, which is not a safetensors file beside it", path.string(), Excerpt(shard));
    }
    names.insert(name);
  }
  return names;
}

std::set<std::string> WeightNames(const HubSnapshot& snapshot) {
  if (snapshot.Has(kAdapterConfig)) return {kAdapterWeights};
  if (snapshot.Has(kWeights) || !snapshot.Has(kWeightsIndex)) return {kWeights};
  return ShardNames(snapshot);
}

bool HasTemplate(const HubSnapshot& snapshot) {
  return snapshot.Has(kChatTemplateFile) || snapshot.Has(kProcessorTemplateFile) ||
         (snapshot.Has(kTokenizerConfig) &&
          ReadFile(snapshot.folder() / kTokenizerConfig).find("\"chat_template\"") !=
              std::string::npos);
}

// A file that is needed and not in the cache, or nothing. Other clients fetch only what they use,
// so a file that a model may do without counts only if it is known to exist.
std::optional<std::string> FirstMissing(const HubSnapshot& snapshot, ModelFiles files) {
  if (!snapshot.Has(kAdapterConfig)) {
    if (!snapshot.Has(kConfig)) return kConfig;
    if (!snapshot.IsSettled(kTokenizer)) return kTokenizer;
    if (!snapshot.Has(kTokenizer) && !snapshot.IsSettled(kSentencePieceModel)) {
      return kSentencePieceModel;
    }
  }
  for (const char* name : {kTokenizer, kTokenizerConfig, kChatTemplateFile, kToolUseTemplateFile}) {
    if (snapshot.Lacks(name)) return name;
  }
  if (snapshot.Lacks(kProcessorTemplateFile) && !HasTemplate(snapshot))
    return kProcessorTemplateFile;
  if (files == ModelFiles::kWithoutWeights) return std::nullopt;
  if (snapshot.Lacks(kGenerationConfig)) return kGenerationConfig;
  for (const std::string& name : WeightNames(snapshot)) {
    if (!snapshot.Has(name)) return name;
  }
  return std::nullopt;
}

// False if another client may have been stopped short of the template, which transformers fetches
// last, or never asked for an adapter's tokenizer.
bool KnowsTokenizerFiles(const HubSnapshot& snapshot) {
  return snapshot.IsSettled(kTokenizer) && snapshot.IsSettled(kTokenizerConfig) &&
         (snapshot.IsSettled(kChatTemplateFile) || HasTemplate(snapshot));
}

std::string ResolveCommit(HubClient& client, const std::string& revision) {
  for (const char* name : {kConfig, kAdapterConfig}) {
    if (const auto file = client.Describe(revision, name)) return file->commit;
  }
  // Every repository has this file, and a mirror's 404 does not say what it is that is missing.
  if (!client.Describe(revision, ".gitattributes")) client.FailAsNotFound();
  Fail(
      "it has no {} or {}: name a repository with safetensors weights, as transformers or PEFT "
      "saves them, or download a GGUF file and name that",
      kConfig, kAdapterConfig);
}

// False if the commit has no such file.
bool Fetch(HubClient& client, const HubSnapshot& snapshot, const std::string& name) {
  if (snapshot.Has(name)) return true;
  const std::optional<HubFile> file = client.Describe(snapshot.commit(), name);
  if (!file) return false;
  snapshot.Download(client, *file);
  return true;
}

[[noreturn]] void FailWithoutWeights(HubClient& client, const HubSnapshot& snapshot) {
  for (const char* name :
       {"pytorch_model.bin", "pytorch_model.bin.index.json", "adapter_model.bin"}) {
    Require(!client.Describe(snapshot.commit(), name),
            "it has only PyTorch .bin weights, which cannot be read: load it in transformers, and "
            "name the folder that save_pretrained writes");
  }
  Fail(
      "it has no safetensors weights: name the repository that it was converted from, or download "
      "a GGUF file and name that");
}

void FetchWeights(HubClient& client, const HubSnapshot& snapshot) {
  const bool adapter = snapshot.Has(kAdapterConfig);
  if (Fetch(client, snapshot, adapter ? kAdapterWeights : kWeights)) return;
  if (adapter || !Fetch(client, snapshot, kWeightsIndex)) FailWithoutWeights(client, snapshot);
  for (const std::string& name : ShardNames(snapshot)) {
    Require(Fetch(client, snapshot, name), "{} names {}, which the repository does not have",
            kWeightsIndex, name);
  }
}

HubSnapshot FindSnapshot(const std::string& id, ModelFiles files, const std::string& revision) {
  const std::optional<HubSnapshot> cached = HubSnapshot::Find(id, revision);
  const std::optional<std::string> missing = cached ? FirstMissing(*cached, files) : kConfig;
  if (!missing && KnowsTokenizerFiles(*cached)) return *cached;

  std::optional<HubClient> client;
  std::string commit;
  try {
    Require(!HubIsOffline(), "{}, and HF_HUB_OFFLINE forbids a download: unset it",
            cached ? Format("{} has no {}", cached->folder().string(), missing.value_or(""))
                   : Format("there is no such folder, it is not in {}", HubCacheFolder().string()));
    commit = ResolveCommit(client.emplace(id), revision);
  } catch (const Error&) {
    if (missing) throw;
    Log("{}: using the cached files, without asking the hub if a chat template belongs to them",
        id);
    return *cached;
  }

  HubSnapshot snapshot(id, commit);
  Log("downloading {} to {}", id, snapshot.folder().string());
  for (const char* name : kSmallFiles) {
    if (!Fetch(*client, snapshot, name)) snapshot.NoteAbsence(name);
  }
  if (files == ModelFiles::kAll) FetchWeights(*client, snapshot);
  snapshot.SaveAs(revision);
  return snapshot;
}

ModelLocation FindOnHub(const std::string& name, ModelFiles files, const std::string& revision) {
  Require(revision.empty() || IsHubRevision(revision), "{} is not a valid revision of {}", revision,
          name);
  try {
    const HubSnapshot snapshot = FindSnapshot(name, files, revision.empty() ? "main" : revision);
    return {.folder = snapshot.folder(), .name = name, .revision = snapshot.commit()};
  } catch (const Error& failure) {
    Fail("cannot get the model {}: {}", name, std::string_view(failure.what()));
  }
}

}  // namespace

ModelLocation FindModel(const std::string& name, ModelFiles files, const std::string& revision) {
  std::error_code error;
  const std::filesystem::file_status status = std::filesystem::status(name, error);
  if (std::filesystem::is_directory(status)) {
    const std::filesystem::path folder = std::filesystem::canonical(name);
    return {.folder = folder, .name = folder.string(), .revision = ""};
  }
  Require(!std::filesystem::exists(status), "{} is a file, but not GGUF: name the model's folder",
          name);
  const size_t at = name.find('@');
  if (at != std::string::npos && revision.empty() && IsHubId(name.substr(0, at))) {
    Require(at + 1 < name.size(), "{} names no revision after its @", name);
    return FindOnHub(name.substr(0, at), files, name.substr(at + 1));
  }
  Require(
      IsHubId(name),
      "cannot open the model folder {}: {}; name a folder, or a Hugging Face model as owner/name",
      name, error.message());
  return FindOnHub(name, files, revision);
}

}  // namespace lapidary
