#include "util/chat/chat_input.h"

#include <algorithm>
#include <array>
#include <limits>
#include <map>
#include <optional>

#include "util/chat/chat_tools.h"
#include "util/chat/reasoning.h"
#include "util/chat/written_calls.h"
#include "util/error.h"
#include "util/io/json.h"
#include "util/io/json_values.h"
#include "util/jinja/python_string.h"
#include "util/utf8.h"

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
  explicit ChatReader(const MessageForms* forms) : forms_(forms) {}

  ChatInput Read(const Chat& chat) {
    Require(chat.messages.is_array() && !chat.messages.empty(), "the chat has no messages");
    Require(chat.tools.is_null() || chat.tools.is_array(), "\"tools\" is not a list");
    input_.tools = ReadToolList(chat.tools);
    if (forms_ != nullptr &&
        (forms_->results_need_names || forms_->calls_hold_results || forms_->results_are_wrapped)) {
      result_names_ = NameResults(chat.messages);
    }
    if (chat.arguments.is_object())
      input_.arguments = Convert(chat.arguments, NewPart(Kind::kOther));
    input_.turns.reserve(chat.messages.size());
    input_.parts.reserve(input_.parts.size() + 3 * chat.messages.size());
    input_.messages = List(chat.messages, [&](const auto& item) { return ReadMessage(item); });
    for (auto& [caller, results] : held_results_) HoldResults(caller, std::move(results));
    return std::move(input_);
  }

 private:
  // Of the message that is being read.
  Origin NewPart(Kind kind, bool is_owed = false) {
    input_.parts.push_back({kind, input_.size() - 1, is_owed});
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
    keys.reserve(object.size());
    items.reserve(object.size());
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

  Value ReadToolList(const OrderedJson& tools) {
    if (!tools.is_array()) return ReadWhole(tools, Kind::kTool);
    const bool is_fitted =
        forms_ != nullptr && (forms_->parameters_need_schema || !forms_->lost_parameters.empty());
    return List(tools, [&](const OrderedJson& tool) {
      return is_fitted ? ReadWhole(FitTool(tool, *forms_), Kind::kTool)
                       : ReadWhole(tool, Kind::kTool);
    });
  }

  Value ReadContentPart(const OrderedJson& part) {
    if (!part.contains("text")) return ReadWhole(part, Kind::kContent);
    const Origin wrapper = NewPart(Kind::kContentWrapper);
    return Dict(part, wrapper, [&](const std::string& key, const OrderedJson& item) {
      return key == "text" ? ReadWhole(item, Kind::kContent) : Convert(item, wrapper);
    });
  }

  // Arrow's padding, such as an "id" that other calls had, is left out.
  Value ReadCall(const OrderedJson& call) {
    if (forms_ == nullptr || !call.contains("function") || !call["function"].is_object()) {
      return ReadWhole(call, Kind::kToolCall);
    }
    OrderedJson fitted = call;
    EraseNulls(fitted["function"]);
    EraseNulls(fitted);
    const auto arguments = fitted["function"].find("arguments");
    if (arguments != fitted["function"].end()) {
      if (forms_->arguments_are_strings && !arguments->is_string())
        *arguments = SpacedJson(*arguments);
      Require(!forms_->arguments_are_objects || arguments->is_object(),
              R"(a call in message {} has "arguments" of type {}, but the chat template needs an )"
              "object that names them",
              input_.size(), arguments->type_name());
    }
    return ReadWhole(fitted, Kind::kToolCall);
  }

  // Of the message that is being read.
  const OrderedJson& ResultName() const {
    const OrderedJson& name = result_names_[input_.size() - 1];
    Require(name.is_string(),
            R"(message {} is a tool's result, and the chat template needs to know of which tool; )"
            R"(give it a "name", or the "tool_call_id" of its call)",
            input_.size());
    return name;
  }

  Value ReadResult(const OrderedJson& result) {
    if (!result.is_structured() || forms_ == nullptr || forms_->calls_hold_results ||
        !forms_->takes_result || forms_->takes_result(result)) {
      return ReadWhole(result, Kind::kContent);
    }
    if (forms_->results_are_wrapped && result.is_object())
      return ReadWhole({{"name", ResultName()}, {"response", result}}, Kind::kContent);
    return ReadWhole(SpacedJson(result), Kind::kContent);
  }

  Value ReadContent(const OrderedJson& content, const std::string& role) {
    if (role == "tool") return ReadResult(content);
    if (!content.is_array()) return ReadWhole(content, Kind::kContent);
    return List(content, [&](const auto& part) { return ReadContentPart(part); });
  }

  // Moves a reply's reasoning to where the template will show it.
  void PlaceReasoning(const OrderedJson& message, const Value& dict, ChatTurn& turn) {
    const ReasoningPlace& place = turn.calls > 0 ? forms_->reasoning_with_calls : forms_->reasoning;
    const Value* const found = dict.Find("content");
    const bool has_text = found != nullptr && found->is(jinja::Type::kString);
    std::string_view reasoning = ReasoningOf(message);
    const auto block =
        has_text ? SplitReasoning(message["content"].get_ref<const std::string&>()) : std::nullopt;
    const bool is_written_inline = block && !block->reasoning.empty();
    turn.has_reasoning = is_written_inline || !reasoning.empty();
    if (!turn.has_reasoning && (!block || place.is_inline)) return;
    // A template that finds its key, though blank, does not look in the content.
    const bool has_blank_key =
        reasoning.empty() && place.key != nullptr && message.contains(place.key);
    if (is_written_inline && place.is_inline && !has_blank_key) return;

    Text content = has_text ? found->text() : Text();
    if (block) {
      if (reasoning.empty()) reasoning = block->reasoning;
      const Origin origin = content.spans().front().origin;
      input_.parts[origin].is_owed = !Trimmed(block->answer).empty();
      content = Text(block->answer, origin);
      dict.Set(Value::String("content"), Value(content));
    }
    if (!reasoning.empty()) PutReasoning(reasoning, content, place, dict, turn);
  }

  void PutReasoning(std::string_view reasoning, const Text& content, const ReasoningPlace& place,
                    const Value& dict, ChatTurn& turn) {
    input_.bytes += std::ssize(reasoning);
    const Origin origin = NewPart(Kind::kReasoning, place.key != nullptr || place.is_inline);
    if (place.key != nullptr) {
      // A template may prefer one key to another.
      for (const char* key : kReasoningKeys) {
        if (key != std::string_view(place.key) && dict.Find(key) == nullptr) continue;
        dict.Set(Value::String(key), Value(Text(reasoning, origin)));
      }
    } else if (place.is_inline) {
      Text both(kBlockStart);
      both.Append(Trimmed(reasoning), origin).Append(kBlockEnd).Append(content);
      dict.Set(Value::String("content"), Value(std::move(both)));
    } else {
      turn.loose_reasoning = Text(Trimmed(reasoning), origin);
    }
  }

  // Calls that cannot be written stay out, and so are refused as lost.
  void PutCallsInContent(const Value& dict) const {
    const Value* const calls = dict.Find("tool_calls");
    const Value* const content = dict.Find("content");
    const bool is_absent = content == nullptr || content->is(jinja::Type::kNone);
    if (calls == nullptr || !(is_absent || content->is(jinja::Type::kString))) return;
    if (auto text =
            WithCallsWritten(is_absent ? Text() : content->text(), *calls, forms_->call_syntax))
      dict.Set(Value::String("content"), Value(std::move(*text)));
  }

  void FitReply(const OrderedJson& message, const Value& dict, ChatTurn& turn) {
    PlaceReasoning(message, dict, turn);
    if (turn.calls > 0 && forms_->calls_go_in_content) PutCallsInContent(dict);
    if (turn.calls == 0 || !forms_->calls_have_null_content) return;
    const Value* const content = dict.Find("content");
    if (content == nullptr ||
        (content->is(jinja::Type::kString) && Trimmed(content->view()).empty())) {
      dict.Set(Value::String("content"), Value::None());
    }
  }

  void FitResult(const OrderedJson& message, const Value& dict, Origin origin) {
    const Value name_key = Value::String("name");
    if (forms_->results_need_names && !MemberOf(message, "name").is_string())
      dict.Set(name_key, Convert(ResultName(), origin));
    const Value* const content = dict.Find("content");
    if (!forms_->calls_hold_results || !caller_ || content == nullptr) return;
    held_results_[*caller_].push_back(Value::Mapping({name_key, Value::String("response")},
                                                     {Convert(ResultName(), origin), *content}));
  }

  // Such a template takes the message's words for the answer to the results, and would end the turn
  // after them. So they stand only where the call is the newest message.
  void HoldResults(int64_t caller, std::vector<Value> results) {
    const Value& plain = input_.messages.items()[caller];
    const Value answered = Value::Mapping(plain.keys(), plain.items());
    answered.Set(Value::String("content"), Value::String(""));
    answered.Set(Value::String(kHeldResultsKey), Value::Sequence(std::move(results)));
    input_.turns[caller].answered = answered;
  }

  void FitMessage(const OrderedJson& message, const Value& dict, ChatTurn& turn, Origin other) {
    if (turn.role == "tool") {
      FitResult(message, dict, other);
      return;
    }
    if (turn.role == "assistant") FitReply(message, dict, turn);
    caller_ = turn.calls > 0 ? std::optional(input_.size() - 1) : std::nullopt;
  }

  Value ReadMessage(const OrderedJson& message) {
    Require(message.contains("role") && message["role"].is_string(), "message {} has no role",
            input_.turns.size() + 1);
    const auto& role = message["role"].get_ref<const std::string&>();
    ChatTurn& turn = input_.turns.emplace_back();
    turn.role = role;
    turn.first_part = input_.parts.size();
    const Origin other = NewPart(Kind::kOther);
    Value dict = Dict(message, other, [&](const std::string& key, const OrderedJson& item) {
      if (key == "role") {
        return String(role, NewPart(IsKnownRole(role) ? Kind::kKnownRole : Kind::kOtherRole));
      }
      if (key == "content") return ReadContent(item, role);
      if (key == "tool_calls" || key == "function_call") {
        turn.calls += item.size();
        if (!item.is_array()) return ReadWhole(item, Kind::kToolCall);
        return List(item, [&](const auto& call) { return ReadCall(call); });
      }
      Value value = Convert(item, other);
      if (key == "weight" && !item.is_null()) turn.weight = value.is_number() ? value.real() : -1;
      return value;
    });
    if (forms_ != nullptr) FitMessage(message, dict, turn, other);
    turn.end_part = input_.parts.size();
    return dict;
  }

  const MessageForms* forms_;
  ChatInput input_;
  std::vector<OrderedJson> result_names_;  // By message, if the template needs them.
  std::optional<int64_t> caller_;          // The message whose calls the next result would answer.
  std::map<int64_t, std::vector<Value>> held_results_;  // By caller.
};

}  // namespace

ChatInput ReadChat(const Chat& chat, const MessageForms* forms) {
  return ChatReader(forms).Read(chat);
}

}  // namespace lapidary
