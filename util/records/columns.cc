#include "util/records/columns.h"
#include "util/io/json_values.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <initializer_list>

#include "util/error.h"
#include "util/job.h"
#include "util/utf8.h"

namespace lapidary {
namespace {

struct KnownUse {
  Use use;
  std::string_view description;
  std::string_view names;  // Each between spaces.
};

constexpr auto kKnownUses = std::to_array<KnownUse>({
    {Use::kText, "plain text", " text "},
    {Use::kIds, "token ids", " input_ids "},
    {Use::kLabels, "their labels", " labels "},
    {Use::kAttentionMask, "", " attention_mask "},
    {Use::kMessages, "the chat", " messages conversations conversation contents "},
    {Use::kPrompt, "the prompt", " prompt instruction question query problem user human "},
    {Use::kInput, "more of the prompt", " input "},
    {Use::kContext, "more of the prompt", " context "},
    {Use::kChoices, "the choices", " choices options "},
    {Use::kReply, "the reply", " completion response output answer reply solution assistant "},
    {Use::kSystem, "the system message",
     " system system_prompt system_instruction systeminstruction "},
    {Use::kHistory, "earlier turns", " history "},
    {Use::kTools, "the tools", " tools functions "},
    {Use::kReasoning, "the reasoning", " reasoning thinking reasoning_content "},
    {Use::kChosen, "the reply", " chosen chosen_response "},
    {Use::kRejected, "a rejected reply", " rejected rejected_response "},
    {Use::kVerdict, "the verdict on the reply", " label kto_tag "},
    {Use::kArguments, "the template's arguments", " chat_template_kwargs "},
    {Use::kThinkingSwitch, "an argument of the template", " enable_thinking "},
    {Use::kPromptIds, "the prompt's ids", " prompt_ids "},
    {Use::kChosenIds, "the reply's ids", " chosen_ids "},
    {Use::kRejectedIds, "a rejected reply's ids", " rejected_ids "},
    {Use::kClass, "the label", ""},
    {Use::kMedia, "", " image images audio audios video videos "},
    {Use::kMetadata, "",
     " id idx index uuid doc_id unnamed:_0 index_level_0 url source dump path file_path filename "
     "title author license language language_score date timestamp created created_at added "
     "version token_count meta metadata "},
});

// Gemini's name for the messages is also an ordinary word, for a text or a list of chapters.
constexpr std::string_view kGeminiMessages = "contents";

// What any kind of chat may have beside its messages.
constexpr std::array kChatExtras = {Use::kSystem,        Use::kTools,   Use::kMedia,
                                    Use::kRejected,      Use::kVerdict, Use::kArguments,
                                    Use::kThinkingSwitch};

Use UseOfName(std::string_view name) {
  const std::string word = ' ' + NormalName(name) + ' ';
  for (const KnownUse& known : kKnownUses) {
    if (known.names.find(word) != std::string_view::npos) return known.use;
  }
  return Use::kIgnored;
}

template <typename Predicate>
std::string ListNames(std::span<const Column> columns, const Predicate& is_listed) {
  constexpr size_t kMaxBytes = 400;
  std::string names;
  for (size_t index = 0; index < columns.size(); ++index) {
    if (!is_listed(index)) continue;
    if (names.size() > kMaxBytes) return names + " ...";
    names += (names.empty() ? "" : ", ") + QuoteName(columns[index].name);
  }
  return names;
}

class Recogniser {
 public:
  Recogniser(std::span<const Column> columns, const ColumnOptions& options, std::string_view source)
      : columns_(columns), options_(&options), source_(source) {
    for (const Column& column : columns) {
      const Use use = UseOfName(column.name);
      const bool is_prose = use == Use::kMessages && !column.is_empty && !column.is_structured &&
                            NormalName(column.name) == kGeminiMessages;
      uses_.push_back(is_prose ? Use::kIgnored : use);
    }
  }

  std::vector<Use> Recognise() && {
    if (!options_->text.empty()) {
      std::ranges::fill(uses_, Use::kMetadata);
      Assign(options_->text, Use::kText, "text_column");
    } else if (options_->classifies || !options_->label.empty()) {
      ChooseTextToClassify();
    } else if (options_->any_named()) {
      ChooseNamedPair();
    } else {
      ChooseByNames();
    }
    return std::move(uses_);
  }

 private:
  void ChooseByNames() {
    if (Has(Use::kChosenIds) && Has(Use::kPromptIds) &&
        (IsFilled(Use::kChosenIds) || IsFilled(Use::kPromptIds))) {
      Keep({Use::kPromptIds, Use::kChosenIds, Use::kRejectedIds});
      Replace(Use::kIgnored, Use::kMetadata);
      return;
    }
    if (!Has(Use::kPrompt)) Replace(Use::kInput, Use::kPrompt);
    if (!options_->needs_reply && !Has(Use::kPrompt)) Replace(Use::kText, Use::kPrompt);
    // Files that mix shapes have every shape's columns in every row, and fill only one's.
    const bool is_pair = Has(Use::kPrompt) && HasReplyIfNeeded();
    const bool is_blank = !IsFilled(Use::kText) && !is_pair;
    if (IsFilled(Use::kIds) || (Has(Use::kIds) && is_blank && !IsFilled(Use::kMessages))) {
      Keep({Use::kIds, Use::kLabels, Use::kAttentionMask});
      Replace(Use::kIgnored, Use::kMetadata);
    } else if (IsReplyChosen() && IsFilled(Use::kMessages)) {
      Keep({Use::kMessages, Use::kChosen}, kChatExtras);
    } else if (IsReplyChosen()) {
      KeepPair(Use::kChosen);
    } else if (IsFilled(Use::kMessages) || (Has(Use::kMessages) && is_blank)) {
      Keep({Use::kMessages}, kChatExtras);
    } else if (is_pair &&
               (IsFilled(Use::kPrompt) || IsFilled(Use::kReply) || !IsFilled(Use::kText))) {
      KeepPair(Use::kReply);
    } else if (Has(Use::kText)) {
      Keep({Use::kText});
      if (Has(Use::kIgnored) && !options_->any_metadata && options_->needs_reply) {
        Refuse(R"(it is unclear whether "text" is a prompt or plain text)");
      }
    } else {
      Refuse("the columns are not those of a known shape");
    }
  }

  void ChooseTextToClassify() {
    if (!options_->label.empty()) Assign(options_->label, Use::kClass, "label_column");
    if (!options_->prompt.empty()) {
      Assign(options_->prompt, Use::kPrompt, "prompt_column");
      Require(options_->label.empty() || Has(Use::kClass), "{}",
              WithOptionsSpelt("--prompt-column and --label-column must name different columns"));
    }
    for (const Use use : {Use::kText, Use::kInput}) {
      if (!Has(Use::kPrompt)) Replace(use, Use::kPrompt);
    }
    for (Use& use : uses_) {
      if (use != Use::kPrompt && use != Use::kClass && use != Use::kMetadata) use = Use::kIgnored;
    }
    if (!Has(Use::kPrompt)) Replace(Use::kIgnored, Use::kPrompt);
    if (std::ranges::count(uses_, Use::kPrompt) == 1) return;
    Fail(
        "{}: it is unclear which column has the text to classify. The columns are {}. Name it with "
        "{} NAME",
        source_, AllNames(), SpellOption("prompt_column"));
  }

  void ChooseNamedPair() {
    Replace(Use::kMedia, Use::kIgnored);
    if (!options_->prompt.empty()) {
      for (const Use use : {Use::kInput, Use::kContext}) Replace(use, Use::kIgnored);
      Assign(options_->prompt, Use::kPrompt, "prompt_column");
    }
    if (!options_->response.empty()) Assign(options_->response, Use::kReply, "response_column");
    // As for predict, messages come before a prompt, which is then only a copy of the first.
    if (options_->prompt.empty() && HasMessagesToAnswer()) {
      Keep({Use::kMessages, Use::kReply}, kChatExtras);
      return;
    }
    for (const Use use : {Use::kInput, Use::kText}) {
      if (!Has(Use::kPrompt) && options_->prompt.empty()) Replace(use, Use::kPrompt);
    }
    if (!Has(Use::kPrompt)) Refuse("it is unclear which column is the prompt");
    if (options_->response.empty() && IsReplyChosen()) {
      KeepPair(Use::kChosen);
      return;
    }
    if (!HasReplyIfNeeded()) Refuse("it is unclear which column is the reply");
    KeepPair(Use::kReply);
  }

  bool HasMessagesToAnswer() const {
    const bool has_other_prompt = Has(Use::kPrompt) || Has(Use::kInput) || Has(Use::kText);
    for (size_t index = 0; index < uses_.size(); ++index) {
      const bool is_list = columns_[index].is_structured && !columns_[index].is_empty;
      if (uses_[index] == Use::kMessages && (is_list || !has_other_prompt)) return true;
    }
    return false;
  }

  bool HasReplyIfNeeded() const { return Has(Use::kReply) || !options_->needs_reply; }

  // Preference data often keeps the reply that it began with, which may be the rejected one.
  bool IsReplyChosen() const {
    if (!Has(Use::kChosen)) return false;
    if (IsFilled(Use::kChosen) && Has(Use::kRejected)) return true;
    return (Has(Use::kRejected) || Has(Use::kPrompt)) && !IsFilled(Use::kReply) &&
           !IsFilled(Use::kMessages) && !IsFilled(Use::kText);
  }

  void KeepPair(Use reply) {
    Keep({Use::kPrompt, Use::kInput, Use::kContext, Use::kChoices, reply, Use::kHistory,
          Use::kReasoning},
         kChatExtras);
  }

  // Ignores all other columns, and leaves at most one for each of these uses, unless it takes their
  // values to choose.
  void Keep(std::initializer_list<Use> kept, std::span<const Use> extras = {}) {
    for (size_t index = 0; index < uses_.size(); ++index) {
      Use& use = uses_[index];
      if (use == Use::kMetadata ||
          std::ranges::count(kept, use) + std::ranges::count(extras, use) > 0)
        continue;
      use = columns_[index].is_null ? Use::kMetadata : Use::kIgnored;
    }
    for (const Use use : uses_) {
      if (use == Use::kIgnored || use == Use::kMetadata) continue;
      if (use == Use::kMedia || use == Use::kReasoning || use == Use::kVerdict ||
          use == Use::kChoices || std::ranges::count(uses_, use) < 2)
        continue;
      for (size_t index = 0; index < uses_.size(); ++index) {
        if (uses_[index] == use && columns_[index].is_null) uses_[index] = Use::kMetadata;
      }
      if (std::ranges::count(uses_, use) < 2) continue;
      Refuse(Format("{} could each be {}",
                    ListNames(columns_, [&](size_t index) { return uses_[index] == use; }),
                    std::ranges::find(kKnownUses, use, &KnownUse::use)->description));
    }
  }

  void Assign(const std::string& name, Use use, std::string_view key) {
    auto found = std::ranges::find(columns_, name, &Column::name);
    if (found == columns_.end()) {
      found = std::ranges::find(columns_, NormalName(name),
                                [](const Column& column) { return NormalName(column.name); });
    }
    if (found == columns_.end()) {
      Fail("{}: {} is {}, but the columns are {}", source_, SpellOption(key), QuoteName(name),
           AllNames());
    }
    Replace(use, Use::kIgnored);
    uses_[found - columns_.begin()] = use;
  }

  void Replace(Use from, Use to) { std::ranges::replace(uses_, from, to); }
  bool Has(Use use) const { return std::ranges::count(uses_, use) > 0; }
  bool IsFilled(Use use) const {
    for (size_t index = 0; index < uses_.size(); ++index) {
      if (uses_[index] == use && !columns_[index].is_empty) return true;
    }
    return false;
  }

  std::string AllNames() const {
    return columns_.empty() ? "none" : ListNames(columns_, [](size_t) { return true; });
  }

  [[noreturn]] void Refuse(std::string_view cause) const {
    Fail("{}: {}. The columns are {}. {}", source_, cause, AllNames(),
         WithOptionsSpelt(options_->needs_reply
                              ? "Name a prompt and its reply with --prompt-column NAME "
                                "--response-column NAME, or plain text with --text-column NAME "
                                "(for a classifier, name its answers with --label-column NAME)"
                              : "Name the prompt with --prompt-column NAME"));
  }

  std::span<const Column> columns_;
  const ColumnOptions* options_;
  std::string_view source_;
  std::vector<Use> uses_;
};

}  // namespace

std::vector<Use> RecogniseColumns(std::span<const Column> columns, const ColumnOptions& options,
                                  std::string_view source) {
  return Recogniser(columns, options, source).Recognise();
}

bool NamesAShape(std::span<const std::string> names, const ColumnOptions& options) {
  if (options.any_named()) {
    return std::ranges::all_of(
        std::array{&options.prompt, &options.response, &options.text, &options.label},
        [&](const auto* named) {
          return named->empty() || std::ranges::count(names, NormalName(*named), NormalName) > 0;
        });
  }
  std::vector<Use> uses(names.size());
  std::ranges::transform(names, uses.begin(), [](const std::string& name) {
    const bool is_heading = name != kGeminiMessages && NormalName(name) == kGeminiMessages;
    return is_heading ? Use::kIgnored : UseOfName(name);
  });
  const auto has = [&](Use use) { return std::ranges::count(uses, use) > 0; };
  return has(Use::kText) || has(Use::kIds) || has(Use::kMessages) ||
         (has(Use::kChosen) && has(Use::kRejected)) ||
         (has(Use::kPromptIds) && has(Use::kChosenIds)) ||
         ((has(Use::kReply) || has(Use::kChosen) || !options.needs_reply) &&
          (has(Use::kPrompt) || has(Use::kInput)));
}

bool IsKnownColumn(std::string_view name) {
  const Use use = UseOfName(name);
  return use != Use::kIgnored && use != Use::kMetadata;
}

std::string DescribeUses(std::span<const Column> columns, std::span<const Use> uses) {
  std::string text;
  for (const KnownUse& known : kKnownUses) {
    const auto found = std::ranges::find(uses, known.use);
    if (found == uses.end() || known.description.empty()) continue;
    text += (text.empty() ? "" : ", ") + QuoteName(columns[found - uses.begin()].name) + " as ";
    text += known.description;
  }
  return text;
}

std::string IgnoredColumns(std::span<const Column> columns, std::span<const Use> uses) {
  return ListNames(columns, [&](size_t index) { return uses[index] == Use::kIgnored; });
}

}  // namespace lapidary
