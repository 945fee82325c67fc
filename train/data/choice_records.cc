#include "train/data/choice_records.h"

#include "util/error.h"
#include "util/io/json_values.h"
#include "util/records/choices.h"
#include "util/records/columns.h"
#include "util/records/messages.h"
#include "util/utf8.h"

namespace lapidary {
namespace {

class Fields {
 public:
  Fields(const OrderedJson& object, std::string source)
      : object_(object), source_(std::move(source)) {}

  // Null if there is none.
  OrderedJson Get(std::string_view name) const {
    if (!object_.is_object()) return {};
    for (const auto& member : object_.items()) {
      if (NormalName(member.key()) == NormalName(name)) return member.value();
    }
    return {};
  }
  bool Has(std::string_view name) const { return !Get(name).is_null(); }

  std::string Text(std::string_view name) const {
    Require(Has(name), "{} has no \"{}\"", source_, name);
    return ReadText(Get(name), Source(name));
  }
  OrderedJson List(std::string_view name) const { return ReadList(Get(name), Source(name)); }
  std::vector<std::string> Texts(std::string_view name) const {
    std::vector<std::string> texts;
    for (const OrderedJson& item : List(name)) texts.push_back(ReadText(item, Source(name)));
    return texts;
  }

 private:
  std::string Source(std::string_view name) const { return Format("{}: \"{}\"", source_, name); }

  const OrderedJson& object_;
  std::string source_;
};

std::string Replaced(std::string text, std::string_view old, std::string_view replacement) {
  for (size_t at = 0; (at = text.find(old, at)) != std::string::npos; at += replacement.size())
    text.replace(at, old.size(), replacement);
  return text;
}

// HellaSwag's texts from WikiHow have marks in brackets.
std::string WithoutMarks(std::string_view raw) {
  const std::string text = Replaced(std::string(Trimmed(raw)), " [title]", ". ");
  std::string kept;
  size_t close = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    if (close <= at) close = text.find_first_of("]\n", at);
    if (text[at] == '[' && close != std::string::npos && text[close] == ']') {
      at = close;
    } else {
      kept += text[at];
    }
  }
  return Replaced(kept, "  ", " ");
}

std::string AsQuestion(std::string_view text) { return Format("Question: {}\nAnswer:", text); }

// OpenBookQA in the Allen Institute's layout differs from ARC only in its ids, such as "7-980".
bool HasOpenBookId(const Fields& fields) {
  const OrderedJson id = fields.Get("id");
  return id.is_string() &&
         id.get<std::string>().find_first_not_of("0123456789-") == std::string::npos;
}

void AskByLetters(const LetteredChoices& choices, std::string_view opening, std::string_view text,
                  ChoiceQuestion& question) {
  question.prompt = std::string(opening) + choices.After(text);
  question.choices.clear();
  for (int64_t index = 0; index < std::ssize(choices.texts); ++index)
    question.choices.push_back(LetteredChoices::Letter(index));
}

// ARC, OpenBookQA or CommonsenseQA, as the Allen Institute has them or as Hugging Face does.
// Returns the names by which "answerKey" knows the choices.
std::vector<std::string> ReadKeyed(const Fields& fields, ChoiceQuestion& question) {
  const OrderedJson nested = fields.Get("question");
  const Fields inner(nested, question.source);
  const bool is_open_book =
      nested.is_object() ? HasOpenBookId(fields) : fields.Has("question_stem");
  LetteredChoices choices;
  std::string text;
  if (nested.is_object()) {
    text = inner.Text("stem");
    for (const OrderedJson& choice : inner.List("choices")) {
      choices.texts.push_back(Fields(choice, question.source).Text("text"));
      choices.labels.push_back(Fields(choice, question.source).Text("label"));
    }
  } else {
    const OrderedJson columns = fields.Get("choices");
    text = fields.Text(is_open_book ? "question_stem" : "question");
    choices.texts = Fields(columns, question.source).Texts("text");
    choices.labels = Fields(columns, question.source).Texts("label");
  }
  question.prompt = is_open_book ? text : AsQuestion(text);
  question.choices = choices.texts;
  if (fields.Has("question_concept") || inner.Has("question_concept"))
    AskByLetters(choices, "Question: ", text, question);
  return choices.labels;
}

// Nothing unless the record has the form of MMLU.
std::optional<LetteredChoices> MmluChoices(const Fields& fields) {
  if (!fields.Has("question") || fields.Has("prompt") || fields.Has("answerKey"))
    return std::nullopt;
  return LetteredChoices::Read(fields.Get(fields.Has("choices") ? "choices" : "options"));
}

std::string MmluOpening(const Fields& fields) {
  if (!fields.Has("subject")) return "";
  return Format("The following are multiple choice questions (with answers) about {}.\n\n",
                Replaced(fields.Text("subject"), "_", " "));
}

// As in the harness, a string is a choice and a number counts. A table's cell could be either.
std::optional<int64_t> AsNameOrNumber(std::string_view label, const ChoiceQuestion& question,
                                      bool in_table) {
  const std::optional<int64_t> named = FindChoiceName(label, question.choices);
  const std::optional<int64_t> counted = ReadChoiceNumber(label, std::ssize(question.choices));
  Require(!in_table || !named || !counted || named == counted,
          "{}: the label {} is both a choice and the number of another: save the file as JSON, in "
          "which a number counts from 0 and a string is a choice",
          question.source, label);
  return named ? named : counted;
}

std::string_view LabelColumn(const Fields& fields) {
  if (!fields.Has("prompt") && fields.Has("answerKey")) return "answerKey";
  return fields.Has("answer") && MmluChoices(fields) ? "answer" : "label";
}

}  // namespace

bool IsGeneralChoiceRecord(const OrderedJson& record) {
  const Fields fields(record, "");
  return fields.Has("prompt") && fields.Has("choices");
}

bool IsChoiceRecord(const OrderedJson& record) {
  const Fields fields(record, "");
  return IsGeneralChoiceRecord(record) || fields.Has("endings") || fields.Has("answerKey") ||
         fields.Has("sol1") || MmluChoices(fields);
}

bool HasLabel(const OrderedJson& record) {
  const Fields fields(record, "");
  return fields.Has(LabelColumn(fields));
}

ChoiceQuestion ParseChoiceRecord(const OrderedJson& record, const std::optional<std::string>& label,
                                 const std::string& source) {
  Require(IsChoiceRecord(record),
          R"({} needs "prompt", "choices" and "label", or the form of MMLU, HellaSwag, ARC, )"
          "OpenBookQA, CommonsenseQA or PIQA",
          source);
  const Fields fields(record, source);
  ChoiceQuestion question = {.source = source};
  std::vector<std::string> keys;
  const std::string_view column = LabelColumn(fields);
  const bool is_keyed = column == "answerKey";
  const std::optional<LetteredChoices> mmlu = MmluChoices(fields);
  if (is_keyed) {
    keys = ReadKeyed(fields, question);
  } else if (mmlu) {
    AskByLetters(*mmlu, MmluOpening(fields), fields.Text("question"), question);
  } else if (fields.Has("prompt")) {
    question.prompt = fields.Text("prompt");
    question.choices = fields.Texts("choices");
  } else if (fields.Has("endings")) {
    question.prompt = WithoutMarks(Format("{}: {} {}", fields.Text("activity_label"),
                                          fields.Text("ctx_a"), Capitalized(fields.Text("ctx_b"))));
    for (const std::string& ending : fields.Texts("endings"))
      question.choices.push_back(WithoutMarks(ending));
  } else {
    question.prompt = AsQuestion(fields.Text("goal"));
    question.choices = {fields.Text("sol1"), fields.Text("sol2")};
  }
  Require(question.choices.size() > 1, "{} needs a list of two or more choices", source);
  Require(label || HasLabel(record),
          R"({} has no "label": name a file with one on each line as --labels)", source);
  const std::string given(Trimmed(label ? *label : fields.Text(column)));
  std::optional<int64_t> index = ReadChoiceNumber(given, std::ssize(question.choices));
  if (is_keyed) {
    index = FindChoiceName(given, keys);
  } else if (mmlu && !(label && index)) {
    index = mmlu->Find(label ? OrderedJson(given) : fields.Get(column));
  } else if (!label && fields.Has("prompt") && fields.Get("label").is_string()) {
    index = AsNameOrNumber(given, question, fields.Get("choices").is_string());
  }
  question.label = index.value_or(-1);
  Require(question.label >= 0 && question.label < std::ssize(question.choices),
          "{}: the label {} is none of its {} choices{}", source, QuoteName(given),
          question.choices.size(), is_keyed ? "" : ", which are counted from 0");
  return question;
}

}  // namespace lapidary
