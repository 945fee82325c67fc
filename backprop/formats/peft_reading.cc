#include <algorithm>
#include <array>
#include <ranges>
#include <set>

#include "backprop/formats/hf_names.h"
#include "backprop/formats/peft.h"
#include "backprop/formats/settings.h"
#include "backprop/formats/stored_tensors.h"
#include "util/error.h"

namespace lapidary {
namespace {

// Each variant of LoRA is a flag, a list or an object that is off or empty by default. So all such
// keys are refused when set, those of later versions too, apart from these.
constexpr auto kHarmlessKeys = std::to_array<std::string_view>(
    {"use_rslora", "inference_mode", "auto_mapping", "runtime_config", "ensure_weight_tying",
     // The tensors show what these selected.
     "target_modules", "exclude_modules", "layers_to_transform", "layers_pattern",
     // init_lora_weights has a check of its own, and decides whether the others count.
     "init_lora_weights", "eva_config", "corda_config", "loftq_config"});

bool IsSet(const Json& value) { return value == true || (value.is_structured() && !value.empty()); }

void RefuseUnimplemented(const Settings& settings) {
  settings.Expect(settings.Get("peft_type") == "LORA", "peft_type",
                  "\"LORA\": nothing else is implemented");
  settings.ExpectOnly("task_type", "CAUSAL_LM");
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

void AddAdapterFile(const std::filesystem::path& folder, StoredTensors& stored) {
  const std::filesystem::path path = folder / kAdapterWeightsFile;
  Require(std::filesystem::exists(path) || !std::filesystem::exists(folder / "adapter_model.bin"),
          "{} has adapter_model.bin, but only safetensors can be read: load the adapter in PEFT "
          "and call save_pretrained",
          folder.string());
  stored.AddFile(path, kPeftPrefix);
}

// The layers in which each of kLinearNames is adapted.
using AdaptedLayers = std::array<std::set<int64_t>, kLinearNames.size()>;

AdaptedLayers FindAdaptedLayers(const std::filesystem::path& folder, int64_t rank) {
  const std::string source = (folder / kAdapterWeightsFile).string();
  StoredTensors stored;
  AddAdapterFile(folder, stored);
  auto& tensors = stored.tensors();
  Require(!tensors.empty(), "{} adapts no layer of a text model", source);

  AdaptedLayers adapted;
  while (!tensors.empty()) {
    const std::string name = tensors.begin()->first;
    const int64_t layer = LayerOf(name.substr(name.find('.') + 1)).value_or(0);
    const auto part = [&](const LinearName& linear, char matrix) {
      return Format("model.{}.lora_{}.weight", linear.HfPath(layer), matrix);
    };
    const auto* linear = std::ranges::find_if(kLinearNames, [&](const LinearName& known) {
      return name == part(known, 'A') || name == part(known, 'B');
    });
    Require(linear != kLinearNames.end(),
            "{} holds tensor {}, but only LoRA on the linear layers inside blocks is implemented",
            source, name);
    const auto down = tensors.extract(part(*linear, 'A'));
    const auto up = tensors.extract(part(*linear, 'B'));
    Require(!down.empty() && !up.empty(), "{} holds tensor {} without the other of its pair",
            source, name);
    Require(down.mapped().matrix.rows == rank && up.mapped().matrix.cols == rank,
            "{}: the tensors of {} do not have the rank of {} that {} gives as r", source,
            linear->HfPath(layer), rank, kAdapterConfigFile);
    adapted.at(linear - kLinearNames.begin()).insert(layer);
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
  for (size_t index = 0; index < kLinearNames.size(); ++index) {
    const LinearName& linear = kLinearNames.at(index);
    if (adapted.at(index).empty()) continue;
    if (plain_list && std::count(modules.begin(), modules.end(), Json(linear.hf_name)) > 0) {
      targets.emplace_back(linear.name);
      continue;
    }
    for (const int64_t layer : adapted.at(index)) targets.push_back(linear.Path(layer));
  }
  return targets;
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

AdapterInfo ReadPeftConfig(const std::filesystem::path& folder) {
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
  lora.targets = ListTargets(settings, FindAdaptedLayers(folder, lora.rank));
  AdapterInfo info = ReadPeftBase(folder);
  info.lora = lora;
  return info;
}

void LoadPeftWeights(Context& context, std::span<const Parameter> adapter_parameters,
                     const std::filesystem::path& folder) {
  StoredTensors stored;
  AddAdapterFile(folder, stored);
  // Only the names of norms depend on the config.
  const auto name_of = [](const Parameter& parameter) { return HfTensorName({}, parameter.name); };
  stored.Upload(context, adapter_parameters, name_of,
                Format("the adapter in {} does not fit its base", folder.string()),
                "the base model");
}

std::vector<std::string> ParseLoraTargets(std::span<const std::string> words) {
  std::set<std::string_view> wanted;
  for (const std::string& list : words) {
    for (const auto piece : std::views::split(list, ',')) {
      const std::string_view word(piece.begin(), piece.end());
      bool known = false;
      for (const LinearName& linear : kLinearNames) {
        if (word != "all-linear" && word != linear.hf_name && word != linear.name) continue;
        wanted.insert(linear.name);
        known = true;
      }
      Require<UsageError>(
          known,
          "\"{}\" is not a LoRA target: choose from q_proj, k_proj, v_proj, o_proj, "
          "gate_proj, up_proj, down_proj and all-linear",
          word);
    }
  }
  std::vector<std::string> targets;
  for (const LinearName& linear : kLinearNames) {
    if (wanted.contains(linear.name)) targets.emplace_back(linear.name);
  }
  return targets;
}

}  // namespace lapidary
