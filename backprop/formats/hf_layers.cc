#include "backprop/formats/hf_layers.h"

#include <algorithm>
#include <array>
#include <utility>

#include "backprop/formats/hf_classes.h"
#include "backprop/formats/hf_gemma4.h"
#include "backprop/formats/hf_hybrids.h"
#include "util/error.h"

namespace lapidary {
namespace {

constexpr auto kRopeKeys = std::to_array<std::string_view>(
    {"rope_type", "type", "rope_theta", "factor", "low_freq_factor", "high_freq_factor",
     "original_max_position_embeddings", "partial_rotary_factor"});

// From a rope_scaling or rope_parameters object, with `theta` where that has none.
RopeConfig ParseRope(const Settings& parameters, double theta) {
  const char* type_key = parameters.Has("rope_type") ? "rope_type" : "type";
  const Json& type = parameters.Get(type_key);
  const bool scaled = type == "linear" || type == "llama3";
  parameters.Expect(type.is_null() || type == "default" || scaled, type_key,
                    "default, linear or llama3: nothing else is implemented");
  parameters.ExpectOnly("partial_rotary_factor", 1);
  for (const auto& [key, value] : parameters.values().items()) {
    Require(std::ranges::count(kRopeKeys, key) > 0, "{}: {} is not implemented",
            parameters.source(), Excerpt(key));
  }
  RopeConfig rope = {.theta = parameters.NumberOr("rope_theta", theta),
                     .scaling = scaled ? parameters.Number("factor") : 1};
  if (type == "llama3") {
    rope.ramp = {.positions = parameters.Integer("original_max_position_embeddings"),
                 .low_turns = parameters.Number("low_freq_factor"),
                 .high_turns = parameters.Number("high_freq_factor")};
  }
  return rope;
}

// Gemma 4 has version 5's keys alone, and a type that leaves the slow pairs unturned.
RopeConfig ReadGemma4Rope(const Settings& settings, bool local) {
  if (!settings.Has("rope_parameters"))
    return local ? RopeConfig{.theta = 1e4} : RopeConfig{.theta = 1e6, .turned_share = 0.25};
  const Settings all = settings.Object("rope_parameters");
  const Settings parameters = all.Object(local ? kLocalLayer : kGlobalLayer);
  const double theta = parameters.Number("rope_theta");
  if (parameters.Get("rope_type") != "proportional") return ParseRope(parameters, theta);
  return {.theta = theta,
          .scaling = parameters.NumberOr("factor", 1),
          .turned_share = parameters.NumberOr("partial_rotary_factor", 1)};
}

// Version 4 has rope_theta and rope_scaling, and version 5 rope_parameters. Where a file has both,
// version 5 lets rope_scaling win.
RopeConfig ReadRope(const Settings& settings, Family family, bool local) {
  if (family == Family::kGemma4) return ReadGemma4Rope(settings, local);
  const Settings scaling = settings.Object("rope_scaling");
  const Settings parameters = settings.Object("rope_parameters");
  const double theta = settings.Number("rope_theta");
  if (family != Family::kGemma3) {
    const Settings& given = scaling.values().empty() ? parameters : scaling;
    Json values = given.values();
    // The first is read with Qwen3.5's other keys, and the rest are for images.
    for (const char* key : {"partial_rotary_factor", "mrope_section", "mrope_interleaved"}) {
      if (family == Family::kQwen35) values.erase(key);
    }
    return ParseRope({values, given.source()}, theta);
  }
  for (const auto& [key, value] : parameters.values().items()) {
    settings.Expect(key == kLocalLayer || key == kGlobalLayer, "rope_parameters",
                    "keyed by sliding_attention and full_attention");
  }
  if (local) {
    return ParseRope(parameters.Object(kLocalLayer), settings.Number("rope_local_base_freq"));
  }
  const RopeConfig global = ParseRope(parameters.Object(kGlobalLayer), theta);
  return scaling.values().empty() ? global : ParseRope(scaling, global.theta);
}

// Despite its name, SmolLM3's list has a 1 where there is RoPE.
bool HasRope(const Settings& settings, Family family, int64_t index) {
  if (family != Family::kSmolLm3) return true;
  if (!settings.Has("no_rope_layers")) {
    const int64_t period = settings.Integer("no_rope_layer_interval");
    settings.Expect(period > 0, "no_rope_layer_interval", "above 0");
    return (index + 1) % period != 0;
  }
  const Json& flags = settings.Get("no_rope_layers");
  settings.Expect(flags.is_array() && index < std::ssize(flags) && flags[index].is_number(),
                  "no_rope_layers", "a list with a 0 or 1 for each layer");
  return flags[index] != 0;
}

bool IsLocalLayer(const Settings& settings, Family family, int64_t index) {
  if (IsHybrid(family)) return false;
  if (family == Family::kGemma4 && index + 1 == settings.Integer("num_hidden_layers")) return false;
  if (settings.Has("layer_types")) return !IsListedAsGlobal(settings, index, kLocalLayer);
  if (family == Family::kGemma2) return index % 2 == 0;
  if (family == Family::kGemma4) return (index + 1) % 6 != 0;
  if (family == Family::kGemma3) {
    const int64_t period = settings.Integer("sliding_window_pattern");
    settings.Expect(period > 0, "sliding_window_pattern", "above 0");
    return (index + 1) % period != 0;
  }
  if (!settings.Has("sliding_window")) return false;
  if (family == Family::kSmolLm3)
    return settings.Flag("use_sliding_window") && !HasRope(settings, family, index);
  return family == Family::kMistral ||
         (settings.Flag("use_sliding_window") && index >= settings.Integer("max_window_layers"));
}

int64_t ReadWindow(const Settings& settings) {
  constexpr const char* kSwitch = "use_sliding_window";
  settings.Expect(!settings.values().contains(kSwitch) || settings.Flag(kSwitch), kSwitch,
                  "true, since layer_types has sliding_attention");
  const int64_t window = settings.Integer("sliding_window");
  settings.Expect(window > 0, "sliding_window", "above 0");
  return window;
}

Json ScalingToJson(const RopeConfig& rope) {
  if (rope.ramp) {
    return {{"rope_type", "llama3"},
            {"factor", rope.scaling},
            {"original_max_position_embeddings", rope.ramp->positions},
            {"low_freq_factor", rope.ramp->low_turns},
            {"high_freq_factor", rope.ramp->high_turns}};
  }
  return rope.scaling == 1 ? Json() : Json{{"rope_type", "linear"}, {"factor", rope.scaling}};
}

Json ToGemma4Json(const RopeConfig& rope) {
  Json json = ScalingToJson(rope);
  if (json.is_null()) json["rope_type"] = "default";
  if (rope.turned_share != 1)
    json.update({{"rope_type", "proportional"}, {"partial_rotary_factor", rope.turned_share}});
  json["rope_theta"] = rope.theta;
  return json;
}

}  // namespace

bool IsListedAsGlobal(const Settings& settings, int64_t index, const char* other_type) {
  const Json& types = settings.Get("layer_types");
  settings.Expect(types.is_array() && std::ssize(types) == settings.Integer("num_hidden_layers"),
                  "layer_types", "a list of num_hidden_layers entries");
  Require(types[index] == other_type || types[index] == kGlobalLayer,
          "{}: layer_types has {}, but only {} and {} are implemented", settings.source(),
          Excerpt(types[index]), other_type, kGlobalLayer);
  return types[index] == kGlobalLayer;
}

std::vector<LayerConfig> ReadHfLayers(const Settings& settings, Family family) {
  const int32_t heads = settings.Integer("num_attention_heads");
  settings.Expect(heads > 0, "num_attention_heads", "above 0");
  LayerConfig layer = {
      .query_heads = heads,
      .kv_heads = settings.IntegerOr("num_key_value_heads", heads),
      .head_size = settings.IntegerOr("head_dim", settings.Integer("hidden_size") / heads),
      .feed_forward_size = settings.Integer("intermediate_size")};
  const int64_t count = settings.Integer("num_hidden_layers");
  settings.Expect(count >= 1 && count <= ModelConfig::kMaxLayers, "num_hidden_layers",
                  Format("from 1 to {}", ModelConfig::kMaxLayers));
  const RopeConfig global_rope = ReadRope(settings, family, false);
  const RopeConfig local_rope = ReadRope(settings, family, true);
  std::vector<LayerConfig> layers;
  for (int64_t index = 0; index < count; ++index) {
    const bool local = IsLocalLayer(settings, family, index);
    layer.window = local ? ReadWindow(settings) : 0;
    layer.rope = local ? local_rope : global_rope;
    if (!HasRope(settings, family, index)) layer.rope.turned_share = 0;
    layers.push_back(layer);
  }
  return layers;
}

// RoPE goes under version 4's keys: version 5 reads those, while version 4 ignores the new ones.
// Likewise layer_types has the older keys beside it, for the versions before it.
Json HfLayersToJson(const ModelConfig& config) {
  const auto is_local = [](const LayerConfig& layer) { return layer.window > 0; };
  const auto first_global = std::ranges::find_if_not(config.layers, is_local);
  const auto first_local = std::ranges::find_if(config.layers, is_local);
  const auto end = config.layers.end();
  const LayerConfig& global = first_global == end ? *first_local : *first_global;
  const LayerConfig& local = first_local == end ? *first_global : *first_local;

  // Gemma wants a window even where no layer uses it.
  const Json unused_window = HfClassOf(config.family).gemma ? Json(config.max_positions) : Json();
  Json json = {{"intermediate_size", global.feed_forward_size},
               {"num_attention_heads", global.query_heads},
               {"num_key_value_heads", global.kv_heads},
               {"head_dim", global.head_size},
               {"num_hidden_layers", std::ssize(config.layers)},
               {"rope_theta", global.rope.theta},
               {"rope_scaling", ScalingToJson(global.rope)},
               {"rope_local_base_freq", local.rope.theta},
               {"sliding_window", is_local(local) ? Json(local.window) : unused_window},
               {"sliding_window_pattern", first_global - config.layers.begin() + 1},
               {"use_sliding_window", is_local(local)},
               {"max_window_layers", first_local - config.layers.begin()}};
  for (const LayerConfig& layer : config.layers) {
    json["layer_types"].push_back(is_local(layer) ? kLocalLayer : kGlobalLayer);
    json["no_rope_layers"].push_back(layer.rope.turned_share == 0 ? 0 : 1);
  }
  if (IsHybrid(config.family)) json.update(HybridToJson(config, ScalingToJson(global.rope)));
  if (config.family == Family::kGemma4) {
    json.update(Gemma4ToJson(config, local, global));
    json["rope_parameters"] = {{kLocalLayer, ToGemma4Json(local.rope)},
                               {kGlobalLayer, ToGemma4Json(global.rope)}};
  }
  const Json local_scaling = ScalingToJson(local.rope);
  if (config.family == Family::kGemma3 && is_local(local) && !local_scaling.is_null()) {
    // Only version 5 can say this.
    json["rope_parameters"] = {{kLocalLayer, local_scaling},
                               {kGlobalLayer, {{"rope_type", "default"}}}};
  }
  return json;
}

}  // namespace lapidary
