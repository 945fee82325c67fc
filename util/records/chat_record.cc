#include "util/records/chat_record.h"

#include <algorithm>
#include <utility>

#include "util/chat/reasoning.h"
#include "util/error.h"
#include "util/io/json_values.h"
#include "util/records/choices.h"
#include "util/records/messages.h"
#include "util/records/parts.h"
#include "util/records/text_reader.h"
#include "util/records/tools.h"
#include "util/utf8.h"

namespace lapidary {
namespace {

using Messages = OrderedJson::array_t;

bool HasRole(const OrderedJson& message, std::string_view role) {
  return message.at("role").get_ref<const std::string&>() == role;
}

// "Human: ...\n\nAssistant: ...", the form of Anthropic's preference data. Null for other text.
OrderedJson ReadTranscript(std::string_view text) {
  constexpr std::string_view kUser = "\n\nHuman:";
  constexpr std::string_view kAssistant = "\n\nAssistant:";
  OrderedJson messages;
  const std::string whole = "\n\n" + std::string(Trimmed(text));
  if (!whole.starts_with(kUser) || whole.find(kAssistant) == std::string::npos) return messages;
  for (std::string_view rest = whole; !rest.empty();) {
    const bool is_user = rest.starts_with(kUser);
    rest.remove_prefix((is_user ? kUser : kAssistant).size());
    size_t end = rest.find("\n\n");
    while (end != std::string_view::npos && !rest.substr(end).starts_with(kUser) &&
           !rest.substr(end).starts_with(kAssistant)) {
      end = rest.find("\n\n", end + 1);
    }
    const std::string_view turn = rest.substr(0, end);
    messages.push_back(MakeMessage(is_user ? "user" : "assistant", std::string(Trimmed(turn))));
    rest.remove_prefix(turn.size());
  }
  return messages;
}

std::string ReadSystem(OrderedJson value, std::string_view source) {
  if (value.is_string() && value.get_ref<const std::string&>().starts_with('{')) {
    OrderedJson parsed = ParseIfStructured(value);
    if (parsed.contains("parts")) value = std::move(parsed);
  }
  if (IsPadding(value)) return "";
  if (value.contains("parts")) return ReadParts(std::move(value["parts"]), source).text;
  return ReadText(std::move(value), source);
}

OrderedJson ReadArguments(OrderedJson value, std::string_view source) {
  if (value.is_string()) {
    const auto& text = value.get_ref<const std::string&>();
    value = IsBlank(text) ? OrderedJson() : ParseOrderedJson(text, source);
  }
  Require(value.is_null() || value.is_object(),
          R"({} must be an object, such as {{"enable_thinking": false}})", source);
  EraseNullsWithin(value);
  return value;
}

OrderedJson ReadSwitch(const OrderedJson& value, std::string_view source) {
  if (IsNothing(value)) return nullptr;
  const std::optional<bool> truth = ReadTruth(value);
  if (!truth) Fail("{} is {}, but must be true or false", source, Excerpt(Json(value)));
  return *truth;
}

Flaw FindFlaw(const Chat& chat) {
  Flaw flaw = chat.messages.empty() ? Flaw::kEmpty : Flaw::kNoReply;
  for (const OrderedJson& message : chat.messages) {
    const bool is_reply = HasRole(message, "assistant");
    if (!is_reply && !HasRole(message, "user")) continue;
    if (IsBlank(message.at("content").get_ref<const std::string&>()) &&
        !message.contains("tool_calls")) {
      return Flaw::kEmptyTurn;
    }
    if (is_reply) flaw = Flaw::kNone;
  }
  return flaw;
}

class ChatRecordReader {
 public:
  explicit ChatRecordReader(Fields& fields)
      : fields_(fields), reply_use_(fields.Has(Use::kChosen) ? Use::kChosen : Use::kReply) {
    chat_.tools = fields.Read(Use::kTools, ReadTools);
  }

  void Read(Record& record) {
    record.has_rejected_reply = fields_.IsFilled(Use::kRejected);
    const bool has_prompt = fields_.Has(Use::kMessages) || fields_.IsFilled(Use::kPrompt) ||
                            fields_.IsFilled(Use::kInput) || reply_use_ == Use::kReply;
    ParseSpelledMessages(has_prompt, record.replies);
    if (!has_prompt && !HoldsMessagesIn(reply_use_)) {
      ReadPlainText(record);
      return;
    }

    if (fields_.Has(Use::kMessages)) {
      Append(Read(Use::kMessages, &MessageReader::ReadMessages));
    } else {
      ReadPrompt();
    }
    if (fields_.Has(reply_use_)) ReadReply();
    AddSystemMessage();
    AddArguments();
    record.verdict = FindVerdict(record.replies);
    const bool is_left_out = record.verdict == false && record.replies != Replies::kJudged;
    record.flaw = is_left_out ? Flaw::kRejected : FindFlaw(chat_);
    record.unknown_keys = reader_.UnknownKeys();
    record.chat = std::move(chat_);
  }

 private:
  using Method = OrderedJson (MessageReader::*)(OrderedJson, std::string_view);
  OrderedJson Read(Use use, Method method) {
    return fields_.Read(use, [&](OrderedJson value, std::string_view source) {
      return (reader_.*method)(std::move(value), source);
    });
  }

  Messages& messages() { return chat_.messages.get_ref<Messages&>(); }
  void Append(OrderedJson list) {
    if (messages().empty()) {
      chat_.messages.swap(list);
      return;
    }
    for (OrderedJson& message : list) messages().push_back(std::move(message));
  }

  bool HoldsMessagesIn(Use use) { return fields_.Has(use) && HoldsMessages(*fields_.Find(use)); }

  // A table spells its lists as JSON. But a prompt may ask about a chat, and a reply may write one,
  // so a plain pair to imitate is taken for messages only if both are.
  void ParseSpelledMessages(bool has_prompt, Replies replies) {
    OrderedJson* const reply = fields_.Find(reply_use_);
    OrderedJson* const prompt = fields_.Find(Use::kPrompt);
    const OrderedJson parsed_prompt =
        prompt != nullptr ? ParseIfStructured(*prompt) : OrderedJson();
    const bool is_prompt_spelled = HoldsMessages(parsed_prompt);
    if (is_prompt_spelled && (reply_use_ == Use::kChosen || replies != Replies::kGood))
      *prompt = parsed_prompt;
    if (reply == nullptr || !reply->is_string()) return;
    if (!is_prompt_spelled && reply_use_ == Use::kReply) return;
    OrderedJson parsed_reply = ParseIfStructured(*reply);
    if (!has_prompt && parsed_reply.is_null()) {
      parsed_reply = ReadTranscript(reply->get_ref<const std::string&>());
    }
    if (!HoldsMessages(parsed_reply)) return;
    *reply = std::move(parsed_reply);
    if (is_prompt_spelled) *prompt = parsed_prompt;
  }

  void ReadPlainText(Record& record) {
    if (fields_.Has(Use::kPrompt)) {
      record.flaw = Flaw::kEmptyTurn;
      return;
    }
    Require(record.ignored_columns.empty(),
            "{}: it is unclear whether the chosen text has a prompt among {}. Name one with "
            "--prompt-column NAME, or use --text-column NAME",
            fields_.source(), record.ignored_columns);
    record.text = fields_.Read(Use::kChosen, ReadText);
    if (record.text.empty()) record.flaw = Flaw::kEmpty;
  }

  void ReadPrompt() {
    if (fields_.Has(Use::kHistory)) Append(Read(Use::kHistory, &MessageReader::ReadHistory));
    if (HoldsMessagesIn(Use::kPrompt)) {
      Append(Read(Use::kPrompt, &MessageReader::ReadMessages));
      return;
    }
    std::string prompt;
    for (const Use use : {Use::kPrompt, Use::kInput, Use::kContext}) {
      const std::string part = fields_.Read(use, ReadText);
      // Alpaca's input can stand alone, whereas a context without its question asks nothing.
      if (IsBlank(part) || (use == Use::kContext && prompt.empty())) continue;
      prompt += (prompt.empty() ? "" : "\n\n") + part;
    }
    if (fields_.Has(Use::kChoices) && !prompt.empty()) ListChoices(prompt);
    messages().push_back(MakeMessage("user", std::move(prompt)));
  }

  // The choices follow the prompt, and a reply that names one becomes its letter.
  void ListChoices(std::string& prompt) {
    const std::optional<LetteredChoices> choices =
        LetteredChoices::Read(*fields_.Find(Use::kChoices));
    if (!choices) return;
    prompt = choices->After(prompt);
    if (!fields_.IsFilled(reply_use_)) return;
    OrderedJson& reply = *fields_.Find(reply_use_);
    const std::optional<int64_t> index = choices->Find(reply);
    const bool is_number =
        reply.is_number() ||
        (reply.is_string() && ReadChoiceNumber(reply.get<std::string>(), INT32_MAX));
    Require(index || !is_number,
            "{}: the answer {} is none of its {} choices, which are counted from 0",
            fields_.source(), reply.dump(), choices->texts.size());
    if (index) reply = LetteredChoices::Letter(*index);
  }

  void ReadReply() {
    OrderedJson reply = Read(reply_use_, HoldsMessagesIn(reply_use_) ? &MessageReader::ReadMessages
                                                                     : &MessageReader::ReadReply);
    if (reply.empty()) return;
    Messages& before = messages();
    if (RepeatsPrompt(reply)) {
      const bool keeps_system = HasRole(before.front(), "system") && !HasRole(reply[0], "system");
      before.resize(keeps_system ? 1 : 0);
    } else if (!before.empty() && HasRole(before.back(), "assistant") &&
               HasRole(reply[0], "assistant")) {
      before.pop_back();  // The reply's column has another in its place.
    }
    Append(std::move(reply));

    OrderedJson& last = messages().back();
    if (fields_.Has(Use::kReasoning) && HasRole(last, "assistant") && ReasoningOf(last).empty() &&
        !SplitReasoning(last["content"].get_ref<const std::string&>())) {
      last[kReasoningKeys[0]] = fields_.Read(Use::kReasoning, ReadText);
    }
  }

  // Whether the reply's column holds the whole chat, as it often does in preference data.
  bool RepeatsPrompt(const OrderedJson& reply) {
    const auto is_question = [](const OrderedJson& message) { return HasRole(message, "user"); };
    if (messages().empty() || !(is_question(reply[0]) || HasRole(reply[0], "system"))) return false;
    if (is_question(messages().back())) return true;
    const auto asked = std::ranges::find_if(messages(), is_question);
    const auto asked_again = std::ranges::find_if(reply, is_question);
    return asked != messages().end() && asked_again != reply.end() &&
           asked->at("content") == asked_again->at("content");
  }

  // Where the messages have a system message of their own, the column is a copy or a default.
  void AddSystemMessage() {
    std::string system = fields_.Read(Use::kSystem, ReadSystem);
    if (IsBlank(system) || messages().empty() || HasRole(messages().front(), "system")) return;
    messages().insert(messages().begin(), MakeMessage("system", std::move(system)));
  }

  void AddArguments() {
    OrderedJson& arguments = chat_.arguments = fields_.Read(Use::kArguments, ReadArguments);
    OrderedJson thinks = fields_.Read(Use::kThinkingSwitch, ReadSwitch);
    if (!thinks.is_null()) arguments.emplace(kThinkingArgument, std::move(thinks));
    if (arguments.empty()) arguments = nullptr;
  }

  // Where the reply itself is "False", the label is a copy of that category, unless the data is
  // known to be judged. Beside a prompt to sample replies to, it is for the rewards to read.
  std::optional<bool> FindVerdict(Replies replies) {
    const OrderedJson* const verdict = fields_.Find(Use::kVerdict);
    if (verdict == nullptr || messages().empty()) return std::nullopt;
    const OrderedJson& last = messages().back();
    if (replies == Replies::kToSample && !HasRole(last, "assistant")) return std::nullopt;
    return *verdict != false ||
           (replies != Replies::kJudged && !ReadTruth(last.at("content")).value_or(true));
  }

  Fields& fields_;
  Use reply_use_;
  Chat chat_;
  MessageReader reader_{chat_.tools};
};

}  // namespace

void ReadChatRecord(Fields& fields, Record& record) { ChatRecordReader(fields).Read(record); }

}  // namespace lapidary
