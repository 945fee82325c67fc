#include "util/records/parts.h"

#include <algorithm>
#include <array>
#include <utility>

#include "util/error.h"
#include "util/io/json_values.h"
#include "util/records/columns.h"

namespace lapidary {
namespace {

enum class PartKind : uint8_t { kUnknown, kText, kReasoning, kCall, kResult, kMedia };

constexpr auto kTypes = std::to_array<std::pair<std::string_view, PartKind>>({
    {"text", PartKind::kText},
    {"input_text", PartKind::kText},
    {"output_text", PartKind::kText},
    {"thinking", PartKind::kReasoning},
    {"reasoning", PartKind::kReasoning},
    {"reasoning_text", PartKind::kReasoning},
    {"tool_use", PartKind::kCall},
    {"tool_result", PartKind::kResult},
    {"image", PartKind::kMedia},
    {"image_url", PartKind::kMedia},
    {"input_image", PartKind::kMedia},
    {"audio", PartKind::kMedia},
    {"input_audio", PartKind::kMedia},
    {"video", PartKind::kMedia},
    {"video_url", PartKind::kMedia},
});

PartKind KindOfType(const OrderedJson& type) {
  if (!type.is_string()) return PartKind::kUnknown;
  const auto found = std::ranges::find(kTypes, NormalName(type.get_ref<const std::string&>()),
                                       [](const auto& known) { return known.first; });
  return found == kTypes.end() ? PartKind::kUnknown : found->second;
}

void AddCall(OrderedJson call, Parts& parts) {
  OrderedJson wrapped = OrderedJson::object();
  if (OrderedJson id = Take(call, {"id"}); !id.is_null()) wrapped["id"] = std::move(id);
  wrapped["type"] = "function";
  wrapped["function"]["name"] = Take(call, {"name"});
  wrapped["function"]["arguments"] = Take(call, {"args", "input", "arguments"});
  parts.calls.push_back(std::move(wrapped));
}

void AddResult(OrderedJson result, Parts& parts) {
  OrderedJson message = OrderedJson::object();
  message["role"] = "tool";
  message["content"] = Take(result, {"response", "content"});
  message["name"] = Take(result, {"name"});
  message["tool_call_id"] = Take(result, {"tool_use_id", "id"});
  if (parts.is_padded) EraseNullsWithin(message["content"]);
  parts.results.push_back(std::move(message));
}

// Gemini's parts have no type, and are told apart by their keys. Returns false for one of text.
bool AddUntyped(OrderedJson& part, Parts& parts, std::string_view source) {
  Require(IsPadding(Take(part, {"filedata", "file_data", "inlinedata", "inline_data"})),
          "{} has a part that is a file or other media, but only text can be trained on", source);
  OrderedJson call = Take(part, {"functioncall", "function_call"});
  OrderedJson result = Take(part, {"functionresponse", "function_response"});
  if (call.is_object() && !IsPadding(call)) {
    AddCall(std::move(call), parts);
  } else if (result.is_object() && !IsPadding(result)) {
    AddResult(std::move(result), parts);
  } else {
    return false;
  }
  return true;
}

[[noreturn]] void RefuseWordless(std::string_view source) {
  Fail(R"({} has a part with no text; write it as {{"type": "text", "text": ...}}, or as a string)",
       source);
}

// A part of an unknown type is taken for text only if it has a "text".
void AddWords(OrderedJson& part, const OrderedJson& type, Parts& parts, std::string_view source) {
  const PartKind kind = type.is_null() ? PartKind::kText : KindOfType(type);
  const bool is_reasoning = kind == PartKind::kReasoning || Take(part, {"thought"}) == true;
  OrderedJson text = kind == PartKind::kUnknown
                         ? Take(part, {"text"})
                         : Take(part, {"text", "value", "content", "thinking", "reasoning"});
  if (is_reasoning && text.is_array()) text = ReadParts(std::move(text), source).text;
  if (type.is_string() &&
      (kind == PartKind::kMedia || (kind == PartKind::kUnknown && !text.is_string()))) {
    Fail("{} has a part of type {}, but only text can be trained on", source,
         QuoteName(type.get_ref<const std::string&>()));
  }
  if (!text.is_string()) RefuseWordless(source);
  (is_reasoning ? parts.reasoning : parts.text) += text.get_ref<const std::string&>();
}

void AddPart(OrderedJson part, Parts& parts, std::string_view source) {
  if (part.is_string()) {
    parts.text += part.get_ref<const std::string&>();
    return;
  }
  if (!part.is_object()) RefuseWordless(source);
  parts.is_padded = parts.is_padded || std::count(part.begin(), part.end(), nullptr) > 0;
  const OrderedJson type = Take(part, {"type"});
  if (KindOfType(type) == PartKind::kCall) {
    AddCall(std::move(part), parts);
  } else if (KindOfType(type) == PartKind::kResult) {
    AddResult(std::move(part), parts);
  } else if (!type.is_null() || !AddUntyped(part, parts, source)) {
    AddWords(part, type, parts, source);
  }
}

}  // namespace

bool IsPart(const OrderedJson& value) {
  if (!value.is_object()) return false;
  const auto has = [&](const char* key) { return value.contains(key) && !value[key].is_null(); };
  if (!has("type")) {
    return has("text") && value["text"].is_string() &&
           std::count(value.begin(), value.end(), nullptr) + 1 == std::ssize(value);
  }
  // Data, too, may have a "type" that is "text".
  switch (KindOfType(value["type"])) {
    case PartKind::kUnknown:
      return false;
    case PartKind::kText:
    case PartKind::kReasoning:
      return std::ranges::any_of(std::array{"text", "value", "content", "thinking", "reasoning"},
                                 has);
    default:
      return true;
  }
}

bool HoldsParts(const OrderedJson& value) {
  if (value.is_object()) {
    return value.contains("type") && value["type"].is_array() &&
           std::ranges::any_of(AsRows(value), IsPart);
  }
  return value.is_array() && std::ranges::any_of(value, IsPart) &&
         std::ranges::all_of(
             value, [](const OrderedJson& item) { return item.is_string() || IsPart(item); });
}

Parts ReadParts(OrderedJson value, std::string_view source) {
  Parts parts;
  value = AsRows(std::move(value));
  if (!value.is_array()) value = OrderedJson::array({std::move(value)});
  for (OrderedJson& part : value) AddPart(std::move(part), parts, source);
  return parts;
}

}  // namespace lapidary
