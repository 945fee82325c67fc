#include "train/data/choice_records.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "util/error.h"
#include "util/text/records/columns.h"
#include "util/text/records/messages.h"
#include "util/text/utf8.h"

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

// As the Allen Institute has it, or as Hugging Face does. Returns the choices' letters.
std::vector<std::string> ReadArc(const Fields& fields, ChoiceQuestion& question) {
  const OrderedJson inner = fields.Get("question");
  if (!inner.is_object()) {
    const OrderedJson columns = fields.Get("choices");
    question.prompt = AsQuestion(fields.Text("question"));
    question.choices = Fields(columns, question.source).Texts("text");
    return Fields(columns, question.source).Texts("label");
  }
  question.prompt = AsQuestion(Fields(inner, question.source).Text("stem"));
  std::vector<std::string> letters;
  for (const OrderedJson& choice : Fields(inner, question.source).List("choices")) {
    question.choices.push_back(Fields(choice, question.source).Text("text"));
    letters.push_back(Fields(choice, question.source).Text("label"));
  }
  return letters;
}

// Each is -1 if the label names no choice in that way.
int64_t AsNumber(std::string_view label, int64_t choices) {
  double number = -1;  // A data frame may have saved 1 as 1.0.
  const bool is_number = std::from_chars(label.begin(), label.end(), number).ptr == label.end();
  const bool counts =
      number >= 0 && number < static_cast<double>(choices) && number == std::floor(number);
  return is_number && counts ? static_cast<int64_t>(number) : -1;
}
int64_t AsName(std::string_view label, const std::vector<std::string>& names) {
  const auto found = std::ranges::find(names, label, Trimmed);
  return found == names.end() ? -1 : found - names.begin();
}

// As in the harness, a string is a choice and a number counts. A table's cell could be either.
int64_t AsNameOrNumber(std::string_view label, const ChoiceQuestion& question, bool in_table) {
  const int64_t named = AsName(label, question.choices);
  const int64_t counted = AsNumber(label, std::ssize(question.choices));
  Require(!in_table || named < 0 || counted < 0 || named == counted,
          "{}: the label {} is both a choice and the number of another: save the file as JSON, in "
          "which "
          "a number counts from 0 and a string is a choice",
          question.source, label);
  return named >= 0 ? named : counted;
}

}  // namespace

bool IsChoiceRecord(const OrderedJson& record) {
  const Fields fields(record, "");
  return (fields.Has("prompt") && fields.Has("choices")) || fields.Has("endings") ||
         fields.Has("answerKey") || fields.Has("sol1");
}

bool HasLabel(const OrderedJson& record) {
  const Fields fields(record, "");
  return fields.Has("label") || fields.Has("answerKey");
}

ChoiceQuestion ParseChoiceRecord(const OrderedJson& record, const std::optional<std::string>& label,
                                 const std::string& source) {
  Require(IsChoiceRecord(record),
          R"({} needs "prompt", "choices" and "label", or the form of HellaSwag, ARC or PIQA)",
          source);
  const Fields fields(record, source);
  ChoiceQuestion question = {.source = source};
  std::vector<std::string> letters;
  const bool is_arc = !fields.Has("prompt") && fields.Has("answerKey");
  if (is_arc) {
    letters = ReadArc(fields, question);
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
  const std::string given(Trimmed(label ? *label : fields.Text(is_arc ? "answerKey" : "label")));
  if (is_arc) {
    question.label = AsName(given, letters);
  } else if (!label && fields.Has("prompt") && fields.Get("label").is_string()) {
    question.label = AsNameOrNumber(given, question, fields.Get("choices").is_string());
  } else {
    question.label = AsNumber(given, std::ssize(question.choices));
  }
  Require(question.label >= 0 && question.label < std::ssize(question.choices),
          "{}: the label {} is none of its {} choices{}", source, QuoteName(given),
          question.choices.size(), is_arc ? "" : ", which are counted from 0");
  return question;
}

}  // namespace lapidary
