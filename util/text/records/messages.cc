#include "util/text/records/messages.h"

#include <array>
#include <initializer_list>
#include <utility>

#include "util/error.h"
#include "util/text/records/columns.h"
#include "util/text/text_reader.h"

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

// Moves out the value of the first of `names` that is not null, and leaves null in its place.
OrderedJson Take(OrderedJson& object, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    for (auto& [key, value] : object.get_ref<OrderedJson::object_t&>()) {
      if (!value.is_null() && NormalName(key) == name) return std::exchange(value, nullptr);
    }
  }
  return nullptr;
}

std::string_view ReadRole(const OrderedJson& role, std::string_view source) {
  Require(role.is_string(), R"({} needs a "role" or a "from" that is a string)", source);
  const auto& written = role.get_ref<const std::string&>();
  const std::string name = NormalName(written);
  for (const auto& [alias, meaning] : kRoles) {
    if (name == alias) return meaning;
  }
  Fail("{} has the unknown role {}; use system, user, assistant or tool", source,
       QuoteName(written));
}

OrderedJson WrapFunction(OrderedJson function) {
  function.erase("type");
  OrderedJson wrapped = OrderedJson::object();
  wrapped["type"] = "function";
  wrapped["function"] = std::move(function);
  return wrapped;
}

// A tool's description and a call of it are wrapped alike.
OrderedJson ReadFunction(OrderedJson entry, std::string_view source) {
  if (entry.contains("name") && !entry.contains("function")) entry = WrapFunction(std::move(entry));
  Require(entry.contains("function") && entry["function"].contains("name"),
          R"({}: a tool, or a call of one, must be an object with a "name")", source);
  return entry;
}

// One call or a list of them, perhaps in a string.
OrderedJson ReadCalls(OrderedJson written, std::string_view source) {
  if (written.is_string() && !IsBlank(written.get_ref<std::string&>())) {
    written = ParseOrderedJson(written.get_ref<std::string&>(), Format("{}: the call", source));
  }
  if (written.is_object()) written = OrderedJson::array({std::move(written)});
  OrderedJson calls = ReadList(std::move(written), source);
  for (OrderedJson& call : calls) {
    call = ReadFunction(std::move(call), source);
    OrderedJson& arguments = call["function"]["arguments"];
    if (arguments.is_string()) {
      const auto& text = arguments.get_ref<const std::string&>();
      arguments = IsBlank(text) ? OrderedJson()
                                : ParseOrderedJson(text, Format(R"({}: "arguments")", source));
    }
    if (arguments.is_null()) arguments = OrderedJson::object();
  }
  return calls;
}

OrderedJson ReadMessage(OrderedJson written, std::string_view source) {
  Require(written.is_object(), R"({} is of type {}, but must be {{"role": ..., "content": ...}})",
          source, written.type_name());
  std::string_view role = ReadRole(Take(written, {"role", "from"}), source);
  OrderedJson content = Take(written, {"content", "value", "text"});
  OrderedJson calls = Take(written, {"tool_calls", "function_call"});
  if (role == kCallRole) {
    role = "assistant";
    calls = std::exchange(content, nullptr);
  }
  calls = ReadCalls(std::move(calls), source);
  Require(!content.is_null() || !calls.empty() || written.contains("content") ||
              written.contains("value"),
          R"({} needs a "content" or a "value")", source);
  if (role == "tool" && (content.is_object() || (content.is_array() && !content.empty() &&
                                                 !content.front().contains("type")))) {
    content = content.dump();
  }

  OrderedJson message = MakeMessage(role, ReadText(std::move(content), source));
  if (!calls.empty()) message["tool_calls"] = std::move(calls);
  for (auto& [key, value] : written.get_ref<OrderedJson::object_t&>()) {
    if (!value.is_null()) message.emplace(key, std::move(value));
  }
  return message;
}

std::string ReadPart(OrderedJson part, std::string_view source) {
  if (part.is_object()) {
    const OrderedJson type = Take(part, {"type"});
    part = Take(part, {"text"});
    if (!part.is_string() && type.is_string()) {
      Fail("{} has a part of type {}, but only text can be trained on", source,
           QuoteName(type.get_ref<const std::string&>()));
    }
    if (part.is_string()) return std::move(part.get_ref<std::string&>());
  }
  Fail(R"({} is a list, but not of {{"type": "text", "text": ...}} parts; save it as a string)",
       source);
}

}  // namespace

OrderedJson ReadMessages(OrderedJson list, std::string_view source) {
  OrderedJson messages = ReadList(std::move(list), source);
  int64_t number = 0;
  for (OrderedJson& message : messages) {
    message = ReadMessage(std::move(message), Format("{}, message {}", source, ++number));
  }
  return messages;
}

OrderedJson ReadHistory(OrderedJson list, std::string_view source) {
  list = ReadList(std::move(list), source);
  if (!list.empty() && list.front().is_object()) return ReadMessages(std::move(list), source);
  OrderedJson messages = OrderedJson::array();
  for (OrderedJson& pair : list) {
    Require(pair.is_array() && pair.size() == 2, "{} must hold pairs of [prompt, reply]", source);
    messages.push_back(MakeMessage("user", ReadText(std::move(pair.front()), source)));
    messages.push_back(MakeMessage("assistant", ReadText(std::move(pair.back()), source)));
  }
  return messages;
}

OrderedJson ReadTools(OrderedJson list, std::string_view source) {
  OrderedJson tools = ReadList(std::move(list), source);
  if (tools.empty()) return nullptr;
  for (OrderedJson& tool : tools) tool = ReadFunction(std::move(tool), source);
  return tools;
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
