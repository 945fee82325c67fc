#include "backprop/formats/peft.h"

#include <algorithm>
#include <array>
#include <map>
#include <ranges>
#include <set>

#include "backprop/formats/hf_classes.h"
#include "backprop/formats/hf_classifier.h"
#include "backprop/formats/hf_config.h"
#include "backprop/formats/hf_names.h"
#include "backprop/formats/settings.h"
#include "backprop/formats/stored_tensors.h"
#include "util/error.h"

namespace lapidary {
namespace {

constexpr const char* kRowsKey = "trainable_token_indices";

// Each variant of LoRA is a flag, a list or an object that is off or empty by default. So all such
// keys are refused when set, those of later versions too, apart from these.
constexpr auto kHarmlessKeys = std::to_array<std::string_view>(
    {"use_rslora", "inference_mode", "auto_mapping", "runtime_config", "ensure_weight_tying",
     kRowsKey, "modules_to_save",
     // The tensors show what these selected.
     "target_modules", "exclude_modules", "layers_to_transform", "layers_pattern",
     // init_lora_weights has a check of its own, and decides whether the others count.
     "init_lora_weights", "eva_config", "corda_config", "loftq_config"});

bool IsSet(const Json& value) { return value == true || (value.is_structured() && !value.empty()); }

bool IsForClassification(const Settings& settings) {
  return settings.Get("task_type") == "SEQ_CLS";
}

void RefuseUnimplemented(const Settings& settings) {
  settings.Expect(settings.Get("peft_type") == "LORA", "peft_type",
                  "\"LORA\": nothing else is implemented");
  if (!IsForClassification(settings)) settings.ExpectOnly("task_type", "CAUSAL_LM");
  const auto is_classifier_head = [&](const Json& module) {
    return IsForClassification(settings) && (module == "score" || module == "classifier");
  };
  settings.Expect(std::ranges::all_of(settings.Get("modules_to_save"), is_classifier_head),
                  "modules_to_save",
                  "empty, or a classifier's head: only plain LoRA and rsLoRA are implemented");
  settings.ExpectOnly("bias", "none");
  const Json& start = settings.Get("init_lora_weights");
  settings.Expect(start.is_null() || start.is_boolean() || start == "gaussian" ||
                      start == "orthogonal" || start == "eva",
                  "init_lora_weights",
                  "one that leaves the base model unchanged: convert the adapter to plain LoRA");
  for (const auto& [key, value] : settings.values().items()) {
    if (!IsSet(value) || std::ranges::count(kHarmlessKeys, key) > 0) continue;
    Fail("{}: {} is {}, but only plain LoRA and rsLoRA are implemented", settings.source(), key,
         Excerpt(value));
  }
}

// A list is for the embedding, and an object has one for each module that it names.
void ReadRows(const Settings& settings, LoraConfig& lora) {
  if (!settings.Has(kRowsKey)) return;
  const Json& stated = settings.Get(kRowsKey);
  const Json lists = stated.is_object() ? stated : Json{{"embed_tokens", stated}};
  for (const auto& [module, list] : lists.get_ref<const Json::object_t&>()) {
    const bool is_head = module.ends_with("lm_head");
    settings.Expect(is_head || module.ends_with("embed_tokens"), kRowsKey,
                    "for embed_tokens and lm_head alone");
    std::vector<int32_t>& ids = is_head ? lora.head_rows : lora.embedding_rows;
    ids = Settings({{kRowsKey, list}}, settings.source()).TokenIds(kRowsKey);
    settings.Expect(list.is_array() && std::set(ids.begin(), ids.end()).size() == list.size(),
                    kRowsKey, "made of lists of distinct token ids");
  }
}

// Takes out the whole tables, if there are trainable rows for them to go with.
std::map<std::string, StoredTensors::Tensor> ExtractTables(StoredTensors& stored) {
  auto& tensors = stored.tensors();
  std::map<std::string, StoredTensors::Tensor> tables;
  if (!tensors.contains(HfTensorName({}, "embedding.rows")) &&
      !tensors.contains(HfTensorName({}, "head.rows"))) {
    return tables;
  }
  for (const std::string module : {"model.embed_tokens", "lm_head"}) {
    for (const char* ending : {".weight", ".token_adapter.base_layer.weight"}) {
      if (const auto table = tensors.extract(module + ending))
        tables[module + ".weight"] = table.mapped();
    }
  }
  return tables;
}

// Beside whole tables, PEFT stores the embedding's rows a second time for a tied head.
void DropTiedRows(StoredTensors& stored) {
  auto& tensors = stored.tensors();
  const auto embedding = tensors.find(HfTensorName({}, "embedding.rows"));
  const auto head = tensors.find(HfTensorName({}, "head.rows"));
  if (embedding != tensors.end() && head != tensors.end() &&
      StoredTensors::Equal(embedding->second, head->second)) {
    tensors.erase(head);
  }
}

void AddAdapterFile(const std::filesystem::path& folder, StoredTensors& stored) {
  const std::filesystem::path path = folder / kAdapterWeightsFile;
  Require(std::filesystem::exists(path) || !std::filesystem::exists(folder / "adapter_model.bin"),
          "{} has adapter_model.bin, but only safetensors can be read: load the adapter in PEFT "
          "and call save_pretrained",
          folder.string());
  stored.AddFile(path, kPeftPrefix);
}

void ReadClassifier(const std::filesystem::path& folder, AdapterInfo& info) {
  StoredTensors stored;
  AddAdapterFile(folder, stored);
  const auto score = stored.tensors().find(HfTensorName({}, "score"));
  Require(score != stored.tensors().end(), "the adapter in {} is a classifier, but lacks its head",
          folder.string());
  const std::filesystem::path path = folder / kClassifierConfigFile;
  const Settings settings = std::filesystem::exists(path) ? Settings::Read(path)
                                                          : Settings(Json::object(), path.string());
  info.classifier = ReadHfClassifier(settings, score->second.matrix.rows);
  info.pad_id = settings.IntegerOr("pad_token_id", -1);
}

// The layers in which each of a family's linears is adapted, in the order of its list.
using AdaptedLayers = std::map<const LinearName*, std::set<int64_t>>;

AdaptedLayers FindAdaptedLayers(const std::filesystem::path& folder, const LoraConfig& lora,
                                std::span<const LinearName> linears) {
  const int64_t rank = lora.rank;
  const std::string source = (folder / kAdapterWeightsFile).string();
  StoredTensors stored;
  AddAdapterFile(folder, stored);
  ExtractTables(stored);
  if (lora.head_rows.empty()) DropTiedRows(stored);
  auto& tensors = stored.tensors();
  for (const char* rows : {"embedding.rows", "head.rows"}) {
    if (!lora.RowsOf(rows).empty()) tensors.erase(HfTensorName({}, rows));
  }
  tensors.erase(HfTensorName({}, "score"));
  Require(!tensors.empty(), "{} adapts no layer of a text model", source);

  AdaptedLayers adapted;
  while (!tensors.empty()) {
    const std::string name = tensors.begin()->first;
    const int64_t layer = LayerOf(name.substr(name.find('.') + 1)).value_or(0);
    const auto part = [&](const LinearName& linear, char matrix) {
      return Format("model.{}.lora_{}.weight", linear.HfPath(layer), matrix);
    };
    const auto linear = std::ranges::find_if(linears, [&](const LinearName& known) {
      return name == part(known, 'A') || name == part(known, 'B');
    });
    Require(linear != linears.end(),
            "{} holds tensor {}, but only LoRA on the linear layers inside blocks is implemented",
            source, name);
    const auto down = tensors.extract(part(*linear, 'A'));
    const auto up = tensors.extract(part(*linear, 'B'));
    Require(!down.empty() && !up.empty(), "{} holds tensor {} without the other of its pair",
            source, name);
    Require(down.mapped().matrix.rows == rank && up.mapped().matrix.cols == rank,
            "{}: the tensors of {} do not have the rank of {} that {} gives as r", source,
            linear->HfPath(layer), rank, kAdapterConfigFile);
    adapted[&*linear].insert(layer);
  }
  return adapted;
}

// A target that the config sets in every layer stays so, which exposes a base with more layers.
std::vector<std::string> ListTargets(const Settings& settings, const AdaptedLayers& adapted) {
  const auto selects = [&](const char* key) { return !settings.Get(key).empty(); };
  const Json& modules = settings.Get("target_modules");
  const bool plain_list =
      modules.is_array() && !selects("layers_to_transform") && !selects("exclude_modules");
  std::vector<std::string> targets;
  for (const auto& [linear, layers] : adapted) {
    if (plain_list && std::count(modules.begin(), modules.end(), Json(linear->hf_name)) > 0) {
      targets.emplace_back(linear->name);
      continue;
    }
    for (const int64_t layer : layers) targets.push_back(linear->Path(layer));
  }
  return targets;
}

void Upload(Context& context, const ModelConfig& base, const StoredTensors& stored,
            std::span<const Parameter> parameters, const std::filesystem::path& folder) {
  const auto name_of = [&](const Parameter& parameter) {
    return HfTensorName(base, parameter.name);
  };
  stored.Upload(context, parameters, name_of,
                Format("the adapter in {} does not fit its base", folder.string()),
                "the base model");
}

// The endings of the adapted modules' names: "q_proj" if all of that name are, else each in full.
std::vector<std::string> ModuleEndings(const ModelConfig& config,
                                       std::span<const Parameter> parameters) {
  std::set<std::string> names;
  for (const Parameter& parameter : parameters) names.insert(parameter.name);
  const std::span<const LinearName> linears = HfClassOf(config.family).linears;
  std::set<std::string_view> partly_adapted;
  std::vector<std::pair<const LinearName*, int64_t>> adapted;
  for (const LinearName& linear : linears) {
    for (int64_t layer = 0; layer < std::ssize(config.layers); ++layer) {
      if (names.contains(linear.Path(layer) + ".lora_a")) {
        adapted.emplace_back(&linear, layer);
      } else if (linear.SuitsMixer(config.layers[layer].mixer)) {
        partly_adapted.insert(linear.hf_name);
      }
    }
  }
  std::vector<std::string> endings;
  for (const auto& [linear, layer] : adapted) {
    const std::string ending = partly_adapted.contains(linear->hf_name)
                                   ? linear->HfPath(layer)
                                   : std::string(linear->hf_name);
    if (std::ranges::count(endings, ending) == 0) endings.push_back(ending);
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

bool IsAdapterFolder(const std::filesystem::path& folder) {
  return std::filesystem::exists(folder / kAdapterConfigFile);
}

AdapterInfo ReadPeftBase(const std::filesystem::path& folder) {
  const Settings settings = Settings::Read(folder / kAdapterConfigFile);
  // Not one braced list: if a later initialiser throws, GCC destroys a nested aggregate twice.
  AdapterInfo info;
  info.base_model = settings.Text("base_model_name_or_path");
  info.base_revision = settings.Text("revision");
  return info;
}

AdapterInfo ReadPeftConfig(const std::filesystem::path& folder, Family family) {
  constexpr int32_t kDefaultRankAndAlpha = 8;
  const Settings settings = Settings::Read(folder / kAdapterConfigFile);
  RefuseUnimplemented(settings);
  LoraConfig lora = {.rank = settings.IntegerOr("r", kDefaultRankAndAlpha),
                     .alpha = settings.NumberOr("lora_alpha", kDefaultRankAndAlpha),
                     .dropout = settings.NumberOr("lora_dropout", 0),
                     .rank_stabilized = settings.Flag("use_rslora")};
  settings.Expect(lora.rank >= 1 && lora.rank <= LoraConfig::kMaxRank, "r",
                  Format("from 1 to {}", LoraConfig::kMaxRank));
  settings.Expect(lora.alpha > 0, "lora_alpha", "above 0");
  settings.Expect(lora.dropout >= 0 && lora.dropout < 1, "lora_dropout", "from 0 to below 1");
  ReadRows(settings, lora);
  lora.targets = ListTargets(settings, FindAdaptedLayers(folder, lora, HfClassOf(family).linears));
  AdapterInfo info = ReadPeftBase(folder);
  info.lora = lora;
  if (IsForClassification(settings)) ReadClassifier(folder, info);
  return info;
}

StoredTensors OpenPeftTables(const std::filesystem::path& folder, const ModelConfig& base) {
  StoredTensors stored;
  AddAdapterFile(folder, stored);
  stored.tensors() = ExtractTables(stored);
  if (base.tied_head) stored.tensors().erase(HfTensorName(base, "head"));
  return stored;
}

int64_t ReadPeftVocabSize(const std::filesystem::path& folder, const LoraConfig& lora,
                          const ModelConfig& base) {
  StoredTensors stored = OpenPeftTables(folder, base);
  const auto& tables = stored.tensors();
  const int64_t vocab_size =
      tables.empty() ? lora.VocabSize(base.vocab_size) : tables.begin()->second.matrix.rows;
  for (const std::string_view table : {"embedding", "head"}) {
    if ((table == "head" && base.tied_head) || tables.contains(HfTensorName(base, table))) continue;
    const int64_t new_rows = std::ranges::count_if(
        lora.RowsOf(table), [&](int32_t id) { return id >= base.vocab_size; });
    Require(base.vocab_size + new_rows >= vocab_size,
            "the adapter in {} does not fit its base: it has {} tokens, but the base's {} has {} "
            "rows and {} adds {}. If the base was resized, save the adapter in PEFT with "
            "save_embedding_layers=True",
            folder.string(), vocab_size, table, base.vocab_size, kRowsKey, new_rows);
  }
  return vocab_size;
}

void LoadPeftTables(Context& context, const ModelConfig& base,
                    std::span<const Parameter> base_parameters,
                    const std::filesystem::path& folder) {
  StoredTensors stored = OpenPeftTables(folder, base);
  std::vector<Parameter> replaced;
  for (const Parameter& parameter : base_parameters) {
    if (stored.tensors().contains(HfTensorName(base, parameter.name)))
      replaced.push_back(parameter);
  }
  Upload(context, base, stored, replaced, folder);
}

void LoadPeftWeights(Context& context, const ModelConfig& base,
                     std::span<const Parameter> adapter_parameters,
                     const std::filesystem::path& folder) {
  StoredTensors stored;
  AddAdapterFile(folder, stored);
  ExtractTables(stored);
  std::erase_if(stored.tensors(),
                [&](const auto& named) { return IsDeadTensor(base, named.first); });
  if (std::ranges::count(adapter_parameters, "head.rows", &Parameter::name) == 0)
    DropTiedRows(stored);
  if (std::ranges::count(adapter_parameters, "score", &Parameter::name) == 0)
    stored.tensors().erase(HfTensorName(base, "score"));
  Upload(context, base, stored, adapter_parameters, folder);
}

std::vector<std::string> ParseLoraTargets(std::span<const std::string> words, Family family) {
  const std::span<const LinearName> linears = HfClassOf(family).linears;
  std::string choices;
  for (const LinearName& linear : linears)
    if (&linear == &*std::ranges::find(linears, linear.hf_name, &LinearName::hf_name))
      choices += Format("{}{}", choices.empty() ? "" : ", ", linear.hf_name);
  std::set<std::string_view> wanted;
  for (const std::string& list : words) {
    for (const auto piece : std::views::split(list, ',')) {
      const std::string_view word(piece.begin(), piece.end());
      bool known = false;
      for (const LinearName& linear : linears) {
        if (word != "all-linear" && word != linear.hf_name && word != linear.name) continue;
        wanted.insert(linear.name);
        known = true;
      }
      Require<UsageError>(known, "\"{}\" is not a LoRA target: choose from {} and all-linear", word,
                          choices);
    }
  }
  std::vector<std::string> targets;
  for (const LinearName& linear : linears) {
    if (wanted.empty() ? linear.is_usual : wanted.contains(linear.name))
      targets.emplace_back(linear.name);
  }
  return targets;
}

void SavePeftAdapter(Context& context, const AdapterInfo& info, const ModelConfig& config,
                     std::span<const Parameter> adapter_parameters, DType dtype,
                     const std::filesystem::path& base_folder,
                     const std::filesystem::path& folder) {
  const bool multimodal = IsMultimodal(base_folder);
  const std::vector<std::string> endings = ModuleEndings(config, adapter_parameters);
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
  if (info.classifier.present()) {
    settings["task_type"] = "SEQ_CLS";
    settings["modules_to_save"] = Json::array({"classifier", "score"});
    Json classifier = HfClassifierToJson(info.classifier);
    if (info.pad_id >= 0) classifier["pad_token_id"] = info.pad_id;
    WriteJsonFile(folder / kClassifierConfigFile, classifier);
  }
  WriteJsonFile(folder / kAdapterConfigFile, settings);

  const auto name_of = [&](const Parameter& parameter) {
    const std::string name = HfTensorName(config, parameter.name);
    return kPeftPrefix + (multimodal ? MultimodalName(name) : name);
  };
  SaveParameters(context, adapter_parameters, name_of, dtype, folder / kAdapterWeightsFile);
}

}  // namespace lapidary
