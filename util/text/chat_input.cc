#include "util/text/chat_input.h"

#include <algorithm>
#include <array>
#include <limits>

#include "util/error.h"
#include "util/text/chat.h"
#include "util/text/jinja/python_string.h"

namespace lapidary {
namespace {

using jinja::Origin;
using jinja::Text;
using jinja::Value;
using Kind = ChatPart::Kind;

bool IsKnownRole(std::string_view role) {
  constexpr std::array<std::string_view, 6> kRoles = {"system",    "developer", "user",
                                                      "assistant", "tool",      "ipython"};
  return std::ranges::find(kRoles, role) != kRoles.end();
}

bool SaysSomething(const OrderedJson& json) {
  if (!json.is_string()) return json.is_structured() && !json.empty();
  return !jinja::Strip(json.get_ref<const std::string&>(), jinja::Side::kLeft).empty();
}

class ChatReader {
 public:
  ChatInput Read(const Chat& chat) {
    Require(chat.messages.is_array() && !chat.messages.empty(), "the chat has no messages");
    Require(chat.tools.is_null() || chat.tools.is_array(), "\"tools\" is not a list");
    input_.tools = ReadEach(chat.tools, Kind::kTool);
    input_.messages = List(chat.messages, [&](const auto& item) { return ReadMessage(item); });
    return std::move(input_);
  }

 private:
  // Of the message that is being read.
  Origin NewPart(Kind kind, bool is_owed = false) {
    input_.parts.push_back({kind, std::ssize(input_.roles) - 1, is_owed});
    return static_cast<Origin>(input_.parts.size() - 1);
  }

  Value String(const std::string& text, Origin origin) {
    input_.bytes += std::ssize(text) + 4;
    return Value(Text(text, origin));
  }

  template <typename ReadItem>
  Value List(const OrderedJson& array, const ReadItem& read_item) {
    std::vector<Value> items;
    for (const OrderedJson& item : array) items.push_back(read_item(item));
    return Value::Sequence(std::move(items));
  }

  template <typename ReadItem>
  Value Dict(const OrderedJson& object, Origin origin, const ReadItem& read_item) {
    std::vector<Value> keys;
    std::vector<Value> items;
    for (const auto& [key, item] : object.get_ref<const OrderedJson::object_t&>()) {
      keys.push_back(String(key, origin));
      items.push_back(read_item(key, item));
    }
    return Value::Mapping(std::move(keys), std::move(items));
  }

  Value Convert(const OrderedJson& json, Origin origin) {
    input_.bytes += 4;
    if (json.is_string()) return String(json.get_ref<const std::string&>(), origin);
    if (json.is_array()) return List(json, [&](const auto& item) { return Convert(item, origin); });
    if (json.is_object()) {
      return Dict(json, origin,
                  [&](const auto&, const auto& item) { return Convert(item, origin); });
    }
    if (json.is_null()) return Value::None();
    if (json.is_boolean()) return Value::Bool(json.get<bool>());
    if (json.is_number_float()) return Value::Float(json.get<double>());
    const bool is_huge = json.is_number_unsigned() &&
                         json.get<uint64_t>() > uint64_t{std::numeric_limits<int64_t>::max()};
    return (is_huge ? Value::Float(json.get<double>()) : Value::Int(json.get<int64_t>()))
        .Spelled(Text(json.dump(), origin));
  }

  Value ReadWhole(const OrderedJson& json, Kind kind) {
    return Convert(json, NewPart(kind, SaysSomething(json)));
  }

  Value ReadEach(const OrderedJson& json, Kind kind) {
    if (!json.is_array()) return ReadWhole(json, kind);
    return List(json, [&](const auto& item) { return ReadWhole(item, kind); });
  }

  Value ReadContentPart(const OrderedJson& part) {
    if (!part.contains("text")) return ReadWhole(part, Kind::kContent);
    const Origin wrapper = NewPart(Kind::kContentWrapper);
    return Dict(part, wrapper, [&](const std::string& key, const OrderedJson& item) {
      return key == "text" ? ReadWhole(item, Kind::kContent) : Convert(item, wrapper);
    });
  }

  Value ReadMessage(const OrderedJson& message) {
    Require(message.contains("role") && message["role"].is_string(), "message {} has no role",
            input_.roles.size() + 1);
    const auto& role = message["role"].get_ref<const std::string&>();
    input_.roles.push_back(role);
    input_.weights.push_back(1);
    const Origin other = NewPart(Kind::kOther);
    return Dict(message, other, [&](const std::string& key, const OrderedJson& item) {
      if (key == "role") {
        return String(role, NewPart(IsKnownRole(role) ? Kind::kKnownRole : Kind::kOtherRole));
      }
      if (key == "content" && item.is_array() && role != "tool") {
        return List(item, [&](const auto& part) { return ReadContentPart(part); });
      }
      if (key == "content") return ReadWhole(item, Kind::kContent);
      if (key == "tool_calls" || key == "function_call") return ReadEach(item, Kind::kToolCall);
      Value value = Convert(item, other);
      if (key == "weight" && !item.is_null()) {
        input_.weights.back() = value.is_number() ? value.real() : -1;
      }
      return value;
    });
  }

  ChatInput input_;
};

}  // namespace

ChatInput ReadChat(const Chat& chat) { return ChatReader().Read(chat); }

ChatInput MakeProbe(std::initializer_list<std::string_view> roles, bool with_tools) {
  constexpr const char* kId = "123456789";  // Mistral insists on nine characters.
  Chat chat;
  for (const std::string_view role : roles) {
    OrderedJson message = {{"role", role}, {"content", "Text"}};
    if (role == "tool") {
      message["tool_call_id"] = kId;
      chat.messages.back()["tool_calls"] = OrderedJson::parse(Format(
          R"([{{"id": "{}", "type": "function", "function": {{"name": "f", "arguments": {{}}}}}}])",
          kId));
    }
    chat.messages.push_back(std::move(message));
  }
  if (with_tools) {
    chat.tools = OrderedJson::parse(R"([{"type": "function", "function": {"name": "f",
        "description": "F", "parameters": {"type": "object", "properties": {}, "required": []}}}])");
  }
  return ReadChat(chat);
}

}  // namespace lapidary
