#include "util/records/record.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>
#include <utility>

#include "util/error.h"
#include "util/example.h"
#include "util/io/json_values.h"
#include "util/records/chat_record.h"
#include "util/records/messages.h"
#include "util/utf8.h"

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

std::vector<int32_t> ReadIds(Fields& fields, Use use, std::string_view source) {
  const std::string name = fields.NameOf(use);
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
          source, name, ids.size(), Excerpt(Json(id)), is_labels ? ", or -100 for no score" : "");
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

void ReadPromptAndReplyIds(Fields& fields, std::string_view source, Record& record) {
  record.has_rejected_reply = fields.IsFilled(Use::kRejectedIds);
  record.input_ids = ReadIds(fields, Use::kPromptIds, source);
  record.labels.assign(record.input_ids.size(), kUnscored);
  const std::vector<int32_t> reply = ReadIds(fields, Use::kChosenIds, source);
  if (record.input_ids.empty() || reply.empty()) record.flaw = Flaw::kEmptyTurn;
  for (std::vector<int32_t>* ids : {&record.input_ids, &record.labels})
    ids->insert(ids->end(), reply.begin(), reply.end());
}

// As pandas writes a list or an array of strings into a table.
OrderedJson ParsePythonList(std::string_view text, std::string_view source) {
  OrderedJson items = OrderedJson::array();
  for (size_t at = 1;
       (at = text.find_first_not_of(", \n", at)) != text.size() - 1 || text.back() != ']';) {
    const bool is_quoted = at < text.size() && (text[at] == '\'' || text[at] == '"');
    const size_t end = is_quoted ? text.find(text[at], at + 1) : std::string_view::npos;
    Require(end != std::string_view::npos && text.find('\\') == std::string_view::npos,
            "{}: the labels start like a list, but cannot be read as one: write it as JSON",
            source);
    items.push_back(text.substr(at + 1, end - at - 1));
    at = end + 1;
  }
  return items;
}

// pandas writes 1 as 1.0 if its column has an empty cell, and RowWriter guards +1 as '+1.
std::string_view AsFirstWritten(std::string_view label) {
  if (label.starts_with('\'') && label.find_first_of("=+-@") == 1) label.remove_prefix(1);
  const bool is_whole = label.size() > 2 && label.ends_with(".0") &&
                        label.find_first_not_of("-0123456789") == label.size() - 2;
  return is_whole ? label.substr(0, label.size() - 2) : label;
}

void ReadAnswers(Fields& fields, std::string_view separator, Record& record) {
  const OrderedJson& cell = *fields.Find(Use::kClass);
  OrderedJson items = ParseIfStructured(cell);
  if (const auto* text = cell.get_ptr<const std::string*>();
      items.is_null() && text != nullptr && text->starts_with("['"))
    items = ParsePythonList(*text, fields.source());
  if (items.is_null()) items = cell;
  Require(!items.is_object(), "{}: the label is an object, but must be a text, a number or a list",
          fields.source());
  record.lists_answers = items.is_array() || !separator.empty();
  if (!items.is_array()) items = OrderedJson::array({items});
  std::vector<std::string>& answers = record.answers.emplace();
  for (const OrderedJson& item : items) {
    const std::string text = ReadText(item, fields.source());
    for (size_t begin = 0, end = 0; end < text.size(); begin = end + separator.size()) {
      end = separator.empty() ? text.size() : std::min(text.find(separator, begin), text.size());
      const std::string_view label = Trimmed(std::string_view(text).substr(begin, end - begin));
      if (!label.empty()) answers.emplace_back(AsFirstWritten(label));
    }
  }
  std::ranges::sort(answers);
  record.repeats_answer = std::ranges::adjacent_find(answers) != answers.end();
  answers.erase(std::ranges::unique(answers).begin(), answers.end());
  if (answers.empty() && !record.lists_answers) record.flaw = Flaw::kNoLabel;
}

// Whether the record has nothing that makes its prompt a chat, not even the column's name.
bool IsBarePrompt(Fields& fields, const ColumnOptions& options) {
  const std::string name = fields.NameOf(Use::kPrompt);
  const bool is_neutral = name == "prompt" || name == "text" || !options.prompt.empty();
  constexpr std::array kChatUses = {
      Use::kInput,  Use::kContext, Use::kChoices, Use::kReply,     Use::kChosen,
      Use::kSystem, Use::kHistory, Use::kTools,   Use::kArguments, Use::kThinkingSwitch};
  if (!is_neutral || std::ranges::any_of(kChatUses, [&](Use use) { return fields.Has(use); }))
    return false;
  const OrderedJson& prompt = *fields.Find(Use::kPrompt);
  return !HoldsMessages(prompt) &&
         (options.replies != Replies::kToSample || !HoldsMessages(ParseIfStructured(prompt)));
}

std::string TextOf(const Record& record) {
  if (!record.chat) return record.text;
  const Chat& chat = *record.chat;
  std::string all = chat.tools.is_null() ? "" : chat.tools.dump() + '\n';
  for (const OrderedJson& message : chat.messages) {
    const OrderedJson& content = message.at("content");
    if (content.is_string()) all += content.get_ref<const std::string&>();
    if (content.is_structured()) all += content.dump();
    if (message.contains("tool_calls")) all += message.at("tool_calls").dump();
    all += '\n';
  }
  return all;
}

Record ReadFields(Fields& fields, const ColumnOptions& options) {
  const std::string_view source = fields.source();
  Record record;
  record.replies = options.replies;
  record.shape = fields.DescribeShape();
  record.ignored_columns = fields.DescribeIgnored();
  if (options.classifies || fields.Has(Use::kClass)) {
    if (fields.Has(Use::kClass)) ReadAnswers(fields, options.label_separator, record);
    record.text_column = fields.NameOf(Use::kPrompt);
    record.text = fields.Read(Use::kPrompt, ReadText);
    if (IsBlank(record.text)) record.flaw = Flaw::kEmpty;
  } else if (fields.Has(Use::kChosenIds)) {
    ReadPromptAndReplyIds(fields, source, record);
  } else if (fields.Has(Use::kIds)) {
    ReadIdsAndLabels(fields, source, record);
    if (record.input_ids.empty()) record.flaw = Flaw::kEmpty;
  } else if (fields.Has(Use::kText) || (!options.needs_reply && IsBarePrompt(fields, options))) {
    record.text = fields.Read(fields.Has(Use::kText) ? Use::kText : Use::kPrompt, ReadText);
    if (record.text.empty()) record.flaw = Flaw::kEmpty;
  } else {
    ReadChatRecord(fields, record);
  }
  return record;
}

void AddRejected(Record rejected, Record& record) {
  const bool are_equal =
      record.text == rejected.text && record.input_ids == rejected.input_ids &&
      (!record.chat || !rejected.chat || record.chat->messages == rejected.chat->messages);
  record.flaw = rejected.flaw;
  record.verdict = rejected.verdict = std::nullopt;  // The pair says which is the good one.
  if (record.chat.has_value() != rejected.chat.has_value()) {
    record.flaw = Flaw::kNoReply;
  } else if (are_equal) {
    record.flaw = Flaw::kEqualReplies;
  }
  record.rejected.push_back(std::move(rejected));
}

// A bare text is a user's message, and it needs no reply.
void MakeQuestion(std::string_view source, Record& record) {
  Require(record.input_ids.empty(), "{}: a prompt to sample replies to must be text, not ids",
          source);
  if (record.flaw == Flaw::kNoReply) record.flaw = Flaw::kNone;
  if (!record.chat)
    record.chat.emplace().messages.push_back(MakeMessage("user", std::exchange(record.text, "")));
}

}  // namespace

std::string Record::AllText() const {
  return rejected.empty() ? TextOf(*this) : TextOf(*this) + TextOf(rejected.front());
}

Record ParseRecord(const RawRecord& raw, const ColumnOptions& options,
                   const std::filesystem::path& path) {
  const std::string source = raw.place.In(path);
  Fields fields(ParseObject(raw, source), options, source);
  Record record = ReadFields(fields, options);
  if (options.replies == Replies::kToSample) {
    MakeQuestion(source, record);
  } else if (options.replies == Replies::kGood || record.flaw != Flaw::kNone) {
    return record;
  } else if (record.has_rejected_reply) {
    Fields again(ParseObject(raw, source), options, source);  // Reading has emptied the first.
    again.TakeRejectedReply();
    AddRejected(ReadFields(again, options), record);
  } else if (options.replies == Replies::kPaired || !record.verdict) {
    record.flaw = Flaw::kUnjudged;
  }
  return record;
}

}  // namespace lapidary
