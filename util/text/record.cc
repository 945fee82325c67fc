#include "util/text/record.h"

#include <algorithm>
#include <charconv>
#include <limits>
#include <utility>

#include "util/error.h"
#include "util/text/example.h"
#include "util/text/records/messages.h"
#include "util/text/text_reader.h"

namespace lapidary {
namespace {

OrderedJson ParseObject(const RawRecord& raw, std::string_view source) {
  try {
    return ParseOrderedJson(raw.json, source);
  } catch (const Error& error) {
    // The parser counts lines within what it was given, which would contradict the file's lines.
    constexpr std::string_view kOwnCount = "error at line ";
    std::string message = error.what();
    const size_t found = message.find(kOwnCount, source.size());
    if (found == std::string::npos) throw;
    const char* const digits = &message[found + kOwnCount.size()];
    int64_t line = 0;
    const char* const end = std::from_chars(digits, message.data() + message.size(), line).ptr;
    message.replace(found + kOwnCount.size(), end - digits,
                    std::to_string(raw.place.line + line - 1));
    throw Error(message);
  }
}

// A record's values, by what they are for.
class Fields {
 public:
  Fields(OrderedJson object, const ColumnOptions& options, std::string_view source)
      : object_(std::move(object)), source_(source) {
    Require(object_.is_object(), "{}: a record must be a JSON object", source);
    for (auto& [name, value] : object_.get_ref<OrderedJson::object_t&>()) {
      const bool is_empty =
          value.is_string() ? value.get_ref<std::string&>().empty() : value.empty();
      columns_.push_back({.name = name, .is_null = value.is_null(), .is_empty = is_empty});
      values_.push_back(&value);
    }
    uses_ = RecogniseColumns(columns_, options, source);
    for (size_t index = 0; index < uses_.size(); ++index) {
      if (uses_[index] != Use::kMedia || columns_[index].is_empty) continue;
      Fail("{}: the record has {}, but only text can be trained on; remove that column", source,
           QuoteName(columns_[index].name));
    }
  }

  Record Describe() const {
    return {.shape = DescribeUses(columns_, uses_),
            .ignored_columns = IgnoredColumns(columns_, uses_)};
  }

  bool Has(Use use) const { return IndexOf(use) < uses_.size(); }

  // Gives the column's value, or null, to read(value, source).
  template <typename Reader>
  auto Read(Use use, const Reader& read) {
    if (!Has(use)) return read(nullptr, source_);
    const size_t index = IndexOf(use);
    return read(std::move(*values_[index]),
                std::string(source_) + ": " + QuoteName(columns_[index].name));
  }

  bool HoldsMessages(Use use) const {
    if (!Has(use)) return false;
    const OrderedJson& value = *values_[IndexOf(use)];
    return value.is_array() && !value.empty() &&
           (value.front().contains("role") || value.front().contains("from"));
  }

 private:
  size_t IndexOf(Use use) const { return std::ranges::find(uses_, use) - uses_.begin(); }

  OrderedJson object_;
  std::string_view source_;
  std::vector<Column> columns_;
  std::vector<OrderedJson*> values_;
  std::vector<Use> uses_;
};

std::vector<int32_t> ReadIds(Fields& fields, Use use, std::string_view source) {
  const OrderedJson list = fields.Read(use, ReadList);
  const bool is_labels = use == Use::kLabels;
  std::vector<int32_t> ids;
  ids.reserve(list.size());
  for (const OrderedJson& id : list) {
    const bool valid = id.is_number_unsigned()
                           ? id.get<uint64_t>() < std::numeric_limits<int32_t>::max()
                           : is_labels && id.is_number_integer() && id == kUnscored;
    if (!valid) {
      Fail(
          "{}: {}[{}] is {}, but must be a token id: an integer, not negative and below 2^31 - 1{}",
          source, is_labels ? "labels" : "input_ids", ids.size(), Excerpt(Json(id)),
          is_labels ? ", or -100 for no score" : "");
    }
    ids.push_back(id.get<int32_t>());
  }
  return ids;
}

void ReadIdsAndLabels(Fields& fields, std::string_view source, Record& record) {
  record.input_ids = ReadIds(fields, Use::kIds, source);
  record.labels = ReadIds(fields, Use::kLabels, source);
  if (record.labels.empty()) {
    const OrderedJson mask = fields.Read(Use::kAttentionMask, ReadList);
    Require(std::ranges::none_of(mask, [](const OrderedJson& entry) { return entry == 0; }),
            "{}: attention_mask shows padding, which would be trained on; tokenize without padding",
            source);
  } else {
    Require(record.labels.size() == record.input_ids.size(),
            "{}: there are {} labels for {} input_ids; give one for each, -100 for no score",
            source, record.labels.size(), record.input_ids.size());
  }
}

std::string ReadPrompt(Fields& fields) {
  std::string prompt;
  for (const Use use : {Use::kPrompt, Use::kInput, Use::kContext}) {
    const std::string part = fields.Read(use, ReadText);
    // Alpaca's input can stand alone, whereas a context without its question asks nothing.
    if (IsBlank(part) || (use == Use::kContext && prompt.empty())) continue;
    prompt += (prompt.empty() ? "" : "\n\n") + part;
  }
  return prompt;
}

Chat ReadChat(Fields& fields) {
  Chat chat;
  chat.tools = fields.Read(Use::kTools, ReadTools);
  auto& messages = chat.messages.get_ref<OrderedJson::array_t&>();
  const auto append = [&](OrderedJson list) {
    for (OrderedJson& message : list) messages.push_back(std::move(message));
  };
  if (fields.Has(Use::kMessages)) {
    append(fields.Read(Use::kMessages, ReadMessages));
  } else {
    append(fields.Read(Use::kHistory, ReadHistory));
    if (fields.HoldsMessages(Use::kPrompt)) {
      append(fields.Read(Use::kPrompt, ReadMessages));
    } else {
      messages.push_back(MakeMessage("user", ReadPrompt(fields)));
    }
    if (fields.HoldsMessages(Use::kReply)) {
      append(fields.Read(Use::kReply, ReadMessages));
    } else {
      messages.push_back(MakeMessage("assistant", fields.Read(Use::kReply, ReadText)));
    }
  }
  // Where the messages have a system message of their own, the column is a copy or a default.
  std::string system = fields.Read(Use::kSystem, ReadText);
  if (!IsBlank(system) && !messages.empty() && messages.front().at("role") != "system") {
    messages.insert(messages.begin(), MakeMessage("system", std::move(system)));
  }
  return chat;
}

Flaw FindFlaw(const Chat& chat) {
  Flaw flaw = chat.messages.empty() ? Flaw::kEmpty : Flaw::kNoReply;
  for (const OrderedJson& message : chat.messages) {
    const auto& role = message.at("role").get_ref<const std::string&>();
    if (role != "user" && role != "assistant") continue;
    if (IsBlank(message.at("content").get_ref<const std::string&>()) &&
        !message.contains("tool_calls")) {
      return Flaw::kEmptyTurn;
    }
    if (role == "assistant") flaw = Flaw::kNone;
  }
  return flaw;
}

}  // namespace

std::string Record::AllText() const {
  if (!chat) return text;
  std::string all = chat->tools.is_null() ? "" : chat->tools.dump() + '\n';
  for (const OrderedJson& message : chat->messages) {
    all += message.at("content").get_ref<const std::string&>();
    if (message.contains("tool_calls")) all += message.at("tool_calls").dump();
    all += '\n';
  }
  return all;
}

Record ParseRecord(const RawRecord& raw, const ColumnOptions& options,
                   const std::filesystem::path& path) {
  const std::string source = raw.place.In(path);
  Fields fields(ParseObject(raw, source), options, source);
  Record record = fields.Describe();
  if (fields.Has(Use::kIds)) {
    ReadIdsAndLabels(fields, source, record);
    if (record.input_ids.empty()) record.flaw = Flaw::kEmpty;
  } else if (fields.Has(Use::kText)) {
    record.text = fields.Read(Use::kText, ReadText);
    if (record.text.empty()) record.flaw = Flaw::kEmpty;
  } else {
    record.chat = ReadChat(fields);
    record.flaw = FindFlaw(*record.chat);
  }
  return record;
}

}  // namespace lapidary
