#include "util/records/messages.h"

#include <algorithm>
#include <array>
#include <utility>

#include "util/chat/reasoning.h"
#include "util/error.h"
#include "util/io/json.h"
#include "util/io/json_values.h"
#include "util/records/columns.h"
#include "util/records/parts.h"
#include "util/records/text_reader.h"
#include "util/records/tools.h"

namespace lapidary {
namespace {

// ShareGPT's role for a reply whose text is a call, as JSON.
constexpr std::string_view kCallRole = "function_call";

constexpr auto kRoles = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"user", "user"},
    {"assistant", "assistant"},
    {"system", "system"},
    {"tool", "tool"},
    {"human", "user"},
    {"gpt", "assistant"},
    {"chatgpt", "assistant"},
    {"model", "assistant"},
    {"bot", "assistant"},
    {"developer", "system"},
    {"observation", "tool"},
    {"function", "tool"},
    {"function_response", "tool"},
    {kCallRole, kCallRole},
});

// Each says whether a reply is to be learned.
constexpr auto kMaskKeys =
    std::to_array<std::string_view>({"weight", "loss", "train", "trainable", "loss_weight"});
constexpr auto kKeysForTemplates = std::to_array<std::string_view>({"name", "tool_call_id", "id"});

// Empty for an unknown one.
std::string_view MeaningOfRole(const std::string& written) {
  const std::string name = NormalName(written);
  for (const auto& [alias, meaning] : kRoles) {
    if (name == alias) return meaning;
  }
  return "";
}

std::string_view ReadRole(const OrderedJson& role, std::string_view source) {
  Require(role.is_string(), R"({} needs a "role" or a "from" that is a string)", source);
  const auto& written = role.get_ref<const std::string&>();
  const std::string_view meaning = MeaningOfRole(written);
  if (!meaning.empty()) return meaning;
  Fail("{} has the unknown role {}; use system, user, assistant or tool", source,
       QuoteName(written));
}

// The role of a message, or of the first in an object of lists. Null if the value says nothing.
const OrderedJson* FindRole(const OrderedJson& value) {
  constexpr std::array kSayings = {"content", "value",      "text",
                                   "parts",   "tool_calls", "function_call"};
  if (std::ranges::none_of(kSayings, [&](const char* key) { return value.contains(key); })) {
    return nullptr;
  }
  for (const char* key : {"role", "from"}) {
    if (!value.contains(key) || value[key].empty()) continue;
    return value[key].is_array() ? &value[key].front() : &value[key];
  }
  return nullptr;
}

// Null content is the usual way to write a call, and so shows no padding.
bool HasPadding(const OrderedJson& message) {
  return message.is_object() &&
         std::ranges::any_of(
             message.get_ref<const OrderedJson::object_t&>(),
             [](const auto& entry) { return entry.second.is_null() && entry.first != "content"; });
}

bool IsMasked(const OrderedJson& flag, const std::string& key, std::string_view source) {
  if (flag.is_boolean()) return !flag.get<bool>();
  if (flag.is_number() && (flag == 0 || flag == 1)) return flag == 0;
  Fail("{}: {} is {}, but must be 0 or 1, or false or true", source, QuoteName(key),
       Excerpt(Json(flag)));
}

// Gemma keeps a call's results in the message that made it.
OrderedJson ResultsWithinReply(OrderedJson& written, std::string_view source) {
  OrderedJson results = Take(written, {"tool_responses"});
  if (results.is_null()) return results;
  results = ReadList(AsRows(std::move(results)), source);
  for (OrderedJson& result : results) result = {{"functionResponse", std::move(result)}};
  return results.empty() ? OrderedJson() : ReadParts(std::move(results), source).results;
}

// Whether the content is a value in its own right, rather than text or parts.
bool IsData(const OrderedJson& content, std::string_view role) {
  if (!content.is_structured() || (content.is_array() && content.empty())) return false;
  if (role == "tool") {
    return !HoldsParts(content) || (content.is_array() && !content[0].contains("type"));
  }
  if (role != "assistant" || HoldsParts(content)) return false;
  return content.is_object() ? !IsPart(content) : !content[0].is_string() && !IsPart(content[0]);
}

// Sets `content`, and returns what else the parts held. Gemini's `are_parts`, whatever they look
// like.
Parts ReadContent(OrderedJson written, std::string_view role, bool are_parts,
                  std::string_view source, OrderedJson& content) {
  const bool is_reply = role == "assistant";
  Parts parts;
  if (written.is_string()) {
    content = std::move(written);
  } else if (!are_parts && IsData(written, role)) {
    content = is_reply ? OrderedJson(SpacedJson(written)) : std::move(written);
  } else if (are_parts || written.is_array() || IsPart(written) || HoldsParts(written)) {
    parts = ReadParts(std::move(written), source);
    content = is_reply ? std::move(parts.text) : parts.reasoning + parts.text;
  } else {
    content = ReadText(std::move(written), source);
  }
  return parts;
}

std::string ReadPart(OrderedJson part, std::string_view source) {
  Require(part.is_object() && (part.contains("type") || part.contains("text")),
          R"({} is a list, but not of {{"type": "text", "text": ...}} parts; save it as a string)",
          source);
  Parts parts = ReadParts(std::move(part), source);
  Require(parts.calls.is_null() && parts.results.is_null(),
          "{} has a call or its result, but must be text", source);
  return parts.reasoning + parts.text;
}

}  // namespace

OrderedJson MessageReader::ReadMessages(OrderedJson list, std::string_view source) {
  if (list.is_string()) {
    if (OrderedJson parsed = ParseIfStructured(list); !parsed.is_null()) list = std::move(parsed);
  }
  list = AsRows(std::move(list));
  if (list.is_object() && HoldsMessages(list)) list = OrderedJson::array({std::move(list)});
  list = ReadList(std::move(list), source);
  is_padded_ = is_padded_ || std::ranges::any_of(list, HasPadding);
  OrderedJson messages = OrderedJson::array();
  messages.get_ref<OrderedJson::array_t&>().reserve(list.size());
  int64_t number = 0;
  for (OrderedJson& message : list) {
    Add(std::move(message), std::string(source) + ", message " + std::to_string(++number),
        messages);
  }
  return messages;
}

OrderedJson MessageReader::ReadHistory(OrderedJson list, std::string_view source) {
  list = ReadList(AsRows(std::move(list)), source);
  if (!list.empty() && list.front().is_object()) return ReadMessages(std::move(list), source);
  OrderedJson messages = OrderedJson::array();
  for (OrderedJson& pair : list) {
    Require(pair.is_array() && pair.size() == 2, "{} must hold pairs of [prompt, reply]", source);
    messages.push_back(MakeMessage("user", ReadText(std::move(pair.front()), source)));
    messages.push_back(MakeMessage("assistant", ReadText(std::move(pair.back()), source)));
  }
  return messages;
}

OrderedJson MessageReader::ReadReply(OrderedJson content, std::string_view source) {
  OrderedJson messages = OrderedJson::array();
  if (content.is_object() && !HoldsParts(content)) {
    messages.push_back(MakeMessage("assistant", SpacedJson(content)));
  } else if (content.is_object() ||
             (content.is_array() && !content.empty() && content[0].is_object())) {
    Add({{"role", "assistant"}, {"content", std::move(content)}}, source, messages);
  } else {
    // This refuses a list of strings, which may be one answer or several that would each be right.
    messages.push_back(MakeMessage("assistant", ReadText(std::move(content), source)));
  }
  return messages;
}

std::string MessageReader::UnknownKeys() const {
  std::string keys;
  for (const std::string& key : unknown_keys_) keys += (keys.empty() ? "" : ", ") + QuoteName(key);
  return keys;
}

void MessageReader::Add(OrderedJson written, std::string_view source, OrderedJson& messages) {
  Require(written.is_object(), R"({} is of type {}, but must be {{"role": ..., "content": ...}})",
          source, written.type_name());
  OrderedJson content = Take(written, {"content", "value", "text"});
  const bool is_gemini = content.is_null() && !(content = Take(written, {"parts"})).is_null();
  const OrderedJson written_role = Take(written, {"role", "from"});
  std::string_view role =
      is_gemini && written_role.is_null() ? "user" : ReadRole(written_role, source);
  OrderedJson calls = Take(written, {"tool_calls", "function_call"});
  if (role == kCallRole) {
    role = "assistant";
    calls = std::exchange(content, nullptr);
  }
  if (!calls.is_null()) calls = ReadCalls(std::move(calls), *tools_, is_padded_, source);
  Require(!content.is_null() || !calls.empty() || written.contains("content") ||
              written.contains("value"),
          R"({} needs a "content" or a "value")", source);

  const bool is_reply = role == "assistant";
  OrderedJson message = MakeMessage(role, "");
  Parts parts = ReadContent(std::move(content), role, is_gemini, source, message["content"]);
  if (!parts.calls.is_null()) {
    for (OrderedJson& call :
         ReadCalls(std::move(parts.calls), *tools_, is_padded_ || parts.is_padded, source)) {
      calls.push_back(std::move(call));
    }
  }
  if (!calls.empty()) message["tool_calls"] = std::move(calls);
  OrderedJson later_results = is_reply ? ResultsWithinReply(written, source) : OrderedJson();
  MoveOtherKeys(written, message, source);
  if (is_reply && !parts.reasoning.empty() && ReasoningOf(message).empty()) {
    message[kReasoningKeys[0]] = std::move(parts.reasoning);
  }

  for (OrderedJson& result : parts.results) Add(std::move(result), source, messages);
  if (!later_results.is_null()) {
    AddAroundResults(std::move(message), std::move(later_results), source, messages);
  } else if (parts.results.is_null() || !IsNothing(message["content"]) ||
             message.contains("tool_calls")) {
    messages.push_back(std::move(message));
  }
}

// The reply's calls come first, and its text is the answer that follows their results.
void MessageReader::AddAroundResults(OrderedJson reply, OrderedJson results,
                                     std::string_view source, OrderedJson& messages) {
  OrderedJson answer = MakeMessage("assistant", std::exchange(reply["content"], ""));
  if (reply.contains("weight")) answer["weight"] = reply["weight"];
  if (reply.contains("tool_calls")) messages.push_back(std::move(reply));
  for (OrderedJson& result : results) Add(std::move(result), source, messages);
  if (!IsNothing(answer["content"])) messages.push_back(std::move(answer));
}

void MessageReader::MoveOtherKeys(OrderedJson& written, OrderedJson& message,
                                  std::string_view source) {
  constexpr size_t kMostUnknownKeys = 8;
  bool is_masked = false;
  for (auto& [key, value] : written.get_ref<OrderedJson::object_t&>()) {
    if (value.is_null()) continue;
    const std::string name = NormalName(key);
    const bool is_reply = message["role"] == "assistant";
    if (std::ranges::count(kReasoningKeys, name) > 0 && is_reply &&
        (value.is_string() || value.is_array())) {
      message.emplace(name, value.is_string() ? std::move(value)
                                              : OrderedJson(ReadText(std::move(value), source)));
      continue;
    }
    if (std::ranges::count(kMaskKeys, name) > 0) {
      is_masked = (is_reply && IsMasked(value, key, source)) || is_masked;
    } else if (std::ranges::count(kKeysForTemplates, name) == 0 && !message.contains(key) &&
               !IsNothing(value) && unknown_keys_.size() < kMostUnknownKeys &&
               std::ranges::count(unknown_keys_, key) == 0) {
      unknown_keys_.push_back(key);
    }
    message.emplace(key, std::move(value));
  }
  if (is_masked && !(message.contains("weight") && IsMasked(message["weight"], "weight", source))) {
    message["weight"] = 0;
  }
}

bool HoldsMessages(const OrderedJson& value) {
  const bool is_list = value.is_array() && !value.empty();
  const OrderedJson* const role = FindRole(is_list ? value.front() : value);
  // A list with a misspelt role is worth an error. One object with a "role" may be any data.
  return role != nullptr && role->is_string() &&
         (is_list || !MeaningOfRole(role->get_ref<const std::string&>()).empty());
}

OrderedJson MakeMessage(std::string_view role, std::string content) {
  OrderedJson message = OrderedJson::object();
  message.get_ref<OrderedJson::object_t&>().reserve(3);  // Growing would copy the content.
  message["role"] = role;
  message["content"] = std::move(content);
  return message;
}

std::string ReadText(OrderedJson value, std::string_view source) {
  if (value.is_string()) return std::move(value.get_ref<std::string&>());
  if (value.is_null()) return "";
  if (value.is_primitive()) return value.dump();
  Require(value.is_array(), "{} is an object, but must be text; save it as a string", source);
  std::string text;
  for (OrderedJson& part : value) text += ReadPart(std::move(part), source);
  return text;
}

OrderedJson ReadList(OrderedJson value, std::string_view source) {
  if (value.is_string()) {
    const auto& text = value.get_ref<const std::string&>();
    if (IsBlank(text)) return OrderedJson::array();
    if (text[text.find_first_not_of(kWhitespace)] == '[') return ParseOrderedJson(text, source);
  }
  if (value.is_null()) return OrderedJson::array();
  Require(value.is_array(), "{} must be an array, but is of type {}", source, value.type_name());
  return value;
}

}  // namespace lapidary
