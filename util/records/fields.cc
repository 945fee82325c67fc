#include "util/records/fields.h"

#include <algorithm>
#include <array>

#include "util/error.h"
#include "util/io/json_values.h"
#include "util/records/choices.h"
#include "util/utf8.h"

namespace lapidary {
namespace {

// Some data sets have a column "reasoning" that only says whether, or how hard, the model thought.
bool IsReasoning(const OrderedJson& value) {
  constexpr auto kSettings = std::to_array<std::string_view>(
      {"on", "off", "true", "false", "yes", "no", "none", "low", "medium", "high"});
  constexpr size_t kLongestSetting = 8;
  if (!value.is_string()) return false;
  const auto& text = value.get_ref<const std::string&>();
  return text.size() > kLongestSetting || std::ranges::count(kSettings, NormalName(text)) == 0;
}

// A "label" of 0 or 1 may be a category, whereas a "kto_tag" is always a verdict.
std::optional<bool> ReadVerdict(std::string_view name, const OrderedJson& value, bool is_expected) {
  if (is_expected || NormalName(name) != "label") {
    if (value == 0 || value == "0") return false;
    if (value == 1 || value == "1") return true;
  }
  return ReadTruth(value);
}

}  // namespace

Fields::Fields(OrderedJson object, const ColumnOptions& options, std::string_view source)
    : object_(std::move(object)), source_(source) {
  Require(object_.is_object(), "{}: a record must be a JSON object", source);
  for (auto& [name, value] : object_.get_ref<OrderedJson::object_t&>()) {
    const std::string* const text = value.get_ptr<const std::string*>();
    columns_.push_back(
        {.name = name,
         .is_null = value.is_null(),
         .is_empty = IsNothing(value),
         .is_structured = text != nullptr ? text->starts_with('[') : value.is_structured()});
    values_.push_back(&value);
  }
  uses_ = RecogniseColumns(columns_, options, source);
  SettleByValues(options.replies == Replies::kJudged);
  if (Has(Use::kChoices) && !ListsChoices())
    std::ranges::replace(uses_, Use::kChoices, Use::kIgnored);
}

// A "prompt" is complete as it stands, unless its reply means nothing without the list.
bool Fields::ListsChoices() {
  if (!Has(Use::kPrompt) || Find(Use::kPrompt)->is_structured()) return false;
  if (NameOf(Use::kPrompt) != "prompt") return true;
  if (!IsFilled(Use::kReply)) return false;
  const OrderedJson& reply = *Find(Use::kReply);
  const std::optional<LetteredChoices> choices = LetteredChoices::Read(*Find(Use::kChoices));
  return choices && choices->Find(reply) &&
         !(reply.is_string() && FindChoiceName(reply.get<std::string>(), choices->texts));
}

void Fields::TakeRejectedReply() {
  for (const Use use : {Use::kReply, Use::kChosen, Use::kChosenIds, Use::kReasoning})
    std::ranges::replace(uses_, use, Use::kMetadata);
  std::ranges::replace(uses_, Use::kRejected, Use::kChosen);
  std::ranges::replace(uses_, Use::kRejectedIds, Use::kChosenIds);
}

size_t Fields::IndexOf(Use use) const { return std::ranges::find(uses_, use) - uses_.begin(); }

// Leaves a verdict as a boolean, and at most one column each for it, the reasoning and the choices.
void Fields::SettleByValues(bool expects_verdict) {
  for (size_t index = 0; index < uses_.size(); ++index) {
    Use& use = uses_[index];
    if (use != Use::kMedia && use != Use::kReasoning && use != Use::kVerdict &&
        use != Use::kChoices)
      continue;
    OrderedJson& value = *values_[index];
    if (columns_[index].is_empty) {
      use = Use::kMetadata;
    } else if (use == Use::kMedia) {
      Fail("{}: the record has {}, but only text can be trained on; remove that column", source_,
           QuoteName(columns_[index].name));
    } else if (use == Use::kReasoning) {
      if (!IsReasoning(value) || IndexOf(use) < index) use = Use::kIgnored;
    } else if (use == Use::kChoices) {
      if (!LetteredChoices::Read(value) || IndexOf(use) < index) use = Use::kIgnored;
    } else if (const std::optional<bool> verdict =
                   ReadVerdict(columns_[index].name, value, expects_verdict)) {
      OrderedJson& first = *values_[IndexOf(use)];
      first = *verdict && (&first == &value || first == true);
      if (&first != &value) use = Use::kMetadata;
    } else {
      use = Use::kIgnored;
    }
  }
}

}  // namespace lapidary
