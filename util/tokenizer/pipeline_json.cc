#include "util/tokenizer/pipeline_json.h"

#include <algorithm>
#include <string>
#include <vector>

#include "util/error.h"
#include "util/tokenizer/pre_tokenizer.h"

namespace lapidary {
namespace {

Json Field(const Json& object, std::string_view name) { return object.value(name, Json()); }

// Absent, null, false, zero and empty all switch an option off.
bool IsOff(const Json& option) {
  return option.is_null() || option == Json(false) || option == 0 ||
         (option.is_string() && option.get_ref<const std::string&>().empty());
}

void RequireSupported(bool supported, std::string_view name, const Json& value,
                      std::string_view source) {
  if (supported) return;
  const bool has_type = value.is_object() && value.contains("type");
  Fail(
      "{}: {} is {}, which is not supported; use a BPE tokenizer like Gemma's, Llama's, Qwen's or "
      "GPT-2's",
      source, name,
      has_type ? Format("a {} set up as {}", Excerpt(value["type"]), Excerpt(value))
               : Excerpt(value));
}

// The steps of a component, which may be null or a Sequence that holds them under `list`.
std::vector<Json> Steps(const Json& component, const char* list) {
  if (component.is_null()) return {};
  if (component.at("type") != "Sequence") return {component};
  std::vector<Json> steps;
  for (const Json& part : component.at(list)) {
    std::ranges::move(Steps(part, list), std::back_inserter(steps));
  }
  return steps;
}

Json SpaceMarkNormalizer() {
  return {{"type", "Replace"}, {"pattern", {{"String", " "}}}, {"content", kSpaceMark}};
}

Json ByteFallbackDecoder() {
  return Json::parse(R"({"type": "Sequence", "decoders": [
      {"type": "Replace", "pattern": {"String": "\u2581"}, "content": " "},
      {"type": "ByteFallback"}, {"type": "Fuse"}]})");
}

Json MarkPrepender() { return {{"type", "Prepend"}, {"prepend", kSpaceMark}}; }

Json FirstSpaceStripper() {
  return {{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}};
}

// Each of these takes one step into the pipeline, and says whether it is supported at that point.

bool TakeNormalizer(const Json& step, Pipeline& pipeline) {
  if (step.at("type") == "NFC") {
    pipeline.nfc = true;
  } else if (step == SpaceMarkNormalizer()) {
    pipeline.marks_spaces = true;
  } else if (step == MarkPrepender() && !pipeline.prepends_mark) {
    pipeline.prepends_mark = true;
  } else {
    return false;
  }
  return true;
}

bool TakeMetaspace(const Json& step, Pipeline& pipeline) {
  const std::string scheme =
      step.value("prepend_scheme", Field(step, "add_prefix_space") == false ? "never" : "always");
  pipeline.metaspace = true;
  pipeline.splits_at_marks = Field(step, "split") != false;
  if (scheme == "first") pipeline.prefix = Pipeline::Prefix::kFirst;
  if (scheme == "always") pipeline.prefix = Pipeline::Prefix::kAlways;
  return step.at("replacement").get<std::string>() == kSpaceMark && !pipeline.prepends_mark &&
         (scheme == "never" || pipeline.prefix != Pipeline::Prefix::kNever);
}

bool TakeSplit(const Json& step, Pipeline& pipeline) {
  const Json& pattern = step.at("pattern");
  const bool inverts = step.value("invert", false);
  // Gemma's, which changes nothing, since no space outlives its normalizer.
  if (pattern == Json{{"String", " "}}) return pipeline.marks_spaces && !inverts;
  if (!pipeline.pattern.empty()) return false;
  pipeline.pattern = pattern.value("Regex", "");
  // The patterns leave nothing between their matches, so keeping those alone is the same.
  return IsKnownWordPattern(pipeline.pattern) &&
         step.at("behavior") == (inverts ? "Removed" : "Isolated");
}

bool TakeByteLevel(const Json& step, Pipeline& pipeline) {
  pipeline.byte_level = true;
  const bool has_pattern = !pipeline.pattern.empty();
  if (step.at("add_prefix_space").get<bool>()) {
    if (has_pattern || pipeline.digits != Pipeline::Digits::kUncut) return false;
    pipeline.prefix = Pipeline::Prefix::kAlways;
  }
  if (!has_pattern) pipeline.pattern = kGpt2WordPattern;
  return step.value("use_regex", true) != has_pattern && !pipeline.marks_spaces &&
         !pipeline.prepends_mark;
}

bool TakePreTokenizer(const Json& step, Pipeline& pipeline) {
  const Json& type = step.at("type");
  if (pipeline.byte_level || pipeline.metaspace) return false;
  if (type == "Metaspace") return TakeMetaspace(step, pipeline);
  if (type == "Split") return TakeSplit(step, pipeline);
  if (type == "ByteLevel") return TakeByteLevel(step, pipeline);
  if (type != "Digits" || pipeline.digits != Pipeline::Digits::kUncut) return false;
  pipeline.digits = step.at("individual_digits").get<bool>() ? Pipeline::Digits::kSingle
                                                             : Pipeline::Digits::kRuns;
  return pipeline.pattern.empty();
}

// Strip, and Metaspace in part, drop the text's first space, which decoding leaves to the caller.
bool IsSupportedDecoder(const Json& step, const Pipeline& pipeline) {
  const Json& type = step.at("type");
  if (pipeline.byte_level) return type == "ByteLevel";
  return std::ranges::count(ByteFallbackDecoder()["decoders"], step) > 0 || type == "Metaspace" ||
         step == FirstSpaceStripper();
}

}  // namespace

Json PipelineToJson(const Pipeline& pipeline) {
  Json tree = {{"version", "1.0"}, {"pre_tokenizer", nullptr}, {"model", {{"type", "BPE"}}}};
  if (!pipeline.byte_level) {
    tree["model"].update({{"fuse_unk", true}, {"byte_fallback", true}});
    tree["normalizer"] = SpaceMarkNormalizer();
    tree["decoder"] = ByteFallbackDecoder();
    if (!pipeline.prepends_mark) return tree;
    tree["normalizer"] = {{"type", "Sequence"},
                          {"normalizers", {MarkPrepender(), SpaceMarkNormalizer()}}};
    tree["decoder"]["decoders"].push_back(FirstSpaceStripper());
    return tree;
  }
  const bool is_gpt2 = pipeline.pattern == kGpt2WordPattern;
  Json steps = Json::array();
  if (pipeline.digits != Pipeline::Digits::kUncut)
    steps.push_back(
        {{"type", "Digits"}, {"individual_digits", pipeline.digits == Pipeline::Digits::kSingle}});
  if (!is_gpt2)
    steps.push_back({{"type", "Split"},
                     {"pattern", {{"Regex", pipeline.pattern}}},
                     {"behavior", "Isolated"},
                     {"invert", false}});
  tree["decoder"] = {{"type", "ByteLevel"},
                     {"add_prefix_space", false},
                     {"trim_offsets", false},
                     {"use_regex", is_gpt2}};
  steps.push_back(tree["decoder"]);
  tree["pre_tokenizer"] = {{"type", "Sequence"}, {"pretokenizers", steps}};
  tree["normalizer"] = pipeline.nfc ? Json{{"type", "NFC"}} : Json();
  tree["model"]["ignore_merges"] = pipeline.ignore_merges;
  return tree;
}

Pipeline ReadPipeline(const Json& json, std::string_view source) {
  const Json& model = json.at("model");
  const auto require_option = [&](bool supported, std::string_view name) {
    RequireSupported(supported, Format("the model's {}", name), Field(model, name), source);
  };
  // The oldest files, such as GPT-2's, state no type.
  require_option(model.value("type", model.contains("merges") ? "BPE" : "") == "BPE", "type");
  for (const char* name : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    require_option(IsOff(Field(model, name)), name);
  }

  Pipeline pipeline;
  for (const Json& step : Steps(Field(json, "normalizer"), "normalizers")) {
    RequireSupported(TakeNormalizer(step, pipeline), "normalizer", step, source);
  }
  for (const Json& step : Steps(Field(json, "pre_tokenizer"), "pretokenizers")) {
    RequireSupported(TakePreTokenizer(step, pipeline), "pre_tokenizer", step, source);
  }
  if (!pipeline.byte_level) {
    RequireSupported(pipeline.pattern.empty() && pipeline.digits == Pipeline::Digits::kUncut,
                     "pre_tokenizer, with no ByteLevel,", Field(json, "pre_tokenizer"), source);
    RequireSupported(pipeline.marks_spaces || pipeline.metaspace,
                     "normalizer, with no Metaspace or ByteLevel,", Field(json, "normalizer"),
                     source);
  }
  require_option(IsOff(Field(model, "byte_fallback")) == pipeline.byte_level, "byte_fallback");
  pipeline.ignore_merges = !IsOff(Field(model, "ignore_merges"));
  require_option(pipeline.byte_level || !pipeline.ignore_merges, "ignore_merges");
  for (const Json& step : Steps(Field(json, "decoder"), "decoders")) {
    RequireSupported(IsSupportedDecoder(step, pipeline), "decoder", step, source);
  }
  return pipeline;
}

Json ReadLeadingId(const Json& json, std::string_view source) {
  Json leading;
  for (const Json& step : Steps(Field(json, "post_processor"), "processors")) {
    if (step.at("type") == "ByteLevel") continue;  // It changes offsets alone.
    RequireSupported(step.at("type") == "TemplateProcessing", "post_processor", step, source);
    for (const Json& piece : step.at("single")) {
      if (piece.contains("Sequence")) break;
      const std::string name = piece.at("SpecialToken").at("id");
      for (const Json& id : step.at("special_tokens").at(name).at("ids")) {
        RequireSupported(leading.is_null(), "post_processor, with several tokens before the text,",
                         step, source);
        leading = id;
      }
    }
  }
  return leading;
}

}  // namespace lapidary
