#include "evals/tasks/task_figures.h"

#include <algorithm>
#include <cctype>
#include <functional>
#include <set>
#include <string_view>
#include <utility>

#include "evals/tasks/json_answers.h"
#include "util/format.h"
#include "util/utf8.h"

namespace lapidary {
namespace {

std::string AsText(const Json& value) {
  if (value.is_string()) return value.get<std::string>();
  return value.is_null() ? "" : value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

// What is scored of a question. Where tools are called, that is the turns that call them. The prose
// that sums up their results seldom matches to the letter, and says little about the calls.
std::vector<const Json*> ScoredTurns(const Json& prediction) {
  std::vector<const Json*> turns;
  if (prediction.contains("earlier_calls")) {
    for (const Json& turn : prediction["earlier_calls"]) turns.push_back(&turn);
  }
  if (turns.empty() || prediction["answer"].is_array()) turns.push_back(&prediction);
  return turns;
}

bool IsRightTurn(const Json& turn) { return turn.value("calls_correct", turn.at("correct")); }

// A field that only the reply has is a wrong one.
void CountFields(const Json& turn, Accuracy& total) {
  for (const Json& is_right : turn.value("fields", Json::object())) total.Add(is_right);
  total.count += std::ssize(turn.value("extra_fields", Json::array()));
}

// Of the reply's bytes, if it has the answer as whole words, in any case. Otherwise 0.
double ShareTakenBy(std::string answer, std::string reply) {
  for (std::string* text : {&answer, &reply})
    std::ranges::transform(*text, text->begin(), [](uint8_t byte) { return std::tolower(byte); });
  const auto is_edge = [&](size_t at) {
    return at >= reply.size() || std::isalnum(static_cast<uint8_t>(reply[at])) == 0;
  };
  for (size_t at = 0; !answer.empty() && (at = reply.find(answer, at)) != std::string::npos; ++at) {
    if ((at == 0 || is_edge(at - 1)) && is_edge(at + answer.size()))
      return static_cast<double>(answer.size()) / static_cast<double>(reply.size());
  }
  return 0;
}

// Of a wrong turn.
double Badness(const Json& turn) {
  if (turn.contains("confidence")) return turn["confidence"];
  if (turn.contains("log_likelihoods")) {
    const auto scores = turn["log_likelihoods"].get<std::vector<double>>();
    return std::ranges::max(scores) - scores.at(turn.at("label"));
  }
  Accuracy fields;
  CountFields(turn, fields);
  return fields.count > 0 ? 1 - fields.value() : 1;
}

std::vector<AnsweredQuestion> FindWorst(const Answers& answers, int64_t most) {
  struct Mistake {
    double badness;
    const Json* question;
    const Json* turn;
  };
  std::vector<Mistake> mistakes;
  for (const Json& prediction : answers.predictions) {
    for (const Json* turn : ScoredTurns(prediction)) {
      if (!IsRightTurn(*turn)) mistakes.emplace_back(Badness(*turn), &prediction, turn);
    }
  }
  std::ranges::stable_sort(mistakes, std::greater(), &Mistake::badness);
  std::vector<AnsweredQuestion> worst;
  for (const Mistake& mistake : std::span(mistakes).first(std::min(most, std::ssize(mistakes)))) {
    worst.push_back(ReadPrediction(*mistake.turn));
    worst.back().index = ReadPrediction(*mistake.question).index;
  }
  return worst;
}

std::string NameOfTools(const Json& names) {
  std::string text;
  for (const Json& name : names) text += (text.empty() ? "" : " + ") + AsText(name);
  return names.empty() ? "(no call)" : text;
}

ClassScores ScoreClasses(AnswerKind kind, std::span<const Json* const> turns) {
  ClassScores scores;
  for (const Json* turn : turns) {
    if (kind == AnswerKind::kLabel) {
      scores.Add(AsText(turn->at("answer")), AsText(turn->at("prediction")));
    } else if (kind == AnswerKind::kCalls) {
      scores.Add(NameOfTools(turn->at("tools_wanted")), NameOfTools(turn->at("tools_called")));
    }
  }
  return scores;
}

// Each label that is ever right is a class of its own, which a question has or has not.
void ScoreLabelSets(std::span<const Json* const> turns, TaskFigures& figures) {
  ClassScores scores;  // A label that is missed, or is not wanted, is paired with "".
  for (const Json* turn : turns) {
    const auto right = turn->at("answer").get<std::set<std::string>>();
    const auto given = turn->at("prediction").get<std::set<std::string>>();
    for (const std::string& label : right) scores.Add(label, given.contains(label) ? label : "");
    for (const std::string& label : given) {
      if (!right.contains(label)) scores.Add("", label);
    }
  }
  figures.classes = scores.Classes();
  std::erase_if(figures.classes, [](const ClassScore& score) { return score.name.empty(); });
  for (const ClassScore& score : figures.classes)
    figures.shares["macro_f1"] += score.f1 / static_cast<double>(figures.classes.size());
}

void ScoreFields(std::span<const Json* const> turns, const char* key, TaskFigures& figures) {
  Accuracy total;
  for (const Json* turn : turns) {
    CountFields(*turn, total);
    if (!turn->contains("fields")) continue;
    for (const auto& [path, is_right] : turn->at("fields").get_ref<const Json::object_t&>())
      figures.fields[FieldName(path)].Add(is_right);
  }
  // The table has no line for a name that the model made up.
  for (const Json* turn : turns) {
    for (const Json& path : turn->value("extra_fields", Json::array())) {
      const auto known = figures.fields.find(FieldName(AsText(path)));
      if (known != figures.fields.end()) known->second.Add(false);
    }
  }
  if (total.count > 0) figures.shares[key] = total.value();
}

// Of the turns that have the key.
void ScoreFlag(std::span<const Json* const> turns, const char* flag, const char* key,
               TaskFigures& figures) {
  Accuracy total;
  for (const Json* turn : turns) {
    if (turn->contains(flag)) total.Add(turn->at(flag));
  }
  if (total.count > 0) figures.shares[key] = total.value();
}

// The expected calibration error is the sum, over equal ranges of confidence, of
// |sum of the confidences - number of right answers|, divided by the number of all answers.
void ScoreConfidence(std::span<const Json* const> turns, TaskFigures& figures) {
  constexpr int kRanges = 10;
  std::array<double, kRanges> excess{};
  double total = 0;
  for (const Json* turn : turns) {
    const double confidence = turn->value("confidence", std::nan(""));
    if (std::isnan(confidence)) return;
    total += confidence;
    excess[static_cast<size_t>(std::clamp(confidence * kRanges, 0.0, kRanges - 1.0))] +=
        confidence - (IsRightTurn(*turn) ? 1 : 0);
  }
  double error = 0;
  for (const double part : excess) error += std::abs(part);
  figures.shares["confidence"] = total / static_cast<double>(turns.size());
  figures.shares["calibration_error"] = error / static_cast<double>(turns.size());
}

}  // namespace

AnsweredQuestion ReadPrediction(const Json& prediction) {
  AnsweredQuestion question;
  if (prediction.contains("index")) question.index = prediction["index"].get<int64_t>();
  question.prompt = AsText(prediction.at("prompt"));
  question.answer = AsText(prediction.at("answer"));
  // A choice is predicted by its number, and a reply may hold nothing that could be compared.
  const Json& given = prediction.at("prediction");
  question.reply = AsText(given.is_number() || given.is_null() ? prediction.at("text") : given);
  if (prediction.contains("confidence"))
    question.confidence = prediction["confidence"].get<double>();
  return question;
}

const ShareName& TaskFigures::metric_name() const {
  for (const std::string_view key : {"macro_f1", "field_accuracy", "call_accuracy"}) {
    if (shares.contains(std::string(key)))
      return *std::ranges::find(kTaskShares, key, &ShareName::key);
  }
  return kTaskShares.front();
}

Json TaskFigures::ForRun() const {
  Json json = Json::object();
  for (const auto& [key, share] : shares) json["task_" + key] = share;
  return json;
}

std::string TaskFigures::Describe() const {
  std::string text;
  for (const auto& [key, heading] : kTaskShares) {
    if (shares.contains(key))
      text += Format("{}{} {:.4f}", text.empty() ? "" : ", ", heading, shares.at(key));
  }
  return text;
}

double Credit(const Json& prediction) {
  if (IsRightTurn(prediction) && prediction.at("correct") == true) return 1;
  Accuracy parts;
  CountFields(prediction, parts);
  // Were a wrong value worth no more than none, a model would learn to leave out the hard fields.
  const Json missing = prediction.value("missing_fields", Json::array());
  for (const auto& [path, is_right] : prediction.value("fields", Json::object_t()))
    parts.Add(std::count(missing.begin(), missing.end(), Json(path)) == 0);
  if (prediction.contains("valid")) parts.Add(prediction["valid"]);
  if (!prediction.value("tools_wanted", Json::array()).empty())
    parts.Add(prediction["tools_wanted"] == prediction.at("tools_called"));
  if (parts.count > 0) return parts.value() / 2;
  const std::string reply = AsText(prediction.at("prediction"));
  const std::string text = AsText(prediction.at("text"));
  const bool is_whole_reply = Trimmed(text) == reply;
  return is_whole_reply ? ShareTakenBy(AsText(prediction.at("answer")), reply) / 2 : 0;
}

TaskFigures ScoreAnswers(const Answers& answers, int64_t most_worst) {
  TaskFigures figures;
  std::vector<const Json*> turns;
  for (const Json& prediction : answers.predictions) {
    figures.Add(prediction.at("correct"));
    if (prediction.contains("prediction_norm"))
      figures.normalized.Add(prediction["prediction_norm"] == prediction.at("label"));
    for (const Json* turn : ScoredTurns(prediction)) turns.push_back(turn);
  }
  figures.shares["accuracy"] = figures.value();
  if (figures.normalized.count > 0) figures.shares["accuracy_norm"] = figures.normalized.value();

  const ClassScores classes = ScoreClasses(answers.kind, turns);
  figures.classes = classes.Classes();
  figures.confusions = classes.Confusions();
  if (answers.kind == AnswerKind::kLabel) {
    figures.shares["macro_f1"] = classes.macro_f1();
  } else if (answers.kind == AnswerKind::kLabelSet) {
    ScoreLabelSets(turns, figures);
  } else if (answers.kind == AnswerKind::kJson) {
    ScoreFlag(turns, "valid", "valid_json", figures);
    ScoreFields(turns, "field_accuracy", figures);
  } else if (answers.kind == AnswerKind::kCalls) {
    ScoreFlag(turns, "calls_correct", "call_accuracy", figures);
    figures.shares["name_accuracy"] = classes.accuracy();
    ScoreFields(turns, "argument_accuracy", figures);
  }
  ScoreConfidence(turns, figures);
  figures.worst = FindWorst(answers, most_worst);
  return figures;
}

}  // namespace lapidary
